/*
 * Moves a large body. A message, a put and a get differ in how the two sides agree on the transfer,
 * and then share this: bulk frames, which may be stripes or go by GPU IPC, or else RDMA.
 */
#ifndef SN_PROTOCOL_TRANSFER_TRANSFER_H
#define SN_PROTOCOL_TRANSFER_TRANSFER_H

#include "protocol/paths/paths.h"

/* ---- bulk.c: by frames ---- */

/* How to send a stretch of a request's buffer. All zeros is by copies on the ordered link. */
struct sn_bulk_way {
    /* Not 0 to stripe it, as a part of a transfer of this size. See sn_stripe_plan. */
    uint64_t striped_size;
    bool behind;
    /* The request's `finished` is to be called at each stripe's receipt. */
    bool counts_receipts;
    /* The link may read the bytes where they lie, until it has handed the frame over. */
    bool in_place;
    uint32_t send_flags;
};

/* A bulk frame that is about to be sent. */
struct sn_bulk_out {
    struct sn_request *request;
    struct sn_bulk_way way;
    /* The stretch of the request's buffer that is its body. */
    uint64_t offset, size;
    struct sn_path *path;
    bool by_ipc;
    /* The first piece is kept for the head. */
    unsigned count;
    struct iovec pieces[SN_FRAME_PIECES];
};

/* Decides which way the next frame goes, and how many of `left` bytes it holds. False to wait. */
bool sn_bulk_plan(struct sn_bulk_out *out, struct sn_request *request, uint64_t offset,
                  uint64_t left, struct sn_bulk_way way);

/* For a head that cannot describe as much as was planned. */
void sn_bulk_shorten(struct sn_bulk_out *out, uint64_t size);

/* Returns false if there was no room. */
bool sn_bulk_send(struct sn_bulk_out *out, enum sn_frame_type type, uint32_t flags,
                  struct iovec head);

/* Plans and sends a frame with a data head. Returns how many bytes went, which is 0 to wait. */
uint64_t sn_data_send(struct sn_request *request, enum sn_frame_type type, struct sn_data_head head,
                      uint64_t offset, uint64_t left, struct sn_bulk_way way);

/* The head of an arriving frame, which is zeros if it is malformed. */
struct sn_data_head sn_data_head_of(const struct sn_bulk *bulk);

/* Directs the rest of the body to its place in `buffer`; fails if it would pass `end`. */
int32_t sn_data_place(struct sn_bulk *bulk, const struct sn_buffer *buffer, uint64_t offset,
                      uint64_t end);

/* ---- rdma.c: by the device ---- */

/* What a request keeps while the device moves its bytes. All zeros is one that has not begun. */
struct sn_rdma_transfer {
    /* Covers the local bytes that were posted last, or is NULL. */
    struct sn_registration *registration;
    /* Accesses that have not finished. */
    uint32_t under_way;
    /* Registering has failed, and is not tried again. */
    bool only_copies;
    /* The same for an extra path's device. */
    bool one_path;
};

static inline bool sn_rdma_possible(const struct sn_endpoint *ep)
{
    return ep->link && ep->link->ops->post;
}

/* Starts one access for the request. Returns false if the link has no room. */
bool sn_rdma_post(struct sn_request *request, struct sn_native *access);

/*
 * Whether the device can move the request's buffer. The link cannot copy for a GPU, so such a
 * buffer is registered here, once and as a whole; if that fails it must go by frames.
 */
bool sn_rdma_reaches(struct sn_rdma_transfer *rdma, const struct sn_request *request,
                     bool writable);

/* A write or a read of `size` bytes at `offset` of a request's buffer. */
struct sn_rdma_part {
    enum sn_native_code code;
    uint64_t offset, size;
    struct sn_remote remote;
};

/* Starts as much of the part as one access can take. Returns how much, which is 0 to wait. */
uint64_t sn_rdma_move(struct sn_rdma_transfer *rdma, struct sn_request *request,
                      struct sn_rdma_part part, struct sn_transfer transfer);

void sn_rdma_end(struct sn_rdma_transfer *rdma);

/* As sn_endpoint_send, but `payload`, one of the pieces, may be read until it is handed over. */
bool sn_rdma_send(struct sn_endpoint *ep, uint64_t header, const struct iovec *pieces,
                  unsigned count, const struct iovec *payload);

/* Lets the peer's device read a send's payload. NULL if the payload must go by frames. */
struct sn_registration *sn_rdma_register_payload(struct sn_request *send);

static inline void sn_rdma_release_payload(struct sn_registration **payload)
{
    if (SN_LIKELY(!*payload))
        return;
    (*payload)->md->open_rendezvous--;
    sn_registration_unreference(*payload);
    *payload = NULL;
}

#endif
