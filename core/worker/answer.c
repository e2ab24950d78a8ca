#include "worker/answer.h"

#include "base/secret.h"
#include "protocol/close.h"
#include "protocol/credit.h"
#include "protocol/protocol.h"
#include "worker/branch.h"
#include "worker/dial.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
    MOST_CALLERS = 1 << 12,
    MOST_PENDING_REQUESTS = 1 << 14,
    ORIGIN_SIZE = SN_HOST_TEXT_SIZE + 8
};

/* An inbound link that is not an endpoint yet. */
struct caller {
    struct sn_worker *worker;
    /* NULL if the client left after making its request. */
    struct sn_link *link;
    /* Set while it is a listener's way in, and in the worker's by_ticket. */
    struct sn_listener *listener;
    struct sn_map_node by_ticket;
    struct sn_timer timer;
    /* In the worker's callers, oldest first, until it has made a request. */
    struct sn_list member;
    uint64_t number;
    bool greeted;
    /* Its request is for a listener that is bound to one address. */
    bool confined;
    /* Set once it has made a request. It then lasts as long as the request's message. */
    struct sn_handshake *request;
    struct sn_attachment attachment;
    /* "host:port", or empty. */
    char origin[ORIGIN_SIZE];
};

/* Over all workers, since they share the descriptors. */
static _Atomic uint32_t callers_in_process;

static void start_frame(struct sn_worker *worker, struct sn_handshake *frame,
                        enum sn_handshake_type type)
{
    sn_handshake_start(frame, type, &worker->address, sn_credit_max_eager(&worker->protocol));
}

static bool carries_messages(const struct sn_worker *worker, const struct sn_link *link)
{
    return sn_settings_allow(&worker->context->settings, SN_SETTING_TRANSPORTS,
                             link->port->transport->name);
}

/* ---- Callers ---- */

static void stop_waiting(struct caller *caller)
{
    if (caller->listener)
        sn_multimap_remove(&caller->worker->by_ticket, &caller->by_ticket);
    caller->listener = NULL;
    sn_reactor_stop_timer(&sn_worker_host(caller->worker)->reactor, &caller->timer);
    caller->worker->caller_count -= sn_list_linked(&caller->member);
    callers_in_process -= sn_list_linked(&caller->member);
    sn_list_remove(&caller->member);
}

static void free_caller(struct caller *caller)
{
    stop_waiting(caller);
    if (caller->link)
        caller->link->ops->close(caller->link);
    caller->worker->pending_requests -= caller->request != NULL;
    free(caller->request);
    free(caller);
}

static struct sn_link *take_link(struct caller *caller)
{
    struct sn_link *link = caller->link;
    caller->link = NULL;
    return link;
}

static void log_drop(const struct caller *caller, uint32_t level, const char *why)
{
    sn_log(&caller->worker->context->log, level, "Dropped a connection on %s%s%s: %s.",
           caller->link->port->transport->name, caller->origin[0] ? " from " : "", caller->origin,
           why);
}

static void refuse_with(struct caller *caller, enum sn_refusal refusal, const void *data,
                        uint32_t size)
{
    struct sn_handshake frame;
    start_frame(caller->worker, &frame, SN_REFUSAL);
    frame.head.refusal = (uint16_t)refusal;
    sn_handshake_set_data(&frame, data, size);
    if (caller->link && caller->greeted)
        sn_handshake_send(caller->link, &frame);
    free_caller(caller);
}

static void refuse(struct caller *caller, enum sn_refusal refusal, const char *why)
{
    log_drop(caller, refusal == SN_REFUSED_DUPLICATE ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING, why);
    refuse_with(caller, refusal, NULL, 0);
}

/* A link that cannot take the welcome has failed, and will say so. */
static void send_welcome(struct sn_contact *contact, struct sn_link *link, const void *data,
                         uint32_t size)
{
    struct sn_handshake frame;
    start_frame(sn_contact_worker(contact), &frame, SN_WELCOME);
    frame.head.incarnation = contact->incarnation;
    frame.head.ticket = link == contact->loop ? 0 : sn_dial_spoken_on(contact);
    sn_handshake_set_data(&frame, data, size);
    sn_handshake_send(link, &frame);
}

/* ---- By address ---- */

static struct sn_contact *create_inbound(struct sn_worker *worker, const struct sn_handshake *hello,
                                         const struct sn_contact *known)
{
    struct sn_queue *queue = sn_worker_engine(worker)->queue;
    bool report = worker->flags & SENNIT_WORKER_REPORT_INBOUND;
    if (report && !sn_queue_reserve(queue))
        return NULL;
    struct sn_contact *contact = sn_contact_create(worker, NULL);
    /* An endpoint that the peer has already replaced may still have sends to finish. */
    if (contact && (!known || known->peer_incarnation < hello->head.incarnation))
        sn_contact_list(contact, hello->head.identity, hello->head.proof);
    if (report && contact)
        sn_endpoint_sign(&contact->peer.endpoint,
                         sn_queue_push(queue, 0, SENNIT_OK, SENNIT_KIND_ENDPOINT_INBOUND, NULL));
    else if (report)
        sn_queue_unreserve(queue);
    return contact;
}

/* The newest is the likeliest. */
static struct sn_contact *find_dialling(struct sn_worker *worker, uint64_t incarnation)
{
    for (struct sn_list *node = worker->contacts.prev; node != &worker->contacts;
         node = node->prev) {
        struct sn_contact *contact = SN_CONTAINER(node, struct sn_contact, member);
        if (contact->incarnation == incarnation)
            return contact->dialer && !contact->loop ? contact : NULL;
    }
    return NULL;
}

/* A worker's endpoint to itself sends on the link that it dialled, and listens on this one. */
static void close_loop(struct caller *caller, uint64_t incarnation)
{
    struct sn_contact *contact = find_dialling(caller->worker, incarnation);
    if (!contact) {
        refuse(caller, SN_REFUSED_DUPLICATE, "its endpoint has gone");
        return;
    }
    contact->loop = take_link(caller);
    send_welcome(contact, contact->loop, NULL, 0);
    sn_peer_listen_to(&contact->peer, contact->loop);
    free_caller(caller);
}

/* When both sides dial and both have shown a secret, the lower identity's connection is kept. */
static bool is_duplicate(struct sn_worker *worker, const struct sn_contact *known,
                         const struct sn_handshake_head *hello)
{
    if (worker->address.identity < hello->identity &&
        sn_dial_has_spoken_to(worker, hello->identity, hello->proof))
        return true;
    if (!known)
        return false;
    /* If the peer has already welcomed this side's hello, its next endpoint must wait for that. */
    return known->dialer ? hello->ticket == known->incarnation
                         : hello->incarnation == known->peer_incarnation;
}

static void take_hello(struct caller *caller, const struct sn_handshake *hello)
{
    struct sn_worker *worker = caller->worker;
    if (caller->listener ||
        !sn_secrets_equal(hello->head.secret, worker->address.secret, SN_SECRET_SIZE)) {
        refuse(caller, SN_REFUSED_SECRET, "it showed the wrong secret");
        return;
    }
    if (hello->head.identity == worker->address.identity) {
        close_loop(caller, hello->head.incarnation);
        return;
    }
    struct sn_contact *contact = sn_contact_find(worker, hello->head.identity, hello->head.proof);
    if (is_duplicate(worker, contact, &hello->head)) {
        refuse(caller, SN_REFUSED_DUPLICATE, "another connection joins the two workers");
        return;
    }
    /* Whether the peer dialled too or has started afresh, it now has a stake in the endpoint. */
    if (contact && contact->dialer) {
        sn_contact_claim(contact, true);
    } else if (!(contact = create_inbound(worker, hello, contact))) {
        refuse(caller, SN_REFUSED_BUSY, "out of memory");
        return;
    }
    send_welcome(contact, caller->link, NULL, 0);
    sn_dial_stop(contact);
    sn_contact_open(contact, take_link(caller), hello, hello->notes);
    free_caller(caller);
}

static void take_join(struct caller *caller, const struct sn_handshake *join)
{
    if (!sn_branch_admit(caller->worker, caller->link, join)) {
        refuse(caller, SN_REFUSED_SECRET, "it has no claim to be a path of an open endpoint");
        return;
    }
    take_link(caller);
    free_caller(caller);
}

/* ---- Through a listener ---- */

static void request_dropped(struct sn_attachment *attachment)
{
    refuse_with(SN_CONTAINER(attachment, struct caller, attachment), SN_REFUSED_BY_USER, NULL, 0);
}

static bool raise_request(struct caller *caller, const struct sn_handshake *request,
                          const struct sn_ending *ending)
{
    struct sn_worker *worker = caller->worker;
    struct sn_envelope envelope = {.size = request->head.data_size,
                                   .kind = SENNIT_KIND_CONNECTION_REQUEST};
    if (worker->pending_requests == MOST_PENDING_REQUESTS ||
        !(caller->request = malloc(sizeof *caller->request)))
        return false;
    worker->pending_requests++;
    *caller->request = *request;
    struct sn_message *message =
        sn_message_create(&worker->protocol, &envelope, caller->origin,
                          (uint32_t)strlen(caller->origin) + 1, request->data);
    if (message && !sn_ending_reserve(ending)) {
        sn_message_free(message);
        message = NULL;
    }
    if (!message)
        return false;
    caller->attachment.drop = request_dropped;
    message->attachment = &caller->attachment;
    sn_message_describe(
        message, sn_ending_report(sn_worker_engine(worker), ending, SENNIT_OK, &message->parcel));
    return true;
}

static void take_request(struct caller *caller, const struct sn_handshake *request)
{
    struct sn_map_node *node =
        sn_multimap_find(&caller->worker->by_ticket, request->head.ticket, 0);
    if (!node || !carries_messages(caller->worker, caller->link)) {
        refuse(caller, SN_REFUSED_NO_LISTENER, "its request is for no listener");
        return;
    }
    struct caller *way_in = SN_CONTAINER(node, struct caller, by_ticket);
    const struct sn_listener *listener = way_in->listener;
    caller->confined = !listener->listening->everywhere;
    if (way_in != caller) {
        memcpy(caller->origin, way_in->origin, sizeof caller->origin);
        free_caller(way_in);
    }
    stop_waiting(caller);
    if (!raise_request(caller, request, &listener->ending))
        refuse(caller, SN_REFUSED_BUSY, "too many requests wait, or memory has run out");
}

/* The answer's private data may be the request's own, so the message is freed last. */
static struct caller *detach_caller(struct sn_message *request)
{
    struct caller *caller = SN_CONTAINER(request->attachment, struct caller, attachment);
    request->attachment = NULL;
    return caller;
}

int32_t sn_answer_accept(struct sn_message *request, const struct sn_contact_options *options,
                         struct sn_contact **contact)
{
    if (!(*contact = sn_contact_create(sn_worker_of(&request->protocol->engine), options)))
        return sn_fail_memory();
    struct caller *caller = detach_caller(request);
    (*contact)->confined = caller->confined;
    if (caller->link) {
        send_welcome(*contact, caller->link, options->private_data, options->private_size);
        sn_contact_open(*contact, take_link(caller), caller->request, caller->request->notes);
    } else {
        sn_peer_end(&(*contact)->peer,
                    SN_FAIL(SENNIT_ERR_PEER_LOST, "The client at %s left before it was accepted.",
                            caller->origin));
    }
    free_caller(caller);
    sn_message_free(request);
    return SENNIT_OK;
}

void sn_answer_reject(struct sn_message *request, const void *private_data, uint32_t private_size)
{
    refuse_with(detach_caller(request), SN_REFUSED_BY_USER, private_data, private_size);
    sn_message_free(request);
}

/* ---- Link events ---- */

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct caller *caller = link->owner;
    log_drop(caller, status == SENNIT_ERR_PEER_LOST ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING, why);
    link->ops->close(take_link(caller));
    if (!caller->request)
        free_caller(caller);
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct caller *caller = link->owner;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status == SENNIT_ERR_UNSUPPORTED && !caller->request)
        refuse(caller, SN_REFUSED_VERSION, sn_cause());
    else if (status < 0)
        failed(link, status, sn_cause());
    else if (frame.type == SN_HELLO && !caller->request)
        take_hello(caller, &frame);
    else if (frame.type == SN_REQUEST && !caller->request)
        take_request(caller, &frame);
    else if (frame.type == SN_JOIN && !caller->request)
        take_join(caller, &frame);
    else
        failed(link, SENNIT_ERR_PROTOCOL, "its handshake is out of order");
}

/* The slower ones are for a client that cannot use the link for messages. */
static void add_other_routes(const struct caller *caller, struct sn_handshake *greeting)
{
    const struct sn_address offer = {.identity = caller->worker->address.identity,
                                     .routes = caller->listener->other_routes};
    greeting->head.data_size =
        (uint16_t)sn_address_pack(&offer, SENNIT_ADDRESS_FULL, greeting->data);
}

static void greet(struct sn_link *link)
{
    struct caller *caller = link->owner;
    struct sn_handshake frame;
    start_frame(caller->worker, &frame, SN_GREETING);
    frame.head.incarnation = caller->number = ++caller->worker->incarnations;
    frame.head.flags = carries_messages(caller->worker, link) ? SN_HANDSHAKE_CARRIES : 0;
    if (caller->listener) {
        frame.head.ticket = caller->by_ticket.key;
        add_other_routes(caller, &frame);
    }
    caller->greeted = sn_handshake_send(link, &frame);
    if (!caller->greeted)
        failed(link, SENNIT_ERR_PEER_LOST, "it hung up");
}

static void time_out(struct sn_timer *timer)
{
    failed(SN_CONTAINER(timer, struct caller, timer)->link, SENNIT_ERR_TIMED_OUT,
           "it did not finish its handshake within the setting connect_timeout");
}

/* Strangers may take only a quarter of the process's descriptors. */
static bool is_crowded(const struct sn_worker *worker)
{
    enum {
        ALWAYS_ALLOWED = 32
    };
    struct rlimit descriptors;
    return worker->caller_count >= MOST_CALLERS ||
           (worker->caller_count >= ALWAYS_ALLOWED && getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
            callers_in_process >= descriptors.rlim_cur / 4);
}

void sn_answer_link(struct sn_host *host, struct sn_link *link, void *cookie)
{
    static const struct sn_link_events events = {.connected = greet,
                                                 .received = received,
                                                 .place = sn_handshake_refuse_bulk,
                                                 .sent = sn_handshake_ignore,
                                                 .room = sn_handshake_ignore,
                                                 .shared = sn_handshake_ignore_shared,
                                                 .failed = failed};
    struct sn_worker *worker = sn_worker_of(SN_CONTAINER(host, struct sn_engine, host));
    uint64_t ticket = 0;
    if (worker->dying) {
        link->ops->close(link);
        return;
    }
    struct caller *caller = calloc(1, sizeof *caller);
    /* The oldest goes, and not the newest, so that idle strangers cannot keep a real peer out. */
    if (is_crowded(worker))
        refuse(SN_CONTAINER(worker->callers.next, struct caller, member), SN_REFUSED_CROWDED,
               "too many connections have not finished their handshakes, and it was the oldest");
    if (!caller || (cookie && sn_random(&ticket, sizeof ticket) < 0)) {
        sn_log(host->log, SENNIT_LOG_WARNING, "Dropped a connection on %s: %s",
               link->port->transport->name,
               caller ? sn_cause() : sn_status_sentence(SENNIT_ERR_NO_MEMORY));
        free(caller);
        link->ops->close(link);
        return;
    }
    *caller = (struct caller){
        .worker = worker, .link = link, .listener = cookie, .timer.expire = time_out};
    link->events = &events;
    link->owner = caller;
    struct sn_text origin = sn_text_on(caller->origin, sizeof caller->origin);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &origin);
    if (cookie)
        sn_multimap_insert(&worker->by_ticket, &caller->by_ticket, ticket | 1, 0);
    sn_list_append(&worker->callers, &caller->member);
    worker->caller_count++;
    callers_in_process++;
    sn_reactor_start_timer(&host->reactor, &caller->timer,
                           sn_now() + sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT));
}

void sn_answer_drop_slow_callers(struct sn_host *host)
{
    struct sn_worker *worker = sn_worker_of(SN_CONTAINER(host, struct sn_engine, host));
    uint64_t newest_deadline = sn_now() + sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT);
    SN_LIST_EACH (node, &worker->callers) {
        struct caller *caller = SN_CONTAINER(node, struct caller, member);
        if (caller->timer.deadline + SN_SECOND > newest_deadline)
            return;
        if (caller->link->port->transport->descriptor_per_link)
            refuse(caller, SN_REFUSED_CROWDED,
                   "it had not finished its handshake, and no other connection could be accepted");
    }
}

void sn_answer_drop_callers(struct sn_worker *worker, const struct sn_listener *listener)
{
    SN_LIST_EACH (node, &worker->callers) {
        struct caller *caller = SN_CONTAINER(node, struct caller, member);
        if (!listener || caller->listener == listener)
            free_caller(caller);
    }
}

/* A peer could name another's link, so whoever is there is told to dial again. */
void sn_answer_withdraw(struct sn_worker *worker, uint64_t number)
{
    SN_LIST_EACH (node, &worker->callers) {
        struct caller *caller = SN_CONTAINER(node, struct caller, member);
        if (caller->number == number) {
            refuse_with(caller, SN_REFUSED_CROWDED, NULL, 0);
            return;
        }
    }
}
