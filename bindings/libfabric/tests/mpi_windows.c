/*
 * One-sided MPI: each kind of window, of synchronisation and of accumulate, with checked results.
 *
 * Usage: mpi_windows [hints] [no-dynamic-window]
 */
#include "mpi_check.h"

#include <stdint.h>
#include <string.h>

enum {
    ROUNDS = 8,
    ELEMENTS = 700
};

static bool gives_hints;

/* MPICH leaves accumulates to the network only if it is told that none goes by shared memory. */
static MPI_Win expose(void *memory, size_t count, size_t width)
{
    MPI_Win window;
    MPI_Info info;
    MPI_Info_create(&info);
    if (gives_hints) {
        MPI_Info_set(info, "disable_shm_accumulate", "true");
        MPI_Info_set(info, "which_accumulate_ops", "sum,min,max,replace,no_op");
    }
    MPI_Win_create(memory, (MPI_Aint)(count * width), (int)width, info, MPI_COMM_WORLD, &window);
    MPI_Info_free(&info);
    return window;
}

/* Ends a passive epoch, and makes what the others did visible here. */
static void end_epoch(MPI_Win window)
{
    MPI_Win_flush_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
}

static void fences(void)
{
    int *exposed = new_numbers(LARGE, 0), *local = new_numbers(LARGE, rank);
    MPI_Win window = expose(exposed, LARGE, sizeof(int));
    MPI_Win_fence(0, window);
    MPI_Put(local, LARGE, MPI_INT, next, 0, LARGE, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(are_numbers(exposed, LARGE, previous));
    MPI_Get(local, LARGE - 1, MPI_INT, previous, 1, LARGE - 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(are_numbers(local, LARGE - 1, 7 + (previous + ranks - 1) % ranks));
    MPI_Win_free(&window);
    free(exposed);
    free(local);
}

static void post_and_start(void)
{
    int *exposed = new_numbers(ELEMENTS, -1), *local = new_numbers(ELEMENTS, rank);
    MPI_Win window = expose(exposed, ELEMENTS, sizeof(int));
    MPI_Group all, origin, target;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Put(local, ELEMENTS, MPI_INT, next, 0, ELEMENTS, MPI_INT, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(are_numbers(exposed, ELEMENTS, previous));
    MPI_Win_free(&window);
    MPI_Group_free(&all);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    free(exposed);
    free(local);
}

/* An increment by get and put is right only if the lock excludes the others. */
static void exclusive_locks(void)
{
    long *total, value;
    MPI_Win window;
    MPI_Win_allocate(sizeof *total, sizeof *total, MPI_INFO_NULL, MPI_COMM_WORLD, &total, &window);
    *total = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
    CHECK(value == (long)ROUNDS * ranks);
    MPI_Win_free(&window);
}

static void accumulates(void)
{
    static double exposed[3][ELEMENTS], local[ELEMENTS];
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN, MPI_MAX};
    for (int i = 0; i < ELEMENTS; i++) {
        local[i] = (i + rank) % ranks + 0.5;
        exposed[1][i] = 1000;
    }
    MPI_Win window = expose(exposed, 3 * ELEMENTS, sizeof(double));
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < 3 * ROUNDS; i++)
        MPI_Accumulate(local, ELEMENTS, MPI_DOUBLE, 0, i % 3 * ELEMENTS, ELEMENTS, MPI_DOUBLE,
                       ops[i % 3], window);
    end_epoch(window);
    for (int i = 0; rank == 0 && i < ELEMENTS; i++)
        CHECK(exposed[0][i] == ROUNDS * ranks * ranks / 2.0 && exposed[1][i] == 0.5 &&
              exposed[2][i] == ranks - 0.5);
    MPI_Win_free(&window);
}

/* Accumulates from one origin take effect in order, with no flush between them. */
static void ordered_fetches(void)
{
    static int found[ROUNDS][ELEMENTS];
    int *exposed = new_numbers(ELEMENTS, 0), *values[ROUNDS];
    MPI_Win window = expose(exposed, ELEMENTS, sizeof(int));
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ROUNDS; i++)
        MPI_Get_accumulate(values[i] = new_numbers(ELEMENTS, i + 1), ELEMENTS, MPI_INT, found[i],
                           ELEMENTS, MPI_INT, next, 0, ELEMENTS, MPI_INT, MPI_REPLACE, window);
    end_epoch(window);
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(are_numbers(found[i], ELEMENTS, i));
        free(values[i]);
    }
    CHECK(are_numbers(exposed, ELEMENTS, ROUNDS));
    MPI_Win_free(&window);
    free(exposed);
}

static void tickets_and_swaps(void)
{
    const int64_t one = 1, nobody = -1, own = rank;
    int64_t exposed[2] = {0, nobody}, ticket, tickets = 0, holder, winners = 0;
    MPI_Win window = expose(exposed, 2, sizeof *exposed);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        tickets += ticket;
    }
    /* Open MPI 4.1 crashes when a rank swaps in its own window. */
    for (int i = 0; i < 2 && rank != 0; i++) {
        MPI_Compare_and_swap(&own, &nobody, &holder, MPI_INT64_T, 0, 1, window);
        MPI_Win_flush(0, window);
        winners += holder == nobody;
    }
    end_epoch(window);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(tickets == ROUNDS * ranks * (ROUNDS * ranks - 1) / 2 && winners == 1);
    MPI_Win_free(&window);
}

static void strides_and_requests(void)
{
    int *exposed = new_numbers(2 * ELEMENTS, 0), *local = new_numbers(ELEMENTS, 100 + rank);
    int *back = new_numbers(ELEMENTS, -1);
    MPI_Win window = expose(exposed, 2 * ELEMENTS, sizeof(int));
    MPI_Datatype every_other;
    MPI_Request request;
    MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Win_lock_all(0, window);
    MPI_Put(local, ELEMENTS, MPI_INT, next, 1, 1, every_other, window);
    MPI_Win_flush(next, window);
    MPI_Rget(back, ELEMENTS, MPI_INT, next, 1, 1, every_other, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    end_epoch(window);
    CHECK(are_numbers(back, ELEMENTS, 100 + rank));
    for (int i = 0; i < ELEMENTS; i++)
        CHECK(exposed[2 * i] == 14 * i && exposed[2 * i + 1] == 7 * i + 100 + previous);
    MPI_Type_free(&every_other);
    MPI_Win_free(&window);
    free(exposed);
    free(local);
    free(back);
}

static void dynamic_window(void)
{
    int *exposed = new_numbers(MEDIUM, -1), *local = new_numbers(MEDIUM, rank);
    MPI_Aint own, theirs;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, exposed, MEDIUM * sizeof(int));
    MPI_Get_address(exposed, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 1, &theirs, 1, MPI_AINT, next, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, window);
    MPI_Put(local, MEDIUM, MPI_INT, next, theirs, MEDIUM, MPI_INT, window);
    end_epoch(window);
    CHECK(are_numbers(exposed, MEDIUM, previous));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(window, exposed);
    MPI_Win_free(&window);
    free(exposed);
    free(local);
}

int main(int count, char **arguments)
{
    static const struct mpi_case cases[] = {
        {"fences", fences},
        {"post and start", post_and_start},
        {"exclusive locks", exclusive_locks},
        {"accumulates", accumulates},
        {"ordered fetches", ordered_fetches},
        {"tickets and swaps", tickets_and_swaps},
        {"strides and requests", strides_and_requests},
        {"dynamic window", dynamic_window},
    };
    bool skips_last = false;
    for (int i = 1; i < count; i++) {
        gives_hints |= strcmp(arguments[i], "hints") == 0;
        skips_last |= strcmp(arguments[i], "no-dynamic-window") == 0;
    }
    return run_cases(cases, sizeof cases / sizeof *cases - skips_last);
}
