/* The making and ending of links. */
#include "base/error.h"
#include "base/secret.h"
#include "transport/pooled/pooled.h"

#include <stdlib.h>

static void forget_address(struct sn_path *path, uint64_t address)
{
    if (path->port->carrier->forget)
        path->port->carrier->forget(path, address);
}

static void set_state(struct sn_pooled_link *link, enum sn_pooled_state state)
{
    if (link->state == SN_POOLED_ANSWERING)
        sn_multimap_remove(&sn_pooled_home(link)->answering, &link->activity->answering);
    link->state = state;
}

/* ---- Ending ---- */

static void end(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_home(link);
    struct sn_activity *activity = link->activity;
    set_state(link, SN_POOLED_ENDED);
    sn_scheduler_withdraw(&port->scheduler, &link->borrower);
    port->port.host->needs_flush = true;
    if (!activity)
        return;
    activity->confirmed = sn_flight_confirmed(link);
    sn_flight_cancel(link);
    sn_intake_drop_early(activity);
    sn_list_remove(&activity->acks_due);
    activity->pending.size = 0;
}

void sn_pooled_lose(struct sn_pooled_link *link, int32_t status, const char *why)
{
    if (link->state == SN_POOLED_ENDED)
        return;
    if (link->state == SN_POOLED_DIALLING && status == SENNIT_ERR_PEER_LOST)
        status = SENNIT_ERR_UNREACHABLE;
    if (!link->link.closed && !link->starved && sn_pooled_wake(link)) {
        link->activity->status = status;
        link->activity->why = strdup(why);
        sn_activity_ask_attention(link->activity);
    }
    end(link);
}

void sn_pooled_fail(struct sn_pooled_link *link, int32_t status, const char *why)
{
    bool peer_knows_it = link->state == SN_POOLED_ANSWERING || link->state == SN_POOLED_OPEN;
    sn_pooled_lose(link, status, why);
    if (peer_knows_it)
        sn_pooled_signal(link, SN_PACKET_RESET);
}

/* The peer hears of the end at once, in case this worker never progresses again. */
void sn_pooled_linger(struct sn_pooled_link *link)
{
    struct sn_activity *activity = link->activity;
    if (link->state == SN_POOLED_ENDED || (activity && activity->pending.size > 0))
        return;
    bool drained = !activity || activity->flight_size == 0;
    if (link->state != SN_POOLED_DIALLING && (drained || !activity->sent_end))
        sn_pooled_signal(link, SN_PACKET_END);
    if (drained)
        end(link);
    else
        activity->sent_end = true;
}

static void close_link(struct sn_link *base)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    if (link->activity && link->state != SN_POOLED_ENDED) {
        sn_activity_expect(link->activity);
        link->activity->owes_room = false;
        sn_pooled_send_pending(link);
    }
    sn_link_bury(base);
    sn_accesses_cancel(link);
    sn_pooled_linger(link);
}

void sn_pooled_destroy(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_home(link);
    assert(link->state == SN_POOLED_ENDED);
    if (link->activity)
        sn_activity_free(link->activity);
    forget_address(sn_pooled_path(link), link->address);
    sn_ids_give_back(&port->links, &link->item);
    if (--port->link_count == 0) {
        sn_reactor_stop_timer(&port->port.host->reactor, &port->keepalive);
        port->port.host->reactor.data_sockets--;
    }
}

/* One that still has work is destroyed by its timer. */
static void disown(struct sn_link *base)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    link->disowned = true;
    if (link->state == SN_POOLED_ENDED && (!link->activity || sn_activity_is_spent(link->activity)))
        sn_pooled_destroy(link);
}

/* ---- Making ---- */

/* The check has just sent a frame, and what confirms that is the peer's worker or device. */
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

static const struct sn_link_ops ops = {.send_short = sn_pooled_send_short,
                                       .send = sn_pooled_send,
                                       .check = check,
                                       .unconfirmed = unconfirmed,
                                       .close = close_link,
                                       .free = disown};

static const struct sn_link_ops native_ops = {.send_short = sn_pooled_send_short,
                                              .send = sn_pooled_send,
                                              .post = sn_pooled_post,
                                              .check = check,
                                              .unconfirmed = unconfirmed,
                                              .close = close_link,
                                              .free = disown};

/* A bulk frame with an ordinary head fills its last packet. */
static void set_packet_size(struct sn_pooled_link *link, uint16_t size)
{
    uint32_t body = size - (uint32_t)sizeof(struct sn_packet_head);
    link->packet_size = size;
    link->link.max_bulk = SN_POOLED_MAX_BULK / body * body - SN_CACHE_LINE;
}

struct sn_pooled_link *sn_pooled_create(struct sn_path *path, uint64_t address, uint64_t peer_id,
                                        enum sn_pooled_state state)
{
    struct sn_pooled_port *port = path->port;
    struct sn_host *host = port->port.host;
    struct sn_pooled_link *link = sn_ids_take(&port->links);
    if (!link) {
        forget_address(path, address);
        return NULL;
    }
    uint64_t serial[] = {port->port.transport->wire_id, ++port->links_made};
    uint64_t lot = sn_keyed_hash(&host->seed, sizeof host->seed, serial, sizeof serial);
    *link = (struct sn_pooled_link){.item.id = link->item.id ^
                                               (lot & ~(UINT64_C(2) * SN_ID_GENERATION - 1)),
                                    .link = {.ops = port->port.md ? &native_ops : &ops,
                                             .port = &port->port,
                                             .max_frame = SN_POOLED_MAX_FRAME},
                                    .peer_id = peer_id,
                                    .address = address,
                                    .state = SN_POOLED_ENDED};
    set_packet_size(link, path->packet_size);
    sn_scheduler_enroll(&port->scheduler, &link->borrower, path->index, lot);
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
    if (first->kind == SN_PACKET_OPEN)
        return;
    set_state(link, SN_POOLED_OPEN);
    sn_activity_answered(link->activity, true);
}

int32_t sn_pooled_dial(struct sn_port *base, const struct sn_route *route, uint64_t identity,
                       struct sn_link **result)
{
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    struct sn_path *path;
    uint64_t address;
    int32_t status = port->carrier->choose(port, route, &path);
    if (status < 0 || (status = sn_path_stock(path, 1)) < 0 ||
        (status = port->carrier->resolve(path, route, NULL, &address)) < 0)
        return status;
    struct sn_pooled_link *link = sn_pooled_create(path, address, identity, SN_POOLED_DIALLING);
    if (!link)
        return sn_fail_memory();
    sn_pooled_signal(link, SN_PACKET_OPEN);
    *result = &link->link;
    return SENNIT_OK;
}
