/* The byte stream of an endpoint. It has its own lane and credit, so messages do not wait on it. */
#ifndef SN_PROTOCOL_STREAM_H
#define SN_PROTOCOL_STREAM_H

#include "protocol/peer.h"

/* Each takes over the buffer if it succeeds. */
int32_t sn_stream_send(struct sn_peer *peer, struct sn_buffer *buffer, struct sn_op *op);
int32_t sn_stream_recv(struct sn_peer *peer, struct sn_buffer *buffer, struct sn_op *op);

int32_t sn_stream_take_frame(struct sn_peer *peer, uint64_t header, const char *bytes);
void sn_stream_free(struct sn_peer *peer);

#endif
