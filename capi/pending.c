/* The calls that tell what a worker has not finished. */
#include "call.h"

#include "worker/pending.h"

int32_t sennit_worker_pending(sennit_worker *handle, sennit_pending *out, uint32_t stride,
                              uint32_t capacity)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    int32_t result = capacity > 0 ? sn_check_completions(out, stride) : SENNIT_OK;
    if (result >= 0)
        result = (int32_t)sn_min(sn_worker_list_pending(worker, out, stride, capacity), INT32_MAX);
    return sn_leave(handle, worker, result);
}

int32_t sennit_worker_diagnose(sennit_worker *handle, uint64_t operation, char *text,
                               uint32_t capacity)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    char whole[4 * SN_ERROR_TEXT_SIZE] = "";
    if (!worker)
        return sn_bad_handle();
    struct sn_text clauses = sn_text_on(whole, sizeof whole);
    sn_worker_diagnose(worker, operation, &clauses);
    return sn_leave(handle, worker, sn_write_text(text, capacity, whole));
}
