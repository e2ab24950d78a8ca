/* Hands each frame that arrives to its protocol. dispatch.c is the one place that knows all. */
#ifndef SN_PROTOCOL_DISPATCH_H
#define SN_PROTOCOL_DISPATCH_H

#include "endpoint/endpoint.h"

/* Has the link's frames and events go to this endpoint from now on. */
void sn_dispatch_from(struct sn_endpoint *ep, struct sn_link *link);

#endif
