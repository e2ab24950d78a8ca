#include "memory/region.h"

#include "base/cpu.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/retry.h"
#include "base/secret.h"
#include "memory/atomic.h"

#include <sched.h>
#include <sys/uio.h>

/* Busy peers must not be able to hold off a revocation. Only glibc's lock can see to that. */
#ifdef __GLIBC__
static void init_lock(struct sn_regions *regions)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&regions->lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

static void lock_to_read(struct sn_regions *regions)
{
    pthread_rwlock_rdlock(&regions->lock);
}
#else
static void init_lock(struct sn_regions *regions)
{
    pthread_rwlock_init(&regions->lock, NULL);
}

static void lock_to_read(struct sn_regions *regions)
{
    while (regions->waiting_writers > 0)
        sched_yield();
    pthread_rwlock_rdlock(&regions->lock);
}
#endif

static void lock_to_write(struct sn_regions *regions)
{
    regions->waiting_writers++;
    pthread_rwlock_wrlock(&regions->lock);
    regions->waiting_writers--;
}

void sn_regions_init(struct sn_regions *regions, uint64_t seed)
{
    regions->waiting_writers = 0;
    init_lock(regions);
    sn_ids_init(&regions->table, sizeof(struct sn_region), seed);
    sn_multimap_init(&regions->names, seed);
    sn_multimap_init(&regions->places, seed);
    regions->address_mask = sn_keyed_hash(&seed, sizeof seed, "mask", 4);
}

void sn_regions_free(struct sn_regions *regions)
{
    sn_ids_free(&regions->table);
    sn_multimap_free(&regions->names);
    sn_multimap_free(&regions->places);
    pthread_rwlock_destroy(&regions->lock);
}

static void place(struct sn_regions *regions, struct sn_region *region)
{
    uint64_t scale = 64 - (uint64_t)__builtin_clzll(region->length - 1);
    sn_multimap_insert(&regions->places, &region->place, (uintptr_t)region->data >> scale, scale);
    regions->scales |= UINT64_C(1) << scale;
    region->placed = true;
}

static struct sn_region *enter_in_table(struct sn_regions *regions, struct sn_region *draft)
{
    lock_to_write(regions);
    struct sn_region *region = sn_ids_take(&regions->table);
    if (region) {
        draft->item = region->item;
        draft->beacon.region = region->item.id;
        *region = *draft;
        if ((regions->md || region->fd >= 0) && region->length >= SN_WORTH_LENDING)
            place(regions, region);
    }
    pthread_rwlock_unlock(&regions->lock);
    return region;
}

static void tell_mappers(const struct sn_region *region, enum sn_region_state state)
{
    atomic_store((_Atomic uint32_t *)(region->data + sn_region_flag_offset(region->length)), state);
}

static void close_memory(struct sn_region *region)
{
    /* This also waits for the copies that peers' accesses have started. */
    sn_gpu_close(region->gpu);
    region->gpu = NULL;
    if (region->fd >= 0)
        tell_mappers(region, SN_REGION_REVOKED);
    sn_fd_close(&region->fd);
}

/*
 * A peer's mapping would keep every page, so they are taken from under it, unless someone could
 * then take zeros for data. The memfd is never used again, so a late store harms nobody.
 */
static void free_memory(struct sn_region *region)
{
    bool inherited = region->inheritable && region->forks_before != sn_fork_count();
    if (region->shared && !region->shared_carelessly && !inherited) {
        tell_mappers(region, SN_REGION_EMPTIED);
        sn_segment_empty(&region->segment, sn_region_flag_offset(region->length));
    }
    sn_segment_unmap(&region->segment);
}

/* Past the limit on files peers cannot map it, and reach it as they do registered memory. */
static int32_t allocate_memory(struct sn_region *region)
{
    uint64_t size = sn_region_segment_size(region->length);
    int32_t status = size > sn_segment_limit()
                         ? sn_segment_create_unnamed(&region->segment, size)
                         : sn_segment_create(&region->segment, "sennit-region", size, &region->fd);
    region->data = region->segment.base;
    return status;
}

int32_t sn_region_create(struct sn_regions *regions, struct sn_gpu_id gpu, void *data,
                         uint64_t length, uint32_t rights, bool allocate, struct sn_region **region)
{
    struct sn_region draft = {.data = data, .length = length, .rights = rights, .fd = -1};
    int32_t status = sn_random(draft.beacon.secrets, sizeof draft.beacon.secrets);
    if (status >= 0 && gpu.driver)
        status = sn_gpu_open(gpu, &draft.gpu);
    if (status >= 0 && allocate)
        status = allocate_memory(&draft);
    if (status < 0)
        return status;
    draft.beacon.address = (uintptr_t)draft.data;
    draft.beacon.length = length;
    *region = enter_in_table(regions, &draft);
    if (*region)
        return SENNIT_OK;
    close_memory(&draft);
    free_memory(&draft);
    return sn_fail_memory();
}

/* With no right and no place in the indexes, nothing else reaches what it then lets go of. */
void sn_region_revoke(struct sn_regions *regions, struct sn_region *region)
{
    if (region->rights == 0)
        return;
    lock_to_write(regions);
    region->rights = 0;
    explicit_bzero(region->beacon.secrets, sizeof region->beacon.secrets);
    sn_full_fence();
    if (region->published)
        sn_multimap_remove(&regions->names, &region->name);
    if (region->placed)
        sn_multimap_remove(&regions->places, &region->place);
    pthread_rwlock_unlock(&regions->lock);
    for (size_t i = 0; i < SN_COUNT(region->remote_registrations); i++) {
        sn_registration_unreference(region->remote_registrations[i]);
        sn_registration_unreference(region->atomic_registrations[i]);
    }
    sn_registration_unreference(region->local);
    sn_registration_unreference(region->readable);
    close_memory(region);
}

void sn_region_destroy(struct sn_regions *regions, struct sn_region *region)
{
    sn_region_revoke(regions, region);
    free_memory(region);
    lock_to_write(regions);
    sn_ids_give_back(&regions->table, &region->item);
    pthread_rwlock_unlock(&regions->lock);
}

int32_t sn_region_bequeath(struct sn_region *region)
{
    if (!region->segment.base)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "SENNIT_REGION_INHERITABLE is only for allocated memory.");
    region->inheritable = true;
    region->forks_before = sn_fork_count();
    return sn_segment_bequeath(&region->segment);
}

void sn_region_note_shared(const struct sn_region *region, bool with_care)
{
    struct sn_region *own = (struct sn_region *)region;
    own->shared = true;
    if (!with_care)
        own->shared_carelessly = true;
}

static struct sn_region *find_by_name(const struct sn_regions *regions, uint64_t name)
{
    struct sn_map_node *node = sn_multimap_find(&regions->names, name, 0);
    return node ? SN_CONTAINER(node, struct sn_region, name) : NULL;
}

int32_t sn_region_publish(struct sn_regions *regions, struct sn_region *region, uint64_t name)
{
    int32_t status = SENNIT_OK;
    lock_to_write(regions);
    if (region->rights == 0) {
        status = SN_FAIL(SENNIT_ERR_CLOSED, "The region has been revoked.");
    } else if (region->published) {
        status = SN_FAIL(SENNIT_ERR_INVALID, "The region already has a name.");
    } else if (find_by_name(regions, name)) {
        status = SN_FAIL(SENNIT_ERR_ADDRESS_IN_USE,
                         "Another region of the context has the name 0x%" PRIx64 ".", name);
    } else {
        sn_multimap_insert(&regions->names, &region->name, name, 0);
        region->published = true;
    }
    pthread_rwlock_unlock(&regions->lock);
    return status;
}

static uint32_t rights_of(const struct sn_region *region, uint64_t secret)
{
    for (uint32_t rights = SN_ALL_RIGHTS; rights > 0; rights--) {
        if (region->beacon.secrets[rights - 1] == secret)
            return rights & region->rights;
    }
    return 0;
}

int32_t sn_regions_pin(struct sn_regions *regions, const struct sn_ticket *ticket, uint32_t needed,
                       const struct sn_region **region)
{
    lock_to_read(regions);
    *region = sn_ids_find(&regions->table, ticket->region);
    uint32_t rights = *region ? rights_of(*region, ticket->secret) : 0;
    if (rights == 0 && ticket->region == SN_REGION_BY_NAME &&
        (*region = find_by_name(regions, ticket->secret)))
        rights = (*region)->rights;
    if (rights != 0 && (needed & ~rights) == 0)
        return SENNIT_OK;
    sn_regions_unpin(regions);
    return rights == 0 ? SENNIT_ERR_BAD_KEY : SENNIT_ERR_DENIED;
}

void sn_regions_unpin(struct sn_regions *regions)
{
    pthread_rwlock_unlock(&regions->lock);
}

/* ---- The device ---- */

int32_t sn_region_use_device_atomics(struct sn_regions *regions, struct sn_region *region)
{
    if (!regions->has_native_access || !regions->md->has_atomics)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "Device atomics need an RDMA device that has them; sennit-info shows the "
                       "devices in use.");
    if ((uintptr_t)region->data % sizeof(uint64_t) != 0)
        return SN_FAIL(SENNIT_ERR_MISALIGNED,
                       "Memory with device atomics must start at a multiple of 8.");
    region->device_atomics = true;
    return SENNIT_OK;
}

/* Each set of rights has a registration of its own, so that the device too checks them. */
int32_t sn_region_rkey(struct sn_regions *regions, struct sn_region *region, uint32_t rights,
                       uint64_t *rkey)
{
    struct sn_registration **held = &region->remote_registrations[rights - 1];
    struct sn_ticket ticket = {region->item.id, region->beacon.secrets[rights - 1]};
    uint32_t native = region->device_atomics ? rights : rights & ~(uint32_t)SENNIT_RIGHT_ATOMIC;
    if (!*held && regions->has_native_access && native != 0 && region->length > 0) {
        int32_t status = sn_register_remote(regions->md, region->gpu, region->data, region->length,
                                            native, sn_ticket_salt(ticket), held);
        if (status < 0 && (native & SENNIT_RIGHT_ATOMIC))
            return status;
        if (status < 0)
            sn_domain_note_fallback(regions->md);
    }
    *rkey = *held ? sn_rkey_of(*held) : 0;
    return SENNIT_OK;
}

uint64_t sn_region_atomic_rkey(struct sn_regions *regions, struct sn_region *region,
                               uint32_t rights)
{
    struct sn_registration **held = &region->atomic_registrations[rights - 1];
    struct sn_ticket ticket = {region->item.id, region->beacon.secrets[rights - 1]};
    bool possible = regions->has_native_access && regions->md->has_global_atomics &&
                    (rights & SENNIT_RIGHT_ATOMIC) && !region->device_atomics && !region->gpu &&
                    region->length > 0 && (uintptr_t)region->data % sizeof(uint64_t) == 0;
    if (!*held && possible &&
        sn_register_remote(regions->md, NULL, region->data, region->length, SENNIT_RIGHT_ATOMIC,
                           sn_ticket_salt(ticket), held) < 0)
        sn_domain_note_fallback(regions->md);
    return *held ? sn_rkey_of(*held) : 0;
}

int32_t sn_region_device_atomic(const struct sn_region *region, uint64_t offset, uint32_t code,
                                uint64_t operand, uint64_t compare, uint64_t *found)
{
    struct sn_registration *memory = NULL;
    for (size_t i = 0; !memory && i < SN_ALL_RIGHTS; i++)
        memory = (i + 1) & SENNIT_RIGHT_ATOMIC ? region->remote_registrations[i] : NULL;
    if (!memory || (offset | 7) >= region->length)
        return SENNIT_ERR_UNSUPPORTED;
    if (offset % sn_atomic_width(code) != 0)
        return SENNIT_ERR_MISALIGNED;
    if (region->gpu || !memory->md->has_global_atomics)
        return sn_registration_atomic(memory, offset, code, operand, compare, found);
    *found = sn_atomic_apply(region->data + offset, code, operand, compare);
    return SENNIT_OK;
}

/* Memory that peers may only read might be mapped read-only. */
static bool is_writable(const struct sn_region *region)
{
    return region->fd >= 0 || region->rights != SENNIT_RIGHT_READ;
}

/*
 * The kernel pins memory for windows as if it were to be written, which a read-only mapping
 * refuses. Such a region does without them, and then `made` is set only if peers may read it.
 */
static int32_t register_for_peers(struct sn_memory_domain *md, struct sn_region *region,
                                  struct sn_registration **made)
{
    const uint64_t *secret = region->beacon.secrets;
    uint64_t salt = sn_keyed_hash(secret, sizeof *secret, "base", 4);
    uint32_t rights = region->peers_may_read || region->holds_loans ? SENNIT_RIGHT_READ : 0;
    int32_t status = sn_register_readable(md, region->gpu, region->data, region->length,
                                          rights | SN_FOR_WINDOWS, salt, made);
    if (status >= 0 || sn_is_shortage(status) || is_writable(region) || region->gpu)
        return status;
    region->refuses_windows = true;
    return rights == 0
               ? SENNIT_OK
               : sn_register_readable(md, NULL, region->data, region->length, rights, salt, made);
}

/* Two threads may get here at once. */
static struct sn_registration *register_to_lend(struct sn_regions *regions,
                                                struct sn_region *region, bool to_peers)
{
    struct sn_registration *made = NULL, *known = NULL;
    int32_t status = to_peers ? register_for_peers(regions->md, region, &made)
                              : sn_register_on(regions->md, region->gpu, region->data,
                                               region->length, is_writable(region), &made);
    region->next_lending = status >= 0              ? 0
                           : sn_is_shortage(status) ? sn_now() + SN_SECOND
                                                    : SN_NEVER;
    if (status < 0) {
        sn_domain_note_fallback(regions->md);
        return NULL;
    }
    if (atomic_compare_exchange_strong(to_peers ? &region->readable : &region->local, &known, made))
        return made;
    sn_registration_unreference(made);
    return known;
}

/* ---- Finding a region by an address in it ---- */

typedef bool region_filter(const struct sn_region *region);

static struct sn_region *find_in_block(const struct sn_regions *regions, uint64_t block,
                                       uint64_t scale, struct iovec bytes, region_filter *suits)
{
    struct sn_map_node *first = sn_multimap_find(&regions->places, block, scale), *node = first;
    while (node) {
        struct sn_region *region = SN_CONTAINER(node, struct sn_region, place);
        if (sn_fits((uintptr_t)bytes.iov_base - (uintptr_t)region->data, bytes.iov_len,
                    region->length) &&
            suits(region))
            return region;
        node = SN_CONTAINER(node->run.next, struct sn_map_node, run);
        if (node == first)
            break;
    }
    return NULL;
}

static struct sn_region *pin_by_place(struct sn_regions *regions, const void *data, uint64_t size,
                                      region_filter *suits)
{
    uint64_t scales = regions->scales;
    struct sn_region *region = NULL;
    if (scales == 0)
        return NULL;
    lock_to_read(regions);
    for (; scales != 0 && !region; scales &= scales - 1) {
        uint64_t scale = (uint64_t)__builtin_ctzll(scales);
        for (uint64_t back = 0; back < 2 && !region; back++)
            region = find_in_block(regions, ((uintptr_t)data >> scale) - back, scale,
                                   (struct iovec){(void *)data, size}, suits);
    }
    if (!region)
        sn_regions_unpin(regions);
    return region;
}

static bool is_allocated(const struct sn_region *region)
{
    return region->fd >= 0;
}

const struct sn_region *sn_regions_pin_allocated(struct sn_regions *regions, const void *data,
                                                 uint64_t size)
{
    return pin_by_place(regions, data, size, is_allocated);
}

static bool may_lend(const struct sn_region *region)
{
    return region->next_lending == 0 || sn_now() >= region->next_lending;
}

static bool may_lend_to_write(const struct sn_region *region)
{
    return may_lend(region) && is_writable(region);
}

static bool may_lend_to_peers(const struct sn_region *region)
{
    return may_lend(region) && region->length >> 47 == 0;
}

static bool holds_loans(const struct sn_region *region)
{
    return region->holds_loans && may_lend_to_peers(region);
}

static bool is_readable(const struct sn_region *region)
{
    return region->peers_may_read && may_lend_to_peers(region);
}

static bool may_have_windows(const struct sn_region *region)
{
    return !region->gpu && !region->refuses_windows && may_lend_to_peers(region);
}

/* Takes a pinned region, or NULL. */
static struct sn_registration *lend(struct sn_regions *regions, struct sn_region *region,
                                    bool to_peers)
{
    if (!region)
        return NULL;
    struct sn_registration *held = to_peers ? region->readable : region->local;
    if (!held)
        held = register_to_lend(regions, region, to_peers);
    if (held)
        sn_registration_reference(held);
    sn_regions_unpin(regions);
    return held;
}

struct sn_registration *sn_regions_lend(struct sn_regions *regions, const void *data, uint64_t size,
                                        bool writable)
{
    return lend(regions, pin_by_place(regions, data, size, writable ? may_lend_to_write : may_lend),
                false);
}

struct sn_registration *sn_regions_lend_readable(struct sn_regions *regions, const void *data,
                                                 uint64_t size, enum sn_payload_home home)
{
    static region_filter *const filters[] = {[SN_IN_LOANS] = holds_loans,
                                             [SN_IN_READABLE_REGION] = is_readable,
                                             [SN_IN_HOST_REGION] = may_have_windows};
    return lend(regions, pin_by_place(regions, data, size, filters[home]), true);
}
