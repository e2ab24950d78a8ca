/*
 * Those who sleep on a worker, and waking them. One thread at a time, the leader, sleeps on the
 * reactor; other waiters follow, on a futex. The user's event loop may sleep on the wait descriptor
 * as well. A call on a shared worker may change what any of them waits for, so it alerts them as it
 * leaves.
 */
#ifndef SN_WORKER_SLEEPERS_H
#define SN_WORKER_SLEEPERS_H

#include "endpoint/worker.h"

static inline bool sn_worker_is_shared(const struct sn_worker *worker)
{
    return worker->mode != SENNIT_MODE_SINGLE;
}

/* On failure they must still be closed. */
int32_t sn_sleepers_open(struct sn_worker *worker);
void sn_sleepers_close(struct sn_worker *worker);
int sn_worker_descriptor(struct sn_worker *worker);

static inline bool sn_worker_has_cleaning(struct sn_worker *worker)
{
    return atomic_load_explicit(&worker->gate->has_mail, memory_order_relaxed) ||
           !sn_list_empty(&worker->endpoints.ended) || worker->queues.entries_to_discard != 0 ||
           !sn_list_empty(&worker->host.closed_links);
}

static inline bool sn_worker_has_sending(struct sn_worker *worker)
{
    return SN_UNLIKELY(!sn_list_empty(&worker->endpoints.ready)) ||
           SN_UNLIKELY(worker->host.needs_flush) || SN_UNLIKELY(worker->flow.budget_freed);
}

/* Hands over the frames that the transports have gathered. */
void sn_worker_flush_ports(struct sn_worker *worker);

/* Does that, and arms the transports. False if there is work to do first. */
bool sn_worker_settle(struct sn_worker *worker);

/* A sleeper on several workers, who is roused through an eventfd of its own. */
struct sn_watcher {
    struct sn_list member;
    int fd;
};

/* Before a sleep: tells those who already sleep of any news, which the caller itself has seen. */
void sn_worker_share_news(struct sn_worker *worker);

/* Ends every wait, and returns when no other call is inside the worker. */
void sn_worker_evict(struct sn_worker *worker);

void sn_worker_alert(struct sn_worker *worker);

static inline void sn_worker_unlock(struct sn_worker *worker)
{
    const struct sn_sleepers *sleepers = &worker->sleepers;
    if (sleepers->user || sleepers->leader || sleepers->followers > 0 ||
        !sn_list_empty(&sleepers->watchers))
        sn_worker_alert(worker);
    pthread_mutex_unlock(&worker->gate->lock);
}

/* Lets go of a shared worker's lock for a while, during which it cannot be freed. */
void sn_worker_step_out(struct sn_worker *worker);
void sn_worker_step_in(struct sn_worker *worker);

/* For a leader that has just settled the worker and shared its news, and so need alert nobody. */
void sn_worker_step_out_settled(struct sn_worker *worker);

#endif
