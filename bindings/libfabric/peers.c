#include "peers.h"

#include "av.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(struct snf_endpoint *endpoint)
{
    size_t had = endpoint->peer_capacity, needs = endpoint->av->capacity;
    if (had == needs)
        return true;
    sennit_endpoint **peers = reallocarray(endpoint->peers, needs, sizeof(sennit_endpoint *));
    if (!peers)
        return false;
    memset(peers + had, 0, (needs - had) * sizeof(sennit_endpoint *));
    endpoint->peers = peers;
    endpoint->peer_capacity = needs;
    return true;
}

sennit_endpoint_info snf_peer_info(sennit_endpoint *peer)
{
    sennit_endpoint_info info = {.size = sizeof info, .state = SENNIT_STATE_ENDED};
    sennit_endpoint_query(peer, &info);
    return info;
}

/* Takes over a reference, and keeps no more than one. Returns NULL if memory has run out. */
static sennit_endpoint *hold(struct snf_endpoint *endpoint, sennit_endpoint *peer)
{
    bool had = tfind(peer, &endpoint->held, snf_compare_handles);
    if (!had && tsearch(peer, &endpoint->held, snf_compare_handles))
        return peer;
    sennit_endpoint_release(peer);
    return had ? peer : NULL;
}

static void drop_reference(struct snf_endpoint *endpoint, sennit_endpoint *peer)
{
    if (tdelete(peer, &endpoint->held, snf_compare_handles))
        sennit_endpoint_release(peer);
}

static sennit_endpoint *retain_and_hold(struct snf_endpoint *endpoint, sennit_endpoint *peer)
{
    return sennit_endpoint_retain(peer) == SENNIT_OK ? hold(endpoint, peer) : NULL;
}

/* Only the peer at an index has it as its value. It is replaced only once it has ended. */
static void adopt(struct snf_endpoint *endpoint, fi_addr_t index, sennit_endpoint *peer)
{
    if (!make_room(endpoint))
        return;
    sennit_endpoint **place = &endpoint->peers[index];
    if (*place && *place != peer) {
        if (snf_peer_info(*place).state != SENNIT_STATE_ENDED)
            return;
        sennit_endpoint_set_value(*place, 0);
        drop_reference(endpoint, *place);
    }
    if ((*place = retain_and_hold(endpoint, peer)))
        sennit_endpoint_set_value(peer, index + 1);
}

/* Gives a peer its index if it has one, and otherwise lets go of it once it has ended. */
static fi_addr_t update_peer(struct snf_endpoint *endpoint, sennit_endpoint *peer)
{
    sennit_endpoint_info info = snf_peer_info(peer);
    if (info.value != 0)
        return info.value - 1;
    fi_addr_t index = snf_av_find(endpoint->av, info.peer_identity);
    if (index != FI_ADDR_NOTAVAIL)
        adopt(endpoint, index, peer);
    else if (info.state == SENNIT_STATE_ENDED)
        drop_reference(endpoint, peer);
    return index;
}

/* Inbound peers are retained, so that a directed receive finds their messages after they end. */
void snf_peers_read_events(struct snf_endpoint *endpoint)
{
    sennit_completion event;
    while (sennit_queue_poll(endpoint->events, &event, sizeof event, 1) == 1) {
        if (event.kind == SENNIT_KIND_ENDPOINT_INBOUND)
            retain_and_hold(endpoint, event.source);
        update_peer(endpoint, event.source);
    }
}

bool snf_peers_renew(struct snf_endpoint *endpoint, fi_addr_t index)
{
    if (index >= endpoint->peer_capacity || !endpoint->peers[index])
        return false;
    const sennit_endpoint *before = endpoint->peers[index];
    snf_peers_read_events(endpoint);
    return endpoint->peers[index] != before;
}

int snf_peers_connect(struct snf_endpoint *endpoint, fi_addr_t index)
{
    const struct snf_av_entry *entry = snf_av_at(endpoint->av, index);
    if (!entry) {
        FI_WARN(&snf_provider, FI_LOG_AV, "The address vector has no entry %" PRIu64 ".\n", index);
        return -FI_EINVAL;
    }
    if (!make_room(endpoint))
        return -FI_ENOMEM;
    snf_peers_read_events(endpoint);
    if (endpoint->peers[index])
        return 0;
    const sennit_endpoint_options options = {.size = sizeof options, .value = index + 1};
    sennit_endpoint *peer;
    int32_t status = sennit_endpoint_connect(endpoint->worker, entry->address, SNF_ADDRESS_SIZE,
                                             &options, &peer);
    if (status < 0)
        return snf_fail(status);
    endpoint->peers[index] = hold(endpoint, peer);
    return endpoint->peers[index] ? 0 : -FI_ENOMEM;
}

fi_addr_t snf_peers_source(struct snf_endpoint *endpoint, const sennit_completion *completion)
{
    if (completion->source_value != 0 || !completion->source)
        return completion->source_value - 1;
    return update_peer(endpoint, completion->source);
}

static void clear_polled_values(const struct snf_endpoint *endpoint, uint64_t value)
{
    for (size_t i = 0; i < endpoint->binding_count; i++) {
        struct snf_binding *binding = endpoint->bindings[i];
        for (uint32_t at = binding->first; at < binding->end; at++) {
            if (binding->batch[at].source_value == value)
                binding->batch[at].source_value = 0;
        }
    }
}

/* An open connection stays, since the other side may still be sending on it. */
void snf_peers_forget(struct snf_endpoint *endpoint, fi_addr_t index)
{
    /* An unread event would bring back a dead peer when its address is inserted again. */
    if (endpoint->enabled)
        snf_peers_read_events(endpoint);
    sennit_endpoint *peer = index < endpoint->peer_capacity ? endpoint->peers[index] : NULL;
    if (!peer)
        return;
    endpoint->peers[index] = NULL;
    sennit_endpoint_set_value(peer, 0);
    clear_polled_values(endpoint, index + 1);
    if (update_peer(endpoint, peer) == FI_ADDR_NOTAVAIL &&
        snf_peer_info(peer).state == SENNIT_STATE_CONNECTING) {
        sennit_endpoint_abort(peer);
        drop_reference(endpoint, peer);
    }
}

/* ---- Closing ---- */

/* The peer of a node, at just one of the visits that twalk pays it. */
static sennit_endpoint *visited(const void *node, VISIT visit)
{
    return visit == postorder || visit == leaf ? *(sennit_endpoint *const *)node : NULL;
}

static void log_peer(const void *node, VISIT visit, int depth)
{
    char text[SNF_ERROR_TEXT_SIZE];
    sennit_endpoint *peer = visited(node, visit);
    (void)depth;
    if (peer && sennit_endpoint_describe(peer, text, sizeof text) >= 0)
        FI_INFO(&snf_provider, FI_LOG_EP_CTRL, "%s\n", text);
}

static void log_statistics(const struct snf_endpoint *endpoint)
{
    sennit_stats stats = {.size = sizeof stats};
    twalk(endpoint->held, log_peer);
    sennit_worker_stats(endpoint->worker, &stats);
    FI_INFO(&snf_provider, FI_LOG_EP_CTRL,
            "Statistics: messages_sent=%" PRIu64 " messages_received=%" PRIu64
            " bytes_sent=%" PRIu64 " bytes_received=%" PRIu64 " rendezvous_sent=%" PRIu64
            " one_sided_operations=%" PRIu64 "\n",
            stats.messages_sent, stats.messages_received, stats.bytes_sent, stats.bytes_received,
            stats.rendezvous_sent, stats.one_sided_operations);
}

static void release_peer(void *peer)
{
    sennit_endpoint_release(peer);
}

void snf_peers_release(struct snf_endpoint *endpoint)
{
    if (fi_log_enabled(&snf_provider, FI_LOG_INFO, FI_LOG_EP_CTRL))
        log_statistics(endpoint);
    tdestroy(endpoint->held, release_peer);
    free(endpoint->peers);
}
