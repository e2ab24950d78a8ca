/* An intrusive circular list. A node that is in no list points to itself. */
#ifndef SN_BASE_LIST_H
#define SN_BASE_LIST_H

#include "base/basics.h"

struct sn_list {
    struct sn_list *next, *prev;
};

/* The body may remove `node`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is a declarator. */
#define SN_LIST_EACH(node, list)                                                                   \
    for (struct sn_list *node = (list)->next, *node##_next = (node)->next; (node) != (list);       \
         (node) = node##_next, node##_next = (node)->next)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline void sn_list_init(struct sn_list *list)
{
    list->next = list->prev = list;
}

static inline bool sn_list_empty(const struct sn_list *list)
{
    return list->next == list;
}

static inline bool sn_list_linked(const struct sn_list *node)
{
    return node->next != node;
}

/* Puts `node` before `place`; before a list's head is the end of that list. */
static inline void sn_list_append(struct sn_list *place, struct sn_list *node)
{
    struct sn_list *last = place->prev;
    node->next = place;
    node->prev = last;
    last->next = node;
    place->prev = node;
}

/* Harmless for a node that is in no list. */
static inline void sn_list_remove(struct sn_list *node)
{
    struct sn_list *next = node->next, *prev = node->prev;
    prev->next = next;
    next->prev = prev;
    sn_list_init(node);
}

static inline struct sn_list *sn_list_pop(struct sn_list *list)
{
    struct sn_list *first = list->next;
    list->next = first->next;
    first->next->prev = list;
    sn_list_init(first);
    return first;
}

/* Appends `node` unless it is already in a list. */
static inline void sn_list_enlist(struct sn_list *list, struct sn_list *node)
{
    if (!sn_list_linked(node))
        sn_list_append(list, node);
}

/* Makes `to` the head of all that was in `from`, and leaves that empty. */
static inline void sn_list_take_all(struct sn_list *to, struct sn_list *from)
{
    sn_list_append(from, to);
    sn_list_remove(from);
}

#endif
