#include "call.h"

int32_t sennit_queue_create(sennit_worker *handle, sennit_queue **result)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_queue *queue;
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_require(result, "queue");
    if (status >= 0 && (status = sn_queue_create(sn_worker_engine(worker), &queue)) >= 0)
        *result = (sennit_queue *)queue->object.handle;
    return sn_leave(handle, sn_worker_engine(worker), status);
}

int32_t sennit_queue_set_flags(sennit_queue *handle, uint32_t flags)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    int32_t status = sn_check_flags(flags, SENNIT_QUEUE_EDGE);
    if (status >= 0)
        sn_queue_set_edge(queue, flags & SENNIT_QUEUE_EDGE);
    return sn_leave(handle, queue->engine, status);
}

int32_t sennit_queue_release(sennit_queue *handle)
{
    struct sn_gate *gate;
    struct sn_queue *queue = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_QUEUE, &gate);
    if (!queue)
        return sn_bad_handle();
    bool is_own = queue == queue->engine->queue;
    if (!is_own)
        sn_gate_post_release(gate, &queue->object, true);
    sn_latch_unlock(&gate->mailbox);
    return sn_result(is_own
                         ? SN_FAIL(SENNIT_ERR_INVALID, "A worker's own queue cannot be released.")
                         : SENNIT_OK);
}

struct taking {
    struct sn_slot *slot;
    uint64_t handle;
    void *out;
    uint32_t stride, capacity;
};

/* The handle is looked at again, because progress may have seen to the queue's release. */
SN_HOT_INLINE int32_t take_now(struct taking taking)
{
    if (SN_UNLIKELY(!sn_slot_holds(taking.slot, taking.handle)))
        return SN_FAIL(SENNIT_ERR_BAD_HANDLE, "The queue was released during the call.");
    struct sn_queue *queue = taking.slot->object;
    return queue->count == 0 ? 0 : sn_queue_take(queue, taking.out, taking.stride, taking.capacity);
}

static int32_t take(struct sn_worker *worker, void *taking)
{
    (void)worker;
    return take_now(*(struct taking *)taking);
}

/*
 * A caller that is behind has not posted its next receives yet. Messages read ahead of it would
 * each be stored and copied again, which would keep it behind.
 */
static inline uint32_t appetite(const struct sn_queue *queue, uint32_t capacity)
{
    if (SN_LIKELY(queue->count == 0) || capacity == 0)
        return SN_FULL_APPETITE;
    return (uint32_t)sn_max(1, sn_excess(sn_min(capacity, SN_FULL_APPETITE), queue->count));
}

int32_t sennit_queue_poll(sennit_queue *handle, sennit_completion *out, uint32_t stride,
                          uint32_t capacity)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (SN_UNLIKELY(!queue))
        return sn_bad_handle();
    struct sn_engine *engine = queue->engine;
    if (SN_UNLIKELY(!sn_completions_fit(out, stride)) && capacity > 0)
        return sn_leave(handle, engine, sn_check_completions(out, stride));
    const struct taking taking = {queue->object.slot, (uint64_t)handle, out, stride, capacity};
    sn_worker_progress_by(sn_worker_of(engine), appetite(queue, capacity));
    return sn_leave(handle, engine, take_now(taking));
}

int32_t sennit_queue_wait(sennit_queue *handle, sennit_completion *out, uint32_t stride,
                          uint32_t capacity, int64_t timeout_ns)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    struct sn_engine *engine = queue->engine;
    struct taking taking = {queue->object.slot, (uint64_t)handle, out, stride, capacity};
    int32_t result = capacity == 0 ? SN_FAIL(SENNIT_ERR_INVALID, "A wait needs room for an entry.")
                                   : sn_check_completions(out, stride);
    if (result >= 0)
        result = sn_worker_wait(sn_worker_of(engine), timeout_ns, take, &taking);
    return sn_leave(handle, engine, result);
}
