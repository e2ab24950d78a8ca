/* SPDX-License-Identifier: MIT */

/* The bytes that --verify sends. They differ from message to message and from word to word. */

#ifndef PERF_PATTERN_H
#define PERF_PATTERN_H

#include <stdint.h>

/* Scrambles a number. No two give the same result. */
uint64_t scramble(uint64_t number);

void pattern_fill(void *data, uint64_t size, uint64_t message);

/* Fails unless `data` holds that message's bytes from `offset` on, which is a multiple of 8. */
void pattern_check(const void *data, uint64_t size, uint64_t message, uint64_t offset);

#endif
