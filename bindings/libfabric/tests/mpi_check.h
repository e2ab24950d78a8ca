/* What the MPI test programs share. Each runs on any number of ranks from 2. */
#ifndef SNF_TESTS_MPI_CHECK_H
#define SNF_TESTS_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_RANKS = 64,
    /* In ints: past the eager limit, and far past any ring or socket buffer. */
    MEDIUM = 50000,
    LARGE = 4 << 20,
    TIME_LIMIT_S = 100
};

static int rank, ranks, next, previous;

#define CHECK(condition) check(condition, #condition, __LINE__)

static inline void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static inline int *new_numbers(int count, int seed)
{
    int *numbers = malloc(count * sizeof *numbers);
    CHECK(numbers != NULL);
    for (int i = 0; i < count; i++)
        numbers[i] = 7 * i + seed;
    return numbers;
}

static inline bool are_numbers(const int *numbers, int count, int seed)
{
    for (int i = 0; i < count; i++) {
        if (numbers[i] != 7 * i + seed)
            return false;
    }
    return true;
}

struct mpi_case {
    const char *name;
    void (*run)(void);
};

static inline int run_cases(const struct mpi_case *cases, size_t count)
{
    alarm(TIME_LIMIT_S);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks >= 2 && ranks <= MOST_RANKS);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    for (size_t i = 0; i < count; i++) {
        cases[i].run();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            printf("passed: %s\n", cases[i].name);
        fflush(stdout);
    }
    return MPI_Finalize();
}

#endif
