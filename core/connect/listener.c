/* Opens a worker to others: the ports of its address, and its listeners. */
#include "connect/internal.h"

#include <stdlib.h>

/* Lets peers in, and gives their routes: for the clients of a listener, or with NULL for anyone. */
static int32_t advertise(struct sn_worker *worker, const struct sn_listening *listening,
                         struct sn_routes *routes)
{
    const char *only = listening && !listening->everywhere ? listening->host : NULL;
    int32_t status = SENNIT_OK;
    routes->count = 0;
    for (size_t i = 0; status >= 0 && i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_context_transport *entry = &worker->context->transports[i];
        if (entry->allowed && worker->ports[i] && !(listening && entry->transport->listeners))
            status = entry->transport->advertise(worker->ports[i], only, routes);
    }
    /* These come last, since they are the first to leave out where room is short. */
    for (size_t i = 0; status >= 0 && !only && i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_context_transport *entry = &worker->context->transports[i];
        if (entry->allowed && worker->ports[i] && entry->transport->port_list)
            entry->transport->port_list->advertise(worker->ports[i], routes);
    }
    return status;
}

/* An address that is open stays good, even if a new interface cannot be added to it. */
int32_t sn_connect_open_address(struct sn_worker *worker)
{
    struct sn_routes routes;
    int32_t status = advertise(worker, NULL, &routes);
    if (status >= 0)
        worker->address.routes = routes;
    else if (worker->connect.address_is_open)
        sn_log(worker->host.log, SENNIT_LOG_WARNING, "The address keeps its old routes. %s",
               sn_cause());
    worker->connect.address_is_open |= status >= 0;
    return worker->connect.address_is_open ? SENNIT_OK : status;
}

int sn_listener_port(const struct sn_worker *worker)
{
    for (int i = 0; i < SN_TRANSPORT_COUNT; i++) {
        if (worker->ports[i] && worker->ports[i]->transport->listeners)
            return i;
    }
    return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "Listeners need TCP, which does not work on this host.");
}

static int32_t start(struct sn_listener *listener, const struct sn_routes *where, uint16_t number)
{
    struct sn_worker *worker = listener->worker;
    int place = sn_listener_port(worker);
    if (place < 0)
        return place;
    if (sn_connect_needs_listener(worker) && !worker->host.credentials->has_certificate)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "A listener with TLS needs a certificate: set tls_certificate.");
    struct sn_port *port = worker->ports[place];
    listener->ops = port->transport->listeners;
    if (!sn_ending_reserve(&listener->ending))
        return sn_fail_memory();
    int32_t status = listener->ops->listen(port, where, number, listener, &listener->listening);
    if (status >= 0 &&
        (status = advertise(worker, listener->listening, &listener->other_routes)) < 0)
        listener->ops->close(listener->listening);
    if (status < 0)
        sn_ending_unreserve(&listener->ending);
    return status;
}

int32_t sn_listener_create(struct sn_worker *worker, const struct sn_routes *where, uint16_t port,
                           const struct sn_ending *ending, struct sn_listener **result)
{
    struct sn_gate *gate = worker->gate;
    struct sn_listener *listener = calloc(1, sizeof *listener);
    if (!listener || !sn_object_prepare(&listener->object, gate)) {
        free(listener);
        return sn_fail_memory();
    }
    listener->worker = worker;
    listener->ending = *ending;
    int32_t status = start(listener, where, port);
    if (status < 0) {
        sn_object_finish(&listener->object, gate);
        free(listener);
        return status;
    }
    sn_list_append(&worker->connect.listeners, &listener->member);
    sn_object_publish(&listener->object, gate, SN_HANDLE_LISTENER);
    *result = listener;
    return SENNIT_OK;
}

void sn_listener_free(struct sn_listener *listener)
{
    sn_inbound_drop_all(listener->worker, listener);
    listener->ops->close(listener->listening);
    sn_ending_unreserve(&listener->ending);
    sn_list_remove(&listener->member);
    sn_object_finish(&listener->object, listener->worker->gate);
    free(listener);
}
