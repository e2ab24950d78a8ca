/*
 * The caller's side of a call; serve.c has the other.
 *
 * A call is a receive that no matcher knows, and a send of the library's own that carries the
 * request. The peer names the receive by its id: in a REPLY or a FAILURE, or in an ack if it
 * declines. The call ends only after the send, since that has the caller's buffer. An answer that
 * finds no call waiting is dropped, and its sender is told.
 */
#include "protocol/message/internal.h"

static const struct sn_request_ops ops;

static bool has_outcome(const struct sn_recv *call)
{
    return call->call.reply || call->call.status != SENNIT_OK;
}

static struct sn_request *request_of(const struct sn_recv *call)
{
    return sn_ids_find(&call->request.worker->requests, call->call.send);
}

static void drop_reply(struct sn_recv *call)
{
    if (call->call.reply)
        sn_message_free(call->call.reply);
    call->call.reply = NULL;
}

/* For the noted cause. */
static void note_failure(struct sn_recv *call, int32_t status)
{
    call->call.status = status;
    call->call.detail = sn_worker_keep_cause(call->request.worker);
    drop_reply(call);
}

/* From here on it is an ordinary receive into the library's memory. */
static void receive_reply(struct sn_recv *call)
{
    struct sn_message *reply = call->call.reply;
    reply->envelope.tag = call->call.id;
    call->request.ops = &sn_recv_ops;
    if (!sn_recv_take(call, reply))
        sn_message_free(reply);
}

static void fail(struct sn_recv *call)
{
    const struct sn_call_state state = call->call;
    sennit_completion *completion = sn_request_finish(&call->request, state.status);
    completion->detail = state.detail;
    completion->tag = state.id;
    completion->immediate = state.code;
    if (state.status == SENNIT_ERR_CALL_FAILED)
        completion->flags |= SENNIT_COMPLETION_IMMEDIATE;
}

static enum sn_step conclude(struct sn_request *request)
{
    struct sn_recv *call = (struct sn_recv *)request;
    sn_list_remove(&request->lane);
    request->endpoint->messages.calls--;
    /* A close that went meanwhile has given the reply's buffer back to its sender. */
    if (call->call.reply && sn_message_is_void(call->call.reply))
        note_failure(call, sn_endpoint_refuse(request->endpoint));
    if (call->call.reply)
        receive_reply(call);
    else
        fail(call);
    return SN_STEP_DONE;
}

static void conclude_if_sent(struct sn_recv *call)
{
    if (!request_of(call))
        conclude(&call->request);
}

/* A send can end inside an event of its link, where nothing else may be sent. */
static void request_ended(struct sn_request *send, uint64_t id, int32_t refusal)
{
    struct sn_recv *call = sn_request_find(send->endpoint, id, &ops);
    if (refusal < 0)
        note_failure(call, refusal);
    if (has_outcome(call))
        sn_request_enqueue(&call->request, SN_LANE_UNAIDED);
}

static void abort_call(struct sn_request *request, int32_t status)
{
    struct sn_recv *call = (struct sn_recv *)request;
    struct sn_request *send = request_of(call);
    bool untouched = status == SENNIT_ERR_ABORTED && send && !send->started;
    if (send)
        send->ops->abort(send, status);
    if (call->call.reply && !call->call.reply->data)
        drop_reply(call);
    if (!has_outcome(call)) {
        call->call.status = untouched ? SENNIT_ERR_CANCELLED : status;
        call->call.detail = untouched ? 0 : request->endpoint->detail;
    }
    conclude(request);
}

static void cancel(struct sn_request *request)
{
    struct sn_recv *call = (struct sn_recv *)request;
    struct sn_request *send = request_of(call);
    if (send && !send->started) {
        send->ops->abort(send, SENNIT_ERR_CANCELLED);
        sn_endpoint_schedule(request->endpoint);
        note_failure(call, sn_fail_status(SENNIT_ERR_CANCELLED));
    } else if (call->call.status == SENNIT_OK) {
        sn_control_send(request->endpoint, SN_FRAME_CANCEL_CALL, 0,
                        (struct sn_control){{request->item.id}});
        note_failure(call, SN_FAIL(SENNIT_ERR_CANCELLED, "The call was cancelled after its request "
                                                         "had left, so it may have been served."));
    }
    if ((send = request_of(call)))
        sn_send_call_off(send);
    conclude_if_sent(call);
}

static int32_t declined(struct sn_request *request, int32_t status, uint64_t value)
{
    struct sn_recv *call = (struct sn_recv *)request;
    (void)value;
    if (status != SENNIT_ERR_DECLINED)
        return sn_violation("an ack for a call that does not decline it");
    if (has_outcome(call))
        return SENNIT_OK;
    note_failure(call, SN_FAIL(status, "%s dropped the call to id %u without an answer.",
                               sn_endpoint_name(request->endpoint), call->call.id));
    conclude_if_sent(call);
    return SENNIT_OK;
}

static const struct sn_request_ops ops = {
    .resume = conclude, .abort = abort_call, .cancel = cancel, .acked = declined};

static void take_failure(struct sn_recv *call, struct sn_message *failure)
{
    char escaped[SN_ERROR_TEXT_SIZE];
    struct sn_text text = sn_text_on(escaped, sizeof escaped);
    if (failure->data)
        sn_text_add_escaped(&text, failure->data,
                            sn_min(failure->envelope.size, SN_MAX_FAILURE_TEXT));
    note_failure(call, text.length > 0 ? SN_FAIL(SENNIT_ERR_CALL_FAILED, "%s", escaped)
                                       : sn_fail_status(SENNIT_ERR_CALL_FAILED));
    call->call.code = failure->envelope.immediate;
    sn_message_free(failure);
}

static void take_reply(struct sn_recv *call, struct sn_message *reply)
{
    int32_t status = reply->data ? SENNIT_OK : sn_message_check_size(reply);
    call->call.reply = reply;
    if (status < 0)
        note_failure(call, status);
}

void sn_call_take_answer(struct sn_message *answer)
{
    struct sn_endpoint *ep = answer->envelope.endpoint;
    struct sn_recv *call = sn_request_find(ep, answer->envelope.tag, &ops);
    if (!call || has_outcome(call)) {
        ep->stats[SN_STAT_DROPPED]++;
        sn_message_free(answer);
        return;
    }
    if (answer->envelope.role == SN_ROLE_FAILURE)
        take_failure(call, answer);
    else
        take_reply(call, answer);
    conclude_if_sent(call);
}

int32_t sn_call_post(struct sn_endpoint *ep, struct sn_label label, struct sn_buffer *buffer,
                     struct sn_op *op)
{
    struct sn_op sending = {.ending.flags = op->ending.flags & ~(uint32_t)SENNIT_OP_MARK};
    op->ending.flags = (op->ending.flags & SENNIT_OP_MARK) | SENNIT_OP_ALLOCATE;
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    struct sn_recv *call = sn_recv_create(ep->worker, op, &(struct sn_buffer){0});
    if (!call)
        return sn_fail_memory();
    call->call = (struct sn_call_state){.size = buffer->size, .id = label.id};
    call->request.ops = &ops;
    call->request.started = true;
    /* It comes before its send in the endpoint's list, and so is the first to hear of an end. */
    sn_request_attach(&call->request, ep, false);
    label.type = SN_FRAME_CALL;
    label.tag = op->id;
    label.ended = request_ended;
    int32_t status = sn_send_post(ep, &label, buffer, &sending);
    if (status < 0) {
        sn_ending_unreserve(&call->request.ending);
        sn_request_free(&call->request);
        return status;
    }
    call->call.send = sending.id;
    ep->messages.calls++;
    return SENNIT_OK;
}
