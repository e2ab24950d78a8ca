/* Shared memory as sealed memfds: they leave no file, and no peer can shrink one under us. */
#ifndef SN_MEMORY_SEGMENT_H
#define SN_MEMORY_SEGMENT_H

#include "base/basics.h"

struct sn_segment {
    char *base;
    uint64_t size;
};

/* The largest segment that can be made. A memfd is a file, so `ulimit -f` counts. */
uint64_t sn_segment_limit(void);

/* Makes zeroed memory and maps it. The caller closes *fd. */
int32_t sn_segment_create(struct sn_segment *segment, const char *name, uint64_t size, int *fd);

/* The same with no descriptor, and so with no limit. Only a forked child can share it. */
int32_t sn_segment_create_unnamed(struct sn_segment *segment, uint64_t size);

/* Maps the first `size` bytes of a peer's segment, having checked that they will stay there. */
int32_t sn_segment_map(struct sn_segment *segment, int fd, uint64_t size, bool writable);

/* Lets a forked child have the mapping. */
int32_t sn_segment_bequeath(struct sn_segment *segment);

/* Frees the whole pages among the first `size` bytes. Every mapping of them then reads zeros. */
void sn_segment_empty(struct sn_segment *segment, uint64_t size);

/* The same for the whole pages between two addresses within a segment. */
void sn_pages_discard(const char *start, const char *end);

/* Harmless if nothing is mapped. */
void sn_segment_unmap(struct sn_segment *segment);

#endif
