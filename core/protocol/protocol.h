/* Sets the protocols up, and hands each frame that a link brings to the one that it is for. */
#ifndef SN_PROTOCOL_PROTOCOL_H
#define SN_PROTOCOL_PROTOCOL_H

#include "protocol/peer.h"

/* After its engine, whose host has its settings and seed. */
void sn_protocol_init(struct sn_protocol *protocol, struct sn_regions *regions, uint32_t alignment);

/*
 * After every peer has ended, with the gate's mailbox held. Frees all receives, keys and messages,
 * but for the messages that the user owns, which each take a reference to the gate.
 */
void sn_protocol_drop_all(struct sn_protocol *protocol);

/* After every peer has been freed. */
void sn_protocol_free(struct sn_protocol *protocol);

void sn_peer_init(struct sn_peer *peer, struct sn_protocol *protocol);
void sn_peer_free_state(struct sn_peer *peer);

/* Has the link's frames go to this peer from now on. */
void sn_peer_listen_to(struct sn_peer *peer, struct sn_link *link);

/* Has all that arrives for an open peer dropped from now on. */
void sn_peer_stop_listening(struct sn_peer *peer);

/* Has the link's frames go to this peer, and sends through it. `max_eager` is the far side's
 * sn_credit_max_eager. */
void sn_peer_open(struct sn_peer *peer, struct sn_link *link, uint64_t max_eager);

/* Hands a frame to its protocol, and ends the peer if the frame is bad. */
void sn_peer_take_frame(struct sn_link *link, uint64_t header, const char *bytes);

#endif
