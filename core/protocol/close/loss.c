/*
 * What an endpoint's end would lose, and the report of it. A send succeeds once a kernel, ring or
 * device has its bytes, so there is more to lose than the operations that have not ended.
 */
#include "protocol/close/internal.h"

#include "base/untold.h"
#include "protocol/message/message.h"

uint64_t sn_endpoint_in_transit(const struct sn_endpoint *ep)
{
    struct sn_link *link = ep->link;
    return link && link->ops->unconfirmed ? link->ops->unconfirmed(link) : 0;
}

/* The later bytes are control frames, or belong to operations that have yet to report their end. */
uint64_t sn_endpoint_unconfirmed(const struct sn_endpoint *ep)
{
    const struct sn_link *link = ep->link;
    return link ? sn_excess(sn_endpoint_in_transit(ep), link->taken - ep->promised) : 0;
}

static bool is_assured(const struct sn_request *request)
{
    return request->ending.flags & SENNIT_OP_ASSURED;
}

bool sn_endpoint_has_assured(const struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->requests) {
        if (is_assured(SN_CONTAINER(node, struct sn_request, member)))
            return true;
    }
    return false;
}

/*
 * TCP's acknowledgements can be forged, so on an encrypted link a close says how much its sender
 * has received. Only that lets the other side take a cut after it for a clean end.
 */
static bool needs_proof(const struct sn_endpoint *ep)
{
    return ep->link && ep->link->security && ep->link->port->transport->encrypts;
}

uint64_t sn_close_tally(const struct sn_endpoint *ep)
{
    if (!needs_proof(ep) || sn_messages_await_body(ep))
        return 0;
    return ep->stats[SN_STAT_MESSAGES_RECEIVED] + ep->stats[SN_STAT_BYTES_RECEIVED];
}

bool sn_close_peer_has_all(const struct sn_endpoint *ep)
{
    const struct sn_closer *closer = ep->closer;
    uint64_t sent = ep->stats[SN_STAT_MESSAGES_SENT] + ep->stats[SN_STAT_BYTES_SENT];
    return sn_endpoint_unconfirmed(ep) == 0 &&
           (!needs_proof(ep) || (closer && closer->peer_tally == sent));
}

static bool carries_data(const struct sn_request *request)
{
    uint16_t kind = request->ending.kind;
    return request->outgoing &&
           (request->buffer.size > 0 ||
            (kind != 0 && kind != SENNIT_KIND_CHECK && kind != SENNIT_KIND_FLUSH));
}

static void count_operations(struct sn_loss *loss, const struct sn_endpoint *ep,
                             enum sn_close_goal goal)
{
    SN_LIST_EACH (node, &ep->requests) {
        const struct sn_request *request = SN_CONTAINER(node, struct sn_request, member);
        if (goal == SN_CLOSE_CONFIRMED ? is_assured(request) : carries_data(request)) {
            loss->operations++;
            loss->bytes += request->buffer.size;
        }
    }
}

static void describe(const struct sn_loss *loss, struct sn_text *text)
{
    if (loss->operations > 0)
        sn_text_add(text, "%" PRIu64 " unfinished operation%s of %" PRIu64 " bytes%s",
                    loss->operations, loss->operations == 1 ? "" : "s", loss->bytes,
                    loss->unconfirmed > 0 ? ", and on " : "");
    if (loss->unconfirmed > 0)
        sn_text_add(text, "%" PRIu64 " bytes that were sent but may not arrive", loss->unconfirmed);
}

static bool is_any(const struct sn_loss *loss)
{
    return loss->operations > 0 || loss->unconfirmed > 0;
}

struct sn_loss sn_loss_measure(const struct sn_endpoint *ep, enum sn_close_goal goal)
{
    struct sn_loss loss = {.unconfirmed = sn_endpoint_unconfirmed(ep)};
    char amount[SN_ERROR_TEXT_SIZE / 2];
    struct sn_text text = sn_text_on(amount, sizeof amount);
    count_operations(&loss, ep, goal);
    describe(&loss, &text);
    if (is_any(&loss))
        sn_note_cause("%s The close gave up on %s.", sn_cause(), amount);
    return loss;
}

void sn_loss_keep(const struct sn_endpoint *ep, const struct sn_loss *loss)
{
    struct sn_loss *untold = &ep->worker->close.untold;
    /* Whoever has altered bytes may have forged TCP's acknowledgements too. */
    if (!is_any(loss) && ep->status != SENNIT_ERR_TAMPERED)
        return;
    if (untold->endpoints++ == 0) {
        untold->status = ep->status;
        untold->detail = ep->detail;
    }
    untold->operations += loss->operations;
    untold->bytes += loss->bytes;
    untold->unconfirmed += loss->unconfirmed;
    sn_untold_add(loss->unconfirmed);
}

void sn_loss_forget(struct sn_worker *worker)
{
    sn_untold_remove(worker->close.untold.unconfirmed);
    worker->close.untold = (struct sn_loss){0};
}

int32_t sn_loss_tell(struct sn_worker *worker)
{
    const struct sn_loss loss = worker->close.untold;
    char amount[SN_ERROR_TEXT_SIZE / 2];
    struct sn_text text = sn_text_on(amount, sizeof amount);
    if (loss.endpoints == 0)
        return SENNIT_OK;
    sn_loss_forget(worker);
    const char *first = sn_worker_explain(worker, loss.status, loss.detail);
    /* The sentence of one endpoint has the amount, unless it is so old that it has been dropped. */
    if ((loss.endpoints == 1 && first != sn_status_sentence(loss.status)) || !is_any(&loss))
        return SN_FAIL(loss.status, "%s", first);
    describe(&loss, &text);
    return SN_FAIL(loss.status, "Closing %u endpoint%s gave up on %s. The first: %s",
                   loss.endpoints, loss.endpoints == 1 ? "" : "s", amount, first);
}
