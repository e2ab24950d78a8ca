/*
 * One-sided access: puts, gets and atomics, with their keys, fences and flushes.
 *
 * The initiator reaches a region in one of four ways. A region that it has mapped takes the CPU's
 * own instructions. One whose key has an RDMA remote key is reached by the device. A get on one
 * host may read the owner's memory. Any other access goes by frames, which the target's worker
 * checks, serves and acks.
 */
#ifndef SN_PROTOCOL_RMA_RMA_H
#define SN_PROTOCOL_RMA_RMA_H

#include "base/cpu.h"
#include "base/retry.h"
#include "endpoint/request.h"
#include "memory/atomic.h"
#include "memory/packed_key.h"
#include "protocol/wire.h"

/* ---- key.c ---- */

/* What one-sided access keeps for an endpoint, from its first key or fence. */
struct sn_rma {
    struct sn_endpoint *endpoint;
    /* Fences that have not been passed. */
    uint32_t fences;
    /* Frames whose ack has not come; and of those, the ones whose get has ended without it. */
    uint32_t unanswered, late_acks;
    /* The put of which some frames have gone, but not the last; or 0. */
    uint64_t open_put;
    /* Another put waits for that one to end its run of frames. */
    bool put_waits;
    /* Puts were injected that no ping covers yet. */
    bool injected;
    /* The first refusal of one: before its ping's ack has come, and after. */
    int32_t inject_status, status_for_flush;
    /* The device's writes: all of them, those before the latest read back, and those it found. */
    uint64_t writes, writes_covered, writes_visible;
    /* Operations and flushes that have not ended, oldest first. */
    struct sn_list outstanding;
    struct sn_list keys, member;
    struct sn_multimap mappings;
};

enum sn_mapping_state {
    SN_MAPPING_UNASKED,
    SN_MAPPING_ASKED,
    SN_MAPPING_READY,
    /* A shortage spoilt it. In these two, accesses go by message and do not wait. */
    SN_MAPPING_POSTPONED,
    SN_MAPPING_ASKED_AGAIN,
    SN_MAPPING_NONE
};

/* Its id is the cookie by which the peer answers the request for it. */
struct sn_mapping {
    struct sn_id_item item;
    struct sn_segment segment;
    /* The region's state, within the segment. */
    const _Atomic uint32_t *flag;
    enum sn_mapping_state state;
    uint32_t rights;
    uint64_t length, references;
    struct sn_rma *owner;
    /* By ticket. */
    struct sn_map_node node;
    struct sn_retry retry;
};

struct sn_key {
    struct sn_object object;
    struct sn_endpoint *endpoint;
    /* The worker's own, which an access would otherwise wait three loads for. */
    struct sn_queue *queue;
    struct sn_packed_key packed;
    /* NULL for a region that cannot be mapped. */
    struct sn_mapping *mapping;
    /* Where the owner has the region, once its beacon has been read; or 0. */
    uint64_t address;
    struct sn_list member;
};

void sn_rma_init(struct sn_worker *worker);

/* For a worker that is being destroyed, after every request has ended. Frees its keys. */
void sn_rma_drop_keys(struct sn_worker *worker);

/* After its keys and operations have gone. */
void sn_rma_free(struct sn_endpoint *ep);

int32_t sn_key_unpack(struct sn_endpoint *ep, const void *blob, uint32_t length,
                      struct sn_key **key);
void sn_key_free(struct sn_key *key);
void sn_key_describe(const struct sn_key *key, sennit_key_info *info);
int32_t sn_key_pointer(struct sn_key *key, void **pointer);

int32_t sn_key_refuse(const struct sn_key *key, uint32_t right, uint64_t offset, uint64_t size)
    __attribute__((cold));

static inline bool sn_key_allows(const struct sn_key *key, uint32_t right, uint64_t offset,
                                 uint64_t size)
{
    return !key->endpoint->closing && (key->packed.rights & right) &&
           sn_fits(offset, size, key->packed.length);
}

static inline int32_t sn_key_check(const struct sn_key *key, uint32_t right, uint64_t offset,
                                   uint64_t size)
{
    if (SN_LIKELY(sn_key_allows(key, right, offset, size)))
        return SENNIT_OK;
    return sn_key_refuse(key, right, offset, size);
}

static inline bool sn_mapping_revoked(const struct sn_mapping *mapping)
{
    return atomic_load_explicit(mapping->flag, memory_order_acquire) != SN_REGION_OPEN;
}

/* Call after reading a mapped region: the bytes may be zeros that stand in for freed pages. */
static inline bool sn_mapping_emptied(const struct sn_mapping *mapping)
{
    sn_load_fence();
    return atomic_load_explicit(mapping->flag, memory_order_relaxed) == SN_REGION_EMPTIED;
}

/* The region's memory if an access may touch it right now, or else NULL. */
static inline char *sn_key_direct(const struct sn_key *key)
{
    const struct sn_mapping *mapping = key->mapping;
    if (!mapping || !mapping->segment.base || mapping->owner->fences > 0 ||
        sn_mapping_revoked(mapping))
        return NULL;
    return mapping->segment.base;
}

/* The peer's answer. With `fd` -1 access goes by frames: if `refused` for good, or else for now. */
void sn_mapping_take_answer(struct sn_endpoint *ep, uint64_t cookie, int fd, bool refused);

/* ---- order.c ---- */

/* For an endpoint that has just got its link; and for its peer's FLUSH_WORD. */
void sn_order_open(struct sn_endpoint *ep);
void sn_order_take_flush_word(struct sn_endpoint *ep, uint64_t rkey);

/* Makes injected puts something that a flush or a close can wait for. False without memory. */
bool sn_order_cover_injected(struct sn_endpoint *ep);

/* For an ACK that names no operation: the target has refused an injected put. */
void sn_order_take_refusal(struct sn_endpoint *ep, int32_t status);

int32_t sn_order_fence(struct sn_endpoint *ep);
int32_t sn_order_flush(struct sn_endpoint *ep, struct sn_op *op);

/* Does not cancel: the caller does that for each endpoint first. */
int32_t sn_order_flush_all(struct sn_worker *worker, struct sn_op *op);

/* Cancels the sends and accesses that have not started. */
void sn_order_cancel_unsent(struct sn_endpoint *ep);

/* ---- barrier.c ---- */

int32_t sn_barrier_post(struct sn_endpoint *ep, enum sennit_order order);

/* ---- serve.c ---- */

/* See sennit_worker_serve. Either counter may be NULL. */
void sn_serve_set(struct sn_worker *worker, uint32_t refused_rights, struct sn_counter *reads,
                  struct sn_counter *writes);

enum sn_served {
    SN_SERVED_READ,
    SN_SERVED_WRITE,
    /* An atomic that changes the region, and has results. */
    SN_SERVED_FETCH
};

/* Call when a whole access has succeeded, with its region no longer pinned. */
void sn_serve_count(struct sn_worker *worker, const struct sn_ticket *ticket, enum sn_served what);

/* ---- array.c and array_target.c ---- */

struct sn_array_args {
    uint32_t element, code;
    uint64_t count;
};

/* Copies the operands, and takes over the buffer for the results if it succeeds. */
int32_t sn_array_post(struct sn_key *key, uint64_t offset, const struct sn_array_args *args,
                      const struct sn_buffer *operands, struct sn_buffer *results,
                      struct sn_op *op);
int32_t sn_array_take_results(struct sn_endpoint *ep, uint64_t header, const char *bytes);
int32_t sn_target_take_array(struct sn_endpoint *ep, uint64_t header, const char *bytes);

/* ---- target.c ---- */

/* The region stays pinned from the one to the other. */
int32_t sn_target_place_put(struct sn_endpoint *ep, struct sn_bulk *bulk);
int32_t sn_target_put_placed(struct sn_endpoint *ep, const struct sn_bulk *bulk, uint32_t size);

int32_t sn_target_take_get(struct sn_endpoint *ep, uint64_t header, const char *bytes);
int32_t sn_target_take_atomic(struct sn_endpoint *ep, uint64_t header, const char *bytes);
int32_t sn_target_take_notify(struct sn_endpoint *ep, uint64_t notice, uint64_t immediate);
void sn_target_take_map(struct sn_endpoint *ep, uint32_t rights, const struct sn_control *control);

/* ---- by_frames.c ---- */

/* For GET_DATA frames. */
int32_t sn_access_place(struct sn_endpoint *ep, struct sn_bulk *bulk);
void sn_access_placed(const struct sn_bulk *bulk, uint32_t size);

/* For the ack of a GET frame whose get has read its bytes for itself, and has ended. */
void sn_access_take_late_ack(struct sn_endpoint *ep);

/* ---- post.c ---- */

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

static inline void sn_access_count(struct sn_endpoint *ep, uint64_t size)
{
    ep->stats[SN_STAT_ONE_SIDED_OPERATIONS]++;
    ep->stats[SN_STAT_ONE_SIDED_BYTES] += size;
}

/* Reports an access that was done within its call, and whose ending is reserved. */
SN_HOT_INLINE sennit_completion *sn_access_report(struct sn_key *key,
                                                  const struct sn_ending *ending, uint64_t size)
{
    struct sn_endpoint *ep = key->endpoint;
    sennit_completion *completion = sn_ending_report(ep->worker, ending, SENNIT_OK, NULL);
    sn_access_count(ep, size);
    sn_endpoint_sign(ep, completion)->size = size;
    return completion;
}

/* The same for one whose region was freed while it read. */
SN_HOT_INLINE void sn_access_report_spoilt(struct sn_key *key, const struct sn_ending *ending)
{
    struct sn_endpoint *ep = key->endpoint;
    sn_endpoint_sign(ep, sn_ending_report(ep->worker, ending, SENNIT_ERR_BAD_KEY, NULL));
}

/* The fast path for a contiguous buffer. Returns false, having done nothing, if it is not open. */
SN_HOT_INLINE bool sn_access_direct(struct sn_key *key, uint64_t offset, void *data, uint64_t size,
                                    const struct sn_ending *ending)
{
    bool put = ending->kind == SENNIT_KIND_PUT;
    char *region = sn_key_direct(key);
    if (SN_UNLIKELY(
            !SN_FAST_PATHS || !region || size > SN_ACCESS_SLICE ||
            (ending->flags & (SENNIT_OP_NOTIFY | SENNIT_OP_IF_NO_ERRORS)) ||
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
    if (SN_UNLIKELY(
            !SN_FAST_PATHS || !region || !sn_atomic_known(args->code) || (offset & (width - 1)) ||
            !sn_key_allows(key, SENNIT_RIGHT_ATOMIC, offset, width) || !sn_ending_reserve(ending)))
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
