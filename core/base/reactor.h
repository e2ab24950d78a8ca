/*
 * A worker's descriptors and timers, behind one epoll descriptor. Asking the kernel costs more
 * than a message in shared memory, so a spinning worker asks only on some progress calls: on each
 * just after an event, then ever more rarely, down to once in a few microseconds.
 */
#ifndef SN_BASE_REACTOR_H
#define SN_BASE_REACTOR_H

#include "base/timer.h"

#include <sys/epoll.h>

enum {
    SN_REACTOR_BATCH = 64,
    /* A flood of events holds the timers up for no more polls than this. */
    SN_REACTOR_BACKLOG_BATCHES = 1024,
    SN_REACTOR_CLOCK_STRIDE = 16
};

struct sn_watch {
    int fd;
    /* The EPOLL bits asked for; 0 while the reactor does not watch it. */
    uint32_t events;
    /* Returns whether more events are likely soon. */
    bool (*ready)(struct sn_watch *watch, uint32_t events);
};

/* What will likely end a sleep. `read` returns false if it found nothing. */
struct sn_guess {
    struct sn_watch *watch;
    bool (*read)(struct sn_watch *watch);
};

struct sn_reactor {
    uint32_t countdown, stride;
    uint64_t polled_at, polled_at_coarse;
    /* How many watched descriptors carry messages, and so are worth asking about more often. */
    uint32_t data_sockets;
    /* Of the latest poll, for the fast paths, which read no clock. */
    uint32_t stamp;
    int epoll_fd;
    struct sn_timers timers;
    struct sn_watch alarm;
    uint64_t alarm_at;
    struct epoll_event batch[SN_REACTOR_BATCH];
    int batch_size;
    /* How many polls in a row have left events behind. */
    uint32_t full_batches;
    /*
     * May be set after a hurry. The next poll reads it first, and if that pays, leaves the kernel
     * to the poll after. That one heeds no guess, so no descriptor waits longer.
     */
    struct sn_guess guess;
    bool guessed;
};

/* On failure it must still be closed. */
int32_t sn_reactor_open(struct sn_reactor *reactor);
void sn_reactor_close(struct sn_reactor *reactor);

/* Starts, changes or, with 0, stops watching. */
int32_t sn_reactor_watch(struct sn_reactor *reactor, struct sn_watch *watch, uint32_t events);

/* Stops watching and closes the descriptor. The watch may be freed at once, even in a handler. */
void sn_reactor_discard(struct sn_reactor *reactor, struct sn_watch *watch);

void sn_reactor_start_timer(struct sn_reactor *reactor, struct sn_timer *timer, uint64_t deadline);
void sn_reactor_stop_timer(struct sn_reactor *reactor, struct sn_timer *timer);

/* Returns whether anything happened. */
bool sn_reactor_poll(struct sn_reactor *reactor);

/*
 * Whether the latest poll found a timer due. The owner runs the timers after it has read what
 * arrived, so that its own absence is not taken for a peer's silence.
 */
static inline bool sn_reactor_timers_due(const struct sn_reactor *reactor)
{
    return reactor->alarm_at <= reactor->polled_at &&
           reactor->full_batches % SN_REACTOR_BACKLOG_BATCHES == 0;
}

void sn_reactor_run_timers(struct sn_reactor *reactor);

/* Counts a progress call. Returns whether sn_reactor_due is worth asking. */
static inline bool sn_reactor_tick(struct sn_reactor *reactor)
{
    return --reactor->countdown % SN_REACTOR_CLOCK_STRIDE == 0 || reactor->data_sockets > 0;
}

/* The coarse clock catches a caller that used to spin and now calls seldom. */
static inline bool sn_reactor_due(const struct sn_reactor *reactor)
{
    return reactor->countdown == 0 || sn_now_coarse() != reactor->polled_at_coarse;
}

/* Whether it has been ticked more than about a million times a second. */
static inline bool sn_reactor_is_brisk(const struct sn_reactor *reactor)
{
    return reactor->stride >= 1024;
}

/* Whether the kernel was asked within the time for which a server may put off its system calls. */
static inline bool sn_reactor_polled_lately(const struct sn_reactor *reactor)
{
    return sn_now() - reactor->polled_at < 250 * SN_MICROSECOND;
}

/* Makes the next progress ask the kernel. */
static inline void sn_reactor_hurry(struct sn_reactor *reactor)
{
    reactor->countdown = 1;
    reactor->guess.watch = NULL;
}

#endif
