#include "worker/worker.h"

#include "base/retry.h"
#include "base/secret.h"
#include "connect/connect.h"
#include "protocol/gpu/gpu.h"
#include "protocol/rma/rma.h"
#include "worker/shutdown.h"
#include "worker/wait.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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

/* The worker does without a transport that fails, unless a shortage or a setting is the cause. */
static int32_t open_port(struct sn_worker *worker, size_t place)
{
    const struct sn_transport *transport = worker->context->transports[place].transport;
    int32_t status = transport->open(&worker->host, &worker->ports[place]);
    if (status >= 0 || sn_is_shortage(status) || status == SENNIT_ERR_BAD_SETTING)
        return status;
    sn_log(worker->host.log, SENNIT_LOG_WARNING, "This worker cannot use %s. %s", transport->name,
           sn_cause());
    return (worker->why_closed[place] = strdup(sn_cause())) ? SENNIT_OK : sn_fail_memory();
}

/* A transport that the settings leave out is still opened if listeners need it. */
static int32_t open_ports(struct sn_worker *worker)
{
    int32_t status = SENNIT_OK;
    for (size_t i = 0; status >= 0 && i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_context_transport *entry = &worker->context->transports[i];
        if (entry->allowed || (entry->works && entry->transport->listeners))
            status = open_port(worker, i);
    }
    for (size_t i = SN_TRANSPORT_COUNT, count = 0; i-- > 0;) {
        if (worker->ports[i])
            worker->polled[count++] = worker->ports[i];
    }
    return status;
}

static void adopt_port(struct sn_host *host, struct sn_port *port)
{
    struct sn_worker *worker = SN_CONTAINER(host, struct sn_worker, host);
    size_t count = 0;
    while (worker->polled[count])
        count++;
    assert(count + 1 < SN_COUNT(worker->polled));
    worker->polled[count] = port;
}

/* musl's usual stack of 128 KiB is too small for a program's callbacks. */
static int create_thread(struct sn_worker *worker)
{
    pthread_attr_t attributes;
    size_t stack_size;
    pthread_attr_init(&attributes);
    if (pthread_attr_getstacksize(&attributes, &stack_size) == 0 && stack_size < SN_MIB)
        pthread_attr_setstacksize(&attributes, SN_MIB);
    int error = pthread_create(&worker->threads.own, &attributes, sn_worker_run, worker);
    pthread_attr_destroy(&attributes);
    return error;
}

/* The thread blocks every signal, so that the program's handlers run only in its own threads. */
static int32_t start_thread(struct sn_worker *worker)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /*
     * The thread begins like a call that has let go of the lock, so destroying the worker waits for
     * it.
     */
    worker->threads.absent_calls = 1;
    worker->threads.has_own = true;
    int error = create_thread(worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        return SENNIT_OK;
    worker->threads.absent_calls = 0;
    worker->threads.has_own = false;
    errno = error;
    return sn_fail_errno("Cannot start the worker's thread");
}

static void init_lists(struct sn_worker *worker, uint64_t seed)
{
    struct sn_list *lists[] = {&worker->queues.open,       &worker->queues.released,
                               &worker->queues.counters,   &worker->endpoints.ready,
                               &worker->endpoints.ended,   &worker->endpoints.all,
                               &worker->connect.inbound,   &worker->connect.listeners,
                               &worker->host.closed_links, &worker->sleepers.watchers};
    for (size_t i = 0; i < SN_COUNT(lists); i++)
        sn_list_init(lists[i]);
    sn_multimap_init(&worker->endpoints.by_address, seed);
    sn_multimap_init(&worker->connect.by_ticket, seed);
    /* Peers see request ids, so those must not give the hash seed away. */
    sn_ids_init(&worker->requests, SN_REQUEST_SIZE, sn_keyed_hash(&seed, sizeof seed, "ids", 3));
}

/* After this, which cannot fail, the worker can be destroyed. */
static void init(struct sn_worker *worker, struct sn_context *context,
                 const sennit_worker_options *options, uint64_t seed)
{
    context->references++;
    worker->context = context;
    worker->mode = options->mode;
    worker->flags = options->flags;
    worker->sleepers = (struct sn_sleepers){.kick.fd = -1, .notify_fd = -1, .outer_fd = -1};
    worker->host = (struct sn_host){.identity = worker->address.identity,
                                    .seed = seed,
                                    .address_mask = context->regions.address_mask,
                                    .settings = &context->settings,
                                    .devices = &context->devices,
                                    .log = &context->log,
                                    .credentials = context->credentials,
                                    .accepted = sn_accept_link,
                                    .unseal_early = sn_early_unseal,
                                    .crowded = sn_inbound_drop_slow,
                                    .adopt_port = adopt_port};
    pthread_cond_init(&worker->threads.call_ended, NULL);
    set_name(worker, options->name);
    init_lists(worker, seed);
    sn_early_init(worker);
    sn_flow_init(worker);
    sn_messages_init(worker, options);
    sn_rma_init(worker);
    sn_staging_init(worker);
    if (context->credentials)
        sn_workers_linger_before_tls_ends();
}

static int32_t open_all(struct sn_worker *worker)
{
    int32_t status = sn_reactor_open(&worker->host.reactor);
    if (status < 0 || (status = sn_sleepers_open(worker)) < 0 ||
        (status = open_ports(worker)) < 0 ||
        (status = sn_queue_create(worker, &worker->queues.own)) < 0)
        return status;
    if (!sn_object_prepare(&worker->object, worker->gate))
        return sn_fail_memory();
    sn_object_publish(&worker->object, worker->gate, SN_HANDLE_WORKER);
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
    worker->gate = gate;
    init(worker, context, options, drawn.seed);
    if ((status = open_all(worker)) >= 0) {
        *handle = (sennit_worker *)worker->object.handle;
        return SENNIT_OK;
    }
    if (gate->shared)
        pthread_mutex_lock(&gate->lock);
    sn_worker_destroy(worker);
    return status;
}

static void free_queues(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->queues.open) {
        struct sn_queue *queue = SN_CONTAINER(node, struct sn_queue, member);
        sn_slot_invalidate(queue->object.slot);
        sn_queue_free(queue);
    }
    SN_LIST_EACH (node, &worker->queues.released)
        sn_queue_free(SN_CONTAINER(node, struct sn_queue, member));
    SN_LIST_EACH (node, &worker->queues.counters) {
        struct sn_counter *counter = SN_CONTAINER(node, struct sn_counter, member);
        sn_slot_invalidate(counter->object.slot);
        sn_counter_free(counter);
    }
}

/*
 * It runs with the mailbox held, so that no release can come between. Releases that were pending
 * need no work, since everything is freed.
 */
static void drop_objects(struct sn_worker *worker)
{
    worker->gate->released = NULL;
    worker->gate->has_mail = false;
    SN_LIST_EACH (node, &worker->connect.listeners) {
        struct sn_listener *listener = SN_CONTAINER(node, struct sn_listener, member);
        sn_slot_invalidate(listener->object.slot);
        sn_listener_free(listener);
    }
    for (uint32_t index = 0; index < worker->requests.count; index++) {
        struct sn_request *request = sn_ids_in_use(&worker->requests, index);
        if (request)
            request->ops->abort(request, SENNIT_ERR_CANCELLED);
    }
    sn_rma_drop_keys(worker);
    sn_messages_free(worker);
    SN_LIST_EACH (node, &worker->endpoints.all) {
        struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        sn_slot_invalidate(ep->object.slot);
        sn_endpoint_free(ep);
    }
    free_queues(worker);
    sn_staging_free(worker);
    sn_tokens_free(worker);
    sn_ids_free(&worker->requests);
    for (size_t i = 0; i < SN_DETAILS_KEPT; i++)
        free(worker->details.texts[i]);
}

static void close_ports(struct sn_worker *worker)
{
    sn_host_free_closed_links(&worker->host);
    for (struct sn_port *const *port = worker->polled; *port; port++) {
        sn_port_set_busy(*port, false);
        (*port)->transport->close(*port);
    }
    free(worker->host.own_devices.at);
    for (size_t i = 0; i < SN_TRANSPORT_COUNT; i++)
        free(worker->why_closed[i]);
    sn_sleepers_close(worker);
    sn_reactor_close(&worker->host.reactor);
}

int32_t sn_worker_destroy(struct sn_worker *worker)
{
    struct sn_gate *gate = worker->gate;
    bool shared = gate->shared;
    if (worker->object.slot) {
        sn_object_withdraw(&worker->object, gate);
        sn_object_finish(&worker->object, gate);
    }
    sn_worker_evict(worker);
    int32_t status = sn_worker_linger(worker);
    char cause[SN_ERROR_TEXT_SIZE];
    (void)snprintf(cause, sizeof cause, "%s", sn_cause());

    sn_latch_lock(&gate->mailbox);
    drop_objects(worker);
    sn_gate_free_spare_slots(gate);
    gate->owner = NULL;
    gate->kick_fd = -1;
    if (shared)
        pthread_mutex_unlock(&gate->lock);
    sn_gate_unreference_and_unlock(gate);

    sn_early_free(worker);
    close_ports(worker);
    sn_multimap_free(&worker->endpoints.by_address);
    sn_multimap_free(&worker->connect.by_ticket);
    pthread_cond_destroy(&worker->threads.call_ended);
    sn_context_unreference(worker->context);
    free(worker);
    return status < 0 ? SN_FAIL(status, "%s", cause) : SENNIT_OK;
}
