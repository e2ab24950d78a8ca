/*
 * Shared memory between the processes of one user on one host. A link is a segment with two
 * rings, and a Unix socket that passes descriptors, wakes a sleeper and reports a death.
 *
 * A worker polls only its active links. It parks the others, and all of them before it sleeps.
 * Whoever writes to a parked link rings the reader's bell, a page that all its peers map.
 */
#ifndef SN_TRANSPORT_SHM_H
#define SN_TRANSPORT_SHM_H

#include "base/multimap.h"
#include "memory/segment.h"
#include "transport/acceptor.h"
#include "transport/ring.h"

#include <sys/socket.h>
#include <sys/un.h>

enum {
    SN_BELL_GROUPS = 32,
    SN_BELL_GROUP_WORDS = 8,
    SN_BELL_BITS = 32 * 8 * 64
};

enum sn_shm_feature {
    SN_SHM_SHARES_WITH_CARE = 1 << 0,
    SN_SHM_WINDOWS = 1 << 1,
    SN_SHM_SINGLE_COPY = 1 << 2
};

struct sn_bell {
    /* A bit for each group that may have bits set. */
    _Alignas(128) _Atomic uint32_t groups;
    /* The owner may be asleep, so a ringer also writes to its socket. Only the owner changes it. */
    _Atomic uint32_t asleep;
    /* The owner's, set before any peer has the bell. In 1.0 it is 0. */
    uint32_t features;
    /* A bit for each link, by its number modulo SN_BELL_BITS. */
    _Alignas(128) _Atomic uint64_t links[SN_BELL_GROUPS][SN_BELL_GROUP_WORDS];
};

/* A peer's bell, mapped once for all links to that peer. */
struct sn_peer_bell {
    struct sn_map_node node;
    struct sn_segment segment;
    uint32_t users;
};

enum sn_parked {
    SN_PARKED_FOR_FRAMES = 1 << 0,
    SN_PARKED_FOR_ROOM = 1 << 1,
    /* Not parked, and the writer need not fence. */
    SN_FENCE_WAIVED = 1 << 2,
    /* What a writer looks for in its place, until it is known to heed a membarrier. */
    SN_NEVER_STATED = 1 << 3
};

/* One side's words. Each has a pair of lines, because neighbours are fetched together. */
struct sn_shm_side {
    _Alignas(128) _Atomic uint64_t consumed;
    _Alignas(128) _Atomic uint32_t parked;
    /* These are for a single copy, which read.c describes. The witness is 0 once it has closed. */
    _Atomic uint64_t witness;
    uint64_t witness_address, address_mask;
};

struct sn_shm_link {
    struct sn_link link;
    struct sn_ring in;
    struct sn_ring_writer out;
    struct sn_shm_side *mine, *theirs;
    /* In the port's active links, unless it is parked. */
    struct sn_list active;
    /* In the port's `grown`, while its ring has pages to give back. */
    struct sn_list grown;
    /* The latest poll found nothing. */
    bool was_empty;
    bool used_since_sweep, wants_room, dialled;
    /* As the reader. */
    bool waived_fence;
    uint64_t reports_since_parked;
    /* Where the latest poll stopped reading. */
    const char *in_at_pause;
    /* What each side calls this link in its own bell. */
    uint32_t number, peer_number;
    pid_t peer_process;
    /* NULL until set-up has finished. */
    struct sn_peer_bell *peer_bell;
    struct sn_segment segment;
    struct sn_watch socket;
    /* In the port's `unsent` while its setup waits; and the dialler's segment until that has gone.
     */
    struct sn_list unsent;
    int segment_fd;
};

struct sn_shm_port {
    struct sn_port port;
    struct sn_list active;
    struct sn_bell *bell;
    uint32_t polls;
    struct sn_ring_share share;
    struct sn_list grown;
    struct sn_timer trim;
    bool asleep;
    /* By number. No number below `first_free` is free. */
    struct sn_shm_link **links;
    uint32_t link_capacity, link_count, first_free;
    struct sn_segment bell_segment;
    int bell_fd;
    struct sn_multimap peer_bells;
    /* Links whose setups wait until fewer descriptors are in flight, and since when none has gone.
     */
    struct sn_list unsent;
    struct sn_timer resend;
    uint64_t blocked_since;
    /* The socket in the abstract namespace, and the one in the setting shm_directory. */
    struct sn_acceptor acceptor, in_directory;
};

static inline struct sn_shm_link *sn_shm_link_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_shm_link, link);
}

static inline struct sn_shm_port *sn_shm_port_of(struct sn_port *port)
{
    return SN_CONTAINER(port, struct sn_shm_port, port);
}

/* Both setups have been sent. */
static inline bool sn_shm_is_set_up(const struct sn_shm_link *shm)
{
    return shm->peer_bell && !sn_list_linked(&shm->unsent);
}

/* rings.c: the data path. */
bool sn_shm_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail);
bool sn_shm_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                 uint32_t flags);
void sn_shm_activate(struct sn_shm_link *shm);
void sn_shm_wrote(struct sn_link *link);
void sn_shm_keep_distance(struct sn_link *link);
void sn_shm_drain(struct sn_shm_link *shm);
bool sn_shm_progress(struct sn_port *port);
bool sn_shm_arm(struct sn_port *port);

/* read.c: the single copy. The first is for before this side's setup, the second for after both. */
void sn_shm_show_witness(struct sn_shm_link *shm);
void sn_shm_allow_reads(struct sn_shm_link *shm);
void sn_shm_forbid_reads(struct sn_shm_link *shm);
bool sn_shm_peer_holds_buffers(struct sn_link *link);
bool sn_shm_read(struct sn_link *link, struct sn_peer_read *read);

/* trim.c: has the pages of the link's ring given back once it is quiet. */
void sn_shm_trim_later(struct sn_shm_link *shm);

/* link.c: set-up and teardown. Both take the socket. */
int32_t sn_shm_link_dialled(struct sn_shm_port *port, int fd, struct sn_link **link);
void sn_shm_link_accepted(struct sn_shm_port *port, int fd);

/* name.c: the names of sockets. */

struct sn_shm_name {
    struct sockaddr_un address;
    socklen_t size;
};

/* With a NULL directory, the abstract name. */
struct sn_shm_name sn_shm_name(const char *directory, uint64_t identity);

/* Fails if workers cannot keep their sockets there. */
int32_t sn_shm_check_directory(const char *directory);

/* Removes the sockets that workers left behind when they were killed, and nothing else. */
void sn_shm_sweep(const char *directory);

#endif
