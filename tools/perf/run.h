/* SPDX-License-Identifier: MIT */

/* One test at one size: what both sides set up, and how the client times it. */

#ifndef PERF_RUN_H
#define PERF_RUN_H

#include "link.h"

enum {
    MAX_IN_FLIGHT = 32,
    BATCH_BLOCK = 4096
};

struct run;

/* Both sides call it: does `count` iterations, and returns when the receiver has everything. */
typedef void pass_function(struct run *run, uint64_t count);

enum shape {
    /* One message each way in turn. An iteration is both. */
    SHAPE_PING_PONG,
    /* One operation at a time. */
    SHAPE_SERIAL,
    /* Up to MAX_IN_FLIGHT at a time. */
    SHAPE_STREAM
};

struct test {
    const char *name;
    const char *summary;
    pass_function *pass;
    /* What the test is reported beside, or NULL. */
    pass_function *contiguous;
    enum shape shape;
    bool one_sided;
    /* Its buffers are the library's, and so in host memory. */
    bool lends;
    uint64_t default_size;
    uint64_t default_iterations;
    /* Its sizes are the multiples of `size_step` from `min_size` to `max_size`. */
    uint64_t min_size;
    uint64_t max_size;
    uint64_t size_step;
};

struct plan {
    const struct test *test;
    uint64_t size;
    uint64_t iterations;
    bool verify, cuda, regions;
};

/* Times are for one message or operation: for a ping-pong, one way. */
struct result {
    double mean_ns;
    double median_ns;
    double p99_ns;
    double contiguous_ns;
    /* On a GPU: the driver's own copy of that size within it, and to pinned host memory. */
    double device_copy_ns;
    double host_copy_ns;
};

struct run {
    struct link *link;
    uint64_t size;
    bool verify, cuda;
    /* For each operation with a buffer. NULL for host memory. */
    const sennit_op_options *options;
    uint64_t window;
    /* The number of the pass's first message. Each pass leaves it past its last. */
    uint64_t sequence;

    /*
     * Memory to send from and to receive into, and the region that the partner reaches.
     * Operations in flight share their first `size` bytes, as in ucx_perftest, unless they are
     * verified: then each one-sided operation has a slot, and each message a buffer, of its own.
     */
    unsigned char *outgoing;
    unsigned char *incoming;
    unsigned char *exposed;
    sennit_region *region;
    /* With --regions, those of `outgoing` and `incoming`. */
    sennit_region *local_regions[2];
    sennit_key *key;
    sennit_extent *extents;

    /* Not NULL only in the pass that samples, so that no other reads the clock. */
    double *samples;
    uint64_t sample_count;
    int64_t sampled_at;
};

/* Both sides call it with the same plan. Only the client's result means anything. */
struct result run_plan(struct link *link, const struct plan *plan);

void run_take_samples(struct run *run, uint64_t finished);

/* Passes call this whenever `finished` more iterations have ended. */
static inline void run_sample(struct run *run, uint64_t finished)
{
    if (run->samples && finished)
        run_take_samples(run, finished);
}

#endif
