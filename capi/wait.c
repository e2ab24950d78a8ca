/* The calls that progress a worker, or wait on or wake it. */
#include "call.h"

int32_t sennit_worker_progress(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, sn_worker_progress(worker));
}

int32_t sennit_worker_arm(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();

    return sn_leave(handle, worker,
                    sn_worker_arm(worker) ? SENNIT_OK : sn_fail_status(SENNIT_ERR_AGAIN));
}

int32_t sennit_worker_wait(sennit_worker *handle, int64_t timeout_ns)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    uint64_t known_news = worker->sleepers.news_reported;
    int32_t result = sn_worker_wait(worker, timeout_ns, sn_worker_has_news, &known_news);
    return sn_leave(handle, worker, result < 0 ? result : SENNIT_OK);
}

int32_t sennit_worker_wake(sennit_worker *handle)
{
    struct sn_gate *gate;
    if (!sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_WORKER, &gate))
        return sn_bad_handle();
    sn_gate_wake(gate);
    sn_latch_unlock(&gate->mailbox);
    return SENNIT_OK;
}
