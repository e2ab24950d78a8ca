/* What becomes of an endpoint's sends when it is closed, or its process exits. */
#include "support.h"

#include <pthread.h>
#include <time.h>

enum {
    SIZE = 2000,
    /* More than a receiver with the small budget takes, so the later ones queue at the sender. */
    MANY = 200,
    PROMPT_MS = 2000
};

#define SMALL_BUDGET .setting = {"SENNIT_RECEIVE_BUDGET", "128k"}

static void compute(void)
{
    const char *chosen = getenv("COMPUTE_MS");
    sleep_ms(chosen ? (int)strtol(chosen, NULL, 10) : 1300);
}

static void connect_sides(struct side *side)
{
    OK(send_with(side, FI_DELIVERY_COMPLETE, 1, "", 0, NULL));
    expect(side->tx, NULL, FI_SEND | FI_TAGGED);
    meet(side);
}

static void inject_all(const struct side *side)
{
    char *bytes = new_pattern(SIZE, 0);
    for (int i = 0; i < MANY; i++)
        INSIST(fi_inject(side->ep, bytes, SIZE, side->peer));
    free(bytes);
}

static void inject_many(struct side *side)
{
    if (!side->second)
        inject_all(side);
    meet(side);
}

static void receive_all(struct side *side, uint64_t count)
{
    for (; count > 0; count--) {
        char bytes[SIZE] = {0};
        OK(fi_recv(side->ep, bytes, SIZE, NULL, FI_ADDR_UNSPEC, NULL));
        expect(side->rx, NULL, FI_RECV | FI_MSG);
        assert_pattern(bytes, SIZE, 0);
    }
}

static void close_promptly(struct side *side, int expected)
{
    int64_t began = clock_ms(CLOCK_MONOTONIC);
    int result = fi_close(&side->ep->fid);
    side->ep = NULL;
    assert_int_equal(result, expected);
    assert_true(clock_ms(CLOCK_MONOTONIC) - began < PROMPT_MS);
}

static void completed_sends_reach_a_peer_that_computes(struct side *side)
{
    char *bytes = new_pattern(SIZE, 0);
    uint64_t sent = 0;
    connect_sides(side);
    meet_idly(side);
    while (!side->second && fi_inject(side->ep, bytes, SIZE, side->peer) == 0)
        sent++;
    free(bytes);
    sent += trade_idly(side, sent);
    assert_true(sent > 0);
    if (!side->second) {
        close_endpoint(side);
        return;
    }
    compute();
    /* A socket that has been closed answers this with a reset. */
    fi_inject(side->ep, "", 0, side->peer);
    receive_all(side, sent);
}

static void queued_injects_reach_a_peer_that_computes(struct side *side)
{
    inject_many(side);
    if (!side->second) {
        close_endpoint(side);
        return;
    }
    compute();
    receive_all(side, MANY);
}

static void an_injected_write_lands_though_its_endpoint_closes(struct side *side)
{
    char window[8] = "";
    struct fid_mr *region;
    OK(fi_mr_reg(side->domain, window, sizeof window, FI_REMOTE_WRITE, 0, 7, 0, &region, NULL));
    meet_idly(side);
    if (!side->second) {
        OK(fi_inject_write(side->ep, "landed", 7, side->peer, 0, 7));
        close_endpoint(side);
    }
    meet(side);
    OK(fi_close(&region->fid));
    assert_string_equal(window, side->second ? "landed" : "");
}

static void a_close_that_gives_up_fails(struct side *side)
{
    char bytes[SIZE] = {0};
    connect_sides(side);
    meet_idly(side);
    if (!side->second) {
        OK(fi_inject_write(side->ep, bytes, SIZE, side->peer, 0, 7));
        close_promptly(side, -FI_ETIMEDOUT);
    }
    meet_idly(side);
}

static void a_close_does_not_wait_for_a_peer_that_has_died(struct side *side)
{
    inject_many(side);
    kill_second(side);
    close_promptly(side, 0);
}

static void a_close_does_not_wait_for_a_peer_that_closes_too(struct side *side)
{
    inject_all(side);
    meet(side);
    close_promptly(side, 0);
}

static void a_close_discards_a_send_that_has_not_completed(struct side *side)
{
    char *bytes = new_pattern(LARGE, 0);
    connect_sides(side);
    if (!side->second) {
        OK(send_with(side, 0, 0, bytes, LARGE, NULL));
        OK(send_with(side, FI_INJECT, 0, bytes, 1, NULL));
        close_promptly(side, 0);
    }
    free(bytes);
}

static struct fid_ep *open_sharer(struct side *side, struct fid_ep *shared)
{
    side->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    struct fid_ep *ep = open_endpoint(side, 0);
    OK(fi_ep_bind(ep, &shared->fid, 0));
    OK(fi_enable(ep));
    return ep;
}

/* The worker of a shared receive context lives on, and must not go on with the buffer. */
static void a_close_discards_only_its_own_sends_on_a_shared_context(struct side *side)
{
    char *bytes = new_pattern(LARGE, 0), *got = calloc(1, LARGE);
    if (side->second) {
        meet(side);
        OK(receive_with(side, 0, 2, got, LARGE, NULL));
        expect(side->rx, NULL, FI_RECV | FI_TAGGED);
        assert_pattern(got, LARGE, 0);
    } else {
        struct fid_ep *shared;
        OK(fi_srx_context(side->domain, side->info->rx_attr, &shared, NULL));
        struct fid_ep *closed = open_sharer(side, shared), *kept = open_sharer(side, shared);
        INSIST(fi_tinject(closed, "", 0, side->peer, 1));
        OK(fi_tsend(closed, got, LARGE, NULL, side->peer, 2, &closed));
        OK(fi_tsend(kept, bytes, LARGE, NULL, side->peer, 2, &kept));
        OK(fi_close(&closed->fid));
        meet(side);
        expect(side->tx, &kept, FI_SEND | FI_TAGGED);
        expect_nothing(side->tx);
        OK(fi_close(&kept->fid));
        OK(fi_close(&shared->fid));
    }
    free(bytes);
    free(got);
}

/* ---- The second side exits with everything open. ---- */

static void queued_injects_outlive_their_process(struct side *side)
{
    if (side->second)
        inject_all(side);
    meet(side);
    if (side->second)
        exit(0);
    sleep_ms(50);
    receive_all(side, MANY);
    reap_second();
}

static pthread_barrier_t injected;

static void *inject_and_go_on_polling(void *argument)
{
    struct side *side = argument;
    inject_all(side);
    meet(side);
    pthread_barrier_wait(&injected);
    for (;; relax())
        fi_cq_read(side->tx, NULL, 0);
    return NULL;
}

static void queued_injects_outlive_an_exit_by_another_thread(struct side *side)
{
    pthread_t thread;
    if (side->second) {
        OK(pthread_barrier_init(&injected, NULL, 2));
        OK(pthread_create(&thread, NULL, inject_and_go_on_polling, side));
        pthread_barrier_wait(&injected);
        exit(0);
    }
    meet(side);
    sleep_ms(50);
    receive_all(side, MANY);
    reap_second();
}

/* The two sides have not connected yet. */
static void injected_accesses_outlive_their_process(struct side *side)
{
    uint64_t window[2] = {0, 1};
    const uint64_t five = 5;
    struct fid_mr *region;
    OK(fi_mr_reg(side->domain, window, sizeof window, FI_REMOTE_WRITE, 0, 7, 0, &region, NULL));
    meet_idly(side);
    if (side->second) {
        OK(fi_inject_write(side->ep, &five, sizeof five, side->peer, 0, 7));
        OK(fi_inject_atomic(side->ep, &five, 1, side->peer, sizeof five, 7, FI_UINT64, FI_SUM));
        OK(send_with(side, FI_INJECT, 1, "", 0, NULL));
        exit(0);
    }
    OK(receive_with(side, 0, 1, NULL, 0, NULL));
    expect(side->rx, NULL, FI_RECV | FI_TAGGED);
    reap_second();
    OK(fi_close(&region->fid));
    assert_true(window[0] == 5 && window[1] == 6);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        PAIR(completed_sends_reach_a_peer_that_computes, .progress = FI_PROGRESS_MANUAL,
             .setting = {"SENNIT_TCP_BUFFER_SIZE", "16k"}),
        PAIR(queued_injects_reach_a_peer_that_computes, SMALL_BUDGET),
        PAIR(an_injected_write_lands_though_its_endpoint_closes),
        PAIR(a_close_that_gives_up_fails, .progress = FI_PROGRESS_MANUAL,
             .setting = {"SENNIT_CLOSE_TIMEOUT", "200 ms"}),
        PAIR(a_close_does_not_wait_for_a_peer_that_has_died, SMALL_BUDGET),
        PAIR(a_close_does_not_wait_for_a_peer_that_closes_too, SMALL_BUDGET),
        PAIR(a_close_discards_a_send_that_has_not_completed),
        PAIR(a_close_discards_only_its_own_sends_on_a_shared_context),
        PAIR(queued_injects_outlive_their_process, SMALL_BUDGET),
        PAIR(queued_injects_outlive_an_exit_by_another_thread, SMALL_BUDGET,
             .threading = FI_THREAD_SAFE),
        PAIR(injected_accesses_outlive_their_process),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
