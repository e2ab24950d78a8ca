#include "worker/report.h"

#include "protocol/paths/paths.h"

#include <stdlib.h>

static enum sennit_endpoint_state state_of(const struct sn_endpoint *ep)
{
    if (ep->closing)
        return ep->ended ? SENNIT_STATE_ENDED : SENNIT_STATE_CLOSING;
    return ep->link ? SENNIT_STATE_OPEN : SENNIT_STATE_CONNECTING;
}

static bool is_encrypted(const struct sn_endpoint *ep)
{
    return ep->worker->host.credentials && ep->connect.transport && ep->connect.transport->encrypts;
}

/* The address is "host:port" or "[host]:port". */
static void split_address(const char *address, sennit_endpoint_info *info)
{
    const char *colon = address ? strrchr(address, ':') : NULL;
    if (!colon)
        return;
    int brackets = address[0] == '[';
    struct sn_text host = sn_text_on(info->peer_host, sizeof info->peer_host);
    sn_text_add(&host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    info->peer_port = (uint32_t)strtoul(colon + 1, NULL, 10);
}

static uint32_t flags_of(const struct sn_endpoint *ep)
{
    bool port_closed = ep->status == SENNIT_ERR_UNREACHABLE && ep->connect.found_port_closed;
    return (is_encrypted(ep) ? SENNIT_ENDPOINT_ENCRYPTED : 0) |
           (port_closed ? SENNIT_ENDPOINT_PORT_CLOSED : 0);
}

void sn_endpoint_query(const struct sn_endpoint *ep, sennit_endpoint_info *info)
{
    *info = (sennit_endpoint_info){.flags = flags_of(ep),
                                   .state = state_of(ep),
                                   .status = ep->ended ? ep->status : SENNIT_OK,
                                   .detail = ep->detail,
                                   .value = ep->value,
                                   .peer_identity = ep->peer.identity};
    struct sn_text text = sn_text_on(info->transport, sizeof info->transport);
    sn_text_add(&text, "%s", ep->connect.transport ? ep->connect.transport->name : "");
    text = sn_text_on(info->peer_name, sizeof info->peer_name);
    sn_text_add(&text, "%s", ep->peer.name ? ep->peer.name : "");
    split_address(ep->peer.address, info);
}

void sn_endpoint_describe(const struct sn_endpoint *ep, struct sn_text *text)
{
    static const char *const states[] = {"connecting", "open", "closing", "ended"};
    sn_text_add(text, "Endpoint to %s: %s", sn_endpoint_name(ep), states[state_of(ep)]);
    if (ep->connect.transport)
        sn_text_add(text, ", on %s", ep->connect.transport->name);
    sn_text_add(text, ".%s", is_encrypted(ep) ? " It is encrypted with TLS." : "");
    sn_paths_describe(ep, text);
    if (ep->connect.notes)
        sn_text_add(text, " Passed over %s.", ep->connect.notes);
    if (ep->ended)
        sn_text_add(text, " %s", sn_worker_explain(ep->worker, ep->status, ep->detail));
}

static void add_counts(sennit_stats *stats, const uint64_t counts[SN_STAT_COUNT])
{
    static_assert(offsetof(sennit_stats, dropped) ==
                      offsetof(sennit_stats, messages_sent) + SN_STAT_DROPPED * sizeof(uint64_t),
                  "enum sn_stat follows sennit_stats");
    char *field = (char *)stats + offsetof(sennit_stats, messages_sent);
    for (enum sn_stat stat = 0; stat <= SN_STAT_DROPPED; stat++, field += sizeof(uint64_t))
        sn_store64(field, sn_load64(field) + counts[stat]);
}

void sn_endpoint_stats(const struct sn_endpoint *ep, sennit_stats *stats)
{
    const struct sn_account *accounts = ep->flow.accounts;
    add_counts(stats, ep->stats);
    stats->endpoints += !ep->ended;
    stats->held_messages += accounts[SN_ENVELOPES].held;
    stats->held_bytes += accounts[SN_BYTES].held + accounts[SN_STREAM_BYTES].held;
}

void sn_worker_stats(struct sn_worker *worker, sennit_stats *stats)
{
    add_counts(stats, worker->endpoints.past_stats);
    stats->paths_lost = worker->endpoints.paths_lost;
    stats->served_put_bytes = worker->endpoints.served_put_bytes;
    stats->served_get_bytes = worker->endpoints.served_get_bytes;
    stats->served_atomic_bytes = worker->endpoints.served_atomic_bytes;
    stats->credit_denied = worker->endpoints.credit_denied;
    stats->registrations = worker->registrations;
    stats->memory_bytes =
        worker->messages.memory + (uint64_t)worker->requests.count * SN_REQUEST_SIZE;
    SN_LIST_EACH (node, &worker->endpoints.all) {
        const struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        sn_endpoint_stats(ep, stats);
        stats->memory_bytes += ep->flow.accounts[SN_STREAM_BYTES].held;
    }
    SN_LIST_EACH (node, &worker->queues.open)
        stats->memory_bytes +=
            SN_CONTAINER(node, struct sn_queue, member)->capacity * sizeof(struct sn_entry);
    for (size_t i = 0; i < SN_COUNT(stats->errors_by_status); i++) {
        stats->errors_by_status[i] = worker->errors[i];
        stats->errors += worker->errors[i];
    }
}
