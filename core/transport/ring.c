#include "transport/ring.h"

#include "memory/segment.h"

enum {
    FIRST_REACH = 32 * SN_KIB,
    /* A lap that ends before this leaves too little room for a message until its reader moves. */
    SHORTEST_TRIMMED_LAP = 2 * FIRST_REACH,
    TRIMMED_LAP_END = SHORTEST_TRIMMED_LAP + 2 * FIRST_REACH,
    FRAMES_PER_LAP = 64,
    FEW_RINGS = 4,
    /* What the rings of one worker together spend on laps that are long only to be fast. */
    LONG_LAPS = 2 * SN_MIB,
    /* A new page costs several times its copy, so such a lap doubles only after this many. */
    LAPS_PER_DOUBLING = 16,
    /* So much may be written before a ring is worth trimming. */
    SLIGHT_USE = 8 * SN_KIB,
    MOST_UNREPORTED = 4 * SN_KIB,
    MOST_PREFETCHED = 16 * SN_KIB
};

static uint64_t offset_of(const struct sn_ring *ring)
{
    return (uint64_t)(ring->at - ring->base);
}

static uint64_t mark_for(const struct sn_ring *ring, uint64_t lap_start)
{
    return sn_header_marked(0, (uint8_t)(lap_start >> __builtin_ctzll(ring->size) | 0x80));
}

static void open_ring(struct sn_ring *ring, char *base, uint64_t size, uint64_t start,
                      _Atomic uint64_t *consumed)
{
    ring->base = base;
    ring->at = ring->limit = base + start;
    ring->size = size;
    ring->lap_start = ring->last_span = 0;
    ring->consumed = consumed;
    ring->mark = mark_for(ring, 0);
}

static void begin_next_lap(struct sn_ring *ring)
{
    ring->at = ring->base;
    ring->lap_start += ring->size;
    ring->mark = mark_for(ring, ring->lap_start);
}

/* ---- Writing ---- */

static uint64_t position_of(const struct sn_ring *ring)
{
    return ring->lap_start + offset_of(ring);
}

void sn_ring_open_writer(struct sn_ring_writer *writer, char *base, uint64_t size, uint64_t start,
                         _Atomic uint64_t *consumed, struct sn_ring_share *share)
{
    *writer = (struct sn_ring_writer){.reach = sn_min(size, FIRST_REACH), .share = share};
    open_ring(&writer->ring, base, size, start, consumed);
}

void sn_ring_close_writer(struct sn_ring_writer *writer)
{
    if (writer->reach <= FIRST_REACH)
        return;
    writer->share->extra_reach -= sn_excess(writer->reach, SN_RING_FREE_REACH);
    writer->share->wide--;
    writer->reach = FIRST_REACH;
}

bool sn_ring_may_widen(const struct sn_ring_writer *writer)
{
    return writer->reach > FIRST_REACH || writer->share->wide < FEW_RINGS;
}

static bool reach_further(struct sn_ring_writer *writer)
{
    if (writer->reach == writer->ring.size)
        return false;
    if (writer->reach >= SN_RING_FREE_REACH) {
        if (writer->share->extra_reach + writer->reach > SN_RING_ALLOWANCE)
            return false;
        writer->share->extra_reach += writer->reach;
    }
    writer->share->wide += writer->reach == FIRST_REACH;
    writer->grown = true;
    writer->reach *= 2;
    writer->laps = 0;
    return true;
}

/* The writer is past its reach in a first lap that starts there, or in one that a trim let run. */
static uint64_t lap_end(const struct sn_ring_writer *writer)
{
    uint64_t offset = offset_of(&writer->ring), size = writer->ring.size;
    if (offset < writer->reach)
        return writer->reach;
    return offset < TRIMMED_LAP_END ? sn_min(size, TRIMMED_LAP_END) : size;
}

/* The next line may begin with an earlier lap's bytes, which must not pass for a header. */
static void clear_next_header(struct sn_ring *ring)
{
    uint64_t stale;
    if (sn_ring_peek_at(ring, ring->at, &stale))
        atomic_store_explicit((_Atomic uint64_t *)ring->at, 0, memory_order_relaxed);
}

static void end_lap(struct sn_ring *ring)
{
    char *last = ring->at;
    uint64_t header = ring->mark;
    begin_next_lap(ring);
    clear_next_header(ring);
    sn_ring_publish(last, header, ring->at);
    for (size_t ahead = 0; ahead < SN_RING_PREFETCH; ahead += SN_CACHE_LINE)
        sn_prefetch_for_write(ring->at + ahead);
}

/* A long transfer can wait for its reader, whereas a message's sender would like to go on. */
static bool wants_longer_lap(const struct sn_ring_writer *writer, uint64_t header, uint64_t unread)
{
    uint64_t span = sn_ring_span(header), reach = writer->reach;
    /* In a shorter lap, the frame could wait for ever for the reader to get out of its way. */
    if (reach <= 2 * span + 2 * MOST_UNREPORTED ||
        (unread > reach / 2 && (reach < SN_RING_FREE_REACH || !sn_header_is_bulk(header))))
        return true;
    return writer->laps >= LAPS_PER_DOUBLING && reach < FRAMES_PER_LAP * span &&
           2 * reach <= LONG_LAPS / sn_max(writer->share->wide, 1);
}

/* One line past each frame is kept free, for the header that follows it. */
static bool make_room(struct sn_ring_writer *writer, uint64_t header)
{
    uint64_t span = sn_ring_span(header);
    struct sn_ring *ring = &writer->ring;
    uint64_t offset = offset_of(ring), position = position_of(ring);
    writer->consumed_seen = atomic_load_explicit(ring->consumed, memory_order_acquire);
    uint64_t consumed = sn_min(writer->consumed_seen, position);
    while (offset + span >= lap_end(writer) &&
           wants_longer_lap(writer, header, position - consumed) && reach_further(writer)) {
    }
    bool wraps = offset + span >= lap_end(writer);
    if ((wraps ? ring->lap_start + ring->size : position) + span >= consumed + ring->size)
        return false;
    if (wraps) {
        end_lap(ring);
        writer->laps += writer->laps < LAPS_PER_DOUBLING;
    }
    uint64_t end = sn_min(consumed + ring->size - ring->lap_start, lap_end(writer));
    if (offset_of(ring) + span >= SLIGHT_USE &&
        offset_of(ring) < sn_max(writer->reach, TRIMMED_LAP_END))
        writer->grown = true;
    ring->limit = ring->base +
                  (writer->grown || offset_of(ring) >= SLIGHT_USE ? end : sn_min(end, SLIGHT_USE));
    return true;
}

/*
 * The reader reports only every few KiB, so that much may look unread for ever. All pages go
 * but those from its report to the last frame, and the first. A long lap ends here.
 */
bool sn_ring_trim_if_quiet(struct sn_ring_writer *writer)
{
    struct sn_ring *ring = &writer->ring;
    uint64_t position = position_of(ring), written = position - writer->rested_at;
    uint64_t consumed =
        sn_min(atomic_load_explicit(ring->consumed, memory_order_acquire), position);
    writer->rested_at = position;
    if (written > writer->reach / 8 || consumed < ring->lap_start ||
        position - consumed > MOST_UNREPORTED)
        return false;
    char *unread = ring->base + (consumed - ring->lap_start), *after = ring->at + SN_CACHE_LINE;
    if (consumed - ring->lap_start >= SHORTEST_TRIMMED_LAP)
        end_lap(ring);
    sn_pages_discard(ring->base + SN_CACHE_LINE, unread);
    sn_pages_discard(after, ring->base + ring->size);
    sn_ring_close_writer(writer);
    writer->grown = false;
    ring->limit = ring->at;
    return true;
}

/* Returns where the frame goes, or NULL if there is no room. */
SN_HOT_INLINE char *begin_frame(struct sn_ring_writer *writer, uint64_t header)
{
    uint64_t span = sn_ring_span(header);
    struct sn_ring *ring = &writer->ring;
    if (span >= (uint64_t)(ring->limit - ring->at) && !make_room(writer, header))
        return NULL;
    char *frame = ring->at;
    ring->at += span;
    clear_next_header(ring);
    return frame;
}

/*
 * The next frame is likely to be as long as this one. Its lines are taken from the reader's cache
 * now, when nobody waits for them; all but the first, which the reader polls.
 */
SN_HOT_INLINE void end_frame(struct sn_ring *ring, char *frame, uint64_t header, uint64_t span)
{
    sn_ring_publish(frame, header | ring->mark, ring->at);
    if (span > MOST_PREFETCHED)
        return;
    uint64_t end = sn_min(sn_max(span, SN_RING_PREFETCH), (uint64_t)(ring->limit - ring->at));
    for (uint64_t ahead = sn_excess(SN_RING_PREFETCH, span) + SN_CACHE_LINE; ahead < end;
         ahead += SN_CACHE_LINE)
        sn_prefetch_for_write(ring->at + ahead);
}

bool sn_ring_write(struct sn_ring_writer *writer, uint64_t header, const struct iovec *pieces,
                   unsigned count)
{
    uint64_t span = sn_ring_span(header);
    char *frame = begin_frame(writer, header);
    if (!frame)
        return false;
    char *bytes = frame + SN_HEADER_SIZE;
    for (unsigned i = 0; i < count; bytes += pieces[i++].iov_len)
        sn_copier_copy(&writer->copier, bytes, pieces[i].iov_base, pieces[i].iov_len);
    end_frame(&writer->ring, frame, header, span);
    return true;
}

bool sn_ring_write_short(struct sn_ring_writer *writer, uint64_t header, const void *payload,
                         uint64_t size, uint64_t tail)
{
    uint64_t span = sn_ring_span(header);
    char *frame = begin_frame(writer, header);
    if (!frame)
        return false;
    sn_copier_copy(&writer->copier, frame + SN_HEADER_SIZE, payload, size);
    if (sn_header_length(header) > size)
        sn_store64(frame + SN_HEADER_SIZE + size, tail);
    end_frame(&writer->ring, frame, header, span);
    return true;
}

/* ---- Reading ---- */

static void report(struct sn_ring *ring)
{
    uint64_t offset = offset_of(ring), step = sn_min(ring->size / 8, MOST_UNREPORTED);
    ring->limit = ring->base + sn_min(offset + step, ring->size);
    atomic_store_explicit(ring->consumed, ring->lap_start + offset, memory_order_release);
}

void sn_ring_open_reader(struct sn_ring *ring, char *base, uint64_t size, uint64_t start,
                         _Atomic uint64_t *consumed)
{
    open_ring(ring, base, size, start, consumed);
    report(ring);
}

void sn_ring_read_and_report(struct sn_ring *ring, struct sn_link *link, uint64_t header)
{
    const char *bytes = ring->at + SN_HEADER_SIZE;
    if (sn_header_type(header) == 0) {
        begin_next_lap(ring);
    } else if (offset_of(ring) + sn_ring_span(header) < ring->size) {
        ring->at += sn_ring_span(header);
        sn_link_deliver(link, header, bytes);
    } else {
        link->events->failed(link, SENNIT_ERR_PROTOCOL, "a frame overruns its ring");
    }
    report(ring);
}
