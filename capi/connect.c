/* The calls that make endpoints: connecting, listening, and answering requests. */
#include "call.h"

#include "connect/connect.h"
#include "message.h"
#include "resolve.h"

static int32_t check_private_data(const void *data, uint64_t size)
{
    if (size > SN_MAX_PRIVATE_DATA)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE,
                       "Private data of %" PRIu64 " bytes is past the limit, %u.", size,
                       SN_MAX_PRIVATE_DATA);
    return size > 0 ? sn_require(data, "private_data") : SENNIT_OK;
}

static int32_t check_port(uint32_t port, uint32_t least)
{
    if (port < least || port > UINT16_MAX)
        return SN_FAIL(SENNIT_ERR_INVALID, "The port %u is not from %u to 65535.", port, least);
    return SENNIT_OK;
}

static int32_t read_options(struct sn_endpoint_options *checked, struct sn_worker *worker,
                            const sennit_endpoint_options *given, uint32_t known_flags,
                            sennit_endpoint **result)
{
    sennit_endpoint_options options;
    int32_t status = sn_require(result, "endpoint");
    if (status < 0 || (status = sn_read_options(&options, sizeof options, given)) < 0 ||
        (status = sn_check_flags(options.flags, known_flags)) < 0 ||
        (status = check_private_data(options.private_data, options.private_size)) < 0)
        return status;
    if (options.timeout_ns == 0)
        options.timeout_ns = (int64_t)sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT);
    *checked = (struct sn_endpoint_options){.value = options.value,
                                            .private_data = options.private_data,
                                            .private_size = (uint32_t)options.private_size,
                                            .deadline = sn_deadline(options.timeout_ns)};
    return sn_find_sibling(worker, options.queue, SN_HANDLE_QUEUE, &checked->queue);
}

int32_t sennit_endpoint_connect(sennit_worker *handle, const void *blob, uint32_t length,
                                const sennit_endpoint_options *given, sennit_endpoint **result)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_endpoint_options options;
    struct sn_address address;
    struct sn_endpoint *ep;
    if (!worker)
        return sn_bad_handle();
    int32_t status = read_options(&options, worker, given, SENNIT_CONNECT_INTRODUCE, result);
    if (status >= 0 && options.private_size > 0 && !(given->flags & SENNIT_CONNECT_INTRODUCE))
        status =
            SN_FAIL(SENNIT_ERR_INVALID,
                    "Private data goes only through a listener, or with SENNIT_CONNECT_INTRODUCE.");
    if (status >= 0 && (status = sn_require(blob, "address")) >= 0 &&
        (status = sn_address_parse(&address, blob, length)) >= 0 &&
        (status = sn_dial_address(worker, &address, &options, &ep)) >= 0)
        *result = (sennit_endpoint *)ep->object.handle;
    return sn_leave(handle, worker, status);
}

/* Looking up a name may take seconds, so other threads get the worker meanwhile. */
static int32_t resolve(struct sn_worker *worker, const char *host, uint32_t port,
                       struct sn_routes *routes)
{
    int32_t place = sn_listener_port(worker);
    if (place < 0)
        return place;
    const struct sn_listener_ops *ops = worker->ports[place]->transport->listeners;
    routes->count = 0;
    sn_worker_step_out(worker);
    int32_t status = ops->resolve(host, (uint16_t)port, routes);
    sn_worker_step_in(worker);
    return status;
}

int32_t sn_resolve_target(struct sn_worker *worker, const char *host, uint32_t port,
                          struct sn_routes *routes)
{
    int32_t status = sn_require(host, "host");
    if (status < 0 || (status = check_port(port, 1)) < 0)
        return status;
    return resolve(worker, host, port, routes);
}

int32_t sennit_endpoint_dial(sennit_worker *handle, const char *host, uint32_t port,
                             const sennit_endpoint_options *given, sennit_endpoint **result)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_endpoint_options options;
    struct sn_routes routes;
    struct sn_endpoint *ep;
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_resolve_target(worker, host, port, &routes);
    if (status >= 0 && (status = read_options(&options, worker, given, 0, result)) >= 0 &&
        (status = sn_dial_listener(worker, host, &routes, &options, &ep)) >= 0)
        *result = (sennit_endpoint *)ep->object.handle;
    return sn_leave(handle, worker, status);
}

static int32_t create_listener(struct sn_worker *worker, const char *host, uint32_t port,
                               const sennit_listener_options *given, sennit_listener **result)
{
    struct sn_ending ending = {.kind = SENNIT_KIND_CONNECTION_REQUEST};
    sennit_listener_options options;
    struct sn_listener *listener;
    struct sn_routes routes, *where = host && *host ? &routes : NULL;
    int32_t status = sn_require(result, "listener");
    if (status < 0 || (status = check_port(port, 0)) < 0 ||
        (where && (status = resolve(worker, host, port, where)) < 0) ||
        (status = sn_read_options(&options, sizeof options, given)) < 0 ||
        (status = sn_check_flags(options.flags, SENNIT_LISTENER_GIVE_ADDRESS)) < 0 ||
        (status = sn_find_sibling(worker, options.queue, SN_HANDLE_QUEUE, &ending.queue)) < 0 ||
        ((options.flags & SENNIT_LISTENER_GIVE_ADDRESS) &&
         (status = sn_connect_open_address(worker)) < 0))
        return status;
    ending.queue = ending.queue ? ending.queue : worker->queues.own;
    ending.token = options.token;
    if ((status = sn_listener_create(worker, where, (uint16_t)port, &ending, &listener)) < 0)
        return status;
    listener->gives_address = options.flags & SENNIT_LISTENER_GIVE_ADDRESS;
    *result = (sennit_listener *)listener->object.handle;
    return status;
}

int32_t sennit_listener_create(sennit_worker *handle, const char *host, uint32_t port,
                               const sennit_listener_options *options, sennit_listener **listener)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, create_listener(worker, host, port, options, listener));
}

int32_t sennit_listener_release(sennit_listener *handle)
{
    struct sn_gate *gate;
    struct sn_listener *listener =
        sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_LISTENER, &gate);
    if (!listener)
        return sn_bad_handle();
    listener->ops->unbind(listener->listening);
    sn_gate_post_release(gate, &listener->object, true);
    sn_latch_unlock(&gate->mailbox);
    return SENNIT_OK;
}

int32_t sennit_listener_query(sennit_listener *handle, sennit_listener_info *info)
{
    struct sn_listener *listener = sn_enter(handle, SN_HANDLE_LISTENER);
    if (!listener)
        return sn_bad_handle();
    sennit_listener_info known = {.port = listener->listening->port};
    memcpy(known.host, listener->listening->host, sizeof known.host);
    return sn_leave(handle, listener->worker, sn_write_info(info, &known, sizeof known));
}

static int32_t check_request(const struct sn_message *message)
{
    if (message->envelope.kind != SENNIT_KIND_CONNECTION_REQUEST)
        return SN_FAIL(SENNIT_ERR_INVALID, "The message is not a connection request.");
    return SENNIT_OK;
}

int32_t sennit_listener_verified_name(sennit_message *handle, char *text, uint32_t capacity)
{
    struct sn_message *request = sn_enter_message(handle);
    if (!request)
        return sn_bad_handle();
    int32_t status = check_request(request);
    if (status >= 0) {
        const char *name = sn_request_verified_name(request);
        status = sn_write_text(text, capacity, name ? name : "");
    }
    return sn_return_message(handle, request, status);
}

int32_t sennit_listener_accept(sennit_message *handle, const sennit_endpoint_options *given,
                               sennit_endpoint **result)
{
    struct sn_message *request = sn_enter_message(handle);
    struct sn_endpoint_options options;
    struct sn_endpoint *ep;
    if (!request)
        return sn_bad_handle();
    struct sn_worker *worker = request->worker;
    int32_t status = check_request(request);
    if (status >= 0 && (status = read_options(&options, worker, given, 0, result)) >= 0 &&
        (status = sn_accept_request(request, &options, &ep)) >= 0)
        *result = (sennit_endpoint *)ep->object.handle;
    return sn_leave_message(handle, request, worker, status);
}

int32_t sennit_listener_reject(sennit_message *handle, const void *private_data,
                               uint32_t private_size)
{
    struct sn_message *request = sn_enter_message(handle);
    if (!request)
        return sn_bad_handle();
    struct sn_worker *worker = request->worker;
    int32_t status = check_request(request);
    if (status >= 0 && (status = check_private_data(private_data, private_size)) >= 0)
        sn_reject_request(request, private_data, private_size);
    return sn_leave_message(handle, request, worker, status);
}
