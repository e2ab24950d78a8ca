/*
 * Moves a large body. A message, a put and a get differ in how the two sides agree on the transfer,
 * and then share this: bulk frames, which may be stripes or go by GPU IPC; RDMA; or, on one host, a
 * read of the peer's memory. A loan's body does not move at all.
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

/* Has the next `size` bytes of the body dropped. */
static inline void sn_data_drop(struct sn_bulk *bulk, uint64_t size)
{
    bulk->target = NULL;
    bulk->count = 0;
    bulk->size = (uint32_t)sn_min(size, sn_bulk_body_size(bulk->header) - bulk->done);
}

/* ---- pull.c: by reading the peer's memory, or with its help where that is faster ---- */

enum sn_pull_way {
    SN_PULL_NONE,
    /* The peer was asked to send it by frames, and is being watched. */
    SN_PULL_HELPED,
    SN_PULL_ALONE
};

/* What a receive or a get keeps while it pulls. All zeros is one that does not. */
struct sn_pull {
    uint64_t began;
    /* The endpoint's count of arrivals when it began. */
    uint32_t arrivals;
    /* What it had when it last got anything, and the microsecond since `began` after that; or 0. */
    uint32_t had, had_at;
    /* The way that it goes now, and the way that it began with. */
    uint8_t way, first_way;
    uint8_t size_class;
    /* How long it takes says something about its way. */
    bool timed;
};

/* What a pull is like. */
struct sn_pull_shape {
    uint64_t size, pieces;
    bool is_message;
    /* The peer could be asked now. */
    bool may_ask;
};

static inline bool sn_pull_possible(const struct sn_request *request)
{
    const struct sn_link *link = request->endpoint->link;
    return link && link->can_read && !sn_buffer_stager(&request->buffer) &&
           !sn_buffer_is_packed(&request->buffer);
}

/* Chooses the way. A pull that is helped is to wait in a watched lane. */
void sn_pull_begin(struct sn_pull *pull, struct sn_endpoint *ep, struct sn_pull_shape shape);

/*
 * For one that is helped: whether to go on waiting, and not read. One that could not go back to
 * being helped is `patient` with a peer that has begun to help.
 */
bool sn_pull_awaits_help(struct sn_pull *pull, struct sn_endpoint *ep, uint64_t received,
                         bool patient);

/* For one that has gone on alone, when the peer is back: whether it is now helped again. */
bool sn_pull_asks_again(struct sn_pull *pull, struct sn_endpoint *ep, uint64_t left);

/* For one that has got all of its bytes. */
void sn_pull_end(const struct sn_pull *pull, struct sn_endpoint *ep, uint64_t size);

/* The peer has pulled a message from this side. */
void sn_pull_note_peer(struct sn_endpoint *ep, uint64_t size, enum sn_pull_way way);

/* Reads one run of the peer's memory. */
bool sn_pull_bytes(struct sn_link *link, void *to, uint64_t address, uint64_t size);

/* Starts a read with the request's buffer from `offset`, for one step of the `left` bytes. */
void sn_pull_plan(struct sn_peer_read *read, const struct sn_request *request, uint64_t offset,
                  uint64_t left);

/* Zeroes what a read has filled, when that may not have been the peer's to give. */
void sn_pull_wipe(const struct sn_peer_read *read);

/* ---- window.c: segments of one side that the other maps ---- */

enum sn_window_state {
    SN_WINDOW_IS_PRIVATE,
    SN_WINDOW_IS_SHOWN,
    SN_WINDOW_IS_MAPPED
};

/* The side that shows a window has this. All zeros is a private one. */
struct sn_window {
    enum sn_window_state state;
    uint8_t number;
};

/* The last line of a window that is divided into loans. */
struct sn_loan_ledger {
    /* A bit for each block that the receiver has done with. */
    _Atomic uint64_t returned;
    /* A child of the receiver may still be using a block, so none may be lent again. */
    _Atomic uint32_t retired;
};

enum {
    SN_LEAST_LOAN_SCALE = 12,
    SN_LOANS_PER_WINDOW = 64
};

/* Shows a window of loans of 2^scale bytes. It stays private if that cannot be done now. */
void sn_window_show(struct sn_endpoint *ep, struct sn_window *window, int fd, unsigned scale);

/* For one that the peer has answered for, or whose endpoint has ended. */
void sn_window_withdraw(struct sn_endpoint *ep, struct sn_window *window);

/* How an rkey names a byte in a window. */
uint64_t sn_window_place(const struct sn_window *window, uint64_t offset);

static inline bool sn_is_window_place(uint64_t rkey)
{
    return rkey & SN_RKEY_WINDOW;
}

/* Where the peer can read these bytes: in an allocated region that it has mapped, or in place. */
uint64_t sn_window_place_or_address(struct sn_endpoint *ep, const char *data, uint64_t size);

/* Copies from a peer's region into the buffer. False if the bytes are not, or no longer, there. */
bool sn_window_copy(struct sn_endpoint *ep, uint64_t place, const struct sn_buffer *buffer,
                    uint64_t offset, uint64_t size);

/* Takes the peer's loan at this place, and gives its bytes. NULL if there is no such loan. */
struct sn_lease *sn_window_take_loan(struct sn_endpoint *ep, uint64_t place, uint64_t size,
                                     const char **data);

bool sn_is_window_cookie(uint64_t cookie);
void sn_window_take_share(struct sn_endpoint *ep, uint64_t cookie, int fd);
int32_t sn_window_take_news(struct sn_endpoint *ep, uint32_t news, uint64_t number);

/* ---- loans.c: the pool that an endpoint lends from ---- */

/* Takes a block of at least this size, which is the caller's until the lease ends. */
int32_t sn_loans_take(struct sn_endpoint *ep, uint64_t size, struct sn_lease **lease, char **data);

/* Whether the peer has a block's window. For an endpoint with a link, which shows it if need be. */
enum sn_window_state sn_loan_window_state(struct sn_lease *lease);

/* For a block whose window is mapped: its place, and that a frame has given it to the peer. */
uint64_t sn_loan_place(const struct sn_lease *lease, const char *data);
void sn_loan_note_given(struct sn_lease *lease, const char *data);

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

static inline struct sn_native sn_rdma_read_of_byte(char *to, struct sn_remote remote)
{
    return (struct sn_native){.code = SN_NATIVE_READ,
                              .size = 1,
                              .local = to,
                              .address = remote.base,
                              .key = remote.key,
                              .origin = remote.origin};
}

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

/*
 * Lets the peer's device read a send's payload. NULL if the payload is to go by frames. `address`
 * becomes its address on the device if it lies in a region, and otherwise 0.
 */
struct sn_registration *sn_rdma_register_payload(struct sn_request *send, bool is_loan,
                                                 uint64_t *address);

static inline void sn_rdma_release_payload(struct sn_registration **payload)
{
    if (SN_LIKELY(!*payload))
        return;
    (*payload)->md->open_rendezvous--;
    sn_registration_unreference(*payload);
    *payload = NULL;
}

#endif
