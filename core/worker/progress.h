/*
 * One round of progress. The usual round finds nothing to do but poll the busy ports, so that much
 * is inline. A callback may run in it, so any object but the worker may be gone after it.
 */
#ifndef SN_WORKER_PROGRESS_H
#define SN_WORKER_PROGRESS_H

#include "worker/worker.h"

enum {
    SN_FULL_FRAME_BUDGET = 32
};

static inline bool sn_worker_has_cleaning(struct sn_worker *worker)
{
    const struct sn_engine *engine = sn_worker_engine(worker);
    return atomic_load_explicit(&engine->gate->has_mail, memory_order_relaxed) ||
           !sn_list_empty(&worker->ended) || engine->entries_to_discard != 0 ||
           !sn_list_empty(&engine->host.closed_links);
}

static inline bool sn_worker_has_sending(struct sn_worker *worker)
{
    const struct sn_engine *engine = sn_worker_engine(worker);
    return !sn_list_empty(&engine->ready) || engine->host.needs_flush ||
           worker->protocol.budget_freed;
}

/* What comes before and after the polling of the ports. Each returns whether it did anything. */
bool sn_worker_begin_round(struct sn_worker *worker, bool ask_kernel);
bool sn_worker_end_round(struct sn_worker *worker);

SN_HOT_INLINE bool sn_worker_progress_by(struct sn_worker *worker, uint32_t frame_budget)
{
    struct sn_host *host = sn_worker_host(worker);
    bool worked = false;
    host->round++;
    host->frame_budget = frame_budget;
    host->progressing = true;
    bool ask_kernel = sn_reactor_tick(&host->reactor) && sn_reactor_due(&host->reactor);
    bool eventful = ask_kernel || sn_worker_has_cleaning(worker) || host->needs_flush;
    if (SN_UNLIKELY(eventful))
        worked = sn_worker_begin_round(worker, ask_kernel);
    for (struct sn_port *const *port = worker->polled; *port; port++) {
        if ((*port)->busy)
            worked |= (*port)->transport->progress(*port);
    }
    if (SN_UNLIKELY(ask_kernel || sn_worker_has_sending(worker) ||
                    !sn_list_empty(&worker->protocol.callbacks)))
        return sn_worker_end_round(worker) || worked;
    host->progressing = false;
    return worked;
}

bool sn_worker_progress(struct sn_worker *worker);

/* Runs only the transports and the timers, so that no operation takes a step. */
void sn_worker_progress_links(struct sn_worker *worker);

/* Hands over what was gathered and arms the transports. False if there is work to do first. */
bool sn_worker_settle(struct sn_worker *worker);

/* Waits until a callback that runs in another thread has returned. */
void sn_worker_await_callback(struct sn_worker *worker);

#endif
