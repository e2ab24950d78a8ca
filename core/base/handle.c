#include "base/handle.h"

#include "base/error.h"
#include "base/reserve.h"
#include "base/secret.h"

#include <pthread.h>
#include <stdlib.h>

struct sn_slot sn_first_slots[SN_SLOTS_PER_CHUNK];
/* The chunk at 0 stands empty, until a forked child moves the first slots there. */
_Atomic(struct sn_slot *) sn_slot_chunks[SN_SLOT_CHUNKS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sn_slot *free_slots;
static uint32_t slots_made;
static uint64_t first_generation;
/* Chained through one slot past each chunk, so that a leak checker can still reach them. */
static struct sn_slot *inherited_chunks;

static struct sn_slot *make_slot(void)
{
    if (slots_made == SN_SLOT_CHUNKS * SN_SLOTS_PER_CHUNK)
        return NULL;
    if (slots_made == 0 && sn_random(&first_generation, sizeof first_generation) < 0)
        return NULL;
    struct sn_slot *chunk = sn_slot_chunks[slots_made / SN_SLOTS_PER_CHUNK];
    if (!chunk && !(chunk = sn_calloc(SN_SLOTS_PER_CHUNK + 1, sizeof *chunk)))
        return NULL;
    sn_slot_chunks[slots_made / SN_SLOTS_PER_CHUNK] = chunk;
    struct sn_slot *slot = sn_slot_of(slots_made);
    slot->handle = first_generation * SN_HANDLE_GENERATION + slots_made++;
    return slot;
}

struct sn_slot *sn_slot_allocate(void)
{
    sn_handles_lock();
    struct sn_slot *slot = free_slots;
    if (slot)
        free_slots = slot->object;
    else
        slot = make_slot();
    sn_handles_unlock();
    return slot;
}

void sn_slot_free(struct sn_slot *slot)
{
    sn_handles_lock();
    slot->object = free_slots;
    free_slots = slot;
    sn_handles_unlock();
}

uint64_t sn_handle_next(enum sn_handle_kind kind, uint32_t *index)
{
    uint64_t found = 0;
    sn_handles_lock();
    while (found == 0 && *index < slots_made) {
        uint64_t handle = sn_slot_of((*index)++)->handle;
        found = sn_handle_kind(handle) == kind ? handle : 0;
    }
    sn_handles_unlock();
    return found;
}

void sn_handle_explain(uint64_t handle, enum sn_handle_kind kind)
{
    static const char *const names[] = {NULL,       "context", "worker",  "endpoint",
                                        "listener", "queue",   "counter", "message",
                                        "region",   "key",     "group"};
    enum sn_handle_kind given = sn_handle_kind(handle);
    if (handle == 0)
        sn_note_cause("The %s handle is NULL.", names[kind]);
    else if (given != kind && given != 0 && given < SN_COUNT(names) && sn_slot_find(handle, given))
        sn_note_cause("A handle of kind %s was given in place of kind %s.", names[given],
                      names[kind]);
    else
        sn_note_cause("The %s handle is stale: it was released, its worker was destroyed, or it "
                      "comes from a parent process or another copy of the library.",
                      names[kind]);
}

void sn_handles_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sn_handles_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The parent's objects may be in mid-change, so they are abandoned and not freed. */
void sn_handles_forget_in_child(void)
{
    if (slots_made == 0)
        return;
    size_t first_size = sn_min(slots_made, SN_SLOTS_PER_CHUNK) * sizeof *sn_first_slots;
    memcpy(sn_slot_chunks[0], sn_first_slots, first_size);
    memset(sn_first_slots, 0, first_size);
    for (uint32_t i = 0; i * SN_SLOTS_PER_CHUNK < slots_made; i++) {
        struct sn_slot *chunk = sn_slot_chunks[i];
        chunk[SN_SLOTS_PER_CHUNK].object = inherited_chunks;
        inherited_chunks = chunk;
        sn_slot_chunks[i] = NULL;
    }
    free_slots = NULL;
    slots_made = 0;
}
