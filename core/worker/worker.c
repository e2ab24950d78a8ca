#include "worker/worker.h"

#include "base/secret.h"
#include "protocol/protocol.h"
#include "worker/answer.h"
#include "worker/branch.h"
#include "worker/shutdown.h"
#include "worker/wait.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int sn_worker_listener_port(const struct sn_worker *worker)
{
    for (int i = 0; i < SN_TRANSPORT_COUNT; i++) {
        if (worker->ports[i] && worker->ports[i]->transport->listeners)
            return i;
    }
    return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "Listeners need TCP, which does not work on this host.");
}

static void set_name(struct sn_worker *worker, const char *name)
{
    char host[48] = "";
    struct sn_text text = sn_text_on(worker->address.name, sizeof worker->address.name);
    if (name && *name) {
        sn_text_add(&text, "%s", name);
        return;
    }
    gethostname(host, sizeof host - 1);
    sn_text_add(&text, "%s:%d", host, getpid());
}

/* A transport that the settings leave out is still opened if listeners need it. */
static int32_t open_ports(struct sn_worker *worker)
{
    int32_t status = SENNIT_OK;
    for (size_t i = 0; status >= 0 && i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_context_transport *entry = &worker->context->transports[i];
        if (entry->allowed || (entry->works && entry->transport->listeners))
            status = entry->transport->open(sn_worker_host(worker), &worker->ports[i]);
    }
    for (size_t i = SN_TRANSPORT_COUNT, count = 0; i-- > 0;) {
        if (worker->ports[i])
            worker->polled[count++] = worker->ports[i];
    }
    return status;
}

int32_t sn_worker_offer(struct sn_worker *worker, const struct sn_listening *listening,
                        struct sn_routes *routes)
{
    const char *only = listening && !listening->everywhere ? listening->host : NULL;
    int32_t status = SENNIT_OK;
    routes->count = 0;
    for (size_t i = 0; status >= 0 && i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_context_transport *entry = &worker->context->transports[i];
        if (entry->allowed && !(listening && entry->transport->listeners))
            status = entry->transport->advertise(worker->ports[i], only, routes);
    }
    return status;
}

int32_t sn_worker_open_address(struct sn_worker *worker)
{
    int32_t status = worker->address_is_open
                         ? SENNIT_OK
                         : sn_worker_offer(worker, NULL, &worker->address.routes);
    worker->address_is_open = status >= 0;
    return status;
}

static void adopt_port(struct sn_host *host, struct sn_port *port)
{
    struct sn_worker *worker = sn_worker_of(SN_CONTAINER(host, struct sn_engine, host));
    size_t count = 0;
    while (worker->polled[count])
        count++;
    assert(count + 1 < SN_COUNT(worker->polled));
    worker->polled[count] = port;
}

/* The program's signals are none of this thread's business. */
static int32_t start_thread(struct sn_worker *worker)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* It begins as a call that is absent. */
    worker->absent_calls = 1;
    worker->has_thread = true;
    int error = pthread_create(&worker->thread, NULL, sn_worker_run, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        return SENNIT_OK;
    worker->absent_calls = 0;
    worker->has_thread = false;
    errno = error;
    return sn_fail_errno("Cannot start the worker's thread");
}

/* After this, which cannot fail, the worker can be destroyed. */
static void init(struct sn_worker *worker, struct sn_context *context, struct sn_gate *gate,
                 const sennit_worker_options *options, uint64_t seed)
{
    struct sn_engine *engine = sn_worker_engine(worker);
    context->references++;
    worker->context = context;
    worker->mode = options->mode;
    worker->flags = options->flags;
    worker->sleepers = (struct sn_sleepers){.kick.fd = -1, .notify_fd = -1, .outer_fd = -1};
    sn_list_init(&worker->sleepers.watchers);
    pthread_cond_init(&worker->call_ended, NULL);
    set_name(worker, options->name);
    sn_list_init(&worker->ended);
    sn_list_init(&worker->contacts);
    sn_list_init(&worker->callers);
    sn_list_init(&worker->listeners);
    sn_multimap_init(&worker->by_address, seed);
    sn_multimap_init(&worker->by_ticket, seed);
    engine->host = (struct sn_host){.identity = worker->address.identity,
                                    .seed = seed,
                                    .settings = &context->settings,
                                    .devices = &context->devices,
                                    .log = &context->log,
                                    .accepted = sn_answer_link,
                                    .crowded = sn_answer_drop_slow_callers,
                                    .adopt_port = adopt_port};
    /* Peers see request ids, so those must not give the hash seed away. */
    sn_engine_init(engine, gate, sn_keyed_hash(&seed, sizeof seed, "ids", 3));
    engine->free_endpoint = sn_contact_free;
    sn_protocol_init(&worker->protocol, &context->regions,
                     (uint32_t)sn_max(options->alignment, 16));
    worker->protocol.holds_notifications = options->flags & SENNIT_WORKER_HOLD_NOTIFICATIONS;
    worker->protocol.peer_ended = sn_contact_peer_ended;
    worker->protocol.seek_paths = sn_branch_seek;
    worker->protocol.take_search_frame = sn_branch_take_frame;
}

static int32_t open_all(struct sn_worker *worker)
{
    struct sn_engine *engine = sn_worker_engine(worker);
    int32_t status = sn_reactor_open(&engine->host.reactor);
    if (status < 0 || (status = sn_sleepers_open(worker)) < 0 ||
        (status = open_ports(worker)) < 0 || (status = sn_queue_create(engine, &engine->queue)) < 0)
        return status;
    if (!sn_object_prepare(&worker->object, engine->gate))
        return sn_fail_memory();
    sn_object_publish(&worker->object, engine->gate, SN_HANDLE_WORKER);
    return worker->mode == SENNIT_MODE_THREADED ? start_thread(worker) : SENNIT_OK;
}

int32_t sn_worker_create(struct sn_context *context, const sennit_worker_options *options,
                         sennit_worker **handle)
{
    struct {
        uint64_t seed, identity;
        uint8_t secret[SN_SECRET_SIZE];
    } drawn;
    int32_t status = sn_random(&drawn, sizeof drawn);
    if (status < 0)
        return status;
    struct sn_worker *worker = calloc(1, sizeof *worker);
    struct sn_gate *gate =
        worker ? sn_gate_create(worker, options->mode != SENNIT_MODE_SINGLE) : NULL;
    if (!gate) {
        free(worker);
        return sn_fail_memory();
    }
    worker->address.identity = drawn.identity;
    memcpy(worker->address.secret, drawn.secret, SN_SECRET_SIZE);
    init(worker, context, gate, options, drawn.seed);
    if ((status = open_all(worker)) >= 0) {
        *handle = (sennit_worker *)worker->object.handle;
        return SENNIT_OK;
    }
    if (gate->shared)
        pthread_mutex_lock(&gate->lock);
    sn_worker_destroy(worker);
    return status;
}

/* With the mailbox held, so that no release can come between. The mail is simply forgotten. */
static void drop_objects(struct sn_worker *worker)
{
    struct sn_engine *engine = sn_worker_engine(worker);
    engine->gate->released = NULL;
    engine->gate->has_mail = false;
    SN_LIST_EACH (node, &worker->listeners) {
        struct sn_listener *listener = SN_CONTAINER(node, struct sn_listener, member);
        sn_slot_invalidate(listener->object.slot);
        sn_listener_free(listener);
    }
    sn_protocol_drop_all(&worker->protocol);
    SN_LIST_EACH (node, &worker->contacts) {
        struct sn_endpoint *endpoint =
            &SN_CONTAINER(node, struct sn_contact, member)->peer.endpoint;
        sn_slot_invalidate(endpoint->object.slot);
        sn_contact_free(endpoint);
    }
    SN_LIST_EACH (node, &engine->queues)
        sn_slot_invalidate(SN_CONTAINER(node, struct sn_queue, member)->object.slot);
    SN_LIST_EACH (node, &engine->counters)
        sn_slot_invalidate(SN_CONTAINER(node, struct sn_counter, member)->object.slot);
    sn_protocol_free(&worker->protocol);
    sn_engine_free(engine);
}

static void close_ports(struct sn_worker *worker)
{
    sn_host_free_closed_links(sn_worker_host(worker));
    for (struct sn_port *const *port = worker->polled; *port; port++)
        (*port)->transport->close(*port);
    sn_sleepers_close(worker);
    sn_reactor_close(&sn_worker_host(worker)->reactor);
}

int32_t sn_worker_destroy(struct sn_worker *worker)
{
    struct sn_gate *gate = sn_worker_engine(worker)->gate;
    bool shared = gate->shared;
    if (worker->object.slot) {
        sn_object_withdraw(&worker->object, gate);
        sn_object_finish(&worker->object, gate);
    }
    sn_worker_evict(worker);
    sn_answer_drop_callers(worker, NULL);
    int32_t status = sn_worker_linger(worker);
    char cause[SN_ERROR_TEXT_SIZE];
    (void)snprintf(cause, sizeof cause, "%s", sn_cause());
    SN_LIST_EACH (node, &worker->contacts) {
        struct sn_contact *contact = SN_CONTAINER(node, struct sn_contact, member);
        contact->peer.endpoint.pins++;
        sn_contact_abort(contact);
    }

    sn_latch_lock(&gate->mailbox);
    drop_objects(worker);
    sn_gate_free_spare_slots(gate);
    gate->owner = NULL;
    gate->kick_fd = -1;
    if (shared)
        pthread_mutex_unlock(&gate->lock);
    sn_gate_unreference_and_unlock(gate);

    close_ports(worker);
    sn_multimap_free(&worker->by_address);
    sn_multimap_free(&worker->by_ticket);
    pthread_cond_destroy(&worker->call_ended);
    sn_context_unreference(worker->context);
    free(worker);
    return status < 0 ? SN_FAIL(status, "%s", cause) : SENNIT_OK;
}
