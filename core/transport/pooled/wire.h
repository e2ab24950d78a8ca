/*
 * The packets of the pooled transports. A link's frames are one run of bytes, cut into numbered
 * DATA packets; every other kind is a control packet, which bypasses the pool and the credits.
 *
 *     | to (8) | from (8) | sequence (4) | ack (4) |
 *     | stamp (2) | echo (2) | limit (2) | kind (1) | flags (1) |
 *
 * `to` and `from` are the two sides' ids for the link. Each is new for every link and has 39 random
 * bits, so it names the sender, tells incarnations apart, and keeps strangers' packets out.
 */
#ifndef SN_TRANSPORT_POOLED_WIRE_H
#define SN_TRANSPORT_POOLED_WIRE_H

#include "base/basics.h"

/* The high half of each is the version of this format. */
enum sn_packet_kind {
    /* `to` is the worker's identity, the body is the route back, and the numbers are a cookie. */
    SN_PACKET_OPEN = 0x11,
    SN_PACKET_DATA,
    /* The body is empty, or a bit for each packet from `ack` on: whether it has come early. */
    SN_PACKET_ACK,
    /* Asks for an ack. The body is the route back, for a worker that has lost the link. */
    SN_PACKET_PROBE,
    /* `flags` is the request's number; a grant's body is the window, in four bytes. */
    SN_PACKET_ASK,
    SN_PACKET_GRANT,
    /* The sender has closed the link, and `sequence` is where its data ends. */
    SN_PACKET_END,
    /* The sender has no such link, or is not that worker. */
    SN_PACKET_RESET,
    /* Asks for the OPEN again with this cookie, to prove that its source address is real. */
    SN_PACKET_CHALLENGE,
    /* An OPEN that is never repeated, whose body is | route's size (1) | route | sealed frames |.
     */
    SN_PACKET_EARLY,
    /* This one never travels: it describes a native access to the carrier. */
    SN_PACKET_ACCESS
};

enum sn_packet_flag {
    /* On data: this ends a burst, so acknowledge it. */
    SN_PACKET_WANTS_ACK = 1 << 0,
    /* On an ack: `echo` is a probe's, so all that is missing before it is lost. */
    SN_PACKET_ANSWERS_PROBE = 1 << 1
};

enum {
    /* How far a sender may run ahead of its oldest unacknowledged packet. */
    SN_PACKET_SPAN = 256,
    /* The same towards a peer with wide acks, as far as one packet has room for their bits. */
    SN_PACKET_WIDE_SPAN = 32 * SN_PACKET_SPAN,
    SN_PACKET_SIZE_LEAST = 512
};

struct sn_packet_head {
    uint64_t to, from;
    /* The number of this data packet or else of the next; and that of the first not received. */
    uint32_t sequence, ack;
    /* Counts each sending of data or a probe, repeats too; and the highest count received. */
    uint16_t stamp, echo;
    /* The largest packet that the sender can receive. */
    uint16_t limit;
    uint8_t kind, flags;
};

static_assert(sizeof(struct sn_packet_head) == 32, "the head has no padding");

static inline uint64_t sn_packet_cookie(const struct sn_packet_head *head)
{
    return (uint64_t)head->ack << 32 | head->sequence;
}

static inline void sn_packet_set_cookie(struct sn_packet_head *head, uint64_t cookie)
{
    head->sequence = (uint32_t)cookie;
    head->ack = (uint32_t)(cookie >> 32);
}

/* How far `a` is after `b`, in numbers that wrap. */
static inline int32_t sn_sequence_gap(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b);
}

static inline int32_t sn_stamp_gap(uint16_t a, uint16_t b)
{
    return (int16_t)(uint16_t)(a - b);
}

#endif
