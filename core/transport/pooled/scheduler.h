/*
 * Lends a few initiators to many endpoints, which are called borrowers here. It knows no device:
 * an initiator is a number of slots, which are taken by admitting and given back by retiring.
 *
 * Borrowers wait in two round-robin arbiters: their pool's for an initiator, and then that
 * initiator's for slots. An initiator that comes free passes straight to the first waiter, so that
 * these hold between any two calls:
 *
 *   - a pool with a free initiator has no waiter;
 *   - a new send overtakes neither a waiter nor its own borrower's earlier sends;
 *   - a borrower changes initiator only when it has nothing in flight;
 *   - a borrower without credits stands in no arbiter.
 */
#ifndef SN_TRANSPORT_POOLED_SCHEDULER_H
#define SN_TRANSPORT_POOLED_SCHEDULER_H

#include "base/list.h"

/* In the order of the setting pool_policy. */
enum sn_policy {
    /* A borrower takes a free initiator, and keeps it while anything is in flight. */
    SN_POLICY_DCS,
    /* The same, but while others wait it stops at its quota, drains, and waits its turn. */
    SN_POLICY_DCS_QUOTA,
    /* A borrower has one initiator for good, and shares it. */
    SN_POLICY_RAND
};

enum sn_stall {
    SN_STALL_INITIATOR,
    SN_STALL_SLOTS,
    SN_STALL_QUOTA,
    SN_STALL_WINDOW,
    SN_STALL_COUNT
};

enum {
    SN_POOLS_MOST = 8,
    SN_NO_INITIATOR = UINT8_MAX,
    /* One request needs no more slots at once. Initiators have as many, and windows four times. */
    SN_REQUEST_SLOTS_MOST = 8,
    SN_WINDOW_LEAST = 4 * SN_REQUEST_SLOTS_MOST
};

struct sn_borrower {
    /* In an arbiter. */
    struct sn_list turn;
    uint16_t credits, in_flight;
    uint8_t pool, initiator;
    /* The number of its latest request for credits, and whether that is unanswered. */
    uint8_t request;
    bool asking : 1;
    /* It waits to be served, in an arbiter or not. */
    bool waiting : 1;
    /* Of its latest window, which may be the peer's and smaller than this side's. */
    uint8_t window_log2 : 4;
};

struct sn_initiator {
    struct sn_list waiters;
    /* In the scheduler's list of those with both waiters and free slots. */
    struct sn_list ready;
    /* NULL while it is free, and always under `rand`. */
    struct sn_borrower *holder;
    /* The borrower whose turn is being kept, and since which of the scheduler's rounds. */
    struct sn_borrower *kept_for;
    uint64_t kept_since;
    struct sn_initiator *next_free;
    uint32_t outstanding;
    /* The quota counts all that is in flight, and all that was retired while others waited. */
    uint32_t spent;
    uint8_t pool, index;
    /* It has no slots until it has been reset. */
    bool broken;
};

struct sn_pool {
    struct sn_list waiters;
    /* A stack, so that a light load keeps to the same few. */
    struct sn_initiator *free;
    struct sn_initiator *initiators;
};

struct sn_scheduler_rules {
    enum sn_policy policy;
    uint32_t initiators, slots, quota, window;
};

struct sn_scheduler {
    struct sn_scheduler_rules rules;
    /*
     * A borrower's turn, in which it may be admitted once, and may wait again. Returns true to have
     * the turn kept for a send that will come within two rounds.
     */
    bool (*serve)(struct sn_scheduler *scheduler, struct sn_borrower *borrower);
    struct sn_borrower *serving;
    struct sn_list ready;
    uint64_t round;
    uint32_t pool_count, kept_turns;
    uint64_t stalls[SN_STALL_COUNT];
    struct sn_pool pools[SN_POOLS_MOST];
};

/* What a send asks for: as many slots as it can get up to `most`, but no fewer than `least`. */
struct sn_demand {
    uint32_t least, most;
    /* It takes nothing from the peer's receive queue, so it spends no credit, but needs one. */
    bool free_of_credit;
};

void sn_scheduler_init(struct sn_scheduler *scheduler, struct sn_scheduler_rules rules,
                       bool (*serve)(struct sn_scheduler *, struct sn_borrower *));
void sn_scheduler_free(struct sn_scheduler *scheduler);

/* Pools are numbered from 0. False without memory. */
bool sn_scheduler_add_pool(struct sn_scheduler *scheduler);

/* `draw` is a random number. */
void sn_scheduler_enroll(const struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                         uint8_t pool, uint64_t draw);

static inline struct sn_initiator *sn_scheduler_initiator(const struct sn_scheduler *scheduler,
                                                          const struct sn_borrower *borrower)
{
    if (borrower->initiator == SN_NO_INITIATOR)
        return NULL;
    return &scheduler->pools[borrower->pool].initiators[borrower->initiator];
}

/* ---- Sending ---- */

/* Takes credits and slots, on the borrower's `initiator`. Returns how many, or 0 for a stall. */
uint32_t sn_scheduler_admit(struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                            struct sn_demand demand);

/* Gives back one slot, when its completion has been delivered or its work is cancelled. */
void sn_scheduler_retire(struct sn_scheduler *scheduler, struct sn_borrower *borrower);

/* Asks for a turn, or gives up both the wait and a kept turn. Either may be repeated. */
void sn_scheduler_wait(struct sn_scheduler *scheduler, struct sn_borrower *borrower);
void sn_scheduler_withdraw(struct sn_scheduler *scheduler, struct sn_borrower *borrower);

static inline bool sn_scheduler_has_turns(const struct sn_scheduler *scheduler)
{
    return !sn_list_empty(&scheduler->ready);
}

/* Serves waiters until none can go on. */
void sn_scheduler_dispatch(struct sn_scheduler *scheduler);

/* Ends the kept turns that have gone unused for two rounds or, with `all`, every one. */
void sn_scheduler_next_round(struct sn_scheduler *scheduler, bool all);

/* Whether another borrower waits for what this one has in flight. */
bool sn_scheduler_in_the_way(const struct sn_scheduler *scheduler,
                             const struct sn_borrower *borrower);

/* ---- Credits ---- */

/* Whether it is time to ask for credits. */
static inline bool sn_scheduler_is_low(const struct sn_borrower *borrower)
{
    return !borrower->asking && borrower->credits <= (1 << borrower->window_log2) / 4;
}

/* Numbers a new request, which the caller repeats until it is granted. */
static inline void sn_scheduler_ask(struct sn_borrower *borrower)
{
    borrower->asking = true;
    borrower->request++;
}

/* Returns false for a stale grant, which is ignored. */
bool sn_scheduler_grant(struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                        uint8_t request, uint32_t window);

/* ---- Failure ---- */

/* Takes an initiator with work on it out of use, and puts it back after its reset. */
void sn_scheduler_break(struct sn_initiator *initiator);
void sn_scheduler_mend(struct sn_scheduler *scheduler, struct sn_initiator *initiator);

#endif
