/* The shared memory of ranks that all exchange messages: while they do, and after a rest. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    RANKS = 64,
    SIZE = 64 << 10,
    EXCHANGES = 20,
    ADDRESS_ROOM = 2048,
    REST_SECONDS = 4
};

struct address {
    uint32_t length;
    char bytes[ADDRESS_ROOM];
};

/* The whole machine's, so nothing else should be running. */
static double shared_mib(void)
{
    char line[256];
    double kib = 0;
    FILE *file = fopen("/proc/meminfo", "r");
    if (!file)
        die("/proc/meminfo");
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, "Shmem:", 6) == 0)
            kib = strtod(line + 6, NULL);
    }
    (void)fclose(file);
    return kib / 1024;
}

static void exchange(const struct side *side, sennit_endpoint *const *peers, size_t size)
{
    static char out[SIZE], in[RANKS][SIZE];
    for (int i = 0; i < RANKS - 1; i++) {
        must(sennit_tag_recv(side->worker, peers[i], 1, UINT64_MAX, in[i], size, NULL, 0));
        must(sennit_tag_send(peers[i], 1, out, size, NULL, 0));
    }
    finish(side, 2 * (RANKS - 1));
}

/* Each trade with the parent is a point at which all ranks stand together. */
static void run_rank(struct partner parent, int rank, struct address *addresses)
{
    struct side side = open_side("shm");
    struct address *own = &addresses[rank];
    sennit_endpoint *peers[RANKS - 1];
    sennit_completion none;
    own->length = (uint32_t)must(sennit_worker_address(side.worker, 0, own->bytes, ADDRESS_ROOM));
    trade(parent, 0);
    trade(parent, 0);
    for (int i = 0; i < RANKS - 1; i++) {
        const struct address *theirs = &addresses[(rank + 1 + i) % RANKS];
        must(sennit_endpoint_connect(side.worker, theirs->bytes, theirs->length, NULL, &peers[i]));
    }
    exchange(&side, peers, 8);
    trade(parent, 0);
    trade(parent, 0);
    for (int i = 0; i < EXCHANGES; i++)
        exchange(&side, peers, SIZE);
    trade(parent, 0);
    sennit_queue_wait(side.queue, &none, sizeof none, 1, REST_SECONDS * INT64_C(1000000000));
    trade(parent, 0);
    trade(parent, 0);
    join_partner(parent);
}

static double meet(const struct partner *ranks)
{
    for (int rank = 0; rank < RANKS; rank++)
        trade(ranks[rank], 0);
    return shared_mib();
}

int main(void)
{
    struct partner ranks[RANKS];
    struct address *addresses = mmap(NULL, RANKS * sizeof *addresses, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (addresses == MAP_FAILED)
        die("mmap");
    double before = shared_mib();
    for (int rank = 0; rank < RANKS; rank++) {
        if ((ranks[rank] = fork_partner()).pid == 0)
            run_rank(ranks[rank], rank, addresses);
    }
    meet(ranks);
    meet(ranks);
    double idle = meet(ranks), start = now_ns();
    meet(ranks);
    double busy = meet(ranks), seconds = (now_ns() - start) / 1e9, rested = meet(ranks);
    meet(ranks);
    for (int rank = 0; rank < RANKS; rank++)
        join_partner(ranks[rank]);
    printf("%d ranks hold %.0f MiB when idle, %.0f after %d exchanges of %d KiB in %.1f s, and "
           "%.0f after %d s of rest\n",
           RANKS, idle - before, busy - before, EXCHANGES, SIZE >> 10, seconds, rested - before,
           REST_SECONDS);
    return 0;
}
