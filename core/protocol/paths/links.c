/*
 * Stands between the links of an endpoint with several paths and the events that one link would
 * raise, so that the protocols see one connection. It also decides what a failed path means.
 */
#include "protocol/paths/internal.h"

#include <stdio.h>
#include <stdlib.h>

#define GRACE (200 * SN_MILLISECOND)

enum {
    MOST_GRACES = 10
};

static struct sn_paths *paths_of(const struct sn_link *link)
{
    return ((struct sn_endpoint *)link->owner)->paths;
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

static uint64_t count_stranded(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_paths, dead_link)->stranded;
}

static void close_dead_link(struct sn_link *link)
{
    link->closed = true;
}

/*
 * The protocols expect an open endpoint to have a link. This one stands in for the ordered link
 * after that has failed: it has no room, and completes no send.
 */
static void leave_dead_link(struct sn_paths *paths, struct sn_link *link)
{
    paths->dead_ops = (struct sn_link_ops){.send = refuse_frame,
                                           .post = link->ops->post ? refuse_access : NULL,
                                           .check = never_confirm,
                                           .unconfirmed = count_stranded,
                                           .close = close_dead_link};
    /* The one byte more, which is never handed over, keeps sends from completing. */
    paths->stranded = link->ops->unconfirmed(link) + 1;
    paths->dead_link = (struct sn_link){.ops = &paths->dead_ops,
                                        .owner = paths->endpoint,
                                        .taken = link->taken + 1,
                                        .max_frame = link->max_frame,
                                        .max_bulk = link->max_bulk,
                                        .port = link->port};
    paths->endpoint->link = &paths->dead_link;
    paths->endpoint->clear = false;
}

static uint64_t count_arrivals(const struct sn_paths *paths)
{
    const uint64_t *stats = paths->endpoint->stats;
    return paths->arrivals + stats[SN_STAT_MESSAGES_RECEIVED] + stats[SN_STAT_BYTES_RECEIVED];
}

static void grant_grace(struct sn_paths *paths)
{
    paths->graces++;
    paths->arrivals_seen = count_arrivals(paths);
    sn_reactor_start_timer(sn_paths_reactor(paths), &paths->grace, sn_now() + GRACE);
}

static void give_up(struct sn_paths *paths)
{
    paths->dead_link.owner = paths->endpoint;
    paths->inner->failed(&paths->dead_link, paths->status, paths->why);
}

/*
 * The wait for the other paths is extended while they bring anything. The first period always is,
 * since this worker may have been busy throughout it.
 */
static void grace_expired(struct sn_timer *timer)
{
    struct sn_paths *paths = SN_CONTAINER(timer, struct sn_paths, grace);
    if (paths->graces == 1 ||
        (paths->graces < MOST_GRACES && count_arrivals(paths) != paths->arrivals_seen))
        grant_grace(paths);
    else
        give_up(paths);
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
        paths->inner->failed(link, status, why);
        return;
    }
    if (paths->status == SENNIT_OK) {
        paths->status = status;
        (void)snprintf(paths->why, sizeof paths->why, "%s, on the path by %s", why,
                       path->info.device);
        grant_grace(paths);
    }
    if (link == paths->endpoint->link)
        leave_dead_link(paths, link);
    path->link = NULL;
    link->ops->close(link);
    if (!any_is_left(paths))
        give_up(paths);
}

/* ---- The other events ---- */

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    struct sn_paths *paths = paths_of(link);
    paths->endpoint->target.refused_puts = sn_path_on(paths, link)->refused_puts;
    return paths->inner->place(link, bulk);
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_path *path = sn_path_on(paths, link);
    paths->arrivals += size;
    paths->inner->placed(link, bulk, size);
    path->refused_puts = paths->endpoint->target.refused_puts;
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
    if (link == paths->endpoint->link)
        paths->inner->room(link);
    else
        sn_endpoint_schedule(paths->endpoint);
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    struct sn_paths *paths = paths_of(link);
    if (cookie < SN_STRIPES_MOST)
        cookie = sn_stripe_finished(paths, sn_path_on(paths, link), cookie, status);
    if (cookie != 0)
        paths->inner->finished(link, cookie, status, value);
}

/* ---- Making and ending ---- */

static void describe_link(struct sn_link *link, sennit_path_info *info)
{
    const struct sn_path_ops *ops = link->port->transport->paths;
    const struct sn_device *device = ops ? ops->device_of(link) : NULL;
    struct sn_text ep = sn_text_on(info->peer, sizeof info->peer);
    if (device)
        memcpy(info->device, device->name, sizeof info->device);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &ep);
}

static void adopt(struct sn_paths *paths, struct sn_link *link)
{
    assert(paths->count < paths->capacity);
    struct sn_path *path = &paths->at[paths->count++];
    path->link = link;
    describe_link(link, &path->info);
    link->events = &paths->events;
    link->owner = paths->endpoint;
}

static void end_paths(struct sn_request *request, int32_t status)
{
    struct sn_paths *paths = request->endpoint->paths;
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

void sn_paths_pass_events_to(struct sn_paths *paths, const struct sn_link_events *events)
{
    paths->inner = events;
    paths->events = *events;
    paths->events.place = place;
    paths->events.placed = placed;
    paths->events.room = room;
    paths->events.finished = finished;
    paths->events.failed = failed;
}

bool sn_paths_create(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.abort = end_paths};
    struct sn_link *link = ep->link;
    uint64_t capacity = sn_worker_setting(ep->worker, SN_SETTING_MAX_PATHS);
    struct sn_paths *paths = calloc(1, sizeof *paths + capacity * sizeof *paths->at);
    struct sn_request *request = paths ? sn_request_create_member(ep, &ops) : NULL;
    if (!request) {
        free(paths);
        return false;
    }
    /* As the first of the requests, it stops every device before any buffer is given back. */
    sn_list_remove(&request->member);
    sn_list_append(ep->requests.next, &request->member);
    paths->endpoint = ep;
    paths->capacity = (uint32_t)capacity;
    paths->grace.expire = grace_expired;
    sn_paths_pass_events_to(paths, link->events);
    adopt(paths, link);
    paths->at[0].refused_puts = ep->target.refused_puts;
    ep->paths = paths;
    return true;
}

void sn_paths_add(struct sn_paths *paths, struct sn_link *link)
{
    adopt(paths, link);
    sn_endpoint_schedule(paths->endpoint);
    sn_paths_review(paths);
}

bool sn_paths_query(const struct sn_endpoint *ep, uint32_t index, sennit_path_info *info)
{
    const struct sn_paths *paths = ep->paths;
    if (index >= (paths ? paths->count : ep->link != NULL))
        return false;
    struct sn_link *link = paths ? paths->at[index].link : ep->link;
    if (paths) {
        *info = paths->at[index].info;
        info->bytes_per_second = sn_rate_per_second(&paths->rates[index]);
    } else {
        *info = (sennit_path_info){0};
        describe_link(link, info);
    }
    const struct sn_path_ops *ops = link ? link->port->transport->paths : NULL;
    info->round_trip_ns = ops && ops->round_trip ? ops->round_trip(link) : 0;
    info->flags = link && link == ep->link ? SENNIT_PATH_CARRIES_MESSAGES : 0;
    return true;
}
