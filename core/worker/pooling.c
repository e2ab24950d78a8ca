#include "worker/pooling.h"

static bool has_more_endpoints_than(const struct sn_worker *worker, uint64_t most)
{
    uint64_t count = 0;
    for (const struct sn_list *node = worker->contacts.next;
         count <= most && node != &worker->contacts; node = node->next)
        count++;
    return count > most;
}

/* Whether both sides have a pooled transport that ranks above tcp. */
static bool can_pool(const struct sn_worker *worker, const struct sn_routes *routes)
{
    for (int place = 0; place < SN_TRANSPORT_COUNT; place++) {
        const struct sn_context_transport *entry = &worker->context->transports[place];
        if (entry->transport->listeners)
            break;
        for (uint32_t i = 0; entry->allowed && entry->transport->pooled && i < routes->count; i++) {
            if (routes->at[i].wire_id == entry->transport->wire_id)
                return true;
        }
    }
    return false;
}

bool sn_yields_to_a_pool(const struct sn_worker *worker, const struct sn_transport *transport,
                         const struct sn_routes *routes)
{
    uint64_t most = sn_worker_setting(worker, SN_SETTING_POOL_PAST_PEERS);
    return most > 0 && transport == &sn_rc_transport && can_pool(worker, routes) &&
           has_more_endpoints_than(worker, most);
}
