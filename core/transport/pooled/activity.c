/*
 * An activity is the state that a link has only while it is busy. This file works out whether the
 * link is waiting for its peer and when its timer must fire; lifetime.c acts when it does.
 */
#include "transport/pooled/pooled.h"

#include <stdlib.h>

/* How long a peer that acknowledges nothing may keep slots that others wait for. */
#define LONGEST_HOLD SN_MILLISECOND
#define PAUSE_FOR_PACKETS SN_MILLISECOND
/* What a pacer has learnt outlasts a short pause. */
#define PACER_KEPT_FOR SN_SECOND
#define TICK (4 * SN_MICROSECOND)
#define SHORTEST_TIMEOUT SN_MILLISECOND
#define FIRST_TIMEOUT (10 * SN_MILLISECOND)
/* A longer round trip is a busy peer's, and must not delay the others' turns. */
#define LONGEST_TIMEOUT (100 * SN_MILLISECOND)

enum {
    FEWEST_TRIES = 16,
    /* A sample includes the time that the peer was busy, so the least of fewer says little. */
    ENOUGH_SAMPLES = 3
};

static struct sn_reactor *reactor_of(const struct sn_activity *activity)
{
    return &activity->link->link.port->host->reactor;
}

void sn_activity_ask_attention(struct sn_activity *activity)
{
    struct sn_pooled_port *port = sn_pooled_port_for(activity->link);
    sn_list_enlist(&port->attention, &activity->attention);
    port->port.host->needs_flush = true;
}

/* ---- Waiting for answers ---- */

void sn_pooled_note_round_trip(struct sn_pooled_link *link, uint64_t time)
{
    uint32_t sample = (uint32_t)(sn_min(time, LONGEST_TIMEOUT) / TICK + 1), mean = link->round_trip;
    uint32_t error = sample > mean ? sample - mean : mean - sample;
    uint16_t ticks = (uint16_t)sn_min(time / TICK + 1, UINT16_MAX);
    if (link->samples == 0 || ticks < link->least_round_trip)
        link->least_round_trip = ticks;
    link->samples += link->samples < ENOUGH_SAMPLES;
    link->jitter = (uint16_t)(mean ? (3 * link->jitter + error) / 4 : sample / 2);
    link->round_trip = (uint16_t)(mean ? (7 * mean + sample + 4) / 8 : sample);
}

uint64_t sn_pooled_least_round_trip(struct sn_link *base)
{
    const struct sn_pooled_link *link = sn_pooled_link_of(base);
    bool is_known = link->samples == ENOUGH_SAMPLES && sn_pooled_iface(link)->routed;
    return is_known ? TICK * link->least_round_trip : 0;
}

static uint64_t timeout_of(const struct sn_pooled_link *link)
{
    if (link->round_trip == 0)
        return FIRST_TIMEOUT;
    uint64_t margin = sn_max(4 * TICK * link->jitter, SHORTEST_TIMEOUT);
    return sn_min(TICK * link->round_trip + margin, LONGEST_TIMEOUT);
}

/* A reliable carrier retries by itself, and reports a peer that is gone. */
static bool needs_ack(const struct sn_activity *activity)
{
    if (sn_pooled_is_reliable(activity->link))
        return activity->link->link.closed && activity->flight_size > 0;
    return activity->flight_size > 0 || activity->probing;
}

bool sn_activity_needs_answer(const struct sn_activity *activity)
{
    const struct sn_pooled_link *link = activity->link;
    return link->state != SN_POOLED_ENDED &&
           (link->state == SN_POOLED_DIALLING || link->borrower.asking || needs_ack(activity));
}

uint64_t sn_activity_pause(const struct sn_activity *activity)
{
    uint64_t patience =
        sn_pooled_setting(sn_pooled_port_for(activity->link), SN_SETTING_PEER_TIMEOUT);
    return sn_min(timeout_of(activity->link) << activity->backoff,
                  sn_min(patience / FEWEST_TRIES, SN_POOLED_LONGEST_PAUSE));
}

void sn_activity_wake_by(struct sn_activity *activity, uint64_t deadline)
{
    if (!sn_timer_running(&activity->timer) || deadline < activity->timer.deadline)
        sn_reactor_start_timer(reactor_of(activity), &activity->timer, deadline);
}

void sn_activity_wait_from_now(struct sn_activity *activity)
{
    activity->waiting_since = sn_now();
    sn_activity_wake_by(activity, activity->waiting_since + sn_activity_pause(activity));
}

void sn_activity_await_packets(struct sn_activity *activity)
{
    activity->lacks_packets = true;
    sn_activity_wake_by(activity, sn_now() + PAUSE_FOR_PACKETS);
}

/* This has its own short limit, since others wait, and a new or slow peer's timeout is long. */
void sn_activity_watch_hold(struct sn_activity *activity, uint64_t now)
{
    struct sn_pooled_link *link = activity->link;
    if (sn_pooled_is_reliable(link) || activity->flight_size == 0 || activity->evicted ||
        activity->pacer)
        return;
    if (activity->backoff == 0 && now < activity->waiting_since + LONGEST_HOLD) {
        sn_activity_wake_by(activity, activity->waiting_since + LONGEST_HOLD);
        return;
    }
    sn_list_enlist(&sn_pooled_port_for(link)->overdue, &activity->overdue);
    link->link.port->host->needs_flush = true;
}

void sn_activity_expect(struct sn_activity *activity)
{
    if (!sn_activity_needs_answer(activity))
        sn_activity_answered(activity, true);
}

/* A peer that answers probes, but never gets the data, is as good as silent. */
void sn_activity_answered(struct sn_activity *activity, bool is_progress)
{
    if (is_progress)
        activity->silence = 0;
    activity->backoff = 0;
    sn_activity_wait_from_now(activity);
}

/* ---- Coming and going ---- */

struct sn_early_packet *sn_activity_pop_early(struct sn_activity *activity)
{
    struct sn_early_packet *early = sn_early_packet_of(sn_list_pop(&activity->early));
    sn_pooled_port_for(activity->link)->early_bytes -= sizeof *early + early->size;
    return early;
}

void sn_activity_drop_early(struct sn_activity *activity)
{
    while (!sn_list_empty(&activity->early))
        free(sn_activity_pop_early(activity));
}

bool sn_activity_is_spent(const struct sn_activity *activity)
{
    const struct sn_pooled_link *link = activity->link;
    if (link->borrower.in_flight > 0 || sn_list_linked(&activity->attention))
        return false;
    if (link->state != SN_POOLED_OPEN)
        return link->state == SN_POOLED_ENDED;
    if (activity->pacer && sn_now() < activity->pacer->busy_until + PACER_KEPT_FOR)
        return false;
    return !sn_activity_needs_answer(activity) && !activity->probing && !activity->stalled &&
           !activity->peer_closed && activity->pending.size == 0 && activity->partial.size == 0 &&
           sn_list_empty(&activity->early) && !sn_list_linked(&activity->acks_due);
}

void sn_activity_free(struct sn_activity *activity)
{
    sn_reactor_stop_timer(reactor_of(activity), &activity->timer);
    sn_list_remove(&activity->attention);
    sn_list_remove(&activity->overdue);
    sn_activity_drop_early(activity);
    activity->link->activity = NULL;
    free(activity->pending.data);
    free(activity->partial.data);
    free(activity->why);
    free(activity->pacer);
    free(activity);
}
