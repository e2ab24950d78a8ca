/*
 * A pool of equal-sized items with generation-checked ids, which are safe to take from a user or
 * a peer. Items never move, and each begins with a struct sn_id_item. No id is 0.
 */
#ifndef SN_BASE_IDS_H
#define SN_BASE_IDS_H

#include "base/basics.h"

struct sn_id_item {
    /* The generation, which is odd while the item is in use, above a 24-bit index. */
    uint64_t id;
    struct sn_id_item *next_free;
};

struct sn_ids {
    struct sn_id_item *free;
    char **chunks;
    uint32_t count, item_size;
    uint64_t first_generation;
};

enum {
    SN_ID_GENERATION = 1 << 24,
    SN_IDS_PER_CHUNK = 64
};

/* A random seed makes the ids of one pool useless in another. */
void sn_ids_init(struct sn_ids *ids, size_t item_size, uint64_t seed);
void sn_ids_free(struct sn_ids *ids);
bool sn_ids_grow(struct sn_ids *ids);

/* Makes sure that the next take succeeds. */
static inline bool sn_ids_ready(struct sn_ids *ids)
{
    return SN_LIKELY(ids->free) || sn_ids_grow(ids);
}

/* Past its sn_id_item, the item is not initialised. */
static inline void *sn_ids_take(struct sn_ids *ids)
{
    if (!sn_ids_ready(ids))
        return NULL;
    struct sn_id_item *item = ids->free;
    ids->free = item->next_free;
    item->id += SN_ID_GENERATION;
    return item;
}

static inline void sn_ids_give_back(struct sn_ids *ids, struct sn_id_item *item)
{
    assert(item->id & SN_ID_GENERATION);
    item->id += SN_ID_GENERATION;
    item->next_free = ids->free;
    ids->free = item;
}

static inline struct sn_id_item *sn_ids_at(const struct sn_ids *ids, uint32_t index)
{
    char *chunk = ids->chunks[index / SN_IDS_PER_CHUNK];
    return (struct sn_id_item *)(chunk + (size_t)(index % SN_IDS_PER_CHUNK) * ids->item_size);
}

static inline void *sn_ids_find(const struct sn_ids *ids, uint64_t id)
{
    uint32_t index = id % SN_ID_GENERATION;
    if (index >= ids->count || !(id & SN_ID_GENERATION))
        return NULL;
    struct sn_id_item *item = sn_ids_at(ids, index);
    return item->id == id ? item : NULL;
}

/* The item at an index below `count`, if it is in use. */
static inline void *sn_ids_in_use(const struct sn_ids *ids, uint32_t index)
{
    struct sn_id_item *item = sn_ids_at(ids, index);
    return item->id & SN_ID_GENERATION ? item : NULL;
}

#endif
