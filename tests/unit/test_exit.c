/* What a process says at its end about sends that may be lost. It links the library statically. */
#include "support.h"

#include <pthread.h>
#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* cmocka's assertions would jump back into the child's copy of the runner. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

static sennit_worker *open_worker(const char *transport)
{
    const sennit_setting settings[] = {{"transports", transport},
                                       {"interfaces", "lo"},
                                       {"tcp_buffer_size", "32k"},
                                       {"close_timeout", "5ms"}};
    const sennit_context_options options = {.size = sizeof options,
                                            .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                            .settings = settings,
                                            .setting_count = sizeof settings / sizeof *settings};
    sennit_context *context;
    sennit_worker *worker;
    REQUIRE(sennit_context_create(&options, &context) == SENNIT_OK);
    REQUIRE(sennit_worker_create(context, NULL, &worker) == SENNIT_OK);
    REQUIRE(sennit_context_release(context) == SENNIT_OK);
    return worker;
}

static sennit_stats progress(sennit_worker *worker)
{
    sennit_stats stats = {.size = sizeof stats};
    REQUIRE(sennit_worker_progress(worker) >= 0 && sennit_worker_stats(worker, &stats) >= 0);
    return stats;
}

/* The receiver stays until it has granted more credit than the sockets have room. */
static sennit_endpoint *send_until_stuck(sennit_worker *sender, sennit_worker *receiver)
{
    static const char payload[2000];
    const sennit_op_options inject = {.size = sizeof inject, .flags = SENNIT_OP_INJECT};
    sennit_endpoint *endpoint;
    char address[2048];
    int32_t length = sennit_worker_address(receiver, SENNIT_ADDRESS_FULL, address, sizeof address);
    REQUIRE(length > 0);
    REQUIRE(sennit_endpoint_connect(sender, address, (uint32_t)length, NULL, &endpoint) >= 0);
    while (progress(receiver).held_messages < 20) {
        (void)sennit_tag_send(endpoint, 0, payload, sizeof payload, &inject, 0);
        progress(sender);
    }
    while (sennit_tag_send(endpoint, 0, payload, sizeof payload, &inject, 0) == SENNIT_OK)
        progress(sender);
    return endpoint;
}

static sennit_worker *give_up_in_background(void)
{
    sennit_worker *sender = open_worker("tcp");
    REQUIRE(sennit_endpoint_release(send_until_stuck(sender, open_worker("tcp"))) == SENNIT_OK);
    while (progress(sender).endpoints > 0)
        usleep(1000);
    return sender;
}

static int count_warnings(void (*program)(void))
{
    char line[512];
    int status, count = 0;
    FILE *errors = tmpfile();
    assert_non_null(errors);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        REQUIRE(dup2(fileno(errors), STDERR_FILENO) >= 0);
        program();
        exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    rewind(errors);
    while (fgets(line, sizeof line, errors))
        count += strstr(line, "may not arrive") != NULL;
    fclose(errors);
    return count;
}

static void give_up_and_fork(void)
{
    give_up_in_background();
    pid_t child = fork();
    if (child == 0)
        exit(0);
    REQUIRE(waitpid(child, NULL, 0) == child);
}

static void give_up_and_destroy(void)
{
    REQUIRE(sennit_worker_destroy(give_up_in_background()) == SENNIT_ERR_TIMED_OUT);
}

static void give_up_and_abort(void)
{
    REQUIRE(sennit_worker_abort(give_up_in_background()) == SENNIT_OK);
}

static void send_on_udp(void)
{
    send_until_stuck(open_worker("udp"), open_worker("udp"));
}

static void *send_and_end(void *unused)
{
    send_on_udp();
    return unused;
}

static void *stay(void *unused)
{
    pause();
    return unused;
}

static void send_from_a_thread_that_ends(void)
{
    pthread_t bystander, sender;
    REQUIRE(pthread_create(&bystander, NULL, stay, NULL) == 0);
    REQUIRE(pthread_create(&sender, NULL, send_and_end, NULL) == 0);
    REQUIRE(pthread_join(sender, NULL) == 0);
    /* The kernel lets go of a thread a moment after the join. */
    usleep(20000);
}

static void a_process_waits_for_its_datagrams(void **state)
{
    (void)state;
    assert_int_equal(count_warnings(send_on_udp), 1);
    assert_int_equal(count_warnings(send_from_a_thread_that_ends), 1);
}

static void the_process_warns_and_its_child_does_not(void **state)
{
    (void)state;
    assert_int_equal(count_warnings(give_up_and_fork), 1);
}

static void a_loss_that_was_reported_or_waived_is_not_repeated(void **state)
{
    (void)state;
    assert_int_equal(count_warnings(give_up_and_destroy), 0);
    assert_int_equal(count_warnings(give_up_and_abort), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_waits_for_its_datagrams),
        cmocka_unit_test(the_process_warns_and_its_child_does_not),
        cmocka_unit_test(a_loss_that_was_reported_or_waived_is_not_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
