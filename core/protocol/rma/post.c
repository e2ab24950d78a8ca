/* Starts puts, gets and atomics, and chooses at each step which way they go. */
#include "protocol/rma/internal.h"

#include <stdlib.h>

/* Only a batch can be cancelled part way, and only while some of it has not been issued. */
static void cancel(struct sn_request *request)
{
    struct access *access = (struct access *)request;
    if (!access->list || bytes_left(access) == 0)
        return;
    access->status = SENNIT_ERR_PARTIAL;
    sn_endpoint_schedule(request->endpoint);
}

/* It steps aside only when it is first, so that it has passed any fence. */
static bool should_step_aside(const struct sn_request *request)
{
    return request->buffer.size > SN_LONG_TRANSFER &&
           (request->lane_id == SN_LANE_ONE_SIDED || request->lane_id == SN_LANE_UNAIDED);
}

static enum sn_step resume(struct sn_request *request)
{
    struct access *access = (struct access *)request;
    if (sn_ordered_is_called_off(request))
        return sn_access_finish(access, SENNIT_ERR_CANCELLED, 0);
    if (access->notifying)
        return sn_access_step_notify(access);
    if (access->read.address == 0 && should_step_aside(request))
        return sn_request_move(request, sn_lane_for(request->lane_id, request->buffer.size));
    if (access->rkey != 0 && sn_rdma_possible(request->endpoint))
        return sn_access_step_rdma(access);
    if (access->mapping && !access->unmapped) {
        if (!sn_mapping_settle(access->mapping))
            return SN_STEP_BLOCKED;
        if (access->mapping->segment.base)
            return sn_access_step_mapped(access);
        access->unmapped = true;
    }
    return access->read.address != 0 ? sn_access_step_reading(access)
                                     : sn_access_step_frames(access);
}

static const struct sn_request_ops ops = {.resume = resume,
                                          .abort = sn_access_abort,
                                          .cancel = cancel,
                                          .acked = sn_access_acked,
                                          .finished = sn_access_rdma_finished};

static struct access *create(struct sn_key *key, struct sn_op *op, const struct sn_buffer *buffer)
{
    struct access *access = sn_ordered_create(key->endpoint, &ops, op, buffer);
    if (!access)
        return NULL;
    access->ticket = key->packed.ticket;
    access->mapping = key->mapping;
    if (key->mapping)
        key->mapping->references++;
    access->transfer.immediate = op->immediate;
    access->transfer.notice = sn_notice_of(op);
    sn_access_count(key->endpoint, buffer->size);
    return access;
}

/*
 * Accesses that need no help from the target have a lane of their own, so that a busy target does
 * not hold them up.
 */
static void submit(struct access *access, struct sn_key *key)
{
    const struct sn_endpoint *ep = key->endpoint;
    sn_access_prepare_rdma(access, key);
    if (access->rkey != 0 &&
        !sn_rdma_reaches(&access->rdma, request_of(access), is_kind(access, SENNIT_KIND_GET)))
        access->rkey = 0;
    /* A region that can be mapped is not read: its mapping has come once any access has ended. */
    bool reachable = (access->rkey != 0 && sn_rdma_possible(ep)) ||
                     (!key->mapping && sn_access_prepare_reading(access, key));
    bool unaided = sn_key_direct(key) || (reachable && ep->rma->fences == 0);
    sn_request_submit(request_of(access), unaided ? SN_LANE_UNAIDED : SN_LANE_ONE_SIDED);
}

static int32_t inject_put(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer,
                          const struct sn_op *op)
{
    struct sn_endpoint *ep = key->endpoint;
    bool notify = op->ending.flags & SENNIT_OP_NOTIFY;
    if (ep->rma->fences > 0 || (key->mapping && !sn_mapping_settle(key->mapping)))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    char *region = sn_key_direct(key);
    if (region && !notify) {
        sn_buffer_read(buffer, 0, region + offset, buffer->size);
        sn_access_count(ep, buffer->size);
        return SENNIT_OK;
    }
    if (key->packed.rkey != 0 && !notify && sn_rdma_possible(ep))
        return sn_access_inject_rdma(key, offset, buffer);
    return sn_access_inject_frame(key, offset, buffer, op);
}

static uint32_t right_for(const struct sn_op *op)
{
    return op->ending.kind == SENNIT_KIND_GET ? SENNIT_RIGHT_READ : SENNIT_RIGHT_WRITE;
}

int32_t sn_access_transfer(struct sn_key *key, uint64_t offset, struct sn_buffer *buffer,
                           struct sn_op *op)
{
    int32_t status = sn_key_check(key, right_for(op), offset, buffer->size);
    if (status < 0)
        return status;
    if (op->ending.flags & SENNIT_OP_INJECT)
        return inject_put(key, offset, buffer, op);
    struct access *access = create(key, op, buffer);
    if (!access)
        return sn_fail_memory();
    access->remote.current = (struct sn_extent){offset, buffer->size};
    if (op->ending.kind != SENNIT_KIND_PUT || key->packed.rkey != 0 || key->mapping ||
        !sn_access_put_at_once(access))
        submit(access, key);
    return SENNIT_OK;
}

/* Checks and copies a batch in one pass, merging neighbours on each side separately. */
static int32_t split_batch(const struct sn_key *key, struct sn_buffer whole,
                           const sennit_extent *extents, uint64_t count, struct sn_buffer *local,
                           struct sn_extent **remote_end)
{
    struct sn_extent *last = NULL;
    for (uint64_t i = 0; i < count; i++) {
        sennit_extent extent = extents[i];
        bool fits_here = sn_fits(extent.local_offset, extent.length, whole.size);
        if (!fits_here || !sn_fits(extent.remote_offset, extent.length, key->packed.length) ||
            !sn_fits(local->size, extent.length, INT64_MAX))
            return SN_FAIL(SENNIT_ERR_OUT_OF_BOUNDS,
                           "Extent %" PRIu64 " of the batch is outside the %s's %" PRIu64 " bytes.",
                           i, fits_here ? "region" : "buffer",
                           fits_here ? key->packed.length : whole.size);
        if (extent.length == 0)
            continue;
        sn_buffer_add(local, whole.data + extent.local_offset, extent.length);
        if (last && last->offset + last->length == extent.remote_offset) {
            last->length += extent.length;
        } else {
            last = (*remote_end)++;
            *last = (struct sn_extent){extent.remote_offset, extent.length};
        }
    }
    return SENNIT_OK;
}

int32_t sn_access_batch(struct sn_key *key, const struct sn_buffer *whole,
                        const sennit_extent *extents, uint64_t count, struct sn_op *op)
{
    struct sn_buffer local;
    int32_t status = sn_key_check(key, right_for(op), 0, 0);
    if (status < 0 || (status = sn_buffer_start_within(&local, whole, count)) < 0)
        return status;
    struct sn_extent *list = malloc(sn_max(count, 1) * sizeof *list), *end = list;
    status = list ? split_batch(key, *whole, extents, count, &local, &end) : sn_fail_memory();
    struct access *access = status < 0 ? NULL : create(key, op, &local);
    if (!access) {
        free(list);
        sn_buffer_free(&local);
        return status < 0 ? status : sn_fail_memory();
    }
    access->list = list;
    access->remote = (struct sn_extents){.next = list, .end = end};
    submit(access, key);
    return SENNIT_OK;
}

int32_t sn_access_atomic(struct sn_key *key, uint64_t offset, const struct sn_atomic_args *args,
                         struct sn_op *op)
{
    uint32_t width = sn_atomic_width(args->code);
    int32_t status = sn_key_check(key, SENNIT_RIGHT_ATOMIC, offset, width);
    if (status < 0)
        return status;
    if ((offset + (key->packed.flags & SN_KEY_HALF_ALIGNED ? 4 : 0)) & (width - 1))
        return SN_FAIL(SENNIT_ERR_MISALIGNED,
                       "The word at offset %" PRIu64 " is not aligned to its %u bytes.", offset,
                       width);
    if ((key->packed.flags & SN_KEY_DEVICE_ATOMICS) && (offset | 7) >= key->packed.length)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "The device works on 64-bit words, and the region ends within this one.");
    if (sn_access_direct_atomic(key, offset, args, &op->ending))
        return SENNIT_OK;
    struct sn_buffer word = sn_buffer_of(NULL, width);
    struct access *access = create(key, op, &word);
    if (!access)
        return sn_fail_memory();
    access->atomic = *args;
    access->remote.current = (struct sn_extent){offset, width};
    submit(access, key);
    return SENNIT_OK;
}
