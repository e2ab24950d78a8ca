#include "protocol/close.h"

#include "protocol/arrival.h"
#include "protocol/control.h"
#include "protocol/credit.h"
#include "protocol/message.h"
#include "protocol/order.h"

#define LONGEST_PAUSE (100 * SN_MILLISECOND)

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
};

static_assert(sizeof(struct sn_closer) <= SN_REQUEST_SIZE, "a closer is a request");

static struct sn_loss loss_of(const struct sn_peer *peer, enum sn_close_goal goal)
{
    struct sn_loss loss = {.unconfirmed = sn_peer_unconfirmed(peer)};
    if (goal != SN_CLOSE_CONFIRMED)
        sn_loss_count_operations(&loss, peer);
    return loss;
}

void sn_peer_end(struct sn_peer *peer, int32_t status)
{
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    struct sn_closer *closer = peer->closer;
    if (peer->endpoint.ended)
        return;
    if (closer && peer->closed_here && status != SENNIT_ERR_CLOSED &&
        status != SENNIT_ERR_ABORTED) {
        closer->loss = loss_of(peer, closer->goal);
        if (sn_loss_any(&closer->loss))
            sn_loss_note(&closer->loss);
    }
    sn_endpoint_end(&peer->endpoint, status);
    sn_arrival_end(peer);
    sn_credit_end(peer);
    protocol->peer_ended(peer);
}

static void end_closed(struct sn_peer *peer)
{
    sn_peer_end(peer, SN_FAIL(SENNIT_ERR_CLOSED, "The endpoint was closed by %s.",
                              peer->closed_here ? "this side" : "the peer"));
}

/* The peer closed, had all its answers, and only its last word is missing. */
static bool is_as_good_as_closed(const struct sn_peer *peer)
{
    return peer->close_ack_received || (peer->close_ack_sent && !peer->closed_here);
}

/* A peer whose worker closes need not wait for this side's answer. */
static bool has_left_after_closing(const struct sn_peer *peer, int32_t status)
{
    return status == SENNIT_ERR_PEER_LOST && peer->close_received && !peer->closed_here &&
           peer->endpoint.outgoing == 0;
}

void sn_peer_lose_link(struct sn_peer *peer, int32_t status, const char *why)
{
    if (is_as_good_as_closed(peer) || has_left_after_closing(peer, status))
        end_closed(peer);
    else
        sn_peer_end(peer, SN_FAIL(status, "The connection to %s on %s has ended: %s.",
                                  peer->name ? peer->name : "the peer",
                                  peer->endpoint.link ? peer->endpoint.link->port->transport->name
                                                      : "its way back",
                                  why));
}

void sn_peer_fail_on_frame(struct sn_peer *peer, int32_t status)
{
    sn_peer_lose_link(peer, status,
                      status == SENNIT_ERR_NO_MEMORY ? "this side is out of memory" : sn_cause());
}

/* ---- Watching for the goal, and for the time limit ---- */

static void look_after(struct sn_closer *closer, uint64_t pause)
{
    uint64_t time = sn_now() + pause;
    closer->pause = pause;
    sn_reactor_start_timer(&closer->request.engine->host.reactor, &closer->timer,
                           closer->deadline != 0 ? sn_min(time, closer->deadline) : time);
}

/* The peer is told of the close and given its answers if there is room, but is not waited for. */
static bool has_reached_goal(const struct sn_peer *peer)
{
    const struct sn_endpoint *endpoint = &peer->endpoint;
    if (peer->closer->unconfirmed > 0 || peer->closer->goal == SN_CLOSE_ACKNOWLEDGED)
        return false;
    bool has_told = peer->close_sent && sn_list_empty(&endpoint->lanes[SN_LANE_CONTROL]);
    return peer->closer->goal == SN_CLOSE_CONFIRMED ||
           (endpoint->outgoing == 0 && (has_told || !endpoint->clear));
}

static void time_out(struct sn_peer *peer)
{
    const char *name = peer->name ? peer->name : "the peer";
    if (is_as_good_as_closed(peer))
        end_closed(peer);
    else if (peer->closer->deadline != 0)
        sn_peer_end(peer, SN_FAIL(SENNIT_ERR_TIMED_OUT,
                                  "The close ran out of time: %s did not finish receiving within "
                                  "the timeout.",
                                  name));
    else
        sn_peer_end(peer, SN_FAIL(SENNIT_ERR_TIMED_OUT,
                                  "The close ran out of time: %s received nothing for too long. If "
                                  "it was only busy, raise the setting close_timeout.",
                                  name));
}

/* Idle time is the sum of the pauses, so this worker's own absence is not held against the peer. */
static void look(struct sn_timer *timer)
{
    struct sn_closer *closer = SN_CONTAINER(timer, struct sn_closer, timer);
    struct sn_peer *peer = sn_peer_of(closer->request.endpoint);
    uint64_t limit = closer->request.engine->host.settings->number[SN_SETTING_CLOSE_TIMEOUT];
    uint64_t in_transit = sn_peer_in_transit(peer), unconfirmed = sn_peer_unconfirmed(peer);
    bool moved = in_transit < closer->in_transit || peer->endpoint.headway != closer->headway;
    closer->idle = moved ? 0 : closer->idle + closer->pause;
    closer->in_transit = in_transit;
    closer->unconfirmed = unconfirmed;
    closer->headway = peer->endpoint.headway;
    if (has_reached_goal(peer))
        end_closed(peer);
    else if (closer->deadline != 0
                 ? sn_now() >= closer->deadline
                 : closer->idle >= (unconfirmed > 0 ? SN_UNCONFIRMED_PATIENCE : 1) * limit)
        time_out(peer);
    else
        look_after(closer, sn_min(closer->pause * 3 / 2 + SN_MILLISECOND / 4,
                                  sn_min(limit / 4, LONGEST_PAUSE)));
}

/* ---- The exchange ---- */

static void finish(struct sn_request *request, int32_t status)
{
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    const struct sn_loss loss = peer->closer->loss;
    bool is_part = peer->closer->is_part;
    /* In the background each operation reports its own failure, but a sent byte has nobody to. */
    if (is_part)
        sn_loss_keep(peer, &loss);
    else if (request->ending.kind == 0)
        sn_loss_keep(peer, &(struct sn_loss){.unconfirmed = loss.unconfirmed});
    sn_reactor_stop_timer(&request->engine->host.reactor, &peer->closer->timer);
    peer->closer = NULL;
    sn_request_finish(request, status == SENNIT_ERR_CLOSED ? SENNIT_OK : status)->size =
        loss.bytes + loss.unconfirmed;
    protocol->closing_parts -= is_part;
    sn_close_all_end_if_done(protocol);
}

static bool send_step(struct sn_peer *peer, enum sn_frame_type type)
{
    return sn_list_empty(&peer->endpoint.lanes[SN_LANE_CONTROL]) &&
           sn_control_try(peer, type, 0, (struct sn_control){0});
}

static enum sn_step resume(struct sn_request *request)
{
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    if (!peer->close_sent) {
        if (peer->endpoint.outgoing > 0 || !send_step(peer, SN_FRAME_CLOSE))
            return SN_STEP_BLOCKED;
        peer->close_sent = true;
        sn_messages_give_up_awaited(peer, SENNIT_ERR_CLOSED);
        if (peer->closer->goal != SN_CLOSE_ACKNOWLEDGED)
            look_after(peer->closer, 0);
        return SN_STEP_MORE;
    }
    if (!peer->close_ack_sent) {
        if (!peer->close_received || !send_step(peer, SN_FRAME_CLOSE_ACK))
            return SN_STEP_BLOCKED;
        peer->close_ack_sent = true;
        /* Until now it was for the side that began the close to decide how long it may take. */
        if (!peer->closed_here)
            look_after(peer->closer, SN_MILLISECOND);
    }
    if (!peer->close_ack_received || peer->endpoint.link->handed_over != peer->endpoint.link->taken)
        return SN_STEP_BLOCKED;
    end_closed(peer);
    return SN_STEP_DONE;
}

static int32_t begin(struct sn_peer *peer)
{
    static const struct sn_request_ops ops = {.resume = resume, .abort = finish};
    if (peer->closer)
        return SENNIT_OK;
    if (!sn_order_cover_injected(peer) ||
        !(peer->closer = sn_request_create_zeroed(peer->endpoint.engine, &ops, NULL, NULL)))
        return sn_fail_memory();
    peer->closer->timer.expire = look;
    peer->closer->goal = SN_CLOSE_ACKNOWLEDGED;
    peer->closer->request.started = true;
    peer->endpoint.closing = true;
    sn_request_attach(&peer->closer->request, &peer->endpoint, false);
    sn_request_enqueue(&peer->closer->request, SN_LANE_CLOSE);
    return SENNIT_OK;
}

/* Of two timeouts that were given, the earlier holds. */
static void start_here(struct sn_peer *peer, int64_t timeout)
{
    struct sn_closer *closer = peer->closer;
    if (timeout != 0)
        closer->deadline =
            sn_min(sn_deadline(timeout), closer->deadline ? closer->deadline : SN_NEVER);
    peer->closed_here = true;
    look_after(closer, 0);
}

int32_t sn_close_post(struct sn_peer *peer, int64_t timeout, struct sn_op *op)
{
    struct sn_ending ending = op ? op->ending : (struct sn_ending){0};
    if (peer->closed_here || peer->endpoint.ended)
        return sn_endpoint_refuse(&peer->endpoint);
    if (!sn_ending_reserve(&ending))
        return sn_fail_memory();
    int32_t status = begin(peer);
    if (status < 0) {
        sn_ending_unreserve(&ending);
        return status;
    }
    peer->closer->request.ending = ending;
    if (op)
        op->id = peer->closer->request.item.id;
    start_here(peer, timeout);
    return SENNIT_OK;
}

int32_t sn_close_take_frame(struct sn_peer *peer, enum sn_frame_type type)
{
    sn_endpoint_schedule(&peer->endpoint);
    if (type == SN_FRAME_CLOSE) {
        peer->close_received = true;
        return begin(peer);
    }
    if (!peer->close_sent || !peer->close_received)
        return sn_violation("an ack for a close that was not sent");
    peer->close_ack_received = true;
    return SENNIT_OK;
}

/* ---- All of a worker's endpoints ---- */

static void abort_all(struct sn_request *request, int32_t status)
{
    sn_protocol_of(request->engine)->closing_all = NULL;
    sn_request_finish(request, status);
}

int32_t sn_close_all_begin(struct sn_protocol *protocol, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.abort = abort_all};
    if (protocol->closing_all)
        return SN_FAIL(SENNIT_ERR_CLOSED, "The worker is already closing.");
    if (!(protocol->closing_all = sn_request_create_zeroed(&protocol->engine, &ops, op, NULL)))
        return sn_fail_memory();
    protocol->closing_all->started = true;
    return SENNIT_OK;
}

void sn_close_as_part(struct sn_peer *peer, int64_t timeout, enum sn_close_goal goal)
{
    if (peer->endpoint.ended)
        return;
    if (begin(peer) < 0) {
        const struct sn_loss loss = loss_of(peer, goal);
        if (sn_loss_any(&loss))
            sn_loss_note(&loss);
        sn_peer_end(peer, SENNIT_ERR_NO_MEMORY);
        sn_loss_keep(peer, &loss);
        return;
    }
    /* A peer that has not been reached has nothing to acknowledge. */
    bool pointless = !peer->endpoint.link && peer->endpoint.outgoing == 0;
    peer->closer->goal = pointless ? SN_CLOSE_CONFIRMED : goal;
    sn_peer_protocol(peer)->closing_parts += !peer->closer->is_part;
    peer->closer->is_part = true;
    start_here(peer, timeout);
}

void sn_close_all_end_if_done(struct sn_protocol *protocol)
{
    struct sn_request *request = protocol->closing_all;
    if (!request || protocol->closing_parts > 0)
        return;
    uint64_t size = protocol->untold.bytes + protocol->untold.unconfirmed;
    int32_t status = sn_loss_tell(protocol);
    uint32_t detail = status < 0 ? sn_engine_keep_cause(&protocol->engine) : 0;
    protocol->closing_all = NULL;
    sennit_completion *completion = sn_request_finish(request, status);
    completion->size = size;
    completion->detail = detail;
}
