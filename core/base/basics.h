/* What every file of the library needs: the public types and a few compiler aids. */
#ifndef SN_BASE_BASICS_H
#define SN_BASE_BASICS_H

#include <assert.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The library is built with hidden visibility; this is what exports the public calls. */
#pragma GCC visibility push(default)
#include <sennit.h>
#pragma GCC visibility pop

#define SN_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define SN_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* The odds are long so that the end of a path with twenty such tests still counts as hot. */
#define SN_LIKELY(condition) __builtin_expect_with_probability(!!(condition), 1, 0.99)
#define SN_UNLIKELY(condition) __builtin_expect_with_probability(!!(condition), 0, 0.99)
#define SN_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define SN_COLD __attribute__((cold, noinline))
#define SN_APART __attribute__((noinline))
#define SN_HOT_INLINE static inline __attribute__((always_inline))

enum {
    SN_CACHE_LINE = 64,
    SN_KIB = 1 << 10,
    SN_MIB = 1 << 20,
    SN_COPY_STEP = 2 * SN_KIB
};

static inline uint64_t sn_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sn_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 where that would be negative. */
static inline uint64_t sn_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t sn_align_up(uint64_t value, uint64_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline bool sn_is_power_of_two(uint64_t value)
{
    return value != 0 && (value & (value - 1)) == 0;
}

/* Whether `length` bytes at `offset` lie within `size`, with no overflow. */
static inline bool sn_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline uint64_t sn_load64(const void *from)
{
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline void sn_store64(void *to, uint64_t value)
{
    memcpy(to, &value, sizeof value);
}

/* memcpy for up to 48 bytes, by moves that may overlap and with no call. */
SN_HOT_INLINE void sn_copy_tiny(char *to, const char *from, uint64_t size)
{
    if (SN_LIKELY(size >= 8 && size <= 16)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size > 16) {
        memcpy(to, from, 16);
        memcpy(to + size / 2 - 8, from + size / 2 - 8, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size > 0) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
}

/* memcpy for more than SN_COPY_STEP bytes. See copier.c. */
void sn_copy_in_steps(char *to, const char *from, size_t size);

/* memcpy that allows NULL with size 0, and moves the smallest payloads without a call. */
SN_HOT_INLINE void sn_copy(void *to, const void *from, uint64_t size)
{
    if (size >= 8 && size <= 16) {
        sn_store64(to, sn_load64(from));
        sn_store64((char *)to + size - 8, sn_load64((const char *)from + size - 8));
    } else if (size > SN_COPY_STEP) {
        sn_copy_in_steps(to, from, size);
    } else if (size != 0) {
        memcpy(to, from, size);
    }
}

#endif
