/* Cuts a forked child off from the library's state, which belongs to the parent. */
#ifndef SN_BASE_FORK_H
#define SN_BASE_FORK_H

#include "base/basics.h"

/* From now on, a forked child has none of the library's descriptors or handles. */
int32_t sn_fork_guard(void);

/* How often this process has forked since then. */
uint64_t sn_fork_count(void);

#endif
