/* One worker's registered buffers of one size. It grows in chunks, and never shrinks. */
#ifndef SN_TRANSPORT_VERBS_POOL_H
#define SN_TRANSPORT_VERBS_POOL_H

#include "transport/verbs/domain.h"

#if SN_HAVE_VERBS

struct sn_verbs_buffer {
    /* It starts on a cache line. */
    char *data;
    uint32_t local_key;
    /* The holder's to use, while it is taken. */
    struct sn_verbs_buffer *next;
    struct sn_verbs_chunk *chunk;
    struct sn_loan loan;
};

struct sn_verbs_pool {
    struct sn_verbs_buffer *free;
    struct sn_memory_domain *md;
    struct sn_verbs_chunk *chunks;
    uint32_t buffer_size, count, most;
    /* The buffers that messages hold. */
    uint32_t lent;
    /* After it has failed to grow, when it may try again. */
    uint64_t retry_at;
};

/* Takes no memory yet. */
void sn_verbs_pool_init(struct sn_verbs_pool *pool, struct sn_verbs_domain *domain,
                        uint32_t buffer_size, uint32_t most);

/* After the queues that held its buffers. Those that are lent stay valid until their loans end. */
void sn_verbs_pool_free(struct sn_verbs_pool *pool);

/* Fails at `most`, and if memory cannot be locked; the cause then names `ulimit -l`. */
int32_t sn_verbs_pool_grow(struct sn_verbs_pool *pool);

static inline bool sn_verbs_pool_ready(struct sn_verbs_pool *pool)
{
    return SN_LIKELY(pool->free) || sn_verbs_pool_grow(pool) >= 0;
}

/* NULL if there is none, and no more can be made. */
static inline struct sn_verbs_buffer *sn_verbs_pool_take(struct sn_verbs_pool *pool)
{
    if (!sn_verbs_pool_ready(pool))
        return NULL;
    struct sn_verbs_buffer *buffer = pool->free;
    pool->free = buffer->next;
    return buffer;
}

static inline void sn_verbs_pool_give(struct sn_verbs_pool *pool, struct sn_verbs_buffer *buffer)
{
    buffer->next = pool->free;
    pool->free = buffer;
}

/* For a link's `borrow`: a buffer that was taken returns to the pool when the loan ends. */
struct sn_loan *sn_verbs_pool_lend(struct sn_verbs_pool *pool, struct sn_verbs_buffer *buffer);

#endif
#endif
