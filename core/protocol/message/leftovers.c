/* Drops what endpoints that have ended left unreceived, when the program asks for that. */
#include "protocol/message/internal.h"

struct sweep {
    /* NULL for every endpoint that has ended. */
    const struct sn_endpoint *from;
    uint64_t dropped;
};

/* What a group's members have left is that group's to receive. */
static bool is_leftover(const struct sweep *sweep, const struct sn_message *message)
{
    const struct sn_endpoint *ep = message->envelope.endpoint;
    return (sweep->from ? ep == sweep->from : ep->ended) && !message->envelope.for_group;
}

static void drop(struct sweep *sweep, struct sn_message *message)
{
    message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
    sweep->dropped++;
    sn_message_free(message);
}

static bool drop_entry(const struct sn_entry *entry, void *sweep)
{
    struct sn_message *message = sn_binding_arrival_of(entry);
    if (!message || !is_leftover(sweep, message))
        return false;
    drop(sweep, message);
    return true;
}

static void sweep_list(struct sweep *sweep, struct sn_worker *worker, struct sn_list *list)
{
    SN_LIST_EACH (node, list) {
        struct sn_message *message = sn_message_at(node);
        if (!is_leftover(sweep, message))
            continue;
        if (list == &worker->messages.matcher.waiting)
            sn_matcher_remove(&worker->messages.matcher, &message->waiting);
        else
            sn_list_remove(node);
        worker->flow.unbound_notifications -=
            list == &worker->messages.unbound && message->envelope.kind == SENNIT_KIND_NOTIFICATION;
        drop(sweep, message);
    }
}

uint64_t sn_leftovers_drop(struct sn_worker *worker, struct sn_endpoint *from)
{
    struct sweep sweep = {.from = from};
    if (from) {
        sn_stream_drop_unread(from);
    } else {
        SN_LIST_EACH (node, &worker->endpoints.all) {
            struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
            if (ep->ended)
                sn_stream_drop_unread(ep);
        }
    }
    if ((from ? from->flow.accounts[SN_ENVELOPES].held
              : worker->flow.leftovers[SN_ENVELOPES].held) == 0)
        return 0;
    sweep_list(&sweep, worker, &worker->messages.matcher.waiting);
    sweep_list(&sweep, worker, &worker->messages.unbound);
    sweep_list(&sweep, worker, &worker->messages.callbacks);
    SN_LIST_EACH (node, &worker->queues.open)
        sn_queue_extract(SN_CONTAINER(node, struct sn_queue, member), drop_entry, &sweep);
    return sweep.dropped;
}
