/*
 * Memory for what has already been promised. A worker that has granted credit cannot refuse the
 * messages, so the process holds some address space back. An allocation that fails gives that to
 * the system and tries again, and little credit is granted until the reserve has been regained.
 *
 * Use sn_malloc and its kin wherever a frame is taken. The reserve is never touched, so it costs
 * real memory only under mlockall or strict overcommit. It covers what one peer can have in flight
 * and not what many can, and it helps only where allocations fail, which a cgroup's do not.
 */
#ifndef SN_BASE_RESERVE_H
#define SN_BASE_RESERVE_H

#include "base/basics.h"

#include <stdlib.h>

/* Whether the reserve is there. Tries to get it if it is not. */
bool sn_reserve_ready(void);

/* Returns whether there was one, so that a failed allocation is worth repeating. */
bool sn_reserve_spend(void) __attribute__((cold));

/* These are the C library's, with the reserve behind them. */

static inline void *sn_malloc(size_t size)
{
    void *memory = malloc(size);
    return SN_LIKELY(memory) || !sn_reserve_spend() ? memory : malloc(size);
}

void *sn_calloc(size_t count, size_t size);
void *sn_realloc(void *memory, size_t size);
void *sn_aligned_alloc(size_t alignment, size_t size);

#endif
