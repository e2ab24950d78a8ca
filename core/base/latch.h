/* A mutex for a few instructions' worth of work, whose uncontended path is inline. */
#ifndef SN_BASE_LATCH_H
#define SN_BASE_LATCH_H

#include "base/basics.h"

#include <stdatomic.h>

enum sn_latch_state {
    SN_LATCH_OPEN,
    SN_LATCH_HELD,
    SN_LATCH_CONTENDED
};

struct sn_latch {
    _Atomic uint32_t state;
};

void sn_latch_wait(struct sn_latch *latch);
void sn_latch_wake(struct sn_latch *latch);

static inline void sn_latch_lock(struct sn_latch *latch)
{
    uint32_t open = SN_LATCH_OPEN;
    if (SN_UNLIKELY(!atomic_compare_exchange_strong(&latch->state, &open, SN_LATCH_HELD)))
        sn_latch_wait(latch);
}

static inline void sn_latch_unlock(struct sn_latch *latch)
{
    if (SN_UNLIKELY(atomic_exchange(&latch->state, SN_LATCH_OPEN) == SN_LATCH_CONTENDED))
        sn_latch_wake(latch);
}

#endif
