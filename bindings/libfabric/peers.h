/*
 * Maps the indexes of an address vector to Sennit's endpoints, which are called peers here. A
 * peer's user value is its index plus one, so a completion names its source with no look-up. A peer
 * is connected at its first use. The caller of each function here has entered the endpoint.
 */
#ifndef SNF_PEERS_H
#define SNF_PEERS_H

#include "endpoint_state.h"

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

/* Reads pending events, and returns whether the peer at this index has connected again. */
bool snf_peers_renew(struct snf_endpoint *endpoint, fi_addr_t index);

/* The index of a completion's source, or FI_ADDR_NOTAVAIL. */
fi_addr_t snf_peers_source(struct snf_endpoint *endpoint, const sennit_completion *completion);

/* Called when the index is removed from the address vector. */
void snf_peers_forget(struct snf_endpoint *endpoint, fi_addr_t index);

/* Reads the reports of peers that have connected or ended, and updates the map. */
void snf_peers_read_events(struct snf_endpoint *endpoint);

/* Called at each poll of a binding, so that events are read now and then and do not pile up. */
static inline void snf_binding_count_poll(struct snf_binding *binding)
{
    if (++binding->polls % 1024 == 0)
        snf_peers_read_events(binding->endpoint);
}

/* Logs statistics and releases every peer, just before the worker is closed. */
void snf_peers_release(struct snf_endpoint *endpoint);

#endif
