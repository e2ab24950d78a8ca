#include "protocol/paths.h"

#include "protocol/close.h"
#include "protocol/stripe_native.h"

#include <stdio.h>
#include <stdlib.h>

#define GRACE (200 * SN_MILLISECOND)

enum {
    MOST_GRACES = 10
};

static struct sn_paths *paths_of(const struct sn_link *link)
{
    return ((struct sn_peer *)link->owner)->paths;
}

/* ---- Sending ---- */

void sn_path_note_full(struct sn_paths *paths, struct sn_path *path)
{
    path->full = true;
    paths->peer->endpoint.stats[SN_STAT_STALLS_ROOM]++;
}

bool sn_path_send(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                  const struct iovec *pieces, unsigned count)
{
    struct sn_link *link = path->link;
    uint64_t before = link->taken;
    if (paths->peer->endpoint.status != SENNIT_OK)
        return false;
    if (!link->ops->send(link, header, pieces, count, 0)) {
        sn_path_note_full(paths, path);
        return false;
    }
    path->unordered += link->taken - before;
    return true;
}

bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control)
{
    struct iovec piece = {&control, sizeof control};
    return sn_path_send(paths, path, sn_header(type, 0, 0, sizeof control), &piece, 1);
}

/* ---- Failure ---- */

static bool refuse_frame(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                         unsigned count, uint32_t flags)
{
    (void)link;
    (void)header;
    (void)pieces;
    (void)count;
    (void)flags;
    return false;
}

static bool refuse_access(struct sn_link *link, const struct sn_native *access)
{
    (void)link;
    (void)access;
    return false;
}

static enum sn_link_health never_confirm(struct sn_link *link)
{
    (void)link;
    return SN_LINK_UNCONFIRMED;
}

static void close_stump(struct sn_link *link)
{
    link->closed = true;
}

/* It never has room, and never hands over what it seems to have taken. */
static void leave_stump(struct sn_paths *paths, const struct sn_link *link)
{
    static const struct sn_link_ops ops[] = {
        {.send = refuse_frame, .check = never_confirm, .close = close_stump},
        {.send = refuse_frame,
         .post = refuse_access,
         .check = never_confirm,
         .close = close_stump}};
    paths->stump = (struct sn_link){.ops = &ops[link->ops->post != NULL],
                                    .taken = 1,
                                    .max_frame = link->max_frame,
                                    .max_bulk = link->max_bulk,
                                    .port = link->port};
    paths->peer->endpoint.link = &paths->stump;
    paths->peer->endpoint.clear = false;
}

static uint64_t count_arrivals(const struct sn_paths *paths)
{
    const uint64_t *stats = paths->peer->endpoint.stats;
    return paths->arrivals + stats[SN_STAT_MESSAGES_RECEIVED] + stats[SN_STAT_BYTES_RECEIVED];
}

static void grant_grace(struct sn_paths *paths)
{
    paths->graces++;
    paths->arrivals_seen = count_arrivals(paths);
    sn_reactor_start_timer(sn_paths_reactor(paths), &paths->grace, sn_now() + GRACE);
}

/* The first grace may have passed while this worker was busy, so it proves nothing. */
static void grace_expired(struct sn_timer *timer)
{
    struct sn_paths *paths = SN_CONTAINER(timer, struct sn_paths, grace);
    if (paths->graces == 1 ||
        (paths->graces < MOST_GRACES && count_arrivals(paths) != paths->arrivals_seen))
        grant_grace(paths);
    else
        sn_peer_lose_link(paths->peer, paths->status, paths->why);
}

static bool any_is_left(const struct sn_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        if (paths->at[i].link)
            return true;
    }
    return false;
}

/*
 * A peer that closes or dies ends all its links, and the news may come first on one that is idle.
 * So the endpoint ends only when the others have failed as well, or have fallen silent.
 */
static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_path *path = sn_path_on(paths, link);
    if (paths->count == 1 || status != SENNIT_ERR_PEER_LOST) {
        paths->plain->failed(link, status, why);
        return;
    }
    if (paths->status == SENNIT_OK) {
        paths->status = status;
        (void)snprintf(paths->why, sizeof paths->why, "%s, on the path by %s", why,
                       path->info.device);
        grant_grace(paths);
    }
    if (link == paths->peer->endpoint.link)
        leave_stump(paths, link);
    path->link = NULL;
    link->ops->close(link);
    if (!any_is_left(paths))
        sn_peer_lose_link(paths->peer, paths->status, paths->why);
}

/* ---- The other events ---- */

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    struct sn_paths *paths = paths_of(link);
    paths->peer->refused_puts = sn_path_on(paths, link)->refused_puts;
    return paths->plain->place(link, bulk);
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_path *path = sn_path_on(paths, link);
    paths->arrivals += size;
    paths->plain->placed(link, bulk, size);
    path->refused_puts = paths->peer->refused_puts;
    if (!link->closed && (sn_header_flags(bulk->header) & SN_BULK_STRIPE))
        sn_stripe_placed(paths, path, bulk, size);
}

static void room(struct sn_link *link)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_path *path = sn_path_on(paths, link);
    path->full = false;
    sn_stripe_give_receipt(paths, path);
    sn_stripe_read_back(paths, path);
    if (link == paths->peer->endpoint.link)
        paths->plain->room(link);
    else
        sn_endpoint_schedule(&paths->peer->endpoint);
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    struct sn_paths *paths = paths_of(link);
    if (cookie < SN_STRIPES_MOST)
        cookie = sn_stripe_finished(paths, sn_path_on(paths, link), cookie, status);
    if (cookie != 0)
        paths->plain->finished(link, cookie, status, value);
}

int32_t sn_paths_take_frame(struct sn_link *link, uint64_t header, const struct sn_control *control)
{
    struct sn_peer *peer = link->owner;
    struct sn_paths *paths = peer->paths;
    enum sn_frame_type type = sn_header_type(header);
    if (type <= SN_FRAME_OFFER_PATHS)
        return sn_peer_protocol(peer)->take_search_frame(peer, header, control);
    if (!paths)
        return sn_violation("a frame for a path that it does not have");
    if (type == SN_FRAME_RECEIPT)
        return sn_stripe_take_receipt(paths, sn_path_on(paths, link), control->words[0]);
    if (type == SN_FRAME_ASK_KEY)
        return sn_stripe_tell_key(peer, link, control);
    return sn_stripe_take_key(paths, control);
}

/* ---- Making and ending ---- */

static void describe_link(struct sn_link *link, sennit_path_info *info)
{
    const struct sn_path_ops *ops = link->port->transport->paths;
    const struct sn_device *device = ops ? ops->device_of(link) : NULL;
    struct sn_text peer = sn_text_on(info->peer, sizeof info->peer);
    if (device)
        memcpy(info->device, device->name, sizeof info->device);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &peer);
}

static void adopt(struct sn_paths *paths, struct sn_link *link)
{
    assert(paths->count < paths->capacity);
    struct sn_path *path = &paths->at[paths->count++];
    path->link = link;
    describe_link(link, &path->info);
    link->events = &paths->events;
    link->owner = paths->peer;
}

static void end_paths(struct sn_request *request, int32_t status)
{
    struct sn_paths *paths = sn_peer_of(request->endpoint)->paths;
    (void)status;
    sn_reactor_stop_timer(sn_paths_reactor(paths), &paths->grace);
    sn_reactor_stop_timer(sn_paths_reactor(paths), &paths->review);
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (path->link && !path->link->closed)
            path->link->ops->close(path->link);
        path->link = NULL;
    }
    sn_request_free(request);
}

/* As the first of the endpoint's requests, it stops every device before any buffer is given back.
 */
static bool end_with(struct sn_endpoint *endpoint)
{
    static const struct sn_request_ops ops = {.abort = end_paths};
    struct sn_request *request = sn_request_create_zeroed(endpoint->engine, &ops, NULL, NULL);
    if (!request)
        return false;
    sn_request_attach(request, endpoint, false);
    sn_list_remove(&request->member);
    sn_list_append(endpoint->requests.next, &request->member);
    return true;
}

void sn_paths_pass_events_to(struct sn_paths *paths, const struct sn_link_events *events)
{
    paths->plain = events;
    paths->events = *events;
    paths->events.place = place;
    paths->events.placed = placed;
    paths->events.room = room;
    paths->events.finished = finished;
    paths->events.failed = failed;
}

bool sn_paths_create(struct sn_peer *peer, bool leads)
{
    struct sn_link *link = peer->endpoint.link;
    uint64_t capacity = link->port->host->settings->number[SN_SETTING_MAX_PATHS];
    struct sn_paths *paths = calloc(1, sizeof *paths + capacity * sizeof *paths->at);
    if (!paths || !end_with(&peer->endpoint)) {
        free(paths);
        return false;
    }
    paths->peer = peer;
    paths->capacity = (uint32_t)capacity;
    paths->leads = leads;
    paths->grace.expire = grace_expired;
    sn_paths_pass_events_to(paths, link->events);
    adopt(paths, link);
    paths->at[0].refused_puts = peer->refused_puts;
    peer->paths = paths;
    return true;
}

void sn_paths_add(struct sn_paths *paths, struct sn_link *link)
{
    adopt(paths, link);
    sn_endpoint_schedule(&paths->peer->endpoint);
    sn_paths_review(paths);
}

bool sn_paths_query(const struct sn_peer *peer, uint32_t index, sennit_path_info *info)
{
    const struct sn_paths *paths = peer->paths;
    if (index >= (paths ? paths->count : peer->endpoint.link != NULL))
        return false;
    struct sn_link *link = paths ? paths->at[index].link : peer->endpoint.link;
    if (paths) {
        *info = paths->at[index].info;
        info->bytes_per_second = sn_gauge_rate(&paths->gauges[index]);
    } else {
        *info = (sennit_path_info){0};
        describe_link(link, info);
    }
    const struct sn_path_ops *ops = link ? link->port->transport->paths : NULL;
    info->round_trip_ns = ops && ops->round_trip ? ops->round_trip(link) : 0;
    info->flags = link && link == peer->endpoint.link ? SENNIT_PATH_CARRIES_MESSAGES : 0;
    return true;
}
