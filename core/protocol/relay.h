/*
 * Bulk frames from one GPU to another on the same host, whose bodies never come to the CPU. The
 * sender copies a body into a slot of a ring in its GPU's memory, and sends only the head. The
 * receiver has that ring mapped, copies the body to its place, and gives the slot back.
 *
 * The user's own memory is not shared, although that would save a copy. A peer would get the whole
 * allocation around it, for good; and an abort could not take a buffer back from a stopped peer.
 *
 *     receiver                               sender
 *     has staged a lot     -- WANTED -->
 *                          <-- descriptor -- at its next long payload on a GPU
 *     maps the ring        -- READY -->      until now, or after DECLINED, it stages
 *                          <-- relayed frame
 *     has copied the body  -- FREED -->
 */
#ifndef SN_PROTOCOL_RELAY_H
#define SN_PROTOCOL_RELAY_H

#include "protocol/peer.h"

enum {
    SN_RELAY_SLOT = 4 * SN_MIB,
    /* What the ring's descriptor is shared under. It is no mapping's id. */
    SN_RELAY_COOKIE = 0
};

/* For a GPU's buffer: whether its bulk frames go by sn_relay_send. */
bool sn_relay_takes(struct sn_peer *peer, const struct sn_buffer *buffer);

/* As sn_endpoint_send, for a bulk frame whose body, of at most a slot, is at `offset`. */
bool sn_relay_send(struct sn_peer *peer, uint64_t header, const void *head,
                   const struct sn_buffer *buffer, uint64_t offset);

/* Bytes from the peer have come to this GPU through the host. */
void sn_relay_note_staged(struct sn_peer *peer, struct sn_stager *stager, uint64_t size);

int32_t sn_relay_take_step(struct sn_peer *peer, uint32_t step);
void sn_relay_take_ring(struct sn_peer *peer, int fd);
int32_t sn_relay_take_frame(struct sn_peer *peer, uint64_t header, const char *bytes);

#endif
