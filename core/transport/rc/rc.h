/*
 * Reliable-connected queue pairs: one for each link, with a shared receive queue for the port.
 *
 * A device that refuses a key puts both queue pairs in the error state, yet a revoked key must fail
 * only its own operations. So a link outlives its queue pair. It keeps each work request until that
 * has completed; after a refusal the two sides connect new pairs, tell each other how many frames
 * they had received, and post the rest again.
 */
#ifndef SN_TRANSPORT_RC_H
#define SN_TRANSPORT_RC_H

#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "transport/rc/wire.h"

enum {
    /* A buffer's frame starts here, which puts the payload on a cache line. */
    SN_RC_FRAME_AT = SN_CACHE_LINE - SN_HEADER_SIZE,
    SN_RC_BUFFER_SIZE = SN_CACHE_LINE + SN_RC_MAX_FRAME,
    SN_RC_MOST_INLINE = 220,
    SN_RC_POLL_BATCH = 32,
    /* Slots beyond the setting rc_send_queue, which are kept for a hello and a goodbye. */
    SN_RC_SPARE_SENDS = 2,
    /* Receives beyond the window, for a hello, a goodbye and two notices of credit. */
    SN_RC_SPARE_RECEIVES = 4
};

/* A completion queue, with room for every request of its pairs to complete at once. */
struct sn_rc_cq {
    struct ibv_cq *handle;
    uint32_t capacity, reserved;
    bool armed;
    struct sn_rc_cq *next;
};

struct sn_rc_pair {
    /* In the port's pairs, by number. */
    struct sn_map_node node;
    struct ibv_qp *qp;
    /* NULL once its link has let go of it, and it only waits to be destroyed. */
    struct sn_rc_link *link;
    struct sn_rc_cq *cq;
    uint32_t max_inline;
    /* It is in the error state, by its own doing or by ours. */
    bool failed;
    /* Without a shared queue: its posted receives, oldest first. */
    struct sn_verbs_buffer *receives, **last_receive;
    struct sn_list retired;
    uint64_t destroy_at;
};

enum sn_rc_work_kind {
    SN_RC_FRAME,
    SN_RC_FRAME_IN_PLACE,
    SN_RC_ACCESS,
    /* A probe or a hello, which is never posted again. */
    SN_RC_SIGNAL
};

/* A work request that has not completed, with all that is needed to post it again. */
struct sn_rc_work {
    struct sn_id_item item;
    struct sn_list member;
    enum sn_rc_work_kind kind;
    struct sn_verbs_buffer *buffer;
    struct sn_registration *registration;
    /* For an access: its cookie, its remote key, and how many places `local` has. */
    uint64_t cookie, rkey;
    unsigned local_count;
    /* An atomic that was under way when its pair was lost. */
    bool in_doubt;
    /* For one of the owner's frames, the link's `taken` up to its end. Otherwise 0. */
    uint64_t taken;
    struct ibv_send_wr request;
    struct ibv_sge pieces[SN_NATIVE_PIECES];
    union {
        char bytes[SN_RC_MOST_INLINE];
        /* Where a read that is copied belongs. */
        struct iovec local[SN_NATIVE_PIECES];
    };
};

enum sn_rc_state {
    /* Its request is out. */
    SN_RC_CALLING,
    /* It has replied, and waits for the hello. */
    SN_RC_ANSWERING,
    SN_RC_OPEN,
    /* Its pair has failed in a way that a new one may cure. */
    SN_RC_BROKEN,
    /* It has failed, and will say so once all that had arrived has been delivered. */
    SN_RC_FAILING,
    /* It was closed, and waits for its last frames to be acknowledged. */
    SN_RC_LINGERING,
    SN_RC_ENDED
};

struct sn_rc_link {
    struct sn_link link;
    struct sn_rc_pair *pair;
    enum sn_rc_state state;
    /* Frames that may be sent; and frames received whose credit has not gone back. */
    uint32_t credits, owed;
    uint32_t frames_sent, frames_received;
    bool wants_room;
    /* Of the link's `taken`, what the peer's device has acknowledged. */
    uint64_t confirmed;

    /* Oldest first. The counts are of this pair's requests, and `wr_id` is made from `posted`. */
    struct sn_list works;
    uint64_t posted, retired;
    /* Just past the latest request that asked for a completion, and the latest that got one. */
    uint64_t signalled, reported;
    /*
     * How many of the works are accesses, reads or atomics, atomics alone, and frames in place; and
     * how many buffers they hold.
     */
    uint32_t accesses, reads, atomics, in_place, buffers;
    uint8_t read_depth;

    /* In the port's links, by token and `dialled`. */
    struct sn_map_node node;
    bool dialled;
    /* Whether its owner has been told that it is connected, and whether the host has freed it. */
    bool introduced, freed;
    uint16_t epoch;
    uint64_t identity;
    struct sn_rc_address peer;
    uint32_t peer_received;
    /* The pair was lost to the peer's silence, and the peer has not spoken since. */
    bool lost_to_silence;
    /* The remote key that the peer's device refused, if `was_refused`. */
    bool was_refused;
    uint64_t refused;
    /* With rdma_cm: the connection, and one that is kept until its successor is open. */
    struct rdma_cm_id *id, *former_id;
    /* Repeats a request, and ends a wait. */
    struct sn_timer timer;
    uint64_t pause, deadline;
    uint32_t requests;

    /* Why it is failing. */
    int32_t status;
    char *why;
    /* `frames_received` at the latest keepalive round. */
    uint32_t frames_at_round;
    /* The latest check: when it began, and `taken` and `posted` then. */
    uint64_t checked_at, checked_taken, checked_posted;
    struct sn_list member, needs_flush, starved;
};

struct sn_rc_port;

/* How setup messages travel. `call` stands for a request that has come, until it is answered. */
struct sn_rc_connector {
    enum sn_rc_way way;
    /* Sets the port's own address, `place`. Call `close` even if this fails. */
    int32_t (*open)(struct sn_rc_port *port);
    void (*close)(struct sn_rc_port *port);
    /* Has requests arrive from now on. May be repeated. NULL if they always do. */
    int32_t (*listen)(struct sn_rc_port *port);
    /* Sends the link's request, or sees to it that one is on its way. */
    int32_t (*request)(struct sn_rc_link *link);
    /* Connects the link's pair and replies; or, with no request, repeats the reply. */
    int32_t (*reply)(struct sn_rc_link *link, void *call, const struct sn_rc_setup *request);
    void (*refuse)(struct sn_rc_port *port, void *call, const struct sn_rc_setup *refusal);
    /* Tells the peer, as best it can and not by the pair, that the link has ended. */
    void (*hang_up)(struct sn_rc_link *link);
};

struct sn_rc_port {
    struct sn_port port;
    struct sn_rc_cq *cqs;
    /* Completions that have been polled; those from `next_completion` on are yet to be handled. */
    struct ibv_wc *completions;
    uint32_t next_completion, completion_count, completion_capacity;
    struct sn_multimap pairs;

    /* NULL where each pair has its own receives. */
    struct ibv_srq *shared;
    /* How many receives it should have, how many of those are not posted, and its size. */
    uint32_t shared_depth, shared_missing, shared_capacity;
    /* The receives that have completed since a poll last found nothing more. */
    uint32_t backlog;
    struct sn_verbs_pool receive_pool, send_pool;
    /* The buffer whose frame is being delivered, unless that has been lent. */
    struct sn_verbs_buffer *delivering;
    struct sn_ids works;
    uint32_t send_depth, signal_interval, window, inline_wish, most_pieces;

    struct sn_verbs_domain *domain;
    struct sn_verbs_events events;
    const struct sn_rc_connector *connector;
    struct sn_rc_datagram *ud;
    struct sn_rc_cm *cm;
    struct sn_rc_address place;
    bool accepting;
    /* The worker's next port, on another RDMA port. */
    struct sn_rc_port *further;

    struct sn_multimap by_token;
    /* Every link that has not ended; those that the next flush sees to; those without a buffer. */
    struct sn_list links, needs_flush, starved;
    uint32_t half_open;
    /* Pairs that wait to be destroyed, and links that have lingered and wait to be freed. */
    struct sn_list retired, lingered;
    struct sn_timer keepalive, reaper;
};

static inline struct sn_rc_link *sn_rc_link_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_rc_link, link);
}

static inline struct sn_rc_port *sn_rc_port_of(struct sn_port *port)
{
    return SN_CONTAINER(port, struct sn_rc_port, port);
}

static inline struct sn_rc_port *sn_rc_port(const struct sn_rc_link *rc)
{
    return sn_rc_port_of(rc->link.port);
}

static inline uint64_t sn_rc_setting(const struct sn_rc_port *port, enum sn_setting which)
{
    return port->port.host->settings->number[which];
}

/*
 * On iWARP a write completes before it has landed, a read opens its sink to the peer, a send that
 * finds no receive is fatal, and so is any refusal. So there it carries frames only, into each
 * pair's own receives.
 */
static inline bool sn_rc_on_iwarp(const struct sn_rc_port *port)
{
    return port->domain->address.fabric == SN_FABRIC_IWARP;
}

static inline bool sn_rc_credit_is_due(const struct sn_rc_link *rc)
{
    return 2 * rc->owed >= sn_rc_port(rc)->window;
}

/* A send's `wr_id` is odd. A receive's is its buffer. */
static inline uint64_t sn_rc_send_id(uint64_t index)
{
    return 2 * index + 1;
}

/* ---- The files, from the bottom up. Each calls only those before it. ---- */

/* state.c */
void sn_rc_wake_at(struct sn_rc_link *rc, uint64_t time);
void sn_rc_request_flush(struct sn_rc_link *rc);
void sn_rc_report_room(struct sn_rc_link *rc);
void sn_rc_cm_drop(struct rdma_cm_id **id);
/* Each of these takes effect at the next flush. Only the first cause counts. */
void sn_rc_fail_later(struct sn_rc_link *rc, int32_t status, const char *why);
void sn_rc_fail_all(struct sn_rc_port *port, const char *why);
/* Fails a link that its peer has let go of. */
void sn_rc_lose(struct sn_rc_link *rc);
/* Has a link whose queue pair has failed connect a new one, if it can. */
void sn_rc_break(struct sn_rc_link *rc);

/* receive.c */
int32_t sn_rc_share_receives(struct sn_rc_port *port);
int32_t sn_rc_supply(struct sn_rc_port *port, struct sn_rc_pair *pair);
/* After a poll's completions have been handled. `caught_up` if it left none behind. */
void sn_rc_refill(struct sn_rc_port *port, bool caught_up);
void sn_rc_replace_receive(struct sn_rc_port *port, struct sn_rc_pair *pair);
struct sn_lease *sn_rc_borrow(struct sn_link *link, const char *bytes, uint64_t size);

/* pair.c */
uint8_t sn_rc_read_depth(const struct sn_verbs_domain *domain);
int32_t sn_rc_pair_create(struct sn_rc_link *rc);
/* Gives the attributes for a state, and which of them are set. */
typedef int32_t (*sn_rc_attributes)(struct sn_rc_link *rc, const struct sn_rc_setup *theirs,
                                    struct ibv_qp_attr *attributes, int *mask);
int32_t sn_rc_pair_connect(struct sn_rc_link *rc, const struct sn_rc_setup *theirs,
                           sn_rc_attributes describe);
/* Each is harmless without a pair. After either, the device touches no memory of the user's. */
void sn_rc_pair_halt(struct sn_rc_link *rc);
void sn_rc_pair_retire(struct sn_rc_link *rc);
void sn_rc_pair_emptied(struct sn_rc_port *port, struct sn_rc_pair *pair);
/* Destroys the retired pairs whose time has come. */
void sn_rc_pairs_reap(struct sn_rc_port *port);
void sn_rc_pairs_free(struct sn_rc_port *port);
/* Fetches completions and returns how many. It raises no event, and so is safe anywhere. */
uint32_t sn_rc_poll(struct sn_rc_port *port);

static inline struct sn_rc_pair *sn_rc_pair_find(const struct sn_rc_port *port, uint32_t number)
{
    struct sn_map_node *node = sn_multimap_find(&port->pairs, number, 0);
    return node ? SN_CONTAINER(node, struct sn_rc_pair, node) : NULL;
}

/* send.c */
bool sn_rc_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                      uint64_t tail);
bool sn_rc_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                uint32_t flags);
bool sn_rc_send_in_place(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                         unsigned count, struct sn_registration *registration);
bool sn_rc_post(struct sn_link *link, const struct sn_native *access);
/* Each does nothing if the link has no room; then a completion is on its way. */
void sn_rc_return_credit(struct sn_rc_link *rc);
void sn_rc_probe(struct sn_rc_link *rc);
bool sn_rc_say_goodbye(struct sn_rc_link *rc);
/* Ends the requests up to this completion. Returns false if the pair has failed. */
bool sn_rc_retire_sends(struct sn_rc_link *rc, const struct ibv_wc *completion);
/* For a pair that has been halted: ends the accesses whose key was refused. */
void sn_rc_end_lost_accesses(struct sn_rc_link *rc);
/* On a new pair: posts what the peer has not had, after a hello if this side called. */
void sn_rc_resume(struct sn_rc_link *rc, bool called);
void sn_rc_discard_works(struct sn_rc_link *rc);

/* liveness.c */
void sn_rc_start_keepalive(struct sn_rc_port *port);
enum sn_link_health sn_rc_check(struct sn_link *link);
uint64_t sn_rc_unconfirmed(struct sn_link *link);
struct sn_pulse sn_rc_pulse(struct sn_link *link);

/* route.c */
struct sn_route sn_rc_listed_route(const struct sn_route *route, const struct sn_location *location,
                                   bool is_first);
/* Takes either kind. The head of a plain one is all zeros. */
struct sn_route sn_rc_plain_route(const struct sn_route *route, struct sn_rc_port_head *head);
void sn_rc_describe_route(const struct sn_route *route, struct sn_text *text);
/* 0 if there is no way from the one to the other, and otherwise more for a likelier one. */
unsigned sn_rc_affinity(const struct sn_route *own, const struct sn_route *route);

/* link.c */
struct sn_rc_link *sn_rc_link_create(struct sn_rc_port *port, uint64_t token, bool dialled,
                                     bool by_other_port);
/* Starts to use a pair that has just been connected. `called` if this side sent the request. */
void sn_rc_link_open(struct sn_rc_link *rc, bool called);
/* Frees all that the link holds on the device. */
void sn_rc_end(struct sn_rc_link *rc, bool tell_peer);
/* Call it where no event is under way. */
void sn_rc_free_lingered(struct sn_rc_port *port);

/* completion.c */
bool sn_rc_progress(struct sn_port *port);
/* Handles every completion that the device has made so far. */
void sn_rc_drain(struct sn_rc_port *port);

/* connect.c */
int32_t sn_rc_dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                   bool by_other_port, struct sn_link **link);
void sn_rc_reconnect(struct sn_rc_link *rc);
struct sn_rc_setup sn_rc_setup_of(const struct sn_rc_link *rc, enum sn_rc_setup_type type);
struct sn_rc_setup sn_rc_refusal_of(const struct sn_rc_setup *theirs, enum sn_rc_refusal why);
struct sn_rc_link *sn_rc_link_named_in(const struct sn_rc_port *port,
                                       const struct sn_rc_setup *theirs);
void sn_rc_take_request(struct sn_rc_port *port, void *call, const struct sn_rc_setup *request);
void sn_rc_take_reply(struct sn_rc_link *rc, const struct sn_rc_setup *reply,
                      sn_rc_attributes describe);
void sn_rc_take_refusal(struct sn_rc_link *rc, const struct sn_rc_setup *refusal);

/* datagram.c */
extern const struct sn_rc_connector sn_rc_datagram_connector;
void sn_rc_datagram_completed(struct sn_rc_port *port);
void sn_rc_datagram_describe(const struct sn_rc_address *place, struct sn_text *text);

/* cm.c */
extern const struct sn_rc_connector sn_rc_cm_connector;
void sn_rc_cm_describe(const struct sn_rc_address *place, struct sn_text *text);

/* progress.c */
void sn_rc_flush(struct sn_port *port);
bool sn_rc_arm(struct sn_port *port);
void sn_rc_completed(struct sn_verbs_events *events, struct ibv_cq *cq);
void sn_rc_happened(struct sn_verbs_events *events, struct sn_verbs_event event);

#endif
#endif
