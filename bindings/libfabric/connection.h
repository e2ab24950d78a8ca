/*
 * Connected endpoints. A connection must end up on the worker of the endpoint that accepts it, and
 * that does not exist yet when the request comes. So it is made in two steps.
 *
 *     client                               server
 *     dials the passive endpoint    ->     FI_CONNREQ
 *                                   <-     fi_accept listens, and answers with a port and a cookie
 *     dials that port, with cookie  ->     accepts: FI_CONNECTED
 *     FI_CONNECTED                  <-
 *
 * For Sennit the answer is a rejection with private data. The value of each link is its endpoint.
 * The caller of each function here holds the domain's lock.
 */
#ifndef SNF_CONNECTION_H
#define SNF_CONNECTION_H

#include "endpoint_state.h"

extern const struct snf_worker_ops snf_connection_ops;

/* For an endpoint that is being opened: takes what its fi_info's handle says. */
int snf_connection_inherit(struct snf_endpoint *endpoint, const struct fid *handle);

/* These two are for an endpoint that is enabled. */
int snf_connection_connect(struct snf_endpoint *endpoint, const void *address, const void *data,
                           size_t size);
int snf_connection_accept(struct snf_endpoint *endpoint, const void *data, size_t size);

/* Returns once every operation on the connection has ended. It lets go of the lock meanwhile. */
int snf_connection_shut_down(struct snf_endpoint *endpoint);

/* For an endpoint that is being closed. No event follows. */
void snf_connection_close(struct snf_endpoint *endpoint);

#endif
