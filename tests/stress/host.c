#include "host.h"

#include "verdict.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static bool write_file(const char *path, const char *text, size_t size)
{
    int fd = open(path, O_WRONLY);
    bool written = fd >= 0 && write(fd, text, size) == (ssize_t)size;
    if (fd >= 0)
        close(fd);
    return written;
}

void enter_private_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    char map[32];
    int map_size = snprintf(map, sizeof map, "%u %u 1", geteuid(), geteuid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0) {
        perror("Skipped: this needs a network namespace");
        exit(77);
    }
    HOLDS(write_file("/proc/self/uid_map", map, (size_t)map_size));
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    HOLDS(fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &loopback) == 0);
    close(fd);
    /* Closed connections would otherwise use up the ports within a minute. */
    write_file("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0", 1);
}

pid_t fork_bound_child(void)
{
    pid_t parent = getpid();
    fflush(stdout);
    pid_t child = fork();
    HOLDS(child >= 0);
    if (child == 0)
        HOLDS(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    return child;
}

int count_descriptors(void)
{
    int count = 0;
    DIR *listing = opendir("/proc/self/fd");
    HOLDS(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

uint64_t heap_in_use(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
