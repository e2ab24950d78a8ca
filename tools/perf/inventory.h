/* SPDX-License-Identifier: MIT */

/* What one side of a check has. It travels as it is. */

#ifndef PERF_INVENTORY_H
#define PERF_INVENTORY_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_DEVICES = 128
};

struct device {
    char transport[16], name[32];
};

struct inventory {
    uint32_t device_count, has_cuda;
    /* Those in use, with the fastest transport's first. */
    struct device devices[MOST_DEVICES];
    char boot_id[40];
    /* For the report. It has no host name and no network address. */
    char text[16384];
};

/* `transports` is the setting's value, or NULL to leave it alone. */
void inventory_take(struct inventory *inventory, const char *transports, bool loopback_only);

/* Makes one that has come from the other side safe to read. */
void inventory_mend(struct inventory *inventory);

/* NULL stands for any. */
bool inventory_has(const struct inventory *inventory, const char *transport, const char *name);

#endif
