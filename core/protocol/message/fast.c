/*
 * The fast paths of small messages that meet no special case. Each checks first and changes things
 * second, so that it can hand any frame or call to the general path untouched.
 */
#include "protocol/message/internal.h"

SN_HOT_INLINE sennit_completion describe(const struct sn_endpoint *ep, uint64_t token,
                                         uint16_t kind, uint64_t tag, void *data, uint64_t size)
{
    sennit_completion completion = {
        .token = token, .kind = kind, .size = size, .data = data, .tag = tag};
    return *sn_endpoint_sign(ep, &completion);
}

/* ---- Tagged messages ---- */

SN_HOT_INLINE bool is_simple(const struct sn_recv *recv, uint64_t size, uint32_t allowed_flags)
{
    const struct sn_request *request = &recv->request;
    return (request->ending.flags & ~allowed_flags) == 0 && !request->ending.counter &&
           size <= request->buffer.size;
}

SN_HOT_INLINE void report_tag(struct sn_worker *worker, struct sn_queue *queue,
                              const sennit_completion *completion)
{
    if (SN_LIKELY(sn_queue_is_polled_directly(worker, queue))) {
        sn_queue_unreserve(queue);
        sn_direct_poll_add(&worker->queues.poll, completion);
    } else {
        sn_queue_push_record(queue, completion, NULL);
    }
}

/* Keeps a small message that no receive matches. Returns false if it must take the general path. */
SN_HOT_INLINE bool keep_small(const struct sn_envelope *envelope, const char *payload)
{
    struct sn_endpoint *ep = envelope->endpoint;
    struct sn_worker *worker = ep->worker;
    if (envelope->size > SN_SMALL_PAYLOAD || !worker->messages.spares || ep->close.sent)
        return false;
    struct sn_message *message = sn_message_take_spare(worker);
    message->envelope = *envelope;
    message->born = worker->host.reactor.stamp;
    ep->pins++;
    sn_arrival_admit(ep, envelope->size);
    sn_copy(message->data, payload, envelope->size);
    sn_message_set_held(message, true);
    sn_matcher_stamp(&worker->messages.matcher, &message->waiting, envelope->tag,
                     sn_tag_source(ep, envelope->flags & SN_MESSAGE_SECOND_SPACE));
    sn_matcher_keep(&worker->messages.matcher, &message->waiting);
    return true;
}

bool sn_tag_take_fast(struct sn_worker *worker, const struct sn_pattern *pattern,
                      struct sn_buffer buffer, struct sn_ending ending)
{
    struct sn_matcher *matcher = &worker->messages.matcher;
    if (!SN_FAST_PATHS || sn_list_empty(&matcher->waiting) || ending.queue->spare == 0)
        return false;
    struct sn_message *message =
        SN_CONTAINER(matcher->waiting.next, struct sn_message, waiting.arrival);
    const struct sn_envelope *envelope = &message->envelope;
    if (!sn_matches(*pattern, message->waiting.tag, message->waiting.source) || !message->data ||
        envelope->operation != 0 || envelope->size > buffer.size || !sn_order_is_plain(message) ||
        !sn_list_empty(&worker->messages.transits))
        return false;
    sn_matcher_remove(matcher, &message->waiting);
    sn_copy(buffer.data, message->data, envelope->size);
    sn_ending_reserve(&ending);
    sennit_completion *completion = sn_ending_report(worker, &ending, SENNIT_OK, NULL);
    sn_envelope_describe(envelope, completion);
    completion->data = buffer.data;
    sn_message_free(message);
    worker->messages.catching_up = true;
    return true;
}

/*
 * For a message that may be of the second space or have an immediate value, and a receive that may
 * have to be searched for, name its source, or be marked.
 */
SN_APART void sn_fast_search_tag(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_worker *worker = ep->worker;
    bool has_immediate = sn_header_flags(header) & SN_MESSAGE_IMMEDIATE;
    uint64_t length = sn_header_length(header),
             size = length - (1 + has_immediate) * sizeof(uint64_t);
    if (size > length || !sn_arrival_is_routine(ep, size)) {
        sn_arrival_take(link, header, bytes);
        return;
    }
    uint64_t tag = sn_load64(bytes + length - sizeof tag);
    uint64_t source = sn_tag_source(ep, sn_header_flags(header) & SN_MESSAGE_SECOND_SPACE);
    struct sn_matcher *matcher = &worker->messages.matcher;
    struct sn_posted *first = sn_matcher_find_first(matcher, tag, source);
    struct sn_posted *posted =
        SN_LIKELY(first) ? first : sn_matcher_find_posted(matcher, tag, source);
    uint64_t immediate = has_immediate ? sn_load64(bytes + size) : 0;
    if (!posted && keep_small(&(struct sn_envelope){.endpoint = ep,
                                                    .tag = tag,
                                                    .size = size,
                                                    .immediate = immediate,
                                                    .flags = sn_header_flags(header),
                                                    .kind = SENNIT_KIND_TAG_RECV},
                              bytes))
        return;
    if (!posted || !is_simple(sn_recv_of(posted), size, SN_LAYER_FLAGS)) {
        sn_arrival_take(link, header, bytes);
        return;
    }
    struct sn_request *request = &sn_recv_of(posted)->request;
    if (SN_LIKELY(first))
        sn_matcher_drop_first(matcher);
    else
        sn_matcher_unpost(matcher, posted);
    sn_copy(request->buffer.data, bytes, size);
    sn_arrival_admit(ep, size);
    sn_arrival_pause_if_sated(worker);
    sennit_completion completion =
        describe(ep, request->ending.token, SENNIT_KIND_TAG_RECV, tag, request->buffer.data, size);
    uint64_t flags = (has_immediate ? SENNIT_COMPLETION_IMMEDIATE : 0) |
                     (request->ending.flags & SENNIT_OP_MARK ? SENNIT_COMPLETION_MARKED : 0);
    /* Status, kind and flags in one store, so that the copy's one load of them need not stall. */
    sn_store64((char *)&completion + offsetof(sennit_completion, status),
               (SENNIT_KIND_TAG_RECV | flags << 16) << 32);
    completion.immediate = immediate;
    report_tag(worker, request->ending.queue, &completion);
    sn_request_free(request);
}

SN_APART void sn_fast_take_tag(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_worker *worker = ep->worker;
    uint64_t size = sn_header_length(header) - sizeof(uint64_t);
    if (SN_UNLIKELY(sn_header_length(header) < sizeof(uint64_t) ||
                    !sn_arrival_is_routine(ep, size))) {
        sn_arrival_take(link, header, bytes);
        return;
    }
    uint64_t tag = sn_load64(bytes + size);
    struct sn_posted *posted = sn_matcher_find_first(&worker->messages.matcher, tag, 0);
    if (SN_UNLIKELY(!posted || !is_simple(sn_recv_of(posted), size, 0))) {
        sn_fast_search_tag(link, header, bytes);
        return;
    }
    /* A receive from any source is attached to nothing, and one with no flag has no vector. */
    struct sn_request *request = &sn_recv_of(posted)->request;
    char *data = request->buffer.data;
    sn_matcher_drop_first(&worker->messages.matcher);
    struct sn_queue *queue = request->ending.queue;
    const sennit_completion completion =
        describe(ep, request->ending.token, SENNIT_KIND_TAG_RECV, tag, data, size);
    sn_arrival_admit(ep, size);
    sn_arrival_pause_if_sated(worker);
    report_tag(worker, queue, &completion);
    sn_ids_give_back(&worker->requests, &request->item);
    sn_copy(data, bytes, size);
}

bool sn_tag_inject_fast(struct sn_endpoint *ep, uint64_t tag, const void *data, uint64_t size,
                        uint32_t flags, uint64_t immediate)
{
    bool has_immediate = flags & SENNIT_OP_IMMEDIATE;
    uint64_t trailer[] = {immediate, tag};
    const struct iovec pieces[] = {{(void *)data, size},
                                   {trailer + !has_immediate, (1 + has_immediate) * sizeof tag}};
    uint64_t header = sn_header(SN_FRAME_TAG, sn_tag_flags_for(flags), 0, size + pieces[1].iov_len);
    if (SN_UNLIKELY(!SN_FAST_PATHS || size > SN_MAX_INJECT || !sn_send_may_go_now(ep, 0, size) ||
                    !sn_endpoint_send(ep, header, pieces, SN_COUNT(pieces), SN_SEND_NOW)))
        return false;
    sn_send_account(ep, 1, size, size);
    sn_endpoint_promise(ep);
    return true;
}

/* ---- Active messages ---- */

SN_APART static void queue_am(struct sn_message *message, const struct sn_ending *ending)
{
    const struct sn_envelope *envelope = &message->envelope;
    const sennit_completion completion = describe(envelope->endpoint, ending->token, SENNIT_KIND_AM,
                                                  envelope->tag, NULL, envelope->size);
    sn_message_set_held(message, true);
    message->born = message->worker->host.reactor.stamp;
    ending->queue->spare--;
    sn_queue_push_record(ending->queue, &completion, &message->on_take);
}

/* For a small one that goes only to a queue, when nothing need grow. */
SN_APART void sn_fast_take_am(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_worker *worker = ep->worker;
    uint64_t size = sn_header_length(header);
    uint16_t id = sn_header_id(header);
    const struct sn_binding *binding = sn_binding_of_am(worker, id);
    struct sn_queue *queue = binding ? binding->ending.queue : NULL;
    if (SN_UNLIKELY(!queue || binding->ending.counter || queue->spare == 0 ||
                    size > SN_SMALL_PAYLOAD || !worker->messages.spares ||
                    !sn_arrival_is_routine(ep, size))) {
        sn_arrival_take(link, header, bytes);
        return;
    }
    struct sn_message *message = sn_message_take_spare(worker);
    message->envelope =
        (struct sn_envelope){.endpoint = ep, .tag = id, .size = size, .kind = SENNIT_KIND_AM};
    ep->pins++;
    sn_arrival_admit(ep, size);
    if (SN_UNLIKELY(!sn_queue_is_polled_directly(worker, queue) ||
                    !sn_stride_has_message(worker->queues.poll.stride))) {
        sn_copy(message->data, bytes, size);
        queue_am(message, &binding->ending);
        return;
    }
    sennit_completion completion =
        describe(ep, binding->ending.token, SENNIT_KIND_AM, id, message->data, size);
    message->release_is_urgent = false;
    completion.message = sn_object_publish(&message->object, worker->gate, SN_HANDLE_MESSAGE);
    sn_direct_poll_add(&worker->queues.poll, &completion);
    sn_copy(message->data, bytes, size);
}
