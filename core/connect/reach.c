/*
 * Tries all of a peer's routes at once, and notes what becomes of each. It hangs up at the
 * greeting, so it shows no secret, and the peer's program hears nothing of it.
 */
#include "connect/internal.h"

#include <stdio.h>

static void try_routes(struct sn_reach *reach, const struct sn_routes *routes, bool to_listener);

static void conclude(struct sn_reach_attempt *attempt, int32_t status, const char *outcome)
{
    struct sn_text text = sn_text_on(attempt->info.outcome, sizeof attempt->info.outcome);
    attempt->info.status = status;
    attempt->info.time_ns = sn_now() - attempt->started_at;
    sn_greeting_add_outcome(&text, outcome);
    if (attempt->link)
        attempt->link->ops->close(attempt->link);
    attempt->link = NULL;
    attempt->reach->open_count--;
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    conclude(link->owner, status == SENNIT_ERR_PEER_LOST ? SENNIT_ERR_UNREACHABLE : status, why);
}

/* Only the first listener that answers has its other routes tried, and its identity says so. */
static void take_listeners_greeting(struct sn_reach_attempt *attempt,
                                    const struct sn_handshake *greeting)
{
    struct sn_reach *reach = attempt->reach;
    struct sn_address others;
    const char *why = sn_greeting_why_not_listener(greeting, &others);
    if (why) {
        conclude(attempt, SENNIT_ERR_UNREACHABLE, why);
        return;
    }
    conclude(attempt, SENNIT_OK, "a listener answers");
    if (reach->identity == 0) {
        reach->identity = others.identity;
        try_routes(reach, &others.routes, false);
    }
}

static void take_workers_greeting(struct sn_reach_attempt *attempt,
                                  const struct sn_handshake *greeting)
{
    const char *why = sn_greeting_why_not_worker(greeting, attempt->reach->identity);
    conclude(attempt, why ? SENNIT_ERR_UNREACHABLE : SENNIT_OK, why ? why : "the worker answers");
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_reach_attempt *attempt = link->owner;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status >= 0 && frame.type == SN_DEMAND && !link->security)
        status = sn_handshake_fail_demand(SN_TLS_NONE, frame.head.flags);
    if (status < 0)
        conclude(attempt, status, sn_cause());
    else if (frame.type != SN_GREETING)
        conclude(attempt, SENNIT_ERR_REJECTED, "it refused");
    else if (attempt->to_listener)
        take_listeners_greeting(attempt, &frame);
    else
        take_workers_greeting(attempt, &frame);
}

static int32_t dial(struct sn_reach_attempt *attempt, struct sn_port *port,
                    const struct sn_route *route)
{
    static const struct sn_link_events events = SN_HANDSHAKE_EVENTS(received, failed);
    const struct sn_reach *reach = attempt->reach;
    const struct sn_seeker seeker = {&events, attempt, reach->identity,
                                     reach->host[0] ? reach->host : NULL};
    return sn_greeting_seek(port, route, seeker, &attempt->link);
}

static void try_route(struct sn_reach *reach, int place, const struct sn_route *route,
                      bool to_listener)
{
    const struct sn_context_transport *entry = &reach->worker->context->transports[place];
    struct sn_reach_attempt *attempt = &reach->attempts[reach->count++];
    struct sn_text peer = sn_text_on(attempt->info.peer, sizeof attempt->info.peer);
    attempt->reach = reach;
    attempt->to_listener = to_listener;
    attempt->started_at = sn_now();
    reach->open_count++;
    (void)snprintf(attempt->info.transport, sizeof attempt->info.transport, "%s",
                   entry->transport->name);
    if (entry->transport->describe_route)
        entry->transport->describe_route(route, &peer);
    const char *why_closed = reach->worker->why_closed[place];
    int32_t status = reach->worker->ports[place] && (entry->allowed || to_listener)
                         ? dial(attempt, reach->worker->ports[place], route)
                         : SN_FAIL(SENNIT_ERR_UNSUPPORTED, "%s",
                                   why_closed ? why_closed : entry->why_unavailable);
    if (status < 0)
        conclude(attempt, status, sn_cause());
}

static void try_routes(struct sn_reach *reach, const struct sn_routes *routes, bool to_listener)
{
    for (int place = 0; place < SN_TRANSPORT_COUNT; place++) {
        const struct sn_transport *transport = reach->worker->context->transports[place].transport;
        for (uint32_t i = 0; !transport->own_worker_only && i < routes->count; i++) {
            if (routes->at[i].wire_id == transport->wire_id ||
                sn_greeting_is_by_listed_port(reach->worker->ports[place], &routes->at[i]))
                try_route(reach, place, &routes->at[i], to_listener);
        }
    }
}

void sn_reach_start(struct sn_reach *reach, struct sn_worker *worker,
                    const struct sn_address *target, const char *host)
{
    reach->worker = worker;
    reach->identity = target->identity;
    if (host && sn_connect_needs_listener(worker)) {
        struct sn_span name = sn_parse_host(sn_span_of(host));
        (void)snprintf(reach->host, sizeof reach->host, "%.*s", (int)name.size, name.data);
    }
    try_routes(reach, &target->routes, host != NULL);
}

void sn_reach_stop(struct sn_reach *reach)
{
    for (struct sn_reach_attempt *at = reach->attempts; at != reach->attempts + reach->count;
         at++) {
        if (at->link)
            conclude(at, SENNIT_ERR_TIMED_OUT, sn_greeting_why_silent(at->link));
    }
}
