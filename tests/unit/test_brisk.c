/*
 * The shortcuts that only a program which polls very briskly gets. The tests say that the worker is
 * such a one, so that they do not depend on the machine's speed.
 */
#include "support.h"

#include "endpoint/queue.h"
#include "worker/progress.h"

#include <sennit.h>

enum {
    SENDERS = 2,
    BURST = 200,
    LONGEST = 80
};

struct side {
    sennit_worker *worker;
    sennit_queue *queue;
    sennit_endpoint *peer;
    uint64_t sent, received;
};

static struct side receiver, senders[SENDERS];

static void open_side(struct side *side)
{
    const sennit_setting shm = {"transports", "shm"};
    const sennit_context_options options = {.size = sizeof options,
                                            .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                            .settings = &shm,
                                            .setting_count = 1};
    sennit_worker_info info = {.size = sizeof info};
    sennit_context *context;
    *side = (struct side){0};
    assert_int_equal(sennit_context_create(&options, &context), SENNIT_OK);
    assert_int_equal(sennit_worker_create(context, NULL, &side->worker), SENNIT_OK);
    assert_int_equal(sennit_context_release(context), SENNIT_OK);
    assert_int_equal(sennit_worker_query(side->worker, &info), SENNIT_OK);
    side->queue = info.queue;
}

/* The sender's number is in the tag's upper half, and the message's in the lower. */
static void send_next(size_t from, uint64_t size)
{
    struct side *side = &senders[from];
    char bytes[LONGEST];
    sennit_completion done;
    memset(bytes, (char)side->sent, sizeof bytes);
    assert_int_equal(
        sennit_tag_send(side->peer, (uint64_t)from << 32 | side->sent++, bytes, size, NULL, 1),
        SENNIT_OK);
    while (sennit_queue_poll(side->queue, &done, sizeof done, 1) == 0)
        sennit_worker_progress(receiver.worker);
    assert_int_equal(done.status, SENNIT_OK);
    assert_int_equal(done.size, size);
}

static struct sn_worker *make_brisk(void)
{
    struct sn_worker *worker = sn_slot_find((uint64_t)receiver.worker, SN_HANDLE_WORKER)->object;
    worker->host.reactor.stride = 1 << 16;
    worker->host.reactor.polled_at_coarse = sn_now_coarse();
    if (worker->host.reactor.countdown <= SN_POLLS_PER_PROGRESS)
        worker->host.reactor.countdown += 16 * SN_POLLS_PER_PROGRESS;
    return worker;
}

static sennit_completion next_receive(void)
{
    sennit_completion done = {0};
    while (done.kind != SENNIT_KIND_TAG_RECV)
        assert_in_range(sennit_queue_poll(receiver.queue, &done, sizeof done, 1), 0, 1);
    return done;
}

/* Returns whether the receive took its message from the link within the call. */
static bool receive(uint64_t tag, uint64_t mask, uint64_t capacity, sennit_completion *done)
{
    char bytes[LONGEST + 1];
    uint64_t operation = 1;
    const sennit_op_options options = {.size = sizeof options, .operation = &operation};
    bool none_stored = sn_list_empty(&make_brisk()->messages.matcher.waiting);
    memset(bytes, 0x5a, sizeof bytes);
    assert_int_equal(
        sennit_tag_recv(receiver.worker, NULL, tag, mask, bytes, capacity, &options, 7), SENNIT_OK);
    *done = next_receive();
    assert_int_equal(done->token, 7);
    assert_non_null(done->source);
    assert_int_equal(done->status, done->size > capacity ? SENNIT_ERR_TRUNCATED : SENNIT_OK);
    for (uint64_t at = 0; at < sizeof bytes; at++)
        assert_int_equal(bytes[at], at < sn_min(done->size, capacity) ? (char)done->tag : 0x5a);
    return none_stored && operation == 0;
}

static bool receive_in_order(uint64_t capacity, sennit_completion *done)
{
    bool in_call = receive(0, 0, capacity, done);
    assert_int_equal((uint32_t)done->tag, senders[done->tag >> 32].received++);
    return in_call;
}

static int set_up(void **state)
{
    char address[2048];
    sennit_completion done;
    (void)state;
    open_side(&receiver);
    int32_t length = sennit_worker_address(receiver.worker, 0, address, sizeof address);
    for (size_t i = 0; i < SENDERS; i++) {
        open_side(&senders[i]);
        assert_int_equal(sennit_endpoint_connect(senders[i].worker, address, (uint32_t)length, NULL,
                                                 &senders[i].peer),
                         SENNIT_OK);
        /* Enough for the sender to have its full credit. */
        for (int k = 0; k < 40; k++) {
            send_next(i, 1);
            receive_in_order(1, &done);
        }
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < SENDERS; i++)
        sennit_worker_destroy(senders[i].worker);
    return sennit_worker_destroy(receiver.worker);
}

static void messages_of_any_size_keep_their_order_and_bytes(void **state)
{
    unsigned in_call = 0;
    sennit_completion done;
    (void)state;
    for (uint64_t round = 0; round < 100; round++) {
        for (uint64_t i = 0; i < BURST; i++)
            send_next(0, (round + i * i) % (round % 2 ? LONGEST : 49));
        for (uint64_t i = 0; i < BURST; i++) {
            in_call += receive_in_order(i % 16 == 15 ? 20 : LONGEST, &done);
            assert_int_equal(done.size, (round + i * i) % (round % 2 ? LONGEST : 49));
        }
    }
    assert_true(in_call > 10 * BURST);
}

static void stream_from_first_sender(void)
{
    sennit_completion done;
    for (int i = 0; i < BURST; i++)
        send_next(0, 8);
    while (!receive_in_order(8, &done)) {
    }
}

static void a_receive_passes_over_another_tag(void **state)
{
    sennit_completion done;
    (void)state;
    stream_from_first_sender();
    uint64_t next = senders[0].received;
    receive(next + 1, UINT64_MAX, 8, &done);
    assert_int_equal(done.tag, next + 1);
    receive(0, 0, 8, &done);
    assert_int_equal(done.tag, next);
}

static void a_receive_does_not_overtake_an_earlier_one(void **state)
{
    char first[8], second[8];
    const sennit_op_options routed = {.size = sizeof routed, .queue = receiver.queue};
    (void)state;
    stream_from_first_sender();
    struct sn_link *link = make_brisk()->host.streaming_link;
    assert_int_equal(sennit_tag_recv(receiver.worker, NULL, 0, 0, first, 8, &routed, 1), SENNIT_OK);
    make_brisk()->host.streaming_link = link;
    assert_int_equal(sennit_tag_recv(receiver.worker, NULL, 0, 0, second, 8, NULL, 2), SENNIT_OK);
    for (uint64_t token = 1; token <= 2; token++) {
        sennit_completion done = next_receive();
        assert_int_equal(done.token, token);
        assert_int_equal(done.tag, senders[0].received++);
    }
}

static void a_stream_does_not_keep_another_sender_waiting(void **state)
{
    sennit_completion done = {0};
    (void)state;
    stream_from_first_sender();
    send_next(1, 8);
    for (int count = 0; done.tag >> 32 == 0; count++) {
        assert_in_range(count, 0, 2 * SN_POLLS_PER_PROGRESS);
        receive_in_order(8, &done);
    }
}

static void the_end_of_the_streaming_link_is_safe(void **state)
{
    sennit_completion done;
    (void)state;
    stream_from_first_sender();
    receive_in_order(8, &done);
    assert_int_equal(sennit_endpoint_abort(done.source), SENNIT_OK);
    assert_null(make_brisk()->host.streaming_link);
}

/* ---- The entry that an operation leaves in an empty queue when it ends in its call ---- */

static struct sn_queue *leave_lone_entry(char bytes[8])
{
    struct sn_queue *queue = make_brisk()->queues.own;
    stream_from_first_sender();
    for (;;) {
        make_brisk();
        assert_int_equal(sennit_tag_recv(receiver.worker, NULL, 0, 0, bytes, 8, NULL, 5), 0);
        if (queue->lone.kind != 0)
            return queue;
        assert_int_equal(next_receive().tag, senders[0].received++);
    }
}

static void a_lone_entry_is_whole_at_any_stride(void **state)
{
    char bytes[8];
    (void)state;
    for (uint32_t stride = 16; stride <= sizeof(sennit_completion) + 8; stride += 8) {
        sennit_completion done[2], wanted[2] = {0};
        wanted[0] = leave_lone_entry(bytes)->lone;
        assert_int_equal(wanted[0].tag, senders[0].received++);
        assert_ptr_equal(wanted[0].data, bytes);
        memset(done, 0x5a, sizeof done);
        memset((char *)wanted + stride, 0x5a, sizeof wanted - stride);
        assert_int_equal(stride % 32 == 16 ? sennit_queue_wait(receiver.queue, done, stride, 1, 0)
                                           : sennit_queue_poll(receiver.queue, done, stride, 1),
                         1);
        assert_memory_equal(done, wanted, sizeof done);
        assert_int_equal(sennit_queue_poll(receiver.queue, done, stride, 1), 0);
        while (senders[0].received < senders[0].sent)
            receive_in_order(8, done);
    }
}

static void a_lone_entry_comes_before_later_ones(void **state)
{
    char bytes[8];
    sennit_completion done[64];
    (void)state;
    leave_lone_entry(bytes);
    /* Enough to make the ring grow. */
    for (uint64_t token = 6; token < 45; token++)
        assert_int_equal(
            sennit_queue_add(receiver.queue, &(sennit_completion){.token = token}, sizeof *done),
            0);
    assert_int_equal(sennit_queue_poll(receiver.queue, done, sizeof *done, 64), 40);
    for (uint64_t i = 0; i < 40; i++)
        assert_int_equal(done[i].token, 5 + i);
}

static void a_lone_entry_keeps_its_worker_awake(void **state)
{
    sennit_completion done;
    (void)state;
    struct sn_queue *queue = sn_slot_find((uint64_t)senders[0].queue, SN_HANDLE_QUEUE)->object;
    while (sennit_worker_arm(senders[0].worker) != SENNIT_OK)
        sennit_queue_poll(senders[0].queue, &done, sizeof done, 1);
    assert_int_equal(sennit_tag_send(senders[0].peer, 0, "x", 1, NULL, 1), SENNIT_OK);
    assert_int_equal(queue->lone.kind, SENNIT_KIND_TAG_SEND);
    assert_int_equal(sennit_worker_arm(senders[0].worker), SENNIT_ERR_AGAIN);
}

static void a_lone_entry_has_its_endpoints_latest_value(void **state)
{
    char bytes[8];
    (void)state;
    assert_int_equal(sennit_endpoint_set_value(leave_lone_entry(bytes)->lone.source, 99), 0);
    assert_int_equal(next_receive().source_value, 99);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_lone_entry_is_whole_at_any_stride, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lone_entry_comes_before_later_ones, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lone_entry_keeps_its_worker_awake, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lone_entry_has_its_endpoints_latest_value, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(messages_of_any_size_keep_their_order_and_bytes, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_receive_passes_over_another_tag, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_receive_does_not_overtake_an_earlier_one, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_stream_does_not_keep_another_sender_waiting, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_end_of_the_streaming_link_is_safe, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
