#include "transport/pooled/pacer.h"

/* A sender wakes about this often, and sends what has come due meanwhile. */
#define QUANTUM SN_MILLISECOND
#define ROUND_TRIP_LASTS (10 * SN_SECOND)
/* About what a flow that goes by loss needs, to take up room that has been left for it. */
#define YIELD_LASTS (2 * SN_SECOND)

enum {
    FIRST_PACKETS = 32,
    FEWEST_PACKETS = 4,
    EXTRA_PACKETS = 8,
    ROUNDS_IN_CYCLE = 8,
    FLAT_ROUNDS_TO_END_START = 3,
    ROUNDS_TO_MEASURE = 3,
    /* To lose more than one part in this many is congestion, even with no queue in sight. */
    HEAVY_LOSS = 20
};

static uint64_t scale(uint64_t value, uint64_t times, uint64_t over)
{
    return (uint64_t)((__uint128_t)value * times / sn_max(over, 1));
}

static uint64_t rate_of(const struct sn_pacer *pacer)
{
    uint64_t rate =
        scale((uint64_t)FEWEST_PACKETS * pacer->packet_size, SN_SECOND, pacer->round_trip);
    for (size_t i = 0; i < SN_COUNT(pacer->rates); i++)
        rate = sn_max(rate, pacer->rates[i]);
    return rate;
}

/* The bytes that the way carries in this time. */
static uint64_t carried_in(const struct sn_pacer *pacer, uint64_t time)
{
    return scale(rate_of(pacer), time, SN_SECOND);
}

/* A try for more adds a fixed amount too, which is how a small share catches up with large ones. */
static uint64_t pace_of(const struct sn_pacer *pacer)
{
    uint64_t rate = rate_of(pacer), place = pacer->step % ROUNDS_IN_CYCLE;
    uint64_t extra =
        scale((uint64_t)EXTRA_PACKETS * pacer->packet_size, SN_SECOND, pacer->round_trip);
    if (pacer->round.began >= pacer->yields_until)
        extra += rate / 4;
    if (pacer->phase == SN_PACER_DRAINING)
        return rate / 2;
    if (pacer->phase != SN_PACER_CRUISING || place > 1)
        return rate;
    return place == 0 ? rate + extra : rate - sn_min(extra, rate / 2);
}

/* The window is only a bound, with room for acks that come late and together. */
static void set_limits(struct sn_pacer *pacer)
{
    if (pacer->phase == SN_PACER_STARTING) {
        pacer->pace = scale(2 * pacer->window, SN_SECOND, pacer->round_trip);
        return;
    }
    pacer->pace = sn_max(pace_of(pacer), 1);
    pacer->window =
        carried_in(pacer, pacer->phase == SN_PACER_MEASURING ? pacer->round_trip / 2
                                                             : 2 * (pacer->round_trip + QUANTUM));
    pacer->window += (uint64_t)EXTRA_PACKETS * pacer->packet_size;
}

void sn_pacer_init(struct sn_pacer *pacer, uint64_t now, uint64_t round_trip, uint32_t packet_size,
                   uint64_t in_flight)
{
    *pacer = (struct sn_pacer){.packet_size = packet_size,
                               .round_trip = round_trip,
                               .round_trip_seen_at = now,
                               .round = {.began = now, .least_round_trip = SN_NEVER},
                               .previous.began = now,
                               .window = (uint64_t)FIRST_PACKETS * packet_size,
                               .in_flight = in_flight};
    set_limits(pacer);
}

/* ---- Sending ---- */

static uint64_t time_for(const struct sn_pacer *pacer, uint64_t bytes)
{
    return scale(bytes, SN_SECOND, pacer->pace) + 1;
}

/* A sender that wakes late may catch up by this much. */
static uint64_t longest_burst(const struct sn_pacer *pacer)
{
    return sn_max(2 * QUANTUM, time_for(pacer, (uint64_t)FEWEST_PACKETS * pacer->packet_size));
}

static uint64_t room_in_window(const struct sn_pacer *pacer)
{
    return sn_excess(pacer->window, pacer->in_flight) / pacer->packet_size;
}

uint32_t sn_pacer_room(const struct sn_pacer *pacer, uint64_t now)
{
    uint64_t unused = sn_min(sn_excess(now, pacer->busy_until), longest_burst(pacer));
    uint64_t due = scale(pacer->pace, unused, SN_SECOND) / pacer->packet_size;
    return (uint32_t)sn_min(sn_min(due, room_in_window(pacer)), UINT32_MAX);
}

uint64_t sn_pacer_ready_at(const struct sn_pacer *pacer)
{
    if (room_in_window(pacer) == 0)
        return SN_NEVER;
    return pacer->busy_until + sn_max(QUANTUM / 2, time_for(pacer, pacer->packet_size));
}

void sn_pacer_sent(struct sn_pacer *pacer, uint64_t now, uint32_t size)
{
    pacer->in_flight += size;
    pacer->busy_until =
        sn_max(pacer->busy_until, sn_excess(now, longest_burst(pacer))) + time_for(pacer, size);
}

void sn_pacer_note_idle(struct sn_pacer *pacer, uint64_t now)
{
    pacer->round.was_idle |=
        pacer->in_flight == 0 ||
        (room_in_window(pacer) > 0 && now > pacer->busy_until + longest_burst(pacer));
}

/* ---- Learning ---- */

void sn_pacer_lost(struct sn_pacer *pacer, uint32_t size)
{
    pacer->in_flight -= size;
    pacer->round.lost += size;
}

static bool lost_in_queue(const struct sn_pacer *pacer)
{
    return pacer->round.lost > 0 &&
           pacer->round.least_round_trip > pacer->round_trip + pacer->round_trip / 8 + QUANTUM;
}

/*
 * The rate is known a round late, so a window that doubles may be four times what it shows. Once a
 * queue has overflowed, all that it grew by would be lost.
 */
void sn_pacer_delivered(struct sn_pacer *pacer, uint32_t size)
{
    pacer->in_flight -= size;
    pacer->round.delivered += size;
    if (pacer->phase == SN_PACER_STARTING && !lost_in_queue(pacer) &&
        pacer->window < carried_in(pacer, 4 * pacer->round_trip + 2 * QUANTUM) +
                            UINT64_C(4) * FIRST_PACKETS * pacer->packet_size)
        pacer->window += size;
}

static bool was_congested(const struct sn_pacer *pacer)
{
    const struct sn_pacer_round *round = &pacer->round;
    return lost_in_queue(pacer) || (round->lost > round->delivered / HEAVY_LOSS &&
                                    round->lost > (uint64_t)FEWEST_PACKETS * pacer->packet_size);
}

/* What arrived in this round was sent in the one before, and cannot have gone faster than that. */
static void note_rate(struct sn_pacer *pacer, uint64_t now, bool congested)
{
    uint64_t time = sn_max(now - pacer->round.began, pacer->round.began - pacer->previous.began);
    uint64_t rate = scale(pacer->round.delivered, SN_SECOND, time), highest = rate_of(pacer);
    /* So the round after a yield still shows the rate from before it. */
    if (pacer->round.began + YIELD_LASTS == pacer->yields_until)
        return;
    if (congested) {
        if (pacer->phase == SN_PACER_CRUISING && now >= pacer->yields_until &&
            lost_in_queue(pacer)) {
            pacer->yields_until = now + YIELD_LASTS;
            rate = rate / 10 * 7;
        }
        rate = sn_max(rate, highest / 10 * 7);
        memset(pacer->rates, 0, sizeof pacer->rates);
    } else if (pacer->previous.was_idle && rate < highest) {
        return;
    }
    pacer->newest = (pacer->newest + 1) % SN_COUNT(pacer->rates);
    pacer->rates[pacer->newest] = rate;
}

static void enter(struct sn_pacer *pacer, enum sn_pacer_phase phase, uint32_t step)
{
    pacer->phase = phase;
    pacer->step = step;
}

static void go_on_starting(struct sn_pacer *pacer, bool congested)
{
    if (rate_of(pacer) >= pacer->rate_to_beat) {
        pacer->rate_to_beat = rate_of(pacer) / 4 * 5;
        pacer->step = 0;
    } else {
        pacer->step += !pacer->previous.was_idle;
    }
    if (congested || pacer->step == FLAT_ROUNDS_TO_END_START)
        enter(pacer, SN_PACER_DRAINING, 0);
}

static void choose_phase(struct sn_pacer *pacer, uint64_t now, bool congested)
{
    /* Links that share a way should not all try for more in the same round. */
    uint32_t any_step = 2 + (uint32_t)(now / SN_MICROSECOND % (ROUNDS_IN_CYCLE - 1));
    if (pacer->phase == SN_PACER_STARTING) {
        go_on_starting(pacer, congested);
    } else if (pacer->phase == SN_PACER_DRAINING) {
        enter(pacer, SN_PACER_CRUISING, any_step);
    } else if (pacer->phase == SN_PACER_CRUISING) {
        pacer->step++;
        if (now > pacer->round_trip_seen_at + ROUND_TRIP_LASTS)
            enter(pacer, SN_PACER_MEASURING, 0);
    } else if (++pacer->step == ROUNDS_TO_MEASURE) {
        pacer->round_trip = sn_min(pacer->round.least_round_trip, pacer->previous.least_round_trip);
        pacer->round_trip_seen_at = now;
        enter(pacer, SN_PACER_CRUISING, any_step);
    }
}

static void end_round(struct sn_pacer *pacer, uint64_t now)
{
    bool congested = was_congested(pacer);
    note_rate(pacer, now, congested);
    pacer->round.was_idle |= pacer->phase == SN_PACER_MEASURING;
    choose_phase(pacer, now, congested);
    pacer->previous = pacer->round;
    pacer->round = (struct sn_pacer_round){.began = now, .least_round_trip = SN_NEVER};
}

void sn_pacer_answered(struct sn_pacer *pacer, uint64_t now, uint64_t sent_at)
{
    uint64_t round_trip = sn_max(now - sent_at, 1);
    pacer->round.least_round_trip = sn_min(pacer->round.least_round_trip, round_trip);
    if (round_trip <= pacer->round_trip) {
        pacer->round_trip = round_trip;
        pacer->round_trip_seen_at = now;
    }
    if (sent_at >= pacer->round.began)
        end_round(pacer, now);
    set_limits(pacer);
}
