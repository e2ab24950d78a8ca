/* SPDX-License-Identifier: MIT */

/* What the threaded tests share. Each program takes the name of a transport as its argument. */

#ifndef TESTS_THREADS_SUPPORT_H
#define TESTS_THREADS_SUPPORT_H

#include <pthread.h>
#include <sennit.h>
#include <stdbool.h>
#include <stddef.h>

/* Nothing that must happen takes this long, so a wait that does has lost its wake-up. */
#define PATIENCE_NS INT64_C(30000000000)

/* cmocka's assertions jump, which only the main thread may do. These end the program instead. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
#define MUST(call) REQUIRE((call) >= 0)

_Noreturn void give_up(const char *what, const char *file, int line);

/* A worker that never spins and has no timer, so that only a wake-up ends its sleep. */
struct node {
    sennit_context *context;
    sennit_worker *worker;
    sennit_queue *queue;
    int descriptor;
    sennit_endpoint *endpoint;
};

/* `near` has the mode under test and `far` progresses by itself. On self they are one worker. */
struct pair {
    struct node near;
    struct node far;
};

void choose_transport(int argc, char **argv);
bool transport_is_self(void);

struct node node_open(uint32_t mode);
void node_close(struct node *node);
sennit_endpoint *connect_to(const struct node *from, const struct node *to);

struct pair pair_open(uint32_t mode);
void pair_close(struct pair *pair);

sennit_queue *new_queue(const struct node *node);
sennit_counter *new_counter(const struct node *node);
sennit_key *key_to(sennit_region *region, sennit_endpoint *endpoint);

/* Returns when the peer's worker has answered, and so has everything that was sent before. */
void ping(const struct node *node);

/* These block in the library, and fail if that takes as long as PATIENCE_NS. */
sennit_completion wait_entry(sennit_queue *queue);
void wait_count(sennit_counter *counter, uint64_t threshold);

/* Arms and sleeps on the descriptor, as an event loop does. Returns false if arming said no. */
bool sleep_on_descriptor(const struct node *node);

/* Takes the next entry in that way, and counts the sleeps. */
sennit_completion await_entry(const struct node *node, sennit_queue *queue, uint64_t *sleeps);

/* Spins for a time that differs from turn to turn, to sweep a race across its window. */
void stagger(uint64_t turn);

/* Returns once the kernel has shown this thread as sleeping for a while. */
void wait_until_asleep(int thread_id);

int64_t now_ns(void);
pthread_t start(void *(*body)(void *), void *argument);
void join(pthread_t thread);

#endif
