/*
 * The side that connects: it tries the peer's routes, fastest transport first, and shakes hands.
 *
 * Routes are tried in order, but one that is slow to answer does not hold up the next: they then
 * race. Of the links on which the right worker greets, the one on the fastest transport is spoken
 * on. A peer that has been reached and says nothing may only be busy, so no route is given up
 * before another has won or the deadline has come.
 */
#include "connect/internal.h"

#include "base/secret.h"
#include "protocol/close/close.h"
#include "protocol/message/message.h"

#include <stdio.h>
#include <stdlib.h>

/* A route's head start on the next while nothing has answered. */
#define HEAD_START (250 * SN_MILLISECOND)
/* The same once something has; and how long a link that has greeted waits for a faster one. */
#define PATIENCE (2 * SN_SECOND)
#define RETRY_PAUSE (100 * SN_MILLISECOND)
/* How long at least the kernel is left to repeat a call that gets no answer, ever more rarely. */
#define REDIAL_AFTER (3 * SN_SECOND)
/* A dial waits for its turn for no more than twice this. */
#define LONGEST_TURN (10 * SN_SECOND)

/* Sets hellos apart from all else in a worker's by_ticket. */
#define HELLO_SUBKEY UINT64_MAX

/* A route that is being tried, in the worker's port at `place`. */
struct attempt {
    struct sn_link *link;
    int place;
    /* The right worker has greeted on it, and it may be chosen. */
    bool ready;
    /* From that greeting. */
    uint64_t number;
};

struct sn_dialer {
    struct sn_endpoint *endpoint;
    /* Stops the dialer if the endpoint ends. */
    struct sn_request *request;
    /* For a listener: first its host's routes, and after its greeting the faster ones. */
    struct sn_address target;
    bool to_listener, spoken;
    /* The link that its early hello went on, until that greets; and whether the hello had come. */
    struct attempt *early;
    bool heard_early;
    /* In the worker's by_ticket while its hello waits for an answer. */
    struct sn_map_node hello;
    /* One for each of the target's routes; and the one that was started last, if it is alive. */
    struct attempt attempts[SN_ROUTES_MOST], *latest;
    /* What is to be tried next: the place of a transport, and of a route. */
    int transport;
    uint32_t route;
    /* The fastest that is ready, of `attempts` and `listener_link`. */
    struct attempt *chosen;
    /* When `latest` was started, or else when to start the next; and when the choice is final. */
    uint64_t started_at, settle_at;
    /* The link on which a listener greeted, kept while faster ones are tried; and its route. */
    struct attempt listener_link;
    struct sn_route listener_route;
    bool listener_carries;
    /* Held until the listener has greeted. */
    struct sn_turn turn;
    /* What to report if no route works. */
    int32_t failure;
    /* Why the first peer that answered was not trusted, or empty. It outweighs all other causes. */
    char distrust[SN_ERROR_TEXT_SIZE / 2];
    /* A route that says "not now" is tried again for half of the time that there is. */
    uint64_t ticket, deadline, retry_until;
    /* When the first route was last started, and when to start afresh if nothing has answered. */
    uint64_t rewound_at, redial_at;
    struct sn_timer timer;
    /* What was passed over, and why. */
    struct sn_text notes;
    char notes_text[SN_NOTES_SIZE];
    uint32_t private_size;
    uint8_t private_data[];
};

static void advance(struct sn_dialer *dialer);

static struct sn_worker *worker_of(const struct sn_dialer *dialer)
{
    return dialer->endpoint->worker;
}

static const struct sn_context_transport *transport_at(const struct sn_dialer *dialer, int place)
{
    return &worker_of(dialer)->context->transports[place];
}

static void wake_at(struct sn_dialer *dialer, uint64_t time)
{
    sn_reactor_start_timer(&worker_of(dialer)->host.reactor, &dialer->timer,
                           sn_min(time, dialer->deadline));
}

static void close_attempt(struct sn_dialer *dialer, struct attempt *attempt)
{
    if (attempt->link)
        attempt->link->ops->close(attempt->link);
    attempt->link = NULL;
    attempt->ready = false;
    if (dialer->latest == attempt)
        dialer->latest = NULL;
    if (dialer->chosen == attempt)
        dialer->chosen = NULL;
}

static void close_attempts(struct sn_dialer *dialer, const struct attempt *except)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (&dialer->attempts[i] != except)
            close_attempt(dialer, &dialer->attempts[i]);
    }
}

static void forget_hello(struct sn_dialer *dialer)
{
    if (dialer->spoken && !dialer->to_listener)
        sn_multimap_remove(&worker_of(dialer)->connect.by_ticket, &dialer->hello);
    dialer->spoken = dialer->heard_early = false;
}

/* From once to twice this time, so that clients which were turned away together come back apart. */
static uint64_t jittered(const struct sn_dialer *dialer, uint64_t time)
{
    const uint64_t *seed = &worker_of(dialer)->host.seed, now = sn_now();
    return time + sn_keyed_hash(seed, sizeof *seed, &now, sizeof now) % time;
}

static void rewind_routes(struct sn_dialer *dialer, uint64_t start_at)
{
    dialer->rewound_at = sn_max(start_at, sn_now());
    dialer->redial_at = dialer->rewound_at + jittered(dialer, REDIAL_AFTER);
    close_attempts(dialer, NULL);
    forget_hello(dialer);
    dialer->transport = 0;
    dialer->route = 0;
    dialer->started_at = start_at;
    dialer->failure = SENNIT_ERR_UNREACHABLE;
    dialer->endpoint->connect.found_port_closed = false;
    dialer->distrust[0] = '\0';
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    wake_at(dialer, start_at);
}

static void pass_turn_on(struct sn_dialer *dialer)
{
    struct sn_turn *next = sn_pace_end(worker_of(dialer), &dialer->turn);
    if (next)
        rewind_routes(SN_CONTAINER(next, struct sn_dialer, turn), 0);
}

void sn_dial_stop(struct sn_endpoint *ep)
{
    struct sn_dialer *dialer = ep->connect.dialer;
    if (!dialer)
        return;
    close_attempts(dialer, NULL);
    close_attempt(dialer, &dialer->listener_link);
    forget_hello(dialer);
    pass_turn_on(dialer);
    sn_reactor_stop_timer(&worker_of(dialer)->host.reactor, &dialer->timer);
    ep->connect.dialer = NULL;
    sn_request_free(dialer->request);
    free(dialer);
}

bool sn_dial_has_spoken_to(struct sn_worker *worker, uint64_t identity, uint64_t proof)
{
    return sn_multimap_find(&worker->connect.by_ticket, identity ^ proof, HELLO_SUBKEY) != NULL;
}

uint64_t sn_dial_spoken_on(const struct sn_endpoint *ep)
{
    return ep->connect.dialer && ep->connect.dialer->spoken ? ep->connect.dialer->chosen->number
                                                            : 0;
}

bool sn_dial_awaits_early_answer(const struct sn_endpoint *ep)
{
    return ep->connect.dialer && (ep->connect.dialer->early || ep->connect.dialer->heard_early);
}

/* Frees the dialer. */
static void give_up(struct sn_dialer *dialer, int32_t status, const char *why)
{
    struct sn_endpoint *ep = dialer->endpoint;
    if (dialer->distrust[0] && !dialer->spoken) {
        status = SENNIT_ERR_AUTHENTICATION;
        why = dialer->distrust;
        dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    }
    bool has_notes = dialer->notes.length > 0;
    sn_endpoint_end(ep, SN_FAIL(status, "Cannot connect to %s: %s%s%s%s.",
                                ep->peer.name ? ep->peer.name : "the peer", why,
                                has_notes ? " (" : "", dialer->notes_text, has_notes ? ")" : ""));
}

/* ---- Notes ---- */

static void note(struct sn_dialer *dialer, int place, const struct sn_route *route, const char *why)
{
    const struct sn_transport *transport = transport_at(dialer, place)->transport;
    size_t length = strlen(why);
    sn_text_add(&dialer->notes, "%s%s", dialer->notes.length ? "; " : "", transport->name);
    if (route && transport->describe_route) {
        sn_text_add(&dialer->notes, " to ");
        transport->describe_route(route, &dialer->notes);
    }
    sn_text_add(&dialer->notes, ": %.*s", (int)(length - (length > 0 && why[length - 1] == '.')),
                why);
}

/* A shortage has its own cure, and does not make the peer unreachable. */
static void pass_over(struct sn_dialer *dialer, struct attempt *attempt, int32_t status,
                      const char *why)
{
    note(dialer, attempt->place, &dialer->target.routes.at[attempt - dialer->attempts], why);
    if (status == SENNIT_ERR_NO_MEMORY || status == SENNIT_ERR_NO_RESOURCE ||
        status == SENNIT_ERR_AGAIN)
        dialer->failure = status == SENNIT_ERR_AGAIN ? SENNIT_ERR_NO_RESOURCE : status;
    if (status == SENNIT_ERR_AUTHENTICATION && !dialer->distrust[0])
        (void)snprintf(dialer->distrust, sizeof dialer->distrust, "%s", why);
    close_attempt(dialer, attempt);
}

/* Those that have not greeted, and were started before `chosen` if there is one. */
static void pass_over_silent(struct sn_dialer *dialer)
{
    const struct attempt *chosen = dialer->chosen;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        struct attempt *attempt = &dialer->attempts[i];
        if (attempt->link && (!chosen || attempt->place < chosen->place ||
                              (attempt->place == chosen->place && attempt < chosen)))
            pass_over(dialer, attempt, SENNIT_OK,
                      attempt->link->reached ? "connected, but no worker spoke" : "no answer");
    }
}

/* ---- The handshake ---- */

static bool seeks_listener(const struct sn_dialer *dialer)
{
    return dialer->to_listener && dialer->ticket == 0;
}

static struct attempt *attempt_on(struct sn_dialer *dialer, const struct sn_link *link)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link == link)
            return &dialer->attempts[i];
    }
    return &dialer->listener_link;
}

/*
 * The number of the peer's newest endpoint that this side has welcomed. A hello names it, since the
 * peer may not have seen that welcome yet.
 */
static uint64_t latest_welcomed(const struct sn_endpoint *listed)
{
    return !listed                  ? 0
           : listed->connect.dialer ? listed->connect.dialer->ticket
                                    : listed->peer.incarnation;
}

static uint64_t their_proof(const struct sn_dialer *dialer)
{
    return sn_handshake_proof(&dialer->target, worker_of(dialer)->address.identity);
}

/* Makes the hello or the request. */
static void compose(const struct sn_dialer *dialer, struct sn_handshake *frame)
{
    struct sn_worker *worker = worker_of(dialer);
    sn_connect_start_frame(frame, dialer->to_listener ? SN_REQUEST : SN_HELLO, worker);
    frame->head.incarnation = dialer->endpoint->connect.incarnation;
    frame->head.ticket = dialer->ticket;
    frame->head.flags = dialer->endpoint->connect.sent_early ? SN_HANDSHAKE_EARLY : 0;
    memcpy(frame->notes, dialer->notes_text, sizeof frame->notes);
    sn_handshake_set_data(frame, dialer->private_data, dialer->private_size);
    if (dialer->to_listener)
        return;
    frame->head.proof = sn_handshake_proof(&worker->address, dialer->target.identity);
    memcpy(frame->head.secret, dialer->target.secret, SN_SECRET_SIZE);
    /* An endpoint that replaced this one while it dialled may have welcomed one since. */
    frame->head.ticket = sn_max(
        dialer->ticket,
        latest_welcomed(sn_endpoint_find(worker, dialer->target.identity, their_proof(dialer))));
}

/* From here on it keeps to the link that it has chosen. */
static void await_answer(struct sn_dialer *dialer)
{
    pass_over_silent(dialer);
    close_attempts(dialer, dialer->chosen);
    if (!dialer->to_listener)
        sn_multimap_insert(&worker_of(dialer)->connect.by_ticket, &dialer->hello,
                           dialer->target.identity ^ their_proof(dialer), HELLO_SUBKEY);
    dialer->spoken = true;
    wake_at(dialer, SN_NEVER);
}

static void speak(struct sn_dialer *dialer)
{
    struct sn_handshake frame;
    await_answer(dialer);
    compose(dialer, &frame);
    if (!sn_handshake_send(dialer->chosen->link, &frame))
        give_up(dialer, SENNIT_ERR_PEER_LOST, "it hung up");
}

/* A route with nothing to tell apart can only lead to the peer, and no other would fare better. */
static bool is_final_refusal(const struct sn_link *link, int32_t status)
{
    return status == SENNIT_ERR_AUTHENTICATION && !link->port->transport->describe_route;
}

/*
 * A host whose accept queue is full lets a connection seem made, and resets it later. A reset that
 * promptly follows this side's first bytes is more likely a stranger's answer to them.
 */
static bool met_full_queue(const struct sn_dialer *dialer, const struct sn_link *link)
{
    return link->forgotten && !dialer->chosen &&
           (link->taken == 0 || sn_now() - dialer->rewound_at >= SN_SECOND);
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_dialer *dialer = link->owner;
    struct attempt *attempt = attempt_on(dialer, link);
    dialer->endpoint->connect.found_port_closed |= link->port_closed;
    if (dialer->spoken && attempt != dialer->chosen) {
        close_attempt(dialer, attempt);
    } else if (dialer->spoken || attempt == &dialer->listener_link) {
        give_up(dialer, status, why);
    } else if (met_full_queue(dialer, link)) {
        rewind_routes(dialer, sn_now() + jittered(dialer, RETRY_PAUSE));
    } else if (is_final_refusal(link, status)) {
        pass_over(dialer, attempt, status, why);
        give_up(dialer, status, why);
    } else if (status == SENNIT_ERR_AGAIN && attempt == dialer->latest &&
               sn_now() < dialer->retry_until) {
        close_attempt(dialer, attempt);
        dialer->route--;
        dialer->started_at = sn_now() + RETRY_PAUSE;
        advance(dialer);
    } else {
        pass_over(dialer, attempt, status, why);
        advance(dialer);
    }
}

static void take_listeners_greeting(struct sn_dialer *dialer, struct attempt *attempt,
                                    const struct sn_handshake *greeting)
{
    struct sn_address faster;
    if (greeting->head.ticket == 0 ||
        sn_address_parse(&faster, greeting->data, greeting->head.data_size) < 0) {
        pass_over(dialer, attempt, SENNIT_OK, "what answers there is not a listener");
        return;
    }
    if (!sn_keep_verified_name(attempt->link, &dialer->endpoint->peer.verified_name)) {
        pass_over(dialer, attempt, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
        return;
    }
    sn_endpoint_keep_address_of(dialer->endpoint, attempt->link);
    dialer->listener_link = *attempt;
    dialer->listener_route = dialer->target.routes.at[attempt - dialer->attempts];
    dialer->listener_carries = greeting->head.flags & SN_HANDSHAKE_CARRIES;
    dialer->ticket = greeting->head.ticket;
    attempt->link = NULL;
    pass_turn_on(dialer);
    rewind_routes(dialer, 0);
    dialer->target = faster;
}

static void take_greeting(struct sn_dialer *dialer, struct attempt *attempt,
                          const struct sn_handshake *greeting)
{
    attempt->number = greeting->head.incarnation;
    bool was_early = attempt == dialer->early;
    if (was_early)
        dialer->early = NULL;
    if (seeks_listener(dialer))
        take_listeners_greeting(dialer, attempt, greeting);
    else if (greeting->head.identity != dialer->target.identity)
        pass_over(dialer, attempt, SENNIT_OK, "another worker answers there");
    else
        attempt->ready = true;
    if (was_early && attempt->ready && (greeting->head.flags & SN_HANDSHAKE_EARLY)) {
        dialer->chosen = attempt;
        dialer->heard_early = true;
        await_answer(dialer);
    } else {
        advance(dialer);
    }
}

static void take_welcome(struct sn_dialer *dialer, const struct sn_handshake *welcome)
{
    struct sn_link *link = dialer->chosen->link;
    sn_endpoint_keep_private_data(dialer->endpoint, welcome);
    if ((welcome->head.data_size > 0 && !dialer->endpoint->connect.private_data) ||
        !sn_keep_verified_name(link, &dialer->endpoint->peer.verified_name)) {
        give_up(dialer, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
        return;
    }
    dialer->chosen->link = NULL;
    if (welcome->head.ticket != 0)
        sn_inbound_withdraw(worker_of(dialer), welcome->head.ticket);
    sn_endpoint_open(dialer->endpoint, link, welcome, dialer->notes_text);
    if (dialer->heard_early)
        sn_send_first_arrived(dialer->endpoint);
    sn_dial_stop(dialer->endpoint);
}

static const char *explain_refusal(uint32_t refusal)
{
    switch (refusal) {
    case SN_REFUSED_BY_USER:
        return "the listener rejected the request";
    case SN_REFUSED_SECRET:
        return "the secret in the address is wrong; get the address again";
    case SN_REFUSED_VERSION:
        return "it does not speak this library's wire version";
    case SN_REFUSED_BUSY:
        return "it has too many requests waiting, or too little memory";
    case SN_REFUSED_TAKEN_EARLY:
        return "it got the first message on a faster transport, whose answers do not arrive";
    default:
        return "it refused";
    }
}

static void take_refusal(struct sn_dialer *dialer, const struct sn_handshake *refusal)
{
    sn_endpoint_keep_private_data(dialer->endpoint, refusal);
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    give_up(dialer, SENNIT_ERR_REJECTED, explain_refusal(refusal->head.refusal));
}

/*
 * A refusal as a duplicate says that the peer's own connection is on its way, but that may never
 * come. And a listener forgets a ticket if its first link was dropped for crowding.
 */
static bool says_dial_again(const struct sn_dialer *dialer, const struct sn_handshake *frame)
{
    return frame->type == SN_REFUSAL &&
           (frame->head.refusal == SN_REFUSED_CROWDED ||
            frame->head.refusal ==
                (dialer->to_listener ? SN_REFUSED_NO_LISTENER : SN_REFUSED_DUPLICATE));
}

/* A peer that had taken the early hello would have said so before it called this a duplicate. */
static void dial_again(struct sn_dialer *dialer, uint32_t refusal)
{
    if (refusal == SN_REFUSED_DUPLICATE)
        dialer->early = NULL;
    rewind_routes(dialer, sn_now() + jittered(dialer, RETRY_PAUSE));
    if (!dialer->to_listener)
        return;
    close_attempt(dialer, &dialer->listener_link);
    dialer->target.routes = (struct sn_routes){.count = 1, .at = {dialer->listener_route}};
    dialer->ticket = 0;
}

/* This side has no TLS, and says so, so that the peer's log has the reason too. */
static void decline_demand(struct sn_link *link, const struct sn_handshake *demand)
{
    sn_send_demand(link);
    int32_t status = sn_handshake_fail_demand(SN_TLS_NONE, demand->head.flags);
    failed(link, status, sn_cause());
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_dialer *dialer = link->owner;
    struct attempt *attempt = attempt_on(dialer, link);
    bool greeted = attempt->ready || attempt == &dialer->listener_link;
    bool spoken_to = attempt == dialer->chosen && dialer->spoken;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status < 0)
        failed(link, status, sn_cause());
    else if (!greeted && frame.type == SN_DEMAND && !link->security)
        decline_demand(link, &frame);
    else if (!greeted && frame.type == SN_GREETING)
        take_greeting(dialer, attempt, &frame);
    else if (greeted && says_dial_again(dialer, &frame))
        dial_again(dialer, frame.head.refusal);
    else if (spoken_to && frame.type == SN_WELCOME)
        take_welcome(dialer, &frame);
    else if (spoken_to && frame.type == SN_REFUSAL)
        take_refusal(dialer, &frame);
    else
        failed(link, SENNIT_ERR_PROTOCOL, "its handshake is out of order");
}

static const struct sn_link_events events = {.connected = sn_handshake_ignore,
                                             .received = received,
                                             .place = sn_handshake_refuse_bulk,
                                             .sent = sn_handshake_ignore,
                                             .room = sn_handshake_ignore,
                                             .shared = sn_handshake_ignore_shared,
                                             .failed = failed};

/* ---- Trying routes ---- */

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
    struct sn_port *port = worker_of(dialer)->ports[dialer->transport];
    const struct sn_port_list_ops *list = port ? port->transport->port_list : NULL;
    if (!list || route->wire_id != list->wire_id ||
        !transport_at(dialer, dialer->transport)->allowed)
        return false;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link && dialer->attempts[i].link->by_other_port)
            return false;
    }
    return list->is_new_way(port, route);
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

/* Whether the current transport has a route left to try. Notes why if it never had one. */
static bool transport_has_route(struct sn_dialer *dialer)
{
    const struct sn_context_transport *entry = transport_at(dialer, dialer->transport);
    bool untried = dialer->route == 0;
    if (seeks_listener(dialer))
        return find_route(dialer, entry->transport->wire_id);
    if (entry->transport->own_worker_only &&
        dialer->target.identity != worker_of(dialer)->address.identity)
        return false;
    if (entry->allowed && !worker_of(dialer)->ports[dialer->transport]) {
        note(dialer, dialer->transport, NULL, worker_of(dialer)->why_closed[dialer->transport]);
        return false;
    }
    if (entry->allowed && untried &&
        yields_to_a_pool(worker_of(dialer), entry->transport, &dialer->target.routes)) {
        note(dialer, dialer->transport, NULL,
             "this worker has more endpoints than the setting pool_past_peers");
        return false;
    }
    bool advertised = find_route(dialer, entry->transport->wire_id);
    if (entry->allowed && advertised)
        return true;
    /* One that the settings of both sides leave out would only crowd out the real causes. */
    if (untried && (entry->allowed || advertised || !entry->works))
        note(dialer, dialer->transport, NULL,
             entry->allowed ? "the peer does not offer it" : entry->why_unavailable);
    return false;
}

/* It does so once, and not while a route that might be chosen in its place is being tried. */
static void speak_early(struct sn_dialer *dialer, struct attempt *attempt)
{
    struct sn_endpoint *ep = dialer->endpoint;
    struct sn_handshake hello;
    for (const struct attempt *at = dialer->attempts; at != dialer->attempts + SN_ROUTES_MOST;
         at++) {
        if (at->link && at != attempt)
            return;
    }
    if (dialer->to_listener || ep->connect.sent_early)
        return;
    compose(dialer, &hello);
    ep->connect.sent_early =
        sn_early_send(ep, attempt->link, &dialer->target, &hello, dialer->deadline);
    dialer->early = ep->connect.sent_early ? attempt : NULL;
}

/* Returns false if the route is no good. */
static bool dial_route(struct sn_dialer *dialer, uint64_t now)
{
    struct sn_port *port = worker_of(dialer)->ports[dialer->transport];
    struct attempt *attempt = &dialer->attempts[dialer->route];
    struct sn_link *link;
    int32_t status = port->transport->dial(port, &dialer->target.routes.at[dialer->route],
                                           dialer->target.identity, &link);
    if (status == SENNIT_ERR_AGAIN && now < dialer->retry_until) {
        dialer->started_at = now + RETRY_PAUSE;
        return true;
    }
    dialer->route++;
    attempt->place = dialer->transport;
    if (status < 0) {
        pass_over(dialer, attempt, status, sn_cause());
        return false;
    }
    link->events = &events;
    link->owner = dialer;
    attempt->link = link;
    if ((status = sn_authenticate_dialled(link, dialer->endpoint->connect.host)) < 0) {
        pass_over(dialer, attempt, status, sn_cause());
        return false;
    }
    if (link->ops->send_early)
        speak_early(dialer, attempt);
    dialer->latest = attempt;
    dialer->started_at = now;
    sn_reactor_hurry(&port->host->reactor);
    return true;
}

/* The link to a listener has greeted already, so if it may carry messages it is the last route. */
static bool can_stay_on_listener_link(const struct sn_dialer *dialer)
{
    return dialer->listener_link.link && dialer->listener_carries &&
           transport_at(dialer, dialer->listener_link.place)->allowed;
}

static void start_next_route(struct sn_dialer *dialer, uint64_t now)
{
    int end = can_stay_on_listener_link(dialer) ? dialer->listener_link.place : SN_TRANSPORT_COUNT;
    dialer->latest = NULL;
    for (; dialer->transport < end; dialer->transport++, dialer->route = 0) {
        while (transport_has_route(dialer)) {
            if (dial_route(dialer, now))
                return;
        }
    }
    dialer->started_at = SN_NEVER;
    dialer->listener_link.ready = can_stay_on_listener_link(dialer);
}

/*
 * On shm a link that has been answered can only lead to the peer, so no other route races with it.
 */
static uint64_t next_start(const struct sn_dialer *dialer)
{
    const struct sn_link *link = dialer->latest ? dialer->latest->link : NULL;
    if (!link)
        return dialer->started_at;
    if (link->reached && !link->port->transport->describe_route)
        return SN_NEVER;
    return dialer->started_at + (link->reached ? PATIENCE : HEAD_START);
}

/* Less is faster. A link by a listed port comes between its transport and the next. */
static int rank_of(const struct attempt *attempt)
{
    return 2 * attempt->place + attempt->link->by_other_port;
}

/* With NULL, whether it is trying any. */
static bool is_trying_faster_than(const struct sn_dialer *dialer, const struct attempt *other)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link && (!other || rank_of(&dialer->attempts[i]) < rank_of(other)))
            return true;
    }
    return false;
}

static void choose(struct sn_dialer *dialer, uint64_t now)
{
    struct attempt *best = dialer->listener_link.ready ? &dialer->listener_link : NULL;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].ready && (!best || rank_of(&dialer->attempts[i]) < rank_of(best)))
            best = &dialer->attempts[i];
    }
    if (!dialer->chosen)
        dialer->settle_at = now + sn_min(PATIENCE, sn_excess(dialer->deadline, now) / 2);
    dialer->chosen = best;
}

/* Whether all that is left to wait for is a host that may be dropping calls to a busy listener. */
static bool is_unanswered(const struct sn_dialer *dialer)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        const struct sn_link *link = dialer->attempts[i].link;
        if (link && (link->reached || !link->port->transport->listeners))
            return false;
    }
    return dialer->started_at == SN_NEVER;
}

static void advance(struct sn_dialer *dialer)
{
    uint64_t now = sn_now();
    choose(dialer, now);
    if (!dialer->chosen && now >= next_start(dialer)) {
        start_next_route(dialer, now);
        choose(dialer, now);
    }
    if (dialer->chosen &&
        (now >= dialer->settle_at || !is_trying_faster_than(dialer, dialer->chosen)))
        speak(dialer);
    else if (dialer->started_at == SN_NEVER && !is_trying_faster_than(dialer, NULL))
        give_up(dialer, dialer->failure, "no route worked");
    else if (dialer->chosen || !is_unanswered(dialer))
        wake_at(dialer, dialer->chosen ? dialer->settle_at : next_start(dialer));
    else if (now < dialer->redial_at)
        wake_at(dialer, dialer->redial_at);
    else if (now + SN_SECOND < dialer->deadline)
        rewind_routes(dialer, 0);
    else
        wake_at(dialer, SN_NEVER);
}

static void timer_expired(struct sn_timer *timer)
{
    struct sn_dialer *dialer = SN_CONTAINER(timer, struct sn_dialer, timer);
    if (sn_now() < dialer->deadline) {
        if (sn_pace_is_waiting(&dialer->turn))
            pass_turn_on(dialer);
        advance(dialer);
        return;
    }
    pass_over_silent(dialer);
    give_up(dialer, SENNIT_ERR_TIMED_OUT,
            "time ran out; both workers must progress, and a listener must accept, within the "
            "setting connect_timeout");
}

/* ---- Starting ---- */

static void abort_dial(struct sn_request *request, int32_t status)
{
    (void)status;
    sn_dial_stop(request->endpoint);
}

static struct sn_dialer *create(struct sn_worker *worker, const struct sn_endpoint_options *options)
{
    static const struct sn_request_ops ops = {.abort = abort_dial};
    const uint32_t private_size = options->private_size;
    struct sn_dialer *dialer = calloc(1, sizeof *dialer + private_size);
    struct sn_endpoint *ep =
        dialer && sn_ids_ready(&worker->requests) ? sn_endpoint_create(worker, options) : NULL;
    if (!ep) {
        free(dialer);
        return NULL;
    }
    dialer->request = sn_request_create_member(ep, &ops);
    ep->connect.dialer = dialer;
    dialer->endpoint = ep;
    dialer->deadline = options->deadline;
    dialer->retry_until = options->deadline / 2 + sn_now() / 2;
    dialer->timer.expire = timer_expired;
    dialer->private_size = private_size;
    if (private_size > 0)
        memcpy(dialer->private_data, options->private_data, private_size);
    return dialer;
}

/* From the timer, so that the new endpoint is usable at once even if no route is any good. */
static void start(struct sn_dialer *dialer)
{
    rewind_routes(dialer, 0);
    sn_reactor_hurry(&worker_of(dialer)->host.reactor);
}

int32_t sn_dial_address(struct sn_worker *worker, const struct sn_address *address,
                        const struct sn_endpoint_options *options, struct sn_endpoint **ep)
{
    if (sn_connect_needs_listener(worker) && address->identity != worker->address.identity)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A certificate is checked against a host name, and an address has none: "
                       "dial a listener, or use a cluster key.");
    uint64_t proof = sn_handshake_proof(address, worker->address.identity);
    *ep = sn_endpoint_find(worker, address->identity, proof);
    if (*ep && !(*ep)->closing) {
        int32_t status = sn_endpoint_update(*ep, options);
        if (status < 0 || sn_endpoint_claim(*ep, false))
            return status;
    }
    struct sn_dialer *dialer = create(worker, options);
    if (!dialer)
        return sn_fail_memory();
    dialer->ticket = latest_welcomed(*ep);
    *ep = dialer->endpoint;
    dialer->target = *address;
    if (address->name[0])
        dialer->endpoint->peer.name = strdup(sn_quote(address->name).text);
    sn_endpoint_list(dialer->endpoint, address->identity, proof);
    start(dialer);
    return SENNIT_OK;
}

int32_t sn_dial_listener(struct sn_worker *worker, const char *host, const struct sn_routes *routes,
                         const struct sn_endpoint_options *options, struct sn_endpoint **ep)
{
    struct sn_span name = sn_parse_host(sn_span_of(host));
    char *kept = NULL;
    if (sn_connect_needs_listener(worker) && !(kept = strndup(name.data, name.size)))
        return sn_fail_memory();
    struct sn_dialer *dialer = create(worker, options);
    if (!dialer) {
        free(kept);
        return sn_fail_memory();
    }
    *ep = dialer->endpoint;
    (*ep)->connect.host = kept;
    dialer->to_listener = true;
    dialer->target.routes = *routes;
    /* With a distant listener the turns could take too long, so each goes by half time anyway. */
    uint64_t now = sn_now(), quarter = sn_min(sn_excess(dialer->deadline, now) / 4, LONGEST_TURN);
    if (sn_pace_begin(worker, &dialer->turn, &routes->at[0]))
        start(dialer);
    else
        rewind_routes(dialer, now + jittered(dialer, quarter + 1));
    return SENNIT_OK;
}
