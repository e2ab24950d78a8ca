/*
 * Reads the peer's memory with process_vm_readv, which copies once and needs nothing of the peer.
 * Nobody ever writes another process's memory, so a side can take its buffers back at any time.
 *
 * Each side keeps a random witness in the link's segment, and says at what address it has that. A
 * read ends with the witness, so it cannot have come from another process that has got the peer's
 * id, or from a program that the peer has become. A side clears its witness before it gives back
 * any buffer of the link's, so a reader that still finds it has read what was sent.
 */
#include "base/error.h"
#include "base/secret.h"
#include "transport/shm/shm.h"

#include <errno.h>

void sn_shm_show_witness(struct sn_shm_link *shm)
{
    struct sn_shm_port *port = sn_shm_port_of(shm->link.port);
    const struct sn_host *host = port->port.host;
    const uint64_t occasion[] = {sn_now(), shm->number};
    if (!(port->bell->features & SN_SHM_SINGLE_COPY))
        return;
    shm->mine->witness_address = (uintptr_t)&shm->mine->witness;
    shm->mine->address_mask = host->address_mask;
    shm->mine->witness =
        sn_keyed_hash(&host->seed, sizeof host->seed, occasion, sizeof occasion) | 1;
}

void sn_shm_allow_reads(struct sn_shm_link *shm)
{
    const struct sn_bell *theirs = (struct sn_bell *)shm->peer_bell->segment.base;
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (!(theirs->features & sn_shm_port_of(shm->link.port)->bell->features & SN_SHM_SINGLE_COPY))
        return;
    /* The id is 0 if the peer is outside this process's pid namespace. */
    getsockopt(shm->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    shm->peer_process = peer.pid;
    shm->link.single_copy = true;
    shm->link.can_read = peer.pid > 0;
    shm->link.peer_address_mask = shm->theirs->address_mask;
}

void sn_shm_forbid_reads(struct sn_shm_link *shm)
{
    if (!shm->mine)
        return;
    shm->mine->witness = 0;
    sn_full_fence();
}

bool sn_shm_peer_holds_buffers(struct sn_link *link)
{
    sn_load_fence();
    return sn_shm_link_of(link)->theirs->witness != 0;
}

static bool stop_reading(struct sn_link *link, const char *why)
{
    sn_log(link->port->host->log, SENNIT_LOG_INFO,
           "A peer's memory cannot be read, so transfers from it go through the ring: %s.", why);
    link->can_read = false;
    return false;
}

bool sn_shm_read(struct sn_link *link, struct sn_peer_read *read)
{
    struct sn_shm_link *shm = sn_shm_link_of(link);
    uint64_t witness = 0;
    char text[128];
    read->local[read->local_count] = (struct iovec){&witness, sizeof witness};
    read->remote[read->remote_count] =
        (struct iovec){(void *)(uintptr_t)shm->theirs->witness_address, sizeof witness};
    ssize_t size = process_vm_readv(shm->peer_process, read->local, read->local_count + 1,
                                    read->remote, read->remote_count + 1, 0);
    if (size < 0 && errno != EFAULT && errno != ENOMEM)
        return stop_reading(link, sn_errno_text(errno, text, sizeof text));
    /* The kernel cannot reach every kind of page, such as a device's. */
    if ((uint64_t)size != read->size + sizeof witness)
        return false;
    sn_load_fence();
    return (witness != 0 && witness == shm->theirs->witness) ||
           stop_reading(link, "it has closed the connection");
}
