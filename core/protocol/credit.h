/*
 * Flow control. A sender spends credit, and the receiver grants more as it is spent, from budgets
 * that all of a worker's endpoints share. What has arrived and is not yet received stays held
 * against those budgets. Each endpoint also has a small minimum of its own, so none is shut out.
 *
 * A sender that lacks credit asks, and is granted enough or is denied. After a denial of bytes it
 * sends envelopes alone; for the other resources it waits. A denied need is remembered, and is met
 * when it can be.
 */
#ifndef SN_PROTOCOL_CREDIT_H
#define SN_PROTOCOL_CREDIT_H

#include "protocol/peer.h"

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
static inline uint64_t sn_credit_max_eager(const struct sn_protocol *protocol)
{
    return sn_max(protocol->budgets[SN_BYTES].limit / 4, SN_MINIMUM_BYTES);
}

void sn_credit_init(struct sn_peer *peer);
void sn_credit_open(struct sn_peer *peer);
void sn_credit_end(struct sn_peer *peer);

/* ---- Sending ---- */

void sn_credit_ask(struct sn_peer *peer, enum sn_resource resource, uint64_t amount);

/* Whether there is this much credit. If not, asks for it; the answer schedules the endpoint. */
static inline bool sn_credit_covers(struct sn_peer *peer, enum sn_resource resource,
                                    uint64_t amount)
{
    if (peer->accounts[resource].credit >= amount)
        return true;
    sn_credit_ask(peer, resource, amount);
    return false;
}

/* Whether it is no use waiting for credit, because the peer has denied it and has closed. */
static inline bool sn_credit_hopeless(const struct sn_peer *peer, enum sn_resource resource)
{
    return peer->close_received && peer->accounts[resource].denied;
}

/* ---- Receiving ---- */

void sn_credit_refill(struct sn_peer *peer, enum sn_resource resource);

/* Accounts for an arrival. False if the peer had no credit for it. */
static inline bool sn_credit_charge(struct sn_peer *peer, enum sn_resource resource,
                                    uint64_t amount)
{
    return !__builtin_sub_overflow(peer->accounts[resource].granted, amount,
                                   &peer->accounts[resource].granted);
}

/* Whether an arrival of this amount has credit, and leaves so much that no grant is due. */
static inline bool sn_credit_is_ample(const struct sn_peer *peer, enum sn_resource resource,
                                      uint64_t amount)
{
    return peer->accounts[resource].granted >= amount + peer->accounts[resource].window / 2;
}

/* Grants more if the peer is running low. Call once the arrival is either held or done with. */
static inline void sn_credit_keep_up(struct sn_peer *peer, enum sn_resource resource)
{
    if (SN_UNLIKELY(peer->accounts[resource].granted < peer->accounts[resource].window / 2))
        sn_credit_refill(peer, resource);
}

static inline struct sn_budget *sn_budget_for(const struct sn_peer *peer, enum sn_resource resource)
{
    return &sn_peer_protocol(peer)->budgets[resource == SN_ENVELOPES ? SN_ENVELOPES : SN_BYTES];
}

static inline void sn_credit_hold(struct sn_peer *peer, enum sn_resource resource, uint64_t amount)
{
    peer->accounts[resource].held += amount;
    sn_budget_for(peer, resource)->held += amount;
}

static inline void sn_credit_let_go(struct sn_peer *peer, enum sn_resource resource,
                                    uint64_t amount)
{
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    peer->accounts[resource].held -= amount;
    sn_budget_for(peer, resource)->held -= amount;
    protocol->budget_freed = !sn_list_empty(&protocol->starved);
}

/* Meets the needs that were denied, as far as the budgets now allow. */
void sn_credit_feed_starved(struct sn_protocol *protocol);

/* Takes a grant, ask, reclaim or return. */
int32_t sn_credit_take_frame(struct sn_peer *peer, uint64_t header,
                             const struct sn_control *control);

#endif
