/*
 * Has a worker's dials to one listener take turns. All at once they would overflow its accept
 * queue, and the kernel repeats a call that was dropped only after a second or more.
 */
#include "connect/internal.h"

#include "base/secret.h"

enum {
    MOST_AT_ONCE = 32
};

/* These set the turns apart from all else in a worker's by_ticket. */
#define TAKING_SUBKEY (UINT64_MAX - 1)
#define WAITING_SUBKEY (UINT64_MAX - 2)

static bool is_full(const struct sn_multimap *map, uint64_t key)
{
    const struct sn_map_node *first = sn_multimap_find(map, key, TAKING_SUBKEY);
    if (!first)
        return false;
    uint32_t count = 1;
    for (const struct sn_list *node = first->run.next; node != &first->run; node = node->next)
        count++;
    return count >= MOST_AT_ONCE;
}

bool sn_pace_begin(struct sn_worker *worker, struct sn_turn *turn, const struct sn_route *route)
{
    struct sn_multimap *map = &worker->connect.by_ticket;
    const uint64_t *seed = &worker->host.seed;
    uint64_t key = sn_keyed_hash(seed, sizeof *seed, route->bytes, route->size);
    bool waits = is_full(map, key);
    sn_multimap_insert(map, &turn->node, key, waits ? WAITING_SUBKEY : TAKING_SUBKEY);
    turn->listed = true;
    return !waits;
}

bool sn_pace_is_waiting(const struct sn_turn *turn)
{
    return turn->listed && turn->node.subkey == WAITING_SUBKEY;
}

struct sn_turn *sn_pace_end(struct sn_worker *worker, struct sn_turn *turn)
{
    struct sn_multimap *map = &worker->connect.by_ticket;
    if (!turn->listed)
        return NULL;
    struct sn_map_node *next =
        sn_pace_is_waiting(turn) ? NULL : sn_multimap_find(map, turn->node.key, WAITING_SUBKEY);
    sn_multimap_remove(map, &turn->node);
    turn->listed = false;
    if (!next)
        return NULL;
    sn_multimap_remove(map, next);
    sn_multimap_insert(map, next, turn->node.key, TAKING_SUBKEY);
    return SN_CONTAINER(next, struct sn_turn, node);
}
