/* What the benchmarks share. Any failure ends the process. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <sennit.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

int32_t must(int32_t result);
_Noreturn void die(const char *what);

double now_ns(void);

/* Sorts the values. */
double median(double *values, size_t count);

void pin_to_cpu(int cpu);

/* A worker on loopback, with a context of its own that lasts as long as the process. */
struct side {
    sennit_context *context;
    sennit_worker *worker;
    sennit_queue *queue;
    int descriptor;
};

struct side open_side(const char *transports);
/* The same on other interfaces, for a network namespace that the benchmark has made. */
struct side open_side_on(const char *transports, const char *interfaces);

/* Waits for this many entries, none of which may have failed, and returns the last. */
sennit_completion finish(const struct side *side, int count);

/* A forked process that dies with its parent, and a loopback TCP socket between the two. */
struct partner {
    /* 0 in the child. */
    pid_t pid;
    int socket;
};

struct partner fork_partner(void);

/* Ends the child, and in the parent waits for that. */
void join_partner(struct partner partner);

/* Each side gives a number and gets the other's. */
double trade(struct partner partner, double mine);

/* Both call it, and the child listens. When all are made, each carries a message each way. */
sennit_endpoint *connect_sides(struct partner partner, const struct side *side, int connections);

#endif
