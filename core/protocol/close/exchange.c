/*
 * The graceful close. Each side sends CLOSE when its own operations have ended, and CLOSE_ACK when
 * it has both sent and received one. A side that has both sent and received the ack knows that all
 * it sent has arrived, and that nothing more will come.
 */
#include "protocol/close/internal.h"

#include "protocol/message/message.h"
#include "protocol/rma/rma.h"

#define LONGEST_PAUSE (100 * SN_MILLISECOND)

/* ---- Watching for the goal, and for the time limit ---- */

static void look_after(struct sn_closer *closer, uint64_t pause)
{
    uint64_t time = sn_now() + pause;
    closer->pause = pause;
    sn_reactor_start_timer(&closer->request.worker->host.reactor, &closer->timer,
                           closer->deadline != 0 ? sn_min(time, closer->deadline) : time);
}

/* The peer is told of the close and given its answers if there is room, but is not waited for. */
static bool has_reached_goal(const struct sn_endpoint *ep)
{
    if (ep->closer->unconfirmed > 0 || ep->closer->goal == SN_CLOSE_ACKNOWLEDGED)
        return false;
    bool has_told = ep->close.sent && sn_list_empty(&ep->lanes[SN_LANE_CONTROL]);
    if (ep->closer->goal == SN_CLOSE_CONFIRMED)
        return !sn_endpoint_has_assured(ep);
    return ep->outgoing == 0 && (has_told || !ep->clear);
}

static void time_out(struct sn_endpoint *ep)
{
    const char *name = ep->peer.name ? ep->peer.name : "the peer";
    if (sn_close_is_all_but_done(ep))
        sn_endpoint_end_closed(ep);
    else if (ep->closer->deadline != 0)
        sn_endpoint_end(ep, SN_FAIL(SENNIT_ERR_TIMED_OUT,
                                    "The close ran out of time: %s did not finish receiving within "
                                    "the timeout.",
                                    name));
    else
        sn_endpoint_end(ep,
                        SN_FAIL(SENNIT_ERR_TIMED_OUT,
                                "The close ran out of time: %s received nothing for too long. If "
                                "it was only busy, raise the setting close_timeout.",
                                name));
}

/* Idle time is the sum of the pauses, so this worker's own absence is not held against the peer. */
static void look(struct sn_timer *timer)
{
    struct sn_closer *closer = SN_CONTAINER(timer, struct sn_closer, timer);
    struct sn_endpoint *ep = closer->request.endpoint;
    uint64_t limit = closer->request.worker->host.settings->number[SN_SETTING_CLOSE_TIMEOUT];
    uint64_t in_transit = sn_endpoint_in_transit(ep), unconfirmed = sn_endpoint_unconfirmed(ep);
    bool moved = in_transit < closer->in_transit || ep->headway != closer->headway;
    closer->idle = moved ? 0 : closer->idle + closer->pause;
    closer->in_transit = in_transit;
    closer->unconfirmed = unconfirmed;
    closer->headway = ep->headway;
    if (ep->close.ack_received)
        sn_endpoint_schedule(ep);
    if (has_reached_goal(ep))
        sn_endpoint_end_closed(ep);
    else if (closer->deadline != 0
                 ? sn_now() >= closer->deadline
                 : closer->idle >= (unconfirmed > 0 ? SN_UNCONFIRMED_PATIENCE : 1) * limit)
        time_out(ep);
    else
        look_after(closer, sn_min(closer->pause * 3 / 2 + SN_MILLISECOND / 4,
                                  sn_min(limit / 4, LONGEST_PAUSE)));
}

/* ---- The exchange ---- */

static void finish(struct sn_request *request, int32_t status)
{
    struct sn_endpoint *ep = request->endpoint;
    struct sn_worker *worker = ep->worker;
    const struct sn_loss loss = ep->closer->loss;
    bool is_part = ep->closer->is_part;
    /* In the background each operation reports its own failure, but a sent byte has nobody to. */
    if (is_part)
        sn_loss_keep(ep, &loss);
    else if (request->ending.kind == 0)
        sn_loss_keep(ep, &(struct sn_loss){.unconfirmed = loss.unconfirmed});
    sn_reactor_stop_timer(&request->worker->host.reactor, &ep->closer->timer);
    ep->closer = NULL;
    sn_request_finish(request, status == SENNIT_ERR_CLOSED ? SENNIT_OK : status)->size =
        loss.bytes + loss.unconfirmed;
    worker->close.parts -= is_part;
    sn_close_all_end_if_done(worker);
}

static bool send_step(struct sn_endpoint *ep, enum sn_frame_type type)
{
    uint64_t tally = type == SN_FRAME_CLOSE ? sn_close_tally(ep) : 0;
    return sn_list_empty(&ep->lanes[SN_LANE_CONTROL]) &&
           sn_control_try(ep, type, 0, (struct sn_control){{tally}});
}

/* If its path is cut, only this side can send it again. */
static bool is_last_word_out(const struct sn_endpoint *ep)
{
    return ep->link->handed_over == ep->link->taken &&
           !(sn_paths_can_fail_over(ep) && sn_endpoint_in_transit(ep) > 0);
}

static enum sn_step resume(struct sn_request *request)
{
    struct sn_endpoint *ep = request->endpoint;
    if (!ep->close.sent) {
        if (ep->outgoing > 0 || !send_step(ep, SN_FRAME_CLOSE))
            return SN_STEP_BLOCKED;
        ep->close.sent = true;
        sn_messages_give_up_awaited(ep, SENNIT_ERR_CLOSED);
        if (ep->closer->goal != SN_CLOSE_ACKNOWLEDGED)
            look_after(ep->closer, 0);
        return SN_STEP_MORE;
    }
    if (!ep->close.ack_sent) {
        if (!ep->close.received || !send_step(ep, SN_FRAME_CLOSE_ACK))
            return SN_STEP_BLOCKED;
        ep->close.ack_sent = true;
        /* Until now it was for the side that began the close to decide how long it may take. */
        if (!ep->close.here || sn_paths_can_fail_over(ep))
            look_after(ep->closer, SN_MILLISECOND);
    }
    if (!ep->close.ack_received || !is_last_word_out(ep))
        return SN_STEP_BLOCKED;
    sn_endpoint_end_closed(ep);
    return SN_STEP_DONE;
}

static int32_t begin(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.resume = resume, .abort = finish};
    if (ep->closer)
        return SENNIT_OK;
    if (!sn_order_cover_injected(ep) ||
        !(ep->closer = sn_request_create_zeroed(ep->worker, &ops, NULL, NULL)))
        return sn_fail_memory();
    ep->closer->timer.expire = look;
    ep->closer->goal = SN_CLOSE_ACKNOWLEDGED;
    ep->closer->request.started = true;
    ep->closing = true;
    sn_request_attach(&ep->closer->request, ep, false);
    sn_request_enqueue(&ep->closer->request, SN_LANE_CLOSE);
    return SENNIT_OK;
}

/* Of two timeouts that were given, the earlier holds. */
static void start_here(struct sn_endpoint *ep, int64_t timeout)
{
    struct sn_closer *closer = ep->closer;
    if (timeout != 0)
        closer->deadline =
            sn_min(sn_deadline(timeout), closer->deadline ? closer->deadline : SN_NEVER);
    ep->close.here = true;
    look_after(closer, 0);
}

int32_t sn_close_post(struct sn_endpoint *ep, int64_t timeout, struct sn_op *op)
{
    struct sn_ending ending = op ? op->ending : (struct sn_ending){0};
    if (ep->close.here || ep->ended)
        return sn_endpoint_refuse(ep);
    if (!sn_ending_reserve(&ending))
        return sn_fail_memory();
    int32_t status = begin(ep);
    if (status < 0) {
        sn_ending_unreserve(&ending);
        return status;
    }
    ep->closer->request.ending = ending;
    if (ep->worker->tokens)
        sn_tokens_note(&ep->closer->request);
    if (ending.flags & SENNIT_OP_CANCEL_UNSENT)
        ep->closer->goal = SN_CLOSE_CONFIRMED;
    if (op)
        op->id = ep->closer->request.item.id;
    start_here(ep, timeout);
    return SENNIT_OK;
}

int32_t sn_close_take_frame(struct sn_endpoint *ep, enum sn_frame_type type,
                            const struct sn_control *control)
{
    sn_endpoint_schedule(ep);
    if (type == SN_FRAME_CLOSE) {
        ep->messages.detours += !ep->close.received;
        ep->close.received = true;
        int32_t status = begin(ep);
        if (status >= 0)
            ep->closer->peer_tally = control->words[0];
        return status;
    }
    if (!ep->close.sent || !ep->close.received)
        return sn_violation("an ack for a close that was not sent");
    ep->close.ack_received = true;
    return SENNIT_OK;
}

/* ---- All of a worker's endpoints ---- */

static void abort_all(struct sn_request *request, int32_t status)
{
    request->worker->close.all = NULL;
    sn_request_finish(request, status);
}

int32_t sn_close_all_begin(struct sn_worker *worker, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.abort = abort_all};
    if (worker->close.all)
        return SN_FAIL(SENNIT_ERR_CLOSED, "The worker is already closing.");
    if (!(worker->close.all = sn_request_create_zeroed(worker, &ops, op, NULL)))
        return sn_fail_memory();
    worker->close.all->started = true;
    return SENNIT_OK;
}

void sn_close_as_part(struct sn_endpoint *ep, int64_t timeout, enum sn_close_goal goal)
{
    if (ep->ended)
        return;
    if (begin(ep) < 0) {
        const struct sn_loss loss = sn_loss_measure(ep, goal);
        sn_endpoint_end(ep, SENNIT_ERR_NO_MEMORY);
        sn_loss_keep(ep, &loss);
        return;
    }
    /* A peer that has not been reached has nothing to acknowledge. */
    bool pointless = !ep->link && ep->outgoing == 0;
    ep->closer->goal = pointless ? SN_CLOSE_CONFIRMED : goal;
    ep->worker->close.parts += !ep->closer->is_part;
    ep->closer->is_part = true;
    start_here(ep, timeout);
}

void sn_close_all_end_if_done(struct sn_worker *worker)
{
    struct sn_request *request = worker->close.all;
    if (!request || worker->close.parts > 0)
        return;
    uint64_t size = worker->close.untold.bytes + worker->close.untold.unconfirmed;
    int32_t status = sn_loss_tell(worker);
    uint32_t detail = status < 0 ? sn_worker_keep_cause(worker) : 0;
    worker->close.all = NULL;
    sennit_completion *completion = sn_request_finish(request, status);
    completion->size = size;
    completion->detail = detail;
}
