/*
 * Tagged messages, active messages, calls and byte streams.
 *
 * An eager message travels at once: in one frame, or as an envelope and fragments. A rendezvous
 * begins with a ready-to-send (RTS), which is the envelope alone. Once a receive has matched that,
 * the receiver answers clear-to-send (CTS) and the payload follows, or it reads the payload itself.
 * A loan travels as its envelope, and its payload is at once the receiver's.
 *
 * A message that finds no receive is stored, and so is every active message.
 *
 * A payload comes only as fast as its sender progresses. So that no peer holds up the others, the
 * library can fetch one ahead, into its own memory, while receives take what other peers have sent.
 */
#ifndef SN_PROTOCOL_MESSAGE_MESSAGE_H
#define SN_PROTOCOL_MESSAGE_MESSAGE_H

#include "protocol/flow/flow.h"
#include "protocol/transfer/transfer.h"
#include "transport/ring.h"

/* ---- setup.c ---- */

void sn_messages_init(struct sn_worker *worker, const sennit_worker_options *options);

/*
 * After every request has ended, with the gate's mailbox held. Frees all messages but those that
 * the user owns, which each take a reference to the gate.
 */
void sn_messages_free(struct sn_worker *worker);

/* For an endpoint that has got its link. `max_eager` is the peer's sn_credit_max_eager. */
void sn_messages_open(struct sn_endpoint *ep, uint64_t max_eager);

/* Frees what an endpoint's end has made useless. */
void sn_messages_end(struct sn_endpoint *ep);

enum {
    SN_USUAL_MAX_EAGER = 32 * SN_KIB
};

/* The largest message that need not wait for its receive, on any transport. */
static inline uint64_t sn_worker_max_eager(const struct sn_worker *worker)
{
    return worker->messages.max_eager == SN_SETTING_AUTO ? SN_USUAL_MAX_EAGER
                                                         : worker->messages.max_eager;
}

/* The same for one peer. */
static inline uint64_t sn_endpoint_eager_limit(const struct sn_endpoint *ep)
{
    const struct sn_worker *worker = ep->worker;
    uint64_t limit = sn_worker_max_eager(worker);
    if (worker->messages.max_eager == SN_SETTING_AUTO && ep->link)
        limit = sn_max(limit, ep->link->port->transport->max_eager);
    return sn_min(limit, ep->messages.max_eager);
}

/* ---- stored.c ---- */

/* A message's part in a call. */
enum sn_role {
    SN_ROLE_NONE,
    SN_ROLE_CALL,
    SN_ROLE_REPLY,
    SN_ROLE_FAILURE
};

/* What a message says of itself. */
struct sn_envelope {
    /* NULL for a connection request. */
    struct sn_endpoint *endpoint;
    uint64_t tag, size, immediate;
    /* The sender's operation, for as long as that waits for word of this message; else 0. */
    uint64_t operation;
    union {
        /* Where this side can read the payload of an RTS, or 0. See SN_MESSAGE_RKEY. */
        uint64_t rkey;
        /* What a notification reports as its size. It has no payload. */
        uint64_t notified_size;
    };
    /* SN_MESSAGE_ bits. */
    uint8_t flags;
    /*
     * SENNIT_KIND_ TAG_RECV, AM, NOTIFICATION or CONNECTION_REQUEST; CALL for the answer to one; or
     * 0 for an unsent loan.
     */
    uint8_t kind;
    /* The sender has cancelled it. If it is claimed, that takes effect when it is put back. */
    bool retracted : 1;
    /* A probe has reported it; and it goes before what a probe could not see. See order.c. */
    bool probed : 1, promised : 1;
    /* It is tagged, in the space of groups. */
    bool for_group;
    /* The payload lies in the sender's pool, and takes nothing of this side's budget. */
    bool loaned;
    /* An enum sn_role. */
    uint8_t role;
    /* Not 0 for SN_RKEY_ADDRESSED: the address's bits above those in the low half of `rkey`. */
    uint16_t address_high;
};

/* The state of a connection request or of a call, for as long as its message needs an answer. */
struct sn_attachment {
    void (*drop)(struct sn_attachment *attachment);
    /* For a call: the program has got the message. */
    void (*taken)(struct sn_attachment *attachment);
};

/* A message that has arrived, or whose envelope has, in memory of the library's own. */
struct sn_message {
    struct sn_object object;
    struct sn_take_hook on_take;
    struct sn_worker *worker;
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
    /* It is an active message that the program has asked to have again once it is whole. */
    bool prefetched;
    /* The stamp of when it arrived. */
    uint32_t born;
    /* Of a long eager message, the bytes that have come. */
    uint64_t filled;
    /* Its `arrival` is also its place in the line for a callback or for a binding. */
    struct sn_waiting waiting;
    struct sn_list awaited, member;
    struct sn_attachment *attachment;
    /* Set if `data` is a loan, or lies in a receive buffer of the transport's. */
    struct sn_lease *lease;
    /* Set if the payload lies only in the buffer of the program's receive. See SENNIT_OP_WHOLE. */
    struct sn_buffer *landed;
};

/* Copies the header, and the payload if there is one. NULL if memory has run out. */
struct sn_message *sn_message_create(struct sn_worker *worker, const struct sn_envelope *envelope,
                                     const void *header, uint32_t header_size, const void *payload);

/* The same around a payload that stays where it is. Takes over the lease if it succeeds. */
struct sn_message *sn_message_create_leased(struct sn_worker *worker,
                                            const struct sn_envelope *envelope, const void *header,
                                            uint32_t header_size, const void *payload,
                                            struct sn_lease *lease);

/* Frees one that nothing refers to. A sender that still waits hears that it was declined. */
void sn_message_free(struct sn_message *message);

/* For one whose worker is gone. */
void sn_message_free_memory(struct sn_message *message);

void sn_message_describe(const struct sn_message *message, sennit_completion *completion);

/* Fails the peer's sends that wait for a match here. A payload that is here stays receivable. */
void sn_messages_give_up_awaited(struct sn_endpoint *ep, int32_t status);

/* ---- send.c ---- */

/* What a message says besides its payload. */
struct sn_label {
    /* SN_FRAME_ TAG, GROUP, AM, CALL, REPLY or FAILURE. */
    uint8_t type;
    /* SN_MESSAGE_SECOND_SPACE, or 0. */
    uint8_t flags;
    uint16_t id, header_size;
    uint64_t tag;
    const void *header;
    /* Set if the payload is a loan, which a send that is accepted takes over. */
    struct sn_lease *loan;
    /*
     * If set, it is told with the tag when the send's request ends. `refusal` is SENNIT_OK unless
     * the message could not be sent, for the noted cause.
     */
    void (*ended)(struct sn_request *send, uint64_t tag, int32_t refusal);
};

/*
 * For an endpoint that is connecting: writes the whole frame of its first message, if that is an
 * ordinary one that fits. Returns the frame's size, or 0.
 */
size_t sn_send_pack_first(struct sn_endpoint *ep, char *bytes, size_t capacity);
/* That frame has left, so the message can no longer be cancelled; and later, it has been taken. */
void sn_send_first_left(struct sn_endpoint *ep);
void sn_send_first_arrived(struct sn_endpoint *ep);

/* Takes over the buffer if it succeeds. */
int32_t sn_send_post(struct sn_endpoint *ep, const struct sn_label *label, struct sn_buffer *buffer,
                     struct sn_op *op);

/* NULL unless the request is a send that sn_send_post made. */
const struct sn_label *sn_send_label(const struct sn_request *request);

/* For such a send: a SENNIT_WAITS_. */
uint32_t sn_send_waits_for(const struct sn_request *request);

int32_t sn_send_take_cts(struct sn_endpoint *ep, uint32_t kind, const struct sn_control *cts);

/* What lets the peer's device read the payload of the send with this id, or NULL. */
struct sn_registration *sn_send_registration(struct sn_endpoint *ep, uint64_t operation);

/* Whether the peer may be reading a payload with a key that will outlast the endpoint. */
bool sn_sends_expose_region(const struct sn_endpoint *ep);

/* Makes a request for a short send that the link has taken but not handed over. Returns its id. */
uint64_t sn_send_await_handover(struct sn_endpoint *ep, uint64_t size, struct sn_ending ending);

static inline void sn_send_account(struct sn_endpoint *ep, uint64_t envelopes, uint64_t eager_bytes,
                                   uint64_t size)
{
    ep->flow.accounts[SN_ENVELOPES].credit -= envelopes;
    ep->flow.accounts[SN_BYTES].credit -= eager_bytes;
    ep->stats[SN_STAT_MESSAGES_SENT]++;
    ep->stats[SN_STAT_BYTES_SENT] += size;
}

/* The rule for a message that goes straight to the link: it overtakes nothing, and has credit. */
SN_HOT_INLINE bool sn_send_may_go_now(const struct sn_endpoint *ep, uint32_t header_size,
                                      uint64_t size)
{
    return SN_LIKELY(sn_endpoint_lane_free(ep, SN_LANE_MESSAGES)) && SN_LIKELY(!ep->closing) &&
           SN_LIKELY(ep->flow.accounts[SN_ENVELOPES].credit >= sn_envelope_cost(header_size)) &&
           SN_LIKELY(ep->flow.accounts[SN_BYTES].credit >= size);
}

/*
 * The fast path, for a contiguous payload with no header, flag or level: straight to the link,
 * with no request. Returns false, having done nothing, if the message must take the general path.
 */
SN_HOT_INLINE bool sn_send_short(struct sn_endpoint *ep, uint8_t type, uint16_t id, uint64_t tag,
                                 const void *data, uint64_t size, struct sn_ending ending,
                                 uint64_t *operation)
{
    struct sn_worker *worker = ep->worker;
    if (SN_UNLIKELY(!SN_FAST_PATHS || !sn_send_may_go_now(ep, 0, size) ||
                    size > ep->messages.max_short || !worker->requests.free ||
                    ending.queue->spare == 0))
        return false;
    struct sn_link *link = ep->link;
    uint64_t header = sn_header(type, 0, id, size + (type == SN_FRAME_TAG ? sizeof tag : 0));
    if (SN_UNLIKELY(!link->ops->send_short(link, header, data, size, tag))) {
        sn_endpoint_note_full(ep);
        return false;
    }
    sn_send_account(ep, 1, size, size);
    if (link->handed_over != link->taken) {
        *operation =
            sn_send_await_handover(ep, size,
                                   (struct sn_ending){ending.queue, ending.counter, ending.token,
                                                      ending.flags, ending.kind});
        return true;
    }
    sn_endpoint_promise(ep);
    sn_ending_reserve(&ending);
    sn_endpoint_sign(ep, sn_ending_report(worker, &ending, SENNIT_OK, NULL))->size = size;
    return true;
}

/* Reports an operation that has ended in its call, to the worker's own queue, which has room. */
SN_HOT_INLINE void sn_report_at_once(const struct sn_endpoint *ep, struct sn_queue *queue,
                                     uint64_t token, uint16_t kind, uint64_t size, void *data,
                                     uint64_t tag)
{
    queue->spare--;
    sennit_completion *completion = SN_LIKELY(sn_queue_is_empty(queue))
                                        ? sn_queue_push_lone(queue, token, kind)
                                        : sn_queue_push(queue, token, SENNIT_OK, kind, NULL);
    completion->size = size;
    completion->data = data;
    completion->tag = tag;
    sn_endpoint_sign(ep, completion);
}

/*
 * The same for a payload that fits one line of the link's ring, and a report to the worker's own
 * queue. It makes no call. The caller must then see to it that the reader learns of the frame.
 */
SN_HOT_INLINE bool sn_send_tiny(struct sn_endpoint *ep, uint8_t type, uint16_t id, uint64_t tag,
                                const void *data, uint64_t size, uint64_t token)
{
    struct sn_queue *queue = ep->worker->queues.own;
    bool tagged = type == SN_FRAME_TAG;
    if (SN_UNLIKELY(!SN_FAST_PATHS || !sn_send_may_go_now(ep, 0, size) || !ep->link->out_ring ||
                    size > ep->messages.max_short || queue->spare == 0 ||
                    !sn_ring_write_tiny(ep->link->out_ring,
                                        sn_header(type, 0, id, size + (tagged ? sizeof tag : 0)),
                                        data, size, tag)))
        return false;
    sn_send_account(ep, 1, size, size);
    uint16_t kind = tagged ? SENNIT_KIND_TAG_SEND : SENNIT_KIND_AM_SEND;
    sn_report_at_once(ep, queue, token, kind, size, NULL, 0);
    return true;
}

/* The frame flags of a tagged message with these SENNIT_OP_ bits. */
SN_HOT_INLINE uint32_t sn_tag_flags_for(uint32_t flags)
{
    return (flags & SENNIT_OP_IMMEDIATE ? SN_MESSAGE_IMMEDIATE : 0) |
           (flags & SENNIT_OP_SECOND_SPACE ? SN_MESSAGE_SECOND_SPACE : 0);
}

/* As sn_send_tiny, for a tagged inject. */
SN_HOT_INLINE bool sn_tag_inject_tiny(struct sn_endpoint *ep, uint64_t tag, const void *data,
                                      uint64_t size, uint32_t flags, uint64_t immediate)
{
    const uint64_t trailer[] = {immediate, tag};
    const uint64_t header = sn_header(SN_FRAME_TAG, sn_tag_flags_for(flags), 0, 0) + size;
    if (SN_UNLIKELY(!sn_send_may_go_now(ep, 0, size) || !ep->link->out_ring))
        return false;
    struct sn_ring_writer *ring = ep->link->out_ring;
    if (flags & SENNIT_OP_IMMEDIATE
            ? !sn_ring_write_tiny_with(ring, header + sizeof trailer, data, size, trailer, 2)
            : !sn_ring_write_tiny(ring, header + sizeof tag, data, size, tag))
        return false;
    sn_send_account(ep, 1, size, size);
    return true;
}

/* ---- loan.c ---- */

/* Makes a message that stands for a loan, and gives it a handle. */
int32_t sn_loan_create(struct sn_endpoint *ep, uint64_t size, struct sn_message **loan);

static inline bool sn_message_is_loan(const struct sn_message *message)
{
    return message->envelope.kind == 0;
}

/* Sends the first `size` bytes. Takes over the loan if it succeeds. */
int32_t sn_loan_send(struct sn_message *loan, struct sn_label label, uint64_t size,
                     struct sn_op *op);

/* ---- recv.c ---- */

/* Receives with any of these flags take a message, and not bytes straight from the link. */
enum {
    SN_RECV_SPECIAL = SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM | SENNIT_OP_MULTI
};

/* A call, until its reply begins to arrive. */
struct sn_call_state {
    /* The operation that sends the request. */
    uint64_t send;
    /* The outcome, if that comes before the send has ended: a reply, or else a failure. */
    struct sn_message *reply;
    int32_t status;
    uint32_t detail;
    uint64_t code;
    /* The size of the request, and where it went. */
    uint64_t size;
    uint16_t id;
};

struct sn_recv {
    struct sn_request request;
    /* Its group is NULL unless it is posted. Once it has a message, its order is that one's. */
    struct sn_posted posted;
    /* The multi-receive that this is one message of. */
    struct sn_recv *whole;
    union {
        /* While the payload is on its way. */
        struct {
            struct sn_envelope envelope;
            /* While the device reads it, `received` counts the bytes that have been asked for. */
            uint64_t received, expected;
            struct sn_rdma_transfer rdma;
            struct sn_pull pull;
            /* A copy of the sender's list of pieces, if it has one and that has been read. */
            struct sn_scatter *remote;
            /* How much of it this side has read for itself. */
            uint64_t read;
            /* The library-owned message that it fills. */
            struct sn_message *message;
            /* NULL unless it is being watched. See transit.c. */
            struct sn_transit *transit;
        } fetch;
        struct {
            uint64_t used, min_free, parts;
            int32_t status;
        } multi;
        struct sn_call_state call;
    };
};
static_assert(sizeof(struct sn_recv) <= SN_REQUEST_SIZE, "a receive is a request");

extern const struct sn_request_ops sn_recv_ops;

static inline struct sn_recv *sn_recv_of(struct sn_posted *posted)
{
    return SN_CONTAINER(posted, struct sn_recv, posted);
}

/* As sn_request_create. For SENNIT_OP_ALLOCATE the buffer has no memory, and its size is a limit.
 */
SN_HOT_INLINE struct sn_recv *sn_recv_create(struct sn_worker *worker, struct sn_op *op,
                                             const struct sn_buffer *buffer)
{
    struct sn_recv *recv = sn_request_create(worker, &sn_recv_ops, op, buffer);
    if (SN_LIKELY(recv)) {
        recv->posted.group = NULL;
        recv->whole = NULL;
    }
    return recv;
}

/* For sennit_message_recv. Takes over the message and the buffer if it succeeds. */
int32_t sn_recv_message(struct sn_message *message, struct sn_buffer *buffer, struct sn_op *op);

/* Whether a message from this peer has begun to arrive, and some of its payload has not. */
bool sn_messages_await_body(const struct sn_endpoint *ep);

/* For DATA frames. */
int32_t sn_recv_place(struct sn_endpoint *ep, struct sn_bulk *bulk);
int32_t sn_recv_placed(const struct sn_bulk *bulk, uint32_t size);

/* ---- tag.c ---- */

/* The source of a message or a pattern. A pattern with no peer takes any. */
static inline uint64_t sn_tag_source(const struct sn_endpoint *ep, bool second_space)
{
    return (uintptr_t)ep | (second_space ? SN_SPACE_BIT : 0);
}

/* What a tagged message is matched by, besides its tag. */
static inline uint64_t sn_envelope_source(const struct sn_envelope *envelope)
{
    return sn_tag_source(envelope->endpoint, envelope->flags & SN_MESSAGE_SECOND_SPACE) |
           (envelope->for_group ? SN_GROUP_SPACE : 0);
}

/* Takes over the buffer if it succeeds. */
int32_t sn_tag_post(struct sn_worker *worker, const struct sn_pattern *pattern,
                    struct sn_buffer *buffer, struct sn_op *op);

/*
 * The fast path, for a receive from any source with no special option, when no message waits and
 * nothing must grow. Returns false, having done nothing, if the receive must take the general path.
 */
SN_HOT_INLINE bool sn_tag_post_fast(struct sn_worker *worker, uint64_t tag, uint64_t mask,
                                    void *data, uint64_t size, uint64_t token, uint64_t *operation)
{
    if (SN_UNLIKELY(!SN_FAST_PATHS || !sn_list_empty(&worker->messages.matcher.waiting) ||
                    !worker->requests.free || worker->queues.own->spare == 0 || worker->tokens))
        return false;
    struct sn_op op = {
        .ending = {.queue = worker->queues.own, .token = token, .kind = SENNIT_KIND_TAG_RECV}};
    const struct sn_buffer buffer = sn_buffer_of(data, size);
    struct sn_recv *recv = sn_recv_create(worker, &op, &buffer);
    sn_matcher_post(&worker->messages.matcher, &recv->posted, &(struct sn_pattern){tag, mask, 0});
    if (operation)
        *operation = op.id;
    return true;
}

/* The same for a layer's receive, which has a queue of its own and may name its source. */
SN_HOT_INLINE bool sn_tag_post_routed(struct sn_worker *worker, const struct sn_pattern *pattern,
                                      struct sn_buffer buffer, struct sn_op *op)
{
    struct sn_endpoint *from = (struct sn_endpoint *)(pattern->source & ~(uint64_t)SN_SPACES);
    if (SN_UNLIKELY(!sn_list_empty(&worker->messages.matcher.waiting) || !worker->requests.free ||
                    op->ending.queue->spare == 0 || worker->tokens || (from && from->ended)))
        return false;
    struct sn_recv *recv = sn_recv_create(worker, op, &buffer);
    sn_matcher_post(&worker->messages.matcher, &recv->posted, pattern);
    if (from)
        sn_request_attach(&recv->request, from, false);
    return true;
}

/* The peer may send a message only between others, and before its close. */
static inline bool sn_arrival_is_in_turn(const struct sn_endpoint *ep)
{
    return !ep->messages.partial && !ep->close.received;
}

static inline void sn_arrival_count(struct sn_endpoint *ep, uint64_t size)
{
    ep->stats[SN_STAT_MESSAGES_RECEIVED]++;
    ep->stats[SN_STAT_BYTES_RECEIVED] += size;
}

/* Whether a message of this size needs no detour, and leaves so much credit that no grant is due.
 */
SN_HOT_INLINE bool sn_arrival_is_routine(const struct sn_endpoint *ep, uint64_t size)
{
    return !ep->messages.partial && SN_LIKELY(ep->messages.detours == 0) &&
           SN_LIKELY(sn_list_empty(&ep->worker->messages.transits)) &&
           sn_credit_is_ample(ep, SN_ENVELOPES, 1) && sn_credit_is_ample(ep, SN_BYTES, size);
}

SN_HOT_INLINE void sn_arrival_admit(struct sn_endpoint *ep, uint64_t size)
{
    ep->flow.accounts[SN_ENVELOPES].granted--;
    ep->flow.accounts[SN_BYTES].granted -= size;
    sn_arrival_count(ep, size);
}

/*
 * For the same kind of receive while the host has a streaming link. If that link's next frame is a
 * tiny message that is this receive's by right, it is taken, and nothing need be posted.
 */
SN_HOT_INLINE bool sn_tag_take_streamed(struct sn_worker *worker, uint64_t tag, uint64_t mask,
                                        void *data, uint64_t capacity, uint64_t token)
{
    const struct sn_matcher *matcher = &worker->messages.matcher;
    struct sn_ring *ring = worker->host.streaming_ring;
    struct sn_endpoint *ep = worker->host.streaming_link->owner;
    struct sn_queue *queue = worker->queues.own;
    uint64_t header;
    if (SN_UNLIKELY(!sn_matcher_has_no_receive(matcher)) ||
        SN_UNLIKELY(!sn_list_empty(&matcher->waiting) || !sn_ring_peek_tiny(ring, &header) ||
                    (uint16_t)(header >> 32) != SN_FRAME_TAG))
        return false;
    uint64_t size = sn_header_length(header) - sizeof tag;
    if (SN_UNLIKELY(size > SN_RING_TINY || size > capacity || !sn_arrival_is_routine(ep, size) ||
                    queue->spare == 0))
        return false;
    uint64_t its_tag = sn_load64(ring->at + SN_HEADER_SIZE + size);
    if (SN_UNLIKELY(!sn_matches((struct sn_pattern){tag, mask, 0}, its_tag, 0)))
        return false;
    sn_arrival_admit(ep, size);
    sn_report_at_once(ep, queue, token, SENNIT_KIND_TAG_RECV, size, data, its_tag);
    sn_copy_tiny(data, sn_ring_take_tiny(ring), size);
    return true;
}

/* See sennit_tag_probe. `completion` is zeroed. */
bool sn_tag_probe(struct sn_worker *worker, const struct sn_pattern *pattern, uint32_t flags,
                  sennit_completion *completion);

int32_t sn_tag_put_back(struct sn_message *message);

/* For a RETRACT frame. */
void sn_tag_take_retraction(struct sn_endpoint *ep, uint64_t operation);

/* ---- yield.c ---- */

/* See sennit_tag_abandon. */
bool sn_tag_abandon(struct sn_worker *worker, uint64_t id);

/* ---- line.c ---- */

/* See sennit_message_prefetch. Takes over the message if it succeeds. */
int32_t sn_line_prefetch(struct sn_message *message);

/* Call before a binding changes, or a queue goes. */
void sn_lines_open_gates(struct sn_worker *worker);

/* ---- leftovers.c ---- */

/* See sennit_worker_drop_leftovers. */
uint64_t sn_leftovers_drop(struct sn_worker *worker, struct sn_endpoint *from);

/* ---- binding.c ---- */

/* All zeros is unbound. A bound one holds a reservation of its ending, to keep that in being. */
struct sn_binding {
    struct sn_ending ending;
    sennit_callback callback;
    void *argument;
};

/* With NULL, unbinds. */
int32_t sn_binding_set(struct sn_worker *worker, uint32_t kind, uint16_t id,
                       const struct sn_binding *binding);

/* For a queue that is being released: its ids are unbound, and their arrivals in it taken back. */
void sn_bindings_leave_queue(struct sn_worker *worker, struct sn_queue *queue);
/* Makes and delivers a notification. */
int32_t sn_binding_notify(struct sn_endpoint *ep, uint64_t notice, uint64_t immediate);

/* Whether an active message or a notification must wait for its id to be bound. */
bool sn_message_is_unbound(const struct sn_message *message);

/* Takes the next arrival that is due for a callback, as the user is to see it. */
bool sn_binding_next_callback(struct sn_worker *worker, struct sn_binding *binding,
                              sennit_completion *arrival);

/* ---- call.c ---- */

/* `label` is that of an active message. Takes over the buffer if it succeeds. */
int32_t sn_call_post(struct sn_endpoint *ep, struct sn_label label, struct sn_buffer *buffer,
                     struct sn_op *op);

/* ---- serve.c ---- */

/* Takes over the buffer if it succeeds. */
int32_t sn_service_reply(struct sn_message *message, struct sn_buffer *buffer, struct sn_op *op);
int32_t sn_service_fail(struct sn_message *message, uint64_t code, const char *text);

/* For a CANCEL_CALL frame. */
void sn_service_take_cancel(struct sn_endpoint *ep, uint64_t call);

/* Call when the peer has answered a request for credit. */
void sn_service_note_credit(struct sn_endpoint *ep);

/* Whether the peer's calls wait for it to take its replies. */
bool sn_service_is_held_up(const struct sn_endpoint *ep);

/* Whether this is such a call. */
bool sn_service_holds_back(const struct sn_message *message);

/* ---- arrival.c ---- */

/* For the frames of messages. It has the link ended if the frame is bad. */
void sn_arrival_take(struct sn_link *link, uint64_t header, const char *bytes);

/* For FRAGMENT frames. */
int32_t sn_arrival_place_fragment(struct sn_endpoint *ep, struct sn_bulk *bulk);
int32_t sn_arrival_fragment_placed(struct sn_endpoint *ep, uint32_t size);

/* ---- fast.c ---- */

/* Each stands for sn_arrival_take. The first two are for frames with no flag. */
void sn_fast_take_tag(struct sn_link *link, uint64_t header, const char *bytes);
void sn_fast_take_am(struct sn_link *link, uint64_t header, const char *bytes);
void sn_fast_search_tag(struct sn_link *link, uint64_t header, const char *bytes);

/*
 * For a contiguous receive whose ending has a queue and no counter: ends it at once with the first
 * message that waits. Returns false, having done nothing, if that is not the one or is not simple.
 */
bool sn_tag_take_fast(struct sn_worker *worker, const struct sn_pattern *pattern,
                      struct sn_buffer buffer, struct sn_ending ending);

/* The flags of a tagged operation that its fast paths can take, as a layer's usually are. */
enum {
    SN_LAYER_FLAGS = SENNIT_OP_SECOND_SPACE | SENNIT_OP_MARK
};

/*
 * Injects a contiguous tagged message. Of its `flags`, SENNIT_OP_SECOND_SPACE and
 * SENNIT_OP_IMMEDIATE count. Returns false if it must take the general path.
 */
bool sn_tag_inject_fast(struct sn_endpoint *ep, uint64_t tag, const void *data, uint64_t size,
                        uint32_t flags, uint64_t immediate);

/* ---- stream.c ---- */

/* Each takes over the buffer if it succeeds. */
int32_t sn_stream_send(struct sn_endpoint *ep, struct sn_buffer *buffer, struct sn_op *op);
int32_t sn_stream_recv(struct sn_endpoint *ep, struct sn_buffer *buffer, struct sn_op *op);

int32_t sn_stream_take_frame(struct sn_endpoint *ep, uint64_t header, const char *bytes);

/* For an endpoint that holds stream bytes: the stamp of when the first of them arrived. */
uint32_t sn_stream_oldest(const struct sn_endpoint *ep);

/* Frees the bytes that have not been received. */
void sn_stream_drop_unread(struct sn_endpoint *ep);
void sn_stream_free(struct sn_endpoint *ep);

#endif
