/*
 * Sends tagged and active messages. The envelope goes first, with the payload if that is eager and
 * fits one frame. Otherwise the payload follows in FRAGMENT frames, or in DATA frames after a CTS,
 * or the receiver reads it.
 */
#include "protocol/message/internal.h"

#include <stdlib.h>

enum phase {
    QUEUED,
    SENDING_FRAGMENTS,
    AWAITING_CTS,
    SENDING_DATA,
    AWAITING_RECEIPTS,
    AWAITING_ACK,
    HANDING_OVER
};

struct outgoing {
    struct sn_label label;
    uint64_t immediate, operation;
    /* SN_MESSAGE_ bits, and SENNIT_OP_ bits. */
    uint32_t flags, op_flags;
    /* Set while the receiver's device may read the payload. */
    struct sn_registration *registration;
    /* Where the receiver finds the payload, or 0. See SN_MESSAGE_RKEY. */
    uint64_t rkey;
    /* Not 0 with SN_RKEY_ADDRESSED. */
    uint64_t address;
};

struct send {
    struct sn_request request;
    struct outgoing message;
    enum phase phase;
    bool owns_header, retracting;
    /* The receiver may read the payload until it acks. */
    bool awaits_reader;
    /* After the CTS: it has sent a stripe, and those that have no receipt yet. */
    bool striped;
    uint16_t stripes;
    /* The stretch of the payload that is left to send, and the receiver's operation. */
    uint64_t offset, end, receiver;
    /* Why it could not be sent, or SENNIT_OK. */
    int32_t refusal;
};
static_assert(sizeof(struct send) <= SN_REQUEST_SIZE, "a send is a request");

enum form {
    WAIT_FOR_CREDIT,
    WAIT_FOR_WINDOW,
    EAGER,
    RENDEZVOUS,
    LOANED
};

/*
 * A rendezvous leaves the way empty for a round trip, so the further the peer, the larger the
 * messages that go without one. They cannot be striped, so with several paths fewer do.
 */
static bool is_eager_for_distance(struct sn_endpoint *ep, uint64_t size)
{
    if (ep->worker->messages.max_eager != SN_SETTING_AUTO || size > ep->messages.max_eager ||
        !(ep->peer.features & SN_FEATURE_WISHES))
        return false;
    uint64_t nanoseconds = sn_link_distance(ep->link);
    return nanoseconds > 0 && size <= (sn_striping(ep, size) ? nanoseconds / 8 : nanoseconds * 8);
}

static enum form choose_form_of_large(struct sn_endpoint *ep, uint64_t size)
{
    const struct sn_account *bytes = &ep->flow.accounts[SN_BYTES];
    if ((bytes->denied && bytes->credit < size) || !is_eager_for_distance(ep, size))
        return RENDEZVOUS;
    if (bytes->credit >= size)
        return EAGER;
    sn_credit_wish(ep, size);
    return WAIT_FOR_CREDIT;
}

/* A call and its reply go to the library's memory anyway, so a rendezvous would save no copy. */
static uint64_t eager_limit(const struct sn_endpoint *ep, uint8_t type)
{
    enum {
        MOST_FOR_CALLS = 256 * SN_KIB
    };
    uint64_t limit = sn_endpoint_eager_limit(ep);
    if ((type != SN_FRAME_CALL && type != SN_FRAME_REPLY) || !ep->link->single_copy ||
        ep->worker->messages.max_eager != SN_SETTING_AUTO)
        return limit;
    return sn_max(limit, sn_min(MOST_FOR_CALLS, ep->messages.max_eager));
}

static enum form choose_form(struct sn_endpoint *ep, const struct outgoing *message, uint64_t size)
{
    const struct sn_account *bytes = &ep->flow.accounts[SN_BYTES];
    if (!sn_credit_covers(ep, SN_ENVELOPES, sn_envelope_cost(message->label.header_size)))
        return WAIT_FOR_CREDIT;
    enum sn_window_state window = message->label.loan && size > 0
                                      ? sn_loan_window_state(message->label.loan)
                                      : SN_WINDOW_IS_PRIVATE;
    if (window != SN_WINDOW_IS_PRIVATE)
        return window == SN_WINDOW_IS_MAPPED ? LOANED : WAIT_FOR_WINDOW;
    if (!(message->op_flags & (SENNIT_OP_EAGER | SENNIT_OP_INJECT))) {
        if ((message->op_flags & SENNIT_OP_RENDEZVOUS) ||
            (sn_credit_is_denied(ep, SN_BYTES) && bytes->credit < size))
            return RENDEZVOUS;
        if (size > eager_limit(ep, message->label.type))
            return choose_form_of_large(ep, size);
    }
    return sn_credit_covers(ep, SN_BYTES, size) ? EAGER : WAIT_FOR_CREDIT;
}

static size_t write_trailer(uint64_t *words, const struct outgoing *message, uint32_t flags,
                            uint64_t size)
{
    size_t count = 0;
    if ((flags & SN_MESSAGE_RKEY) && message->address != 0)
        words[count++] = message->address;
    if (flags & SN_MESSAGE_RKEY)
        words[count++] = message->rkey;
    if (flags & SN_MESSAGE_HAS_SIZE)
        words[count++] = size;
    if (flags & SN_MESSAGE_HAS_OPERATION)
        words[count++] = message->operation;
    if (flags & SN_MESSAGE_IMMEDIATE)
        words[count++] = message->immediate;
    if (flags & SN_MESSAGE_HEADER)
        words[count++] = message->label.header_size;
    if (message->label.type != SN_FRAME_AM)
        words[count++] = message->label.tag;
    return count * sizeof *words;
}

/*
 * An inject, or a send flagged SENNIT_OP_MORE, gives its buffer back before the link has sent it,
 * so the link must copy those.
 */
static bool may_stay_in_place(const struct sn_endpoint *ep, const struct outgoing *message)
{
    return ep->link->ops->send_in_place &&
           !(message->op_flags & (SENNIT_OP_INJECT | SENNIT_OP_MORE));
}

/* Sends the envelope, with an eager payload if one frame holds it, and notes the form in `flags`.
 */
static bool send_envelope(struct sn_endpoint *ep, struct outgoing *message,
                          const struct sn_buffer *buffer, enum form form)
{
    const struct sn_label *label = &message->label;
    struct iovec pieces[SN_FRAME_PIECES];
    /* Only an RTS can have the sixth word. */
    uint64_t trailer[6], inline_size = 0;
    unsigned count = 0;
    if (form == EAGER &&
        buffer->size + label->header_size + 5 * sizeof *trailer <= ep->link->max_frame) {
        inline_size = buffer->size;
        count = sn_buffer_slice(buffer, 0, &inline_size, pieces, SN_FRAME_PIECES - 2);
    }
    uint32_t flags = message->flags;
    if (form == RENDEZVOUS || inline_size < buffer->size) {
        flags |= (form == RENDEZVOUS ? SN_MESSAGE_RTS : SN_MESSAGE_LONG) |
                 (message->rkey != 0 ? SN_MESSAGE_RKEY : 0);
        inline_size = count = 0;
    }
    size_t trailer_size = write_trailer(trailer, message, flags, buffer->size);
    pieces[count++] = (struct iovec){(void *)label->header, label->header_size};
    pieces[count++] = (struct iovec){trailer, trailer_size};

    uint64_t header =
        sn_header(label->type, flags, label->id, inline_size + label->header_size + trailer_size);
    uint32_t send_flags = sn_send_flags(message->op_flags) |
                          (form == EAGER && (flags & SN_MESSAGE_LONG) ? SN_SEND_MORE : 0);
    if (inline_size >= SN_WORTH_LENDING && may_stay_in_place(ep, message)
            ? !sn_rdma_send(ep, header, pieces, count, &pieces[0])
            : !sn_endpoint_send(ep, header, pieces, count, send_flags))
        return false;
    message->flags = flags;
    sn_send_account(ep, sn_envelope_cost(label->header_size), form == EAGER ? buffer->size : 0,
                    buffer->size);
    ep->stats[SN_STAT_RENDEZVOUS_SENT] += form == RENDEZVOUS;
    return true;
}

static void forget_header(struct send *send)
{
    if (send->owns_header)
        free((void *)send->message.label.header);
    send->owns_header = false;
}

static void abort_send(struct sn_request *request, int32_t status)
{
    forget_header((struct send *)request);
    sn_rdma_release_payload(&((struct send *)request)->message.registration);
    sn_request_finish(request, status);
}

/* An ack says that every stripe has arrived, and may overtake their receipts. */
static enum sn_step payload_sent(struct send *send)
{
    sn_list_remove(&send->request.lane);
    send->phase = (send->message.flags & SN_MESSAGE_ACKED) || send->awaits_reader ? AWAITING_ACK
                  : send->striped ? AWAITING_RECEIPTS
                                  : HANDING_OVER;
    if (send->phase == HANDING_OVER)
        sn_request_settle(&send->request);
    return SN_STEP_DONE;
}

static int32_t check_eager_size(const struct sn_endpoint *ep, uint32_t op_flags, uint64_t size)
{
    if (!(op_flags & SENNIT_OP_EAGER) || size <= ep->messages.max_eager)
        return SENNIT_OK;
    return SN_FAIL(SENNIT_ERR_TOO_LARGE,
                   "An eager message of %" PRIu64 " bytes is past the peer's limit of %" PRIu64
                   ": raise its receive_budget, or do not force eager.",
                   size, ep->messages.max_eager);
}

static enum sn_step fail_unsent(struct send *send, int32_t status)
{
    uint32_t detail = sn_worker_keep_cause(send->request.worker);
    send->refusal = status;
    forget_header(send);
    sn_rdma_release_payload(&send->message.registration);
    sn_request_finish(&send->request, status)->detail = detail;
    return SN_STEP_DONE;
}

/* The form can change while the send waits for room, so this is asked at each try. */
static uint64_t expose(struct send *send, enum form form)
{
    struct sn_endpoint *ep = send->request.endpoint;
    const struct sn_buffer *buffer = &send->request.buffer;
    struct outgoing *message = &send->message;
    if (form != RENDEZVOUS) {
        sn_rdma_release_payload(&message->registration);
        message->address = 0;
        return form == LOANED ? sn_loan_place(message->label.loan, buffer->data) : 0;
    }
    if (ep->link->single_copy)
        return sn_send_locate(ep, buffer);
    if (!message->registration)
        message->registration =
            sn_rdma_register_payload(&send->request, message->label.loan, &message->address);
    if (message->address != 0)
        return (uint64_t)message->registration->remote_key << 32 | SN_RKEY_ADDRESSED;
    return message->registration ? sn_rkey_of(message->registration) : 0;
}

static int32_t check_features(const struct sn_endpoint *ep, uint8_t type)
{
    bool lacks_groups = type == SN_FRAME_GROUP && !(ep->peer.features & SN_FEATURE_GROUPS);
    if (lacks_groups || (type == SN_FRAME_CALL && !(ep->peer.features & SN_FEATURE_CALLS)))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "Its release of Sennit has no %s: upgrade it.",
                       lacks_groups ? "groups" : "calls");
    return SENNIT_OK;
}

static enum sn_step start(struct send *send, struct sn_endpoint *ep)
{
    const struct sn_buffer *buffer = &send->request.buffer;
    int32_t status = check_eager_size(ep, send->message.op_flags, buffer->size);
    if (status < 0 || (status = check_features(ep, send->message.label.type)) < 0)
        return fail_unsent(send, status);
    enum form form = choose_form(ep, &send->message, buffer->size);
    if (form == WAIT_FOR_CREDIT &&
        (sn_credit_hopeless(ep, SN_ENVELOPES) ||
         ((send->message.op_flags & SENNIT_OP_EAGER) && sn_credit_hopeless(ep, SN_BYTES))))
        return fail_unsent(send, sn_fail_status(SENNIT_ERR_CLOSED));
    if (form == WAIT_FOR_CREDIT || form == WAIT_FOR_WINDOW)
        return SN_STEP_BLOCKED;
    send->message.rkey = expose(send, form);
    if (!send_envelope(ep, &send->message, buffer, form))
        return SN_STEP_BLOCKED;

    send->request.started = true;
    forget_header(send);
    if (form == RENDEZVOUS) {
        send->phase = AWAITING_CTS;
        send->awaits_reader = send->message.rkey != 0;
        sn_list_remove(&send->request.lane);
        return SN_STEP_DONE;
    }
    if (form == LOANED)
        sn_loan_note_given(send->message.label.loan, buffer->data);
    if (form == LOANED || !(send->message.flags & SN_MESSAGE_LONG))
        return payload_sent(send);
    /* Credit for another like it can come from afar while this one goes. */
    if (ep->flow.accounts[SN_BYTES].credit < buffer->size &&
        (ep->peer.features & SN_FEATURE_WISHES) && sn_link_distance(ep->link) > 0)
        sn_credit_wish(ep, buffer->size);
    send->phase = SENDING_FRAGMENTS;
    send->end = buffer->size;
    return SN_STEP_MORE;
}

static enum sn_step send_payload(struct send *send)
{
    struct sn_request *request = &send->request;
    struct sn_link *link = request->endpoint->link;
    /* A sender with many such peers is the slowest link, so they had better read for themselves. */
    if (send->awaits_reader && !link->ops->spares_room(link))
        return payload_sent(send);
    bool is_data = send->phase == SENDING_DATA;
    bool striping = is_data && sn_striping(request->endpoint, send->end);
    struct sn_bulk_way way = {.striped_size = striping ? send->end : 0,
                              .behind = send->offset > 0 && !send->striped,
                              .counts_receipts = true,
                              .in_place = may_stay_in_place(request->endpoint, &send->message)};
    struct sn_data_head head = {.operation = send->receiver, .offset = send->offset};
    uint64_t sent = sn_data_send(request, is_data ? SN_FRAME_DATA : SN_FRAME_FRAGMENT, head,
                                 send->offset, send->end - send->offset, way);
    if (sent == 0)
        return SN_STEP_BLOCKED;
    send->striped |= striping;
    send->stripes += striping;
    send->offset += sent;
    return send->offset < send->end ? sn_step_of(sent) : payload_sent(send);
}

static void stripe_arrived(struct sn_request *request, int32_t status, uint64_t value)
{
    struct send *send = (struct send *)request;
    (void)status;
    (void)value;
    if (--send->stripes == 0 && send->phase == AWAITING_RECEIPTS)
        sn_request_succeed(request);
}

static enum sn_step resume(struct sn_request *request)
{
    struct send *send = (struct send *)request;
    enum sn_step step = send->phase == QUEUED ? start(send, request->endpoint) : SN_STEP_MORE;
    /* A first fragment follows at once, or a flush would give its envelope a write of its own. */
    return step == SN_STEP_MORE ? send_payload(send) : step;
}

static void retract(struct sn_request *request)
{
    struct send *send = (struct send *)request;
    bool may_be_unmatched =
        send->phase == AWAITING_CTS ||
        (send->phase == AWAITING_ACK && send->message.flags & SN_MESSAGE_MATCHED);
    if (!may_be_unmatched || send->retracting || send->message.label.type == SN_FRAME_AM)
        return;
    send->retracting = true;
    sn_control_send(request->endpoint, SN_FRAME_RETRACT, 0,
                    (struct sn_control){{request->item.id}});
}

/* Sends no more of a payload that nobody will read. What a link has borrowed must still leave. */
static void break_off(struct send *send)
{
    struct sn_endpoint *ep = send->request.endpoint;
    bool is_lent = send->stripes > 0 || (send->offset > 0 && ep->link->ops->send_in_place);
    ep->messages.has_called_off = true;
    sn_endpoint_schedule(ep);
    send->awaits_reader = false;
    send->striped = send->stripes > 0;
    if (!is_lent)
        abort_send(&send->request, SENNIT_ERR_CANCELLED);
    else if (send->phase == SENDING_DATA)
        payload_sent(send);
}

void sn_send_call_off(struct sn_request *request)
{
    struct send *send = (struct send *)request;
    if (!(send->message.flags & SN_MESSAGE_RTS) || send->retracting)
        return;
    send->retracting = true;
    sn_control_send(request->endpoint, SN_FRAME_RETRACT, 0,
                    (struct sn_control){{request->item.id}});
    /* A reader must stop first, or it could serve bytes that the program has changed since. */
    if (!send->awaits_reader)
        break_off(send);
}

/* On one host, the receiver may have all of the payload before this side has sent it. */
static bool may_be_acked(const struct send *send, int32_t status)
{
    if (send->phase == AWAITING_CTS)
        return status != SENNIT_OK || send->awaits_reader;
    return send->phase == AWAITING_ACK || (send->phase == SENDING_DATA && send->message.rkey != 0 &&
                                           send->request.endpoint->link->single_copy);
}

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct send *send = (struct send *)request;
    uint8_t type = send->message.label.type;
    (void)value;
    if (status == SENNIT_ERR_CANCELLED && (send->message.flags & SN_MESSAGE_RTS) &&
        (type == SN_FRAME_CALL || type == SN_FRAME_REPLY)) {
        break_off(send);
        return SENNIT_OK;
    }
    if (!may_be_acked(send, status))
        return sn_violation("an ack for a message that it cannot have");
    if (status == SENNIT_OK && send->awaits_reader && !sn_is_window_place(send->message.rkey))
        sn_pull_note_peer(request->endpoint, request->buffer.size,
                          send->phase == AWAITING_CTS ? SN_PULL_ALONE : SN_PULL_HELPED);
    /* The link may have refused a frame that is now not needed, and still take a smaller one. */
    if (!request->endpoint->clear && send->message.rkey != 0 &&
        request->endpoint->link->single_copy)
        sn_endpoint_has_room(request->endpoint);
    sn_rdma_release_payload(&send->message.registration);
    if (status == SENNIT_OK)
        sn_request_succeed(request);
    else
        sn_request_finish(request, status);
    return SENNIT_OK;
}

static void detached(struct sn_request *request)
{
    const struct send *send = (struct send *)request;
    const struct sn_label *label = &send->message.label;
    if (label->loan)
        label->loan->end(label->loan, request->buffer.data, true);
    if (label->ended)
        label->ended(request, label->tag, send->refusal);
}

static const struct sn_request_ops ops = {.resume = resume,
                                          .abort = abort_send,
                                          .cancel = retract,
                                          .acked = acked,
                                          .finished = stripe_arrived,
                                          .detached = detached};

int32_t sn_send_take_cts(struct sn_endpoint *ep, uint32_t kind, const struct sn_control *cts)
{
    struct send *send = sn_request_find(ep, cts->words[0], &ops);
    if (!send && ep->messages.has_called_off)
        return SENNIT_OK;
    bool pulled = send && send->awaits_reader && ep->link->single_copy;
    uint64_t start = pulled ? cts->words[3] : 0, end = cts->words[2];
    if (!send || (send->phase != AWAITING_CTS && !pulled) || end > send->request.buffer.size ||
        start > end)
        return sn_violation("a CTS with no RTS");
    sn_rdma_release_payload(&send->message.registration);
    sn_list_remove(&send->request.lane);
    send->awaits_reader = pulled && kind == SN_CTS_WHILE_READING;
    /* What is on its way already will be there when the receiver has read up to `start`. */
    if (send->awaits_reader)
        start = sn_min(sn_max(start, send->offset), end);
    send->phase = SENDING_DATA;
    send->receiver = cts->words[1];
    send->offset = start;
    send->end = end;
    if (start == end)
        payload_sent(send);
    else
        sn_request_enqueue(&send->request, sn_lane_for(SN_LANE_REPLIES, end - start));
    return SENNIT_OK;
}

const struct sn_label *sn_send_label(const struct sn_request *request)
{
    return request->ops == &ops ? &((const struct send *)request)->message.label : NULL;
}

uint32_t sn_send_waits_for(const struct sn_request *request)
{
    const struct send *send = (const struct send *)request;
    const struct sn_endpoint *ep = request->endpoint;
    bool lacks_credit = ep->flow.accounts[SN_ENVELOPES].asked_for != 0 ||
                        ep->flow.accounts[SN_BYTES].asked_for != 0;
    switch (send->phase) {
    case QUEUED:
        return !ep->clear     ? SENNIT_WAITS_ROOM
               : lacks_credit ? SENNIT_WAITS_CREDIT
                              : SENNIT_WAITS_PEER;
    case AWAITING_CTS:
        return SENNIT_WAITS_RECEIVE;
    case AWAITING_ACK:
        return send->message.flags & SN_MESSAGE_MATCHED ? SENNIT_WAITS_RECEIVE : SENNIT_WAITS_PEER;
    default:
        return SENNIT_WAITS_ROOM;
    }
}

void sn_send_drop_reply(struct sn_endpoint *ep, uint64_t call)
{
    SN_LIST_EACH (node, &ep->requests) {
        struct send *send = SN_CONTAINER(node, struct send, request.member);
        if (send->request.ops == &ops && send->message.label.type == SN_FRAME_REPLY &&
            send->message.label.tag == call &&
            (send->phase == QUEUED || send->phase == AWAITING_CTS)) {
            abort_send(&send->request, SENNIT_ERR_CANCELLED);
            sn_endpoint_schedule(ep);
            return;
        }
    }
}

struct sn_registration *sn_send_registration(struct sn_endpoint *ep, uint64_t operation)
{
    const struct send *send = sn_request_find(ep, operation, &ops);
    return send ? send->message.registration : NULL;
}

bool sn_sends_expose_region(const struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->requests) {
        const struct send *send = SN_CONTAINER(node, struct send, request.member);
        const struct outgoing *message = &send->message;
        if (send->request.ops == &ops && message->registration && message->address != 0 &&
            !message->registration->whole && !message->label.loan)
            return true;
    }
    return false;
}

/* ---- A first message that travels with an early hello ---- */

static struct send *first_of(struct sn_endpoint *ep)
{
    struct sn_list *lane = &ep->lanes[SN_LANE_MESSAGES];
    struct send *send = SN_CONTAINER(lane->next, struct send, request.lane);
    return !sn_list_empty(lane) && send->request.ops == &ops ? send : NULL;
}

size_t sn_send_pack_first(struct sn_endpoint *ep, char *bytes, size_t capacity)
{
    const struct send *send = first_of(ep);
    if (!send)
        return 0;
    const struct outgoing *message = &send->message;
    const struct sn_label *label = &message->label;
    const struct sn_buffer *buffer = &send->request.buffer;
    uint64_t trailer[6];
    size_t trailer_size = write_trailer(trailer, message, message->flags, buffer->size);
    uint64_t length = buffer->size + label->header_size + trailer_size;
    if ((label->type != SN_FRAME_TAG && label->type != SN_FRAME_AM) || label->loan ||
        sn_buffer_stager(buffer) || SN_HEADER_SIZE + length > capacity ||
        choose_form(ep, message, buffer->size) != EAGER)
        return 0;
    const struct iovec rest[] = {{(void *)label->header, label->header_size},
                                 {trailer, trailer_size}};
    sn_store64(bytes, sn_header(label->type, message->flags, label->id, length));
    sn_buffer_read(buffer, 0, bytes + SN_HEADER_SIZE, buffer->size);
    sn_pieces_gather(bytes + SN_HEADER_SIZE + buffer->size, rest, SN_COUNT(rest));
    return SN_HEADER_SIZE + length;
}

void sn_send_first_left(struct sn_endpoint *ep)
{
    first_of(ep)->request.started = true;
}

void sn_send_first_arrived(struct sn_endpoint *ep)
{
    struct send *send = first_of(ep);
    uint64_t size = send->request.buffer.size;
    sn_send_account(ep, sn_envelope_cost(send->message.label.header_size), size, size);
    forget_header(send);
    payload_sent(send);
}

/* ---- Posting ---- */

uint64_t sn_send_await_handover(struct sn_endpoint *ep, uint64_t size, struct sn_ending ending)
{
    static const struct sn_request_ops handover_ops = {.abort = sn_request_abort};
    struct sn_op op = {.ending = ending};
    struct sn_buffer sent = sn_buffer_of(NULL, size);
    struct sn_request *request = sn_request_create(ep->worker, &handover_ops, &op, &sent);
    if (!request)
        __builtin_unreachable(); /* The caller saw to a free request and a spare place. */
    sn_request_attach(request, ep, true);
    sn_request_settle(request);
    return op.id;
}

static int32_t inject(struct sn_endpoint *ep, struct outgoing *message,
                      const struct sn_buffer *buffer)
{
    if (sn_send_may_go_now(ep, message->label.header_size, buffer->size) &&
        send_envelope(ep, message, buffer, EAGER)) {
        sn_endpoint_promise(ep);
        return SENNIT_OK;
    }
    /* This asks for any credit that is lacking, so that a later try can succeed. */
    if (sn_endpoint_lane_free(ep, SN_LANE_MESSAGES))
        choose_form(ep, message, buffer->size);
    return sn_fail_status(SENNIT_ERR_AGAIN);
}

static int32_t inject_loan(struct sn_endpoint *ep, struct outgoing *message,
                           const struct sn_buffer *buffer)
{
    struct sn_lease *loan = message->label.loan;
    if (!ep->link)
        return sn_fail_status(SENNIT_ERR_AGAIN);
    if (buffer->size == 0 || sn_loan_window_state(loan) == SN_WINDOW_IS_PRIVATE)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "This loan must be copied, so it cannot be injected.");
    if (!sn_endpoint_lane_free(ep, SN_LANE_MESSAGES) ||
        choose_form(ep, message, buffer->size) != LOANED)
        return sn_fail_status(SENNIT_ERR_AGAIN);
    message->rkey = sn_loan_place(loan, buffer->data);
    if (!send_envelope(ep, message, buffer, LOANED))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    sn_loan_note_given(loan, buffer->data);
    loan->end(loan, buffer->data, true);
    sn_endpoint_promise(ep);
    return SENNIT_OK;
}

static struct outgoing describe(const struct sn_label *label, const struct sn_op *op)
{
    static const uint32_t level_flags[] = {0, SN_MESSAGE_DELIVERED, SN_MESSAGE_MATCHED};
    return (struct outgoing){
        .label = *label,
        .immediate = op->immediate,
        .flags = label->flags | level_flags[op->level] |
                 (label->header_size > 0 ? SN_MESSAGE_HEADER : 0) |
                 (op->ending.flags & SENNIT_OP_IMMEDIATE ? SN_MESSAGE_IMMEDIATE : 0),
        .op_flags = op->ending.flags};
}

int32_t sn_send_post(struct sn_endpoint *ep, const struct sn_label *label, struct sn_buffer *buffer,
                     struct sn_op *op)
{
    struct outgoing message = describe(label, op);
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    if (message.op_flags & SENNIT_OP_INJECT)
        return label->loan ? inject_loan(ep, &message, buffer) : inject(ep, &message, buffer);
    int32_t status = check_eager_size(ep, message.op_flags, buffer->size);
    if (status < 0)
        return status;

    void *header = label->header_size > 0 ? malloc(label->header_size) : NULL;
    struct send *send =
        header || label->header_size == 0 ? sn_request_create(ep->worker, &ops, op, buffer) : NULL;
    if (!send) {
        free(header);
        return sn_fail_memory();
    }
    message.label.header = header ? memcpy(header, label->header, label->header_size) : NULL;
    message.operation = op->id;
    send->message = message;
    send->phase = QUEUED;
    send->owns_header = header != NULL;
    send->retracting = send->awaits_reader = send->striped = false;
    send->stripes = 0;
    send->refusal = SENNIT_OK;
    send->offset = send->end = send->receiver = 0;
    sn_request_attach(&send->request, ep, true);
    sn_request_submit(&send->request, SN_LANE_MESSAGES);
    return SENNIT_OK;
}
