/*
 * The state of a libfabric endpoint, and of the Sennit worker behind it. An endpoint has a worker
 * to itself, unless it is bound to a shared receive context: then it uses that context's. Sennit's
 * endpoints, one for each remote worker, are called links in the provider.
 */
#ifndef SNF_ENDPOINT_STATE_H
#define SNF_ENDPOINT_STATE_H

#include "address.h"

#include <rdma/fi_endpoint.h>

/* What an endpoint binds a queue or a counter to. */
enum snf_role {
    SNF_TX_QUEUE,
    SNF_RX_QUEUE,
    SNF_SEND_COUNTER,
    SNF_RECV_COUNTER,
    SNF_READ_COUNTER,
    SNF_WRITE_COUNTER,
    SNF_REMOTE_READ_COUNTER,
    SNF_REMOTE_WRITE_COUNTER,
    SNF_ROLE_COUNT
};

/* The notifications that carry remote data. */
enum {
    SNF_WRITE_DATA_ID,
    SNF_ATOMIC_DATA_ID,
    SNF_DATA_ID_COUNT
};

enum {
    /* The most completions that one poll takes. */
    SNF_BATCH = 16,
    SNF_COOKIE_SIZE = 16,
    /* The kind of the provider's own entry for a peek or a discard, which no counter counts. */
    SNF_KIND_PEEK = 1 << 15
};

/* The value of the link of a connected endpoint that has been closed. */
#define SNF_CLOSED_LINK (UINT64_MAX >> 1)

/* Joins a worker to a libfabric queue or counter, through a Sennit one. */
struct snf_binding {
    struct snf_waitable *waitable;
    struct snf_worker *worker;
    /* The next one of the same waitable, and of the same worker. */
    struct snf_binding *next, *next_of_worker;
    size_t users;
    /* At least one of these two is NULL. */
    sennit_counter *counter;
    sennit_queue *queue;
    /* The latest poll. A read stops at a failure, and what it has not taken stays here. */
    uint32_t first, end;
    sennit_completion batch[SNF_BATCH];
};

/* What transfers go to: an entry of an address vector, or the other side of a connection. */
struct snf_peer {
    /* NULL until its first use. */
    sennit_endpoint *link;
    /* For a place, the link that is asking it for its worker's address. */
    sennit_endpoint *lookup;
    /* Why that last failed, until a call has been told. */
    int error;
    /* Accesses have been posted that the next message must not overtake. */
    bool accessed;
    /* One since the last fence is not among those that Sennit keeps in order. */
    bool loose;
};

/* What the provider does for a kind of worker. Each is called with the domain entered. */
struct snf_worker_ops {
    /* For an entry of `events` that has no token. */
    void (*take_event)(struct snf_worker *worker, const sennit_completion *event);
    /* Called now and then while it has chores. May be NULL. */
    void (*check_time)(struct snf_worker *worker);
};

struct snf_worker {
    sennit_worker *handle;
    struct snf_domain *domain;
    /* Peers, by index in the address vector. */
    struct snf_peer *peers;
    size_t peer_capacity;
    /* An operation that may make no entry needs a counter, even if nobody reads it. */
    sennit_counter *spare_counter;
    /* For a shared receive context, where receives end before they go to an endpoint's queue. */
    sennit_queue *shared;
    /* The things under way that wait for an entry of `events`; and polls, to read it now and then.
     */
    uint32_t chores, polls;
    /* How many of those are also the agent's to see to. */
    uint32_t urgent_chores;
    /* The binding that the latest poll emptied, until the worker is next polled or posted to. */
    const struct snf_binding *emptied;
    /* Another thread may sleep on the worker, so each call must arm it again. */
    bool must_rearm;
    /* See FI_SOURCE_ERR. */
    bool reports_strangers;
    bool is_reading_events;
    /* Its ports are open, so it has an address to tell its peers. */
    bool has_address;

    /* The worker's own queue, where Sennit reports that a link has connected or ended. */
    sennit_queue *events;
    int descriptor;
    const struct snf_worker_ops *ops;
    struct snf_binding *bindings;
    /* Those that are enabled; and those of them that have accepted, and wait for their client. */
    struct snf_endpoint *endpoints, *accepting;
    /* NULL unless a connectionless endpoint on it is enabled. */
    struct snf_av *av;
    struct snf_worker *next_of_av, *next_of_domain;
    /* Where it listens, as it tells its peers. */
    union snf_place place;
    /* tsearch trees: the links that it retains, claims not yet received, and its own operations. */
    void *links, *claims, *own_operations;
    /* The transfers that wait for a look-up, oldest first. */
    struct snf_held *held, **held_end;
    /* A cache, which is made at the first access. */
    struct snf_key *keys;
};

enum snf_connection_state {
    SNF_UNCONNECTED,
    /* The client's two steps, and the server's one; see connection.c. */
    SNF_ASKING,
    SNF_JOINING,
    SNF_ACCEPTING,
    SNF_CONNECTED,
    SNF_DISCONNECTED
};

struct snf_connection {
    /* It has its link only once it has connected. */
    struct snf_peer peer;
    enum snf_connection_state state;
    sennit_endpoint *link;
    union snf_place peer_place;
    /* The request that it was opened for, and that one's number; see request.h. */
    const struct fid *request;
    uint64_t request_number;
    uint8_t cookie[SNF_COOKIE_SIZE];
    uint64_t deadline;
    struct snf_endpoint *next_accepting;
    /* What the server sent, for the client's event. */
    void *data;
    size_t data_size;
};

/* What the application holds: an endpoint, or an alias, which differs only in its defaults. */
struct snf_face {
    struct fid_ep fid;
    struct snf_endpoint *endpoint;
    uint64_t tx_flags, rx_flags;
};

struct snf_direction {
    /* NULL unless the endpoint is enabled and has this direction. */
    sennit_queue *queue;
    /* Only operations with FI_COMPLETION report their success. */
    bool selective;
};

/* A shared receive context is an endpoint too, of the type FI_EP_UNSPEC. */
struct snf_endpoint {
    struct snf_face face;
    struct snf_domain *domain;
    /* NULL while it waits to be bound to a shared receive context. */
    struct snf_worker *worker;
    struct snf_direction tx, rx;
    /* By role, where one is bound. */
    sennit_counter *counters[SNF_ROLE_COUNT];
    /* What every buffer gets: SENNIT_OP_DETECT_MEMORY, or 0. */
    uint32_t memory_flags;
    enum fi_ep_type type;
    uint64_t caps, order;
    size_t min_multi_recv;
    /*
     * For an unconnected endpoint on a shared worker: where its transfers end before they go to its
     * queue, so that its close can tell them from those of the others. Otherwise NULL.
     */
    sennit_queue *own_transfers;
    /* Its accesses that are under way and whose end the provider reports. */
    size_t watched;
    struct snf_connection connection;

    bool enabled;
    /* Its aliases, or the endpoints that share it. */
    atomic_int users;
    /* The rights that its capabilities leave to peers. */
    uint32_t served_rights;
    uint32_t address_format;
    union snf_place place;
    sennit_listener *listener;
    struct snf_av *av;
    struct snf_eq *eq;
    struct snf_endpoint *shared_rx, *next_of_worker;
    struct snf_shared_tx *shared_tx;
    /* By role: what is bound, and while it is enabled its binding to the worker. */
    struct snf_waitable *waitables[SNF_ROLE_COUNT];
    struct snf_binding *bindings[SNF_ROLE_COUNT];
};

/* Workers never wait for each other to transmit, so this has nothing to share. */
struct snf_shared_tx {
    struct fid_stx fid;
    struct snf_domain *domain;
    atomic_int users;
};

static inline struct snf_face *snf_face_of(const void *fid)
{
    return (struct snf_face *)fid;
}

static inline struct snf_endpoint *snf_endpoint_of(const void *fid)
{
    return snf_face_of(fid)->endpoint;
}

/* A stale handle counts as a link that has ended. */
static inline sennit_endpoint_info snf_link_info(sennit_endpoint *link)
{
    sennit_endpoint_info info = {.size = sizeof info, .state = SENNIT_STATE_ENDED};
    sennit_endpoint_query(link, &info);
    return info;
}

/* Gives a link another value, also in the completions that have been polled and not read. */
static inline void snf_link_revalue(const struct snf_worker *worker, sennit_endpoint *link,
                                    uint64_t value)
{
    sennit_endpoint_set_value(link, value);
    for (struct snf_binding *binding = worker->bindings; binding;
         binding = binding->next_of_worker) {
        for (uint32_t at = binding->first; at < binding->end; at++) {
            if (binding->batch[at].source == link)
                binding->batch[at].source_value = value;
        }
    }
}

#endif
