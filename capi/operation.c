#include "operation.h"

#include "protocol/gpu/gpu.h"

static int32_t check_combination(uint32_t flags)
{
    static const struct {
        uint32_t one, others;
    } clashes[] = {
        {SENNIT_OP_RENDEZVOUS, SENNIT_OP_EAGER | SENNIT_OP_INJECT},
        {SENNIT_OP_INJECT, SENNIT_OP_COPY | SENNIT_OP_ASSURED},
        {SENNIT_OP_COUNTER_ONLY, SENNIT_OP_ERRORS_ONLY},
        {SENNIT_OP_ALLOCATE, SN_LAYOUT_FLAGS | SENNIT_OP_CLAIM | SENNIT_OP_MULTI | SN_QUIET_FLAGS},
        {SENNIT_OP_CLAIM, SN_LAYOUT_FLAGS | SENNIT_OP_MULTI | SN_QUIET_FLAGS},
        {SENNIT_OP_MULTI, SN_LAYOUT_FLAGS},
        {SENNIT_OP_STRIDED, SENNIT_OP_VECTOR},
        {SENNIT_OP_WHOLE, SENNIT_OP_MULTI | SN_MEMORY_FLAGS | SN_QUIET_FLAGS},
        {SENNIT_OP_KEEP, SENNIT_OP_ALLOCATE},
        {SENNIT_OP_CUDA, SENNIT_OP_DETECT_MEMORY | SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM},
    };
    for (size_t i = 0; (flags & (flags - 1)) != 0 && i < SN_COUNT(clashes); i++) {
        if ((flags & clashes[i].one) && (flags & clashes[i].others))
            return SN_FAIL(SENNIT_ERR_INVALID, "The flag 0x%x cannot go with 0x%x.", clashes[i].one,
                           flags & clashes[i].others);
    }
    return SENNIT_OK;
}

static int32_t check_options(const sennit_op_options *options, uint32_t allowed)
{
    if (allowed & SENNIT_OP_VECTOR)
        allowed |= SN_MEMORY_FLAGS;
    uint32_t flags = options->flags, stray = flags & ~(allowed | SN_ANY_OP_FLAGS);
    if (flags & ~(uint32_t)SN_KNOWN_OP_FLAGS)
        return sn_check_flags(flags, SN_KNOWN_OP_FLAGS);
    if (stray)
        return SN_FAIL(SENNIT_ERR_INVALID, "The flags 0x%x do not apply to this call.", stray);
    if (options->level > (allowed & SN_TAKES_LEVEL ? SENNIT_LEVEL_MATCHED : 0))
        return SN_FAIL(SENNIT_ERR_INVALID, "The level %u does not apply to this call.",
                       options->level);
    if (options->notify_id > UINT16_MAX)
        return SN_FAIL(SENNIT_ERR_INVALID, "The notify_id %u is past 65535.", options->notify_id);
    if ((flags & SENNIT_OP_NOTIFY_SIZE) && options->min_free >> (64 - SN_NOTICE_ID_BITS))
        return SN_FAIL(SENNIT_ERR_INVALID, "A notification's size must be below 2^48.");
    if ((flags & SN_QUIET_FLAGS) && !options->counter)
        return SN_FAIL(SENNIT_ERR_INVALID, "An operation that may make no entry needs a counter.");
    if ((flags & SENNIT_OP_IF_NO_ERRORS) && !options->counter)
        return SN_FAIL(SENNIT_ERR_INVALID, "SENNIT_OP_IF_NO_ERRORS needs a counter.");
    if ((flags & SENNIT_OP_INJECT) && (options->queue || options->counter || options->level != 0))
        return SN_FAIL(SENNIT_ERR_INVALID, "An inject takes no queue, counter or level.");
    return check_combination(flags);
}

int32_t sn_posting_read_options(struct sn_posting *posting, struct sn_worker *worker,
                                const sennit_op_options *given, uint32_t allowed)
{
    struct sn_ending *ending = &posting->op.ending;
    sennit_op_options options;
    struct sn_queue *queue = NULL;
    int32_t status = SENNIT_OK;
    if (given->size == sizeof options)
        options = *given;
    else
        status = sn_read_options(&options, sizeof options, given);
    if (status < 0 || (status = check_options(&options, allowed)) < 0 ||
        (status = sn_find_sibling(worker, options.queue, SN_HANDLE_QUEUE, &queue)) < 0 ||
        (status = sn_find_sibling(worker, options.counter, SN_HANDLE_COUNTER, &ending->counter)) <
            0)
        return status;

    if ((options.flags & (SENNIT_OP_INJECT | SENNIT_OP_COUNTER_ONLY)) &&
        !(options.flags & SENNIT_OP_MULTI))
        ending->queue = NULL;
    else if (queue)
        ending->queue = queue;
    ending->flags = options.flags;
    if (options.flags & SENNIT_OP_ASSURED)
        ending->flags |= allowed & SENNIT_OP_COPY;
    posting->op.level = options.level;
    posting->op.notify_id = options.notify_id;
    posting->op.immediate = options.immediate;
    posting->op.min_free = options.min_free;
    posting->id_out = options.operation;
    posting->worker = worker;
    posting->stride = options.stride;
    posting->count = options.count;
    return SENNIT_OK;
}

static int32_t copy_small(struct sn_posting *posting)
{
    uint64_t size = posting->buffer.size;
    if (size > SN_MAX_INJECT)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE,
                       "An inject or a copy of %" PRIu64 " bytes is past max_inject, %u.", size,
                       SN_MAX_INJECT);
    if (posting->op.ending.flags & SENNIT_OP_COPY)
        return sn_buffer_own(&posting->buffer);
    if (!posting->buffer.scatter)
        return SENNIT_OK;
    sn_buffer_read(&posting->buffer, 0, posting->flat, size);
    int32_t status = sn_buffer_settle(&posting->buffer, SENNIT_OK);
    sn_buffer_free(&posting->buffer);
    posting->buffer = sn_buffer_of(posting->flat, size);
    return status;
}

static bool is_filled(enum sennit_kind kind)
{
    return kind == SENNIT_KIND_TAG_RECV || kind == SENNIT_KIND_MESSAGE_RECV ||
           kind == SENNIT_KIND_STREAM_RECV || kind == SENNIT_KIND_GET;
}

static int32_t read_strided(struct sn_posting *posting, const void *data, uint64_t size)
{
    const struct sn_strided layout = {(char *)data, size, posting->stride, posting->count};
    uint32_t flags = posting->op.ending.flags;
    struct sn_stager *stager = NULL;
    struct iovec span;
    int32_t status = sn_strided_check(&layout, is_filled(posting->op.ending.kind), &span);
    if (status >= 0 && (flags & SN_MEMORY_FLAGS))
        status = sn_staging_find_for(posting->worker, flags, &span, span.iov_len > 0, &stager);
    return status < 0 ? status : sn_buffer_from_strided(&posting->buffer, &layout, stager);
}

int32_t sn_posting_read_odd_buffer(struct sn_posting *posting, const void *data, uint64_t size)
{
    uint32_t flags = posting->op.ending.flags;
    if (flags & (SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM)) {
        posting->buffer = sn_buffer_of(NULL, size);
        return data ? SN_FAIL(SENNIT_ERR_INVALID,
                              "A claim or a library-owned receive takes no buffer.")
                    : SENNIT_OK;
    }
    if (!data && (size > 0 || (flags & SENNIT_OP_MULTI)))
        return SN_FAIL(SENNIT_ERR_INVALID, "The buffer is NULL.");
    if (size > INT64_MAX)
        return SN_FAIL(SENNIT_ERR_INVALID, "No buffer has the size %" PRIu64 ".", size);
    posting->buffer = sn_buffer_of(data, size);
    int32_t status = SENNIT_OK;
    if (flags & SENNIT_OP_STRIDED)
        status = read_strided(posting, data, size);
    else if (flags & SN_MEMORY_FLAGS)
        status = sn_staging_make_buffer(posting->worker, flags, data, size, &posting->buffer);
    else if (flags & SENNIT_OP_VECTOR)
        status = sn_buffer_from_vector(&posting->buffer, data, size);
    return status >= 0 && (flags & (SENNIT_OP_INJECT | SENNIT_OP_COPY)) ? copy_small(posting)
                                                                        : status;
}
