/* Puts, gets, atomics, and their order. */
#include "operation.h"

int32_t sn_post_transfer(struct sn_key *key, enum sennit_kind kind, uint64_t offset,
                         const void *data, uint64_t size, const sennit_op_options *options,
                         uint64_t token)
{
    struct sn_posting posting;
    uint32_t allowed =
        SN_ACCESS_FLAGS | (kind == SENNIT_KIND_PUT ? SN_ANY_SEND_FLAGS : SN_LAYOUT_FLAGS);
    int32_t status =
        sn_posting_begin(&posting, key->endpoint->worker, kind, options, allowed, token);
    if (status >= 0 && (status = sn_posting_set_buffer(&posting, data, size)) >= 0 &&
        (posting.buffer.scatter || !sn_access_direct(key, offset, posting.buffer.data,
                                                     posting.buffer.size, &posting.op.ending)))
        status = sn_access_transfer(key, offset, &posting.buffer, &posting.op);
    return sn_posting_end(&posting, key->endpoint->worker, status);
}

SN_HOT_INLINE int32_t transfer(sennit_key *handle, enum sennit_kind kind, uint64_t offset,
                               void *data, uint64_t size, const sennit_op_options *options,
                               uint64_t token)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    if (SN_UNLIKELY(!key))
        return sn_bad_handle();
    struct sn_worker *worker = key->endpoint->worker;
    struct sn_ending simple = {.queue = key->queue, .token = token, .kind = kind};
    int32_t status = SENNIT_OK;
    if (options || !data || !sn_access_direct(key, offset, data, size, &simple))
        status = sn_post_transfer(key, kind, offset, data, size, options, token);
    return sn_leave(handle, worker, status);
}

int32_t sennit_put(sennit_key *key, uint64_t offset, const void *data, uint64_t size,
                   const sennit_op_options *options, uint64_t token)
{
    return transfer(key, SENNIT_KIND_PUT, offset, (void *)data, size, options, token);
}

int32_t sennit_get(sennit_key *key, uint64_t offset, void *buffer, uint64_t size,
                   const sennit_op_options *options, uint64_t token)
{
    return transfer(key, SENNIT_KIND_GET, offset, buffer, size, options, token);
}

static int32_t batch(sennit_key *handle, enum sennit_kind kind, void *data, uint64_t size,
                     const sennit_extent *extents, uint64_t count, const sennit_op_options *options,
                     uint64_t token)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    struct sn_posting posting;
    if (!key)
        return sn_bad_handle();
    int32_t status = sn_posting_begin(&posting, key->endpoint->worker, kind, options,
                                      SENNIT_OP_NOTIFY | SN_MEMORY_FLAGS, token);
    if (status >= 0 && count > 0)
        status = sn_require(extents, "extents");
    if (status >= 0 && (status = sn_posting_set_buffer(&posting, data, size)) >= 0)
        status = sn_access_batch(key, &posting.buffer, extents, count, &posting.op);
    sn_buffer_free(&posting.buffer);
    return sn_leave(handle, key->endpoint->worker,
                    sn_posting_end(&posting, key->endpoint->worker, status));
}

int32_t sennit_put_batch(sennit_key *key, const void *data, uint64_t size,
                         const sennit_extent *extents, uint64_t count,
                         const sennit_op_options *options, uint64_t token)
{
    return batch(key, SENNIT_KIND_PUT, (void *)data, size, extents, count, options, token);
}

int32_t sennit_get_batch(sennit_key *key, void *buffer, uint64_t size, const sennit_extent *extents,
                         uint64_t count, const sennit_op_options *options, uint64_t token)
{
    return batch(key, SENNIT_KIND_GET, buffer, size, extents, count, options, token);
}

int32_t sn_post_atomic(struct sn_key *key, uint64_t offset, struct sn_atomic_args args,
                       const sennit_op_options *options, uint64_t token)
{
    struct sn_posting posting;
    if (SN_UNLIKELY(!sn_atomic_known(args.code)))
        return SN_FAIL(SENNIT_ERR_INVALID, "0x%x is not the code of an atomic.", args.code);
    int32_t status =
        sn_posting_begin(&posting, key->endpoint->worker, SENNIT_KIND_ATOMIC, options, 0, token);
    if (status >= 0)
        status = sn_access_atomic(key, offset, &args, &posting.op);
    return sn_posting_end(&posting, key->endpoint->worker, status);
}

SN_APART static int32_t atomic(sennit_key *handle, uint64_t offset, uint32_t code, uint64_t operand,
                               uint64_t compare, void *result, const sennit_op_options *options,
                               uint64_t token)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    if (SN_UNLIKELY(!key))
        return sn_bad_handle();
    struct sn_worker *worker = key->endpoint->worker;
    const struct sn_atomic_args args = {code, operand, compare, result};
    const struct sn_ending simple = {
        .queue = key->queue, .token = token, .kind = SENNIT_KIND_ATOMIC};
    int32_t status = SENNIT_OK;
    if (options || !sn_access_direct_atomic(key, offset, &args, &simple))
        status = sn_post_atomic(key, offset, args, options, token);
    return sn_leave(handle, worker, status);
}

/* A simple fetch-and-add is apart from the rest, whose stack frame would cost as much again. */
int32_t sennit_atomic(sennit_key *handle, uint64_t offset, uint32_t code, uint64_t operand,
                      uint64_t compare, void *result, const sennit_op_options *options,
                      uint64_t token)
{
    struct sn_key *key = sn_enter_unshared(handle, SN_HANDLE_KEY);
    if (SN_LIKELY(key && !options && code == SENNIT_ATOMIC_ADD && key->queue->spare > 0)) {
        const struct sn_atomic_args args = {SENNIT_ATOMIC_ADD, operand, 0, result};
        const struct sn_ending simple = {
            .queue = key->queue, .token = token, .kind = SENNIT_KIND_ATOMIC};
        if (sn_access_direct_atomic(key, offset, &args, &simple))
            return SENNIT_OK;
    }
    return atomic(handle, offset, code, operand, compare, result, options, token);
}

int32_t sennit_endpoint_fence(sennit_endpoint *handle)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    return sn_leave(handle, ep->worker, sn_order_fence(ep));
}

int32_t sennit_endpoint_order(sennit_endpoint *handle, uint32_t order)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    bool known = order >= SENNIT_ORDER_MESSAGES && order <= SENNIT_ORDER_ALL;
    return sn_leave(handle, ep->worker,
                    known ? sn_barrier_post(ep, order)
                          : SN_FAIL(SENNIT_ERR_INVALID, "%u is not a SENNIT_ORDER_.", order));
}

static int32_t flush_all(struct sn_worker *worker, struct sn_op *op)
{
    if (op->ending.flags & SENNIT_OP_CANCEL_UNSENT) {
        SN_LIST_EACH (node, &worker->endpoints.all)
            sn_order_cancel_unsent(SN_CONTAINER(node, struct sn_endpoint, member));
    }
    return sn_order_flush_all(worker, op);
}

/* Without a peer, flushes the whole worker. */
static int32_t flush(struct sn_worker *worker, struct sn_endpoint *ep,
                     const sennit_op_options *options, uint64_t token)
{
    struct sn_posting posting;
    int32_t status = sn_posting_begin(&posting, worker, SENNIT_KIND_FLUSH, options,
                                      SENNIT_OP_CANCEL_UNSENT, token);
    if (status >= 0)
        status = ep ? sn_order_flush(ep, &posting.op) : flush_all(worker, &posting.op);
    return sn_posting_end(&posting, worker, status);
}

int32_t sennit_endpoint_flush(sennit_endpoint *handle, const sennit_op_options *options,
                              uint64_t token)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    return sn_leave(handle, ep->worker, flush(ep->worker, ep, options, token));
}

int32_t sennit_worker_flush(sennit_worker *handle, const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, flush(worker, NULL, options, token));
}
