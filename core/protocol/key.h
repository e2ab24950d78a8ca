/* Unpacked keys, and the mappings of peers' regions that keys which are alike share. */
#ifndef SN_PROTOCOL_KEY_H
#define SN_PROTOCOL_KEY_H

#include "base/cpu.h"
#include "base/retry.h"
#include "memory/packed_key.h"
#include "protocol/peer.h"

/* What one-sided access keeps for an endpoint, from its first key or fence. */
struct sn_one_sided {
    struct sn_peer *peer;
    /* Fences that have not been passed. */
    uint32_t fences;
    /* Frames whose ack has not come. */
    uint32_t unanswered;
    /* The put of which some frames have gone, but not the last; or 0. */
    uint64_t open_put;
    /* Puts were injected that no ping covers yet. */
    bool injected;
    /* The first refusal of one: before its ping's ack has come, and after. */
    int32_t inject_status, status_for_flush;
    /* Operations and flushes that have not ended, oldest first. */
    struct sn_list outstanding;
    struct sn_list keys, member;
    struct sn_multimap mappings;
};

enum sn_mapping_state {
    SN_MAPPING_UNASKED,
    SN_MAPPING_ASKED,
    SN_MAPPING_READY,
    /* A shortage spoilt it. In these two, accesses go by message and do not wait. */
    SN_MAPPING_POSTPONED,
    SN_MAPPING_ASKED_AGAIN,
    SN_MAPPING_NONE
};

/* Its id is the cookie by which the peer answers the request for it. */
struct sn_mapping {
    struct sn_id_item item;
    struct sn_segment segment;
    /* The region's state, within the segment. */
    const _Atomic uint32_t *flag;
    enum sn_mapping_state state;
    uint32_t rights;
    uint64_t length, references;
    struct sn_one_sided *owner;
    /* By ticket. */
    struct sn_map_node node;
    struct sn_retry retry;
};

struct sn_key {
    struct sn_object object;
    struct sn_peer *peer;
    /* The worker's own, which an access would otherwise wait three loads for. */
    struct sn_queue *queue;
    struct sn_packed_key packed;
    /* NULL for a region that cannot be mapped. */
    struct sn_mapping *mapping;
    struct sn_list member;
};

/* NULL if memory has run out. */
struct sn_one_sided *sn_one_sided_of(struct sn_peer *peer);
/* After its keys and operations have gone. */
void sn_one_sided_free(struct sn_peer *peer);

int32_t sn_key_unpack(struct sn_peer *peer, const void *blob, uint32_t length, struct sn_key **key);
void sn_key_free(struct sn_key *key);
void sn_key_describe(const struct sn_key *key, sennit_key_info *info);
int32_t sn_key_pointer(struct sn_key *key, void **pointer);

int32_t sn_key_refuse(const struct sn_key *key, uint32_t right, uint64_t offset, uint64_t size)
    __attribute__((cold));

static inline bool sn_key_allows(const struct sn_key *key, uint32_t right, uint64_t offset,
                                 uint64_t size)
{
    return !key->peer->endpoint.closing && (key->packed.rights & right) &&
           sn_fits(offset, size, key->packed.length);
}

static inline int32_t sn_key_check(const struct sn_key *key, uint32_t right, uint64_t offset,
                                   uint64_t size)
{
    if (SN_LIKELY(sn_key_allows(key, right, offset, size)))
        return SENNIT_OK;
    return sn_key_refuse(key, right, offset, size);
}

static inline bool sn_mapping_revoked(const struct sn_mapping *mapping)
{
    return atomic_load_explicit(mapping->flag, memory_order_acquire) != SN_REGION_OPEN;
}

/* Call after reading a mapped region: the bytes may be zeros that stand in for freed pages. */
static inline bool sn_mapping_emptied(const struct sn_mapping *mapping)
{
    sn_load_fence();
    return atomic_load_explicit(mapping->flag, memory_order_relaxed) == SN_REGION_EMPTIED;
}

/* The region's memory if an access may touch it right now, or else NULL. */
static inline char *sn_key_direct(const struct sn_key *key)
{
    const struct sn_mapping *mapping = key->mapping;
    if (!mapping || !mapping->segment.base || mapping->owner->fences > 0 ||
        sn_mapping_revoked(mapping))
        return NULL;
    return mapping->segment.base;
}

/* Asks for the mapping if that is due. Returns whether it is settled, one way or the other. */
bool sn_mapping_settle(struct sn_mapping *mapping);
void sn_mapping_unreference(struct sn_mapping *mapping);

/* The peer's answer. With `fd` -1 access goes by message: if `refused` for good, or else for now.
 */
void sn_mapping_take_answer(struct sn_peer *peer, uint64_t cookie, int fd, bool refused);

/* The target has served an access by message, so the key is good. */
void sn_mapping_note_served(struct sn_mapping *mapping);

#endif
