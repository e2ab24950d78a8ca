/*
 * The end of an endpoint. In a graceful close each side sends CLOSE when its own operations have
 * ended, and CLOSE_ACK when it has both sent and received one. A side that has both sent and
 * received the ack knows that all it sent has arrived, and that nothing more will come.
 */
#ifndef SN_PROTOCOL_CLOSE_H
#define SN_PROTOCOL_CLOSE_H

#include "protocol/peer.h"

/* Without `op`, nobody is told of the outcome. */
int32_t sn_close_post(struct sn_peer *peer, uint64_t deadline, struct sn_op *op);

int32_t sn_close_take_frame(struct sn_peer *peer, enum sn_frame_type type);

/* Ends it now, for the thread's noted cause, and tells the worker. May be repeated. */
void sn_peer_end(struct sn_peer *peer, int32_t status);

/* The same for a link that has failed, which is no failure if the close was all but done. */
void sn_peer_lose_link(struct sn_peer *peer, int32_t status, const char *why);

/* The same for a frame whose handler has failed. */
void sn_peer_fail_on_frame(struct sn_peer *peer, int32_t status);

#endif
