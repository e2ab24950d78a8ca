/*
 * Brings a matched message into its receive: by one copy if the payload is here, and otherwise as
 * it arrives in fragments, in DATA frames after a CTS, or by this side's own reads.
 */
#include "protocol/message/internal.h"

#include "base/secret.h"

#include <stdlib.h>

SN_HOT_INLINE void unpost(struct sn_recv *recv)
{
    if (recv->posted.group)
        sn_matcher_unpost(&recv->request.worker->messages.matcher, &recv->posted);
}

/* ---- Multi-receives. Each message gets an ordinary receive for a part of the buffer. ---- */

static void end_multi_if_done(struct sn_recv *multi)
{
    if (multi->posted.group || multi->multi.parts > 0)
        return;
    uint64_t used = multi->multi.used;
    char *data = multi->request.buffer.data;
    /* A multi-receive's counter counts its messages, and not the end of its buffer. */
    if (multi->request.ending.counter)
        sn_counter_unreference(multi->request.ending.counter);
    multi->request.ending = (struct sn_ending){.queue = multi->request.ending.queue,
                                               .token = multi->request.ending.token,
                                               .kind = SENNIT_KIND_MULTI_RECV};
    sennit_completion *completion = sn_request_finish(&multi->request, multi->multi.status);
    completion->size = used;
    completion->data = data;
}

static void stop_multi(struct sn_recv *multi, int32_t status)
{
    if (!multi->posted.group)
        return;
    unpost(multi);
    multi->multi.status = status;
    if (multi->multi.parts > 0 && multi->request.endpoint)
        sn_request_detach(&multi->request);
    end_multi_if_done(multi);
}

static struct sn_recv *carve_part(struct sn_recv *multi, uint64_t size)
{
    const struct sn_buffer *whole = &multi->request.buffer;
    uint64_t left = whole->size - multi->multi.used;
    if (size > left && multi->multi.used > 0) {
        stop_multi(multi, SENNIT_OK);
        return NULL;
    }
    struct sn_op op = {.ending = multi->request.ending};
    op.ending.flags &= ~(uint32_t)SENNIT_OP_MULTI;
    if (op.ending.flags & SENNIT_OP_COUNTER_ONLY)
        op.ending.queue = NULL;
    struct sn_buffer piece;
    struct sn_recv *part = NULL;
    if (sn_buffer_make_part(&piece, whole, multi->multi.used, sn_min(size, left)) >= 0)
        part = sn_recv_create(multi->request.worker, &op, &piece);
    if (!part) {
        sn_buffer_free(&piece);
        stop_multi(multi, SENNIT_ERR_NO_MEMORY);
        return NULL;
    }
    part->whole = multi;
    multi->request.started = true;
    multi->multi.parts++;
    multi->multi.used += sn_min(sn_align_up(sn_max(piece.size, 1), 8), left);
    if (whole->size - multi->multi.used < multi->multi.min_free)
        stop_multi(multi, SENNIT_OK);
    return part;
}

/* ---- Ending ---- */

SN_COLD static void describe_failure(const struct sn_recv *recv, const struct sn_envelope *envelope,
                                     int32_t status, sennit_completion *completion)
{
    if (status != SENNIT_ERR_TRUNCATED) {
        const struct sn_endpoint *ep = envelope->endpoint;
        bool gpu_failed = sn_buffer_failed(&recv->request.buffer) && status != ep->status;
        bool is_noted = status == SENNIT_ERR_TOO_LARGE || status == SENNIT_ERR_CANCELLED;
        completion->detail =
            gpu_failed || is_noted ? sn_worker_keep_cause(recv->request.worker) : ep->detail;
        return;
    }
    sn_note_cause("A message of %" PRIu64 " bytes was cut to the %" PRIu64
                  " that its receive had room for. It came from %s.",
                  envelope->size, recv->request.buffer.size, sn_endpoint_name(envelope->endpoint));
    completion->detail = sn_worker_keep_cause(recv->request.worker);
    completion->excess = envelope->size - recv->request.buffer.size;
}

SN_HOT_INLINE void finish(struct sn_recv *recv, const struct sn_envelope *envelope, int32_t status,
                          struct sn_message *message)
{
    struct sn_request *request = &recv->request;
    struct sn_recv *multi = recv->whole;
    if (SN_UNLIKELY(request->ending.flags & SENNIT_OP_WHOLE) && !message && status == SENNIT_OK)
        message = sn_message_create_landed(envelope, recv->posted.order, &request->buffer);
    sennit_completion *completion = sn_ending_report(request->worker, &request->ending, status,
                                                     message ? &message->on_take : NULL);
    sn_envelope_describe(envelope, completion);
    completion->data = request->buffer.data;
    if (message && !message->data && !message->landed)
        completion->flags |= SENNIT_COMPLETION_RENDEZVOUS;
    if (SN_UNLIKELY(status < 0))
        describe_failure(recv, envelope, status, completion);
    sn_request_free(request);
    if (SN_UNLIKELY(multi)) {
        completion->flags |= SENNIT_COMPLETION_MORE;
        multi->multi.parts--;
        end_multi_if_done(multi);
    }
}

static inline int32_t status_for_size(const struct sn_recv *recv, uint64_t size)
{
    return size > recv->request.buffer.size ? SENNIT_ERR_TRUNCATED : SENNIT_OK;
}

static bool is_ahead(const struct sn_recv *recv)
{
    return recv->fetch.transit && recv->fetch.transit->is_ahead;
}

static void end_fetch(struct sn_recv *recv)
{
    struct sn_endpoint *ep = recv->fetch.envelope.endpoint;
    if (recv->fetch.transit && !is_ahead(recv))
        recv->fetch.transit->ended(recv->fetch.transit, NULL, SENNIT_OK);
    if (ep->messages.partial == recv) {
        ep->messages.partial = NULL;
        ep->messages.partial_is_recv = false;
    }
    sn_rdma_end(&recv->fetch.rdma);
    free(recv->fetch.remote);
}

static void finish_ahead(struct sn_recv *recv, int32_t status)
{
    struct sn_transit *transit = recv->fetch.transit;
    struct sn_message *message = recv->fetch.message;
    sn_request_free(&recv->request);
    transit->ended(transit, message, status);
}

static void finish_fetch(struct sn_recv *recv)
{
    const struct sn_envelope envelope = recv->fetch.envelope;
    int32_t status = sn_buffer_settle(&recv->request.buffer, SENNIT_OK);
    end_fetch(recv);
    sn_pull_end(&recv->fetch.pull, envelope.endpoint, recv->fetch.expected);
    if (is_ahead(recv) && (envelope.flags & SN_MESSAGE_MATCHED)) {
        /* The sender waits on until the program has it. */
        recv->fetch.message->envelope.operation = envelope.operation;
        sn_list_append(&envelope.endpoint->messages.awaited, &recv->fetch.message->awaited);
    } else if ((envelope.flags & SN_MESSAGE_ACKED) || envelope.rkey != 0) {
        sn_control_ack(envelope.endpoint, envelope.operation, status, 0);
    }
    if (is_ahead(recv))
        finish_ahead(recv, status);
    else
        finish(recv, &envelope, status < 0 ? status : status_for_size(recv, envelope.size),
               recv->fetch.message);
}

/* The oldest is forgotten. */
static void note_given_up(struct sn_worker *worker, struct sn_pattern pattern)
{
    struct sn_given_up *given_up = &worker->messages.given_up;
    if ((pattern.source & SN_GROUP_SPACE) || (worker->flags & SENNIT_WORKER_KEEP_MATCHES))
        return;
    if (given_up->count == SN_GIVEN_UP_KEPT)
        memmove(given_up->patterns, given_up->patterns + 1, --given_up->count * sizeof pattern);
    given_up->patterns[given_up->count++] = pattern;
}

static void abort_recv(struct sn_request *request, int32_t status)
{
    struct sn_recv *recv = (struct sn_recv *)request;
    if (request->ending.flags & SENNIT_OP_MULTI) {
        stop_multi(recv, status);
    } else if (request->started && is_ahead(recv)) {
        end_fetch(recv);
        finish_ahead(recv, status);
    } else if (request->started) {
        const struct sn_envelope envelope = recv->fetch.envelope;
        envelope.endpoint->stats[SN_STAT_DROPPED] += envelope.endpoint->messages.partial == recv;
        end_fetch(recv);
        if (recv->fetch.message) {
            sn_message_free(recv->fetch.message);
            request->buffer.data = NULL;
        }
        finish(recv, &envelope, status, NULL);
    } else {
        if (status == SENNIT_ERR_CANCELLED && recv->posted.group)
            note_given_up(request->worker, sn_posted_pattern(&recv->posted));
        unpost(recv);
        sn_request_finish(request, status);
    }
}

static bool is_fetching(const struct sn_request *request)
{
    return request->ops == &sn_recv_ops && request->started &&
           !(request->ending.flags & SENNIT_OP_MULTI);
}

static bool is_read_by_device(const struct sn_recv *recv)
{
    return recv->fetch.envelope.rkey != 0 && recv->fetch.pull.way == SN_PULL_NONE;
}

/* Ends the fetch of a call's payload, for the noted cause. A device needs nobody to finish one. */
static void call_off(struct sn_recv *recv)
{
    const struct sn_envelope envelope = recv->fetch.envelope;
    if (is_read_by_device(recv))
        return;
    envelope.endpoint->messages.has_called_off = true;
    abort_recv(&recv->request, SENNIT_ERR_CANCELLED);
    sn_control_ack(envelope.endpoint, envelope.operation, SENNIT_ERR_CANCELLED, 0);
    sn_endpoint_schedule(envelope.endpoint);
}

static void cancel(struct sn_request *request)
{
    struct sn_recv *recv = (struct sn_recv *)request;
    if (request->ending.flags & SENNIT_OP_MULTI) {
        stop_multi(recv, SENNIT_ERR_CANCELLED);
    } else if (recv->fetch.envelope.role == SN_ROLE_REPLY) {
        sn_note_cause("The call was served, and was cancelled while its reply was arriving.");
        call_off(recv);
    }
}

void sn_recv_call_off(struct sn_endpoint *ep, uint64_t operation)
{
    SN_LIST_EACH (node, &ep->requests) {
        struct sn_recv *recv = SN_CONTAINER(node, struct sn_recv, request.member);
        if (is_fetching(&recv->request) && recv->fetch.envelope.role == SN_ROLE_CALL &&
            recv->fetch.envelope.operation == operation) {
            sn_service_fail_given_up();
            call_off(recv);
            return;
        }
    }
}

/* ---- Rendezvous. A payload that has an rkey may be read; any other gets a CTS. ---- */

static struct sn_remote payload_of(const struct sn_envelope *envelope)
{
    if (envelope->address_high == 0)
        return sn_remote_of(envelope->rkey, envelope->operation);
    return (struct sn_remote){(uint64_t)envelope->address_high << 32 | (uint32_t)envelope->rkey,
                              (uint32_t)(envelope->rkey >> 32), envelope->address_high};
}

static enum sn_step read_by_device(struct sn_request *request)
{
    struct sn_recv *recv = (struct sn_recv *)request;
    uint64_t offset = recv->fetch.received;
    struct sn_remote remote = payload_of(&recv->fetch.envelope);
    remote.base += offset;
    struct sn_transfer transfer = {sn_payload_name(recv->fetch.envelope.operation),
                                   recv->fetch.expected, recv->fetch.expected - offset};
    struct sn_rdma_part part = {SN_NATIVE_READ, offset, transfer.left, remote};
    uint64_t size = sn_rdma_move(&recv->fetch.rdma, request, part, transfer);
    recv->fetch.received += size;
    if (recv->fetch.received < recv->fetch.expected)
        return size > 0 ? SN_STEP_MORE : SN_STEP_BLOCKED;
    sn_list_remove(&request->lane);
    return SN_STEP_DONE;
}

/*
 * The sender sees nothing of the reads, and if it is closing it would take a long transfer for a
 * stuck one. An ack for no operation is a sign of life that every version ignores.
 */
static void show_headway(struct sn_endpoint *ep)
{
    enum {
        READS_PER_SIGN = 8
    };
    if (++ep->messages.reads % READS_PER_SIGN == 0)
        sn_control_ack(ep, UINT64_MAX, SENNIT_OK, 0);
}

/* A sender takes its payload back only by ending the endpoint. */
static void read_finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct sn_recv *recv = (struct sn_recv *)request;
    (void)value;
    if (status < 0)
        sn_endpoint_fault(
            request->endpoint,
            sn_endpoint_fail_lost(request->endpoint, SENNIT_ERR_PEER_LOST,
                                  "the other side withdrew a message while it was being read"));
    else if (--recv->fetch.rdma.under_way == 0 && recv->fetch.received == recv->fetch.expected)
        finish_fetch(recv);
    else
        show_headway(recv->fetch.envelope.endpoint);
}

static enum sn_step resume(struct sn_request *request)
{
    struct sn_recv *recv = (struct sn_recv *)request;
    if (recv->fetch.pull.way == SN_PULL_NONE)
        return read_by_device(request);
    enum sn_step step = sn_recv_pull(recv);
    if (recv->fetch.received == recv->fetch.expected)
        finish_fetch(recv);
    else if (step == SN_STEP_LONG || step == SN_STEP_MORE)
        show_headway(request->endpoint);
    return step;
}

const struct sn_request_ops sn_recv_ops = {
    .resume = resume, .abort = abort_recv, .cancel = cancel, .finished = read_finished};

static void await_payload(struct sn_recv *recv, const struct sn_envelope *envelope,
                          struct sn_message *message)
{
    struct sn_request *request = &recv->request;
    if (!request->endpoint)
        sn_request_attach(request, envelope->endpoint, false);
    request->started = true;
    recv->fetch.envelope = *envelope;
    recv->fetch.message = message;
    recv->fetch.received = 0;
    recv->fetch.expected = request->buffer.data || request->buffer.scatter
                               ? sn_min(envelope->size, request->buffer.size)
                               : 0;
    recv->fetch.rdma = (struct sn_rdma_transfer){0};
    recv->fetch.pull = (struct sn_pull){0};
    recv->fetch.remote = NULL;
    recv->fetch.read = 0;
    recv->fetch.transit = NULL;
}

static void ask_for_payload(struct sn_recv *recv)
{
    struct sn_request *request = &recv->request;
    bool readable = recv->fetch.envelope.rkey != 0 && recv->fetch.expected > 0 &&
                    !sn_buffer_is_packed(&request->buffer);
    if (readable && sn_rdma_possible(request->endpoint) &&
        sn_rdma_reaches(&recv->fetch.rdma, request, true)) {
        sn_request_submit(request, sn_lane_for(SN_LANE_UNAIDED, recv->fetch.expected));
        return;
    }
    if (readable && sn_recv_begin_pull(recv))
        return;
    recv->fetch.envelope.rkey = 0;
    sn_recv_send_cts(recv, SN_CTS_FINAL, 0, recv->fetch.expected);
    if (recv->fetch.expected == 0)
        finish_fetch(recv);
}

static void start_fetch(struct sn_recv *recv, const struct sn_envelope *envelope,
                        struct sn_message *message)
{
    await_payload(recv, envelope, message);
    ask_for_payload(recv);
}

/* Over several paths the bytes come in any order, which note_disorder checks. */
static bool is_due(const struct sn_recv *recv, const struct sn_bulk *bulk, uint64_t offset)
{
    if (!recv->fetch.envelope.endpoint->paths)
        return offset + bulk->done == recv->fetch.received;
    return sn_fits(recv->fetch.received, sn_bulk_body_size(bulk->header) - bulk->done,
                   recv->fetch.expected);
}

/*
 * What a pull has read for itself may still come in frames, even after it has ended. After a
 * read that failed, frames may also come from further on, until the sender has heard of that. The
 * same goes for a fetch that was called off.
 */
int32_t sn_recv_place(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    struct sn_data_head head = sn_data_head_of(bulk);
    struct sn_recv *recv = sn_request_find(ep, head.operation, &sn_recv_ops);
    bool fetching = recv && is_fetching(&recv->request) && ep->messages.partial != recv;
    bool pulled = fetching && recv->fetch.pull.way != SN_PULL_NONE;
    uint64_t start = head.offset + bulk->done;
    if (recv ? pulled && start != recv->fetch.received
             : ep->link->single_copy || ep->messages.has_called_off) {
        sn_data_drop(bulk, recv && start < recv->fetch.received ? recv->fetch.received - start
                                                                : UINT64_MAX);
        return SENNIT_OK;
    }
    if (!fetching || (recv->fetch.envelope.rkey != 0 && !pulled) ||
        !is_due(recv, bulk, head.offset))
        return sn_violation("data that it was not cleared to send");
    bulk->target = recv;
    return sn_data_place(bulk, &recv->request.buffer, head.offset, recv->fetch.expected);
}

static uint32_t weigh(const struct sn_recv *recv, uint64_t start, uint64_t size)
{
    const uint64_t *seed = &recv->request.worker->host.seed, end = start + size;
    return (uint32_t)(sn_keyed_hash(seed, sizeof *seed, &end, sizeof end) -
                      sn_keyed_hash(seed, sizeof *seed, &start, sizeof start));
}

/* A receive that frames fill does not use the device's counter, so the checksum is kept there. */
static uint32_t *disorder_of(struct sn_recv *recv)
{
    return &recv->fetch.rdma.under_way;
}

/*
 * Stripes come in any order, and a bad peer could send some bytes twice and others never. Each part
 * adds a hash of its end and subtracts one of its start, so the sum comes back to 0 only if the
 * parts cover the payload once.
 */
static void note_disorder(struct sn_recv *recv, const struct sn_bulk *bulk, uint32_t size)
{
    uint64_t start = sn_data_head_of(bulk).offset + bulk->done;
    if (start != recv->fetch.received)
        *disorder_of(recv) += weigh(recv, start, size) - weigh(recv, recv->fetch.received, size);
}

int32_t sn_recv_placed(const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_recv *recv = bulk->target;
    if (!recv)
        return SENNIT_OK;
    struct sn_endpoint *ep = recv->fetch.envelope.endpoint;
    if (SN_UNLIKELY(ep->paths))
        note_disorder(recv, bulk, size);
    recv->fetch.received += size;
    if (recv->fetch.received != recv->fetch.expected)
        return SENNIT_OK;
    if (*disorder_of(recv) != 0)
        return sn_violation("stripes that overlap");
    finish_fetch(recv);
    return SENNIT_OK;
}

/* ---- Long eager messages. Their fragments follow unasked, and in order. ---- */

bool sn_recv_await_fragments(struct sn_recv *recv, const struct sn_envelope *envelope,
                             uint64_t order)
{
    const struct sn_buffer *buffer = &recv->request.buffer;
    if (!(buffer->data || buffer->scatter) || sn_buffer_stager(buffer) ||
        buffer->size < envelope->size)
        return false;
    unpost(recv);
    recv->posted.order = order;
    await_payload(recv, envelope, NULL);
    recv->fetch.envelope.rkey = 0;
    envelope->endpoint->messages.partial = recv;
    envelope->endpoint->messages.partial_is_recv = true;
    return true;
}

int32_t sn_recv_place_fragment(struct sn_recv *recv, struct sn_bulk *bulk, uint64_t offset)
{
    if (offset + bulk->done != recv->fetch.received)
        return sn_violation("a fragment out of turn");
    return sn_data_place(bulk, &recv->request.buffer, offset, recv->fetch.expected);
}

void sn_recv_fragment_placed(struct sn_recv *recv, uint32_t size)
{
    recv->fetch.received += size;
    if (recv->fetch.received == recv->fetch.expected)
        finish_fetch(recv);
}

/* ---- Fetching ahead ---- */

/* At the endpoint's end it goes first, so that receives can still have what it held back. */
static void put_first(struct sn_request *request)
{
    sn_list_remove(&request->member);
    sn_list_append(request->endpoint->requests.next, &request->member);
}

void sn_recv_fetch_ahead(struct sn_message *message, struct sn_transit *transit)
{
    const struct sn_buffer buffer = sn_buffer_of(message->data, message->envelope.size);
    struct sn_recv *recv = sn_recv_create(message->worker, &(struct sn_op){0}, &buffer);
    assert(recv);
    const struct sn_envelope envelope = sn_message_take_envelope(message);
    await_payload(recv, &envelope, message);
    put_first(&recv->request);
    recv->fetch.transit = transit;
    transit->recv = recv;
    ask_for_payload(recv);
}

/* The program's buffer must be to hold all of the payload, and no device may be writing it. */
bool sn_recv_can_part(const struct sn_recv *recv)
{
    return recv->fetch.message ||
           (recv->fetch.expected == recv->fetch.envelope.size &&
            !sn_buffer_stager(&recv->request.buffer) && !is_read_by_device(recv));
}

/* A message that has memory for the payload, and is not the one to answer the sender. */
static struct sn_message *create_stand_in(const struct sn_recv *recv)
{
    struct sn_envelope envelope = recv->fetch.envelope;
    envelope.operation = 0;
    struct sn_message *message = sn_message_create(recv->request.worker, &envelope, NULL, 0, NULL);
    if (!message || message->data || sn_message_allocate_data(message))
        return message;
    sn_message_free(message);
    return NULL;
}

/* One peer's bytes must not show behind another's message. Stripes may have landed anywhere. */
static void move_arrived(struct sn_recv *recv, struct sn_message *message)
{
    static const char zeros[4 * SN_KIB];
    struct sn_buffer *buffer = &recv->request.buffer;
    uint64_t size = recv->request.endpoint->paths ? recv->fetch.expected : recv->fetch.received;
    sn_buffer_read(buffer, 0, message->data, size);
    for (uint64_t at = 0; at < size; at += sizeof zeros)
        sn_buffer_write(buffer, at, zeros, sn_min(sizeof zeros, size - at));
    *buffer = sn_buffer_of(message->data, message->envelope.size);
    message->waiting.tag = message->envelope.tag;
    message->waiting.source = sn_envelope_source(&message->envelope);
    message->waiting.order = recv->posted.order;
    recv->fetch.message = message;
}

/* From here on it is like any long eager message that found no receive. */
static void leave_fragments(struct sn_recv *recv)
{
    struct sn_message *message = recv->fetch.message;
    message->envelope.operation = recv->fetch.envelope.operation;
    message->filled = recv->fetch.received;
    sn_message_set_held(message, true);
    end_fetch(recv);
    recv->request.endpoint->messages.partial = message;
    sn_request_free(&recv->request);
}

struct sn_recv *sn_recv_part(struct sn_recv *recv, uint64_t room)
{
    struct sn_request *request = &recv->request;
    struct sn_message *stand_in = recv->fetch.message ? NULL : create_stand_in(recv);
    const struct sn_buffer buffer = stand_in ? request->buffer : sn_buffer_of(NULL, room);
    struct sn_recv *heir =
        stand_in || recv->fetch.message
            ? sn_recv_create(request->worker, &(struct sn_op){.ending = request->ending}, &buffer)
            : NULL;
    if (!heir) {
        if (stand_in)
            sn_message_free(stand_in);
        return NULL;
    }
    sn_ending_unreserve(&request->ending);
    request->ending = (struct sn_ending){0};
    heir->request.born = request->born;
    if (stand_in)
        move_arrived(recv, stand_in);
    if (request->endpoint->messages.partial == recv)
        leave_fragments(recv);
    else
        put_first(request);
    return heir;
}

/* ---- Taking a message ---- */

SN_APART static void deliver_scattered(struct sn_recv *recv, const struct sn_envelope *envelope,
                                       const char *payload)
{
    const struct sn_buffer *buffer = &recv->request.buffer;
    sn_buffer_write(buffer, 0, payload, sn_min(envelope->size, buffer->size));
    int32_t status = sn_buffer_settle(buffer, SENNIT_OK);
    if (envelope->operation != 0)
        sn_control_ack(envelope->endpoint, envelope->operation, status, 0);
    finish(recv, envelope, status < 0 ? status : status_for_size(recv, envelope->size), NULL);
}

void sn_recv_deliver(struct sn_recv *recv, const struct sn_envelope *envelope, uint64_t order,
                     const char *payload)
{
    const struct sn_buffer *buffer = &recv->request.buffer;
    unpost(recv);
    recv->posted.order = order;
    if (SN_UNLIKELY(!payload)) {
        start_fetch(recv, envelope, NULL);
        return;
    }
    if (SN_UNLIKELY(buffer->scatter)) {
        deliver_scattered(recv, envelope, payload);
        return;
    }
    if (SN_LIKELY(buffer->data))
        sn_copy(buffer->data, payload, sn_min(envelope->size, buffer->size));
    if (SN_UNLIKELY(envelope->operation != 0))
        sn_control_ack(envelope->endpoint, envelope->operation, SENNIT_OK, 0);
    finish(recv, envelope, status_for_size(recv, envelope->size), NULL);
}

static void copy_and_free(struct sn_recv *recv, struct sn_message *message)
{
    struct sn_envelope envelope = sn_message_take_envelope(message);
    sn_recv_deliver(recv, &envelope, message->waiting.order, message->data);
    sn_message_free(message);
}

static bool is_over_limit(const struct sn_buffer *limit, const struct sn_message *message)
{
    return limit->size != 0 && message->envelope.size > limit->size;
}

/* The message becomes the receive's result. It has memory for its payload by now. */
static void give_whole(struct sn_recv *recv, struct sn_message *message, bool must_fetch)
{
    recv->request.buffer = sn_buffer_of(message->data, message->envelope.size);
    if (must_fetch) {
        struct sn_envelope envelope = sn_message_take_envelope(message);
        start_fetch(recv, &envelope, message);
        return;
    }
    sn_message_answer(message, SENNIT_OK);
    finish(recv, &message->envelope, SENNIT_OK, message);
}

/* A message that is too large is dropped, since it would fail every later receive as well. */
static bool allocate_and_fetch(struct sn_recv *recv, struct sn_message *message)
{
    struct sn_request *request = &recv->request;
    bool limited = (request->ending.flags & SENNIT_OP_WHOLE) && request->buffer.size == 0;
    int32_t status = limited                             ? sn_message_make_room(message)
                     : sn_message_allocate_data(message) ? SENNIT_OK
                                                         : SENNIT_ERR_NO_MEMORY;
    if (status >= 0) {
        give_whole(recv, message, true);
        return true;
    }
    finish(recv, &message->envelope, status, NULL);
    if (status != SENNIT_ERR_TOO_LARGE)
        return false;
    message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
    sn_message_answer(message, status);
    sn_message_free(message);
    return true;
}

bool sn_recv_take(struct sn_recv *recv, struct sn_message *message)
{
    uint32_t flags = recv->request.ending.flags;
    if ((flags & SENNIT_OP_MULTI) && !(recv = carve_part(recv, message->envelope.size)))
        return false;
    unpost(recv);
    sn_message_set_held(message, false);
    if ((flags & SENNIT_OP_CLAIM) && (message->data || !(flags & SENNIT_OP_WHOLE)))
        finish(recv, &message->envelope, SENNIT_OK, message);
    else if (!(flags & (SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM)) ||
             is_over_limit(&recv->request.buffer, message))
        copy_and_free(recv, message);
    else if (message->data)
        give_whole(recv, message, false);
    else
        return allocate_and_fetch(recv, message);
    return true;
}

int32_t sn_recv_message(struct sn_message *message, struct sn_buffer *buffer, struct sn_op *op)
{
    const struct sn_endpoint *ep = message->envelope.endpoint;
    if (sn_message_is_loan(message))
        return SN_FAIL(SENNIT_ERR_INVALID, "A loan is sent or released.");
    if (!ep)
        return SN_FAIL(SENNIT_ERR_INVALID, "A connection request is accepted or rejected.");
    if (sn_message_recover(message) < 0)
        return SENNIT_ERR_NO_MEMORY;
    if (sn_message_is_void(message) && message->envelope.retracted && !ep->closing &&
        message->envelope.role == SN_ROLE_CALL)
        return sn_service_fail_given_up();
    if (sn_message_is_void(message))
        return ep->closing
                   ? sn_endpoint_refuse(ep)
                   : SN_FAIL(SENNIT_ERR_INVALID, "The payload was fetched or passed up before.");
    struct sn_recv *recv = sn_recv_create(message->worker, op, buffer);
    if (!recv)
        return sn_fail_memory();
    if (op->ending.flags & SENNIT_OP_KEEP) {
        const struct sn_envelope envelope = sn_message_take_envelope(message);
        sn_recv_deliver(recv, &envelope, message->waiting.order, message->data);
    } else if (!(op->ending.flags & SENNIT_OP_ALLOCATE) || message->data ||
               is_over_limit(buffer, message)) {
        sn_recv_take(recv, message);
    } else if (sn_message_allocate_data(message)) {
        give_whole(recv, message, true);
    } else {
        sn_ending_unreserve(&recv->request.ending);
        sn_request_free(&recv->request);
        return sn_fail_memory();
    }
    return SENNIT_OK;
}

bool sn_messages_await_body(const struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->requests) {
        const struct sn_request *request = SN_CONTAINER(node, struct sn_request, member);
        if (request->ops == &sn_recv_ops && request->started)
            return true;
    }
    return ep->messages.partial != NULL;
}
