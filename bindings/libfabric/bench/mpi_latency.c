/* Prints the one-way latency between two ranks, in µs, at each size. Usage: mpi_latency SIZE... */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void bounce(int rank, char *buffers, int size, long round_trips)
{
    for (long step = rank; step < 2 * round_trips + rank; step++) {
        if (step % 2 == 0)
            MPI_Send(buffers, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffers + size, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
}

int main(int count, char **arguments)
{
    int rank, ranks;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < count; i++) {
        const int size = (int)strtol(arguments[i], NULL, 10);
        char *buffers = size > 0 ? malloc(2 * (size_t)size) : NULL;
        if (ranks != 2 || !buffers) {
            fprintf(stderr, "Usage: mpirun -np 2 %s SIZE...\n", arguments[0]);
            free(buffers);
            return MPI_Abort(MPI_COMM_WORLD, 2);
        }
        const long round_trips = 100000000 / (size + 3000L) + 1;
        memset(buffers, 1, 2 * (size_t)size);
        bounce(rank, buffers, size, round_trips / 4 + 1);
        double start = MPI_Wtime();
        bounce(rank, buffers, size, round_trips);
        if (rank == 0)
            printf("message %d %.4f\n", size,
                   (MPI_Wtime() - start) * 1e6 / 2 / (double)round_trips);
        free(buffers);
    }
    return MPI_Finalize();
}
