/*
 * Tag matching, at a cost that depends on how many masks are in use and not on how many receives
 * or messages wait.
 *
 * Posted receives stand in a line, and most messages match the first. One that a search passes over
 * moves to the group for its pattern's shape: the mask, and whether it names a source. Each group
 * is a hash table, and a number on each receive keeps the posting order across groups. Waiting
 * messages stand in one list. When a receive does not find its message near the front, the list
 * gets an index for that shape, which lasts until the list is empty.
 */
#ifndef SN_ENDPOINT_MATCHER_H
#define SN_ENDPOINT_MATCHER_H

#include "base/multimap.h"

/* The lowest bits of a source are its tag space, which must always match. */
enum {
    SN_SPACE_BIT = 1,
    /* The third space, which no program can name. */
    SN_GROUP_SPACE = 2,
    SN_SPACES = SN_SPACE_BIT | SN_GROUP_SPACE
};

/* A source with no other bit is any of that space. */
struct sn_pattern {
    uint64_t tag, mask, source;
};

static inline uint64_t sn_pattern_source_mask(const struct sn_pattern *pattern)
{
    return pattern->source > SN_SPACES ? UINT64_MAX : SN_SPACES;
}

/* Receives, or messages, hashed by the bits that one shape of pattern looks at. */
struct sn_shape {
    uint64_t mask, source_mask;
    struct sn_shape *next;
    struct sn_multimap map;
};

struct sn_posted {
    /* In the line, its keys are the pattern's tag and source, and its run is its place. */
    struct sn_map_node node;
    /* The matcher's `no_group` while it is in the line, and NULL once it is no longer posted. */
    struct sn_shape *group;
    uint64_t mask, order;
};

struct sn_waiting {
    struct sn_list arrival;
    uint64_t tag, source, order;
    struct sn_index_entry *entries;
};

struct sn_matcher {
    struct sn_list line, waiting;
    /* How many receives are in groups. Each was posted before all that are in the line. */
    uint64_t grouped;
    struct sn_shape *groups, *indexes;
    uint32_t group_count, index_count;
    uint64_t next_order, seed;
    struct sn_shape no_group;
};

void sn_matcher_init(struct sn_matcher *matcher, uint64_t seed);
/* After every receive and message has been removed. */
void sn_matcher_free(struct sn_matcher *matcher);

SN_HOT_INLINE void sn_matcher_post(struct sn_matcher *matcher, struct sn_posted *posted,
                                   const struct sn_pattern *pattern)
{
    posted->node.key = pattern->tag;
    posted->node.subkey = pattern->source;
    posted->mask = pattern->mask;
    posted->group = &matcher->no_group;
    sn_list_append(&matcher->line, &posted->node.run);
}

void sn_matcher_unpost(struct sn_matcher *matcher, struct sn_posted *posted);

/* The earliest receive that such a message matches, or NULL. It stays posted. */
struct sn_posted *sn_matcher_find_posted(struct sn_matcher *matcher, uint64_t tag, uint64_t source);

static inline bool sn_matcher_has_no_receive(const struct sn_matcher *matcher)
{
    return sn_list_empty(&matcher->line) && matcher->grouped == 0;
}

/* The rule of matching, for every search that does not go by a hash table. */
static inline bool sn_matches(struct sn_pattern pattern, uint64_t tag, uint64_t source)
{
    return ((pattern.tag ^ tag) & pattern.mask) == 0 &&
           (pattern.source == (source & SN_SPACES) || pattern.source == source);
}

static inline struct sn_pattern sn_posted_pattern(const struct sn_posted *posted)
{
    return (struct sn_pattern){posted->node.key, posted->mask, posted->node.subkey};
}

/*
 * The usual case of that search, for the first space: the earliest receive of all, if it matches
 * and is in the line.
 */
SN_HOT_INLINE struct sn_posted *sn_matcher_find_first(const struct sn_matcher *matcher,
                                                      uint64_t tag, uint64_t source)
{
    if (matcher->grouped != 0 || sn_list_empty(&matcher->line))
        return NULL;
    struct sn_posted *first = SN_CONTAINER(matcher->line.next, struct sn_posted, node.run);
    return sn_matches(sn_posted_pattern(first), tag, source) ? first : NULL;
}

/* Unposts what sn_matcher_find_first found, for a caller that then frees it. */
SN_HOT_INLINE void sn_matcher_drop_first(struct sn_matcher *matcher)
{
    struct sn_list *second = matcher->line.next->next;
    matcher->line.next = second;
    second->prev = &matcher->line;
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

/* The next after one that matches, or NULL. */
struct sn_waiting *sn_matcher_next_waiting(struct sn_matcher *matcher,
                                           const struct sn_pattern *pattern,
                                           struct sn_waiting *waiting);

#endif
