/* What the protocols keep for a whole worker, and for each endpoint. */
#ifndef SN_PROTOCOL_PEER_H
#define SN_PROTOCOL_PEER_H

#include "endpoint/request.h"
#include "protocol/matcher.h"
#include "protocol/wire.h"

/* What a sender needs credit for. Stream bytes draw on the same budget as payload bytes. */
enum sn_resource {
    SN_ENVELOPES,
    SN_BYTES,
    SN_STREAM_BYTES,
    SN_RESOURCE_COUNT
};

/* See credit.h. */
struct sn_account {
    /* As the sender: what may be sent, and the unanswered need. */
    uint64_t credit, asked_for;
    /* As the receiver: the credit that is out, and what has arrived and is still held. */
    uint64_t granted, held;
    /* What of `granted` stands against the budget, and the peer's unmet need. */
    uint64_t promised, wanted;
    /* How much credit to keep out. */
    uint32_t window;
    /* As the sender: the peer's budget is spent. */
    bool denied;
};

struct sn_budget {
    uint64_t limit, held, promised;
};

enum {
    SN_BINDING_KINDS = 2,
    SN_BINDING_PAGES = 256
};

/* What closing has given up on. See loss.h. */
struct sn_loss {
    /* Operations that had not ended, and the bytes that they name. */
    uint64_t operations, bytes;
    /* Bytes that had been sent, but were not known to have reached the peer's host. */
    uint64_t unconfirmed;
    /* How many endpoints it concerns, and how the first of them ended. */
    uint32_t endpoints, detail;
    int32_t status;
};

/*
 * The puts on one link of which a frame was refused, and whose last frame has not come. A 1.0 peer
 * may mix the frames of two. A free place is all zeros.
 */
struct sn_refused_puts {
    struct sn_refused_put {
        uint64_t operation;
        int32_t status;
    } at[2];
};

struct sn_peer;

enum {
    SN_USUAL_MAX_EAGER = 32 * SN_KIB
};

struct sn_protocol {
    struct sn_engine engine;
    struct sn_matcher matcher;
    uint64_t max_eager;
    uint32_t alignment;
    /* Of envelopes and of bytes. */
    struct sn_budget budgets[2];
    /* Peers that were denied credit; and something has been freed since they were last tried. */
    struct sn_list starved;
    bool budget_freed;
    /* Tries them again while the process is short of memory. */
    struct sn_timer shortage;
    /* Peers with credit from the budget, the longest idle first. */
    struct sn_list creditors;
    /* Every message; those that wait for their callback; and those that wait for a binding. */
    struct sn_list messages, callbacks, unbound;
    bool holds_notifications;
    /* See sn_message_take_spare. They are chained through their objects. */
    struct sn_object *spare_messages;
    uint32_t spare_count;
    /* The close of all endpoints, if one is under way, and how many it still waits for. */
    struct sn_request *closing_all;
    uint32_t closing_parts;
    /* What that close, or the worker's destruction, is to report. */
    struct sn_loss untold;
    /* Called after the peer's operations have ended. It must not free the peer. */
    void (*peer_ended)(struct sn_peer *peer);
    /* How the worker looks for further paths, and takes the peer's frames about that. */
    void (*seek_paths)(struct sn_peer *peer);
    int32_t (*take_search_frame)(struct sn_peer *peer, uint64_t header,
                                 const struct sn_control *control);
    struct sn_list one_sided_peers;
    struct sn_ids mappings;
    struct sn_regions *regions;
    /* NULL until the worker meets GPU memory. */
    struct sn_staging *staging;
    struct sn_binding *bindings[SN_BINDING_KINDS][SN_BINDING_PAGES];
};

struct sn_peer {
    struct sn_endpoint endpoint;
    struct sn_account accounts[SN_RESOURCE_COUNT];
    /* The largest payload that it will ever give credit for. */
    uint64_t max_eager;
    /* The largest that is eager by default and fits one frame. */
    uint64_t max_short;
    /* What the long eager message that is arriving fills: a message, or else a receive. */
    void *partial;
    /* Its messages that are here, and whose senders wait for word of them. */
    struct sn_list awaited;
    struct sn_list starved, creditor;
    /* Escaped, and NULL until it is known. */
    char *name;
    /* Each is made at first use. */
    struct sn_stream *stream;
    struct sn_one_sided *one_sided;
    struct sn_closer *closer;
    struct sn_paths *paths;
    uint32_t queued_controls, queued_replies;
    struct sn_refused_puts refused_puts;
    bool partial_is_recv;
    uint8_t native_reads;
    /* The steps of a close. */
    bool closed_here, close_sent, close_received, close_ack_sent, close_ack_received;
};

static inline struct sn_protocol *sn_protocol_of(const struct sn_engine *engine)
{
    return SN_CONTAINER(engine, struct sn_protocol, engine);
}

static inline struct sn_protocol *sn_peer_protocol(const struct sn_peer *peer)
{
    return sn_protocol_of(peer->endpoint.engine);
}

static inline struct sn_peer *sn_peer_of(const struct sn_endpoint *endpoint)
{
    return SN_CONTAINER(endpoint, struct sn_peer, endpoint);
}

/* The largest message that need not wait for its receive, on any transport. */
static inline uint64_t sn_protocol_max_eager(const struct sn_protocol *protocol)
{
    return protocol->max_eager == SN_SETTING_AUTO ? SN_USUAL_MAX_EAGER : protocol->max_eager;
}

/* The same for one peer. */
static inline uint64_t sn_peer_eager_limit(const struct sn_peer *peer)
{
    const struct sn_protocol *protocol = sn_peer_protocol(peer);
    uint64_t limit = sn_protocol_max_eager(protocol);
    if (protocol->max_eager == SN_SETTING_AUTO && peer->endpoint.link)
        limit = sn_max(limit, peer->endpoint.link->port->transport->max_eager);
    return sn_min(limit, peer->max_eager);
}

/* The status that a frame's handler returns for a peer that breaks the protocol. */
static inline int32_t sn_violation(const char *what)
{
    return SN_FAIL(SENNIT_ERR_PROTOCOL, "it broke the protocol with %s", what);
}

#endif
