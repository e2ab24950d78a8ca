/* A message that has arrived, or whose envelope has, in memory of the library's own. */
#ifndef SN_PROTOCOL_MESSAGE_H
#define SN_PROTOCOL_MESSAGE_H

#include "protocol/credit.h"

struct sn_envelope {
    /* NULL for a connection request. */
    struct sn_peer *peer;
    uint64_t tag, size, immediate;
    /* The sender's operation, for as long as that waits for word of this message; else 0. */
    uint64_t operation;
    /* Where the device can read an offer's payload, or 0. See sn_remote_of. */
    uint64_t rkey;
    /* SN_MESSAGE_ bits. */
    uint8_t flags;
    /* SENNIT_KIND_ TAG_RECV, AM, NOTIFICATION or CONNECTION_REQUEST. */
    uint8_t kind;
    /* The sender cancelled while it was claimed. That takes effect if it is put back. */
    bool retracted;
};

/* Something of a higher floor that lasts as long as a message. */
struct sn_attachment {
    void (*drop)(struct sn_attachment *attachment);
};

struct sn_message {
    struct sn_object object;
    struct sn_parcel parcel;
    struct sn_protocol *protocol;
    struct sn_envelope envelope;
    /* NULL while the payload is at the sender. */
    char *data;
    char *header;
    uint16_t header_size;
    /* It counts against the budgets. */
    bool held;
    bool data_apart;
    /* It has no header and room for SN_SMALL_PAYLOAD bytes, so it can be kept as a spare. */
    bool small;
    /* Someone waits to hear of its release. Fixed while it has a handle: any thread may read it. */
    bool release_is_urgent;
    /* Of a long eager message, the bytes that have come. */
    uint64_t filled;
    /* Its `arrival` is also its place in the line for a callback or for a binding. */
    struct sn_waiting waiting;
    struct sn_list awaited, member;
    struct sn_attachment *attachment;
    /* Set if `data` lies in a receive buffer of the transport's. */
    struct sn_loan *loan;
};

enum {
    SN_SMALL_PAYLOAD = 128
};

/*
 * A freed small message keeps its memory, its handle's slot and its place in the worker's list,
 * so all that the next one needs is its envelope and its payload.
 */
static inline struct sn_message *sn_message_take_spare(struct sn_protocol *protocol)
{
    struct sn_object *spare = protocol->spare_messages;
    protocol->spare_messages = spare->next_released;
    protocol->spare_count--;
    return SN_CONTAINER(spare, struct sn_message, object);
}

/* Copies the header, and the payload if there is one. NULL if memory has run out. */
struct sn_message *sn_message_create(struct sn_protocol *protocol,
                                     const struct sn_envelope *envelope, const void *header,
                                     uint32_t header_size, const void *payload);

/* Makes room for the payload of an offer. */
bool sn_message_allocate_data(struct sn_message *message);

/* Frees one that nothing refers to. A sender that still waits hears that it was declined. */
void sn_message_free(struct sn_message *message);

void sn_messages_free_spares(struct sn_protocol *protocol);

/* For one whose worker is gone. */
void sn_message_free_memory(struct sn_message *message);

void sn_message_set_held(struct sn_message *message, bool held);

/* Tells a sender that still waits. */
void sn_message_answer(struct sn_message *message, int32_t status);

/* Takes over the duty to answer. */
struct sn_envelope sn_message_take_envelope(struct sn_message *message);

/* Its payload is not here, and can no longer be fetched. */
static inline bool sn_message_is_void(const struct sn_message *message)
{
    return !message->data && message->envelope.operation == 0;
}

SN_HOT_INLINE void sn_envelope_describe(const struct sn_envelope *envelope,
                                        sennit_completion *completion)
{
    if (envelope->peer)
        sn_endpoint_sign(&envelope->peer->endpoint, completion);
    completion->size = envelope->size;
    completion->tag = envelope->tag;
    completion->immediate = envelope->immediate;
    if (envelope->flags & SN_MESSAGE_IMMEDIATE)
        completion->flags |= SENNIT_COMPLETION_IMMEDIATE;
}

void sn_message_describe(const struct sn_message *message, sennit_completion *completion);

/* Makes it the user's, or with `seen` false frees it. This is what its parcel does. */
void sn_message_hand_over(struct sn_message *message, sennit_completion *completion, bool seen);

/*
 * Fails the sends that wait for a match here. A payload that is here stays receivable, unless the
 * status says that it was cancelled.
 */
void sn_messages_give_up_awaited(struct sn_peer *peer, int32_t status);
void sn_message_give_up(struct sn_message *message, int32_t status);

#endif
