#include "protocol/deaf.h"

#include "protocol/close.h"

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

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    sn_peer_lose_link(link->owner, status, why);
}

const struct sn_link_events sn_deaf_events = {.received = received,
                                              .place = place,
                                              .placed = placed,
                                              .sent = ignore,
                                              .room = ignore,
                                              .finished = finished,
                                              .shared = shared,
                                              .failed = failed};
