/* SPDX-License-Identifier: MIT */

#include "run.h"

#include "memory.h"
#include "one_sided.h"

#include <stdlib.h>
#include <time.h>

enum {
    MAX_SAMPLES = 10000,
    MAX_VERIFIED_BYTES = 256 << 20,
    FILLING = 0x5a
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint64_t choose_window(const struct plan *plan)
{
    uint64_t window = plan->test->shape == SHAPE_STREAM ? MAX_IN_FLIGHT : 1;
    while (plan->verify && window > 1 && window * plan->size > MAX_VERIFIED_BYTES)
        window /= 2;
    return window;
}

static void register_buffers(struct run *run, uint64_t size)
{
    const sennit_region_options options = {.size = sizeof options,
                                           .flags = run->cuda ? SENNIT_REGION_CUDA : 0};
    unsigned char *const buffers[] = {run->outgoing, run->incoming};
    for (size_t i = 0; i < 2 && buffers[i]; i++)
        must(sennit_region_register(run->link->context, buffers[i], size, &options,
                                    &run->local_regions[i]),
             "make a region");
}

static struct run set_up(struct link *link, const struct plan *plan)
{
    static const sennit_op_options on_gpu = {.size = sizeof on_gpu, .flags = SENNIT_OP_CUDA};
    struct run run = {.link = link,
                      .size = plan->size,
                      .verify = plan->verify,
                      .cuda = plan->cuda,
                      .options = plan->cuda ? &on_gpu : NULL,
                      .window = choose_window(plan)};
    uint64_t room = run.size * (run.verify && plan->test->one_sided ? run.window : 1);
    if (plan->test->one_sided) {
        /* It puts from and gets into the same memory. */
        run.outgoing = memory_allocate(run.cuda, room, FILLING);
        open_regions(&run, room);
    } else if (!plan->test->lends) {
        run.outgoing = memory_allocate(run.cuda, run.size, FILLING);
        run.incoming = memory_allocate(run.cuda, run.size, FILLING);
    }
    if (plan->regions)
        register_buffers(&run, room);
    if (plan->test->contiguous)
        run.extents = scatter_blocks(run.size / BATCH_BLOCK);
    return run;
}

static void tear_down(struct run *run)
{
    link_barrier(run->link);
    if (run->region)
        close_regions(run);
    for (size_t i = 0; i < 2 && run->local_regions[i]; i++)
        must(sennit_region_release(run->local_regions[i]), "release a region");
    memory_free(run->cuda, run->outgoing);
    memory_free(run->cuda, run->incoming);
    free(run->extents);
}

/* Returns the nanoseconds that an iteration took on average. */
static double time_pass(struct run *run, pass_function *pass, uint64_t count)
{
    link_barrier(run->link);
    int64_t start = now_ns();
    run->sampled_at = start;
    pass(run, count);
    return (double)(now_ns() - start) / (double)count;
}

static double warm_up_and_time(struct run *run, pass_function *pass, uint64_t count)
{
    time_pass(run, pass, (count + 9) / 10);
    return time_pass(run, pass, count);
}

/* Iterations that end in one poll share the time since the one before. */
void run_take_samples(struct run *run, uint64_t finished)
{
    int64_t now = now_ns();
    for (uint64_t i = 0; i < finished; i++)
        run->samples[run->sample_count++] = (double)(now - run->sampled_at) / (double)finished;
    run->sampled_at = now;
}

static int compare_samples(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The least of the sorted samples that `percent` of them do not exceed. */
static double percentile(const double *sorted, uint64_t count, uint64_t percent)
{
    return sorted[(count * percent + 99) / 100 - 1];
}

static double time_copies(const struct run *run, void *to, uint64_t count)
{
    memory_copy(true, to, run->outgoing, run->size);
    int64_t start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        memory_copy(true, to, run->outgoing, run->size);
    return (double)(now_ns() - start) / (double)count;
}

static void time_driver(const struct run *run, uint64_t count, struct result *result)
{
    void *on_gpu = memory_allocate(true, run->size, 0), *pinned = memory_pin(run->size);
    result->device_copy_ns = time_copies(run, on_gpu, count);
    result->host_copy_ns = time_copies(run, pinned, count);
    memory_free(true, on_gpu);
    memory_unpin(pinned);
}

struct result run_plan(struct link *link, const struct plan *plan)
{
    const struct test *test = plan->test;
    double legs = test->shape == SHAPE_PING_PONG && !link_is_alone(link) ? 2 : 1;
    struct run run = set_up(link, plan);
    struct result result = {.mean_ns = warm_up_and_time(&run, test->pass, plan->iterations) / legs};
    if (test->contiguous)
        result.contiguous_ns = warm_up_and_time(&run, test->contiguous, plan->iterations);

    uint64_t count = plan->iterations < MAX_SAMPLES ? plan->iterations : MAX_SAMPLES;
    double *samples = allocate(count, sizeof *samples);
    run.samples = link->is_client ? samples : NULL;
    time_pass(&run, test->pass, count);
    qsort(samples, count, sizeof *samples, compare_samples);
    result.median_ns = percentile(samples, count, 50) / legs;
    result.p99_ns = percentile(samples, count, 99) / legs;
    free(samples);
    if (run.cuda && link->is_client)
        time_driver(&run, count, &result);

    tear_down(&run);
    return result;
}
