/* What the test programs ask of the system for themselves. */
#ifndef TESTS_STRESS_HOST_H
#define TESTS_STRESS_HOST_H

#include <stdint.h>
#include <sys/types.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

int64_t now(void);

/*
 * Moves the process into a network of its own, which has only a loopback, so that no stale or
 * made-up address can lead to another program. Where that is denied, it exits with 77, a skip.
 */
void enter_private_network(void);

/* As fork, but it cannot fail, and the child dies with its parent. */
pid_t fork_bound_child(void);

/* How many the process has open. */
int count_descriptors(void);

/* In bytes, with ASan's allocator or with the C library's. */
uint64_t heap_in_use(void);

#endif
