/*
 * Posts reads, writes and atomics. One with several remote pieces is split into an operation for
 * each, and reported when the last of those has ended. A read takes a packed key where it can.
 */
#ifndef SNF_ACCESS_H
#define SNF_ACCESS_H

#include "held.h"

/* The transfer has its `size`. With no remote piece it has no bytes, and touches no region. */
ssize_t snf_access_post(struct snf_endpoint *endpoint, const struct snf_transfer *transfer);

#endif
