/* Where tagged messages and their receives meet. */
#ifndef SN_PROTOCOL_TAG_H
#define SN_PROTOCOL_TAG_H

#include "protocol/recv.h"

/* The pattern's source is a struct sn_peer. Takes over the buffer if it succeeds. */
int32_t sn_tag_post(struct sn_protocol *protocol, const struct sn_pattern *pattern,
                    struct sn_buffer *buffer, struct sn_op *op);

/* See sennit_tag_probe. `completion` is zeroed. */
bool sn_tag_probe(struct sn_protocol *protocol, const struct sn_pattern *pattern, uint32_t flags,
                  sennit_completion *completion);

/* Gives a stamped message to the earliest receive that takes it, or keeps it waiting. */
void sn_tag_match_message(struct sn_message *message);

int32_t sn_tag_put_back(struct sn_message *message);
void sn_tag_take_retraction(struct sn_peer *peer, uint64_t operation);

#endif
