#include "protocol/control.h"

struct queued_control {
    struct sn_request request;
    enum sn_frame_type type;
    uint32_t id;
    struct sn_control control;
};

bool sn_control_try(struct sn_peer *peer, enum sn_frame_type type, uint32_t id,
                    struct sn_control control)
{
    struct iovec piece = {&control, sizeof control};
    return sn_endpoint_send(&peer->endpoint, sn_header(type, 0, id, sizeof control), &piece, 1, 0);
}

static void discard(struct sn_request *request, int32_t status)
{
    (void)status;
    sn_peer_of(request->endpoint)->queued_controls--;
    sn_request_free(request);
}

static enum sn_step resume(struct sn_request *request)
{
    const struct queued_control *queued = (struct queued_control *)request;
    if (!sn_control_try(sn_peer_of(request->endpoint), queued->type, queued->id, queued->control))
        return SN_STEP_BLOCKED;
    discard(request, SENNIT_OK);
    return SN_STEP_DONE;
}

static const struct sn_request_ops ops = {.resume = resume, .abort = discard};

/* Credit and windows keep a peer that follows the protocol far below this. */
static uint64_t most_queued(const struct sn_peer *peer)
{
    return 2 * sn_peer_protocol(peer)->budgets[SN_ENVELOPES].limit + (1 << 18);
}

void sn_control_send(struct sn_peer *peer, enum sn_frame_type type, uint32_t id,
                     struct sn_control control)
{
    struct sn_endpoint *endpoint = &peer->endpoint;
    if (endpoint->status != SENNIT_OK || peer->close_ack_sent)
        return;
    if (sn_endpoint_lane_free(endpoint, SN_LANE_CONTROL) && sn_control_try(peer, type, id, control))
        return;
    if (peer->queued_controls >= most_queued(peer)) {
        sn_endpoint_fault(endpoint, SENNIT_ERR_PROTOCOL);
        return;
    }
    struct queued_control *queued = sn_request_create_zeroed(endpoint->engine, &ops, NULL, NULL);
    if (!queued) {
        sn_endpoint_fault(endpoint, SENNIT_ERR_NO_MEMORY);
        return;
    }
    queued->type = type;
    queued->id = id;
    queued->control = control;
    peer->queued_controls++;
    sn_request_attach(&queued->request, endpoint, false);
    sn_request_enqueue(&queued->request, SN_LANE_CONTROL);
}
