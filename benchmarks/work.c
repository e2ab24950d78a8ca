/*
 * Traffic as programs make it, for any library behind work.h. Payloads are written before they are
 * sent and checked after they arrive, and processes compute and sleep.
 *
 * Usage: work TEST BYTES ITERATIONS. It prints one number.
 */
#include "work.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COMPUTE_SECONDS 0.02

enum {
    PAGE = 4096,
    LINE = 64,
    COLD_WINDOW = 8,
    POOL_SIZE = 256 << 20,
    TIME_LIMIT = 60
};

static int side_channel;
static bool is_second;

void require(bool holds, const char *what)
{
    if (holds)
        return;
    (void)fprintf(stderr, "work: %s\n", what);
    _exit(1);
}

static size_t trade(const void *mine, size_t size, void *theirs)
{
    require(send(side_channel, mine, size, 0) == (ssize_t)size, "the other process has gone");
    ssize_t got = recv(side_channel, theirs, BLOB_SIZE, 0);
    require(got > 0, "the other process has gone");
    return (size_t)got;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void compute(void)
{
    for (double end = now() + COMPUTE_SECONDS; now() < end;) {
    }
}

static void send_now(void *data, size_t size)
{
    request posted;
    post_send(&posted, data, size);
    finish(&posted);
}

static void recv_now(void *data, size_t size)
{
    request posted;
    post_recv(&posted, data, size);
    finish(&posted);
}

static void barrier(void)
{
    char byte = 0;
    if (is_second)
        recv_now(&byte, 1);
    send_now(&byte, 1);
    if (!is_second)
        recv_now(&byte, 1);
}

/* A run is a process of its own, so nothing is freed. */
static char *memory(size_t size)
{
    char *data = aligned_alloc(PAGE, (size + PAGE - 1) / PAGE * PAGE);
    require(data, "out of memory");
    return memset(data, 1, size);
}

static void produce(char *data, size_t size, long turn)
{
    memset(data, (char)turn, size);
}

static void consume(const char *data, size_t size, long turn)
{
    int wrong = data[size - 1] ^ (char)turn;
    for (size_t i = 0; i < size; i += LINE)
        wrong |= data[i] ^ (char)turn;
    require(!wrong, "a payload is wrong");
}

static void receive_and_consume(char *data, size_t size, long turn)
{
    recv_now(data, size);
    consume(data, size, turn);
}

/* Microseconds one way, for a request and a reply that are each written and read. */
static double dialogue(size_t size, long count)
{
    char *out = memory(size), *in = memory(size);
    double start = 0;
    for (long i = -count / 10; i < count; i++) {
        if (i == 0)
            start = now();
        if (is_second)
            receive_and_consume(in, size, i);
        produce(out, size, i);
        send_now(out, size);
        if (!is_second)
            receive_and_consume(in, size, i);
    }
    return (now() - start) / (double)count / 2 * 1e6;
}

/* Microseconds for both sides to swap a buffer at once, as in a halo exchange. */
static double exchange(size_t size, long count)
{
    char *out = memory(size), *in = memory(size);
    double start = 0;
    for (long i = -count / 10; i < count; i++) {
        request sent, got;
        if (i == 0)
            start = now();
        post_recv(&got, in, size);
        produce(out, size, i);
        post_send(&sent, out, size);
        finish(&got);
        finish(&sent);
        consume(in, size, i);
    }
    return (now() - start) / (double)count * 1e6;
}

static long slots_of(size_t size)
{
    long slots = (long)(POOL_SIZE / size);
    return slots > 0 ? slots : 1;
}

static char *slot_of(char *pool, size_t size, long turn)
{
    return pool + (size_t)(turn % slots_of(size)) * size;
}

/* MiB/s of a stream out of and into pools that no cache holds. */
static double cold(size_t size, long count)
{
    char *pool = memory(POOL_SIZE);
    long slots = slots_of(size);
    request flying[COLD_WINDOW];
    for (long i = 0; i < slots; i++)
        produce(slot_of(pool, size, i), size, is_second ? -1 - i : i);
    barrier();
    double start = now();
    for (long i = 0; i < count + COLD_WINDOW; i++) {
        if (i >= COLD_WINDOW)
            finish(&flying[i % COLD_WINDOW]);
        if (i < count)
            (is_second ? post_recv : post_send)(&flying[i % COLD_WINDOW], slot_of(pool, size, i),
                                                size);
    }
    barrier();
    double seconds = now() - start;
    for (long i = 0; i < slots && i < count; i++)
        consume(slot_of(pool, size, i), size, i);
    return (double)count * (double)size / seconds / (1 << 20);
}

/* Messages a second, each written and read, with `window` of them in flight. */
static double rate(size_t size, long count, long window)
{
    size_t room = (size + LINE - 1) / LINE * LINE;
    char *slots = memory(room * (size_t)window);
    request *flying = (request *)memory(sizeof *flying * (size_t)window);
    double start = now();
    for (long i = 0, at = 0; i < count + window; i++, at = at + 1 < window ? at + 1 : 0) {
        char *slot = slots + (size_t)at * room;
        if (i >= window)
            finish(&flying[at]);
        if (i >= window && is_second)
            consume(slot, size, i - window);
        if (i < count && !is_second)
            produce(slot, size, i);
        if (i < count)
            (is_second ? post_recv : post_send)(&flying[at], slot, size);
    }
    barrier();
    return (double)count / (now() - start);
}

/* Microseconds until the receiver has a message whose sender posts it and then computes. */
static double overlap(size_t size, long count)
{
    char *data = memory(size);
    double total = 0;
    for (long i = -2; i < count; i++) {
        request sent;
        if (is_second)
            produce(data, size, i);
        barrier();
        double start = now();
        if (is_second) {
            post_send(&sent, data, size);
            compute();
            finish(&sent);
            continue;
        }
        recv_now(data, size);
        total += i < 0 ? 0 : now() - start;
        consume(data, size, i);
    }
    return total / (double)count * 1e6;
}

/* Microseconds for a get from the heap of a peer that polls, or that first computes. */
static double get(size_t size, long count, bool busy)
{
    char *pool = memory(POOL_SIZE), *into = memory(size);
    long slots = slots_of(size);
    double total = 0;
    for (long i = 0; i < slots; i++)
        produce(slot_of(pool, size, i), size, i);
    expose(trade, pool, POOL_SIZE);
    for (long i = -2; i < count; i++) {
        request got;
        long slot = (i + slots) % slots;
        barrier();
        if (is_second && busy)
            compute();
        if (is_second)
            continue;
        double start = now();
        post_get(&got, (size_t)slot * size, into, size);
        finish(&got);
        total += i < 0 ? 0 : now() - start;
        consume(into, size, slot);
    }
    return total / (double)count * 1e6;
}

static double run(const char *test, size_t size, long count)
{
    if (strcmp(test, "dialogue") == 0 || strcmp(test, "crowded") == 0)
        return dialogue(size, count);
    if (strcmp(test, "exchange") == 0)
        return exchange(size, count);
    if (strcmp(test, "cold") == 0)
        return cold(size, count);
    if (strcmp(test, "overlap") == 0)
        return overlap(size, count);
    if (strcmp(test, "get") == 0 || strcmp(test, "busy-get") == 0)
        return get(size, count, test[0] == 'b');
    long window = strncmp(test, "rate", 4) == 0 ? strtol(test + 4, NULL, 10) : 0;
    require(window > 0, "there is no such test");
    return rate(size, count, window);
}

int main(int argc, char **argv)
{
    int pair[2], status = 0;
    char blob[BLOB_SIZE];
    cpu_set_t cpus;
    require(argc == 4, "usage: work TEST BYTES ITERATIONS");
    long size = strtol(argv[2], NULL, 10), count = strtol(argv[3], NULL, 10);
    require(size > 0 && size <= POOL_SIZE && count > 0, "the size or the count is out of range");
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0, "cannot make a socket pair");
    is_second = fork() == 0;
    side_channel = pair[is_second];
    close(pair[!is_second]);
    /* That is a dialogue between two processes that share one CPU, and sleep when they wait. */
    bool crowded = strcmp(argv[1], "crowded") == 0;
    CPU_ZERO(&cpus);
    CPU_SET(is_second && !crowded, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "cannot run on CPUs 0 and 1");
    alarm(TIME_LIMIT);
    join(trade, crowded);
    barrier();
    double figure = run(argv[1], (size_t)size, count);
    barrier();
    trade("x", 1, blob);
    if (is_second)
        _exit(0);
    require(wait(&status) > 0 && status == 0, "the other process has failed");
    printf("%.4f\n", figure);
    _exit(fflush(stdout) != 0);
}
