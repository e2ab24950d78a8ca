/*
 * Usage: burst shm|tcp
 *
 * Buffers that are kept from one burst to the next must go when the endpoint ends: two workers that
 * have exchanged large messages then have the heap that they had after small ones. It does not
 * apply to the pooled transports, whose bounded pools of packets last as long as the worker.
 */
#include "host.h"
#include "verdict.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    MESSAGES = 16,
    LARGEST = 4 << 20,
    /* Less than any buffer that is worth keeping. */
    HEAP_SLACK = 16 * 1024
};

static sennit_worker *sender, *receiver;

static sennit_worker *open_worker(const char *transport)
{
    const sennit_setting settings[] = {
        {"transports", transport}, {"interfaces", "lo"}, {"tcp_buffer_size", "32k"}};
    const sennit_context_options options = {.size = sizeof options,
                                            .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                            .settings = settings,
                                            .setting_count = sizeof settings / sizeof *settings};
    sennit_context *context;
    sennit_worker *worker;
    HOLDS(sennit_context_create(&options, &context) == SENNIT_OK);
    HOLDS(sennit_worker_create(context, NULL, &worker) == SENNIT_OK);
    HOLDS(sennit_context_release(context) == SENNIT_OK);
    return worker;
}

/* Returns how many operations ended. */
static int progress(sennit_worker *worker)
{
    sennit_worker_info info = {.size = sizeof info};
    sennit_completion entry;
    int ended = 0;
    HOLDS(sennit_worker_progress(worker) >= 0 && sennit_worker_query(worker, &info) == SENNIT_OK);
    while (sennit_queue_poll(info.queue, &entry, sizeof entry, 1) == 1) {
        HOLDS(entry.token == 0 || entry.status == SENNIT_OK);
        ended += entry.token != 0;
    }
    return ended;
}

static void await_operations(int count)
{
    while (count > 0)
        count -= progress(sender) + progress(receiver);
}

static uint64_t count_endpoints(sennit_worker *worker)
{
    sennit_stats stats = {.size = sizeof stats};
    progress(worker);
    HOLDS(sennit_worker_stats(worker, &stats) == SENNIT_OK);
    return stats.endpoints;
}

/* The messages halve in size, so that they go by every protocol. */
static uint64_t heap_after_burst(uint64_t largest)
{
    static char sent[LARGEST], received[LARGEST];
    sennit_endpoint *endpoint;
    char address[2048];
    int32_t length = sennit_worker_address(receiver, SENNIT_ADDRESS_FULL, address, sizeof address);
    HOLDS(length > 0);
    HOLDS(sennit_endpoint_connect(sender, address, (uint32_t)length, NULL, &endpoint) >= 0);
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        HOLDS(sennit_tag_send(endpoint, tag, sent, largest >> tag, NULL, 1) >= 0);
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        HOLDS(sennit_tag_recv(receiver, NULL, tag, UINT64_MAX, received, LARGEST, NULL, 1) >= 0);
    await_operations(2 * MESSAGES);
    HOLDS(sennit_endpoint_close(endpoint, SENNIT_FOREVER, NULL, 1) >= 0);
    await_operations(1);
    HOLDS(sennit_endpoint_release(endpoint) == SENNIT_OK);
    while (count_endpoints(sender) + count_endpoints(receiver) > 0) {
    }
    return heap_in_use();
}

int main(int count, char **arguments)
{
    if (count != 2) {
        fputs("Usage: burst shm|tcp\n", stderr);
        return 2;
    }
    alarm(60);
    sender = open_worker(arguments[1]);
    receiver = open_worker(arguments[1]);
    uint64_t small = heap_after_burst(8), large = heap_after_burst(LARGEST);
    EXPECT(large <= small + HEAP_SLACK, "The heap has grown from %" PRIu64 " to %" PRIu64 " bytes.",
           small, large);
    HOLDS(sennit_worker_destroy(sender) == SENNIT_OK);
    HOLDS(sennit_worker_destroy(receiver) == SENNIT_OK);
    return 0;
}
