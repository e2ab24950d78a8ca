/*
 * A completion queue. Whoever will make an entry reserves its place first, when it can still
 * refuse, so making one never fails. A reservation also keeps a released queue in being.
 */
#ifndef SN_ENDPOINT_QUEUE_H
#define SN_ENDPOINT_QUEUE_H

#include "endpoint/worker.h"

/* Lets a message or an endpoint learn that the program has polled its entry. */
struct sn_take_hook {
    /* With `seen`, the user gets the whole record, and this may add the message's handle. */
    void (*taken)(struct sn_take_hook *on_take, sennit_completion *completion, bool seen);
};

static_assert(sizeof(sennit_completion) % 16 == 0, "sn_queue_push zeroes it 16 bytes at a time");

struct sn_entry {
    sennit_completion completion;
    struct sn_take_hook *on_take;
};

struct sn_queue {
    struct sn_object object;
    struct sn_worker *worker;
    /* A ring, of a power of two. */
    struct sn_entry *entries;
    uint64_t capacity, first, count;
    /* How many of the entries have a hook. */
    uint64_t hooks;
    /* The places that are neither filled nor reserved. */
    uint64_t spare;
    /* The worker's count that each new entry steps. */
    uint64_t *tally;
    struct sn_list member;
    /* SENNIT_QUEUE_FAIR. */
    bool fair;
    /*
     * A loop that waits for each operation would spend much of its time on the ring. So one that
     * ends in its call, while the queue is empty, leaves its entry here for the next poll. It is
     * there if `kind` is not 0, and is the oldest. It has a reservation, but is not counted.
     */
    sennit_completion lone;
};

int32_t sn_queue_create(struct sn_worker *worker, struct sn_queue **queue);
void sn_queue_set_edge(struct sn_queue *queue, bool edge);
void sn_queue_release(struct sn_queue *queue);
void sn_queue_free(struct sn_queue *queue);

/* Discards the entries of released queues, and frees those that nothing refers to. */
void sn_queues_sweep(struct sn_worker *worker);

/* Shows `takes` each entry, newest first, and removes those that it takes. No hook is run. */
void sn_queue_extract(struct sn_queue *queue,
                      bool (*takes)(const struct sn_entry *entry, void *argument), void *argument);

/* Takes back the entry with this hook, which does not run. */
void sn_queues_withdraw(struct sn_worker *worker, const struct sn_take_hook *on_take);

bool sn_queue_grow(struct sn_queue *queue);

static inline bool sn_queue_reserve(struct sn_queue *queue)
{
    if (SN_UNLIKELY(queue->spare == 0) && !sn_queue_grow(queue))
        return false;
    queue->spare--;
    return true;
}

static inline void sn_queue_unreserve(struct sn_queue *queue)
{
    queue->spare++;
}

static inline struct sn_entry *sn_queue_at(const struct sn_queue *queue, uint64_t index)
{
    return &queue->entries[(queue->first + index) & (queue->capacity - 1)];
}

/* Uses a reservation. The entry is valid until the queue is next reserved or polled. */
SN_HOT_INLINE sennit_completion *sn_queue_push(struct sn_queue *queue, uint64_t token,
                                               int32_t status, uint16_t kind,
                                               struct sn_take_hook *on_take)
{
    struct sn_entry *entry = sn_queue_at(queue, queue->count++);
    ++*queue->tally;
    sennit_completion *completion = &entry->completion;
    completion->token = token;
    /* Status, kind and flags in one store, so that a poll's one load of them need not stall. */
    sn_store64((char *)completion + offsetof(sennit_completion, status),
               (uint32_t)status | (uint64_t)kind << 32);
    /* In pieces, which stay inline even where the compiler guesses that the path is rare. */
#pragma GCC unroll 8
    for (size_t at = offsetof(sennit_completion, size); at < sizeof *completion; at += 16)
        memset((char *)completion + at, 0, 16);
    entry->on_take = on_take;
    queue->hooks += on_take != NULL;
    return completion;
}

static inline bool sn_queue_is_empty(const struct sn_queue *queue)
{
    return (queue->count | queue->lone.kind) == 0;
}

/* As sn_queue_push, for a success in an empty queue. Set `size`, the source, `data` and `tag`. */
SN_HOT_INLINE sennit_completion *sn_queue_push_lone(struct sn_queue *queue, uint64_t token,
                                                    uint16_t kind)
{
    queue->lone.token = token;
    sn_store64((char *)&queue->lone + offsetof(sennit_completion, status), (uint64_t)kind << 32);
    return &queue->lone;
}

void sn_queue_move_lone(struct sn_queue *queue);

/* Makes a lone entry an ordinary one. Call this before looking at the entries or their count. */
SN_HOT_INLINE void sn_queue_settle(struct sn_queue *queue)
{
    if (queue->lone.kind != 0)
        sn_queue_move_lone(queue);
}

/*
 * Copies a record for a caller whose stride is a multiple of 8, from 16 to the record's size. It
 * goes word by word, as it was just written: wider loads would have to wait for those stores.
 */
SN_HOT_INLINE void sn_completion_copy_prefix(char *out, const sennit_completion *completion,
                                             uint32_t stride)
{
    if (stride >= sizeof *completion) {
#pragma GCC unroll 16
        for (size_t at = 0; at < sizeof *completion; at += 8)
            sn_store64(out + at, sn_load64((const char *)completion + at));
        return;
    }
#pragma GCC unroll 16
    for (size_t at = 0; at < sizeof *completion; at += 8) {
        if (at >= 16 && at == stride)
            return;
        sn_store64(out + at, sn_load64((const char *)completion + at));
    }
}

SN_HOT_INLINE int32_t sn_queue_take_lone(struct sn_queue *queue, char *out, uint32_t stride)
{
    const uint32_t written = offsetof(sennit_completion, message);
    if (SN_LIKELY(stride == sizeof queue->lone)) {
        sn_completion_copy_prefix(out, &queue->lone, written);
        memset(out + written, 0, sizeof queue->lone - written);
    } else {
        sn_completion_copy_prefix(out, &queue->lone, stride);
    }
    queue->lone.kind = 0;
    queue->spare++;
    return 1;
}

/* As sn_completion_copy_prefix, for any longer stride too. */
SN_HOT_INLINE void sn_completion_copy_out(void *out, const sennit_completion *completion,
                                          uint32_t stride)
{
    sn_completion_copy_prefix(out, completion, stride);
    if (SN_UNLIKELY(stride > sizeof *completion))
        memset((char *)out + sizeof *completion, 0, stride - sizeof *completion);
}

/* As sn_queue_push, for a record that is already whole. */
SN_HOT_INLINE void sn_queue_push_record(struct sn_queue *queue, const sennit_completion *completion,
                                        struct sn_take_hook *on_take)
{
    struct sn_entry *entry = sn_queue_at(queue, queue->count++);
    ++*queue->tally;
    sn_completion_copy_prefix((char *)&entry->completion, completion, sizeof *completion);
    entry->on_take = on_take;
    queue->hooks += on_take != NULL;
}

static inline bool sn_stride_has_message(uint32_t stride)
{
    return stride > offsetof(sennit_completion, message);
}

/*
 * Whether a completion for this queue may go straight to the caller who is polling it, which saves
 * making an entry and taking it again. The fast paths of arrival ask.
 */
SN_HOT_INLINE bool sn_queue_is_polled_directly(const struct sn_worker *worker,
                                               const struct sn_queue *queue)
{
    return worker->queues.poll.queue == queue && worker->queues.poll.room > 0 && queue->count == 0;
}

SN_HOT_INLINE void sn_direct_poll_add(struct sn_direct_poll *poll,
                                      const sennit_completion *completion)
{
    char *out = poll->out;
    uint32_t stride = poll->stride;
    poll->out = out + stride;
    poll->room--;
    sn_completion_copy_prefix(out, completion, stride);
}

static inline bool sn_queue_is_ordinary(const struct sn_queue *queue)
{
    return queue->tally == &queue->worker->queues.entries_made;
}

SN_HOT_INLINE int32_t sn_queue_drop_entries(struct sn_queue *queue, uint64_t count)
{
    queue->count -= count;
    queue->spare += count;
    /* Starting again from the front keeps a queue that is polled promptly in a few cache lines. */
    queue->first = queue->count == 0 ? 0 : queue->first + count;
    if (sn_queue_is_ordinary(queue))
        queue->worker->queues.entries_taken += count;
    return (int32_t)count;
}

int32_t sn_queue_take(struct sn_queue *queue, void *out, uint32_t stride, uint32_t capacity);

/* Takes what fits the caller's array. A lone entry, as after one operation, needs no call. */
SN_HOT_INLINE int32_t sn_direct_poll_add_entries(const struct sn_direct_poll *poll)
{
    struct sn_queue *queue = poll->queue;
    if (queue->count != 1 || queue->hooks > 0 || poll->room == 0)
        return sn_queue_take(queue, poll->out, poll->stride, poll->room);
    sn_completion_copy_prefix(poll->out, &sn_queue_at(queue, 0)->completion, poll->stride);
    return sn_queue_drop_entries(queue, 1);
}

#endif
