/* The calls on counters. */
#include "call.h"

int32_t sennit_counter_create(sennit_worker *handle, sennit_counter **result)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_counter *counter;
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_require(result, "counter");
    if (status >= 0 && (status = sn_counter_create(worker, &counter)) >= 0)
        *result = (sennit_counter *)counter->object.handle;
    return sn_leave(handle, worker, status);
}

int32_t sennit_counter_release(sennit_counter *counter)
{
    return sn_release(counter, SN_HANDLE_COUNTER, true);
}

int32_t sennit_counter_read(sennit_counter *handle, uint64_t *successes, uint64_t *errors)
{
    struct sn_counter *counter = sn_enter(handle, SN_HANDLE_COUNTER);
    if (!counter)
        return sn_bad_handle();
    struct sn_worker *worker = counter->worker;
    counter->references++;
    sn_worker_progress(worker);
    if (successes)
        *successes = counter->successes;
    if (errors)
        *errors = counter->errors_reported = counter->errors;
    sn_counter_unreference(counter);
    return sn_leave(handle, worker, SENNIT_OK);
}

int32_t sennit_counter_add(sennit_counter *handle, uint64_t successes, uint64_t errors)
{
    struct sn_counter *counter = sn_enter(handle, SN_HANDLE_COUNTER);
    if (!counter)
        return sn_bad_handle();
    sn_counter_add(counter, successes, errors);
    return sn_leave(handle, counter->worker, SENNIT_OK);
}

int32_t sennit_counter_set(sennit_counter *handle, const uint64_t *successes,
                           const uint64_t *errors)
{
    struct sn_counter *counter = sn_enter(handle, SN_HANDLE_COUNTER);
    if (!counter)
        return sn_bad_handle();
    if (successes)
        counter->successes = *successes;
    if (errors) {
        counter->errors = *errors;
        counter->errors_reported = sn_min(counter->errors_reported, *errors);
    }
    counter->worker->queues.news++;
    return sn_leave(handle, counter->worker, SENNIT_OK);
}

struct awaited {
    struct sn_counter *counter;
    uint64_t threshold, known_errors;
};

static int32_t reached(struct sn_worker *worker, void *argument)
{
    struct awaited *awaited = argument;
    struct sn_counter *counter = awaited->counter;
    (void)worker;
    if (counter->successes >= awaited->threshold)
        return 1;
    if (!sn_object_valid(&counter->object))
        return SN_FAIL(SENNIT_ERR_BAD_HANDLE, "The counter was released during the wait.");
    awaited->known_errors = sn_min(awaited->known_errors, counter->errors);
    if (counter->errors == awaited->known_errors)
        return 0;
    counter->errors_reported = counter->errors;
    return sn_fail_status(SENNIT_ERR_COUNTER);
}

int32_t sennit_counter_wait(sennit_counter *handle, uint64_t threshold, int64_t timeout_ns)
{
    struct sn_counter *counter = sn_enter(handle, SN_HANDLE_COUNTER);
    if (!counter)
        return sn_bad_handle();
    struct sn_worker *worker = counter->worker;
    struct awaited awaited = {counter, threshold, counter->errors_reported};
    counter->references++;
    int32_t result = sn_worker_wait(worker, timeout_ns, reached, &awaited);
    sn_counter_unreference(counter);
    return sn_leave(handle, worker, result < 0 ? result : SENNIT_OK);
}
