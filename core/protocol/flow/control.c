/* Sends control frames, and queues them while the link is full. */
#include "protocol/flow/flow.h"

struct queued_control {
    struct sn_request request;
    enum sn_frame_type type;
    uint32_t id;
    struct sn_control control;
};

bool sn_control_try(struct sn_endpoint *ep, enum sn_frame_type type, uint32_t id,
                    struct sn_control control)
{
    struct iovec piece = {&control, sizeof control};
    return sn_endpoint_send(ep, sn_header(type, 0, id, sizeof control), &piece, 1, 0);
}

static void discard(struct sn_request *request, int32_t status)
{
    (void)status;
    request->endpoint->flow.queued_controls--;
    sn_request_free(request);
}

static enum sn_step resume(struct sn_request *request)
{
    const struct queued_control *queued = (struct queued_control *)request;
    if (!sn_control_try(request->endpoint, queued->type, queued->id, queued->control))
        return SN_STEP_BLOCKED;
    discard(request, SENNIT_OK);
    return SN_STEP_DONE;
}

static const struct sn_request_ops ops = {.resume = resume, .abort = discard};

/* Credit and windows keep a peer that follows the protocol far below this. */
static uint64_t most_queued(const struct sn_endpoint *ep)
{
    return 2 * ep->worker->flow.budgets[SN_ENVELOPES].limit + (1 << 18);
}

void sn_control_send(struct sn_endpoint *ep, enum sn_frame_type type, uint32_t id,
                     struct sn_control control)
{
    if (ep->status != SENNIT_OK || ep->close.ack_sent)
        return;
    if (sn_endpoint_lane_free(ep, SN_LANE_CONTROL) && sn_control_try(ep, type, id, control))
        return;
    if (ep->flow.queued_controls >= most_queued(ep)) {
        sn_endpoint_fault(ep, SENNIT_ERR_PROTOCOL);
        return;
    }
    struct queued_control *queued = sn_request_create_zeroed(ep->worker, &ops, NULL, NULL);
    if (!queued) {
        sn_endpoint_fault(ep, sn_fail_memory());
        return;
    }
    queued->type = type;
    queued->id = id;
    queued->control = control;
    ep->flow.queued_controls++;
    sn_request_attach(&queued->request, ep, false);
    sn_request_enqueue(&queued->request, SN_LANE_CONTROL);
}
