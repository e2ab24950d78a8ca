#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>

/* Run it once for each rank: all_reduce HOST PORT RANK SIZE */
int main(int argc, char **argv)
{
    sennit_context *context;
    sennit_worker *worker;
    sennit_group *group;
    sennit_worker_info info = {.size = sizeof info};
    sennit_completion done = {0};
    char why[512];
    if (argc != 5)
        return 2;
    uint32_t port = strtoul(argv[2], NULL, 10), rank = strtoul(argv[3], NULL, 10);
    uint32_t size = strtoul(argv[4], NULL, 10);
    double sums[] = {1, rank};

    /* The all-reduce waits while the group forms, and fails if that does. */
    if (sennit_context_create(NULL, &context) < 0 ||
        sennit_worker_create(context, NULL, &worker) < 0 ||
        sennit_worker_query(worker, &info) < 0 ||
        sennit_group_join(worker, argv[1], port, rank, size, NULL, &group, NULL, 0) < 0 ||
        sennit_all_reduce(group, sums, sums, 2, SENNIT_TYPE_FLOAT64, SENNIT_OPERATOR_SUM, NULL, 0) <
            0) {
        sennit_last_error(why, sizeof why);
        fprintf(stderr, "%s\n", why);
        return 1;
    }
    while (done.kind != SENNIT_KIND_COLLECTIVE)
        sennit_queue_wait(info.queue, &done, sizeof done, 1, SENNIT_FOREVER);
    sennit_worker_explain(worker, done.status, done.detail, why, sizeof why);
    if (done.status < 0)
        fprintf(stderr, "%s\n", why);
    else
        printf("%g ranks, which add up to %g\n", sums[0], sums[1]);
    sennit_worker_destroy(worker);
    sennit_context_release(context);
    return done.status < 0;
}
