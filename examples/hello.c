/* SPDX-License-Identifier: MIT */

/*
 * Two processes and one tagged message.
 *
 *     cc hello.c $(pkg-config --cflags --libs sennit) -o hello && ./hello
 */

#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TAG = 7
};

static void check(int32_t status)
{
    char why[256];
    if (status >= 0)
        return;
    sennit_last_error(why, sizeof why);
    fprintf(stderr, "hello: %s\n", why);
    exit(1);
}

static sennit_worker *new_worker(void)
{
    sennit_context *context;
    sennit_worker *worker;
    check(sennit_context_create(NULL, &context));
    check(sennit_worker_create(context, NULL, &worker));
    check(sennit_context_release(context)); /* The worker lives on without it. */
    return worker;
}

/* Waits for the next operation to end, and exits if it failed. */
static sennit_completion finish(sennit_worker *worker)
{
    sennit_worker_info info = {.size = sizeof info};
    sennit_completion done;
    char why[256];
    check(sennit_worker_query(worker, &info));
    check(sennit_queue_wait(info.queue, &done, sizeof done, 1, 10 * 1000000000LL));
    if (done.status >= 0)
        return done;
    sennit_worker_explain(worker, done.status, done.detail, why, sizeof why);
    fprintf(stderr, "hello: %s\n", why);
    exit(1);
}

static void send_hello(const char *address)
{
    sennit_worker *worker = new_worker();
    sennit_endpoint *peer;
    sennit_op_options until_received = {.size = sizeof until_received,
                                        .level = SENNIT_LEVEL_MATCHED};
    check(sennit_endpoint_connect(worker, address, SENNIT_COMPACT_ADDRESS_SIZE, NULL, &peer));
    check(sennit_tag_send(peer, TAG, "hello", 5, &until_received, 0));
    finish(worker);
    check(sennit_worker_destroy(worker));
}

static void receive_hello(sennit_worker *worker)
{
    char text[64];
    check(sennit_tag_recv(worker, NULL, TAG, UINT64_MAX, text, sizeof text, NULL, 0));
    sennit_completion done = finish(worker);

    sennit_endpoint_info peer = {.size = sizeof peer};
    check(sennit_endpoint_query(done.source, &peer));
    printf("received \"%.*s\" from %s over %s\n", (int)done.size, text, peer.peer_name,
           peer.transport);
}

int main(void)
{
    /* An address is plain bytes: pass it on by any means. Here the child inherits it. */
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    sennit_worker *worker = new_worker();
    check(sennit_worker_address(worker, SENNIT_ADDRESS_COMPACT, address, sizeof address));

    if (fork() == 0) {
        send_hello(address);
        return 0;
    }
    receive_hello(worker);

    int status;
    int sender_failed = wait(&status) < 0 || status != 0;
    check(sennit_worker_destroy(worker));
    return sender_failed;
}
