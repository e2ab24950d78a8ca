/* The calls on workers and their bindings. */
#include "operation.h"

#include "connect/connect.h"
#include "worker/report.h"
#include "worker/shutdown.h"
#include "worker/worker.h"

static int32_t read_options(sennit_worker_options *options, const sennit_worker_options *given)
{
    int32_t status = sn_read_options(options, sizeof *options, given);
    if (status < 0 ||
        (status = sn_check_flags(options->flags, SENNIT_WORKER_REPORT_INBOUND |
                                                     SENNIT_WORKER_HOLD_NOTIFICATIONS |
                                                     SENNIT_WORKER_KEEP_MATCHES)) < 0)
        return status;
    if (options->mode > SENNIT_MODE_THREADED)
        return SN_FAIL(SENNIT_ERR_INVALID, "%u is not a worker mode.", options->mode);
    if (options->alignment > 4096 || (options->alignment & (options->alignment - 1)))
        return SN_FAIL(SENNIT_ERR_INVALID, "The alignment %u is not a power of two up to 4096.",
                       options->alignment);
    if (options->name && strnlen(options->name, SN_NAME_SIZE) == SN_NAME_SIZE)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE, "A worker's name has at most %u bytes.",
                       SN_NAME_SIZE - 1);
    return SENNIT_OK;
}

int32_t sennit_worker_create(sennit_context *handle, const sennit_worker_options *given,
                             sennit_worker **worker)
{
    sennit_worker_options options;
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    context->references++;
    sn_leave_gate(context->gate, SENNIT_OK);
    int32_t status = sn_require(worker, "worker");
    if (status >= 0 && (status = read_options(&options, given)) >= 0)
        status = sn_worker_create(context, &options, worker);
    sn_context_unreference(context);
    return sn_result(status);
}

int32_t sennit_worker_destroy(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    if (sn_worker_in_own_callback(worker))
        return sn_leave(handle, worker,
                        SN_FAIL(SENNIT_ERR_INVALID, "A callback may not destroy its worker."));
    return sn_result(sn_worker_destroy(worker));
}

int32_t sennit_worker_close(sennit_worker *handle, int64_t timeout_ns,
                            const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_posting posting;
    if (!worker)
        return sn_bad_handle();
    int32_t status =
        sn_posting_begin(&posting, worker, SENNIT_KIND_CLOSE, options, SN_TAKES_LEVEL, token);
    if (status >= 0 && posting.op.level == SENNIT_LEVEL_MATCHED)
        status = SN_FAIL(SENNIT_ERR_INVALID, "A close has nothing to match.");
    if (status >= 0)
        status = sn_worker_close(worker, timeout_ns, &posting.op);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_worker_abort(sennit_worker *handle)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    sn_worker_abort(worker);
    return sn_leave(handle, worker, SENNIT_OK);
}

int32_t sennit_worker_set_lock(sennit_worker *handle, void *mutex)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    if (worker->gate->shared)
        return sn_leave(handle, worker,
                        SN_FAIL(SENNIT_ERR_INVALID, "A shared worker has a lock of its own."));
    worker->gate->owners_lock = mutex;
    return sn_leave(handle, worker, SENNIT_OK);
}

int32_t sennit_worker_query(sennit_worker *handle, sennit_worker_info *info)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    sennit_worker_info known = {.mode = worker->mode,
                                .identity = worker->address.identity,
                                .queue = (sennit_queue *)worker->queues.own->object.handle,
                                .descriptor = sn_worker_descriptor(worker),
                                .alignment = worker->messages.alignment,
                                .max_am_header = SN_MAX_AM_HEADER,
                                .max_inject = SN_MAX_INJECT,
                                .max_private_data = SN_MAX_PRIVATE_DATA,
                                .max_eager = (uint32_t)sn_worker_max_eager(worker)};
    memcpy(known.name, worker->address.name, sizeof known.name);
    return sn_leave(handle, worker, sn_write_info(info, &known, sizeof known));
}

int32_t sennit_worker_address(sennit_worker *handle, uint32_t form, void *blob, uint32_t capacity)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    uint8_t packed[SN_ADDRESS_MOST];
    if (!worker)
        return sn_bad_handle();
    int32_t result = form > SENNIT_ADDRESS_COMPACT
                         ? SN_FAIL(SENNIT_ERR_INVALID, "%u is not a form of address.", form)
                     : blob && worker->connect.address_is_measured
                         ? SENNIT_OK
                         : sn_connect_open_address(worker);
    worker->connect.address_is_measured = result >= 0 && !blob;
    if (result >= 0)
        result =
            sn_write_blob(blob, capacity, packed, sn_address_pack(&worker->address, form, packed));
    return sn_leave(handle, worker, result);
}

int32_t sennit_address_identity(const void *blob, uint32_t length, uint64_t *identity)
{
    struct sn_address address;
    int32_t status = sn_require(blob, "address");
    if (status >= 0 && (status = sn_require(identity, "identity")) >= 0 &&
        (status = sn_address_parse(&address, blob, length)) >= 0)
        *identity = address.identity;
    return sn_result(status);
}

int32_t sennit_worker_find(sennit_worker *handle, uint64_t token, uint64_t *operation)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    int32_t result = sn_require(operation, "operation");
    if (result >= 0)
        result = (*operation = sn_request_id_of(worker, token)) != 0;
    return sn_leave(handle, worker, result);
}

int32_t sennit_worker_cancel(sennit_worker *handle, uint64_t operation)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker, sn_request_cancel(worker, operation));
}

int32_t sennit_worker_explain(sennit_worker *handle, int32_t status, uint32_t detail, char *text,
                              uint32_t capacity)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if (!worker)
        return sn_bad_handle();
    return sn_leave(handle, worker,
                    sn_status_name(status)
                        ? sn_write_text(text, capacity, sn_worker_explain(worker, status, detail))
                        : SN_FAIL(SENNIT_ERR_INVALID, "%d is not a status.", status));
}

int32_t sennit_worker_stats(sennit_worker *handle, sennit_stats *stats)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    sennit_stats known = {0};
    if (!worker)
        return sn_bad_handle();
    sn_worker_stats(worker, &known);
    for (size_t i = 0; i < SN_TRANSPORT_COUNT; i++) {
        const struct sn_port *port = worker->ports[i];
        if (port && port->transport->add_stats)
            port->transport->add_stats(port, &known);
    }
    return sn_leave(handle, worker, sn_write_info(stats, &known, sizeof known));
}

int32_t sennit_worker_drop_leftovers(sennit_worker *handle, sennit_endpoint *from)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_endpoint *ep = NULL;
    if (!worker)
        return sn_bad_handle();
    int32_t result = sn_find_sibling(worker, from, SN_HANDLE_ENDPOINT, &ep);
    if (result >= 0 && ep && !ep->ended)
        result =
            SN_FAIL(SENNIT_ERR_INVALID, "The endpoint has not ended: close or abort it first.");
    if (result >= 0)
        result = (int32_t)sn_min(sn_leftovers_drop(worker, ep), INT32_MAX);
    return sn_leave(handle, worker, result);
}

static int32_t read_binding(struct sn_worker *worker, uint32_t kind,
                            const sennit_binding_options *given, struct sn_binding *binding)
{
    sennit_binding_options options;
    struct sn_ending ending = {.kind = (uint16_t)kind};
    int32_t status = sn_read_options(&options, sizeof options, given);
    if (status < 0 ||
        (status = sn_check_flags(options.flags, SENNIT_OP_COUNTER_ONLY | SENNIT_OP_DISCARD)) < 0 ||
        (status = sn_find_sibling(worker, options.queue, SN_HANDLE_QUEUE, &ending.queue)) < 0 ||
        (status = sn_find_sibling(worker, options.counter, SN_HANDLE_COUNTER, &ending.counter)) < 0)
        return status;
    if (options.flags & SENNIT_OP_DISCARD) {
        *binding = (struct sn_binding){.ending = {.flags = SENNIT_OP_DISCARD, .kind = ending.kind}};
        if (options.queue || options.callback || options.counter ||
            options.flags != SENNIT_OP_DISCARD)
            return SN_FAIL(SENNIT_ERR_INVALID, "A binding that discards has nothing else.");
        return SENNIT_OK;
    }
    if ((options.queue != NULL) + (options.callback != NULL) + (options.flags != 0) > 1)
        return SN_FAIL(SENNIT_ERR_INVALID, "A binding has a queue, a callback or only a counter.");
    if (options.flags != 0 && (!options.counter || kind != SENNIT_KIND_NOTIFICATION))
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "Only notifications, with a counter, can be counter-only.");
    if (!options.queue && !options.callback && options.flags == 0)
        ending.queue = worker->queues.own;
    ending.token = options.token;
    *binding = (struct sn_binding){ending, options.callback, options.argument};
    return SENNIT_OK;
}

static int32_t rebind(sennit_worker *handle, uint32_t kind, uint32_t id, bool bind,
                      const sennit_binding_options *options)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_binding binding;
    if (!worker)
        return sn_bad_handle();
    int32_t status = SENNIT_OK;
    if (kind != SENNIT_KIND_AM && kind != SENNIT_KIND_NOTIFICATION)
        status = SN_FAIL(SENNIT_ERR_INVALID, "Only active messages and notifications are bound.");
    else if (id > UINT16_MAX)
        status = SN_FAIL(SENNIT_ERR_INVALID, "The id %u is past 65535.", id);
    else if (bind)
        status = read_binding(worker, kind, options, &binding);
    if (status >= 0) {
        sn_lines_open_gates(worker);
        status = sn_binding_set(worker, kind, (uint16_t)id, bind ? &binding : NULL);
    }
    if (status >= 0)
        sn_worker_await_callback(worker);
    return sn_leave(handle, worker, status);
}

int32_t sennit_worker_bind(sennit_worker *worker, uint32_t kind, uint32_t id,
                           const sennit_binding_options *options)
{
    return rebind(worker, kind, id, true, options);
}

int32_t sennit_worker_unbind(sennit_worker *worker, uint32_t kind, uint32_t id)
{
    return rebind(worker, kind, id, false, NULL);
}
