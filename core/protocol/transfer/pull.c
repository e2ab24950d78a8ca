/*
 * On one host a receiver can pull a large body in two ways. Alone, it reads the peer's memory: one
 * copy, which needs nothing of the peer. Helped, it asks for frames: two copies, but on two cores
 * at once, and each often faster than the kernel's. Which wins depends on the processor, on where
 * the bytes are cached and on what the peer is doing. So each endpoint times its pulls, keeps to
 * the faster way for each class of size, and tries the other now and then.
 *
 * A helped pull never depends on the help. If the peer stays away, the pull goes on alone.
 */
#include "protocol/transfer/transfer.h"

#include <stdlib.h>

enum {
    SIZE_CLASSES = 8,
    /* Longer than the peer needs for a frame, and short beside a read that is worth the wait. */
    PATIENCE_NS = 20000,
    LONG_PATIENCE_NS = 250000,
    LATE_NS = 5000000,
    READ_SLICE = SN_MIB,
    /* Beside a read of this much, a wait for help in vain costs nothing. */
    ALWAYS_WORTH_ASKING = 2 * SN_MIB,
    /* A way is timed over a run of pulls that move about this much, after a few to warm up. */
    RUN_BYTES = 2 * SN_MIB,
    SHORTEST_RUN = 3,
    LONGEST_RUN = 32,
    /* Runs between two trials of the other way. The gap grows while the trials lose. */
    LEAST_GAP = 8,
    MOST_GAP = 255,
    MOST_UNASKED = 255
};

/* All zeros starts with help. */
struct choice {
    /* Of the run under way. */
    uint64_t nanoseconds, bytes;
    /* What the last two runs of the usual way took, in nanoseconds for a MiB. */
    uint64_t costs[2];
    uint8_t pulls, runs, gap;
    bool usually_alone, on_trial;
    /* How the peer pulled its latest message of this size, until a pull here has seen that. */
    uint8_t peer_way;
};

struct sn_pulls {
    struct choice choices[SIZE_CLASSES];
    uint64_t latest_end;
    /* When a watched pull last saw the endpoint's count of arrivals change, and to what. */
    uint64_t heard_at;
    uint32_t arrivals;
    /* After the peer has stayed away: how many pulls are not to ask, and how many that was. */
    uint8_t unasked_left, unasked;
};

static struct sn_pulls *pulls_of(struct sn_endpoint *ep)
{
    if (!ep->pulls)
        ep->pulls = calloc(1, sizeof *ep->pulls);
    return ep->pulls;
}

/* By powers of four, from below 4 KiB. */
static uint8_t class_of(uint64_t size)
{
    uint64_t bits = 64 - (uint64_t)__builtin_clzll(size | 1);
    return (uint8_t)sn_min(sn_excess(bits, 11) / 2, SIZE_CLASSES - 1);
}

/* ---- Timing ---- */

static void end_run(struct choice *choice, uint64_t cost)
{
    if (!choice->on_trial) {
        choice->costs[1] = choice->costs[0] != 0 ? choice->costs[0] : cost;
        choice->costs[0] = cost;
        choice->on_trial = ++choice->runs >= sn_max(choice->gap, LEAST_GAP);
        return;
    }
    /* The lesser of two, since a pause of either process spoils a run. */
    uint64_t usual = sn_min(choice->costs[0], choice->costs[1]);
    bool wins = cost < usual - usual / 16;
    uint64_t gap = sn_max(choice->gap, LEAST_GAP) * (cost > 2 * usual ? 8 : 2);
    choice->usually_alone ^= wins;
    choice->gap = wins ? 0 : (uint8_t)sn_min(gap, MOST_GAP);
    choice->runs = 0;
    choice->on_trial = false;
    if (wins)
        choice->costs[0] = cost;
}

static void add_to_run(struct choice *choice, uint64_t size, uint64_t nanoseconds)
{
    uint64_t length = sn_max(sn_min(RUN_BYTES / size, LONGEST_RUN), SHORTEST_RUN);
    if (++choice->pulls <= length / 3)
        return;
    choice->nanoseconds += nanoseconds;
    choice->bytes += size;
    if (choice->pulls < length)
        return;
    end_run(choice, 1 + choice->nanoseconds * SN_MIB / choice->bytes);
    choice->nanoseconds = choice->bytes = choice->pulls = 0;
}

static enum sn_pull_way way_of_run(const struct choice *choice)
{
    return choice->usually_alone != choice->on_trial ? SN_PULL_ALONE : SN_PULL_HELPED;
}

/* The pulls behind one that was not helped are not either, but it is one absence. */
static void note_help(struct sn_pulls *pulls, bool came)
{
    if (came)
        pulls->unasked = 0;
    else if (pulls->unasked_left == 0)
        pulls->unasked_left = pulls->unasked =
            (uint8_t)sn_min(8 * pulls->unasked + 1, MOST_UNASKED);
}

/* Pulls overlap, so each is charged only from the end of the one before. */
void sn_pull_end(const struct sn_pull *pull, struct sn_endpoint *ep, uint64_t size)
{
    struct sn_pulls *pulls = ep->pulls;
    if (pull->first_way == SN_PULL_NONE)
        return;
    struct choice *choice = &pulls->choices[pull->size_class];
    uint64_t now = sn_now(), start = sn_max(pull->began, pulls->latest_end);
    pulls->latest_end = now;
    if (pull->first_way == SN_PULL_HELPED)
        note_help(pulls, pull->way == SN_PULL_HELPED && pull->arrivals != ep->bulk_arrivals);
    if (pull->timed && pull->first_way == way_of_run(choice))
        add_to_run(choice, size, now - start);
}

/* ---- Choosing ---- */

void sn_pull_note_peer(struct sn_endpoint *ep, uint64_t size, enum sn_pull_way way)
{
    if (!ep->connect.dialled && ep->pulls)
        ep->pulls->choices[class_of(size)].peer_way = (uint8_t)way;
}

static bool should_stay_alone(struct sn_pulls *pulls, const struct sn_endpoint *ep, uint64_t size,
                              uint64_t now)
{
    if (sn_worker_setting(ep->worker, SN_SETTING_SHM_SINGLE_COPY) == SN_SINGLE_COPY_ALWAYS ||
        sn_spin_is_crowded(&ep->worker->spin))
        return true;
    /* Help that came just too late shows that the peer was only slow. */
    if (pulls->arrivals != ep->bulk_arrivals && now - pulls->heard_at < LATE_NS)
        pulls->unasked_left = pulls->unasked = 0;
    if (pulls->unasked_left == 0 || size >= ALWAYS_WORTH_ASKING)
        return false;
    pulls->unasked_left--;
    return true;
}

static void start_watching(struct sn_pull *pull, struct sn_endpoint *ep, uint64_t now)
{
    pull->arrivals = ep->bulk_arrivals;
    pull->had_at = 0;
    if (sn_list_empty(&ep->lanes[SN_LANE_WATCHED]) &&
        sn_list_empty(&ep->lanes[SN_LANE_LONG_WATCHED]))
        ep->pulls->heard_at = now;
}

/*
 * A side that reads has no time to help, so two sides that send to each other would each find help
 * slow for as long as the other read. The one that accepted therefore follows the one that dialled.
 */
void sn_pull_begin(struct sn_pull *pull, struct sn_endpoint *ep, struct sn_pull_shape shape)
{
    struct sn_pulls *pulls = pulls_of(ep);
    *pull =
        (struct sn_pull){.way = SN_PULL_ALONE, .size_class = class_of(shape.size / shape.pieces)};
    pull->began = sn_now();
    if (!pulls || !shape.may_ask || should_stay_alone(pulls, ep, shape.size, pull->began))
        return;
    struct choice *choice = &pulls->choices[pull->size_class];
    pull->timed = !shape.is_message || choice->peer_way == SN_PULL_NONE;
    pull->way = pull->first_way = pull->timed ? way_of_run(choice) : choice->peer_way;
    choice->peer_way = SN_PULL_NONE;
    if (pull->way == SN_PULL_HELPED)
        start_watching(pull, ep, pull->began);
}

bool sn_pull_asks_again(struct sn_pull *pull, struct sn_endpoint *ep, uint64_t left)
{
    if (pull->first_way != SN_PULL_HELPED || left < ALWAYS_WORTH_ASKING)
        return false;
    pull->way = SN_PULL_HELPED;
    start_watching(pull, ep, sn_now());
    return true;
}

/* Reading while the peer waits for this side's help would have it start to read as well. */
static bool owes_help(const struct sn_endpoint *ep)
{
    return ep->clear && !(sn_list_empty(&ep->lanes[SN_LANE_REPLIES]) &&
                          sn_list_empty(&ep->lanes[SN_LANE_LONG_REPLIES]));
}

/* A peer that is busy sending other things may still have declined to help with this one. */
static bool is_starved(struct sn_pull *pull, uint64_t received, uint64_t now)
{
    uint32_t age = (uint32_t)((now - pull->began) / SN_MICROSECOND) + 1;
    if (pull->had_at == 0 || pull->had != (uint32_t)received) {
        pull->had = (uint32_t)received;
        pull->had_at = age;
    }
    return age - pull->had_at >= 2 * LONG_PATIENCE_NS / SN_MICROSECOND;
}

bool sn_pull_awaits_help(struct sn_pull *pull, struct sn_endpoint *ep, uint64_t received,
                         bool patient)
{
    struct sn_pulls *pulls = ep->pulls;
    uint64_t now = sn_now();
    if (pulls->arrivals != ep->bulk_arrivals) {
        pulls->arrivals = ep->bulk_arrivals;
        pulls->heard_at = now;
    }
    bool has_begun = pull->arrivals != ep->bulk_arrivals;
    bool is_away = now - pulls->heard_at >= (patient && has_begun ? LONG_PATIENCE_NS : PATIENCE_NS);
    if (is_starved(pull, received, now) || (is_away && !owes_help(ep)))
        return false;
    sn_endpoint_schedule(ep);
    return true;
}

/* ---- Reading ---- */

bool sn_pull_bytes(struct sn_link *link, void *to, uint64_t address, uint64_t size)
{
    struct sn_peer_read read;
    read.local[0] = (struct iovec){to, size};
    read.remote[0] = (struct iovec){(void *)(uintptr_t)address, size};
    read.local_count = read.remote_count = 1;
    read.size = size;
    return link->ops->read(link, &read);
}

void sn_pull_plan(struct sn_peer_read *read, const struct sn_request *request, uint64_t offset,
                  uint64_t left)
{
    read->size = sn_min(left, READ_SLICE);
    read->local_count =
        sn_buffer_locate(&request->buffer, offset, &read->size, read->local, SN_FRAME_EXTENTS);
}

void sn_pull_wipe(const struct sn_peer_read *read)
{
    for (unsigned i = 0; i < read->local_count; i++)
        memset(read->local[i].iov_base, 0, read->local[i].iov_len);
}
