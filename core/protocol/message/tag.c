/* Where tagged messages and their receives meet. */
#include "protocol/message/internal.h"

/* A program that only polls with a timeout has posted its receive again by then. */
#define GIVEN_UP_AFTER (100 * SN_MILLISECOND)

/* `posted` is the receive that asks, if it is posted already. */
static struct sn_message *find_message(struct sn_worker *worker, const struct sn_pattern *pattern,
                                       const struct sn_posted *posted)
{
    struct sn_matcher *matcher = &worker->messages.matcher;
    if (SN_LIKELY(sn_list_empty(&matcher->waiting)))
        return NULL;
    struct sn_waiting *waiting = sn_matcher_find_waiting(matcher, pattern);
    if (!waiting)
        return NULL;
    struct sn_message *message = sn_message_at(&waiting->arrival);
    return SN_LIKELY(sn_order_is_plain(message)) ? message
                                                 : sn_order_find(worker, *pattern, posted);
}

/* A message that is held back from a posted receive may not go to a later one. */
static struct sn_recv *find_recv(struct sn_message *message)
{
    const struct sn_waiting *waiting = &message->waiting;
    struct sn_posted *posted =
        sn_matcher_find_posted(&message->worker->messages.matcher, waiting->tag, waiting->source);
    return posted && !sn_order_holds_back(&message->envelope, waiting->order,
                                          sn_posted_pattern(posted))
               ? sn_recv_of(posted)
               : NULL;
}

bool sn_tag_give(struct sn_recv *recv, struct sn_pattern pattern, struct sn_message *message)
{
    struct sn_endpoint *ep = message->envelope.endpoint;
    sn_order_note_taken(ep, message->waiting.tag, message->waiting.source);
    if (SN_LIKELY(message->data && ep->messages.detours == 0))
        return sn_recv_take(recv, message);
    const struct sn_match match = sn_match_of(recv, pattern, ep, message->waiting.order);
    if (!sn_recv_take(recv, message))
        return false;
    sn_transit_note_match(&match);
    return true;
}

void sn_tag_await_given_up(struct sn_worker *worker)
{
    struct sn_given_up *given_up = &worker->messages.given_up;
    if (sn_timer_running(&given_up->timer))
        return;
    given_up->order = worker->messages.matcher.next_order;
    sn_reactor_start_timer(&worker->host.reactor, &given_up->timer, sn_now() + GIVEN_UP_AFTER);
}

static bool was_given_up(const struct sn_message *message)
{
    const struct sn_given_up *given_up = &message->worker->messages.given_up;
    for (uint32_t i = 0; i < given_up->count; i++) {
        if (sn_matches(given_up->patterns[i], message->waiting.tag, message->waiting.source))
            return true;
    }
    return false;
}

static void keep(struct sn_message *message)
{
    sn_message_set_held(message, true);
    sn_matcher_keep(&message->worker->messages.matcher, &message->waiting);
    sn_transit_review_soon(message->worker);
    if (!message->data && was_given_up(message))
        sn_tag_await_given_up(message->worker);
    /* This side has closed, and the sender must not wait for a match that may never come. */
    if (message->envelope.endpoint->close.sent)
        sn_message_give_up(message, SENNIT_ERR_CLOSED);
}

/* Feeds a new receive from the messages that wait. Returns whether it is still posted. */
static bool take_waiting(struct sn_worker *worker, const struct sn_pattern *pattern,
                         struct sn_message *message, uint64_t id)
{
    struct sn_recv *recv = sn_ids_find(&worker->requests, id);
    for (; message; message = find_message(worker, pattern, &recv->posted)) {
        sn_matcher_remove(&worker->messages.matcher, &message->waiting);
        if (!sn_tag_give(recv, *pattern, message))
            keep(message);
        worker->messages.catching_up = true;
        if (!sn_ids_find(&worker->requests, id) || !recv->posted.group)
            return false;
    }
    return true;
}

int32_t sn_tag_post(struct sn_worker *worker, const struct sn_pattern *pattern,
                    struct sn_buffer *buffer, struct sn_op *op)
{
    struct sn_endpoint *from = (struct sn_endpoint *)(pattern->source & ~(uint64_t)SN_SPACES);
    struct sn_message *message = find_message(worker, pattern, NULL);
    bool source_ended = from && from->ended;
    if (SN_UNLIKELY(source_ended) && !message)
        return sn_endpoint_refuse(from);
    struct sn_recv *recv = sn_recv_create(worker, op, buffer);
    if (SN_UNLIKELY(!recv))
        return sn_fail_memory();

    if (SN_UNLIKELY(op->ending.flags & SENNIT_OP_MULTI)) {
        memset(&recv->multi, 0, sizeof recv->multi);
        recv->multi.min_free = sn_max(op->min_free, 1);
    }
    recv->request.born = sn_stamp_now();
    sn_matcher_post(&worker->messages.matcher, &recv->posted, pattern);
    if (from && !source_ended)
        sn_request_attach(&recv->request, from, false);
    if (message && take_waiting(worker, pattern, message, op->id) && source_ended)
        sn_recv_ops.abort(&recv->request, from->status);
    return SENNIT_OK;
}

bool sn_tag_probe(struct sn_worker *worker, const struct sn_pattern *pattern, uint32_t flags,
                  sennit_completion *completion)
{
    struct sn_message *message = find_message(worker, pattern, NULL);
    if (!message)
        return false;
    completion->kind = SENNIT_KIND_TAG_RECV;
    sn_message_describe(message, completion);
    if (flags == 0) {
        sn_order_note_probed(message, *pattern);
        return true;
    }
    sn_order_note_taken(message->envelope.endpoint, message->waiting.tag, message->waiting.source);
    sn_order_overtake(message->envelope.endpoint, message->waiting.order, *pattern);
    sn_matcher_remove(&worker->messages.matcher, &message->waiting);
    sn_message_hand_over(message, completion, flags & SENNIT_OP_CLAIM);
    return true;
}

void sn_tag_match_message(struct sn_message *message)
{
    for (struct sn_recv *recv; (recv = find_recv(message));) {
        if (sn_tag_give(recv, sn_posted_pattern(&recv->posted), message))
            return;
    }
    keep(message);
}

/* Receives that were posted meanwhile may now have the messages that they had to pass over. */
static void match_held_back(struct sn_endpoint *ep)
{
    struct sn_matcher *matcher = &ep->worker->messages.matcher;
    SN_LIST_EACH (node, &matcher->waiting) {
        struct sn_message *message = sn_message_at(node);
        if (sn_matcher_has_no_receive(matcher))
            return;
        if (message->envelope.endpoint != ep || (ep->ended && !message->data) ||
            !find_recv(message))
            continue;
        sn_matcher_remove(matcher, &message->waiting);
        sn_tag_match_message(message);
    }
}

void sn_tag_take_fetched(struct sn_transit *transit, struct sn_message *message, int32_t status)
{
    struct sn_endpoint *ep = transit->endpoint;
    bool has_held_back = transit->has_held_back;
    sn_transit_free(transit);
    if (status >= 0) {
        sn_order_forget_probe(message);
        sn_tag_match_message(message);
    } else {
        ep->stats[SN_STAT_DROPPED]++;
        sn_message_free(message);
    }
    if (has_held_back)
        match_held_back(ep);
}

int32_t sn_tag_put_back(struct sn_message *message)
{
    if (message->envelope.kind != SENNIT_KIND_TAG_RECV)
        return SN_FAIL(SENNIT_ERR_INVALID, "Only a tagged message can be put back.");
    if (sn_message_recover(message) < 0)
        return SENNIT_ERR_NO_MEMORY;
    if (message->envelope.retracted && message->envelope.operation != 0) {
        sn_message_answer(message, SENNIT_ERR_CANCELLED);
        sn_message_free(message);
    } else if (sn_message_is_void(message)) {
        message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
        sn_message_free(message);
    } else {
        sn_order_forget_probe(message);
        sn_tag_match_message(message);
    }
    return SENNIT_OK;
}

/* Searches from both ends, since sends tend to be cancelled in or against their order. */
static struct sn_message *find_awaited(struct sn_endpoint *ep, uint64_t operation)
{
    struct sn_list *ends[] = {ep->messages.awaited.next, ep->messages.awaited.prev};
    for (; ends[0] != &ep->messages.awaited; ends[0] = ends[0]->next, ends[1] = ends[1]->prev) {
        for (size_t i = 0; i < SN_COUNT(ends); i++) {
            struct sn_message *message = SN_CONTAINER(ends[i], struct sn_message, awaited);
            if (message->envelope.operation == operation)
                return message;
        }
    }
    return NULL;
}

void sn_tag_take_retraction(struct sn_endpoint *ep, uint64_t operation)
{
    struct sn_message *message = find_awaited(ep, operation);
    if (!message) {
        if (ep->service)
            sn_recv_call_off(ep, operation);
        return;
    }
    if (message->envelope.role == SN_ROLE_CALL)
        sn_message_answer(message, SENNIT_ERR_CANCELLED);
    if (message->envelope.kind != SENNIT_KIND_TAG_RECV)
        return;
    message->envelope.retracted = true;
    if (sn_list_linked(&message->waiting.arrival))
        sn_message_give_up(message, SENNIT_ERR_CANCELLED);
}
