/*
 * A memory domain registers memory with an RDMA device, which can then read and write it. Nothing
 * is cached: a registration belongs to a region, to a pool or to one operation, so none can outlive
 * the mapping that it was made for.
 */
#ifndef SN_MEMORY_DOMAIN_H
#define SN_MEMORY_DOMAIN_H

#include "base/log.h"
#include "memory/gpu.h"

#include <stdatomic.h>

/* What a registration allows: SENNIT_RIGHT_ bits for peers, and this for the device's own work. */
enum {
    SN_LOCAL_WRITE = 1 << 3,
    /* It is for the device's own work in one operation, so it need not pin the memory. */
    SN_BRIEFLY = 1 << 4,
    /* Memory windows may open parts of it, where the device has them. It must be writable. */
    SN_FOR_WINDOWS = 1 << 5
};

enum {
    SN_FLUSH_WORD_SALT = 1
};

/* Whose device is to use memory that is registered for one operation. */
enum sn_registrant {
    SN_OWN_DEVICE,
    SN_PEERS_DEVICE,
    SN_REGISTRANT_COUNT
};

struct sn_registration {
    struct sn_memory_domain *md;
    char *data;
    uint64_t size;
    /* Set if the bytes lie on a GPU. Whoever has a transfer under way keeps that open. */
    struct sn_gpu *gpu;
    uint32_t local_key, remote_key;
    /* The device pages the bytes in, and nothing was registered for them. */
    bool on_demand;
    _Atomic uint32_t references;
    uint32_t access;
    uint64_t base;
    /* For a memory window, the registration that it is a part of and holds a reference to. */
    struct sn_registration *whole;
    /* See sn_registration_on. This registration holds a reference to it. */
    _Atomic(struct sn_registration *) twin;
};

/* Its functions are safe from any thread. */
struct sn_memory_domain {
    /* Sets the keys of a new registration, in which the device knows `data` as `base`. */
    int32_t (*enroll)(struct sn_memory_domain *md, char *data, uint64_t size, uint32_t access,
                      uint64_t base, struct sn_registration **registration);
    /* The same for the bytes at `offset` of a dma-buf, which the caller then closes. */
    int32_t (*enroll_dmabuf)(struct sn_memory_domain *md, int fd, uint64_t offset, uint64_t size,
                             uint32_t access, uint64_t base, struct sn_registration **registration);
    /* The same for a GPU's addresses, where a kernel module gives the device their pages. */
    int32_t (*enroll_peer)(struct sn_memory_domain *md, char *data, uint64_t size, uint32_t access,
                           uint64_t base, struct sn_registration **registration);
    /* Sets the remote key of a memory window, which lets peers read a part of `whole`. */
    int32_t (*open_window)(struct sn_registration *whole, uint64_t base, uint64_t size,
                           struct sn_registration **window);
    /* Has the device replace an aligned word if it is `*word`, and sets that to what was found. */
    int32_t (*compare_swap)(struct sn_registration *memory, uint64_t offset, uint64_t *word,
                            uint64_t replacement);
    /* Frees it. On return the device no longer touches the memory through it. */
    void (*withdraw)(struct sn_registration *registration);
    /* After every registration has gone. */
    void (*close)(struct sn_memory_domain *md);
    /* With global atomics, the device's are atomic against the CPU's too. */
    bool has_atomics, has_global_atomics;
    bool has_windows;
    /* A word that any peer may read, or NULL. See protocol/rma/order.c. */
    struct sn_registration *flush_word;
    /* See sn_worth_registering. Each is 0 until it is known. */
    _Atomic uint64_t thresholds[SN_REGISTRANT_COUNT];
    /* Where the device is, and the greatest SENNIT_DISTANCE_ of a GPU that it may reach, or 0. */
    struct sn_location location;
    uint32_t gpu_reach;
    const struct sn_log *log;
    _Atomic bool has_warned, lacks_dmabuf;
    /* How many payloads of sends are registered for a receiver to read now. */
    _Atomic uint32_t open_rendezvous;
};

/* What a device needs to reach a peer's registered memory. */
struct sn_remote {
    uint64_t base;
    uint32_t key;
    /* Tells this remote key from others that the device has given the same key. */
    uint32_t origin;
};

/* For the device's own reads and, if `writable`, writes. It comes with one reference. */
int32_t sn_register(struct sn_memory_domain *md, void *data, uint64_t size, bool writable,
                    struct sn_registration **registration);

/* The same for one operation. */
int32_t sn_register_briefly(struct sn_memory_domain *md, void *data, uint64_t size, bool writable,
                            struct sn_registration **registration);

/* The same for memory on `gpu`, if that is near enough; or with NULL on the host. */
int32_t sn_register_on(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data, uint64_t size,
                       bool writable, struct sn_registration **registration);

/*
 * The same for a peer's access. The base is drawn from `salt`, which the peer also holds. So no
 * pointer travels, and a device key that is stale or another host's opens nothing.
 */
int32_t sn_register_remote(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data,
                           uint64_t size, uint32_t rights, uint64_t salt,
                           struct sn_registration **registration);

/*
 * For the receivers of messages, which are told an address. With SENNIT_RIGHT_READ its own key lets
 * them read all of it, and with SN_FOR_WINDOWS it can have windows. The addresses are from 2^46 to
 * 2^48, so it must be shorter than 2^47.
 */
int32_t sn_register_readable(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data,
                             uint64_t size, uint32_t access, uint64_t salt,
                             struct sn_registration **registration);

/* Lets peers read just these bytes of such host memory, with no pages to pin. See `has_windows`. */
int32_t sn_register_window(struct sn_registration *whole, char *data, uint64_t size,
                           struct sn_registration **window);

/* Makes a new word, with SN_FLUSH_WORD_SALT if peers may read it. The second takes NULL. */
int32_t sn_register_word(struct sn_memory_domain *md, uint32_t access,
                         struct sn_registration **registration);
void sn_unregister_word(struct sn_registration *registration);

/*
 * The same memory, base and rights on any device of the context. It is made at first use, and lasts
 * as long as `held`. Returns NULL, with the cause noted, if it cannot be made.
 */
struct sn_registration *sn_registration_on(struct sn_registration *held,
                                           struct sn_memory_domain *md);

/*
 * How far a device is from the registered memory. That is 0 for host memory, whose pages may lie on
 * several nodes, and which is still worth reaching from the far one.
 */
static inline uint32_t sn_registration_distance(const struct sn_registration *held,
                                                const struct sn_memory_domain *md)
{
    return held && held->gpu ? sn_distance(&md->location, &held->gpu->location) : 0;
}

/*
 * Applies an atomic to memory whose atomics are its device's, and gives the word's earlier value.
 * The aligned 8 bytes around `offset` must be registered. It fails as SENNIT_ERR_UNREACHABLE if it
 * was not applied, and as SENNIT_ERR_ABORTED if that is unknown.
 */
int32_t sn_registration_atomic(struct sn_registration *memory, uint64_t offset, uint32_t code,
                               uint64_t operand, uint64_t compare, uint64_t *found);

/* The first packs a registration into a remote key, which is never 0. The second unpacks it. */
uint64_t sn_rkey_of(const struct sn_registration *registration);
struct sn_remote sn_remote_of(uint64_t rkey, uint64_t salt);

/*
 * Whether registering so much host memory for one operation costs less than copying it. Unless the
 * threshold has been set, the first call that needs it measures it.
 */
bool sn_worth_registering(struct sn_memory_domain *md, enum sn_registrant registrant,
                          uint64_t size);
/* UINT64_MAX leaves it to be measured. */
void sn_domain_set_threshold(struct sn_memory_domain *md, uint64_t size);

/* For a caller that can copy instead: logs the noted cause, as a warning the first time. */
void sn_domain_note_fallback(struct sn_memory_domain *md);

static inline struct sn_registration *sn_registration_reference(struct sn_registration *held)
{
    atomic_fetch_add_explicit(&held->references, 1, memory_order_relaxed);
    return held;
}

/* Harmless for NULL. */
static inline void sn_registration_unreference(struct sn_registration *held)
{
    while (held && atomic_fetch_sub_explicit(&held->references, 1, memory_order_acq_rel) == 1) {
        struct sn_registration *twin = held->twin;
        held->md->withdraw(held);
        held = twin;
    }
}

static inline bool sn_registration_covers(const struct sn_registration *held, const void *data,
                                          uint64_t size)
{
    return held && sn_fits((uintptr_t)data - (uintptr_t)held->data, size, held->size);
}

#endif
