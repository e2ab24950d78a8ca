/* A call on an endpoint enters it first, which takes the domain's lock if calls may overlap. */
#ifndef SNF_LOCK_H
#define SNF_LOCK_H

#include "waitable.h"

static inline struct snf_endpoint *snf_enter(struct fid_ep *ep)
{
    struct snf_endpoint *endpoint = snf_endpoint_of(ep);
    if (endpoint->domain->threaded)
        pthread_mutex_lock(&endpoint->domain->lock);
    return endpoint;
}

/* Returns `result`. */
static inline ssize_t snf_leave(struct snf_endpoint *endpoint, ssize_t result)
{
    if (endpoint->domain->threaded) {
        if (endpoint->worker)
            snf_keep_armed(endpoint->worker);
        pthread_mutex_unlock(&endpoint->domain->lock);
    }
    return result;
}

#endif
