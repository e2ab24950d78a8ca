/* SPDX-License-Identifier: MIT */

/* Releases, closes and destruction race with the calls that use what they end. */

#include "cases.h"
#include "support.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ROUNDS = 40,
    LARGE = 200000
};

static const char payload[LARGE] = {1};

/* What a call may say when its objects are being released or its worker destroyed. */
static void tolerate(int32_t status)
{
    REQUIRE(status >= 0 || status == SENNIT_ERR_BAD_HANDLE || status == SENNIT_ERR_CLOSED ||
            status == SENNIT_ERR_WOKEN || status == SENNIT_ERR_TIMED_OUT);
}

/* One object of each kind, with two collectors that both try to release all of them. */
struct heap {
    struct pair pair;
    uint64_t turn;
    sennit_queue *queue;
    sennit_counter *counter;
    sennit_region *region;
    sennit_key *key;
    sennit_message *message;
    sennit_listener *listener;
    atomic_int released;
    atomic_int collectors;
};

enum {
    OBJECTS = 8
};

static void heap_fill(struct heap *heap, uint32_t mode, uint64_t turn)
{
    const sennit_op_options allocate = {.size = sizeof allocate, .flags = SENNIT_OP_ALLOCATE};
    const struct node *near = &heap->pair.near;
    sennit_op_options elsewhere = {.size = sizeof elsewhere};

    *heap = (struct heap){.pair = pair_open(mode), .turn = turn, .collectors = 2};
    heap->queue = new_queue(near);
    heap->counter = new_counter(near);
    MUST(sennit_region_allocate(heap->pair.far.context, LARGE, NULL, &heap->region));
    heap->key = key_to(heap->region, near->endpoint);
    MUST(sennit_listener_create(near->worker, "127.0.0.1", 0, NULL, &heap->listener));
    elsewhere.queue = new_queue(&heap->pair.far);
    MUST(sennit_tag_send(heap->pair.far.endpoint, 0, payload, 100, &elsewhere, 0));
    MUST(sennit_tag_recv(near->worker, NULL, 0, 0, NULL, 0, &allocate, 0));
    heap->message = wait_entry(near->queue).message;
}

static int32_t release_object(struct heap *heap, uint64_t index)
{
    switch (index % OBJECTS) {
    case 0:
        return sennit_queue_release(heap->queue);
    case 1:
        return sennit_counter_release(heap->counter);
    case 2:
        return sennit_key_release(heap->key);
    case 3:
        return sennit_message_release(heap->message);
    case 4:
        return sennit_listener_release(heap->listener);
    case 5:
        return sennit_region_release(heap->region);
    case 6:
        return sennit_context_release(heap->pair.near.context);
    default:
        return sennit_endpoint_release(heap->pair.near.endpoint);
    }
}

static void *collect(void *argument)
{
    struct heap *heap = argument;

    for (uint64_t i = 0; i < OBJECTS; i++) {
        /* Every odd step visits all of the objects, in an order of its own. */
        const int32_t status = release_object(heap, heap->turn + i * (heap->turn / 8 * 2 + 1));

        REQUIRE(status == SENNIT_OK || status == SENNIT_ERR_BAD_HANDLE);
        atomic_fetch_add(&heap->released, status == SENNIT_OK);
        tolerate(sennit_worker_wake(heap->pair.near.worker));
        stagger(heap->turn + i);
        sched_yield();
    }
    atomic_fetch_sub(&heap->collectors, 1);
    return NULL;
}

static void use_objects(struct heap *heap)
{
    const sennit_op_options options = {
        .size = sizeof options, .queue = heap->queue, .counter = heap->counter};
    const struct node *near = &heap->pair.near;
    sennit_listener_info listener = {.size = sizeof listener};
    sennit_region_info region = {.size = sizeof region};
    sennit_completion entries[4];
    const int32_t put = sennit_atomic(heap->key, 0, SENNIT_ATOMIC_ADD, 1, 0, NULL, &options, 0);

    if (put != SENNIT_ERR_BAD_KEY)
        tolerate(put);
    tolerate(sennit_tag_send(near->endpoint, 1, payload, 100, &options, 0));
    tolerate(sennit_endpoint_flush(near->endpoint, &options, 0));
    tolerate(sennit_listener_query(heap->listener, &listener));
    tolerate(sennit_region_query(heap->region, &region));
    tolerate(sennit_counter_read(heap->counter, NULL, NULL));
    tolerate(sennit_queue_wait(heap->queue, entries, sizeof entries[0], 4, 100000));
    tolerate(sennit_worker_progress(near->worker));
    sched_yield();
}

static void each_object_is_released_once_while_it_is_in_use(void **state)
{
    for (uint64_t turn = 0; turn < ROUNDS; turn++) {
        struct heap heap;
        pthread_t collectors[2];

        heap_fill(&heap, mode_of(state), turn);
        use_objects(&heap);
        for (int i = 0; i < 2; i++)
            collectors[i] = start(collect, &heap);
        while (heap.collectors > 0)
            use_objects(&heap);
        for (int i = 0; i < 2; i++)
            join(collectors[i]);
        assert_int_equal(heap.released, OBJECTS);
        pair_close(&heap.pair);
    }
}

struct refuser {
    sennit_message *message;
    atomic_bool began;
};

/* The vector is long and its last piece is bad, so nearly all of the time is spent in the call. */
static void *be_refused_until_released(void *argument)
{
    static const sennit_iovec vector[1000] = {[999] = {NULL, 1}};
    const sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_VECTOR};
    struct refuser *refuser = argument;
    int32_t status;

    while ((status = sennit_message_recv(refuser->message, (void *)vector, 1000, &options, 0)) ==
           SENNIT_ERR_INVALID)
        refuser->began = true;
    REQUIRE(status == SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void a_refused_call_does_not_make_a_release_fail(void **state)
{
    const sennit_op_options allocate = {.size = sizeof allocate, .flags = SENNIT_OP_ALLOCATE};
    struct pair pair = pair_open(mode_of(state));
    const sennit_op_options elsewhere = {.size = sizeof elsewhere, .queue = new_queue(&pair.far)};

    for (int turn = 0; turn < 5; turn++) {
        MUST(sennit_tag_send(pair.far.endpoint, 0, payload, 100, &elsewhere, 0));
        MUST(sennit_tag_recv(pair.near.worker, NULL, 0, 0, NULL, 0, &allocate, 0));
        struct refuser refuser = {.message = wait_entry(pair.near.queue).message};
        const pthread_t thread = start(be_refused_until_released, &refuser);

        while (!refuser.began)
            sched_yield();
        MUST(sennit_message_release(refuser.message));
        join(thread);
    }
    pair_close(&pair);
}

static void releases_and_wakes_race_with_destruction(void **state)
{
    for (uint64_t turn = 0; turn < ROUNDS; turn++) {
        struct heap heap;
        pthread_t collectors[2];

        heap_fill(&heap, mode_of(state), turn);
        for (int i = 0; i < 2; i++)
            collectors[i] = start(collect, &heap);
        while (heap.released < (int)(turn % OBJECTS))
            sched_yield();
        assert_int_equal(sennit_worker_destroy(heap.pair.near.worker), SENNIT_OK);
        for (int i = 0; i < 2; i++)
            join(collectors[i]);
        /* The message, the region and the context outlive the worker. */
        assert_in_range(heap.released, 3, OBJECTS);
        pair_close(&heap.pair);
    }
}

/* ---- Destruction against calls and waits --------------------------------------------------- */

struct doomed {
    struct pair pair;
    sennit_counter *counter;
    sennit_queue *queue;
    atomic_int started;
    char *buffer;
};

static void *wait_on_queue(void *argument)
{
    struct doomed *doomed = argument;
    sennit_completion entry;

    doomed->started++;
    REQUIRE(sennit_queue_wait(doomed->queue, &entry, sizeof entry, 1, PATIENCE_NS) ==
            SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void *wait_on_counter(void *argument)
{
    struct doomed *doomed = argument;

    doomed->started++;
    REQUIRE(sennit_counter_wait(doomed->counter, 1, PATIENCE_NS) == SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void *wait_on_any(void *argument)
{
    struct doomed *doomed = argument;
    int32_t status;

    doomed->started++;
    while ((status = sennit_worker_wait_any(&doomed->pair.near.worker, 1, PATIENCE_NS)) == 0)
        sched_yield();
    REQUIRE(status == SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void *receive_until_destroyed(void *argument)
{
    struct doomed *doomed = argument;
    const struct pair *pair = &doomed->pair;
    const sennit_op_options sending = {.size = sizeof sending, .queue = new_queue(&pair->far)};
    sennit_completion entry;
    int32_t status;

    doomed->started++;
    do {
        (void)sennit_tag_send(pair->far.endpoint, 0, payload, LARGE, &sending, 0);
        status = sennit_tag_recv(pair->near.worker, NULL, 0, 0, doomed->buffer, LARGE, NULL, 0);
        if (status == SENNIT_OK)
            status = sennit_queue_wait(pair->near.queue, &entry, sizeof entry, 1, PATIENCE_NS);
    } while (status >= 0);
    REQUIRE(status == SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void destruction_ends_waits_and_gives_buffers_back(void **state)
{
    void *(*const bodies[])(void *) = {wait_on_queue, wait_on_counter, wait_on_any,
                                       receive_until_destroyed};

    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        struct doomed doomed = {.pair = pair_open(mode_of(state)), .buffer = malloc(LARGE)};
        const int64_t deadline = now_ns() + PATIENCE_NS;
        pthread_t threads[4];

        REQUIRE(doomed.buffer != NULL);
        doomed.queue = new_queue(&doomed.pair.near);
        doomed.counter = new_counter(&doomed.pair.near);
        for (int i = 0; i < 4; i++)
            threads[i] = start(bodies[i], &doomed);
        while (doomed.started < 4)
            sched_yield();
        usleep(turn * 50);
        assert_int_equal(sennit_worker_destroy(doomed.pair.near.worker), SENNIT_OK);
        memset(doomed.buffer, 0, LARGE);
        for (int i = 0; i < 4; i++)
            join(threads[i]);
        assert_true(now_ns() < deadline);
        assert_int_equal(doomed.buffer[0], 0);
        pair_close(&doomed.pair);
        free(doomed.buffer);
    }
}

static void a_release_ends_the_wait_on_its_queue_or_counter(void **state)
{
    struct doomed doomed = {.pair = pair_open(mode_of(state))};
    const int64_t deadline = now_ns() + PATIENCE_NS;

    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        pthread_t threads[2];

        doomed.queue = new_queue(&doomed.pair.near);
        doomed.counter = new_counter(&doomed.pair.near);
        threads[0] = start(wait_on_queue, &doomed);
        threads[1] = start(wait_on_counter, &doomed);
        usleep(turn * 20);
        MUST(sennit_queue_release(doomed.queue));
        join(threads[0]);
        MUST(sennit_counter_release(doomed.counter));
        join(threads[1]);
    }
    assert_true(now_ns() < deadline);
    pair_close(&doomed.pair);
}

/* ---- Closing and aborting a worker against sends ------------------------------------------- */

enum {
    SENDERS = 2,
    KEPT_ID = 1,
    DISCARDED_ID
};

struct parting {
    struct pair pair;
    atomic_int succeeded;
};

static int32_t send_and_wait(const struct node *node, uint32_t id, sennit_queue *queue)
{
    const sennit_op_options options = {.size = sizeof options, .queue = queue};
    sennit_completion entry;
    int32_t status = sennit_am_send(node->endpoint, id, NULL, 0, payload, 1000, &options, 0);

    if (status >= 0)
        status = sennit_queue_wait(queue, &entry, sizeof entry, 1, PATIENCE_NS);
    return status < 0 ? status : entry.status;
}

/* It stops early, since a send beyond the receiver's budget would wait for its match. */
static void *send_until_refused(void *argument)
{
    struct parting *parting = argument;
    const struct node *near = &parting->pair.near;
    sennit_queue *queue;
    int32_t status = sennit_queue_create(near->worker, &queue);

    while (status == SENNIT_OK && parting->succeeded < 200) {
        status = send_and_wait(near, KEPT_ID, queue);
        parting->succeeded += status == SENNIT_OK;
        if (status == SENNIT_OK)
            status = send_and_wait(near, DISCARDED_ID, queue);
    }
    REQUIRE(status == SENNIT_OK || status == SENNIT_ERR_CLOSED || status == SENNIT_ERR_ABORTED ||
            status == SENNIT_ERR_CANCELLED || status == SENNIT_ERR_BAD_HANDLE);
    return NULL;
}

static void start_parting(struct parting *parting, pthread_t *senders, uint32_t mode, unsigned turn)
{
    const sennit_binding_options discard = {.size = sizeof discard, .flags = SENNIT_OP_DISCARD};

    *parting = (struct parting){.pair = pair_open(mode)};
    for (int i = 0; i < SENDERS; i++)
        senders[i] = start(send_until_refused, parting);
    MUST(sennit_worker_bind(parting->pair.far.worker, SENNIT_KIND_AM, DISCARDED_ID, &discard));
    while (parting->succeeded < (int)turn)
        sched_yield();
    stagger(turn);
}

/* The messages were held, since their id is bound only now. */
static void receive_all_that_succeeded(const struct parting *parting)
{
    const struct node *far = &parting->pair.far;
    const sennit_binding_options binding = {.size = sizeof binding, .queue = new_queue(far)};

    MUST(sennit_worker_bind(far->worker, SENNIT_KIND_AM, KEPT_ID, &binding));
    for (int i = 0; i < parting->succeeded; i++) {
        const sennit_completion entry = wait_entry(binding.queue);

        assert_int_equal(entry.size, 1000);
        assert_memory_equal(entry.data, payload, 1000);
        MUST(sennit_message_release(entry.message));
    }
}

static void no_send_that_raced_with_a_close_or_destruction_is_lost(void **state)
{
    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        const sennit_op_options options = {.size = sizeof options, .level = turn / 2 % 2};
        const bool destroys = turn % 2 && !transport_is_self();
        struct parting parting;
        const struct node *near = &parting.pair.near;
        pthread_t senders[SENDERS];

        start_parting(&parting, senders, mode_of(state), turn);
        if (!destroys || turn % 3 == 0)
            MUST(sennit_worker_close(near->worker, SENNIT_FOREVER, &options, 0));
        assert_int_equal(destroys ? sennit_worker_destroy(near->worker)
                                  : wait_entry(near->queue).status,
                         SENNIT_OK);
        for (int i = 0; i < SENDERS; i++)
            join(senders[i]);
        receive_all_that_succeeded(&parting);
        pair_close(&parting.pair);
    }
}

static void *abort_near_worker(void *argument)
{
    const struct parting *parting = argument;

    MUST(sennit_worker_abort(parting->pair.near.worker));
    return NULL;
}

static void a_close_that_races_with_an_abort_ends_once(void **state)
{
    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        struct parting parting;
        pthread_t senders[SENDERS];
        sennit_completion entry;

        start_parting(&parting, senders, mode_of(state), turn);
        const struct node *near = &parting.pair.near;
        const sennit_op_options options = {
            .size = sizeof options, .queue = new_queue(near), .level = SENNIT_LEVEL_DELIVERED};
        const pthread_t aborter = start(abort_near_worker, &parting);

        stagger(turn + 1);
        MUST(sennit_worker_close(near->worker, SENNIT_FOREVER, &options, 0));
        entry = wait_entry(options.queue);
        assert_true(entry.status == SENNIT_OK || entry.status == SENNIT_ERR_ABORTED);
        join(aborter);
        for (int i = 0; i < SENDERS; i++)
            join(senders[i]);
        assert_int_equal(sennit_queue_poll(options.queue, &entry, sizeof entry, 1), 0);
        assert_int_equal(sennit_worker_destroy(near->worker), SENNIT_OK);
        pair_close(&parting.pair);
    }
}

/* ---- Releasing a region against puts and gets ---------------------------------------------- */

struct access {
    const struct node *node;
    sennit_key *key;
    atomic_int done;
    char sink[LARGE];
};

static void *access_until_revoked(void *argument)
{
    struct access *access = argument;
    int32_t status;

    do {
        status = access->done % 3 == 2 ? sennit_get(access->key, 0, access->sink, LARGE, NULL, 0)
                                       : sennit_put(access->key, 0, payload, LARGE, NULL, 0);
        if (status == SENNIT_OK)
            status = wait_entry(access->node->queue).status;
        access->done++;
    } while (status == SENNIT_OK);
    REQUIRE(status == SENNIT_ERR_BAD_KEY);
    return NULL;
}

static void no_write_reaches_a_region_after_its_release(void **state)
{
    struct pair pair = pair_open(mode_of(state));
    static struct access access;

    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        char *memory = calloc(1, LARGE);
        sennit_region *region;
        pthread_t thread;

        REQUIRE(memory != NULL);
        MUST(turn % 2 ? sennit_region_allocate(pair.far.context, LARGE, NULL, &region)
                      : sennit_region_register(pair.far.context, memory, LARGE, NULL, &region));
        access.node = &pair.near;
        access.key = key_to(region, pair.near.endpoint);
        access.done = 0;
        thread = start(access_until_revoked, &access);
        while (access.done < (int)(turn % 5))
            sched_yield();
        stagger(turn);
        MUST(sennit_region_release(region));
        memset(memory, 0, LARGE);
        join(thread);
        assert_int_equal(memory[0], 0);
        MUST(sennit_key_release(access.key));
        free(memory);
    }
    pair_close(&pair);
}

/* The memory is registered, since a store through a mapping may land late. */
static void no_write_reaches_a_region_after_it_is_revoked(void **state)
{
    struct pair pair = pair_open(mode_of(state));
    static struct access access;
    static char memory[LARGE];

    for (unsigned turn = 0; turn < ROUNDS; turn++) {
        sennit_region *region;

        MUST(sennit_region_register(pair.far.context, memory, LARGE, NULL, &region));
        access.node = &pair.near;
        access.key = key_to(region, pair.near.endpoint);
        access.done = 0;
        const pthread_t thread = start(access_until_revoked, &access);

        while (access.done < (int)(turn % 5))
            sched_yield();
        stagger(turn);
        MUST(sennit_region_revoke(region));
        memset(memory, 0, LARGE);
        join(thread);
        assert_int_equal(memory[0], 0);
        MUST(sennit_region_release(region));
        MUST(sennit_key_release(access.key));
    }
    pair_close(&pair);
}

/* ---- A context, and the one endpoint of a pair, among threads ------------------------------ */

static void *make_workers_and_regions(void *argument)
{
    const struct pair *pair = argument;

    for (int round = 0; round < ROUNDS; round++) {
        struct node node = {0};
        sennit_region *region;

        MUST(sennit_worker_create(pair->far.context, NULL, &node.worker));
        MUST(sennit_region_allocate(pair->far.context, 4096, NULL, &region));
        node.endpoint = connect_to(&node, transport_is_self() ? &node : &pair->far);
        MUST(sennit_put(key_to(region, node.endpoint), 0, payload, 8, NULL, 0));
        ping(&node);
        MUST(sennit_region_release(region));
        MUST(sennit_worker_destroy(node.worker));
        REQUIRE(connect_to(&pair->near, &pair->far) == pair->near.endpoint);
        MUST(sennit_endpoint_release(pair->near.endpoint));
    }
    return NULL;
}

static void threads_share_a_context_and_an_endpoint(void **state)
{
    struct pair pair = pair_open(mode_of(state));
    pthread_t threads[3];

    for (int i = 0; i < 3; i++)
        threads[i] = start(make_workers_and_regions, &pair);
    for (int i = 0; i < 3; i++)
        join(threads[i]);
    assert_int_equal(sennit_endpoint_release(pair.near.endpoint), SENNIT_OK);
    assert_int_equal(sennit_endpoint_release(pair.near.endpoint), SENNIT_ERR_BAD_HANDLE);
    pair_close(&pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_EVERY_MODE(each_object_is_released_once_while_it_is_in_use),
        IN_MODE(a_refused_call_does_not_make_a_release_fail, SINGLE),
        IN_EVERY_MODE(releases_and_wakes_race_with_destruction),
        IN_LOCKED_MODES(destruction_ends_waits_and_gives_buffers_back),
        IN_LOCKED_MODES(a_release_ends_the_wait_on_its_queue_or_counter),
        IN_LOCKED_MODES(no_send_that_raced_with_a_close_or_destruction_is_lost),
        IN_LOCKED_MODES(a_close_that_races_with_an_abort_ends_once),
        IN_EVERY_MODE(no_write_reaches_a_region_after_its_release),
        IN_MODE(no_write_reaches_a_region_after_it_is_revoked, SINGLE),
        IN_LOCKED_MODES(threads_share_a_context_and_an_endpoint),
    };

    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
