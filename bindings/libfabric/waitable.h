/*
 * What completion queues, counters and event queues have in common: a thread can wait on them. One
 * of libfabric's serves any number of endpoints, but one of Sennit's serves a single worker. So a
 * waitable has a binding for each worker that serves it, and sleeps on all their descriptors.
 */
#ifndef SNF_WAITABLE_H
#define SNF_WAITABLE_H

#include "endpoint_state.h"

/* Each is called with the waitable's lock held. */
struct snf_waitable_ops {
    /* Whether there is something that the application has not been told of. */
    bool (*take_unreported)(struct snf_waitable *waitable);
    /* Called just before a binding is removed. May be NULL. */
    void (*detaching)(struct snf_waitable *waitable, const struct snf_binding *binding);
};

/* A descriptor to sleep on. It holds an eventfd, and the descriptors of the bindings' workers. */
struct snf_wait_fd {
    int epoll_fd, event_fd;
    /* Someone sleeps on it, or is about to. */
    atomic_bool armed;
};

/*
 * Preparing to sleep clears a descriptor, so the one that the application polls cannot also serve
 * the provider's blocking calls.
 */
enum {
    SNF_APPLICATION,
    SNF_WAITS,
    SNF_WAIT_FD_COUNT
};

/* It is the first member of its object, so a fid can be cast to either. */
struct snf_waitable {
    union {
        struct fid_cq cq;
        struct fid_cntr counter;
        struct fid_eq eq;
    } fid;
    const struct snf_waitable_ops *ops;
    /* NULL for an event queue. */
    struct snf_domain *domain;
    atomic_int users;
    enum fi_wait_obj wait_obj;
    /* With FI_WAIT_NONE they have no descriptors. */
    struct snf_wait_fd wait_fds[SNF_WAIT_FD_COUNT];
    /* Incremented whenever waiters should check their condition again. */
    atomic_uint generation;
    /* Guards the rest. It is the domain's, if there is one. */
    pthread_mutex_t *lock, own_lock;
    struct snf_binding *bindings;
    /* While it has reasons to, it is among the domain's watchers. */
    size_t watches;
    struct snf_waitable *next_watcher;
    /* One waiter, the leader, sleeps on the descriptor. The others sleep until it has woken. */
    bool has_leader;
    pthread_cond_t leader_woke;
};

/* The waitable of a queue, a counter or an event queue; for any other object NULL. */
struct snf_waitable *snf_waitable_of(struct fid *fid);

int snf_waitable_open(struct snf_waitable *waitable, const struct snf_waitable_ops *ops,
                      struct snf_domain *domain, enum fi_wait_obj wait_obj);
/* Refuses with -FI_EBUSY while it has users. */
int snf_waitable_close(struct snf_waitable *waitable);
int snf_waitable_control(struct fid *fid, int command, void *argument);

/* ---- The caller of these holds the lock. ---- */

/* Each counts one user of the binding, which lasts from the first to the last. */
int snf_waitable_attach(struct snf_waitable *waitable, struct snf_worker *worker,
                        struct snf_binding **binding);
void snf_waitable_detach(struct snf_waitable *waitable, struct snf_worker *worker);

/* From the one to the other, it is attached to every worker of its domain. They may be nested. */
int snf_waitable_watch_domain(struct snf_waitable *waitable);
void snf_waitable_unwatch_domain(struct snf_waitable *waitable);

/* Arms the worker again if a thread still sleeps on one of its queues or counters. */
void snf_rearm(struct snf_worker *worker);

/* Any call on a single-owner worker undoes its arming, and another thread may be asleep on it. */
static inline void snf_keep_armed(struct snf_worker *worker)
{
    if (worker->must_rearm)
        snf_rearm(worker);
}

/* The same for each of a waitable's workers. */
void snf_waitable_keep_armed(const struct snf_waitable *waitable);

/*
 * Sleeps, without the lock, until there may be news since that generation. Returns false if a
 * signal handler ran.
 */
bool snf_waitable_sleep(struct snf_waitable *waitable, unsigned known_generation,
                        uint64_t deadline);

/* Unlocks, after arming again any worker that the caller may have used. */
void snf_waitable_unlock(struct snf_waitable *waitable);

/* ---- The caller of these does not need it. ---- */

/* Makes every waiter look again. Safe from any thread at any time. */
void snf_waitable_wake(struct snf_waitable *waitable);

/* See fi_trywait. */
int snf_waitable_trywait(struct snf_waitable *waitable);

struct snf_wait {
    /* Gives the result of the wait, or -FI_EAGAIN to go on. It is called with no lock held. */
    ssize_t (*look)(struct snf_wait *wait);
    /* In milliseconds; a negative one has no limit. */
    int timeout;
    bool ends_on_signal;
};

/* Without a wait object it spins. Besides what `look` gives, it can end with -FI_ETIMEDOUT or
 * -FI_EINTR. */
ssize_t snf_waitable_wait(struct snf_waitable *waitable, struct snf_wait *wait);

#endif
