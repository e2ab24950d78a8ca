/* The one place where the library reads the time. All times are monotonic nanoseconds. */
#ifndef SN_BASE_CLOCK_H
#define SN_BASE_CLOCK_H

#include "base/basics.h"

#include <time.h>

#define SN_MICROSECOND UINT64_C(1000)
#define SN_MILLISECOND UINT64_C(1000000)
#define SN_SECOND UINT64_C(1000000000)
#define SN_NEVER UINT64_MAX

static inline uint64_t sn_clock_read(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SN_SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t sn_now(void)
{
    return sn_clock_read(CLOCK_MONOTONIC);
}

/* Several times cheaper, and moves only with the kernel's tick. */
static inline uint64_t sn_now_coarse(void)
{
    return sn_clock_read(CLOCK_MONOTONIC_COARSE);
}

/* A stamp is a time in 32 bits, for ages. It steps every 4 ms, and wraps after 208 days. */
enum {
    SN_STAMP_SHIFT = 22
};

static inline uint32_t sn_stamp_now(void)
{
    return (uint32_t)(sn_now_coarse() >> SN_STAMP_SHIFT);
}

static inline uint64_t sn_stamp_age(uint32_t stamp, uint64_t now)
{
    return (now - ((uint64_t)stamp << SN_STAMP_SHIFT)) % (UINT64_C(1) << (32 + SN_STAMP_SHIFT));
}

static inline uint64_t sn_deadline(int64_t timeout)
{
    return timeout < 0 ? SN_NEVER : sn_now() + (uint64_t)timeout;
}

static inline struct timespec sn_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / SN_SECOND), (long)(time % SN_SECOND)};
}

#endif
