/*
 * The sender's half of reliability: the packets that are not yet acknowledged.
 *
 * Every sending has a stamp, and an ack echoes the highest that has arrived. So a round trip is
 * never ambiguous, and a packet is known to be lost when later stamps have arrived without it. A
 * timeout proves nothing, since the peer may only be busy: it sends a probe, and the answer tells.
 * The window doubles until the first loss, then halves at each and grows by one a round trip. A
 * link that sends much to a far peer goes by a pacer instead (pacer.h).
 */
#include "transport/pooled/pooled.h"

#include <stdlib.h>

enum {
    FIRST_WINDOW = 32,
    SMALLEST_WINDOW = 4,
    /* A request that must go whole may pass the window. */
    LARGEST_WINDOW = SN_PACKET_SPAN - SN_REQUEST_SLOTS_MOST,
    TOLERATED_REORDERING = 2,
    /* A flight of this much to a far peer is worth a pacer. */
    PACED_FROM = 16 * SN_KIB,
    /* The bytes that a paced link may span, and that an interface's links may hold for that. */
    MOST_SPANNED = 12 * SN_MIB,
    MOST_HELD = 64 * SN_MIB
};

static struct sn_packet *packet_of(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_packet, member);
}

void sn_flight_init(struct sn_pooled_link *link)
{
    link->congestion_window = FIRST_WINDOW;
    link->slow_start_end = LARGEST_WINDOW;
}

static uint32_t room_in_span(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    const struct sn_iface *iface = sn_pooled_iface(link);
    uint64_t most = LARGEST_WINDOW;
    if (activity->pacer &&
        iface->packet_count - iface->spare_count < MOST_HELD / iface->packet_size)
        most =
            sn_min(sn_pooled_span(link), MOST_SPANNED / link->packet_size) - SN_REQUEST_SLOTS_MOST;
    if (activity->flight_size == 0)
        return (uint32_t)most;
    return (uint32_t)sn_excess(most, link->next_to_send -
                                         packet_of(activity->flight.next)->head.sequence);
}

uint32_t sn_flight_room(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    if (sn_pooled_is_reliable(link))
        return UINT32_MAX;
    if (activity->pacer)
        return (uint32_t)sn_min(sn_pacer_room(activity->pacer, sn_now()), room_in_span(link));
    if (activity->flight_size == 0)
        return link->congestion_window;
    if (activity->evicted)
        return 0;
    return (uint32_t)sn_min(sn_excess(link->congestion_window, activity->flight_size),
                            room_in_span(link));
}

uint64_t sn_flight_confirmed(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    return activity->flight_size > 0 ? packet_of(activity->flight.next)->offset
                                     : link->link.handed_over + activity->withheld;
}

/* ---- Sending ---- */

/* If it is time and not an ack that the pacer waits for, the timer comes back then. */
static bool waits_for_pacer(struct sn_activity *activity)
{
    uint64_t ready_at = activity->pacer ? sn_pacer_ready_at(activity->pacer) : 0;
    if (ready_at == 0 || ready_at <= sn_now())
        return false;
    if (ready_at != SN_NEVER)
        sn_activity_wake_by(activity, ready_at);
    return true;
}

void sn_pooled_seek_turn(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    if (link->state == SN_POOLED_ENDED || !link->activity->stalled ||
        link->activity->lacks_packets || waits_for_pacer(link->activity) ||
        sn_flight_room(link) == 0)
        return;
    sn_scheduler_wait(&port->scheduler, &link->borrower);
    port->port.host->needs_flush = true;
}

/* A packet carries an ack, which replaces one that is due unless that has more to say. */
static int32_t post(struct sn_pooled_link *link, struct sn_packet *packet, uint8_t queue)
{
    struct sn_activity *activity = link->activity;
    packet->head.stamp = ++link->stamp;
    packet->head.ack = link->next_to_receive;
    packet->head.echo = link->echo;
    packet->sent_at = sn_now();
    if (activity->pacer)
        sn_pacer_sent(activity->pacer, packet->sent_at, packet->size);
    if (!activity->was_probed && sn_list_empty(&activity->early))
        sn_list_remove(&activity->acks_due);
    return sn_iface_post(sn_pooled_iface(link), queue, &link->destination, packet);
}

int32_t sn_flight_post(struct sn_pooled_link *link, struct sn_packet *packet)
{
    struct sn_activity *activity = link->activity;
    sn_activity_expect(activity);
    packet->link_id = link->item.id;
    packet->offset = link->link.handed_over + activity->withheld;
    packet->has_slot = packet->unacknowledged = true;
    sn_list_append(&activity->flight, &packet->member);
    activity->flight_size++;
    sn_activity_watch_hold(activity, activity->waiting_since);
    return post(link, packet, SN_QUEUE_FIRST_INITIATOR + link->borrower.initiator);
}

/* Hands over the bytes up to the oldest packet that may still be read from the owner's memory. */
static void hand_over(struct sn_pooled_link *link)
{
    struct sn_activity *activity = link->activity;
    uint64_t step = activity->withheld;
    if (SN_LIKELY(step == 0) || link->state == SN_POOLED_ENDED)
        return;
    SN_LIST_EACH (node, &activity->flight) {
        if (packet_of(node)->registration) {
            step = packet_of(node)->offset - link->link.handed_over;
            break;
        }
    }
    link->link.handed_over += step;
    activity->withheld -= (uint32_t)step;
    if (step > 0)
        sn_activity_ask_attention(activity);
}

void sn_flight_copy(struct sn_pooled_link *link)
{
    if (SN_LIKELY(link->activity->withheld == 0))
        return;
    SN_LIST_EACH (node, &link->activity->flight)
        sn_packet_let_go(packet_of(node), link);
    hand_over(link);
}

static void remove_packet(struct sn_pooled_link *link, struct sn_packet *packet)
{
    struct sn_activity *activity = link->activity;
    sn_list_remove(&packet->member);
    packet->unacknowledged = false;
    activity->flight_size--;
    activity->evicted &= activity->flight_size > 0;
    sn_list_remove(&activity->overdue);
    sn_iface_settle(sn_pooled_iface(link), packet, link);
}

void sn_flight_confirm(struct sn_pooled_link *link, struct sn_packet *packet)
{
    remove_packet(link, packet);
    hand_over(link);
    link->activity->silence = 0;
    if (link->link.closed)
        sn_activity_ask_attention(link->activity);
}

/* ---- Adapting ---- */

static void widen(struct sn_pooled_link *link, uint32_t acknowledged)
{
    struct sn_activity *activity = link->activity;
    uint32_t window = link->congestion_window;
    if (window < link->slow_start_end) {
        window = (uint32_t)sn_min(window + acknowledged, link->slow_start_end);
    } else if ((activity->window_progress += acknowledged) >= window) {
        activity->window_progress = 0;
        window++;
    }
    link->congestion_window = (uint16_t)sn_min(window, LARGEST_WINDOW);
}

static void narrow(struct sn_pooled_link *link, const struct sn_packet *lost)
{
    if (link->activity->pacer) {
        sn_pacer_lost(link->activity->pacer, lost->size);
        return;
    }
    if (sn_sequence_gap(lost->head.sequence, link->activity->recovery_end) < 0)
        return;
    link->activity->recovery_end = link->next_to_send;
    link->congestion_window = (uint16_t)sn_max(link->congestion_window / 2, SMALLEST_WINDOW);
    link->slow_start_end = link->congestion_window;
}

/* A paced link keeps no slot for what is on the way, since that would starve the pool. */
static void start_pacing(struct sn_pooled_link *link, uint64_t round_trip)
{
    struct sn_activity *activity = link->activity;
    uint64_t in_flight = 0;
    if (!(activity->pacer = malloc(sizeof *activity->pacer)))
        return;
    activity->evicted = false;
    sn_list_remove(&activity->overdue);
    SN_LIST_EACH (node, &activity->flight) {
        in_flight += packet_of(node)->size;
        sn_iface_settle(sn_pooled_iface(link), packet_of(node), link);
    }
    sn_pacer_init(activity->pacer, sn_now(), round_trip, link->packet_size, in_flight);
}

/* A peer that was only busy turns out to be near after all. */
static void choose_control(struct sn_pooled_link *link, bool sends_much)
{
    struct sn_activity *activity = link->activity;
    uint64_t distance = activity->pacer || sends_much ? sn_link_distance(&link->link) : 0;
    if (distance > 0 && !activity->pacer) {
        start_pacing(link, distance);
    } else if (distance == 0 && activity->pacer) {
        free(activity->pacer);
        activity->pacer = NULL;
    }
}

/* ---- Acks ---- */

/* A lost packet that finds no room now is noticed again at a later ack. */
static void resend_lost(struct sn_pooled_link *link, const struct sn_packet_head *ack)
{
    struct sn_iface *iface = sn_pooled_iface(link);
    int32_t tolerance = ack->flags & SN_PACKET_ANSWERS_PROBE ? 0 : TOLERATED_REORDERING;
    SN_LIST_EACH (node, &link->activity->flight) {
        struct sn_packet *packet = packet_of(node);
        bool is_overtaken = sn_stamp_gap(ack->echo, packet->head.stamp) > tolerance;
        /* All that follow one that has gone only once went later still. */
        if (!is_overtaken && packet->queue != SN_QUEUE_CONTROL)
            break;
        if (!is_overtaken || packet->sending || !sn_iface_has_slot(iface, SN_QUEUE_CONTROL))
            continue;
        sn_flight_copy(link);
        narrow(link, packet);
        packet->head.flags = SN_PACKET_WANTS_ACK;
        iface->port->retransmissions += post(link, packet, SN_QUEUE_CONTROL) >= 0;
        sn_iface_push(iface);
    }
}

/* Returns how many packets have arrived, and gives when the echoed one went if it is among them. */
static uint32_t confirm_arrivals(struct sn_pooled_link *link, const struct sn_packet_head *head,
                                 struct sn_span early, uint64_t *echoed_at)
{
    uint32_t count = 0;
    SN_LIST_EACH (node, &link->activity->flight) {
        struct sn_packet *packet = packet_of(node);
        int32_t gap = sn_sequence_gap(packet->head.sequence, head->ack);
        if (gap >= (int32_t)early.size * 8)
            break;
        if (gap >= 0 && !((uint8_t)early.data[gap / 8] >> gap % 8 & 1))
            continue;
        if (packet->head.stamp == head->echo) {
            *echoed_at = packet->sent_at;
            sn_pooled_note_round_trip(link, sn_now() - packet->sent_at);
        }
        if (link->activity->pacer)
            sn_pacer_delivered(link->activity->pacer, packet->size);
        sn_flight_confirm(link, packet);
        count++;
    }
    return count;
}

static void inform_pacer(const struct sn_activity *activity, uint64_t echoed_at)
{
    uint64_t now = sn_now();
    if (!activity->stalled)
        sn_pacer_note_idle(activity->pacer, now);
    if (echoed_at != SN_NEVER)
        sn_pacer_answered(activity->pacer, now, echoed_at);
}

void sn_flight_take_ack(struct sn_pooled_link *link, const struct sn_packet_head *head,
                        struct sn_span early)
{
    struct sn_activity *activity = link->activity;
    bool window_was_used = 2 * activity->flight_size >= link->congestion_window;
    uint64_t unconfirmed = sn_excess(link->link.handed_over, sn_flight_confirmed(link));
    uint64_t echoed_at = SN_NEVER;
    uint32_t arrived = confirm_arrivals(link, head, early, &echoed_at);
    bool answers_probe = head->kind == SN_PACKET_ACK && head->flags & SN_PACKET_ANSWERS_PROBE;
    if (window_was_used && !activity->pacer)
        widen(link, arrived);
    if (arrived > 0 || answers_probe || activity->probing)
        sn_activity_answered(activity, arrived > 0 || activity->flight_size == 0);
    if (arrived > 0)
        sn_activity_watch_hold(activity, activity->waiting_since);
    activity->probing = false;
    if (head->kind == SN_PACKET_ACK && sn_stamp_gap(head->echo, link->stamp) <= 0)
        resend_lost(link, head);
    if (activity->pacer)
        inform_pacer(activity, echoed_at);
    choose_control(link, window_was_used || unconfirmed >= PACED_FROM);
    sn_pooled_seek_turn(link);
}

/* ---- Giving way ---- */

void sn_flight_evict(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    link->activity->evicted = true;
    port->evictions++;
    sn_list_remove(&link->activity->overdue);
    sn_scheduler_withdraw(&port->scheduler, &link->borrower);
    SN_LIST_EACH (node, &link->activity->flight)
        sn_iface_settle(sn_pooled_iface(link), packet_of(node), link);
}

/*
 * A reliable carrier may wait for ever on a busy peer, so its initiator is reset. But a link
 * that the peer has ended is left to drain, which spares any others on that initiator.
 */
void sn_flight_cancel(struct sn_pooled_link *link)
{
    struct sn_activity *activity = link->activity;
    if (sn_pooled_is_reliable(link) && activity->flight_size > 0 && !activity->peer_closed)
        sn_iface_halt(sn_pooled_iface(link), SN_QUEUE_FIRST_INITIATOR + link->borrower.initiator);
    SN_LIST_EACH (node, &activity->flight)
        remove_packet(link, packet_of(node));
}
