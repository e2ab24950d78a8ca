#include "memory/strided.h"

#include "base/error.h"

int32_t sn_strided_check(const struct sn_strided *layout, bool to_fill, struct iovec *span)
{
    uint64_t step = layout->stride < 0 ? -(uint64_t)layout->stride : (uint64_t)layout->stride;
    uint64_t total, reach, start = (uintptr_t)layout->first;
    *span = (struct iovec){layout->first, 0};
    if (layout->count == 0 || layout->block == 0)
        return SENNIT_OK;
    if (__builtin_mul_overflow(layout->block, layout->count, &total) || total > INT64_MAX ||
        __builtin_mul_overflow(step, layout->count - 1, &reach) ||
        !sn_fits(reach, layout->block, INT64_MAX) ||
        (layout->stride < 0 ? reach >= start : !sn_fits(start, reach + layout->block, UINT64_MAX)))
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "No buffer has %" PRIu64 " blocks of %" PRIu64
                       " bytes at the stride %" PRId64 ".",
                       layout->count, layout->block, layout->stride);
    if (to_fill && layout->count > 1 && step < layout->block)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "Blocks of %" PRIu64 " bytes overlap at the stride %" PRId64
                       ", and cannot be filled. The size is that of one block.",
                       layout->block, layout->stride);
    *span = (struct iovec){layout->first - (layout->stride < 0 ? reach : 0), reach + layout->block};
    return SENNIT_OK;
}

struct sn_strided sn_strided_at(const struct sn_strided *whole, uint64_t offset, uint64_t size)
{
    uint64_t within = offset % whole->block;
    uint64_t block = sn_min(whole->block - within, size);
    return (struct sn_strided){sn_strided_block(whole, offset / whole->block) + within, block,
                               whole->stride, block == whole->block ? size / block : 1};
}

SN_HOT_INLINE void copy_each(struct sn_strided to, struct sn_strided from, uint64_t block)
{
    for (uint64_t i = 0; i < to.count; i++)
        memcpy(sn_strided_block(&to, i), sn_strided_block(&from, i), block);
}

/* With a constant size, each copy is one move. These are the sizes of numbers. */
static void copy_blocks(struct sn_strided to, struct sn_strided from)
{
    switch (to.block) {
    case 1:
        copy_each(to, from, 1);
        break;
    case 2:
        copy_each(to, from, 2);
        break;
    case 4:
        copy_each(to, from, 4);
        break;
    case 8:
        copy_each(to, from, 8);
        break;
    case 16:
        copy_each(to, from, 16);
        break;
    default:
        copy_each(to, from, to.block);
    }
}

void sn_strided_copy(const struct sn_strided *whole, uint64_t offset, char *flat, uint64_t size,
                     bool into_blocks)
{
    for (uint64_t done = 0; done < size;) {
        struct sn_strided part = sn_strided_at(whole, offset + done, size - done);
        struct sn_strided packed = {flat + done, part.block, (int64_t)part.block, part.count};
        copy_blocks(into_blocks ? part : packed, into_blocks ? packed : part);
        done += part.block * part.count;
    }
}
