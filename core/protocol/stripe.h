/*
 * A stripe is a piece of a large transfer that says where it belongs, and so may take any path and
 * arrive in any order. Each is confirmed by a receipt on its path, which also measures the path.
 * An operation ends only when all of its stripes have arrived, so whatever follows its end on the
 * ordered link (an ack, a notification, the accesses behind a fence, a close) follows its bytes.
 */
#ifndef SN_PROTOCOL_STRIPE_H
#define SN_PROTOCOL_STRIPE_H

#include "protocol/paths.h"

bool sn_stripes_suit(struct sn_peer *peer, uint64_t size);

/* Whether a transfer of this size is one to stripe. The first such starts the search for paths. */
static inline bool sn_stripes_wanted(struct sn_peer *peer, uint64_t size)
{
    return SN_UNLIKELY(peer->endpoint.link->port->multipath) && sn_stripes_suit(peer, size);
}

/* Once true, it stays so. */
static inline bool sn_stripes_possible(const struct sn_peer *peer)
{
    return peer->paths && peer->paths->count > 1;
}

static inline bool sn_striping(struct sn_peer *peer, uint64_t size)
{
    return sn_stripes_wanted(peer, size) && sn_stripes_possible(peer);
}

/* How long the stripes of a transfer of `whole` bytes should be. */
uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most);

/* Of the `usable` paths that are not `held` back; or NULL, and then the endpoint is scheduled
 * later. */
struct sn_path *sn_stripe_choose(struct sn_paths *paths, uint32_t usable, uint32_t held,
                                 uint64_t size, uint64_t left);

/*
 * The same for a frame. `*size` is how many bytes are left, and becomes how many it should hold.
 * With `behind` it takes the ordered link, so that it vouches for the plain frames before it.
 */
struct sn_path *sn_stripe_plan(struct sn_peer *peer, uint64_t whole, uint64_t *size, bool behind);

/*
 * Sends a bulk frame, whose body is not empty, on the path that was planned. Returns false if that
 * has no room after all. Unless `request` is NULL, its `finished` is called at the receipt.
 */
bool sn_stripe_send(struct sn_peer *peer, struct sn_path *path, const struct sn_request *request,
                    uint64_t header, const struct iovec *pieces, unsigned count);

/* As sn_data_send, for a stripe of the first `end` bytes of the request's buffer. */
uint64_t sn_stripe_data(struct sn_request *request, enum sn_frame_type type,
                        struct sn_data_head head, uint64_t offset, uint64_t end, bool behind);

/* For paths.c. */
void sn_stripe_placed(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                      uint32_t size);
void sn_stripe_give_receipt(struct sn_paths *paths, struct sn_path *path);
int32_t sn_stripe_take_receipt(struct sn_paths *paths, struct sn_path *path, uint64_t count);

#endif
