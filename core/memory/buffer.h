/*
 * A user's buffer, contiguous or scattered, on the host or on a GPU, addressed as one run of bytes.
 * These functions stage a GPU's bytes as needed, so that the protocols need not know where it lies.
 */
#ifndef SN_MEMORY_BUFFER_H
#define SN_MEMORY_BUFFER_H

#include "memory/scatter.h"

static inline struct sn_buffer sn_buffer_of(const void *data, uint64_t size)
{
    return (struct sn_buffer){(char *)data, size, NULL};
}

/* NULL for host memory. */
static inline struct sn_stager *sn_buffer_stager(const struct sn_buffer *buffer)
{
    return SN_UNLIKELY(buffer->scatter) ? buffer->scatter->stager : NULL;
}

/* Makes a buffer of contiguous bytes on the stager's GPU or, with NULL, on the host. */
int32_t sn_buffer_make(struct sn_buffer *buffer, const void *data, uint64_t size,
                       struct sn_stager *stager);

/* The GPU that it lies on, or NULL. */
struct sn_gpu *sn_buffer_gpu(const struct sn_buffer *buffer);

/* Whether a copy to or from its GPU has failed. */
static inline bool sn_buffer_failed(const struct sn_buffer *buffer)
{
    return buffer->scatter && buffer->scatter->status < 0;
}

/* Makes a buffer of a stretch of a contiguous one. */
int32_t sn_buffer_make_part(struct sn_buffer *part, const struct sn_buffer *whole, uint64_t offset,
                            uint64_t size);

/* Makes an empty scattered buffer with room for `count` calls of sn_buffer_add. */
int32_t sn_buffer_start_scatter(struct sn_buffer *buffer, uint64_t count);

/* The same for pieces that will all lie within `whole`. */
int32_t sn_buffer_start_within(struct sn_buffer *buffer, const struct sn_buffer *whole,
                               uint64_t count);
void sn_buffer_add(struct sn_buffer *buffer, void *data, uint64_t size);

int32_t sn_buffer_from_vector(struct sn_buffer *buffer, const sennit_iovec *vector, uint64_t count);

/* The same, but merges no neighbours: a GPU's copy must stay within one allocation. */
int32_t sn_buffer_from_vector_apart(struct sn_buffer *buffer, const sennit_iovec *vector,
                                    uint64_t count);

/* For a layout that has been checked, on the stager's GPU or, with NULL, on the host. */
int32_t sn_buffer_from_strided(struct sn_buffer *buffer, const struct sn_strided *layout,
                               struct sn_stager *stager);

/* Replaces the buffer with a copy of its bytes that it owns. On failure it is unchanged. */
int32_t sn_buffer_own(struct sn_buffer *buffer);

void sn_buffer_free_scatter(struct sn_buffer *buffer);

/* Frees the library's description of the buffer, once no GPU is copying the user's memory. */
static inline void sn_buffer_free(struct sn_buffer *buffer)
{
    if (SN_UNLIKELY(buffer->scatter))
        sn_buffer_free_scatter(buffer);
}

/*
 * As sn_buffer_locate, for the CPU to read. The bytes of a GPU's or a packed buffer are a copy,
 * kept until the next call.
 */
unsigned sn_buffer_slice(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size,
                         struct iovec *pieces, unsigned capacity);

int32_t sn_buffer_settle_scattered(const struct sn_buffer *buffer, int32_t status);

/* Waits until what was written is in place. Returns `status`, or the failure of a GPU's copy. */
static inline int32_t sn_buffer_settle(const struct sn_buffer *buffer, int32_t status)
{
    return SN_UNLIKELY(buffer->scatter) ? sn_buffer_settle_scattered(buffer, status) : status;
}

void sn_buffer_copy_scattered(const struct sn_buffer *buffer, uint64_t offset, void *flat,
                              uint64_t size, bool into_buffer);

/* Copies between the buffer, from `offset` on, and pieces of host memory. */
void sn_buffer_copy_pieces(const struct sn_buffer *buffer, uint64_t offset,
                           const struct iovec *pieces, unsigned count, bool into_buffer);

SN_HOT_INLINE void sn_buffer_write(const struct sn_buffer *buffer, uint64_t offset,
                                   const void *from, uint64_t size)
{
    if (SN_UNLIKELY(buffer->scatter))
        sn_buffer_copy_scattered(buffer, offset, (void *)from, size, true);
    else if (size != 0)
        sn_copy(buffer->data + offset, from, size);
}

static inline void sn_buffer_read(const struct sn_buffer *buffer, uint64_t offset, void *to,
                                  uint64_t size)
{
    if (SN_UNLIKELY(buffer->scatter))
        sn_buffer_copy_scattered(buffer, offset, to, size, false);
    else if (size != 0)
        sn_copy(to, buffer->data + offset, size);
}

#endif
