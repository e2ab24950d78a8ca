/* Tagged receives and probes. */
#include "operation.h"

SN_HOT_INLINE int32_t find_source(const struct sn_worker *worker, sennit_endpoint *from,
                                  uint32_t flags, struct sn_pattern *pattern)
{
    struct sn_endpoint *ep = NULL;
    int32_t status = sn_find_sibling(worker, from, SN_HANDLE_ENDPOINT, &ep);
    pattern->source = sn_tag_source(ep, flags & SENNIT_OP_SECOND_SPACE);
    return status;
}

int32_t sn_post_tag_recv(struct sn_worker *worker, sennit_endpoint *from, uint64_t tag,
                         uint64_t mask, void *buffer, uint64_t size,
                         const sennit_op_options *options, uint64_t token)
{
    struct sn_pattern pattern = {tag, mask, 0};
    struct sn_posting posting;
    int32_t status = sn_posting_begin(
        &posting, worker, SENNIT_KIND_TAG_RECV, options,
        SN_LAYOUT_FLAGS | SENNIT_OP_SECOND_SPACE | SENNIT_OP_WHOLE | SN_RECV_SPECIAL, token);
    if (status >= 0 &&
        (status = find_source(worker, from, posting.op.ending.flags, &pattern)) >= 0 &&
        (status = sn_posting_set_buffer(&posting, buffer, size)) >= 0)
        status = sn_tag_post(worker, &pattern, &posting.buffer, &posting.op);
    return sn_posting_end(&posting, worker, status);
}

SN_HOT_INLINE bool is_simple(const void *buffer, uint64_t size, const sennit_op_options *options)
{
    return (!options || sn_options_are_simple(options, 0, false)) && buffer && size <= INT64_MAX;
}

SN_HOT_INLINE bool recv_fast(struct sn_worker *worker, uint64_t tag, uint64_t mask, void *buffer,
                             uint64_t size, const sennit_op_options *options, uint64_t token)
{
    return is_simple(buffer, size, options) &&
           sn_tag_post_fast(worker, tag, mask, buffer, size, token,
                            options ? options->operation : NULL);
}

SN_HOT_INLINE int32_t recv_routed(struct sn_worker *worker, sennit_endpoint *from, uint64_t tag,
                                  uint64_t mask, struct sn_buffer buffer,
                                  const sennit_op_options *options, uint64_t token)
{
    struct sn_pattern pattern = {tag, mask, 0};
    struct sn_op op;
    op.ending =
        (struct sn_ending){.token = token, .flags = options->flags, .kind = SENNIT_KIND_TAG_RECV};
    int32_t status = sn_find_sibling(worker, options->queue, SN_HANDLE_QUEUE, &op.ending.queue);
    if (status < 0 || (status = find_source(worker, from, options->flags, &pattern)) < 0)
        return status;
    assert(op.ending.queue);
    if (sn_tag_post_routed(worker, &pattern, buffer, &op) ||
        sn_tag_take_fast(worker, &pattern, buffer, op.ending))
        return SENNIT_OK;
    return sn_tag_post(worker, &pattern, &buffer, &op);
}

SN_HOT_INLINE bool take_fast(struct sn_worker *worker, uint64_t tag, uint64_t mask, void *buffer,
                             uint64_t size, const sennit_op_options *options, uint64_t token)
{
    struct sn_ending ending = {
        .queue = worker->queues.own, .token = token, .kind = SENNIT_KIND_TAG_RECV};
    if (!is_simple(buffer, size, options) ||
        !sn_tag_take_fast(worker, &(struct sn_pattern){tag, mask, 0}, sn_buffer_of(buffer, size),
                          ending))
        return false;
    if (options && options->operation)
        *options->operation = 0;
    return true;
}

SN_APART static int32_t tag_recv(sennit_worker *handle, sennit_endpoint *from, uint64_t tag,
                                 uint64_t mask, void *buffer, uint64_t size,
                                 const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (SN_UNLIKELY(!worker))
        return sn_bad_handle();
    int32_t status = SENNIT_OK;
    if (options && sn_options_are_simple(options, SN_LAYER_FLAGS, true) && options->queue &&
        !options->operation && buffer && size <= INT64_MAX)
        status = recv_routed(worker, from, tag, mask, sn_buffer_of(buffer, size), options, token);
    else if (from || !(recv_fast(worker, tag, mask, buffer, size, options, token) ||
                       take_fast(worker, tag, mask, buffer, size, options, token)))
        status = sn_post_tag_recv(worker, from, tag, mask, buffer, size, options, token);
    return sn_leave(handle, worker, status);
}

SN_APART static int32_t recv_after_stream(sennit_worker *handle, struct sn_worker *worker,
                                          uint64_t tag, uint64_t mask, void *buffer, uint64_t size,
                                          const sennit_op_options *options, uint64_t token)
{
    struct sn_link *link = worker->host.streaming_link;
    worker->host.streaming_link = NULL;
    if (sn_worker_is_brisk(worker))
        link->ops->keep_distance(link);
    if (recv_fast(worker, tag, mask, buffer, size, options, token))
        return SENNIT_OK;
    return tag_recv(handle, NULL, tag, mask, buffer, size, options, token);
}

/*
 * In a loop that receives one message at a time, the next is waiting where the last one was. Before
 * each full progress the receive is posted all the same, so that other links have their turn.
 */
SN_HOT_INLINE bool take_streamed(struct sn_worker *worker, uint64_t tag, uint64_t mask,
                                 void *buffer, uint64_t size, const sennit_op_options *options,
                                 uint64_t token)
{
    if (SN_UNLIKELY(!sn_worker_is_brisk(worker)) ||
        SN_UNLIKELY(sn_worker_progress_is_due(worker)) ||
        SN_UNLIKELY(!is_simple(buffer, size, options)) ||
        SN_UNLIKELY(!sn_tag_take_streamed(worker, tag, mask, buffer, size, token)))
        return false;
    if (options && options->operation)
        *options->operation = 0;
    return true;
}

SN_HOT_INLINE int32_t recv_from_any(sennit_worker *handle, struct sn_worker *worker, uint64_t tag,
                                    uint64_t mask, void *buffer, uint64_t size,
                                    const sennit_op_options *options, uint64_t token)
{
    if (worker->host.streaming_link)
        return take_streamed(worker, tag, mask, buffer, size, options, token)
                   ? SENNIT_OK
                   : recv_after_stream(handle, worker, tag, mask, buffer, size, options, token);
    if (SN_LIKELY(recv_fast(worker, tag, mask, buffer, size, options, token)))
        return SENNIT_OK;
    return tag_recv(handle, NULL, tag, mask, buffer, size, options, token);
}

SN_APART static int32_t recv_with_options(sennit_worker *handle, struct sn_worker *worker,
                                          uint64_t tag, uint64_t mask, void *buffer, uint64_t size,
                                          const sennit_op_options *options, uint64_t token)
{
    return recv_from_any(handle, worker, tag, mask, buffer, size, options, token);
}

/* The simplest cases make no call. */
int32_t sennit_tag_recv(sennit_worker *handle, sennit_endpoint *from, uint64_t tag, uint64_t mask,
                        void *buffer, uint64_t size, const sennit_op_options *options,
                        uint64_t token)
{
    struct sn_worker *worker = sn_enter_unshared(handle, SN_HANDLE_WORKER);
    if (SN_UNLIKELY(!SN_FAST_PATHS || !worker || from))
        return tag_recv(handle, from, tag, mask, buffer, size, options, token);
    if (SN_UNLIKELY(options))
        return recv_with_options(handle, worker, tag, mask, buffer, size, options, token);
    return recv_from_any(handle, worker, tag, mask, buffer, size, NULL, token);
}

int32_t sennit_tag_abandon(sennit_worker *handle, uint64_t operation)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, sn_tag_abandon(worker, operation));
}

static int32_t probe(struct sn_worker *worker, sennit_endpoint *from, struct sn_pattern pattern,
                     uint32_t flags, sennit_completion *out, uint32_t stride)
{
    sennit_completion found = {0};
    uint32_t action = flags & ~(uint32_t)SENNIT_OP_SECOND_SPACE;
    int32_t status = sn_check_completions(out, stride);
    if (status < 0 || (status = sn_check_flags(flags, SN_KNOWN_OP_FLAGS)) < 0)
        return status;
    if (action != 0 && action != SENNIT_OP_CLAIM && action != SENNIT_OP_DISCARD)
        return SN_FAIL(SENNIT_ERR_INVALID, "A probe takes only SENNIT_OP_SECOND_SPACE, and one of "
                                           "SENNIT_OP_CLAIM and SENNIT_OP_DISCARD.");
    if (action == SENNIT_OP_CLAIM && !sn_stride_has_message(stride))
        return SN_FAIL(SENNIT_ERR_INVALID, "A claim needs a stride that includes `message`.");
    sn_worker_progress(worker);
    if ((status = find_source(worker, from, flags, &pattern)) < 0)
        return status;
    if (!sn_tag_probe(worker, &pattern, action, &found))
        return 0;
    sn_completion_copy_out(out, &found, stride);
    return 1;
}

int32_t sennit_tag_probe(sennit_worker *handle, sennit_endpoint *from, uint64_t tag, uint64_t mask,
                         uint32_t flags, sennit_completion *out, uint32_t stride)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker,
                    probe(worker, from, (struct sn_pattern){tag, mask, 0}, flags, out, stride));
}
