/* Opens and closes RDMA devices in such a way that a forked child keeps nothing of them. */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void unmap_if_device(const char *line)
{
    if (!strstr(line, " /dev/infiniband/uverbs"))
        return;
    char *dash;
    uintptr_t start = strtoull(line, &dash, 16), end = strtoull(dash + 1, NULL, 16);
    munmap((void *)start, end - start);
}

/*
 * A child's copies of the queues' mappings would keep the queue pairs alive, and answering, after
 * the parent has died. Verbs objects are of no use in a child, so nothing is lost with them.
 */
static void unmap_devices_in_child(void)
{
    char block[1024], line[160];
    size_t length = 0;
    int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    for (ssize_t size; (size = read(fd, block, sizeof block)) > 0;) {
        for (ssize_t i = 0; i < size; i++) {
            if (block[i] == '\n') {
                line[length] = '\0';
                unmap_if_device(line);
                length = 0;
            } else if (length + 1 < sizeof line) {
                line[length++] = block[i];
            }
        }
    }
    close(fd);
}

_Atomic uint64_t sn_verbs_pinned;

/* Guarded by the descriptors' lock, which a fork holds. */
static uint64_t open_devices;

static void in_child(void)
{
    if (open_devices > 0)
        unmap_devices_in_child();
    open_devices = 0;
    sn_verbs_pinned = 0;
}

static void guard_forks(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

/*
 * Before Linux 5.12, a write after a fork would move the parent off the pages that are pinned.
 * libibverbs can keep those from the child, but only if nothing in the process has registered yet.
 */
bool sn_verbs_prepare_for_forks(void)
{
    enum {
        FORK_DISABLED = 0
    };
    sn_fd_lock();
    bool safe = (sn_ibv.is_fork_initialized && sn_ibv.is_fork_initialized() != FORK_DISABLED) ||
                sn_ibv.fork_init() == 0;
    sn_fd_unlock();
    return safe;
}

/* Recording closes a descriptor that it has no memory for, so a copy makes the room first. */
static bool record(int fd)
{
    int copy = sn_fd_record(fcntl(fd, F_DUPFD_CLOEXEC, fd));
    if (copy < 0)
        return false;
    sn_fd_forget(copy);
    close(copy);
    return sn_fd_record(fd) >= 0;
}

static void close_locked(struct ibv_context *context)
{
    sn_fd_forget(context->cmd_fd);
    sn_fd_forget(context->async_fd);
    sn_ibv.close_device(context);
}

struct ibv_context *sn_verbs_open_device(struct ibv_device *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    sn_fd_lock();
    struct ibv_context *context = sn_ibv.open_device(device);
    if (context && !(record(context->cmd_fd) && sn_verbs_adopt_fd(context->async_fd))) {
        int error = errno;
        close_locked(context);
        context = NULL;
        errno = error;
    }
    open_devices += context != NULL;
    sn_fd_unlock();
    return context;
}

void sn_verbs_close_device(struct ibv_context *context)
{
    sn_fd_lock();
    close_locked(context);
    open_devices--;
    sn_fd_unlock();
}

bool sn_verbs_adopt_fd(int fd)
{
    return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && record(fd);
}

#endif
