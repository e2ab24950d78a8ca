/*
 * Finds, opens and copies GPU memory, which the CPU must never touch. It is safe from any thread.
 */
#ifndef SN_MEMORY_GPU_H
#define SN_MEMORY_GPU_H

#include "memory/gpu_driver.h"

static inline bool sn_gpu_same(struct sn_gpu_id a, struct sn_gpu_id b)
{
    return a.driver == b.driver && a.ordinal == b.ordinal;
}

/*
 * Finds the allocation that has these bytes, at least one. With a driver, that must know them.
 * With NULL each is asked, and the answer may be host memory.
 */
int32_t sn_gpu_find(const struct sn_gpu_driver *named, const void *data, uint64_t size,
                    struct sn_gpu_allocation *found);

/* Returns false if the calling thread has no current GPU. */
bool sn_gpu_locate_current(struct sn_location *location);

/* Gives a reference. */
int32_t sn_gpu_open(struct sn_gpu_id id, struct sn_gpu **gpu);
/* Waits for the copies that are pending or under way, and drops a reference. Harmless for NULL. */
void sn_gpu_close(struct sn_gpu *gpu);

/* Copies, and waits until that is done. */
int32_t sn_gpu_copy(struct sn_gpu *gpu, enum sn_gpu_stream stream, const struct sn_block *blocks,
                    size_t count);

/* As sn_atomic_apply, under a lock: it is atomic only against other calls of this. */
int32_t sn_gpu_atomic(struct sn_gpu *gpu, char *word, uint32_t code, uint64_t operand,
                      uint64_t compare, uint64_t *found);

#endif
