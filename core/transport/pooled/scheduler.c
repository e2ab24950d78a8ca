#include "transport/pooled/scheduler.h"

#include <stdlib.h>

enum {
    ROUNDS_A_TURN_IS_KEPT = 2
};

static void place(struct sn_scheduler *scheduler, struct sn_borrower *borrower);

static struct sn_borrower *pop_waiter(struct sn_list *arbiter)
{
    return SN_CONTAINER(sn_list_pop(arbiter), struct sn_borrower, turn);
}

static bool is_contended(const struct sn_scheduler *scheduler, uint8_t pool)
{
    return !sn_list_empty(&scheduler->pools[pool].waiters);
}

static uint32_t free_slots(const struct sn_scheduler *scheduler,
                           const struct sn_initiator *initiator)
{
    return initiator->broken ? 0 : scheduler->rules.slots - initiator->outstanding;
}

static uint32_t quota_left(const struct sn_scheduler *scheduler,
                           const struct sn_initiator *initiator)
{
    if (scheduler->rules.policy != SN_POLICY_DCS_QUOTA || !is_contended(scheduler, initiator->pool))
        return UINT32_MAX;
    return (uint32_t)sn_excess(scheduler->rules.quota, initiator->spent);
}

static bool can_serve(const struct sn_scheduler *scheduler, const struct sn_initiator *initiator)
{
    return !sn_list_empty(&initiator->waiters) && !initiator->kept_for &&
           free_slots(scheduler, initiator) > 0;
}

static void note_if_ready(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    if (can_serve(scheduler, initiator))
        sn_list_enlist(&scheduler->ready, &initiator->ready);
}

/* ---- Lending ---- */

static struct sn_initiator *lend(struct sn_pool *pool, struct sn_borrower *borrower)
{
    struct sn_initiator *initiator = pool->free;
    assert(borrower->in_flight == 0 && initiator->outstanding == 0 && !initiator->broken);
    pool->free = initiator->next_free;
    initiator->holder = borrower;
    initiator->spent = 0;
    borrower->initiator = initiator->index;
    return initiator;
}

/* Holders that had stopped at their quota go on as soon as no one waits. */
static void lift_quotas_if_alone(struct sn_scheduler *scheduler, uint8_t pool)
{
    if (scheduler->rules.policy != SN_POLICY_DCS_QUOTA || is_contended(scheduler, pool))
        return;
    assert(scheduler->pools[pool].initiators);
    for (uint32_t i = 0; i < scheduler->rules.initiators; i++) {
        struct sn_initiator *initiator = &scheduler->pools[pool].initiators[i];
        initiator->spent = initiator->outstanding;
        if (initiator->holder)
            place(scheduler, initiator->holder);
    }
}

static void return_to_pool(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    struct sn_pool *pool = &scheduler->pools[initiator->pool];
    initiator->next_free = pool->free;
    pool->free = initiator;
    if (is_contended(scheduler, initiator->pool)) {
        place(scheduler, pop_waiter(&pool->waiters));
        lift_quotas_if_alone(scheduler, initiator->pool);
    }
}

/* A holder with more to send goes to the back of its pool's arbiter. */
static void release_if_drained(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    struct sn_borrower *holder = initiator->holder;
    if (!holder || holder->in_flight > 0 || initiator->kept_for || scheduler->serving == holder)
        return;
    sn_list_remove(&holder->turn);
    holder->initiator = SN_NO_INITIATOR;
    initiator->holder = NULL;
    if (!initiator->broken)
        return_to_pool(scheduler, initiator);
    place(scheduler, holder);
}

/* Puts a waiting borrower in the arbiter that can help it. Credits and the quota have none. */
static void place(struct sn_scheduler *scheduler, struct sn_borrower *borrower)
{
    struct sn_pool *pool = &scheduler->pools[borrower->pool];
    struct sn_initiator *initiator = sn_scheduler_initiator(scheduler, borrower);
    if (!borrower->waiting || sn_list_linked(&borrower->turn) || borrower->credits == 0)
        return;
    if (!initiator && !pool->free) {
        sn_list_append(&pool->waiters, &borrower->turn);
        return;
    }
    if (!initiator)
        initiator = lend(pool, borrower);
    if (quota_left(scheduler, initiator) > 0) {
        sn_list_append(&initiator->waiters, &borrower->turn);
        note_if_ready(scheduler, initiator);
    }
}

static void end_kept_turn(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    initiator->kept_for = NULL;
    scheduler->kept_turns--;
    release_if_drained(scheduler, initiator);
    note_if_ready(scheduler, initiator);
}

/* ---- Sending ---- */

static uint32_t stall(struct sn_scheduler *scheduler, enum sn_stall kind)
{
    scheduler->stalls[kind]++;
    return 0;
}

static uint32_t slots_for(struct sn_scheduler *scheduler, const struct sn_initiator *initiator,
                          const struct sn_borrower *borrower, struct sn_demand demand)
{
    bool its_turn = scheduler->serving == borrower || initiator->kept_for == borrower ||
                    (sn_list_empty(&initiator->waiters) && !initiator->kept_for);
    uint32_t slots = free_slots(scheduler, initiator), quota = quota_left(scheduler, initiator);
    if (quota == 0)
        return stall(scheduler, SN_STALL_QUOTA);
    if (!its_turn || slots < demand.least)
        return stall(scheduler, SN_STALL_SLOTS);
    return (uint32_t)sn_min(sn_min(demand.most, slots), sn_max(quota, demand.least));
}

/* Credits come first and the initiator last, so that a refused send strands nothing. */
uint32_t sn_scheduler_admit(struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                            struct sn_demand demand)
{
    struct sn_pool *pool = &scheduler->pools[borrower->pool];
    struct sn_initiator *initiator = sn_scheduler_initiator(scheduler, borrower);
    assert(!borrower->waiting);
    assert(demand.least > 0 && demand.least <= sn_min(demand.most, SN_REQUEST_SLOTS_MOST));
    if (borrower->credits < demand.least)
        return stall(scheduler, SN_STALL_WINDOW);
    if (!demand.free_of_credit)
        demand.most = (uint32_t)sn_min(demand.most, borrower->credits);
    if (!initiator && !pool->free)
        return stall(scheduler, SN_STALL_INITIATOR);
    if (!initiator)
        initiator = lend(pool, borrower);

    uint32_t count = slots_for(scheduler, initiator, borrower, demand);
    borrower->credits -= demand.free_of_credit ? 0 : count;
    borrower->in_flight += count;
    initiator->outstanding += count;
    initiator->spent += count;
    if (initiator->kept_for == borrower)
        end_kept_turn(scheduler, initiator);
    return count;
}

/*
 * Slots that come back while others wait do not renew the quota. Otherwise a steady sender, which
 * neither drains nor ever has its whole quota in flight, would keep its initiator for ever.
 */
void sn_scheduler_retire(struct sn_scheduler *scheduler, struct sn_borrower *borrower)
{
    struct sn_initiator *initiator = sn_scheduler_initiator(scheduler, borrower);
    assert(borrower->in_flight > 0 && initiator->outstanding > 0);
    borrower->in_flight--;
    initiator->outstanding--;
    if (!is_contended(scheduler, borrower->pool))
        initiator->spent = initiator->outstanding;
    release_if_drained(scheduler, initiator);
    note_if_ready(scheduler, initiator);
}

void sn_scheduler_wait(struct sn_scheduler *scheduler, struct sn_borrower *borrower)
{
    borrower->waiting = true;
    place(scheduler, borrower);
}

void sn_scheduler_withdraw(struct sn_scheduler *scheduler, struct sn_borrower *borrower)
{
    struct sn_initiator *initiator = sn_scheduler_initiator(scheduler, borrower);
    borrower->waiting = false;
    sn_list_remove(&borrower->turn);
    if (!initiator)
        lift_quotas_if_alone(scheduler, borrower->pool);
    else if (initiator->kept_for == borrower)
        end_kept_turn(scheduler, initiator);
    else
        release_if_drained(scheduler, initiator);
}

static void serve_first_waiter(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    struct sn_borrower *borrower = pop_waiter(&initiator->waiters);
    borrower->waiting = false;
    scheduler->serving = borrower;
    if (scheduler->serve(scheduler, borrower)) {
        initiator->kept_for = borrower;
        initiator->kept_since = scheduler->round;
        scheduler->kept_turns++;
    }
    scheduler->serving = NULL;
    release_if_drained(scheduler, initiator);
    note_if_ready(scheduler, initiator);
}

/* A turn can end with nothing sent. Its initiator then passes on, and so is ready again. */
void sn_scheduler_dispatch(struct sn_scheduler *scheduler)
{
    while (sn_scheduler_has_turns(scheduler)) {
        struct sn_initiator *initiator =
            SN_CONTAINER(sn_list_pop(&scheduler->ready), struct sn_initiator, ready);
        if (can_serve(scheduler, initiator))
            serve_first_waiter(scheduler, initiator);
    }
}

void sn_scheduler_next_round(struct sn_scheduler *scheduler, bool all)
{
    scheduler->round++;
    for (uint32_t pool = 0; pool < scheduler->pool_count; pool++) {
        for (uint32_t i = 0; i < scheduler->rules.initiators && scheduler->kept_turns > 0; i++) {
            struct sn_initiator *initiator = &scheduler->pools[pool].initiators[i];
            if (initiator->kept_for &&
                (all || scheduler->round - initiator->kept_since >= ROUNDS_A_TURN_IS_KEPT))
                end_kept_turn(scheduler, initiator);
        }
    }
}

bool sn_scheduler_in_the_way(const struct sn_scheduler *scheduler,
                             const struct sn_borrower *borrower)
{
    if (borrower->in_flight == 0)
        return false;
    if (scheduler->rules.policy != SN_POLICY_RAND)
        return is_contended(scheduler, borrower->pool);
    const struct sn_list *waiters = &sn_scheduler_initiator(scheduler, borrower)->waiters;
    return !sn_list_empty(waiters) &&
           (waiters->next != &borrower->turn || waiters->prev != &borrower->turn);
}

/* ---- Credits ---- */

static void open_window(struct sn_borrower *borrower, uint32_t window)
{
    borrower->credits = (uint16_t)window;
    borrower->window_log2 = 31 - __builtin_clz(window);
}

bool sn_scheduler_grant(struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                        uint8_t request, uint32_t window)
{
    if (!borrower->asking || request != borrower->request)
        return false;
    borrower->asking = false;
    open_window(borrower, sn_min(sn_max(window, SN_WINDOW_LEAST), scheduler->rules.window));
    place(scheduler, borrower);
    return true;
}

/* ---- Failure ---- */

void sn_scheduler_break(struct sn_initiator *initiator)
{
    assert(initiator->outstanding > 0);
    initiator->broken = true;
}

void sn_scheduler_mend(struct sn_scheduler *scheduler, struct sn_initiator *initiator)
{
    assert(initiator->broken);
    initiator->broken = false;
    if (scheduler->rules.policy != SN_POLICY_RAND && !initiator->holder)
        return_to_pool(scheduler, initiator);
    note_if_ready(scheduler, initiator);
}

/* ---- Setting up ---- */

void sn_scheduler_init(struct sn_scheduler *scheduler, struct sn_scheduler_rules rules,
                       bool (*serve)(struct sn_scheduler *, struct sn_borrower *))
{
    assert(rules.initiators < SN_NO_INITIATOR && rules.slots >= SN_REQUEST_SLOTS_MOST);
    assert(rules.window >= SN_WINDOW_LEAST && rules.window <= UINT16_MAX && rules.quota > 0);
    *scheduler = (struct sn_scheduler){.rules = rules, .serve = serve};
    sn_list_init(&scheduler->ready);
}

void sn_scheduler_free(struct sn_scheduler *scheduler)
{
    while (scheduler->pool_count > 0)
        free(scheduler->pools[--scheduler->pool_count].initiators);
}

bool sn_scheduler_add_pool(struct sn_scheduler *scheduler)
{
    assert(scheduler->pool_count < SN_POOLS_MOST);
    struct sn_pool *pool = &scheduler->pools[scheduler->pool_count];
    pool->initiators = calloc(scheduler->rules.initiators, sizeof *pool->initiators);
    if (!pool->initiators)
        return false;
    sn_list_init(&pool->waiters);
    for (uint32_t i = scheduler->rules.initiators; i-- > 0;) {
        struct sn_initiator *initiator = &pool->initiators[i];
        initiator->pool = (uint8_t)scheduler->pool_count;
        initiator->index = (uint8_t)i;
        sn_list_init(&initiator->waiters);
        sn_list_init(&initiator->ready);
        if (scheduler->rules.policy != SN_POLICY_RAND)
            return_to_pool(scheduler, initiator);
    }
    scheduler->pool_count++;
    return true;
}

void sn_scheduler_enroll(const struct sn_scheduler *scheduler, struct sn_borrower *borrower,
                         uint8_t pool, uint64_t draw)
{
    const struct sn_scheduler_rules *rules = &scheduler->rules;
    *borrower = (struct sn_borrower){
        .pool = pool,
        .initiator = rules->policy == SN_POLICY_RAND ? draw % rules->initiators : SN_NO_INITIATOR};
    open_window(borrower, rules->window);
    sn_list_init(&borrower->turn);
}
