#include "protocol/close.h"

#include "protocol/arrival.h"
#include "protocol/control.h"
#include "protocol/credit.h"
#include "protocol/message.h"
#include "protocol/order.h"

/* The request that takes an endpoint through its close. It has the user's ending, if any. */
struct sn_closer {
    struct sn_request request;
    struct sn_timer timer;
};

void sn_peer_end(struct sn_peer *peer, int32_t status)
{
    struct sn_protocol *protocol = sn_peer_protocol(peer);
    if (peer->endpoint.ended)
        return;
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

void sn_peer_lose_link(struct sn_peer *peer, int32_t status, const char *why)
{
    if (is_as_good_as_closed(peer))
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

static void time_out(struct sn_timer *timer)
{
    struct sn_peer *peer =
        sn_peer_of(SN_CONTAINER(timer, struct sn_closer, timer)->request.endpoint);
    if (is_as_good_as_closed(peer))
        end_closed(peer);
    else
        sn_peer_end(peer,
                    SN_FAIL(SENNIT_ERR_TIMED_OUT,
                            "The close ran out of time: the peer did not progress, or did not "
                            "receive every message. Give it a longer timeout."));
}

static void finish(struct sn_request *request, int32_t status)
{
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    sn_reactor_stop_timer(&request->engine->host.reactor, &peer->closer->timer);
    peer->closer = NULL;
    sn_request_finish(request, status == SENNIT_ERR_CLOSED ? SENNIT_OK : status);
}

static bool send_step(struct sn_peer *peer, enum sn_frame_type type)
{
    return sn_list_empty(&peer->endpoint.lanes[SN_LANE_CONTROL]) &&
           sn_control_try(peer, type, 0, (struct sn_control){0});
}

static enum sn_step resume(struct sn_request *request)
{
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    struct sn_host *host = &request->engine->host;
    if (!peer->close_sent) {
        if (peer->endpoint.outgoing > 0 || !send_step(peer, SN_FRAME_CLOSE))
            return SN_STEP_BLOCKED;
        peer->close_sent = true;
        sn_messages_give_up_awaited(peer, SENNIT_ERR_CLOSED);
        return SN_STEP_MORE;
    }
    if (!peer->close_ack_sent) {
        if (!peer->close_received || !send_step(peer, SN_FRAME_CLOSE_ACK))
            return SN_STEP_BLOCKED;
        peer->close_ack_sent = true;
        /* Until now it was for the side that began the close to decide how long it may take. */
        if (!peer->closed_here)
            sn_reactor_start_timer(&host->reactor, &peer->closer->timer,
                                   sn_now() + host->settings->number[SN_SETTING_CLOSE_TIMEOUT]);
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
    peer->closer->timer.expire = time_out;
    peer->closer->request.started = true;
    peer->endpoint.closing = true;
    sn_request_attach(&peer->closer->request, &peer->endpoint, false);
    sn_request_enqueue(&peer->closer->request, SN_LANE_CLOSE);
    return SENNIT_OK;
}

int32_t sn_close_post(struct sn_peer *peer, uint64_t deadline, struct sn_op *op)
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
    peer->closed_here = true;
    peer->closer->request.ending = ending;
    if (op)
        op->id = peer->closer->request.item.id;
    sn_reactor_start_timer(&peer->endpoint.engine->host.reactor, &peer->closer->timer, deadline);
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
