#include "memory/packed_key.h"

#include "base/error.h"
#include "base/secret.h"

enum {
    MAGIC = 'K',
    VERSION = 1
};

static_assert(sizeof(struct sn_packed_key) == 56, "a key has no padding");

static uint32_t checksum_of_blob(const void *blob, uint32_t length)
{
    uint8_t copy[SN_KEY_MOST];
    memcpy(copy, blob, length);
    memset(copy + offsetof(struct sn_packed_key, checksum), 0, sizeof(uint32_t));
    return (uint32_t)sn_keyed_hash(NULL, 0, copy, length);
}

static uint32_t checksum(struct sn_packed_key key)
{
    return checksum_of_blob(&key, sn_key_size(&key));
}

static bool is_key_size(uint32_t length)
{
    return length == offsetof(struct sn_packed_key, rkey) ||
           (length >= offsetof(struct sn_packed_key, beacon) && length <= SN_KEY_MOST);
}

struct sn_packed_key sn_key_pack(const struct sn_region *region, uint32_t rights)
{
    struct sn_packed_key key = {
        .magic = MAGIC,
        .version = VERSION,
        .rights = (uint8_t)rights,
        .flags = (region->fd >= 0 ? SN_KEY_ALLOCATED : 0) |
                 ((uintptr_t)region->data % 8 != 0 ? SN_KEY_HALF_ALIGNED : 0) |
                 (region->gpu ? SN_KEY_ON_GPU : 0) |
                 (region->device_atomics ? SN_KEY_DEVICE_ATOMICS : 0),
        .length = region->length,
        .ticket = {region->item.id, region->beacon.secrets[rights - 1]},
    };
    key.checksum = checksum(key);
    return key;
}

void sn_key_add_rkey(struct sn_packed_key *key, uint64_t rkey)
{
    key->rkey = rkey;
    key->checksum = checksum(*key);
}

void sn_key_add_atomic_rkey(struct sn_packed_key *key, uint64_t rkey)
{
    key->atomic_rkey = rkey;
    key->checksum = checksum(*key);
}

void sn_key_add_beacon(struct sn_packed_key *key, uint64_t beacon)
{
    key->beacon = beacon;
    key->checksum = checksum(*key);
}

struct sn_packed_key sn_key_pack_name(uint64_t name)
{
    struct sn_packed_key key = {
        .magic = MAGIC,
        .version = VERSION,
        .rights = SN_ALL_RIGHTS,
        .length = INT64_MAX,
        .ticket = {SN_REGION_BY_NAME, name},
    };
    key.checksum = checksum(key);
    return key;
}

int32_t sn_key_parse(struct sn_packed_key *key, const void *blob, uint32_t length)
{
    const uint8_t *bytes = blob;
    if (length < 2 || bytes[0] != MAGIC)
        return SN_FAIL(SENNIT_ERR_BAD_KEY, "These %u bytes are not a packed key.", length);
    if (bytes[1] != VERSION)
        return SN_FAIL(SENNIT_ERR_BAD_KEY,
                       "The key has format version %u, and this library reads %u: upgrade it.",
                       bytes[1], VERSION);
    if (!is_key_size(length))
        return SN_FAIL(SENNIT_ERR_BAD_KEY,
                       "No key has %u bytes: pass it whole, with its exact length.", length);
    *key = (struct sn_packed_key){0};
    memcpy(key, blob, sn_min(length, sizeof *key));
    if (key->checksum != checksum_of_blob(blob, length) || key->length > INT64_MAX)
        return SN_FAIL(SENNIT_ERR_BAD_KEY,
                       "The key of %u bytes is damaged: pass it whole, with its exact length.",
                       length);
    return SENNIT_OK;
}
