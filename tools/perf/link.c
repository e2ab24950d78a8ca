/* SPDX-License-Identifier: MIT */

#include "link.h"

#include <string.h>
#include <strings.h>

static sennit_op_options control_options(const struct link *link)
{
    return (sennit_op_options){.size = sizeof(sennit_op_options), .queue = link->control};
}

static sennit_completion await_event(sennit_queue *queue)
{
    sennit_completion event;
    int32_t result;
    do
        result = sennit_queue_wait(queue, &event, sizeof event, 1, SENNIT_FOREVER);
    while (result == SENNIT_ERR_INTERRUPTED);
    must(result, "wait for the other side");
    return event;
}

static sennit_completion await_control(struct link *link)
{
    sennit_completion done;
    if (link->sleeps)
        return await_event(link->control);
    while (!link_poll(link, link->control, &done, sizeof done, 1))
        continue;
    return done;
}

static sennit_completion await_success(struct link *link)
{
    sennit_completion done = await_control(link);
    if (done.status < 0)
        link_fail(link, done.status, done.detail);
    return done;
}

void link_fail(struct link *link, int32_t status, uint32_t detail)
{
    char cause[1024];
    sennit_last_error(cause, sizeof cause);

    /* An endpoint that has ended knows best why. */
    sennit_endpoint_info info = {.size = sizeof info};
    if (sennit_endpoint_query(link->partner, &info) == SENNIT_OK &&
        info.state == SENNIT_STATE_ENDED) {
        sennit_worker_explain(link->worker, info.status, info.detail, cause, sizeof cause);
        fail("%s the %s: %s", link->transport[0] ? "lost" : "cannot reach",
             link->is_client ? "server" : "client", cause);
    }
    if (status < 0)
        sennit_worker_explain(link->worker, status, detail, cause, sizeof cause);
    fail("an operation failed: %s", cause);
}

bool is_rdma(const char *transport)
{
    return strcasecmp(transport, "rc") == 0 || strcasecmp(transport, "ud") == 0 ||
           strcasecmp(transport, "dc") == 0;
}

bool uses_interfaces(const char *transport)
{
    return strcmp(transport, "tcp") == 0 || strcmp(transport, "udp") == 0;
}

/* The loopback has no RDMA port, and an RDMA transport alone opens no socket. */
void link_open(struct link *link, const char *transports, bool loopback_only)
{
    sennit_setting settings[2];
    uint32_t count = 0;
    if (transports)
        settings[count++] = (sennit_setting){"transports", transports};
    if (loopback_only && !(transports && is_rdma(transports)))
        settings[count++] = (sennit_setting){"interfaces", "lo"};
    link_open_with(link, settings, count);
}

void link_open_with(struct link *link, const sennit_setting *settings, uint32_t count)
{
    sennit_context_options options = {
        .size = sizeof options, .settings = settings, .setting_count = count};
    must(sennit_context_create(&options, &link->context), "create a context");

    sennit_worker_options worker_options = {.size = sizeof worker_options};
    if (!link->is_client)
        worker_options.flags = SENNIT_WORKER_REPORT_INBOUND;
    must(sennit_worker_create(link->context, &worker_options, &link->worker), "create a worker");

    sennit_worker_info info = {.size = sizeof info};
    must(sennit_worker_query(link->worker, &info), "query the worker");
    link->data = info.queue;
    must(sennit_queue_create(link->worker, &link->control), "create a queue");
    must(sennit_worker_bind(link->worker, SENNIT_KIND_AM, DATA_AM_ID, NULL), "bind an id");
}

void link_destroy(struct link *link)
{
    must(sennit_worker_destroy(link->worker), "destroy the worker");
    must(sennit_context_release(link->context), "release the context");
}

static void await_connection(struct link *link)
{
    sennit_op_options options = control_options(link);
    link_posted(link, sennit_endpoint_check(link->partner, &options, 0));
    await_success(link);

    sennit_endpoint_info info = {.size = sizeof info};
    must(sennit_endpoint_query(link->partner, &info), "query the endpoint");
    memcpy(link->transport, info.transport, sizeof link->transport);
}

void link_connect(struct link *link, const void *address, uint32_t length)
{
    must(sennit_endpoint_connect(link->worker, address, length, NULL, &link->partner), "connect");
    await_connection(link);
}

void link_dial(struct link *link, const char *host, uint32_t port)
{
    must(sennit_endpoint_dial(link->worker, host, port, NULL, &link->partner), "reach the server");
    await_connection(link);
}

void link_await_client(struct link *link)
{
    link->partner = await_event(link->data).source;
    must(sennit_endpoint_retain(link->partner), "keep the client");
    await_connection(link);
}

void link_accept(struct link *link, sennit_queue *requests)
{
    must(sennit_listener_accept(await_event(requests).message, NULL, &link->partner), "accept");
    await_connection(link);
}

void link_close(struct link *link)
{
    sennit_op_options options = control_options(link);
    link_posted(link, sennit_endpoint_close(link->partner, 0, &options, 0));
    await_success(link);
}

static int32_t post_send(struct link *link, const void *data, uint64_t size)
{
    sennit_op_options options = control_options(link);
    return sennit_tag_send(link->partner, CONTROL_TAG, data, size, &options, 0);
}

/* It names the partner, so that the partner's death ends it. */
static int32_t post_receive(struct link *link, void *buffer, uint64_t capacity)
{
    sennit_op_options options = control_options(link);
    return sennit_tag_recv(link->worker, link->partner, CONTROL_TAG, UINT64_MAX, buffer, capacity,
                           &options, 0);
}

void link_send(struct link *link, const void *data, uint64_t size)
{
    link_posted(link, post_send(link, data, size));
    await_success(link);
}

int64_t link_receive(struct link *link, void *buffer, uint64_t capacity)
{
    int32_t result = post_receive(link, buffer, capacity);
    if (result == SENNIT_ERR_CLOSED)
        return -1;
    link_posted(link, result);

    sennit_completion done = await_control(link);
    if (done.status == SENNIT_ERR_CLOSED)
        return -1;
    if (done.status < 0)
        link_fail(link, done.status, done.detail);
    return (int64_t)done.size;
}

uint64_t link_exchange(struct link *link, const void *data, uint64_t size, void *buffer,
                       uint64_t capacity)
{
    link_posted(link, post_receive(link, buffer, capacity));
    link_posted(link, post_send(link, data, size));
    sennit_completion first = await_success(link);
    sennit_completion second = await_success(link);
    return first.kind == SENNIT_KIND_TAG_RECV ? first.size : second.size;
}

void link_barrier(struct link *link)
{
    link_exchange(link, NULL, 0, NULL, 0);
}
