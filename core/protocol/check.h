/* See sennit_endpoint_check. */
#ifndef SN_PROTOCOL_CHECK_H
#define SN_PROTOCOL_CHECK_H

#include "protocol/peer.h"

int32_t sn_check_post(struct sn_peer *peer, struct sn_op *op);

#endif
