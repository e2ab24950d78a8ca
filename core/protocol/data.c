#include "protocol/data.h"

#include "protocol/native.h"
#include "protocol/relay.h"

static uint64_t relay(struct sn_peer *peer, enum sn_frame_type type,
                      const struct sn_data_head *head, const struct sn_buffer *buffer,
                      uint64_t offset, uint64_t end)
{
    uint64_t size = sn_min(end - offset, SN_RELAY_SLOT);
    uint64_t header = sn_header(type, 0, sizeof *head, sizeof *head + size);
    return sn_relay_send(peer, header, head, buffer, offset) ? size : 0;
}

uint64_t sn_data_send(struct sn_endpoint *endpoint, enum sn_frame_type type,
                      struct sn_data_head head, const struct sn_buffer *buffer, uint64_t offset,
                      uint64_t end, bool in_place)
{
    if (sn_buffer_stager(buffer) && sn_relay_takes(sn_peer_of(endpoint), buffer))
        return relay(sn_peer_of(endpoint), type, &head, buffer, offset, end);
    struct iovec pieces[SN_FRAME_PIECES];
    uint64_t size = sn_min(end - offset, endpoint->link->max_bulk);
    /* A frame that is copied is faster from the start of a cache line, so end this one on one. */
    if (size < end - offset && size > SN_FRAME_LEAST_LIMIT && size <= SN_FRAME_MOST &&
        !buffer->scatter)
        size -= ((uintptr_t)buffer->data + offset + size) % SN_CACHE_LINE;
    pieces[0] = (struct iovec){&head, sizeof head};
    unsigned count = 1 + sn_buffer_slice(buffer, offset, &size, pieces + 1, SN_FRAME_PIECES - 1);
    uint64_t header = sn_header(type, 0, sizeof head, sizeof head + size);
    bool taken = in_place && count > 1 ? sn_native_send(endpoint, header, pieces, count, &pieces[1])
                                       : sn_endpoint_send(endpoint, header, pieces, count, 0);
    return taken ? size : 0;
}

struct sn_data_head sn_data_head_of(const struct sn_bulk *bulk)
{
    struct sn_data_head head = {0};
    if (sn_header_id(bulk->header) == sizeof head)
        memcpy(&head, bulk->head, sizeof head);
    return head;
}

int32_t sn_data_place(struct sn_bulk *bulk, const struct sn_buffer *buffer, uint64_t offset,
                      uint64_t end)
{
    uint64_t body_size = sn_bulk_body_size(bulk->header), size = body_size - bulk->done;
    if (!sn_fits(offset, body_size, end))
        return sn_violation("more data than was asked for");
    bulk->count =
        sn_buffer_locate(buffer, offset + bulk->done, &size, bulk->pieces, SN_FRAME_PIECES);
    bulk->stager = sn_buffer_stager(buffer);
    bulk->size = (uint32_t)size;
    return SENNIT_OK;
}
