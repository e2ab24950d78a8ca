/* What the files of this folder share. */
#ifndef SN_PROTOCOL_MESSAGE_INTERNAL_H
#define SN_PROTOCOL_MESSAGE_INTERNAL_H

#include "protocol/message/message.h"

/* ---- stored.c ---- */

enum {
    SN_SMALL_PAYLOAD = 128
};

/*
 * A freed small message keeps its memory, its handle's slot and its place in the worker's list,
 * so all that the next one needs is its envelope and its payload.
 */
static inline struct sn_message *sn_message_take_spare(struct sn_worker *worker)
{
    struct sn_object *spare = worker->messages.spares;
    worker->messages.spares = spare->next_released;
    worker->messages.spare_count--;
    return SN_CONTAINER(spare, struct sn_message, object);
}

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
    if (envelope->endpoint)
        sn_endpoint_sign(envelope->endpoint, completion);
    completion->size = envelope->size;
    completion->tag = envelope->tag;
    completion->immediate = envelope->immediate;
    if (envelope->flags & SN_MESSAGE_IMMEDIATE)
        completion->flags |= SENNIT_COMPLETION_IMMEDIATE;
}

/* Makes room for the payload of an RTS. */
bool sn_message_allocate_data(struct sn_message *message);

/* Makes it the user's, or with `seen` false frees it. */
void sn_message_hand_over(struct sn_message *message, sennit_completion *completion, bool seen);

/* Fails its send. Unless that was cancelled, a payload that is here stays receivable. */
void sn_message_give_up(struct sn_message *message, int32_t status);

void sn_messages_free_spares(struct sn_worker *worker);

/* ---- send.c ---- */

/* Ends the reply to this call as cancelled, unless its payload is on its way. */
void sn_send_drop_reply(struct sn_endpoint *ep, uint64_t call);

/* ---- pull.c ---- */

/* The rkey by which the peer can read a send's payload, or 0. */
uint64_t sn_send_locate(struct sn_endpoint *ep, const struct sn_buffer *buffer);

/* Asks for this stretch of the payload. */
void sn_recv_send_cts(struct sn_recv *recv, enum sn_cts_kind kind, uint64_t start, uint64_t end);

/* For a matched RTS with an rkey. Returns false, having done nothing, if it cannot be pulled. */
bool sn_recv_begin_pull(struct sn_recv *recv);

/* Takes a step, after which the payload may be whole. */
enum sn_step sn_recv_pull(struct sn_recv *recv);

/* ---- recv.c ---- */

/* Gives an ordinary receive a message with its payload at hand, or with NULL an RTS. */
void sn_recv_deliver(struct sn_recv *recv, const struct sn_envelope *envelope, const char *payload);

/*
 * Gives a message, which is in no list, to a receive of any kind. Returns false if the receive
 * has ended, or stopped matching, without taking it.
 */
bool sn_recv_take(struct sn_recv *recv, struct sn_message *message);

/*
 * Has a long eager message fill an ordinary receive as it arrives. Returns false, having done
 * nothing, unless the buffer is one run of host memory that holds all of it.
 */
bool sn_recv_await_fragments(struct sn_recv *recv, const struct sn_envelope *envelope);
int32_t sn_recv_place_fragment(struct sn_recv *recv, struct sn_bulk *bulk, uint64_t offset);
void sn_recv_fragment_placed(struct sn_recv *recv, uint32_t size);

/* ---- tag.c ---- */

/* Gives a stamped message to the earliest receive that takes it, or keeps it waiting. */
void sn_tag_match_message(struct sn_message *message);

/* ---- binding.c ---- */

enum {
    SN_BINDINGS_PER_PAGE = (UINT16_MAX + 1) / SN_BINDING_PAGES
};

void sn_bindings_free(struct sn_worker *worker);

/* Sends a new message on its way, holds it, or drops it. Frees it also if memory has run out. */
int32_t sn_binding_deliver(struct sn_message *message);

/* The binding of an active message's id, if there ever was one near it. */
static inline const struct sn_binding *sn_binding_of_am(const struct sn_worker *worker, uint16_t id)
{
    const struct sn_binding *page = worker->messages.bindings[0][id / SN_BINDINGS_PER_PAGE];
    return page ? &page[id % SN_BINDINGS_PER_PAGE] : NULL;
}

/* ---- call.c and serve.c. Each takes over a new message. ---- */

void sn_call_take_answer(struct sn_message *answer);
int32_t sn_service_take_call(struct sn_message *message);

/* ---- arrival.c ---- */

/* Call when a receive has ended. With none left, messages are better left in their links. */
static inline void sn_arrival_pause_if_sated(struct sn_worker *worker)
{
    if (sn_matcher_has_no_receive(&worker->messages.matcher))
        worker->host.frame_budget = 0;
}

#endif
