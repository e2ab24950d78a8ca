/*
 * Copies many blocks that lie far apart, and prefetches them, since the processor cannot guess
 * where the next one is.
 */
#ifndef SN_MEMORY_BLOCKS_H
#define SN_MEMORY_BLOCKS_H

#include "base/basics.h"

struct sn_block {
    char *to;
    const char *from;
    uint64_t size;
};

/*
 * With `past_cache`, for a transfer that no cache could hold, the destination is written without
 * being read first, where the processor can.
 */
void sn_copy_blocks(const struct sn_block *blocks, size_t count, bool past_cache);

#endif
