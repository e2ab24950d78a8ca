/*
 * The state of the way to one peer, and what waits to be sent along it. Waiting requests stand in
 * lanes. Each lane is strictly in order, and none holds up another, so that an ack or the data of
 * a matched message never waits behind a message that has no credit.
 */
#ifndef SN_ENDPOINT_ENDPOINT_H
#define SN_ENDPOINT_ENDPOINT_H

#include "endpoint/op.h"

enum sn_lane {
    /* Acks, grants and the like. It goes first; the others take turns. */
    SN_LANE_CONTROL,
    /* Bytes that the peer has asked for. It runs while the link is full, for the other paths. */
    SN_LANE_REPLIES,
    SN_LANE_MESSAGES,
    SN_LANE_STREAM,
    /* These two run while the link is full as well, since some of their steps need no frame. */
    SN_LANE_ONE_SIDED,
    SN_LANE_MAPPED,
    SN_LANE_NOTIFICATIONS,
    SN_LANE_CLOSE,
    SN_LANE_COUNT
};

/* In the order of their fields in sennit_stats. */
enum sn_stat {
    SN_STAT_MESSAGES_SENT,
    SN_STAT_MESSAGES_RECEIVED,
    SN_STAT_BYTES_SENT,
    SN_STAT_BYTES_RECEIVED,
    SN_STAT_RENDEZVOUS_SENT,
    SN_STAT_ONE_SIDED_OPERATIONS,
    SN_STAT_ONE_SIDED_BYTES,
    SN_STAT_STALLS_ROOM,
    SN_STAT_STALLS_CREDIT,
    SN_STAT_STALLS_CONNECTING,
    SN_STAT_DROPPED,
    SN_STAT_COUNT
};

struct sn_endpoint {
    struct sn_object object;
    struct sn_engine *engine;
    /* NULL before it has connected and after it has ended. */
    struct sn_link *link;
    uint64_t value;
    /* It has a link, which is not known to be full. */
    bool clear;
    /* It takes no new operation. Set also once it has ended. */
    bool closing;
    bool ended;
    uint8_t next_lane;
    /* Why it ended, or is about to. */
    int32_t status;
    uint32_t detail;
    /* Requests that a graceful close waits for. */
    uint32_t outgoing;
    /* Steps whenever a transfer moves, so that a close can tell a slow peer from a stuck one. */
    uint32_t headway;
    /* The link's `taken` at the end of the latest send that succeeded with no ack from the peer. */
    uint64_t promised;
    uint64_t stats[SN_STAT_COUNT];
    struct sn_list lanes[SN_LANE_COUNT];
    /* Requests that end once the link has handed their bytes over. */
    struct sn_list handing_over;
    /* Every request that its end would end, oldest first. */
    struct sn_list requests;
    struct sn_list ready;
    /* Whatever points to it: its handle, its connection, messages and keys. */
    uint64_t pins;
};

void sn_endpoint_init(struct sn_endpoint *endpoint, struct sn_engine *engine);

static inline void sn_endpoint_unpin(struct sn_endpoint *endpoint)
{
    if (--endpoint->pins == 0)
        endpoint->engine->free_endpoint(endpoint);
}

static inline sennit_completion *sn_endpoint_sign(const struct sn_endpoint *endpoint,
                                                  sennit_completion *completion)
{
    completion->source = (sennit_endpoint *)endpoint->object.handle;
    completion->source_value = endpoint->value;
    return completion;
}

void sn_endpoint_set_value(struct sn_endpoint *endpoint, uint64_t value);

/* Fails with the reason that a closing or ended endpoint takes no new operation. */
int32_t sn_endpoint_refuse(const struct sn_endpoint *endpoint) __attribute__((cold));

/* Whether a frame for this lane may go straight to the link, overtaking nothing. */
static inline bool sn_endpoint_lane_free(const struct sn_endpoint *endpoint, enum sn_lane lane)
{
    return endpoint->clear && sn_list_empty(&endpoint->lanes[lane]);
}

static inline bool sn_endpoint_lane_runs(const struct sn_endpoint *endpoint, enum sn_lane lane)
{
    return endpoint->clear ||
           ((lane == SN_LANE_REPLIES || lane == SN_LANE_ONE_SIDED || lane == SN_LANE_MAPPED) &&
            endpoint->link && endpoint->status == SENNIT_OK);
}

/* Call when the link has refused a frame. */
static inline void sn_endpoint_note_full(struct sn_endpoint *endpoint)
{
    endpoint->clear = false;
    endpoint->stats[SN_STAT_STALLS_ROOM]++;
}

static inline bool sn_endpoint_send(struct sn_endpoint *endpoint, uint64_t header,
                                    const struct iovec *pieces, unsigned count, uint32_t flags)
{
    if (!endpoint->clear)
        return false;
    if (!endpoint->link->ops->send(endpoint->link, header, pieces, count, flags)) {
        sn_endpoint_note_full(endpoint);
        return false;
    }
    /* An inject has succeeded with this. */
    if (flags & SN_SEND_NOW)
        endpoint->promised = endpoint->link->taken;
    return true;
}

/* Has its lanes tried again at the next progress. */
static inline void sn_endpoint_schedule(struct sn_endpoint *endpoint)
{
    if (!endpoint->ended)
        sn_list_enlist(&endpoint->engine->ready, &endpoint->ready);
}

/*
 * Has it ended at the next progress, from a place where that cannot be done at once. Its `detail`
 * may be set first, to give the cause.
 */
void sn_endpoint_fault(struct sn_endpoint *endpoint, int32_t status);

/* For the link's events. */
void sn_endpoint_has_room(struct sn_endpoint *endpoint);
void sn_endpoint_handed_over(struct sn_endpoint *endpoint);

/* Gives each scheduled endpoint one bounded turn. */
void sn_endpoints_run(struct sn_engine *engine);

/* Closes the link and ends every request, with the thread's noted cause as the detail. */
void sn_endpoint_end(struct sn_endpoint *endpoint, int32_t status);

#endif
