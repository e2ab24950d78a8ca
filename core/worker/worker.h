/* A worker, and its making and unmaking. */
#ifndef SN_WORKER_WORKER_H
#define SN_WORKER_WORKER_H

#include "protocol/peer.h"
#include "worker/address.h"
#include "worker/context.h"

/* Who is, or may be, asleep on a worker. See wait.h. */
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
    /* The engine's news and the gate's wakes that an arm or wait has reported. */
    uint64_t news_reported;
    uint32_t wakes_reported;
    /* Counts released queues and counters, which end the waits on them. */
    uint64_t releases;
    /* The sum of entries, news, wakes and releases when the sleepers were last alerted. */
    uint64_t alerted_at;
    /* Spins in a row that ended in sleep; and the sleeps left before the next spin. */
    uint8_t vain_spins, sleeps_before_spin;
    /* The eventfd that rouses the leader. */
    struct sn_watch kick;
    /* In shared modes the user's descriptor is an epoll over this eventfd and the reactor. */
    int notify_fd, outer_fd;
};

struct sn_worker {
    struct sn_object object;
    struct sn_protocol protocol;
    /* In the order of the context's transports; NULL where one is not open. */
    struct sn_port *ports[SN_TRANSPORT_COUNT];
    /* The open ones, up to a NULL. The fastest is last, so that least follows its messages. */
    struct sn_port *polled[SN_TRANSPORT_COUNT + SN_PATHS_MOST];
    /* Contacts that have ended, and whose connection's pin has yet to go. */
    struct sn_list ended;
    struct sn_sleepers sleepers;
    uint32_t mode, flags;
    /* Calls that have let go of the lock and will take it again. */
    uint32_t absent_calls;
    bool dying, in_callback, has_thread;
    uint64_t callbacks_ended;
    pthread_t thread, callback_thread;
    /* Signalled when a callback or an absent call ends. */
    pthread_cond_t call_ended;

    struct sn_context *context;
    /* It has no routes until it has been opened. */
    struct sn_address address;
    bool address_is_open;
    uint64_t incarnations;
    struct sn_list contacts, callers, listeners;
    /* Contacts by identity and proof; and callers on listeners by ticket. */
    struct sn_multimap by_address, by_ticket;
    uint32_t caller_count, pending_requests;
    /* Of the contacts that have been freed. */
    uint64_t past_stats[SN_STAT_COUNT];
};

static inline struct sn_worker *sn_worker_of(const struct sn_engine *engine)
{
    return SN_CONTAINER(engine, struct sn_worker, protocol.engine);
}

static inline struct sn_engine *sn_worker_engine(struct sn_worker *worker)
{
    return &worker->protocol.engine;
}

static inline struct sn_host *sn_worker_host(struct sn_worker *worker)
{
    return &worker->protocol.engine.host;
}

static inline uint64_t sn_worker_setting(const struct sn_worker *worker, enum sn_setting which)
{
    return worker->context->settings.number[which];
}

/* The place among the worker's ports of the one on which listeners start, or a failure. */
int sn_worker_listener_port(const struct sn_worker *worker);

int32_t sn_worker_create(struct sn_context *context, const sennit_worker_options *options,
                         sennit_worker **handle);

/* Lets peers in, and gives their routes: for the clients of a listener, or with NULL for anyone. */
int32_t sn_worker_offer(struct sn_worker *worker, const struct sn_listening *listening,
                        struct sn_routes *routes);

/* Call before the address is given out. */
int32_t sn_worker_open_address(struct sn_worker *worker);

/* Called with the lock of a shared worker held, and lets go of it. It is gone even on failure. */
int32_t sn_worker_destroy(struct sn_worker *worker);

/* Whether the calling thread is inside one of the worker's callbacks. */
static inline bool sn_worker_in_own_callback(const struct sn_worker *worker)
{
    return worker->in_callback && pthread_equal(worker->callback_thread, pthread_self());
}

#endif
