/* SPDX-License-Identifier: MIT */

/* Where a context's devices are in the machine, and how far from its memory and its GPUs. */

#ifndef TOOLS_PLACES_H
#define TOOLS_PLACES_H

#include "json.h"
#include "tool.h"

/* As "PCI 0000:3b:00.0, NUMA node 0; distance to memory: node, to GPU 0000:3c:00.0: switch". */
void describe_place(const sennit_device_info *device, char *text, size_t capacity);

/* The same, as members of the object that is open. */
void write_place(struct json *json, const sennit_device_info *device);

#endif
