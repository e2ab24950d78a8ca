/*
 * Preloaded, this gives Soft-RoCE the dma-buf and the nvidia-peermem that it lacks, for the
 * stand-in's memory alone: the bytes behind a device address are registered as ordinary ones. The
 * library finds its verbs with dlsym, so that is what is replaced.
 */
#include "standin.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static void *(*register_memory)(void *domain, void *bytes, size_t size, uint64_t base,
                                unsigned access);

static void *register_dmabuf(void *domain, uint64_t offset, size_t size, uint64_t base, int fd,
                             int access)
{
    char *pages;
    if (pread(fd, &pages, sizeof pages, 0) != sizeof pages ||
        (offset - base) % (uint64_t)getpagesize() != 0) {
        errno = EINVAL;
        return NULL;
    }
    return register_memory(domain, pages + offset, size, base, (unsigned)access);
}

static void *look_up(void *handle, const char *name)
{
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return real(handle, name);
}

/* A test loads the module by making its file. Without it, the kernel finds no pages. */
static void *register_any(void *domain, void *bytes, size_t size, uint64_t base, unsigned rights)
{
    void *driver = access("/sys/module/nvidia_peermem/version", F_OK) == 0
                       ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)
                       : NULL;
    result (*find_pages)(address, char **) = driver ? look_up(driver, "standin_find_pages") : NULL;
    char *pages = NULL;
    if (find_pages)
        find_pages((uintptr_t)bytes, &pages);
    return register_memory(domain, pages ? pages : bytes, size, base, rights);
}

EXPORT void *dlsym(void *restrict handle, const char *restrict name)
{
    bool is_dmabuf = strcmp(name, "ibv_reg_dmabuf_mr") == 0;
    if (!is_dmabuf && strcmp(name, "ibv_reg_mr_iova2") != 0)
        return look_up(handle, name);
    register_memory = look_up(handle, "ibv_reg_mr_iova2");
    return is_dmabuf ? (void *)register_dmabuf : (void *)register_any;
}

/* By this the stand-in knows that it may offer dma-buf. */
EXPORT const bool standin_dmabuf_is_taken = true;
