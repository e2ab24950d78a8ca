/* SPDX-License-Identifier: MIT */

#include "log.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MOST_LINES = 4096
};

static struct kept {
    pthread_mutex_t lock;
    py_log_line *first, *last;
    atomic_uint count;
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void keep_line(void *asked_for, uint32_t level, const char *text)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    pthread_mutex_lock(&kept.lock);
    py_log_line *line = kept.count < MOST_LINES ? malloc(sizeof *line) : NULL;
    if (line) {
        *line = (py_log_line){.time = (double)now.tv_sec + (double)now.tv_nsec / 1e9,
                              .level = level,
                              .asked_for = asked_for};
        (void)snprintf(line->text, sizeof line->text, "%s", text);
        *(kept.last ? &kept.last->next : &kept.first) = line;
        kept.last = line;
        kept.count++;
    } else if (kept.last) {
        kept.last->lost++;
    }
    pthread_mutex_unlock(&kept.lock);
}

void log_attach(sennit_context_options *options, bool asked_for)
{
    options->log = keep_line;
    options->log_argument = asked_for ? &kept : NULL;
}

bool log_has_lines(void)
{
    return atomic_load_explicit(&kept.count, memory_order_relaxed) > 0;
}

bool log_take(py_log_line *line)
{
    pthread_mutex_lock(&kept.lock);
    py_log_line *first = kept.first;
    if (first) {
        *line = *first;
        kept.first = first->next;
        kept.last = kept.first ? kept.last : NULL;
        kept.count--;
    }
    pthread_mutex_unlock(&kept.lock);
    bool taken = first;
    free(first);
    return taken;
}

void log_disown(void)
{
    /* The list may be half changed, so its few lines are leaked. */
    kept = (struct kept){.lock = PTHREAD_MUTEX_INITIALIZER};
}
