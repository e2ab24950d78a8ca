#include "protocol/message.h"

#include "protocol/control.h"
#include "protocol/credit.h"

#include <stdlib.h>

enum {
    MALLOC_ALIGNMENT = 16
};

static void taken(struct sn_parcel *parcel, sennit_completion *completion, bool seen)
{
    sn_message_hand_over(SN_CONTAINER(parcel, struct sn_message, parcel), completion, seen);
}

struct sn_message *sn_message_create(struct sn_protocol *protocol,
                                     const struct sn_envelope *envelope, const void *header,
                                     uint32_t header_size, const void *payload)
{
    bool offer = envelope->flags & SN_MESSAGE_OFFER;
    size_t header_at = sn_align_up(sizeof(struct sn_message), MALLOC_ALIGNMENT);
    size_t data_at = sn_align_up(header_at + header_size, MALLOC_ALIGNMENT);
    size_t data_room = offer ? 0 : protocol->alignment - MALLOC_ALIGNMENT + envelope->size;
    struct sn_message *message = malloc(data_at + data_room);
    if (!message || !sn_object_prepare(&message->object, protocol->engine.gate)) {
        free(message);
        return NULL;
    }
    char *block = (char *)message;
    message->parcel.taken = taken;
    message->protocol = protocol;
    message->envelope = *envelope;
    message->header = header_size > 0 ? block + header_at : NULL;
    message->header_size = (uint16_t)header_size;
    sn_copy(block + header_at, header, header_size);
    data_at += -(uintptr_t)(block + data_at) & (protocol->alignment - 1);
    message->data = offer ? NULL : block + data_at;
    if (payload && !offer)
        sn_copy(message->data, payload, envelope->size);
    message->held = message->data_apart = false;
    message->filled = 0;
    message->attachment = NULL;
    sn_list_init(&message->waiting.arrival);
    sn_list_init(&message->awaited);
    sn_list_append(&protocol->messages, &message->member);
    if (envelope->peer)
        envelope->peer->endpoint.pins++;
    if (envelope->peer && envelope->operation != 0)
        sn_list_append(&envelope->peer->awaited, &message->awaited);
    return message;
}

bool sn_message_allocate_data(struct sn_message *message)
{
    void *data;
    if (posix_memalign(&data, message->protocol->alignment, sn_max(1, message->envelope.size)) != 0)
        return false;
    message->data = data;
    message->data_apart = true;
    return true;
}

void sn_message_set_held(struct sn_message *message, bool held)
{
    struct sn_peer *peer = message->envelope.peer;
    if (message->held == held)
        return;
    message->held = held;
    uint64_t envelopes = sn_envelope_cost(message->header_size);
    uint64_t bytes = message->data ? message->envelope.size : 0;
    if (held) {
        sn_credit_hold(peer, SN_ENVELOPES, envelopes);
        sn_credit_hold(peer, SN_BYTES, bytes);
    } else {
        sn_credit_let_go(peer, SN_ENVELOPES, envelopes);
        sn_credit_let_go(peer, SN_BYTES, bytes);
    }
}

struct sn_envelope sn_message_take_envelope(struct sn_message *message)
{
    struct sn_envelope envelope = message->envelope;
    message->envelope.operation = 0;
    sn_list_remove(&message->awaited);
    return envelope;
}

void sn_message_answer(struct sn_message *message, int32_t status)
{
    if (message->envelope.operation != 0)
        sn_control_ack(message->envelope.peer, sn_message_take_envelope(message).operation, status,
                       0);
}

void sn_message_free_memory(struct sn_message *message)
{
    if (message->data_apart)
        free(message->data);
    free(message);
}

void sn_message_free(struct sn_message *message)
{
    struct sn_peer *peer = message->envelope.peer;
    if (message->attachment)
        message->attachment->drop(message->attachment);
    sn_message_answer(message, SENNIT_ERR_DECLINED);
    sn_message_set_held(message, false);
    sn_list_remove(&message->member);
    sn_object_finish(&message->object, message->protocol->engine.gate);
    sn_message_free_memory(message);
    if (peer)
        sn_endpoint_unpin(&peer->endpoint);
}

void sn_message_describe(const struct sn_message *message, sennit_completion *completion)
{
    sn_envelope_describe(&message->envelope, completion);
    if (!message->data)
        completion->flags |= SENNIT_COMPLETION_RENDEZVOUS;
}

void sn_message_hand_over(struct sn_message *message, sennit_completion *completion, bool seen)
{
    if (!seen || message->envelope.kind == SENNIT_KIND_NOTIFICATION) {
        sn_message_free(message);
        return;
    }
    sn_message_set_held(message, false);
    if (message->envelope.kind == SENNIT_KIND_AM && message->data)
        sn_message_answer(message, SENNIT_OK);
    if (message->data && message->envelope.operation != 0)
        completion->flags |= SENNIT_COMPLETION_AWAITED;
    message->release_is_urgent = message->envelope.operation != 0 || message->attachment;
    completion->data = message->data;
    completion->header = message->header;
    completion->header_size = message->header_size;
    completion->message =
        sn_object_publish(&message->object, message->protocol->engine.gate, SN_HANDLE_MESSAGE);
}

void sn_message_give_up(struct sn_message *message, int32_t status)
{
    sn_message_answer(message, status);
    bool unmatched =
        message->envelope.kind == SENNIT_KIND_TAG_RECV && sn_list_linked(&message->waiting.arrival);
    if (!unmatched || (message->data && status != SENNIT_ERR_CANCELLED))
        return;
    if (status != SENNIT_ERR_CANCELLED)
        message->envelope.peer->endpoint.stats[SN_STAT_DROPPED]++;
    sn_matcher_remove(&message->protocol->matcher, &message->waiting);
    sn_message_free(message);
}

void sn_messages_give_up_awaited(struct sn_peer *peer, int32_t status)
{
    SN_LIST_EACH (node, &peer->awaited)
        sn_message_give_up(SN_CONTAINER(node, struct sn_message, awaited), status);
}
