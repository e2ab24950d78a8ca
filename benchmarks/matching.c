/*
 * What one tagged message costs while other receives are posted, or other messages wait. A worker
 * sends to itself, so the figure is all software: a send, a receive and their two completions.
 */
#include <sennit.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MESSAGES = 200000,
    ROUNDS = 5,
    MASKS = 4
};

struct bench {
    sennit_worker *worker;
    sennit_endpoint *self;
    sennit_queue *queue;
    bool masked, waiting;
    uint64_t word;
};

static int32_t must(int32_t result)
{
    char why[512];
    if (result >= 0)
        return result;
    sennit_last_error(why, sizeof why);
    (void)fprintf(stderr, "matching: %s\n", why);
    exit(1);
}

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void finish(struct bench *bench, int count)
{
    for (sennit_completion done; count > 0; count--) {
        must(sennit_queue_wait(bench->queue, &done, sizeof done, 1, 10000000000));
        must(done.status);
    }
}

/* Numbers stand above the low byte of a tag, of which each mask ignores a different part. */
static void post_recv(struct bench *bench, uint64_t number)
{
    uint64_t mask = bench->masked ? UINT64_MAX << (1 + number % MASKS) : UINT64_MAX;
    must(sennit_tag_recv(bench->worker, NULL, number << 8, mask, &bench->word, 8, NULL, 0));
}

static void post_send(struct bench *bench, uint64_t number)
{
    must(sennit_tag_send(bench->self, number << 8, "payload", 8, NULL, 0));
}

/* The message that is measured is always the newest, which is the worst for a search. */
static double time_round(struct bench *bench, uint64_t others)
{
    double start = now_ns();
    for (uint64_t number = others; number < others + MESSAGES; number++) {
        if (bench->waiting) {
            post_send(bench, number);
            finish(bench, 1);
            post_recv(bench, number);
            finish(bench, 1);
        } else {
            post_recv(bench, number);
            post_send(bench, number);
            finish(bench, 2);
        }
    }
    return (now_ns() - start) / MESSAGES;
}

static double best_cost(sennit_context *context, struct bench bench, uint64_t others)
{
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    sennit_worker_info info = {.size = sizeof info};
    must(sennit_worker_create(context, NULL, &bench.worker));
    must(sennit_worker_query(bench.worker, &info));
    must(sennit_worker_address(bench.worker, SENNIT_ADDRESS_COMPACT, address, sizeof address));
    must(sennit_endpoint_connect(bench.worker, address, sizeof address, NULL, &bench.self));
    bench.queue = info.queue;
    for (uint64_t number = 0; number < others; number++) {
        (bench.waiting ? post_send : post_recv)(&bench, number);
        finish(&bench, bench.waiting);
    }
    double best = time_round(&bench, others);
    for (int round = 1; round < ROUNDS; round++) {
        double cost = time_round(&bench, others);
        best = cost < best ? cost : best;
    }
    must(sennit_worker_destroy(bench.worker));
    return best;
}

int main(void)
{
    const sennit_setting self_only = {"transports", "self"};
    const sennit_context_options options = {
        .size = sizeof options, .settings = &self_only, .setting_count = 1};
    sennit_context *context;
    must(sennit_context_create(&options, &context));
    printf("%-28s %10s %10s   (ns a message, best of %d)\n", "others", "10", "100000", ROUNDS);
    for (int kind = 0; kind < 4; kind++) {
        struct bench bench = {.masked = kind % 2, .waiting = kind / 2};
        double few = best_cost(context, bench, 10), many = best_cost(context, bench, 100000);
        printf("%-18s%-10s %10.0f %10.0f\n",
               bench.waiting ? "messages waiting," : "receives posted,",
               bench.masked ? "4 masks" : "exact", few, many);
    }
    return must(sennit_context_release(context));
}
