#include "av.h"

#include <stdlib.h>
#include <string.h>

bool snf_copy_address(void *to, size_t *length, const uint8_t *address)
{
    size_t room = *length;
    *length = SNF_ADDRESS_SIZE;
    if (to && room > 0)
        memcpy(to, address, room < SNF_ADDRESS_SIZE ? room : SNF_ADDRESS_SIZE);
    return to && room >= SNF_ADDRESS_SIZE;
}

static size_t *chain_for(const struct snf_av *av, uint64_t identity)
{
    return &av->entries[identity % av->capacity].chain;
}

fi_addr_t snf_av_find(const struct snf_av *av, uint64_t identity)
{
    size_t link = av->capacity > 0 ? *chain_for(av, identity) : 0;
    while (link != 0 && av->entries[link - 1].identity != identity)
        link = av->entries[link - 1].next;
    return link != 0 ? link - 1 : FI_ADDR_NOTAVAIL;
}

static void chain(struct snf_av *av, size_t index)
{
    size_t *first = chain_for(av, av->entries[index].identity);
    av->entries[index].next = *first;
    *first = index + 1;
}

static void unchain(struct snf_av *av, size_t index)
{
    size_t *link = chain_for(av, av->entries[index].identity);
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

int snf_av_insert(struct snf_av *av, const uint8_t *address, fi_addr_t *index)
{
    uint64_t identity;
    int32_t status = sennit_address_identity(address, SNF_ADDRESS_SIZE, &identity);
    if (status < 0)
        return snf_fail(status);
    while (snf_av_at(av, av->lowest_free))
        av->lowest_free++;
    if (av->lowest_free == av->capacity && !grow(av))
        return -FI_ENOMEM;
    *index = av->lowest_free++;
    struct snf_av_entry *entry = &av->entries[*index];
    entry->used = true;
    entry->identity = identity;
    memcpy(entry->address, address, SNF_ADDRESS_SIZE);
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
