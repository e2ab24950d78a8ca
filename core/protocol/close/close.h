/*
 * The end of an endpoint: the graceful close, the abort, the loss of a link, and the account of
 * what was given up.
 */
#ifndef SN_PROTOCOL_CLOSE_CLOSE_H
#define SN_PROTOCOL_CLOSE_CLOSE_H

#include "endpoint/request.h"
#include "protocol/wire.h"

/* ---- exchange.c ---- */

/* What a close waits for. Each goal includes those before it. */
enum sn_close_goal {
    /* All that has been sent is safe at the peer's host, and assured operations have ended. */
    SN_CLOSE_CONFIRMED,
    /* This side's operations have ended. */
    SN_CLOSE_FINISHED,
    /* The peer has closed its side too. */
    SN_CLOSE_ACKNOWLEDGED
};

/* See sennit_endpoint_close. Without `op`, a loss is kept for the worker's close to tell. */
int32_t sn_close_post(struct sn_endpoint *ep, int64_t timeout, struct sn_op *op);

/* To close all endpoints with one operation, begin, make each a part, and call the last. */
int32_t sn_close_all_begin(struct sn_worker *worker, struct sn_op *op);
void sn_close_as_part(struct sn_endpoint *ep, int64_t timeout, enum sn_close_goal goal);
void sn_close_all_end_if_done(struct sn_worker *worker);

/* For CLOSE and CLOSE_ACK frames. */
int32_t sn_close_take_frame(struct sn_endpoint *ep, enum sn_frame_type type,
                            const struct sn_control *control);

/* ---- end.c ---- */

/* Ends it now, with all of its requests, for the thread's noted cause. May be repeated. */
void sn_endpoint_end(struct sn_endpoint *ep, int32_t status);
void sn_endpoint_abort(struct sn_endpoint *ep);

/* The `failed` event of an endpoint's link. It is no failure if the close was all but done. */
void sn_endpoint_lose_link(struct sn_link *link, int32_t status, const char *why);

/* ---- discard.c ---- */

/* Has all that arrives for an open endpoint dropped from now on. */
void sn_endpoint_discard_arrivals(struct sn_endpoint *ep);

/* ---- loss.c ---- */

/* The bytes of successful sends that are not yet safe at the peer's host. Ask only at the end. */
uint64_t sn_endpoint_unconfirmed(const struct sn_endpoint *ep);

/* Whether an operation with SENNIT_OP_ASSURED has yet to end. */
bool sn_endpoint_has_assured(const struct sn_endpoint *ep);

/* Fails for the losses that nobody has been told of, if there are any, and forgets them. */
int32_t sn_loss_tell(struct sn_worker *worker);
void sn_loss_forget(struct sn_worker *worker);

#endif
