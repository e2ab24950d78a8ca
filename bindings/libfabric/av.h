/* The entries of an address vector. In a map as in a table, an fi_addr_t is an index. */
#ifndef SNF_AV_H
#define SNF_AV_H

#include "address.h"

struct snf_av_entry {
    bool used;
    /* See snf_name_key. */
    uint64_t key;
    union snf_name name;
    /*
     * The entries double as a hash table by key, which is well spread. These are the first entry of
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
    uint32_t format;
    /* How many endpoints are bound to it; and the workers of those that are enabled. */
    atomic_int users;
    struct snf_worker *workers;
};

static inline const struct snf_av_entry *snf_av_at(const struct snf_av *av, fi_addr_t index)
{
    return index < av->capacity && av->entries[index].used ? &av->entries[index] : NULL;
}

/* Gives FI_ADDR_NOTAVAIL if no entry has that key. */
fi_addr_t snf_av_find(const struct snf_av *av, uint64_t key);

/* Takes the lowest free index. */
int snf_av_insert(struct snf_av *av, const union snf_name *name, fi_addr_t *index);

/* Returns false if there is no such entry. */
bool snf_av_remove(struct snf_av *av, fi_addr_t index);

#endif
