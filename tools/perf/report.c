/* SPDX-License-Identifier: MIT */

#include "report.h"

#include "../common/json.h"

#include <inttypes.h>

static double mib_per_second(uint64_t size, double nanoseconds)
{
    return (double)size / (1 << 20) * 1e9 / nanoseconds;
}

static void print_size(uint64_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    printf("%8" PRIu64 " %-3s", size, units[unit]);
}

void report_heading(const struct test *test, const char *transport, bool verify, bool cuda)
{
    printf("%s over %s%s%s; times are %s\n", test->name, transport, cuda ? ", in CUDA memory" : "",
           verify ? ", verified" : "",
           test->shape == SHAPE_PING_PONG ? "one way" : "for each operation");
    printf("%8s     %10s %11s %11s %11s %11s %10s", "size", "iters", "mean us", "median us",
           "99th us", "messages/s", "MiB/s");
    if (test->contiguous)
        printf(" %10s %6s", "contiguous", "ratio");
    putchar('\n');
    flush_output();
}

void report_row(const struct plan *plan, const struct result *result)
{
    print_size(plan->size);
    printf(" %10" PRIu64 " %11.3f %11.3f %11.3f %11.0f %10.1f", plan->iterations,
           result->mean_ns / 1e3, result->median_ns / 1e3, result->p99_ns / 1e3,
           1e9 / result->mean_ns, mib_per_second(plan->size, result->mean_ns));
    if (plan->test->contiguous)
        printf(" %10.1f %6.2f", mib_per_second(plan->size, result->contiguous_ns),
               result->contiguous_ns / result->mean_ns);
    putchar('\n');
    flush_output();
}

void report_json(const struct plan *plan, const char *transport, const struct result *result)
{
    struct json json = {0};
    json_open(&json, NULL, '{');
    json_string(&json, "test", plan->test->name);
    json_string(&json, "transport", transport);
    json_string(&json, "memory", plan->cuda ? "cuda" : "host");
    json_integer(&json, "size", plan->size);
    json_integer(&json, "iters", plan->iterations);
    json_bool(&json, "regions", plan->regions);
    json_bool(&json, "verified", plan->verify);
    json_number(&json, "latency_us", result->mean_ns / 1e3);
    json_number(&json, "median_us", result->median_ns / 1e3);
    json_number(&json, "p99_us", result->p99_ns / 1e3);
    json_number(&json, "messages_per_s", 1e9 / result->mean_ns);
    json_number(&json, "mib_per_s", mib_per_second(plan->size, result->mean_ns));
    if (plan->test->contiguous) {
        json_integer(&json, "blocks", plan->size / BATCH_BLOCK);
        json_number(&json, "contiguous_mib_per_s",
                    mib_per_second(plan->size, result->contiguous_ns));
        json_number(&json, "ratio_to_contiguous", result->contiguous_ns / result->mean_ns);
    }
    if (plan->cuda) {
        json_number(&json, "device_copy_mib_per_s",
                    mib_per_second(plan->size, result->device_copy_ns));
        json_number(&json, "host_copy_mib_per_s", mib_per_second(plan->size, result->host_copy_ns));
    }
    json_close(&json, '}');
    putchar('\n');
    flush_output();
}
