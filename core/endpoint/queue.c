#include "endpoint/queue.h"

#include "base/reserve.h"

#include <stdlib.h>

int32_t sn_queue_create(struct sn_worker *worker, struct sn_queue **result)
{
    struct sn_queue *queue = calloc(1, sizeof *queue);
    if (!queue || !sn_object_prepare(&queue->object, worker->gate)) {
        free(queue);
        return sn_fail_memory();
    }
    queue->worker = worker;
    queue->tally = &worker->queues.entries_made;
    sn_list_append(&worker->queues.open, &queue->member);
    sn_object_publish(&queue->object, worker->gate, SN_HANDLE_QUEUE);
    *result = queue;
    return SENNIT_OK;
}

static void set_tally(struct sn_queue *queue, uint64_t *tally)
{
    if (tally == queue->tally)
        return;
    if (sn_queue_is_ordinary(queue))
        queue->worker->queues.entries_taken += queue->count;
    queue->tally = tally;
    *tally += queue->count;
}

void sn_queue_set_edge(struct sn_queue *queue, bool edge)
{
    set_tally(queue, edge ? &queue->worker->queues.news : &queue->worker->queues.entries_made);
}

void sn_queue_release(struct sn_queue *queue)
{
    if (queue->worker->queues.poll.queue == queue)
        queue->worker->queues.poll.queue = NULL;
    set_tally(queue, &queue->worker->queues.entries_to_discard);
    sn_list_remove(&queue->member);
    sn_list_append(&queue->worker->queues.released, &queue->member);
    queue->worker->queues.entries_to_discard++;
}

void sn_queue_free(struct sn_queue *queue)
{
    sn_list_remove(&queue->member);
    sn_object_finish(&queue->object, queue->worker->gate);
    free(queue->entries);
    free(queue);
}

void sn_queues_sweep(struct sn_worker *worker)
{
    worker->queues.entries_to_discard = 0;
    SN_LIST_EACH (node, &worker->queues.released) {
        struct sn_queue *queue = SN_CONTAINER(node, struct sn_queue, member);
        uint64_t unread[2];
        while (sn_queue_take(queue, unread, sizeof unread, 1) > 0) {
        }
        if (queue->spare == queue->capacity)
            sn_queue_free(queue);
    }
}

void sn_queue_move_lone(struct sn_queue *queue)
{
    queue->first--;
    queue->count++;
    ++*queue->tally;
    struct sn_entry *entry = sn_queue_at(queue, 0);
    sn_completion_copy_prefix((char *)&entry->completion, &queue->lone, sizeof queue->lone);
    entry->on_take = NULL;
    queue->lone.kind = 0;
}

void sn_queue_extract(struct sn_queue *queue,
                      bool (*takes)(const struct sn_entry *entry, void *argument), void *argument)
{
    uint64_t taken = 0;
    sn_queue_settle(queue);
    for (uint64_t i = queue->count; i-- > 0;) {
        const struct sn_entry *entry = sn_queue_at(queue, i);
        if (takes(entry, argument)) {
            queue->hooks -= entry->on_take != NULL;
            taken++;
        } else if (taken > 0) {
            *sn_queue_at(queue, i + taken) = *entry;
        }
    }
    sn_queue_drop_entries(queue, taken);
}

void sn_queues_withdraw(struct sn_worker *worker, const struct sn_take_hook *on_take)
{
    SN_LIST_EACH (node, &worker->queues.open) {
        struct sn_queue *queue = SN_CONTAINER(node, struct sn_queue, member);
        for (uint64_t i = 0; queue->hooks > 0 && i < queue->count; i++) {
            if (sn_queue_at(queue, i)->on_take != on_take)
                continue;
            for (; i > 0; i--)
                *sn_queue_at(queue, i) = *sn_queue_at(queue, i - 1);
            queue->hooks--;
            sn_queue_drop_entries(queue, 1);
            return;
        }
    }
}

bool sn_queue_grow(struct sn_queue *queue)
{
    uint64_t capacity = sn_max(16, 2 * queue->capacity);
    struct sn_entry *entries = sn_malloc(capacity * sizeof *entries);
    if (!entries)
        return false;
    for (uint64_t i = 0; i < queue->count; i++)
        entries[i] = *sn_queue_at(queue, i);
    free(queue->entries);
    queue->entries = entries;
    queue->spare += capacity - queue->capacity;
    queue->capacity = capacity;
    queue->first = 0;
    return true;
}

/* A hook makes no entry and no reservation, so the ring holds still. */
static void run_hooks(struct sn_queue *queue, uint64_t count, bool seen)
{
    for (uint64_t i = 0; i < count; i++) {
        struct sn_entry *entry = sn_queue_at(queue, i);
        if (!entry->on_take)
            continue;
        queue->hooks--;
        entry->on_take->taken(entry->on_take, &entry->completion, seen);
    }
}

SN_HOT_INLINE int32_t take_prefixes(struct sn_queue *queue, char *out, uint32_t stride,
                                    uint64_t count)
{
    const struct sn_entry *entries = queue->entries;
    uint64_t mask = queue->capacity - 1;
    for (uint64_t at = queue->first, end = at + count; at != end; at++, out += stride)
        sn_completion_copy_prefix(out, &entries[at & mask].completion, stride);
    return sn_queue_drop_entries(queue, count);
}

SN_APART static int32_t take_any(struct sn_queue *queue, char *out, uint32_t stride, uint64_t count)
{
    run_hooks(queue, count, sn_stride_has_message(stride));
    for (uint64_t i = 0; i < count; i++)
        sn_completion_copy_out(out + i * stride, &sn_queue_at(queue, i)->completion, stride);
    return sn_queue_drop_entries(queue, count);
}

int32_t sn_queue_take(struct sn_queue *queue, void *out, uint32_t stride, uint32_t capacity)
{
    uint64_t count = sn_min(queue->count, sn_min(capacity, INT32_MAX));
    if (SN_UNLIKELY(queue->hooks > 0 || stride > sizeof(sennit_completion)))
        return take_any(queue, out, stride, count);
    return stride == 16 ? take_prefixes(queue, out, 16, count)
                        : take_prefixes(queue, out, stride, count);
}
