#include "memory/blocks.h"

#if defined(__x86_64__)
#include <emmintrin.h>

/* The processor's own prefetching cannot guess the next block, so that is read ahead here. */
static void stream(struct sn_block block, struct sn_block next)
{
    uint64_t at = sn_min(-(uintptr_t)block.to % SN_CACHE_LINE, block.size);
    sn_copy(block.to, block.from, at);
    for (; block.size - at >= SN_CACHE_LINE; at += SN_CACHE_LINE) {
        if (at < next.size)
            __builtin_prefetch(next.from + at);
#pragma GCC unroll 4
        for (size_t i = 0; i < SN_CACHE_LINE; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(block.to + at + i),
                             _mm_loadu_si128((const __m128i *)(block.from + at + i)));
    }
    sn_copy(block.to + at, block.from + at, block.size - at);
}

/* Streaming stores are not otherwise ordered before later ones. */
static void end_streaming(void)
{
    _mm_sfence();
}
#else
static void stream(struct sn_block block, struct sn_block next)
{
    (void)next;
    memcpy(block.to, block.from, block.size);
}

static void end_streaming(void)
{
}
#endif

/* Each block is likely a miss in the address translation too. Asked for together, those overlap. */
static void touch(const struct sn_block *blocks, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        __builtin_prefetch(blocks[i].to);
        __builtin_prefetch(blocks[i].from);
    }
}

void sn_copy_blocks(const struct sn_block *blocks, size_t count, bool past_cache)
{
    enum {
        GROUP = 8
    };
    touch(blocks, 1, sn_min(GROUP, count));
    for (size_t i = 0; i < count; i++) {
        if (i % GROUP == 0)
            touch(blocks, i + GROUP, sn_min(i + GROUP + GROUP, count));
        if (past_cache)
            stream(blocks[i], i + 1 < count ? blocks[i + 1] : (struct sn_block){0});
        else
            memcpy(blocks[i].to, blocks[i].from, blocks[i].size);
    }
    if (past_cache)
        end_streaming();
}
