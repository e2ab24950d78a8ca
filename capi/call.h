/*
 * What every public call does first and last: find its object, take the lock of a shared worker,
 * and publish the cause of a failure. Every function here that fails has noted why.
 */
#ifndef SN_CAPI_CALL_H
#define SN_CAPI_CALL_H

#include "endpoint/endpoint.h"
#include "worker/wait.h"

static inline int32_t sn_result(int32_t result)
{
    if (SN_UNLIKELY(result < 0))
        sn_error_publish();
    return result;
}

/* For a call whose handle did not resolve. */
int32_t sn_bad_handle(void) __attribute__((cold));

void *sn_enter_slowly(uint64_t handle, enum sn_handle_kind kind);

/* The object of a valid handle of a single-owner worker, whose calls need no sn_leave; or NULL. */
SN_HOT_INLINE void *sn_enter_unshared(const void *handle, enum sn_handle_kind kind)
{
    uint64_t value = (uint64_t)handle;
    if (SN_UNLIKELY((value & (SN_HANDLE_KIND_MASK | SN_HANDLE_SHARED)) !=
                    (uint64_t)kind << SN_HANDLE_KIND_SHIFT))
        return NULL;
    struct sn_slot *slot = sn_slot_find_any(value);
    if (SN_UNLIKELY(!slot))
        return NULL;
    void *object = slot->object;
    if (!object)
        __builtin_unreachable();
    return object;
}

/* The handle's object, or NULL. The call must end with sn_leave, or for a context sn_leave_gate. */
SN_HOT_INLINE void *sn_enter(const void *handle, enum sn_handle_kind kind)
{
    void *object = sn_enter_unshared(handle, kind);
    return SN_LIKELY(object) ? object : sn_enter_slowly((uint64_t)handle, kind);
}

SN_HOT_INLINE int32_t sn_leave(const void *handle, struct sn_worker *worker, int32_t result)
{
    sn_result(result);
    if (SN_UNLIKELY((uint64_t)handle & SN_HANDLE_SHARED))
        sn_worker_unlock(worker);
    return result;
}

static inline int32_t sn_leave_gate(struct sn_gate *gate, int32_t result)
{
    pthread_mutex_unlock(&gate->lock);
    return sn_result(result);
}

int32_t sn_refuse_sibling(uint64_t handle, enum sn_handle_kind kind) __attribute__((cold));

/* Finds a further handle of the worker that the call has entered. NULL gives NULL. */
SN_HOT_INLINE int32_t sn_find_sibling(const struct sn_worker *worker, const void *handle,
                                      enum sn_handle_kind kind, void *object_pointer)
{
    void *object = NULL;
    if (handle) {
        struct sn_slot *slot = sn_slot_find((uint64_t)handle, kind);
        /* Looked at again, since the slot of another worker's object may just have become ours. */
        if (SN_UNLIKELY(!slot ||
                        atomic_load_explicit(&slot->gate, memory_order_acquire) != worker->gate ||
                        !sn_slot_holds(slot, (uint64_t)handle)))
            return sn_refuse_sibling((uint64_t)handle, kind);
        object = slot->object;
    }
    memcpy(object_pointer, &object, sizeof object);
    return SENNIT_OK;
}

/* The whole of a release that has no more to do than post the object to its worker. */
int32_t sn_release(const void *handle, enum sn_handle_kind kind, bool urgent);

static inline int32_t sn_require(const void *pointer, const char *name)
{
    return SN_LIKELY(pointer) ? SENNIT_OK : SN_FAIL(SENNIT_ERR_INVALID, "`%s` is NULL.", name);
}

/* Zero-extends a caller's struct of `given_size` bytes, and refuses unknown bytes that are set. */
int32_t sn_read_struct(void *known, size_t known_size, const void *given, size_t given_size);

/* The same for options, which begin with their size and may be NULL. */
int32_t sn_read_options(void *known, size_t known_size, const void *given);
int32_t sn_check_flags(uint32_t flags, uint32_t known);

/* Each gives the call's result, by the header's conventions. */
int32_t sn_write_info(void *info, const void *known, size_t known_size);
int32_t sn_write_text(char *text, uint32_t capacity, const char *string);
int32_t sn_write_blob(void *blob, uint32_t capacity, const void *bytes, uint32_t length);

static inline bool sn_completions_fit(const void *out, uint32_t stride)
{
    return out && stride >= 16 && stride % 8 == 0;
}

int32_t sn_check_completions(const void *out, uint32_t stride);

#endif
