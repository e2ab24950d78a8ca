/*
 * A ring of frames with one writer and one reader, who need not trust each other.
 *
 * Each frame starts on a cache line, with its header. The header is stored last and carries the
 * mark of the current lap, so a small frame and the news of it are one line, and the reader never
 * writes to the ring. The reader reports what it has consumed only every few KiB.
 *
 * The writer ends each lap with a frame of type 0, and chooses where: that is the ring's reach. It
 * starts short, so that small messages stay in few pages, and doubles while frames are long or the
 * reader lags. Long transfers are fastest in laps that outgrow the cores' private caches. A ring
 * that has gone quiet can be trimmed, which gives its pages back and makes it short again.
 */
#ifndef SN_TRANSPORT_RING_H
#define SN_TRANSPORT_RING_H

#include "base/copier.h"
#include "base/cpu.h"
#include "transport/transport.h"

#include <stdatomic.h>

enum {
    /* Any ring may reach this far. Past that, the rings of one worker share an allowance. */
    SN_RING_FREE_REACH = 256 * SN_KIB,
    SN_RING_ALLOWANCE = 16 * SN_MIB,
    SN_RING_PREFETCH = 8 * SN_CACHE_LINE,
    /* A stream of tiny frames takes this much from the reader's cache at a time. */
    SN_RING_CLAIM = 16 * SN_CACHE_LINE,
    /* The longest payload that fits one line with its header and tail. */
    SN_RING_TINY = SN_CACHE_LINE - 2 * SN_HEADER_SIZE
};

/* One side's view of a ring. Positions count bytes from the start of time. */
struct sn_ring {
    /* The next header; and how far frames may go before this side must look up from them. */
    char *at, *limit;
    /* The current lap's mark, in its place in a header. */
    uint64_t mark;
    char *base;
    uint64_t size, lap_start;
    /* Of the last frame that the reader took in the usual way. */
    uint64_t last_span;
    _Atomic uint64_t *consumed;
};

/* What the rings that one worker writes have in common. */
struct sn_ring_share {
    /* How much of the allowance is taken, and how many rings reach further than at first. */
    uint64_t extra_reach, wide;
};

struct sn_ring_writer {
    struct sn_ring ring;
    /* Where the link's owner may write: a word of the reader's, and its value while that polls. */
    const _Atomic uint32_t *reader_state;
    uint32_t state_while_polling;
    uint64_t reach, consumed_seen;
    /* Where it stood when it was opened, trimmed, or last asked whether it is quiet. */
    uint64_t rested_at;
    /* Where it stood when frames last came the other way. In a dialogue that is just behind. */
    const char *at_last_read;
    struct sn_ring_share *share;
    struct sn_copier copier;
    /* At this reach. */
    uint8_t laps;
    /* It has used more than a page or two since it was opened or trimmed. */
    bool grown;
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

static inline uint64_t sn_ring_span(uint64_t header)
{
    return sn_align_up(SN_HEADER_SIZE + sn_header_length(header), SN_CACHE_LINE);
}

/* Whether the line begins with a header of this lap, or with bytes that would pass for one. */
static inline bool sn_ring_peek_at(const struct sn_ring *ring, const char *line, uint64_t *header)
{
    *header = atomic_load_explicit((_Atomic uint64_t *)line, memory_order_acquire);
    return sn_header_mark(*header ^ ring->mark) == 0;
}

/* ---- Writing ---- */

/* `base` is zeroed memory. Both sides begin at the same `start`, a multiple of a line. */
void sn_ring_open_writer(struct sn_ring_writer *writer, char *base, uint64_t size, uint64_t start,
                         _Atomic uint64_t *consumed, struct sn_ring_share *share);

/* Gives back what it took of the allowance. */
void sn_ring_close_writer(struct sn_ring_writer *writer);

/*
 * For a grown ring in shared memory. Trims it, and returns true, if little has been written since
 * the last call and the reader has taken that.
 */
bool sn_ring_trim_if_quiet(struct sn_ring_writer *writer);

/* Whether it is wide enough for long frames, or is one of the few that may become so for speed. */
bool sn_ring_may_widen(const struct sn_ring_writer *writer);

/* As the sends of a link. */
bool sn_ring_write(struct sn_ring_writer *writer, uint64_t header, const struct iovec *pieces,
                   unsigned count);
bool sn_ring_write_short(struct sn_ring_writer *writer, uint64_t header, const void *payload,
                         uint64_t size, uint64_t tail);

SN_HOT_INLINE void sn_ring_publish(char *frame, uint64_t marked_header, const char *next)
{
    atomic_store_explicit((_Atomic uint64_t *)frame, marked_header, memory_order_release);
    /* Takes a line from the reader's cache well before it is written. */
    sn_prefetch_for_write(next + SN_RING_PREFETCH);
}

/*
 * Some processors ignore a prefetch for writing if they already share the line, and a stream of
 * tiny frames would then wait for each line in turn. Stores that follow one another fetch their
 * lines together. They would only delay a writer that awaits a reply.
 */
SN_HOT_INLINE void sn_ring_claim_ahead(const struct sn_ring_writer *writer, char *frame)
{
    enum {
        SHORTEST_STREAM = 4 * SN_CACHE_LINE
    };
    if (SN_LIKELY((uintptr_t)frame % SN_RING_CLAIM != 0) || !writer->grown ||
        (uintptr_t)frame - (uintptr_t)writer->at_last_read < SHORTEST_STREAM ||
        writer->ring.limit - frame < SN_RING_CLAIM + SN_RING_CLAIM)
        return;
    char *first = frame + SN_RING_CLAIM;
    for (char *line = first; line < first + SN_RING_CLAIM; line += SN_CACHE_LINE)
        atomic_store_explicit((_Atomic uint64_t *)line, 0, memory_order_relaxed);
}

/*
 * The usual case of sn_ring_write_short, with no call in it. Returns false, having done nothing,
 * in any other. The stores to the frame follow one another, because the reader is polling that
 * line and would take it back in any gap between them.
 */
SN_HOT_INLINE bool sn_ring_write_tiny_with(struct sn_ring_writer *writer, uint64_t header,
                                           const void *payload, uint64_t size, const uint64_t *tail,
                                           size_t words)
{
    struct sn_ring *ring = &writer->ring;
    char *frame = ring->at, *next = frame + SN_CACHE_LINE;
    uint64_t stale;
    if (SN_UNLIKELY(size > SN_RING_TINY - (words - 1) * sizeof *tail || next >= ring->limit ||
                    sn_ring_peek_at(ring, next, &stale)))
        return false;
    ring->at = next;
    header |= ring->mark;
    for (size_t i = 0; i < words; i++)
        sn_store64(frame + SN_HEADER_SIZE + size + i * sizeof *tail, tail[i]);
    sn_copy_tiny(frame + SN_HEADER_SIZE, payload, size);
    sn_ring_publish(frame, header, next);
    sn_ring_claim_ahead(writer, frame);
    return true;
}

SN_HOT_INLINE bool sn_ring_write_tiny(struct sn_ring_writer *writer, uint64_t header,
                                      const void *payload, uint64_t size, uint64_t tail)
{
    return sn_ring_write_tiny_with(writer, header, payload, size, &tail, 1);
}

/* After a write: whether the reader is sure to find the frame with no fence and no word of it. */
SN_HOT_INLINE bool sn_ring_is_polled(const struct sn_ring_writer *writer)
{
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(writer->reader_state, memory_order_relaxed) ==
           writer->state_while_polling;
}

/* For a writer that found no room: whether the reader has reported since. */
static inline bool sn_ring_room_came(const struct sn_ring_writer *writer)
{
    return atomic_load_explicit(writer->ring.consumed, memory_order_acquire) !=
           writer->consumed_seen;
}

/* ---- Reading ---- */

void sn_ring_open_reader(struct sn_ring *ring, char *base, uint64_t size, uint64_t start,
                         _Atomic uint64_t *consumed);

static inline bool sn_ring_has_frame(const struct sn_ring *ring)
{
    uint64_t header;
    return sn_ring_peek_at(ring, ring->at, &header);
}

/* Whether no frame waits, or so few tiny ones that the reader is among the writer's lines. */
static inline bool sn_ring_is_near_writer(const struct sn_ring *ring)
{
    enum {
        DISTANCE = 4 * SN_RING_CLAIM
    };
    uint64_t header;
    if (!sn_ring_peek_at(ring, ring->at, &header))
        return true;
    return sn_ring_span(header) == SN_CACHE_LINE && ring->base + ring->size - ring->at > DISTANCE &&
           !sn_ring_peek_at(ring, ring->at + DISTANCE, &header);
}

/*
 * For a reader that has found no frame. The next is likely to be as long as the last. If its later
 * lines are polled too, they come from the writer's cache beside the first, and not after it.
 */
SN_HOT_INLINE void sn_ring_expect_frame(const struct sn_ring *ring)
{
    if (ring->last_span > SN_RING_PREFETCH)
        return;
    for (uint64_t ahead = SN_CACHE_LINE; ahead < ring->last_span; ahead += SN_CACHE_LINE)
        __builtin_prefetch(ring->at + ahead);
}

/* Whether the next frame has come, fits one line, and is not due to be reported. */
SN_HOT_INLINE bool sn_ring_peek_tiny(const struct sn_ring *ring, uint64_t *header)
{
    return sn_ring_peek_at(ring, ring->at, header) &&
           sn_header_length(*header) <= SN_CACHE_LINE - SN_HEADER_SIZE &&
           ring->at + SN_CACHE_LINE < ring->limit;
}

/* Passes that frame, and returns its bytes. They stay valid until the ring is next read. */
SN_HOT_INLINE const char *sn_ring_take_tiny(struct sn_ring *ring)
{
    const char *frame = ring->at;
    ring->at += SN_CACHE_LINE;
    __builtin_prefetch(frame + SN_RING_PREFETCH);
    return frame + SN_HEADER_SIZE;
}

/* For a frame that ends a lap, is bulk or corrupt, or is due to be reported. */
void sn_ring_read_and_report(struct sn_ring *ring, struct sn_link *link, uint64_t header);

/* Delivers the next frame to the link's owner. A corrupt one fails the link. */
SN_HOT_INLINE enum sn_ring_result sn_ring_read(struct sn_ring *ring, struct sn_link *link)
{
    char *frame = ring->at;
    uint64_t header;
    if (!sn_ring_peek_at(ring, frame, &header))
        return SN_RING_EMPTY;
    uintptr_t next = (uintptr_t)frame + sn_ring_span(header);
    if (SN_UNLIKELY(next >= (uintptr_t)ring->limit || (int8_t)sn_header_type(header) <= 0)) {
        sn_ring_read_and_report(ring, link, header);
        return SN_RING_READ_AND_REPORTED;
    }
    ring->at = (char *)next;
    ring->last_span = sn_ring_span(header);
    link->events->received(link, header, frame + SN_HEADER_SIZE);
    return SN_RING_READ;
}

#endif
