/*
 * A ring of frames with one writer and one reader, who need not trust each other.
 *
 * Each frame starts on a cache line, with its lead. The lead is stored last and carries the mark
 * of the current lap, so a small frame and the news of it are one line, and the reader never
 * writes to the ring. A frame that would cross the end is put after a filler frame of type 0.
 * The reader reports what it has consumed only once in an eighth of a lap.
 */
#ifndef SN_TRANSPORT_RING_H
#define SN_TRANSPORT_RING_H

#include "base/cpu.h"
#include "transport/transport.h"

#include <stdatomic.h>

/* One side's view. Positions count bytes from the start of time. */
struct sn_ring {
    char *base;
    uint64_t size, position;
    /* For the writer, the end of the known free space; for the reader, when to report next. */
    uint64_t limit;
    _Atomic uint64_t *consumed;
    uint32_t lap_shift;
    /* The writer's latest sight of `consumed`. */
    uint64_t consumed_seen;
    /* The writer's latest frame of several lines ends here. See sn_ring_advance. */
    uint64_t payload_end;
};

enum {
    SN_RING_PREFETCH = 8 * SN_CACHE_LINE
};

enum sn_ring_result {
    SN_RING_EMPTY,
    SN_RING_READ,
    SN_RING_READ_AND_REPORTED
};

static inline uint32_t sn_ring_max_frame(uint64_t ring_size)
{
    return (uint32_t)sn_min(ring_size / 4, SN_FRAME_MOST);
}

/* Short enough that the two sides copy at once, and long enough to pay for the frame. */
static inline uint32_t sn_ring_max_bulk(uint64_t ring_size)
{
    return (uint32_t)sn_min(ring_size / 8, SN_FRAME_MOST / 2);
}

/* `base` is zeroed memory. Both sides begin at the same `start`, a multiple of a line. */
void sn_ring_init(struct sn_ring *ring, char *base, uint64_t size, uint64_t start,
                  _Atomic uint64_t *consumed);

static inline _Atomic uint64_t *sn_ring_lead_at(const struct sn_ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)(ring->base + (position & (ring->size - 1)));
}

static inline uint8_t sn_ring_mark(const struct sn_ring *ring, uint64_t position)
{
    return (uint8_t)(position >> ring->lap_shift | 0x80);
}

static inline uint64_t sn_ring_span(uint64_t lead)
{
    return sn_align_up(SN_LEAD_SIZE + sn_lead_length(lead), SN_CACHE_LINE);
}

/* ---- Writing ---- */

bool sn_ring_make_room(struct sn_ring *ring, uint64_t span);

/* One line past the frame is kept free too. */
SN_HOT_INLINE bool sn_ring_has_room(struct sn_ring *ring, uint64_t lead)
{
    uint64_t span = sn_ring_span(lead);
    return SN_LIKELY(ring->position + span < ring->limit) || sn_ring_make_room(ring, span);
}

/* A frame that has its place. Storing `lead` at `start` publishes it. */
struct sn_ring_frame {
    char *start;
    uint64_t lead;
};

/*
 * Does all of the writer's own work first, so that the stores to the frame follow one another. The
 * reader is polling that line, and would take it back in any gap between them.
 */
SN_HOT_INLINE struct sn_ring_frame sn_ring_advance(struct sn_ring *ring, uint64_t lead)
{
    uint64_t position = ring->position, next = position + sn_ring_span(lead);
    if (next - position > SN_CACHE_LINE)
        ring->payload_end = next;
    /* The next line may begin with the last lap's payload, which must not pass for a lead. */
    if (next < ring->payload_end + ring->size) {
        _Atomic uint64_t *after = sn_ring_lead_at(ring, next);
        if (sn_lead_mark(atomic_load_explicit(after, memory_order_relaxed)) ==
            sn_ring_mark(ring, next))
            atomic_store_explicit(after, 0, memory_order_relaxed);
    }
    ring->position = next;
    return (struct sn_ring_frame){(char *)sn_ring_lead_at(ring, position),
                                  sn_lead_marked(lead, sn_ring_mark(ring, position))};
}

SN_HOT_INLINE void sn_ring_publish(const struct sn_ring *ring, struct sn_ring_frame frame)
{
    atomic_store_explicit((_Atomic uint64_t *)frame.start, frame.lead, memory_order_release);
    /* Takes a line from the reader's cache well before it is written. */
    sn_prefetch_for_write((const void *)sn_ring_lead_at(ring, ring->position + SN_RING_PREFETCH));
}

SN_HOT_INLINE bool sn_ring_write_short(struct sn_ring *ring, uint64_t lead, const void *payload,
                                       uint64_t size, uint64_t tail)
{
    if (SN_UNLIKELY(!sn_ring_has_room(ring, lead)))
        return false;
    struct sn_ring_frame frame = sn_ring_advance(ring, lead);
    sn_copy(frame.start + SN_LEAD_SIZE, payload, size);
    if (sn_lead_length(lead) != size)
        sn_store64(frame.start + SN_LEAD_SIZE + size, tail);
    sn_ring_publish(ring, frame);
    return true;
}

bool sn_ring_write(struct sn_ring *ring, uint64_t lead, const struct iovec *pieces, unsigned count);

/* For a writer that found no room: whether the reader has reported since. */
static inline bool sn_ring_room_came(const struct sn_ring *ring)
{
    return atomic_load_explicit(ring->consumed, memory_order_acquire) != ring->consumed_seen;
}

/* ---- Reading ---- */

static inline bool sn_ring_peek(const struct sn_ring *ring, uint64_t *lead)
{
    *lead = atomic_load_explicit(sn_ring_lead_at(ring, ring->position), memory_order_acquire);
    return sn_lead_mark(*lead) == sn_ring_mark(ring, ring->position);
}

static inline bool sn_ring_has_frame(const struct sn_ring *ring)
{
    uint64_t lead;
    return sn_ring_peek(ring, &lead);
}

/* Delivers the next frame to the link's owner. A corrupt one fails the link. */
SN_HOT_INLINE enum sn_ring_result sn_ring_read(struct sn_ring *ring, struct sn_link *link)
{
    uint64_t lead;
    if (!sn_ring_peek(ring, &lead))
        return SN_RING_EMPTY;
    uint64_t offset = ring->position & (ring->size - 1), span = sn_ring_span(lead);
    ring->position += span;
    if (SN_UNLIKELY(offset + span > ring->size))
        link->events->failed(link, SENNIT_ERR_PROTOCOL, "a frame overruns its ring");
    else if (SN_LIKELY(sn_lead_type(lead) != 0))
        sn_link_deliver(link, lead, ring->base + offset + SN_LEAD_SIZE);
    if (SN_LIKELY(ring->position < ring->limit))
        return SN_RING_READ;
    ring->limit = ring->position + ring->size / 8;
    atomic_store_explicit(ring->consumed, ring->position, memory_order_release);
    return SN_RING_READ_AND_REPORTED;
}

#endif
