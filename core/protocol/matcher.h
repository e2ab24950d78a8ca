/*
 * Tag matching, at a cost that depends on how many masks are in use and not on how many receives
 * or messages wait.
 *
 * Posted receives are grouped by their pattern's shape: the mask, and whether they name a source.
 * Each group is a hash table, and a number on each receive keeps the posting order across groups.
 * Waiting messages stand in one list. When a receive does not find its message near the front,
 * the list gets an index for that shape, which lasts until the list is empty.
 */
#ifndef SN_PROTOCOL_MATCHER_H
#define SN_PROTOCOL_MATCHER_H

#include "base/multimap.h"

/* A source of 0 is any. */
struct sn_pattern {
    uint64_t tag, mask, source;
};

/* Receives, or messages, hashed by the bits that one shape of pattern looks at. */
struct sn_shape {
    uint64_t mask, source_mask;
    struct sn_shape *next;
    struct sn_multimap map;
};

struct sn_posted {
    struct sn_map_node node;
    struct sn_shape *group;
    uint64_t order;
};

struct sn_waiting {
    struct sn_list arrival;
    uint64_t tag, source, order;
    struct sn_index_entry *entries;
};

struct sn_matcher {
    struct sn_shape *groups, *indexes;
    uint32_t group_count, index_count;
    struct sn_list waiting;
    uint64_t next_order, seed;
};

void sn_matcher_init(struct sn_matcher *matcher, uint64_t seed);
/* After every receive and message has been removed. */
void sn_matcher_free(struct sn_matcher *matcher);

struct sn_shape *sn_matcher_add_group(struct sn_matcher *matcher, const struct sn_pattern *pattern);
void sn_matcher_drop_group(struct sn_matcher *matcher, struct sn_shape *group);

static inline struct sn_shape *sn_shape_find(struct sn_shape *shape,
                                             const struct sn_pattern *pattern)
{
    while (shape && (shape->mask != pattern->mask || !shape->source_mask != !pattern->source))
        shape = shape->next;
    return shape;
}

/* The group for sn_matcher_post, or NULL if memory has run out. */
static inline struct sn_shape *sn_matcher_group(struct sn_matcher *matcher,
                                                const struct sn_pattern *pattern)
{
    struct sn_shape *group = sn_shape_find(matcher->groups, pattern);
    return SN_LIKELY(group) ? group : sn_matcher_add_group(matcher, pattern);
}

SN_HOT_INLINE void sn_matcher_post(struct sn_matcher *matcher, struct sn_shape *group,
                                   struct sn_posted *posted, const struct sn_pattern *pattern)
{
    posted->group = group;
    posted->order = matcher->next_order++;
    sn_multimap_insert(&group->map, &posted->node, pattern->tag & pattern->mask, pattern->source);
}

SN_HOT_INLINE void sn_matcher_unpost(struct sn_matcher *matcher, struct sn_posted *posted)
{
    enum {
        GROUPS_KEPT = 4
    };
    struct sn_shape *group = posted->group;
    sn_multimap_remove(&group->map, &posted->node);
    posted->group = NULL;
    if (SN_UNLIKELY(matcher->group_count > GROUPS_KEPT) && group->map.keys == 0)
        sn_matcher_drop_group(matcher, group);
}

/* The earliest receive that such a message matches, or NULL. It stays posted. */
SN_HOT_INLINE struct sn_posted *sn_matcher_find_posted(const struct sn_matcher *matcher,
                                                       uint64_t tag, uint64_t source)
{
    struct sn_posted *earliest = NULL;
    for (const struct sn_shape *group = matcher->groups; group; group = group->next) {
        struct sn_posted *posted = (struct sn_posted *)sn_multimap_find(
            &group->map, tag & group->mask, source & group->source_mask);
        if (posted && (!earliest || posted->order < earliest->order))
            earliest = posted;
    }
    return earliest;
}

/* Gives a new message its place in the order of arrival. */
static inline void sn_matcher_stamp(struct sn_matcher *matcher, struct sn_waiting *waiting,
                                    uint64_t tag, uint64_t source)
{
    waiting->tag = tag;
    waiting->source = source;
    waiting->order = matcher->next_order++;
}

/* Adds a stamped message, in its place. */
void sn_matcher_keep(struct sn_matcher *matcher, struct sn_waiting *waiting);
void sn_matcher_remove(struct sn_matcher *matcher, struct sn_waiting *waiting);

/* The earliest message that matches, or NULL. It goes on waiting. */
struct sn_waiting *sn_matcher_find_waiting(struct sn_matcher *matcher,
                                           const struct sn_pattern *pattern);

#endif
