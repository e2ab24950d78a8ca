/* How a buffer is laid out, and where a given stretch of it lies. */
#ifndef SN_MEMORY_SCATTER_H
#define SN_MEMORY_SCATTER_H

#include "base/basics.h"

#include <sys/uio.h>

/* The non-empty pieces of a scattered buffer, with a cursor so that going on costs nothing. */
struct sn_scatter {
    size_t at_index;
    uint64_t at_offset;
    /* Set if the pieces lie on a GPU; and the first failure of a copy to or from them. */
    struct sn_stager *stager;
    int32_t status;
    /* A peer on this host may read these two, so their layout is part of the wire format. */
    uint64_t count;
    struct iovec pieces[];
};

/* A GPU's buffer is always a scattered one, so plain host memory is never asked about its kind. */
struct sn_buffer {
    /* If it is scattered, this is NULL or only an address to report. */
    char *data;
    uint64_t size;
    struct sn_scatter *scatter;
};

/* The bytes from `offset`, which is within the buffer, to the end of their piece. */
struct iovec sn_buffer_piece_at(const struct sn_buffer *buffer, uint64_t offset);

/*
 * Describes up to *size bytes from `offset` in at most `capacity` pieces. Returns how many, and
 * sets *size to what they cover. The pieces may be a GPU's.
 */
unsigned sn_buffer_locate(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size,
                          struct iovec *pieces, unsigned capacity);

#endif
