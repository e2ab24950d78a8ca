/* Paces the attempts at something that a shortage has spoilt. All zeros is due at once. */
#ifndef SN_BASE_RETRY_H
#define SN_BASE_RETRY_H

#include "base/clock.h"

/* The pause doubles from a millisecond, this many times. */
enum {
    SN_RETRY_DOUBLINGS = 10
};

struct sn_retry {
    uint64_t due_at;
    uint32_t failures;
};

static inline bool sn_is_shortage(int32_t status)
{
    return status == SENNIT_ERR_NO_MEMORY || status == SENNIT_ERR_NO_RESOURCE;
}

static inline void sn_retry_postpone(struct sn_retry *retry)
{
    retry->due_at = sn_now() + (SN_MILLISECOND << retry->failures);
    retry->failures += retry->failures < SN_RETRY_DOUBLINGS;
}

static inline bool sn_retry_is_due(const struct sn_retry *retry)
{
    return sn_now() >= retry->due_at;
}

#endif
