/* Puts, gets and atomics that the devices carry out, with no progress at the target. */
#include "protocol/access_state.h"
#include "protocol/stripe_native.h"

static bool is_same(struct sn_ticket a, struct sn_ticket b)
{
    return a.region == b.region && a.secret == b.secret;
}

/* Each refusal costs the link its queue pair, so from now on the target is asked. */
static void distrust(struct sn_peer *peer, struct sn_ticket ticket)
{
    SN_LIST_EACH (node, &peer->one_sided->keys) {
        struct sn_key *key = SN_CONTAINER(node, struct sn_key, member);
        if (is_same(key->packed.ticket, ticket))
            key->packed.rkey = 0;
    }
    SN_LIST_EACH (node, &peer->one_sided->outstanding) {
        struct access *access = SN_CONTAINER(node, struct access, ordered.outstanding);
        if (request_of(access)->ops->finished == sn_access_native_finished &&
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

/* A notification follows its bytes on the same link, once the device has vouched for them. */
static enum sn_step end_native(struct access *access, uint64_t value)
{
    if (access->mover.under_way > 0)
        return sn_access_await(access);
    return should_notify(access) ? sn_access_go_on_to_notify(access)
                                 : sn_access_finish(access, access->status, value);
}

void sn_access_native_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    access->mover.under_way--;
    if (status < 0 && access->status != status) {
        access->status = status;
        sn_endpoint_schedule(request->endpoint);
        if (status == SENNIT_ERR_BAD_KEY)
            distrust(peer_of(access), access->ticket);
    }
    if (access->issued_all)
        end_native(access, value);
}

static enum sn_step step_native_atomic(struct access *access)
{
    struct sn_remote remote = remote_at(access, access->remote.current.offset);
    struct sn_native atomic = {
        .code = access->atomic.code == SENNIT_ATOMIC_ADD ? SN_NATIVE_ADD : SN_NATIVE_COMPARE_SWAP,
        .address = remote.base,
        .key = remote.key,
        .origin = remote.origin,
        .operand = access->atomic.operand,
        .compare = access->atomic.compare};
    if (!sn_native_post(request_of(access), &atomic))
        return SN_STEP_BLOCKED;
    access->mover.under_way++;
    return sn_access_await(access);
}

enum sn_step sn_access_step_native(struct access *access)
{
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        return step_native_atomic(access);
    if (bytes_left(access) > 0) {
        struct sn_extents ahead = access->remote;
        struct sn_extent next = sn_extents_take(&ahead, bytes_left(access));
        struct sn_native part =
            sn_mover_describe(&access->mover, request_of(access),
                              is_kind(access, SENNIT_KIND_PUT) ? SN_NATIVE_WRITE : SN_NATIVE_READ,
                              access->transfer.issued, next.length, remote_at(access, next.offset));
        uint64_t size =
            sn_stripe_or_post(&access->mover, request_of(access), part,
                              (struct sn_transfer){access->ticket, request_of(access)->buffer.size,
                                                   bytes_left(access)});
        if (size == 0)
            return SN_STEP_BLOCKED;
        sn_extents_take(&access->remote, size);
        access->transfer.issued += size;
    }
    return bytes_left(access) > 0 ? SN_STEP_MORE : end_native(access, 0);
}

static void injected_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    (void)value;
    if (status == SENNIT_ERR_BAD_KEY)
        distrust(peer_of(access), access->ticket);
    sn_order_end_injected(&access->ordered, status);
}

/* The link copies the bytes. The request is only something for a flush to wait for. */
int32_t sn_access_inject_native(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer)
{
    static const struct sn_request_ops injected_ops = {.abort = sn_access_abort,
                                                       .finished = injected_finished};
    struct sn_endpoint *endpoint = &key->peer->endpoint;
    if (!sn_endpoint_lane_runs(endpoint, SN_LANE_MAPPED) ||
        !sn_list_empty(&endpoint->lanes[SN_LANE_MAPPED]))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    struct access *access = sn_ordered_create(key->peer, &injected_ops, NULL, NULL);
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
                              .origin = remote.origin};
    if (buffer->size == 0) {
        sn_access_finish(access, SENNIT_OK, 0);
    } else if (!sn_native_post(request_of(access), &write)) {
        sn_access_finish(access, SENNIT_ERR_AGAIN, 0);
        return sn_fail_status(SENNIT_ERR_AGAIN);
    }
    sn_access_count(endpoint, buffer->size);
    return SENNIT_OK;
}
