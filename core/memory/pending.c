#include "memory/pending.h"

#include "base/error.h"

#include <stdlib.h>

static int by_start(const void *a, const void *b)
{
    uint32_t first = ((const struct sn_pending_part *)a)->start;
    uint32_t second = ((const struct sn_pending_part *)b)->start;
    return (first > second) - (first < second);
}

/* Extends `last` if the other, which must not start before it, leaves no gap. */
static bool absorb(struct sn_pending_part *last, struct sn_pending_part next)
{
    if (next.start < last->start || next.start > last->end)
        return false;
    last->end = (uint32_t)sn_max(last->end, next.end);
    return true;
}

static void start_locked(struct sn_gpu *gpu, struct sn_pending_copy *copy)
{
    struct sn_block blocks[SN_PENDING_PARTS];
    size_t count = 0;
    if (copy->count == 0)
        return;
    qsort(copy->parts, copy->count, sizeof *copy->parts, by_start);
    for (uint32_t i = 0; i < copy->count;) {
        struct sn_pending_part run = copy->parts[i++];
        while (i < copy->count && absorb(&run, copy->parts[i]))
            i++;
        blocks[count++] =
            (struct sn_block){copy->to + run.start, copy->from + run.start, run.end - run.start};
    }
    int32_t status = gpu->id.driver->copy(gpu, SN_GPU_INBOUND, blocks, count);
    if (copy->status >= 0)
        copy->status = status;
    copy->count = 0;
    sn_list_remove(&copy->member);
}

void sn_pending_add(struct sn_gpu *gpu, struct sn_pending_copy *copy, struct sn_pending_part part)
{
    pthread_mutex_lock(&gpu->pending_lock);
    if (copy->count == 0 || !absorb(&copy->parts[copy->count - 1], part)) {
        if (copy->count == SN_PENDING_PARTS)
            start_locked(gpu, copy);
        if (copy->count == 0)
            sn_list_append(&gpu->pending, &copy->member);
        copy->parts[copy->count++] = part;
    }
    pthread_mutex_unlock(&gpu->pending_lock);
}

int32_t sn_pending_start(struct sn_gpu *gpu, struct sn_pending_copy *copy)
{
    pthread_mutex_lock(&gpu->pending_lock);
    /* The cause of an earlier failure may have been noted in another thread. */
    if (copy->status < 0)
        sn_note_cause("%s has failed to start a copy.", gpu->id.driver->name);
    start_locked(gpu, copy);
    int32_t status = copy->status;
    copy->status = SENNIT_OK;
    pthread_mutex_unlock(&gpu->pending_lock);
    return status;
}

void sn_pending_start_all(struct sn_gpu *gpu)
{
    pthread_mutex_lock(&gpu->pending_lock);
    SN_LIST_EACH (node, &gpu->pending)
        start_locked(gpu, SN_CONTAINER(node, struct sn_pending_copy, member));
    pthread_mutex_unlock(&gpu->pending_lock);
}
