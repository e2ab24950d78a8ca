/*
 * Moves a request's bytes by the device, for one-sided access and for rendezvous. Bytes in a region
 * go where they lie, long runs are registered for as long as they take, and the rest is copied.
 */
#ifndef SN_PROTOCOL_NATIVE_H
#define SN_PROTOCOL_NATIVE_H

#include "protocol/peer.h"

/* From this size on, registering memory for one operation costs less than copying it. */
enum {
    SN_WORTH_REGISTERING = 32 * SN_KIB,
    /* A GPU's memory takes calls into two drivers. */
    SN_WORTH_EXPORTING = SN_MIB
};

/* All zeros is one that has not begun. */
struct sn_mover {
    /* Covers the local bytes that were posted last, or is NULL. */
    struct sn_registration *registration;
    /* Native accesses that have not finished. */
    uint32_t under_way;
    /* Registering has failed, and is not tried again. */
    bool only_copies;
    /* The same for a further path's device. */
    bool one_path;
};

static inline bool sn_native_possible(const struct sn_endpoint *endpoint)
{
    return endpoint->link && endpoint->link->ops->post;
}

/* Starts one access for the request. Returns false if the link has no room. */
bool sn_native_post(struct sn_request *request, struct sn_native *access);

/*
 * Whether the device can move the request's buffer. The link cannot copy for a GPU, so such a
 * buffer is registered here, once and as a whole; if that fails it must go by message.
 */
bool sn_mover_reaches(struct sn_mover *mover, const struct sn_request *request, bool writable);

/*
 * A write or a read of some of the `size` bytes at `offset` of the request's buffer, whose other
 * end is `remote`.
 */
struct sn_native sn_mover_describe(struct sn_mover *mover, struct sn_request *request,
                                   enum sn_native_code code, uint64_t offset, uint64_t size,
                                   struct sn_remote remote);

/* Returns its size, or 0 if the link has no room. */
uint64_t sn_mover_start(struct sn_mover *mover, struct sn_request *request,
                        struct sn_native *access);

/* Both of these. */
uint64_t sn_mover_post(struct sn_mover *mover, struct sn_request *request, enum sn_native_code code,
                       uint64_t offset, uint64_t size, struct sn_remote remote);

void sn_mover_end(struct sn_mover *mover);

/* As sn_endpoint_send, but `payload`, one of the pieces, may be read until it is handed over. */
bool sn_native_send(struct sn_endpoint *endpoint, uint64_t header, const struct iovec *pieces,
                    unsigned count, const struct iovec *payload);

/* Lets the peer's device read a send's payload. NULL if the payload must be fetched by message. */
struct sn_registration *sn_native_offer(struct sn_request *send);

static inline void sn_native_withdraw_offer(struct sn_registration **offer)
{
    if (SN_LIKELY(!*offer))
        return;
    (*offer)->md->open_rendezvous--;
    sn_registration_unreference(*offer);
    *offer = NULL;
}

#endif
