/*
 * Times collectives, and prints "NAME BYTES MICROSECONDS" for each. The same source is built
 * against MPI with -DWITH_MPI.
 *
 * Usage: collectives SECONDS [RANK SIZE PORT]
 *
 * Each figure is the median of five batches of back-to-back calls, which together take about
 * SECONDS. The size is that of the whole vector. A broadcast's root goes round the ranks, so that
 * it is timed to its arrival. Every result is checked.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank, size;

#ifdef WITH_MPI

#include <mpi.h>

static void start(char **arguments)
{
    (void)arguments;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static void barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcast(float *data, int count, int root)
{
    MPI_Bcast(data, count, MPI_FLOAT, root, MPI_COMM_WORLD);
}

static void all_reduce(const float *input, float *output, int count)
{
    MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(const float *input, float *output, int count)
{
    MPI_Allgather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
}

static void stop(void)
{
    MPI_Finalize();
}

#else

#include "support.h"

static struct side side;
static sennit_group *group;

/* A rank that has finished may leave meanwhile, which raises an event. */
static void await(int32_t posted)
{
    sennit_completion end = {.kind = SENNIT_KIND_ENDPOINT_DOWN};
    must(posted);
    while (end.kind == SENNIT_KIND_ENDPOINT_DOWN)
        must(sennit_queue_wait(side.queue, &end, 16, 1, SENNIT_FOREVER));
    if (end.status < 0)
        die("a collective failed");
}

static void start(char **arguments)
{
    rank = (int)strtol(arguments[0], NULL, 10);
    size = (int)strtol(arguments[1], NULL, 10);
    side = open_side("shm");
    await(sennit_group_join(side.worker, "127.0.0.1", strtoul(arguments[2], NULL, 10), rank, size,
                            NULL, &group, NULL, 0));
}

static void barrier(void)
{
    await(sennit_barrier(group, NULL, 0));
}

static void broadcast(float *data, int count, int root)
{
    await(sennit_broadcast(group, data, count, SENNIT_TYPE_FLOAT32, root, NULL, 0));
}

static void all_reduce(const float *input, float *output, int count)
{
    await(sennit_all_reduce(group, input, output, count, SENNIT_TYPE_FLOAT32, SENNIT_OPERATOR_SUM,
                            NULL, 0));
}

static void all_gather(const float *input, float *output, int count)
{
    await(sennit_all_gather(group, input, output, count, NULL, SENNIT_TYPE_FLOAT32, NULL, 0));
}

static void stop(void)
{
    must(sennit_worker_destroy(side.worker));
}

#endif

enum kind {
    BARRIER,
    ALL_REDUCE,
    BROADCAST,
    ALL_GATHER
};

enum {
    MOST_BYTES = 32 << 20,
    BATCHES = 5
};

static float *input, *output;

static double seconds_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double time_batch(enum kind kind, int count, int calls)
{
    barrier();
    double began = seconds_now();
    for (int call = 0; call < calls; call++) {
        if (kind == BARRIER)
            barrier();
        else if (kind == ALL_REDUCE)
            all_reduce(input, output, count);
        else if (kind == BROADCAST)
            broadcast(output, count, call % size);
        else
            all_gather(input, output, count / size);
    }
    barrier();
    return (seconds_now() - began) / calls;
}

static bool is_right(enum kind kind, int count)
{
    for (int i = 0; i < count; i++) {
        int expected = kind == ALL_REDUCE   ? size * (size + 1) / 2
                       : kind == ALL_GATHER ? 1 + i / (count / size)
                                            : 1;
        if (output[i] != (float)expected)
            return false;
    }
    return true;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(enum kind kind, int bytes, double seconds)
{
    static const char *const names[] = {"barrier", "all-reduce", "broadcast", "all-gather"};
    int count = bytes / (int)sizeof(float);
    double times[BATCHES];
    if (kind == ALL_GATHER)
        count = (count + size - 1) / size * size;
    for (int i = 0; i < count; i++)
        output[i] = input[i] = (float)(rank + 1);
    time_batch(kind, count, size);
    float calls = (float)(seconds / BATCHES / time_batch(kind, count, bytes < 1 << 16 ? 64 : 2));
    broadcast(&calls, 1, 0);
    for (int batch = 0; batch < BATCHES; batch++)
        times[batch] = time_batch(kind, count, 2 + (int)calls);
    if (!is_right(kind, count))
        exit(1);
    qsort(times, BATCHES, sizeof *times, compare);
    if (rank == 0)
        printf("%s %d %.3f\n", names[kind], bytes, times[BATCHES / 2] * 1e6);
}

int main(int argc, char **argv)
{
    static const int sizes[] = {8, 1 << 10, 1 << 16, 1 << 20, MOST_BYTES};
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 0.1;
    start(argv + 2);
    input = aligned_alloc(4096, MOST_BYTES + 4096);
    output = aligned_alloc(4096, MOST_BYTES + 4096);
    measure(BARRIER, 0, seconds);
    for (enum kind kind = ALL_REDUCE; kind <= ALL_GATHER; kind++) {
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
            measure(kind, sizes[i], seconds);
    }
    stop();
    return 0;
}
