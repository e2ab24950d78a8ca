/* Further paths on TCP: one connection for each interface that the kernel's routes lead through. */
#ifndef SN_TRANSPORT_TCP_PATHS_H
#define SN_TRANSPORT_TCP_PATHS_H

#include "transport/tcp/inet.h"

extern const struct sn_path_ops sn_tcp_path_ops;

/* Whether the settings and the interfaces leave a chance of a second path. */
bool sn_tcp_is_multipath(const struct sn_host *host);

union sn_inet sn_tcp_address_of(const struct sn_device *device);

#endif
