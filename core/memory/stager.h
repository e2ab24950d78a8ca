/*
 * One worker's pinned memory for one GPU, through which the CPU and the transports reach buffers
 * that lie there. It has a fixed size, however many operations use it.
 *
 * Reading goes through a cache of windows, and the next ones are fetched while one is being sent.
 * Writing goes through a ring, from which the GPU takes bytes while more arrive; frames that adjoin
 * are first collected in a bin, if one is free. No pointer into any is kept past the next call, so
 * room can always be made. A call waits only for copies that depend on no peer and on none of the
 * user's streams, much as it would for a memcpy.
 */
#ifndef SN_MEMORY_STAGER_H
#define SN_MEMORY_STAGER_H

#include "memory/gpu.h"
#include "memory/pending.h"
#include "memory/scatter.h"

enum {
    SN_STAGER_WINDOW = 256 * SN_KIB,
    SN_STAGER_WINDOWS = 16,
    SN_STAGER_PART = 512 * SN_KIB,
    SN_STAGER_PARTS = 4,
    SN_STAGER_BIN = 256 * SN_KIB,
    SN_STAGER_BINS = 8
};

struct sn_staging_window {
    /* NULL while it is free. */
    const struct sn_scatter *owner;
    /* `used_at` is 0 while it is free, and once its buffer has been read to the end. */
    uint64_t index, used_at;
    struct sn_gpu_marker *marker;
    bool in_flight;
};

/* What bytes are bound for: a buffer of one piece, or a region that one peer puts to. */
struct sn_bin_owner {
    struct sn_scatter *scatter;
    const void *peer;
    uint64_t region;
};

/* Collects the bytes for one aligned stretch of the GPU's addresses. */
struct sn_staging_bin {
    struct sn_pending_copy copy;
    struct sn_bin_owner owner;
    uint32_t filled;
    /* Once it is not open, its copy may be under way until the marker, or without `marked` at all.
     */
    bool open, in_flight, marked;
    struct sn_gpu_marker *marker;
};

struct sn_stager {
    struct sn_gpu *gpu;
    char *pinned;
    struct sn_staging_window windows[SN_STAGER_WINDOWS];
    uint64_t clock;
    /* For each part of the ring, where the GPU is done with it. */
    struct sn_gpu_marker *markers[SN_STAGER_PARTS];
    uint32_t part, part_used;
    struct sn_staging_bin bins[SN_STAGER_BINS];
    uint32_t next_bin;
    /* The bin of the room that was reserved last, or NULL if that is in the ring. */
    struct sn_staging_bin *filling;
    /* Writes have been started that are not known to be done. */
    bool writing;
    /* The ring cannot be waited for, so for good all writes fail, and their bytes go to `sink`. */
    bool broken;
    char sink[4 * SN_KIB];
    /* A buffer has got a status, whose cause is noted. What was read from it must not be sent. */
    void (*failed)(struct sn_stager *stager, const struct sn_scatter *scatter);
    /* Bytes that this peer has put are lost. */
    void (*put_failed)(struct sn_stager *stager, const void *peer, int32_t status);
};

/* For one that is all zeros. On failure it must still be closed. */
int32_t sn_stager_open(struct sn_stager *stager, struct sn_gpu_id gpu);
void sn_stager_close(struct sn_stager *stager);

/* A copy of some of the *size bytes at `offset` of a GPU's buffer; sets *size to how many. */
char *sn_stager_view(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size);

/* Room for some of *size bytes; sets *size to how many. */
char *sn_stager_reserve(struct sn_stager *stager, uint64_t *size);

/*
 * The same for bytes that belong at `to`, and that others are likely to adjoin. If its
 * copy fails later, the owner is told.
 */
char *sn_stager_reserve_for(struct sn_stager *stager, struct sn_bin_owner owner, char *to,
                            uint64_t *size);

/* Has the first `size` bytes of that room move to the first bytes of these pieces. */
int32_t sn_stager_commit(struct sn_stager *stager, const struct iovec *pieces, uint64_t size);

/* Waits until all that was committed is in the GPU's memory. */
int32_t sn_stager_settle(struct sn_stager *stager);

/* sn_buffer_read and sn_buffer_write for a GPU's buffer. */
void sn_stager_read(const struct sn_buffer *buffer, uint64_t offset, char *to, uint64_t size);
void sn_stager_write(const struct sn_buffer *buffer, uint64_t offset, const char *from,
                     uint64_t size);

/* Starts to copy bytes of a GPU's buffer, in its outbound stream, to memory of any kind. */
int32_t sn_stager_gather(const struct sn_buffer *buffer, uint64_t offset, char *to, uint64_t size);

/* Starts the opposite, in the inbound stream, for the first `size` bytes of these pieces. */
int32_t sn_stager_scatter(struct sn_stager *stager, const struct iovec *pieces, const char *from,
                          uint64_t size);

/* Gives the buffer this status if it is a failure, and its first. */
void sn_stager_note(struct sn_scatter *scatter, int32_t status);

/* On return no copy to or from the buffer is under way. */
void sn_stager_forget(const struct sn_scatter *scatter);

#endif
