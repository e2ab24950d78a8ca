/* A put, a get or an atomic that is under way. Private to access.c and access_native.c. */
#ifndef SN_PROTOCOL_ACCESS_STATE_H
#define SN_PROTOCOL_ACCESS_STATE_H

#include "protocol/access.h"
#include "protocol/native.h"
#include "protocol/order.h"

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
            uint64_t immediate;
            uint16_t notify_id;
        } transfer;
    };
    /* Not 0 if the device can do it, given a link that has one. */
    uint64_t rkey;
    struct sn_mover mover;
    uint32_t unanswered;
    int32_t status;
    /* Only a notification is left to send. */
    bool notifying;
    /* It issues nothing more. */
    bool issued_all;
    /* Its frames are stripes. */
    bool striped;
    /* It keeps to frames, even if its mapping comes after all. */
    bool unmapped;
};
static_assert(sizeof(struct access) <= SN_REQUEST_SIZE, "an access is a request");

static inline struct sn_request *request_of(struct access *access)
{
    return &access->ordered.request;
}

static inline struct sn_peer *peer_of(struct access *access)
{
    return sn_peer_of(request_of(access)->endpoint);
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

/* access.c. The last two take it out of its lane: to wait for its answers, or to notify. */
enum sn_step sn_access_finish(struct access *access, int32_t status, uint64_t value);
void sn_access_abort(struct sn_request *request, int32_t status);
enum sn_step sn_access_await(struct access *access);
enum sn_step sn_access_go_on_to_notify(struct access *access);

/* access_native.c */
enum sn_step sn_access_step_native(struct access *access);
void sn_access_native_finished(struct sn_request *request, int32_t status, uint64_t value);
int32_t sn_access_inject_native(struct sn_key *key, uint64_t offset,
                                const struct sn_buffer *buffer);

#endif
