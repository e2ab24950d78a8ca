/*
 * The receiving half of failover, which channel.c describes. A frame may come twice, on two paths
 * and even at once. Whichever path brings a byte first delivers it, and the copy is dropped. So a
 * bulk frame that was cut short goes on from the byte at which it stopped, and the protocols see
 * every byte once.
 */
#include "protocol/paths/internal.h"

enum {
    /* Stripes are confirmed at once. Other frames are after this many bytes, or by a tick. */
    BYTES_PER_CONFIRMATION = 256 * SN_KIB
};

/* ---- Confirming ---- */

static struct sn_path *way_back(struct sn_paths *paths, struct sn_path *source)
{
    if (source->link && !source->state.silent)
        return source;
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (sn_path_is_proved(path) && !path->state.silent)
            return path;
    }
    return NULL;
}

/* With no way back it is left to the time when a path recovers. */
static void confirm(struct sn_paths *paths, struct sn_channel *channel)
{
    struct sn_path *path = way_back(paths, channel->source);
    channel->untold = 0;
    if (!path)
        return;
    path->state.owed_confirmations |= 1u << (channel - paths->channels);
    sn_path_pay_debts(paths, path);
}

void sn_intake_confirm_all(struct sn_paths *paths, bool again)
{
    for (struct sn_channel *at = paths->channels; at != paths->channels + SN_CHANNELS; at++) {
        if (at->source && (again || at->untold > 0))
            confirm(paths, at);
    }
}

/* A peer sends again only what it has no confirmation of. The first tells it that it may. */
int32_t sn_intake_take_resume(struct sn_paths *paths, struct sn_path *path,
                              struct sn_channel *channel, uint64_t number)
{
    if (number > channel->arrived)
        return sn_violation("a gap in its frames");
    bool is_first = !channel->source && channel == &paths->channels[SN_ORDERED];
    path->state.in = (struct sn_cursor){channel, number};
    channel->source = path;
    if (is_first || number < channel->arrived)
        confirm(paths, channel);
    return SENNIT_OK;
}

/* ---- Frames ---- */

static bool is_copy(const struct sn_cursor *cursor)
{
    return cursor->channel && cursor->number < cursor->channel->arrived;
}

static void end_frame(struct sn_paths *paths, struct sn_path *path, uint64_t header)
{
    struct sn_cursor *cursor = &path->state.in;
    struct sn_channel *channel = cursor->channel;
    if (!channel || cursor->number++ < channel->arrived)
        return;
    channel->arrived++;
    channel->done = 0;
    channel->source = path;
    channel->untold += SN_HEADER_SIZE + sn_header_length(header);
    if (channel->untold >= BYTES_PER_CONFIRMATION || sn_is_stripe(header))
        confirm(paths, channel);
    else
        sn_paths_keep_ticking(paths);
}

void sn_intake_receive(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                       const char *bytes)
{
    bool is_new = !is_copy(&path->state.in);
    end_frame(paths, path, header);
    if (is_new)
        paths->link.events->received(&paths->link, header, bytes);
}

/* How much of the rest of a bulk frame's body has come by another path. */
static uint32_t copied_bytes(const struct sn_cursor *cursor, const struct sn_bulk *bulk)
{
    uint32_t body_size = sn_bulk_body_size(bulk->header);
    uint32_t done = is_copy(cursor) ? body_size : cursor->channel ? cursor->channel->done : 0;
    return (uint32_t)sn_excess(sn_min(done, body_size), bulk->done);
}

/* Frames that have no channel are in order only among those of their own link. */
static struct sn_refused_puts *refused_puts_of(struct sn_paths *paths, struct sn_path *path)
{
    if (path->state.in.channel)
        return &path->state.in.channel->refused_puts;
    return &paths->channels[path - paths->at].refused_puts;
}

bool sn_intake_place(struct sn_paths *paths, struct sn_path *path, struct sn_bulk *bulk)
{
    uint32_t copied = copied_bytes(&path->state.in, bulk);
    if (copied > 0 || is_copy(&path->state.in)) {
        bulk->count = 0;
        bulk->size = copied;
        return true;
    }
    paths->endpoint->target.refused_puts = *refused_puts_of(paths, path);
    return paths->link.events->place(&paths->link, bulk);
}

static void deliver_part(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                         uint32_t size)
{
    paths->link.events->placed(&paths->link, bulk, size);
    *refused_puts_of(paths, path) = paths->endpoint->target.refused_puts;
    path->info.bytes_received += sn_is_stripe(bulk->header) ? size : 0;
    if (path->state.in.channel)
        path->state.in.channel->done = bulk->done + size;
}

void sn_intake_placed(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                      uint32_t size)
{
    if (copied_bytes(&path->state.in, bulk) == 0 && !is_copy(&path->state.in))
        deliver_part(paths, path, bulk, size);
    if (!path->link || bulk->done + size < sn_bulk_body_size(bulk->header))
        return;
    end_frame(paths, path, bulk->header);
    if (!paths->resumable && sn_is_stripe(bulk->header)) {
        path->state.owed_receipts++;
        sn_path_pay_debts(paths, path);
    }
}
