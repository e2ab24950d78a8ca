#include "transport/rank.h"

#include "base/fd.h"
#include "memory/gpu.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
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

void sn_device_place(struct sn_device *device, const struct sn_location *memory)
{
    const struct sn_location *own = &device->location;
    device->nearness = sn_distance(own, memory);
    uint32_t hops = memory->depth == 0 ? 0 : own->depth == 0 ? MOST_HOPS : sn_pci_hops(own, memory);
    device->distance =
        (uint8_t)((device->nearness == SENNIT_DISTANCE_SYSTEM ? OTHER_NODE : 0) + hops);
}

void sn_device_locate(struct sn_device *device, const char *directory)
{
    char path[PATH_MAX];
    struct sn_location memory;
    (void)snprintf(path, sizeof path, "%s/device", directory);
    device->location = sn_locate(path);
    if (!sn_gpu_locate_current(&memory))
        memory = sn_locate_new_pages();
    sn_device_place(device, &memory);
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
