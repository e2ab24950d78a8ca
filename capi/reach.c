/* The call that tries a peer's routes. It has a worker of its own, which no caller sees. */
#include "call.h"

#include "connect/connect.h"
#include "resolve.h"
#include "worker/worker.h"

#include <stdlib.h>

struct question {
    const void *address;
    const char *host;
    uint32_t length, port;
    int64_t timeout;
};

static int32_t find_target(struct sn_worker *worker, const struct question *question,
                           struct sn_address *target)
{
    *target = (struct sn_address){0};
    if (question->host)
        return sn_resolve_target(worker, question->host, question->port, &target->routes);
    if (sn_connect_needs_listener(worker))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A certificate is checked against a host name, and an address has none.");
    return sn_address_parse(target, question->address, question->length);
}

static int32_t has_ended(struct sn_worker *worker, void *reach)
{
    (void)worker;
    return ((const struct sn_reach *)reach)->open_count == 0;
}

static int32_t try_all(struct sn_context *context, const struct question *question,
                       struct sn_reach *reach)
{
    const sennit_worker_options options = {.mode = SENNIT_MODE_SINGLE};
    struct sn_address target;
    sennit_worker *handle;
    int32_t status = sn_worker_create(context, &options, &handle);
    if (status < 0)
        return status;
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    if ((status = find_target(worker, question, &target)) >= 0) {
        sn_reach_start(reach, worker, &target, question->host);
        status = sn_worker_wait(worker, question->timeout, has_ended, reach);
        sn_reach_stop(reach);
    }
    sn_worker_destroy(worker);
    return status == SENNIT_ERR_TIMED_OUT ? SENNIT_OK : status;
}

static int32_t answer(struct sn_context *context, const struct question *question, char *out,
                      uint32_t stride, uint32_t capacity)
{
    if (!question->address == !question->host)
        return SN_FAIL(SENNIT_ERR_INVALID, "Give either an address or a host.");
    if (!out || stride == 0 || stride % 8 != 0)
        return SN_FAIL(SENNIT_ERR_INVALID, "`routes` is NULL, or its stride is impossible.");
    struct sn_reach *reach = calloc(1, sizeof *reach);
    if (!reach)
        return sn_fail_memory();
    int32_t status = try_all(context, question, reach);
    for (uint32_t i = 0; status >= 0 && i < sn_min(reach->count, capacity); i++, out += stride) {
        memset(out, 0, stride);
        memcpy(out, &reach->attempts[i].info, sn_min(stride, sizeof(sennit_route_result)));
    }
    status = status < 0 ? status : (int32_t)reach->count;
    free(reach);
    return status;
}

int32_t sennit_context_reach(sennit_context *handle, const void *address, uint32_t length,
                             const char *host, uint32_t port, int64_t timeout_ns,
                             sennit_route_result *routes, uint32_t stride, uint32_t capacity)
{
    const struct question question = {address, host, length, port, timeout_ns};
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    context->references++;
    sn_leave_gate(context->gate, SENNIT_OK);
    int32_t result = answer(context, &question, (char *)routes, stride, capacity);
    sn_context_unreference(context);
    return sn_result(result);
}
