/*
 * Orders messages against one-sided operations, which wait in different lanes. A barrier is a
 * request that blocks its lane: until a marker has come to the front of the other lane, or until
 * every earlier operation has ended. It is not outgoing, so a close waits only for what is behind
 * it.
 */
#include "protocol/rma/internal.h"

struct barrier {
    struct sn_request request;
    enum sn_lane lane;
    /* The id of its marker, or 0 if it waits for operations to end. */
    uint64_t marker;
};

static enum sn_step pass_marker(struct sn_request *marker)
{
    sn_endpoint_schedule(marker->endpoint);
    sn_request_free(marker);
    return SN_STEP_DONE;
}

static void end(struct sn_request *request, int32_t status)
{
    const struct barrier *barrier = (struct barrier *)request;
    struct sn_endpoint *ep = request->endpoint;
    (void)status;
    ep->barriers -= barrier->marker == 0;
    if (barrier->lane == SN_LANE_ONE_SIDED)
        ep->rma->fences--;
    sn_request_free(request);
}

static bool must_wait(const struct barrier *barrier)
{
    const struct sn_endpoint *ep = barrier->request.endpoint;
    if (barrier->marker != 0)
        return sn_request_find(ep, barrier->marker, NULL);
    for (const struct sn_list *node = ep->requests.next; node != &barrier->request.member;
         node = node->next) {
        if (SN_CONTAINER(node, struct sn_request, member)->outgoing)
            return true;
    }
    return false;
}

static enum sn_step pass(struct sn_request *request)
{
    if (must_wait((struct barrier *)request))
        return SN_STEP_BLOCKED;
    sn_full_fence();
    end(request, SENNIT_OK);
    return SN_STEP_DONE;
}

static int32_t block(struct sn_endpoint *ep, enum sn_lane lane, uint64_t marker)
{
    static const struct sn_request_ops ops = {.resume = pass, .abort = end};
    struct barrier *barrier = sn_request_create_member(ep, &ops);
    if (!barrier)
        return sn_fail_memory();
    barrier->lane = lane;
    barrier->marker = marker;
    ep->barriers += marker == 0;
    /* As behind a fence, no access may then take a faster way. */
    ep->rma->fences += lane == SN_LANE_ONE_SIDED;
    sn_request_enqueue(&barrier->request, lane);
    return SENNIT_OK;
}

static int32_t follow(struct sn_endpoint *ep, enum sn_lane leader, enum sn_lane follower)
{
    static const struct sn_request_ops ops = {.resume = pass_marker, .abort = sn_request_abort};
    if (sn_list_empty(&ep->lanes[leader]))
        return SENNIT_OK;
    struct sn_request *marker = sn_request_create_member(ep, &ops);
    if (!marker)
        return sn_fail_memory();
    sn_request_enqueue(marker, leader);
    return block(ep, follower, marker->item.id);
}

int32_t sn_barrier_post(struct sn_endpoint *ep, enum sennit_order order)
{
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    if (!sn_rma_of(ep))
        return sn_fail_memory();
    if (order == SENNIT_ORDER_MESSAGES) {
        int32_t status = follow(ep, SN_LANE_ONE_SIDED, SN_LANE_MESSAGES);
        return status < 0 ? status : follow(ep, SN_LANE_UNAIDED, SN_LANE_MESSAGES);
    }
    if (order == SENNIT_ORDER_ACCESSES)
        return follow(ep, SN_LANE_MESSAGES, SN_LANE_ONE_SIDED);
    if (!sn_order_cover_injected(ep))
        return sn_fail_memory();
    if (ep->outgoing == 0)
        return SENNIT_OK;
    int32_t status = block(ep, SN_LANE_MESSAGES, 0);
    return status < 0 ? status : block(ep, SN_LANE_ONE_SIDED, 0);
}
