/* An endpoint of libfabric's is a worker. Sennit's endpoints are called peers here. */
#ifndef SNF_ENDPOINT_H
#define SNF_ENDPOINT_H

#include "av.h"
#include "sink.h"

#include <rdma/fi_endpoint.h>

/* What an endpoint binds a queue or a counter to. */
enum snf_role {
    SNF_TX_QUEUE,
    SNF_RX_QUEUE,
    SNF_SEND_COUNTER,
    SNF_RECV_COUNTER,
    SNF_READ_COUNTER,
    SNF_WRITE_COUNTER,
    SNF_ROLE_COUNT
};

enum {
    /* The notification that carries a write's remote data. */
    SNF_REMOTE_DATA_ID = 0
};

struct snf_direction {
    /* NULL unless the endpoint is enabled and has this direction. */
    sennit_queue *queue;
    uint64_t default_flags;
    /* Only operations with FI_COMPLETION report their success. */
    bool selective;
};

struct snf_endpoint {
    struct fid_ep fid;
    struct snf_domain *domain;
    sennit_worker *worker;
    struct snf_direction tx, rx;
    /* By role, where one is bound. */
    sennit_counter *counters[SNF_ROLE_COUNT];
    /* An operation that may make no entry needs a counter, even if nobody reads it. */
    sennit_counter *spare_counter;
    uint64_t caps;
    size_t min_multi_recv;
    bool enabled, must_rearm;
    /* An inject has been posted as an operation, so its data may still be waiting here. */
    bool has_queued_inject;

    /* Peers, by index in the address vector, or NULL. */
    sennit_endpoint **peers;
    size_t peer_capacity;
    /* Trees of the peers that it has a reference to, and of claimed messages not yet received. */
    void *held, *claims;
    struct snf_endpoint *next_of_av;

    struct snf_av *av;
    /* The worker's own queue, which gets only the comings and goings of peers. */
    sennit_queue *events;
    int descriptor;
    /* One for each sink, and which of them has each role. They are attached while it is enabled. */
    struct snf_tap *taps[SNF_ROLE_COUNT], *roles[SNF_ROLE_COUNT];
    size_t tap_count;
};

extern struct fi_ops_msg snf_msg_ops;
extern struct fi_ops_tagged snf_tagged_ops;
extern struct fi_ops_rma snf_rma_ops;
extern struct fi_ops_atomic snf_atomic_ops;

/* ---- Locking ---- */

static inline struct snf_endpoint *snf_enter(struct fid_ep *ep)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)ep;
    if (endpoint->domain->threaded)
        pthread_mutex_lock(&endpoint->domain->lock);
    return endpoint;
}

void snf_rearm(struct snf_endpoint *endpoint);

/* Any call on a single-owner worker undoes its arming, and another thread may be asleep on it. */
static inline void snf_keep_armed(struct snf_endpoint *endpoint)
{
    if (endpoint->must_rearm)
        snf_rearm(endpoint);
}

/* Returns `result`. */
static inline ssize_t snf_leave(struct fid_ep *ep, ssize_t result)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)ep;
    if (endpoint->domain->threaded) {
        snf_keep_armed(endpoint);
        pthread_mutex_unlock(&endpoint->domain->lock);
    }
    return result;
}

/* ---- Peers. The caller has entered the endpoint. ---- */

int snf_peers_connect(struct snf_endpoint *endpoint, fi_addr_t index);

/* Connects at first use. */
static inline int snf_peers_find(struct snf_endpoint *endpoint, fi_addr_t index,
                                 sennit_endpoint **peer)
{
    bool known = index < endpoint->peer_capacity && endpoint->peers[index];
    int result = known ? 0 : snf_peers_connect(endpoint, index);
    *peer = result == 0 ? endpoint->peers[index] : NULL;
    return result;
}

/* A stale handle counts as a peer that has ended. */
sennit_endpoint_info snf_peer_info(sennit_endpoint *peer);

/* Whether the peer at this index, if there is one, turns out to have connected again. */
bool snf_peers_renew(struct snf_endpoint *endpoint, fi_addr_t index);

/* The index of a completion's source, or FI_ADDR_NOTAVAIL. */
fi_addr_t snf_peers_source(struct snf_endpoint *endpoint, const sennit_completion *completion);

/* The index has left the address vector. */
void snf_peers_forget(struct snf_endpoint *endpoint, fi_addr_t index);

void snf_peers_tend(struct snf_endpoint *endpoint);

/* For each poll of a tap. Now and then it sees to the peers that have come and gone. */
static inline void snf_tap_count_poll(struct snf_tap *tap)
{
    if (++tap->polls % 1024 == 0)
        snf_peers_tend(tap->endpoint);
}

/* Logs statistics and releases every peer, just before the worker is closed. */
void snf_peers_release(struct snf_endpoint *endpoint);

#endif
