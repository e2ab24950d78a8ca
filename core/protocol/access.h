/*
 * The initiator's side of puts, gets and atomics. A mapped region is reached with plain
 * instructions, an exposed one by the device, and any other by frames that the target's worker
 * serves and acks.
 */
#ifndef SN_PROTOCOL_ACCESS_H
#define SN_PROTOCOL_ACCESS_H

#include "memory/atomic.h"
#include "protocol/extents.h"
#include "protocol/key.h"

/* The most that is copied in one call or step, so that neither takes long. */
enum {
    SN_ACCESS_SLICE = 256 * SN_KIB
};

struct sn_atomic_args {
    uint32_t code;
    uint64_t operand, compare;
    void *result;
};

/* The op's kind says whether it is a put or a get. Takes over the buffer if it succeeds. */
int32_t sn_access_transfer(struct sn_key *key, uint64_t offset, struct sn_buffer *buffer,
                           struct sn_op *op);
int32_t sn_access_batch(struct sn_key *key, const struct sn_buffer *whole,
                        const sennit_extent *extents, uint64_t count, struct sn_op *op);
int32_t sn_access_atomic(struct sn_key *key, uint64_t offset, const struct sn_atomic_args *args,
                         struct sn_op *op);

int32_t sn_access_place(struct sn_peer *peer, struct sn_bulk *bulk);
void sn_access_placed(const struct sn_bulk *bulk, uint32_t size);

static inline void sn_access_count(struct sn_endpoint *endpoint, uint64_t size)
{
    endpoint->stats[SN_STAT_ONE_SIDED_OPERATIONS]++;
    endpoint->stats[SN_STAT_ONE_SIDED_BYTES] += size;
}

/* Reports an access that was done within its call, and whose ending is reserved. */
SN_HOT_INLINE sennit_completion *sn_access_report(struct sn_key *key,
                                                  const struct sn_ending *ending, uint64_t size)
{
    struct sn_endpoint *endpoint = &key->peer->endpoint;
    sennit_completion *completion = sn_ending_report(endpoint->engine, ending, SENNIT_OK, NULL);
    sn_access_count(endpoint, size);
    sn_endpoint_sign(endpoint, completion)->size = size;
    return completion;
}

/* The same for one whose region was freed while it read. */
SN_HOT_INLINE void sn_access_report_spoilt(struct sn_key *key, const struct sn_ending *ending)
{
    struct sn_endpoint *endpoint = &key->peer->endpoint;
    sn_endpoint_sign(endpoint,
                     sn_ending_report(endpoint->engine, ending, SENNIT_ERR_BAD_KEY, NULL));
}

/* The fast path for a contiguous buffer. Returns false, having done nothing, if it is not open. */
SN_HOT_INLINE bool sn_access_direct(struct sn_key *key, uint64_t offset, void *data, uint64_t size,
                                    const struct sn_ending *ending)
{
    bool put = ending->kind == SENNIT_KIND_PUT;
    char *region = sn_key_direct(key);
    if (SN_UNLIKELY(
            !region || size > SN_ACCESS_SLICE || (ending->flags & SENNIT_OP_NOTIFY) ||
            !sn_key_allows(key, put ? SENNIT_RIGHT_WRITE : SENNIT_RIGHT_READ, offset, size) ||
            !sn_ending_reserve(ending)))
        return false;
    sn_copy(put ? region + offset : data, put ? data : region + offset, size);
    if (!put && SN_UNLIKELY(sn_mapping_emptied(key->mapping)))
        sn_access_report_spoilt(key, ending);
    else
        sn_access_report(key, ending, size);
    return true;
}

static inline void sn_atomic_store_result(const struct sn_atomic_args *args, uint64_t value)
{
    if (args->result && (args->code & SENNIT_ATOMIC_32))
        memcpy(args->result, &value, sizeof(uint32_t));
    else if (args->result)
        sn_store64(args->result, value);
}

/* The same for an atomic. A mapped region is page-aligned. */
SN_HOT_INLINE bool sn_access_direct_atomic(struct sn_key *key, uint64_t offset,
                                           const struct sn_atomic_args *args,
                                           const struct sn_ending *ending)
{
    uint32_t width = sn_atomic_width(args->code);
    char *region = sn_key_direct(key);
    if (SN_UNLIKELY(!region || !sn_atomic_known(args->code) || (offset & (width - 1)) ||
                    !sn_key_allows(key, SENNIT_RIGHT_ATOMIC, offset, width) ||
                    !sn_ending_reserve(ending)))
        return false;
    uint64_t value = sn_atomic_apply(region + offset, args->code, args->operand, args->compare);
    if (SN_UNLIKELY(sn_mapping_emptied(key->mapping))) {
        sn_access_report_spoilt(key, ending);
        return true;
    }
    sn_atomic_store_result(args, value);
    sn_access_report(key, ending, width)->immediate = value;
    return true;
}

#endif
