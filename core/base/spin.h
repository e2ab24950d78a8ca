/*
 * How to wait on this machine. Spinning pays only while the peer has a CPU of its own. Where it
 * waits for this one, handing the CPU over with sched_yield is far cheaper than a sleep and a
 * wake-up. But a program that computes keeps a CPU that it is handed for milliseconds, whereas a
 * sleeper that is woken gets it back at once. So a waiter times its yields, and acts on what it
 * finds.
 */
#ifndef SN_BASE_SPIN_H
#define SN_BASE_SPIN_H

#include "base/clock.h"

/* What earlier waits have shown. Starts zeroed. */
struct sn_spin {
    /* A yield has lost the CPU for long, so there is none until then. */
    uint64_t no_yield_until;
    /* The latest yield let something else run. */
    bool shares_cpu;
    /* Rises with each yield that loses the CPU for long, and falls with each that does not. */
    uint8_t losses;
    /* Spins in a row that ended in sleep; and the sleeps left before the next spin. */
    uint8_t vain_spins, sleeps_before_spin;
};

/* One stretch of waiting with nothing to do. */
struct sn_lull {
    uint64_t spin_until, next_yield;
    uint32_t handovers;
};

/*
 * After a few spins in vain, most waits sleep at once, until a spin pays again. One that cannot
 * give way keeps others from the CPU, so it is short.
 */
static inline uint64_t sn_spin_time(const struct sn_spin *spin, uint64_t longest)
{
    return spin->sleeps_before_spin > 0 ? 0 : spin->no_yield_until != 0 ? longest / 4 : longest;
}

/* Other work waits for this thread's CPU, so a peer is unlikely to be running at the same time. */
static inline bool sn_spin_is_crowded(const struct sn_spin *spin)
{
    return spin->shares_cpu || spin->no_yield_until != 0;
}

static inline void sn_spin_note_paid(struct sn_spin *spin)
{
    spin->vain_spins = 0;
}

void sn_spin_note_sleep(struct sn_spin *spin);

struct sn_lull sn_lull_begin(struct sn_spin *spin, uint64_t now, uint64_t longest);

static inline bool sn_lull_should_yield(const struct sn_lull *lull, uint64_t now)
{
    return now >= lull->next_yield;
}

/* For a yield that lasted from `before` until now. */
void sn_lull_note_yield(struct sn_lull *lull, struct sn_spin *spin, uint64_t before);

#endif
