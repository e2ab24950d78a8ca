#include "endpoint/endpoint.h"

void sn_endpoint_set_value(struct sn_endpoint *ep, uint64_t value)
{
    if (ep->value == value)
        return;
    ep->value = value;
    SN_LIST_EACH (node, &ep->worker->queues.open) {
        struct sn_queue *queue = SN_CONTAINER(node, struct sn_queue, member);
        sn_queue_settle(queue);
        for (uint64_t i = 0; i < queue->count; i++) {
            sennit_completion *completion = &sn_queue_at(queue, i)->completion;
            if ((uint64_t)completion->source == ep->object.handle)
                completion->source_value = value;
        }
    }
}

int32_t sn_endpoint_refuse(const struct sn_endpoint *ep)
{
    if (!ep->ended)
        return SN_FAIL(SENNIT_ERR_CLOSED, "The endpoint is closing: connect again for a new one.");
    return SN_FAIL(ep->status, "%s", sn_worker_explain(ep->worker, ep->status, ep->detail));
}

void sn_endpoint_fault(struct sn_endpoint *ep, int32_t status)
{
    if (ep->status != SENNIT_OK)
        return;
    ep->status = status;
    ep->detail = sn_worker_keep_cause(ep->worker);
    ep->clear = false;
    sn_endpoint_schedule(ep);
}

void sn_endpoint_has_room(struct sn_endpoint *ep)
{
    ep->clear = ep->status == SENNIT_OK;
    sn_endpoint_schedule(ep);
}

int32_t sn_endpoint_fail_lost(const struct sn_endpoint *ep, int32_t status, const char *why)
{
    return SN_FAIL(status, "The connection to %s on %s has ended: %s.", sn_endpoint_name(ep),
                   ep->link ? ep->link->port->transport->name : "its way back", why);
}

void sn_endpoint_unlist(struct sn_endpoint *ep)
{
    if (ep->listed)
        sn_multimap_remove(&ep->worker->endpoints.by_address, &ep->by_address);
    ep->listed = false;
}

struct sn_endpoint *sn_endpoint_find(struct sn_worker *worker, uint64_t identity, uint64_t proof)
{
    struct sn_map_node *node = sn_multimap_find(&worker->endpoints.by_address, identity, proof);
    return node ? SN_CONTAINER(node, struct sn_endpoint, by_address) : NULL;
}

void sn_endpoint_list(struct sn_endpoint *ep, uint64_t identity, uint64_t proof)
{
    struct sn_worker *worker = ep->worker;
    struct sn_endpoint *earlier = sn_endpoint_find(worker, identity, proof);
    if (earlier)
        sn_endpoint_unlist(earlier);
    sn_multimap_insert(&worker->endpoints.by_address, &ep->by_address, identity, proof);
    ep->peer.identity = identity;
    ep->listed = true;
}
