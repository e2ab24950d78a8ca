/* What the files of this folder share. */
#ifndef SN_PROTOCOL_RMA_INTERNAL_H
#define SN_PROTOCOL_RMA_INTERNAL_H

#include "protocol/rma/extents.h"
#include "protocol/rma/rma.h"
#include "protocol/transfer/transfer.h"

/* ---- key.c ---- */

/* NULL if memory has run out. */
struct sn_rma *sn_rma_of(struct sn_endpoint *ep);

/* Asks for the mapping if that is due. Returns whether it is settled, one way or the other. */
bool sn_mapping_settle(struct sn_mapping *mapping);
void sn_mapping_unreference(struct sn_mapping *mapping);

/* The target has served an access by message, so the key is good. */
void sn_mapping_note_served(struct sn_mapping *mapping);

/* ---- order.c ---- */

/* A request that later fences and flushes wait for. */
struct sn_ordered {
    struct sn_request request;
    struct sn_list outstanding;
};

/* As sn_request_create_zeroed, and attached to an endpoint that has its `rma`. */
void *sn_ordered_create(struct sn_endpoint *ep, const struct sn_request_ops *ops, struct sn_op *op,
                        const struct sn_buffer *buffer);
void sn_ordered_finish(struct sn_ordered *ordered, int32_t status, uint64_t size, uint64_t value);

/* Ends the request that stands for injected puts. If one failed, so does the next flush. */
void sn_order_end_injected(struct sn_ordered *put, int32_t status);

/* Decides on SENNIT_OP_IF_NO_ERRORS, once, at the first step of a request. */
static inline bool sn_ordered_is_called_off(struct sn_request *request)
{
    if (SN_LIKELY(!(request->ending.flags & SENNIT_OP_IF_NO_ERRORS)))
        return false;
    request->ending.flags &= ~(uint32_t)SENNIT_OP_IF_NO_ERRORS;
    return request->ending.counter->errors > 0;
}

/* ---- target.c ---- */

/* A pinned region's memory, from which offsets count. The stager is NULL unless it is a GPU's. */
struct sn_target_memory {
    uint64_t region;
    char *data;
    struct sn_stager *stager;
};

/* Checks an access. On success the region stays until sn_regions_unpin. */
int32_t sn_target_pin(struct sn_endpoint *ep, const struct sn_ticket *ticket, uint32_t right,
                      struct sn_extents extents, struct sn_target_memory *memory);

/* For an access that asks for a notification, once its outcome is known. */
int32_t sn_target_notify_if_done(struct sn_endpoint *ep, const struct sn_access_head *head,
                                 int32_t outcome);

/* ---- What the initiator's frames say of an operation ---- */

static inline uint64_t sn_notice_of(const struct sn_op *op)
{
    return sn_notice((uint16_t)op->notify_id,
                     op->ending.flags & SENNIT_OP_NOTIFY_SIZE ? op->min_free : 0);
}

/* SN_ACCESS_PART if the target is not to count this frame, and can be told so; or else 0. */
static inline uint32_t sn_part_flag(const struct sn_endpoint *ep, uint32_t op_flags, bool is_last)
{
    bool counts = is_last && !(op_flags & SENNIT_OP_PART);
    return !counts && (ep->peer.features & SN_FEATURE_ARRAYS) ? SN_ACCESS_PART : 0;
}

/* ---- access.c ---- */

/* A put, a get or an atomic that is under way. */
struct access {
    struct sn_ordered ordered;
    struct sn_ticket ticket;
    struct sn_mapping *mapping;
    /* What is left of the remote side; and a batch's list, which it owns. */
    struct sn_extents remote;
    struct sn_extent *list;
    union {
        struct sn_atomic_args atomic;
        struct {
            /* Bytes that have been copied, sent or asked for; and of a get, those that came. */
            uint64_t issued, received;
            uint64_t immediate, notice;
        } transfer;
    };
    /* Not 0 if the device can do it, given a link that has one. */
    uint64_t rkey;
    struct sn_rdma_transfer rdma;
    /* What the device last read: for an atomic in several steps, or for a put that is read back. */
    uint64_t found;
    /* Of a get that can read the owner's memory. */
    struct {
        /* Where the owner has the region, or 0; and its copy of the ticket's secret. */
        uint64_t address, witness;
        /* How much has come by frames with no gap; and where its one extent starts. */
        uint64_t whole, first_offset;
        struct sn_pull pull;
    } read;
    uint32_t unanswered;
    int32_t status;
    /* Only a notification is left to send. */
    bool notifying;
    /* It issues nothing more. */
    bool issued_all;
    /* Its frames are stripes. */
    bool striped;
    /* It is a put that the target has taken as several. */
    bool in_parts;
    /* It keeps to frames, even if its mapping comes after all. */
    bool unmapped;
    /* It is a put to a GPU, whose last byte has yet to be asked for. */
    bool reads_back;
};
static_assert(sizeof(struct access) <= SN_REQUEST_SIZE, "an access is a request");

static inline struct sn_request *request_of(struct access *access)
{
    return &access->ordered.request;
}

static inline struct sn_endpoint *endpoint_of(struct access *access)
{
    return request_of(access)->endpoint;
}

static inline bool is_kind(struct access *access, enum sennit_kind kind)
{
    return request_of(access)->ending.kind == kind;
}

static inline bool should_notify(struct access *access)
{
    return (request_of(access)->ending.flags & SENNIT_OP_NOTIFY) && access->status == SENNIT_OK;
}

static inline uint64_t bytes_left(struct access *access)
{
    uint64_t left = request_of(access)->buffer.size - access->transfer.issued;
    return access->status == SENNIT_OK ? left : 0;
}

enum sn_step sn_access_finish(struct access *access, int32_t status, uint64_t value);
void sn_access_abort(struct sn_request *request, int32_t status);

/* Takes it out of its lane, to wait for its answers. */
enum sn_step sn_access_await(struct access *access);

/* For one whose bytes have all arrived: sends its notification if it has one, or else ends it. */
enum sn_step sn_access_conclude(struct access *access, uint64_t value);
enum sn_step sn_access_step_notify(struct access *access);

/* ---- The four ways: by_mapping.c, by_rdma.c, by_frames.c and by_reading.c ---- */

enum sn_step sn_access_step_mapped(struct access *access);

/* Chooses the remote key for a new access, if the device can do it. */
void sn_access_prepare_rdma(struct access *access, const struct sn_key *key);
enum sn_step sn_access_step_rdma(struct access *access);
void sn_access_rdma_finished(struct sn_request *request, int32_t status, uint64_t value);
int32_t sn_access_inject_rdma(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer);

enum sn_step sn_access_step_frames(struct access *access);

/* Makes room for one more frame that waits for an answer. */
void sn_access_count_ack(struct sn_endpoint *ep);
int32_t sn_access_acked(struct sn_request *request, int32_t status, uint64_t value);

/* For a new put that has no faster way. Sends it whole, or returns false, having done nothing. */
bool sn_access_put_at_once(struct access *access);
int32_t sn_access_inject_frame(struct sn_key *key, uint64_t offset, const struct sn_buffer *buffer,
                               const struct sn_op *op);

/* For a new get: notes where it could read its bytes, and returns whether it can. */
bool sn_access_prepare_reading(struct access *access, struct sn_key *key);
enum sn_step sn_access_step_reading(struct access *access);

#endif
