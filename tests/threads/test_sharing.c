/* SPDX-License-Identifier: MIT */

/* Several threads use one worker at once. */

#include "cases.h"
#include "support.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    THREADS = 3,
    ROUNDS = 400,
    LARGEST = 100000
};

/* ---- Conversations: each lane sends to an echo of its own, and waits in its own way -------- */

enum style {
    BLOCK_ON_QUEUE,
    BLOCK_ON_COUNTER,
    EVENT_LOOP
};

struct lane {
    const struct node *node;
    uint64_t tag;
    enum style style;
    sennit_op_options options;
    uint64_t ended;
    unsigned char out[LARGEST];
    unsigned char in[LARGEST];
};

static uint64_t size_of_round(int round)
{
    static const uint64_t sizes[] = {8, 1, 3000, 64, 20000, 8, LARGEST};

    return sizes[round % (sizeof sizes / sizeof sizes[0])];
}

static void lane_open(struct lane *lane, const struct node *node, uint64_t tag, enum style style)
{
    lane->node = node;
    lane->tag = tag;
    lane->style = style;
    lane->options.size = sizeof lane->options;
    if (style == BLOCK_ON_COUNTER) {
        lane->options.flags = SENNIT_OP_COUNTER_ONLY;
        lane->options.counter = new_counter(node);
    } else {
        lane->options.queue = new_queue(node);
    }
}

static void finish_one(struct lane *lane)
{
    uint64_t sleeps = 0;
    sennit_completion entry;

    if (lane->style == BLOCK_ON_COUNTER) {
        wait_count(lane->options.counter, ++lane->ended);
        return;
    }
    entry = lane->style == EVENT_LOOP ? await_entry(lane->node, lane->options.queue, &sleeps)
                                      : wait_entry(lane->options.queue);
    REQUIRE(entry.status == SENNIT_OK && entry.token == lane->tag);
}

static void post_receive(struct lane *lane)
{
    MUST(sennit_tag_recv(lane->node->worker, NULL, lane->tag, UINT64_MAX, lane->in, LARGEST,
                         &lane->options, lane->tag));
}

/* Partners have tags that differ in the lowest bit. */
static void post_send(struct lane *lane, const void *data, uint64_t size)
{
    MUST(sennit_tag_send(lane->node->endpoint, lane->tag ^ 1, data, size, &lane->options,
                         lane->tag));
}

static void *converse(void *argument)
{
    struct lane *lane = argument;

    for (int round = 0; round < ROUNDS; round++) {
        memset(lane->out, (int)lane->tag * 31 + round, size_of_round(round));
        post_receive(lane);
        post_send(lane, lane->out, size_of_round(round));
        finish_one(lane);
        finish_one(lane);
        REQUIRE(memcmp(lane->in, lane->out, size_of_round(round)) == 0);
    }
    return NULL;
}

static void *echo(void *argument)
{
    struct lane *lane = argument;

    for (int round = 0; round < ROUNDS; round++) {
        post_receive(lane);
        finish_one(lane);
        post_send(lane, lane->in, size_of_round(round));
        finish_one(lane);
    }
    return NULL;
}

static void run_conversations(uint32_t mode, const enum style styles[THREADS])
{
    struct pair pair = pair_open(mode);
    struct lane *lanes = calloc((size_t)2 * THREADS, sizeof *lanes);
    pthread_t speakers[THREADS];
    pthread_t echoes[THREADS];
    sennit_stats stats = {.size = sizeof stats};

    REQUIRE(lanes != NULL);
    for (size_t i = 0; i < THREADS; i++) {
        lane_open(&lanes[2 * i], &pair.near, 2 * i, styles[i]);
        lane_open(&lanes[2 * i + 1], &pair.far, 2 * i + 1, BLOCK_ON_QUEUE);
        speakers[i] = start(converse, &lanes[2 * i]);
        echoes[i] = start(echo, &lanes[2 * i + 1]);
    }
    for (int i = 0; i < THREADS; i++)
        join(speakers[i]);
    ping(&pair.near);
    for (int i = 0; i < THREADS; i++)
        join(echoes[i]);
    MUST(sennit_worker_stats(pair.near.worker, &stats));
    assert_int_equal(stats.messages_sent, (transport_is_self() ? 2 : 1) * THREADS * ROUNDS);
    pair_close(&pair);
    free(lanes);
}

static void threads_wait_on_their_own_queues_and_counters(void **state)
{
    const enum style styles[THREADS] = {BLOCK_ON_QUEUE, BLOCK_ON_COUNTER, BLOCK_ON_QUEUE};

    run_conversations(mode_of(state), styles);
}

static void an_event_loop_runs_beside_blocking_waits(void **state)
{
    const enum style styles[THREADS] = {BLOCK_ON_QUEUE, BLOCK_ON_COUNTER, EVENT_LOOP};

    run_conversations(mode_of(state), styles);
}

/* ---- One queue with many takers, while cancels race with matches --------------------------- */

enum {
    RECEIVES = 5000
};

struct pool {
    struct pair pair;
    atomic_int unclaimed;
    atomic_int matched;
    atomic_int ends[RECEIVES];
};

static void *take_entries(void *argument)
{
    struct pool *pool = argument;

    while (atomic_fetch_sub(&pool->unclaimed, 1) > 0) {
        const sennit_completion entry = wait_entry(pool->pair.near.queue);

        REQUIRE(entry.status == SENNIT_OK || entry.status == SENNIT_ERR_CANCELLED);
        atomic_fetch_add(&pool->matched, entry.status == SENNIT_OK);
        atomic_fetch_add(&pool->ends[entry.token], 1);
    }
    return NULL;
}

static void each_operation_ends_once_among_many_takers(void **state)
{
    struct pool pool = {.pair = pair_open(mode_of(state)), .unclaimed = RECEIVES};
    const struct node *near = &pool.pair.near;
    const sennit_op_options sending = {.size = sizeof sending,
                                       .flags = SENNIT_OP_COUNTER_ONLY,
                                       .counter = new_counter(&pool.pair.far)};
    uint64_t id;
    const sennit_op_options receiving = {.size = sizeof receiving, .operation = &id};
    pthread_t takers[THREADS];
    int cancelled = 0;

    for (int i = 0; i < THREADS; i++)
        takers[i] = start(take_entries, &pool);
    for (uint64_t tag = 0; tag < RECEIVES; tag++) {
        MUST(sennit_tag_recv(near->worker, NULL, tag, UINT64_MAX, NULL, 0, &receiving, tag));
        MUST(sennit_tag_send(pool.pair.far.endpoint, tag, NULL, 0, &sending, 0));
        stagger(tag);
        if (tag % 2)
            cancelled += sennit_worker_cancel(near->worker, id);
    }
    for (int i = 0; i < THREADS; i++)
        join(takers[i]);
    for (int i = 0; i < RECEIVES; i++)
        assert_int_equal(pool.ends[i], 1);
    assert_int_equal(pool.matched + cancelled, RECEIVES);
    pair_close(&pool.pair);
}

/* ---- Callbacks ----------------------------------------------------------------------------- */

/* Plain fields: the library's promises are all that protects them. */
struct handler {
    bool running;
    bool retired;
    uint64_t next;
    sennit_counter *handled;
};

static int32_t handle(void *argument, const sennit_completion *arrival)
{
    struct handler *handler = argument;

    REQUIRE(!handler->running && !handler->retired);
    handler->running = true;
    REQUIRE(arrival->immediate >= handler->next);
    handler->next = arrival->immediate + 1;
    MUST(sennit_counter_add(handler->handled, 1, 0));
    stagger(arrival->immediate);
    handler->running = false;
    return SENNIT_CALLBACK_DONE;
}

struct traffic {
    struct pair pair;
    atomic_bool stop;
};

static void *keep_progressing(void *argument)
{
    struct traffic *traffic = argument;

    while (!traffic->stop) {
        MUST(sennit_worker_progress(traffic->pair.near.worker));
        sched_yield();
    }
    return NULL;
}

static void *keep_sending(void *argument)
{
    struct traffic *traffic = argument;
    sennit_op_options options = {.size = sizeof options,
                                 .flags = SENNIT_OP_IMMEDIATE | SENNIT_OP_COUNTER_ONLY,
                                 .counter = new_counter(&traffic->pair.far),
                                 .level = SENNIT_LEVEL_REUSABLE};

    while (!traffic->stop) {
        options.immediate++;
        MUST(sennit_am_send(traffic->pair.far.endpoint, 1, NULL, 0, NULL, 0, &options, 0));
        if (options.immediate % 16 == 0)
            usleep(100);
    }
    return NULL;
}

static void callbacks_run_one_at_a_time_and_not_after_their_binding(void **state)
{
    struct traffic traffic = {.pair = pair_open(mode_of(state))};
    sennit_worker *worker = traffic.pair.near.worker;
    struct handler handlers[60] = {0};
    const pthread_t threads[] = {start(keep_progressing, &traffic),
                                 start(keep_progressing, &traffic), start(keep_sending, &traffic)};

    for (size_t i = 0; i < sizeof handlers / sizeof handlers[0]; i++) {
        const sennit_binding_options options = {
            .size = sizeof options, .callback = handle, .argument = &handlers[i]};

        handlers[i].handled = new_counter(&traffic.pair.near);
        MUST(sennit_worker_bind(worker, SENNIT_KIND_AM, 1, &options));
        if (i > 0)
            handlers[i - 1].retired = true;
        wait_count(handlers[i].handled, 20);
        if (i % 2) {
            MUST(sennit_worker_unbind(worker, SENNIT_KIND_AM, 1));
            assert_false(handlers[i].running);
            handlers[i].retired = true;
        }
    }
    traffic.stop = true;
    for (size_t i = 0; i < sizeof threads / sizeof threads[0]; i++)
        join(threads[i]);
    pair_close(&traffic.pair);
}

/* ---- One-sided access ---------------------------------------------------------------------- */

struct adder {
    const struct node *node;
    sennit_region *region;
};

static void *add(void *argument)
{
    const struct adder *adder = argument;
    sennit_key *key = key_to(adder->region, adder->node->endpoint);
    const sennit_op_options options = {.size = sizeof options,
                                       .flags = SENNIT_OP_COUNTER_ONLY,
                                       .counter = new_counter(adder->node)};

    for (uint64_t round = 1; round <= ROUNDS; round++) {
        MUST(sennit_atomic(key, 0, SENNIT_ATOMIC_ADD, 1, 0, NULL, &options, 0));
        MUST(sennit_endpoint_fence(adder->node->endpoint));
        MUST(sennit_worker_flush(adder->node->worker, &options, 0));
        wait_count(options.counter, 2 * round);
    }
    MUST(sennit_key_release(key));
    return NULL;
}

static uint64_t total_of_adders(const struct pair *pair, sennit_region *region)
{
    struct adder adder = {.node = &pair->near, .region = region};
    sennit_key *key = key_to(region, pair->near.endpoint);
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        threads[i] = start(add, &adder);
    for (int i = 0; i < THREADS; i++)
        join(threads[i]);
    MUST(sennit_atomic(key, 0, SENNIT_ATOMIC_OR, 0, 0, NULL, NULL, 0));
    return wait_entry(pair->near.queue).immediate;
}

static void threads_add_to_one_word(void **state)
{
    struct pair pair = pair_open(mode_of(state));
    uint64_t word = 0;
    sennit_region *regions[2];

    MUST(sennit_region_register(pair.far.context, &word, sizeof word, NULL, &regions[0]));
    MUST(sennit_region_allocate(pair.far.context, sizeof word, NULL, &regions[1]));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(total_of_adders(&pair, regions[i]), THREADS * ROUNDS);
        MUST(sennit_region_release(regions[i]));
    }
    pair_close(&pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_LOCKED_MODES(threads_wait_on_their_own_queues_and_counters),
        IN_LOCKED_MODES(an_event_loop_runs_beside_blocking_waits),
        IN_LOCKED_MODES(each_operation_ends_once_among_many_takers),
        IN_LOCKED_MODES(callbacks_run_one_at_a_time_and_not_after_their_binding),
        IN_LOCKED_MODES(threads_add_to_one_word),
    };

    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
