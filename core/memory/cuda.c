/*
 * NVIDIA's driver. Whoever has CUDA memory has loaded and started it, so the library does neither:
 * a program that uses no GPU never gets its threads. Work is done in each device's primary
 * context, and the calling thread's own context is put back.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/symbols.h"
#include "memory/cuda_api.h"
#include "memory/gpu_driver.h"

#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define FILE_NAME "libcuda.so.1"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are the parts of a declaration. */
#define POINTER(name, parameters) unsigned(*name) parameters;
#define SYMBOL(name, parameters) {#name, &cu.name},

static struct {
    SN_CU_FUNCTIONS(POINTER)
    SN_CU_OPTIONAL_FUNCTIONS(POINTER)
} cu;

struct cuda {
    struct sn_gpu gpu;
    int device;
    sn_cu_context context;
    sn_cu_stream streams[SN_GPU_STREAMS];
};

/* ---- Finding the driver ---- */

static int count_loads(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = info->dlpi_adds;
    return 1;
}

/* Looking costs system calls, so it is repeated only after the process has loaded something. */
static void *loaded_library(void)
{
    static _Atomic uint64_t absent_at;
    uint64_t loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    void *library = loads == absent_at ? NULL : dlopen(FILE_NAME, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        absent_at = loads;
    return library;
}

static int32_t load(void)
{
    static _Atomic bool loaded;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (loaded)
        return SENNIT_OK;
    void *library = loaded_library();
    if (!library)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "This process has not loaded the CUDA driver, " FILE_NAME
                       ", so it has no CUDA memory.");
    const struct sn_symbol needed[] = {SN_CU_FUNCTIONS(SYMBOL)};
    const struct sn_symbol optional[] = {SN_CU_OPTIONAL_FUNCTIONS(SYMBOL)};
    const char *missing = NULL;
    pthread_mutex_lock(&lock);
    if (!loaded) {
        sn_symbols_look_up(library, optional, SN_COUNT(optional));
        missing = sn_symbols_look_up(library, needed, SN_COUNT(needed));
        loaded = !missing;
    }
    pthread_mutex_unlock(&lock);
    return missing ? SN_FAIL(SENNIT_ERR_SYSTEM,
                             FILE_NAME " lacks %s: install a driver for CUDA 11 or later.", missing)
                   : SENNIT_OK;
}

/* ---- Calling it ---- */

static int32_t check(unsigned result, const char *what)
{
    const char *text = NULL;
    if (result == SN_CU_SUCCESS)
        return SENNIT_OK;
    cu.cuGetErrorString(result, &text);
    return SN_FAIL(result == SN_CU_ERROR_OUT_OF_MEMORY ? SENNIT_ERR_NO_MEMORY : SENNIT_ERR_SYSTEM,
                   "CUDA cannot %s: %s (error %u).", what, text ? text : "unknown", result);
}

static struct cuda *cuda_of(struct sn_gpu *gpu)
{
    return SN_CONTAINER(gpu, struct cuda, gpu);
}

/* The thread's own mode, between enter and leave. */
static _Thread_local unsigned capture_mode;

/* In any other mode, a graph that some thread is capturing makes waits fail, and is spoilt. */
static int32_t enter(struct sn_gpu *gpu)
{
    unsigned result = cu.cuCtxPushCurrent_v2(cuda_of(gpu)->context);
    capture_mode = SN_CU_STREAM_CAPTURE_MODE_RELAXED;
    if (result == SN_CU_SUCCESS)
        cu.cuThreadExchangeStreamCaptureMode(&capture_mode);
    return check(result, "enter the device's context");
}

static int32_t leave(unsigned result, const char *what)
{
    sn_cu_context left;
    cu.cuThreadExchangeStreamCaptureMode(&capture_mode);
    cu.cuCtxPopCurrent_v2(&left);
    return check(result, what);
}

/* Evaluates `call`, which gives a CUresult, in the GPU's context, and gives a status. */
#define IN_CONTEXT(gpu, call, what) (enter(gpu) < 0 ? SENNIT_ERR_SYSTEM : leave(call, what))

static int32_t find(const void *address, struct sn_gpu_allocation *found)
{
    int32_t status = load();
    if (status < 0)
        return status;
    unsigned type = 0;
    int ordinal = 0;
    sn_cu_address start = 0;
    size_t size = 0;
    unsigned names[] = {SN_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, SN_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        SN_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        SN_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &ordinal, &start, &size};
    unsigned result = cu.cuPointerGetAttributes(SN_COUNT(names), names, values, (uintptr_t)address);
    if (result == SN_CU_ERROR_NOT_INITIALIZED || result == SN_CU_ERROR_STUB_LIBRARY ||
        result == SN_CU_ERROR_NO_DEVICE)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "This process has not started the CUDA driver, so it has no CUDA memory.");
    if (result != SN_CU_SUCCESS || type != SN_CU_MEMORYTYPE_DEVICE)
        return check(result, "say where a buffer lies");
    *found = (struct sn_gpu_allocation){{&sn_cuda_driver, ordinal}, start, size};
    return 1;
}

static bool locate(struct sn_gpu *gpu, char address[SN_PCI_ADDRESS_SIZE])
{
    int device = gpu ? cuda_of(gpu)->device : 0;
    return (gpu || (load() == SENNIT_OK && cu.cuCtxGetDevice(&device) == SN_CU_SUCCESS)) &&
           cu.cuDeviceGetPCIBusId(address, SN_PCI_ADDRESS_SIZE, device) == SN_CU_SUCCESS;
}

static unsigned create_streams(struct cuda *cuda)
{
    unsigned result = SN_CU_SUCCESS;
    for (size_t i = 0; i < SN_GPU_STREAMS && result == SN_CU_SUCCESS; i++)
        result = cu.cuStreamCreate(&cuda->streams[i], SN_CU_STREAM_NON_BLOCKING);
    return result;
}

static void close_gpu(struct sn_gpu *gpu)
{
    struct cuda *cuda = cuda_of(gpu);
    for (size_t i = 0; i < SN_GPU_STREAMS && cuda->streams[i]; i++)
        IN_CONTEXT(gpu, cu.cuStreamDestroy_v2(cuda->streams[i]), "destroy a stream");
    if (cuda->context)
        cu.cuDevicePrimaryCtxRelease_v2(cuda->device);
    free(cuda);
}

static int32_t open_gpu(int ordinal, struct sn_gpu **gpu)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return sn_fail_memory();
    unsigned result = cu.cuDeviceGet(&cuda->device, ordinal);
    if (result == SN_CU_SUCCESS)
        result = cu.cuDevicePrimaryCtxRetain(&cuda->context, cuda->device);
    int32_t status = check(result, "open the device");
    if (status >= 0)
        status = IN_CONTEXT(&cuda->gpu, create_streams(cuda), "create a stream");
    if (status < 0)
        close_gpu(&cuda->gpu);
    else
        *gpu = &cuda->gpu;
    return status;
}

/* ---- Copies ---- */

static int32_t pin(struct sn_gpu *gpu, uint64_t size, char **memory)
{
    return IN_CONTEXT(gpu, cu.cuMemHostAlloc((void **)memory, size, 0), "pin memory for staging");
}

static void unpin(struct sn_gpu *gpu, char *memory)
{
    IN_CONTEXT(gpu, cu.cuMemFreeHost(memory), "free pinned memory");
}

static unsigned start_copies(sn_cu_stream stream, const struct sn_block *blocks, size_t count)
{
    unsigned result = SN_CU_SUCCESS;
    for (size_t i = 0; i < count && result == SN_CU_SUCCESS; i++)
        result = cu.cuMemcpyAsync((uintptr_t)blocks[i].to, (uintptr_t)blocks[i].from,
                                  blocks[i].size, stream);
    if (result != SN_CU_SUCCESS)
        cu.cuStreamSynchronize(stream);
    return result;
}

static int32_t copy(struct sn_gpu *gpu, enum sn_gpu_stream stream, const struct sn_block *blocks,
                    size_t count)
{
    return IN_CONTEXT(gpu, start_copies(cuda_of(gpu)->streams[stream], blocks, count),
                      "start a copy");
}

/* A pitch is at least the width, and CU_DEVICE_ATTRIBUTE_MAX_PITCH is an int. */
static bool has_pitch(const struct sn_strided *layout)
{
    return layout->stride >= (int64_t)layout->block && layout->stride < INT32_MAX;
}

static struct sn_cu_side side_of(const struct sn_strided *layout)
{
    return (struct sn_cu_side){.memory_type = SN_CU_MEMORYTYPE_UNIFIED,
                               .device = (uintptr_t)layout->first,
                               .pitch = (size_t)layout->stride};
}

static unsigned start_strided(sn_cu_stream stream, const struct sn_strided *to,
                              const struct sn_strided *from)
{
    const struct sn_cu_copy_2d whole = {side_of(from), side_of(to), to->block, to->count};
    if (to->count > 1 && has_pitch(to) && has_pitch(from) &&
        cu.cuMemcpy2DAsync_v2(&whole, stream) == SN_CU_SUCCESS)
        return SN_CU_SUCCESS;
    unsigned result = SN_CU_SUCCESS;
    for (uint64_t i = 0; i < to->count && result == SN_CU_SUCCESS; i++) {
        struct sn_block block = {sn_strided_block(to, i), sn_strided_block(from, i), to->block};
        result = start_copies(stream, &block, 1);
    }
    return result;
}

static int32_t copy_strided(struct sn_gpu *gpu, enum sn_gpu_stream stream,
                            const struct sn_strided *to, const struct sn_strided *from)
{
    return IN_CONTEXT(gpu, start_strided(cuda_of(gpu)->streams[stream], to, from), "start a copy");
}

static int32_t drain(struct sn_gpu *gpu, enum sn_gpu_stream stream)
{
    return IN_CONTEXT(gpu, cu.cuStreamSynchronize(cuda_of(gpu)->streams[stream]), "finish a copy");
}

static unsigned record(sn_cu_stream stream, struct sn_gpu_marker **marker)
{
    sn_cu_event event = (sn_cu_event)*marker;
    unsigned result = event ? SN_CU_SUCCESS : cu.cuEventCreate(&event, SN_CU_EVENT_DISABLE_TIMING);
    if (result != SN_CU_SUCCESS)
        return result;
    *marker = (struct sn_gpu_marker *)event;
    return cu.cuEventRecord(event, stream);
}

static int32_t mark(struct sn_gpu *gpu, enum sn_gpu_stream stream, struct sn_gpu_marker **marker)
{
    return IN_CONTEXT(gpu, record(cuda_of(gpu)->streams[stream], marker), "record an event");
}

static int32_t await(struct sn_gpu *gpu, struct sn_gpu_marker *marker)
{
    return IN_CONTEXT(gpu, cu.cuEventSynchronize((sn_cu_event)marker), "finish a copy");
}

static void free_marker(struct sn_gpu *gpu, struct sn_gpu_marker *marker)
{
    IN_CONTEXT(gpu, cu.cuEventDestroy_v2((sn_cu_event)marker), "destroy an event");
}

/* ---- Sharing. The older cuIpc calls would forbid freeing memory that a peer still maps. ---- */

static unsigned unmap_range(sn_cu_address address, uint64_t size)
{
    cu.cuMemUnmap(address, size);
    return cu.cuMemAddressFree(address, size);
}

static unsigned map_range(const struct cuda *cuda, sn_cu_memory handle, uint64_t size,
                          unsigned rights, char **memory)
{
    const struct sn_cu_access access = {SN_CU_MEM_LOCATION_TYPE_DEVICE, cuda->device, rights};
    sn_cu_address address;
    unsigned result = cu.cuMemAddressReserve(&address, size, 0, 0, 0);
    if (result != SN_CU_SUCCESS)
        return result;
    if ((result = cu.cuMemMap(address, size, 0, handle, 0)) != SN_CU_SUCCESS)
        cu.cuMemAddressFree(address, size);
    else if ((result = cu.cuMemSetAccess(address, size, &access, 1)) != SN_CU_SUCCESS)
        unmap_range(address, size);
    else
        *memory = (char *)(uintptr_t)address;
    return result;
}

/* With the descriptors' lock held since before the driver made it. */
static unsigned keep_descriptor(unsigned result, int made, int *fd)
{
    if (result == SN_CU_SUCCESS)
        fcntl(made, F_SETFD, FD_CLOEXEC);
    *fd = sn_fd_record_and_unlock(result == SN_CU_SUCCESS ? made : -1);
    return result == SN_CU_SUCCESS && *fd < 0 ? SN_CU_ERROR_OUT_OF_MEMORY : result;
}

/* New memory may hold what this process last had there, which is not the peer's to see. */
static unsigned clear_and_export(const struct cuda *cuda, sn_cu_memory handle, char *memory,
                                 uint64_t size, int *fd)
{
    sn_cu_stream stream = cuda->streams[SN_GPU_OUTBOUND];
    int made = -1;
    unsigned result = cu.cuMemsetD8Async((uintptr_t)memory, 0, size, stream);
    if (result != SN_CU_SUCCESS || (result = cu.cuStreamSynchronize(stream)) != SN_CU_SUCCESS)
        return result;
    sn_fd_lock();
    result = cu.cuMemExportToShareableHandle(&made, handle,
                                             SN_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    return keep_descriptor(result, made, fd);
}

static unsigned create_shared(const struct cuda *cuda, uint64_t size, char **memory, int *fd)
{
    const struct sn_cu_properties properties = {.type = SN_CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .handle_types =
                                                    SN_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                                .location_type = SN_CU_MEM_LOCATION_TYPE_DEVICE,
                                                .location = cuda->device};
    sn_cu_memory handle;
    char *mapped = NULL;
    unsigned result = cu.cuMemCreate(&handle, size, &properties, 0);
    if (result != SN_CU_SUCCESS)
        return result;
    result = map_range(cuda, handle, size, SN_CU_MEM_ACCESS_FLAGS_PROT_READWRITE, &mapped);
    if (mapped && (result = clear_and_export(cuda, handle, mapped, size, fd)) != SN_CU_SUCCESS)
        unmap_range((uintptr_t)mapped, size);
    else
        *memory = mapped;
    cu.cuMemRelease(handle);
    return result;
}

static unsigned import_shared(const struct cuda *cuda, int fd, uint64_t size, char **memory)
{
    sn_cu_memory handle;
    unsigned result = cu.cuMemImportFromShareableHandle(
        &handle, (void *)(intptr_t)fd, SN_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result != SN_CU_SUCCESS)
        return result;
    result = map_range(cuda, handle, size, SN_CU_MEM_ACCESS_FLAGS_PROT_READ, memory);
    cu.cuMemRelease(handle);
    return result;
}

static int32_t share(struct sn_gpu *gpu, uint64_t size, char **memory, int *fd)
{
    return IN_CONTEXT(gpu, create_shared(cuda_of(gpu), size, memory, fd), "make memory to share");
}

static int32_t map(struct sn_gpu *gpu, int fd, uint64_t size, char **memory)
{
    return IN_CONTEXT(gpu, import_shared(cuda_of(gpu), fd, size, memory), "map a peer's memory");
}

static void unmap(struct sn_gpu *gpu, char *memory, uint64_t size)
{
    IN_CONTEXT(gpu, unmap_range((uintptr_t)memory, size), "unmap shared memory");
}

static unsigned export_range(uintptr_t start, uint64_t size, int *fd)
{
    int made = -1;
    sn_fd_lock();
    unsigned result = cu.cuMemGetHandleForAddressRange(&made, start, size,
                                                       SN_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    return keep_descriptor(result, made, fd);
}

static int32_t export_pages(struct sn_gpu *gpu, uintptr_t start, uint64_t size, int *fd)
{
    int supported = 0;
    if (cu.cuMemGetHandleForAddressRange)
        cu.cuDeviceGetAttribute(&supported, SN_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                                cuda_of(gpu)->device);
    if (!supported)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "The GPU or its driver has no dma-buf.");
    return IN_CONTEXT(gpu, export_range(start, size, fd), "make a dma-buf");
}

/*
 * nvidia-peermem, or the nv_peer_mem that it replaced. Managed memory moves between host and GPU,
 * so a device that had registered its pages could see stale ones.
 */
static bool has_peer_memory(const void *address)
{
    unsigned name = SN_CU_POINTER_ATTRIBUTE_IS_MANAGED, managed = 0;
    void *value = &managed;
    return (access("/sys/module/nvidia_peermem/version", F_OK) == 0 ||
            access("/sys/kernel/mm/memory_peers/nv_mem/version", F_OK) == 0) &&
           cu.cuPointerGetAttributes(1, &name, &value, (uintptr_t)address) == SN_CU_SUCCESS &&
           !managed;
}

const struct sn_gpu_driver sn_cuda_driver = {.name = "CUDA",
                                             .find = find,
                                             .locate = locate,
                                             .open = open_gpu,
                                             .close = close_gpu,
                                             .pin = pin,
                                             .unpin = unpin,
                                             .copy = copy,
                                             .copy_strided = copy_strided,
                                             .drain = drain,
                                             .mark = mark,
                                             .await = await,
                                             .free_marker = free_marker,
                                             .share = share,
                                             .map = map,
                                             .unmap = unmap,
                                             .export_pages = export_pages,
                                             .has_peer_memory = has_peer_memory};
