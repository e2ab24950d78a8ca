/*
 * Keeps track of payloads that are on their way.
 *
 * A receive that has matched a large message may part with it again, if it is from any source or
 * has SENNIT_OP_WHOLE. The payload is then fetched ahead, and its message goes back to matching
 * once it is whole. What that must not do to the order of matching is in order.c.
 */
#include "protocol/message/internal.h"

#include <stdlib.h>

enum {
    /* Of an endpoint's transits into receives. The latest matter, since they overtake the rest. */
    MOST_WATCHED = 64
};

static struct sn_transit *create(struct sn_endpoint *ep, uint64_t order, sn_transit_end *ended)
{
    struct sn_transit *transit = malloc(sizeof *transit);
    if (!transit)
        return NULL;
    uint64_t now = sn_now();
    *transit = (struct sn_transit){.endpoint = ep,
                                   .ended = ended,
                                   .is_tagged = true,
                                   .rank = ++ep->worker->messages.searches,
                                   .order = order,
                                   .began_at = now,
                                   .moved_at = now};
    sn_list_append(&ep->worker->messages.transits, &transit->member);
    sn_list_append(&ep->messages.transits, &transit->by_endpoint);
    ep->messages.detours++;
    return transit;
}

static void count_as_ahead(struct sn_transit *transit, uint64_t size)
{
    struct sn_worker_messages *messages = &transit->endpoint->worker->messages;
    transit->is_ahead = true;
    transit->size = size;
    messages->ahead_bytes += size;
    sn_list_remove(&transit->member);
    sn_list_append(&messages->ahead, &transit->member);
}

void sn_transit_free(struct sn_transit *transit)
{
    if (transit->is_ahead)
        transit->endpoint->worker->messages.ahead_bytes -= transit->size;
    transit->endpoint->messages.detours--;
    sn_list_remove(&transit->member);
    sn_list_remove(&transit->by_endpoint);
    free(transit);
}

bool sn_transit_is_moving(struct sn_transit *transit, uint64_t now)
{
    if (transit->seen != transit->recv->fetch.received) {
        transit->seen = transit->recv->fetch.received;
        transit->moved_at = now;
    }
    return now < transit->moved_at + SN_STALL_TIME;
}

void sn_transit_review_soon(struct sn_worker *worker)
{
    const struct sn_list *endpoints = &worker->endpoints.all;
    if (!sn_list_empty(&worker->messages.transits) && endpoints->next != endpoints->prev &&
        !sn_list_empty(&worker->messages.matcher.waiting) &&
        !sn_timer_running(&worker->messages.review))
        sn_reactor_start_timer(&worker->host.reactor, &worker->messages.review,
                               sn_now() + SN_REVIEW_TIME);
}

/* ---- Payloads that fill the program's receives ---- */

static void stop_watching(struct sn_transit *transit, struct sn_message *message, int32_t status)
{
    (void)message, (void)status;
    transit->recv->fetch.transit = NULL;
    sn_transit_free(transit);
}

static void limit_watching(struct sn_endpoint *ep)
{
    struct sn_transit *oldest = NULL;
    uint32_t watched = 0;
    SN_LIST_EACH (node, &ep->messages.transits) {
        struct sn_transit *transit = SN_CONTAINER(node, struct sn_transit, by_endpoint);
        if (!transit->is_ahead && watched++ == 0)
            oldest = transit;
    }
    if (watched > MOST_WATCHED)
        stop_watching(oldest, NULL, SENNIT_OK);
}

/* A payload that this side reads for itself comes whatever its sender does. */
static bool needs_sender(const struct sn_recv *recv)
{
    return recv->fetch.envelope.rkey == 0 ||
           (recv->fetch.pull.way != SN_PULL_NONE && !recv->request.endpoint->messages.has_pulled);
}

static bool may_have_to_part(const struct sn_recv *recv, struct sn_pattern pattern)
{
    const struct sn_request *request = &recv->request;
    if (!request->started || (request->ending.flags & SENNIT_OP_MULTI) || !sn_recv_can_part(recv))
        return false;
    return (request->ending.flags & SENNIT_OP_WHOLE) ||
           (pattern.source <= SN_SPACE_BIT && needs_sender(recv) &&
            !(request->worker->flags & SENNIT_WORKER_KEEP_MATCHES));
}

/* Without memory to watch it, a receive just keeps its message. */
void sn_transit_note_match(const struct sn_match *match)
{
    struct sn_endpoint *ep = match->endpoint;
    sn_order_overtake(ep, match->order, match->pattern);
    struct sn_recv *recv = sn_ids_find(&ep->worker->requests, match->id);
    if (!recv || !may_have_to_part(recv, match->pattern) ||
        !(recv->fetch.transit = create(ep, match->order, stop_watching)))
        return;
    recv->fetch.transit->recv = recv;
    recv->fetch.transit->pattern = match->pattern;
    recv->fetch.transit->room = match->room;
    limit_watching(ep);
    sn_transit_review_soon(ep->worker);
}

struct sn_recv *sn_transit_part(struct sn_transit *transit, sn_transit_end *ended)
{
    struct sn_endpoint *ep = transit->endpoint;
    const struct sn_transit before = *transit;
    bool in_fragments = ep->messages.partial == transit->recv;
    struct sn_recv *heir = sn_recv_part(transit->recv, transit->room);
    if (!heir)
        return NULL;
    sn_order_undo_overtake(ep, before.order, before.pattern);
    /* Fragments need no receive, so that has ended, and the transit with it. */
    if (!in_fragments) {
        transit->ended = ended;
        count_as_ahead(transit, transit->recv->fetch.expected);
    }
    return heir;
}

/* ---- Payloads that no receive waits for ---- */

int32_t sn_transit_fetch_ahead(struct sn_message *message, sn_transit_end *ended)
{
    struct sn_transit *transit = create(message->envelope.endpoint, message->waiting.order, ended);
    if (!transit)
        return sn_fail_memory();
    bool was_held = message->held;
    transit->is_tagged = message->envelope.kind == SENNIT_KIND_TAG_RECV;
    count_as_ahead(transit, message->envelope.size);
    sn_message_set_held(message, false);
    int32_t status =
        sn_ids_ready(&message->worker->requests) ? sn_message_make_room(message) : sn_fail_memory();
    if (status >= 0) {
        sn_recv_fetch_ahead(message, transit);
        return SENNIT_OK;
    }
    sn_message_set_held(message, was_held);
    sn_transit_free(transit);
    return status;
}
