/* SPDX-License-Identifier: MIT */

/* The connection between the two sides of a test, and the talk that keeps them in step. */

#ifndef PERF_LINK_H
#define PERF_LINK_H

#include "../common/tool.h"

#include <sched.h>
#include <stdbool.h>

enum {
    DATA_TAG = 1,
    CONTROL_TAG = 2,
    DATA_AM_ID = 1,
    /* The prefix of a completion that holds its token, status and kind. */
    SHORT_STRIDE = offsetof(sennit_completion, size),
    /* The prefix that also holds its data and its message. */
    MESSAGE_STRIDE = offsetof(sennit_completion, header),
    POLLS_BEFORE_YIELD = 4096
};

struct link {
    sennit_context *context;
    sennit_worker *worker;
    sennit_endpoint *partner;
    /* The worker's own queue, for what is measured, and another for the talk around it. */
    sennit_queue *data;
    sennit_queue *control;
    /* The client leads and keeps time. Over `self` one process is both. */
    bool is_client;
    bool is_server;
    /* The talk sleeps while it waits, since other processes do the work. */
    bool sleeps;
    uint32_t idle_polls;
    char transport[16];
};

/* The kinds of transport: on RDMA ports, and on network interfaces. */
bool is_rdma(const char *transport);
bool uses_interfaces(const char *transport);

/* `transports` is the setting's value, or NULL to leave it alone. */
void link_open(struct link *link, const char *transports, bool loopback_only);
void link_open_with(struct link *link, const sennit_setting *settings, uint32_t count);
void link_destroy(struct link *link);

/* The client's ways to its server. Each returns once connected. */
void link_connect(struct link *link, const void *address, uint32_t length);
void link_dial(struct link *link, const char *host, uint32_t port);

/* The server's: waits for a client that connects by address, or for a listener's request. */
void link_await_client(struct link *link);
void link_accept(struct link *link, sennit_queue *requests);

/* The client's goodbye. */
void link_close(struct link *link);

void link_send(struct link *link, const void *data, uint64_t size);

/* Returns the size of the partner's next message, or -1 if it has said goodbye. */
int64_t link_receive(struct link *link, void *buffer, uint64_t capacity);

/* Sends one message and receives the partner's, whose size is returned. */
uint64_t link_exchange(struct link *link, const void *data, uint64_t size, void *buffer,
                       uint64_t capacity);

/* Returns once the partner has called it too. The worker progresses meanwhile. */
void link_barrier(struct link *link);

/* Fails for a completion's status, or with SENNIT_OK for the call that was just refused. */
_Noreturn void link_fail(struct link *link, int32_t status, uint32_t detail);

static inline bool link_is_alone(const struct link *link)
{
    return link->is_client && link->is_server;
}

/* Polls once. After a long silence it yields, in case the partner waits for this very CPU. */
static inline int32_t link_poll(struct link *link, sennit_queue *queue, sennit_completion *out,
                                uint32_t stride, uint32_t capacity)
{
    int32_t count = must(sennit_queue_poll(queue, out, stride, capacity), "poll");
    if (count)
        link->idle_polls = 0;
    else if (++link->idle_polls % POLLS_BEFORE_YIELD == 0)
        sched_yield();
    return count;
}

/* The record at `index` among those that a poll wrote, `stride` bytes apart. It did not fail. */
static inline const sennit_completion *link_record(struct link *link, const sennit_completion *out,
                                                   uint32_t stride, int32_t index)
{
    const sennit_completion *record = (const void *)((const char *)out + (size_t)index * stride);
    if (record->status < 0)
        link_fail(link, record->status, 0);
    return record;
}

/* Checks the result of posting an operation. */
static inline void link_posted(struct link *link, int32_t result)
{
    if (result < 0)
        link_fail(link, SENNIT_OK, 0);
}

#endif
