/* Every call on an endpoint runs between snf_enter and snf_leave. */
#ifndef SNF_LOCK_H
#define SNF_LOCK_H

#include "waitable.h"

static inline struct snf_endpoint *snf_enter(struct fid_ep *ep)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)ep;
    if (endpoint->domain->threaded)
        pthread_mutex_lock(&endpoint->domain->lock);
    return endpoint;
}

/* Returns `result`. */
static inline ssize_t snf_leave(struct fid_ep *ep, ssize_t result)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)ep;
    if (endpoint->domain->threaded) {
        snf_keep_armed(endpoint);
        pthread_mutex_unlock(&endpoint->domain->lock);
    }
    return result;
}

#endif
