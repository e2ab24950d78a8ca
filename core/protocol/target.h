/*
 * The target's side of one-sided access by message. Every frame is checked for key, rights and
 * bounds, and again each time that work on it resumes, so a revocation takes effect at once. A
 * refusal is an ack with its status; only a malformed frame ends the endpoint.
 */
#ifndef SN_PROTOCOL_TARGET_H
#define SN_PROTOCOL_TARGET_H

#include "protocol/peer.h"

/* The region stays pinned from the one to the other. */
int32_t sn_target_place_put(struct sn_peer *peer, struct sn_bulk *bulk);
int32_t sn_target_put_placed(struct sn_peer *peer, const struct sn_bulk *bulk, uint32_t size);

int32_t sn_target_take_get(struct sn_peer *peer, uint64_t header, const char *bytes);
int32_t sn_target_take_atomic(struct sn_peer *peer, uint64_t header, const char *bytes);
int32_t sn_target_take_notify(struct sn_peer *peer, uint16_t id, uint64_t immediate);
void sn_target_take_map(struct sn_peer *peer, uint32_t rights, const struct sn_control *control);

#endif
