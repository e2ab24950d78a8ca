/*
 * The state of the way to one peer. Like the worker's, it is made of named parts that each belong
 * to one module.
 *
 * What cannot be sent at once waits in a lane. Each lane keeps its order and none holds up another,
 * so an ack, or the data of a matched message, never waits behind a message that has no credit.
 */
#ifndef SN_ENDPOINT_ENDPOINT_H
#define SN_ENDPOINT_ENDPOINT_H

#include "endpoint/op.h"

enum sn_lane {
    /* Acks, grants and the like. It goes first; the others take turns. */
    SN_LANE_CONTROL,
    SN_LANE_MESSAGES,
    SN_LANE_STREAM,
    /*
     * The next four pairs run while the link is full too, since some of their
     * steps need no frame, or use another path. Long transfers step aside to the second of a pair,
     * so that a small operation does not wait for them.
     */
    SN_LANE_REPLIES,
    SN_LANE_LONG_REPLIES,
    SN_LANE_ONE_SIDED,
    SN_LANE_LONG_ONE_SIDED,
    /* Transfers that need no help from the peer. */
    SN_LANE_UNAIDED,
    SN_LANE_LONG_UNAIDED,
    /* Transfers that the peer was asked to send, and that this side reads if it stays away. */
    SN_LANE_WATCHED,
    SN_LANE_LONG_WATCHED,
    SN_LANE_NOTIFICATIONS,
    SN_LANE_CLOSE,
    SN_LANE_COUNT
};

/* What a sender needs credit for. Stream bytes draw on the same budget as payload bytes. */
enum sn_resource {
    SN_ENVELOPES,
    SN_BYTES,
    SN_STREAM_BYTES,
    SN_RESOURCE_COUNT
};

/* The credit for one resource, in both directions. */
struct sn_account {
    /* As the sender: what may be sent, and the unanswered need. */
    uint64_t credit, asked_for;
    /* As the receiver: the credit that is out, and what has arrived and is still held. */
    uint64_t granted, held;
    /* What of `granted` stands against the budget, and the peer's unmet need. */
    uint64_t promised, wanted;
    /* How much credit to keep out. */
    uint32_t window;
    /* As the sender: the peer has refused `asked_for`. */
    bool denied;
    /* `asked_for` and `wanted` are only wishes, for messages that can do without. */
    bool asked_for_wish, wanted_is_wish;
};

/* protocol/flow/ */
struct sn_endpoint_flow {
    struct sn_account accounts[SN_RESOURCE_COUNT];
    /* The worker's `budgets` or, once it has ended, the worker's `leftovers`. */
    struct sn_budget *budgets;
    struct sn_list starved, creditor;
    /* The stamp of the latest grant to it. */
    uint32_t granted_at;
    /* The control frames that wait for room. */
    uint32_t queued_controls;
};

/* protocol/message/ */
struct sn_endpoint_messages {
    /* The largest payload that the peer will ever give credit for. */
    uint64_t max_eager;
    /* The largest that is eager by default and fits one frame. */
    uint32_t max_short;
    /* This side's calls that wait for their answers. */
    uint32_t calls;
    /* What the long eager message that is arriving fills: a stored message, or else a receive. */
    void *partial;
    bool partial_is_recv;
    uint8_t reads;
    /* This side has read a payload straight from the peer's memory. */
    bool has_pulled;
    /* A transfer has ended early for a cancelled call, so its frames may still come. */
    bool has_called_off;
    /* Its transits and lines, and the peer's close. Any of them keeps it off the fast paths. */
    uint32_t detours;
    struct sn_list transits, lines;
    /* The latest search among waiting messages that is done with it. See order.c. */
    uint64_t passed_over;
    /* The peer's messages that are here, and whose sends wait for an answer. */
    struct sn_list awaited;
};

/*
 * The puts on one link of which a frame was refused, and whose last frame has not come. A 1.0 peer
 * may mix the frames of two. A free place has the status 0.
 */
struct sn_refused_puts {
    uint64_t operations[2];
    int32_t statuses[2];
};

/* protocol/rma/target.c and array_target.c */
struct sn_endpoint_target {
    struct sn_refused_puts refused_puts;
    /* The outcome so far of the latest array atomic, whose frames mix with no other's. */
    int32_t array_status;
    /* The replies that wait for room. */
    uint32_t queued_replies;
};

/* protocol/close/ */
struct sn_endpoint_close {
    /* This side's program began the close, or aborted. */
    bool here : 1;
    /* Which of the four frames of a close have passed. */
    bool sent : 1, received : 1, ack_sent : 1, ack_received : 1;
};

/* connect/: what the peer has said of itself. */
struct sn_endpoint_peer {
    uint64_t identity, incarnation;
    /* The SN_FEATURE_ bits of its handshake. */
    uint64_t features;
    /* Escaped, and NULL until it is known. */
    char *name;
    /* From the certificate that it showed, or NULL. */
    char *verified_name;
    /* Its "host:port", or NULL. */
    char *address;
};

/* connect/ */
struct sn_endpoint_connect {
    uint64_t incarnation;
    /* NULL unless this side is connecting. */
    struct sn_dialer *dialer;
    /* The far end of the link, when the peer is this very worker. */
    struct sn_link *loop;
    /* NULL until it has connected. */
    const struct sn_transport *transport;
    /* Why faster transports were passed over. */
    char *notes;
    /* The one that was dialled, if the certificate on each link is checked against it. */
    char *host;
    void *private_data;
    uint32_t private_size;
    /* This side made the connection, and so makes any extra path. */
    bool dialled;
    /* It has sent a hello early. */
    bool sent_early;
    /* It came by a listener that is bound to one address, so extra paths keep to that too. */
    bool confined;
    /* A route of the latest round of dials led to a port where nothing listens. */
    bool found_port_closed;
};

/* What each message touches comes first. */
struct sn_endpoint {
    struct sn_object object;
    struct sn_worker *worker;
    /* NULL before it has connected and after it has ended. */
    struct sn_link *link;
    uint64_t value;
    /* It has a link, which is not known to be full. */
    bool clear;
    /* It takes no new operation. This stays set once it has ended. */
    bool closing;
    bool ended;
    uint8_t next_lane;
    /* Barriers that wait for requests to end. */
    uint32_t barriers;
    /* Why it ended, or is about to. */
    int32_t status;
    uint32_t detail;
    /* Requests that a graceful close waits for. */
    uint32_t outgoing;
    /* Steps whenever a transfer moves, so that a close can tell a slow peer from a stuck one. */
    uint32_t headway;
    /* Steps for each part of a bulk frame that arrives. */
    uint32_t bulk_arrivals;
    /* Whatever points to it: its handle, its connection, messages and keys. */
    uint32_t pins;
    /* The link's `taken` after the latest send that succeeded with no ack from the peer. */
    uint64_t promised;
    uint64_t stats[SN_STAT_COUNT];
    struct sn_list lanes[SN_LANE_COUNT];
    /* Requests that end once the link has handed their bytes over. */
    struct sn_list handing_over;
    /* Every request that its end would end, oldest first. */
    struct sn_list requests;

    struct sn_endpoint_flow flow;
    struct sn_endpoint_messages messages;
    struct sn_endpoint_target target;
    struct sn_endpoint_peer peer;
    struct sn_endpoint_connect connect;
    /* Each is made at first use. */
    struct sn_stream *stream;
    struct sn_rma *rma;
    struct sn_paths *paths;
    struct sn_pulls *pulls;
    struct sn_windows *windows;
    struct sn_loans *loans;
    struct sn_service *service;
    struct sn_closer *closer;

    /* Guarded by the gate's mailbox: the user's references, and the worker's own. */
    uint32_t references;
    bool worker_owned;
    /* Its places in the worker's endpoints. It is in `by_address` only if it is `listed`. */
    bool listed;
    struct sn_endpoint_close close;
    struct sn_map_node by_address;
    struct sn_list member;
    /* It leaves the first for good when it ends. */
    union {
        struct sn_list ready, ended_member;
    };
    /* Where the event of its end goes, with a place reserved. NULL once it has ended. */
    struct sn_queue *event_queue;
    struct sn_take_hook event;
};

/* It is freed by the next progress, where nothing can still be using it. */
static inline void sn_endpoint_unpin(struct sn_endpoint *ep)
{
    if (--ep->pins == 0)
        sn_list_append(&ep->worker->endpoints.ended, &ep->ended_member);
}

static inline const char *sn_endpoint_name(const struct sn_endpoint *ep)
{
    return ep->peer.name ? ep->peer.name : "the peer";
}

/* Makes it the one that connecting to this identity, with this proof, finds. */
void sn_endpoint_list(struct sn_endpoint *ep, uint64_t identity, uint64_t proof);
void sn_endpoint_unlist(struct sn_endpoint *ep);
struct sn_endpoint *sn_endpoint_find(struct sn_worker *worker, uint64_t identity, uint64_t proof);

/* Names the endpoint as a completion's source. */
static inline sennit_completion *sn_endpoint_sign(const struct sn_endpoint *ep,
                                                  sennit_completion *completion)
{
    completion->source = (sennit_endpoint *)ep->object.handle;
    completion->source_value = ep->value;
    return completion;
}

void sn_endpoint_set_value(struct sn_endpoint *ep, uint64_t value);

/* Fails with the reason that a closing or ended endpoint takes no new operation. */
int32_t sn_endpoint_refuse(const struct sn_endpoint *ep) __attribute__((cold));

/* Whether a frame for this lane may go straight to the link, overtaking nothing. */
static inline bool sn_endpoint_lane_free(const struct sn_endpoint *ep, enum sn_lane lane)
{
    return SN_LIKELY(ep->clear) && SN_LIKELY(sn_list_empty(&ep->lanes[lane]));
}

static inline bool sn_endpoint_lane_runs(const struct sn_endpoint *ep, enum sn_lane lane)
{
    return ep->clear || (lane >= SN_LANE_REPLIES && lane <= SN_LANE_LONG_WATCHED && ep->link &&
                         ep->status == SENNIT_OK);
}

/* Call when the link has refused a frame. */
static inline void sn_endpoint_note_full(struct sn_endpoint *ep)
{
    ep->clear = false;
    ep->stats[SN_STAT_STALLS_ROOM]++;
}

static inline bool sn_endpoint_send(struct sn_endpoint *ep, uint64_t header,
                                    const struct iovec *pieces, unsigned count, uint32_t flags)
{
    if (!ep->clear)
        return false;
    if (ep->link->ops->send(ep->link, header, pieces, count, flags))
        return true;
    sn_endpoint_note_full(ep);
    return false;
}

/* Call when a send succeeds with no ack: all that the link has taken must now reach the peer. */
static inline void sn_endpoint_promise(struct sn_endpoint *ep)
{
    ep->promised = ep->link->taken;
}

/* Has its lanes tried again at the next progress. */
static inline void sn_endpoint_schedule(struct sn_endpoint *ep)
{
    if (!ep->ended)
        sn_list_enlist(&ep->worker->endpoints.ready, &ep->ready);
}

/* Has it ended at the next progress, for the noted cause, where that cannot be done at once. */
void sn_endpoint_fault(struct sn_endpoint *ep, int32_t status);

/* Fails with a sentence that says that its connection has ended, and why. */
int32_t sn_endpoint_fail_lost(const struct sn_endpoint *ep, int32_t status, const char *why);

/* For the link's `room` event. */
void sn_endpoint_has_room(struct sn_endpoint *ep);

#endif
