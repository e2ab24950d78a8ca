#include "memory/location.h"

#include "base/fd.h"
#include "base/parse.h"
#include "base/secret.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEX_DIGITS "0123456789abcdef"

enum {
    MOST_NODES = 1024
};

/* In `form`, an x stands for one or more hexadecimal digits. */
static bool has_form(const char *name, const char *form)
{
    for (; *form; form++) {
        size_t length = *form == 'x' ? strspn(name, HEX_DIGITS) : *name == *form;
        if (length == 0)
            return false;
        name += length;
    }
    return *name == '\0';
}

static void descend(struct sn_location *location, const char *name)
{
    if (location->depth < SN_PCI_DEPTH_MOST)
        location->path[location->depth++] = sn_keyed_hash("pci", 3, name, strlen(name));
}

/* The kernel writes -1 for a node that it does not know. */
static void read_node(struct sn_location *location, const char *directory)
{
    char path[PATH_MAX + sizeof "/numa_node"], text[24] = "";
    (void)snprintf(path, sizeof path, "%s/numa_node", directory);
    long node = sn_read_small_file(path, text, sizeof text) > 0 ? strtol(text, NULL, 10) : -1;
    location->has_node = node >= 0;
    location->node = node >= 0 ? (uint32_t)node : 0;
}

struct sn_location sn_locate(const char *directory)
{
    struct sn_location location = {0};
    char path[PATH_MAX], names[PATH_MAX];
    if (!realpath(directory, path))
        return location;
    size_t device_end = strlen(path);
    memcpy(names, path, device_end + 1);
    for (char *rest, *name = strtok_r(names, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (has_form(name, "pcix:x")) {
            descend(&location, name);
        } else if (location.depth > 0 && has_form(name, "x:x:x.x")) {
            descend(&location, name);
            (void)snprintf(location.bus_address, sizeof location.bus_address, "%s", name);
            device_end = (size_t)(name - names) + strlen(name);
        }
    }
    path[device_end] = '\0';
    read_node(&location, path);
    return location;
}

/* NVIDIA's tools write a domain with eight digits, and lspci leaves it out. */
bool sn_locate_by_address(struct sn_location *location, const char *bus_address)
{
    char name[SN_PCI_ADDRESS_SIZE], directory[2 * SN_PCI_ADDRESS_SIZE];
    struct sn_span text = sn_parse_trim(sn_span_of(bus_address));
    *location = (struct sn_location){0};
    if (text.size >= sizeof name)
        return false;
    for (size_t i = 0; i < text.size; i++)
        name[i] = (char)(text.data[i] >= 'A' && text.data[i] <= 'F' ? text.data[i] - 'A' + 'a'
                                                                    : text.data[i]);
    name[text.size] = '\0';
    bool has_domain = has_form(name, "x:x:x.x");
    if (!has_domain && !has_form(name, "x:x.x"))
        return false;
    (void)snprintf(directory, sizeof directory, "/sys/bus/pci/devices/%04x:%s",
                   has_domain ? (unsigned)strtoul(name, NULL, 16) : 0,
                   has_domain ? strchr(name, ':') + 1 : name);
    *location = sn_locate(directory);
    return true;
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

struct sn_location sn_locate_new_pages(void)
{
    long node = node_of_new_pages();
    return (struct sn_location){.has_node = node >= 0, .node = node >= 0 ? (uint32_t)node : 0};
}

static uint32_t shared_depth(const struct sn_location *a, const struct sn_location *b)
{
    uint32_t depth = 0;
    while (depth < a->depth && depth < b->depth && a->path[depth] == b->path[depth])
        depth++;
    return depth;
}

/* Two devices below one root port can only be there through a switch. */
enum sennit_distance sn_distance(const struct sn_location *a, const struct sn_location *b)
{
    uint32_t shared = shared_depth(a, b);
    bool have_nodes = a->has_node && b->has_node;
    if (shared > 1)
        return SENNIT_DISTANCE_SWITCH;
    if (have_nodes && a->node != b->node)
        return SENNIT_DISTANCE_SYSTEM;
    if (shared == 1)
        return SENNIT_DISTANCE_BRIDGE;
    return have_nodes ? SENNIT_DISTANCE_NODE : SENNIT_DISTANCE_UNKNOWN;
}

uint32_t sn_pci_hops(const struct sn_location *a, const struct sn_location *b)
{
    return a->depth + b->depth - 2 * shared_depth(a, b);
}
