#include "protocol/arrival.h"

#include "protocol/binding.h"

#include "protocol/credit.h"
#include "protocol/data.h"
#include "protocol/tag.h"

/* A message's frame, read from its end. Each field is read once: the peer can still change it. */
struct reader {
    const char *bytes;
    uint64_t left;
    bool overrun;
};

SN_HOT_INLINE const char *read_back(struct reader *reader, uint64_t size)
{
    reader->overrun |= size > reader->left;
    reader->left = sn_excess(reader->left, size);
    return reader->bytes + reader->left;
}

SN_HOT_INLINE uint64_t read_word_if(struct reader *reader, bool present)
{
    const char *word = read_back(reader, present ? sizeof(uint64_t) : 0);
    return present && !reader->overrun ? sn_load64(word) : 0;
}

static inline uint64_t source_of(const struct sn_envelope *envelope)
{
    return sn_tag_source(envelope->peer, envelope->flags & SN_MESSAGE_SECOND_SPACE);
}

static int32_t route(struct sn_message *message)
{
    const struct sn_envelope *envelope = &message->envelope;
    if (envelope->kind == SENNIT_KIND_AM)
        return sn_binding_deliver(message);
    if (message->data && (envelope->flags & SN_MESSAGE_DELIVERED))
        sn_message_answer(message, SENNIT_OK);
    sn_matcher_stamp(&message->protocol->matcher, &message->waiting, envelope->tag,
                     source_of(envelope));
    sn_tag_match_message(message);
    return SENNIT_OK;
}

static int32_t store(const struct sn_envelope *envelope, const char *am_header,
                     uint32_t header_size, const char *payload)
{
    struct sn_peer *peer = envelope->peer;
    struct sn_message *message =
        sn_message_create(sn_peer_protocol(peer), envelope, am_header, header_size, payload);
    if (!message)
        return sn_fail_memory();
    if (!(envelope->flags & SN_MESSAGE_LONG))
        return route(message);
    /* It cannot be answered before it is whole. */
    sn_list_remove(&message->awaited);
    sn_message_set_held(message, true);
    peer->partial = message;
    return SENNIT_OK;
}

static inline struct sn_recv *find_recv(struct sn_peer *peer, uint64_t tag, uint64_t source)
{
    struct sn_posted *posted =
        sn_matcher_find_posted(&sn_peer_protocol(peer)->matcher, tag, source);
    return posted ? sn_recv_of(posted) : NULL;
}

/* Returns whether an ordinary receive was posted for the message, and has taken it. */
static inline bool deliver_directly(const struct sn_envelope *envelope, const char *payload)
{
    if (envelope->kind != SENNIT_KIND_TAG_RECV)
        return false;
    struct sn_recv *recv = find_recv(envelope->peer, envelope->tag, source_of(envelope));
    if (!recv || (recv->request.ending.flags & SN_RECV_SPECIAL))
        return false;
    if (envelope->flags & SN_MESSAGE_LONG)
        return sn_recv_await_fragments(recv, envelope);
    sn_recv_deliver(recv, envelope, payload);
    return true;
}

static int32_t admit(const struct sn_envelope *envelope, const char *am_header,
                     uint32_t header_size, const char *payload)
{
    struct sn_peer *peer = envelope->peer;
    uint64_t eager_size = envelope->flags & SN_MESSAGE_OFFER ? 0 : envelope->size;
    if (peer->partial || peer->close_received ||
        !sn_credit_charge(peer, SN_ENVELOPES, sn_envelope_cost(header_size)) ||
        !sn_credit_charge(peer, SN_BYTES, eager_size))
        return sn_violation("a message out of turn, or without credit");
    sn_arrival_count(peer, envelope->size);

    int32_t status = deliver_directly(envelope, payload)
                         ? SENNIT_OK
                         : store(envelope, am_header, header_size, payload);
    sn_credit_keep_up(peer, SN_ENVELOPES);
    sn_credit_keep_up(peer, SN_BYTES);
    return status;
}

static bool flags_make_sense(const struct sn_envelope *envelope, uint64_t inline_size)
{
    uint32_t flags = envelope->flags;
    bool sized = flags & SN_MESSAGE_HAS_SIZE;
    return !(flags & ~SN_MESSAGE_KNOWN) && (flags & SN_MESSAGE_HAS_SIZE) != SN_MESSAGE_HAS_SIZE &&
           !(sized && inline_size > 0) && !((flags & SN_MESSAGE_LONG) && envelope->size == 0) &&
           !(flags & SN_MESSAGE_HAS_OPERATION) == !envelope->operation &&
           envelope->size <= INT64_MAX;
}

int32_t sn_arrival_take(struct sn_peer *peer, uint64_t header, const char *bytes)
{
    bool tagged = sn_header_type(header) == SN_FRAME_TAG;
    uint8_t flags = sn_header_flags(header);
    struct reader reader = {bytes, sn_header_length(header), false};
    struct sn_envelope envelope = {
        .peer = peer, .flags = flags, .kind = tagged ? SENNIT_KIND_TAG_RECV : SENNIT_KIND_AM};
    envelope.tag = tagged ? read_word_if(&reader, true) : sn_header_id(header);
    uint64_t header_size = read_word_if(&reader, flags & SN_MESSAGE_HEADER);
    envelope.immediate = read_word_if(&reader, flags & SN_MESSAGE_IMMEDIATE);
    envelope.operation = read_word_if(&reader, flags & SN_MESSAGE_HAS_OPERATION);
    envelope.size = read_word_if(&reader, flags & SN_MESSAGE_HAS_SIZE);
    envelope.rkey = read_word_if(&reader, flags & SN_MESSAGE_RKEY);
    const char *am_header = read_back(&reader, header_size);
    if (reader.overrun || header_size > (tagged ? 0 : SN_MAX_AM_HEADER) ||
        (flags != 0 && !flags_make_sense(&envelope, reader.left)))
        return sn_violation("a malformed message");
    if (flags & SN_MESSAGE_HAS_SIZE)
        return admit(&envelope, am_header, (uint32_t)header_size, NULL);
    envelope.size = reader.left;
    return admit(&envelope, am_header, (uint32_t)header_size, bytes);
}

int32_t sn_arrival_place_fragment(struct sn_peer *peer, struct sn_bulk *bulk)
{
    const struct sn_message *message = peer->partial;
    uint64_t offset = sn_data_head_of(bulk).offset;
    if (peer->partial_is_recv)
        return sn_recv_place_fragment(peer->partial, bulk, offset);
    if (!message || offset + bulk->done != message->filled)
        return sn_violation("a fragment out of turn");
    struct sn_buffer buffer = sn_buffer_of(message->data, message->envelope.size);
    return sn_data_place(bulk, &buffer, offset, buffer.size);
}

int32_t sn_arrival_fragment_placed(struct sn_peer *peer, uint32_t size)
{
    if (peer->partial_is_recv) {
        sn_recv_fragment_placed(peer->partial, size);
        return SENNIT_OK;
    }
    struct sn_message *message = peer->partial;
    message->filled += size;
    if (message->filled < message->envelope.size)
        return SENNIT_OK;
    peer->partial = NULL;
    if (message->envelope.operation != 0)
        sn_list_append(&peer->awaited, &message->awaited);
    return route(message);
}

void sn_arrival_end(struct sn_peer *peer)
{
    assert(!peer->partial_is_recv); /* That receive has ended with the endpoint. */
    if (peer->partial) {
        peer->endpoint.stats[SN_STAT_DROPPED]++;
        sn_message_free(peer->partial);
        peer->partial = NULL;
    }
    sn_messages_give_up_awaited(peer, SENNIT_ERR_CLOSED);
}
