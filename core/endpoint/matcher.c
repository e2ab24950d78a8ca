#include "endpoint/matcher.h"

#include <stdlib.h>

/* Past this many shapes, or without memory for an index, the list is searched from the front. */
enum {
    MOST_INDEXES = 16,
    GLANCE = 8,
    EMPTY_GROUPS_KEPT = 4
};

struct sn_index_entry {
    struct sn_map_node node;
    struct sn_shape *index;
    struct sn_waiting *waiting;
    /* The same message's entry in another index. */
    struct sn_index_entry *next;
};

static struct sn_waiting *waiting_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_waiting, arrival);
}

static struct sn_shape *find_shape(struct sn_shape *shape, const struct sn_pattern *pattern)
{
    while (shape &&
           (shape->mask != pattern->mask || shape->source_mask != sn_pattern_source_mask(pattern)))
        shape = shape->next;
    return shape;
}

static struct sn_shape *add_shape(struct sn_shape **list, const struct sn_pattern *pattern,
                                  uint64_t seed)
{
    struct sn_shape *shape = malloc(sizeof *shape);
    if (!shape)
        return NULL;
    shape->mask = pattern->mask;
    shape->source_mask = sn_pattern_source_mask(pattern);
    shape->next = *list;
    sn_multimap_init(&shape->map, seed);
    return *list = shape;
}

static void drop_shape(struct sn_shape **at)
{
    struct sn_shape *shape = *at;
    *at = shape->next;
    sn_multimap_free(&shape->map);
    free(shape);
}

/* ---- Posted receives ---- */

/* Returns false, and leaves it in the line, if memory has run out. */
static bool move_to_group(struct sn_matcher *matcher, struct sn_posted *posted)
{
    const struct sn_pattern pattern = sn_posted_pattern(posted);
    struct sn_shape *group = find_shape(matcher->groups, &pattern);
    if (!group) {
        if (!(group = add_shape(&matcher->groups, &pattern, matcher->seed)))
            return false;
        matcher->group_count++;
    }
    sn_list_remove(&posted->node.run);
    sn_multimap_insert(&group->map, &posted->node, pattern.tag & pattern.mask, pattern.source);
    posted->group = group;
    posted->order = matcher->next_order++;
    matcher->grouped++;
    return true;
}

static void drop_group(struct sn_matcher *matcher, const struct sn_shape *group)
{
    struct sn_shape **at = &matcher->groups;
    while (*at != group)
        at = &(*at)->next;
    drop_shape(at);
    matcher->group_count--;
}

void sn_matcher_unpost(struct sn_matcher *matcher, struct sn_posted *posted)
{
    struct sn_shape *group = posted->group;
    posted->group = NULL;
    if (group == &matcher->no_group) {
        sn_list_remove(&posted->node.run);
        return;
    }
    sn_multimap_remove(&group->map, &posted->node);
    matcher->grouped--;
    if (matcher->group_count > EMPTY_GROUPS_KEPT && group->map.keys == 0)
        drop_group(matcher, group);
}

static struct sn_posted *find_in_line(struct sn_matcher *matcher, uint64_t tag, uint64_t source)
{
    bool moving = true;
    SN_LIST_EACH (place, &matcher->line) {
        struct sn_posted *posted = SN_CONTAINER(place, struct sn_posted, node.run);
        if (sn_matches(sn_posted_pattern(posted), tag, source))
            return posted;
        moving = moving && move_to_group(matcher, posted);
    }
    return NULL;
}

/* Among many receives, the one that is found is not in the cache, so this prefetches it. */
static struct sn_posted *find_in_group(const struct sn_shape *group, uint64_t key, uint64_t subkey)
{
    struct sn_map_node *first = sn_multimap_chain(&group->map, key, subkey);
    if (!first)
        return NULL;
    for (intptr_t line = -3; line <= 1; line++)
        __builtin_prefetch((const void *)((intptr_t)first + line * SN_CACHE_LINE));
    return (struct sn_posted *)sn_map_chain_find(first, key, subkey);
}

struct sn_posted *sn_matcher_find_posted(struct sn_matcher *matcher, uint64_t tag, uint64_t source)
{
    struct sn_posted *earliest = NULL;
    for (const struct sn_shape *group = matcher->groups; group; group = group->next) {
        struct sn_posted *posted =
            find_in_group(group, tag & group->mask, source & group->source_mask);
        if (posted && (!earliest || posted->order < earliest->order))
            earliest = posted;
    }
    return earliest ? earliest : find_in_line(matcher, tag, source);
}

/* The receives of a run all have the same pattern, so the first speaks for them. */
/* ---- Waiting messages ---- */

static void remove_entries(struct sn_waiting *waiting)
{
    while (waiting->entries) {
        struct sn_index_entry *entry = waiting->entries;
        waiting->entries = entry->next;
        sn_multimap_remove(&entry->index->map, &entry->node);
        free(entry);
    }
}

static void drop_indexes(struct sn_matcher *matcher)
{
    SN_LIST_EACH (node, &matcher->waiting)
        remove_entries(waiting_at(node));
    while (matcher->indexes)
        drop_shape(&matcher->indexes);
    matcher->index_count = 0;
}

static struct sn_index_entry *next_in_run(const struct sn_index_entry *entry)
{
    return SN_CONTAINER(entry->node.run.next, struct sn_index_entry, node.run);
}

static bool add_entry(struct sn_shape *index, struct sn_waiting *waiting, bool latest)
{
    struct sn_index_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return false;
    *entry = (struct sn_index_entry){.index = index, .waiting = waiting, .next = waiting->entries};
    waiting->entries = entry;
    sn_multimap_insert(&index->map, &entry->node, waiting->tag & index->mask,
                       waiting->source & index->source_mask);
    if (latest)
        return true;
    struct sn_index_entry *place = next_in_run(entry);
    while (place->waiting->order < waiting->order)
        place = next_in_run(place);
    if (place != entry)
        sn_multimap_move_before(&entry->node, &place->node);
    return true;
}

/*
 * The first message that is later than `order`, of which there is one. The search goes from both
 * ends, since another peer's flood may lie on either side.
 */
SN_APART static struct sn_list *find_later(struct sn_matcher *matcher, uint64_t order)
{
    struct sn_list *front = matcher->waiting.next, *back = matcher->waiting.prev;
    for (; waiting_at(front)->order < order; front = front->next, back = back->prev) {
        if (waiting_at(back)->order < order)
            return back->next;
    }
    return front;
}

void sn_matcher_keep(struct sn_matcher *matcher, struct sn_waiting *waiting)
{
    struct sn_list *place = &matcher->waiting;
    bool latest = sn_list_empty(place) || waiting_at(place->prev)->order < waiting->order;
    if (!latest)
        place = find_later(matcher, waiting->order);
    sn_list_append(place, &waiting->arrival);
    waiting->entries = NULL;
    for (struct sn_shape *index = matcher->indexes; index; index = index->next) {
        if (!add_entry(index, waiting, latest)) {
            drop_indexes(matcher);
            return;
        }
    }
}

void sn_matcher_remove(struct sn_matcher *matcher, struct sn_waiting *waiting)
{
    sn_list_remove(&waiting->arrival);
    remove_entries(waiting);
    if (matcher->indexes && sn_list_empty(&matcher->waiting))
        drop_indexes(matcher);
}

static struct sn_shape *build_index(struct sn_matcher *matcher, const struct sn_pattern *pattern)
{
    if (matcher->index_count == MOST_INDEXES ||
        !add_shape(&matcher->indexes, pattern, matcher->seed))
        return NULL;
    matcher->index_count++;
    SN_LIST_EACH (node, &matcher->waiting) {
        if (!add_entry(matcher->indexes, waiting_at(node), true)) {
            drop_indexes(matcher);
            break;
        }
    }
    return matcher->indexes;
}

struct sn_waiting *sn_matcher_find_waiting(struct sn_matcher *matcher,
                                           const struct sn_pattern *pattern)
{
    struct sn_shape *index = find_shape(matcher->indexes, pattern);
    uint64_t looked_at = 0;
    for (struct sn_list *node = matcher->waiting.next; !index && node != &matcher->waiting;
         node = node->next) {
        struct sn_waiting *waiting = waiting_at(node);
        if (sn_matches(*pattern, waiting->tag, waiting->source))
            return waiting;
        if (++looked_at == GLANCE)
            index = build_index(matcher, pattern);
    }
    struct sn_map_node *found =
        index ? sn_multimap_find(&index->map, pattern->tag & pattern->mask, pattern->source) : NULL;
    return found ? SN_CONTAINER(found, struct sn_index_entry, node)->waiting : NULL;
}

struct sn_waiting *sn_matcher_next_waiting(struct sn_matcher *matcher,
                                           const struct sn_pattern *pattern,
                                           struct sn_waiting *waiting)
{
    struct sn_shape *index = find_shape(matcher->indexes, pattern);
    uint64_t looked_at = 0;
    for (struct sn_list *node = waiting->arrival.next; !index; node = node->next) {
        if (node == &matcher->waiting)
            return NULL;
        if (sn_matches(*pattern, waiting_at(node)->tag, waiting_at(node)->source))
            return waiting_at(node);
        if (++looked_at == GLANCE)
            index = build_index(matcher, pattern);
    }
    const struct sn_index_entry *entry = waiting->entries;
    while (entry->index != index)
        entry = entry->next;
    entry = next_in_run(entry);
    return entry->node.chained_at ? NULL : entry->waiting;
}

void sn_matcher_init(struct sn_matcher *matcher, uint64_t seed)
{
    *matcher = (struct sn_matcher){.seed = seed};
    sn_list_init(&matcher->line);
    sn_list_init(&matcher->waiting);
}

void sn_matcher_free(struct sn_matcher *matcher)
{
    assert(sn_list_empty(&matcher->waiting) && !matcher->indexes);
    while (matcher->groups)
        drop_shape(&matcher->groups);
}
