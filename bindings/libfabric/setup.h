/* What an endpoint is bound to, and enabling it. The caller of each holds the domain's lock. */
#ifndef SNF_SETUP_H
#define SNF_SETUP_H

#include "endpoint_state.h"

/* For anything but a shared receive context. */
int snf_endpoint_bind(struct snf_endpoint *endpoint, struct fid *other, uint64_t flags);

/* It is no error if it is enabled already. */
int snf_endpoint_enable(struct snf_endpoint *endpoint);

/* Has a connectionless endpoint that has its worker listen at this place, if it needs to. */
int snf_endpoint_set_place(struct snf_endpoint *endpoint, union snf_place place);

/* Tells the worker what peers may do, and where that is counted. */
int snf_endpoint_serve(const struct snf_endpoint *endpoint);

/*
 * Before a close. Cancels the transfers that would outlive the endpoint on a shared worker, and
 * waits for those under way. It may let go of the lock. If it gives up, it returns -FI_EBUSY.
 */
int snf_endpoint_stop_transfers(struct snf_endpoint *endpoint);

/* Undoes all of the others. It may let go of the lock meanwhile. */
void snf_endpoint_unbind(struct snf_endpoint *endpoint);

#endif
