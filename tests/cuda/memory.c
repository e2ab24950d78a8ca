/* Device memory has addresses in a range that is never mapped, and its bytes lie elsewhere. */
#include "standin.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define ARENA_SIZE (UINT64_C(1) << 40)

enum {
    ALIGNMENT = 256,
    GRANULARITY = 2 << 20,
    MOST_PINNED = 256,
    /* The values of CUpointer_attribute and CUmemorytype. */
    OWNING_CONTEXT = 1,
    MEMORY_TYPE = 2,
    IS_MANAGED = 8,
    DEVICE_ORDINAL = 9,
    RANGE_START = 11,
    RANGE_SIZE = 12,
    TYPE_HOST = 1,
    TYPE_DEVICE = 2,
    /* CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE, and the two descriptor types. */
    ALLOCATION_PINNED = 1,
    LOCATION_DEVICE = 1,
    POSIX_DESCRIPTOR = 1,
    DMA_BUF = 1
};

struct range {
    address start;
    size_t size;
    /* NULL once it is freed, and while it is only reserved. */
    char *bytes;
    /* What malloc gave; NULL for a mapping. */
    void *block;
    bool reserved, managed;
    int device;
    unsigned rights[DEVICES];
};

/* What a CUmemGenericAllocationHandle stands for. */
struct physical {
    int fd, device;
    size_t size;
    bool exportable;
};

struct properties {
    unsigned type, handle_types, location_type;
    int location;
    void *windows_only;
    unsigned char flags[8];
};

struct access {
    unsigned location_type;
    int location;
    unsigned rights;
};

static address arena, next_address;
/* No address is used twice, so these are in order. */
static struct range *ranges;
static size_t range_count, range_capacity;
static struct {
    char *bytes;
    size_t size;
} pinned[MOST_PINNED];

static address align_up(address value, size_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}

static struct range *add_range(size_t size, size_t alignment)
{
    if (!arena) {
        void *made =
            mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (made == MAP_FAILED)
            return NULL;
        next_address = arena = (uintptr_t)made;
    }
    if (range_count == range_capacity) {
        struct range *grown = realloc(ranges, (2 * range_capacity + 1024) * sizeof *grown);
        if (!grown)
            return NULL;
        ranges = grown;
        range_capacity = 2 * range_capacity + 1024;
    }
    address start = align_up(next_address, alignment);
    if (size > ARENA_SIZE || start + size > arena + ARENA_SIZE)
        return NULL;
    next_address = start + size;
    ranges[range_count] = (struct range){.start = start, .size = size};
    return &ranges[range_count++];
}

static struct range *range_at(address at)
{
    size_t low = 0, high = range_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(ranges[middle].start <= at ? &low : &high) = middle;
    }
    return range_count > 0 && at - ranges[low].start < ranges[low].size ? &ranges[low] : NULL;
}

static int pinned_at(address at)
{
    for (int i = 0; i < MOST_PINNED; i++) {
        if (at - (uintptr_t)pinned[i].bytes < pinned[i].size)
            return i;
    }
    return -1;
}

result resolve(address start, size_t size, unsigned right, struct place *place)
{
    if (!arena || start - arena >= ARENA_SIZE) {
        int index = pinned_at(start);
        *place = (struct place){.bytes = (char *)(uintptr_t)start};
        return index < 0 || size == 0 || pinned_at(start + size - 1) == index ? SUCCESS
                                                                              : INVALID_VALUE;
    }
    const struct range *range = range_at(start);
    if (!range || !range->bytes || size > range->start + range->size - start ||
        !(range->rights[current_device()] & right))
        return INVALID_VALUE;
    *place = (struct place){.bytes = range->bytes + (start - range->start),
                            .on_device = true,
                            .foreign = range->block && range->device != current_device()};
    return SUCCESS;
}

/* What it does not know gets zeros, and no error. */
EXPORT result cuPointerGetAttributes(unsigned count, const unsigned *attributes, void **values,
                                     address at)
{
    ENTER(STARTED);
    const struct range *found = range_at(at), none = {0};
    const struct range *range = found && found->bytes ? found : &none;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == MEMORY_TYPE)
            *(unsigned *)values[i] = range->bytes         ? TYPE_DEVICE
                                     : pinned_at(at) >= 0 ? TYPE_HOST
                                                          : 0;
        else if (attributes[i] == OWNING_CONTEXT)
            *(void **)values[i] = range->block ? context_of(range->device) : NULL;
        else if (attributes[i] == IS_MANAGED)
            *(unsigned *)values[i] = range->managed;
        else if (attributes[i] == DEVICE_ORDINAL)
            *(int *)values[i] = range->device;
        else if (attributes[i] == RANGE_START)
            *(address *)values[i] = range->start;
        else if (attributes[i] == RANGE_SIZE)
            *(size_t *)values[i] = range->size;
        else
            return INVALID_VALUE;
    }
    return SUCCESS;
}

/* ---- Ordinary and pinned memory ---- */

EXPORT result cuMemAlloc_v2(address *start, size_t size)
{
    ENTER(CONTEXT);
    if (size == 0)
        return INVALID_VALUE;
    /* An RDMA device needs the bytes to lie in their page as their address does. */
    size_t slack = has_dmabuf() ? (size_t)getpagesize() : 1;
    char *block = malloc(size + slack - 1);
    struct range *range = block ? add_range(size, ALIGNMENT) : NULL;
    if (!range) {
        free(block);
        return OUT_OF_MEMORY;
    }
    range->block = block;
    range->bytes = memset(block + (range->start - (uintptr_t)block) % slack, JUNK, size);
    range->device = current_device();
    for (int i = 0; i < DEVICES; i++)
        range->rights[i] = READ | WRITE;
    *start = range->start;
    return SUCCESS;
}

EXPORT result cuMemAllocManaged(address *start, size_t size, unsigned flags)
{
    result outcome = flags == 1 || flags == 2 ? cuMemAlloc_v2(start, size) : INVALID_VALUE;
    ENTER(CONTEXT);
    if (outcome == SUCCESS)
        range_at(*start)->managed = true;
    return outcome;
}

/* What nvidia-peermem does for a registration: finds the pages behind a device's address. */
EXPORT result standin_find_pages(address at, char **bytes)
{
    ENTER(STARTED);
    const struct range *range = range_at(at);
    if (range && range->managed)
        undefined("managed memory was registered with a device");
    *bytes = range && range->block ? range->bytes + (at - range->start) : NULL;
    return SUCCESS;
}

EXPORT result cuMemFree_v2(address start)
{
    ENTER(CONTEXT);
    struct range *range = range_at(start);
    if (!range || range->start != start || !range->block)
        return INVALID_VALUE;
    require_idle(range->bytes, range->size);
    free(range->block);
    range->block = range->bytes = NULL;
    return SUCCESS;
}

EXPORT result cuMemHostAlloc(void **made, size_t size, unsigned flags)
{
    ENTER(NO_CAPTURE);
    if (flags > 7 || size == 0)
        return INVALID_VALUE;
    for (size_t i = 0; i < MOST_PINNED; i++) {
        if (pinned[i].bytes)
            continue;
        if (posix_memalign(made, (size_t)getpagesize(), size) != 0)
            break;
        pinned[i].bytes = *made;
        pinned[i].size = size;
        counts[PINNED_BYTES] += size;
        return SUCCESS;
    }
    return OUT_OF_MEMORY;
}

EXPORT result cuMemFreeHost(void *bytes)
{
    ENTER(CONTEXT);
    int index = pinned_at((uintptr_t)bytes);
    if (index < 0 || pinned[index].bytes != bytes)
        return INVALID_VALUE;
    require_idle(bytes, pinned[index].size);
    counts[PINNED_BYTES] -= pinned[index].size;
    memset(&pinned[index], 0, sizeof pinned[index]);
    free(bytes);
    return SUCCESS;
}

/* ---- Memory that processes share. It is a memfd, with one more byte for each device before. ----
 */

static result make_handle(address *handle, struct physical draft)
{
    struct physical *physical = draft.fd >= 0 ? malloc(sizeof *physical) : NULL;
    if (!physical) {
        if (draft.fd >= 0)
            close(draft.fd);
        return OUT_OF_MEMORY;
    }
    *physical = draft;
    *handle = (uintptr_t)physical;
    counts[SHARED_OBJECTS]++;
    return SUCCESS;
}

static struct physical *physical_of(address handle)
{
    return (struct physical *)(uintptr_t)handle;
}

EXPORT result cuMemCreate(address *handle, size_t size, const struct properties *properties,
                          unsigned long long flags)
{
    static const unsigned char zeros[sizeof properties->flags], junk = JUNK;
    ENTER(STARTED);
    if (flags != 0 || size == 0 || size % GRANULARITY != 0 ||
        properties->type != ALLOCATION_PINNED || properties->handle_types > POSIX_DESCRIPTOR ||
        properties->location_type != LOCATION_DEVICE || properties->location >= DEVICES ||
        properties->windows_only || memcmp(properties->flags, zeros, sizeof zeros) != 0)
        return INVALID_VALUE;
    int fd = memfd_create("cuda-standin", MFD_CLOEXEC);
    if (fd >= 0 && (ftruncate(fd, (off_t)size + properties->location) < 0 ||
                    pwrite(fd, &junk, 1, (off_t)size - 1) < 0))
        undefined("a memfd cannot grow");
    return make_handle(handle, (struct physical){fd, properties->location, size,
                                                 properties->handle_types == POSIX_DESCRIPTOR});
}

EXPORT result cuMemExportToShareableHandle(void *fd, address handle, unsigned type,
                                           unsigned long long flags)
{
    ENTER(STARTED);
    const struct physical *physical = physical_of(handle);
    unsigned char last = 0;
    if (type != POSIX_DESCRIPTOR || flags != 0 || !physical->exportable)
        return INVALID_VALUE;
    if (pread(physical->fd, &last, 1, (off_t)physical->size - 1) == 1 && last == JUNK)
        undefined("memory was shared with what it had held before");
    *(int *)fd = dup(physical->fd);
    return *(int *)fd >= 0 ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT result cuMemImportFromShareableHandle(address *handle, void *descriptor, unsigned type)
{
    ENTER(STARTED);
    int fd = (int)(intptr_t)descriptor;
    struct stat file;
    if (type != POSIX_DESCRIPTOR || fstat(fd, &file) < 0 || file.st_size < GRANULARITY ||
        file.st_size % GRANULARITY >= DEVICES)
        return INVALID_VALUE;
    int device = (int)(file.st_size % GRANULARITY);
    return make_handle(handle,
                       (struct physical){dup(fd), device, (size_t)(file.st_size - device), false});
}

EXPORT result cuMemRelease(address handle)
{
    ENTER(STARTED);
    close(physical_of(handle)->fd);
    free(physical_of(handle));
    counts[SHARED_OBJECTS]--;
    return SUCCESS;
}

EXPORT result cuMemAddressReserve(address *start, size_t size, size_t alignment, address hint,
                                  unsigned long long flags)
{
    ENTER(STARTED);
    if (size == 0 || size % GRANULARITY != 0 || alignment > GRANULARITY || hint != 0 || flags != 0)
        return INVALID_VALUE;
    struct range *range = add_range(size, GRANULARITY);
    if (!range)
        return OUT_OF_MEMORY;
    range->reserved = true;
    *start = range->start;
    counts[SHARED_OBJECTS]++;
    return SUCCESS;
}

static struct range *reservation(address start, size_t size, bool mapped)
{
    struct range *range = range_at(start);
    return range && range->reserved && range->start == start && range->size == size &&
                   mapped == (range->bytes != NULL)
               ? range
               : NULL;
}

EXPORT result cuMemAddressFree(address start, size_t size)
{
    ENTER(STARTED);
    struct range *range = reservation(start, size, false);
    if (!range)
        return INVALID_VALUE;
    range->reserved = false;
    counts[SHARED_OBJECTS]--;
    return SUCCESS;
}

EXPORT result cuMemMap(address start, size_t size, size_t offset, address handle,
                       unsigned long long flags)
{
    ENTER(STARTED);
    const struct physical *physical = physical_of(handle);
    struct range *range = reservation(start, size, false);
    if (!range || offset != 0 || flags != 0 || size > physical->size)
        return INVALID_VALUE;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, physical->fd, 0);
    if (bytes == MAP_FAILED)
        return OUT_OF_MEMORY;
    range->bytes = bytes;
    range->device = physical->device;
    memset(range->rights, 0, sizeof range->rights);
    return SUCCESS;
}

EXPORT result cuMemSetAccess(address start, size_t size, const struct access *access, size_t count)
{
    ENTER(STARTED);
    struct range *range = reservation(start, size, true);
    for (size_t i = 0; range && i < count; i++) {
        if (access[i].location_type != LOCATION_DEVICE || access[i].location >= DEVICES ||
            access[i].rights == WRITE || access[i].rights > (READ | WRITE))
            return INVALID_VALUE;
        range->rights[access[i].location] = access[i].rights;
    }
    return range ? SUCCESS : INVALID_VALUE;
}

EXPORT result cuMemUnmap(address start, size_t size)
{
    ENTER(STARTED);
    struct range *range = reservation(start, size, true);
    if (!range)
        return INVALID_VALUE;
    require_idle(range->bytes, size);
    munmap(range->bytes, size);
    range->bytes = NULL;
    return SUCCESS;
}

/* Its dma-buf is a file that holds the pointer to the first page's bytes. See dmabuf.c. */
EXPORT result cuMemGetHandleForAddressRange(void *fd, address start, size_t size, unsigned type,
                                            unsigned long long flags)
{
    ENTER(CONTEXT);
    size_t page = (size_t)getpagesize();
    if (!has_dmabuf())
        return NOT_SUPPORTED;
    const struct range *range = NULL;
    for (address at = start + size - page; at < start + size; at += ALIGNMENT) {
        const struct range *found = range_at(at);
        if (found && found->block && found->start < start + page && !range)
            range = found;
    }
    if (type != DMA_BUF || flags != 0 || start % page != 0 || size % page != 0 || !range ||
        range->managed)
        return INVALID_VALUE;
    uintptr_t bytes = (uintptr_t)range->bytes + (start - range->start);
    *(int *)fd = memfd_create("cuda-standin-dmabuf", 0);
    return write(*(int *)fd, &bytes, sizeof bytes) == sizeof bytes ? SUCCESS : OUT_OF_MEMORY;
}
