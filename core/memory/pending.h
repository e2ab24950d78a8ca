/*
 * A copy to a GPU that waits for more bytes. Starting one costs microseconds whatever its size, so
 * short frames are collected first, in pinned memory that mirrors a stretch of the GPU's. They may
 * come in any order.
 *
 * One worker fills it. The GPU lists it meanwhile, since any thread may release the region that it
 * is bound for, and must then see it done.
 */
#ifndef SN_MEMORY_PENDING_H
#define SN_MEMORY_PENDING_H

#include "memory/gpu_driver.h"

enum {
    SN_PENDING_PARTS = 64
};

struct sn_pending_part {
    uint32_t start, end;
};

struct sn_pending_copy {
    char *to, *from;
    /* The rest is guarded by the GPU's pending_lock. */
    struct sn_list member;
    int32_t status;
    uint32_t count;
    struct sn_pending_part parts[SN_PENDING_PARTS];
};

/* These bytes of `from` are now to be copied. */
void sn_pending_add(struct sn_gpu *gpu, struct sn_pending_copy *copy, struct sn_pending_part part);

/* Starts what it has, in the inbound stream. Returns its first failure since the last call. */
int32_t sn_pending_start(struct sn_gpu *gpu, struct sn_pending_copy *copy);

void sn_pending_start_all(struct sn_gpu *gpu);

#endif
