/* The entries of an address vector. In a map as in a table, an fi_addr_t is an index. */
#ifndef SNF_AV_H
#define SNF_AV_H

#include "provider.h"

struct snf_av_entry {
    bool used;
    uint64_t identity;
    uint8_t address[SNF_ADDRESS_SIZE];
    /*
     * The entries double as a hash table by identity, which is random. These are the first entry of
     * this place's chain and the next of this entry's own, each as its index plus one.
     */
    size_t chain, next;
};

/* The domain's lock guards all that changes. */
struct snf_av {
    struct fid_av fid;
    struct snf_domain *domain;
    struct snf_av_entry *entries;
    size_t capacity;
    /* No entry below this is free. */
    size_t lowest_free;
    /* The endpoints that are bound to it. */
    struct snf_endpoint *endpoints;
};

static inline const struct snf_av_entry *snf_av_at(const struct snf_av *av, fi_addr_t index)
{
    return index < av->capacity && av->entries[index].used ? &av->entries[index] : NULL;
}

/* Copies what fits in `*length`, and sets that to the full length. Returns whether all did. */
bool snf_copy_address(void *to, size_t *length, const uint8_t *address);

/* Gives FI_ADDR_NOTAVAIL if no entry is that worker's. */
fi_addr_t snf_av_find(const struct snf_av *av, uint64_t identity);

/* Takes the lowest free index. */
int snf_av_insert(struct snf_av *av, const uint8_t *address, fi_addr_t *index);

/* Returns false if there is no such entry. */
bool snf_av_remove(struct snf_av *av, fi_addr_t index);

#endif
