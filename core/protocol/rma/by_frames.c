/*
 * Puts, gets and atomics that travel as PUT, GET and ATOMIC frames, for target.c to serve. A put
 * ends only when the target has answered, because a revoked key must fail that very operation.
 */
#include "protocol/rma/internal.h"

#include "protocol/flow/flow.h"

/* A get asks for its bytes in parts, a few at a time, so that a cancel can stop it. */
enum {
    GET_PART = 4 * SN_MIB,
    GET_PARTS_IN_FLIGHT = 8
};

static void note_frame_to_ack(struct access *access)
{
    request_of(access)->started = true;
    access->unanswered++;
    endpoint_of(access)->rma->unanswered++;
}

/* An access that waits for an ack may be in any of these lanes. */
void sn_access_count_ack(struct sn_endpoint *ep)
{
    ep->rma->unanswered--;
    for (enum sn_lane lane = SN_LANE_ONE_SIDED; lane < SN_LANE_WATCHED; lane++) {
        if (!sn_list_empty(&ep->lanes[lane]))
            sn_endpoint_schedule(ep);
    }
}

void sn_access_take_late_ack(struct sn_endpoint *ep)
{
    if (!ep->rma || ep->rma->late_acks == 0)
        return;
    ep->rma->late_acks--;
    sn_access_count_ack(ep);
}

int32_t sn_access_acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    if (access->unanswered == 0)
        return sn_violation("an ack for an access that it cannot have");
    access->unanswered--;
    sn_access_count_ack(request->endpoint);
    if (status < 0)
        access->status = status;
    else if (access->mapping)
        sn_mapping_note_served(access->mapping);
    if (access->unanswered > 0 || !access->issued_all)
        return SENNIT_OK;
    if (is_kind(access, SENNIT_KIND_GET) && access->status == SENNIT_OK &&
        access->transfer.received != access->transfer.issued)
        return sn_violation("an ack for a get whose bytes did not come");
    /* A put in one part has carried its notification in its last frame. */
    if (is_kind(access, SENNIT_KIND_GET) || access->in_parts)
        sn_access_conclude(access, value);
    else
        sn_access_finish(access, access->status, value);
    return SENNIT_OK;
}

/* For one that has failed or been cancelled before all of it was issued. */
static enum sn_step stop_issuing(struct access *access)
{
    return access->unanswered > 0 ? sn_access_await(access)
                                  : sn_access_finish(access, access->status, 0);
}

static struct iovec head_of(struct sn_access_frame *frame, unsigned extents)
{
    return (struct iovec){frame, sizeof frame->head + extents * sizeof(struct sn_extent)};
}

/*
 * The target takes the frames up to a last one as a whole put. Each stripe is one, and a long put
 * also ends its run early when another put waits for it.
 */
static enum sn_step step_put(struct access *access, bool is_stripe)
{
    struct sn_request *request = request_of(access);
    struct sn_endpoint *ep = request->endpoint;
    struct sn_bulk_way way = {.striped_size = is_stripe ? request->buffer.size : 0,
                              .behind = request->started && !access->striped,
                              .send_flags = sn_send_flags(request->ending.flags)};
    struct sn_extents remote = access->remote;
    struct sn_access_frame frame;
    struct sn_bulk_out out;
    if (!is_stripe && !access->in_parts && should_notify(access) &&
        sn_credit_hopeless(ep, SN_ENVELOPES))
        access->status = SENNIT_ERR_CLOSED;
    if (!sn_bulk_plan(&out, request, access->transfer.issued, bytes_left(access), way))
        return SN_STEP_BLOCKED;
    uint64_t size = out.size;
    unsigned extents = sn_extents_take_many(&remote, &size, frame.extents, SN_FRAME_EXTENTS);
    if (size < out.size)
        sn_bulk_shorten(&out, size);
    bool is_part =
        is_stripe || access->in_parts || (ep->rma->put_waits && size < bytes_left(access));
    bool last = is_stripe || ep->rma->put_waits || size == bytes_left(access);
    bool notifies = last && !is_part && should_notify(access);
    frame.head = (struct sn_access_head){access->ticket, request->item.id,
                                         is_part ? 0 : access->transfer.immediate,
                                         is_part ? 0 : access->transfer.notice};
    uint32_t ending = last ? SN_PUT_LAST | sn_part_flag(ep, request->ending.flags, !is_part) : 0;
    if ((notifies && !sn_credit_covers(ep, SN_ENVELOPES, 1)) ||
        !sn_bulk_send(&out, SN_FRAME_PUT, ending | (notifies ? SN_PUT_NOTIFY : 0),
                      head_of(&frame, extents)))
        return SN_STEP_BLOCKED;
    ep->flow.accounts[SN_ENVELOPES].credit -= notifies;
    ep->rma->open_put = last ? 0 : request->item.id;
    ep->rma->put_waits = false;
    request->started = true;
    access->striped |= is_stripe;
    access->in_parts = is_part;
    access->remote = remote;
    access->transfer.issued += size;
    if (last)
        note_frame_to_ack(access);
    return last && bytes_left(access) == 0 ? sn_access_await(access) : sn_step_of(size);
}

static enum sn_step step_get(struct access *access)
{
    struct sn_request *request = request_of(access);
    if (access->status != SENNIT_OK)
        return stop_issuing(access);
    if (access->unanswered == GET_PARTS_IN_FLIGHT)
        return SN_STEP_BLOCKED;
    struct sn_extents remote = access->remote;
    struct sn_access_frame frame;
    frame.head =
        (struct sn_access_head){access->ticket, request->item.id, access->transfer.issued, 0};
    uint64_t size = sn_min(bytes_left(access), GET_PART);
    unsigned count = sn_extents_take_many(&remote, &size, frame.extents, SN_FRAME_EXTENTS);
    /* The target counts a get by name at its last part, so the others must have been served. */
    if (access->ticket.region == SN_REGION_BY_NAME && size == bytes_left(access) &&
        access->unanswered > 0)
        return SN_STEP_BLOCKED;
    struct iovec piece = head_of(&frame, count);
    uint32_t flags =
        sn_stripes_wanted(endpoint_of(access), request->buffer.size) ? SN_GET_LARGE : 0;
    flags |= sn_part_flag(request->endpoint, request->ending.flags, size == bytes_left(access));
    if (!sn_endpoint_send(request->endpoint, sn_header(SN_FRAME_GET, flags, 0, piece.iov_len),
                          &piece, 1, 0))
        return SN_STEP_BLOCKED;
    access->remote = remote;
    access->transfer.issued += size;
    note_frame_to_ack(access);
    return bytes_left(access) > 0 ? SN_STEP_MORE : sn_access_await(access);
}

static enum sn_step step_atomic(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_atomic_frame frame = {access->ticket, request->item.id, access->remote.current.offset,
                                    access->atomic.operand, access->atomic.compare};
    struct iovec piece = {&frame, sizeof frame};
    if (!sn_endpoint_send(request->endpoint,
                          sn_header(SN_FRAME_ATOMIC, 0, access->atomic.code, sizeof frame), &piece,
                          1, 0))
        return SN_STEP_BLOCKED;
    note_frame_to_ack(access);
    return sn_access_await(access);
}

enum sn_step sn_access_step_frames(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_rma *rma = request->endpoint->rma;
    if (rma->unanswered >= SN_MOST_UNANSWERED)
        return SN_STEP_BLOCKED;
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        return step_atomic(access);
    if (is_kind(access, SENNIT_KIND_GET))
        return step_get(access);
    /* Several lanes send puts, and a 1.0 target would take the refusal of one for another's. */
    if (rma->open_put != 0 && rma->open_put != request->item.id) {
        rma->put_waits = true;
        return SN_STEP_BLOCKED;
    }
    if (access->in_parts && rma->open_put == 0 && bytes_left(access) == 0)
        return stop_issuing(access);
    /* The target waits for its GPU at the end of each stripe, and a device's frames are short. */
    return step_put(access, !sn_rdma_possible(request->endpoint) &&
                                sn_striping(request->endpoint, request->buffer.size) &&
                                bytes_left(access) > 0);
}

bool sn_access_put_at_once(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_endpoint *ep = request->endpoint;
    const struct sn_buffer *buffer = &request->buffer;
    if (!SN_FAST_PATHS || !sn_endpoint_lane_free(ep, SN_LANE_ONE_SIDED) || ep->paths ||
        ep->rma->open_put != 0 || ep->rma->unanswered >= SN_MOST_UNANSWERED || buffer->scatter ||
        buffer->size == 0 || buffer->size > sn_min(SN_FRAME_LEAST_LIMIT, ep->link->max_bulk) ||
        (request->ending.flags & (SENNIT_OP_NOTIFY | SENNIT_OP_IF_NO_ERRORS)))
        return false;
    struct sn_access_frame frame;
    frame.head = (struct sn_access_head){access->ticket, request->item.id, 0, 0};
    frame.extents[0] = access->remote.current;
    const struct iovec pieces[] = {head_of(&frame, 1), {buffer->data, buffer->size}};
    uint64_t header =
        sn_header(SN_FRAME_PUT, SN_PUT_LAST | sn_part_flag(ep, request->ending.flags, true),
                  (uint32_t)pieces[0].iov_len, pieces[0].iov_len + buffer->size);
    if (!sn_endpoint_send(ep, header, pieces, SN_COUNT(pieces),
                          sn_send_flags(request->ending.flags)))
        return false;
    ep->rma->put_waits = false;
    access->transfer.issued = buffer->size;
    access->issued_all = true;
    note_frame_to_ack(access);
    return true;
}

int32_t sn_access_inject_frame(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer,
                               const struct sn_op *op)
{
    struct sn_endpoint *ep = key->endpoint;
    bool notifies = op->ending.flags & SENNIT_OP_NOTIFY;
    struct sn_access_frame frame;
    frame.head = (struct sn_access_head){key->packed.ticket, 0, op->immediate, sn_notice_of(op)};
    frame.extents[0] = (struct sn_extent){offset, buffer->size};
    const struct iovec pieces[] = {head_of(&frame, buffer->size > 0), {buffer->data, buffer->size}};
    uint32_t ending = SN_PUT_LAST | sn_part_flag(ep, op->ending.flags, true);
    uint64_t header = sn_header(SN_FRAME_PUT, ending | (notifies ? SN_PUT_NOTIFY : 0),
                                (uint32_t)pieces[0].iov_len, pieces[0].iov_len + buffer->size);
    ep->rma->put_waits |= ep->rma->open_put != 0;
    if (!sn_endpoint_lane_free(ep, SN_LANE_ONE_SIDED) || ep->rma->open_put != 0 ||
        (notifies && !sn_credit_covers(ep, SN_ENVELOPES, 1)) ||
        !sn_endpoint_send(ep, header, pieces, 1 + (buffer->size > 0),
                          sn_send_flags(op->ending.flags)))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    ep->flow.accounts[SN_ENVELOPES].credit -= notifies;
    ep->rma->injected = true;
    sn_endpoint_promise(ep);
    sn_access_count(ep, buffer->size);
    return SENNIT_OK;
}

/* A get that has gone on alone has no use for the frames that it asked for. */
int32_t sn_access_place(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    struct sn_data_head head = sn_data_head_of(bulk);
    struct access *access = sn_request_find(ep, head.operation, NULL);
    if (access ? !is_kind(access, SENNIT_KIND_GET) || access->unanswered == 0
               : !ep->rma || ep->rma->late_acks == 0)
        return sn_violation("data for a get that was not asked for");
    if (!access || access->read.pull.way == SN_PULL_ALONE) {
        sn_data_drop(bulk, UINT64_MAX);
        return SENNIT_OK;
    }
    bulk->target = access;
    return sn_data_place(bulk, &request_of(access)->buffer, head.offset, access->transfer.issued);
}

void sn_access_placed(const struct sn_bulk *bulk, uint32_t size)
{
    struct access *access = bulk->target;
    if (!access)
        return;
    access->transfer.received += size;
    if (sn_data_head_of(bulk).offset + bulk->done == access->read.whole)
        access->read.whole += size;
}
