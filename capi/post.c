/* Many operations in one call. */
#include "operation.h"

static int32_t find_required(struct sn_worker *worker, const void *handle, enum sn_handle_kind kind,
                             void *object_pointer)
{
    return handle ? sn_find_sibling(worker, handle, kind, object_pointer)
                  : sn_refuse_sibling(0, kind);
}

static int32_t post_on_endpoint(struct sn_worker *worker, const sennit_op *op)
{
    struct sn_endpoint *ep = NULL;
    int32_t status = find_required(worker, op->endpoint, SN_HANDLE_ENDPOINT, &ep);
    if (status < 0)
        return status;
    if (op->kind == SENNIT_KIND_TAG_SEND)
        return sn_post_message(ep, &(struct sn_label){.type = SN_FRAME_TAG, .tag = op->tag},
                               op->data, op->size, op->options, op->token);
    if (op->kind == SENNIT_KIND_AM_SEND)
        return sn_post_am(ep, op->code, op->header, op->header_size, op->data, op->size,
                          op->options, op->token);
    return sn_post_stream(ep, op->kind, op->data, op->size, op->options, op->token);
}

static int32_t post_on_key(struct sn_worker *worker, const sennit_op *op)
{
    struct sn_key *key = NULL;
    int32_t status = find_required(worker, op->key, SN_HANDLE_KEY, &key);
    if (status < 0)
        return status;
    if (op->kind != SENNIT_KIND_ATOMIC)
        return sn_post_transfer(key, op->kind, op->offset, op->data, op->size, op->options,
                                op->token);
    struct sn_atomic_args args = {op->code, op->operand, op->compare, op->data};
    return sn_post_atomic(key, op->offset, args, op->options, op->token);
}

static int32_t post_one(struct sn_worker *worker, const void *given, uint32_t stride)
{
    sennit_op op;
    int32_t status = sn_read_struct(&op, sizeof op, given, stride);
    if (status < 0)
        return status;
    switch (op.kind) {
    case SENNIT_KIND_TAG_RECV:
        return sn_post_tag_recv(worker, op.endpoint, op.tag, op.mask, op.data, op.size, op.options,
                                op.token);
    case SENNIT_KIND_TAG_SEND:
    case SENNIT_KIND_AM_SEND:
    case SENNIT_KIND_STREAM_SEND:
    case SENNIT_KIND_STREAM_RECV:
        return post_on_endpoint(worker, &op);
    case SENNIT_KIND_PUT:
    case SENNIT_KIND_GET:
    case SENNIT_KIND_ATOMIC:
        return post_on_key(worker, &op);
    default:
        return SN_FAIL(SENNIT_ERR_INVALID, "Operations of kind %u cannot be posted in a batch.",
                       op.kind);
    }
}

static int32_t post_all(struct sn_worker *worker, const char *ops, uint32_t stride, uint32_t count)
{
    if (stride == 0 || stride % 8 != 0)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "The stride %u is not a multiple of 8: pass sizeof(sennit_op).", stride);
    if (count > 0 && !ops)
        return sn_require(ops, "ops");
    int32_t accepted = 0;
    for (; accepted < (int32_t)sn_min(count, INT32_MAX); accepted++) {
        int32_t status = post_one(worker, ops + (size_t)accepted * stride, stride);
        if (status < 0)
            return accepted > 0 ? accepted : status;
    }
    return accepted;
}

int32_t sennit_worker_post(sennit_worker *handle, const sennit_op *ops, uint32_t stride,
                           uint32_t count)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, post_all(worker, (const char *)ops, stride, count));
}
