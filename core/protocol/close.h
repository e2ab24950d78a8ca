/*
 * The end of an endpoint. In a graceful close each side sends CLOSE when its own operations have
 * ended, and CLOSE_ACK when it has both sent and received one. A side that has both sent and
 * received the ack knows that all it sent has arrived, and that nothing more will come.
 */
#ifndef SN_PROTOCOL_CLOSE_H
#define SN_PROTOCOL_CLOSE_H

#include "protocol/loss.h"

/* What a close waits for. Each goal includes those before it. */
enum sn_close_goal {
    /* All that has been sent is safe at the peer's host. */
    SN_CLOSE_CONFIRMED,
    /* This side's operations have ended. */
    SN_CLOSE_FINISHED,
    /* The peer has closed its side too. */
    SN_CLOSE_ACKNOWLEDGED
};

/* See sennit_endpoint_close. Without `op`, a loss is kept for the worker's close to tell. */
int32_t sn_close_post(struct sn_peer *peer, int64_t timeout, struct sn_op *op);

/* To close all endpoints with one operation, begin, make each a part, and call the last. */
int32_t sn_close_all_begin(struct sn_protocol *protocol, struct sn_op *op);
void sn_close_as_part(struct sn_peer *peer, int64_t timeout, enum sn_close_goal goal);
void sn_close_all_end_if_done(struct sn_protocol *protocol);

int32_t sn_close_take_frame(struct sn_peer *peer, enum sn_frame_type type);

/* Ends it now, for the thread's noted cause, and tells the worker. May be repeated. */
void sn_peer_end(struct sn_peer *peer, int32_t status);

/* The same for a link that has failed, which is no failure if the close was all but done. */
void sn_peer_lose_link(struct sn_peer *peer, int32_t status, const char *why);

/* The same for a frame whose handler has failed. */
void sn_peer_fail_on_frame(struct sn_peer *peer, int32_t status);

#endif
