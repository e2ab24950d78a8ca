/* SPDX-License-Identifier: MIT */

#include "catalog.h"

#include "loans.h"
#include "one_sided.h"
#include "two_sided.h"

#include <string.h>

const struct test tests[] = {
    {.name = "tag-lat",
     .summary = "Tagged ping-pong",
     .pass = tag_ping_pong,
     .shape = SHAPE_PING_PONG,
     .default_size = 8,
     .default_iterations = 100000,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "tag-bw",
     .summary = "A stream of tagged messages",
     .pass = tag_stream,
     .shape = SHAPE_STREAM,
     .default_size = 64 << 10,
     .default_iterations = 1000000,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "am-lat",
     .summary = "Ping-pong of active messages",
     .pass = am_ping_pong,
     .shape = SHAPE_PING_PONG,
     .default_size = 8,
     .default_iterations = 100000,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "am-bw",
     .summary = "A stream of active messages",
     .pass = am_stream,
     .shape = SHAPE_STREAM,
     .default_size = 64 << 10,
     .default_iterations = 1000000,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "loan-lat",
     .summary = "Ping-pong of loaned buffers, which shm does not copy",
     .pass = loan_ping_pong,
     .shape = SHAPE_PING_PONG,
     .lends = true,
     .default_size = 4096,
     .default_iterations = 100000,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "put-lat",
     .summary = "Ping-pong of puts, each side watching its memory",
     .pass = put_ping_pong,
     .shape = SHAPE_PING_PONG,
     .one_sided = true,
     .default_size = 8,
     .default_iterations = 100000,
     .min_size = 1,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "put-bw",
     .summary = "A stream of puts",
     .pass = put_stream,
     .shape = SHAPE_STREAM,
     .one_sided = true,
     .default_size = 64 << 10,
     .default_iterations = 1000000,
     .min_size = 1,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "get-bw",
     .summary = "A stream of gets",
     .pass = get_stream,
     .shape = SHAPE_STREAM,
     .one_sided = true,
     .default_size = 64 << 10,
     .default_iterations = 1000000,
     .min_size = 1,
     .max_size = MAX_QUANTITY,
     .size_step = 1},
    {.name = "fadd-lat",
     .summary = "One fetch-and-add at a time, on 4 or 8 bytes",
     .pass = fetch_and_add,
     .shape = SHAPE_SERIAL,
     .one_sided = true,
     .default_size = 8,
     .default_iterations = 100000,
     .min_size = 4,
     .max_size = 8,
     .size_step = 4},
    {.name = "batch-bw",
     .summary = "Batches of scattered 4 KiB blocks, beside one put of the same total size",
     .pass = batch_stream,
     .contiguous = put_stream,
     .shape = SHAPE_SERIAL,
     .one_sided = true,
     .default_size = 64 << 20,
     .default_iterations = 10000,
     .min_size = BATCH_BLOCK,
     .max_size = MAX_QUANTITY,
     .size_step = BATCH_BLOCK},
    {0},
};

const struct test *find_test(const char *name)
{
    for (const struct test *test = tests; test->name; test++) {
        if (strcmp(test->name, name) == 0)
            return test;
    }
    return NULL;
}

bool test_takes_size(const struct test *test, uint64_t size)
{
    return size >= test->min_size && size <= test->max_size && size % test->size_step == 0;
}
