/*
 * The serving side of a call; call.c has the other.
 *
 * A call arrives as an active message, which carries the duty to answer: if it is freed with no
 * answer, the caller is told. Only a few of one peer's calls to an id are offered to the program at
 * a time. The rest are parked, and join the back of the queue one by one, so peers take turns. All
 * of a peer's calls stay parked while it leaves too many replies untaken.
 */
#include "protocol/message/internal.h"

#include "base/reserve.h"

enum {
    MOST_OFFERED = 4,
    /* What an unfinished reply takes besides its payload. */
    REPLY_OVERHEAD = SN_REQUEST_SIZE,
    /* The second keys of the map. */
    KEY_OF_CALL = 0,
    KEY_OF_LINE = 1
};

/* One peer's calls to one id that the program has not taken. It lasts while there are any. */
struct line {
    struct sn_map_node node;
    struct sn_list parked, due;
    uint32_t offered;
};

/* A call whose caller waits for an answer. */
struct duty {
    struct sn_attachment attachment;
    /* Its key is the caller's id for the call. */
    struct sn_map_node node;
    struct sn_message *message;
    /* NULL once the program has taken it. */
    struct line *line;
    /* Where it counts as offered again, while it is prefetched and until it is taken once more. */
    struct line *place;
    struct sn_list member, parked;
};

struct sn_service {
    struct sn_request request;
    struct sn_multimap map;
    /* Every duty; and the lines that have a parked call and a free place. */
    struct sn_list duties, due;
    uint64_t reply_bytes;
    /* Of the latest reply. */
    uint64_t round;
};
static_assert(sizeof(struct sn_service) <= SN_REQUEST_SIZE, "a service is a request");

static struct duty *duty_of(struct sn_attachment *attachment)
{
    return SN_CONTAINER(attachment, struct duty, attachment);
}

static struct sn_service *service_of(const struct duty *duty)
{
    return duty->message->envelope.endpoint->service;
}

/*
 * The peer may lack room for the replies because it holds this side's calls back in the same way.
 * Then neither could go on unless one of them serves.
 */
static bool may_be_deadlocked(const struct sn_endpoint *ep)
{
    return ep->messages.calls > 0 && !sn_list_empty(&ep->lanes[SN_LANE_MESSAGES]) &&
           (ep->flow.accounts[SN_ENVELOPES].denied || ep->flow.accounts[SN_BYTES].denied);
}

bool sn_service_is_held_up(const struct sn_endpoint *ep)
{
    return ep->service && ep->service->reply_bytes > sn_credit_max_eager(ep->worker) &&
           !may_be_deadlocked(ep);
}

bool sn_service_holds_back(const struct sn_message *message)
{
    return message->envelope.role == SN_ROLE_CALL && message->attachment &&
           sn_list_linked(&duty_of(message->attachment)->parked) &&
           sn_service_is_held_up(message->envelope.endpoint);
}

/* ---- Taking turns ---- */

static void offer_soon(struct sn_service *service)
{
    if (!sn_list_empty(&service->due) && !sn_list_linked(&service->request.lane))
        sn_request_enqueue(&service->request, SN_LANE_UNAIDED);
}

void sn_service_note_credit(struct sn_endpoint *ep)
{
    if (ep->service && may_be_deadlocked(ep))
        offer_soon(ep->service);
}

static void review(struct sn_service *service, struct line *line)
{
    sn_list_remove(&line->due);
    if (sn_list_empty(&line->parked) && line->offered == 0) {
        sn_multimap_remove(&service->map, &line->node);
        free(line);
    } else if (!sn_list_empty(&line->parked) && line->offered < MOST_OFFERED) {
        sn_list_append(&service->due, &line->due);
        offer_soon(service);
    }
}

static void leave_line(struct sn_attachment *attachment)
{
    struct duty *duty = duty_of(attachment);
    if (duty->place) {
        duty->place->offered--;
        review(service_of(duty), duty->place);
        duty->place = NULL;
    }
    if (!duty->line)
        return;
    duty->line->offered -= !sn_list_linked(&duty->parked);
    sn_list_remove(&duty->parked);
    review(service_of(duty), duty->line);
    duty->line = NULL;
}

static int32_t offer(struct duty *duty)
{
    sn_list_remove(&duty->parked);
    duty->line->offered++;
    assert(duty->line->offered > 0); /* So the line outlasts the review. */
    review(service_of(duty), duty->line);
    return sn_binding_deliver(duty->message);
}

static enum sn_step offer_parked(struct sn_request *request)
{
    struct sn_service *service = (struct sn_service *)request;
    struct sn_endpoint *ep = request->endpoint;
    while (!sn_list_empty(&service->due) && !sn_service_is_held_up(ep)) {
        struct line *line = SN_CONTAINER(service->due.next, struct line, due);
        if (offer(SN_CONTAINER(line->parked.next, struct duty, parked)) < 0)
            sn_endpoint_fault(ep, sn_fail_memory());
    }
    sn_list_remove(&request->lane);
    return SN_STEP_DONE;
}

/* ---- The end of a duty ---- */

static void detach(struct duty *duty)
{
    leave_line(&duty->attachment);
    sn_multimap_remove(&service_of(duty)->map, &duty->node);
    sn_list_remove(&duty->member);
    duty->message->attachment = NULL;
}

static void discharge(struct duty *duty)
{
    detach(duty);
    free(duty);
}

static void decline(struct sn_attachment *attachment)
{
    struct duty *duty = duty_of(attachment);
    sn_control_ack(duty->message->envelope.endpoint, duty->node.key, SENNIT_ERR_DECLINED, 0);
    discharge(duty);
}

static void drop_held(struct sn_message *message, bool parked)
{
    if (sn_list_linked(&message->waiting.arrival))
        sn_list_remove(&message->waiting.arrival);
    else if (!parked)
        sn_queues_withdraw(message->worker, &message->on_take);
    message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
    /* This frees it, and lets a line go on if it is that line's gate. */
    message->on_take.taken(&message->on_take, NULL, false);
}

/*
 * Nobody waits for the answer any more. A call that waits for the program is dropped now, and one
 * that is being prefetched when that has ended.
 */
static void abandon(struct duty *duty)
{
    struct sn_message *message = duty->message;
    bool parked = sn_list_linked(&duty->parked);
    detach(duty);
    message->envelope.retracted = true;
    if (message->held)
        drop_held(message, parked);
    free(duty);
}

static void end_service(struct sn_request *request, int32_t status)
{
    struct sn_service *service = (struct sn_service *)request;
    (void)status;
    SN_LIST_EACH (node, &service->duties)
        abandon(SN_CONTAINER(node, struct duty, member));
    sn_multimap_free(&service->map);
    request->endpoint->service = NULL;
    sn_request_free(request);
}

/* A caller that has cancelled fetches nothing, so a reply that waits for that can end now. */
void sn_service_take_cancel(struct sn_endpoint *ep, uint64_t call)
{
    /* A cancel can overtake the last fragments of its request. */
    struct sn_message *partial = ep->messages.partial_is_recv ? NULL : ep->messages.partial;
    if (partial && partial->envelope.role == SN_ROLE_CALL && partial->envelope.immediate == call)
        partial->envelope.retracted = true;
    if (!ep->service)
        return;
    struct sn_map_node *node = sn_multimap_find(&ep->service->map, call, KEY_OF_CALL);
    if (node)
        abandon(SN_CONTAINER(node, struct duty, node));
    else if (ep->service->reply_bytes > 0)
        sn_send_drop_reply(ep, call);
}

/* ---- Arrival ---- */

static struct sn_service *service_for(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.resume = offer_parked, .abort = end_service};
    if (ep->service || !(ep->service = sn_request_create_member(ep, &ops)))
        return ep->service;
    sn_multimap_init(&ep->service->map, ep->worker->host.seed);
    sn_list_init(&ep->service->duties);
    sn_list_init(&ep->service->due);
    return ep->service;
}

static struct line *line_for(struct sn_service *service, uint64_t id)
{
    struct sn_map_node *node = sn_multimap_find(&service->map, id, KEY_OF_LINE);
    if (node)
        return SN_CONTAINER(node, struct line, node);
    struct line *line = sn_malloc(sizeof *line);
    if (!line)
        return NULL;
    line->offered = 0;
    sn_list_init(&line->parked);
    sn_list_init(&line->due);
    sn_multimap_insert(&service->map, &line->node, id, KEY_OF_LINE);
    return line;
}

void sn_service_keep_place(struct sn_message *message)
{
    struct duty *duty = message->attachment ? duty_of(message->attachment) : NULL;
    if (!duty || duty->place || !(duty->place = line_for(service_of(duty), message->envelope.tag)))
        return;
    duty->place->offered++;
    review(service_of(duty), duty->place);
}

int32_t sn_service_take_call(struct sn_message *message)
{
    struct sn_envelope *envelope = &message->envelope;
    if (envelope->retracted)
        return sn_binding_deliver(message); /* That drops it. */
    struct sn_service *service = service_for(envelope->endpoint);
    struct duty *duty = service ? sn_malloc(sizeof *duty) : NULL;
    struct line *line = duty ? line_for(service, envelope->tag) : NULL;
    if (!line) {
        free(duty);
        sn_message_free(message);
        return sn_fail_memory();
    }
    bool is_next = sn_list_empty(&line->parked) && line->offered < MOST_OFFERED;
    *duty = (struct duty){
        .attachment = {.drop = decline, .taken = leave_line}, .message = message, .line = line};
    sn_multimap_insert(&service->map, &duty->node, envelope->immediate, KEY_OF_CALL);
    sn_list_append(&service->duties, &duty->member);
    sn_list_append(&line->parked, &duty->parked);
    envelope->immediate = 0;
    message->attachment = &duty->attachment;
    if (is_next && !sn_service_is_held_up(envelope->endpoint))
        return offer(duty);
    sn_message_set_held(message, true);
    review(service, line);
    return SENNIT_OK;
}

/* ---- Answers ---- */

static void answer_ended(struct sn_request *send, uint64_t call, int32_t refusal)
{
    struct sn_endpoint *ep = send->endpoint;
    (void)refusal;
    if (!ep->service)
        return;
    if (!send->started)
        sn_control_ack(ep, call, SENNIT_ERR_DECLINED, 0);
    ep->service->reply_bytes -= send->buffer.size + REPLY_OVERHEAD;
    offer_soon(ep->service);
}

int32_t sn_service_fail_given_up(void)
{
    return SN_FAIL(SENNIT_ERR_CANCELLED, "The caller has given the call up.");
}

static int32_t check_answerable(const struct sn_message *message)
{
    const struct sn_envelope *envelope = &message->envelope;
    if (envelope->role != SN_ROLE_CALL)
        return SN_FAIL(SENNIT_ERR_INVALID, "The message is not a call, so it takes no answer.");
    if (!message->attachment && !envelope->retracted)
        return SN_FAIL(SENNIT_ERR_INVALID, "The call has been answered already.");
    if (envelope->endpoint->closing)
        return sn_endpoint_refuse(envelope->endpoint);
    return envelope->retracted ? sn_service_fail_given_up() : SENNIT_OK;
}

static int32_t answer(struct sn_message *message, uint8_t type, struct sn_buffer *buffer,
                      struct sn_op *op)
{
    struct sn_endpoint *ep = message->envelope.endpoint;
    struct duty *duty = duty_of(message->attachment);
    const struct sn_label label = {.type = type, .tag = duty->node.key, .ended = answer_ended};
    uint64_t cost = op->ending.flags & SENNIT_OP_INJECT ? 0 : buffer->size + REPLY_OVERHEAD;
    ep->service->reply_bytes += cost;
    int32_t status = sn_send_post(ep, &label, buffer, op);
    if (status < 0) {
        ep->service->reply_bytes -= cost;
        return status;
    }
    discharge(duty);
    /* The call cannot end while its request waits to be fetched. */
    sn_message_answer(message, SENNIT_ERR_DECLINED);
    message->release_is_urgent = false;
    return SENNIT_OK;
}

/*
 * A small reply waits for the next only if it follows another to this peer, soon after the latest
 * progress, and the peer has a further call to be answered.
 */
static bool is_worth_gathering(const struct sn_endpoint *ep, uint64_t size)
{
    const struct sn_service *service = ep->service;
    return size <= SN_MAX_INJECT && service->round == ep->worker->host.round &&
           service->duties.next != service->duties.prev &&
           sn_reactor_polled_lately(&ep->worker->host.reactor);
}

int32_t sn_service_reply(struct sn_message *message, struct sn_buffer *buffer, struct sn_op *op)
{
    int32_t status = check_answerable(message);
    if (status < 0)
        return status;
    struct sn_endpoint *ep = message->envelope.endpoint;
    struct sn_host *host = &ep->worker->host;
    bool may_wait = (op->ending.flags & SENNIT_OP_MORE) && is_worth_gathering(ep, buffer->size);
    bool flush_was_due = host->needs_flush & ~SN_FLUSH_MAY_WAIT;
    if (!may_wait)
        op->ending.flags &= ~(uint32_t)SENNIT_OP_MORE;
    ep->service->round = host->round;
    status = answer(message, SN_FRAME_REPLY, buffer, op);
    if (may_wait && !flush_was_due && host->needs_flush)
        host->needs_flush = SN_FLUSH_MAY_WAIT;
    return status;
}

/* The length of as many whole UTF-8 characters as may be sent. */
static size_t cut(const char *text)
{
    size_t length = strnlen(text, SN_MAX_FAILURE_TEXT);
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

int32_t sn_service_fail(struct sn_message *message, uint64_t code, const char *text)
{
    struct sn_op op = {.ending.flags = SENNIT_OP_EAGER | SENNIT_OP_IMMEDIATE, .immediate = code};
    struct sn_buffer buffer = sn_buffer_of(text, cut(text));
    int32_t status = check_answerable(message);
    if (status >= 0 && (status = sn_buffer_own(&buffer)) >= 0 &&
        (status = answer(message, SN_FRAME_FAILURE, &buffer, &op)) < 0)
        sn_buffer_free(&buffer);
    return status;
}
