#include "base/barrier.h"

#include <linux/membarrier.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum enlistment {
    UNTRIED,
    ENLISTED,
    REFUSED
};

/* A forked child inherits both this and the kernel's record of it. */
static _Atomic enum enlistment enlistment;

bool sn_barrier_enlist(void)
{
    if (enlistment == UNTRIED) {
        long result = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0);
        enlistment = result == 0 ? ENLISTED : REFUSED;
    }
    return enlistment == ENLISTED;
}

bool sn_barrier_all(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) == 0;
}
