/* Stretches of a region, taken in order as one run of bytes. */
#ifndef SN_PROTOCOL_RMA_EXTENTS_H
#define SN_PROTOCOL_RMA_EXTENTS_H

#include "protocol/wire.h"

/* A copy of this is a cursor of its own. */
struct sn_extents {
    /* What is left of the extent under way. */
    struct sn_extent current;
    const struct sn_extent *next, *end;
};

/* Takes up to `most` contiguous bytes. The length is 0 only when nothing is left. */
static inline struct sn_extent sn_extents_take(struct sn_extents *extents, uint64_t most)
{
    while (extents->current.length == 0 && extents->next != extents->end)
        extents->current = *extents->next++;
    struct sn_extent taken = {extents->current.offset, sn_min(extents->current.length, most)};
    extents->current.offset += taken.length;
    extents->current.length -= taken.length;
    return taken;
}

/* Takes up to *size bytes in at most `capacity` extents. Returns how many, and sets *size. */
static inline unsigned sn_extents_take_many(struct sn_extents *extents, uint64_t *size,
                                            struct sn_extent *taken, unsigned capacity)
{
    unsigned count = 0;
    uint64_t covered = 0;
    for (; count < capacity && covered < *size; covered += taken[count++].length) {
        taken[count] = sn_extents_take(extents, *size - covered);
        if (taken[count].length == 0)
            break;
    }
    *size = covered;
    return count;
}

/* The same for a region that lies at `data`, as up to SN_FRAME_EXTENTS pieces of memory. */
static inline unsigned sn_extents_take_pieces(struct sn_extents *extents, char *data,
                                              uint64_t *size, struct iovec *pieces)
{
    struct sn_extent taken[SN_FRAME_EXTENTS];
    unsigned count = sn_extents_take_many(extents, size, taken, SN_FRAME_EXTENTS);
    for (unsigned i = 0; i < count; i++)
        pieces[i] = (struct iovec){data + taken[i].offset, taken[i].length};
    return count;
}

#endif
