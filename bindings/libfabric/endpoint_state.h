/*
 * The state of a libfabric endpoint, which is one Sennit worker. Sennit's endpoints, one for each
 * remote worker, are called peers in the provider.
 */
#ifndef SNF_ENDPOINT_STATE_H
#define SNF_ENDPOINT_STATE_H

#include "provider.h"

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
    SNF_REMOTE_DATA_ID = 0,
    /* The most completions that one poll takes. */
    SNF_BATCH = 16
};

/* Joins an endpoint to a libfabric queue or counter, through a Sennit one on its worker. */
struct snf_binding {
    struct snf_waitable *waitable;
    struct snf_endpoint *endpoint;
    /* The next one of the same waitable. */
    struct snf_binding *next;
    uint32_t polls;
    /* One of these two is NULL. */
    sennit_counter *counter;
    sennit_queue *queue;
    /* The latest poll. A read stops at a failure, and what it has not taken stays here. */
    uint32_t first, end;
    sennit_completion batch[SNF_BATCH];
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
    bool enabled;
    /* Another thread may sleep on the worker, so each call must arm it again. */
    bool must_rearm;
    /* An inject has been posted as an operation, so its data may still be waiting here. */
    bool has_queued_inject;

    /* Peers, by index in the address vector, or NULL. */
    sennit_endpoint **peers;
    size_t peer_capacity;
    /* tsearch trees: the peers that it retains, and the claimed messages not yet received. */
    void *held, *claims;
    struct snf_endpoint *next_of_av;

    struct snf_av *av;
    /* The worker's own queue, where Sennit reports that a peer has connected or ended. */
    sennit_queue *events;
    int descriptor;
    /*
     * One for each queue or counter that is bound, and the same again by role. Their waitables list
     * them only while the endpoint is enabled.
     */
    struct snf_binding *bindings[SNF_ROLE_COUNT], *roles[SNF_ROLE_COUNT];
    size_t binding_count;
};

#endif
