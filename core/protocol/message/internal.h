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

/* For a node of any list that messages wait in. */
static inline struct sn_message *sn_message_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_message, waiting.arrival);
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

/* Fails as SENNIT_ERR_TOO_LARGE if it is past the setting message_limit. */
int32_t sn_message_check_size(const struct sn_message *message);

/* Both of those. It is also too large if more than a passing shortage keeps it from memory. */
int32_t sn_message_make_room(struct sn_message *message);

/* Stands for a message that has filled this buffer, and takes that over. NULL without memory. */
struct sn_message *sn_message_create_landed(const struct sn_envelope *envelope, uint64_t order,
                                            struct sn_buffer *buffer);

/* Gives such a message a payload of its own. Does nothing to any other. */
int32_t sn_message_recover(struct sn_message *message);

/* The hook of a message's queue entry. */
void sn_message_taken(struct sn_take_hook *on_take, sennit_completion *completion, bool seen);

/* Makes it the user's, or with `seen` false frees it. */
void sn_message_hand_over(struct sn_message *message, sennit_completion *completion, bool seen);

/* Fails its send. Unless that was cancelled, a payload that is here stays receivable. */
void sn_message_give_up(struct sn_message *message, int32_t status);

/* Each frees what is kept for reuse: the blocks of large messages, or all of it. */
void sn_messages_free_blocks(struct sn_worker *worker);
void sn_messages_free_spares(struct sn_worker *worker);

/* ---- send.c ---- */

/* Ends the reply to this call as cancelled, unless its payload is on its way. */
void sn_send_drop_reply(struct sn_endpoint *ep, uint64_t call);

/* For a call's request that has left. It ends now unless the peer or a link may read its buffer. */
void sn_send_call_off(struct sn_request *request);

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

/* A payload on its way, which fills a receive of the program's or else is fetched ahead. */
struct sn_transit {
    /* Its places in the worker's `transits` or `ahead`, and in the endpoint's `transits`. */
    struct sn_list member, by_endpoint;
    struct sn_endpoint *endpoint;
    struct sn_recv *recv;
    /* Called at its end. Unless it is fetched ahead, `message` is NULL. */
    void (*ended)(struct sn_transit *transit, struct sn_message *message, int32_t status);
    bool is_ahead, is_tagged;
    /* The message's place in the order of arrival. */
    uint64_t order;
    /* Of the program's receive: what it matches, and the most that it takes. */
    struct sn_pattern pattern;
    uint64_t room;
    /* The payload's size, once it is fetched ahead. */
    uint64_t size;
    /* How many later messages have gone to receives that this one matches too. */
    uint32_t overtaken;
    /*
     * A later receive has taken another endpoint's message that this one matches, or a probe has
     * reported what came after this one's.
     */
    bool outrun;
    /* Grows in the order of matching. */
    uint64_t rank;
    /* It is fetched ahead, and a receive has had to pass over a later message because of that. */
    bool has_held_back;
    /* How many bytes had come when that was last looked at, and since when. */
    uint64_t seen, began_at, moved_at;
};

/* Gives an ordinary receive a message with its payload at hand, or with NULL an RTS. */
void sn_recv_deliver(struct sn_recv *recv, const struct sn_envelope *envelope, uint64_t order,
                     const char *payload);

/*
 * Gives a message, which is in no list, to a receive of any kind. Returns false if the receive
 * has ended, or stopped matching, without taking it.
 */
bool sn_recv_take(struct sn_recv *recv, struct sn_message *message);

/* Fetches an RTS, which has memory for its payload. The worker must have a free request. */
void sn_recv_fetch_ahead(struct sn_message *message, struct sn_transit *transit);

/* Stops the fetch of the request that the peer's operation sends, if there is one. */
void sn_recv_call_off(struct sn_endpoint *ep, uint64_t operation);

/* Whether the payload that is coming could go elsewhere from now on. */
bool sn_recv_can_part(const struct sn_recv *recv);

/*
 * Has the payload go on into a message of the library's: by `recv`, which the program no longer
 * hears of, or by no receive if it comes in fragments. Returns a new receive, which is not posted,
 * with the program's ending and buffer; or NULL, having done nothing, if memory has run out.
 */
struct sn_recv *sn_recv_part(struct sn_recv *recv, uint64_t room);

/*
 * Has a long eager message fill an ordinary receive as it arrives. Returns false, having done
 * nothing, unless the buffer is one run of host memory that holds all of it.
 */
bool sn_recv_await_fragments(struct sn_recv *recv, const struct sn_envelope *envelope,
                             uint64_t order);
int32_t sn_recv_place_fragment(struct sn_recv *recv, struct sn_bulk *bulk, uint64_t offset);
void sn_recv_fragment_placed(struct sn_recv *recv, uint32_t size);

/* ---- transit.c ---- */

/* How long a payload may stand still before its sender counts as paused. */
#define SN_STALL_TIME (20 * SN_MILLISECOND)
/* How often receives are looked at while one may have to yield. */
#define SN_REVIEW_TIME (2 * SN_MILLISECOND)

/* A receive, as it was before it took a message. */
struct sn_match {
    struct sn_endpoint *endpoint;
    struct sn_pattern pattern;
    uint64_t id, room, order;
};

static inline struct sn_match sn_match_of(const struct sn_recv *recv, struct sn_pattern pattern,
                                          struct sn_endpoint *from, uint64_t order)
{
    return (struct sn_match){from, pattern, recv->request.item.id, recv->request.buffer.size,
                             order};
}

/* Call after a match, unless the payload was here and the endpoint has no detour. */
void sn_transit_note_match(const struct sn_match *match);

/* Whether bytes have come lately. */
bool sn_transit_is_moving(struct sn_transit *transit, uint64_t now);

/* Whether this many more bytes can be fetched ahead within receive_budget. */
static inline bool sn_transit_fits(const struct sn_worker *worker, uint64_t size)
{
    const struct sn_budget *budget = &worker->flow.budgets[SN_BYTES];
    return size <= sn_excess(budget->limit, budget->held + worker->messages.ahead_bytes);
}

typedef void sn_transit_end(struct sn_transit *transit, struct sn_message *message, int32_t status);

/*
 * Fetches an RTS that is in no list. `ended` gets the message, perhaps in this call, and frees the
 * transit. On failure nothing has been done.
 */
int32_t sn_transit_fetch_ahead(struct sn_message *message, sn_transit_end *ended);

/* As sn_recv_part. The payload is then fetched ahead, and `ended` is as above. */
struct sn_recv *sn_transit_part(struct sn_transit *transit, sn_transit_end *ended);

void sn_transit_free(struct sn_transit *transit);

/* Has the receives that wait for a payload looked at soon, if one could have a rival. */
void sn_transit_review_soon(struct sn_worker *worker);

/* ---- order.c ---- */

/* Whether a waiting message surely goes to a receive for which it is the earliest. */
static inline bool sn_order_is_plain(const struct sn_message *message)
{
    return message->envelope.endpoint->messages.detours == 0 &&
           message->waiting.order >= message->worker->messages.promised_until;
}

/* What a receive takes in any case, or NULL. `posted` is that receive, if it is posted already. */
struct sn_message *sn_order_find(struct sn_worker *worker, struct sn_pattern pattern,
                                 const struct sn_posted *posted);

/* Goes through the messages that such a receive could take: at most one of each endpoint. */
struct sn_search {
    struct sn_worker_messages *messages;
    struct sn_pattern pattern;
    const struct sn_posted *posted;
    uint64_t number;
    struct sn_waiting *at;
};

struct sn_search sn_search_begin(struct sn_worker *worker, struct sn_pattern pattern,
                                 const struct sn_posted *posted);

/* In the order of arrival. NULL ends the search. */
struct sn_message *sn_search_next(struct sn_search *search);

/* Whether a posted receive must leave this message, for an earlier one of the same endpoint. */
bool sn_order_holds_back(const struct sn_envelope *envelope, uint64_t order,
                         struct sn_pattern pattern);

/* Call before any receive or probe takes a tagged message. */
void sn_order_note_taken(struct sn_endpoint *from, uint64_t tag, uint64_t source);

/* For the endpoint's earlier transits, when a receive takes a message and when it parts with it. */
void sn_order_overtake(struct sn_endpoint *ep, uint64_t order, struct sn_pattern pattern);
void sn_order_undo_overtake(struct sn_endpoint *ep, uint64_t order, struct sn_pattern pattern);

/* Call when a probe reports a message and leaves it waiting. */
void sn_order_note_probed(struct sn_message *message, struct sn_pattern pattern);

/* Call when a message comes back to matching. What a probe promised of it has been kept by then. */
static inline void sn_order_forget_probe(struct sn_message *message)
{
    message->envelope.probed = message->envelope.promised = false;
}

/* ---- tag.c ---- */

/* Gives a message, which is in no list, to a receive with this pattern. See sn_recv_take. */
bool sn_tag_give(struct sn_recv *recv, struct sn_pattern pattern, struct sn_message *message);

/* The end of a tagged message that was fetched ahead. */
sn_transit_end sn_tag_take_fetched;

/* Starts the timer of the receives that were given up, unless it runs. */
void sn_tag_await_given_up(struct sn_worker *worker);

/* Gives a stamped message to the earliest receive that takes it, or keeps it waiting. */
void sn_tag_match_message(struct sn_message *message);

/* ---- yield.c ---- */

/* For the worker's timers `review` and `given_up.timer`. */
void sn_yield_review(struct sn_timer *timer);
void sn_yield_fetch_given_up(struct sn_timer *timer);

/* ---- line.c ---- */

/* As sn_binding_deliver for an active message that has just come, which may have to wait. */
int32_t sn_line_admit(struct sn_message *message);

/* ---- binding.c ---- */

enum {
    SN_BINDINGS_PER_PAGE = (UINT16_MAX + 1) / SN_BINDING_PAGES
};

void sn_bindings_free(struct sn_worker *worker);

/* Sends a new message on its way, holds it, or drops it. Frees it also if memory has run out. */
int32_t sn_binding_deliver(struct sn_message *message);

/* The same for one that has waited, and is in a list or none. A failure ends its endpoint. */
void sn_binding_redeliver(struct sn_message *message);

/* The active message or notification of an entry, or NULL. */
static inline struct sn_message *sn_binding_arrival_of(const struct sn_entry *entry)
{
    uint16_t kind = entry->completion.kind;
    return entry->on_take && (kind == SENNIT_KIND_AM || kind == SENNIT_KIND_NOTIFICATION)
               ? SN_CONTAINER(entry->on_take, struct sn_message, on_take)
               : NULL;
}

/* The binding of an active message's id, if there ever was one near it. */
static inline const struct sn_binding *sn_binding_of_am(const struct sn_worker *worker, uint16_t id)
{
    const struct sn_binding *page = worker->messages.bindings[0][id / SN_BINDINGS_PER_PAGE];
    return page ? &page[id % SN_BINDINGS_PER_PAGE] : NULL;
}

/* ---- call.c and serve.c. Each takes over a new message. ---- */

void sn_call_take_answer(struct sn_message *answer);
int32_t sn_service_take_call(struct sn_message *message);

/* Fails as SENNIT_ERR_CANCELLED, since the caller no longer waits. */
int32_t sn_service_fail_given_up(void);

/* For a call that is to come again, so that its peer gets no further turn meanwhile. */
void sn_service_keep_place(struct sn_message *message);

/* ---- arrival.c ---- */

/* Call when a receive has ended. With none left, messages are better left in their links. */
static inline void sn_arrival_pause_if_sated(struct sn_worker *worker)
{
    if (sn_matcher_has_no_receive(&worker->messages.matcher))
        worker->host.frame_budget = 0;
}

#endif
