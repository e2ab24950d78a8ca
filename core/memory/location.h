/*
 * Where a device is in the machine, and how far two are apart. sysfs nests devices as the PCI tree
 * does, so a device's path there lists the bridges above it.
 */
#ifndef SN_MEMORY_LOCATION_H
#define SN_MEMORY_LOCATION_H

#include "base/basics.h"

#include <sennit.h>

enum {
    SN_PCI_ADDRESS_SIZE = 32,
    SN_PCI_DEPTH_MOST = 16
};

/* All zeros is an unknown place. */
struct sn_location {
    bool has_node;
    uint32_t node;
    /* A hash for the host bridge, for each bridge below it, and for the device. */
    uint32_t depth;
    uint64_t path[SN_PCI_DEPTH_MOST];
    /* As "0000:3b:00.0". */
    char bus_address[SN_PCI_ADDRESS_SIZE];
};

/* Of the PCI device that is, or that holds, the device with this directory in sysfs. */
struct sn_location sn_locate(const char *directory);

/* Returns false unless the text is a PCI address, with or without its domain, in either case. */
bool sn_locate_by_address(struct sn_location *location, const char *bus_address);

/* Of the memory that the calling thread's new pages come from. */
struct sn_location sn_locate_new_pages(void);

enum sennit_distance sn_distance(const struct sn_location *a, const struct sn_location *b);

/* How many links of the PCI tree lie between two devices. */
uint32_t sn_pci_hops(const struct sn_location *a, const struct sn_location *b);

#endif
