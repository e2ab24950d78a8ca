/*
 * The pooled core, which ud, udp and dc share. It cuts each link's frames into packets, lends a few
 * send queues to many links (scheduler.h), and adds reliability where the network has none. A
 * carrier (carrier.h) moves the packets. README.md explains the design.
 *
 * This header has the state that the core's files share, and what each gives the others.
 */
#ifndef SN_TRANSPORT_POOLED_POOLED_H
#define SN_TRANSPORT_POOLED_POOLED_H

#include "base/ids.h"
#include "base/multimap.h"
#include "base/run.h"
#include "transport/pooled/carrier.h"
#include "transport/pooled/pacer.h"

enum {
    SN_POOLED_MAX_FRAME = 16 * SN_KIB,
    SN_POOLED_MAX_BULK = 32 * SN_KIB
};

/* The longest that a link's timer sleeps. */
#define SN_POOLED_LONGEST_PAUSE SN_SECOND

enum sn_pooled_state {
    /* It has sent an OPEN, and heard nothing. */
    SN_POOLED_DIALLING,
    /* It has taken an OPEN, and heard nothing else. */
    SN_POOLED_ANSWERING,
    SN_POOLED_OPEN,
    /* It sends and takes no more packets. */
    SN_POOLED_ENDED
};

/* An idle link is only this. It outlasts its close until its data has been acknowledged. */
struct sn_pooled_link {
    struct sn_id_item item;
    struct sn_link link;
    struct sn_borrower borrower;
    /* While it dials, the peer's identity. */
    uint64_t peer_id;
    union sn_destination destination;
    /* NULL while it is idle. */
    struct sn_activity *activity;
    uint32_t next_to_send, next_to_receive;
    /* The latest stamp sent, and the highest received. */
    uint16_t stamp, echo;
    /* The round trip's mean, deviation and least, in ticks; 0 before the first sample. */
    uint16_t round_trip, jitter, least_round_trip;
    /* In packets: how many may be unacknowledged, and up to where that doubles. */
    uint16_t congestion_window, slow_start_end;
    uint16_t packet_size;
    uint8_t state;
    /* Whether the peer has spoken since the last keepalive round, and has a probe still unread. */
    bool heard : 1, has_unread_probe : 1;
    /* Whether the host has freed it, and whether it failed with no memory for an activity. */
    bool disowned : 1, starved : 1;
    /* Counts the first few samples of the round trip. */
    uint8_t samples : 3;
};

/* What a link needs only while something is going on. Its timer frees it. */
struct sn_activity {
    struct sn_pooled_link *link;
    struct sn_timer timer;
    /* In the port's lists of the same names. */
    struct sn_list attention, acks_due, overdue;
    /* In the port's `answering`, in that state. */
    struct sn_map_node answering;

    /* The pending queue: bytes that are in no packet yet. */
    struct sn_run pending;
    /* The host's `round` when a frame last went at once. */
    uint64_t sent_in_round;
    /* Whether it waits for a turn to send, and whether its owner is owed a `room` event. */
    bool stalled, owes_room;
    /* It waits a while for packet memory to come back. */
    bool lacks_packets;

    /* Unacknowledged packets, oldest first. */
    struct sn_list flight;
    uint32_t flight_size;
    /* Acks towards the window's next step; losses before this packet have already shrunk it. */
    uint32_t window_progress, recovery_end;
    /* Takes the place of the window while much goes to a far peer; otherwise NULL. */
    struct sn_pacer *pacer;
    /* Since when it has waited for an answer, and for how long it has tried in vain. */
    uint64_t waiting_since, silence;
    uint8_t backoff;
    bool probing;
    /* A reliable carrier has its request for credits, or has delivered it to a silent peer. */
    bool ask_is_out;
    /* It has given its slots to others, and sends nothing new until its flight has drained. */
    bool evicted;
    /* It has just been dialled, and its first OPEN waits for the flush. */
    bool owes_open;
    /* While it dials: what the peer's challenge said. */
    uint64_t cookie;

    /* Accesses that the owner has yet to hear of. */
    struct sn_list finished;
    /* How many accesses and data packets use the owner's own memory. */
    uint32_t in_place;
    /* Bytes that are in packets, but not handed over until such a packet before them is done. */
    uint32_t withheld;

    /* Packets that came before their turn, in order. */
    struct sn_list early;
    /* The start of a frame that has not all come; for a bulk frame, its header and head. */
    struct sn_run partial;
    uint32_t bulk_done;
    /* Where the peer's data ends, if it has closed. */
    uint32_t peer_end;
    bool peer_closed, was_probed, sent_end;

    /* Once the link has ended: what sn_flight_confirmed last said. */
    uint64_t confirmed;
    /* A failure that the owner has yet to hear of. */
    int32_t status;
    char *why;
};

/* The body of a packet that came before its turn. */
struct sn_early_packet {
    struct sn_list member;
    uint32_t sequence, size;
    char body[];
};

static inline struct sn_early_packet *sn_early_packet_of(const struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_early_packet, member);
}

struct sn_pooled_port {
    struct sn_port port;
    struct sn_carrier carrier;
    struct sn_scheduler scheduler;
    struct sn_iface *ifaces[SN_POOLS_MOST];
    struct sn_ids links;
    uint32_t link_count;
    uint64_t links_made;
    /* Links by their dialler's id, to know a repeated OPEN. */
    struct sn_multimap answering;
    /*
     * The activities that the next flush must see to, that owe an ack, and that hold slots too
     * long.
     */
    struct sn_list attention, acks_due, overdue;
    /* What all links hold of packets that came early. */
    size_t early_bytes;
    struct sn_timer keepalive;
    uint32_t keepalive_cursor, quiet_polls;
    bool has_starved_links;
    uint64_t stalls_congestion, retransmissions, evictions, resets;
};

static inline struct sn_pooled_port *sn_pooled_port_of(const struct sn_port *port)
{
    return SN_CONTAINER(port, struct sn_pooled_port, port);
}

static inline struct sn_pooled_link *sn_pooled_link_of(const struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_pooled_link, link);
}

static inline struct sn_pooled_port *sn_pooled_port_for(const struct sn_pooled_link *link)
{
    return sn_pooled_port_of(link->link.port);
}

static inline struct sn_iface *sn_pooled_iface(const struct sn_pooled_link *link)
{
    return sn_pooled_port_for(link)->ifaces[link->borrower.pool];
}

static inline bool sn_pooled_is_reliable(const struct sn_pooled_link *link)
{
    return sn_pooled_port_for(link)->carrier.reliable;
}

/* Whether its owner takes what arrives. */
static inline bool sn_pooled_delivers(const struct sn_pooled_link *link)
{
    return link->state != SN_POOLED_ENDED && !link->link.closed;
}

/* How far a sender may run ahead of its oldest unacknowledged packet. Both sides agree on it. */
static inline uint32_t sn_pooled_span(const struct sn_pooled_link *link)
{
    uint32_t listed = (link->packet_size - sizeof(struct sn_packet_head)) * 8;
    if (!link->link.has_wide_acks || !sn_pooled_iface(link)->routed)
        return SN_PACKET_SPAN;
    return (uint32_t)sn_min(listed / SN_PACKET_SPAN * SN_PACKET_SPAN, SN_PACKET_WIDE_SPAN);
}

static inline uint64_t sn_pooled_setting(const struct sn_pooled_port *port, enum sn_setting which)
{
    return port->port.host->settings->number[which];
}

/* ---- The files, from the bottom up. Each calls only those before it. ---- */

/* iface.c */
/* Makes sure of this many spare packets, or fails with the reason. */
int32_t sn_iface_stock(struct sn_iface *iface, uint32_t count);
struct sn_packet *sn_iface_take(struct sn_iface *iface);
/* Gives back the slot and the memory of a packet, as far as they are no longer needed. */
void sn_iface_settle(struct sn_iface *iface, struct sn_packet *packet, struct sn_pooled_link *link);
/* Has a packet that is not being sent let go of its owner's memory, by a copy if need be. */
void sn_packet_let_go(struct sn_packet *packet, struct sn_pooled_link *link);
bool sn_iface_has_slot(const struct sn_iface *iface, uint8_t queue);
int32_t sn_iface_post(struct sn_iface *iface, uint8_t queue, const union sn_destination *to,
                      struct sn_packet *packet);
/* Hands what was posted to the device: now or, within a progress, at its flush. */
void sn_iface_push(struct sn_iface *iface);
void sn_iface_flush(struct sn_iface *iface);
/* After the carrier's `stop`. */
void sn_iface_free(struct sn_iface *iface);
/* NULL for a queue that is not one of the pool's initiators. */
struct sn_initiator *sn_iface_initiator(const struct sn_iface *iface, uint8_t queue);
/* The first notes that a queue has stopped by itself, and the second has the carrier stop it. */
void sn_iface_mark_stopped(struct sn_iface *iface, uint8_t queue);
void sn_iface_halt(struct sn_iface *iface, uint8_t queue);

/* control.c. Those that return false found no room, as if the packet had been lost. */
struct sn_packet_head sn_pooled_head(const struct sn_pooled_link *link, enum sn_packet_kind kind);
bool sn_pooled_tell(struct sn_pooled_link *link, struct sn_packet_head head, const void *body,
                    size_t size);
bool sn_pooled_signal(struct sn_pooled_link *link, enum sn_packet_kind kind);
void sn_pooled_grant(struct sn_pooled_link *link, uint8_t request);
/* Replies to a sender that has no link here. */
void sn_pooled_answer(struct sn_iface *iface, const union sn_destination *to,
                      struct sn_packet_head head);

/* activity.c */
void sn_activity_ask_attention(struct sn_activity *activity);
void sn_pooled_note_round_trip(struct sn_pooled_link *link, uint64_t time);
uint64_t sn_pooled_least_round_trip(struct sn_link *link);
bool sn_activity_needs_answer(const struct sn_activity *activity);
/* How long to wait for that answer before asking again. */
uint64_t sn_activity_pause(const struct sn_activity *activity);
/* The timer is only ever brought forward. If it then fires too soon, it sets itself again. */
void sn_activity_wake_by(struct sn_activity *activity, uint64_t deadline);
void sn_activity_wait_from_now(struct sn_activity *activity);
/* Call the first before the link comes to need an answer, and the second when one has come. */
void sn_activity_expect(struct sn_activity *activity);
void sn_activity_answered(struct sn_activity *activity, bool is_progress);
/* Has the link evicted from its slots if its flight stays as it is for too long. */
void sn_activity_watch_hold(struct sn_activity *activity, uint64_t now);
void sn_activity_await_packets(struct sn_activity *activity);
struct sn_early_packet *sn_activity_pop_early(struct sn_activity *activity);
void sn_activity_drop_early(struct sn_activity *activity);
bool sn_activity_is_spent(const struct sn_activity *activity);
void sn_activity_free(struct sn_activity *activity);

/* flight.c */
void sn_flight_init(struct sn_pooled_link *link);
/* How many more packets the link may have in flight. */
uint32_t sn_flight_room(const struct sn_pooled_link *link);
/* How many of the link's bytes have arrived with no gap before them. */
uint64_t sn_flight_confirmed(const struct sn_pooled_link *link);
/* Has a stalled link wait for its turn, if its flight lets it send. */
void sn_pooled_seek_turn(struct sn_pooled_link *link);
/* Posts data or an access on the slot that it was given. If that fails, fail the link. */
int32_t sn_flight_post(struct sn_pooled_link *link, struct sn_packet *packet);
void sn_flight_confirm(struct sn_pooled_link *link, struct sn_packet *packet);
/* `early` is an ACK packet's body, and otherwise empty. */
void sn_flight_take_ack(struct sn_pooled_link *link, const struct sn_packet_head *head,
                        struct sn_span early);
/* Copies what the flight still has in the owner's memory, so that its sends need not wait. */
void sn_flight_copy(struct sn_pooled_link *link);
void sn_flight_evict(struct sn_pooled_link *link);
void sn_flight_cancel(struct sn_pooled_link *link);

/* lifetime.c */
void sn_pooled_set_state(struct sn_pooled_link *link, enum sn_pooled_state state);
/* Gives the link an activity. Without memory it fails the link, and returns NULL. */
struct sn_activity *sn_pooled_wake(struct sn_pooled_link *link);
/* Each ends the link at once, and tells its owner at the next flush. `fail` tells the peer too. */
void sn_pooled_lose(struct sn_pooled_link *link, int32_t status, const char *why);
void sn_pooled_fail(struct sn_pooled_link *link, int32_t status, const char *why);
/* Takes a closed link as far towards its end as it can go. */
void sn_pooled_linger(struct sn_pooled_link *link);
void sn_pooled_destroy(struct sn_pooled_link *link);
void sn_pooled_probe(struct sn_pooled_link *link);
void sn_pooled_keep_alive(struct sn_pooled_port *port);

/* send.c */
bool sn_pooled_send(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                    unsigned count, uint32_t flags);
bool sn_pooled_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                          uint64_t tail);
bool sn_pooled_send_in_place(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                             unsigned count, struct sn_registration *registration);
/* Returns how many packets may go, with their memory, credits and slots. */
uint32_t sn_pooled_admit(struct sn_pooled_link *link, struct sn_demand demand);
void sn_pooled_send_pending(struct sn_pooled_link *link);
bool sn_pooled_serve(struct sn_scheduler *scheduler, struct sn_borrower *borrower);

/* native.c */
bool sn_pooled_post(struct sn_link *link, const struct sn_native *access);
/* For an access that the device has done with, whose packet is then kept until it is reported. */
void sn_accesses_finish(struct sn_pooled_link *link, struct sn_packet *packet, int32_t status);
void sn_accesses_report(struct sn_pooled_link *link);
/* Makes sure that the device uses no more of the caller's memory. */
void sn_accesses_cancel(struct sn_pooled_link *link);

/* link.c */
struct sn_pooled_link *sn_pooled_create(struct sn_iface *iface, const union sn_destination *to,
                                        uint64_t peer_id, enum sn_pooled_state state);
void sn_pooled_establish(struct sn_pooled_link *link, const struct sn_packet_head *first);

/* frames.c */
void sn_pooled_take_bytes(struct sn_pooled_link *link, const char *bytes, size_t size);

/* intake.c */
void sn_intake_take_data(struct sn_pooled_link *link, const struct sn_packet_head *head,
                         const char *body, size_t size);
void sn_intake_take_probe(struct sn_pooled_link *link, const struct sn_packet_head *head);
bool sn_pooled_acknowledge(struct sn_pooled_link *link);

#endif
