#include "base/fd.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t *open_bits;
static size_t word_count;

void sn_fd_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sn_fd_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static bool cover(size_t word)
{
    if (word < word_count)
        return true;
    size_t count = 2 * word + 16;
    uint64_t *bits = realloc(open_bits, count * sizeof *bits);
    if (!bits)
        return false;
    memset(bits + word_count, 0, (count - word_count) * sizeof *bits);
    open_bits = bits;
    word_count = count;
    return true;
}

int sn_fd_record(int fd)
{
    if (fd < 0)
        return fd;
    if (!cover((size_t)fd / 64)) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }
    open_bits[fd / 64] |= UINT64_C(1) << fd % 64;
    return fd;
}

int sn_fd_record_and_unlock(int fd)
{
    fd = sn_fd_record(fd);
    sn_fd_unlock();
    return fd;
}

void sn_fd_forget(int fd)
{
    if (fd >= 0 && (size_t)fd / 64 < word_count)
        open_bits[fd / 64] &= ~(UINT64_C(1) << fd % 64);
}

void sn_fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    sn_fd_lock();
    sn_fd_forget(*fd);
    close(*fd);
    sn_fd_unlock();
    *fd = -1;
    errno = saved;
}

bool sn_fd_try_lock(void)
{
    struct timespec deadline = sn_timespec(sn_clock_read(CLOCK_REALTIME) + SN_SECOND);
    return pthread_mutex_timedlock(&lock, &deadline) == 0;
}

int sn_fd_next(int fd)
{
    while ((size_t)++fd / 64 < word_count) {
        if (open_bits[fd / 64] >> fd % 64 & 1)
            return fd;
    }
    return -1;
}

void sn_fd_close_all_in_child(void)
{
    for (int fd = sn_fd_next(-1); fd >= 0; fd = sn_fd_next(fd)) {
        sn_fd_forget(fd);
        close(fd);
    }
}

void sn_fd_signal(int fd)
{
    eventfd_write(fd, 1);
}

void sn_fd_drain(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

size_t sn_read_small_file(const char *path, char *text, size_t capacity)
{
    int fd = SN_FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    ssize_t size = fd < 0 ? 0 : read(fd, text, capacity - 1);
    sn_fd_close(&fd);
    text[size < 0 ? 0 : size] = '\0';
    return strlen(text);
}
