/*
 * The fast paths of small messages that meet no special case. Each checks first and changes things
 * second, so that it can hand any frame or call to the general path untouched.
 */
#ifndef SN_PROTOCOL_PLAIN_H
#define SN_PROTOCOL_PLAIN_H

#include "protocol/peer.h"

/* The `received` event of a peer's link. */
void sn_plain_receive(struct sn_link *link, uint64_t header, const char *bytes);

/* The flags of a tagged operation that its fast paths can take, as a layer's usually are. */
enum {
    SN_LAYER_FLAGS = SENNIT_OP_SECOND_SPACE | SENNIT_OP_MARK
};

/*
 * Injects a contiguous tagged message. Of its `flags`, SENNIT_OP_SECOND_SPACE and
 * SENNIT_OP_IMMEDIATE count. Returns false if it must take the general path.
 */
bool sn_plain_inject(struct sn_peer *peer, uint64_t tag, const void *data, uint64_t size,
                     uint32_t flags, uint64_t immediate);

#endif
