/* Cuts transfers into stripes, and sends those as bulk frames. */
#include "protocol/paths/internal.h"

enum {
    /* A transfer has several stripes for each path, so that unequal paths can end together. */
    STRIPES_PER_PATH = 4,
    USUAL_LEAST = 32 * SN_KIB,
    LONGEST_FRAME = 256 * SN_KIB
};

bool sn_stripes_possible(const struct sn_endpoint *ep)
{
    return ep->paths && ep->paths->listed > 1;
}

uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most)
{
    assert(paths->listed > 0);
    uint64_t threshold = sn_worker_setting(paths->endpoint->worker, SN_SETTING_STRIPE_THRESHOLD);
    uint64_t least = sn_min(USUAL_LEAST, threshold / STRIPES_PER_PATH);
    uint64_t share = whole / paths->listed / STRIPES_PER_PATH;
    return sn_min(sn_align_up(sn_max(share, least), SN_KIB), most);
}

/* An endpoint that is about to end could complete no transfer. */
struct sn_path *sn_stripe_choose(struct sn_paths *paths, uint32_t usable, uint32_t held,
                                 uint64_t size, uint64_t left)
{
    struct sn_choice choice = {.usable = usable, .size = size, .left = left};
    if (paths->status != SENNIT_OK)
        return NULL;
    for (uint32_t i = 0; i < paths->count; i++)
        choice.open |= (uint32_t)!paths->at[i].state.full << i;
    choice.open &= ~held;
    int place = sn_rates_choose(paths->rates, &choice);
    return place < 0 ? NULL : &paths->at[place];
}

struct sn_path *sn_stripe_plan(struct sn_endpoint *ep, uint64_t whole, uint64_t *size, bool behind)
{
    struct sn_paths *paths = ep->paths;
    uint64_t left = *size, most = sn_min(LONGEST_FRAME, ep->link->max_bulk);
    uint32_t usable = 0;
    for (uint32_t i = 0; i < paths->count; i++) {
        const struct sn_path *path = &paths->at[i];
        if (behind ? path == sn_paths_carrier(paths) : sn_path_takes_stripes(paths, path))
            usable |= 1u << i;
    }
    *size = sn_min(left, sn_stripe_size(paths, whole, most));
    return sn_stripe_choose(paths, usable, 0, *size, left);
}

/* Without failover the ordered frames have no channel, and the same link is enough. */
static struct sn_record *send_in_channel(struct sn_paths *paths, const struct sn_stripe *stripe,
                                         uint64_t header, const struct iovec *pieces,
                                         unsigned count)
{
    struct sn_channel *own = sn_path_channel(paths, stripe->path);
    if (stripe->behind && paths->resumable)
        return sn_channel_send(paths, &paths->channels[SN_ORDERED], header, pieces, count, count,
                               0);
    own->carrier = stripe->path;
    return sn_channel_send(paths, own, header, pieces, count, 1, 0);
}

bool sn_stripe_send(const struct sn_stripe *stripe, uint64_t header, const struct iovec *pieces,
                    unsigned count)
{
    struct sn_endpoint *ep = stripe->request->endpoint;
    struct sn_paths *paths = ep->paths;
    struct sn_path *path = stripe->path;
    uint64_t size = sn_bulk_body_size(header), now = sn_now();
    header |= sn_header(0, SN_BULK_STRIPE, 0, 0);
    struct sn_record *record =
        ep->status == SENNIT_OK ? send_in_channel(paths, stripe, header, pieces, count) : NULL;
    if (!record) {
        ep->stats[SN_STAT_STALLS_ROOM]++;
        /* Another path may have room. */
        if (path->state.full)
            sn_endpoint_schedule(ep);
        return false;
    }
    record->path = (uint8_t)(path - paths->at);
    record->is_awaited = stripe->is_awaited;
    record->operation = stripe->request->item.id;
    record->offset = stripe->offset;
    path->info.bytes_sent += size;
    sn_rate_depart(sn_path_rate(paths, path), size, now);
    sn_paths_review(paths);
    return true;
}

/* A peer without failover counts the stripes of each link. */
int32_t sn_stripe_take_receipt(struct sn_endpoint *ep, uint64_t count)
{
    struct sn_paths *paths = ep->paths;
    struct sn_channel *channel =
        paths && !paths->resumable ? sn_path_channel(paths, paths->arriving) : NULL;
    if (!channel || count > channel->journal.added - channel->journal.confirmed)
        return sn_violation("a receipt for stripes that were not sent");
    return sn_channel_take_confirmation(paths, channel, channel->journal.confirmed + count);
}
