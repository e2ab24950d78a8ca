/* Timers in a pairing heap, which is intrusive, so starting one cannot fail. */
#ifndef SN_BASE_TIMER_H
#define SN_BASE_TIMER_H

#include "base/clock.h"

/* All zeros is a stopped timer. */
struct sn_timer {
    uint64_t deadline;
    void (*expire)(struct sn_timer *timer);
    struct sn_timer *child, *sibling;
    /* What points to this timer; NULL while it is stopped. */
    struct sn_timer **held_at;
};

struct sn_timers {
    struct sn_timer *earliest;
};

static inline bool sn_timer_running(const struct sn_timer *timer)
{
    return timer->held_at != NULL;
}

/* Restarts a running timer. SN_NEVER stops it. */
void sn_timers_start(struct sn_timers *timers, struct sn_timer *timer, uint64_t deadline);
void sn_timers_stop(struct sn_timers *timers, struct sn_timer *timer);

/* Stops and calls each timer that is due. */
void sn_timers_expire(struct sn_timers *timers, uint64_t now);

#endif
