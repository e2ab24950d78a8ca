/* The calls on completion queues. */
#include "call.h"

#include "endpoint/request.h"

int32_t sennit_queue_create(sennit_worker *handle, sennit_queue **result)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_queue *queue;
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_require(result, "queue");
    if (status >= 0 && (status = sn_queue_create(worker, &queue)) >= 0)
        *result = (sennit_queue *)queue->object.handle;
    return sn_leave(handle, worker, status);
}

int32_t sennit_queue_set_flags(sennit_queue *handle, uint32_t flags)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    int32_t status = sn_check_flags(flags, SENNIT_QUEUE_EDGE | SENNIT_QUEUE_FAIR);
    if (status >= 0) {
        sn_queue_set_edge(queue, flags & SENNIT_QUEUE_EDGE);
        queue->fair = flags & SENNIT_QUEUE_FAIR;
    }
    return sn_leave(handle, queue->worker, status);
}

int32_t sennit_queue_release(sennit_queue *handle)
{
    struct sn_gate *gate;
    struct sn_queue *queue = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_QUEUE, &gate);
    if (!queue)
        return sn_bad_handle();
    bool is_own = queue == queue->worker->queues.own;
    if (!is_own)
        sn_gate_post_release(gate, &queue->object, true);
    sn_latch_unlock(&gate->mailbox);
    return sn_result(is_own
                         ? SN_FAIL(SENNIT_ERR_INVALID, "A worker's own queue cannot be released.")
                         : SENNIT_OK);
}

int32_t sennit_queue_cancel(sennit_queue *handle)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    return sn_leave(handle, queue->worker, (int32_t)sn_requests_cancel(queue->worker, queue));
}

static int32_t add(struct sn_queue *queue, const sennit_completion *given, uint32_t stride)
{
    sennit_completion entry;
    int32_t status = sn_require(given, "entry");
    if (status < 0 || (status = sn_check_completions(given, stride)) < 0 ||
        (status = sn_read_struct(&entry, sizeof entry, given, stride)) < 0)
        return status;
    if (entry.message)
        return SN_FAIL(SENNIT_ERR_INVALID, "An entry of the caller's own cannot carry a message.");
    if (!sn_queue_reserve(queue))
        return sn_fail_memory();
    *sn_queue_push(queue, entry.token, entry.status, entry.kind, NULL) = entry;
    return SENNIT_OK;
}

int32_t sennit_queue_add(sennit_queue *handle, const sennit_completion *entry, uint32_t stride)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    return sn_leave(handle, queue->worker, add(queue, entry, stride));
}

/*
 * A caller with entries left to poll has not posted its next receives yet. Messages read ahead of
 * it would each be stored and copied again, which would keep it behind. One that is taking stored
 * messages catches up, since every other poll then reads no frame at all.
 */
static inline uint32_t frame_budget(const struct sn_queue *queue, uint32_t capacity)
{
    struct sn_worker_messages *messages = &queue->worker->messages;
    if (SN_LIKELY(queue->count == 0) || capacity == 0)
        return SN_FULL_FRAME_BUDGET;
    if (SN_UNLIKELY(messages->catching_up)) {
        messages->catching_up = false;
        messages->skipped_links = !messages->skipped_links;
        return messages->skipped_links ? 0 : 1;
    }
    return (uint32_t)sn_max(1, sn_excess(sn_min(capacity, SN_FULL_FRAME_BUDGET), queue->count));
}

/* ---- Taking entries after a progress ---- */

struct taking {
    struct sn_slot *slot;
    uint64_t handle;
    void *out;
    uint32_t stride, capacity;
};

static struct taking taking_from(const struct sn_queue *queue, void *out, uint32_t stride,
                                 uint32_t capacity)
{
    return (struct taking){queue->object.slot, queue->object.handle, out, stride, capacity};
}

SN_COLD static int32_t refuse_released(void)
{
    return SN_FAIL(SENNIT_ERR_BAD_HANDLE, "The queue was released during the call.");
}

/* The handle is looked at again, because progress may have seen to the queue's release. */
static int32_t take(struct sn_worker *worker, void *argument)
{
    const struct taking *taking = argument;
    (void)worker;
    if (SN_UNLIKELY(!sn_slot_holds(taking->slot, taking->handle)))
        return refuse_released();
    struct sn_queue *queue = taking->slot->object;
    sn_queue_settle(queue);
    return queue->count == 0 ? 0
                             : sn_queue_take(queue, taking->out, taking->stride, taking->capacity);
}

/* A server that takes its requests one by one need not ask the kernel for more before each. */
static int32_t take_from_backlog(struct sn_queue *queue, struct taking *taking)
{
    struct sn_worker *worker = queue->worker;
    if (!queue->fair || taking->capacity == 0 || queue->count < taking->capacity)
        return 0;
    bool is_put_off = sn_worker_put_off_sockets(worker);
    return is_put_off || !sn_slot_holds(taking->slot, taking->handle) ? take(worker, taking) : 0;
}

SN_APART static int32_t poll_generally(sennit_queue *handle, sennit_completion *out,
                                       uint32_t stride, uint32_t capacity)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    struct sn_worker *worker = queue->worker;
    if (!sn_completions_fit(out, stride) && capacity > 0)
        return sn_leave(handle, worker, sn_check_completions(out, stride));
    struct taking taking = taking_from(queue, out, stride, capacity);
    sn_queue_settle(queue);
    int32_t result = take_from_backlog(queue, &taking);
    if (result != 0)
        return sn_leave(handle, worker, result);
    sn_worker_progress_by(worker, frame_budget(queue, capacity));
    return sn_leave(handle, worker, take(worker, &taking));
}

SN_APART static int32_t wait_generally(sennit_queue *handle, sennit_completion *out,
                                       uint32_t stride, uint32_t capacity, int64_t timeout_ns)
{
    struct sn_queue *queue = sn_enter(handle, SN_HANDLE_QUEUE);
    if (!queue)
        return sn_bad_handle();
    struct sn_worker *worker = queue->worker;
    struct taking taking = taking_from(queue, out, stride, capacity);
    int32_t result = capacity == 0 ? SN_FAIL(SENNIT_ERR_INVALID, "A wait needs room for an entry.")
                                   : sn_check_completions(out, stride);
    if (result >= 0 && (result = take_from_backlog(queue, &taking)) == 0)
        result = sn_worker_wait(worker, timeout_ns, take, &taking);
    return sn_leave(handle, worker, result);
}

/* ---- Writing them straight to the caller's array ---- */

/* Returns the queue, or NULL. A callback might poll, and would overtake what had been written. */
SN_HOT_INLINE struct sn_queue *find_for_direct_poll(sennit_queue *handle, const void *out,
                                                    uint32_t stride, uint32_t capacity)
{
    struct sn_queue *queue = sn_enter_unshared(handle, SN_HANDLE_QUEUE);
    if (SN_UNLIKELY(!SN_FAST_PATHS || !queue || !sn_completions_fit(out, stride) ||
                    stride > sizeof(sennit_completion) || (int32_t)capacity <= 0 ||
                    queue->worker->messages.has_callbacks))
        return NULL;
    return queue;
}

/* What was written directly, and then what stands in the queue. Releasing it unsets `queue`. */
SN_HOT_INLINE int32_t count_polled(const struct sn_direct_poll *poll, uint32_t capacity)
{
    int32_t written = (int32_t)(capacity - poll->room);
    if (SN_UNLIKELY(!poll->queue))
        return written > 0 ? written : sn_result(refuse_released());
    if (poll->queue->count == 0)
        return written;
    return written + sn_direct_poll_add_entries(poll);
}

SN_APART static int32_t poll_directly(struct sn_queue *queue, void *out, uint32_t stride,
                                      uint32_t capacity)
{
    struct sn_worker *worker = queue->worker;
    worker->queues.poll = (struct sn_direct_poll){queue, out, stride, capacity};
    sn_worker_progress_by(worker, frame_budget(queue, capacity));
    int32_t result = count_polled(&worker->queues.poll, capacity);
    worker->queues.poll.queue = NULL;
    return result;
}

SN_HOT_INLINE int32_t take_entries(struct sn_queue *queue, void *out, uint32_t stride,
                                   uint32_t capacity)
{
    return sn_direct_poll_add_entries(&(struct sn_direct_poll){queue, out, stride, capacity});
}

/* For a queue that is not empty. */
SN_APART static int32_t poll_by_the_clock(struct sn_queue *queue, void *out, uint32_t stride,
                                          uint32_t capacity)
{
    bool is_put_off = sn_worker_put_off_progress(queue->worker, true);
    if (is_put_off && queue->count == 0)
        return sn_queue_take_lone(queue, out, stride);
    sn_queue_settle(queue);
    if (is_put_off)
        return take_entries(queue, out, stride, capacity);
    return poll_directly(queue, out, stride, capacity);
}

/* Every call here is a tail call, so it needs no stack frame. */
int32_t sennit_queue_poll(sennit_queue *handle, sennit_completion *out, uint32_t stride,
                          uint32_t capacity)
{
    struct sn_queue *queue = find_for_direct_poll(handle, out, stride, capacity);
    if (SN_UNLIKELY(!queue))
        return poll_generally(handle, out, stride, capacity);
    if (queue->lone.kind != 0) {
        if (SN_LIKELY(queue->count == 0 && sn_worker_put_off_progress(queue->worker, false)))
            return sn_queue_take_lone(queue, (char *)out, stride);
        return poll_by_the_clock(queue, out, stride, capacity);
    }
    if (queue->count == 0)
        return poll_directly(queue, out, stride, capacity);
    if (SN_LIKELY(sn_worker_put_off_progress(queue->worker, false)))
        return take_entries(queue, out, stride, capacity);
    return poll_by_the_clock(queue, out, stride, capacity);
}

static int32_t has_polled(struct sn_worker *worker, void *capacity)
{
    return count_polled(&worker->queues.poll, *(uint32_t *)capacity);
}

/* Polls for a few microseconds first, which is all that a wait in a brisk exchange needs. */
SN_HOT_INLINE int32_t poll_briefly(struct sn_worker *worker, uint32_t capacity, int64_t timeout_ns)
{
    enum {
        POLLS = 256
    };
    const struct sn_direct_poll *poll = &worker->queues.poll;
    uint64_t spin_time = sn_worker_spin_time(worker);
    if ((uint64_t)timeout_ns <= spin_time || spin_time < 5 * SN_MICROSECOND)
        return 0;
    for (int polls = 0; polls < POLLS; polls++) {
        bool worked = sn_worker_progress_by(worker, frame_budget(poll->queue, capacity));
        int32_t result = count_polled(poll, capacity);
        if (result != 0) {
            if (polls > 0)
                sn_spin_note_paid(&worker->spin);
            return result;
        }
        /* Work and polls of sockets take time, so they need a wait that reads the clock. */
        if (worked || worker->host.reactor.data_sockets > 0 || worker->spin.shares_cpu)
            break;
    }
    return 0;
}

int32_t sennit_queue_wait(sennit_queue *handle, sennit_completion *out, uint32_t stride,
                          uint32_t capacity, int64_t timeout_ns)
{
    struct sn_queue *queue = find_for_direct_poll(handle, out, stride, capacity);
    if (SN_UNLIKELY(!queue))
        return wait_generally(handle, out, stride, capacity, timeout_ns);
    struct sn_worker *worker = queue->worker;
    /* Progress may take entries back, so that a queue which had some can still give none. */
    int32_t result = sn_queue_is_empty(queue) ? 0 : poll_by_the_clock(queue, out, stride, capacity);
    if (result != 0)
        return result;
    worker->queues.poll = (struct sn_direct_poll){queue, (char *)out, stride, capacity};
    result = poll_briefly(worker, capacity, timeout_ns);
    if (result == 0)
        result = sn_result(sn_worker_wait(worker, timeout_ns, has_polled, &(uint32_t){capacity}));
    worker->queues.poll.queue = NULL;
    return result;
}
