/* SPDX-License-Identifier: MIT */

/*
 * Runs a part of the check in a process of its own, so that the rest goes on if a driver crashes or
 * hangs it.
 */

#ifndef PERF_CHILD_H
#define PERF_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    CHILD_TEXT_SIZE = 2048
};

struct child {
    pid_t pid;
    /* What it prints on standard error, and a pipe from it. Each side has its own end. */
    int errors, pipe;
};

/* Returns true in the new process, which must exit, and which has a minute for that. */
bool child_start(struct child *child);

/* In the child: starts that minute again. */
void child_extend(void);

/* Ends a child that is no longer needed, unless it ends by itself within a moment. */
void child_stop(const struct child *child);

/* Waits for its end, and returns whether it succeeded. `text` is what it said, and how it died. */
bool child_finish(struct child *child, char text[CHILD_TEXT_SIZE]);

#endif
