/* Which of the peer's routes a dialer tries next, and why it passes a whole transport over. */
#include "connect/dialer.h"

static bool has_more_endpoints_than(const struct sn_worker *worker, uint64_t most)
{
    uint64_t count = 0;
    for (const struct sn_list *node = worker->endpoints.all.next;
         count <= most && node != &worker->endpoints.all; node = node->next)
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
        for (uint32_t i = 0; entry->allowed && worker->ports[place] && entry->transport->pooled &&
                             i < routes->count;
             i++) {
            if (routes->at[i].wire_id == entry->transport->wire_id)
                return true;
        }
    }
    return false;
}

/* Past the setting pool_past_peers, a new endpoint should share a pool and have no queue pair. */
static bool yields_to_a_pool(const struct sn_worker *worker, const struct sn_transport *transport,
                             const struct sn_routes *routes)
{
    uint64_t most = sn_worker_setting(worker, SN_SETTING_POOL_PAST_PEERS);
    return most > 0 && transport == &sn_rc_transport && can_pool(worker, routes) &&
           has_more_endpoints_than(worker, most);
}

/* A peer that is only busy is silent on every port, so one listed port is tried at a time. */
static bool should_try_listed_port(const struct sn_dialer *dialer, const struct sn_route *route)
{
    if (!transport_at(dialer, dialer->transport)->allowed)
        return false;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link && dialer->attempts[i].link->by_other_port)
            return false;
    }
    return sn_greeting_is_by_listed_port(worker_of(dialer)->ports[dialer->transport], route);
}

/* Moves `route` to the next one of the current transport, from where it is. */
static bool find_route(struct sn_dialer *dialer, uint8_t wire_id)
{
    const struct sn_routes *routes = &dialer->target.routes;
    while (dialer->route < routes->count && routes->at[dialer->route].wire_id != wire_id &&
           !should_try_listed_port(dialer, &routes->at[dialer->route]))
        dialer->route++;
    return dialer->route < routes->count;
}

bool sn_dialer_find_route(struct sn_dialer *dialer)
{
    const struct sn_context_transport *entry = transport_at(dialer, dialer->transport);
    bool untried = dialer->route == 0;
    if (seeks_listener(dialer))
        return find_route(dialer, entry->transport->wire_id);
    if (entry->transport->own_worker_only &&
        dialer->target.identity != worker_of(dialer)->address.identity)
        return false;
    if (entry->allowed && !worker_of(dialer)->ports[dialer->transport]) {
        sn_dialer_note(dialer, dialer->transport, NULL,
                       worker_of(dialer)->why_closed[dialer->transport]);
        return false;
    }
    if (entry->allowed && untried &&
        yields_to_a_pool(worker_of(dialer), entry->transport, &dialer->target.routes)) {
        sn_dialer_note(dialer, dialer->transport, NULL,
                       "this worker has more endpoints than the setting pool_past_peers");
        return false;
    }
    bool advertised = find_route(dialer, entry->transport->wire_id);
    if (entry->allowed && advertised)
        return true;
    /* One that the settings of both sides leave out would only crowd out the real causes. */
    if (untried && (entry->allowed || advertised || !entry->works))
        sn_dialer_note(dialer, dialer->transport, NULL,
                       entry->allowed ? "the peer does not offer it" : entry->why_unavailable);
    return false;
}
