/*
 * On a pooled transport the first packet of a dial can carry the hello and a short first message,
 * which then arrives with no round trip before it.
 *
 *     | hello | message | seal (8) |
 *
 * Nobody has greeted yet, so a stranger may be at that address. The seal is a hash of the frames
 * under the address's secret, and with the secret it also draws the stream that hides them.
 *
 * The packet is sent once, and the greeting says whether it came. If not, both frames go again in
 * the usual way. It may be late or repeated, so its receiver remembers each such endpoint for far
 * longer than a packet or a dial lasts.
 */
#include "connect/internal.h"

#include "base/secret.h"
#include "protocol/message/message.h"

#include <stdlib.h>

#define LONGEST_DIAL (60 * SN_SECOND)
#define REMEMBERED_FOR (2 * LONGEST_DIAL)

enum {
    SEAL_SIZE = sizeof(uint64_t),
    MOST_REMEMBERED = 1 << 16
};

/* An endpoint of a peer, by its identity and incarnation. */
struct memory {
    struct sn_map_node node;
    struct sn_list member;
    uint64_t until;
    bool taken;
};

/* ---- Sealing ---- */

/* Doing it twice gives the bytes back. */
static void hide(const uint8_t *secret, uint64_t seal, char *bytes, size_t size)
{
    uint64_t stream = 0;
    for (uint64_t at = 0; at < size; at++, stream >>= 8) {
        if (at % sizeof stream == 0)
            stream = sn_keyed_hash(secret, SN_SECRET_SIZE, (uint64_t[]){seal, at}, 2 * sizeof at);
        bytes[at] = (char)((uint8_t)bytes[at] ^ (uint8_t)stream);
    }
}

bool sn_early_send(struct sn_endpoint *ep, struct sn_link *link, const struct sn_address *target,
                   struct sn_handshake *hello, uint64_t deadline)
{
    char message[SN_EARLY_MOST - SEAL_SIZE], bytes[SN_EARLY_MOST];
    if (ep->worker->host.credentials || target->identity == ep->worker->address.identity ||
        deadline > sn_now() + LONGEST_DIAL)
        return false;
    size_t message_size = sn_send_pack_first(ep, message, sizeof message);
    size_t size =
        message_size > 0 ? sn_handshake_pack(hello, bytes, sizeof message - message_size) : 0;
    if (size == 0)
        return false;
    memcpy(bytes + size, message, message_size);
    size += message_size;
    uint64_t seal = sn_keyed_hash(target->secret, SN_SECRET_SIZE, bytes, size);
    hide(target->secret, seal, bytes, size);
    sn_store64(bytes + size, seal);
    link->ops->send_early(link, bytes, size + SEAL_SIZE);
    sn_send_first_left(ep);
    return true;
}

/* ---- Remembering ---- */

static struct memory *recall(const struct sn_worker *worker, const struct sn_handshake_head *head)
{
    struct sn_map_node *node =
        sn_multimap_find(&worker->connect.early_by_name, head->identity, head->incarnation);
    return node ? SN_CONTAINER(node, struct memory, node) : NULL;
}

static void forget_up_to(struct sn_worker *worker, uint64_t time)
{
    SN_LIST_EACH (node, &worker->connect.early) {
        struct memory *memory = SN_CONTAINER(node, struct memory, member);
        if (memory->until > time) {
            /* A minute's worth goes at a time, so that an idle worker is seldom woken. */
            sn_reactor_start_timer(&worker->host.reactor, &worker->connect.early_sweep,
                                   memory->until + LONGEST_DIAL);
            return;
        }
        sn_multimap_remove(&worker->connect.early_by_name, &memory->node);
        sn_list_remove(node);
        free(memory);
    }
}

static void sweep(struct sn_timer *timer)
{
    forget_up_to(SN_CONTAINER(timer, struct sn_worker, connect.early_sweep), sn_now());
}

static bool remember(struct sn_worker *worker, const struct sn_handshake_head *head)
{
    struct sn_worker_connect *connect = &worker->connect;
    struct memory *memory =
        connect->early_by_name.keys < MOST_REMEMBERED ? malloc(sizeof *memory) : NULL;
    if (!memory)
        return false;
    *memory = (struct memory){.until = sn_now() + REMEMBERED_FOR};
    sn_multimap_insert(&connect->early_by_name, &memory->node, head->identity, head->incarnation);
    sn_list_append(&connect->early, &memory->member);
    if (!sn_timer_running(&connect->early_sweep))
        sweep(&connect->early_sweep);
    return true;
}

void sn_early_init(struct sn_worker *worker)
{
    sn_multimap_init(&worker->connect.early_by_name, worker->host.seed);
    sn_list_init(&worker->connect.early);
    worker->connect.early_sweep.expire = sweep;
}

void sn_early_free(struct sn_worker *worker)
{
    sn_reactor_stop_timer(&worker->host.reactor, &worker->connect.early_sweep);
    forget_up_to(worker, SN_NEVER);
    sn_multimap_free(&worker->connect.early_by_name);
}

/* ---- Receiving ---- */

size_t sn_early_unseal(struct sn_host *host, char *bytes, size_t size)
{
    struct sn_worker *worker = SN_CONTAINER(host, struct sn_worker, host);
    struct sn_handshake_head hello;
    if (size < SN_HEADER_SIZE + sizeof hello + SEAL_SIZE || host->credentials ||
        sn_now() < worker->connect.deaf_to_early_until)
        return 0;
    size -= SEAL_SIZE;
    hide(worker->address.secret, sn_load64(bytes + size), bytes, size);
    uint64_t seal = sn_keyed_hash(worker->address.secret, SN_SECRET_SIZE, bytes, size);
    memcpy(&hello, bytes + SN_HEADER_SIZE, sizeof hello);
    if (!sn_secrets_equal(&seal, bytes + size, SEAL_SIZE) || recall(worker, &hello))
        return 0;
    /* When two workers dial each other at once, the usual handshake decides which link is kept. */
    if (sn_endpoint_find(worker, hello.identity, hello.proof))
        return 0;
    return remember(worker, &hello) ? size : 0;
}

/* Without room to remember one that is still on its way, none can be taken for that long. */
void sn_early_note_open(struct sn_worker *worker, const struct sn_link *link,
                        const struct sn_handshake_head *theirs)
{
    struct memory *memory = recall(worker, theirs);
    if (memory)
        memory->taken |= link->heard_early;
    else if ((theirs->flags & SN_HANDSHAKE_EARLY) && !remember(worker, theirs))
        worker->connect.deaf_to_early_until = sn_now() + REMEMBERED_FOR;
}

bool sn_early_was_taken(const struct sn_worker *worker, const struct sn_handshake_head *hello)
{
    const struct memory *memory = recall(worker, hello);
    return memory && memory->taken;
}
