/*
 * Handles what a carrier reports about packets that were posted. A failure stops the whole queue,
 * which other links share, so the queue is drained and reset, and where it is safe their packets
 * are posted again.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

static struct sn_pooled_link *link_of(const struct sn_iface *iface, const struct sn_packet *packet)
{
    return sn_ids_find(&iface->port->links, packet->link_id);
}

/* ---- Outcomes ---- */

static int32_t status_of_access(enum sn_outcome outcome)
{
    if (outcome == SN_OUTCOME_DONE)
        return SENNIT_OK;
    return outcome == SN_OUTCOME_REFUSED ? SENNIT_ERR_BAD_KEY : SENNIT_ERR_ABORTED;
}

static void take_outcome_of_work(struct sn_pooled_link *link, struct sn_packet *packet,
                                 enum sn_outcome outcome)
{
    bool is_access = packet->head.kind == SN_PACKET_ACCESS;
    if (is_access)
        sn_accesses_finish(link, packet, status_of_access(outcome));
    else if (outcome == SN_OUTCOME_DONE && packet->unacknowledged)
        sn_flight_confirm(link, packet);
    /* A new worker with the same target number also refuses, and a probe tells which it was. */
    if (outcome == SN_OUTCOME_REFUSED && link->state != SN_POOLED_ENDED)
        sn_pooled_probe(link);
    else if (outcome != SN_OUTCOME_DONE)
        sn_pooled_fail(link, SENNIT_ERR_PEER_LOST, "its initiator was reset with work on it");
}

static void take_outcome_of_signal(struct sn_pooled_link *link, const struct sn_packet *packet,
                                   enum sn_outcome outcome)
{
    bool answered = outcome == SN_OUTCOME_DONE || outcome == SN_OUTCOME_PEER_BUSY;
    link->link.reached |= answered;
    if (link->state == SN_POOLED_ENDED || !link->activity)
        return;
    if (packet->head.kind == SN_PACKET_ASK && outcome != SN_OUTCOME_DONE)
        link->activity->ask_is_out = false;
    if (packet->head.kind == SN_PACKET_PROBE) {
        link->activity->probing = false;
        link->has_unread_probe |= answered && !link->heard;
    }
}

/*
 * All links share the control queue, so a reliable carrier soon gives up on its packets. That says
 * too little to end a link that has worked. On a datagram carrier, what is flushed is only lost.
 */
static void conclude(struct sn_iface *iface, struct sn_packet *packet, enum sn_outcome outcome,
                     const char *why)
{
    struct sn_pooled_link *link = link_of(iface, packet);
    bool reliable = iface->port->carrier.reliable,
         is_access = packet->head.kind == SN_PACKET_ACCESS;
    assert(link || !packet->has_slot);
    if (link && outcome == SN_OUTCOME_FAILED &&
        (!reliable || packet->queue != SN_QUEUE_CONTROL || link->state == SN_POOLED_DIALLING))
        sn_pooled_lose(link, SENNIT_ERR_PEER_LOST, why);
    if (reliable && packet->has_slot)
        take_outcome_of_work(link, packet, outcome);
    else if (reliable && link)
        take_outcome_of_signal(link, packet, outcome);
    if (is_access)
        return;
    packet->sending = false;
    sn_iface_settle(iface, packet, link);
}

/* ---- Resetting ---- */

static void park(struct sn_queue_state *queue, struct sn_packet *packet)
{
    packet->next_parked = NULL;
    *(queue->first_parked ? &queue->last_parked->next_parked : &queue->first_parked) = packet;
    queue->last_parked = packet;
}

static void post_again(struct sn_iface *iface, struct sn_packet *packet)
{
    const struct sn_pooled_link *link = link_of(iface, packet);
    if (!link || link->state == SN_POOLED_ENDED) {
        conclude(iface, packet, SN_OUTCOME_FLUSHED, NULL);
        return;
    }
    packet->sending = false;
    int32_t status = sn_iface_post(iface, packet->queue, &link->destination, packet);
    packet->sending = true;
    if (status < 0)
        conclude(iface, packet, SN_OUTCOME_FAILED, sn_cause());
    sn_iface_push(iface);
}

static void reset_if_drained(struct sn_iface *iface, uint8_t queue)
{
    struct sn_pooled_port *port = iface->port;
    struct sn_packet *parked = iface->queues[queue].first_parked;
    if (!iface->queues[queue].stopped || iface->queues[queue].posted > 0)
        return;
    port->carrier.reset(iface, queue);
    port->resets++;
    iface->queues[queue] = (struct sn_queue_state){0};
    if (sn_iface_initiator(iface, queue))
        sn_scheduler_mend(&port->scheduler, sn_iface_initiator(iface, queue));
    port->port.host->needs_flush = true;
    for (struct sn_packet *next; parked; parked = next) {
        next = parked->next_parked;
        post_again(iface, parked);
    }
}

/*
 * A revoked key must fail one access, and neither its own link nor those that share the queue. Nor
 * may one dead or busy peer keep the probes behind its own from ever going.
 */
void sn_iface_complete(struct sn_iface *iface, struct sn_packet *packet, enum sn_outcome outcome,
                       const char *why)
{
    uint8_t index = packet->queue;
    struct sn_queue_state *queue = &iface->queues[index];
    assert(packet->sending);
    if (outcome != SN_OUTCOME_DONE && !queue->stopped)
        sn_iface_mark_stopped(iface, index);
    if (outcome == SN_OUTCOME_REFUSED && packet->head.kind != SN_PACKET_ACCESS)
        outcome = SN_OUTCOME_FAILED;
    queue->posts_again |= outcome == SN_OUTCOME_REFUSED ||
                          (outcome != SN_OUTCOME_DONE && index == SN_QUEUE_KEEPALIVE &&
                           iface->port->carrier.reliable);
    packet->posted = false;
    queue->posted--;
    iface->posted--;
    if (outcome == SN_OUTCOME_FLUSHED && queue->posts_again)
        park(queue, packet);
    else
        conclude(iface, packet, outcome, why);
    reset_if_drained(iface, index);
}

/* Nobody knows how far this work got, so none of it is posted again. The last ends the stop. */
void sn_iface_write_off(struct sn_iface *iface, uint8_t queue)
{
    struct sn_queue_state *state = &iface->queues[queue];
    for (struct sn_packet *packet = iface->packets; packet && state->stopped;
         packet = packet->next_made) {
        if (!packet->posted || packet->queue != queue)
            continue;
        state->posts_again = false;
        sn_iface_complete(iface, packet, SN_OUTCOME_FLUSHED, NULL);
    }
}

/* ---- Other news ---- */

/* Other errors may pass, so they end only a link that has never worked. */
void sn_iface_bounce(struct sn_iface *iface, const struct sn_packet_head *head, bool for_good,
                     const char *why)
{
    struct sn_pooled_link *link = sn_ids_find(&iface->port->links, head->from);
    if (!link || link->peer_id != head->to || (!for_good && link->state != SN_POOLED_DIALLING))
        return;
    if (link->activity)
        link->activity->peer_closed = true;
    sn_pooled_lose(link, SENNIT_ERR_PEER_LOST, why);
}

void sn_iface_break(struct sn_iface *iface, const char *why)
{
    for (uint32_t index = 0; index < iface->port->links.count; index++) {
        struct sn_pooled_link *link = sn_ids_in_use(&iface->port->links, index);
        if (link && link->borrower.pool == iface->index)
            sn_pooled_lose(link, SENNIT_ERR_SYSTEM, why);
    }
}
