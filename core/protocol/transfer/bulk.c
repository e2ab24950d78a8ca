/* Sends a stretch of a buffer as a bulk frame, and finds the place for one that arrives. */
#include "protocol/transfer/transfer.h"

#include "protocol/gpu/gpu.h"

/* A frame that is copied is faster from the start of a cache line, so this one ends on one. */
static uint64_t frame_size(const struct sn_link *link, const struct sn_buffer *buffer,
                           uint64_t offset, uint64_t left)
{
    uint64_t size = sn_min(left, link->max_bulk);
    if (size < left && size > SN_FRAME_LEAST_LIMIT && size <= SN_FRAME_MOST && !buffer->scatter)
        size -= ((uintptr_t)buffer->data + offset + size) % SN_CACHE_LINE;
    return size;
}

void sn_bulk_shorten(struct sn_bulk_out *out, uint64_t size)
{
    out->size = size;
    if (!out->by_ipc)
        out->count = 1 + sn_buffer_slice(&out->request->buffer, out->offset, &out->size,
                                         out->pieces + 1, SN_FRAME_PIECES - 1);
}

bool sn_bulk_plan(struct sn_bulk_out *out, struct sn_request *request, uint64_t offset,
                  uint64_t left, struct sn_bulk_way way)
{
    struct sn_endpoint *ep = request->endpoint;
    out->request = request;
    out->way = way;
    out->offset = offset;
    out->path = NULL;
    out->by_ipc = false;
    if (way.striped_size > 0) {
        if (!(out->path = sn_stripe_plan(ep, way.striped_size, &left, way.behind)))
            return false;
    } else if ((out->by_ipc = sn_ipc_takes(ep, &request->buffer))) {
        left = sn_min(left, SN_IPC_SLOT);
    } else {
        left = frame_size(ep->link, &request->buffer, offset, left);
    }
    sn_bulk_shorten(out, left);
    return true;
}

bool sn_bulk_send(struct sn_bulk_out *out, enum sn_frame_type type, uint32_t flags,
                  struct iovec head)
{
    struct sn_endpoint *ep = out->request->endpoint;
    uint64_t header = sn_header(type, flags, (uint32_t)head.iov_len, head.iov_len + out->size);
    out->pieces[0] = head;
    if (out->by_ipc)
        return sn_ipc_send(ep, header, head.iov_base, &out->request->buffer, out->offset);
    if (out->path)
        return sn_stripe_send(&(struct sn_stripe){out->request, out->offset, out->path,
                                                  out->way.behind, out->way.counts_receipts},
                              header, out->pieces, out->count);
    if (out->way.in_place && out->count > 1)
        return sn_rdma_send(ep, header, out->pieces, out->count, &out->pieces[1]);
    return sn_endpoint_send(ep, header, out->pieces, out->count, out->way.send_flags);
}

uint64_t sn_data_send(struct sn_request *request, enum sn_frame_type type, struct sn_data_head head,
                      uint64_t offset, uint64_t left, struct sn_bulk_way way)
{
    struct sn_bulk_out out;
    bool sent = sn_bulk_plan(&out, request, offset, left, way) &&
                sn_bulk_send(&out, type, 0, (struct iovec){&head, sizeof head});
    return sent ? out.size : 0;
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
    bulk->offset = offset + bulk->done;
    if (sn_buffer_is_packed(buffer)) {
        bulk->pieces[0] = sn_buffer_packing_room(buffer, &size);
        bulk->count = 1;
        bulk->buffer = buffer;
    } else {
        bulk->count = sn_buffer_locate(buffer, bulk->offset, &size, bulk->pieces, SN_FRAME_PIECES);
        if ((bulk->stager = sn_buffer_stager(buffer)))
            bulk->buffer = buffer;
    }
    bulk->size = (uint32_t)size;
    return SENNIT_OK;
}
