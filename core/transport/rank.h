/*
 * Ranks network devices by their speed and by their distance from the memory in use, so that the
 * best are advertised and dialled first.
 */
#ifndef SN_TRANSPORT_RANK_H
#define SN_TRANSPORT_RANK_H

#include "transport/transport.h"

/*
 * How far the device in this directory of sysfs is from the memory that the calling thread uses:
 * that of its current GPU, or else its NUMA node. Another node is further than any PCI distance.
 */
uint8_t sn_device_distance(const char *directory);

/* The same for the GPU with this directory in sysfs, or with NULL for host memory. */
uint8_t sn_distance_from(const char *directory, const char *gpu);

/* The stated speed of the network interface in this directory, or of the best below it; or 0. */
uint32_t sn_interface_megabits(const char *directory);

/* The likelier to work ranks higher; then the faster, the nearer, and the default route's. */
bool sn_device_outranks(const struct sn_device *a, const struct sn_device *b);

/* Sorts those from `first` on. Equals keep their order. */
void sn_devices_rank(struct sn_devices *devices, uint32_t first);

#endif
