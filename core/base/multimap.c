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

void sn_multimap_grow(struct sn_multimap *map)
{
    size_t old_count = map->buckets ? map->capacity * BUCKETS_PER_KEY : 1;
    size_t new_count = map->capacity * 2 * BUCKETS_PER_KEY;
    struct sn_map_node **old = map->buckets ? map->buckets : &map->chain;
    struct sn_map_node **fresh = calloc(new_count, sizeof(struct sn_map_node *));
    if (!fresh)
        return;
    map->buckets = fresh;
    map->capacity *= 2;
    map->shift = 64 - (unsigned)__builtin_ctzll(new_count);
    for (size_t i = 0; i < old_count; i++) {
        for (struct sn_map_node *node = old[i], *next; node; node = next) {
            next = node->next;
            struct sn_map_node **bucket = sn_multimap_bucket(map, node->key, node->subkey);
            sn_map_chain(bucket, node, *bucket);
        }
    }
    if (old != &map->chain)
        free(old);
}

void sn_multimap_move_before(struct sn_map_node *node, struct sn_map_node *place)
{
    assert(!node->chained_at);
    sn_list_remove(&node->run);
    sn_list_append(&place->run, &node->run);
    if (place->chained_at) {
        sn_map_chain(place->chained_at, node, place->next);
        place->chained_at = NULL;
    }
}
