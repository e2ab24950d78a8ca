/*
 * A pooled transport's part in a worker's progress, flush and sleep. Links put off most of their
 * events until the flush, where no list is being walked.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

#include <stdlib.h>

static uint32_t iface_count(const struct sn_pooled_port *port)
{
    return port->scheduler.pool_count;
}

/* ---- Flushing ---- */

static void report_failure(struct sn_activity *activity)
{
    struct sn_link *link = &activity->link->link;
    int32_t status = activity->status;
    activity->status = SENNIT_OK;
    if (status < 0)
        link->events->failed(link, status, activity->why ? activity->why : "it has failed");
}

/* All events but those of arrivals are raised here, where no list is being walked. */
static void attend(struct sn_activity *activity)
{
    struct sn_pooled_link *link = activity->link;
    if (SN_UNLIKELY(activity->owes_open) && link->state == SN_POOLED_DIALLING && !link->link.closed)
        sn_pooled_signal(link, SN_PACKET_OPEN);
    activity->owes_open = false;
    sn_pooled_send_pending(link);
    sn_list_remove(&activity->attention);
    sn_accesses_report(link);
    if (!link->link.closed)
        link->link.events->sent(&link->link);
    if (link->link.closed) {
        sn_pooled_linger(link);
    } else if (link->state == SN_POOLED_ENDED) {
        report_failure(activity);
    } else if (activity->owes_room && !activity->stalled) {
        activity->owes_room = false;
        link->link.events->room(&link->link);
    }
}

static void report_starved_links(struct sn_pooled_port *port)
{
    port->has_starved_links = false;
    for (uint32_t index = 0; index < port->links.count; index++) {
        struct sn_pooled_link *link = sn_ids_in_use(&port->links, index);
        if (link && link->starved && !link->link.closed)
            link->link.events->failed(&link->link, SENNIT_ERR_NO_MEMORY,
                                      "this side is out of memory");
    }
}

/* A peer that does not poll must not keep an initiator from the others. */
static void evict_the_overdue(struct sn_pooled_port *port)
{
    SN_LIST_EACH (node, &port->overdue) {
        struct sn_pooled_link *link = SN_CONTAINER(node, struct sn_activity, overdue)->link;
        if (sn_scheduler_in_the_way(&port->scheduler, &link->borrower))
            sn_flight_evict(link);
    }
}

/* Whatever asks for more work meanwhile sets the host's `needs_flush`, and so comes back here. */
void sn_pooled_flush(struct sn_port *base)
{
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    if (iface_count(port) == 0)
        return;
    if (port->has_starved_links)
        report_starved_links(port);
    evict_the_overdue(port);
    sn_scheduler_dispatch(&port->scheduler);
    while (!sn_list_empty(&port->attention))
        attend(SN_CONTAINER(port->attention.next, struct sn_activity, attention));
    base->host->needs_flush |= sn_scheduler_has_turns(&port->scheduler);
    for (uint32_t i = 0; i < iface_count(port); i++)
        sn_iface_flush(port->ifaces[i]);
}

/* ---- Progress and sleep ---- */

/* An ack that finds no room stays due. Returns whether any went. */
static bool send_acks(struct sn_pooled_port *port)
{
    bool sent = false;
    while (!sn_list_empty(&port->acks_due)) {
        struct sn_list *first = port->acks_due.next;
        if (!sn_pooled_acknowledge(SN_CONTAINER(first, struct sn_activity, acks_due)->link))
            break;
        sn_list_remove(first);
        sent = true;
    }
    return sent;
}

static void next_round(struct sn_pooled_port *port, bool is_last)
{
    sn_scheduler_next_round(&port->scheduler, is_last);
    port->port.host->needs_flush |= sn_scheduler_has_turns(&port->scheduler);
}

static bool arm_ifaces(struct sn_pooled_port *port)
{
    for (uint32_t i = 0; port->carrier.arm && i < iface_count(port); i++) {
        if (!port->carrier.arm(port->ifaces[i]))
            return false;
    }
    return true;
}

bool sn_pooled_progress(struct sn_port *base)
{
    enum {
        QUIET_POLLS_BEFORE_COOLING = 2048
    };
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    bool worked = send_acks(port);
    next_round(port, false);
    for (uint32_t i = 0; i < iface_count(port); i++) {
        sn_iface_flush(port->ifaces[i]);
        worked |= port->carrier.poll(port->ifaces[i]);
    }
    if (worked)
        port->quiet_polls = 0;
    else if (++port->quiet_polls > QUIET_POLLS_BEFORE_COOLING && sn_list_empty(&port->acks_due))
        sn_port_set_busy(base, !arm_ifaces(port));
    return worked;
}

/* Acks that are still due wait for a completion, which wakes the worker. */
bool sn_pooled_arm(struct sn_port *base)
{
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    send_acks(port);
    next_round(port, true);
    if (base->host->needs_flush || !arm_ifaces(port))
        return false;
    sn_port_set_busy(base, !sn_list_empty(&port->acks_due));
    return true;
}

/* ---- The port itself ---- */

int32_t sn_pooled_open(const struct sn_transport *transport, const struct sn_carrier *carrier,
                       struct sn_host *host, struct sn_port **result)
{
    const uint64_t *settings = host->settings->number;
    struct sn_scheduler_rules rules = {.policy = (enum sn_policy)settings[SN_SETTING_POOL_POLICY],
                                       .initiators = (uint32_t)settings[SN_SETTING_POOL_INITIATORS],
                                       .slots = (uint32_t)settings[SN_SETTING_POOL_SLOTS],
                                       .quota = (uint32_t)settings[SN_SETTING_POOL_QUOTA],
                                       .window = (uint32_t)settings[SN_SETTING_POOL_WINDOW]};
    struct sn_pooled_port *port = malloc(sizeof *port);
    if (!port)
        return sn_fail_memory();
    *port = (struct sn_pooled_port){.port = {.transport = transport, .host = host},
                                    .carrier = *carrier};
    sn_scheduler_init(&port->scheduler, rules, sn_pooled_serve);
    sn_ids_init(&port->links, sizeof(struct sn_pooled_link), 0);
    sn_multimap_init(&port->answering, host->seed);
    sn_list_init(&port->attention);
    sn_list_init(&port->acks_due);
    sn_list_init(&port->overdue);
    *result = &port->port;
    return SENNIT_OK;
}

void sn_iface_advertise(struct sn_iface *iface, struct sn_routes *routes)
{
    iface->accepting = true;
    sn_routes_add(routes, iface->route.wire_id, iface->route.bytes, iface->route.size);
}

/* Closed links get no more time to linger. Their peers hear where their data ends. */
static void end_links(struct sn_pooled_port *port)
{
    for (uint32_t index = 0; index < port->links.count; index++) {
        struct sn_pooled_link *link = sn_ids_in_use(&port->links, index);
        if (link && link->state != SN_POOLED_ENDED && !link->activity->sent_end)
            sn_pooled_signal(link, SN_PACKET_END);
    }
    for (uint32_t i = 0; i < iface_count(port); i++) {
        sn_iface_flush(port->ifaces[i]);
        port->carrier.stop(port->ifaces[i]);
    }
    for (uint32_t index = 0; index < port->links.count; index++) {
        struct sn_pooled_link *link = sn_ids_in_use(&port->links, index);
        if (!link)
            continue;
        link->state = SN_POOLED_ENDED;
        sn_pooled_destroy(link);
    }
}

void sn_pooled_close(struct sn_port *base)
{
    struct sn_pooled_port *port = sn_pooled_port_of(base);
    end_links(port);
    for (uint32_t i = 0; i < iface_count(port); i++)
        sn_iface_free(port->ifaces[i]);
    sn_scheduler_free(&port->scheduler);
    sn_multimap_free(&port->answering);
    sn_ids_free(&port->links);
    free(port);
}

void sn_pooled_state_limits(sennit_transport_info *info)
{
    info->max_frame = SN_POOLED_MAX_FRAME;
    info->max_bulk = SN_POOLED_MAX_BULK;
}

void sn_pooled_add_stats(const struct sn_port *base, sennit_stats *stats)
{
    const struct sn_pooled_port *port = sn_pooled_port_of(base);
    stats->stalls_initiator += port->scheduler.stalls[SN_STALL_INITIATOR];
    stats->stalls_slots += port->scheduler.stalls[SN_STALL_SLOTS];
    stats->stalls_quota += port->scheduler.stalls[SN_STALL_QUOTA];
    stats->stalls_window += port->scheduler.stalls[SN_STALL_WINDOW];
    stats->stalls_congestion += port->stalls_congestion;
    stats->retransmissions += port->retransmissions;
    stats->initiator_evictions += port->evictions;
    stats->initiator_resets += port->resets;
}
