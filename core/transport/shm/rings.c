/*
 * The data path, with parking and the bell.
 *
 * No wake-up is lost because each side writes first and looks second, with a full fence between:
 * the writer publishes a frame and looks at `parked`; the reader sets `parked` and looks for a
 * frame. The bell's `groups` and `asleep` pair up in the same way.
 *
 * That fence makes a writer wait for each line in turn. So a reader that has polled a long run of
 * frames waives it, and when it next parks the link, it pays for both sides with a membarrier.
 */
#include "transport/shm/notice.h"
#include "transport/shm/shm.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    POLLS_PER_SWEEP = 4096,
    /* Some thousands of small frames. */
    REPORTS_BEFORE_WAIVER = 64
};

/*
 * Registers the process, so that a peer's membarrier acts as a fence on its threads. That can take
 * milliseconds, so it is done once. A forked child inherits both the answer and the registration.
 */
SN_COLD static bool has_membarrier(void)
{
    static _Atomic enum {
        UNTRIED,
        REGISTERED,
        REFUSED
    } state;
    if (state == UNTRIED) {
        long result = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0);
        state = result == 0 ? REGISTERED : REFUSED;
    }
    return state == REGISTERED;
}

SN_COLD static void ring_bell(struct sn_shm_link *shm)
{
    if (!atomic_exchange(&shm->theirs->parked, 0))
        return;
    struct sn_bell *bell = (struct sn_bell *)shm->peer_bell->segment.base;
    uint32_t word = shm->peer_number % SN_BELL_BITS / 64, group = word / SN_BELL_GROUP_WORDS;
    atomic_fetch_or(&bell->links[group][word % SN_BELL_GROUP_WORDS], UINT64_C(1)
                                                                         << shm->peer_number % 64);
    atomic_fetch_or(&bell->groups, 1U << group);
    /* A socket that is too full for this is already readable. */
    if (atomic_load(&bell->asleep))
        sn_notice_send(shm->socket.fd, (struct sn_notice){.kind = SN_NOTICE_WAKE}, NULL, 0);
}

/* This and tell_of_frame return true, so that a send can end in a tail call to them. */
SN_APART static bool fence_and_tell(struct sn_shm_link *shm, enum sn_parked reason)
{
    sn_full_fence();
    uint32_t parked = atomic_load_explicit(&shm->theirs->parked, memory_order_relaxed);
    if (parked & reason)
        ring_bell(shm);
    else if (parked == SN_FENCE_WAIVED && has_membarrier())
        shm->out.state_while_polling = SN_FENCE_WAIVED;
    return true;
}

SN_HOT_INLINE bool tell_of_frame(struct sn_shm_link *shm)
{
    return sn_ring_is_polled(&shm->out) || fence_and_tell(shm, SN_PARKED_FOR_FRAMES);
}

void sn_shm_wrote(struct sn_link *link)
{
    fence_and_tell(sn_shm_link_of(link), SN_PARKED_FOR_FRAMES);
}

SN_COLD static void waive_fence(struct sn_shm_link *shm)
{
    shm->waived_fence = has_membarrier();
    if (shm->waived_fence)
        atomic_store_explicit(&shm->mine->parked, SN_FENCE_WAIVED, memory_order_relaxed);
}

void sn_shm_activate(struct sn_shm_link *shm)
{
    shm->used_since_sweep = true;
    if (sn_list_linked(&shm->active))
        return;
    atomic_store_explicit(&shm->mine->parked, 0, memory_order_relaxed);
    sn_list_append(&sn_shm_port_of(shm->link.port)->active, &shm->active);
}

static bool finish_send(struct sn_shm_link *shm, bool written)
{
    if (SN_UNLIKELY(shm->out.grown && !sn_list_linked(&shm->grown)))
        sn_shm_trim_later(shm);
    if (SN_LIKELY(written))
        return tell_of_frame(shm);
    shm->wants_room = true;
    sn_shm_activate(shm);
    /* A trim ends a lap without a word, and room may come only once the reader has seen that. */
    fence_and_tell(shm, SN_PARKED_FOR_FRAMES);
    return false;
}

SN_APART static bool send_short_slowly(struct sn_shm_link *shm, uint64_t header,
                                       const void *payload, uint64_t size, uint64_t tail)
{
    return finish_send(shm, sn_ring_write_short(&shm->out, header, payload, size, tail));
}

bool sn_shm_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail)
{
    struct sn_shm_link *shm = sn_shm_link_of(link);
    if (SN_LIKELY(sn_ring_write_tiny(&shm->out, header, payload, size, tail)))
        return tell_of_frame(shm);
    return send_short_slowly(shm, header, payload, size, tail);
}

bool sn_shm_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                 uint32_t flags)
{
    struct sn_shm_link *shm = sn_shm_link_of(link);
    (void)flags;
    return finish_send(shm, sn_ring_write(&shm->out, header, pieces, count));
}

SN_APART static void tell_of_room(struct sn_shm_link *shm)
{
    if (shm->link.closed)
        return;
    fence_and_tell(shm, SN_PARKED_FOR_ROOM);
    if (++shm->reports_since_parked == REPORTS_BEFORE_WAIVER)
        waive_fence(shm);
}

/* Returns whether it has read one, and may go on. */
SN_HOT_INLINE bool read_frame(struct sn_shm_link *shm)
{
    enum sn_ring_result result = sn_ring_read(&shm->in, &shm->link);
    if (result == SN_RING_READ_AND_REPORTED)
        tell_of_room(shm);
    return result != SN_RING_EMPTY && !shm->link.closed;
}

/*
 * A reader that is close behind a stream would take each line from its writer as that fills it,
 * and halve its rate. So it stays away for a moment. One that has replied awaits an answer instead.
 */
void sn_shm_keep_distance(struct sn_link *link)
{
    enum {
        SHORTEST_STREAM = 3 * SN_CACHE_LINE,
        LAG_NS = 2000
    };
    const struct sn_shm_link *shm = sn_shm_link_of(link);
    if (shm->in.at - shm->in_at_pause < SHORTEST_STREAM ||
        shm->out.ring.at != shm->out.at_last_read || !sn_ring_is_near_writer(&shm->in))
        return;
    for (uint64_t end = sn_now() + LAG_NS; sn_now() < end;) {
    }
}

void sn_shm_drain(struct sn_shm_link *shm)
{
    for (uint64_t left = shm->in.size / SN_CACHE_LINE;
         left > 0 && !shm->link.closed && read_frame(shm);)
        left--;
}

static bool room_came(const struct sn_shm_link *shm)
{
    return SN_UNLIKELY(shm->wants_room) && sn_ring_room_came(&shm->out);
}

static void serve_link(struct sn_shm_link *shm)
{
    struct sn_host *host = shm->link.port->host;
    /* A frame after a silence is awaited, and looking for another would cost a cache miss. */
    bool only_one = shm->was_empty;
    /* A reply is likely, and fetching its line now overlaps that with the work in between. */
    bool replied = shm->out.ring.at != shm->out.at_last_read;
    if (only_one && replied)
        sn_prefetch_for_write(shm->out.ring.at);
    shm->out.at_last_read = shm->out.ring.at;
    shm->was_empty = false;
    shm->used_since_sweep = true;
    if (SN_UNLIKELY(shm->link.closed))
        return;
    for (uint32_t count = 1; read_frame(shm) && !only_one && count < host->frame_budget;)
        count++;
    if (sn_reactor_is_brisk(&host->reactor) && !only_one && !replied && host->frame_budget == 0 &&
        !shm->link.closed) {
        host->streaming_link = &shm->link;
        host->streaming_ring = &shm->in;
        shm->in_at_pause = shm->in.at;
    }
    if (room_came(shm) && !shm->link.closed) {
        shm->wants_room = false;
        shm->link.events->room(&shm->link);
    }
}

/* The first active link from `node` on that has work, or NULL. */
SN_HOT_INLINE struct sn_shm_link *find_work(struct sn_shm_port *port, struct sn_list *node)
{
    for (; node != &port->active; node = node->next) {
        struct sn_shm_link *shm = SN_CONTAINER(node, struct sn_shm_link, active);
        if (sn_ring_has_frame(&shm->in) || room_came(shm))
            return shm;
        shm->was_empty = true;
        sn_ring_expect_frame(&shm->in);
    }
    return NULL;
}

/* Closed links stay in the list until they are freed, so events cannot upset this walk. */
SN_APART static bool serve_links(struct sn_shm_port *port, struct sn_shm_link *shm)
{
    const struct sn_host *host = port->port.host;
    for (; shm && host->frame_budget > 0; shm = find_work(port, shm->active.next))
        serve_link(shm);
    /* The next poll begins with the link that this one has left out. */
    if (SN_UNLIKELY(shm)) {
        sn_list_remove(&port->active);
        sn_list_append(&shm->active, &port->active);
    }
    return true;
}

/* Returns false, and leaves the link active, if it has work. */
static bool park(struct sn_shm_link *shm)
{
    atomic_store_explicit(&shm->mine->parked,
                          SN_PARKED_FOR_FRAMES | (shm->wants_room ? SN_PARKED_FOR_ROOM : 0),
                          memory_order_relaxed);
    sn_full_fence();
    /* Should the barrier be denied after all, time has to drain the writer's stores. */
    if (shm->waived_fence && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) != 0)
        nanosleep(&(struct timespec){.tv_nsec = SN_MILLISECOND}, NULL);
    shm->waived_fence = false;
    shm->reports_since_parked = 0;
    if (sn_ring_has_frame(&shm->in) || room_came(shm)) {
        atomic_store_explicit(&shm->mine->parked, 0, memory_order_relaxed);
        return false;
    }
    sn_list_remove(&shm->active);
    return true;
}

/* A worker's only active link is cheap to poll, so it stays. */
SN_COLD static void park_unused(struct sn_shm_port *port)
{
    SN_LIST_EACH (node, &port->active) {
        struct sn_shm_link *shm = SN_CONTAINER(node, struct sn_shm_link, active);
        if (!shm->used_since_sweep && port->active.next != port->active.prev)
            park(shm);
        shm->used_since_sweep = false;
    }
}

static void activate_by_bit(struct sn_shm_port *port, uint32_t bit)
{
    for (uint32_t number = bit; number < port->link_capacity; number += SN_BELL_BITS) {
        struct sn_shm_link *shm = port->links[number];
        if (shm && sn_shm_is_set_up(shm))
            sn_shm_activate(shm);
    }
}

SN_COLD static void answer_bell(struct sn_shm_port *port)
{
    for (uint32_t groups = atomic_exchange(&port->bell->groups, 0); groups; groups &= groups - 1) {
        uint32_t group = (uint32_t)__builtin_ctz(groups);
        for (uint32_t word = 0; word < SN_BELL_GROUP_WORDS; word++) {
            _Atomic uint64_t *at = &port->bell->links[group][word];
            uint32_t first_bit = (group * SN_BELL_GROUP_WORDS + word) * 64;
            for (uint64_t bits = *at ? atomic_exchange(at, 0) : 0; bits; bits &= bits - 1)
                activate_by_bit(port, first_bit + (uint32_t)__builtin_ctzll(bits));
        }
    }
}

SN_HOT_INLINE bool poll_links(struct sn_shm_port *port)
{
    struct sn_shm_link *first = find_work(port, port->active.next);
    return first && serve_links(port, first);
}

SN_APART static bool tidy_and_poll_links(struct sn_shm_port *port)
{
    if (port->asleep)
        atomic_store_explicit(&port->bell->asleep, 0, memory_order_relaxed);
    port->asleep = false;
    if (port->polls % POLLS_PER_SWEEP == 0)
        park_unused(port);
    if (atomic_load_explicit(&port->bell->groups, memory_order_relaxed))
        answer_bell(port);
    return poll_links(port);
}

bool sn_shm_progress(struct sn_port *base)
{
    struct sn_shm_port *port = sn_shm_port_of(base);
    if (SN_UNLIKELY(++port->polls % POLLS_PER_SWEEP == 0 || port->asleep ||
                    atomic_load_explicit(&port->bell->groups, memory_order_relaxed)))
        return tidy_and_poll_links(port);
    return poll_links(port);
}

bool sn_shm_arm(struct sn_port *base)
{
    struct sn_shm_port *port = sn_shm_port_of(base);
    port->asleep = true;
    atomic_store(&port->bell->asleep, 1);
    SN_LIST_EACH (node, &port->active) {
        if (!park(SN_CONTAINER(node, struct sn_shm_link, active)))
            return false;
    }
    return atomic_load(&port->bell->groups) == 0;
}
