/*
 * The target's side of one-sided access by frames. Every frame is checked for key, rights and
 * bounds, and again each time that work on it resumes, so a revocation takes effect at once. A
 * refusal is an ack with its status; only a malformed frame ends the endpoint.
 */
#include "protocol/rma/internal.h"

#include "protocol/gpu/gpu.h"
#include "protocol/message/message.h"

static struct sn_regions *regions_of(const struct sn_endpoint *ep)
{
    return &ep->worker->context->regions;
}

/* Copies the frame, which the peer could otherwise change after it was checked. */
static int32_t read_frame(struct sn_access_frame *frame, const char *bytes, uint32_t size,
                          struct sn_extents *extents, uint64_t *total)
{
    if (size < sizeof frame->head || size > sizeof *frame ||
        (size - sizeof frame->head) % sizeof(struct sn_extent) != 0)
        return sn_violation("a malformed access");
    memcpy(frame, bytes, size);
    size_t count = (size - sizeof frame->head) / sizeof(struct sn_extent);
    *extents = (struct sn_extents){.next = frame->extents, .end = frame->extents + count};
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        if (__builtin_add_overflow(*total, frame->extents[i].length, total))
            return sn_violation("an access whose length overflows");
    }
    return SENNIT_OK;
}

static bool is_within(struct sn_extent extent, uint64_t start, uint64_t length)
{
    return sn_fits(extent.offset - start, extent.length, length) ||
           (start != 0 && extent.length == 0);
}

int32_t sn_target_pin(struct sn_endpoint *ep, const struct sn_ticket *ticket, uint32_t right,
                      struct sn_extents extents, struct sn_target_memory *memory)
{
    const struct sn_region *region;
    bool named = ticket->region == SN_REGION_BY_NAME;
    if (named && (right & ep->worker->rma.refused_rights))
        return SENNIT_ERR_DENIED;
    int32_t status = sn_regions_pin(regions_of(ep), ticket, right, &region);
    if (status < 0)
        return status;
    uint64_t start = named && region->by_address ? (uintptr_t)region->data : 0;
    bool fits = is_within(extents.current, start, region->length);
    for (const struct sn_extent *at = extents.next; fits && at != extents.end; at++)
        fits = is_within(*at, start, region->length);
    *memory = (struct sn_target_memory){region->item.id, start ? NULL : region->data, NULL};
    if (!fits)
        status = SENNIT_ERR_OUT_OF_BOUNDS;
    else if (right == SENNIT_RIGHT_ATOMIC && region->device_atomics)
        status = SENNIT_ERR_UNSUPPORTED;
    else if (region->gpu)
        status = sn_staging_find(ep->worker, region->gpu->id, &memory->stager);
    if (status < 0)
        sn_regions_unpin(regions_of(ep));
    return status;
}

/* ---- Puts and notifications ---- */

/* This and the next return the place of the put's status. */
static int32_t *find_refusal(struct sn_refused_puts *puts, uint64_t operation)
{
    for (size_t i = 0; i < SN_COUNT(puts->statuses); i++) {
        if (puts->statuses[i] != SENNIT_OK && puts->operations[i] == operation)
            return &puts->statuses[i];
    }
    return NULL;
}

static int32_t *note_refusal(struct sn_refused_puts *puts, uint64_t operation, int32_t status)
{
    for (size_t i = 0; i < SN_COUNT(puts->statuses); i++) {
        if (puts->statuses[i] == SENNIT_OK) {
            puts->operations[i] = operation;
            puts->statuses[i] = status;
            return &puts->statuses[i];
        }
    }
    return NULL;
}

/* The bulk's target is the put's refusal, or NULL while its region is pinned. */
int32_t sn_target_place_put(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    struct sn_access_frame frame;
    struct sn_extents extents;
    uint64_t total;
    struct sn_target_memory memory = {0};
    int32_t status = read_frame(&frame, bulk->head, sn_header_id(bulk->header), &extents, &total);
    if (status < 0)
        return status;
    if (total != sn_bulk_body_size(bulk->header))
        return sn_violation("a put whose extents and bytes disagree");
    bulk->target = find_refusal(&ep->target.refused_puts, frame.head.operation);
    if (!bulk->target)
        status = sn_target_pin(ep, &frame.head.ticket, SENNIT_RIGHT_WRITE, extents, &memory);
    if (status < 0 &&
        !(bulk->target = note_refusal(&ep->target.refused_puts, frame.head.operation, status)))
        return sn_violation("too many puts at once");

    uint64_t size = total - bulk->done;
    bulk->size = (uint32_t)size;
    bulk->count = 0;
    if (bulk->target)
        return SENNIT_OK;
    for (uint64_t skipped = 0; skipped < bulk->done;)
        skipped += sn_extents_take(&extents, bulk->done - skipped).length;
    bulk->count = sn_extents_take_pieces(&extents, memory.data, &size, bulk->pieces);
    bulk->stager = memory.stager;
    bulk->region = memory.region;
    return SENNIT_OK;
}

int32_t sn_target_take_notify(struct sn_endpoint *ep, uint64_t notice, uint64_t immediate)
{
    if (!sn_credit_charge(ep, SN_ENVELOPES, 1))
        return sn_violation("a notification without credit");
    return sn_binding_notify(ep, notice, immediate);
}

int32_t sn_target_notify_if_done(struct sn_endpoint *ep, const struct sn_access_head *head,
                                 int32_t outcome)
{
    if (outcome == SENNIT_OK)
        return sn_target_take_notify(ep, head->notice, head->value);
    return sn_credit_charge(ep, SN_ENVELOPES, 1) ? SENNIT_OK : sn_violation("a put without credit");
}

int32_t sn_target_put_placed(struct sn_endpoint *ep, const struct sn_bulk *bulk, uint32_t size)
{
    int32_t *refusal = bulk->target;
    int32_t outcome = refusal ? *refusal : SENNIT_OK;
    uint32_t flags = sn_header_flags(bulk->header);
    if (outcome == SENNIT_OK) {
        sn_regions_unpin(regions_of(ep));
        ep->worker->endpoints.served_put_bytes += size;
    }
    if (bulk->done + size < sn_bulk_body_size(bulk->header) || !(flags & SN_PUT_LAST))
        return SENNIT_OK;

    struct sn_access_head head;
    memcpy(&head, bulk->head, sizeof head);
    if (refusal)
        *refusal = SENNIT_OK;
    /* A put may be refused after its first frames were taken for a GPU. */
    if (refusal)
        sn_staging_settle_puts(ep);
    else if (bulk->stager)
        outcome = sn_staging_settle_puts(ep);
    if (head.operation != 0 || outcome != SENNIT_OK)
        sn_control_ack(ep, head.operation, outcome, 0);
    if (outcome == SENNIT_OK && !(flags & (SN_ACCESS_PART | SN_BULK_STRIPE)))
        sn_serve_count(ep->worker, &head.ticket, SN_SERVED_WRITE);
    return flags & SN_PUT_NOTIFY ? sn_target_notify_if_done(ep, &head, outcome) : SENNIT_OK;
}

/* ---- Gets ---- */

/* The answer to one GET frame. Its buffer is the extents that the frame asks for. */
struct reply {
    struct sn_request request;
    struct sn_access_head head;
    /* The id of the region, since a name may pass to another while the reply is being sent. */
    uint64_t region;
    uint64_t sent;
    /* The stripes that have no receipt yet. */
    uint64_t stripes;
    bool may_stripe, is_part;
    int32_t outcome;
};

static void discard_reply(struct sn_request *request, int32_t status)
{
    (void)status;
    request->endpoint->target.queued_replies--;
    sn_request_free(request);
}

/* The ack gives the initiator's buffer back, so it waits for the stripes. */
static void end_reply_if_done(struct reply *reply)
{
    if (reply->stripes > 0 || sn_list_linked(&reply->request.lane))
        return;
    if (reply->outcome == SENNIT_OK && !reply->is_part)
        sn_serve_count(reply->request.worker, &reply->head.ticket, SN_SERVED_READ);
    struct sn_endpoint *ep = reply->request.endpoint;
    sn_control_send(
        ep, SN_FRAME_ACK, ep->link->single_copy ? SN_ACK_OF_GET : 0,
        (struct sn_control){{reply->head.operation, (uint64_t)(int64_t)reply->outcome}});
    discard_reply(&reply->request, reply->outcome);
}

static void stripe_arrived(struct sn_request *request, int32_t status, uint64_t value)
{
    (void)status;
    (void)value;
    ((struct reply *)request)->stripes--;
    end_reply_if_done((struct reply *)request);
}

static uint64_t send_reply_data(struct reply *reply)
{
    struct sn_request *request = &reply->request;
    bool striping = reply->may_stripe && sn_stripes_possible(request->endpoint);
    struct sn_bulk_way way = {.striped_size = striping ? request->buffer.size : 0,
                              .counts_receipts = true};
    struct sn_data_head head = {.operation = reply->head.operation,
                                .offset = reply->head.value + reply->sent};
    uint64_t size = sn_data_send(request, SN_FRAME_GET_DATA, head, reply->sent,
                                 request->buffer.size - reply->sent, way);
    reply->stripes += striping && size > 0;
    reply->sent += size;
    request->endpoint->worker->endpoints.served_get_bytes += size;
    return size;
}

static bool pin_reply(struct sn_request *request)
{
    struct reply *reply = (struct reply *)request;
    struct sn_regions *regions = regions_of(request->endpoint);
    const struct sn_region *region;
    if (reply->outcome != SENNIT_OK ||
        (reply->outcome =
             sn_regions_pin(regions, &reply->head.ticket, SENNIT_RIGHT_READ, &region)) != SENNIT_OK)
        return false;
    if (region->item.id == reply->region)
        return true;
    reply->outcome = SENNIT_ERR_BAD_KEY;
    sn_regions_unpin(regions);
    return false;
}

static enum sn_step resume_reply(struct sn_request *request)
{
    struct reply *reply = (struct reply *)request;
    if (reply->sent < request->buffer.size && pin_reply(request)) {
        uint64_t sent = send_reply_data(reply);
        sn_regions_unpin(regions_of(request->endpoint));
        if (reply->sent < request->buffer.size)
            return sent > 0 ? sn_step_of(sent) : SN_STEP_BLOCKED;
    }
    sn_list_remove(&request->lane);
    end_reply_if_done(reply);
    return SN_STEP_DONE;
}

/* The reply's buffer has room for the extents. */
static int32_t find_extents(struct reply *reply, struct sn_extents extents)
{
    struct sn_endpoint *ep = reply->request.endpoint;
    struct sn_target_memory memory;
    int32_t status = sn_target_pin(ep, &reply->head.ticket, SENNIT_RIGHT_READ, extents, &memory);
    if (status < 0)
        return status;
    for (const struct sn_extent *at = extents.next; at != extents.end; at++)
        sn_buffer_add(&reply->request.buffer, memory.data + at->offset, at->length);
    reply->request.buffer.scatter->stager = memory.stager;
    reply->region = memory.region;
    sn_regions_unpin(regions_of(ep));
    return SENNIT_OK;
}

int32_t sn_target_take_get(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    static const struct sn_request_ops ops = {.resume = resume_reply,
                                              .abort = discard_reply,
                                              .finished = stripe_arrived,
                                              .pin = pin_reply};
    struct sn_access_frame frame;
    struct sn_extents extents;
    uint64_t total;
    int32_t status = read_frame(&frame, bytes, sn_header_length(header), &extents, &total);
    if (status < 0)
        return status;
    if (ep->target.queued_replies == SN_MOST_UNANSWERED || ep->close.received)
        return sn_violation("a get out of turn");

    struct sn_buffer buffer;
    if ((status = sn_buffer_start_scatter(&buffer, (uint64_t)(extents.end - extents.next))) < 0)
        return status;
    struct reply *reply = sn_request_create_zeroed(ep->worker, &ops, NULL, &buffer);
    if (!reply) {
        sn_buffer_free(&buffer);
        return sn_fail_memory();
    }
    ep->target.queued_replies++;
    sn_request_attach(&reply->request, ep, false);
    reply->head = frame.head;
    reply->may_stripe = sn_header_flags(header) & SN_GET_LARGE;
    reply->is_part = sn_header_flags(header) & SN_ACCESS_PART;
    reply->outcome = find_extents(reply, extents);
    sn_request_submit(&reply->request, sn_lane_for(SN_LANE_REPLIES, total));
    return SENNIT_OK;
}

/* ---- Atomics and mappings ---- */

/*
 * A region's device atomics come in frames only while the peer's first path is down. The checks of
 * sn_target_pin have passed.
 */
static int32_t relay_to_device(struct sn_endpoint *ep, const struct sn_atomic_frame *frame,
                               uint32_t code, uint64_t *value)
{
    const struct sn_region *region;
    if (!ep->paths || !sn_rdma_possible(ep) || frame->ticket.region == SN_REGION_BY_NAME)
        return SENNIT_ERR_UNSUPPORTED;
    int32_t status = sn_regions_pin(regions_of(ep), &frame->ticket, SENNIT_RIGHT_ATOMIC, &region);
    if (status < 0)
        return status;
    status = region->device_atomics ? sn_region_device_atomic(region, frame->offset, code,
                                                              frame->operand, frame->compare, value)
                                    : SENNIT_ERR_UNSUPPORTED;
    sn_regions_unpin(regions_of(ep));
    return status;
}

int32_t sn_target_take_atomic(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    struct sn_atomic_frame frame;
    uint32_t code = sn_header_id(header), width = sn_atomic_width(code);
    if (sn_header_length(header) != sizeof frame || !sn_atomic_known(code))
        return sn_violation("a malformed atomic");
    memcpy(&frame, bytes, sizeof frame);

    struct sn_target_memory memory = {0};
    uint64_t value = 0;
    struct sn_extents word = {.current = {frame.offset, width}};
    int32_t outcome = sn_target_pin(ep, &frame.ticket, SENNIT_RIGHT_ATOMIC, word, &memory);
    if (outcome == SENNIT_OK) {
        char *at = memory.data + frame.offset;
        if ((uintptr_t)at % width != 0)
            outcome = SENNIT_ERR_MISALIGNED;
        else if (memory.stager)
            outcome =
                sn_gpu_atomic(memory.stager->gpu, at, code, frame.operand, frame.compare, &value);
        else
            value = sn_atomic_apply(at, code, frame.operand, frame.compare);
        sn_regions_unpin(regions_of(ep));
    } else if (outcome == SENNIT_ERR_UNSUPPORTED) {
        outcome = relay_to_device(ep, &frame, code, &value);
    }
    sn_control_ack(ep, frame.operation, outcome, value);
    ep->worker->endpoints.served_atomic_bytes += outcome == SENNIT_OK ? width : 0;
    if (outcome == SENNIT_OK)
        sn_serve_count(ep->worker, &frame.ticket, SN_SERVED_WRITE);
    return SENNIT_OK;
}

/*
 * A refusal to map says only whether to ask again. The access then goes by frames, and its ack
 * gives the reason.
 */
void sn_target_take_map(struct sn_endpoint *ep, uint32_t rights, const struct sn_control *control)
{
    struct sn_link *link = ep->link;
    struct sn_ticket ticket = {control->words[0], control->words[1]};
    const struct sn_region *region;
    bool allowed = false, shared = false;
    if (link->ops->share && sn_regions_pin(regions_of(ep), &ticket, rights, &region) == SENNIT_OK) {
        allowed = region->fd >= 0 && !region->device_atomics && region->length == control->words[2];
        shared = allowed && link->ops->share(link, control->words[3], region->fd);
        if (shared)
            sn_region_note_shared(region, link->shares_with_care);
        sn_regions_unpin(regions_of(ep));
    }
    if (!shared)
        sn_control_send(ep, SN_FRAME_NO_MAP,
                        allowed && link->shares_with_care ? SN_NO_MAP_FOR_NOW : 0,
                        (struct sn_control){{control->words[3]}});
}
