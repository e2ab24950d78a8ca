#include "memory/segment.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int32_t map(struct sn_segment *segment, int fd, uint64_t size, bool writable)
{
    void *base = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0),
                      MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    if (base == MAP_FAILED)
        return sn_fail_errno("Cannot map shared memory");
    madvise(base, size, MADV_DONTFORK);
    *segment = (struct sn_segment){base, size};
    return SENNIT_OK;
}

uint64_t sn_segment_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/*
 * The kernel counts a memfd's pages only as they are touched, when all that it can do about a lack
 * of them is to kill. It counts an anonymous mapping at once, by the rule that malloc meets.
 */
static bool could_be_backed(uint64_t size)
{
    enum {
        SURELY = 16 * SN_MIB
    };
    if (size <= SURELY)
        return true;
    void *trial = mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, size) == 0;
}

int32_t sn_segment_create_unnamed(struct sn_segment *segment, uint64_t size)
{
    return map(segment, -1, size, true);
}

int32_t sn_segment_create(struct sn_segment *segment, const char *name, uint64_t size, int *fd)
{
    *fd = -1;
    /* Past the limit, ftruncate would raise SIGXFSZ. */
    if (size > sn_segment_limit())
        return SN_FAIL(SENNIT_ERR_NO_RESOURCE,
                       "Shared memory of %" PRIu64 " bytes is past `ulimit -f`: raise that.", size);
    if (!could_be_backed(size))
        return SN_FAIL(SENNIT_ERR_NO_MEMORY,
                       "%" PRIu64 " bytes are more memory than this process can have.", size);
    *fd = SN_FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    bool made = *fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
                fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    int32_t status =
        made ? map(segment, *fd, size, true) : sn_fail_errno("Cannot create shared memory");
    if (status < 0)
        sn_fd_close(fd);
    return status;
}

int32_t sn_segment_map(struct sn_segment *segment, int fd, uint64_t size, bool writable)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) < 0 ||
        (uint64_t)file.st_size < size)
        return SN_FAIL(SENNIT_ERR_PROTOCOL,
                       "The peer's shared memory is not sealed, or too small.");
    return map(segment, fd, size, writable);
}

int32_t sn_segment_bequeath(struct sn_segment *segment)
{
    if (madvise(segment->base, segment->size, MADV_DOFORK) < 0)
        return sn_fail_errno("Cannot let children inherit shared memory");
    return SENNIT_OK;
}

/* The seals allow a hole, since the size stays. Locked pages would not. */
void sn_segment_empty(struct sn_segment *segment, uint64_t size)
{
    munlock(segment->base, segment->size);
    sn_pages_discard(segment->base, segment->base + size);
}

void sn_pages_discard(const char *start, const char *end)
{
    uintptr_t page = (uintptr_t)getpagesize();
    uintptr_t first = sn_align_up((uintptr_t)start, page), last = (uintptr_t)end / page * page;
    if (first < last)
        madvise((void *)first, last - first, MADV_REMOVE);
}

void sn_segment_unmap(struct sn_segment *segment)
{
    if (segment->base)
        munmap(segment->base, segment->size);
    *segment = (struct sn_segment){0};
}
