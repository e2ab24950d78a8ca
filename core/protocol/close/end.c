/* The one way in which an endpoint ends, whatever the cause. */
#include "protocol/close/internal.h"

#include "protocol/gpu/gpu.h"
#include "protocol/message/message.h"
#include "protocol/paths/paths.h"

/* The links stop first, so that no device uses a buffer that has been given back. */
static void end_requests(struct sn_endpoint *ep)
{
    sn_link_closer *close_link = sn_sends_expose_region(ep) ? sn_link_sever : sn_link_close;
    if (ep->paths)
        sn_paths_close(ep->paths, close_link);
    else if (ep->link)
        close_link(ep->link);
    if (ep->connect.loop)
        ep->connect.loop->ops->close(ep->connect.loop);
    ep->link = ep->connect.loop = NULL;
    while (!sn_list_empty(&ep->requests)) {
        struct sn_request *request = SN_CONTAINER(ep->requests.next, struct sn_request, member);
        bool untouched = ep->status == SENNIT_ERR_ABORTED && !request->started;
        request->ops->abort(request, untouched ? SENNIT_ERR_CANCELLED : ep->status);
    }
}

/* The handle lasts until the next progress, so that whoever polled the event can still use it. */
static void event_taken(struct sn_take_hook *hook, sennit_completion *completion, bool seen)
{
    struct sn_endpoint *ep = SN_CONTAINER(hook, struct sn_endpoint, event);
    (void)completion, (void)seen;
    sn_list_append(&ep->worker->endpoints.ended, &ep->ended_member);
}

/*
 * The endpoint must outlive its event, so the connection's pin is dropped only after that has been
 * polled.
 */
static void report(struct sn_endpoint *ep)
{
    struct sn_queue *queue = ep->event_queue;
    /* A rejection with private data is the listener's answer, and the program's to judge. */
    bool expected = ep->status == SENNIT_ERR_CLOSED || ep->status == SENNIT_ERR_ABORTED ||
                    (ep->status == SENNIT_ERR_REJECTED && ep->connect.private_size > 0);
    sn_log(ep->worker->host.log, expected ? SENNIT_LOG_INFO : SENNIT_LOG_WARNING, "%s",
           sn_worker_explain(ep->worker, ep->status, ep->detail));
    ep->event_queue = NULL;
    if (ep->close.here) {
        sn_queue_unreserve(queue);
        sn_list_append(&ep->worker->endpoints.ended, &ep->ended_member);
        return;
    }
    ep->worker->errors[-ep->status] += ep->status != SENNIT_ERR_CLOSED;
    ep->event.taken = event_taken;
    sennit_completion *event =
        sn_queue_push(queue, 0, ep->status, SENNIT_KIND_ENDPOINT_DOWN, &ep->event);
    sn_endpoint_sign(ep, event)->detail = ep->detail;
}

void sn_endpoint_end(struct sn_endpoint *ep, int32_t status)
{
    struct sn_closer *closer = ep->closer;
    if (ep->ended)
        return;
    if (closer && status != SENNIT_ERR_CLOSED && status != SENNIT_ERR_ABORTED)
        closer->loss = sn_loss_measure(ep, closer->goal);
    ep->detail = sn_worker_keep_cause(ep->worker);
    ep->status = status;
    ep->ended = ep->closing = true;
    ep->clear = false;
    sn_list_remove(&ep->ready);
    sn_endpoint_unlist(ep);
    end_requests(ep);
    /* No byte of a put that was cut short may land after the end has been reported. */
    sn_staging_settle_puts(ep);
    sn_messages_end(ep);
    sn_credit_end(ep);
    report(ep);
}

void sn_endpoint_end_closed(struct sn_endpoint *ep)
{
    sn_endpoint_end(ep, SN_FAIL(SENNIT_ERR_CLOSED, "The endpoint was closed by %s.",
                                ep->close.here ? "this side" : "the peer"));
}

void sn_endpoint_abort(struct sn_endpoint *ep)
{
    if (ep->ended)
        return;
    ep->close.here = true;
    sn_endpoint_end(ep, SN_FAIL(SENNIT_ERR_ABORTED,
                                "The endpoint was aborted. The outcome of operations "
                                "that were under way is unknown."));
}

/* A peer whose worker closes need not wait for this side's answer. */
static bool has_left_after_closing(const struct sn_endpoint *ep, int32_t status)
{
    return status == SENNIT_ERR_PEER_LOST && ep->close.received && !ep->close.here &&
           ep->outgoing == 0 && sn_close_peer_has_all(ep);
}

void sn_endpoint_lose_link(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_endpoint *ep = link->owner;
    if (status != SENNIT_ERR_TAMPERED &&
        (sn_close_is_all_but_done(ep) || has_left_after_closing(ep, status)))
        sn_endpoint_end_closed(ep);
    else
        sn_endpoint_end(ep, sn_endpoint_fail_lost(ep, status, why));
}
