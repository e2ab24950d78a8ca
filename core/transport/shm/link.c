/*
 * Sets up and ends links. The segment is laid out so that the dialler's ring starts near its own
 * end. A link that has said little then touches a single page:
 *
 *     | unused | dialler's ring ..... start | both sides' words | start ..... acceptor's ring |
 *                                   '--------------- one page ---------------'
 */
#include "base/error.h"
#include "base/fd.h"
#include "transport/shm/notice.h"
#include "transport/shm/shm.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>

#define LEAST_PAUSE (10 * SN_MILLISECOND)
#define MOST_PAUSE (200 * SN_MILLISECOND)

enum {
    PAGE = 4096,
    MARGIN = (PAGE - 2 * sizeof(struct sn_shm_side)) / 2,
    LEAST_RING = 16 * SN_KIB,
    MOST_RING = 64 * SN_MIB,
    NOTICES_PER_POLL = 8
};

static void lay_out(struct sn_shm_link *shm, uint64_t ring_size)
{
    char *first = shm->segment.base + MARGIN;
    struct sn_shm_side *sides = (struct sn_shm_side *)(first + ring_size);
    char *const bases[] = {first, (char *)(sides + 2)};
    const uint64_t starts[] = {ring_size - MARGIN, 0};
    size_t me = shm->dialled ? 0 : 1, peer = 1 - me;
    shm->mine = &sides[me];
    shm->theirs = &sides[peer];
    sn_ring_open_writer(&shm->out, bases[me], ring_size, starts[me], &shm->theirs->consumed,
                        &sn_shm_port_of(shm->link.port)->share);
    sn_ring_open_reader(&shm->in, bases[peer], ring_size, starts[peer], &shm->mine->consumed);
    shm->out.reader_state = &shm->theirs->parked;
    shm->out.state_while_polling = SN_NEVER_STATED;
    shm->link.out_ring = &shm->out;
    shm->link.max_frame = sn_ring_max_frame(ring_size);
    shm->link.max_bulk = sn_ring_max_bulk(ring_size);
    sn_shm_show_witness(shm);
}

static int32_t attach_peer_bell(struct sn_shm_link *shm, int fd)
{
    struct sn_multimap *bells = &sn_shm_port_of(shm->link.port)->peer_bells;
    struct stat file;
    if (fstat(fd, &file) < 0)
        return sn_fail_errno("Cannot examine the peer's shared memory");
    struct sn_map_node *known = sn_multimap_find(bells, file.st_ino, file.st_dev);
    struct sn_peer_bell *bell =
        known ? SN_CONTAINER(known, struct sn_peer_bell, node) : calloc(1, sizeof *bell);
    if (!bell)
        return sn_fail_memory();
    if (!known) {
        int32_t status = sn_segment_map(&bell->segment, fd, sizeof(struct sn_bell), true);
        if (status < 0) {
            free(bell);
            return status;
        }
        sn_multimap_insert(bells, &bell->node, file.st_ino, file.st_dev);
    }
    bell->users++;
    shm->peer_bell = bell;
    uint32_t features = ((struct sn_bell *)bell->segment.base)->features;
    shm->link.shares_with_care = features & SN_SHM_SHARES_WITH_CARE;
    shm->link.has_windows = features & SN_SHM_WINDOWS;
    sn_shm_allow_reads(shm);
    return SENNIT_OK;
}

static void detach_peer_bell(struct sn_shm_port *port, struct sn_peer_bell *bell)
{
    if (!bell || --bell->users > 0)
        return;
    sn_multimap_remove(&port->peer_bells, &bell->node);
    sn_segment_unmap(&bell->segment);
    free(bell);
}

static int32_t create_segment(struct sn_shm_link *shm)
{
    uint64_t ring_size = shm->link.port->host->settings->number[SN_SETTING_SHM_RING_SIZE];
    while (ring_size > LEAST_RING && 2 * ring_size + PAGE > sn_segment_limit())
        ring_size /= 2;
    int32_t status =
        sn_segment_create(&shm->segment, "sennit-link", 2 * ring_size + PAGE, &shm->segment_fd);
    if (status >= 0)
        lay_out(shm, ring_size);
    return status;
}

static int32_t fail_hung_up(void)
{
    return SN_FAIL(SENNIT_ERR_PEER_LOST, "the other side exited or aborted the connection");
}

static int32_t send_setup(struct sn_shm_link *shm)
{
    int32_t status = shm->mine ? SENNIT_OK : create_segment(shm);
    if (status < 0)
        return status;
    int fds[] = {sn_shm_port_of(shm->link.port)->bell_fd, shm->segment_fd};
    struct sn_notice setup = {SN_NOTICE_SETUP, shm->number, shm->in.size};
    if (sn_notice_send(shm->socket.fd, setup, fds, shm->dialled ? 2 : 1)) {
        sn_fd_close(&shm->segment_fd);
        return SENNIT_OK;
    }
    if (errno == ETOOMANYREFS)
        return SN_FAIL(SENNIT_ERR_AGAIN, "too many descriptors are in flight; raise `ulimit -n`");
    /* When two workers dial each other at once, one of them hangs up. */
    if (errno == EPIPE || errno == ECONNRESET)
        return fail_hung_up();
    return sn_fail_errno("Cannot pass shared memory to the peer");
}

static void finish_setup(struct sn_shm_link *shm)
{
    sn_shm_activate(shm);
    shm->link.events->connected(&shm->link);
}

/*
 * All of a user's processes together may have only `ulimit -n` descriptors that their peers have
 * not read yet, and the ranks of a job that start together want far more. So setups wait in line.
 * Reading a peer's setup makes room, which is the time to go on; a timer covers the rest.
 */
static void send_unsent(struct sn_timer *timer);

static void resend_later(struct sn_shm_port *port)
{
    uint64_t now = sn_now(), blocked_for = now - port->blocked_since;
    port->resend.expire = send_unsent;
    sn_reactor_start_timer(&port->port.host->reactor, &port->resend,
                           now + sn_min(LEAST_PAUSE + blocked_for, MOST_PAUSE));
}

static void send_unsent(struct sn_timer *timer)
{
    struct sn_shm_port *port = SN_CONTAINER(timer, struct sn_shm_port, resend);
    uint64_t patience = port->port.host->settings->number[SN_SETTING_CONNECT_TIMEOUT] / 2;
    while (!sn_list_empty(&port->unsent)) {
        struct sn_shm_link *shm = SN_CONTAINER(port->unsent.next, struct sn_shm_link, unsent);
        int32_t status = send_setup(shm);
        if (status == SENNIT_ERR_AGAIN && sn_now() - port->blocked_since < patience) {
            resend_later(port);
            return;
        }
        if (status < 0) {
            shm->link.events->failed(&shm->link, status, sn_cause());
            assert(shm->link.closed);
            continue;
        }
        sn_list_remove(&shm->unsent);
        port->blocked_since = sn_now();
        if (!shm->dialled)
            finish_setup(shm);
    }
}

/* An answer goes first, since it finishes a link and its dialler then has room for the next. */
static void wait_in_line(struct sn_shm_link *shm)
{
    struct sn_shm_port *port = sn_shm_port_of(shm->link.port);
    if (sn_list_empty(&port->unsent))
        port->blocked_since = sn_now();
    sn_list_append(shm->dialled ? &port->unsent : port->unsent.next, &shm->unsent);
}

static int32_t join_segment(struct sn_shm_link *shm, uint64_t ring_size, int fd)
{
    if (!sn_is_power_of_two(ring_size) || ring_size < LEAST_RING || ring_size > MOST_RING)
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "a ring of %" PRIu64 " bytes was offered", ring_size);
    int32_t status = sn_segment_map(&shm->segment, fd, 2 * ring_size + PAGE, true);
    if (status >= 0)
        lay_out(shm, ring_size);
    return status;
}

static int32_t take_setup(struct sn_shm_link *shm, struct sn_notice setup, const int *fds)
{
    if (fds[0] < 0 || (!shm->dialled && fds[1] < 0)) {
        /* Accepting needs fewer descriptors than this, so it may not have noticed the shortage. */
        shm->link.port->host->crowded(shm->link.port->host);
        return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "no descriptor was received; raise `ulimit -n`");
    }
    int32_t status = shm->dialled ? SENNIT_OK : join_segment(shm, setup.value, fds[1]);
    if (status >= 0)
        status = attach_peer_bell(shm, fds[0]);
    if (status < 0)
        return status;
    shm->peer_number = setup.number;
    if (shm->dialled)
        finish_setup(shm);
    else
        wait_in_line(shm);
    send_unsent(&sn_shm_port_of(shm->link.port)->resend);
    return SENNIT_OK;
}

static int32_t take_notice(struct sn_shm_link *shm, struct sn_notice notice, const int *fds)
{
    if (notice.kind == SN_NOTICE_SETUP && !shm->peer_bell && !sn_list_linked(&shm->unsent))
        return take_setup(shm, notice, fds);
    if (notice.kind == SN_NOTICE_AGAIN && shm->dialled && !shm->peer_bell)
        return SN_FAIL(SENNIT_ERR_AGAIN,
                       "the peer is short of descriptors or memory; raise its `ulimit -n`");
    if (!sn_shm_is_set_up(shm) || (notice.kind != SN_NOTICE_WAKE && notice.kind != SN_NOTICE_SHARE))
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "an unexpected packet came on the Unix socket");
    if (notice.kind != SN_NOTICE_SHARE)
        return SENNIT_OK;
    /* A share must not overtake the frames that were sent before it. */
    sn_shm_drain(shm);
    if (!shm->link.closed)
        shm->link.events->shared(&shm->link, notice.value, fds[0]);
    return SENNIT_OK;
}

static int32_t take_hang_up(struct sn_shm_link *shm)
{
    if (sn_shm_is_set_up(shm))
        sn_shm_drain(shm);
    return fail_hung_up();
}

/* Returns whether a packet was read. */
static bool read_notice(struct sn_shm_link *shm)
{
    struct sn_notice notice;
    int fds[SN_NOTICE_FDS];
    enum sn_notice_result result = sn_notice_receive(shm->socket.fd, &notice, fds);
    if (result == SN_NOTICE_NONE)
        return false;
    int32_t status = result == SN_NOTICE_READ ? take_notice(shm, notice, fds) : take_hang_up(shm);
    sn_fd_close(&fds[0]);
    sn_fd_close(&fds[1]);
    if (status < 0 && !shm->link.closed)
        shm->link.events->failed(&shm->link, status, sn_cause());
    return true;
}

/* One packet at a time: the usual one is a wake-up, and a second read would delay its message. */
static bool socket_ready(struct sn_watch *watch, uint32_t events)
{
    struct sn_shm_link *shm = SN_CONTAINER(watch, struct sn_shm_link, socket);
    bool was_open = shm->peer_bell && !(events & EPOLLHUP);
    int most = events & EPOLLHUP ? NOTICES_PER_POLL : 1;
    while (most-- > 0 && !shm->link.closed && read_notice(shm)) {
    }
    /* Once it is set up, what follows a packet comes through the ring. */
    return !was_open;
}

static bool share(struct sn_link *link, uint64_t cookie, int fd)
{
    struct sn_notice notice = {.kind = SN_NOTICE_SHARE, .value = cookie};
    return sn_notice_send(sn_shm_link_of(link)->socket.fd, notice, &fd, 1);
}

static bool spares_room(struct sn_link *link)
{
    return sn_ring_may_widen(&sn_shm_link_of(link)->out);
}

static enum sn_link_health check(struct sn_link *link)
{
    struct pollfd socket = {.fd = sn_shm_link_of(link)->socket.fd};
    return poll(&socket, 1, 0) == 0 ? SN_LINK_QUIET : SN_LINK_UNCONFIRMED;
}

static void close_link(struct sn_link *link)
{
    struct sn_shm_link *shm = sn_shm_link_of(link);
    sn_shm_forbid_reads(shm);
    if (!shm->dialled && !sn_shm_is_set_up(shm))
        sn_notice_send(shm->socket.fd, (struct sn_notice){.kind = SN_NOTICE_AGAIN}, NULL, 0);
    sn_list_remove(&shm->unsent);
    sn_fd_close(&shm->segment_fd);
    sn_reactor_discard(&link->port->host->reactor, &shm->socket);
    sn_link_mark_closed(link);
}

static void free_link(struct sn_link *link)
{
    struct sn_shm_link *shm = sn_shm_link_of(link);
    struct sn_shm_port *port = sn_shm_port_of(link->port);
    sn_list_remove(&shm->active);
    sn_list_remove(&shm->grown);
    port->links[shm->number] = NULL;
    port->first_free = (uint32_t)sn_min(port->first_free, shm->number);
    sn_port_set_busy(&port->port, --port->link_count > 0);
    sn_ring_close_writer(&shm->out);
    detach_peer_bell(port, shm->peer_bell);
    sn_segment_unmap(&shm->segment);
    free(shm);
}

static const struct sn_link_ops link_ops = {.send_short = sn_shm_send_short,
                                            .send = sn_shm_send,
                                            .share = share,
                                            .read = sn_shm_read,
                                            .wrote = sn_shm_wrote,
                                            .keep_distance = sn_shm_keep_distance,
                                            .spares_room = spares_room,
                                            .peer_holds_buffers = sn_shm_peer_holds_buffers,
                                            .check = check,
                                            .close = close_link,
                                            .free = free_link};

/* Leaves a free number in `first_free`. */
static bool find_number(struct sn_shm_port *port)
{
    while (port->first_free < port->link_capacity && port->links[port->first_free])
        port->first_free++;
    if (port->first_free < port->link_capacity)
        return true;
    uint32_t capacity = 2 * port->link_capacity + 16;
    struct sn_shm_link **links = realloc(port->links, capacity * sizeof(struct sn_shm_link *));
    if (!links)
        return false;
    for (uint32_t number = port->link_capacity; number < capacity; number++)
        links[number] = NULL;
    port->links = links;
    port->link_capacity = capacity;
    return true;
}

static int32_t create_link(struct sn_shm_port *port, int fd, struct sn_shm_link **result)
{
    struct sn_shm_link *shm = find_number(port) ? malloc(sizeof *shm) : NULL;
    if (!shm) {
        sn_fd_close(&fd);
        return sn_fail_memory();
    }
    *shm = (struct sn_shm_link){.link = {.ops = &link_ops, .reached = true, .port = &port->port},
                                .number = port->first_free,
                                .socket = {.fd = fd, .ready = socket_ready},
                                .segment_fd = -1};
    sn_list_init(&shm->unsent);
    sn_list_init(&shm->active);
    sn_list_init(&shm->grown);
    port->links[shm->number] = shm;
    port->link_count++;
    sn_port_set_busy(&port->port, true);
    *result = shm;
    int32_t status = sn_reactor_watch(&port->port.host->reactor, &shm->socket, EPOLLIN);
    if (status < 0)
        close_link(&shm->link);
    return status;
}

int32_t sn_shm_link_dialled(struct sn_shm_port *port, int fd, struct sn_link **link)
{
    struct sn_shm_link *shm;
    int32_t status = create_link(port, fd, &shm);
    if (status < 0)
        return status;
    shm->dialled = true;
    status = sn_list_empty(&port->unsent) ? send_setup(shm) : SENNIT_ERR_AGAIN;
    if (status == SENNIT_ERR_AGAIN) {
        wait_in_line(shm);
        resend_later(port);
        status = SENNIT_OK;
    }
    if (status < 0)
        close_link(&shm->link);
    else
        *link = &shm->link;
    return status;
}

void sn_shm_link_accepted(struct sn_shm_port *port, int fd)
{
    struct sn_host *host = port->port.host;
    struct sn_shm_link *shm;
    if (create_link(port, fd, &shm) < 0)
        sn_log(host->log, SENNIT_LOG_WARNING, "Dropped a connection on shm: %s", sn_cause());
    else
        host->accepted(host, &shm->link, NULL);
}
