/* What the files of this folder share. */
#ifndef SN_PROTOCOL_PATHS_INTERNAL_H
#define SN_PROTOCOL_PATHS_INTERNAL_H

#include "protocol/paths/paths.h"
#include "protocol/paths/rate.h"

enum {
    SN_PATH_KEYS = 16
};

/* A stripe that is under way, and the request to tell when it has arrived, or 0. */
struct sn_stripe {
    uint64_t operation, size;
};

/* The key by which a path's far device knows some registered memory. See stripe_rdma.c. */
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
    /* The endpoint's own stand for these while a frame arrives on this link. */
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
    struct sn_endpoint *endpoint;
    uint32_t count, capacity;
    struct sn_rate rates[SN_PATHS_MOST];
    /* The events of an endpoint with one link, and ours, which pass most things on to those. */
    const struct sn_link_events *inner;
    struct sn_link_events events;

    /* See switch.c. */
    struct sn_timer review;
    uint64_t review_pause;
    bool switching;

    /* Once a path has failed: why, and the wait for what the others still bring. */
    int32_t status;
    char why[SN_ERROR_TEXT_SIZE];
    struct sn_timer grace;
    uint64_t arrivals, arrivals_seen;
    uint32_t graces;
    /* Stands in for the endpoint's link after that has failed, and takes nothing. */
    struct sn_link dead_link;
    struct sn_link_ops dead_ops;
    /* What the failed link had not confirmed. */
    uint64_t stranded;

    /* See search.c. */
    struct sn_search *search;
    struct sn_path at[];
};

/* `link` must be one of them. */
static inline struct sn_path *sn_path_on(struct sn_paths *paths, const struct sn_link *link)
{
    struct sn_path *path = paths->at;
    while (path->link != link)
        path++;
    return path;
}

static inline struct sn_rate *sn_path_rate(struct sn_paths *paths, const struct sn_path *path)
{
    return &paths->rates[path - paths->at];
}

static inline struct sn_reactor *sn_paths_reactor(const struct sn_paths *paths)
{
    return &paths->endpoint->worker->host.reactor;
}

static inline void sn_path_note_full(struct sn_paths *paths, struct sn_path *path)
{
    path->full = true;
    paths->endpoint->stats[SN_STAT_STALLS_ROOM]++;
}

/* ---- switch.c ---- */

/* Has messages move to the path with the least latency, soon. */
void sn_paths_review(struct sn_paths *paths);

/* ---- stripe.c ---- */

/* Sends a control frame that need not keep its order. Returns false if the path has no room. */
bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control);

/* How long the stripes of a transfer of `whole` bytes should be. */
uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most);

/* One of the `usable` paths that is not `held` back. After NULL the endpoint is scheduled later. */
struct sn_path *sn_stripe_choose(struct sn_paths *paths, uint32_t usable, uint32_t held,
                                 uint64_t size, uint64_t left);

void sn_stripe_placed(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                      uint32_t size);
void sn_stripe_give_receipt(struct sn_paths *paths, struct sn_path *path);

/* ---- stripe_rdma.c ---- */

/*
 * A stripe's cookie is below SN_STRIPES_MOST, as no request's id is. This returns the request's, or
 * 0 if the stripe has yet to be read back.
 */
uint64_t sn_stripe_finished(struct sn_paths *paths, struct sn_path *path, uint64_t cookie,
                            int32_t status);
void sn_stripe_read_back(struct sn_paths *paths, struct sn_path *path);

/* ---- links.c ---- */

/* Gives an open endpoint its `paths`, with its link as the first. False without memory. */
bool sn_paths_create(struct sn_endpoint *ep);

/* Takes over a link that has proved that it belongs to the peer. There must be room. */
void sn_paths_add(struct sn_paths *paths, struct sn_link *link);

#endif
