/* Reads the frames of tagged and active messages, and reassembles long ones. */
#ifndef SN_PROTOCOL_ARRIVAL_H
#define SN_PROTOCOL_ARRIVAL_H

#include "protocol/peer.h"

int32_t sn_arrival_take(struct sn_peer *peer, uint64_t header, const char *bytes);

static inline void sn_arrival_count(struct sn_peer *peer, uint64_t size)
{
    peer->endpoint.stats[SN_STAT_MESSAGES_RECEIVED]++;
    peer->endpoint.stats[SN_STAT_BYTES_RECEIVED] += size;
}

int32_t sn_arrival_place_fragment(struct sn_peer *peer, struct sn_bulk *bulk);
int32_t sn_arrival_fragment_placed(struct sn_peer *peer, uint32_t size);

/* Frees what the peer's end has made useless. */
void sn_arrival_end(struct sn_peer *peer);

#endif
