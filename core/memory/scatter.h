/* How a buffer is laid out, and where a given stretch of it lies. */
#ifndef SN_MEMORY_SCATTER_H
#define SN_MEMORY_SCATTER_H

#include "memory/strided.h"

/* The non-empty pieces of a scattered buffer, with a cursor so that going on costs nothing. */
struct sn_scatter {
    size_t at_index;
    uint64_t at_offset;
    /* Set if the pieces lie on a GPU; and the first failure of a copy to or from them. */
    struct sn_stager *stager;
    int32_t status;
    /* Its `block` is 0, unless the buffer is a packed one, which has this in place of pieces. */
    struct sn_strided strided;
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

enum {
    SN_PACKING_ROOM = 64 * SN_KIB
};

/*
 * A strided buffer whose blocks are too short to be listed. A transport sees it a frame at a time,
 * packed in a room that lies where the list would.
 */
static inline bool sn_buffer_is_packed(const struct sn_buffer *buffer)
{
    return SN_UNLIKELY(buffer->scatter) && buffer->scatter->strided.block != 0;
}

/* Room for some of *size bytes of such a buffer; sets *size to how many. */
static inline struct iovec sn_buffer_packing_room(const struct sn_buffer *buffer, uint64_t *size)
{
    *size = sn_min(*size, SN_PACKING_ROOM);
    return (struct iovec){buffer->scatter->pieces, *size};
}

/* The bytes from `offset`, which is within the buffer, to the end of their piece. */
struct iovec sn_buffer_piece_at(const struct sn_buffer *buffer, uint64_t offset);

/*
 * Describes up to *size bytes from `offset` in at most `capacity` pieces. Returns how many, and
 * sets *size to what they cover. The pieces may be a GPU's.
 */
unsigned sn_buffer_locate(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size,
                          struct iovec *pieces, unsigned capacity);

#endif
