/* The byte stream of an endpoint. It has its own lane and credit, so messages do not wait on it. */
#include "protocol/message/internal.h"

#include "base/reserve.h"

#include <stdlib.h>

enum {
    LEAST_CHUNK = 4000
};

/* Bytes that arrived with no receive posted. */
struct chunk {
    struct sn_list member;
    uint32_t start, end, capacity, born;
    char bytes[];
};

/* Receives wait only while no chunk does. */
struct sn_stream {
    struct sn_list chunks, receives;
    bool end_posted, end_received;
};

struct transfer {
    struct sn_request request;
    uint64_t done;
};

static struct sn_stream *stream_of(struct sn_endpoint *ep)
{
    if (!ep->stream && (ep->stream = sn_calloc(1, sizeof *ep->stream))) {
        sn_list_init(&ep->stream->chunks);
        sn_list_init(&ep->stream->receives);
    }
    return ep->stream;
}

/* ---- Sending ---- */

static void abort_send(struct sn_request *request, int32_t status)
{
    uint64_t done = ((struct transfer *)request)->done;
    if (request->ending.flags & SENNIT_OP_END)
        request->endpoint->stream->end_posted = false;
    sn_request_finish(request, status)->size = done;
}

/* Returns how many bytes went, or -1 if there was no room. */
static int64_t send_frame(struct sn_endpoint *ep, const struct sn_buffer *buffer, uint64_t offset,
                          uint32_t op_flags)
{
    struct sn_link *link = ep->link;
    struct sn_account *account = &ep->flow.accounts[SN_STREAM_BYTES];
    struct iovec pieces[SN_FRAME_PIECES];
    uint64_t most = sn_max(SN_FRAME_LEAST_LIMIT, sn_min(link->max_frame, link->max_bulk));
    uint64_t size = sn_min(sn_min(buffer->size - offset, account->credit), most);
    unsigned count = sn_buffer_slice(buffer, offset, &size, pieces, SN_FRAME_PIECES);
    bool last = offset + size == buffer->size && (op_flags & SENNIT_OP_END);
    if (!sn_endpoint_send(ep, sn_header(SN_FRAME_STREAM, last ? SN_STREAM_END : 0, 0, size), pieces,
                          count, sn_send_flags(op_flags)))
        return -1;
    account->credit -= size;
    ep->stats[SN_STAT_BYTES_SENT] += size;
    return (int64_t)size;
}

static enum sn_step resume_send(struct sn_request *request)
{
    struct transfer *send = (struct transfer *)request;
    struct sn_endpoint *ep = request->endpoint;
    uint64_t left = request->buffer.size - send->done;
    if (left > 0 && ep->flow.accounts[SN_STREAM_BYTES].credit == 0) {
        if (sn_credit_hopeless(ep, SN_STREAM_BYTES)) {
            abort_send(request, SENNIT_ERR_CLOSED);
            return SN_STEP_DONE;
        }
        sn_credit_ask(ep, SN_STREAM_BYTES, sn_min(left, SN_MINIMUM_BYTES / 2));
        return SN_STEP_BLOCKED;
    }
    int64_t sent = send_frame(ep, &request->buffer, send->done, request->ending.flags);
    if (sent < 0)
        return SN_STEP_BLOCKED;
    request->started = true;
    send->done += (uint64_t)sent;
    if (send->done < request->buffer.size)
        return SN_STEP_MORE;
    sn_request_settle(request);
    return SN_STEP_DONE;
}

static int32_t inject(struct sn_endpoint *ep, const struct sn_buffer *buffer, uint32_t op_flags)
{
    if (!sn_endpoint_lane_free(ep, SN_LANE_STREAM) ||
        !sn_credit_covers(ep, SN_STREAM_BYTES, buffer->size) ||
        send_frame(ep, buffer, 0, op_flags) < 0)
        return sn_fail_status(SENNIT_ERR_AGAIN);
    ep->stream->end_posted = op_flags & SENNIT_OP_END;
    sn_endpoint_promise(ep);
    return SENNIT_OK;
}

int32_t sn_stream_send(struct sn_endpoint *ep, struct sn_buffer *buffer, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.resume = resume_send, .abort = abort_send};
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    struct sn_stream *stream = stream_of(ep);
    if (!stream)
        return sn_fail_memory();
    if (stream->end_posted)
        return SN_FAIL(SENNIT_ERR_CLOSED, "This side has already ended its stream.");
    if (op->ending.flags & SENNIT_OP_INJECT)
        return inject(ep, buffer, op->ending.flags);
    struct transfer *send = sn_request_create(ep->worker, &ops, op, buffer);
    if (!send)
        return sn_fail_memory();
    send->done = 0;
    stream->end_posted = op->ending.flags & SENNIT_OP_END;
    sn_request_attach(&send->request, ep, true);
    sn_request_submit(&send->request, SN_LANE_STREAM);
    return SENNIT_OK;
}

/* ---- Receiving ---- */

static sennit_completion *finish_recv(struct sn_request *request, int32_t status)
{
    uint64_t done = ((struct transfer *)request)->done;
    char *data = request->buffer.data;
    sennit_completion *completion =
        sn_request_finish(request, sn_buffer_settle(&request->buffer, status));
    completion->size = done;
    completion->data = data;
    return completion;
}

static void abort_recv(struct sn_request *request, int32_t status)
{
    finish_recv(request, status);
}

static uint64_t fill(struct transfer *recv, const char *bytes, uint64_t size)
{
    size = sn_min(size, recv->request.buffer.size - recv->done);
    sn_buffer_write(&recv->request.buffer, recv->done, bytes, size);
    recv->done += size;
    recv->request.started |= size > 0;
    return size;
}

static bool is_satisfied(const struct transfer *recv)
{
    return recv->done == recv->request.buffer.size ||
           (recv->done > 0 && !(recv->request.ending.flags & SENNIT_OP_WAIT_ALL));
}

static void drop_bytes(struct sn_endpoint *ep, uint64_t size)
{
    sn_credit_let_go(ep, SN_STREAM_BYTES, size);
    SN_LIST_EACH (node, &ep->stream->chunks) {
        struct chunk *chunk = SN_CONTAINER(node, struct chunk, member);
        uint32_t step = (uint32_t)sn_min(size, chunk->end - chunk->start);
        size -= step;
        chunk->start += step;
        if (chunk->start < chunk->end)
            break;
        sn_list_remove(node);
        free(chunk);
    }
}

/* Bytes that a GPU has failed to take stay for the next receive. */
static int32_t fill_from_chunks(struct sn_endpoint *ep, struct transfer *recv)
{
    SN_LIST_EACH (node, &ep->stream->chunks) {
        const struct chunk *chunk = SN_CONTAINER(node, struct chunk, member);
        uint64_t size = chunk->end - chunk->start;
        if (fill(recv, chunk->bytes + chunk->start, size) < size)
            break;
    }
    int32_t status = sn_buffer_settle(&recv->request.buffer, SENNIT_OK);
    if (status >= 0)
        drop_bytes(ep, recv->done);
    return status;
}

int32_t sn_stream_recv(struct sn_endpoint *ep, struct sn_buffer *buffer, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.abort = abort_recv};
    struct sn_stream *stream = stream_of(ep);
    if (!stream)
        return sn_fail_memory();
    bool over = stream->end_received || ep->ended;
    if (over && sn_list_empty(&stream->chunks))
        return stream->end_received ? SN_FAIL(SENNIT_ERR_CLOSED, "The peer has ended its stream.")
                                    : sn_endpoint_refuse(ep);
    struct transfer *recv = sn_request_create(ep->worker, &ops, op, buffer);
    if (!recv)
        return sn_fail_memory();
    recv->done = 0;
    int32_t failure = fill_from_chunks(ep, recv);
    if (failure < 0) {
        uint32_t detail = sn_worker_keep_cause(ep->worker);
        sn_endpoint_sign(ep, sn_request_finish(&recv->request, failure))->detail = detail;
        return SENNIT_OK;
    }
    if (is_satisfied(recv) || over) {
        int32_t status = stream->end_received ? SENNIT_ERR_CLOSED : ep->status;
        sn_endpoint_sign(ep, finish_recv(&recv->request, is_satisfied(recv) ? SENNIT_OK : status));
        return SENNIT_OK;
    }
    sn_request_attach(&recv->request, ep, false);
    sn_list_append(&stream->receives, &recv->request.lane);
    return SENNIT_OK;
}

static int32_t keep(struct sn_endpoint *ep, const char *bytes, uint32_t size)
{
    struct sn_list *chunks = &ep->stream->chunks;
    struct chunk *last = SN_CONTAINER(chunks->prev, struct chunk, member);
    if (sn_list_empty(chunks) || last->capacity - last->end < size) {
        uint32_t capacity = (uint32_t)sn_max(size, LEAST_CHUNK);
        if (!(last = sn_malloc(sizeof *last + capacity)))
            return sn_fail_memory();
        *last = (struct chunk){.capacity = capacity, .born = sn_stamp_now()};
        sn_list_append(chunks, &last->member);
    }
    memcpy(last->bytes + last->end, bytes, size);
    last->end += size;
    sn_credit_hold(ep, SN_STREAM_BYTES, size);
    return SENNIT_OK;
}

int32_t sn_stream_take_frame(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    uint64_t size = sn_header_length(header), used = 0;
    struct sn_stream *stream = stream_of(ep);
    if (!stream)
        return sn_fail_memory();
    if (stream->end_received || !sn_credit_charge(ep, SN_STREAM_BYTES, size))
        return sn_violation("stream bytes after the end, or without credit");
    ep->stats[SN_STAT_BYTES_RECEIVED] += size;
    stream->end_received = sn_header_flags(header) & SN_STREAM_END;

    SN_LIST_EACH (node, &stream->receives) {
        struct transfer *recv = SN_CONTAINER(node, struct transfer, request.lane);
        used += fill(recv, bytes + used, size - used);
        if (!is_satisfied(recv) && !stream->end_received)
            break;
        finish_recv(&recv->request, is_satisfied(recv) ? SENNIT_OK : SENNIT_ERR_CLOSED);
    }
    int32_t status = used < size ? keep(ep, bytes + used, (uint32_t)(size - used)) : SENNIT_OK;
    sn_credit_keep_up(ep, SN_STREAM_BYTES);
    return status;
}

uint32_t sn_stream_oldest(const struct sn_endpoint *ep)
{
    return SN_CONTAINER(ep->stream->chunks.next, struct chunk, member)->born;
}

void sn_stream_drop_unread(struct sn_endpoint *ep)
{
    if (ep->stream)
        drop_bytes(ep, ep->flow.accounts[SN_STREAM_BYTES].held);
}

void sn_stream_free(struct sn_endpoint *ep)
{
    sn_stream_drop_unread(ep);
    free(ep->stream);
    ep->stream = NULL;
}
