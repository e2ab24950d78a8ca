/*
 * The boundary between the pooled core and a carrier, which moves its packets over one kind of
 * network. A carrier has one or more interfaces. Each is an RDMA port or an IP address, with one
 * target that receives, a pool of initiators that send, and two more queues for control packets.
 */
#ifndef SN_TRANSPORT_POOLED_CARRIER_H
#define SN_TRANSPORT_POOLED_CARRIER_H

#include "transport/inet.h"
#include "transport/pooled/scheduler.h"
#include "transport/pooled/wire.h"

/* An interface's send queues. The pool's initiators follow these. */
enum {
    /* Acks, grants, retransmissions, and the opening and ending of links. */
    SN_QUEUE_CONTROL,
    SN_QUEUE_KEEPALIVE,
    SN_QUEUE_FIRST_INITIATOR
};

enum {
    SN_CONTROL_SLOTS = 256
};

/* Where a link's packets go, in the form that its carrier posts to. */
union sn_destination {
    union sn_inet inet;
    struct {
        struct ibv_ah *handle;
        uint32_t number;
        uint16_t key;
    } qp;
};

struct sn_packet {
    /* In its link's flight or finished accesses, or in its interface's spares. */
    struct sn_list member;
    /* Links in the list of all its interface's packets, and in that of those that await a reset. */
    struct sn_packet *next_made, *next_parked;
    uint64_t link_id, sent_at;
    /* How many of its link's bytes came before it. */
    uint64_t offset;
    /* The key of the registration that the packet lies in, if the carrier has one. */
    uint32_t local_key;
    /* Set while the device reads a stretch of the body from a sender's own memory. */
    struct sn_registration *registration;
    const char *in_place;
    uint16_t in_place_at, in_place_size;
    /*
     * The size of head and body. With 0, a reliable carrier only checks that the peer's device
     * answers.
     */
    uint16_t size;
    uint8_t queue;
    /* Whether the carrier has it, whether it holds a slot, and whether it is in a flight. */
    bool sending, has_slot, unacknowledged;
    /* It counts among its queue's `posted`. */
    bool posted;
    struct sn_packet_head head;
    char body[];
};

/* The body of a packet of the kind SN_PACKET_ACCESS. Without a registration, `copy` is used. */
struct sn_access {
    struct sn_native native;
    int32_t status;
    _Alignas(uint64_t) char copy[];
};

static inline struct sn_access *sn_access_in(struct sn_packet *packet)
{
    return (struct sn_access *)packet->body;
}

enum sn_outcome {
    SN_OUTCOME_DONE,
    /* The other outcomes stop the queue, which flushes all that follows until it is reset. */
    SN_OUTCOME_FLUSHED,
    SN_OUTCOME_FAILED,
    /* The peer's device answered, but has no receive posted. */
    SN_OUTCOME_PEER_BUSY,
    /* The peer's device refused an access, and did nothing that followed it. */
    SN_OUTCOME_REFUSED
};

struct sn_queue_state {
    uint16_t posted;
    /* Whether it has stopped, and whether what it flushes is posted again after its reset. */
    bool stopped, posts_again;
    struct sn_packet *first_parked, *last_parked;
};

/* A carrier extends this. */
struct sn_iface {
    struct sn_pooled_port *port;
    /* The way to its target. */
    struct sn_route route;
    bool accepting;
    /* Its peers may be far away, on a network that others share. */
    bool routed;
    /* The largest packet, with its head. */
    uint16_t packet_size;
    uint8_t index;
    bool unflushed;
    /* Over all of its queues. */
    uint32_t posted;
    struct sn_queue_state *queues;
    struct sn_list spares;
    uint32_t spare_count, packet_count;
    struct sn_packet *packets;
};

struct sn_carrier {
    /* It delivers each queue's packets once and in order, and completes them on arrival. */
    bool reliable;
    /* Its interfaces are the ports of one bonded device. They share a target, and take turns. */
    bool bonded;
    /* Set if its device can read registered memory where it lies. */
    struct sn_memory_domain *md;
    /* Picks the interface for dialling a route, or fails with the reason. */
    int32_t (*choose)(struct sn_pooled_port *port, const struct sn_route *route,
                      struct sn_iface **iface);
    /* Finds the destination for a route or, if it is not NULL, for a packet's `source`. */
    int32_t (*resolve)(struct sn_iface *iface, const struct sn_route *route,
                       const struct iovec *source, union sn_destination *to);
    /* Memory that lasts as long as the interface. NULL if any will do. */
    int32_t (*allocate)(struct sn_iface *iface, void **memory, uint32_t *local_key);
    /* Posts on `packet->queue`, which has a free slot. On success one completion follows. */
    int32_t (*post)(struct sn_iface *iface, const union sn_destination *to,
                    struct sn_packet *packet);
    /* Hands over what was posted. NULL if posting does. */
    void (*flush)(struct sn_iface *iface);
    /* Stops a queue, so that its work completes at once. Only for a reliable carrier. */
    void (*halt)(struct sn_iface *iface, uint8_t queue);
    /* Handles completions, but no arrivals, until the device is done with a halted queue. */
    void (*drain)(struct sn_iface *iface, uint8_t queue);
    /* Makes a stopped queue, which has drained, usable again. NULL if none ever stops. */
    void (*reset)(struct sn_iface *iface, uint8_t queue);
    /* Passes on completions and arrivals. Returns whether there were any. */
    bool (*poll)(struct sn_iface *iface);
    /* Has the reactor told of the next work. False if there is some now. NULL if it always is. */
    bool (*arm)(struct sn_iface *iface);
    /* Ends all use of the interface's packets; and, later, frees the interface. */
    void (*stop)(struct sn_iface *iface);
    void (*free)(struct sn_iface *iface);
};

/* ---- The port, for a transport's table ---- */

/* The new port has no interface yet. */
int32_t sn_pooled_open(const struct sn_transport *transport, const struct sn_carrier *carrier,
                       struct sn_host *host, struct sn_port **port);
/* Lets peers in by this interface, and adds its route. */
void sn_iface_advertise(struct sn_iface *iface, struct sn_routes *routes);
void sn_pooled_close(struct sn_port *port);
int32_t sn_pooled_dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                       struct sn_link **link);
bool sn_pooled_progress(struct sn_port *port);
void sn_pooled_flush(struct sn_port *port);
bool sn_pooled_arm(struct sn_port *port);
void sn_pooled_add_stats(const struct sn_port *port, sennit_stats *stats);
void sn_pooled_state_limits(sennit_transport_info *info);

/* ---- Interfaces, for a carrier ---- */

/* The memory that each packet of this size needs. */
static inline size_t sn_packet_footprint(uint16_t packet_size)
{
    return offsetof(struct sn_packet, head) + packet_size;
}

/* Takes the interface, whose route and packet size are set, even if it fails. */
int32_t sn_iface_add(struct sn_pooled_port *port, struct sn_iface *iface);

/* Has the port polled until it falls quiet. */
void sn_iface_keep_polling(struct sn_iface *iface);

/*
 * Handles a packet, which may be any bytes at all, and raises its link's events. `source` is the
 * sender's address, for `resolve`, on a network where a stranger may forge one; otherwise NULL.
 */
void sn_iface_receive(struct sn_iface *iface, const char *bytes, size_t size,
                      const struct iovec *source);

/* These four raise no event, so a carrier may call them at any time. */
void sn_iface_break(struct sn_iface *iface, const char *why);
void sn_iface_complete(struct sn_iface *iface, struct sn_packet *packet, enum sn_outcome outcome,
                       const char *why);
/* Ends the work of a stopped queue that was destroyed, and so will complete none. */
void sn_iface_write_off(struct sn_iface *iface, uint8_t queue);
/* The network returned a packet: if `for_good`, because its target is gone. */
void sn_iface_bounce(struct sn_iface *iface, const struct sn_packet_head *head, bool for_good,
                     const char *why);

#endif
