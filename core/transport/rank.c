#include "transport/rank.h"

#include "base/fd.h"
#include "memory/gpu.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PCI_DEVICES "/sys/bus/pci/devices/"

enum {
    MOST_NODES = 1024,
    MOST_HOPS = 127,
    OTHER_NODE = MOST_HOPS + 1
};

/* Gives -1 if the file is missing. The kernel also writes -1 for a value that it does not know. */
static long read_number(const char *directory, const char *name)
{
    char path[PATH_MAX], text[24] = "";
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return -1;
    return sn_read_small_file(path, text, sizeof text) > 0 ? strtol(text, NULL, 10) : -1;
}

/* Where this thread's new pages go: to the first node that its policy names, or to its own. */
static long node_of_new_pages(void)
{
    uint64_t nodes[MOST_NODES / 64];
    unsigned cpu, node;
    int mode;
    if (syscall(SYS_getcpu, &cpu, &node, NULL) != 0)
        return -1;
    if (syscall(SYS_get_mempolicy, &mode, nodes, MOST_NODES, NULL, 0) != 0 || node >= MOST_NODES ||
        nodes[node / 64] >> node % 64 & 1)
        return node;
    for (size_t i = 0; i < SN_COUNT(nodes); i++) {
        if (nodes[i] != 0)
            return (long)i * 64 + __builtin_ctzll(nodes[i]);
    }
    return node;
}

static unsigned count_components(const char *path)
{
    unsigned count = 0;
    for (; *path; path++)
        count += *path == '/';
    return count;
}

/* sysfs nests devices as the bus does, so this counts the bridges that lie between the two. */
static unsigned pci_hops(const char *one, const char *other)
{
    char a[PATH_MAX], b[PATH_MAX];
    if (!realpath(one, a) || !realpath(other, b))
        return MOST_HOPS;
    size_t shared = 0;
    for (size_t at = 0; a[at] && a[at] == b[at]; at++) {
        if (a[at] == '/')
            shared = at;
    }
    return (unsigned)sn_min(count_components(a + shared) + count_components(b + shared), MOST_HOPS);
}

uint8_t sn_distance_from(const char *directory, const char *gpu)
{
    char device[PATH_MAX];
    (void)snprintf(device, sizeof device, "%s/device", directory);
    long node = read_number(device, "numa_node");
    long home = node < 0 ? -1 : gpu ? read_number(gpu, "numa_node") : node_of_new_pages();
    return (uint8_t)((home >= 0 && node != home ? OTHER_NODE : 0) +
                     (gpu ? pci_hops(device, gpu) : 0));
}

uint8_t sn_device_distance(const char *directory)
{
    char address[SN_PCI_ADDRESS_SIZE], gpu[sizeof PCI_DEVICES + sizeof address];
    if (!sn_gpu_locate_current(address))
        return sn_distance_from(directory, NULL);
    (void)snprintf(gpu, sizeof gpu, PCI_DEVICES "%s", address);
    return sn_distance_from(directory, gpu);
}

/* A virtual interface states a speed that means nothing. The kernel limits how deep they nest. */
uint32_t sn_interface_megabits(const char *directory)
{
    char path[PATH_MAX];
    glob_t lower;
    (void)snprintf(path, sizeof path, "%s/device", directory);
    if (access(path, F_OK) == 0) {
        long speed = read_number(directory, "speed");
        return speed > 0 ? (uint32_t)speed : 0;
    }
    uint64_t best = 0;
    (void)snprintf(path, sizeof path, "%s/lower_*", directory);
    if (glob(path, GLOB_NOSORT, NULL, &lower) != 0)
        return 0;
    for (size_t i = 0; i < lower.gl_pathc; i++)
        best = sn_max(best, sn_interface_megabits(lower.gl_pathv[i]));
    globfree(&lower);
    return (uint32_t)best;
}

bool sn_device_outranks(const struct sn_device *a, const struct sn_device *b)
{
    if (a->doubt != b->doubt)
        return a->doubt < b->doubt;
    if (a->megabits != b->megabits)
        return a->megabits > b->megabits;
    return a->distance != b->distance ? a->distance < b->distance
                                      : a->has_default_route > b->has_default_route;
}

void sn_devices_rank(struct sn_devices *devices, uint32_t first)
{
    for (uint32_t i = first; i < devices->count; i++) {
        const struct sn_device device = devices->at[i];
        uint32_t place = i;
        for (; place > first && sn_device_outranks(&device, &devices->at[place - 1]); place--)
            devices->at[place] = devices->at[place - 1];
        devices->at[place] = device;
    }
}
