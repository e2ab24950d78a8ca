#include "protocol/loss.h"

#include "base/text.h"
#include "base/untold.h"

uint64_t sn_peer_in_transit(const struct sn_peer *peer)
{
    struct sn_link *link = peer->endpoint.link;
    return link && link->ops->unconfirmed ? link->ops->unconfirmed(link) : 0;
}

/* The later bytes are control frames, or belong to operations that have yet to report their end. */
uint64_t sn_peer_unconfirmed(const struct sn_peer *peer)
{
    const struct sn_link *link = peer->endpoint.link;
    return link ? sn_excess(sn_peer_in_transit(peer), link->taken - peer->endpoint.promised) : 0;
}

static bool carries_data(const struct sn_request *request)
{
    uint16_t kind = request->ending.kind;
    return request->outgoing &&
           (request->buffer.size > 0 ||
            (kind != 0 && kind != SENNIT_KIND_CHECK && kind != SENNIT_KIND_FLUSH));
}

void sn_loss_count_operations(struct sn_loss *loss, const struct sn_peer *peer)
{
    SN_LIST_EACH (node, &peer->endpoint.requests) {
        const struct sn_request *request = SN_CONTAINER(node, struct sn_request, member);
        if (carries_data(request)) {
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

void sn_loss_note(const struct sn_loss *loss)
{
    char amount[SN_ERROR_TEXT_SIZE / 2];
    struct sn_text text = sn_text_on(amount, sizeof amount);
    describe(loss, &text);
    sn_note_cause("%s The close gave up on %s.", sn_cause(), amount);
}

void sn_loss_keep(const struct sn_peer *peer, const struct sn_loss *loss)
{
    struct sn_loss *untold = &sn_peer_protocol(peer)->untold;
    if (!sn_loss_any(loss))
        return;
    if (untold->endpoints++ == 0) {
        untold->status = peer->endpoint.status;
        untold->detail = peer->endpoint.detail;
    }
    untold->operations += loss->operations;
    untold->bytes += loss->bytes;
    untold->unconfirmed += loss->unconfirmed;
    sn_untold_add(loss->unconfirmed);
}

void sn_loss_forget(struct sn_protocol *protocol)
{
    sn_untold_remove(protocol->untold.unconfirmed);
    protocol->untold = (struct sn_loss){0};
}

int32_t sn_loss_tell(struct sn_protocol *protocol)
{
    const struct sn_loss loss = protocol->untold;
    char amount[SN_ERROR_TEXT_SIZE / 2];
    struct sn_text text = sn_text_on(amount, sizeof amount);
    if (loss.endpoints == 0)
        return SENNIT_OK;
    sn_loss_forget(protocol);
    const char *first = sn_engine_explain(&protocol->engine, loss.status, loss.detail);
    /* The sentence of one endpoint has the amount, unless it is so old that it has been dropped. */
    if (loss.endpoints == 1 && first != sn_status_sentence(loss.status))
        return SN_FAIL(loss.status, "%s", first);
    describe(&loss, &text);
    return SN_FAIL(loss.status, "Closing %u endpoint%s gave up on %s. The first: %s",
                   loss.endpoints, loss.endpoints == 1 ? "" : "s", amount, first);
}
