/* The side that is dialled: greets each new link, and makes an endpoint or a request of it. */
#include "connect/internal.h"

#include "base/secret.h"
#include "protocol/close/close.h"
#include "protocol/dispatch.h"

#include <stdlib.h>

enum {
    MOST_PENDING_REQUESTS = 1 << 14
};

static bool carries_messages(const struct sn_worker *worker, const struct sn_link *link)
{
    return sn_settings_allow(&worker->context->settings, SN_SETTING_TRANSPORTS,
                             link->port->transport->name);
}

static struct sn_link *take_link(struct sn_inbound *inbound)
{
    struct sn_link *link = inbound->link;
    inbound->link = NULL;
    return link;
}

/* A link that cannot take the welcome has failed, and will say so. */
static void send_welcome(struct sn_endpoint *ep, struct sn_link *link, const void *data,
                         uint32_t size)
{
    struct sn_handshake frame;
    sn_connect_start_frame(&frame, SN_WELCOME, ep->worker);
    frame.head.incarnation = ep->connect.incarnation;
    frame.head.flags = ep->connect.sent_early ? SN_HANDSHAKE_EARLY : 0;
    frame.head.ticket = link == ep->connect.loop ? 0 : sn_dial_spoken_on(ep);
    sn_handshake_set_data(&frame, data, size);
    sn_handshake_send(link, &frame);
}

/* ---- By address ---- */

static struct sn_endpoint *create_inbound(struct sn_worker *worker,
                                          const struct sn_handshake *hello,
                                          const struct sn_endpoint *known)
{
    struct sn_queue *queue = worker->queues.own;
    bool report = worker->flags & SENNIT_WORKER_REPORT_INBOUND;
    if (report && !sn_queue_reserve(queue))
        return NULL;
    struct sn_endpoint *ep = sn_endpoint_create(worker, NULL);
    /* An endpoint that the peer has already replaced may still have sends to finish. */
    if (ep && (!known || known->peer.incarnation < hello->head.incarnation))
        sn_endpoint_list(ep, hello->head.identity, hello->head.proof);
    if (report && ep)
        sn_endpoint_sign(ep,
                         sn_queue_push(queue, 0, SENNIT_OK, SENNIT_KIND_ENDPOINT_INBOUND, NULL));
    else if (report)
        sn_queue_unreserve(queue);
    return ep;
}

/* Searches from the newest endpoint, which is the likeliest to be dialling. */
static struct sn_endpoint *find_dialling(struct sn_worker *worker, uint64_t incarnation)
{
    for (struct sn_list *node = worker->endpoints.all.prev; node != &worker->endpoints.all;
         node = node->prev) {
        struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        if (ep->connect.incarnation == incarnation)
            return ep->connect.dialer && !ep->connect.loop ? ep : NULL;
    }
    return NULL;
}

/* A worker's endpoint to itself sends on the link that it dialled, and listens on this one. */
static void close_loop(struct sn_inbound *inbound, uint64_t incarnation)
{
    struct sn_endpoint *ep = find_dialling(inbound->worker, incarnation);
    if (!ep) {
        sn_inbound_refuse(inbound, SN_REFUSED_DUPLICATE, "its endpoint has gone");
        return;
    }
    ep->connect.loop = take_link(inbound);
    send_welcome(ep, ep->connect.loop, NULL, 0);
    sn_dispatch_from(ep, ep->connect.loop);
    sn_inbound_free(inbound);
}

/* When both sides dial and both have shown a secret, the lower identity's connection is kept. */
static bool is_duplicate(struct sn_worker *worker, const struct sn_endpoint *known,
                         const struct sn_handshake_head *hello)
{
    if (worker->address.identity < hello->identity &&
        sn_dial_has_spoken_to(worker, hello->identity, hello->proof))
        return true;
    if (!known)
        return false;
    if (sn_dial_awaits_early_answer(known))
        return true;
    /* If the peer has already welcomed this side's hello, its next endpoint must wait for that. */
    return known->connect.dialer ? hello->ticket == known->connect.incarnation
                                 : hello->incarnation == known->peer.incarnation;
}

static void take_hello(struct sn_inbound *inbound, const struct sn_handshake *hello)
{
    struct sn_worker *worker = inbound->worker;
    if (inbound->listener ||
        !sn_secrets_equal(hello->head.secret, worker->address.secret, SN_SECRET_SIZE)) {
        sn_inbound_refuse(inbound, SN_REFUSED_SECRET, "it showed the wrong secret");
        return;
    }
    if (sn_connect_needs_listener(worker) && inbound->link->security) {
        sn_inbound_refuse(inbound, SN_REFUSED_SECRET,
                          "it came by address, and with certificates only listeners let peers in");
        return;
    }
    if (hello->head.identity == worker->address.identity) {
        close_loop(inbound, hello->head.incarnation);
        return;
    }
    if (sn_early_was_taken(worker, &hello->head)) {
        sn_inbound_refuse(inbound, SN_REFUSED_TAKEN_EARLY,
                          "it has already connected by a link on which it heard no answer");
        return;
    }
    struct sn_endpoint *ep = sn_endpoint_find(worker, hello->head.identity, hello->head.proof);
    if (is_duplicate(worker, ep, &hello->head)) {
        sn_inbound_refuse(inbound, SN_REFUSED_DUPLICATE,
                          "another connection joins the two workers");
        return;
    }
    /* Whether the peer dialled too or has started afresh, it now has a stake in the endpoint. */
    if (ep && ep->connect.dialer) {
        sn_endpoint_claim(ep, true);
    } else if (!(ep = create_inbound(worker, hello, ep))) {
        sn_inbound_refuse(inbound, SN_REFUSED_BUSY, "out of memory");
        return;
    }
    send_welcome(ep, inbound->link, NULL, 0);
    sn_dial_stop(ep);
    sn_endpoint_keep_private_data(ep, hello);
    sn_endpoint_open(ep, take_link(inbound), hello, hello->notes);
    sn_inbound_free(inbound);
}

static void take_join(struct sn_inbound *inbound, const struct sn_handshake *join)
{
    if (!sn_paths_admit(inbound->worker, inbound->link, join)) {
        sn_inbound_refuse(inbound, SN_REFUSED_SECRET,
                          "it has no claim to be a path of an open endpoint");
        return;
    }
    take_link(inbound);
    sn_inbound_free(inbound);
}

/* ---- Through a listener ---- */

static void request_dropped(struct sn_attachment *attachment)
{
    sn_inbound_refuse_with(SN_CONTAINER(attachment, struct sn_inbound, attachment),
                           SN_REFUSED_BY_USER, NULL, 0);
}

static bool raise_request(struct sn_inbound *inbound, const struct sn_handshake *request,
                          const struct sn_ending *ending)
{
    struct sn_worker *worker = inbound->worker;
    struct sn_envelope envelope = {.size = request->head.data_size,
                                   .kind = SENNIT_KIND_CONNECTION_REQUEST};
    if (worker->connect.pending_requests == MOST_PENDING_REQUESTS ||
        !(inbound->request = malloc(sizeof *inbound->request)))
        return false;
    worker->connect.pending_requests++;
    *inbound->request = *request;
    struct sn_message *message = sn_message_create(
        worker, &envelope, inbound->origin, (uint32_t)strlen(inbound->origin) + 1, request->data);
    if (message && !sn_ending_reserve(ending)) {
        sn_message_free(message);
        message = NULL;
    }
    if (!message)
        return false;
    inbound->attachment.drop = request_dropped;
    message->attachment = &inbound->attachment;
    sn_message_describe(message, sn_ending_report(worker, ending, SENNIT_OK, &message->on_take));
    return true;
}

static void give_address(struct sn_inbound *inbound)
{
    uint8_t blob[SN_ADDRESS_MOST];
    uint32_t length = sn_address_pack(&inbound->worker->address, SENNIT_ADDRESS_COMPACT, blob);
    sn_inbound_refuse_with(inbound, SN_REFUSED_BY_USER, blob, length);
}

static void take_request(struct sn_inbound *inbound, const struct sn_handshake *request)
{
    struct sn_map_node *node =
        sn_multimap_find(&inbound->worker->connect.by_ticket, request->head.ticket, 0);
    if (!node || !carries_messages(inbound->worker, inbound->link)) {
        sn_inbound_refuse(inbound, SN_REFUSED_NO_LISTENER, "its request is for no listener");
        return;
    }
    struct sn_inbound *first = SN_CONTAINER(node, struct sn_inbound, by_ticket);
    const struct sn_listener *listener = first->listener;
    inbound->confined = !listener->listening->everywhere;
    /* A worker that dials its own listener moves to a link on which no certificate is shown. */
    bool is_named = sn_keep_verified_name(first->link, &inbound->verified_name) &&
                    sn_keep_verified_name(inbound->link, &inbound->verified_name);
    if (first != inbound) {
        memcpy(inbound->origin, first->origin, sizeof inbound->origin);
        sn_inbound_free(first);
    }
    if (listener->gives_address) {
        give_address(inbound);
        return;
    }
    sn_inbound_stop_waiting(inbound);
    if (!is_named || !raise_request(inbound, request, &listener->ending))
        sn_inbound_refuse(inbound, SN_REFUSED_BUSY,
                          "too many requests wait, or memory has run out");
}

const char *sn_request_verified_name(const struct sn_message *request)
{
    return SN_CONTAINER(request->attachment, struct sn_inbound, attachment)->verified_name;
}

/* The answer's private data may be the request's own, so the message is freed last. */
static struct sn_inbound *detach_inbound(struct sn_message *request)
{
    struct sn_inbound *inbound = SN_CONTAINER(request->attachment, struct sn_inbound, attachment);
    request->attachment = NULL;
    return inbound;
}

int32_t sn_accept_request(struct sn_message *request, const struct sn_endpoint_options *options,
                          struct sn_endpoint **ep)
{
    if (!(*ep = sn_endpoint_create(request->worker, options)))
        return sn_fail_memory();
    struct sn_inbound *inbound = detach_inbound(request);
    (*ep)->connect.confined = inbound->confined;
    sn_endpoint_keep_address(*ep, inbound->origin);
    (*ep)->peer.verified_name = inbound->verified_name;
    inbound->verified_name = NULL;
    if (inbound->link) {
        send_welcome(*ep, inbound->link, options->private_data, options->private_size);
        sn_endpoint_open(*ep, take_link(inbound), inbound->request, inbound->request->notes);
    } else {
        sn_endpoint_end((*ep),
                        SN_FAIL(SENNIT_ERR_PEER_LOST,
                                "The client at %s left before it was accepted.", inbound->origin));
    }
    sn_inbound_free(inbound);
    sn_message_free(request);
    return SENNIT_OK;
}

void sn_reject_request(struct sn_message *request, const void *private_data, uint32_t private_size)
{
    sn_inbound_refuse_with(detach_inbound(request), SN_REFUSED_BY_USER, private_data, private_size);
    sn_message_free(request);
}

/* ---- Link events ---- */

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_inbound *inbound = link->owner;
    sn_inbound_log_drop(
        inbound, status == SENNIT_ERR_PEER_LOST ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING, why);
    link->ops->close(take_link(inbound));
    if (!inbound->request)
        sn_inbound_free(inbound);
}

static void refuse_demand(struct sn_link *link, const struct sn_handshake *demand)
{
    int32_t status = sn_handshake_fail_demand(SN_TLS_NONE, demand->head.flags);
    failed(link, status, sn_cause());
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_inbound *inbound = link->owner;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status == SENNIT_ERR_UNSUPPORTED && !inbound->request)
        sn_inbound_refuse(inbound, SN_REFUSED_VERSION, sn_cause());
    else if (status < 0)
        failed(link, status, sn_cause());
    else if (frame.type == SN_DEMAND && !link->security)
        refuse_demand(link, &frame);
    else if (frame.type == SN_HELLO && !inbound->request)
        take_hello(inbound, &frame);
    else if (frame.type == SN_REQUEST && !inbound->request)
        take_request(inbound, &frame);
    else if (frame.type == SN_JOIN && !inbound->request)
        take_join(inbound, &frame);
    else
        failed(link, SENNIT_ERR_PROTOCOL, "its handshake is out of order");
}

/* Slower routes are listed too, for a client that may not use this link for messages. */
static void add_other_routes(const struct sn_inbound *inbound, struct sn_handshake *greeting)
{
    const struct sn_address others = {.identity = inbound->worker->address.identity,
                                      .routes = inbound->listener->other_routes};
    greeting->head.data_size =
        (uint16_t)sn_address_pack(&others, SENNIT_ADDRESS_FULL, greeting->data);
}

static void greet(struct sn_link *link)
{
    struct sn_inbound *inbound = link->owner;
    struct sn_handshake frame;
    sn_connect_start_frame(&frame, SN_GREETING, inbound->worker);
    frame.head.incarnation = inbound->number = ++inbound->worker->connect.incarnations;
    frame.head.flags = carries_messages(inbound->worker, link) ? SN_HANDSHAKE_CARRIES : 0;
    frame.head.flags |= link->heard_early ? SN_HANDSHAKE_EARLY : 0;
    if (inbound->listener) {
        frame.head.ticket = inbound->by_ticket.key;
        add_other_routes(inbound, &frame);
    }
    inbound->greeted = sn_handshake_send(link, &frame);
    if (!inbound->greeted)
        failed(link, SENNIT_ERR_PEER_LOST, "it hung up");
}

static void time_out(struct sn_timer *timer)
{
    failed(SN_CONTAINER(timer, struct sn_inbound, timer)->link, SENNIT_ERR_TIMED_OUT,
           "it did not finish its handshake within the setting connect_timeout");
}

void sn_accept_link(struct sn_host *host, struct sn_link *link, void *cookie)
{
    static const struct sn_link_events events = {.connected = greet,
                                                 .received = received,
                                                 .place = sn_handshake_refuse_bulk,
                                                 .sent = sn_handshake_ignore,
                                                 .room = sn_handshake_ignore,
                                                 .shared = sn_handshake_ignore_shared,
                                                 .failed = failed};
    struct sn_worker *worker = SN_CONTAINER(host, struct sn_worker, host);
    uint64_t ticket = 0;
    if (worker->threads.dying || worker->connect.is_ending) {
        link->ops->close(link);
        return;
    }
    struct sn_inbound *inbound = calloc(1, sizeof *inbound);
    if (!inbound || (cookie && sn_random(&ticket, sizeof ticket) < 0)) {
        sn_log(host->log, SENNIT_LOG_WARNING, "Dropped a connection on %s: %s",
               link->port->transport->name,
               inbound ? sn_cause() : sn_status_sentence(SENNIT_ERR_NO_MEMORY));
        free(inbound);
        link->ops->close(link);
        return;
    }
    *inbound = (struct sn_inbound){
        .worker = worker, .link = link, .listener = cookie, .timer.expire = time_out};
    link->events = &events;
    link->owner = inbound;
    struct sn_text origin = sn_text_on(inbound->origin, sizeof inbound->origin);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &origin);
    if (cookie)
        sn_multimap_insert(&worker->connect.by_ticket, &inbound->by_ticket, ticket | 1, 0);
    sn_inbound_start_waiting(inbound);
    int32_t status = sn_authenticate_accepted(link);
    if (status < 0)
        failed(link, status, sn_cause());
}
