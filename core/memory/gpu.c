#include "memory/gpu.h"

#include "base/error.h"
#include "memory/atomic.h"
#include "memory/pending.h"

static const struct sn_gpu_driver *const drivers[] = {&sn_cuda_driver};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sn_gpu *in_use;

static int32_t ask_all(const void *data, struct sn_gpu_allocation *found)
{
    for (size_t i = 0; i < SN_COUNT(drivers); i++) {
        int32_t status = drivers[i]->find(data, found);
        if (status != 0 && status != SENNIT_ERR_UNSUPPORTED)
            return status;
    }
    return 0;
}

/* An allocation may be a range of addresses of which only a part has memory. */
static bool has_all(const struct sn_gpu_allocation *allocation, const char *data, uint64_t size)
{
    struct sn_gpu_allocation last;
    return sn_fits((uintptr_t)data - allocation->start, size, allocation->size) &&
           allocation->gpu.driver->find(data + size - 1, &last) == 1 &&
           sn_gpu_same(last.gpu, allocation->gpu);
}

int32_t sn_gpu_find(const struct sn_gpu_driver *named, const void *data, uint64_t size,
                    struct sn_gpu_allocation *found)
{
    *found = (struct sn_gpu_allocation){0};
    int32_t status = named ? named->find(data, found) : ask_all(data, found);
    if (status == 0 && named)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "The memory at %p is not on a %s device: leave the flag out, or have the "
                       "library detect its kind.",
                       data, named->name);
    if (status <= 0)
        return status;
    if (!has_all(found, data, size))
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "%" PRIu64 " bytes at %p pass the end of their %s allocation.", size, data,
                       found->gpu.driver->name);
    return SENNIT_OK;
}

static bool locate(const struct sn_gpu_driver *driver, struct sn_gpu *gpu,
                   struct sn_location *location)
{
    char address[SN_PCI_ADDRESS_SIZE];
    return driver->locate(gpu, address) && sn_locate_by_address(location, address);
}

bool sn_gpu_locate_current(struct sn_location *location)
{
    for (size_t i = 0; i < SN_COUNT(drivers); i++) {
        if (locate(drivers[i], NULL, location))
            return true;
    }
    return false;
}

int32_t sn_gpu_open(struct sn_gpu_id id, struct sn_gpu **result)
{
    int32_t status = SENNIT_OK;
    pthread_mutex_lock(&lock);
    struct sn_gpu *gpu = in_use;
    while (gpu && !sn_gpu_same(gpu->id, id))
        gpu = gpu->next;
    if (!gpu && (status = id.driver->open(id.ordinal, &gpu)) >= 0) {
        *gpu = (struct sn_gpu){.id = id,
                               .next = in_use,
                               .atomics = PTHREAD_MUTEX_INITIALIZER,
                               .pending_lock = PTHREAD_MUTEX_INITIALIZER};
        sn_list_init(&gpu->pending);
        locate(id.driver, gpu, &gpu->location);
        in_use = gpu;
    }
    if (status >= 0) {
        gpu->references++;
        *result = gpu;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void sn_gpu_close(struct sn_gpu *gpu)
{
    if (!gpu)
        return;
    sn_pending_start_all(gpu);
    for (enum sn_gpu_stream stream = 0; stream < SN_GPU_STREAMS; stream++)
        gpu->id.driver->drain(gpu, stream);
    pthread_mutex_lock(&lock);
    if (--gpu->references == 0) {
        struct sn_gpu **at = &in_use;
        while (*at != gpu)
            at = &(*at)->next;
        *at = gpu->next;
        gpu->id.driver->close(gpu);
    }
    pthread_mutex_unlock(&lock);
}

int32_t sn_gpu_copy(struct sn_gpu *gpu, enum sn_gpu_stream stream, const struct sn_block *blocks,
                    size_t count)
{
    int32_t status = gpu->id.driver->copy(gpu, stream, blocks, count);
    return status < 0 ? status : gpu->id.driver->drain(gpu, stream);
}

int32_t sn_gpu_atomic(struct sn_gpu *gpu, char *word, uint32_t code, uint64_t operand,
                      uint64_t compare, uint64_t *found)
{
    _Alignas(uint64_t) char copy[sizeof(uint64_t)] = {0};
    const struct sn_block load = {copy, word, sn_atomic_width(code)};
    const struct sn_block store = {word, copy, load.size};
    pthread_mutex_lock(&gpu->atomics);
    int32_t status = sn_gpu_copy(gpu, SN_GPU_INBOUND, &load, 1);
    if (status >= 0) {
        *found = sn_atomic_apply(copy, code, operand, compare);
        /* One that only looks must not undo a kernel's store. */
        if (sn_load64(copy) != *found)
            status = sn_gpu_copy(gpu, SN_GPU_INBOUND, &store, 1);
    }
    pthread_mutex_unlock(&gpu->atomics);
    return status;
}
