/*
 * The sender's half of reliability: the packets that are not yet acknowledged.
 *
 * Every sending has a stamp, and an ack echoes the highest that has arrived. So a round trip is
 * never ambiguous, and a packet is known to be lost when later stamps have arrived without it. A
 * timeout proves nothing, since the peer may only be busy: it sends a probe, and the answer tells.
 * The window doubles until the first loss, then halves at each and grows by one a round trip.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

#define TICK (4 * SN_MICROSECOND)
#define SHORTEST_TIMEOUT SN_MILLISECOND
#define FIRST_TIMEOUT (10 * SN_MILLISECOND)
/* A longer round trip is a busy peer's, and must not delay the others' turns. */
#define LONGEST_TIMEOUT (100 * SN_MILLISECOND)

enum {
    FIRST_WINDOW = 32,
    SMALLEST_WINDOW = 4,
    /* A request that must go whole may pass the window. */
    LARGEST_WINDOW = SN_PACKET_SPAN - SN_REQUEST_SLOTS_MOST,
    TOLERATED_REORDERING = 2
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

uint32_t sn_flight_room(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    if (sn_pooled_is_reliable(link))
        return UINT32_MAX;
    if (activity->flight_size == 0)
        return link->congestion_window;
    uint32_t span = link->next_to_send - packet_of(activity->flight.next)->head.sequence;
    if (activity->evicted)
        return 0;
    return (uint32_t)sn_min(sn_excess(link->congestion_window, activity->flight_size),
                            sn_excess(LARGEST_WINDOW, span));
}

uint64_t sn_flight_confirmed(const struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    return activity->flight_size > 0 ? packet_of(activity->flight.next)->offset
                                     : link->link.handed_over;
}

/* ---- Sending ---- */

/* The ack that it carries does instead of one that is due, unless that has more to say. */
static int32_t post(struct sn_pooled_link *link, struct sn_packet *packet, uint8_t queue)
{
    struct sn_activity *activity = link->activity;
    packet->head.stamp = ++link->stamp;
    packet->head.ack = link->next_to_receive;
    packet->head.echo = link->echo;
    packet->sent_at = sn_now();
    if (!activity->was_probed && sn_list_empty(&activity->early))
        sn_list_remove(&activity->acks_due);
    return sn_path_post(sn_pooled_path(link), queue, link->address, packet);
}

void sn_flight_launch(struct sn_pooled_link *link, struct sn_packet *packet)
{
    struct sn_activity *activity = link->activity;
    sn_activity_expect(activity);
    packet->link_id = link->item.id;
    packet->offset = link->link.handed_over;
    packet->has_slot = packet->unacknowledged = true;
    sn_list_append(&activity->flight, &packet->member);
    activity->flight_size++;
    sn_activity_hold(activity);
    int32_t status = post(link, packet, SN_QUEUE_FIRST_INITIATOR + link->borrower.initiator);
    if (status >= 0)
        return;
    if (packet->head.kind == SN_PACKET_ACCESS)
        sn_accesses_finish(link, packet, SENNIT_ERR_ABORTED);
    sn_pooled_fail(link, status, sn_cause());
}

static void remove_packet(struct sn_pooled_link *link, struct sn_packet *packet)
{
    struct sn_activity *activity = link->activity;
    sn_list_remove(&packet->member);
    packet->unacknowledged = false;
    activity->flight_size--;
    activity->evicted &= activity->flight_size > 0;
    sn_list_remove(&activity->overdue);
    sn_path_settle(sn_pooled_path(link), packet, link);
}

void sn_flight_land(struct sn_pooled_link *link, struct sn_packet *packet)
{
    remove_packet(link, packet);
    link->activity->silence = 0;
    if (link->link.closed)
        sn_activity_ask_attention(link->activity);
}

/* ---- Adapting ---- */

static void measure(struct sn_pooled_link *link, uint64_t time)
{
    uint32_t sample = (uint32_t)(sn_min(time, LONGEST_TIMEOUT) / TICK + 1), mean = link->round_trip;
    uint32_t error = sample > mean ? sample - mean : mean - sample;
    link->jitter = (uint16_t)(mean ? (3 * link->jitter + error) / 4 : sample / 2);
    link->round_trip = (uint16_t)(mean ? (7 * mean + sample + 4) / 8 : sample);
}

uint64_t sn_flight_timeout(const struct sn_pooled_link *link)
{
    if (link->round_trip == 0)
        return FIRST_TIMEOUT;
    uint64_t margin = sn_max(4 * TICK * link->jitter, SHORTEST_TIMEOUT);
    return sn_min(TICK * link->round_trip + margin, LONGEST_TIMEOUT);
}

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
    if (sn_sequence_gap(lost->head.sequence, link->activity->recovery_end) < 0)
        return;
    link->activity->recovery_end = link->next_to_send;
    link->congestion_window = (uint16_t)sn_max(link->congestion_window / 2, SMALLEST_WINDOW);
    link->slow_start_end = link->congestion_window;
}

/* ---- Acks ---- */

/* One that cannot go now is found again by a later ack. */
static void resend_lost(struct sn_pooled_link *link, const struct sn_packet_head *ack)
{
    struct sn_path *path = sn_pooled_path(link);
    int32_t tolerance = ack->flags & SN_PACKET_ANSWERS_PROBE ? 0 : TOLERATED_REORDERING;
    SN_LIST_EACH (node, &link->activity->flight) {
        struct sn_packet *packet = packet_of(node);
        if (sn_stamp_gap(ack->echo, packet->head.stamp) <= tolerance || packet->sending ||
            !sn_path_has_slot(path, SN_QUEUE_CONTROL))
            continue;
        narrow(link, packet);
        packet->head.flags = SN_PACKET_WANTS_ACK;
        path->port->retransmissions += post(link, packet, SN_QUEUE_CONTROL) >= 0;
        sn_path_push(path);
    }
}

/* Returns how many packets have arrived. */
static uint32_t land_arrivals(struct sn_pooled_link *link, const struct sn_packet_head *head,
                              const uint8_t *early)
{
    uint32_t count = 0;
    SN_LIST_EACH (node, &link->activity->flight) {
        struct sn_packet *packet = packet_of(node);
        int32_t gap = sn_sequence_gap(packet->head.sequence, head->ack);
        if (gap >= (early ? SN_PACKET_SPAN : 0))
            break;
        if (gap >= 0 && !(early[gap / 8] >> gap % 8 & 1))
            continue;
        if (packet->head.stamp == head->echo)
            measure(link, sn_now() - packet->sent_at);
        sn_flight_land(link, packet);
        count++;
    }
    return count;
}

void sn_flight_take_ack(struct sn_pooled_link *link, const struct sn_packet_head *head,
                        const uint8_t *early)
{
    struct sn_activity *activity = link->activity;
    bool window_was_used = 2 * activity->flight_size >= link->congestion_window;
    uint32_t landed = land_arrivals(link, head, early);
    bool answers_probe = head->kind == SN_PACKET_ACK && head->flags & SN_PACKET_ANSWERS_PROBE;
    if (window_was_used)
        widen(link, landed);
    if (landed > 0 || answers_probe || activity->probing)
        sn_activity_answered(activity, landed > 0 || activity->flight_size == 0);
    if (landed > 0)
        sn_activity_hold(activity);
    activity->probing = false;
    if (head->kind == SN_PACKET_ACK && sn_stamp_gap(head->echo, link->stamp) <= 0)
        resend_lost(link, head);
    sn_pooled_seek_turn(link);
}

/* ---- Giving way ---- */

void sn_flight_evict(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_home(link);
    link->activity->evicted = true;
    port->evictions++;
    sn_list_remove(&link->activity->overdue);
    sn_scheduler_withdraw(&port->scheduler, &link->borrower);
    SN_LIST_EACH (node, &link->activity->flight)
        sn_path_settle(sn_pooled_path(link), packet_of(node), link);
}

/*
 * A reliable carrier may wait for ever on a busy peer, so its initiator is reset. But a link
 * that the peer has ended is left to drain, which spares any others on that initiator.
 */
void sn_flight_cancel(struct sn_pooled_link *link)
{
    struct sn_activity *activity = link->activity;
    if (sn_pooled_is_reliable(link) && activity->flight_size > 0 && !activity->peer_closed)
        sn_path_halt(sn_pooled_path(link), SN_QUEUE_FIRST_INITIATOR + link->borrower.initiator);
    SN_LIST_EACH (node, &activity->flight)
        remove_packet(link, packet_of(node));
}
