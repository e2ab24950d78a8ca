/*
 * Chooses the path that carries each channel. A channel leaves a path that does not work. And the
 * ordered one moves to the path with the least latency; each direction decides that for itself.
 */
#include "protocol/paths/internal.h"

#define REVIEW_PAUSE (50 * SN_MILLISECOND)
#define LEAST_GAIN (25 * SN_MICROSECOND)

enum {
    /* A move that is only for speed waits until no more than this would be sent twice. */
    MOST_SENT_TWICE = 512 * SN_KIB
};

/* A path that has fallen silent may yet recover, so it is better than none. */
static struct sn_path *best_path(struct sn_paths *paths, struct sn_path *present)
{
    struct sn_path *best = sn_path_is_proved(present) ? present : NULL;
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (sn_path_works(path))
            return path;
        if (!best && sn_path_is_proved(path))
            best = path;
    }
    return best;
}

/* Keys open memory to the first device, so with one of those messages return to it. */
static bool should_stay(struct sn_paths *paths, const struct sn_channel *channel)
{
    if (channel != &paths->channels[SN_ORDERED])
        return sn_journal_empty(&channel->journal) || sn_path_works(channel->carrier);
    return sn_path_works(channel->carrier) && !(paths->link_ops.post && sn_path_works(paths->at));
}

void sn_paths_reroute(struct sn_paths *paths)
{
    for (uint32_t i = 0; paths->anchored && i <= paths->count; i++) {
        struct sn_channel *channel = &paths->channels[i];
        struct sn_path *to =
            should_stay(paths, channel) ? NULL : best_path(paths, channel->carrier);
        if (to && to != channel->carrier)
            sn_channel_move(channel, to);
    }
}

/* NULL unless one is clearly quicker. Streams would move too, so it must not be far narrower. */
static struct sn_path *find_lower_latency(struct sn_paths *paths)
{
    const struct sn_path *current = sn_paths_carrier(paths);
    const struct sn_path_ops *ops = sn_paths_ops(paths);
    uint64_t bar = ops->round_trip(current->link);
    uint64_t least_rate = sn_rate_per_second(sn_path_rate(paths, current)) / 2;
    struct sn_path *best = NULL;
    bar = sn_excess(bar, sn_max(bar / 4, LEAST_GAIN));
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        uint64_t time = path != current && sn_path_works(path) ? ops->round_trip(path->link) : 0;
        uint64_t rate = sn_rate_per_second(sn_path_rate(paths, path));
        if (time != 0 && time < bar && rate > least_rate) {
            best = path;
            bar = time;
        }
    }
    return best;
}

static void review(struct sn_timer *timer)
{
    struct sn_paths *paths = SN_CONTAINER(timer, struct sn_paths, review);
    struct sn_channel *ordered = &paths->channels[SN_ORDERED];
    struct sn_path *better =
        paths->status == SENNIT_OK && !paths->endpoint->closing ? find_lower_latency(paths) : NULL;
    if (!better || ordered->journal.bytes > MOST_SENT_TWICE)
        return;
    sn_channel_move(ordered, better);
    sn_channels_resume(paths);
}

void sn_paths_review(struct sn_paths *paths)
{
    if (sn_timer_running(&paths->review) || !paths->anchored || paths->link.closed ||
        !sn_paths_ops(paths)->round_trip)
        return;
    paths->review.expire = review;
    sn_reactor_start_timer(sn_paths_reactor(paths), &paths->review, sn_now() + REVIEW_PAUSE);
}
