/*
 * Ranks network devices by their speed and by their distance from the memory in use, so that the
 * best are advertised and dialled first.
 */
#ifndef SN_TRANSPORT_RANK_H
#define SN_TRANSPORT_RANK_H

#include "transport/transport.h"

/*
 * Finds where the device with this directory in sysfs is, and how far that is from the memory that
 * the calling thread uses: that of its current GPU, or else its NUMA node.
 */
void sn_device_locate(struct sn_device *device, const char *directory);

/* The second step of that. Another node is further than any PCI distance. */
void sn_device_place(struct sn_device *device, const struct sn_location *memory);

/* The stated speed of the network interface in this directory, or of the best below it; or 0. */
uint32_t sn_interface_megabits(const char *directory);

/* The likelier to work ranks higher; then the faster, the nearer, and the default route's. */
bool sn_device_outranks(const struct sn_device *a, const struct sn_device *b);

/* Sorts those from `first` on. Equals keep their order. */
void sn_devices_rank(struct sn_devices *devices, uint32_t first);

#endif
