#include "av.h"

#include <stdlib.h>
#include <string.h>

static size_t *chain_for(const struct snf_av *av, uint64_t key)
{
    return &av->entries[key % av->capacity].chain;
}

fi_addr_t snf_av_find(const struct snf_av *av, uint64_t key)
{
    size_t link = av->capacity > 0 ? *chain_for(av, key) : 0;
    while (link != 0 && av->entries[link - 1].key != key)
        link = av->entries[link - 1].next;
    return link != 0 ? link - 1 : FI_ADDR_NOTAVAIL;
}

static void chain(struct snf_av *av, size_t index)
{
    size_t *first = chain_for(av, av->entries[index].key);
    av->entries[index].next = *first;
    *first = index + 1;
}

static void unchain(struct snf_av *av, size_t index)
{
    size_t *link = chain_for(av, av->entries[index].key);
    while (*link != index + 1)
        link = &av->entries[*link - 1].next;
    *link = av->entries[index].next;
}

/* Called only when every entry is in use, so all of them are hashed again. */
static bool grow(struct snf_av *av)
{
    size_t used = av->capacity, capacity = used > 0 ? 2 * used : 16;
    struct snf_av_entry *entries = reallocarray(av->entries, capacity, sizeof *entries);
    if (!entries)
        return false;
    memset(entries + used, 0, (capacity - used) * sizeof *entries);
    av->entries = entries;
    av->capacity = capacity;
    for (size_t i = 0; i < used; i++)
        entries[i].chain = 0;
    for (size_t i = 0; i < used; i++)
        chain(av, i);
    return true;
}

int snf_av_insert(struct snf_av *av, const union snf_name *name, fi_addr_t *index)
{
    while (snf_av_at(av, av->lowest_free))
        av->lowest_free++;
    if (av->lowest_free == av->capacity && !grow(av))
        return -FI_ENOMEM;
    *index = av->lowest_free++;
    struct snf_av_entry *entry = &av->entries[*index];
    entry->used = true;
    entry->key = snf_name_key(name);
    entry->name = *name;
    chain(av, *index);
    return 0;
}

bool snf_av_remove(struct snf_av *av, fi_addr_t index)
{
    if (!snf_av_at(av, index))
        return false;
    unchain(av, index);
    av->entries[index].used = false;
    if (index < av->lowest_free)
        av->lowest_free = index;
    return true;
}
