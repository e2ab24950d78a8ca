/*
 * An intrusive hash table from a pair of words to a first-in, first-out run of nodes. Only the
 * first node of each run is chained in a bucket, so a long run slows no other key. Inserting
 * cannot fail: without memory to grow, the chains get longer.
 */
#ifndef SN_BASE_MULTIMAP_H
#define SN_BASE_MULTIMAP_H

#include "base/list.h"

struct sn_map_node {
    uint64_t key, subkey;
    struct sn_map_node *next;
    /* What points to this node in its bucket; NULL unless it is the first of its run. */
    struct sn_map_node **chained_at;
    struct sn_list run;
};

/* A table this small is one chain, which is quicker to walk than a key is to hash. */
enum {
    SN_MAP_UNHASHED_KEYS = 4
};

/* Must not move once it is initialised. */
struct sn_multimap {
    /* NULL while `chain` is the only one. */
    struct sn_map_node **buckets;
    struct sn_map_node *chain;
    uint64_t multiplier, keys, capacity;
    unsigned shift;
};

/* A random seed keeps a peer from choosing keys that collide. */
void sn_multimap_init(struct sn_multimap *map, uint64_t seed);
void sn_multimap_free(struct sn_multimap *map);
void sn_multimap_grow(struct sn_multimap *map);

static inline struct sn_map_node **sn_multimap_bucket(const struct sn_multimap *map, uint64_t key,
                                                      uint64_t subkey)
{
    if (!map->buckets)
        return (struct sn_map_node **)&map->chain;
    uint64_t hash = (key + subkey * 0x9e3779b97f4a7c15) * map->multiplier;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    return &map->buckets[hash >> map->shift];
}

static inline struct sn_map_node *sn_map_chain_find(struct sn_map_node *node, uint64_t key,
                                                    uint64_t subkey)
{
    while (node && (node->key != key || node->subkey != subkey))
        node = node->next;
    return node;
}

/* The oldest node with these keys, or NULL. */
static inline struct sn_map_node *sn_multimap_find(const struct sn_multimap *map, uint64_t key,
                                                   uint64_t subkey)
{
    return sn_map_chain_find(*sn_multimap_bucket(map, key, subkey), key, subkey);
}

static inline void sn_map_chain(struct sn_map_node **at, struct sn_map_node *node,
                                struct sn_map_node *next)
{
    node->next = next;
    node->chained_at = at;
    if (next)
        next->chained_at = &node->next;
    *at = node;
}

SN_HOT_INLINE void sn_multimap_insert(struct sn_multimap *map, struct sn_map_node *node,
                                      uint64_t key, uint64_t subkey)
{
    struct sn_map_node **bucket = sn_multimap_bucket(map, key, subkey);
    struct sn_map_node *first = sn_map_chain_find(*bucket, key, subkey);
    node->key = key;
    node->subkey = subkey;
    if (first) {
        node->chained_at = NULL;
        sn_list_append(&first->run, &node->run);
        return;
    }
    sn_list_init(&node->run);
    sn_map_chain(bucket, node, *bucket);
    if (SN_UNLIKELY(++map->keys > map->capacity))
        sn_multimap_grow(map);
}

SN_HOT_INLINE void sn_multimap_remove(struct sn_multimap *map, struct sn_map_node *node)
{
    if (node->chained_at && sn_list_linked(&node->run)) {
        struct sn_map_node *heir = SN_CONTAINER(node->run.next, struct sn_map_node, run);
        sn_map_chain(node->chained_at, heir, node->next);
    } else if (node->chained_at) {
        *node->chained_at = node->next;
        if (node->next)
            node->next->chained_at = node->chained_at;
        map->keys--;
    }
    sn_list_remove(&node->run);
}

/* Moves an inserted node to just before `place`, a node of the same run. */
void sn_multimap_move_before(struct sn_map_node *node, struct sn_map_node *place);

#endif
