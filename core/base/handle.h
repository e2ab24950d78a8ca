/*
 * The process-wide table behind every public handle. Its slots are never freed, so any value at
 * all can be looked up safely.
 *
 *     63            29   28     27  24 23         0
 *     | generation    | shared | kind | slot index |
 *
 * Generations start from a random number, drawn again after fork, so the handles of a parent
 * process or of another copy of the library do not resolve.
 */
#ifndef SN_BASE_HANDLE_H
#define SN_BASE_HANDLE_H

#include "base/basics.h"

#include <stdatomic.h>

enum sn_handle_kind {
    SN_HANDLE_CONTEXT = 1,
    SN_HANDLE_WORKER,
    SN_HANDLE_ENDPOINT,
    SN_HANDLE_LISTENER,
    SN_HANDLE_QUEUE,
    SN_HANDLE_COUNTER,
    SN_HANDLE_MESSAGE,
    SN_HANDLE_REGION,
    SN_HANDLE_KEY,
    SN_HANDLE_GROUP
};

enum {
    SN_HANDLE_KIND_SHIFT = 24,
    SN_HANDLE_KIND_MASK = 15 << SN_HANDLE_KIND_SHIFT,
    /* Calls on the object take its gate's lock. */
    SN_HANDLE_SHARED = 1 << 28,
    SN_HANDLE_GENERATION = 1 << 29,
    SN_SLOTS_PER_CHUNK = 1 << 11,
    SN_SLOT_CHUNKS = (1 << SN_HANDLE_KIND_SHIFT) / SN_SLOTS_PER_CHUNK
};

struct sn_gate;

struct sn_slot {
    /* While no handle is valid, the kind is 0 and the rest is kept. */
    _Atomic uint64_t handle;
    _Atomic(struct sn_gate *) gate;
    /* In a free slot, the next free one. */
    void *object;
};

/* The first chunk has a fixed place, which saves most programs a load in every call. */
extern struct sn_slot sn_first_slots[SN_SLOTS_PER_CHUNK] __attribute__((visibility("hidden")));
extern _Atomic(struct sn_slot *) sn_slot_chunks[SN_SLOT_CHUNKS]
    __attribute__((visibility("hidden")));

static inline enum sn_handle_kind sn_handle_kind(uint64_t handle)
{
    return (handle & SN_HANDLE_KIND_MASK) >> SN_HANDLE_KIND_SHIFT;
}

static inline bool sn_slot_holds(struct sn_slot *slot, uint64_t handle)
{
    return atomic_load_explicit(&slot->handle, memory_order_acquire) == handle;
}

/* The slot at the handle's index, or NULL if its chunk has not been made. */
SN_HOT_INLINE struct sn_slot *sn_slot_of(uint64_t handle)
{
    uint32_t index = handle % (SN_SLOT_CHUNKS * SN_SLOTS_PER_CHUNK);
    if (SN_LIKELY(index < SN_SLOTS_PER_CHUNK))
        return &sn_first_slots[index];
    struct sn_slot *chunk =
        atomic_load_explicit(&sn_slot_chunks[index / SN_SLOTS_PER_CHUNK], memory_order_acquire);
    return chunk ? &chunk[index % SN_SLOTS_PER_CHUNK] : NULL;
}

/* The slot that holds this value, or NULL. The caller has seen that its kind is not 0. */
SN_HOT_INLINE struct sn_slot *sn_slot_find_any(uint64_t handle)
{
    /* A slot that holds the value has its index, so a match needs no test of the chunk. */
    struct sn_slot *slot = &sn_first_slots[handle % SN_SLOTS_PER_CHUNK];
    if (SN_LIKELY(sn_slot_holds(slot, handle)))
        return slot;
    slot = sn_slot_of(handle);
    return slot && sn_slot_holds(slot, handle) ? slot : NULL;
}

/* The gate that the handle's slot had last, whether or not the handle is valid; or NULL. */
static inline struct sn_gate *sn_handle_gate(uint64_t handle)
{
    struct sn_slot *slot = sn_slot_of(handle);
    return slot ? slot->gate : NULL;
}

/* The slot of a handle that is valid now and of this kind, or NULL. */
SN_HOT_INLINE struct sn_slot *sn_slot_find(uint64_t handle, enum sn_handle_kind kind)
{
    return SN_LIKELY(sn_handle_kind(handle) == kind) ? sn_slot_find_any(handle) : NULL;
}

static inline void sn_slot_invalidate(struct sn_slot *slot)
{
    uint64_t handle = atomic_load_explicit(&slot->handle, memory_order_relaxed);
    atomic_store_explicit(&slot->handle, handle & ~(uint64_t)SN_HANDLE_KIND_MASK,
                          memory_order_release);
}

/* NULL if memory or the table has run out. */
struct sn_slot *sn_slot_allocate(void);
void sn_slot_free(struct sn_slot *slot);

/* Says what is wrong with a handle that was not found. */
void sn_handle_explain(uint64_t handle, enum sn_handle_kind kind) __attribute__((cold));

/* Walks the valid handles of a kind, from `index` 0 on. Returns 0 after the last. */
uint64_t sn_handle_next(enum sn_handle_kind kind, uint32_t *index);

/* Around fork. */
void sn_handles_lock(void);
void sn_handles_unlock(void);
void sn_handles_forget_in_child(void);

#endif
