/* A buffer of bytes that grows as they are appended. It starts as all zeros, with no memory. */
#ifndef SN_BASE_RUN_H
#define SN_BASE_RUN_H

#include "base/basics.h"

struct sn_run {
    char *data;
    uint32_t size, capacity;
};

/* Returns false, having changed nothing, if there is no memory even in the reserve. */
bool sn_run_append(struct sn_run *run, const void *bytes, size_t size);

/* Empties it, and frees its memory. */
void sn_run_clear(struct sn_run *run);

#endif
