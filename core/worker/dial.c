#include "worker/dial.h"

#include "protocol/close.h"
#include "protocol/credit.h"

#include <stdlib.h>

/* How long a route may give no sign of life while others are left; and the pause before a retry. */
#define ROUTE_PATIENCE (2 * SN_SECOND)
#define RETRY_PAUSE (100 * SN_MILLISECOND)

struct sn_dialer {
    struct sn_contact *contact;
    /* For a listener: first its host's routes, and after its greeting the faster ones. */
    struct sn_address target;
    bool to_listener, spoken;
    /* What is being tried: the place of a transport, and of a route. */
    int transport;
    uint32_t route;
    struct sn_link *link;
    /* The link on which a listener greeted, kept while faster ones are tried. */
    struct sn_link *way_in;
    bool way_in_carries;
    uint64_t ticket, deadline;
    struct sn_timer timer;
    /* What was passed over, and why. */
    struct sn_text notes;
    char notes_text[SN_NOTES_SIZE];
    uint32_t private_size;
    uint8_t private_data[];
};

static void try_routes(struct sn_dialer *dialer);

static struct sn_worker *worker_of(const struct sn_dialer *dialer)
{
    return sn_contact_worker(dialer->contact);
}

static const struct sn_context_transport *transport_of(const struct sn_dialer *dialer)
{
    return &worker_of(dialer)->context->transports[dialer->transport];
}

static void close_link(struct sn_link **link)
{
    if (*link)
        (*link)->ops->close(*link);
    *link = NULL;
}

static void wake_at(struct sn_dialer *dialer, uint64_t time)
{
    sn_reactor_start_timer(&sn_worker_host(worker_of(dialer))->reactor, &dialer->timer,
                           sn_min(time, dialer->deadline));
}

void sn_dial_stop(struct sn_contact *contact)
{
    struct sn_dialer *dialer = contact->dialer;
    if (!dialer)
        return;
    close_link(&dialer->link);
    close_link(&dialer->way_in);
    sn_reactor_stop_timer(&sn_worker_host(worker_of(dialer))->reactor, &dialer->timer);
    contact->dialer = NULL;
    free(dialer);
}

bool sn_dial_has_spoken(const struct sn_contact *contact)
{
    return contact->dialer && contact->dialer->spoken;
}

/* Frees the dialer. */
static void give_up(struct sn_dialer *dialer, int32_t status, const char *why)
{
    struct sn_peer *peer = &dialer->contact->peer;
    bool has_notes = dialer->notes.length > 0;
    sn_peer_end(peer, SN_FAIL(status, "Cannot connect to %s: %s%s%s%s.",
                              peer->name ? peer->name : "the peer", why, has_notes ? " (" : "",
                              dialer->notes_text, has_notes ? ")" : ""));
}

/* ---- Choosing a route ---- */

static void note(struct sn_dialer *dialer, const struct sn_route *route, const char *why)
{
    const struct sn_transport *transport = transport_of(dialer)->transport;
    size_t length = strlen(why);
    sn_text_add(&dialer->notes, "%s%s", dialer->notes.length ? "; " : "", transport->name);
    if (route && transport->describe_route) {
        sn_text_add(&dialer->notes, " to ");
        transport->describe_route(route, &dialer->notes);
    }
    sn_text_add(&dialer->notes, ": %.*s", (int)(length - (length > 0 && why[length - 1] == '.')),
                why);
}

static bool seeks_way_in(const struct sn_dialer *dialer)
{
    return dialer->to_listener && dialer->ticket == 0;
}

/* Moves `route` to the next one of the current transport, from where it is. */
static bool find_route(struct sn_dialer *dialer)
{
    const struct sn_routes *routes = &dialer->target.routes;
    while (dialer->route < routes->count &&
           routes->at[dialer->route].wire_id != transport_of(dialer)->transport->wire_id)
        dialer->route++;
    return dialer->route < routes->count;
}

/* Whether the current transport has a route left to try. Notes why if it never had one. */
static bool transport_has_route(struct sn_dialer *dialer)
{
    const struct sn_context_transport *entry = transport_of(dialer);
    bool untried = dialer->route == 0;
    if (seeks_way_in(dialer))
        return find_route(dialer);
    if (entry->transport->own_worker_only &&
        dialer->target.identity != worker_of(dialer)->address.identity)
        return false;
    if (entry->allowed && find_route(dialer))
        return true;
    if (untried)
        note(dialer, NULL, entry->allowed ? "the peer does not offer it" : entry->why_unavailable);
    return false;
}

static bool speak(struct sn_dialer *dialer)
{
    struct sn_worker *worker = worker_of(dialer);
    struct sn_handshake frame;
    sn_handshake_start(&frame, dialer->to_listener ? SN_REQUEST : SN_HELLO, &worker->address,
                       sn_credit_max_eager(&worker->protocol));
    frame.head.incarnation = dialer->contact->incarnation;
    frame.head.ticket = dialer->ticket;
    memcpy(frame.notes, dialer->notes_text, sizeof frame.notes);
    sn_handshake_set_data(&frame, dialer->private_data, dialer->private_size);
    if (!dialer->to_listener) {
        frame.head.proof = sn_handshake_proof(&worker->address, dialer->target.identity);
        memcpy(frame.head.secret, dialer->target.secret, SN_SECRET_SIZE);
    }
    dialer->spoken = true;
    wake_at(dialer, SN_NEVER);
    return sn_handshake_send(dialer->link, &frame);
}

static void speak_or_give_up(struct sn_dialer *dialer)
{
    if (!speak(dialer))
        give_up(dialer, SENNIT_ERR_PEER_LOST, "it hung up");
}

static void out_of_routes(struct sn_dialer *dialer)
{
    if (dialer->way_in && transport_of(dialer)->allowed && dialer->way_in_carries) {
        dialer->link = dialer->way_in;
        dialer->way_in = NULL;
        speak_or_give_up(dialer);
        return;
    }
    if (dialer->way_in)
        note(dialer, NULL,
             dialer->way_in_carries ? transport_of(dialer)->why_unavailable
                                    : "the peer does not offer it");
    give_up(dialer, SENNIT_ERR_UNREACHABLE, "no route worked");
}

static void next_route(struct sn_dialer *dialer, const char *why)
{
    note(dialer, &dialer->target.routes.at[dialer->route++], why);
    close_link(&dialer->link);
    try_routes(dialer);
}

/* ---- The handshake ---- */

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_dialer *dialer = link->owner;
    if (link == dialer->way_in && dialer->spoken)
        close_link(&dialer->way_in);
    else if (link == dialer->way_in || dialer->spoken)
        give_up(dialer, status, why);
    else
        next_route(dialer, why);
}

static void take_listeners_greeting(struct sn_dialer *dialer, const struct sn_handshake *greeting)
{
    struct sn_address faster;
    if (greeting->head.ticket == 0 ||
        sn_address_parse(&faster, greeting->data, greeting->head.data_size) < 0) {
        next_route(dialer, "what answers there is not a listener");
        return;
    }
    dialer->target = faster;
    dialer->ticket = greeting->head.ticket;
    dialer->way_in = dialer->link;
    dialer->way_in_carries = greeting->head.flags & SN_HANDSHAKE_CARRIES;
    dialer->link = NULL;
    dialer->transport = 0;
    dialer->route = 0;
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    try_routes(dialer);
}

static void take_greeting(struct sn_dialer *dialer, const struct sn_handshake *greeting)
{
    if (seeks_way_in(dialer))
        take_listeners_greeting(dialer, greeting);
    else if (greeting->head.identity != dialer->target.identity)
        next_route(dialer, "another worker answers there");
    else
        speak_or_give_up(dialer);
}

static void take_welcome(struct sn_dialer *dialer, const struct sn_handshake *welcome)
{
    struct sn_link *link = dialer->link;
    dialer->link = NULL;
    sn_contact_keep_private_data(dialer->contact, welcome);
    sn_contact_open(dialer->contact, link, welcome, dialer->notes_text);
    sn_dial_stop(dialer->contact);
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
    case SN_REFUSED_NO_LISTENER:
        return "the listener has been released";
    default:
        return "it refused";
    }
}

static void take_refusal(struct sn_dialer *dialer, const struct sn_handshake *refusal)
{
    if (refusal->head.refusal == SN_REFUSED_DUPLICATE && !dialer->to_listener) {
        /* The peer's own connection is on its way. If it never comes, dial again. */
        close_link(&dialer->link);
        dialer->spoken = false;
        wake_at(dialer, sn_now() + RETRY_PAUSE);
        return;
    }
    sn_contact_keep_private_data(dialer->contact, refusal);
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    give_up(dialer, SENNIT_ERR_REJECTED, explain_refusal(refusal->head.refusal));
}

static void received(struct sn_link *link, uint64_t lead, const char *bytes)
{
    struct sn_dialer *dialer = link->owner;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, lead, bytes);
    if (status < 0)
        failed(link, status, sn_cause());
    else if (link == dialer->link && !dialer->spoken && frame.type == SN_GREETING)
        take_greeting(dialer, &frame);
    else if (link == dialer->link && dialer->spoken && frame.type == SN_WELCOME)
        take_welcome(dialer, &frame);
    else if (link == dialer->link && dialer->spoken && frame.type == SN_REFUSAL)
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

/* Returns false if the route is no good. */
static bool dial_route(struct sn_dialer *dialer)
{
    struct sn_port *port = worker_of(dialer)->ports[dialer->transport];
    const struct sn_route *route = &dialer->target.routes.at[dialer->route];
    int32_t status = port->transport->dial(port, route, dialer->target.identity, &dialer->link);
    if (status == SENNIT_ERR_AGAIN) {
        wake_at(dialer, sn_now() + RETRY_PAUSE);
    } else if (status < 0) {
        note(dialer, route, sn_cause());
        return false;
    } else {
        dialer->link->events = &events;
        dialer->link->owner = dialer;
        wake_at(dialer, sn_now() + ROUTE_PATIENCE);
        sn_reactor_hurry(&port->host->reactor);
    }
    return true;
}

static void try_routes(struct sn_dialer *dialer)
{
    int end = dialer->way_in ? sn_worker_listener_port(worker_of(dialer)) : SN_TRANSPORT_COUNT;
    for (; dialer->transport < end; dialer->transport++, dialer->route = 0) {
        for (; transport_has_route(dialer); dialer->route++) {
            if (dial_route(dialer))
                return;
        }
    }
    out_of_routes(dialer);
}

/* A peer that was reached but has not spoken may only be busy, so it has until the deadline. */
static void timer_expired(struct sn_timer *timer)
{
    struct sn_dialer *dialer = SN_CONTAINER(timer, struct sn_dialer, timer);
    if (sn_now() >= dialer->deadline)
        give_up(dialer, SENNIT_ERR_TIMED_OUT,
                "time ran out; both workers must progress, and a listener must accept, within the "
                "setting connect_timeout");
    else if (!dialer->link)
        try_routes(dialer);
    else if (!dialer->link->reached && dialer->route + 1 < dialer->target.routes.count)
        next_route(dialer, "no answer");
    else
        wake_at(dialer, SN_NEVER);
}

/* ---- Starting ---- */

static struct sn_dialer *create(struct sn_worker *worker, const struct sn_contact_options *options,
                                uint32_t private_size)
{
    struct sn_dialer *dialer = calloc(1, sizeof *dialer + private_size);
    struct sn_contact *contact = dialer ? sn_contact_create(worker, options) : NULL;
    if (!contact) {
        free(dialer);
        return NULL;
    }
    contact->dialer = dialer;
    dialer->contact = contact;
    dialer->deadline = options->deadline;
    dialer->timer.expire = timer_expired;
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    dialer->private_size = private_size;
    if (private_size > 0)
        memcpy(dialer->private_data, options->private_data, private_size);
    return dialer;
}

/* From the timer, so that the new endpoint is usable at once even if no route is any good. */
static void start(struct sn_dialer *dialer)
{
    wake_at(dialer, 0);
    sn_reactor_hurry(&sn_worker_host(worker_of(dialer))->reactor);
}

int32_t sn_dial_address(struct sn_worker *worker, const struct sn_address *address,
                        const struct sn_contact_options *options, struct sn_contact **contact)
{
    uint64_t proof = sn_handshake_proof(address, worker->address.identity);
    *contact = sn_contact_find(worker, address->identity, proof);
    if (*contact && !(*contact)->peer.endpoint.closing) {
        int32_t status = sn_contact_update(*contact, options);
        if (status < 0 || sn_contact_claim(*contact, false))
            return status;
    }
    struct sn_dialer *dialer = create(worker, options, 0);
    if (!dialer)
        return sn_fail_memory();
    *contact = dialer->contact;
    dialer->target = *address;
    if (address->name[0])
        dialer->contact->peer.name = strdup(sn_quote(address->name).text);
    sn_contact_list(dialer->contact, address->identity, proof);
    start(dialer);
    return SENNIT_OK;
}

int32_t sn_dial_listener(struct sn_worker *worker, const struct sn_routes *routes,
                         const struct sn_contact_options *options, struct sn_contact **contact)
{
    struct sn_dialer *dialer = create(worker, options, options->private_size);
    if (!dialer)
        return sn_fail_memory();
    *contact = dialer->contact;
    dialer->to_listener = true;
    dialer->target.routes = *routes;
    start(dialer);
    return SENNIT_OK;
}
