/*
 * Where the ranks of a group are. Those that share memory make a *team*, and the lowest of them is
 * its *leader*, which speaks for it to the other hosts.
 */
#ifndef SN_COLLECTIVE_LAYOUT_H
#define SN_COLLECTIVE_LAYOUT_H

#include "base/basics.h"

enum {
    /* Each member of a team watches all the others, so a host with more ranks has several. */
    SN_TEAM_MOST = 32
};

/* Some ranks, in rising order, and the caller's place among them. */
struct sn_circle {
    uint32_t size, own;
    /* NULL if they are all the ranks. */
    const uint32_t *ranks;
};

struct sn_layout {
    /* The caller's place among the leaders is that of its leader. */
    struct sn_circle all, team, leaders;
    /* By rank, the place of its leader. NULL while every rank is alone. */
    uint32_t *host_of;
    /* Each team is a run of adjacent ranks. */
    bool in_order;
    uint32_t teammates[SN_TEAM_MOST];
};

static inline uint32_t sn_circle_rank(const struct sn_circle *circle, uint32_t place)
{
    return circle->ranks ? circle->ranks[place] : place;
}

static inline uint32_t sn_layout_host(const struct sn_layout *layout, uint32_t rank)
{
    return layout->host_of ? layout->host_of[rank] : rank;
}

static inline bool sn_layout_leads(const struct sn_layout *layout)
{
    return layout->team.own == 0;
}

/* Each rank is alone. */
void sn_layout_init(struct sn_layout *layout, uint32_t rank, uint32_t size);

/* Makes teams, in a layout that has none, of the ranks whose `places` are equal and not 0. */
int32_t sn_layout_arrange(struct sn_layout *layout, const uint64_t *places);
void sn_layout_free(struct sn_layout *layout);

/* The place of a rank in the caller's team, or the team's size. */
uint32_t sn_layout_teammate(const struct sn_layout *layout, uint32_t rank);

#endif
