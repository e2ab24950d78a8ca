/*
 * What a GPU vendor's driver does for the library. Each vendor fills in one table, and gpu.h builds
 * the rest on it. All of this is safe from any thread.
 *
 * To add a vendor, fill in the table as cuda.c does, and list it in gpu.c. Detection then finds its
 * memory. To let callers name it, add a flag like SENNIT_OP_CUDA.
 */
#ifndef SN_MEMORY_GPU_DRIVER_H
#define SN_MEMORY_GPU_DRIVER_H

#include "base/list.h"
#include "memory/blocks.h"
#include "memory/location.h"
#include "memory/strided.h"

#include <pthread.h>

/* Copies in one stream run in order, and wait for nothing but each other. */
enum sn_gpu_stream {
    SN_GPU_INBOUND,
    SN_GPU_OUTBOUND,
    SN_GPU_STREAMS
};

struct sn_gpu_id {
    /* NULL for host memory. */
    const struct sn_gpu_driver *driver;
    int ordinal;
};

struct sn_gpu_allocation {
    struct sn_gpu_id gpu;
    uintptr_t start;
    uint64_t size;
};

/* There is one for each GPU in use in the process. Its driver extends it. */
struct sn_gpu {
    struct sn_gpu_id id;
    struct sn_gpu *next;
    uint64_t references;
    struct sn_location location;
    pthread_mutex_t atomics;
    /* Each struct sn_pending_copy that has bytes, and the lock that guards them. */
    struct sn_list pending;
    pthread_mutex_t pending_lock;
};

/* A place in a stream. */
struct sn_gpu_marker;

struct sn_gpu_driver {
    const char *name;
    /*
     * Returns 1 and describes the allocation around `address`, or 0 if there is none. Fails with
     * SENNIT_ERR_UNSUPPORTED if the program has not started the driver.
     */
    int32_t (*find)(const void *address, struct sn_gpu_allocation *found);
    /* The PCI address of a GPU or, with NULL, of the calling thread's current one, if it has any.
     */
    bool (*locate)(struct sn_gpu *gpu, char address[SN_PCI_ADDRESS_SIZE]);
    int32_t (*open)(int ordinal, struct sn_gpu **gpu);
    void (*close)(struct sn_gpu *gpu);

    /* Host memory that the GPU reaches while the CPU does something else. */
    int32_t (*pin)(struct sn_gpu *gpu, uint64_t size, char **memory);
    void (*unpin)(struct sn_gpu *gpu, char *memory);

    /* Starts copies between memory of any kinds. After a failure none of them is under way. */
    int32_t (*copy)(struct sn_gpu *gpu, enum sn_gpu_stream stream, const struct sn_block *blocks,
                    size_t count);
    /* The same for blocks of one size and count, between the GPU and the host. */
    int32_t (*copy_strided)(struct sn_gpu *gpu, enum sn_gpu_stream stream,
                            const struct sn_strided *to, const struct sn_strided *from);
    /* Waits for all that has been started in the stream. */
    int32_t (*drain)(struct sn_gpu *gpu, enum sn_gpu_stream stream);
    /* Moves a marker, which is made if it is NULL, to the stream's end; and waits for it. */
    int32_t (*mark)(struct sn_gpu *gpu, enum sn_gpu_stream stream, struct sn_gpu_marker **marker);
    int32_t (*await)(struct sn_gpu *gpu, struct sn_gpu_marker *marker);
    void (*free_marker)(struct sn_gpu *gpu, struct sn_gpu_marker *marker);

    /*
     * Makes zeroed GPU memory and a descriptor for it; and maps another process's for reading.
     * It lasts until every mapping and descriptor has gone, in whatever order.
     */
    int32_t (*share)(struct sn_gpu *gpu, uint64_t size, char **memory, int *fd);
    int32_t (*map)(struct sn_gpu *gpu, int fd, uint64_t size, char **memory);
    void (*unmap)(struct sn_gpu *gpu, char *memory, uint64_t size);

    /* A dma-buf of whole pages. */
    int32_t (*export_pages)(struct sn_gpu *gpu, uintptr_t start, uint64_t size, int *fd);
    /* Whether a kernel module would let an RDMA device register this memory by its address. */
    bool (*has_peer_memory)(const void *address);
};

extern const struct sn_gpu_driver sn_cuda_driver;

#endif
