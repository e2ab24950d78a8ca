#include "protocol/plain.h"

#include "protocol/arrival.h"
#include "protocol/binding.h"
#include "protocol/protocol.h"
#include "protocol/send.h"
#include "protocol/tag.h"

/* Whether a message of this size is in order, and leaves so much credit that no grant is due. */
SN_HOT_INLINE bool is_routine(const struct sn_peer *peer, uint64_t size)
{
    return !peer->partial && !peer->close_received && sn_credit_is_ample(peer, SN_ENVELOPES, 1) &&
           sn_credit_is_ample(peer, SN_BYTES, size);
}

SN_HOT_INLINE void admit(struct sn_peer *peer, uint64_t size)
{
    peer->accounts[SN_ENVELOPES].granted--;
    peer->accounts[SN_BYTES].granted -= size;
    sn_arrival_count(peer, size);
}

SN_HOT_INLINE sennit_completion describe(const struct sn_peer *peer, uint64_t token, uint16_t kind,
                                         uint64_t tag, void *data, uint64_t size)
{
    sennit_completion completion = {
        .token = token, .kind = kind, .size = size, .data = data, .tag = tag};
    return *sn_endpoint_sign(&peer->endpoint, &completion);
}

/* ---- Tagged messages ---- */

SN_HOT_INLINE bool takes_plainly(const struct sn_recv *recv, uint64_t size, uint32_t allowed_flags)
{
    const struct sn_request *request = &recv->request;
    return (request->ending.flags & ~allowed_flags) == 0 && !request->ending.counter &&
           size <= request->buffer.size;
}

SN_HOT_INLINE void report_tag(struct sn_engine *engine, struct sn_queue *queue,
                              const sennit_completion *completion)
{
    if (SN_LIKELY(sn_queue_catches(engine, queue))) {
        sn_queue_unreserve(queue);
        sn_catcher_take(&engine->catcher, completion);
    } else {
        sn_queue_push_record(queue, completion, NULL);
    }
}

/*
 * For a message that may be of the second space or have an immediate value, and a receive that may
 * have to be searched for, name its source, or be marked.
 */
SN_APART static void search_and_take_tag(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_peer *peer = link->owner;
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    bool has_immediate = sn_header_flags(header) & SN_MESSAGE_IMMEDIATE;
    uint64_t length = sn_header_length(header),
             size = length - (1 + has_immediate) * sizeof(uint64_t);
    if (size > length || !is_routine(peer, size)) {
        sn_peer_take_frame(link, header, bytes);
        return;
    }
    uint64_t tag = sn_load64(bytes + length - sizeof tag);
    struct sn_posted *posted = sn_matcher_find_posted(
        &protocol->matcher, tag,
        sn_tag_source(peer, sn_header_flags(header) & SN_MESSAGE_SECOND_SPACE));
    if (!posted || !takes_plainly(sn_recv_of(posted), size, SN_LAYER_FLAGS)) {
        sn_peer_take_frame(link, header, bytes);
        return;
    }
    struct sn_request *request = &sn_recv_of(posted)->request;
    sennit_completion completion = describe(peer, request->ending.token, SENNIT_KIND_TAG_RECV, tag,
                                            request->buffer.data, size);
    completion.flags = (has_immediate ? SENNIT_COMPLETION_IMMEDIATE : 0) |
                       (request->ending.flags & SENNIT_OP_MARK ? SENNIT_COMPLETION_MARKED : 0);
    completion.immediate = has_immediate ? sn_load64(bytes + size) : 0;
    sn_matcher_unpost(&protocol->matcher, posted);
    sn_copy(request->buffer.data, bytes, size);
    admit(peer, size);
    report_tag(&protocol->engine, request->ending.queue, &completion);
    sn_request_free(request);
}

SN_APART static void take_tag(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_peer *peer = link->owner;
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    uint64_t size = sn_header_length(header) - sizeof(uint64_t);
    if (SN_UNLIKELY(sn_header_length(header) < sizeof(uint64_t) || !is_routine(peer, size))) {
        sn_peer_take_frame(link, header, bytes);
        return;
    }
    uint64_t tag = sn_load64(bytes + size);
    struct sn_posted *posted = sn_matcher_find_first(&protocol->matcher, tag, 0);
    if (SN_UNLIKELY(!posted || !takes_plainly(sn_recv_of(posted), size, 0))) {
        search_and_take_tag(link, header, bytes);
        return;
    }
    /* A receive from any source is attached to nothing, and one with no flag has no vector. */
    struct sn_request *request = &sn_recv_of(posted)->request;
    char *data = request->buffer.data;
    sn_matcher_drop_first(&protocol->matcher);
    struct sn_queue *queue = request->ending.queue;
    const sennit_completion completion =
        describe(peer, request->ending.token, SENNIT_KIND_TAG_RECV, tag, data, size);
    admit(peer, size);
    report_tag(&protocol->engine, queue, &completion);
    sn_ids_give_back(&protocol->engine.requests, &request->item);
    sn_copy(data, bytes, size);
}

bool sn_plain_inject(struct sn_peer *peer, uint64_t tag, const void *data, uint64_t size,
                     uint32_t flags, uint64_t immediate)
{
    struct sn_endpoint *endpoint = &peer->endpoint;
    bool has_immediate = flags & SENNIT_OP_IMMEDIATE;
    uint64_t trailer[] = {immediate, tag};
    const struct iovec pieces[] = {{(void *)data, size},
                                   {trailer + !has_immediate, (1 + has_immediate) * sizeof tag}};
    uint64_t header = sn_header(SN_FRAME_TAG,
                                (has_immediate ? SN_MESSAGE_IMMEDIATE : 0) |
                                    (flags & SENNIT_OP_SECOND_SPACE ? SN_MESSAGE_SECOND_SPACE : 0),
                                0, size + pieces[1].iov_len);
    if (SN_UNLIKELY(size > SN_MAX_INJECT || !sn_endpoint_lane_free(endpoint, SN_LANE_MESSAGES) ||
                    endpoint->closing || peer->accounts[SN_ENVELOPES].credit == 0 ||
                    peer->accounts[SN_BYTES].credit < size ||
                    !sn_endpoint_send(endpoint, header, pieces, SN_COUNT(pieces), SN_SEND_NOW)))
        return false;
    sn_send_account(peer, 1, size, size);
    return true;
}

/* ---- Active messages ---- */

SN_APART static void queue_am(struct sn_message *message, const struct sn_ending *ending)
{
    const struct sn_envelope *envelope = &message->envelope;
    const sennit_completion completion = describe(envelope->peer, ending->token, SENNIT_KIND_AM,
                                                  envelope->tag, NULL, envelope->size);
    sn_message_set_held(message, true);
    ending->queue->spare--;
    sn_queue_push_record(ending->queue, &completion, &message->parcel);
}

/* For a small one that goes only to a queue, when nothing need grow. */
SN_APART static void take_am(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_peer *peer = link->owner;
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    struct sn_engine *engine = &protocol->engine;
    uint64_t size = sn_header_length(header);
    uint16_t id = sn_header_id(header);
    const struct sn_binding *binding = sn_binding_of_am(protocol, id);
    struct sn_queue *queue = binding ? binding->ending.queue : NULL;
    if (SN_UNLIKELY(!queue || binding->ending.counter || queue->spare == 0 ||
                    size > SN_SMALL_PAYLOAD || !protocol->spare_messages ||
                    !is_routine(peer, size))) {
        sn_peer_take_frame(link, header, bytes);
        return;
    }
    struct sn_message *message = sn_message_take_spare(protocol);
    message->envelope =
        (struct sn_envelope){.peer = peer, .tag = id, .size = size, .kind = SENNIT_KIND_AM};
    peer->endpoint.pins++;
    admit(peer, size);
    if (SN_UNLIKELY(!sn_queue_catches(engine, queue) ||
                    !sn_stride_has_message(engine->catcher.stride))) {
        sn_copy(message->data, bytes, size);
        queue_am(message, &binding->ending);
        return;
    }
    sennit_completion completion =
        describe(peer, binding->ending.token, SENNIT_KIND_AM, id, message->data, size);
    message->release_is_urgent = false;
    completion.message = sn_object_publish(&message->object, engine->gate, SN_HANDLE_MESSAGE);
    sn_catcher_take(&engine->catcher, &completion);
    sn_copy(message->data, bytes, size);
}

void sn_plain_receive(struct sn_link *link, uint64_t header, const char *bytes)
{
    uint16_t type_and_flags = (uint16_t)(header >> 32);
    if (SN_LIKELY(type_and_flags == SN_FRAME_TAG))
        take_tag(link, header, bytes);
    else if (type_and_flags == SN_FRAME_AM)
        take_am(link, header, bytes);
    else if (sn_header_type(header) == SN_FRAME_TAG &&
             !(sn_header_flags(header) & ~(SN_MESSAGE_IMMEDIATE | SN_MESSAGE_SECOND_SPACE)))
        search_and_take_tag(link, header, bytes);
    else
        sn_peer_take_frame(link, header, bytes);
}
