/*
 * An endpoint with several links, which are called its paths. The protocols still see one link,
 * which carries all that must stay in order, and which lasts as long as any path does: channel.c
 * has how what was in flight goes again, and health.c when.
 *
 * A stripe is a piece of a large transfer that says where it belongs, and so may take any path and
 * arrive in any order. Each is confirmed, which also measures its path. An operation ends only when
 * all of its stripes have arrived. So whatever follows its end on the ordered link (an ack, a
 * notification, the accesses behind a fence, a close) follows its bytes.
 */
#ifndef SN_PROTOCOL_PATHS_PATHS_H
#define SN_PROTOCOL_PATHS_PATHS_H

#include "endpoint/request.h"
#include "protocol/handshake.h"

struct sn_path;

/* ---- search.c: finding extra paths ---- */

bool sn_stripes_suit(struct sn_endpoint *ep, uint64_t size);

/* Whether a transfer of this size is one to stripe. The first such starts the search for paths. */
static inline bool sn_stripes_wanted(struct sn_endpoint *ep, uint64_t size)
{
    return SN_UNLIKELY(ep->link->port->transport->paths) && sn_stripes_suit(ep, size);
}

/* For the frames ASK_PATHS, ROUTE and INVITE_PATHS. */
int32_t sn_paths_take_search_frame(struct sn_endpoint *ep, uint64_t header,
                                   const struct sn_control *control);

/* Welcomes an inbound link and takes it over; or returns false, if it has no claim to join. */
bool sn_paths_admit(struct sn_worker *worker, struct sn_link *link,
                    const struct sn_handshake *join);

/* ---- events.c, links.c and health.c ---- */

/* Closes every link, and frees all but the struct. May be repeated. */
void sn_paths_close(struct sn_paths *paths, sn_link_closer *closer);

/* For a worker that is being destroyed: these events hear all that arrives from now on. */
void sn_paths_discard_arrivals(struct sn_paths *paths, const struct sn_link_events *events);

/* Whether it would outlive a path. What it has sent may then need its worker's help to arrive. */
bool sn_paths_can_fail_over(const struct sn_endpoint *ep);

/* On a transport with native access: whether accesses now take another path than the first. */
bool sn_paths_first_is_down(const struct sn_endpoint *ep);

/* See sennit_endpoint_path. Returns false past the last. */
bool sn_paths_query(const struct sn_endpoint *ep, uint32_t index, sennit_path_info *info);

/* Adds a sentence on its paths, if it has or has looked for several. */
void sn_paths_describe(const struct sn_endpoint *ep, struct sn_text *text);

/* For PATH_LOST, whose id is `step`. */
int32_t sn_paths_take_loss(struct sn_endpoint *ep, uint32_t step, const struct sn_control *loss);

/* ---- stripe.c: stripes in frames ---- */

/* Whether it has several paths. Once true, it stays so. */
bool sn_stripes_possible(const struct sn_endpoint *ep);

static inline bool sn_striping(struct sn_endpoint *ep, uint64_t size)
{
    return sn_stripes_wanted(ep, size) && sn_stripes_possible(ep);
}

/*
 * Chooses the path for the next stripe of a transfer of `whole` bytes, or returns NULL to wait.
 * `*size` is how many bytes are left, and becomes how many the stripe should hold. With `behind` it
 * takes the ordered link, so that its receipt also vouches for the unstriped frames before it.
 */
struct sn_path *sn_stripe_plan(struct sn_endpoint *ep, uint64_t whole, uint64_t *size, bool behind);

/* A stretch of a request's buffer. The request lasts until it has arrived. */
struct sn_stripe {
    const struct sn_request *request;
    uint64_t offset;
    /* As planned. */
    struct sn_path *path;
    bool behind;
    /* The request's `finished` is to be called when it has arrived. */
    bool is_awaited;
};

/*
 * Sends it as a bulk frame, whose first piece is its head and whose body is not empty. Returns
 * false if its path has no room after all.
 */
bool sn_stripe_send(const struct sn_stripe *stripe, uint64_t header, const struct iovec *pieces,
                    unsigned count);

int32_t sn_stripe_take_receipt(struct sn_endpoint *ep, uint64_t count);

/* ---- access.c and keys.c: stripes that the devices move ---- */

/* A region's memory is named by its ticket, and the payload of a send by this. */
static inline struct sn_ticket sn_payload_name(uint64_t operation)
{
    return (struct sn_ticket){.region = operation};
}

static inline bool sn_is_payload_name(struct sn_ticket name)
{
    return name.secret == 0;
}

/* What a transfer is as a whole: the name of its remote memory, its size, and what is left. */
struct sn_transfer {
    struct sn_ticket name;
    uint64_t size, left;
};

enum sn_stripe_outcome {
    SN_STRIPE_POSTED,
    SN_STRIPE_WAIT,
    /* Post this part on the endpoint's own link, as no stripe. */
    SN_STRIPE_NOT_NOW,
    /* Another path's device cannot have the memory, so stripe no more of this transfer. */
    SN_STRIPE_NEVER
};

/* Shortens the access to a stripe, and posts it on the best path. */
enum sn_stripe_outcome sn_stripe_post(struct sn_request *request, struct sn_native *access,
                                      struct sn_transfer transfer);

/* For ASK_KEY. `payload` is the registration of the send that it names, if it names one. */
int32_t sn_stripe_tell_key(struct sn_endpoint *ep, const struct sn_control *question,
                           struct sn_registration *payload);
int32_t sn_stripe_take_key(struct sn_endpoint *ep, const struct sn_control *answer);

#endif
