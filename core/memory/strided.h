/* Blocks of one size at a constant distance, addressed as one run of bytes. */
#ifndef SN_MEMORY_STRIDED_H
#define SN_MEMORY_STRIDED_H

#include "base/basics.h"

#include <sys/uio.h>

struct sn_strided {
    char *first;
    uint64_t block;
    int64_t stride;
    uint64_t count;
};

/* Checks a caller's layout, and gives the addresses from its lowest byte to its highest. */
int32_t sn_strided_check(const struct sn_strided *layout, bool to_fill, struct iovec *span);

/* The start of the `size` bytes at `offset`: as many whole blocks as they have, or a part of one.
 */
struct sn_strided sn_strided_at(const struct sn_strided *whole, uint64_t offset, uint64_t size);

/* Copies between the `size` bytes at `offset` and contiguous ones, both in host memory. */
void sn_strided_copy(const struct sn_strided *whole, uint64_t offset, char *flat, uint64_t size,
                     bool into_blocks);

static inline char *sn_strided_block(const struct sn_strided *layout, uint64_t index)
{
    return layout->first + (int64_t)index * layout->stride;
}

#endif
