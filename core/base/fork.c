#include "base/fork.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/gate.h"
#include "base/untold.h"

static bool guarded;
static _Atomic uint64_t forks;

static void before_fork(void)
{
    sn_handles_lock();
    sn_fd_lock();
    forks++;
}

static void in_parent(void)
{
    sn_fd_unlock();
    sn_handles_unlock();
}

static void in_child(void)
{
    sn_fd_close_all_in_child();
    sn_handles_forget_in_child();
    sn_gates_forget_in_child();
    sn_untold_forget_in_child();
    in_parent();
}

static void register_handlers(void)
{
    guarded = pthread_atfork(before_fork, in_parent, in_child) == 0;
}

int32_t sn_fork_guard(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
    return guarded ? SENNIT_OK : sn_fail_memory();
}

uint64_t sn_fork_count(void)
{
    return forks;
}
