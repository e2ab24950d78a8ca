/*
 * The blob that gives a peer access to a region. Its owner cannot know who will read it, so a later
 * version adds fields at the end and keeps the version: readers check those bytes, and skip them.
 */
#ifndef SN_MEMORY_PACKED_KEY_H
#define SN_MEMORY_PACKED_KEY_H

#include "memory/region.h"

enum {
    SN_KEY_MOST = 1024
};

enum sn_packed_key_flag {
    /* The region is a segment that a peer on its host can map. */
    SN_KEY_ALLOCATED = 1 << 0,
    /* The region starts at an odd multiple of 4, which decides where 64-bit words are aligned. */
    SN_KEY_HALF_ALIGNED = 1 << 1,
    SN_KEY_DEVICE_ATOMICS = 1 << 2,
    /* The region is on a GPU, where a device's write counts only once it has been read back. */
    SN_KEY_ON_GPU = 1 << 3
};

struct sn_packed_key {
    uint8_t magic, version, rights, flags;
    /* Of the whole with this field 0. It finds damage; the target checks the rest again. */
    uint32_t checksum;
    uint64_t length;
    struct sn_ticket ticket;
    /* For the peer's device; see sn_remote_of. The blob leaves out zeros from here on. */
    uint64_t rkey;
    /* The masked address of the region's struct sn_beacon, for a peer that can read that. */
    uint64_t beacon;
    /* As `rkey`, for 64-bit add and compare-and-swap on a region that takes every other way too. */
    uint64_t atomic_rkey;
};

static inline uint32_t sn_key_size(const struct sn_packed_key *key)
{
    if (key->atomic_rkey)
        return sizeof *key;
    if (key->beacon)
        return offsetof(struct sn_packed_key, atomic_rkey);
    return key->rkey ? offsetof(struct sn_packed_key, beacon)
                     : offsetof(struct sn_packed_key, rkey);
}

struct sn_packed_key sn_key_pack(const struct sn_region *region, uint32_t rights);
void sn_key_add_rkey(struct sn_packed_key *key, uint64_t rkey);
void sn_key_add_atomic_rkey(struct sn_packed_key *key, uint64_t rkey);
void sn_key_add_beacon(struct sn_packed_key *key, uint64_t beacon);
/* It claims every right and the greatest length, which leaves the checks to the target. */
struct sn_packed_key sn_key_pack_name(uint64_t name);
int32_t sn_key_parse(struct sn_packed_key *key, const void *blob, uint32_t length);

#endif
