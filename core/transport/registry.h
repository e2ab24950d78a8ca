/* The transports of this build. A new one joins by adding its table here. */
#ifndef SN_TRANSPORT_REGISTRY_H
#define SN_TRANSPORT_REGISTRY_H

#include "transport/transport.h"

enum {
    SN_TRANSPORT_COUNT = 7
};

extern const struct sn_transport sn_self_transport, sn_shm_transport, sn_tcp_transport;
extern const struct sn_transport sn_rc_transport;
extern const struct sn_transport sn_ud_transport, sn_udp_transport, sn_dc_transport;

/* Fastest first, by the stated time for a message of middling size. */
void sn_transports_rank(const struct sn_transport *ranked[SN_TRANSPORT_COUNT]);

#endif
