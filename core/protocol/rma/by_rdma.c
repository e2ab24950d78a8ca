/* Puts, gets and atomics that the devices carry out, with no progress at the target. */
#include "protocol/rma/internal.h"

static bool is_same(struct sn_ticket a, struct sn_ticket b)
{
    return a.region == b.region && a.secret == b.secret;
}

/*
 * The device has refused this key. Each such refusal breaks the queue pair, so later accesses with
 * the key go by frames.
 */
static void distrust(struct sn_endpoint *ep, struct sn_ticket ticket)
{
    SN_LIST_EACH (node, &ep->rma->keys) {
        struct sn_key *key = SN_CONTAINER(node, struct sn_key, member);
        if (is_same(key->packed.ticket, ticket))
            key->packed.rkey = 0;
    }
    SN_LIST_EACH (node, &ep->rma->outstanding) {
        struct access *access = SN_CONTAINER(node, struct access, ordered.outstanding);
        if (request_of(access)->ops->finished == sn_access_rdma_finished &&
            !request_of(access)->started && is_same(access->ticket, ticket))
            access->rkey = 0;
    }
}

static struct sn_remote remote_at(const struct access *access, uint64_t offset)
{
    struct sn_remote remote = sn_remote_of(access->rkey, sn_ticket_salt(access->ticket));
    remote.base += offset;
    return remote;
}

/* A notification may be sent only once the device has finished every part. */
static enum sn_step end_if_done(struct access *access, uint64_t value)
{
    return access->rdma.under_way > 0 ? sn_access_await(access) : sn_access_conclude(access, value);
}

void sn_access_rdma_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    access->rdma.under_way--;
    if (status < 0 && access->status != status) {
        access->status = status;
        sn_endpoint_schedule(request->endpoint);
        if (status == SENNIT_ERR_BAD_KEY)
            distrust(endpoint_of(access), access->ticket);
    }
    if (access->issued_all)
        end_if_done(access, value);
}

static enum sn_step step_atomic(struct access *access)
{
    struct sn_remote remote = remote_at(access, access->remote.current.offset);
    struct sn_native atomic = {
        .code = access->atomic.code == SENNIT_ATOMIC_ADD ? SN_NATIVE_ADD : SN_NATIVE_COMPARE_SWAP,
        .address = remote.base,
        .key = remote.key,
        .origin = remote.origin,
        .operand = access->atomic.operand,
        .compare = access->atomic.compare};
    if (!sn_rdma_post(request_of(access), &atomic))
        return SN_STEP_BLOCKED;
    access->rdma.under_way++;
    return sn_access_await(access);
}

enum sn_step sn_access_step_rdma(struct access *access)
{
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        return step_atomic(access);
    if (bytes_left(access) > 0) {
        struct sn_extents ahead = access->remote;
        struct sn_extent next = sn_extents_take(&ahead, bytes_left(access));
        struct sn_rdma_part part = {
            is_kind(access, SENNIT_KIND_PUT) ? SN_NATIVE_WRITE : SN_NATIVE_READ,
            access->transfer.issued, next.length, remote_at(access, next.offset)};
        struct sn_transfer transfer = {access->ticket, request_of(access)->buffer.size,
                                       bytes_left(access)};
        uint64_t size = sn_rdma_move(&access->rdma, request_of(access), part, transfer);
        if (size == 0)
            return SN_STEP_BLOCKED;
        sn_extents_take(&access->remote, size);
        access->transfer.issued += size;
    }
    return bytes_left(access) > 0 ? SN_STEP_MORE : end_if_done(access, 0);
}

static void injected_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    (void)value;
    if (status == SENNIT_ERR_BAD_KEY)
        distrust(endpoint_of(access), access->ticket);
    sn_order_end_injected(&access->ordered, status);
}

/* The link copies the bytes. The request is only something for a flush to wait for. */
int32_t sn_access_inject_rdma(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer)
{
    static const struct sn_request_ops injected_ops = {.abort = sn_access_abort,
                                                       .finished = injected_finished};
    struct sn_endpoint *ep = key->endpoint;
    if (!sn_endpoint_lane_runs(ep, SN_LANE_UNAIDED) || !sn_list_empty(&ep->lanes[SN_LANE_UNAIDED]))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    struct access *access = sn_ordered_create(key->endpoint, &injected_ops, NULL, NULL);
    if (!access)
        return sn_fail_memory();
    access->ticket = key->packed.ticket;
    access->rkey = key->packed.rkey;
    struct sn_remote remote = remote_at(access, offset);
    struct sn_native write = {.code = SN_NATIVE_WRITE,
                              .size = (uint32_t)buffer->size,
                              .local = buffer->data,
                              .address = remote.base,
                              .key = remote.key,
                              .origin = remote.origin,
                              .name = &access->ticket};
    if (buffer->size == 0) {
        sn_access_finish(access, SENNIT_OK, 0);
    } else if (!sn_rdma_post(request_of(access), &write)) {
        sn_access_finish(access, SENNIT_ERR_AGAIN, 0);
        return sn_fail_status(SENNIT_ERR_AGAIN);
    }
    sn_access_count(ep, buffer->size);
    return SENNIT_OK;
}
