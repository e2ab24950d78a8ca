/*
 * Fences and flushes. An endpoint's one-sided operations stand in one list, oldest first, until
 * they end. A fence or a flush takes a place in that list too, and is over when it is the oldest.
 *
 * A device acks a write before it is in memory, but answers a read only after the writes before
 * it. So a flush behind such writes reads the peer's flush word, which no revocation can take away.
 */
#include "protocol/rma/internal.h"

#include "protocol/flow/flow.h"

/* A worker's flush is a flush of each endpoint, as its parts. */
struct whole_flush {
    struct sn_request request;
    uint64_t parts;
    int32_t status;
};

/* It stands among the outstanding operations, in no lane, and ends when it is the oldest. */
struct flush {
    struct sn_ordered ordered;
    struct whole_flush *whole;
    /* For an acked ping, which waits its turn like a flush: the fate of the puts that it covers. */
    bool is_ping;
    int32_t inject_status;
    /* How many of the device's writes must be visible; 0 until all before it have been posted. */
    uint64_t writes;
};

struct read_back {
    struct sn_request request;
    uint64_t writes;
    char byte;
};

/* No rkey is this. */
enum {
    FLUSH_WORD_AWAITED = 1
};

static void end_due_flushes(struct sn_rma *rma);

void *sn_ordered_create(struct sn_endpoint *ep, const struct sn_request_ops *ops, struct sn_op *op,
                        const struct sn_buffer *buffer)
{
    struct sn_ordered *ordered = sn_request_create_zeroed(ep->worker, ops, op, buffer);
    if (ordered) {
        sn_request_attach(&ordered->request, ep, true);
        sn_list_append(&ep->rma->outstanding, &ordered->outstanding);
    }
    return ordered;
}

static void end_part(struct whole_flush *whole, int32_t status)
{
    if (whole->status == SENNIT_OK)
        whole->status = status == SENNIT_ERR_CANCELLED ? SENNIT_ERR_ABORTED : status;
    /* A failure that it has learnt of must not be lost to a cancel. */
    whole->request.started = whole->status != SENNIT_OK;
    if (--whole->parts == 0)
        sn_request_finish(&whole->request, whole->status);
}

static void end_flush(struct sn_request *request, int32_t status)
{
    struct flush *flush = (struct flush *)request;
    struct whole_flush *whole = flush->whole;
    sn_list_remove(&flush->ordered.outstanding);
    sn_request_finish(request, status);
    if (whole)
        end_part(whole, status);
}

static const struct sn_request_ops flush_ops = {.abort = end_flush};

/*
 * An injected put has no completion, so its refusal is reported by the next flush that the program
 * waits for.
 */
static int32_t take_verdict(struct sn_rma *rma, const struct flush *flush)
{
    int32_t status = rma->status_for_flush;
    if (flush->is_ping && status == SENNIT_OK)
        rma->status_for_flush = flush->inject_status;
    if (flush->is_ping || (flush->whole && flush->whole->request.ending.kind == 0))
        return SENNIT_OK;
    rma->status_for_flush = SENNIT_OK;
    return status;
}

/* ---- Seeing to it that the target can see the device's writes ---- */

void sn_order_open(struct sn_endpoint *ep)
{
    const struct sn_port *port = ep->link->port;
    if (!port->transport->has_native_access || !(ep->peer.features & SN_FEATURE_RDMA))
        return;
    const struct sn_registration *word = port->md ? port->md->flush_word : NULL;
    ep->link->flush_word = FLUSH_WORD_AWAITED;
    sn_control_send(ep, SN_FRAME_FLUSH_WORD, 0, (struct sn_control){{word ? sn_rkey_of(word) : 0}});
}

void sn_order_take_flush_word(struct sn_endpoint *ep, uint64_t rkey)
{
    if (!ep->link || ep->link->flush_word != FLUSH_WORD_AWAITED)
        return;
    ep->link->flush_word = rkey == FLUSH_WORD_AWAITED ? 0 : rkey;
    sn_endpoint_schedule(ep);
}

/* A word that was refused is not read again, since each refusal costs a queue pair. */
static void end_read_back(struct sn_request *request, int32_t status, uint64_t value)
{
    struct sn_rma *rma = request->endpoint->rma;
    (void)value;
    if (status == SENNIT_ERR_BAD_KEY)
        rma->endpoint->link->flush_word = 0;
    rma->writes_visible = sn_max(rma->writes_visible, ((struct read_back *)request)->writes);
    sn_request_free(request);
    end_due_flushes(rma);
}

static enum sn_step post_read_back(struct sn_request *request)
{
    uint64_t word = request->endpoint->link->flush_word;
    struct sn_native read = sn_rdma_read_of_byte(&((struct read_back *)request)->byte,
                                                 sn_remote_of(word, SN_FLUSH_WORD_SALT));
    if (word == 0 || !sn_rdma_possible(request->endpoint))
        end_read_back(request, SENNIT_OK, 0);
    else if (word == FLUSH_WORD_AWAITED || !sn_rdma_post(request, &read))
        return SN_STEP_BLOCKED;
    else
        sn_list_remove(&request->lane);
    return SN_STEP_DONE;
}

/* For a flush whose writes have all been posted. Returns false without memory. */
static bool start_read_back(struct sn_rma *rma, struct flush *flush)
{
    static const struct sn_request_ops ops = {
        .resume = post_read_back, .abort = sn_request_abort, .finished = end_read_back};
    if (flush->writes == 0)
        flush->writes = rma->writes;
    if (rma->writes_covered >= flush->writes)
        return true;
    struct read_back *read = sn_request_create_member(rma->endpoint, &ops);
    if (!read)
        return false;
    read->writes = rma->writes_covered = rma->writes;
    sn_request_enqueue(&read->request, SN_LANE_UNAIDED);
    return true;
}

/* ---- Ending in turn ---- */

static void end_due_flushes(struct sn_rma *rma)
{
    SN_LIST_EACH (node, &rma->outstanding) {
        struct sn_request *oldest = &SN_CONTAINER(node, struct sn_ordered, outstanding)->request;
        if (oldest->ops != &flush_ops)
            break;
        struct flush *flush = (struct flush *)oldest;
        if (!flush->is_ping && !start_read_back(rma, flush)) {
            end_flush(oldest, sn_fail_memory());
            continue;
        }
        if (!flush->is_ping && rma->writes_visible < flush->writes)
            break;
        sn_full_fence();
        end_flush(oldest, take_verdict(rma, flush));
    }
    if (rma->fences > 0)
        sn_endpoint_schedule(rma->endpoint);
}

void sn_ordered_finish(struct sn_ordered *ordered, int32_t status, uint64_t size, uint64_t value)
{
    struct sn_endpoint *ep = ordered->request.endpoint;
    sn_list_remove(&ordered->outstanding);
    sennit_completion *completion = sn_request_finish(&ordered->request, status);
    completion->size = size;
    completion->immediate = value;
    if (!ep->ended)
        end_due_flushes(ep->rma);
}

/* ---- Injected puts have no ack of their own, so a ping behind them stands in for one. ---- */

static void abort_ordered(struct sn_request *request, int32_t status)
{
    sn_ordered_finish((struct sn_ordered *)request, status, 0, 0);
}

static enum sn_step send_ping(struct sn_request *request)
{
    if (!sn_control_try(request->endpoint, SN_FRAME_PING, 0,
                        (struct sn_control){{request->item.id}}))
        return SN_STEP_BLOCKED;
    sn_list_remove(&request->lane);
    return SN_STEP_DONE;
}

void sn_order_end_injected(struct sn_ordered *put, int32_t status)
{
    struct flush *verdict = (struct flush *)put;
    put->request.ops = &flush_ops;
    verdict->whole = NULL;
    verdict->is_ping = true;
    verdict->inject_status = status;
    end_due_flushes(put->request.endpoint->rma);
}

static int32_t ping_acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct sn_rma *rma = request->endpoint->rma;
    (void)value;
    if (status != SENNIT_OK || sn_list_linked(&request->lane))
        return sn_violation("an ack for a ping that it cannot have");
    int32_t verdict = rma->inject_status;
    rma->inject_status = SENNIT_OK;
    sn_order_end_injected((struct sn_ordered *)request, verdict);
    return SENNIT_OK;
}

void sn_order_take_refusal(struct sn_endpoint *ep, int32_t status)
{
    if (ep->rma && ep->rma->inject_status == SENNIT_OK)
        ep->rma->inject_status = status;
}

bool sn_order_cover_injected(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {
        .resume = send_ping, .abort = abort_ordered, .acked = ping_acked};
    if (!ep->rma || !ep->rma->injected)
        return true;
    struct sn_ordered *ping = sn_ordered_create(ep, &ops, NULL, NULL);
    if (!ping)
        return false;
    ep->rma->injected = false;
    sn_request_submit(&ping->request, SN_LANE_ONE_SIDED);
    return true;
}

/* ---- Fences ---- */

static void end_fence(struct sn_request *request, int32_t status)
{
    request->endpoint->rma->fences--;
    abort_ordered(request, status);
}

static enum sn_step pass_fence(struct sn_request *request)
{
    const struct sn_rma *rma = request->endpoint->rma;
    if (rma->outstanding.next != &((struct sn_ordered *)request)->outstanding)
        return SN_STEP_BLOCKED;
    sn_full_fence();
    end_fence(request, SENNIT_OK);
    return SN_STEP_DONE;
}

static int32_t prepare(struct sn_endpoint *ep)
{
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    return sn_rma_of(ep) && sn_order_cover_injected(ep) ? SENNIT_OK : sn_fail_memory();
}

int32_t sn_order_fence(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.resume = pass_fence, .abort = end_fence};
    int32_t status = prepare(ep);
    sn_full_fence();
    if (status < 0 || sn_list_empty(&ep->rma->outstanding))
        return status;
    struct sn_ordered *fence = sn_ordered_create(ep, &ops, NULL, NULL);
    if (!fence)
        return sn_fail_memory();
    ep->rma->fences++;
    sn_request_submit(&fence->request, SN_LANE_ONE_SIDED);
    return SENNIT_OK;
}

/* ---- Flushes ---- */

void sn_order_cancel_unsent(struct sn_endpoint *ep)
{
    for (enum sn_lane lane = SN_LANE_MESSAGES; lane <= SN_LANE_LONG_WATCHED; lane++) {
        SN_LIST_EACH (node, &ep->lanes[lane]) {
            struct sn_request *request = SN_CONTAINER(node, struct sn_request, lane);
            if (request->outgoing && !request->started)
                sn_request_cancel(request->worker, request->item.id);
        }
    }
}

/* The read can follow at once if no write is still to be posted, which saves a round trip. */
static void read_back_early(struct sn_rma *rma, struct flush *flush)
{
    bool all_posted = rma->writes > 0;
    for (enum sn_lane lane = SN_LANE_ONE_SIDED; all_posted && lane <= SN_LANE_LONG_UNAIDED; lane++)
        all_posted = sn_list_empty(&rma->endpoint->lanes[lane]);
    if (all_posted)
        start_read_back(rma, flush);
}

int32_t sn_order_flush(struct sn_endpoint *ep, struct sn_op *op)
{
    int32_t status = prepare(ep);
    if (status < 0)
        return status;
    struct flush *flush = sn_ordered_create(ep, &flush_ops, op, NULL);
    if (!flush)
        return sn_fail_memory();
    read_back_early(ep->rma, flush);
    if (op->ending.flags & SENNIT_OP_CANCEL_UNSENT)
        sn_order_cancel_unsent(ep);
    end_due_flushes(ep->rma);
    return SENNIT_OK;
}

/* The program hears of the cancel at once, but the request lasts until its parts have ended. */
static void abandon_whole(struct sn_request *request, int32_t status)
{
    sn_ending_report(request->worker, &request->ending, status, NULL);
    request->ending = (struct sn_ending){0};
}

static void add_part(struct whole_flush *whole, struct sn_rma *rma)
{
    struct sn_endpoint *ep = rma->endpoint;
    struct flush *part =
        sn_order_cover_injected(ep) ? sn_ordered_create(ep, &flush_ops, NULL, NULL) : NULL;
    if (!part) {
        whole->status = SENNIT_ERR_NO_MEMORY;
        return;
    }
    part->whole = whole;
    whole->parts++;
    read_back_early(rma, part);
    end_due_flushes(rma);
}

int32_t sn_order_flush_all(struct sn_worker *worker, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.abort = abandon_whole};
    struct whole_flush *whole = sn_request_create_zeroed(worker, &ops, op, NULL);
    if (!whole)
        return sn_fail_memory();
    whole->parts = 1;
    SN_LIST_EACH (node, &worker->rma.endpoints) {
        struct sn_rma *rma = SN_CONTAINER(node, struct sn_rma, member);
        if (!rma->endpoint->ended)
            add_part(whole, rma);
    }
    end_part(whole, SENNIT_OK);
    return SENNIT_OK;
}
