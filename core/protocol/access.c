#include "protocol/access.h"

#include "memory/blocks.h"
#include "protocol/access_state.h"
#include "protocol/control.h"
#include "protocol/credit.h"
#include "protocol/data.h"
#include "protocol/relay.h"
#include "protocol/stripe.h"

#include <stdlib.h>

/* A get asks for its bytes in parts, a few at a time, so that a cancel can stop it. */
enum {
    GET_PART = 4 * SN_MIB,
    GET_PARTS_IN_FLIGHT = 8
};

/* ---- Ending ---- */

enum sn_step sn_access_finish(struct access *access, int32_t status, uint64_t value)
{
    uint64_t size = is_kind(access, SENNIT_KIND_ATOMIC) ? sn_atomic_width(access->atomic.code)
                                                        : access->transfer.issued;
    status = sn_buffer_settle(&request_of(access)->buffer, status);
    if (status == SENNIT_OK && is_kind(access, SENNIT_KIND_ATOMIC))
        sn_atomic_store_result(&access->atomic, value);
    sn_mapping_unreference(access->mapping);
    sn_mover_end(&access->mover);
    free(access->list);
    sn_ordered_finish(&access->ordered, status,
                      status == SENNIT_OK || status == SENNIT_ERR_PARTIAL ? size : 0, value);
    return SN_STEP_DONE;
}

void sn_access_abort(struct sn_request *request, int32_t status)
{
    sn_access_finish((struct access *)request, status, 0);
}

enum sn_step sn_access_await(struct access *access)
{
    access->issued_all = true;
    sn_list_remove(&request_of(access)->lane);
    return SN_STEP_DONE;
}

enum sn_step sn_access_go_on_to_notify(struct access *access)
{
    access->notifying = true;
    sn_list_remove(&request_of(access)->lane);
    sn_request_submit(request_of(access), SN_LANE_NOTIFICATIONS);
    return SN_STEP_DONE;
}

static void note_frame_to_ack(struct access *access)
{
    request_of(access)->started = true;
    access->unanswered++;
    peer_of(access)->one_sided->unanswered++;
}

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct access *access = (struct access *)request;
    if (access->unanswered == 0)
        return sn_violation("an ack for an access that it cannot have");
    access->unanswered--;
    peer_of(access)->one_sided->unanswered--;
    /* An access whose key the device has since refused goes by message from the lane it is in. */
    if (!sn_list_empty(&request->endpoint->lanes[SN_LANE_ONE_SIDED]) ||
        !sn_list_empty(&request->endpoint->lanes[SN_LANE_MAPPED]))
        sn_endpoint_schedule(request->endpoint);
    if (status < 0)
        access->status = status;
    else if (access->mapping)
        sn_mapping_note_served(access->mapping);
    if (access->unanswered > 0 || !access->issued_all)
        return SENNIT_OK;
    if (is_kind(access, SENNIT_KIND_GET) && access->status == SENNIT_OK &&
        access->transfer.received != access->transfer.issued)
        return sn_violation("an ack for a get whose bytes did not come");
    if ((is_kind(access, SENNIT_KIND_GET) || access->striped) && should_notify(access))
        sn_access_go_on_to_notify(access);
    else
        sn_access_finish(access, access->status, value);
    return SENNIT_OK;
}

/* Only a batch stops early. Once all is issued, it is as good as done. */
static void cancel(struct sn_request *request)
{
    struct access *access = (struct access *)request;
    if (!access->list || bytes_left(access) == 0)
        return;
    access->status = SENNIT_ERR_PARTIAL;
    sn_endpoint_schedule(request->endpoint);
}

/* ---- Steps ---- */

static enum sn_step send_notification(struct access *access)
{
    struct sn_peer *peer = peer_of(access);
    if (!sn_credit_covers(peer, SN_ENVELOPES, 1))
        return sn_credit_hopeless(peer, SN_ENVELOPES)
                   ? sn_access_finish(access, SENNIT_ERR_CLOSED, 0)
                   : SN_STEP_BLOCKED;
    if (!sn_control_try(peer, SN_FRAME_NOTIFY, access->transfer.notify_id,
                        (struct sn_control){{access->transfer.immediate}}))
        return SN_STEP_BLOCKED;
    peer->accounts[SN_ENVELOPES].credit--;
    return sn_access_finish(access, SENNIT_OK, 0);
}

static void copy_slice(struct access *access, char *region)
{
    enum {
        MOST_BLOCKS = 128,
        LARGER_THAN_CACHES = 32 * SN_MIB
    };
    const struct sn_buffer *buffer = &request_of(access)->buffer;
    uint64_t end = access->transfer.issued + sn_min(bytes_left(access), SN_ACCESS_SLICE);
    struct sn_block blocks[MOST_BLOCKS];
    size_t count = 0;
    for (; access->transfer.issued < end && count < MOST_BLOCKS; count++) {
        struct iovec local;
        uint64_t size = end - access->transfer.issued;
        sn_buffer_slice(buffer, access->transfer.issued, &size, &local, 1);
        struct sn_extent remote = sn_extents_take(&access->remote, size);
        blocks[count] =
            is_kind(access, SENNIT_KIND_PUT)
                ? (struct sn_block){region + remote.offset, local.iov_base, remote.length}
                : (struct sn_block){local.iov_base, region + remote.offset, remote.length};
        access->transfer.issued += remote.length;
    }
    sn_copy_blocks(blocks, count, buffer->size >= LARGER_THAN_CACHES);
}

static void stage_slice(struct access *access, char *region)
{
    const struct sn_buffer *buffer = &request_of(access)->buffer;
    uint64_t end = access->transfer.issued + sn_min(bytes_left(access), SN_ACCESS_SLICE);
    for (unsigned count = 0; access->transfer.issued < end && count < SN_FRAME_EXTENTS; count++) {
        struct sn_extent remote = sn_extents_take(&access->remote, end - access->transfer.issued);
        sn_buffer_copy_scattered(buffer, access->transfer.issued, region + remote.offset,
                                 remote.length, is_kind(access, SENNIT_KIND_GET));
        access->transfer.issued += remote.length;
    }
}

static enum sn_step step_mapped(struct access *access, char *region)
{
    if (sn_mapping_revoked(access->mapping))
        return sn_access_finish(access, SENNIT_ERR_BAD_KEY, 0);
    request_of(access)->started = true;
    uint64_t value = 0;
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        value = sn_atomic_apply(region + access->remote.current.offset, access->atomic.code,
                                access->atomic.operand, access->atomic.compare);
    else if (sn_buffer_stager(&request_of(access)->buffer))
        stage_slice(access, region);
    else
        copy_slice(access, region);
    if (sn_mapping_emptied(access->mapping))
        return sn_access_finish(access, SENNIT_ERR_BAD_KEY, 0);
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        return sn_access_finish(access, SENNIT_OK, value);
    if (bytes_left(access) > 0)
        return SN_STEP_MORE;
    return should_notify(access) ? sn_access_go_on_to_notify(access)
                                 : sn_access_finish(access, access->status, 0);
}

struct put_frame {
    struct sn_access_frame frame;
    struct iovec pieces[SN_FRAME_PIECES];
    unsigned piece_count;
    uint64_t size;
    /* Set if the body goes through a relay, from this buffer and offset. */
    const struct sn_buffer *relayed;
    uint64_t offset;
};

/* Takes what one frame can hold of both sides. */
static void build_put(struct put_frame *put, const struct sn_buffer *buffer, uint64_t offset,
                      struct sn_extents *remote)
{
    put->offset = offset;
    if (!put->relayed)
        sn_buffer_slice(buffer, offset, &put->size, put->pieces + 1, SN_FRAME_PIECES - 1);
    unsigned extents =
        sn_extents_take_many(remote, &put->size, put->frame.extents, SN_FRAME_EXTENTS);
    put->pieces[0] =
        (struct iovec){&put->frame, sizeof put->frame.head + extents * sizeof(struct sn_extent)};
    if (!put->relayed)
        put->piece_count =
            1 + sn_buffer_slice(buffer, offset, &put->size, put->pieces + 1, SN_FRAME_PIECES - 1);
}

static bool send_put(struct sn_peer *peer, const struct put_frame *put, uint32_t flags,
                     uint32_t send_flags)
{
    uint32_t head_size = (uint32_t)put->pieces[0].iov_len;
    if ((flags & SN_PUT_NOTIFY) && !sn_credit_covers(peer, SN_ENVELOPES, 1))
        return false;
    uint64_t header = sn_header(SN_FRAME_PUT, flags, head_size, head_size + put->size);
    if (put->relayed
            ? !sn_relay_send(peer, header, &put->frame, put->relayed, put->offset)
            : !sn_endpoint_send(&peer->endpoint, header, put->pieces, put->piece_count, send_flags))
        return false;
    peer->accounts[SN_ENVELOPES].credit -= flags & SN_PUT_NOTIFY ? 1 : 0;
    return true;
}

static enum sn_step step_put(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_peer *peer = peer_of(access);
    if (should_notify(access) && sn_credit_hopeless(peer, SN_ENVELOPES))
        access->status = SENNIT_ERR_CLOSED;
    struct sn_extents remote = access->remote;
    struct put_frame put;
    put.frame.head = (struct sn_access_head){
        access->ticket, request->item.id, access->transfer.immediate, access->transfer.notify_id};
    bool relayed = sn_buffer_stager(&request->buffer) && sn_relay_takes(peer, &request->buffer);
    put.relayed = relayed ? &request->buffer : NULL;
    put.size =
        sn_min(bytes_left(access), relayed ? SN_RELAY_SLOT : request->endpoint->link->max_bulk);
    build_put(&put, &request->buffer, access->transfer.issued, &remote);
    bool last = put.size == bytes_left(access);
    uint32_t flags = !last ? 0 : should_notify(access) ? SN_PUT_LAST | SN_PUT_NOTIFY : SN_PUT_LAST;
    if (!send_put(peer, &put, flags, sn_send_flags(request->ending.flags)))
        return SN_STEP_BLOCKED;
    request->started = true;
    access->remote = remote;
    access->transfer.issued += put.size;
    peer->one_sided->open_put = last ? 0 : request->item.id;
    if (!last)
        return SN_STEP_MORE;
    note_frame_to_ack(access);
    return sn_access_await(access);
}

/* For the target each stripe is a whole put. The first also ends any plain frames before it. */
static enum sn_step stripe_put(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_extents remote = access->remote;
    struct put_frame put;
    put.relayed = NULL;
    put.size = bytes_left(access);
    if (put.size == 0 && !access->striped)
        return step_put(access);
    if (put.size == 0)
        return access->unanswered > 0 ? sn_access_await(access)
                                      : sn_access_finish(access, access->status, 0);
    struct sn_path *path = sn_stripe_plan(peer_of(access), request->buffer.size, &put.size,
                                          request->started && !access->striped);
    if (!path)
        return SN_STEP_BLOCKED;
    put.frame.head =
        (struct sn_access_head){.ticket = access->ticket, .operation = request->item.id};
    build_put(&put, &request->buffer, access->transfer.issued, &remote);
    uint32_t head_size = (uint32_t)put.pieces[0].iov_len;
    if (!sn_stripe_send(peer_of(access), path, NULL,
                        sn_header(SN_FRAME_PUT, SN_PUT_LAST, head_size, head_size + put.size),
                        put.pieces, put.piece_count))
        return SN_STEP_BLOCKED;
    peer_of(access)->one_sided->open_put = 0;
    access->striped = true;
    access->remote = remote;
    access->transfer.issued += put.size;
    note_frame_to_ack(access);
    return bytes_left(access) > 0 ? SN_STEP_MORE : sn_access_await(access);
}

static enum sn_step step_get(struct access *access)
{
    struct sn_request *request = request_of(access);
    if (access->status != SENNIT_OK)
        return access->unanswered > 0 ? sn_access_await(access)
                                      : sn_access_finish(access, access->status, 0);
    if (access->unanswered == GET_PARTS_IN_FLIGHT)
        return SN_STEP_BLOCKED;
    struct sn_extents remote = access->remote;
    struct sn_access_frame frame;
    frame.head =
        (struct sn_access_head){access->ticket, request->item.id, access->transfer.issued, 0};
    uint64_t size = sn_min(bytes_left(access), GET_PART);
    unsigned count = sn_extents_take_many(&remote, &size, frame.extents, SN_FRAME_EXTENTS);
    struct iovec piece = {&frame, sizeof frame.head + count * sizeof(struct sn_extent)};
    uint32_t flags = sn_stripes_wanted(peer_of(access), request->buffer.size) ? SN_GET_LARGE : 0;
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

static enum sn_step resume(struct sn_request *request)
{
    struct access *access = (struct access *)request;
    if (access->notifying)
        return send_notification(access);
    if (access->rkey != 0 && sn_native_possible(request->endpoint))
        return sn_access_step_native(access);
    if (access->mapping && !access->unmapped) {
        if (!sn_mapping_settle(access->mapping))
            return SN_STEP_BLOCKED;
        if (access->mapping->segment.base)
            return step_mapped(access, access->mapping->segment.base);
        access->unmapped = true;
    }
    if (peer_of(access)->one_sided->unanswered >= SN_MOST_UNANSWERED)
        return SN_STEP_BLOCKED;
    if (is_kind(access, SENNIT_KIND_ATOMIC))
        return step_atomic(access);
    if (is_kind(access, SENNIT_KIND_GET))
        return step_get(access);
    /* Two lanes send puts, and a 1.0 target would pin one's refusal on the other. */
    uint64_t open_put = peer_of(access)->one_sided->open_put;
    if (open_put != 0 && open_put != request->item.id)
        return SN_STEP_BLOCKED;
    return sn_striping(peer_of(access), request->buffer.size) ? stripe_put(access)
                                                              : step_put(access);
}

static const struct sn_request_ops ops = {.resume = resume,
                                          .abort = sn_access_abort,
                                          .cancel = cancel,
                                          .acked = acked,
                                          .finished = sn_access_native_finished};

int32_t sn_access_place(struct sn_peer *peer, struct sn_bulk *bulk)
{
    struct sn_data_head head = sn_data_head_of(bulk);
    struct access *access = sn_request_find(&peer->endpoint, head.operation, &ops);
    if (!access || !is_kind(access, SENNIT_KIND_GET) || access->unanswered == 0)
        return sn_violation("data for a get that was not asked for");
    bulk->target = access;
    return sn_data_place(bulk, &request_of(access)->buffer, head.offset, access->transfer.issued);
}

void sn_access_placed(const struct sn_bulk *bulk, uint32_t size)
{
    ((struct access *)bulk->target)->transfer.received += size;
}

/* ---- Posting ---- */

static struct access *create(struct sn_key *key, struct sn_op *op, const struct sn_buffer *buffer)
{
    struct access *access = sn_ordered_create(key->peer, &ops, op, buffer);
    if (!access)
        return NULL;
    access->ticket = key->packed.ticket;
    if (op->ending.kind != SENNIT_KIND_ATOMIC || (key->packed.flags & SN_KEY_DEVICE_ATOMICS))
        access->rkey = key->packed.rkey;
    access->mapping = key->mapping;
    if (key->mapping)
        key->mapping->references++;
    access->transfer.immediate = op->immediate;
    access->transfer.notify_id = (uint16_t)op->notify_id;
    sn_access_count(&key->peer->endpoint, buffer->size);
    return access;
}

/* What plain instructions or the device can do does not wait behind what needs the target. */
static void submit(struct access *access, const struct sn_key *key)
{
    const struct sn_peer *peer = key->peer;
    if (access->rkey != 0 &&
        !sn_mover_reaches(&access->mover, request_of(access), is_kind(access, SENNIT_KIND_GET)))
        access->rkey = 0;
    bool unaided = sn_key_direct(key) || (access->rkey != 0 && peer->one_sided->fences == 0 &&
                                          sn_native_possible(&peer->endpoint));
    sn_request_submit(request_of(access), unaided ? SN_LANE_MAPPED : SN_LANE_ONE_SIDED);
}

static int32_t inject_put(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer,
                          const struct sn_op *op)
{
    struct sn_peer *peer = key->peer;
    bool notify = op->ending.flags & SENNIT_OP_NOTIFY;
    if (peer->one_sided->fences > 0 || (key->mapping && !sn_mapping_settle(key->mapping)))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    char *region = sn_key_direct(key);
    if (region && !notify) {
        sn_buffer_read(buffer, 0, region + offset, buffer->size);
        sn_access_count(&peer->endpoint, buffer->size);
        return SENNIT_OK;
    }
    if (key->packed.rkey != 0 && !notify && sn_native_possible(&peer->endpoint))
        return sn_access_inject_native(key, offset, buffer);

    struct sn_extents remote = {.current = {offset, buffer->size}};
    struct put_frame put;

    put.frame.head = (struct sn_access_head){key->packed.ticket, 0, op->immediate, op->notify_id};
    put.size = buffer->size;
    put.relayed = NULL;
    build_put(&put, buffer, 0, &remote);
    if (!sn_endpoint_lane_free(&peer->endpoint, SN_LANE_ONE_SIDED) ||
        peer->one_sided->open_put != 0 ||
        !send_put(peer, &put, SN_PUT_LAST | (notify ? SN_PUT_NOTIFY : 0),
                  sn_send_flags(op->ending.flags)))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    peer->one_sided->injected = true;
    sn_access_count(&peer->endpoint, buffer->size);
    return SENNIT_OK;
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
    if (status < 0 || (status = sn_buffer_start_scatter(&local, count)) < 0)
        return status;
    local.scatter->stager = sn_buffer_stager(whole);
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
    if ((key->packed.flags & SN_KEY_DEVICE_ATOMICS) && args->code != SENNIT_ATOMIC_ADD &&
        args->code != SENNIT_ATOMIC_COMPARE_SWAP)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A region with device atomics takes only 64-bit add and compare-and-swap.");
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
