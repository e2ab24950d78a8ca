/*
 * Link events that drop all that arrives. A worker that is being destroyed keeps its links going
 * until its own bytes are safe, but by then it may touch none of the program's memory.
 */
#include "protocol/close/internal.h"

#include "protocol/paths/paths.h"

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    (void)link, (void)header, (void)bytes;
}

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    (void)link;
    bulk->count = 0;
    bulk->size = sn_bulk_body_size(bulk->header) - bulk->done;
    return true;
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    (void)link, (void)bulk, (void)size;
}

static void ignore(struct sn_link *link)
{
    (void)link;
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    (void)link, (void)cookie, (void)status, (void)value;
}

static void shared(struct sn_link *link, uint64_t cookie, int fd)
{
    (void)link, (void)cookie, (void)fd;
}

void sn_endpoint_discard_arrivals(struct sn_endpoint *ep)
{
    static const struct sn_link_events events = {.received = received,
                                                 .place = place,
                                                 .placed = placed,
                                                 .sent = ignore,
                                                 .room = ignore,
                                                 .finished = finished,
                                                 .shared = shared,
                                                 .failed = sn_endpoint_lose_link};
    if (ep->paths)
        sn_paths_discard_arrivals(ep->paths, &events);
    else
        ep->link->events = &events;
}
