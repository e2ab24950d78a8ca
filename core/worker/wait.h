/*
 * Sleeping and waking. One thread at a time, the leader, sleeps on the reactor; other waiters
 * follow, on a futex. The user's event loop may sleep on the wait descriptor as well. A call on a
 * shared worker may change what any of them waits for, so it alerts them as it leaves.
 */
#ifndef SN_WORKER_WAIT_H
#define SN_WORKER_WAIT_H

#include "worker/worker.h"

/* Returns 0 to go on waiting, or else what the wait is to return. */
typedef int32_t sn_wait_condition(struct sn_worker *worker, void *argument);

/* On failure they must still be closed. */
int32_t sn_sleepers_open(struct sn_worker *worker);
void sn_sleepers_close(struct sn_worker *worker);
int sn_worker_descriptor(struct sn_worker *worker);

int32_t sn_worker_wait(struct sn_worker *worker, int64_t timeout, sn_wait_condition *condition,
                       void *argument);

/* The condition of sennit_worker_wait, which gives 1. `argument` points to the news known. */
int32_t sn_worker_has_news(struct sn_worker *worker, void *argument);

/* Whether there is news or a wake that no arm or worker wait has reported. Now one has. */
bool sn_worker_take_news(struct sn_worker *worker);

/* Returns 1 if there is news or a wake, SENNIT_ERR_AGAIN if there is work, or else SENNIT_OK. */
int32_t sn_worker_arm(struct sn_worker *worker);

/* The body of a threaded worker's own thread. */
void *sn_worker_run(void *worker);

/* Ends every wait, and returns when no other call is inside the worker. */
void sn_worker_evict(struct sn_worker *worker);

void sn_worker_alert(struct sn_worker *worker);

static inline void sn_worker_unlock(struct sn_worker *worker)
{
    const struct sn_sleepers *sleepers = &worker->sleepers;
    if (sleepers->user || sleepers->leader || sleepers->followers > 0)
        sn_worker_alert(worker);
    pthread_mutex_unlock(&sn_worker_engine(worker)->gate->lock);
}

/* Lets go of a shared worker's lock for a while, during which it cannot be freed. */
void sn_worker_step_out(struct sn_worker *worker);
void sn_worker_step_in(struct sn_worker *worker);

#endif
