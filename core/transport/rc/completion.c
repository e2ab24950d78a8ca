/*
 * Handles the completions that polling has found: it delivers the frames that have arrived, and
 * frees the requests that have been sent.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

/* Fails a link whose peer broke the protocol. Its pair goes at once, so no more is delivered. */
SN_COLD static void take_violation(struct sn_rc_link *rc, const char *why)
{
    sn_rc_fail_later(rc, SENNIT_ERR_PROTOCOL, why);
    sn_rc_pair_retire(rc);
}

SN_HOT_INLINE void take_frame(struct sn_rc_link *rc, const char *frame, uint32_t size)
{
    uint64_t header = sn_load64(frame);
    if (SN_UNLIKELY(size != SN_HEADER_SIZE + sn_header_length(header) || !rc->introduced)) {
        take_violation(rc, "it sent a frame of the wrong length, or out of turn");
        return;
    }
    rc->frames_received++;
    rc->credits += sn_header_mark(header);
    if (sn_header_mark(header) > 0)
        sn_rc_report_room(rc);
    if (SN_UNLIKELY(sn_header_type(header) == 0)) {
        if (sn_header_flags(header) == SN_RC_GOODBYE)
            sn_rc_lose(rc);
        return;
    }
    if (SN_UNLIKELY(++rc->owed > sn_rc_port(rc)->window)) {
        take_violation(rc, "it sent a frame without credit");
        return;
    }
    if (SN_UNLIKELY(sn_rc_credit_is_due(rc)))
        sn_rc_request_flush(rc);
    if (SN_LIKELY(!rc->link.closed))
        sn_link_deliver(&rc->link,
                        sn_header(sn_header_type(header), sn_header_flags(header),
                                  sn_header_id(header), sn_header_length(header)),
                        frame + SN_HEADER_SIZE);
}

static void take_failure(struct sn_rc_link *rc, enum ibv_wc_status status)
{
    if (status == IBV_WC_WR_FLUSH_ERR)
        sn_rc_break(rc);
    else
        sn_rc_fail_later(rc, sn_verbs_status(status), sn_verbs_explain(status));
}

static void take_receive_completion(struct sn_rc_port *port, struct sn_rc_pair *pair,
                                    const struct ibv_wc *completion)
{
    struct sn_verbs_buffer *buffer = (struct sn_verbs_buffer *)(uintptr_t)completion->wr_id;
    struct sn_rc_link *rc = pair ? pair->link : NULL;
    port->backlog++;
    if (SN_LIKELY(port->shared))
        port->shared_missing++;
    else if (!pair || pair->receives != buffer)
        return; /* It went back to the pool with its pair. */
    else if (!(pair->receives = buffer->next))
        pair->last_receive = &pair->receives;

    bool succeeded = completion->status == IBV_WC_SUCCESS;
    port->delivering = buffer;
    if (SN_LIKELY(rc && succeeded && completion->byte_len > 0))
        take_frame(rc, buffer->data + SN_RC_FRAME_AT, completion->byte_len);
    else if (rc && succeeded && rc->state == SN_RC_ANSWERING)
        sn_rc_link_open(rc, false); /* An empty send is the caller's hello. */
    else if (rc && !succeeded)
        take_failure(rc, completion->status);
    if (port->delivering)
        sn_verbs_pool_give(&port->receive_pool, buffer);
    port->delivering = NULL;
    if (!port->shared && succeeded)
        sn_rc_replace_receive(port, pair);
}

static void take_send_completion(struct sn_rc_link *rc, const struct ibv_wc *completion)
{
    if (SN_UNLIKELY(!sn_rc_retire_sends(rc, completion)))
        return;
    if (SN_UNLIKELY(rc->state == SN_RC_LINGERING) && rc->retired == rc->posted)
        sn_rc_end(rc, false);
    else if (SN_UNLIKELY(sn_rc_credit_is_due(rc)))
        sn_rc_request_flush(rc);
    sn_rc_report_room(rc);
}

/* An event may halt a pair, which polls, so each completion is copied before it is handled. */
static void handle_polled(struct sn_rc_port *port)
{
    while (port->next_completion < port->completion_count) {
        const struct ibv_wc completion = port->completions[port->next_completion++];
        struct sn_rc_pair *pair = sn_rc_pair_find(port, completion.qp_num);
        if (completion.wr_id % 2 == 0)
            take_receive_completion(port, pair, &completion);
        else if (pair && pair->link)
            take_send_completion(pair->link, &completion);
    }
    bool caught_up = port->completion_count < SN_RC_POLL_BATCH;
    port->next_completion = port->completion_count = 0;
    sn_rc_refill(port, caught_up);
}

bool sn_rc_progress(struct sn_port *base)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    sn_rc_poll(port);
    if (port->completion_count == 0)
        return false;
    handle_polled(port);
    return true;
}

/* Busy peers could keep it going for ever, so it stops after what the largest queue can hold. */
void sn_rc_drain(struct sn_rc_port *port)
{
    uint32_t rounds = port->cqs ? port->cqs->capacity / SN_RC_POLL_BATCH + 1 : 0;
    while (rounds-- > 0 && sn_rc_progress(&port->port))
        continue;
}

#endif
