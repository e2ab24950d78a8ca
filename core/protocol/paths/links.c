/*
 * The link that the protocols see on an endpoint with several paths. What it takes goes into the
 * ordered channel, so it outlives each of the real links.
 */
#include "protocol/paths/internal.h"

static struct sn_paths *paths_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_paths, link);
}

static struct sn_lease *borrow(struct sn_link *link, const char *bytes, uint64_t size)
{
    const struct sn_path *path = paths_of(link)->arriving;
    return path && path->link ? path->link->ops->borrow(path->link, bytes, size) : NULL;
}

static uint64_t least_round_trip(struct sn_link *link)
{
    struct sn_link *carrier = sn_paths_carrier(paths_of(link))->link;
    return carrier && carrier->ops->least_round_trip ? carrier->ops->least_round_trip(carrier) : 0;
}

void sn_paths_close(struct sn_paths *paths, sn_link_closer *closer)
{
    if (paths->link.closed)
        return;
    if (paths->endpoint->status == SENNIT_ERR_CLOSED)
        sn_ordered_send_on_all(paths);
    paths->link.closed = true;
    sn_reactor_stop_timer(sn_paths_reactor(paths), &paths->tick);
    sn_reactor_stop_timer(sn_paths_reactor(paths), &paths->review);
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        sn_reactor_stop_timer(sn_paths_reactor(paths), &path->redial);
        if (path->link && !path->link->closed)
            closer(path->link);
        path->link = NULL;
    }
    for (size_t i = 0; i < SN_CHANNELS; i++)
        sn_journal_free(&paths->channels[i].journal);
}

static void close_link(struct sn_link *link)
{
    sn_paths_close(paths_of(link), sn_link_close);
}

/* It sends nothing in place, since a buffer could not be given back while a silent path has it. */
void sn_paths_bond(struct sn_paths *paths)
{
    static struct sn_link_security of_every_path;
    const struct sn_link *first = paths->at[0].link;
    struct sn_link *link = &paths->link;
    if (sn_paths_bonded(paths))
        return;
    paths->link_ops = (struct sn_link_ops){.send_short = sn_ordered_send_short,
                                           .send = sn_ordered_send,
                                           .post = first->ops->post ? sn_ordered_post : NULL,
                                           .borrow = first->ops->borrow ? borrow : NULL,
                                           .check = sn_ordered_check,
                                           .unconfirmed = sn_ordered_unconfirmed,
                                           .least_round_trip = least_round_trip,
                                           .close = close_link};
    link->taken = paths->channels[SN_ORDERED].mark = first->taken;
    link->handed_over = first->handed_over;
    link->max_frame = first->max_frame;
    link->max_bulk = first->max_bulk;
    link->flush_word = first->flush_word;
    link->security = first->security ? &of_every_path : NULL;
    paths->endpoint->link = link;
}

bool sn_paths_can_fail_over(const struct sn_endpoint *ep)
{
    return ep->paths && ep->paths->anchored;
}

bool sn_paths_first_is_down(const struct sn_endpoint *ep)
{
    return ep->paths && sn_paths_carrier(ep->paths) != ep->paths->at;
}

/* ---- What the program sees ---- */

void sn_paths_describe_link(struct sn_link *link, sennit_path_info *info)
{
    const struct sn_path_ops *ops = link->port->transport->paths;
    const struct sn_device *device = ops ? ops->device_of(link) : NULL;
    struct sn_text peer = sn_text_on(info->peer, sizeof info->peer);
    if (device)
        memcpy(info->device, device->name, sizeof info->device);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &peer);
}

static const struct sn_path *listed_path(const struct sn_paths *paths, uint32_t index)
{
    const struct sn_path *path = paths->at;
    while (!path->listed || index-- > 0)
        path++;
    return path;
}

bool sn_paths_query(const struct sn_endpoint *ep, uint32_t index, sennit_path_info *info)
{
    const struct sn_paths *paths = ep->paths;
    if (index >= (paths ? paths->listed : ep->link != NULL))
        return false;
    const struct sn_path *path = paths ? listed_path(paths, index) : NULL;
    struct sn_link *link = path ? path->link : ep->link;
    if (path) {
        *info = path->info;
        info->bytes_per_second = sn_rate_per_second(&paths->rates[path - paths->at]);
        info->flags = !ep->ended && !sn_path_works(path) ? SENNIT_PATH_DOWN : 0;
    } else {
        *info = (sennit_path_info){0};
        sn_paths_describe_link(link, info);
    }
    const struct sn_path_ops *ops = link ? link->port->transport->paths : NULL;
    info->round_trip_ns = ops && ops->round_trip ? ops->round_trip(link) : 0;
    if (link && (!path || path == sn_paths_carrier(paths)))
        info->flags |= SENNIT_PATH_CARRIES_MESSAGES;
    return true;
}

void sn_paths_describe(const struct sn_endpoint *ep, struct sn_text *text)
{
    const struct sn_paths *paths = ep->paths;
    sennit_path_info info;
    if (!paths)
        return;
    for (uint32_t i = 0; sn_paths_query(ep, i, &info); i++)
        sn_text_add(text, "%s%s%s%s%s", i == 0 ? " Paths: " : ", ", info.device,
                    info.peer[0] ? " to " : "", info.peer,
                    info.flags & SENNIT_PATH_DOWN               ? " (down)"
                    : info.flags & SENNIT_PATH_CARRIES_MESSAGES ? " (messages)"
                                                                : "");
    sn_text_add(text, ".");
    for (const struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (!path->listed && path->why[0])
            sn_text_add(text, " No path by %s: %s.", path->info.device, path->why);
    }
}
