/* SPDX-License-Identifier: MIT */

/* The passes that put, get and add, on regions that the library allocated. */

#ifndef PERF_ONE_SIDED_H
#define PERF_ONE_SIDED_H

#include "run.h"

/* Each side allocates a region, and gets the key to the other's. */
void open_regions(struct run *run, uint64_t size);
void close_regions(struct run *run);

/* Extents that move every block once, shuffled on both sides, and the same in every process. */
sennit_extent *scatter_blocks(uint64_t count);

pass_function put_ping_pong, put_stream, get_stream, batch_stream, fetch_and_add;

#endif
