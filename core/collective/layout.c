#include "collective/layout.h"

#include "base/error.h"

#include <stdlib.h>

void sn_layout_init(struct sn_layout *layout, uint32_t rank, uint32_t size)
{
    *layout = (struct sn_layout){.all = {size, rank, NULL},
                                 .team = {1, 0, layout->teammates},
                                 .leaders = {size, rank, NULL},
                                 .in_order = true,
                                 .teammates = {rank}};
}

/* The latest team at one place, in a hash table with open addressing. */
struct opening {
    uint64_t place;
    uint32_t host, members;
};

static struct opening *find_opening(struct opening *table, size_t capacity, uint64_t place)
{
    size_t at = place % capacity;
    while (table[at].place != 0 && table[at].place != place)
        at = (at + 1) % capacity;
    return &table[at];
}

static void note_own_team(struct sn_layout *layout)
{
    layout->leaders.own = layout->host_of[layout->all.own];
    layout->team.size = 0;
    for (uint32_t rank = 0; rank < layout->all.size; rank++) {
        layout->in_order &= rank == 0 || layout->host_of[rank] >= layout->host_of[rank - 1];
        if (rank == layout->all.own)
            layout->team.own = layout->team.size;
        if (layout->host_of[rank] == layout->leaders.own)
            layout->teammates[layout->team.size++] = rank;
    }
}

int32_t sn_layout_arrange(struct sn_layout *layout, const uint64_t *places)
{
    size_t size = layout->all.size, capacity = 2 * size + 1;
    struct opening *table = calloc(capacity, sizeof *table);
    if (!table || !(layout->host_of = calloc(2 * size, sizeof *layout->host_of))) {
        free(table);
        return sn_fail_memory();
    }
    uint32_t *leaders = layout->host_of + size, hosts = 0;
    for (uint32_t rank = 0; rank < size; rank++) {
        struct opening *team = find_opening(table, capacity, places[rank]);
        if (team->place == 0 || team->members == SN_TEAM_MOST) {
            *team = (struct opening){places[rank], hosts, 0};
            leaders[hosts++] = rank;
        }
        team->members++;
        layout->host_of[rank] = team->host;
    }
    free(table);
    layout->leaders = (struct sn_circle){.size = hosts, .ranks = leaders};
    note_own_team(layout);
    return SENNIT_OK;
}

void sn_layout_free(struct sn_layout *layout)
{
    free(layout->host_of);
    layout->host_of = NULL;
}

uint32_t sn_layout_teammate(const struct sn_layout *layout, uint32_t rank)
{
    uint32_t place = 0;
    while (place < layout->team.size && layout->teammates[place] != rank)
        place++;
    return place;
}
