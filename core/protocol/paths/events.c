/*
 * Takes the events of an endpoint's real links. It keeps the frames that concern one link, and has
 * the protocols see all else as if it came by the paths' own link.
 */
#include "protocol/paths/internal.h"

#include <stdlib.h>

static struct sn_paths *paths_of(const struct sn_link *link)
{
    return ((struct sn_endpoint *)link->owner)->paths;
}

/* ---- Frames ---- */

static int32_t take_confirmation(struct sn_paths *paths, struct sn_channel *channel, uint64_t count)
{
    if (!sn_paths_bonded(paths))
        return sn_violation("a confirmation of frames that were not sent");
    int32_t status = sn_channel_take_confirmation(paths, channel, count);
    paths->numbered |= channel == &paths->channels[SN_ORDERED];
    if (status >= 0)
        sn_paths_try_to_anchor(paths);
    return status;
}

static int32_t take_own_frame(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                              const char *bytes)
{
    enum sn_frame_type type = sn_header_type(header);
    struct sn_control control;
    if (type == SN_FRAME_PROBE) {
        path->state.owes_proof = true;
        sn_path_pay_debts(paths, path);
        return SENNIT_OK;
    }
    if (sn_header_length(header) != sizeof control)
        return sn_violation("a frame of the wrong length");
    memcpy(&control, bytes, sizeof control);
    if (type == SN_FRAME_PROOF) {
        sn_path_take_proof(paths, path);
        return SENNIT_OK;
    }
    if (control.words[0] >= SN_CHANNELS)
        return sn_violation("a channel that there is not");
    struct sn_channel *channel = &paths->channels[control.words[0]];
    return type == SN_FRAME_RESUME ? sn_intake_take_resume(paths, path, channel, control.words[1])
                                   : take_confirmation(paths, channel, control.words[1]);
}

static bool is_links_own(enum sn_frame_type type)
{
    return type == SN_FRAME_PROBE || type == SN_FRAME_PROOF || type == SN_FRAME_RESUME ||
           type == SN_FRAME_CONFIRM;
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_path *path = paths->arriving = sn_path_on(paths, link);
    enum sn_frame_type type = sn_header_type(header);
    paths->arrivals++;
    if (SN_UNLIKELY(is_links_own(type)) && paths->resumable) {
        int32_t status = take_own_frame(paths, path, header, bytes);
        if (status < 0)
            sn_refuse_frame(&paths->link, status);
    } else if (SN_UNLIKELY(type == SN_FRAME_ASK_KEY)) {
        /* It asks about this link's device, so it belongs to no channel. */
        paths->link.events->received(&paths->link, header, bytes);
    } else {
        sn_intake_receive(paths, path, header, bytes);
    }
}

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    struct sn_paths *paths = paths_of(link);
    return sn_intake_place(paths, sn_path_on(paths, link), bulk);
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_paths *paths = paths_of(link);
    paths->arrivals += size;
    sn_intake_placed(paths, sn_path_on(paths, link), bulk, size);
}

/* ---- The other events ---- */

static void sent(struct sn_link *link)
{
    struct sn_paths *paths = paths_of(link);
    if (!sn_paths_bonded(paths))
        paths->link.events->sent(link);
    else if (link == sn_paths_carrier(paths)->link)
        sn_ordered_report_handover(paths);
}

static void room(struct sn_link *link)
{
    struct sn_paths *paths = paths_of(link);
    sn_path_on(paths, link)->state.full = false;
    sn_channels_resume(paths);
    if (link == paths->endpoint->link)
        paths->link.events->room(link);
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    struct sn_paths *paths = paths_of(link);
    paths->link.events->finished(&paths->link, cookie, status, value);
    if (SN_UNLIKELY(!paths->anchored))
        sn_paths_try_to_anchor(paths);
}

/* Any other cause, such as bytes that break the protocol, is not the path's alone. */
static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_paths *paths = paths_of(link);
    if (status == SENNIT_ERR_PEER_LOST || status == SENNIT_ERR_SYSTEM)
        sn_path_lose(paths, sn_path_on(paths, link), SN_LOST_HERE, status, why);
    else
        paths->link.events->failed(&paths->link, status, why);
}

/* ---- Making and ending ---- */

static void listen_to(struct sn_paths *paths, struct sn_link *link)
{
    paths->events = (struct sn_link_events){.received = received,
                                            .place = place,
                                            .placed = placed,
                                            .sent = sent,
                                            .room = room,
                                            .finished = finished,
                                            .failed = failed};
    if (link == paths->endpoint->link && link->events != &paths->events)
        paths->channels[SN_ORDERED].refused_puts = paths->endpoint->target.refused_puts;
    link->events = &paths->events;
    link->owner = paths->endpoint;
}

void sn_paths_discard_arrivals(struct sn_paths *paths, const struct sn_link_events *events)
{
    struct sn_link *first = paths->at[0].link;
    if (first && first->events == paths->link.events)
        first->events = events;
    paths->link.events = events;
    paths->discarding = true;
}

bool sn_paths_create(struct sn_endpoint *ep)
{
    uint64_t capacity = sn_worker_setting(ep->worker, SN_SETTING_MAX_PATHS);
    struct sn_paths *paths = calloc(1, sizeof *paths + capacity * sizeof *paths->at);
    if (!paths)
        return false;
    ep->paths = paths;
    paths->endpoint = ep;
    paths->count = paths->listed = 1;
    paths->capacity = (uint32_t)capacity;
    paths->resumable = ep->peer.features & SN_FEATURE_FAILOVER;
    paths->tick.expire = sn_paths_tick;
    paths->link = (struct sn_link){
        .ops = &paths->link_ops, .events = ep->link->events, .owner = ep, .port = ep->link->port};
    paths->at[0] = (struct sn_path){.link = ep->link, .state.proved = true, .listed = true};
    paths->channels[SN_ORDERED].carrier = paths->at;
    for (uint32_t i = 0; i < capacity; i++)
        sn_list_init(&paths->at[i].accesses);
    sn_paths_describe_link(ep->link, &paths->at[0].info);
    /* Such a peer may send stripes on the first link before the second has joined here. */
    if (!paths->resumable)
        listen_to(paths, ep->link);
    return true;
}

void sn_paths_add(struct sn_paths *paths, struct sn_path *path, struct sn_link *link)
{
    assert(!path->link && path < paths->at + paths->capacity);
    paths->count = (uint32_t)sn_max(paths->count, (uint64_t)(path - paths->at) + 1);
    path->link = link;
    path->state = (struct sn_path_state){0};
    sn_paths_describe_link(link, &path->info);
    if (paths->at[0].link)
        listen_to(paths, paths->at[0].link);
    listen_to(paths, link);
    sn_path_begin_proof(paths, path);
}
