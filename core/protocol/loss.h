/*
 * What an endpoint's end would lose, and the report of it. A send succeeds once a kernel, ring or
 * device has its bytes, so there is more to lose than the operations that have not ended.
 */
#ifndef SN_PROTOCOL_LOSS_H
#define SN_PROTOCOL_LOSS_H

#include "protocol/peer.h"

/* The bytes that were sent, and are not yet safe at the peer's host. For a peer that is closing. */
uint64_t sn_peer_in_transit(const struct sn_peer *peer);

/* Those of them that belong to sends which have succeeded. */
uint64_t sn_peer_unconfirmed(const struct sn_peer *peer);

/* Adds the operations that carry the program's data to the peer, and have not ended. */
void sn_loss_count_operations(struct sn_loss *loss, const struct sn_peer *peer);

static inline bool sn_loss_any(const struct sn_loss *loss)
{
    return loss->operations > 0 || loss->unconfirmed > 0;
}

/* Adds a sentence that says how much it is to the thread's noted cause. */
void sn_loss_note(const struct sn_loss *loss);

/* Keeps the loss of an endpoint that has ended, for sn_loss_tell or the end of the process. */
void sn_loss_keep(const struct sn_peer *peer, const struct sn_loss *loss);
void sn_loss_forget(struct sn_protocol *protocol);

/* Fails for what has been kept, if there is any, and forgets it. */
int32_t sn_loss_tell(struct sn_protocol *protocol);

#endif
