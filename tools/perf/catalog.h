/* SPDX-License-Identifier: MIT */

/* The tests that there are. */

#ifndef PERF_CATALOG_H
#define PERF_CATALOG_H

#include "run.h"

/* The largest size or number of iterations. */
#define MAX_QUANTITY (UINT64_C(1) << 40)

/* Ends with an entry that has no name. */
extern const struct test tests[];

/* Returns NULL for an unknown name. */
const struct test *find_test(const char *name);

bool test_takes_size(const struct test *test, uint64_t size);

#endif
