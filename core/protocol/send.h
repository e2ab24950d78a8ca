/* Sending tagged and active messages: short, buffered, in fragments, or by rendezvous. */
#ifndef SN_PROTOCOL_SEND_H
#define SN_PROTOCOL_SEND_H

#include "protocol/peer.h"

/* What a message says besides its payload. */
struct sn_label {
    /* SN_FRAME_TAG or SN_FRAME_AM. */
    uint8_t type;
    /* SN_MESSAGE_SECOND_SPACE, or 0. */
    uint8_t flags;
    uint16_t id, header_size;
    uint64_t tag;
    const void *header;
};

/* Takes over the buffer if it succeeds. */
int32_t sn_send_post(struct sn_peer *peer, const struct sn_label *label, struct sn_buffer *buffer,
                     struct sn_op *op);

int32_t sn_send_take_fetch(struct sn_peer *peer, const struct sn_control *fetch);

/* What exposes the payload of the send with this id to this peer, or NULL. */
struct sn_registration *sn_send_offer_of(struct sn_peer *peer, uint64_t operation);

/* Makes a request for a short send that the link has taken but not handed over. Returns its id. */
uint64_t sn_send_await_handover(struct sn_peer *peer, uint64_t size, struct sn_ending ending);

static inline void sn_send_account(struct sn_peer *peer, uint64_t envelopes, uint64_t eager_bytes,
                                   uint64_t size)
{
    peer->accounts[SN_ENVELOPES].credit -= envelopes;
    peer->accounts[SN_BYTES].credit -= eager_bytes;
    peer->endpoint.stats[SN_STAT_MESSAGES_SENT]++;
    peer->endpoint.stats[SN_STAT_BYTES_SENT] += size;
}

/*
 * The fast path, for a contiguous payload with no header, flag or level: straight to the link,
 * with no request. Returns false, having done nothing, if the message must take the general path.
 */
SN_HOT_INLINE bool sn_send_short(struct sn_peer *peer, uint8_t type, uint16_t id, uint64_t tag,
                                 const void *data, uint64_t size, struct sn_ending ending,
                                 uint64_t *operation)
{
    struct sn_endpoint *endpoint = &peer->endpoint;
    struct sn_engine *engine = endpoint->engine;
    if (SN_UNLIKELY(!sn_endpoint_lane_free(endpoint, SN_LANE_MESSAGES) || endpoint->closing ||
                    size > peer->max_short || peer->accounts[SN_ENVELOPES].credit == 0 ||
                    peer->accounts[SN_BYTES].credit < size || !engine->requests.free ||
                    ending.queue->spare == 0))
        return false;
    struct sn_link *link = endpoint->link;
    uint64_t header = sn_header(type, 0, id, size + (type == SN_FRAME_TAG ? sizeof tag : 0));
    if (SN_UNLIKELY(!link->ops->send_short(link, header, data, size, tag))) {
        sn_endpoint_note_full(endpoint);
        return false;
    }
    sn_send_account(peer, 1, size, size);
    if (link->handed_over != link->taken) {
        *operation =
            sn_send_await_handover(peer, size,
                                   (struct sn_ending){ending.queue, ending.counter, ending.token,
                                                      ending.flags, ending.kind});
        return true;
    }
    endpoint->promised = link->taken;
    sn_ending_reserve(&ending);
    sn_endpoint_sign(endpoint, sn_ending_report(engine, &ending, SENNIT_OK, NULL))->size = size;
    return true;
}

#endif
