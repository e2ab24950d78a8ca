/*
 * Sends tagged and active messages. The envelope goes first, with the payload if that is eager and
 * fits one frame. Otherwise the payload follows in FRAGMENT frames, or in DATA frames after a CTS.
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
};

struct send {
    struct sn_request request;
    struct outgoing message;
    enum phase phase;
    bool owns_header, retracting;
    /* After the CTS: it has sent a stripe, and those that have no receipt yet. */
    bool striped;
    uint16_t stripes;
    /* The stretch of the payload that is left to send, and the receiver's operation. */
    uint64_t offset, end, receiver;
};
static_assert(sizeof(struct send) <= SN_REQUEST_SIZE, "a send is a request");

enum form {
    WAIT_FOR_CREDIT,
    EAGER,
    RENDEZVOUS
};

static enum form choose_form(struct sn_endpoint *ep, const struct outgoing *message, uint64_t size)
{
    const struct sn_account *bytes = &ep->flow.accounts[SN_BYTES];
    if (!sn_credit_covers(ep, SN_ENVELOPES, sn_envelope_cost(message->label.header_size)))
        return WAIT_FOR_CREDIT;
    if (!(message->op_flags & (SENNIT_OP_EAGER | SENNIT_OP_INJECT)) &&
        ((message->op_flags & SENNIT_OP_RENDEZVOUS) || (bytes->denied && bytes->credit < size) ||
         size > sn_endpoint_eager_limit(ep)))
        return RENDEZVOUS;
    return sn_credit_covers(ep, SN_BYTES, size) ? EAGER : WAIT_FOR_CREDIT;
}

static size_t write_trailer(uint64_t *words, const struct outgoing *message, uint32_t flags,
                            uint64_t size)
{
    size_t count = 0;
    if (flags & SN_MESSAGE_RKEY)
        words[count++] = sn_rkey_of(message->registration);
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
    uint64_t trailer[5], inline_size = 0;
    unsigned count = 0;
    if (form == EAGER &&
        buffer->size + label->header_size + sizeof trailer <= ep->link->max_frame) {
        inline_size = buffer->size;
        count = sn_buffer_slice(buffer, 0, &inline_size, pieces, SN_FRAME_PIECES - 2);
    }
    uint32_t flags = message->flags;
    if (form == RENDEZVOUS || inline_size < buffer->size) {
        flags |= form != RENDEZVOUS      ? SN_MESSAGE_LONG
                 : message->registration ? SN_MESSAGE_RTS | SN_MESSAGE_RKEY
                                         : SN_MESSAGE_RTS;
        inline_size = count = 0;
    }
    size_t trailer_size = write_trailer(trailer, message, flags, buffer->size);
    pieces[count++] = (struct iovec){(void *)label->header, label->header_size};
    pieces[count++] = (struct iovec){trailer, trailer_size};

    uint64_t header =
        sn_header(label->type, flags, label->id, inline_size + label->header_size + trailer_size);
    uint32_t send_flags =
        sn_send_flags(message->op_flags) | (flags & SN_MESSAGE_LONG ? SN_SEND_MORE : 0);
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
    send->phase = send->message.flags & SN_MESSAGE_ACKED ? AWAITING_ACK
                  : send->striped                        ? AWAITING_RECEIPTS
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
    forget_header(send);
    sn_rdma_release_payload(&send->message.registration);
    sn_request_finish(&send->request, status)->detail = detail;
    return SN_STEP_DONE;
}

static enum sn_step start(struct send *send, struct sn_endpoint *ep)
{
    const struct sn_buffer *buffer = &send->request.buffer;
    int32_t status = check_eager_size(ep, send->message.op_flags, buffer->size);
    if (status >= 0 && send->message.label.type == SN_FRAME_GROUP && !ep->peer.has_groups)
        status =
            SN_FAIL(SENNIT_ERR_UNSUPPORTED, "Its release of Sennit has no groups: upgrade it.");
    if (status < 0)
        return fail_unsent(send, status);
    enum form form = choose_form(ep, &send->message, buffer->size);
    if (form == WAIT_FOR_CREDIT &&
        (sn_credit_hopeless(ep, SN_ENVELOPES) ||
         ((send->message.op_flags & SENNIT_OP_EAGER) && sn_credit_hopeless(ep, SN_BYTES))))
        return fail_unsent(send, sn_fail_status(SENNIT_ERR_CLOSED));
    if (form == WAIT_FOR_CREDIT)
        return SN_STEP_BLOCKED;
    /* The form can change while the send waits for room. */
    if (form != RENDEZVOUS)
        sn_rdma_release_payload(&send->message.registration);
    else if (!send->message.registration)
        send->message.registration = sn_rdma_register_payload(&send->request);
    if (!send_envelope(ep, &send->message, buffer, form))
        return SN_STEP_BLOCKED;

    send->request.started = true;
    forget_header(send);
    if (form == RENDEZVOUS) {
        send->phase = AWAITING_CTS;
        sn_list_remove(&send->request.lane);
        return SN_STEP_DONE;
    }
    if (!(send->message.flags & SN_MESSAGE_LONG))
        return payload_sent(send);
    send->phase = SENDING_FRAGMENTS;
    send->end = buffer->size;
    return SN_STEP_MORE;
}

static enum sn_step send_payload(struct send *send)
{
    struct sn_request *request = &send->request;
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
    return send->offset < send->end ? SN_STEP_MORE : payload_sent(send);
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
    return send->phase == QUEUED ? start(send, request->endpoint) : send_payload(send);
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

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct send *send = (struct send *)request;
    (void)value;
    if (send->phase != AWAITING_ACK &&
        (send->phase != AWAITING_CTS || (status == SENNIT_OK && !send->message.registration)))
        return sn_violation("an ack for a message that it cannot have");
    sn_rdma_release_payload(&send->message.registration);
    if (status == SENNIT_OK)
        sn_request_succeed(request);
    else
        sn_request_finish(request, status);
    return SENNIT_OK;
}

static const struct sn_request_ops ops = {.resume = resume,
                                          .abort = abort_send,
                                          .cancel = retract,
                                          .acked = acked,
                                          .finished = stripe_arrived};

int32_t sn_send_take_cts(struct sn_endpoint *ep, const struct sn_control *cts)
{
    struct send *send = sn_request_find(ep, cts->words[0], &ops);
    if (!send || send->phase != AWAITING_CTS || cts->words[2] > send->request.buffer.size)
        return sn_violation("a CTS with no RTS");
    sn_rdma_release_payload(&send->message.registration);
    send->phase = SENDING_DATA;
    send->receiver = cts->words[1];
    send->end = cts->words[2];
    if (send->end == 0)
        payload_sent(send);
    else
        sn_request_enqueue(&send->request, SN_LANE_REPLIES);
    return SENNIT_OK;
}

struct sn_registration *sn_send_registration(struct sn_endpoint *ep, uint64_t operation)
{
    const struct send *send = sn_request_find(ep, operation, &ops);
    return send ? send->message.registration : NULL;
}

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
        return inject(ep, &message, buffer);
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
    send->retracting = send->striped = false;
    send->stripes = 0;
    send->offset = send->end = send->receiver = 0;
    sn_request_attach(&send->request, ep, true);
    sn_request_submit(&send->request, SN_LANE_MESSAGES);
    return SENNIT_OK;
}
