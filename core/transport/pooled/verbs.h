/*
 * What ud and dc share: an interface on the context's RDMA port, with its receive buffers, its
 * completion queues, and send queues that are made at their first use.
 *
 *     route:  | the target's number (3) | its key (2) | MTU (1) | the port's address |
 */
#ifndef SN_TRANSPORT_POOLED_VERBS_H
#define SN_TRANSPORT_POOLED_VERBS_H

#include "transport/pooled/pooled.h"
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

enum {
    SN_VERBS_POLL_BATCH = 16,
    /* What precedes a stretch that is sent in place, that stretch, and what follows it. */
    SN_VERBS_PACKET_PIECES = 3,
    SN_VERBS_WISHED_INLINE = 128
};

/* Completions that have been polled and not yet handled. Handling one may poll for more. */
struct sn_completions {
    struct ibv_cq *queue;
    bool armed;
    int next, count;
    struct ibv_wc at[SN_VERBS_POLL_BATCH];
};

struct sn_sender {
    struct ibv_qp *qp;
    /* The most bytes that go inline. */
    uint32_t max_inline;
    /* On dc: a read was posted, and no fence since. */
    bool has_open_read;
};

struct sn_verbs_iface;

/* How ud and dc differ. */
struct sn_verbs_kind {
    const struct sn_transport *transport;
    /* As in struct sn_carrier. */
    bool reliable;
    /* The ports of a bonded device, each of which gets a pool; otherwise 0. */
    uint32_t bonded_ports;
    int32_t (*post)(struct sn_iface *iface, const union sn_destination *to,
                    struct sn_packet *packet);
    /* What precedes a packet in a receive buffer. */
    uint32_t receive_offset;
    /* Makes `target`, ready to receive, and any `shared_queue`. */
    int32_t (*open_target)(struct sn_verbs_iface *verbs);
    /* Makes a send queue; and takes one from the reset state to sending. */
    int32_t (*create_sender)(struct sn_verbs_iface *verbs, struct sn_sender *sender,
                             uint32_t slots);
    int32_t (*start_sender)(struct sn_verbs_iface *verbs, uint8_t queue);
    int (*modify)(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);
    int (*destroy)(struct ibv_qp *qp);
};

struct sn_verbs_iface {
    struct sn_iface iface;
    struct sn_verbs_kind kind;
    struct sn_verbs_domain *domain;
    struct sn_verbs_events events;
    struct sn_completions sends, receives;
    /* NULL on the further ports of a bonded device, which only send. */
    struct ibv_qp *target;
    /* Drawn for each worker, since a target's number may soon be another's. */
    uint16_t key;
    /* NULL if the target has its own receive queue. */
    struct ibv_srq *shared_queue;
    struct sn_verbs_pool packets, buffers;
    uint32_t receives_posted, receive_depth;
    struct sn_verbs_handles handles;
    bool broken;
    struct sn_sender senders[];
};

static inline struct sn_verbs_iface *sn_verbs_iface_of(struct sn_iface *iface)
{
    return SN_CONTAINER(iface, struct sn_verbs_iface, iface);
}

/* A device that cannot gather so many pieces gets copies. */
static inline bool sn_verbs_sends_in_place(const struct sn_verbs_domain *domain)
{
    return sn_verbs_max_pieces(domain) >= SN_VERBS_PACKET_PIECES;
}

/* For a transport's table. */
int32_t sn_verbs_iface_open(const struct sn_verbs_kind *kind, uint16_t packet_size,
                            struct sn_host *host, struct sn_port **port);
int32_t sn_verbs_iface_advertise(struct sn_port *port, const char *only, struct sn_routes *routes);
void sn_verbs_iface_describe(const struct sn_route *route, struct sn_text *text);

/* For a carrier's `post`: makes sure that the packet's queue is there. */
int32_t sn_verbs_iface_ready(struct sn_verbs_iface *verbs, uint8_t queue);
/* The pieces of a packet that is not an access. Returns how many. */
int sn_verbs_packet_pieces(const struct sn_packet *packet, struct ibv_sge *pieces);
/* The mask is without IBV_QP_STATE. */
int32_t sn_verbs_iface_move(const struct sn_verbs_iface *verbs, struct ibv_qp *qp,
                            struct ibv_qp_attr attributes, int mask);

#endif
#endif
