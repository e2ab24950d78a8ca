#include "base/spin.h"

enum {
    /* Nanoseconds of spinning between two yields, while the CPU seems to be this thread's own. */
    YIELD_PERIOD = 4000,
    /* A yield that takes longer than the first has let something else run; than the second,
     * compute. */
    SHORTEST_HANDOVER = 1200,
    LONGEST_HANDOVER = 1000000,
    /* A long handover counts this much against yielding, and a short one 1 for it. */
    LOSS = 8,
    MOST_LOSSES = 2 * LOSS,
    /* About an eighth of a second. */
    PAUSE_GRID = 1 << 27,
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

struct sn_lull sn_lull_begin(struct sn_spin *spin, uint64_t now, uint64_t longest)
{
    /* The spins that were in vain for want of yielding say nothing of those to come. */
    if (spin->no_yield_until != 0 && now >= spin->no_yield_until)
        *spin = (struct sn_spin){.shares_cpu = true};
    return (struct sn_lull){now + sn_spin_time(spin, longest), next_yield(spin, now), 0};
}

/*
 * Among waiters that sleep, one that yields loses the CPU as it would to a program that computes.
 * So every pause ends at the same moments of the host's clock, and a crowd tries again together.
 */
static void note_handover(struct sn_spin *spin, uint64_t now, uint64_t away)
{
    if (away <= LONGEST_HANDOVER) {
        spin->losses -= spin->losses > 0;
    } else if ((spin->losses += LOSS) > MOST_LOSSES) {
        spin->no_yield_until = sn_align_up(now + 1, PAUSE_GRID);
        spin->shares_cpu = false;
    }
}

/* Time that others have had does not count as spinning. */
void sn_lull_note_yield(struct sn_lull *lull, struct sn_spin *spin, uint64_t before)
{
    uint64_t now = sn_now(), away = now - before;
    spin->shares_cpu = away > SHORTEST_HANDOVER;
    if (spin->shares_cpu) {
        note_handover(spin, now, away);
        lull->spin_until = ++lull->handovers < MOST_HANDOVERS ? lull->spin_until + away : now;
    }
    lull->next_yield = next_yield(spin, now);
}
