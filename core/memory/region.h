/*
 * Regions are the memory that a context has opened to its peers. All of its workers serve them, so
 * one lock guards their table. A peer shows a ticket with each access, which names the region and
 * proves its rights.
 */
#ifndef SN_MEMORY_REGION_H
#define SN_MEMORY_REGION_H

#include "base/gate.h"
#include "base/ids.h"
#include "base/multimap.h"
#include "memory/domain.h"
#include "memory/segment.h"

enum {
    SN_ALL_RIGHTS = SENNIT_RIGHT_READ | SENNIT_RIGHT_WRITE | SENNIT_RIGHT_ATOMIC,
    /* Fewer bytes are copied sooner than their region is found. */
    SN_WORTH_LENDING = 2 * SN_KIB
};

/* What an initiator shows with each access. This is its form on the wire too. */
struct sn_ticket {
    uint64_t region;
    /* Random, and different for each set of rights, so a key cannot be widened. */
    uint64_t secret;
};

/* A ticket with this region, which is no id, has a published region's name for its secret. */
enum {
    SN_REGION_BY_NAME = 0
};

static inline uint64_t sn_ticket_salt(struct sn_ticket ticket)
{
    return ticket.region ^ ticket.secret;
}

/*
 * What a peer on this host reads from the owner's memory, to find a region and to see that it still
 * stands. A key says where this lies, so its layout is part of the wire format.
 */
struct sn_beacon {
    uint64_t region, address, length;
    /* By rights - 1. They are zeros once the region has been revoked. */
    uint64_t secrets[SN_ALL_RIGHTS];
};

struct sn_region {
    struct sn_id_item item;
    struct sn_object object;
    char *data;
    uint64_t length;
    /* None once it has been revoked. */
    uint32_t rights;
    /* For an allocated region, until it is revoked; otherwise -1. */
    int fd;
    /* NULL for host memory. */
    struct sn_gpu *gpu;
    struct sn_segment segment;
    /* Peers have mapped it; and one of them would take the zeros of freed pages for data. */
    _Atomic bool shared, shared_carelessly;
    /* Children that are forked after this many have the memory too. */
    bool inheritable;
    uint64_t forks_before;
    struct sn_beacon beacon;
    struct sn_map_node name;
    bool published;
    /* See SENNIT_REGION_BY_ADDRESS, and sennit_region_info. */
    bool by_address;
    _Atomic uint64_t writes;

    /* The second is SENNIT_REGION_PEERS_MAY_READ. */
    bool device_atomics, peers_may_read;
    /* It is a slab of one endpoint's loans, and ends with that endpoint. */
    bool holds_loans;
    /* For peers' devices, by rights - 1. Each is made when its first key is packed. */
    struct sn_registration *remote_registrations[SN_ALL_RIGHTS];
    /* The same for atomics alone, where the device's are atomic against the CPU's. */
    struct sn_registration *atomic_registrations[SN_ALL_RIGHTS];
    /*
     * For this side's own transfers, and for the receivers of its messages. Either may outlast the
     * region, and is made at first use.
     */
    _Atomic(struct sn_registration *) local, readable;
    /* When to try again if one of those has failed, or 0. */
    _Atomic uint64_t next_lending;
    /* It could not be registered for memory windows. */
    _Atomic bool refuses_windows;
    bool placed;
    struct sn_map_node place;
};

struct sn_regions {
    /* Read-held while a peer's access touches a region, which is never for long. */
    pthread_rwlock_t lock;
    _Atomic uint32_t waiting_writers;
    struct sn_ids table;
    struct sn_multimap names;
    /* NULL without an RDMA device. */
    struct sn_memory_domain *md;
    /* A transport lets peers' devices reach memory, so keys are worth pinning it for. */
    bool has_native_access;
    /*
     * Finds a region by an address in it. One of up to 2^n bytes is kept under n and the block of
     * that size in which it starts. `scales` has a bit for each n that has been used.
     */
    struct sn_multimap places;
    _Atomic uint64_t scales;
    /* Keys travel far, so the address in one is masked with this. Peers on shm are told it. */
    uint64_t address_mask;
};

/*
 * An allocated region's segment is its data, and then a line whose first word is its state. Peers
 * that map it look there before each access, and again after one that reads.
 */
enum sn_region_state {
    SN_REGION_OPEN,
    SN_REGION_REVOKED,
    /* Its pages are being freed, so what is read may be zeros. */
    SN_REGION_EMPTIED
};

static inline uint64_t sn_region_flag_offset(uint64_t length)
{
    return sn_align_up(length, UINT64_C(2) * SN_CACHE_LINE);
}

static inline uint64_t sn_region_segment_size(uint64_t length)
{
    return sn_region_flag_offset(length) + SN_CACHE_LINE;
}

void sn_regions_init(struct sn_regions *regions, uint64_t seed);
void sn_regions_free(struct sn_regions *regions);

/* Registers `data`, or with `allocate` makes host memory. The caller prepares the object. */
int32_t sn_region_create(struct sn_regions *regions, struct sn_gpu_id gpu, void *data,
                         uint64_t length, uint32_t rights, bool allocate,
                         struct sn_region **region);
/* Harmless a second time. */
void sn_region_revoke(struct sn_regions *regions, struct sn_region *region);
void sn_region_destroy(struct sn_regions *regions, struct sn_region *region);

/* See SENNIT_REGION_INHERITABLE. */
int32_t sn_region_bequeath(struct sn_region *region);

/* Call while it is pinned, when a peer has been given its descriptor. */
void sn_region_note_shared(const struct sn_region *region, bool with_care);

/* Leaves the atomics of a region that has no key yet to the device. */
int32_t sn_region_use_device_atomics(struct sn_regions *regions, struct sn_region *region);

/*
 * Opens the region to peers' devices, with these rights, and gives the remote key for its key: 0 if
 * access must go by message. It must not overlap itself or the region's destruction.
 */
int32_t sn_region_rkey(struct sn_regions *regions, struct sn_region *region, uint32_t rights,
                       uint64_t *rkey);

/* The same for the atomics of a region that the CPU may work on too. It is 0 on most devices. */
uint64_t sn_region_atomic_rkey(struct sn_regions *regions, struct sn_region *region,
                               uint32_t rights);

/*
 * Applies an atomic for a peer whose own cannot reach the region's device. For a pinned region that
 * has device atomics, and a word within it. See sn_registration_atomic.
 */
int32_t sn_region_device_atomic(const struct sn_region *region, uint64_t offset, uint32_t code,
                                uint64_t operand, uint64_t compare, uint64_t *found);

/* A reference to the registration of a region that has all of these bytes, or NULL. */
struct sn_registration *sn_regions_lend(struct sn_regions *regions, const void *data, uint64_t size,
                                        bool writable);

/* Which regions will do for a message's payload. */
enum sn_payload_home {
    /* These two have a key with which a peer can read all of the region. */
    SN_IN_LOANS,
    SN_IN_READABLE_REGION,
    SN_IN_HOST_REGION
};

/* The same for a peer's reads. See sn_register_readable. */
struct sn_registration *sn_regions_lend_readable(struct sn_regions *regions, const void *data,
                                                 uint64_t size, enum sn_payload_home home);

/* An allocated region that has all of these bytes, which stays until sn_regions_unpin; or NULL. */
const struct sn_region *sn_regions_pin_allocated(struct sn_regions *regions, const void *data,
                                                 uint64_t size);

/* See sennit_region_publish. */
int32_t sn_region_publish(struct sn_regions *regions, struct sn_region *region, uint64_t name);

/* Checks a peer's ticket. On success the region stays until sn_regions_unpin. Notes no cause. */
int32_t sn_regions_pin(struct sn_regions *regions, const struct sn_ticket *ticket, uint32_t needed,
                       const struct sn_region **region);
void sn_regions_unpin(struct sn_regions *regions);

#endif
