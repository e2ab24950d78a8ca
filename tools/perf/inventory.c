/* SPDX-License-Identifier: MIT */

#include "inventory.h"

#include "../common/places.h"
#include "child.h"
#include "link.h"
#include "memory.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

__attribute__((format(printf, 2, 3))) static void say(struct inventory *inventory,
                                                      const char *format, ...)
{
    size_t length = strlen(inventory->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(inventory->text + length, sizeof inventory->text - length, format, arguments);
    va_end(arguments);
}

static void read_line(const char *path, char *text, int capacity)
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, capacity, file))
        text[0] = '\0';
    text[strcspn(text, "\n")] = '\0';
    if (file)
        fclose(file);
}

static void describe_host(struct inventory *inventory)
{
    sennit_library_info library = {.size = sizeof library};
    struct utsname system = {0};
    struct rlimit lock = {0};
    must(sennit_library_query(&library), "query the library");
    uname(&system);
    getrlimit(RLIMIT_MEMLOCK, &lock);
    say(inventory, "Sennit %" PRIu32 ".%" PRIu32 ".%" PRIu32 ", Linux %s on %s, ulimit -l ",
        library.version_major, library.version_minor, library.version_patch, system.release,
        system.machine);
    if (lock.rlim_cur == RLIM_INFINITY)
        say(inventory, "unlimited\n");
    else
        say(inventory, "%" PRIu64 "\n", (uint64_t)lock.rlim_cur / 1024);
    read_line("/proc/sys/kernel/random/boot_id", inventory->boot_id, sizeof inventory->boot_id);
}

/* A process that has started the driver cannot fork one that uses it. */
static void look_for_cuda(struct inventory *inventory)
{
    struct child child;
    char why[CHILD_TEXT_SIZE], driver[256];
    if (child_start(&child)) {
        memory_allocate(true, 1, 0);
        exit(0);
    }
    inventory->has_cuda = child_finish(&child, why);
    read_line("/sys/module/nvidia/version", driver, sizeof driver);
    if (inventory->has_cuda)
        say(inventory, "CUDA: driver %s, %s nvidia-peermem\n", driver[0] ? driver : "unknown",
            access("/sys/module/nvidia_peermem", F_OK) == 0 ? "with" : "no");
    else
        say(inventory, "No CUDA\n%s\n", driver[0] ? why : "");
}

/* The fabric and the GID follow the address. */
static void describe_port(struct inventory *inventory, const sennit_device_info *port)
{
    char path[PATH_MAX], firmware[64], place[4096];
    const char *fabric = strchr(port->address, ',');
    snprintf(path, sizeof path, "/sys/class/infiniband/%.*s/fw_ver", (int)strcspn(port->name, ":"),
             port->name);
    read_line(path, firmware, sizeof firmware);
    describe_place(port, place, sizeof place);
    say(inventory, "%s%s%s%s\n  %s\n", port->name, fabric ? fabric : "",
        firmware[0] ? ", firmware " : "", firmware, place);
}

static bool is_used_by_rc(sennit_context *context, const char *port)
{
    sennit_device_info info = {.size = sizeof info};
    for (uint32_t i = 0; sennit_context_device(context, i, &info) == SENNIT_OK; i++) {
        if (strcmp(info.transport, "rc") == 0 && strcmp(info.name, port) == 0)
            return info.flags & SENNIT_DEVICE_IN_USE;
    }
    return false;
}

static void list_devices(struct inventory *inventory, sennit_context *context,
                         const char *transport, bool loopback_only)
{
    sennit_device_info info = {.size = sizeof info};
    for (uint32_t i = 0; sennit_context_device(context, i, &info) == SENNIT_OK; i++) {
        if (strcmp(info.transport, transport) != 0 || inventory->device_count == MOST_DEVICES ||
            inventory_has(inventory, transport, info.name))
            continue;
        /* A pooled transport is in use on one port, but could be on any that rc is. */
        if (!(info.flags & SENNIT_DEVICE_IN_USE) &&
            !(is_rdma(transport) && is_used_by_rc(context, info.name)))
            continue;
        if (loopback_only && uses_interfaces(transport) && strcmp(info.name, "lo") != 0)
            continue;
        if (is_rdma(transport) && !inventory_has(inventory, NULL, info.name))
            describe_port(inventory, &info);
        struct device *device = &inventory->devices[inventory->device_count++];
        snprintf(device->transport, sizeof device->transport, "%s", transport);
        snprintf(device->name, sizeof device->name, "%s", info.name);
    }
}

static void list_settings(struct inventory *inventory, sennit_context *context)
{
    sennit_setting_info info = {.size = sizeof info};
    for (uint32_t i = 0; sennit_context_setting(context, i, &info) == SENNIT_OK; i++) {
        if (info.origin == SENNIT_ORIGIN_ENVIRONMENT)
            say(inventory, "%s=%s\n", info.variable, info.value);
    }
}

static bool names(const char *list, const char *transport)
{
    for (size_t length; *list; list += length ? length : 1) {
        length = strcspn(list, ", \t;");
        if (length == strlen(transport) && strncasecmp(list, transport, length) == 0)
            return true;
    }
    return false;
}

/* Some transports are used only if they are named. */
static const char *choose_transports(const char *given)
{
    const char *list = given ? given : getenv("SENNIT_TRANSPORTS");
    return list && list[0] && !names(list, "all") ? list : "shm,rc,dc,ud,tcp,udp";
}

void inventory_take(struct inventory *inventory, const char *transports, bool loopback_only)
{
    char with_rc[256];
    transports = choose_transports(transports);
    snprintf(with_rc, sizeof with_rc, "%s,rc", transports);
    const sennit_setting setting = {"transports", with_rc};
    sennit_context_options options = {
        .size = sizeof options, .settings = &setting, .setting_count = 1};
    sennit_transport_info info = {.size = sizeof info};
    sennit_context *context;
    memset(inventory, 0, sizeof *inventory);
    describe_host(inventory);
    look_for_cuda(inventory);
    must(sennit_context_create(&options, &context), "create a context");
    list_settings(inventory, context);
    for (uint32_t i = 0; sennit_context_transport(context, i, &info) == SENNIT_OK; i++) {
        if (!names(transports, info.name))
            continue;
        if (info.flags & SENNIT_TRANSPORT_AVAILABLE)
            list_devices(inventory, context, info.name, loopback_only);
        else
            say(inventory, "No %s: %s\n", info.name, info.why_unavailable);
    }
    must(sennit_context_release(context), "release the context");
}

void inventory_mend(struct inventory *inventory)
{
    if (inventory->device_count > MOST_DEVICES)
        inventory->device_count = MOST_DEVICES;
    for (struct device *at = inventory->devices; at != inventory->devices + MOST_DEVICES; at++)
        at->transport[sizeof at->transport - 1] = at->name[sizeof at->name - 1] = '\0';
    inventory->boot_id[sizeof inventory->boot_id - 1] = '\0';
    inventory->text[sizeof inventory->text - 1] = '\0';
}

bool inventory_has(const struct inventory *inventory, const char *transport, const char *name)
{
    for (uint32_t i = 0; i < inventory->device_count; i++) {
        const struct device *device = &inventory->devices[i];
        if ((!transport || strcmp(device->transport, transport) == 0) &&
            (!name || strcmp(device->name, name) == 0))
            return true;
    }
    return false;
}
