/* The calls that progress a worker, or wait on or wake it. */
#include "call.h"

#include <errno.h>
#include <poll.h>

enum {
    MOST_WORKERS = 1024
};

int32_t sennit_worker_progress(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, sn_worker_engine(worker), sn_worker_progress(worker));
}

int32_t sennit_worker_arm(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    int32_t result = sn_worker_arm(worker);
    return sn_leave(handle, sn_worker_engine(worker),
                    result == SENNIT_OK ? SENNIT_OK : sn_fail_plain(SENNIT_ERR_AGAIN));
}

int32_t sennit_worker_wait(sennit_worker *handle, int64_t timeout_ns)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    uint64_t known_news = worker->sleepers.news_reported;
    int32_t result = sn_worker_wait(worker, timeout_ns, sn_worker_has_news, &known_news);
    return sn_leave(handle, sn_worker_engine(worker), result < 0 ? result : SENNIT_OK);
}

int32_t sennit_worker_wake(sennit_worker *handle)
{
    struct sn_gate *gate;
    if (!sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_WORKER, &gate))
        return sn_bad_handle();
    sn_gate_wake(gate);
    pthread_mutex_unlock(&gate->mailbox);
    return SENNIT_OK;
}

/* Returns 1 if the worker is ready. Otherwise, with its spin over, arms it and fills in `wait`. */
static int32_t look_at(sennit_worker *handle, uint64_t waited, struct pollfd *wait)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return SENNIT_ERR_BAD_HANDLE;
    int32_t result;
    if (sn_worker_in_own_callback(worker)) {
        result = SN_FAIL(SENNIT_ERR_INVALID, "A callback may not wait on its worker.");
    } else if (waited < sn_worker_setting(worker, SN_SETTING_SPIN_TIME)) {
        sn_worker_progress(worker);
        result = sn_worker_take_news(worker) ? 1 : SENNIT_ERR_AGAIN;
    } else {
        result = sn_worker_arm(worker);
    }
    *wait = (struct pollfd){.fd = result == SENNIT_OK ? sn_worker_descriptor(worker) : -1,
                            .events = POLLIN};
    return sn_leave(handle, sn_worker_engine(worker), result == SENNIT_ERR_AGAIN ? 0 : result);
}

static int32_t wait_any(sennit_worker *const *workers, uint32_t count, int64_t timeout_ns)
{
    /* Starting from a different worker each time keeps a busy one from hiding the others. */
    static _Thread_local uint32_t first;
    struct pollfd waits[MOST_WORKERS];
    uint64_t start = sn_now(), deadline = sn_deadline(timeout_ns);
    for (first++;;) {
        uint64_t now = sn_now();
        bool all_armed = true;
        for (uint32_t step = 0; step < count; step++) {
            uint32_t i = (first + step) % count;
            int32_t result = look_at(workers[i], now - start, &waits[i]);
            if (result != 0)
                return result < 0 ? result : (int32_t)i;
            all_armed &= waits[i].fd >= 0;
        }
        if (now >= deadline)
            return sn_fail_plain(SENNIT_ERR_TIMED_OUT);
        struct timespec left = sn_timespec(deadline - now);
        if (all_armed && ppoll(waits, count, timeout_ns < 0 ? NULL : &left, NULL) < 0)
            return errno == EINTR ? sn_fail_plain(SENNIT_ERR_INTERRUPTED)
                                  : sn_fail_errno("Cannot wait");
    }
}

int32_t sennit_worker_wait_any(sennit_worker *const *workers, uint32_t count, int64_t timeout_ns)
{
    if (!workers || count == 0)
        return sn_result(SN_FAIL(SENNIT_ERR_INVALID, "There is no worker to wait on."));
    if (count > MOST_WORKERS)
        return sn_result(
            SN_FAIL(SENNIT_ERR_TOO_LARGE, "One wait takes at most %u workers.", MOST_WORKERS));
    return sn_result(wait_any(workers, count, timeout_ns));
}
