/*
 * Flow control, and the small control frames that carry it and every ack.
 *
 * A sender spends credit, and the receiver grants more as it is spent, from budgets that all of a
 * worker's endpoints share. What has arrived and is not yet received stays held against those
 * budgets. One peer may fill them, since a program may count on that much waiting unmatched. So
 * that it cannot stall the others, there is headroom above each budget, from which an endpoint that
 * holds little gets a fair share. Each also has a small minimum of its own, so none is shut out.
 *
 * A sender that lacks credit asks, and is granted enough or is denied. After a denial of bytes it
 * sends envelopes alone; for the other resources it waits. A denied need is remembered, and is met
 * when it can be. For a message that would as well go by rendezvous it only wishes, and a wish must
 * leave a quarter of the budget to those that cannot.
 */
#ifndef SN_PROTOCOL_FLOW_FLOW_H
#define SN_PROTOCOL_FLOW_FLOW_H

#include "endpoint/request.h"
#include "protocol/wire.h"

/* ---- control.c: frames that need no credit, and wait for nothing but room ---- */

/* Does nothing once the peer can no longer be told. Without memory, the endpoint faults. */
void sn_control_send(struct sn_endpoint *ep, enum sn_frame_type type, uint32_t id,
                     struct sn_control control);

/* Sends one now, on a clear endpoint, or returns false. */
bool sn_control_try(struct sn_endpoint *ep, enum sn_frame_type type, uint32_t id,
                    struct sn_control control);

static inline void sn_control_ack(struct sn_endpoint *ep, uint64_t operation, int32_t status,
                                  uint64_t value)
{
    sn_control_send(ep, SN_FRAME_ACK, 0,
                    (struct sn_control){{operation, (uint64_t)(int64_t)status, value}});
}

/* ---- check.c ---- */

/* See sennit_endpoint_check. */
int32_t sn_check_post(struct sn_endpoint *ep, struct sn_op *op);

/* ---- credit.c ---- */

enum {
    SN_MINIMUM_ENVELOPES = 32,
    SN_MINIMUM_BYTES = 16 * SN_KIB
};

/* An active message's header is held with its envelope, so a long one counts as several. */
static inline uint64_t sn_envelope_cost(uint32_t header_size)
{
    return 1 + header_size / 256;
}

/* The largest payload that this worker can always find credit for, given time. */
static inline uint64_t sn_credit_max_eager(const struct sn_worker *worker)
{
    return sn_max(worker->flow.budgets[SN_BYTES].limit / 4, SN_MINIMUM_BYTES);
}

void sn_flow_init(struct sn_worker *worker);

/* For an endpoint that is new, that has connected, and that has ended. */
void sn_credit_init(struct sn_endpoint *ep);
void sn_credit_open(struct sn_endpoint *ep);
void sn_credit_end(struct sn_endpoint *ep);

/* ---- credit.c, as the sender ---- */

void sn_credit_ask(struct sn_endpoint *ep, enum sn_resource resource, uint64_t amount);
/* For bytes, from a peer with SN_FEATURE_WISHES. Does nothing while an ask is out or denied. */
void sn_credit_wish(struct sn_endpoint *ep, uint64_t amount);

/* Whether the peer's budget is spent. */
static inline bool sn_credit_is_denied(const struct sn_endpoint *ep, enum sn_resource resource)
{
    return ep->flow.accounts[resource].denied && !ep->flow.accounts[resource].asked_for_wish;
}

/* Whether there is this much credit. If not, asks for it; the answer schedules the endpoint. */
static inline bool sn_credit_covers(struct sn_endpoint *ep, enum sn_resource resource,
                                    uint64_t amount)
{
    if (ep->flow.accounts[resource].credit >= amount)
        return true;
    sn_credit_ask(ep, resource, amount);
    return false;
}

/* Whether it is no use waiting for credit, because the peer has denied it and has closed. */
static inline bool sn_credit_hopeless(const struct sn_endpoint *ep, enum sn_resource resource)
{
    return ep->close.received && sn_credit_is_denied(ep, resource);
}

/* ---- credit.c, as the receiver ---- */

void sn_credit_refill(struct sn_endpoint *ep, enum sn_resource resource);

/* Accounts for an arrival. False if the peer had no credit for it. */
static inline bool sn_credit_charge(struct sn_endpoint *ep, enum sn_resource resource,
                                    uint64_t amount)
{
    return !__builtin_sub_overflow(ep->flow.accounts[resource].granted, amount,
                                   &ep->flow.accounts[resource].granted);
}

/* Whether an arrival of this amount has credit, and leaves so much that no grant is due. */
static inline bool sn_credit_is_ample(const struct sn_endpoint *ep, enum sn_resource resource,
                                      uint64_t amount)
{
    return ep->flow.accounts[resource].granted >= amount + ep->flow.accounts[resource].window / 2;
}

/* Grants more if the peer is running low. Call once the arrival is either held or done with. */
static inline void sn_credit_keep_up(struct sn_endpoint *ep, enum sn_resource resource)
{
    if (SN_UNLIKELY(ep->flow.accounts[resource].granted < ep->flow.accounts[resource].window / 2))
        sn_credit_refill(ep, resource);
}

static inline struct sn_budget *sn_budget_for(const struct sn_endpoint *ep,
                                              enum sn_resource resource)
{
    return &ep->flow.budgets[resource == SN_ENVELOPES ? SN_ENVELOPES : SN_BYTES];
}

static inline void sn_credit_hold(struct sn_endpoint *ep, enum sn_resource resource,
                                  uint64_t amount)
{
    ep->flow.accounts[resource].held += amount;
    sn_budget_for(ep, resource)->held += amount;
}

static inline void sn_credit_let_go(struct sn_endpoint *ep, enum sn_resource resource,
                                    uint64_t amount)
{
    struct sn_worker *worker = ep->worker;
    ep->flow.accounts[resource].held -= amount;
    sn_budget_for(ep, resource)->held -= amount;
    worker->flow.budget_freed = !sn_list_empty(&worker->flow.starved);
}

/* Whether ended endpoints have left more than their own budgets hold, and so take others' room. */
bool sn_leftovers_overflow(const struct sn_worker *worker);

/* Meets the needs that were denied, as far as the budgets now allow. */
void sn_credit_feed_starved(struct sn_worker *worker);

/* Takes a grant, ask, reclaim or return. */
int32_t sn_credit_take_frame(struct sn_endpoint *ep, uint64_t header,
                             const struct sn_control *control);

#endif
