/* An operation that outlasts its call. Each protocol extends this with its own state. */
#ifndef SN_ENDPOINT_REQUEST_H
#define SN_ENDPOINT_REQUEST_H

#include "endpoint/endpoint.h"
#include "memory/buffer.h"

/* What every extension of struct sn_request must fit in. */
enum {
    SN_REQUEST_SIZE = 384,
    /* A transfer of more than this is long, and so is a step that moves this much. */
    SN_LONG_TRANSFER = 256 * SN_KIB
};

enum sn_step {
    /* The request has left its lane. */
    SN_STEP_DONE,
    /* It has done a piece, and has more. */
    SN_STEP_MORE,
    /* It has done a long piece, after which other work should have a chance. */
    SN_STEP_LONG,
    /* It is waiting for something that will schedule the endpoint. */
    SN_STEP_BLOCKED
};

static inline enum sn_step sn_step_of(uint64_t size)
{
    return size >= SN_LONG_TRANSFER ? SN_STEP_LONG : SN_STEP_MORE;
}

struct sn_request;

struct sn_request_ops {
    /* Called while the request is first in a lane that runs. */
    enum sn_step (*resume)(struct sn_request *request);
    /* Ends it now, whatever its state. */
    void (*abort)(struct sn_request *request, int32_t status);
    /* The user has cancelled it after it started. NULL if it just runs on. */
    void (*cancel)(struct sn_request *request);
    /* The peer's ack has come. Fails if none was due. NULL if none ever is. */
    int32_t (*acked)(struct sn_request *request, int32_t status, uint64_t value);
    /* A native access that it posted, with its id as the cookie, has finished. */
    void (*finished)(struct sn_request *request, int32_t status, uint64_t value);
    /*
     * For a buffer that lies in a region: whether that is still there. If so, it stays until
     * sn_regions_unpin; if not, the request fails. NULL for any other buffer.
     */
    bool (*pin)(struct sn_request *request);
    /* It is leaving its endpoint, in whatever way it has ended. May be NULL. */
    void (*detached)(struct sn_request *request);
};

struct sn_request {
    struct sn_id_item item;
    const struct sn_request_ops *ops;
    struct sn_worker *worker;
    struct sn_ending ending;
    struct sn_buffer buffer;
    /* It has had an effect. */
    bool started;
    bool outgoing;
    /* The lane that it was last put in. */
    uint8_t lane_id;
    /* The stamp of when it was posted. */
    uint32_t born;
    /* The rest is set only once it has an endpoint. */
    struct sn_endpoint *endpoint;
    struct sn_list lane, member;
    uint64_t last_byte;
};

/* See sennit_worker_find. Returns 0 if there is none. */
uint64_t sn_request_id_of(struct sn_worker *worker, uint64_t token);

/* For a worker that has its index of tokens, when a request has been given its ending. */
void sn_tokens_note(const struct sn_request *request);
void sn_tokens_free(struct sn_worker *worker);

/*
 * Reserves the ending and takes over the buffer. Returns NULL, having done neither, if memory has
 * run out. The extension's fields are not initialised.
 */
SN_HOT_INLINE void *sn_request_create(struct sn_worker *worker, const struct sn_request_ops *ops,
                                      struct sn_op *op, const struct sn_buffer *buffer)
{
    bool indexed = worker->tokens;
    if (SN_UNLIKELY(!sn_ids_ready(&worker->requests) || !sn_ending_reserve(&op->ending)))
        return NULL;
    struct sn_request *request = sn_ids_take(&worker->requests);
    request->ops = ops;
    request->worker = worker;
    /* Field by field: a wide load of what was just stored in pieces stalls the processor. */
    request->ending.queue = op->ending.queue;
    request->ending.counter = op->ending.counter;
    request->ending.token = op->ending.token;
    request->ending.flags = op->ending.flags;
    request->ending.kind = op->ending.kind;
    request->buffer.data = buffer->data;
    request->buffer.size = buffer->size;
    request->buffer.scatter = buffer->scatter;
    request->started = request->outgoing = false;
    request->born = worker->host.reactor.stamp;
    request->endpoint = NULL;
    op->id = request->item.id;
    if (SN_UNLIKELY(indexed))
        sn_tokens_note(request);
    return request;
}

/* The same with the extension zeroed. Without `op` it is the library's own. */
void *sn_request_create_zeroed(struct sn_worker *worker, const struct sn_request_ops *ops,
                               struct sn_op *op, const struct sn_buffer *buffer);

/*
 * A request that does nothing but stand for some module's state in an endpoint. Its `abort` is
 * how the endpoint's end reaches that module.
 */
void *sn_request_create_member(struct sn_endpoint *ep, const struct sn_request_ops *ops);

/* From now on it ends with the endpoint. A graceful close waits for one that is `outgoing`. */
static inline void sn_request_attach(struct sn_request *request, struct sn_endpoint *ep,
                                     bool outgoing)
{
    assert(!request->endpoint && !ep->ended);
    request->endpoint = ep;
    request->born = sn_stamp_now();
    request->outgoing = outgoing;
    ep->outgoing += outgoing;
    sn_list_init(&request->lane);
    sn_list_append(&ep->requests, &request->member);
}

/* The request with an id that a peer sent, if it is of this kind and concerns that peer. */
static inline void *sn_request_find(const struct sn_endpoint *ep, uint64_t id,
                                    const struct sn_request_ops *ops)
{
    struct sn_request *request = sn_ids_find(&ep->worker->requests, id);
    return request && request->endpoint == ep && (!ops || request->ops == ops) ? request : NULL;
}

/* Puts an attached request at the end of a lane, for the next progress. */
void sn_request_enqueue(struct sn_request *request, enum sn_lane lane);

/* The same, but takes its first step now if nothing is ahead of it. It may end in the call. */
void sn_request_submit(struct sn_request *request, enum sn_lane lane);

/* The lane for a transfer of this size: the first of a pair, as given, or the second. */
static inline enum sn_lane sn_lane_for(enum sn_lane lane, uint64_t size)
{
    return lane + (size > SN_LONG_TRANSFER);
}

/* For a `resume`, which returns the result: goes on in another lane, perhaps at once. */
enum sn_step sn_request_move(struct sn_request *request, enum sn_lane lane);

void sn_request_detach(struct sn_request *request);

/* Frees a request whose ending has been reported or unreserved. */
SN_HOT_INLINE void sn_request_free(struct sn_request *request)
{
    if (request->endpoint)
        sn_request_detach(request);
    sn_buffer_free(&request->buffer);
    sn_ids_give_back(&request->worker->requests, &request->item);
}

/* Each reports the request's end and frees it. The record is for the caller to add to. */
sennit_completion *sn_request_finish(struct sn_request *request, int32_t status);
void sn_request_succeed(struct sn_request *request);
void sn_request_abort(struct sn_request *request, int32_t status);

/* Ends it well, as soon as the link has handed over all that it has taken so far. */
void sn_request_settle(struct sn_request *request);

/* See sennit_worker_cancel. */
bool sn_request_cancel(struct sn_worker *worker, uint64_t id);

/* See sennit_queue_cancel. With NULL, for every queue and none. */
uint32_t sn_requests_cancel(struct sn_worker *worker, const struct sn_queue *queue);

#endif
