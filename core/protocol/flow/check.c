/*
 * A check sends a ping. The peer's worker acks it; but a busy peer is not dead, so at the default
 * level it is enough that the link finds the peer's host to be alive.
 */
#include "protocol/flow/flow.h"

struct check {
    struct sn_request request;
    struct sn_timer timer;
    uint64_t pause;
    bool needs_worker;
};

static void finish(struct sn_request *request, int32_t status)
{
    sn_reactor_stop_timer(&request->worker->host.reactor, &((struct check *)request)->timer);
    sn_request_finish(request, status);
}

static void ask_link(struct sn_timer *timer)
{
    struct check *check = SN_CONTAINER(timer, struct check, timer);
    struct sn_link *link = check->request.endpoint->link;
    if (link->ops->check(link) != SN_LINK_UNCONFIRMED) {
        finish(&check->request, SENNIT_OK);
        return;
    }
    check->pause = sn_min(2 * check->pause + SN_MILLISECOND, 250 * SN_MILLISECOND);
    sn_reactor_start_timer(&check->request.worker->host.reactor, timer, sn_now() + check->pause);
}

/* A check waits in the control lane until the endpoint has connected. */
static enum sn_step start(struct sn_request *request)
{
    struct check *check = (struct check *)request;
    sn_list_remove(&request->lane);
    sn_control_send(request->endpoint, SN_FRAME_PING, 0, (struct sn_control){{request->item.id}});
    if (!check->needs_worker)
        ask_link(&check->timer);
    return SN_STEP_DONE;
}

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    (void)value;
    finish(request, status);
    return SENNIT_OK;
}

int32_t sn_check_post(struct sn_endpoint *ep, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.resume = start, .abort = finish, .acked = acked};
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    struct check *check = sn_request_create_zeroed(ep->worker, &ops, op, NULL);
    if (!check)
        return sn_fail_memory();
    check->timer.expire = ask_link;
    check->needs_worker = op->level != SENNIT_LEVEL_REUSABLE;
    sn_request_attach(&check->request, ep, true);
    if (ep->link)
        start(&check->request);
    else
        sn_request_submit(&check->request, SN_LANE_CONTROL);
    return SENNIT_OK;
}
