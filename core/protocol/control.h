/* Small frames that need no credit, and wait for nothing but room. */
#ifndef SN_PROTOCOL_CONTROL_H
#define SN_PROTOCOL_CONTROL_H

#include "protocol/peer.h"

/* Does nothing once the peer can no longer be told. Without memory, the endpoint faults. */
void sn_control_send(struct sn_peer *peer, enum sn_frame_type type, uint32_t id,
                     struct sn_control control);

/* Sends one now, on a clear endpoint, or returns false. */
bool sn_control_try(struct sn_peer *peer, enum sn_frame_type type, uint32_t id,
                    struct sn_control control);

static inline void sn_control_ack(struct sn_peer *peer, uint64_t operation, int32_t status,
                                  uint64_t value)
{
    sn_control_send(peer, SN_FRAME_ACK, 0,
                    (struct sn_control){{operation, (uint64_t)(int64_t)status, value}});
}

#endif
