/* An operation as the user asked for it, and how its end is reported. */
#ifndef SN_ENDPOINT_OP_H
#define SN_ENDPOINT_OP_H

#include "endpoint/counter.h"
#include "endpoint/queue.h"

/* A build without the fast paths shows that the general paths behave the same. */
#ifndef SN_FAST_PATHS
#define SN_FAST_PATHS 1
#endif

/* Where an operation's end is reported. All zeros, with kind 0, is the library's own work, of which
 * nobody is told. */
struct sn_ending {
    struct sn_queue *queue;
    struct sn_counter *counter;
    uint64_t token;
    /* SENNIT_OP_ bits. */
    uint32_t flags;
    uint16_t kind;
};

/* The caller's options, checked and resolved. */
struct sn_op {
    struct sn_ending ending;
    uint32_t level, notify_id;
    uint64_t immediate, min_free;
    /* Set by the protocol if the operation goes on after the call. */
    uint64_t id;
};

/* What the SENNIT_OP_ bits of a send mean to a link. */
static inline uint32_t sn_send_flags(uint32_t op_flags)
{
    if (op_flags & SENNIT_OP_MORE)
        return SN_SEND_MORE;
    return op_flags & SENNIT_OP_INJECT ? SN_SEND_NOW : 0;
}

static inline bool sn_ending_reserve(const struct sn_ending *ending)
{
    if (ending->queue && !sn_queue_reserve(ending->queue))
        return false;
    if (ending->counter)
        ending->counter->references++;
    return true;
}

static inline void sn_ending_unreserve(const struct sn_ending *ending)
{
    if (ending->queue)
        sn_queue_unreserve(ending->queue);
    if (ending->counter)
        sn_counter_unreference(ending->counter);
}

/* Uses the reservation, and returns the record for the caller to fill in. */
SN_HOT_INLINE sennit_completion *sn_ending_report(struct sn_worker *worker,
                                                  const struct sn_ending *ending, int32_t status,
                                                  struct sn_take_hook *on_take)
{
    if (SN_UNLIKELY(status < 0) && ending->kind != 0)
        worker->errors[-status]++;
    if (SN_UNLIKELY(ending->counter)) {
        sn_counter_add(ending->counter, status == SENNIT_OK, status != SENNIT_OK);
        if (status == SENNIT_OK && (ending->flags & SENNIT_OP_ERRORS_ONLY)) {
            sn_ending_unreserve(ending);
            return &worker->queues.nowhere;
        }
        sn_counter_unreference(ending->counter);
    }
    if (SN_UNLIKELY(!ending->queue))
        return &worker->queues.nowhere;
    sennit_completion *completion =
        sn_queue_push(ending->queue, ending->token, status, ending->kind, on_take);
    if (SN_UNLIKELY(ending->flags & SENNIT_OP_MARK))
        completion->flags = SENNIT_COMPLETION_MARKED;
    return completion;
}

#endif
