/* SPDX-License-Identifier: MIT */

/*
 * Keeps the library's log until Python takes it. A line arises under a worker's lock and on any
 * thread, where no Python code may run. cffi reads this header too.
 */

#ifndef SENNIT_PYTHON_LOG_H
#define SENNIT_PYTHON_LOG_H

#include <sennit.h>
#include <stdbool.h>

typedef struct py_log_line {
    /* Seconds since the epoch. */
    double time;
    uint32_t level;
    /* How many lines were lost after this one, for lack of room. */
    uint32_t lost;
    /* The program chose the setting log_level itself. */
    bool asked_for;
    char text[1024];
    struct py_log_line *next;
} py_log_line;

/* Has the log of a new context kept here. */
void log_attach(sennit_context_options *options, bool asked_for);

bool log_has_lines(void);

/* Takes the oldest line, if there is one. */
bool log_take(py_log_line *line);

/* For the child of a fork, where the lines are the parent's and the lock's holder may not exist. */
void log_disown(void);

#endif
