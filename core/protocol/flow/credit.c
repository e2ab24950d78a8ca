/* Asks for credit, grants it and takes it back: the frames ASK, GRANT, RECLAIM and RETURN. */
#include "protocol/flow/flow.h"

#include "base/reserve.h"

#define IDLE_AFTER (250 * SN_MILLISECOND)

/* A window starts at `first` and doubles, up to `most`, each time that half of it is used. */
static const struct {
    uint32_t minimum, first, most;
} sizes[SN_RESOURCE_COUNT] = {
    [SN_ENVELOPES] = {SN_MINIMUM_ENVELOPES, 1024, 8192},
    [SN_BYTES] = {SN_MINIMUM_BYTES, 256 * SN_KIB, 2 * SN_MIB},
    [SN_STREAM_BYTES] = {SN_MINIMUM_BYTES, 256 * SN_KIB, 4 * SN_MIB},
};

void sn_flow_init(struct sn_worker *worker)
{
    worker->flow.budgets[SN_ENVELOPES].limit = sn_worker_setting(worker, SN_SETTING_ENVELOPE_LIMIT);
    worker->flow.budgets[SN_BYTES].limit = sn_worker_setting(worker, SN_SETTING_RECEIVE_BUDGET);
    memcpy(worker->flow.leftovers, worker->flow.budgets, sizeof worker->flow.leftovers);
    sn_list_init(&worker->flow.starved);
    sn_list_init(&worker->flow.creditors);
}

void sn_credit_init(struct sn_endpoint *ep)
{
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++) {
        ep->flow.accounts[resource] = (struct sn_account){.credit = sizes[resource].minimum,
                                                          .granted = sizes[resource].minimum,
                                                          .window = sizes[resource].first};
    }
    ep->flow.budgets = ep->worker->flow.budgets;
    sn_list_init(&ep->flow.starved);
    sn_list_init(&ep->flow.creditor);
}

static void ask(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount, bool is_wish)
{
    struct sn_account *account = &ep->flow.accounts[resource];
    account->asked_for = amount;
    account->asked_for_wish = is_wish;
    account->denied = false;
    ep->stats[SN_STAT_STALLS_CREDIT]++;
    sn_control_send(ep, SN_FRAME_ASK, resource, (struct sn_control){{amount, is_wish}});
}

void sn_credit_ask(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount)
{
    const struct sn_account *account = &ep->flow.accounts[resource];
    if (account->asked_for == 0 ||
        (account->denied && (amount < account->asked_for || account->asked_for_wish)))
        ask(ep, resource, amount, false);
}

void sn_credit_wish(struct sn_endpoint *ep, uint64_t amount)
{
    if (ep->flow.accounts[SN_BYTES].asked_for == 0)
        ask(ep, SN_BYTES, amount, true);
}

/*
 * To keep arrivals cheap they do not update the budget's `promised`, so it is brought up to date
 * here.
 */
static void update_promise(struct sn_endpoint *ep, enum sn_resource resource)
{
    struct sn_account *account = &ep->flow.accounts[resource];
    struct sn_budget *budget = sn_budget_for(ep, resource);
    budget->promised -= account->promised;
    account->promised = sn_excess(account->granted, sizes[resource].minimum);
    budget->promised += account->promised;
}

static void grant(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount,
                  enum sn_grant_answer answer)
{
    ep->flow.accounts[resource].granted += amount;
    update_promise(ep, resource);
    if (ep->flow.accounts[resource].promised > 0) {
        ep->flow.granted_at = sn_stamp_now();
        sn_list_remove(&ep->flow.creditor);
        sn_list_append(&ep->worker->flow.creditors, &ep->flow.creditor);
    }
    sn_control_send(ep, SN_FRAME_GRANT, resource, (struct sn_control){{amount, answer}});
}

static void retry_starved(struct sn_timer *timer)
{
    struct sn_worker *worker = SN_CONTAINER(timer, struct sn_worker, flow.shortage);
    worker->flow.budget_freed = !sn_list_empty(&worker->flow.starved);
}

/* What counts against a budget, besides the credit that is out. */
static uint64_t counted(const struct sn_worker_flow *flow, size_t which)
{
    const struct sn_budget *leftovers = &flow->leftovers[which];
    uint64_t held = flow->budgets[which].held + sn_excess(leftovers->held, leftovers->limit);
    uint64_t unbound = which == SN_ENVELOPES ? flow->unbound_notifications : 0;
    return sn_excess(held, sn_min(unbound, leftovers->limit));
}

/*
 * What is left of a budget with this much headroom. While memory is short, one that holds anything
 * counts as spent. A timer looks again, since nothing says when a shortage ends.
 */
static uint64_t unused(struct sn_worker *worker, const struct sn_budget *budget, uint64_t headroom)
{
    size_t which = budget == &worker->flow.budgets[SN_ENVELOPES] ? SN_ENVELOPES : SN_BYTES;
    if (sn_reserve_ready() || budget->held + worker->flow.leftovers[which].held == 0)
        return sn_excess(budget->limit + headroom,
                         counted(&worker->flow, which) + budget->promised);
    worker->flow.shortage.expire = retry_starved;
    if (!sn_timer_running(&worker->flow.shortage))
        sn_reactor_start_timer(&worker->host.reactor, &worker->flow.shortage,
                               sn_now() + 100 * SN_MILLISECOND);
    return 0;
}

/* What the endpoint can have of its own minimum, whatever the state of the budget. */
static uint64_t own_share(const struct sn_endpoint *ep, enum sn_resource resource)
{
    const struct sn_account *account = &ep->flow.accounts[resource];
    return sn_excess(sizes[resource].minimum, account->granted + account->held);
}

/*
 * What the endpoint can have of the budget, or else of the headroom above it. Its share of that is
 * a slice of what is left, which is thinner the more peers have used theirs up. So however many
 * come and take all that they can, some is left for the next.
 */
static uint64_t room_for(struct sn_endpoint *ep, enum sn_resource resource, uint64_t headroom)
{
    enum {
        LEAST_SLICES = 8
    };
    struct sn_worker *worker = ep->worker;
    const struct sn_account *account = &ep->flow.accounts[resource];
    const struct sn_budget *budget = sn_budget_for(ep, resource);
    uint64_t left = unused(worker, budget, headroom);
    uint64_t share = sn_min(left, headroom) / (LEAST_SLICES + worker->flow.starved_count);
    return sn_max(sn_excess(left, headroom), sn_excess(share, account->granted + account->held));
}

static void set_starved(struct sn_endpoint *ep, bool starved)
{
    struct sn_worker_flow *flow = &ep->worker->flow;
    if (starved == sn_list_linked(&ep->flow.starved))
        return;
    flow->starved_count += starved ? 1 : UINT32_MAX;
    if (starved)
        sn_list_append(&flow->starved, &ep->flow.starved);
    else
        sn_list_remove(&ep->flow.starved);
}

/*
 * Idle peers would otherwise keep their windows for ever. A busy one is left alone unless a need is
 * unmet, since it would have to ask at once, and so take another's window in turn.
 */
static void reclaim_from_idlest(struct sn_endpoint *needy)
{
    struct sn_list *creditors = &needy->worker->flow.creditors;
    if (sn_list_empty(creditors) || creditors->next == &needy->flow.creditor)
        return;
    struct sn_endpoint *idlest = SN_CONTAINER(creditors->next, struct sn_endpoint, flow.creditor);
    bool is_busy = idlest->stats[SN_STAT_MESSAGES_RECEIVED] > 0 &&
                   sn_stamp_age(idlest->flow.granted_at, sn_now()) < IDLE_AFTER;
    if (is_busy && !sn_list_linked(&needy->flow.starved))
        return;
    sn_list_remove(&idlest->flow.creditor);
    sn_control_send(idlest, SN_FRAME_RECLAIM, 0, (struct sn_control){0});
}

/*
 * What to grant towards a full window. Windows together take only a part of the budget and half of
 * the headroom, which leaves the rest for stated needs, and each takes only a slice of what is
 * left.
 */
static uint64_t window_share(struct sn_endpoint *ep, enum sn_resource resource, uint64_t part)
{
    const struct sn_account *account = &ep->flow.accounts[resource];
    const struct sn_budget *budget = sn_budget_for(ep, resource);
    update_promise(ep, resource);
    uint64_t lacking = sn_excess(account->window, account->granted);
    uint64_t room = room_for(ep, resource, budget->limit / 4);
    uint64_t slice = sn_min(room, sn_excess(part, budget->promised)) / 4;
    return sn_min(lacking, sn_max(slice, own_share(ep, resource)));
}

void sn_credit_open(struct sn_endpoint *ep)
{
    for (enum sn_resource resource = SN_ENVELOPES; resource <= SN_BYTES; resource++) {
        uint64_t amount = window_share(ep, resource, sn_budget_for(ep, resource)->limit / 4);
        if (amount >= sizes[resource].minimum)
            grant(ep, resource, amount, SN_GRANT_UNASKED);
    }
}

/* A window must last for a round trip. The budget still bounds what is granted of it. */
static void widen(struct sn_endpoint *ep, enum sn_resource resource)
{
    enum {
        TIMES_WIDER_IF_FAR = 8
    };
    uint32_t *window = &ep->flow.accounts[resource].window, most = sizes[resource].most;
    if (*window < most ||
        (*window < TIMES_WIDER_IF_FAR * most && ep->link && sn_link_distance(ep->link) > 0))
        *window *= 2;
}

void sn_credit_refill(struct sn_endpoint *ep, enum sn_resource resource)
{
    struct sn_account *account = &ep->flow.accounts[resource];
    const struct sn_budget *budget = sn_budget_for(ep, resource);
    uint64_t amount = window_share(ep, resource, budget->limit / 2);
    if (amount < sn_max(sizes[resource].minimum, account->granted) / 2)
        return;
    if (amount >= account->window / 2)
        widen(ep, resource);
    else if (budget->promised > budget->limit / 4)
        reclaim_from_idlest(ep);
    grant(ep, resource, amount, SN_GRANT_UNASKED);
}

/* All or nothing: part-grants to several peers could leave every one of them short for ever. */
static bool meet_need(struct sn_endpoint *ep, enum sn_resource resource)
{
    struct sn_account *account = &ep->flow.accounts[resource];
    const struct sn_budget *budget = sn_budget_for(ep, resource);
    uint64_t amount = window_share(ep, resource, budget->limit / 2);
    uint64_t needed = sn_excess(account->wanted, account->granted);
    uint64_t room = sn_max(room_for(ep, resource, budget->limit / 2), own_share(ep, resource));
    if (needed > sn_excess(room, account->wanted_is_wish ? budget->limit / 4 : 0))
        return false;
    account->wanted = 0;
    grant(ep, resource, sn_max(amount, needed), SN_GRANT_ENOUGH);
    return true;
}

void sn_credit_feed_starved(struct sn_worker *worker)
{
    worker->flow.budget_freed = false;
    SN_LIST_EACH (node, &worker->flow.starved) {
        struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, flow.starved);
        bool fed = true;
        for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++)
            fed &= ep->flow.accounts[resource].wanted == 0 || meet_need(ep, resource);
        set_starved(ep, !fed);
    }
}

static int32_t take_ask(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount,
                        bool is_wish)
{
    struct sn_worker *worker = ep->worker;
    const struct sn_budget *budget = sn_budget_for(ep, resource);
    if (amount > (resource == SN_ENVELOPES ? SN_MINIMUM_ENVELOPES : sn_credit_max_eager(worker)))
        return sn_violation("a request for more credit than there can be");
    ep->flow.accounts[resource].wanted = amount;
    ep->flow.accounts[resource].wanted_is_wish = is_wish && resource == SN_BYTES;
    if (!meet_need(ep, resource)) {
        set_starved(ep, true);
        grant(ep, resource, 0, SN_GRANT_DENIED);
        ep->worker->endpoints.credit_denied++;
    }
    if (budget->promised > budget->limit / 4 || ep->flow.accounts[resource].wanted != 0)
        reclaim_from_idlest(ep);
    return SENNIT_OK;
}

static int32_t take_grant(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount,
                          uint64_t answer)
{
    struct sn_account *account = &ep->flow.accounts[resource];
    if (!sn_fits(account->credit, amount, INT64_MAX))
        return sn_violation("a grant that overflows");
    account->credit += amount;
    if (answer != SN_GRANT_UNASKED)
        account->denied = answer == SN_GRANT_DENIED;
    if (answer == SN_GRANT_ENOUGH)
        account->asked_for = 0;
    sn_endpoint_schedule(ep);
    return SENNIT_OK;
}

/* Credit that a waiting send needs is kept. The answer goes even if it returns nothing. */
static void give_back(struct sn_endpoint *ep)
{
    static const enum sn_lane lanes[] = {SN_LANE_MESSAGES, SN_LANE_MESSAGES, SN_LANE_STREAM};
    struct sn_control control = {0};
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++) {
        struct sn_account *account = &ep->flow.accounts[resource];
        if (sn_list_empty(&ep->lanes[lanes[resource]]))
            control.words[resource] = sn_excess(account->credit, sizes[resource].minimum);
        account->credit -= control.words[resource];
    }
    sn_control_send(ep, SN_FRAME_RETURN, 0, control);
}

static int32_t take_return(struct sn_endpoint *ep, const struct sn_control *control)
{
    struct sn_worker *worker = ep->worker;
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++) {
        if (!sn_credit_charge(ep, resource, control->words[resource]))
            return sn_violation("a return of credit that it did not have");
        update_promise(ep, resource);
        if (control->words[resource] > 0)
            ep->flow.accounts[resource].window = sizes[resource].first;
        if (ep->flow.accounts[resource].promised > 0)
            sn_list_enlist(&worker->flow.creditors, &ep->flow.creditor);
    }
    worker->flow.budget_freed = !sn_list_empty(&worker->flow.starved);
    return SENNIT_OK;
}

int32_t sn_credit_take_frame(struct sn_endpoint *ep, uint64_t header,
                             const struct sn_control *control)
{
    if (sn_header_id(header) >= SN_RESOURCE_COUNT)
        return sn_violation("credit of an unknown kind");
    switch (sn_header_type(header)) {
    case SN_FRAME_GRANT:
        return take_grant(ep, sn_header_id(header), control->words[0], control->words[1]);
    case SN_FRAME_ASK:
        return take_ask(ep, sn_header_id(header), control->words[0], control->words[1] == 1);
    case SN_FRAME_RETURN:
        return take_return(ep, control);
    default:
        give_back(ep);
        return SENNIT_OK;
    }
}

bool sn_leftovers_overflow(const struct sn_worker *worker)
{
    const struct sn_budget *leftovers = worker->flow.leftovers;
    return leftovers[SN_ENVELOPES].held > leftovers[SN_ENVELOPES].limit ||
           leftovers[SN_BYTES].held > leftovers[SN_BYTES].limit;
}

static void move_to_leftovers(struct sn_endpoint *ep)
{
    struct sn_worker *worker = ep->worker;
    struct sn_budget *leftovers = worker->flow.leftovers;
    bool overflowed = sn_leftovers_overflow(worker);
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++)
        sn_budget_for(ep, resource)->held -= ep->flow.accounts[resource].held;
    ep->flow.budgets = leftovers;
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++)
        sn_budget_for(ep, resource)->held += ep->flow.accounts[resource].held;
    if (!overflowed && !worker->connect.is_ending && sn_leftovers_overflow(worker))
        sn_log(worker->host.log, SENNIT_LOG_WARNING,
               "Endpoints that have ended left %" PRIu64 " messages and %" PRIu64
               " bytes unreceived, which now take the room of live ones: receive them, or drop "
               "the leftovers.",
               leftovers[SN_ENVELOPES].held, leftovers[SN_BYTES].held);
}

void sn_credit_end(struct sn_endpoint *ep)
{
    struct sn_worker *worker = ep->worker;
    for (enum sn_resource resource = 0; resource < SN_RESOURCE_COUNT; resource++) {
        ep->flow.accounts[resource].granted = 0;
        update_promise(ep, resource);
    }
    move_to_leftovers(ep);
    set_starved(ep, false);
    sn_list_remove(&ep->flow.creditor);
    worker->flow.budget_freed = !sn_list_empty(&worker->flow.starved);
}
