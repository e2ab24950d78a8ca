/* What must hold of the scheduler and the reliability layer: at each send, and after each progress.
 */
#include "sim.h"

#include "transport/pooled/pooled.h"

enum {
    /* Walking more links or waiters than this after each progress would take too long. */
    MOST_WALKED = 256,
    MOST_WAITERS_WALKED = 8
};

static const struct sn_borrower *waiter_of(const struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_borrower, turn);
}

/* ---- At each send ---- */

uint32_t __real_sn_scheduler_admit(struct sn_scheduler *, struct sn_borrower *, struct sn_demand);
uint32_t __wrap_sn_scheduler_admit(struct sn_scheduler *, struct sn_borrower *, struct sn_demand);

uint32_t __wrap_sn_scheduler_admit(struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                                   struct sn_demand demand)
{
    const struct sn_borrower before = *borrower;
    const struct sn_initiator *initiator = sn_scheduler_initiator(scheduler, borrower);
    bool contended = !sn_list_empty(&scheduler->pools[borrower->pool].waiters);
    bool others_first = initiator
                            ? !sn_list_empty(&initiator->waiters) &&
                                  scheduler->serving != borrower && initiator->kept_for != borrower
                            : contended;
    uint32_t count = __real_sn_scheduler_admit(scheduler, borrower, demand);

    /* A new send overtakes neither a waiter nor its own borrower's wait. */
    SIM_CHECK(count == 0 || (!others_first && !before.waiting));
    /* An initiator changes only when drained, and a refused send takes none. */
    SIM_CHECK(before.in_flight == 0 || borrower->initiator == before.initiator);
    SIM_CHECK(count > 0 || initiator || borrower->initiator == SN_NO_INITIATOR);
    SIM_CHECK(demand.free_of_credit || count <= before.credits);
    if (scheduler->rules.policy == SN_POLICY_DCS_QUOTA && contended && count > 0)
        SIM_CHECK(before.in_flight < scheduler->rules.quota);
    return count;
}

static void check_first_sending(const struct sn_pooled_link *link, const struct sn_packet *packet)
{
    SIM_CHECK(packet->head.kind == SN_PACKET_DATA && packet->has_slot);
    SIM_CHECK(packet->head.sequence == link->next_to_send - 1);
    SIM_CHECK(packet->size <= link->packet_size);
    /* A paced link lets go of its initiator with packets on the way. */
    if (link->activity->flight_size == 1 || sn_pooled_iface(link)->routed)
        return;
    /* It goes the way of the one before it, unless that has been sent again. */
    const struct sn_packet *earlier = SN_CONTAINER(packet->member.prev, struct sn_packet, member);
    SIM_CHECK(earlier->has_slot);
    SIM_CHECK(earlier->queue == packet->queue || earlier->queue == SN_QUEUE_CONTROL);
}

void sim_check_post(const struct sn_pooled_port *port, const struct sn_packet *packet)
{
    const struct sn_queue_state *queue = &port->ifaces[0]->queues[packet->queue];
    bool is_pooled = packet->queue >= SN_QUEUE_FIRST_INITIATOR;
    SIM_CHECK(!queue->stopped && !packet->sending);
    SIM_CHECK(queue->posted < (is_pooled ? port->scheduler.rules.slots : SN_CONTROL_SLOTS));
    SIM_CHECK((packet->head.kind == SN_PACKET_PROBE) == (packet->queue == SN_QUEUE_KEEPALIVE));
    if (is_pooled)
        check_first_sending(sn_ids_find(&port->links, packet->link_id), packet);
}

/* ---- After each progress ---- */

static void check_arbiter(const struct sn_list *arbiter, uint8_t initiator)
{
    int left = MOST_WAITERS_WALKED;
    for (const struct sn_list *node = arbiter->prev; node != arbiter && left-- > 0;
         node = node->prev) {
        /* A borrower without credits waits for no initiator. */
        SIM_CHECK(waiter_of(node)->waiting && waiter_of(node)->credits > 0);
        SIM_CHECK(waiter_of(node)->initiator == initiator);
    }
}

static void check_initiator(const struct sn_scheduler *scheduler,
                            const struct sn_initiator *initiator)
{
    const struct sn_borrower *holder = initiator->holder;
    SIM_CHECK(initiator->outstanding <= scheduler->rules.slots);
    check_arbiter(&initiator->waiters, initiator->index);
    if (!holder)
        return;
    SIM_CHECK(holder->initiator == initiator->index && holder->in_flight == initiator->outstanding);
    /* None is stranded with a holder that has no use for it. */
    SIM_CHECK(holder->in_flight > 0 || sn_list_linked(&holder->turn) ||
              initiator->kept_for == holder);
}

static void check_pool(const struct sn_scheduler *scheduler, const struct sn_pool *pool)
{
    uint32_t accounted = 0;
    /* A pool with a free initiator has no waiter. */
    SIM_CHECK(!pool->free || sn_list_empty(&pool->waiters));
    check_arbiter(&pool->waiters, SN_NO_INITIATOR);
    for (const struct sn_initiator *each = pool->free; each; each = each->next_free, accounted++)
        SIM_CHECK(!each->holder && !each->broken && each->outstanding == 0);
    for (uint32_t i = 0; i < scheduler->rules.initiators; i++) {
        check_initiator(scheduler, &pool->initiators[i]);
        accounted += pool->initiators[i].holder || pool->initiators[i].broken;
    }
    SIM_CHECK(scheduler->rules.policy == SN_POLICY_RAND ||
              accounted == scheduler->rules.initiators);
}

static void check_link(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    if (link->state == SN_POOLED_ENDED)
        return;
    SIM_CHECK(link->borrower.credits > 0 || link->borrower.asking);
    SIM_CHECK(activity || (link->borrower.in_flight == 0 && !link->borrower.waiting));
    if (!activity)
        return;
    SIM_CHECK(sn_timer_running(&activity->timer));
    SIM_CHECK(link->link.taken - link->link.handed_over == activity->pending.size);
    SIM_CHECK(activity->pending.size <= SN_FRAME_MOST);
    /* A stalled link waits for a turn, an ack, memory or its pacer, and so is not forgotten. */
    SIM_CHECK(!activity->stalled || link->borrower.waiting || activity->flight_size > 0 ||
              activity->lacks_packets ||
              (activity->pacer && activity->timer.deadline <= sn_pacer_ready_at(activity->pacer)));
}

void sim_check_port(const struct sn_pooled_port *port)
{
    check_pool(&port->scheduler, &port->scheduler.pools[0]);
    if (port->links.count <= MOST_WALKED)
        sim_check_links(port);
}

void sim_check_links(const struct sn_pooled_port *port)
{
    const struct sn_scheduler *scheduler = &port->scheduler;
    uint64_t balance = 0;
    for (uint32_t index = 0, left = port->link_count; left > 0; index++) {
        const struct sn_pooled_link *link = sn_ids_in_use(&port->links, index);
        if (link) {
            check_link(link);
            balance += link->borrower.in_flight;
            left--;
        }
    }
    for (uint32_t i = 0; i < scheduler->rules.initiators; i++)
        balance -= scheduler->pools[0].initiators[i].outstanding;
    SIM_CHECK(balance == 0);
}

void sim_check_idle(const struct sn_pooled_port *port)
{
    const struct sn_iface *path = port->ifaces[0];
    SIM_CHECK(path->spare_count + path->posted == path->packet_count && port->early_bytes == 0);
    for (uint32_t i = 0; i < port->scheduler.rules.initiators; i++) {
        const struct sn_initiator *initiator = &port->scheduler.pools[0].initiators[i];
        SIM_CHECK(!initiator->holder && initiator->outstanding == 0);
    }
}
