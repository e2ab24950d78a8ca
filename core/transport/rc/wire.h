/*
 * What two rc ports tell each other.
 *
 * Each frame is one send. Its header's mark returns that many credits, and a frame of type 0 is the
 * transport's own, needs no credit, and has an enum sn_rc_notice for its flags.
 *
 * Queue pairs are connected by setup messages, in datagrams or as rdma_cm's private data:
 *
 *     REQUEST  ->    REPLY or REFUSAL  <-    hello  ->
 *
 * The hello is a send of no bytes on the new pair: iWARP demands that the caller send first.
 *
 * A route is | way | bytes |, where the bytes are | queue pair (3) | port's address | for
 * datagrams, and | port number (2) | IP address (4 or 16) | for rdma_cm. A full address also lists
 * every port, as | struct sn_rc_port_head | route |.
 */
#ifndef SN_TRANSPORT_RC_WIRE_H
#define SN_TRANSPORT_RC_WIRE_H

#include "transport/frame.h"

enum {
    SN_RC_VERSION = 1,
    SN_RC_MAX_BULK = 8 * SN_KIB,
    SN_RC_MAX_FRAME = SN_RC_MAX_BULK + SN_BULK_HEAD_MOST
};

enum sn_rc_way {
    SN_RC_BY_DATAGRAM = 1,
    SN_RC_BY_CM
};

enum sn_rc_port_flag {
    /* It is the one that the worker's keys are for, and that its plain route leads to. */
    SN_RC_FIRST_PORT = 1 << 0,
    SN_RC_HAS_NODE = 1 << 1,
    SN_RC_HAS_BUS_ADDRESS = 1 << 2
};

/* A port's place in its machine. `slot` is the PCI device times 8, and the function. */
struct sn_rc_port_head {
    uint16_t node, domain;
    uint8_t bus, slot, flags;
};

enum {
    SN_RC_PORT_HEAD_SIZE = 7,
    /* In the `refusal` of a request: it is for an endpoint's first link, by a listed port. */
    SN_RC_BY_OTHER_PORT = 1
};

enum sn_rc_notice {
    SN_RC_CREDIT,
    /* The last send of a link that was closed. */
    SN_RC_GOODBYE
};

enum sn_rc_setup_type {
    SN_RC_REQUEST = 1,
    SN_RC_REPLY,
    SN_RC_REFUSAL
};

enum sn_rc_refusal {
    /* The link has ended here. This one may come unasked. */
    SN_RC_GONE = 1,
    /* Too many are half open, or both sides called at once: ask again. */
    SN_RC_LATER,
    SN_RC_STRANGER,
    SN_RC_OTHER_VERSION,
    SN_RC_NO_MEMORY,
    SN_RC_FAILED
};

struct sn_rc_address {
    uint8_t size, bytes[22];
};

struct sn_rc_setup {
    uint8_t version, type, refusal;
    /* The sender is the side that dialled. That and the token, which it drew, name the link. */
    uint8_t dialled;
    uint32_t qp_number;
    uint64_t token;
    /* Of the worker that is wanted, in a link's first request. */
    uint64_t identity;
    /* The frames that the sender has received, and how many queue pairs the link has lost. */
    uint32_t received;
    uint16_t epoch;
    uint8_t window, read_depth, mtu;
    /* The sender's route, without its way. */
    struct sn_rc_address place;
};
static_assert(sizeof(struct sn_rc_setup) == 56, "a setup message is all of rdma_cm's private data");

#endif
