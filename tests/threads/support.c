/* SPDX-License-Identifier: MIT */

#include "support.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *transport;

void give_up(const char *what, const char *file, int line)
{
    char sentence[512];

    sennit_last_error(sentence, sizeof sentence);
    (void)fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, what, sentence);
    abort();
}

void choose_transport(int argc, char **argv)
{
    REQUIRE(argc == 2);
    transport = argv[1];
}

bool transport_is_self(void)
{
    return strcmp(transport, "self") == 0;
}

struct node node_open(uint32_t mode)
{
    const sennit_setting settings[] = {
        {"transports", transport},     {"interfaces", "lo"},     {"spin_time", "0"},
        {"keepalive_interval", "off"}, {"shm_ring_size", "64k"},
    };
    const sennit_context_options context_options = {
        .size = sizeof context_options,
        .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
        .settings = settings,
        .setting_count = sizeof settings / sizeof settings[0],
    };
    const sennit_worker_options options = {.size = sizeof options, .mode = mode};
    sennit_worker_info info = {.size = sizeof info};
    struct node node = {0};

    MUST(sennit_context_create(&context_options, &node.context));
    MUST(sennit_worker_create(node.context, &options, &node.worker));
    MUST(sennit_worker_query(node.worker, &info));
    node.queue = info.queue;
    node.descriptor = info.descriptor;
    return node;
}

/* A test may have destroyed the worker, or released the context, already. */
void node_close(struct node *node)
{
    int32_t status = sennit_worker_destroy(node->worker);

    REQUIRE(status == SENNIT_OK || status == SENNIT_ERR_BAD_HANDLE);
    status = sennit_context_release(node->context);
    REQUIRE(status == SENNIT_OK || status == SENNIT_ERR_BAD_HANDLE);
}

sennit_endpoint *connect_to(const struct node *from, const struct node *to)
{
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    sennit_endpoint *endpoint;

    MUST(sennit_worker_address(to->worker, SENNIT_ADDRESS_COMPACT, address, sizeof address));
    MUST(sennit_endpoint_connect(from->worker, address, sizeof address, NULL, &endpoint));
    return endpoint;
}

struct pair pair_open(uint32_t mode)
{
    struct pair pair = {.near = node_open(mode)};
    sennit_endpoint_info info = {.size = sizeof info};

    pair.far = transport_is_self() ? pair.near : node_open(SENNIT_MODE_THREADED);
    pair.near.endpoint = connect_to(&pair.near, &pair.far);
    ping(&pair.near);
    pair.far.endpoint =
        transport_is_self() ? pair.near.endpoint : connect_to(&pair.far, &pair.near);
    ping(&pair.near);
    MUST(sennit_endpoint_query(pair.near.endpoint, &info));
    REQUIRE(strcmp(info.transport, transport) == 0);
    return pair;
}

void pair_close(struct pair *pair)
{
    node_close(&pair->near);
    node_close(&pair->far);
}

sennit_queue *new_queue(const struct node *node)
{
    sennit_queue *queue;

    MUST(sennit_queue_create(node->worker, &queue));
    return queue;
}

sennit_counter *new_counter(const struct node *node)
{
    sennit_counter *counter;

    MUST(sennit_counter_create(node->worker, &counter));
    return counter;
}

sennit_key *key_to(sennit_region *region, sennit_endpoint *endpoint)
{
    char blob[256];
    int32_t length = sennit_region_pack_key(region, 0, blob, sizeof blob);
    sennit_key *key;

    MUST(length);
    MUST(sennit_key_unpack(endpoint, blob, (uint32_t)length, &key));
    return key;
}

void ping(const struct node *node)
{
    const sennit_op_options options = {
        .size = sizeof options, .queue = new_queue(node), .level = SENNIT_LEVEL_DELIVERED};

    MUST(sennit_endpoint_check(node->endpoint, &options, 0));
    REQUIRE(wait_entry(options.queue).status == SENNIT_OK);
    MUST(sennit_queue_release(options.queue));
}

/* A wait looks once more as it times out, so its result alone would not show a lost wake-up. */
sennit_completion wait_entry(sennit_queue *queue)
{
    const int64_t deadline = now_ns() + PATIENCE_NS;
    sennit_completion entry;

    REQUIRE(sennit_queue_wait(queue, &entry, sizeof entry, 1, PATIENCE_NS) == 1);
    REQUIRE(now_ns() < deadline);
    return entry;
}

void wait_count(sennit_counter *counter, uint64_t threshold)
{
    const int64_t deadline = now_ns() + PATIENCE_NS;

    MUST(sennit_counter_wait(counter, threshold, PATIENCE_NS));
    REQUIRE(now_ns() < deadline);
}

bool sleep_on_descriptor(const struct node *node)
{
    struct pollfd wanted = {.fd = node->descriptor, .events = POLLIN};
    const int32_t status = sennit_worker_arm(node->worker);

    if (status == SENNIT_ERR_AGAIN)
        return false;
    MUST(status);
    REQUIRE(poll(&wanted, 1, (int)(PATIENCE_NS / 1000000)) == 1);
    return true;
}

sennit_completion await_entry(const struct node *node, sennit_queue *queue, uint64_t *sleeps)
{
    const int64_t deadline = now_ns() + PATIENCE_NS;
    sennit_completion entry;

    for (;;) {
        const int32_t count = sennit_queue_poll(queue, &entry, sizeof entry, 1);

        MUST(count);
        if (count == 1)
            return entry;
        REQUIRE(now_ns() < deadline);
        if (sleep_on_descriptor(node))
            ++*sleeps;
        else
            sched_yield();
    }
}

void stagger(uint64_t turn)
{
    const int64_t end = now_ns() + (int64_t)(turn * 2654435761U % 4096);

    while (now_ns() < end)
        ;
}

static bool is_asleep(int thread_id)
{
    char path[64];
    char line[512];
    FILE *file;

    (void)snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread_id);
    file = fopen(path, "re");
    REQUIRE(file != NULL && fgets(line, sizeof line, file) != NULL);
    (void)fclose(file);
    return strstr(line, ") S ") != NULL;
}

/* One look could catch it waiting for a lock on its way in. */
void wait_until_asleep(int thread_id)
{
    for (int looks = 0; looks < 20; looks = is_asleep(thread_id) ? looks + 1 : 0)
        usleep(1000);
}

int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

pthread_t start(void *(*body)(void *), void *argument)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

void join(pthread_t thread)
{
    REQUIRE(pthread_join(thread, NULL) == 0);
}
