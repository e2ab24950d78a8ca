/*
 * Puts, gets and atomics that the devices carry out, with no progress at the target. A device has
 * only 64-bit add and compare-and-swap, so any other atomic repeats the second until it holds.
 */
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
            key->packed.rkey = key->packed.atomic_rkey = 0;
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

static bool is_one_step(uint32_t code)
{
    return code == SENNIT_ATOMIC_ADD || code == SENNIT_ATOMIC_COMPARE_SWAP;
}

/* A read of host memory says nothing of writes that are on their way to a GPU. */
static bool needs_read_back(const struct sn_key *key)
{
    return (key->packed.flags & SN_KEY_ON_GPU) && (key->packed.rights & SENNIT_RIGHT_READ);
}

/* An atomic that a device has lost cannot go again, so with failover it takes a frame if it may. */
void sn_access_prepare_rdma(struct access *access, const struct sn_key *key)
{
    const struct sn_memory_domain *md = key->endpoint->worker->context->regions.md;
    if (!is_kind(access, SENNIT_KIND_ATOMIC) || (key->packed.flags & SN_KEY_DEVICE_ATOMICS))
        access->rkey = key->packed.rkey;
    else if (md && md->has_atomics && is_one_step(access->atomic.code) &&
             !sn_paths_can_fail_over(key->endpoint))
        access->rkey = key->packed.atomic_rkey;
    access->reads_back = is_kind(access, SENNIT_KIND_PUT) && needs_read_back(key) &&
                         request_of(access)->buffer.size > 0;
}

/* For a put whose bytes have all been posted. Returns false if the link has no room. */
static bool read_back(struct access *access)
{
    if (!access->reads_back || access->status != SENNIT_OK)
        return true;
    struct sn_native read = sn_rdma_read_of_byte(
        (char *)&access->found, remote_at(access, access->remote.current.offset - 1));
    if (!sn_rdma_post(request_of(access), &read))
        return false;
    access->rdma.under_way++;
    access->reads_back = false;
    return true;
}

/* ---- Atomics ---- */

/* Applies the atomic to a copy of the 64-bit word that holds it, and returns what it found. */
static uint64_t apply_to_copy(const struct access *access, uint64_t *word)
{
    const struct sn_atomic_args *args = &access->atomic;
    return sn_atomic_apply_to_copy(word, access->remote.current.offset, args->code, args->operand,
                                   args->compare);
}

/* Two devices are not atomic against each other, so on another path the target's worker helps. */
static enum sn_step step_atomic(struct access *access)
{
    if (sn_paths_first_is_down(endpoint_of(access))) {
        access->rkey = 0;
        return SN_STEP_MORE;
    }
    struct sn_remote remote = remote_at(access, access->remote.current.offset & ~UINT64_C(7));
    struct sn_native atomic = {
        .code = access->atomic.code == SENNIT_ATOMIC_ADD ? SN_NATIVE_ADD : SN_NATIVE_COMPARE_SWAP,
        .address = remote.base,
        .key = remote.key,
        .origin = remote.origin,
        .operand = access->atomic.operand,
        .compare = access->atomic.compare};
    if (!is_one_step(access->atomic.code)) {
        atomic.operand = atomic.compare = access->found;
        apply_to_copy(access, &atomic.operand);
    }
    if (!sn_rdma_post(request_of(access), &atomic))
        return SN_STEP_BLOCKED;
    access->rdma.under_way++;
    return sn_access_await(access);
}

/* It is over if the word was as expected, or if the atomic would leave it as it is. */
static void take_swap(struct access *access, uint64_t found)
{
    uint64_t changed = found, result = apply_to_copy(access, &changed);
    if (found == access->found || changed == found) {
        sn_access_conclude(access, result);
        return;
    }
    access->found = found;
    access->issued_all = false;
    sn_request_enqueue(request_of(access), SN_LANE_UNAIDED);
}

/* ---- Steps and completions ---- */

/* A notification may be sent only once the device has finished every part. */
static enum sn_step end_if_done(struct access *access, uint64_t value)
{
    return access->rdma.under_way > 0 ? sn_access_await(access) : sn_access_conclude(access, value);
}

static void note_finished(struct access *access, int32_t status)
{
    access->rdma.under_way--;
    if (status >= 0 || access->status == status)
        return;
    access->status = status;
    sn_endpoint_schedule(endpoint_of(access));
    if (status == SENNIT_ERR_BAD_KEY)
        distrust(endpoint_of(access), access->ticket);
}

void sn_access_rdma_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    note_finished(access, status);
    if (status >= 0 && is_kind(access, SENNIT_KIND_ATOMIC) && !is_one_step(access->atomic.code))
        take_swap(access, value);
    else if (access->issued_all)
        end_if_done(access, value);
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
        endpoint_of(access)->rma->writes += part.code == SN_NATIVE_WRITE;
        sn_extents_take(&access->remote, size);
        access->transfer.issued += size;
    }
    if (bytes_left(access) > 0)
        return SN_STEP_MORE;
    return read_back(access) ? end_if_done(access, 0) : SN_STEP_BLOCKED;
}

/* ---- Injected puts ---- */

static void end_injected_if_done(struct access *access)
{
    if (access->issued_all && access->rdma.under_way == 0)
        sn_order_end_injected(&access->ordered, access->status);
}

static void injected_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    (void)value;
    note_finished((struct access *)request, status);
    end_injected_if_done((struct access *)request);
}

static enum sn_step resume_injected(struct sn_request *request)
{
    struct access *access = (struct access *)request;
    if (!read_back(access))
        return SN_STEP_BLOCKED;
    sn_access_await(access);
    end_injected_if_done(access);
    return SN_STEP_DONE;
}

/* The link copies the bytes. The request is only something for a flush to wait for. */
int32_t sn_access_inject_rdma(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer)
{
    static const struct sn_request_ops injected_ops = {
        .resume = resume_injected, .abort = sn_access_abort, .finished = injected_finished};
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
    } else {
        ep->rma->writes++;
        access->rdma.under_way = 1;
        access->remote.current.offset = offset + buffer->size;
        access->reads_back = needs_read_back(key);
        access->issued_all = !access->reads_back;
        if (access->reads_back)
            sn_request_submit(request_of(access), SN_LANE_UNAIDED);
    }
    sn_access_count(ep, buffer->size);
    return SENNIT_OK;
}
