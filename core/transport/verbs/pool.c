/* One worker's registered buffers of one size. It grows in chunks, and never shrinks. */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include <stdlib.h>
#include <sys/mman.h>

struct sn_verbs_chunk {
    struct sn_verbs_chunk *next;
    struct sn_verbs_pool *pool;
    struct sn_registration *registration;
    char *memory;
    size_t size;
    /* The pool's, and one for each lease. */
    _Atomic uint32_t references;
    struct sn_verbs_buffer buffers[];
};

void sn_verbs_pool_init(struct sn_verbs_pool *pool, struct sn_verbs_domain *domain,
                        uint32_t buffer_size, uint32_t most)
{
    *pool = (struct sn_verbs_pool){.md = &domain->md,
                                   .buffer_size = (uint32_t)sn_align_up(buffer_size, SN_CACHE_LINE),
                                   .most = most};
}

static void unreference(struct sn_verbs_chunk *chunk)
{
    if (atomic_fetch_sub(&chunk->references, 1) > 1)
        return;
    munmap(chunk->memory, chunk->size);
    free(chunk);
}

void sn_verbs_pool_free(struct sn_verbs_pool *pool)
{
    for (struct sn_verbs_chunk *chunk = pool->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        sn_registration_unreference(chunk->registration);
        unreference(chunk);
    }
    *pool = (struct sn_verbs_pool){0};
}

static void end_lease(struct sn_lease *lease, const char *data, bool worker_lives)
{
    (void)data;
    struct sn_verbs_buffer *buffer = SN_CONTAINER(lease, struct sn_verbs_buffer, lease);
    if (worker_lives) {
        buffer->chunk->pool->lent--;
        sn_verbs_pool_give(buffer->chunk->pool, buffer);
    }
    unreference(buffer->chunk);
}

struct sn_lease *sn_verbs_pool_lend(struct sn_verbs_pool *pool, struct sn_verbs_buffer *buffer)
{
    pool->lent++;
    atomic_fetch_add(&buffer->chunk->references, 1);
    return &buffer->lease;
}

/* Before Linux 5.12, a write after a fork would move the parent off the pages that are pinned. */
static bool kernel_copies_pinned_pages(void)
{
    enum {
        FORK_UNNEEDED = 2
    };
    return sn_ibv.is_fork_initialized && sn_ibv.is_fork_initialized() == FORK_UNNEEDED;
}

static int32_t pin_memory(struct sn_verbs_chunk *chunk)
{
    chunk->memory =
        mmap(NULL, chunk->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk->memory == MAP_FAILED)
        return sn_fail_memory();
    if (!kernel_copies_pinned_pages())
        madvise(chunk->memory, chunk->size, MADV_DONTFORK);
    int32_t status =
        sn_register(chunk->pool->md, chunk->memory, chunk->size, true, &chunk->registration);
    if (status < 0)
        munmap(chunk->memory, chunk->size);
    return status;
}

static int32_t add_chunk(struct sn_verbs_pool *pool, uint32_t count)
{
    struct sn_verbs_chunk *chunk = malloc(sizeof *chunk + count * sizeof chunk->buffers[0]);
    if (!chunk)
        return sn_fail_memory();
    *chunk = (struct sn_verbs_chunk){.next = pool->chunks,
                                     .pool = pool,
                                     .size = (size_t)count * pool->buffer_size,
                                     .references = 1};
    int32_t status = pin_memory(chunk);
    if (status < 0) {
        free(chunk);
        return status;
    }
    pool->chunks = chunk;
    pool->count += count;
    while (count-- > 0) {
        chunk->buffers[count] =
            (struct sn_verbs_buffer){.data = chunk->memory + (size_t)count * pool->buffer_size,
                                     .local_key = chunk->registration->local_key,
                                     .chunk = chunk,
                                     .lease.end = end_lease};
        sn_verbs_pool_give(pool, &chunk->buffers[count]);
    }
    return SENNIT_OK;
}

int32_t sn_verbs_pool_grow(struct sn_verbs_pool *pool)
{
    enum {
        SMALLEST_CHUNK = 16
    };
    if (pool->count == pool->most || (pool->retry_at != 0 && sn_now_coarse() < pool->retry_at))
        return sn_fail_status(SENNIT_ERR_NO_MEMORY);
    uint64_t count = sn_min(sn_max(pool->count / 2, SMALLEST_CHUNK), pool->most - pool->count);
    int32_t status = add_chunk(pool, (uint32_t)count);
    /* An empty pool is tried each time, so that each failure has its cause. */
    pool->retry_at = status < 0 && pool->count > 0 ? sn_now_coarse() + SN_SECOND : 0;
    return status;
}

#endif
