/*
 * A fence that one side pays for alone. A process that has enlisted may leave out a full fence
 * between a store and a load, if whoever relies on that fence calls sn_barrier_all in its place.
 */
#ifndef SN_BASE_BARRIER_H
#define SN_BASE_BARRIER_H

#include "base/basics.h"

/* False where the kernel or a sandbox has no membarrier. The first call can take milliseconds. */
bool sn_barrier_enlist(void);

/* Acts as a full fence on every running thread of every enlisted process. */
bool sn_barrier_all(void);

#endif
