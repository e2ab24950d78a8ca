/* The ways to wait on a worker: a blocking call, an event loop, and the worker's own thread. */
#ifndef SN_WORKER_WAIT_H
#define SN_WORKER_WAIT_H

#include "worker/progress.h"

/* Returns 0 to go on waiting, or else what the wait is to return. */
typedef int32_t sn_wait_condition(struct sn_worker *worker, void *argument);

int32_t sn_worker_wait(struct sn_worker *worker, int64_t timeout, sn_wait_condition *condition,
                       void *argument);

/* How long a wait is to spin now. */
static inline uint64_t sn_worker_spin_time(const struct sn_worker *worker)
{
    return sn_spin_time(&worker->spin, sn_worker_setting(worker, SN_SETTING_SPIN_TIME));
}

/* The condition of sennit_worker_wait, which gives 1. `argument` points to the news known. */
int32_t sn_worker_has_news(struct sn_worker *worker, void *argument);

/* What a waiter knew when it began: each of several reports what comes after that. */
struct sn_known {
    uint64_t news;
    uint32_t wakes;
};

static inline struct sn_known sn_worker_known(const struct sn_worker *worker)
{
    return (struct sn_known){worker->sleepers.news_reported, worker->sleepers.wakes_reported};
}

/* Whether there is an entry, news or a wake. */
bool sn_worker_take_news(struct sn_worker *worker, struct sn_known known);

/* Returns whether the user may sleep. */
bool sn_worker_arm(struct sn_worker *worker);

/* For a shared worker that is settled. The watcher is an absent call from the one to the other. */
void sn_worker_add_watcher(struct sn_worker *worker, struct sn_watcher *watcher);
void sn_worker_remove_watcher(struct sn_worker *worker, struct sn_watcher *watcher);

/* The body of a threaded worker's own thread. */
void *sn_worker_run(void *worker);

#endif
