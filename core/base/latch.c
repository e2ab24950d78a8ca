#include "base/latch.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void sn_latch_wait(struct sn_latch *latch)
{
    while (atomic_exchange(&latch->state, SN_LATCH_CONTENDED) != SN_LATCH_OPEN)
        syscall(SYS_futex, &latch->state, FUTEX_WAIT_PRIVATE, SN_LATCH_CONTENDED, NULL, NULL, 0);
}

void sn_latch_wake(struct sn_latch *latch)
{
    syscall(SYS_futex, &latch->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}
