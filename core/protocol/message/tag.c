/* Where tagged messages and their receives meet. */
#include "protocol/message/internal.h"

static struct sn_message *find_message(struct sn_matcher *matcher, const struct sn_pattern *pattern)
{
    if (SN_LIKELY(sn_list_empty(&matcher->waiting)))
        return NULL;
    struct sn_waiting *waiting = sn_matcher_find_waiting(matcher, pattern);
    return waiting ? SN_CONTAINER(waiting, struct sn_message, waiting) : NULL;
}

static void keep(struct sn_message *message)
{
    sn_message_set_held(message, true);
    sn_matcher_keep(&message->worker->messages.matcher, &message->waiting);
    /* This side has closed, and the sender must not wait for a match that may never come. */
    if (message->envelope.endpoint->close.sent)
        sn_message_give_up(message, SENNIT_ERR_CLOSED);
}

/* Feeds a new receive from the messages that wait. Returns whether it is still posted. */
static bool take_waiting(struct sn_worker *worker, const struct sn_pattern *pattern,
                         struct sn_message *message, uint64_t id)
{
    struct sn_recv *recv = sn_ids_find(&worker->requests, id);
    for (; message; message = find_message(&worker->messages.matcher, pattern)) {
        sn_matcher_remove(&worker->messages.matcher, &message->waiting);
        if (!sn_recv_take(recv, message))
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
    struct sn_message *message = find_message(&worker->messages.matcher, pattern);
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
    struct sn_message *message = find_message(&worker->messages.matcher, pattern);
    if (!message)
        return false;
    completion->kind = SENNIT_KIND_TAG_RECV;
    sn_message_describe(message, completion);
    if (flags != 0) {
        sn_matcher_remove(&worker->messages.matcher, &message->waiting);
        sn_message_hand_over(message, completion, flags & SENNIT_OP_CLAIM);
    }
    return true;
}

void sn_tag_match_message(struct sn_message *message)
{
    struct sn_matcher *matcher = &message->worker->messages.matcher;
    struct sn_posted *posted;
    while (
        (posted = sn_matcher_find_posted(matcher, message->waiting.tag, message->waiting.source))) {
        if (sn_recv_take(sn_recv_of(posted), message))
            return;
    }
    keep(message);
}

int32_t sn_tag_put_back(struct sn_message *message)
{
    if (message->envelope.kind != SENNIT_KIND_TAG_RECV)
        return SN_FAIL(SENNIT_ERR_INVALID, "Only a tagged message can be put back.");
    if (message->envelope.retracted && message->envelope.operation != 0) {
        sn_message_answer(message, SENNIT_ERR_CANCELLED);
        sn_message_free(message);
    } else if (sn_message_is_void(message)) {
        message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
        sn_message_free(message);
    } else {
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
    if (!message || message->envelope.kind != SENNIT_KIND_TAG_RECV)
        return;
    message->envelope.retracted = true;
    if (sn_list_linked(&message->waiting.arrival))
        sn_message_give_up(message, SENNIT_ERR_CANCELLED);
}
