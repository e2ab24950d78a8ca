#include "endpoint/lanes.h"

/* What a turn is worth, and what each kind of step takes of it. */
enum {
    TURN = 256
};

static const uint16_t costs[] = {
    [SN_STEP_DONE] = 1, [SN_STEP_MORE] = 16, [SN_STEP_LONG] = TURN, [SN_STEP_BLOCKED] = 0};

void sn_endpoint_handed_over(struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->handing_over) {
        struct sn_request *request = SN_CONTAINER(node, struct sn_request, lane);
        if (request->last_byte > ep->link->handed_over)
            break;
        ep->promised = sn_max(ep->promised, request->last_byte);
        sn_request_succeed(request);
    }
    if (ep->closing)
        sn_endpoint_schedule(ep);
}

/* Returns what it cost, which is 0 if nothing could be done. */
static int step_lane(struct sn_endpoint *ep, enum sn_lane lane)
{
    if (sn_list_empty(&ep->lanes[lane]) || !sn_endpoint_lane_runs(ep, lane))
        return 0;
    struct sn_request *first = SN_CONTAINER(ep->lanes[lane].next, struct sn_request, lane);
    return costs[first->ops->resume(first)];
}

/* The lane that met a full link goes first when there is room, so long frames are not starved. */
void sn_endpoint_take_turn(struct sn_endpoint *ep)
{
    enum {
        SHARING_LANES = SN_LANE_COUNT - 1
    };
    int left = TURN, lane = ep->next_lane;
    for (int idle_lanes = 0; left > 0 && idle_lanes < SHARING_LANES;) {
        int cost = idle_lanes == 0 ? step_lane(ep, SN_LANE_CONTROL) : 0;
        if (cost == 0) {
            cost = step_lane(ep, 1 + lane);
            ep->headway += cost > 0;
            lane = lane + 1 < SHARING_LANES ? lane + 1 : 0;
            if (ep->clear)
                ep->next_lane = (uint8_t)lane;
        }
        idle_lanes = cost > 0 ? 0 : idle_lanes + 1;
        left -= cost;
    }
    if (left <= 0)
        sn_endpoint_schedule(ep);
}
