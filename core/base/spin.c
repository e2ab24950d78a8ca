#include "base/spin.h"

enum {
    /* Nanoseconds of spinning between two yields, while the CPU seems to be this thread's own. */
    YIELD_PERIOD = 4000,
    /* A yield that takes longer than the first has let something else run; than the second, compute. */
    SHORTEST_HANDOVER = 1200,
    LONGEST_HANDOVER = 1000000,
    /* How many times as long as such a loss there is then no yield. */
    LOSS_FACTOR = 64,
    MOST_HANDOVERS = 4,
    FORGIVEN_SPINS = 4,
    LONGEST_PAUSE = 32
};

void sn_spin_note_sleep(struct sn_spin *spin)
{
    if (spin->sleeps_before_spin > 0) {
        spin->sleeps_before_spin--;
        return;
    }
    spin->vain_spins += spin->vain_spins < FORGIVEN_SPINS + LONGEST_PAUSE;
    spin->sleeps_before_spin = (uint8_t)sn_excess(spin->vain_spins, FORGIVEN_SPINS);
}

static uint64_t next_yield(const struct sn_spin *spin, uint64_t now)
{
    return sn_max(spin->no_yield_until, now + (spin->shares_cpu ? 0 : YIELD_PERIOD));
}

struct sn_lull sn_lull_begin(const struct sn_spin *spin, uint64_t now, uint64_t longest)
{
    return (struct sn_lull){now + sn_spin_time(spin, longest), next_yield(spin, now), 0};
}

/* Time that others have had does not count as spinning. */
void sn_lull_note_yield(struct sn_lull *lull, struct sn_spin *spin, uint64_t before)
{
    uint64_t now = sn_now(), away = now - before;
    spin->shares_cpu = away > SHORTEST_HANDOVER && away <= LONGEST_HANDOVER;
    if (away > LONGEST_HANDOVER)
        spin->no_yield_until = now + sn_min(LOSS_FACTOR * away, SN_SECOND);
    if (spin->shares_cpu)
        lull->spin_until = ++lull->handovers < MOST_HANDOVERS ? lull->spin_until + away : now;
    lull->next_yield = next_yield(spin, now);
}
