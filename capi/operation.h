/* Reads the arguments that all operations share, and posts each kind on an entered worker. */
#ifndef SN_CAPI_OPERATION_H
#define SN_CAPI_OPERATION_H

#include "call.h"
#include "protocol/message/message.h"
#include "protocol/rma/rma.h"

enum {
    SN_ACCESS_FLAGS =
        SENNIT_OP_NOTIFY | SENNIT_OP_NOTIFY_SIZE | SENNIT_OP_PART | SENNIT_OP_IF_NO_ERRORS,
    SN_KNOWN_OP_FLAGS = (2 * SENNIT_OP_ASSURED - 1) | SN_ACCESS_FLAGS | SENNIT_OP_STRIDED |
                        SENNIT_OP_WHOLE | SENNIT_OP_KEEP,
    SN_QUIET_FLAGS = SENNIT_OP_COUNTER_ONLY | SENNIT_OP_ERRORS_ONLY,
    SN_ANY_OP_FLAGS = SN_QUIET_FLAGS | SENNIT_OP_MARK,
    SN_LAYOUT_FLAGS = SENNIT_OP_VECTOR | SENNIT_OP_STRIDED,
    SN_ANY_SEND_FLAGS =
        SN_LAYOUT_FLAGS | SENNIT_OP_INJECT | SENNIT_OP_COPY | SENNIT_OP_ASSURED | SENNIT_OP_MORE,
    /* These apply wherever a vector does, and to batches. */
    SN_MEMORY_FLAGS = SENNIT_OP_CUDA | SENNIT_OP_DETECT_MEMORY,
    /* Not a flag of the ABI: says to sn_posting_begin that the call takes a level. */
    SN_TAKES_LEVEL = 1 << 30
};

struct sn_posting {
    struct sn_op op;
    struct sn_buffer buffer;
    uint64_t *id_out;
    /* Set only if the options are not simple. */
    struct sn_worker *worker;
    int64_t stride;
    uint64_t count;
    /* An injected vector is gathered here, since it must go in one frame whatever its pieces. */
    char flat[SN_MAX_INJECT];
};

int32_t sn_posting_read_options(struct sn_posting *posting, struct sn_worker *worker,
                                const sennit_op_options *options, uint32_t allowed);

/* Programs that were built for 1.0 keep their fast paths. */
SN_HOT_INLINE bool sn_options_have_known_size(const sennit_op_options *options)
{
    return SN_LIKELY(options->size == sizeof *options) ||
           options->size == offsetof(sennit_op_options, stride);
}

/*
 * The rule for the options that a fast path can take: no flag but these, no counter, level or
 * notification, and no queue unless it may have one. They may ask for the operation's id.
 */
SN_HOT_INLINE bool sn_options_are_simple(const sennit_op_options *options, uint32_t flags,
                                         bool may_have_queue)
{
    return SN_FAST_PATHS && sn_options_have_known_size(options) && !(options->flags & ~flags) &&
           (may_have_queue || !options->queue) && !options->counter && options->level == 0 &&
           options->notify_id == 0;
}

/* `allowed` are the flags that apply to the call, besides those that apply to all. */
SN_HOT_INLINE int32_t sn_posting_begin(struct sn_posting *posting, struct sn_worker *worker,
                                       enum sennit_kind kind, const sennit_op_options *options,
                                       uint32_t allowed, uint64_t token)
{
    posting->op.ending =
        (struct sn_ending){.queue = worker->queues.own, .token = token, .kind = kind};
    posting->op.level = posting->op.notify_id = 0;
    posting->op.immediate = posting->op.min_free = posting->op.id = 0;
    posting->buffer = sn_buffer_of(NULL, 0);
    posting->id_out = NULL;
    if (!options)
        return SENNIT_OK;
    if (!sn_options_are_simple(options, 0, false))
        return sn_posting_read_options(posting, worker, options, allowed);
    posting->id_out = options->operation;
    return SENNIT_OK;
}

int32_t sn_posting_read_odd_buffer(struct sn_posting *posting, const void *data, uint64_t size);

SN_HOT_INLINE int32_t sn_posting_set_buffer(struct sn_posting *posting, const void *data,
                                            uint64_t size)
{
    if (SN_UNLIKELY(!data || size > INT64_MAX || posting->op.ending.flags != 0))
        return sn_posting_read_odd_buffer(posting, data, size);
    posting->buffer = sn_buffer_of(data, size);
    return SENNIT_OK;
}

/* Returns `status`, the protocol's answer. */
SN_HOT_INLINE int32_t sn_posting_end(struct sn_posting *posting, struct sn_worker *worker,
                                     int32_t status)
{
    if (SN_UNLIKELY(status < 0))
        sn_buffer_free(&posting->buffer);
    if (SN_UNLIKELY(posting->id_out) && status >= 0)
        *posting->id_out = sn_ids_find(&worker->requests, posting->op.id) ? posting->op.id : 0;
    return status;
}

int32_t sn_read_am_label(struct sn_label *label, uint32_t id, const void *header,
                         uint64_t header_size);

/* The arguments are those of the public calls, with the first handle resolved. */
int32_t sn_post_message(struct sn_endpoint *to, const struct sn_label *label, const void *data,
                        uint64_t size, const sennit_op_options *options, uint64_t token);
int32_t sn_post_am(struct sn_endpoint *to, uint32_t id, const void *header, uint64_t header_size,
                   const void *data, uint64_t size, const sennit_op_options *options,
                   uint64_t token);
int32_t sn_post_tag_recv(struct sn_worker *worker, sennit_endpoint *from, uint64_t tag,
                         uint64_t mask, void *buffer, uint64_t size,
                         const sennit_op_options *options, uint64_t token);
int32_t sn_post_stream(struct sn_endpoint *ep, enum sennit_kind kind, const void *data,
                       uint64_t size, const sennit_op_options *options, uint64_t token);
int32_t sn_post_transfer(struct sn_key *key, enum sennit_kind kind, uint64_t offset,
                         const void *data, uint64_t size, const sennit_op_options *options,
                         uint64_t token);
int32_t sn_post_atomic(struct sn_key *key, uint64_t offset, struct sn_atomic_args args,
                       const sennit_op_options *options, uint64_t token);

#endif
