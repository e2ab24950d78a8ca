/*
 * Maps the indexes of an address vector to Sennit's endpoints, the links. A link's value is its
 * index plus one, so a completion names its source with no search. A peer is connected at its first
 * use. One that is known by its place is first asked for its address, so that however two workers
 * name each other, they have one link. The caller of each function here has entered the domain.
 */
#ifndef SNF_PEERS_H
#define SNF_PEERS_H

#include "held.h"

enum {
    /* The peer is being looked up. */
    SNF_NOT_YET = 1
};

extern const struct snf_worker_ops snf_peers_ops;

int snf_peers_connect(struct snf_worker *worker, fi_addr_t index);

/* Returns 0, SNF_NOT_YET or an error. The peer lies where it is until events are next read. */
static inline int snf_peers_find(struct snf_endpoint *endpoint, fi_addr_t index,
                                 struct snf_peer **peer)
{
    struct snf_worker *worker = endpoint->worker;
    if (__builtin_expect(index >= worker->peer_capacity || !worker->peers[index].link, 0)) {
        *peer = &endpoint->connection.peer;
        if (endpoint->type == FI_EP_MSG)
            return (*peer)->link ? 0 : -FI_ENOTCONN;
        int result = snf_peers_connect(worker, index);
        if (result != 0)
            return result;
    }
    *peer = &worker->peers[index];
    return 0;
}

/* Keeps a transfer until its peer has been looked up. */
int snf_peers_hold(struct snf_endpoint *endpoint, const struct snf_transfer *transfer);

/* As snf_held_withdraw. */
bool snf_peers_withdraw(const struct snf_endpoint *endpoint, const void *context);

/* Reads pending events, and returns whether the peer at this index has connected again. */
bool snf_peers_renew(struct snf_worker *worker, fi_addr_t index);

/* The index of a completion's source, or FI_ADDR_NOTAVAIL. */
fi_addr_t snf_peers_source(struct snf_worker *worker, const sennit_completion *completion);

/* Gives a name by which a link's peer can be inserted, if there is one. */
bool snf_peers_name(const struct snf_worker *worker, sennit_endpoint *link, union snf_name *name);

/* Called when the index is removed from the address vector. */
void snf_peers_forget(struct snf_worker *worker, fi_addr_t index);

/* From the one to the other, the worker's peers are those of the address vector. */
void snf_peers_join(struct snf_worker *worker, struct snf_av *av);
void snf_peers_leave(struct snf_worker *worker);

/* Says in the log what a link ran on. */
void snf_link_log(sennit_endpoint *link);

#endif
