#include "transfer.h"

#include "chores.h"

int snf_hold(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    if (!(transfer->flags & FI_TRIGGER))
        return snf_peers_hold(endpoint, transfer);
    int result = snf_trigger_add(endpoint, transfer);
    if (result == 0) {
        snf_triggers_fire(endpoint->domain);
        snf_agent_alert(endpoint->domain);
    }
    return result;
}

static int32_t fence(struct snf_peer *peer)
{
    int32_t status = sennit_endpoint_fence(peer->link);
    peer->loose &= status < 0;
    return status;
}

/* Programs lean on a send staying behind a small write, whether or not they have asked for that. */
int32_t snf_order_message(const struct snf_endpoint *endpoint, struct snf_peer *peer,
                          uint64_t flags)
{
    int32_t status =
        peer->loose && (endpoint->order & (FI_ORDER_SAW | FI_ORDER_SAR)) ? fence(peer) : SENNIT_OK;
    if (status >= 0)
        status = sennit_endpoint_order(peer->link,
                                       flags & FI_FENCE ? SENNIT_ORDER_ALL : SENNIT_ORDER_MESSAGES);
    peer->accessed &= status < 0;
    return status;
}

/* Sennit keeps atomics and small writes in order by itself. A fence costs the rest a round trip. */
int32_t snf_order_access(const struct snf_endpoint *endpoint, struct snf_peer *peer,
                         const struct snf_transfer *transfer, uint64_t size, bool follows)
{
    const bool reads = transfer->kind == SENNIT_KIND_GET;
    const bool loose = reads || (transfer->kind == SENNIT_KIND_PUT && size > SNF_INJECT_SIZE);
    int32_t status = SENNIT_OK;
    if (endpoint->order & (FI_ORDER_RAS | FI_ORDER_WAS))
        status = sennit_endpoint_order(peer->link, SENNIT_ORDER_ACCESSES);
    if (status >= 0 &&
        (follows || ((loose || peer->loose) && (endpoint->order & SNF_ORDERS_AMONG_ACCESSES))))
        status = fence(peer);
    peer->loose |= loose;
    peer->accessed |= !reads || (endpoint->order & FI_ORDER_SAR);
    return status;
}
