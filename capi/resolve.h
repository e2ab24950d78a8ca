/* What the calls that take a host and a port share. */
#ifndef SN_CAPI_RESOLVE_H
#define SN_CAPI_RESOLVE_H

#include "call.h"

/* Checks a host and a port to dial, and looks the host up with no lock held. See connect.c. */
int32_t sn_resolve_target(struct sn_worker *worker, const char *host, uint32_t port,
                          struct sn_routes *routes);

#endif
