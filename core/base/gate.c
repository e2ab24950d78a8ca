#include "base/gate.h"

#include <stdlib.h>

/* Guarded by the handle table's lock. */
static struct sn_gate *free_gates;

static struct sn_gate *take_gate(void)
{
    sn_handles_lock();
    struct sn_gate *gate = free_gates;
    if (gate)
        free_gates = gate->next_free;
    sn_handles_unlock();
    if (gate)
        return gate;

    size_t size = sn_align_up(sizeof *gate, SN_CACHE_LINE);
    if (!(gate = aligned_alloc(SN_CACHE_LINE, size)))
        return NULL;
    memset(gate, 0, size);
    pthread_mutex_init(&gate->lock, NULL);
    return gate;
}

struct sn_gate *sn_gate_create(void *owner, bool shared)
{
    struct sn_gate *gate = take_gate();
    if (!gate)
        return NULL;
    gate->owner = owner;
    gate->shared = shared;
    gate->latest_thread = sn_thread_id();
    gate->owners_lock = NULL;
    gate->references = 1;
    gate->wakes = 0;
    gate->kick_fd = -1;
    return gate;
}

void sn_gate_lock(struct sn_gate *gate)
{
    if (pthread_mutex_trylock(&gate->lock) == 0)
        return;
    gate->contenders++;
    pthread_mutex_lock(&gate->lock);
    gate->contenders--;
}

void sn_gate_unreference_and_unlock(struct sn_gate *gate)
{
    bool last = --gate->references == 0;
    sn_latch_unlock(&gate->mailbox);
    if (!last)
        return;
    sn_handles_lock();
    gate->next_free = free_gates;
    free_gates = gate;
    sn_handles_unlock();
}

void sn_gate_free_spare_slots(struct sn_gate *gate)
{
    for (; gate->spare_count > 0; gate->spare_count--) {
        struct sn_slot *slot = gate->spare_slots;
        gate->spare_slots = slot->object;
        sn_slot_free(slot);
    }
}

void *sn_gate_enter_shared(uint64_t handle, enum sn_handle_kind kind, struct sn_gate **gate)
{
    struct sn_slot *slot = sn_slot_find(handle, kind);
    if (slot) {
        *gate = atomic_load_explicit(&slot->gate, memory_order_relaxed);
        sn_gate_lock(*gate);
        /* With the owner gone, this lock no longer keeps an object alive. */
        if (sn_slot_holds(slot, handle) && (*gate)->owner)
            return slot->object;
        pthread_mutex_unlock(&(*gate)->lock);
    }
    sn_handle_explain(handle, kind);
    return NULL;
}

void sn_gate_wake(struct sn_gate *gate)
{
    gate->wakes++;
    sn_fd_signal(gate->kick_fd);
}

struct sn_object *sn_gate_collect(struct sn_gate *gate)
{
    sn_latch_lock(&gate->mailbox);
    struct sn_object *newest = gate->released, *oldest = NULL;
    gate->released = NULL;
    atomic_store_explicit(&gate->has_mail, false, memory_order_relaxed);
    sn_latch_unlock(&gate->mailbox);
    while (newest) {
        struct sn_object *object = newest;
        newest = object->next_released;
        object->next_released = oldest;
        oldest = object;
    }
    return oldest;
}

bool sn_object_withdraw(struct sn_object *object, struct sn_gate *gate)
{
    sn_latch_lock(&gate->mailbox);
    bool valid = sn_object_valid(object);
    sn_slot_invalidate(object->slot);
    sn_latch_unlock(&gate->mailbox);
    return valid;
}

/* Another thread of the parent may have held the lock of a free gate. */
void sn_gates_forget_in_child(void)
{
    free_gates = NULL;
}
