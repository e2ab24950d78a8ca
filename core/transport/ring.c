#include "transport/ring.h"

void sn_ring_init(struct sn_ring *ring, char *base, uint64_t size, uint64_t start,
                  _Atomic uint64_t *consumed)
{
    *ring = (struct sn_ring){.size = size,
                             .position = start,
                             .limit = start,
                             .consumed = consumed,
                             .lap_shift = (uint32_t)__builtin_ctzll(size)};
    ring->base = base;
}

/* Also keeps `limit` within the lap, so that the fast path need not look for the ring's end. */
bool sn_ring_make_room(struct sn_ring *ring, uint64_t span)
{
    ring->consumed_seen = atomic_load_explicit(ring->consumed, memory_order_acquire);
    uint64_t free_end = sn_min(ring->consumed_seen, ring->position) + ring->size;
    uint64_t lap_end = (ring->position | (ring->size - 1)) + 1;
    bool wraps = ring->position + span > lap_end;
    if ((wraps ? lap_end : ring->position) + span >= free_end)
        return false;
    if (wraps) {
        uint64_t filler = sn_lead(0, 0, 0, lap_end - ring->position - SN_LEAD_SIZE);
        sn_ring_publish(ring, sn_ring_advance(ring, filler));
        lap_end += ring->size;
    }
    ring->limit = sn_min(free_end, lap_end);
    return true;
}

bool sn_ring_write(struct sn_ring *ring, uint64_t lead, const struct iovec *pieces, unsigned count)
{
    if (!sn_ring_has_room(ring, lead))
        return false;
    struct sn_ring_frame frame = sn_ring_advance(ring, lead);
    char *bytes = frame.start + SN_LEAD_SIZE;
    for (unsigned i = 0; i < count; i++) {
        sn_copy(bytes, pieces[i].iov_base, pieces[i].iov_len);
        bytes += pieces[i].iov_len;
    }
    sn_ring_publish(ring, frame);
    return true;
}
