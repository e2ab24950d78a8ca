/* What the files of this folder share. */
#ifndef SN_PROTOCOL_CLOSE_INTERNAL_H
#define SN_PROTOCOL_CLOSE_INTERNAL_H

#include "protocol/close/close.h"

/* The request that takes an endpoint through its close. It has the user's ending, if any. */
struct sn_closer {
    struct sn_request request;
    enum sn_close_goal goal;
    /* The close of all endpoints waits for it. */
    bool is_part;
    /* 0 if the limit is close_timeout, which counts only the time without headway. */
    uint64_t deadline;
    /* It looks at the endpoint again and again, since nothing tells it of every kind of headway. */
    struct sn_timer timer;
    uint64_t pause, idle;
    /* What the latest look found. */
    uint64_t in_transit, unconfirmed;
    uint32_t headway;
    struct sn_loss loss;
    /* On an encrypted link, the messages and bytes that the peer had received when it closed. */
    uint64_t peer_tally;
};

static_assert(sizeof(struct sn_closer) <= SN_REQUEST_SIZE, "a closer is a request");

/* What this side's close says that it has received. */
uint64_t sn_close_tally(const struct sn_endpoint *ep);

/* For a peer that has closed: whether all that was sent to it is known to have arrived. */
bool sn_close_peer_has_all(const struct sn_endpoint *ep);

/* The peer closed, has all that was sent to it, and only its last word is missing. */
static inline bool sn_close_is_all_but_done(const struct sn_endpoint *ep)
{
    return ep->close.ack_received ||
           (ep->close.ack_sent && !ep->close.here && sn_close_peer_has_all(ep));
}

void sn_endpoint_end_closed(struct sn_endpoint *ep);

/* As sn_endpoint_unconfirmed, with the bytes of control frames and unfinished operations too. */
uint64_t sn_endpoint_in_transit(const struct sn_endpoint *ep);

/* What a close with this goal would give up now. Any amount is added to the noted cause. */
struct sn_loss sn_loss_measure(const struct sn_endpoint *ep, enum sn_close_goal goal);

/* Keeps the loss of an endpoint that has ended, for sn_loss_tell or the end of the process. */
void sn_loss_keep(const struct sn_endpoint *ep, const struct sn_loss *loss);

#endif
