/* An ordinary MPI program that checks what it receives. */
#include "mpi_check.h"

static int count_of(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static void wildcards(void)
{
    enum {
        EACH = 50
    };
    int expected[MOST_RANKS] = {0}, value;
    MPI_Status status;
    for (int tag = 0; rank != 0 && tag < EACH; tag++)
        MPI_Send(&(int){1000 * rank + tag}, 1, MPI_INT, 0, tag, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        CHECK(status.MPI_TAG == expected[status.MPI_SOURCE]++);
        CHECK(value == 1000 * status.MPI_SOURCE + status.MPI_TAG);
    }
}

/* Every rank sends the same tag to every rank, itself included, on two communicators. */
static void sources_and_communicators(void)
{
    MPI_Request requests[2 * MOST_RANKS];
    MPI_Comm communicators[2] = {MPI_COMM_WORLD};
    int values[2] = {rank, 100 + rank}, value;
    MPI_Comm_dup(MPI_COMM_WORLD, &communicators[1]);
    for (int i = 0; i < 2 * ranks; i++)
        MPI_Isend(&values[i % 2], 1, MPI_INT, i / 2, 5, communicators[i % 2], &requests[i]);
    for (int i = 2 * ranks - 1; i >= 0; i--) {
        MPI_Recv(&value, 1, MPI_INT, i / 2, 5, communicators[i % 2], MPI_STATUS_IGNORE);
        CHECK(value == i % 2 * 100 + i / 2);
    }
    for (int i = 0; i < 2 * ranks; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    MPI_Comm_free(&communicators[1]);
}

static void probe_one(int count)
{
    int *out = new_numbers(count, rank), *in = new_numbers(count, -1), found;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    MPI_Isend(out, count, MPI_INT, next, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, count - 1, MPI_INT, next, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Iprobe(previous, 2, MPI_COMM_WORLD, &found, &status);
    CHECK(!found);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 1 && count_of(&status) == count);
    MPI_Mprobe(previous, 1, MPI_COMM_WORLD, &message, &status);
    MPI_Recv(in, count, MPI_INT, previous, 1, MPI_COMM_WORLD, &status);
    CHECK(count_of(&status) == count - 1);
    MPI_Mrecv(in, count, MPI_INT, &message, &status);
    CHECK(count_of(&status) == count && are_numbers(in, count, previous));
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    free(out);
    free(in);
}

static void probes(void)
{
    probe_one(3);
    probe_one(MEDIUM);
}

static void synchronous_sends(void)
{
    MPI_Request request;
    int value, done;
    MPI_Issend(&rank, 1, MPI_INT, next, 1, MPI_COMM_WORLD, &request);
    MPI_Probe(previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(&value, 1, MPI_INT, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == previous);
    MPI_Irecv(&value, 1, MPI_INT, previous, 2, MPI_COMM_WORLD, &request);
    MPI_Ssend(&next, 1, MPI_INT, next, 2, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == rank);
}

static void truncate_one(int count)
{
    int *out = new_numbers(count, rank), in[5] = {[4] = -1}, error_class;
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(out, count, MPI_INT, next, 1, MPI_COMM_WORLD, &request);
    MPI_Error_class(MPI_Recv(in, 4, MPI_INT, previous, 1, MPI_COMM_WORLD, &status), &error_class);
    CHECK(error_class == MPI_ERR_TRUNCATE && in[4] == -1);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    free(out);
}

static void truncation(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    truncate_one(8);
    truncate_one(MEDIUM);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

static void cancel(void)
{
    int untouched = -1, value, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&untouched, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 1, &value, 1, MPI_INT, previous, 1, MPI_COMM_WORLD,
                 &status);
    CHECK(value == previous && untouched == -1);
}

static void collectives(void)
{
    int *numbers = new_numbers(MEDIUM, rank), *sums = new_numbers(MEDIUM, 0);
    int out[MOST_RANKS], in[MOST_RANKS];
    MPI_Allreduce(numbers, sums, MEDIUM, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < MEDIUM; i++)
        CHECK(sums[i] == 7 * i * ranks + ranks * (ranks - 1) / 2);
    MPI_Bcast(numbers, MEDIUM, MPI_INT, ranks - 1, MPI_COMM_WORLD);
    CHECK(are_numbers(numbers, MEDIUM, ranks - 1));
    for (int i = 0; i < ranks; i++)
        out[i] = 7 * rank + i;
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
    CHECK(are_numbers(in, ranks, rank));
    MPI_Allgather(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
    CHECK(are_numbers(in, ranks, 0));
    free(numbers);
    free(sums);
}

static void large_message(void)
{
    int *out = new_numbers(LARGE, rank), *in = new_numbers(LARGE, -1);
    MPI_Sendrecv(out, LARGE, MPI_INT, next, 1, in, LARGE, MPI_INT, previous, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(are_numbers(in, LARGE, previous));
    free(out);
    free(in);
}

static void one_sided(void)
{
    int *exposed = new_numbers(MEDIUM, 0), *local = new_numbers(MEDIUM, rank);
    MPI_Win window;
    MPI_Win_create(exposed, MEDIUM * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_fence(0, window);
    MPI_Put(local, MEDIUM, MPI_INT, next, 0, MEDIUM, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(are_numbers(exposed, MEDIUM, previous));
    MPI_Get(local, MEDIUM, MPI_INT, previous, 0, MEDIUM, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(are_numbers(local, MEDIUM, (previous + ranks - 1) % ranks));
    MPI_Accumulate(&ranks, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(rank != 0 || exposed[0] == previous + ranks * ranks);
    MPI_Win_free(&window);
    free(exposed);
    free(local);
}

int main(void)
{
    static const struct mpi_case cases[] = {
        {"wildcards", wildcards},     {"sources and communicators", sources_and_communicators},
        {"probes", probes},           {"synchronous sends", synchronous_sends},
        {"truncation", truncation},   {"cancel", cancel},
        {"collectives", collectives}, {"large message", large_message},
        {"one-sided", one_sided},
    };
    return run_cases(cases, sizeof cases / sizeof *cases);
}
