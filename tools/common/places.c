/* SPDX-License-Identifier: MIT */

#include "places.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum {
    MOST_GPUS = 64
};

struct gpus {
    size_t count;
    char addresses[MOST_GPUS][32];
};

static bool attribute_starts_with(const char *device, const char *name, const char *prefix)
{
    char path[PATH_MAX], text[16] = "";
    snprintf(path, sizeof path, "%s/%s", device, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool matches = fgets(text, sizeof text, file) && strncmp(text, prefix, strlen(prefix)) == 0;
    fclose(file);
    return matches;
}

/* NVIDIA's display controllers. Asking sysfs does not start the driver. */
static struct gpus find_gpus(void)
{
    struct gpus gpus = {0};
    glob_t devices;
    if (glob("/sys/bus/pci/devices/*", 0, NULL, &devices) != 0)
        return gpus;
    for (size_t i = 0; i < devices.gl_pathc && gpus.count < MOST_GPUS; i++) {
        const char *device = devices.gl_pathv[i];
        if (attribute_starts_with(device, "vendor", "0x10de") &&
            attribute_starts_with(device, "class", "0x03"))
            snprintf(gpus.addresses[gpus.count++], sizeof gpus.addresses[0], "%s",
                     strrchr(device, '/') + 1);
    }
    globfree(&devices);
    return gpus;
}

static const char *distance_name(int64_t distance)
{
    static const char *const names[] = {[SENNIT_DISTANCE_SWITCH] = "switch",
                                        [SENNIT_DISTANCE_BRIDGE] = "bridge",
                                        [SENNIT_DISTANCE_NODE] = "node",
                                        [SENNIT_DISTANCE_SYSTEM] = "system"};
    return distance > 0 && distance < (int64_t)COUNT_OF(names) ? names[distance] : "unknown";
}

static const char *distance_to(const sennit_device_info *device, const char *gpu)
{
    return distance_name(sennit_device_distance(device->bus_address, gpu));
}

void describe_place(const sennit_device_info *device, char *text, size_t capacity)
{
    char node[32] = "";
    text[0] = '\0';
    if (!device->bus_address[0])
        return;
    if (device->flags & SENNIT_DEVICE_HAS_NODE)
        snprintf(node, sizeof node, ", NUMA node %" PRIu32, device->numa_node);
    snprintf(text, capacity, "PCI %s%s; distance to memory: %s", device->bus_address, node,
             distance_name(device->distance));
    const struct gpus gpus = find_gpus();
    for (size_t i = 0; i < gpus.count; i++)
        snprintf(text + strlen(text), capacity - strlen(text), ", to GPU %s: %s", gpus.addresses[i],
                 distance_to(device, gpus.addresses[i]));
}

void write_place(struct json *json, const sennit_device_info *device)
{
    const struct gpus gpus = find_gpus();
    json_string(json, "bus_address", device->bus_address);
    json_number(json, "numa_node",
                device->flags & SENNIT_DEVICE_HAS_NODE ? (double)device->numa_node : NAN);
    json_string(json, "distance", distance_name(device->distance));
    json_open(json, "gpu_distances", '{');
    for (size_t i = 0; i < gpus.count; i++)
        json_string(json, gpus.addresses[i], distance_to(device, gpus.addresses[i]));
    json_close(json, '}');
}
