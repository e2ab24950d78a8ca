/*
 * The links of an endpoint that has several. One of them, the endpoint's `link`, carries all that
 * must stay in order, just as if it were alone. Any of them carries stripes, whose order does not
 * matter (see stripe.h). Frames of every kind are taken from every link.
 */
#ifndef SN_PROTOCOL_PATHS_H
#define SN_PROTOCOL_PATHS_H

#include "protocol/gauge.h"
#include "protocol/peer.h"

enum {
    SN_PATH_KEYS = 16
};

/* A stripe that is under way, and the request to tell when it has arrived, or 0. */
struct sn_stripe {
    uint64_t operation, size;
};

/* The key by which a path's far device knows some exposed memory. See stripe_native.h. */
struct sn_path_key {
    struct sn_ticket name;
    uint32_t key;
    bool answered, granted;
};

struct sn_path {
    /* NULL once it has failed or been closed. */
    struct sn_link *link;
    /* The link has refused something, and `room` has yet to follow. */
    bool full;
    /* The peer's own stand for these while a frame arrives on this link. */
    struct sn_refused_puts refused_puts;
    /* Of the link's `taken`: stripes and receipts. */
    uint64_t unordered;

    /* Stripes in frames, which arrive in order; and those of the peer that need a receipt. */
    struct sn_stripe frames[SN_STRIPES_MOST];
    uint32_t sent, confirmed, owed;
    /* Stripes that the device moves, with a bit for each place that is in use. */
    struct sn_stripe accesses[SN_STRIPES_MOST];
    uint64_t accessing;
    /* Writes that have yet to be read back: where they end, and those that are ready for it. */
    struct sn_remote ends[SN_STRIPES_MOST];
    uint64_t unread, written;
    char read_back;
    struct sn_path_key keys[SN_PATH_KEYS];
    uint32_t next_key;

    sennit_path_info info;
};

struct sn_paths {
    struct sn_peer *peer;
    uint32_t count, capacity;
    struct sn_gauge gauges[SN_PATHS_MOST];
    /* The events of an endpoint with one link, and ours, which pass most things on to those. */
    const struct sn_link_events *plain;
    struct sn_link_events events;

    /* See quickest.c. */
    struct sn_timer review;
    uint64_t review_pause;
    bool switching;
    /* This side dialled. */
    bool leads;

    /* Once a path has failed: why, and the wait for what the others still bring. */
    int32_t status;
    char why[SN_ERROR_TEXT_SIZE];
    struct sn_timer grace;
    uint64_t arrivals, arrivals_seen;
    uint32_t graces;
    /* Stands in for the endpoint's link after that has failed, and takes nothing. */
    struct sn_link stump;

    /* The worker's state for finding paths. */
    struct sn_search *search;
    struct sn_path at[];
};

/* Gives an open peer its `paths`, with its link as the first, until it ends. False without memory.
 */
bool sn_paths_create(struct sn_peer *peer, bool leads);

/* Says who hears the events of all its links. */
void sn_paths_pass_events_to(struct sn_paths *paths, const struct sn_link_events *events);

/* Takes over a link that has proved that it belongs to the peer. There must be room. */
void sn_paths_add(struct sn_paths *paths, struct sn_link *link);

/* For the control frames from SN_FRAME_ASK_PATHS to SN_FRAME_KEY. */
int32_t sn_paths_take_frame(struct sn_link *link, uint64_t header,
                            const struct sn_control *control);

/* See sennit_endpoint_path. Returns false past the last. */
bool sn_paths_query(const struct sn_peer *peer, uint32_t index, sennit_path_info *info);

/* Sends a frame that need not keep its order. Returns false if the path has no room. */
bool sn_path_send(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                  const struct iovec *pieces, unsigned count);
bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control);
void sn_path_note_full(struct sn_paths *paths, struct sn_path *path);

/* Has messages move to the path with the least latency, soon. */
void sn_paths_review(struct sn_paths *paths);

/* `link` must be one of them. */
static inline struct sn_path *sn_path_on(struct sn_paths *paths, const struct sn_link *link)
{
    struct sn_path *path = paths->at;
    while (path->link != link)
        path++;
    return path;
}

static inline struct sn_gauge *sn_path_gauge(struct sn_paths *paths, const struct sn_path *path)
{
    return &paths->gauges[path - paths->at];
}

static inline struct sn_reactor *sn_paths_reactor(const struct sn_paths *paths)
{
    return &paths->peer->endpoint.engine->host.reactor;
}

#endif
