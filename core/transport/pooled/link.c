/* Makes links, for a dial or for a peer's OPEN packet, and has their table of operations. */
#include "base/error.h"
#include "base/secret.h"
#include "transport/pooled/pooled.h"

#include <stdlib.h>

static void close_link(struct sn_link *base)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    if (link->activity && link->state != SN_POOLED_ENDED) {
        sn_activity_expect(link->activity);
        link->activity->owes_room = false;
        sn_pooled_send_pending(link);
    }
    sn_link_mark_closed(base);
    sn_accesses_cancel(link);
    sn_pooled_linger(link);
}

/* A link that still has packets in flight is destroyed later, by its timer. */
static void disown(struct sn_link *base)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    link->disowned = true;
    if (link->state == SN_POOLED_ENDED && (!link->activity || sn_activity_is_spent(link->activity)))
        sn_pooled_destroy(link);
}

/* The caller has just sent a frame, so the peer is alive once nothing is unacknowledged. */
static enum sn_link_health check(struct sn_link *base)
{
    const struct sn_pooled_link *link = sn_pooled_link_of(base);
    const struct sn_activity *activity = link->activity;
    bool owes = activity && (activity->flight_size > 0 || activity->pending.size > 0 ||
                             activity->stalled || activity->owes_room);
    return owes || link->state != SN_POOLED_OPEN ? SN_LINK_UNCONFIRMED : SN_LINK_QUIET;
}

static uint64_t unconfirmed(struct sn_link *base)
{
    const struct sn_pooled_link *link = sn_pooled_link_of(base);
    const struct sn_activity *activity = link->activity;
    if (!activity || activity->peer_closed)
        return 0;
    return sn_excess(base->taken, link->state == SN_POOLED_ENDED ? activity->confirmed
                                                                 : sn_flight_confirmed(link));
}

static void send_early(struct sn_link *base, const void *bytes, size_t size)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    const struct sn_route *route = &sn_pooled_iface(link)->route;
    uint8_t body[1 + sizeof route->bytes + SN_EARLY_MOST] = {route->size};
    static_assert(sizeof(struct sn_packet_head) + sizeof body <= SN_PACKET_SIZE_LEAST,
                  "any packet has room for it");
    memcpy(body + 1, route->bytes, route->size);
    memcpy(body + 1 + route->size, bytes, size);
    sn_pooled_tell(link, sn_pooled_head(link, SN_PACKET_EARLY), body, 1 + route->size + size);
}

#define COMMON_OPS                                                                                 \
    .send_short = sn_pooled_send_short, .send = sn_pooled_send, .check = check,                    \
    .least_round_trip = sn_pooled_least_round_trip, .unconfirmed = unconfirmed,                    \
    .send_early = send_early, .close = close_link, .free = disown

static const struct sn_link_ops *ops_for(const struct sn_pooled_port *port)
{
    static const struct sn_link_ops copying = {COMMON_OPS};
    static const struct sn_link_ops in_place = {COMMON_OPS,
                                                .send_in_place = sn_pooled_send_in_place};
    static const struct sn_link_ops native = {COMMON_OPS, .send_in_place = sn_pooled_send_in_place,
                                              .post = sn_pooled_post};
    return !port->carrier.md ? &copying : port->port.md ? &native : &in_place;
}

/* A bulk frame with an ordinary head fills its last packet. */
static void set_packet_size(struct sn_pooled_link *link, uint16_t size)
{
    uint32_t body = size - (uint32_t)sizeof(struct sn_packet_head);
    link->packet_size = size;
    link->link.max_bulk = SN_POOLED_MAX_BULK / body * body - SN_CACHE_LINE;
}

struct sn_pooled_link *sn_pooled_create(struct sn_iface *iface, const union sn_destination *to,
                                        uint64_t peer_id, enum sn_pooled_state state)
{
    struct sn_pooled_port *port = iface->port;
    struct sn_host *host = port->port.host;
    struct sn_pooled_link *link = sn_ids_take(&port->links);
    if (!link)
        return NULL;
    if (port->carrier.bonded)
        iface = port->ifaces[port->links_made % port->scheduler.pool_count];
    uint64_t serial[] = {port->port.transport->wire_id, ++port->links_made};
    uint64_t draw = sn_keyed_hash(&host->seed, sizeof host->seed, serial, sizeof serial);
    *link = (struct sn_pooled_link){
        .item.id = link->item.id ^ (draw & ~(UINT64_C(2) * SN_ID_GENERATION - 1)),
        .link = {.ops = ops_for(port), .port = &port->port, .max_frame = SN_POOLED_MAX_FRAME},
        .peer_id = peer_id,
        .destination = *to,
        .state = SN_POOLED_ENDED};
    set_packet_size(link, iface->packet_size);
    sn_scheduler_enroll(&port->scheduler, &link->borrower, iface->index, draw);
    sn_flight_init(link);
    host->reactor.data_sockets += port->link_count++ == 0;
    if (!sn_pooled_wake(link)) {
        sn_pooled_destroy(link);
        return NULL;
    }
    sn_activity_expect(link->activity);
    link->state = state;
    if (state == SN_POOLED_ANSWERING)
        sn_multimap_insert(&port->answering, &link->activity->answering, peer_id, 0);
    sn_pooled_keep_alive(port);
    return link;
}

/* After an OPEN, the answering side still waits for a packet that shows its own id. */
void sn_pooled_establish(struct sn_pooled_link *link, const struct sn_packet_head *first)
{
    link->peer_id = first->from;
    link->link.reached = true;
    set_packet_size(link, (uint16_t)sn_min(link->packet_size, first->limit));
    if (first->kind == SN_PACKET_OPEN || first->kind == SN_PACKET_EARLY)
        return;
    sn_pooled_set_state(link, SN_POOLED_OPEN);
    sn_activity_answered(link->activity, true);
}

int32_t sn_pooled_dial(struct sn_port *base, const struct sn_route *route, uint64_t identity,
                       struct sn_link **result)
{
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    struct sn_iface *iface;
    union sn_destination to;
    int32_t status = port->carrier.choose(port, route, &iface);
    if (status < 0 || (status = sn_iface_stock(iface, 1)) < 0 ||
        (status = port->carrier.resolve(iface, route, NULL, &to)) < 0)
        return status;
    struct sn_pooled_link *link = sn_pooled_create(iface, &to, identity, SN_POOLED_DIALLING);
    if (!link)
        return sn_fail_memory();
    link->activity->owes_open = true;
    sn_activity_ask_attention(link->activity);
    *result = &link->link;
    return SENNIT_OK;
}
