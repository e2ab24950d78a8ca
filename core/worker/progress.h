/*
 * One round of progress. The usual round finds nothing to do but poll the busy ports, so that much
 * is inline. A callback may run in it, so any object but the worker may be gone after it.
 *
 * A round frees what was released, asks epoll if that is due, polls the busy ports, runs timers,
 * gives ready endpoints a turn, and runs callbacks last, outside all transport code.
 */
#ifndef SN_WORKER_PROGRESS_H
#define SN_WORKER_PROGRESS_H

#include "worker/sleepers.h"

/* What comes before and after the polling of the ports. Each returns whether it did anything. */
bool sn_worker_begin_round(struct sn_worker *worker, bool ask_kernel);
bool sn_worker_end_round(struct sn_worker *worker);

SN_HOT_INLINE bool sn_worker_poll_ports(struct sn_worker *worker, uint32_t frame_budget)
{
    bool worked = false;
    for (struct sn_port *port = worker->host.busy_ports; port; port = port->next_busy) {
        worker->host.frame_budget = frame_budget;
        worked |= port->busy && port->transport->progress(port);
    }
    return worked;
}

SN_HOT_INLINE bool sn_worker_progress_by(struct sn_worker *worker, uint32_t frame_budget)
{
    struct sn_host *host = &worker->host;
    bool worked = false;
    host->round++;
    host->progressing = true;
    bool ask_kernel = sn_reactor_tick(&host->reactor) && sn_reactor_due(&host->reactor);
    bool eventful = ask_kernel || sn_worker_has_cleaning(worker) || host->needs_flush;
    if (SN_UNLIKELY(eventful))
        worked = sn_worker_begin_round(worker, ask_kernel);
    worked |= sn_worker_poll_ports(worker, frame_budget);
    if (SN_UNLIKELY(ask_kernel || sn_worker_has_sending(worker) ||
                    !sn_list_empty(&worker->messages.callbacks)))
        return sn_worker_end_round(worker) || worked;
    host->progressing = false;
    return worked;
}

enum {
    SN_POLLS_PER_PROGRESS = 128,
    SN_POLLS_PER_CLOCK_READ = 16
};

/* Whether the program has been polling so briskly that its next few polls are microseconds away. */
SN_HOT_INLINE bool sn_worker_is_brisk(const struct sn_worker *worker)
{
    return sn_reactor_is_brisk(&worker->host.reactor);
}

SN_HOT_INLINE bool sn_worker_progress_is_due(const struct sn_worker *worker)
{
    return worker->host.reactor.countdown % SN_POLLS_PER_PROGRESS == 1;
}

/*
 * For a poll that has a result: whether it may leave its progress to one of the next few. The
 * coarse clock shows when the program is no longer brisk. A caller that is to make no call leaves
 * the clock out, and is refused whenever that is due to be read.
 */
SN_HOT_INLINE bool sn_worker_put_off_progress(struct sn_worker *worker, bool may_read_clock)
{
    struct sn_reactor *reactor = &worker->host.reactor;
    if (SN_UNLIKELY(!sn_worker_is_brisk(worker) || sn_worker_has_sending(worker)))
        return false;
    if (SN_UNLIKELY(reactor->countdown % SN_POLLS_PER_CLOCK_READ == 1) &&
        (!may_read_clock || sn_worker_progress_is_due(worker) || sn_reactor_due(reactor)))
        return false;
    reactor->countdown--;
    return true;
}

/*
 * The same for any caller, if a progress would take system calls and the latest was a moment ago.
 * It frees what was released and gives endpoints their turns, as a progress would.
 */
bool sn_worker_put_off_sockets(struct sn_worker *worker);

bool sn_worker_progress(struct sn_worker *worker);

/* Frees what the user has released, unless a progress is under way. */
void sn_worker_collect(struct sn_worker *worker);

/* Runs only the transports and the timers, so that no operation takes a step. */
bool sn_worker_progress_links(struct sn_worker *worker);

/* The same, and lets the operations take their steps. It runs no callback. */
bool sn_worker_progress_operations(struct sn_worker *worker);

/* Waits until a callback that runs in another thread has returned. */
void sn_worker_await_callback(struct sn_worker *worker);

/* Whether the calling thread is inside one of the worker's callbacks. */
static inline bool sn_worker_in_own_callback(const struct sn_worker *worker)
{
    return worker->threads.in_callback &&
           pthread_equal(worker->threads.callback_thread, pthread_self());
}

#endif
