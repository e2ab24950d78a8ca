#include "base/multimap.h"

#include <stdlib.h>

/* In a large table each node on a chain is a cache miss, so most buckets are left empty. */
enum {
    BUCKETS_PER_KEY = 4
};

void sn_multimap_init(struct sn_multimap *map, uint64_t seed)
{
    *map = (struct sn_multimap){.multiplier = seed | 1, .capacity = SN_MAP_UNHASHED_KEYS};
}

void sn_multimap_free(struct sn_multimap *map)
{
    free(map->buckets);
    sn_multimap_init(map, map->multiplier);
}

static void chain(struct sn_map_node **at, struct sn_map_node *node, struct sn_map_node *next)
{
    node->next = next;
    node->chained_at = at;
    if (next)
        next->chained_at = &node->next;
    *at = node;
}

static void add_key(struct sn_multimap *map, struct sn_map_node *node)
{
    struct sn_map_node **bucket = &map->chain;
    if (map->buckets) {
        uint64_t hash = sn_multimap_hash(map, node->key, node->subkey);
        *sn_multimap_hint_at(map, hash) |= sn_map_hint_of(hash);
        bucket = &map->buckets[hash >> map->shift];
    }
    chain(bucket, node, *bucket);
}

static void grow(struct sn_multimap *map)
{
    size_t old_count = map->buckets ? map->capacity * BUCKETS_PER_KEY : 1;
    size_t new_count = map->capacity * 2 * BUCKETS_PER_KEY;
    struct sn_map_node **old = map->buckets ? map->buckets : &map->chain;
    struct sn_map_node **fresh =
        calloc(1, new_count * sizeof(struct sn_map_node *) +
                      new_count / SN_MAP_BUCKETS_PER_HINT * sizeof(uint16_t));
    if (!fresh)
        return;
    map->buckets = fresh;
    map->hints = (uint16_t *)(fresh + new_count);
    map->capacity *= 2;
    map->shift = 64 - (unsigned)__builtin_ctzll(new_count);
    for (size_t i = 0; i < old_count; i++) {
        for (struct sn_map_node *node = old[i], *next; node; node = next) {
            next = node->next;
            add_key(map, node);
        }
    }
    if (old != &map->chain)
        free(old);
}

void sn_multimap_insert(struct sn_multimap *map, struct sn_map_node *node, uint64_t key,
                        uint64_t subkey)
{
    struct sn_map_node *first = sn_multimap_find(map, key, subkey);
    node->key = key;
    node->subkey = subkey;
    if (first) {
        node->chained_at = NULL;
        sn_list_append(&first->run, &node->run);
        return;
    }
    sn_list_init(&node->run);
    add_key(map, node);
    if (++map->keys > map->capacity)
        grow(map);
}

static void clear_hint_if_unused(struct sn_multimap *map, const struct sn_map_node *gone)
{
    uint16_t *hint = sn_multimap_hint_at(map, sn_multimap_hash(map, gone->key, gone->subkey));
    struct sn_map_node **buckets = &map->buckets[(hint - map->hints) * SN_MAP_BUCKETS_PER_HINT];
    for (size_t i = 0; i < SN_MAP_BUCKETS_PER_HINT; i++) {
        if (buckets[i])
            return;
    }
    *hint = 0;
}

void sn_multimap_remove(struct sn_multimap *map, struct sn_map_node *node)
{
    if (node->chained_at && sn_list_linked(&node->run)) {
        chain(node->chained_at, SN_CONTAINER(node->run.next, struct sn_map_node, run), node->next);
    } else if (node->chained_at) {
        *node->chained_at = node->next;
        if (node->next)
            node->next->chained_at = node->chained_at;
        map->keys--;
        if (map->buckets)
            clear_hint_if_unused(map, node);
    }
    sn_list_remove(&node->run);
}

void sn_multimap_move_before(struct sn_map_node *node, struct sn_map_node *place)
{
    assert(!node->chained_at);
    sn_list_remove(&node->run);
    sn_list_append(&place->run, &node->run);
    if (place->chained_at) {
        chain(place->chained_at, node, place->next);
        place->chained_at = NULL;
    }
}
