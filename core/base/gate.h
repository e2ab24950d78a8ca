/*
 * A gate is the part of a worker or context that other threads may touch at any time: its lock,
 * and the mailbox where they leave released objects and wake-ups. Gates are reused but never
 * freed, so a thread can lock the gate of a handle first and check that it is still valid after.
 */
#ifndef SN_BASE_GATE_H
#define SN_BASE_GATE_H

#include "base/fd.h"
#include "base/handle.h"
#include "base/latch.h"

#include <pthread.h>

/* The first member of everything that has a handle. */
struct sn_object {
    /* Keeps its value after it has gone stale. */
    uint64_t handle;
    struct sn_slot *slot;
    struct sn_object *next_released;
};

struct sn_gate {
    /* The mailbox has released objects. */
    atomic_bool has_mail;
    bool shared;
    /* NULL once the owner is gone. Written with both locks held. */
    void *owner;
    /* Slots kept for the next objects. The owner's alone. */
    struct sn_slot *spare_slots;
    uint32_t spare_count;
    /* Of a single owner: the thread that made it or has lately progressed it; see sn_thread_id. */
    _Atomic clockid_t latest_thread;
    /* How often sn_gate_wake has been called. */
    _Atomic uint32_t wakes;

    /* Serialises calls on a shared owner. */
    pthread_mutex_t lock;
    /* Threads that are blocked on that lock. */
    _Atomic uint32_t contenders;

    /* Guards what follows. Taken after `lock`, and never held for long. */
    struct sn_latch mailbox;
    struct sn_object *released;
    /* A handle that a call has made stale, and will make valid again if it is refused; or 0. */
    _Atomic uint64_t borrowed;
    /* The owner, and each object that may outlive it. */
    uint64_t references;
    /* An eventfd that rouses whoever progresses the owner, or -1. */
    int kick_fd;
    struct sn_gate *next_free;
    /* See sennit_worker_set_lock. */
    _Atomic(pthread_mutex_t *) owners_lock;
};

/* Names the calling thread by its clock, which can be read for just as long as the thread lives. */
static inline clockid_t sn_thread_id(void)
{
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    return clock;
}

struct sn_gate *sn_gate_create(void *owner, bool shared);

void sn_gate_lock(struct sn_gate *gate);

/* Drops one reference, and unlocks the mailbox, which the caller holds. */
void sn_gate_unreference_and_unlock(struct sn_gate *gate);
void sn_gate_free_spare_slots(struct sn_gate *gate);

/* Each locks the gate, or its mailbox, of a valid handle and returns the object; or fails. */
void *sn_gate_enter_shared(uint64_t handle, enum sn_handle_kind kind, struct sn_gate **gate);

SN_HOT_INLINE void *sn_gate_open_mailbox(uint64_t handle, enum sn_handle_kind kind,
                                         struct sn_gate **gate)
{
    struct sn_slot *slot = sn_slot_find(handle, kind);
    if (SN_LIKELY(slot)) {
        *gate = atomic_load_explicit(&slot->gate, memory_order_relaxed);
        sn_latch_lock(&(*gate)->mailbox);
        if (SN_LIKELY(sn_slot_holds(slot, handle)))
            return slot->object;
        sn_latch_unlock(&(*gate)->mailbox);
    }
    sn_handle_explain(handle, kind);
    return NULL;
}

/* With the mailbox held: makes the handle stale, and leaves the teardown to the owner. */
static inline void sn_gate_post_release(struct sn_gate *gate, struct sn_object *object, bool urgent)
{
    sn_slot_invalidate(object->slot);
    object->next_released = gate->released;
    gate->released = object;
    atomic_store_explicit(&gate->has_mail, true, memory_order_relaxed);
    if (urgent && gate->kick_fd >= 0)
        sn_fd_signal(gate->kick_fd);
}

/* With the mailbox held. */
void sn_gate_wake(struct sn_gate *gate);

/* The released objects, oldest first. */
struct sn_object *sn_gate_collect(struct sn_gate *gate);

/* Takes a slot, so that publishing cannot fail. */
static inline bool sn_object_prepare(struct sn_object *object, struct sn_gate *gate)
{
    object->handle = 0;
    object->slot = gate->spare_slots;
    if (SN_UNLIKELY(!object->slot))
        return (object->slot = sn_slot_allocate()) != NULL;
    gate->spare_slots = object->slot->object;
    gate->spare_count--;
    return true;
}

/* Gives the object a new valid handle. */
static inline void *sn_object_publish(struct sn_object *object, struct sn_gate *gate,
                                      enum sn_handle_kind kind)
{
    struct sn_slot *slot = object->slot;
    uint64_t previous = atomic_load_explicit(&slot->handle, memory_order_relaxed);
    object->handle = ((previous & ~(uint64_t)SN_HANDLE_SHARED) + SN_HANDLE_GENERATION) |
                     (uint64_t)kind << SN_HANDLE_KIND_SHIFT | (gate->shared ? SN_HANDLE_SHARED : 0);
    slot->object = object;
    atomic_store_explicit(&slot->gate, gate, memory_order_release);
    atomic_store_explicit(&slot->handle, object->handle, memory_order_release);
    return (void *)object->handle;
}

static inline bool sn_object_valid(const struct sn_object *object)
{
    return object->handle != 0 && sn_slot_holds(object->slot, object->handle);
}

/* For the owner: makes the handle stale. False if a release got there first. */
bool sn_object_withdraw(struct sn_object *object, struct sn_gate *gate);

/* Gives up the slot of an object whose handle is stale or was never published. */
static inline void sn_object_finish(struct sn_object *object, struct sn_gate *gate)
{
    enum {
        MOST_SPARE_SLOTS = 1024
    };
    if (SN_UNLIKELY(gate->spare_count == MOST_SPARE_SLOTS)) {
        sn_slot_free(object->slot);
        return;
    }
    object->slot->object = gate->spare_slots;
    gate->spare_slots = object->slot;
    gate->spare_count++;
}

void sn_gates_forget_in_child(void);

#endif
