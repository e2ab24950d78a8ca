/*
 * The provider's own work: reading what Sennit reports of links, finishing look-ups and handshakes,
 * and firing triggers. Whoever reads a queue or a counter does it on the way. Where it must also be
 * done while the application makes no call, the domain has a thread for it, its agent.
 *
 * The caller of each function but the last has entered the domain.
 */
#ifndef SNF_CHORES_H
#define SNF_CHORES_H

#include "trigger.h"

/* The token of an operation of the provider's own, which ends in its worker's `events`. */
struct snf_chore;
typedef void snf_chore_ended(struct snf_worker *worker, struct snf_chore *chore,
                             const sennit_completion *end);

struct snf_chore {
    snf_chore_ended *ended;
};

/* Makes a zeroed struct that begins with one, and lasts as long as the worker at most. Or NULL. */
void *snf_chore_create(struct snf_worker *worker, size_t size, snf_chore_ended *ended);
void snf_chore_free(struct snf_worker *worker, struct snf_chore *chore);

/* Between these two, the worker's events are read without delay. */
void snf_chore_begin(struct snf_worker *worker);
void snf_chore_end(struct snf_worker *worker);

void snf_read_events(struct snf_worker *worker);

/* Passes what has ended on a shared receive context to the queues of its endpoints. */
void snf_route_receives(struct snf_worker *worker);

void snf_tend_now(struct snf_worker *worker);

/* Called at each poll of a worker. Events are read now and then, so that they do not pile up. */
static inline void snf_tend(struct snf_worker *worker)
{
    worker->emptied = NULL;
    if (__builtin_expect(++worker->polls % 1024 == 0 || worker->chores > 0 || worker->shared ||
                             worker->domain->triggering,
                         0))
        snf_tend_now(worker);
}

/* Starts the agent if the domain has none, and has it look for work. The domain is `threaded`. */
int snf_agent_alert(struct snf_domain *domain);

void snf_agent_stop(struct snf_domain *domain);

#endif
