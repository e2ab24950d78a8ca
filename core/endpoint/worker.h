/*
 * The state of a worker. It is made of named parts, and each part belongs to the module that its
 * comment names. Other modules may read a part, but change it through that module.
 */
#ifndef SN_ENDPOINT_WORKER_H
#define SN_ENDPOINT_WORKER_H

#include "base/gate.h"
#include "base/ids.h"
#include "base/spin.h"
#include "endpoint/context.h"
#include "endpoint/matcher.h"

enum {
    SN_SECRET_SIZE = 12,
    SN_NAME_SIZE = 64,
    SN_ADDRESS_MOST = 32 + SN_NAME_SIZE + SN_ROUTES_MOST * sizeof(struct sn_route),
    SN_DETAILS_KEPT = 256,
    SN_BINDING_KINDS = 2,
    SN_BINDING_PAGES = 256,
    SN_GIVEN_UP_KEPT = 64
};

/* Who a worker is, and how to reach it. connect/address.c turns it into bytes. */
struct sn_address {
    uint64_t identity;
    uint8_t secret[SN_SECRET_SIZE];
    /* Raw bytes, terminated. Empty in the compact form. */
    char name[SN_NAME_SIZE];
    struct sn_routes routes;
};

/* In the order of their fields in sennit_stats. */
enum sn_stat {
    SN_STAT_MESSAGES_SENT,
    SN_STAT_MESSAGES_RECEIVED,
    SN_STAT_BYTES_SENT,
    SN_STAT_BYTES_RECEIVED,
    SN_STAT_RENDEZVOUS_SENT,
    SN_STAT_ONE_SIDED_OPERATIONS,
    SN_STAT_ONE_SIDED_BYTES,
    SN_STAT_STALLS_ROOM,
    SN_STAT_STALLS_CREDIT,
    SN_STAT_STALLS_CONNECTING,
    SN_STAT_DROPPED,
    SN_STAT_COUNT
};

/* The caller's array, while a poll of `queue` is under way. See sn_queue_is_polled_directly. */
struct sn_direct_poll {
    struct sn_queue *queue;
    char *out;
    uint32_t stride, room;
};

/* endpoint/queue.c and counter.c */
struct sn_worker_queues {
    struct sn_direct_poll poll;
    /* Where completions go unless an operation names another queue. */
    struct sn_queue *own;
    /* Entries of ordinary queues. The two differ while any entry has not been polled. */
    uint64_t entries_made, entries_taken;
    /* Counts what wakes a sleeper only once: counter changes, callbacks, entries of edge queues. */
    uint64_t news;
    /* Entries made in released queues since those were last swept. */
    uint64_t entries_to_discard;
    struct sn_list open, released, counters;
    /* An operation that makes no entry writes its completion here, so that it need not ask. */
    sennit_completion nowhere;
};

/* endpoint/endpoint.c */
struct sn_worker_endpoints {
    /* Those that may be able to send, which are served in turn. */
    struct sn_list ready;
    /* Those that have ended, and that the next progress is to let go of or to free. */
    struct sn_list ended;
    struct sn_list all;
    /* By the peer's identity and proof, so that connecting again finds the same one. */
    struct sn_multimap by_address;
    /* The totals of those that have been freed. */
    uint64_t past_stats[SN_STAT_COUNT];
    /* Of all endpoints together, which keeps an idle one small. */
    uint64_t paths_lost, served_put_bytes, served_get_bytes, served_atomic_bytes, credit_denied;
};

/* protocol/message/: the patterns of the latest receives that were cancelled. See yield.c. */
struct sn_given_up {
    struct sn_timer timer;
    /* The messages that had come when the timer was started are earlier than this. */
    uint64_t order;
    uint32_t count;
    struct sn_pattern patterns[SN_GIVEN_UP_KEPT];
};

/* protocol/message/ */
struct sn_worker_messages {
    struct sn_matcher matcher;
    uint64_t max_eager;
    uint32_t alignment;
    bool holds_notifications;
    /* A callback has been bound at some time. */
    bool has_callbacks;
    /* A receive has taken a stored message since the last poll; and that poll read no frame. */
    bool catching_up, skipped_links;
    /* Every stored message; those that wait for their callback; those that wait for a binding. */
    struct sn_list all, callbacks, unbound;
    /* Freed small messages, chained through their objects. See sn_message_take_spare. */
    struct sn_object *spares;
    uint32_t spare_count;
    /* The blocks of freed large messages, and their total size. See stored.c. */
    uint32_t spare_block_bytes;
    struct sn_spare_block *spare_blocks;
    /* What all of them take from the allocator. */
    uint64_t memory;
    struct sn_binding *bindings[SN_BINDING_KINDS][SN_BINDING_PAGES];
    /* The setting message_limit, in bytes. */
    uint64_t limit;
    /* The struct sn_transit that fill the program's receives, and those that are fetched ahead. */
    struct sn_list transits, ahead;
    /* During a review: the transits that it has yet to look at, and the one that is yielding. */
    struct sn_list unreviewed;
    const struct sn_transit *yielding;
    uint64_t ahead_bytes;
    /* Looks for receives that should yield; and how many searches it has made. */
    struct sn_timer review;
    uint64_t searches;
    /* Past the latest message that a probe has reported in place of an earlier one. */
    uint64_t promised_until;
    /* Every line of active messages, and those that wait for memory. See line.c. */
    struct sn_list lines, lines_waiting;
    struct sn_timer lines_timer;
    struct sn_given_up given_up;
};

/* How much a worker may hold, how much it holds, and how much its grants of credit could bring. */
struct sn_budget {
    uint64_t limit, held, promised;
};

/* protocol/flow/ */
struct sn_worker_flow {
    /* Of envelopes and of bytes. */
    struct sn_budget budgets[2];
    /* The same for what ended endpoints have left. Past their limits it counts in `budgets`. */
    struct sn_budget leftovers[2];
    /* Held notifications whose id is not bound. Up to envelope_limit, they take nobody's room. */
    uint64_t unbound_notifications;
    /* Endpoints that were denied credit; and something has been freed since they were tried. */
    struct sn_list starved;
    uint32_t starved_count;
    bool budget_freed;
    /* Tries them again while the process is short of memory. */
    struct sn_timer shortage;
    /* Endpoints with credit from the budget, the longest idle first. */
    struct sn_list creditors;
};

/* protocol/rma/ */
struct sn_worker_rma {
    /* The struct sn_rma of each endpoint that has one. */
    struct sn_list endpoints;
    struct sn_ids mappings;
    /* For accesses by name; see sennit_worker_serve. */
    uint32_t refused_rights;
    struct sn_counter *reads, *writes;
};

/* protocol/gpu/ */
struct sn_worker_gpu {
    struct sn_list stagers, ipcs;
    /* Where on the GPU the part of a bulk frame that is now arriving belongs. */
    struct iovec destination[SN_FRAME_PIECES];
    /* Set while that part comes by IPC, which can copy to this stager's GPU itself. */
    const struct sn_stager *by_ipc;
};

/* What closing has given up on. */
struct sn_loss {
    /* Operations that had not ended, and the bytes that they name. */
    uint64_t operations, bytes;
    /* Bytes that had been sent, but were not known to have reached the peer's host. */
    uint64_t unconfirmed;
    /* How many endpoints it concerns, and how the first of them ended. */
    uint32_t endpoints, detail;
    int32_t status;
};

/* protocol/close/ */
struct sn_worker_close {
    /* The close of all endpoints, if one is under way, and how many it still waits for. */
    struct sn_request *all;
    uint32_t parts;
    /* What that close, or the worker's destruction, is to report. */
    struct sn_loss untold;
};

/* connect/ */
struct sn_worker_connect {
    /* The ports of the worker's address are open, and the address has its routes. */
    bool address_is_open;
    /* The program has just asked for its length, so the next call must not change it. */
    bool address_is_measured;
    /* The worker is ending, and lets no new link in. */
    bool is_ending;
    /* The latest number that an endpoint or an inbound link was given. */
    uint64_t incarnations;
    struct sn_list inbound, listeners;
    /* Handshakes that are under way, by what the next frame of each must show. */
    struct sn_multimap by_ticket;
    /* connect/early.c: the early hellos that must not be taken again, by name and oldest first. */
    struct sn_multimap early_by_name;
    struct sn_list early;
    struct sn_timer early_sweep;
    uint64_t deaf_to_early_until;
    uint32_t inbound_count, pending_requests;
};

/* worker/wait.c: who is, or may be, asleep on the worker. */
struct sn_sleepers {
    /* The user's event loop may be asleep on the descriptor. */
    bool user;
    /* A thread is asleep on the reactor; and that is the worker's own. */
    bool leader, leader_is_own_thread;
    /* Threads that wait while another leads. They sleep on `turn`. */
    uint32_t followers;
    _Atomic uint32_t turn;
    /* Threads that sleep on several workers at once, as struct sn_watcher. */
    struct sn_list watchers;
    /* The worker's news and the gate's wakes that an arm or wait has reported. */
    uint64_t news_reported;
    uint32_t wakes_reported;
    /* Counts released queues and counters, which end the waits on them. */
    uint64_t releases;
    /* The sum of entries, news, wakes and releases when the sleepers were last alerted. */
    uint64_t alerted_at;
    /* The eventfd that rouses the leader. */
    struct sn_watch kick;
    /* In shared modes the user's descriptor is an epoll over this eventfd and the reactor. */
    int notify_fd, outer_fd;
};

/* worker/: the threads that are inside the worker without holding its lock. */
struct sn_worker_threads {
    /* Calls that have let go of the lock and will take it again. */
    uint32_t absent_calls;
    bool dying, in_callback, has_own;
    uint64_t callbacks_ended;
    pthread_t own, callback_thread;
    /* Signalled when a callback or an absent call ends. */
    pthread_cond_t call_ended;
};

struct sn_endpoint;

/* collective/: how control goes up to that floor, besides the port that it has the worker poll. */
struct sn_group_hooks {
    /* The words of a GROUP_NEWS frame. */
    void (*heard)(struct sn_endpoint *from, const uint64_t *words);
    void (*released)(struct sn_object *group);
};

/* The sentences behind the `detail` of recent completions. */
struct sn_details {
    uint32_t latest;
    char *texts[SN_DETAILS_KEPT];
};

/* What each message touches comes first. */
struct sn_worker {
    struct sn_object object;
    struct sn_gate *gate;
    struct sn_context *context;
    struct sn_ids requests;
    /* NULL until an operation is first sought by its token. */
    struct sn_tokens *tokens;
    struct sn_worker_queues queues;
    struct sn_worker_endpoints endpoints;
    /* What the transports see of the worker. */
    struct sn_host host;
    /* The open ports, up to a NULL, slowest first. */
    struct sn_port *polled[SN_TRANSPORT_COUNT + SN_PATHS_MOST + 1];
    struct sn_worker_flow flow;
    struct sn_worker_messages messages;
    struct sn_worker_rma rma;
    struct sn_worker_close close;
    struct sn_worker_connect connect;
    struct sn_worker_threads threads;
    struct sn_sleepers sleepers;
    struct sn_spin spin;
    struct sn_worker_gpu gpu;
    /* NULL until the worker's first group. */
    struct sn_group_hooks *groups;
    struct sn_details details;
    /* The failures that it has reported, at the negation of their status. */
    uint64_t errors[64];
    uint32_t mode, flags;
    /* See sennit_stats. */
    uint64_t registrations;
    /* In the order of the context's transports; NULL where one is not open. */
    struct sn_port *ports[SN_TRANSPORT_COUNT];
    /* Why a port that the context allows could not be opened, or NULL. */
    char *why_closed[SN_TRANSPORT_COUNT];
    struct sn_address address;
};

static inline uint64_t sn_worker_setting(const struct sn_worker *worker, enum sn_setting which)
{
    return worker->context->settings.number[which];
}

/* Keeps the thread's noted cause, and returns the number that a completion names it by. */
uint32_t sn_worker_keep_cause(struct sn_worker *worker);

/* The text of a detail, or else the status's general sentence. */
const char *sn_worker_explain(const struct sn_worker *worker, int32_t status, uint32_t detail);

#endif
