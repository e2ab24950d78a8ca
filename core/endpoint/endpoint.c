#include "endpoint/endpoint.h"

#include "endpoint/request.h"

/* A turn is worth this much: a request that goes in one frame costs 1, a piece of a long one 16. */
enum {
    TURN = 256,
    PIECE_COST = 16
};

void sn_endpoint_init(struct sn_endpoint *endpoint, struct sn_engine *engine)
{
    endpoint->engine = engine;
    for (enum sn_lane lane = 0; lane < SN_LANE_COUNT; lane++)
        sn_list_init(&endpoint->lanes[lane]);
    sn_list_init(&endpoint->handing_over);
    sn_list_init(&endpoint->requests);
    sn_list_init(&endpoint->ready);
}

void sn_endpoint_set_value(struct sn_endpoint *endpoint, uint64_t value)
{
    if (endpoint->value == value)
        return;
    endpoint->value = value;
    SN_LIST_EACH (node, &endpoint->engine->queues) {
        struct sn_queue *queue = SN_CONTAINER(node, struct sn_queue, member);
        for (uint64_t i = 0; i < queue->count; i++) {
            sennit_completion *completion = &sn_queue_at(queue, i)->completion;
            if ((uint64_t)completion->source == endpoint->object.handle)
                completion->source_value = value;
        }
    }
}

int32_t sn_endpoint_refuse(const struct sn_endpoint *endpoint)
{
    if (!endpoint->ended)
        return SN_FAIL(SENNIT_ERR_CLOSED, "The endpoint is closing: connect again for a new one.");
    return SN_FAIL(endpoint->status, "%s",
                   sn_engine_explain(endpoint->engine, endpoint->status, endpoint->detail));
}

void sn_endpoint_fault(struct sn_endpoint *endpoint, int32_t status)
{
    if (endpoint->status != SENNIT_OK)
        return;
    endpoint->status = status;
    endpoint->clear = false;
    sn_endpoint_schedule(endpoint);
}

void sn_endpoint_has_room(struct sn_endpoint *endpoint)
{
    endpoint->clear = endpoint->status == SENNIT_OK;
    sn_endpoint_schedule(endpoint);
}

void sn_endpoint_handed_over(struct sn_endpoint *endpoint)
{
    SN_LIST_EACH (node, &endpoint->handing_over) {
        struct sn_request *request = SN_CONTAINER(node, struct sn_request, lane);
        if (request->last_byte > endpoint->link->handed_over)
            break;
        endpoint->promised = sn_max(endpoint->promised, request->last_byte);
        sn_request_succeed(request);
    }
    if (endpoint->closing)
        sn_endpoint_schedule(endpoint);
}

/* Returns what it cost, which is 0 if nothing could be done. */
static int step_lane(struct sn_endpoint *endpoint, enum sn_lane lane)
{
    if (sn_list_empty(&endpoint->lanes[lane]) || !sn_endpoint_lane_runs(endpoint, lane))
        return 0;
    struct sn_request *first = SN_CONTAINER(endpoint->lanes[lane].next, struct sn_request, lane);
    enum sn_step step = first->ops->resume(first);
    return step == SN_STEP_DONE ? 1 : step == SN_STEP_MORE ? PIECE_COST : 0;
}

/* The lane that met a full link goes first when there is room, so long frames are not starved. */
static void take_turn(struct sn_endpoint *endpoint)
{
    enum {
        SHARING_LANES = SN_LANE_COUNT - 1
    };
    int left = TURN, lane = endpoint->next_lane;
    for (int idle_lanes = 0; left > 0 && idle_lanes < SHARING_LANES;) {
        int cost = step_lane(endpoint, SN_LANE_CONTROL);
        if (cost == 0) {
            cost = step_lane(endpoint, 1 + lane);
            endpoint->headway += cost > 0;
            lane = (lane + 1) % SHARING_LANES;
            if (endpoint->clear)
                endpoint->next_lane = (uint8_t)lane;
        }
        idle_lanes = cost > 0 ? 0 : idle_lanes + 1;
        left -= cost;
    }
    if (left <= 0)
        sn_endpoint_schedule(endpoint);
}

void sn_endpoints_run(struct sn_engine *engine)
{
    struct sn_list waiting;
    sn_list_take_all(&waiting, &engine->ready);
    while (!sn_list_empty(&waiting)) {
        struct sn_endpoint *endpoint =
            SN_CONTAINER(sn_list_pop(&waiting), struct sn_endpoint, ready);
        if (endpoint->status != SENNIT_OK)
            engine->teardown(
                endpoint, SN_FAIL(endpoint->status, "%s",
                                  sn_engine_explain(engine, endpoint->status, endpoint->detail)));
        else
            take_turn(endpoint);
    }
}

void sn_endpoint_end(struct sn_endpoint *endpoint, int32_t status)
{
    assert(!endpoint->ended);
    endpoint->detail = sn_engine_keep_cause(endpoint->engine);
    endpoint->status = status;
    endpoint->ended = endpoint->closing = true;
    endpoint->clear = false;
    sn_list_remove(&endpoint->ready);
    if (endpoint->link) {
        endpoint->link->ops->close(endpoint->link);
        endpoint->link = NULL;
    }
    while (!sn_list_empty(&endpoint->requests)) {
        struct sn_request *request =
            SN_CONTAINER(endpoint->requests.next, struct sn_request, member);
        bool untouched = status == SENNIT_ERR_ABORTED && !request->started;
        request->ops->abort(request, untouched ? SENNIT_ERR_CANCELLED : status);
    }
}
