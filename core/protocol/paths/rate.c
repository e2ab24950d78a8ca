#include "protocol/paths/rate.h"

enum {
    /* A path is trusted with this many stripes, and one more for each that it has delivered. */
    FIRST_WINDOW = 2,
    /* A path that is passed over is tried again once others worked this many times its stripe's
     * time. */
    IDLE_FACTOR = 16
};

/* Nanoseconds for each byte, or 0 if that is not known. */
static double pace_of(const struct sn_rate *meter)
{
    return meter->samples > 0 ? (double)meter->sampled_time / (double)meter->sampled_bytes : 0;
}

uint64_t sn_rate_per_second(const struct sn_rate *meter)
{
    return meter->samples > 0 ? (uint64_t)((double)SN_SECOND / pace_of(meter)) : 0;
}

void sn_rate_depart(struct sn_rate *meter, uint64_t size, uint64_t now)
{
    meter->alone = meter->stripes++ == 0;
    if (meter->alone)
        meter->since = now;
    meter->bytes += size;
    meter->passed_over = 0;
}

void sn_rate_forget(struct sn_rate *meter)
{
    meter->samples = 0;
    meter->sampled_bytes = meter->sampled_time = 0;
}

/*
 * A pause of either worker looks like a slow path. So a stripe that travelled alone, and was still
 * much faster than the record, replaces the record.
 */
static bool belies_record(const struct sn_rate *meter, uint64_t size, uint64_t time)
{
    return meter->alone && 2 * (double)time < pace_of(meter) * (double)size;
}

void sn_rate_arrive(struct sn_rate *meter, uint64_t size, uint64_t now)
{
    uint64_t time = sn_max(sn_excess(now, meter->since), 1);
    meter->since = now;
    meter->stripes--;
    meter->bytes -= size;
    if (belies_record(meter, size, time)) {
        sn_rate_forget(meter);
    } else if (meter->samples == 2 * SN_STRIPES_MOST) {
        meter->samples /= 2;
        meter->sampled_bytes /= 2;
        meter->sampled_time /= 2;
    }
    meter->samples++;
    meter->sampled_bytes += size;
    meter->sampled_time += time;
}

static bool has(uint32_t paths, int place)
{
    return paths >> place & 1;
}

static bool can_take(const struct sn_rate *rates, const struct sn_choice *choice, int place)
{
    return has(choice->open, place) &&
           rates[place].stripes < sn_min(FIRST_WINDOW + rates[place].samples, SN_STRIPES_MOST);
}

static bool is_overdue(const struct sn_rate *meter, const struct sn_choice *choice)
{
    return meter->stripes == 0 &&
           (double)meter->passed_over >= IDLE_FACTOR * pace_of(meter) * (double)choice->size;
}

/* A path that has not been measured is taken to be as good as the best. */
static double best_pace(const struct sn_rate *rates, uint32_t usable)
{
    double best = 0;
    for (int place = 0; usable >> place != 0; place++) {
        double pace = has(usable, place) ? pace_of(&rates[place]) : 0;
        if (pace > 0 && (best == 0 || pace < best))
            best = pace;
    }
    return best > 0 ? best : 1;
}

/*
 * The stripe goes where it would arrive first. If that path is full, another takes it only if that
 * does not delay the end of the transfer.
 */
static int choose(const struct sn_rate *rates, const struct sn_choice *choice)
{
    double assumed = best_pace(rates, choice->usable), all_rates = 0, soonest = 0, chosen_at = 0;
    uint64_t all_bytes = choice->left;
    int chosen = -1;
    for (int place = 0; choice->usable >> place != 0; place++) {
        const struct sn_rate *meter = &rates[place];
        if (!has(choice->usable, place))
            continue;
        double pace = meter->samples > 0 ? pace_of(meter) : assumed;
        double arrival = pace * (double)(meter->bytes + choice->size);
        if (all_rates == 0 || arrival < soonest)
            soonest = arrival;
        all_rates += 1 / pace;
        all_bytes += meter->bytes;
        if (!can_take(rates, choice, place))
            continue;
        if (is_overdue(meter, choice))
            return place;
        if (chosen < 0 || arrival < chosen_at) {
            chosen = place;
            chosen_at = arrival;
        }
    }
    return chosen_at <= soonest || chosen_at * all_rates <= (double)all_bytes ? chosen : -1;
}

int sn_rates_choose(struct sn_rate *rates, const struct sn_choice *choice)
{
    int chosen = choose(rates, choice);
    for (int place = 0; chosen >= 0 && choice->usable >> place != 0; place++)
        rates[place].passed_over += (uint64_t)(pace_of(&rates[chosen]) * (double)choice->size);
    return chosen;
}
