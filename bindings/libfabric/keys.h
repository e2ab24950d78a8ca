/*
 * Turns libfabric's 64-bit keys into Sennit's. One that is made from that name always works, but
 * needs its target to progress. A packed key may not, and is too long for libfabric to carry. So
 * beside each readable region the target publishes a card with its packed key, and the initiator
 * fetches that along with its first read.
 */
#ifndef SNF_KEYS_H
#define SNF_KEYS_H

#include "endpoint_state.h"

struct snf_card {
    /* What a peer gives for the region's first byte. */
    uint64_t base;
    /* No other region will ever have this one's name, so the card cannot go out of date. */
    uint32_t is_final;
    uint32_t key_size;
    uint8_t key[112];
};

static inline uint64_t snf_card_name(uint64_t name)
{
    return name ^ UINT64_C(0xca2dca2d5e1177f1);
}

/* An operation outlives its key, so an entry that is in use may be given to another region. */
struct snf_key {
    sennit_endpoint *link;
    uint64_t name;
    sennit_key *named;
    /* NULL unless its card has come. */
    sennit_key *packed;
    uint64_t base;
    bool is_final, has_asked;
};

enum {
    SNF_KEY_CACHE_BITS = 8
};

static inline struct snf_key *snf_key_place(const struct snf_worker *worker,
                                            const sennit_endpoint *link, uint64_t name)
{
    const uint64_t spread = UINT64_C(0x9e3779b97f4a7c15);
    return &worker->keys[((uintptr_t)link * spread + name) * spread >> (64 - SNF_KEY_CACHE_BITS)];
}

/* NULL unless the cache has it. */
static inline struct snf_key *snf_key_cached(const struct snf_worker *worker,
                                             const sennit_endpoint *link, uint64_t name)
{
    struct snf_key *key = worker->keys ? snf_key_place(worker, link, name) : NULL;
    return key && key->link == link && key->name == name ? key : NULL;
}

/* The result is valid until the next call. The caller of each of these has entered the domain. */
int32_t snf_key_find(struct snf_worker *worker, sennit_endpoint *link, uint64_t name,
                     struct snf_key **key);

/* Fetches the card, if that has not been tried, and could be of use. It comes with the events. */
void snf_key_ask(struct snf_worker *worker, struct snf_key *key);

/* For a packed key that its target has refused. */
void snf_key_drop_card(struct snf_worker *worker, sennit_endpoint *link, uint64_t name);

#endif
