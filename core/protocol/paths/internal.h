/* What the files of this folder share. Each file calls only those that are listed before it. */
#ifndef SN_PROTOCOL_PATHS_INTERNAL_H
#define SN_PROTOCOL_PATHS_INTERNAL_H

#include "protocol/paths/journal.h"
#include "protocol/paths/paths.h"
#include "protocol/paths/rate.h"

enum {
    SN_PATH_KEYS = 16,
    /* The channel of all that must stay in order. Those of each path's stripes follow it. */
    SN_ORDERED = 0,
    SN_CHANNELS = 1 + SN_PATHS_MOST
};

/* The key by which a path's far device knows some registered memory. See keys.c. */
struct sn_path_key {
    struct sn_ticket name;
    uint32_t key;
    bool is_spare, answered, granted, readable;
};

/* A numbered sequence of frames in each direction, which any path can carry. See channel.c. */
struct sn_channel {
    struct sn_journal journal;
    struct sn_path *carrier;
    /* The `taken` of the carrier's link after this channel's latest frame. */
    uint64_t mark;

    /* How many of the peer's frames have wholly arrived, and how much of the next one's body. */
    uint64_t arrived;
    uint32_t done;
    /* The bytes that have arrived since the latest confirmation, and where the last came. */
    uint32_t untold;
    struct sn_path *source;
    /* The endpoint's own stand for these while a frame of this channel arrives. */
    struct sn_refused_puts refused_puts;
};

/* Which frame is the next on a link. There is no channel until a RESUME has named one. */
struct sn_cursor {
    struct sn_channel *channel;
    uint64_t number;
};

/* What a path knows of its present link. It starts anew with each. */
struct sn_path_state {
    /* Full-sized packets have passed both ways. */
    bool proved;
    /* The link has refused something, and `room` has yet to follow. */
    bool full;
    /* What has still to be sent on it. The confirmations are a bit for each channel. */
    bool owes_probe, owes_proof;
    uint32_t owed_confirmations, owed_receipts;
    struct sn_cursor out, in;

    /* See health.c: since when the count of answers has been overdue to rise, or 0. */
    uint64_t answers, overdue_since;
    bool silent;

    struct sn_path_key keys[SN_PATH_KEYS];
    uint32_t next_key;
};

/* With failover, the two sides have each path at the same place. */
struct sn_path {
    /* NULL while it has none. */
    struct sn_link *link;
    struct sn_path_state state;
    /* Which of the dialler's tries made the link. */
    uint64_t generation;
    /* It has been fit for data, and so the program sees it. */
    bool listed;
    /* The program has been told that it is down. */
    bool reported;
    /* Those that its device is carrying out. */
    struct sn_list accesses;
    /* See search.c. NULL unless this side can dial it. */
    struct sn_attempt *attempt;
    struct sn_timer redial;
    sennit_path_info info;
    /* Why it was last lost, or could not be made. */
    char why[SN_NOTES_SIZE / 2];
};

struct sn_paths {
    struct sn_endpoint *endpoint;
    /* The places that are in use, those that are listed, and all. */
    uint32_t count, listed, capacity;
    struct sn_rate rates[SN_PATHS_MOST];
    struct sn_channel channels[SN_CHANNELS];

    /*
     * What the protocols take for their one link. Its events are those of an endpoint with one
     * path. It becomes the endpoint's `link` when a second path has been proved.
     */
    struct sn_link link;
    struct sn_link_ops link_ops;
    /* The events of the real links, and the path whose frame is being delivered. */
    struct sn_link_events events;
    struct sn_path *arriving;
    uint64_t arrivals;

    /* The peer has SN_FEATURE_FAILOVER. */
    bool resumable;
    /* It has confirmed the first RESUME; and nothing is under way that could not be sent again. */
    bool numbered, anchored;
    /* The worker is being destroyed, and may touch none of the program's memory. */
    bool discarding;

    /* See access.c. */
    struct sn_path *home;
    uint32_t unstriped_accesses, lost_accesses;
    /* Links that this side has lost, and that the peer may not have closed yet. */
    uint32_t unanswered_losses;

    /* See health.c. */
    struct sn_timer tick;
    uint64_t arrivals_seen;
    /* The path that the peer has hung up on, until it is known whether the peer lives. */
    struct sn_path *doubted;
    /* Why the endpoint is about to end, and for how many periods it has waited. */
    int32_t status;
    char why[SN_ERROR_TEXT_SIZE];
    uint32_t graces;
    /* What the ordered channel's last link had not confirmed. */
    uint64_t stranded;

    /* See switch.c and search.c. */
    struct sn_timer review;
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

static inline bool sn_path_is_proved(const struct sn_path *path)
{
    return path->link && path->state.proved;
}

static inline bool sn_path_works(const struct sn_path *path)
{
    return sn_path_is_proved(path) && path->listed && !path->state.silent;
}

static inline struct sn_rate *sn_path_rate(struct sn_paths *paths, const struct sn_path *path)
{
    return &paths->rates[path - paths->at];
}

static inline struct sn_channel *sn_path_channel(struct sn_paths *paths, const struct sn_path *path)
{
    return &paths->channels[1 + (path - paths->at)];
}

static inline bool sn_is_stripe(uint64_t header)
{
    return sn_header_is_bulk(header) && (sn_header_flags(header) & SN_BULK_STRIPE);
}

/* The path that carries messages. */
static inline struct sn_path *sn_paths_carrier(const struct sn_paths *paths)
{
    return paths->channels[SN_ORDERED].carrier;
}

static inline bool sn_paths_bonded(const struct sn_paths *paths)
{
    return paths->endpoint->link == &paths->link;
}

static inline struct sn_reactor *sn_paths_reactor(const struct sn_paths *paths)
{
    return &paths->endpoint->worker->host.reactor;
}

static inline const struct sn_path_ops *sn_paths_ops(const struct sn_paths *paths)
{
    return paths->endpoint->connect.transport->paths;
}

/* All times that concern a path's health are parts of this. */
static inline uint64_t sn_paths_timeout(const struct sn_paths *paths)
{
    return sn_worker_setting(paths->endpoint->worker, SN_SETTING_PEER_TIMEOUT);
}

static inline uint64_t sn_paths_period(const struct sn_paths *paths)
{
    return sn_paths_timeout(paths) / 32;
}

/* Call when anything is sent or arrives. The ticks go on until all is quiet. */
static inline void sn_paths_keep_ticking(struct sn_paths *paths)
{
    if (SN_UNLIKELY(!sn_timer_running(&paths->tick)) && !paths->link.closed)
        sn_reactor_start_timer(sn_paths_reactor(paths), &paths->tick,
                               sn_now() + sn_paths_period(paths));
}

/* ---- channel.c: sending ---- */

/* Sends a control frame that belongs to the link, and to no channel. False if it has no room. */
bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control);
/* Sends what the path owes, as far as there is room. Returns whether that was all. */
bool sn_path_pay_debts(struct sn_paths *paths, struct sn_path *path);

/* Whether the path could take a new frame of its own channel, given room. */
bool sn_path_takes_stripes(struct sn_paths *paths, const struct sn_path *path);

/* Sends a frame, and keeps its first `kept` pieces. Returns NULL if there was no room. */
struct sn_record *sn_channel_send(struct sn_paths *paths, struct sn_channel *channel,
                                  uint64_t header, const struct iovec *pieces, unsigned count,
                                  unsigned kept, uint32_t flags);

/* All that has not been confirmed will go again, on that path. */
void sn_channel_move(struct sn_channel *channel, struct sn_path *to);
/* Sends that, and all else that waits, and tells the protocols of room. Not from within a send. */
void sn_channels_resume(struct sn_paths *paths);

/* The peer has had the channel's first `count` frames. */
int32_t sn_channel_take_confirmation(struct sn_paths *paths, struct sn_channel *channel,
                                     uint64_t count);

/* The operations of the paths' own `link`. */
bool sn_ordered_send(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                     unsigned count, uint32_t flags);
bool sn_ordered_send_short(struct sn_link *link, uint64_t header, const void *payload,
                           uint64_t size, uint64_t tail);
enum sn_link_health sn_ordered_check(struct sn_link *link);
uint64_t sn_ordered_unconfirmed(struct sn_link *link);

/* For a real link's `sent`. */
void sn_ordered_report_handover(struct sn_paths *paths);
/* Before the links are closed: nobody will be left to send the last frames again. */
void sn_ordered_send_on_all(struct sn_paths *paths);

/* ---- intake.c: receiving ---- */

/* The events of a real link, for frames that are not its own. They pass on what is new. */
void sn_intake_receive(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                       const char *bytes);
bool sn_intake_place(struct sn_paths *paths, struct sn_path *path, struct sn_bulk *bulk);
void sn_intake_placed(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                      uint32_t size);
int32_t sn_intake_take_resume(struct sn_paths *paths, struct sn_path *path,
                              struct sn_channel *channel, uint64_t number);

/* Confirms what has not been; or, `again`, all, since confirmations may have been lost. */
void sn_intake_confirm_all(struct sn_paths *paths, bool again);

/* ---- switch.c ---- */

/* Moves each channel whose path does not work to one that does. */
void sn_paths_reroute(struct sn_paths *paths);
/* Has messages move to the path with the least latency, soon. */
void sn_paths_review(struct sn_paths *paths);

/* ---- stripe.c ---- */

/* How long the stripes of a transfer of `whole` bytes should be. */
uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most);

/* One of the `usable` paths that is not `held` back. After NULL the endpoint is scheduled later. */
struct sn_path *sn_stripe_choose(struct sn_paths *paths, uint32_t usable, uint32_t held,
                                 uint64_t size, uint64_t left);

/* ---- keys.c ---- */

/* The name of the peer's flush word. No region that a device reaches has such a ticket. */
#define SN_FLUSH_WORD_NAME ((struct sn_ticket){SN_REGION_BY_NAME, 1})

/* What the peer has answered for this memory on this path; or NULL, and then it has been asked. */
const struct sn_path_key *sn_path_key(struct sn_paths *paths, struct sn_path *path,
                                      struct sn_ticket name, bool may_be_spare);

/* ---- access.c ---- */

/* The `post` of the paths' own `link`. */
bool sn_ordered_post(struct sn_link *link, const struct sn_native *access);
/* The accesses of a link that has been closed will be posted again, on another. */
void sn_accesses_lose(struct sn_paths *paths, struct sn_path *path);
/* How many the path has under way, and whether any is an atomic. */
uint32_t sn_accesses_count(const struct sn_path *path, bool *has_atomic);

/* ---- links.c: the paths' own link ---- */

/* Makes it the endpoint's link. May be repeated. */
void sn_paths_bond(struct sn_paths *paths);
/* Fills in the device and the peer. */
void sn_paths_describe_link(struct sn_link *link, sennit_path_info *info);

/* ---- health.c ---- */

void sn_paths_tick(struct sn_timer *timer);
/* For a new link, which is not used until it has been proved. */
void sn_path_begin_proof(struct sn_paths *paths, struct sn_path *path);
void sn_path_take_proof(struct sn_paths *paths, struct sn_path *path);
/* Lists the paths that have been proved, once failover is possible. */
void sn_paths_try_to_anchor(struct sn_paths *paths);

enum sn_loss_kind {
    /* The link has failed, or this side gives it up. */
    SN_LOST_HERE,
    /* The peer has closed its end, and lives. */
    SN_LOST_THERE
};

/* Closes the path's link. The endpoint goes on without it, if it can. */
void sn_path_lose(struct sn_paths *paths, struct sn_path *path, enum sn_loss_kind kind,
                  int32_t status, const char *why);
/* For a path that has no link: notes why, and has it dialled again later. */
void sn_path_retry(struct sn_paths *paths, struct sn_path *path, const char *why);

/* ---- events.c: the events of the real links ---- */

/* Gives an open endpoint its `paths`, with its link as the first. False without memory. */
bool sn_paths_create(struct sn_endpoint *ep);

/* Takes over a link that has shown that it belongs to the peer, for a path that has none. */
void sn_paths_add(struct sn_paths *paths, struct sn_path *path, struct sn_link *link);

#endif
