/* Reads the frames of messages and hands each on, and puts long eager messages together. */
#include "protocol/message/internal.h"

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

static int32_t route(struct sn_message *message)
{
    const struct sn_envelope *envelope = &message->envelope;
    if (envelope->role == SN_ROLE_CALL)
        return sn_service_take_call(message);
    if (envelope->role != SN_ROLE_NONE) {
        sn_call_take_answer(message);
        return SENNIT_OK;
    }
    if (envelope->kind == SENNIT_KIND_AM)
        return sn_line_admit(message);
    if (message->data && (envelope->flags & SN_MESSAGE_DELIVERED))
        sn_message_answer(message, SENNIT_OK);
    sn_matcher_stamp(&message->worker->messages.matcher, &message->waiting, envelope->tag,
                     sn_envelope_source(envelope));
    sn_tag_match_message(message);
    return SENNIT_OK;
}

/* What a frame has besides its envelope. */
struct content {
    const char *am_header, *payload;
    uint32_t header_size;
    /* Set while this holds the payload's loan. */
    struct sn_lease *loan;
};

static int32_t store(const struct sn_envelope *envelope, struct content *content)
{
    struct sn_endpoint *ep = envelope->endpoint;
    struct sn_message *message =
        content->loan
            ? sn_message_create_leased(ep->worker, envelope, content->am_header,
                                       content->header_size, content->payload, content->loan)
            : sn_message_create(ep->worker, envelope, content->am_header, content->header_size,
                                content->payload);
    if (!message)
        return sn_fail_memory();
    content->loan = NULL;
    if (!(envelope->flags & SN_MESSAGE_LONG))
        return route(message);
    /* Its sender must not be answered until the last fragment has come. */
    sn_list_remove(&message->awaited);
    sn_message_set_held(message, true);
    ep->messages.partial = message;
    return SENNIT_OK;
}

static inline struct sn_recv *find_recv(struct sn_endpoint *ep, uint64_t tag, uint64_t source)
{
    struct sn_posted *posted = sn_matcher_find_posted(&ep->worker->messages.matcher, tag, source);
    return posted ? sn_recv_of(posted) : NULL;
}

/* Returns whether an ordinary receive was posted for the message, and has taken it. */
static inline bool deliver_directly(const struct sn_envelope *envelope, const char *payload)
{
    if (envelope->kind != SENNIT_KIND_TAG_RECV)
        return false;
    struct sn_endpoint *ep = envelope->endpoint;
    struct sn_recv *recv = find_recv(ep, envelope->tag, sn_envelope_source(envelope));
    if (!recv || (recv->request.ending.flags & SN_RECV_SPECIAL))
        return false;
    const struct sn_match match = sn_match_of(recv, sn_posted_pattern(&recv->posted), ep,
                                              ep->worker->messages.matcher.next_order++);
    bool detoured = ep->messages.detours != 0;
    if (detoured && sn_order_holds_back(envelope, match.order, match.pattern))
        return false;
    sn_order_note_taken(ep, envelope->tag, sn_envelope_source(envelope));
    if (envelope->flags & SN_MESSAGE_LONG) {
        if (!sn_recv_await_fragments(recv, envelope, match.order))
            return false;
    } else {
        sn_recv_deliver(recv, envelope, match.order, payload);
    }
    if (detoured || !payload)
        sn_transit_note_match(&match);
    if (payload)
        sn_arrival_pause_if_sated(ep->worker);
    return true;
}

static int32_t admit(const struct sn_envelope *envelope, struct content *content)
{
    struct sn_endpoint *ep = envelope->endpoint;
    uint64_t eager_size =
        (envelope->flags & SN_MESSAGE_RTS) || envelope->loaned ? 0 : envelope->size;
    if (!sn_arrival_is_in_turn(ep) ||
        !sn_credit_charge(ep, SN_ENVELOPES, sn_envelope_cost(content->header_size)) ||
        !sn_credit_charge(ep, SN_BYTES, eager_size))
        return sn_violation("a message out of turn, or without credit");
    sn_arrival_count(ep, envelope->size);

    int32_t status =
        deliver_directly(envelope, content->payload) ? SENNIT_OK : store(envelope, content);
    sn_credit_keep_up(ep, SN_ENVELOPES);
    sn_credit_keep_up(ep, SN_BYTES);
    return status;
}

/* From here on it is an eager message whose payload has come. */
static int32_t admit_loan(struct sn_envelope *envelope, struct content *content)
{
    content->loan =
        sn_window_take_loan(envelope->endpoint, envelope->rkey, envelope->size, &content->payload);
    if (!content->loan)
        return sn_violation("a loan that there is not");
    envelope->flags &= (uint8_t)~SN_MESSAGE_LOANED;
    envelope->rkey = 0;
    envelope->loaned = true;
    int32_t status = admit(envelope, content);
    if (content->loan)
        content->loan->end(content->loan, content->payload, true);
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

/*
 * Makes the envelope of a call or an answer from what was read as a tagged one. Returns whether its
 * flags are allowed. A call has the caller's operation in `immediate` until serve.c takes it.
 */
static bool read_role(struct sn_envelope *envelope, uint64_t header)
{
    uint32_t refused = SN_MESSAGE_ACKED | SN_MESSAGE_SECOND_SPACE;
    envelope->role = (uint8_t)(SN_ROLE_CALL + sn_header_type(header) - SN_FRAME_CALL);
    envelope->kind = SENNIT_KIND_CALL;
    if (envelope->role == SN_ROLE_CALL) {
        refused |= SN_MESSAGE_IMMEDIATE;
        envelope->kind = SENNIT_KIND_AM;
        envelope->immediate = envelope->tag;
        envelope->tag = sn_header_id(header);
    }
    return !(envelope->flags & refused);
}

static void read_address(struct reader *reader, struct sn_envelope *envelope)
{
    uint64_t address = read_word_if(reader, true);
    envelope->rkey = envelope->rkey >> 32 << 32 | (uint32_t)address;
    envelope->address_high = (uint16_t)(address >> 32);
    reader->overrun |= address >> 48 != 0 || envelope->address_high == 0;
}

static int32_t parse_and_admit(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    bool tagged = sn_header_type(header) != SN_FRAME_AM;
    uint8_t flags = sn_header_flags(header);
    struct reader reader = {bytes, sn_header_length(header), false};
    struct sn_envelope envelope = {
        .endpoint = ep, .flags = flags, .kind = tagged ? SENNIT_KIND_TAG_RECV : SENNIT_KIND_AM};
    envelope.for_group = sn_header_type(header) == SN_FRAME_GROUP;
    envelope.tag = tagged ? read_word_if(&reader, true) : sn_header_id(header);
    uint64_t header_size = read_word_if(&reader, flags & SN_MESSAGE_HEADER);
    envelope.immediate = read_word_if(&reader, flags & SN_MESSAGE_IMMEDIATE);
    envelope.operation = read_word_if(&reader, flags & SN_MESSAGE_HAS_OPERATION);
    envelope.size = read_word_if(&reader, flags & SN_MESSAGE_HAS_SIZE);
    envelope.rkey = read_word_if(&reader, flags & SN_MESSAGE_RKEY);
    if (SN_UNLIKELY((uint32_t)envelope.rkey == SN_RKEY_ADDRESSED) &&
        ep->link->port->transport->has_native_access)
        read_address(&reader, &envelope);
    const char *am_header = read_back(&reader, header_size);
    bool of_call = sn_header_type(header) >= SN_FRAME_CALL && !envelope.for_group;
    if (reader.overrun || (of_call && !read_role(&envelope, header)) ||
        header_size > (envelope.kind == SENNIT_KIND_AM ? SN_MAX_AM_HEADER : 0) ||
        (flags != 0 && !flags_make_sense(&envelope, reader.left)))
        return sn_violation("a malformed message");
    struct content content = {.am_header = am_header, .header_size = (uint32_t)header_size};
    if ((flags & SN_MESSAGE_LOANED) == SN_MESSAGE_LOANED && ep->link->has_windows)
        return admit_loan(&envelope, &content);
    if (!(flags & SN_MESSAGE_HAS_SIZE)) {
        envelope.size = reader.left;
        content.payload = bytes;
    }
    return admit(&envelope, &content);
}

void sn_arrival_take(struct sn_link *link, uint64_t header, const char *bytes)
{
    int32_t status = parse_and_admit(link->owner, header, bytes);
    if (status < 0)
        sn_refuse_frame(link, status);
}

int32_t sn_arrival_place_fragment(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    const struct sn_message *message = ep->messages.partial;
    uint64_t offset = sn_data_head_of(bulk).offset;
    if (ep->messages.partial_is_recv)
        return sn_recv_place_fragment(ep->messages.partial, bulk, offset);
    if (!message || offset + bulk->done != message->filled)
        return sn_violation("a fragment out of turn");
    struct sn_buffer buffer = sn_buffer_of(message->data, message->envelope.size);
    return sn_data_place(bulk, &buffer, offset, buffer.size);
}

int32_t sn_arrival_fragment_placed(struct sn_endpoint *ep, uint32_t size)
{
    if (ep->messages.partial_is_recv) {
        sn_recv_fragment_placed(ep->messages.partial, size);
        return SENNIT_OK;
    }
    struct sn_message *message = ep->messages.partial;
    message->filled += size;
    if (message->filled < message->envelope.size)
        return SENNIT_OK;
    ep->messages.partial = NULL;
    if (message->envelope.operation != 0)
        sn_list_append(&ep->messages.awaited, &message->awaited);
    return route(message);
}
