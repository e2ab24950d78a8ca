/* SPDX-License-Identifier: MIT */

/* Runs one cmocka case in several modes of a worker. */

#ifndef TESTS_THREADS_CASES_H
#define TESTS_THREADS_CASES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sennit.h>

static uint32_t modes[] = {SENNIT_MODE_SINGLE, SENNIT_MODE_SHARED, SENNIT_MODE_THREADED};

#define IN_MODE(test, mode)                                                                        \
    ((struct CMUnitTest){.name = #test "_" #mode,                                                  \
                         .test_func = (test),                                                      \
                         .initial_state = &modes[SENNIT_MODE_##mode]})
#define IN_LOCKED_MODES(test) IN_MODE(test, SHARED), IN_MODE(test, THREADED)
#define IN_EVERY_MODE(test) IN_MODE(test, SINGLE), IN_LOCKED_MODES(test)

static inline uint32_t mode_of(void **state)
{
    return *(const uint32_t *)*state;
}

#endif
