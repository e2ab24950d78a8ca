/* The life of a worker, and its ports. */
#ifndef SNF_WORKER_H
#define SNF_WORKER_H

#include "endpoint_state.h"

/* The caller of these two does not hold the domain's lock. The worker is freed even on failure. */
int snf_worker_create(struct snf_domain *domain, const struct snf_worker_ops *ops,
                      struct snf_worker **worker);
int snf_worker_destroy(struct snf_worker *worker);

/* For a domain whose calls have taken no lock so far, and of which no other is under way. */
void snf_start_locking(struct snf_domain *domain);

/* Listens at exactly this place, and gives it the port that it got. */
int snf_worker_listen(struct snf_worker *worker, union snf_place *place, uint32_t flags,
                      sennit_listener **listener);

/* Replaces a wildcard host with one of the domain's interfaces, which peers can reach. */
void snf_choose_host(const struct snf_domain *domain, union snf_place *place);

/* Does the worker's chores, and then lets go of the lock, which the caller holds, for a moment. */
void snf_worker_pause(struct snf_worker *worker);

#endif
