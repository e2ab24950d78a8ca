#include "endpoint/request.h"

#include "endpoint/tokens.h"

#include <stdlib.h>

void *sn_request_create_zeroed(struct sn_worker *worker, const struct sn_request_ops *ops,
                               struct sn_op *op, const struct sn_buffer *buffer)
{
    struct sn_op own = {0};
    struct sn_buffer none = {0};
    char *request = sn_request_create(worker, ops, op ? op : &own, buffer ? buffer : &none);
    if (!request)
        return NULL;
        /* In pieces, since GCC would make one memset a string instruction, which is slow to start.
         */
#pragma GCC unroll 32
    for (size_t at = sizeof(struct sn_request); at < SN_REQUEST_SIZE; at += 16)
        memset(request + at, 0, sn_min(16, SN_REQUEST_SIZE - at));
    return request;
}

void *sn_request_create_member(struct sn_endpoint *ep, const struct sn_request_ops *ops)
{
    struct sn_request *request = sn_request_create_zeroed(ep->worker, ops, NULL, NULL);
    if (request)
        sn_request_attach(request, ep, false);
    return request;
}

void sn_request_enqueue(struct sn_request *request, enum sn_lane lane)
{
    request->lane_id = (uint8_t)lane;
    sn_list_append(&request->endpoint->lanes[lane], &request->lane);
    sn_endpoint_schedule(request->endpoint);
}

void sn_request_submit(struct sn_request *request, enum sn_lane lane)
{
    struct sn_endpoint *ep = request->endpoint;
    bool first = sn_endpoint_lane_runs(ep, lane) && sn_list_empty(&ep->lanes[lane]);
    request->lane_id = (uint8_t)lane;
    sn_list_append(&ep->lanes[lane], &request->lane);
    if (!ep->link)
        ep->stats[SN_STAT_STALLS_CONNECTING]++;
    enum sn_step step = first ? request->ops->resume(request) : SN_STEP_BLOCKED;
    if (step == SN_STEP_MORE || step == SN_STEP_LONG)
        sn_endpoint_schedule(ep);
}

enum sn_step sn_request_move(struct sn_request *request, enum sn_lane lane)
{
    sn_list_remove(&request->lane);
    sn_request_submit(request, lane);
    return SN_STEP_DONE;
}

void sn_request_detach(struct sn_request *request)
{
    struct sn_endpoint *ep = request->endpoint;
    if (SN_UNLIKELY(request->ops->detached))
        request->ops->detached(request);
    sn_list_remove(&request->lane);
    sn_list_remove(&request->member);
    ep->outgoing -= request->outgoing;
    ep->headway += request->outgoing;
    request->endpoint = NULL;
    request->outgoing = false;
    if (ep->closing || ep->barriers > 0)
        sn_endpoint_schedule(ep);
}

sennit_completion *sn_request_finish(struct sn_request *request, int32_t status)
{
    const struct sn_endpoint *ep = request->endpoint;
    sennit_completion *completion =
        sn_ending_report(request->worker, &request->ending, status, NULL);
    if (ep) {
        sn_endpoint_sign(ep, completion);
        if (status < 0 && status == ep->status)
            completion->detail = ep->detail;
    }
    sn_request_free(request);
    return completion;
}

void sn_request_succeed(struct sn_request *request)
{
    uint64_t size = request->buffer.size;
    sn_request_finish(request, SENNIT_OK)->size = size;
}

void sn_request_abort(struct sn_request *request, int32_t status)
{
    sn_request_finish(request, status);
}

void sn_request_settle(struct sn_request *request)
{
    struct sn_endpoint *ep = request->endpoint;
    request->started = true;
    if (ep->link->handed_over == ep->link->taken || (request->ending.flags & SENNIT_OP_MORE)) {
        sn_endpoint_promise(ep);
        sn_request_succeed(request);
        return;
    }
    request->last_byte = ep->link->taken;
    sn_list_remove(&request->lane);
    sn_list_append(&ep->handing_over, &request->lane);
}

bool sn_request_cancel(struct sn_worker *worker, uint64_t id)
{
    struct sn_request *request = sn_ids_find(&worker->requests, id);
    if (!request || request->ending.kind == 0)
        return false;
    if (request->started) {
        if (request->ops->cancel)
            request->ops->cancel(request);
    } else {
        /* What stood behind it may be able to go. */
        if (request->endpoint && sn_list_linked(&request->lane))
            sn_endpoint_schedule(request->endpoint);
        request->ops->abort(request, SENNIT_ERR_CANCELLED);
    }
    request = sn_ids_find(&worker->requests, id);
    return !request || request->ending.kind == 0;
}

uint32_t sn_requests_cancel(struct sn_worker *worker, const struct sn_queue *queue)
{
    uint32_t left = 0;
    for (uint32_t index = 0; index < worker->requests.count; index++) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, index);
        if (request && request->ending.kind != 0 && (!queue || request->ending.queue == queue) &&
            !(request->ending.flags & SENNIT_OP_ASSURED))
            left += !sn_request_cancel(worker, request->item.id);
    }
    return left;
}

/* ---- Finding by token. The first search makes the index, so that only searchers pay. ---- */

static void chain(struct sn_tokens *tokens, const struct sn_request *request)
{
    const uint32_t place = request->item.id % SN_ID_GENERATION;
    if (request->ending.kind == 0)
        sn_tokens_unchain(tokens, place);
    else
        sn_tokens_chain(tokens, place, request->ending.token);
}

void sn_tokens_free(struct sn_worker *worker)
{
    free(worker->tokens);
    worker->tokens = NULL;
}

/* Without memory the worker is left with no index. */
static void build_index(struct sn_worker *worker)
{
    const struct sn_ids *pool = &worker->requests;
    sn_tokens_free(worker);
    worker->tokens = sn_tokens_create(pool->count | SN_IDS_PER_CHUNK);
    for (uint32_t i = 0; worker->tokens && i < pool->count; i++) {
        const struct sn_request *request = sn_ids_in_use(pool, i);
        if (request)
            chain(worker->tokens, request);
    }
}

void sn_tokens_note(const struct sn_request *request)
{
    struct sn_worker *worker = request->worker;
    if (worker->requests.count > worker->tokens->places)
        build_index(worker);
    else
        chain(worker->tokens, request);
}

/* Keeps the best so far in `found`. Returns true if none can be better. */
static bool consider(const struct sn_request *request, uint64_t token, uint64_t *found)
{
    if (!request || request->ending.kind == 0 || request->ending.token != token)
        return false;
    /* The messages that a multi-receive is fetching share its token. */
    if (!request->started || *found == 0 || (request->ending.flags & SENNIT_OP_MULTI))
        *found = request->item.id;
    return !request->started;
}

static uint64_t search_pool(const struct sn_ids *pool, uint64_t token)
{
    uint64_t found = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        if (consider(sn_ids_in_use(pool, i), token, &found))
            break;
    }
    return found;
}

uint64_t sn_request_id_of(struct sn_worker *worker, uint64_t token)
{
    if (!worker->tokens)
        build_index(worker);
    if (!worker->tokens)
        return search_pool(&worker->requests, token);
    const struct sn_token_node *nodes = worker->tokens->nodes;
    const uint32_t head = sn_tokens_head(worker->tokens, token);
    uint64_t found = 0;
    for (uint32_t place = nodes[head].next, next; place != head; place = next) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, place);
        next = nodes[place].next;
        if (!request)
            sn_tokens_unchain(worker->tokens, place);
        else if (consider(request, token, &found))
            break;
    }
    return found;
}
