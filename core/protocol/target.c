#include "protocol/target.h"

#include "base/reserve.h"
#include "memory/atomic.h"
#include "protocol/binding.h"
#include "protocol/control.h"
#include "protocol/credit.h"
#include "protocol/data.h"
#include "protocol/extents.h"
#include "protocol/staging.h"
#include "protocol/stripe.h"

#include <stdlib.h>

static struct sn_regions *regions_of(const struct sn_peer *peer)
{
    return sn_peer_protocol(peer)->regions;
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

/* A pinned region's memory. The stager is NULL unless that is a GPU's. */
struct memory {
    uint64_t region;
    char *data;
    struct sn_stager *stager;
};

static int32_t pin(struct sn_peer *peer, const struct sn_ticket *ticket, uint32_t right,
                   struct sn_extents extents, struct memory *memory)
{
    const struct sn_region *region;
    int32_t status = sn_regions_pin(regions_of(peer), ticket, right, &region);
    if (status < 0)
        return status;
    bool fits = sn_fits(extents.current.offset, extents.current.length, region->length);
    for (const struct sn_extent *at = extents.next; fits && at != extents.end; at++)
        fits = sn_fits(at->offset, at->length, region->length);
    *memory = (struct memory){region->item.id, region->data, NULL};
    if (!fits)
        status = SENNIT_ERR_OUT_OF_BOUNDS;
    else if (right == SENNIT_RIGHT_ATOMIC && region->device_atomics)
        status = SENNIT_ERR_UNSUPPORTED;
    else if (region->gpu)
        status = sn_staging_find(sn_peer_protocol(peer), region->gpu->id, &memory->stager);
    if (status < 0)
        sn_regions_unpin(regions_of(peer));
    return status;
}

static unsigned take_pieces(struct sn_extents *extents, char *data, uint64_t *size,
                            struct iovec *pieces)
{
    struct sn_extent taken[SN_FRAME_EXTENTS];
    unsigned count = sn_extents_take_many(extents, size, taken, SN_FRAME_EXTENTS);
    for (unsigned i = 0; i < count; i++)
        pieces[i] = (struct iovec){data + taken[i].offset, taken[i].length};
    return count;
}

/* ---- Puts and notifications ---- */

static struct sn_refused_put *find_refusal(struct sn_refused_puts *puts, uint64_t operation)
{
    for (size_t i = 0; i < SN_COUNT(puts->at); i++) {
        if (puts->at[i].status != SENNIT_OK && puts->at[i].operation == operation)
            return &puts->at[i];
    }
    return NULL;
}

static struct sn_refused_put *note_refusal(struct sn_refused_puts *puts, uint64_t operation,
                                           int32_t status)
{
    for (size_t i = 0; i < SN_COUNT(puts->at); i++) {
        if (puts->at[i].status == SENNIT_OK) {
            puts->at[i].operation = operation;
            puts->at[i].status = status;
            return &puts->at[i];
        }
    }
    return NULL;
}

/* The bulk's target is the put's refusal, or NULL while its region is pinned. */
int32_t sn_target_place_put(struct sn_peer *peer, struct sn_bulk *bulk)
{
    struct sn_access_frame frame;
    struct sn_extents extents;
    uint64_t total;
    struct memory memory = {0};
    int32_t status = read_frame(&frame, bulk->head, sn_header_id(bulk->header), &extents, &total);
    if (status < 0)
        return status;
    if (total != sn_bulk_body_size(bulk->header))
        return sn_violation("a put whose extents and bytes disagree");
    bulk->target = find_refusal(&peer->refused_puts, frame.head.operation);
    if (!bulk->target)
        status = pin(peer, &frame.head.ticket, SENNIT_RIGHT_WRITE, extents, &memory);
    if (status < 0 &&
        !(bulk->target = note_refusal(&peer->refused_puts, frame.head.operation, status)))
        return sn_violation("too many puts at once");

    uint64_t size = total - bulk->done;
    bulk->size = (uint32_t)size;
    bulk->count = 0;
    if (bulk->target)
        return SENNIT_OK;
    for (uint64_t skipped = 0; skipped < bulk->done;)
        skipped += sn_extents_take(&extents, bulk->done - skipped).length;
    bulk->count = take_pieces(&extents, memory.data, &size, bulk->pieces);
    bulk->stager = memory.stager;
    return SENNIT_OK;
}

int32_t sn_target_take_notify(struct sn_peer *peer, uint16_t id, uint64_t immediate)
{
    if (!sn_credit_charge(peer, SN_ENVELOPES, 1))
        return sn_violation("a notification without credit");
    return sn_binding_notify(peer, id, immediate);
}

int32_t sn_target_put_placed(struct sn_peer *peer, const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_refused_put *refusal = bulk->target;
    int32_t outcome = refusal ? refusal->status : SENNIT_OK;
    uint32_t flags = sn_header_flags(bulk->header);
    if (outcome == SENNIT_OK)
        sn_regions_unpin(regions_of(peer));
    if (bulk->done + size < sn_bulk_body_size(bulk->header) || !(flags & SN_PUT_LAST))
        return SENNIT_OK;

    struct sn_access_head head;
    memcpy(&head, bulk->head, sizeof head);
    if (refusal)
        memset(refusal, 0, sizeof *refusal);
    if (bulk->stager)
        outcome = sn_stager_settle(bulk->stager);
    if (head.operation != 0 || outcome != SENNIT_OK)
        sn_control_ack(peer, head.operation, outcome, 0);
    if (!(flags & SN_PUT_NOTIFY))
        return SENNIT_OK;
    if (outcome == SENNIT_OK)
        return sn_target_take_notify(peer, (uint16_t)head.notify_id, head.value);
    return sn_credit_charge(peer, SN_ENVELOPES, 1) ? SENNIT_OK
                                                   : sn_violation("a put without credit");
}

/* ---- Gets ---- */

struct reply {
    struct sn_request request;
    /* Its `value` moves on as bytes are sent. */
    struct sn_access_head head;
    struct sn_extents extents;
    struct sn_extent *list;
    uint64_t left, staged_region;
    /* Its size if it may be striped, or else 0; and the stripes that have no receipt yet. */
    uint64_t size_to_stripe, stripes;
    int32_t outcome;
};

static void discard_reply(struct sn_request *request, int32_t status)
{
    (void)status;
    sn_peer_of(request->endpoint)->queued_replies--;
    free(((struct reply *)request)->list);
    sn_request_free(request);
}

static bool is_striped(const struct reply *reply)
{
    return reply->size_to_stripe > 0 && sn_stripes_possible(sn_peer_of(reply->request.endpoint));
}

static bool send_reply_data(struct reply *reply, char *data)
{
    struct sn_endpoint *endpoint = reply->request.endpoint;
    struct sn_data_head head = {.operation = reply->head.operation, .offset = reply->head.value};
    struct iovec pieces[SN_FRAME_PIECES];
    struct sn_extents extents = reply->extents;
    struct sn_peer *peer = sn_peer_of(endpoint);
    struct sn_path *path = NULL;
    uint64_t size = reply->left;
    if (!is_striped(reply))
        size = sn_min(size, endpoint->link->max_bulk);
    else if (!(path = sn_stripe_plan(peer, reply->size_to_stripe, &size, false)))
        return false;
    pieces[0] = (struct iovec){&head, sizeof head};
    unsigned count = 1 + take_pieces(&extents, data, &size, pieces + 1);
    uint64_t header = sn_header(SN_FRAME_GET_DATA, 0, sizeof head, sizeof head + size);
    if (path ? !sn_stripe_send(peer, path, &reply->request, header, pieces, count)
             : !sn_endpoint_send(endpoint, header, pieces, count, 0))
        return false;
    reply->stripes += path != NULL;
    reply->extents = extents;
    reply->head.value += size;
    reply->left -= size;
    return true;
}

/* On a GPU the extents become the request's buffer, so that they are read ahead like any other. */
static int32_t prepare_staging(struct reply *reply, struct memory memory)
{
    struct sn_buffer *buffer = &reply->request.buffer;
    if (buffer->scatter) /* A name may have passed to another region meanwhile. */
        return reply->staged_region == memory.region ? SENNIT_OK : SENNIT_ERR_BAD_KEY;
    if (!memory.stager)
        return SENNIT_OK;
    struct sn_extents extents = reply->extents;
    int32_t status = sn_buffer_start_scatter(buffer, SN_FRAME_EXTENTS);
    if (status < 0)
        return status;
    for (struct sn_extent next; (next = sn_extents_take(&extents, reply->left)).length > 0;)
        sn_buffer_add(buffer, memory.data + next.offset, next.length);
    reply->staged_region = memory.region;
    buffer->scatter->stager = memory.stager;
    return SENNIT_OK;
}

static bool send_reply_staged(struct reply *reply)
{
    const struct sn_buffer *buffer = &reply->request.buffer;
    struct sn_data_head head = {.operation = reply->head.operation, .offset = reply->head.value};
    uint64_t offset = buffer->size - reply->left;
    bool striped = is_striped(reply);
    uint64_t size = striped ? sn_stripe_data(&reply->request, SN_FRAME_GET_DATA, head, offset,
                                             buffer->size, false)
                            : sn_data_send(reply->request.endpoint, SN_FRAME_GET_DATA, head, buffer,
                                           offset, buffer->size, false);
    reply->stripes += striped && size > 0;
    reply->head.value += size;
    reply->left -= size;
    return size > 0;
}

/* The ack gives the initiator's buffer back, so it waits for the stripes. */
static void end_reply_if_done(struct reply *reply)
{
    if (reply->stripes > 0 || sn_list_linked(&reply->request.lane))
        return;
    sn_control_ack(sn_peer_of(reply->request.endpoint), reply->head.operation, reply->outcome, 0);
    discard_reply(&reply->request, reply->outcome);
}

static void stripe_arrived(struct sn_request *request, int32_t status, uint64_t value)
{
    (void)status;
    (void)value;
    ((struct reply *)request)->stripes--;
    end_reply_if_done((struct reply *)request);
}

static enum sn_step resume_reply(struct sn_request *request)
{
    struct reply *reply = (struct reply *)request;
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    struct memory memory = {0};
    int32_t outcome = pin(peer, &reply->head.ticket, SENNIT_RIGHT_READ, reply->extents, &memory);
    if (outcome == SENNIT_OK) {
        outcome = prepare_staging(reply, memory);
        bool sent =
            outcome < 0 || reply->left == 0 ||
            (memory.stager ? send_reply_staged(reply) : send_reply_data(reply, memory.data));
        sn_regions_unpin(regions_of(peer));
        if (outcome == SENNIT_OK && reply->left > 0)
            return sent ? SN_STEP_MORE : SN_STEP_BLOCKED;
    }
    reply->outcome = outcome;
    sn_list_remove(&request->lane);
    end_reply_if_done(reply);
    return SN_STEP_DONE;
}

int32_t sn_target_take_get(struct sn_peer *peer, uint64_t header, const char *bytes)
{
    static const struct sn_request_ops ops = {
        .resume = resume_reply, .abort = discard_reply, .finished = stripe_arrived};
    struct sn_access_frame frame;
    struct sn_extents extents;
    uint64_t total;
    int32_t status = read_frame(&frame, bytes, sn_header_length(header), &extents, &total);
    if (status < 0)
        return status;
    if (peer->queued_replies == SN_MOST_UNANSWERED || peer->close_received)
        return sn_violation("a get out of turn");

    size_t count = (size_t)(extents.end - extents.next);
    struct sn_extent *list = sn_malloc(sn_max(count, 1) * sizeof *list);
    struct reply *reply =
        list ? sn_request_create_zeroed(peer->endpoint.engine, &ops, NULL, NULL) : NULL;
    if (!reply) {
        free(list);
        return sn_fail_memory();
    }
    reply->head = frame.head;
    reply->list = memcpy(list, frame.extents, count * sizeof *list);
    reply->extents = (struct sn_extents){.next = list, .end = list + count};
    reply->left = total;
    reply->size_to_stripe = sn_header_flags(header) & SN_GET_LARGE ? total : 0;
    peer->queued_replies++;
    sn_request_attach(&reply->request, &peer->endpoint, false);
    sn_request_submit(&reply->request, SN_LANE_REPLIES);
    return SENNIT_OK;
}

/* ---- Atomics and mappings ---- */

int32_t sn_target_take_atomic(struct sn_peer *peer, uint64_t header, const char *bytes)
{
    struct sn_atomic_frame frame;
    uint32_t code = sn_header_id(header), width = sn_atomic_width(code);
    if (sn_header_length(header) != sizeof frame || !sn_atomic_known(code))
        return sn_violation("a malformed atomic");
    memcpy(&frame, bytes, sizeof frame);

    struct memory memory = {0};
    uint64_t value = 0;
    struct sn_extents word = {.current = {frame.offset, width}};
    int32_t outcome = pin(peer, &frame.ticket, SENNIT_RIGHT_ATOMIC, word, &memory);
    if (outcome == SENNIT_OK) {
        char *at = memory.data + frame.offset;
        if ((uintptr_t)at % width != 0)
            outcome = SENNIT_ERR_MISALIGNED;
        else if (memory.stager)
            outcome =
                sn_gpu_atomic(memory.stager->gpu, at, code, frame.operand, frame.compare, &value);
        else
            value = sn_atomic_apply(at, code, frame.operand, frame.compare);
        sn_regions_unpin(regions_of(peer));
    }
    sn_control_ack(peer, frame.operation, outcome, value);
    return SENNIT_OK;
}

/* A refusal says only whether to ask again. The access goes by message, which gets the status. */
void sn_target_take_map(struct sn_peer *peer, uint32_t rights, const struct sn_control *control)
{
    struct sn_link *link = peer->endpoint.link;
    struct sn_ticket ticket = {control->words[0], control->words[1]};
    const struct sn_region *region;
    bool allowed = false, shared = false;
    if (link->ops->share &&
        sn_regions_pin(regions_of(peer), &ticket, rights, &region) == SENNIT_OK) {
        allowed = region->fd >= 0 && !region->device_atomics && region->length == control->words[2];
        shared = allowed && link->ops->share(link, control->words[3], region->fd);
        if (shared)
            sn_region_note_shared(region, link->shares_with_care);
        sn_regions_unpin(regions_of(peer));
    }
    if (!shared)
        sn_control_send(peer, SN_FRAME_NO_MAP,
                        allowed && link->shares_with_care ? SN_NO_MAP_FOR_NOW : 0,
                        (struct sn_control){{control->words[3]}});
}
