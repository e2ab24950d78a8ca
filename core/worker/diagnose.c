/*
 * Puts into words why something has not happened. A program may ask at every timeout of a polling
 * loop, so this looks at only so many messages and operations.
 */
#include "worker/pending.h"

#include "protocol/message/message.h"

enum {
    MOST_LOOKED_AT = 1024
};

/* Clauses are joined with semicolons. */
static struct sn_text *next_clause(struct sn_text *text)
{
    sn_text_add(text, "%s", text->length > 0 ? "; " : "");
    return text;
}

/* Some of the messages that wait, and the first of them. */
struct tally {
    uint64_t count;
    const struct sn_message *first;
};

static void count_in(struct tally *tally, const struct sn_message *message)
{
    if (tally->count++ == 0)
        tally->first = message;
}

static const struct sn_message *waiting_at(const struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_message, waiting.arrival);
}

/* Begins a clause such as "2 messages wait". */
static void say_waiting(struct sn_text *text, const struct tally *tally, bool is_all)
{
    sn_text_add(next_clause(text), "%s%" PRIu64 " %s", is_all ? "" : "at least ", tally->count,
                tally->count == 1 ? "message waits" : "messages wait");
}

/* With no pattern, it tells of all tagged messages. */
static void say_unmatched(struct sn_worker *worker, const struct sn_pattern *pattern,
                          struct sn_text *text)
{
    const struct sn_list *list = &worker->messages.matcher.waiting, *node = list->next;
    bool directed = pattern && pattern->source > SN_SPACES;
    struct tally near = {0}, elsewhere = {0};
    for (int looked = 0; node != list && looked < MOST_LOOKED_AT; node = node->next, looked++) {
        const struct sn_waiting *waiting = &waiting_at(node)->waiting;
        /* One that matches is held back behind a payload, which say_arriving tells of. */
        if ((waiting->source & SN_GROUP_SPACE) ||
            (pattern && sn_matches(*pattern, waiting->tag, waiting->source)))
            continue;
        if (!pattern || sn_matches((struct sn_pattern){0, 0, pattern->source}, 0, waiting->source))
            count_in(&near, waiting_at(node));
        else if (sn_matches(
                     (struct sn_pattern){pattern->tag, pattern->mask, pattern->source & SN_SPACES},
                     waiting->tag, waiting->source))
            count_in(&elsewhere, waiting_at(node));
    }
    if (near.count > 0) {
        say_waiting(text, &near, node == list);
        sn_text_add(text, "%s %s, such as %s%" PRIu64, directed ? " from this peer" : "",
                    pattern ? "with other tags" : "for a tagged receive", pattern ? "" : "tag ",
                    near.first->envelope.tag);
        if (!directed)
            sn_text_add(text, " from %s", sn_endpoint_name(near.first->envelope.endpoint));
    }
    if (elsewhere.count > 0) {
        say_waiting(text, &elsewhere, node == list);
        sn_text_add(text, " with this tag from other peers, such as %s",
                    sn_endpoint_name(elsewhere.first->envelope.endpoint));
    }
}

static void say_unbound(struct sn_worker *worker, struct sn_text *text)
{
    const struct sn_list *list = &worker->messages.unbound, *node = list->next;
    struct tally all = {0};
    for (; node != list && all.count < MOST_LOOKED_AT; node = node->next)
        count_in(&all, waiting_at(node));
    if (all.count == 0)
        return;
    const struct sn_envelope *first = &all.first->envelope;
    say_waiting(text, &all, node == list);
    sn_text_add(text, " for an id that nothing is bound to, such as %s with id %" PRIu64 " from %s",
                first->kind == SENNIT_KIND_NOTIFICATION ? "a notification"
                : first->role == SN_ROLE_CALL           ? "a call"
                                                        : "an active message",
                first->tag, sn_endpoint_name(first->endpoint));
}

static void say_payload(uint64_t size, const char *peer, struct sn_text *text)
{
    sn_text_add(text, "%" PRIu64 " bytes are on their way from %s, which must progress", size,
                peer);
}

/* Tells of a payload that is fetched ahead of a receive or of its queue. */
static void say_arriving(struct sn_worker *worker, const struct sn_pattern *pattern,
                         struct sn_text *text)
{
    if (sn_list_empty(&worker->messages.ahead))
        return;
    for (uint32_t index = 0; index < sn_min(worker->requests.count, MOST_LOOKED_AT); index++) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, index);
        const struct sn_message *message = request ? sn_fetched_ahead_by(request) : NULL;
        if (!message)
            continue;
        const struct sn_envelope *envelope = &message->envelope;
        if (!pattern || (envelope->kind == SENNIT_KIND_TAG_RECV &&
                         sn_matches(*pattern, envelope->tag, sn_envelope_source(envelope)))) {
            say_payload(envelope->size, sn_endpoint_name(envelope->endpoint), next_clause(text));
            return;
        }
    }
}

static bool is_denied(const struct sn_endpoint *ep)
{
    return ep->flow.accounts[SN_ENVELOPES].wanted != 0;
}

static void say_denied(const struct sn_endpoint *ep, struct sn_text *text)
{
    sn_text_add(next_clause(text),
                "%s can send no more, since this worker holds %" PRIu64
                " unreceived messages from it and has reached envelope_limit",
                sn_endpoint_name(ep), ep->flow.accounts[SN_ENVELOPES].held);
}

static void say_peers(struct sn_worker *worker, struct sn_text *text)
{
    const struct sn_endpoint *open = NULL, *connecting = NULL, *denied = NULL, *held_up = NULL;
    const struct sn_list *list = &worker->endpoints.all, *node = list->prev;
    for (int looked = 0; node != list && (looked < MOST_LOOKED_AT || !open);
         node = node->prev, looked++) {
        const struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        open = ep->link ? ep : open;
        connecting = !ep->link && !ep->ended ? ep : connecting;
        denied = ep->link && is_denied(ep) ? ep : denied;
        held_up = sn_service_is_held_up(ep) ? ep : held_up;
    }
    if (connecting)
        sn_text_add(next_clause(text), "still connecting to %s", sn_endpoint_name(connecting));
    else if (!open)
        sn_text_add(next_clause(text), "no peer is connected");
    if (denied)
        say_denied(denied, text);
    if (held_up)
        sn_text_add(next_clause(text), "the calls of %s wait until it takes its replies",
                    sn_endpoint_name(held_up));
}

static void say_no_message(const struct sn_request *request, struct sn_text *text)
{
    struct sn_worker *worker = request->worker;
    const struct sn_endpoint *ep = request->endpoint;
    bool tagged = request->ops == &sn_recv_ops;
    const struct sn_pattern pattern =
        tagged ? sn_posted_pattern(&((const struct sn_recv *)request)->posted)
               : (struct sn_pattern){0};
    if (tagged)
        say_arriving(worker, &pattern, text);
    say_unmatched(worker, tagged ? &pattern : NULL, text);
    say_unbound(worker, text);
    if (!ep)
        say_peers(worker, text);
    else if (is_denied(ep))
        say_denied(ep, text);
    if (text->length == 0 && ep)
        sn_text_add(text, "%s is connected, and no message from it waits here",
                    sn_endpoint_name(ep));
    else if (text->length == 0)
        sn_text_add(text, "no tagged message waits here");
}

/* The first of a group's receives, which shows whom a collective waits for. */
static bool is_for_group(const struct sn_request *request, const struct sn_request *waiter)
{
    const struct sn_recv *recv = (const struct sn_recv *)request;
    (void)waiter;
    return request->ops == &sn_recv_ops && request->endpoint && recv->posted.group &&
           (sn_posted_pattern(&recv->posted).source & SN_GROUP_SPACE);
}

/* An operation that a close or a flush waits for. */
static bool is_ahead(const struct sn_request *request, const struct sn_request *waiter)
{
    uint16_t kind = request->ending.kind;
    bool one_sided = kind >= SENNIT_KIND_PUT && kind <= SENNIT_KIND_ATOMIC;
    return request->outgoing && kind != 0 && kind != SENNIT_KIND_FLUSH &&
           (one_sided || waiter->ending.kind == SENNIT_KIND_CLOSE) &&
           (!waiter->endpoint || waiter->endpoint == request->endpoint);
}

static const struct sn_request *find(const struct sn_request *waiter,
                                     bool (*is_it)(const struct sn_request *request,
                                                   const struct sn_request *waiter))
{
    const struct sn_ids *pool = &waiter->worker->requests;
    for (uint32_t index = 0; index < sn_min(pool->count, MOST_LOOKED_AT); index++) {
        const struct sn_request *request = sn_ids_in_use(pool, index);
        if (request && is_it(request, waiter))
            return request;
    }
    return NULL;
}

static void say_members(const struct sn_request *request, struct sn_text *text)
{
    const struct sn_request *receive = find(request, is_for_group);
    sn_text_add(text, "not every member has got this far");
    if (receive)
        sn_text_add(text, ", and this one waits to hear from %s",
                    sn_endpoint_name(receive->endpoint));
}

/* For an operation that waits for its peer. */
static void say_peer(const struct sn_request *request, const sennit_pending *item,
                     struct sn_text *text)
{
    const char *peer = request->endpoint ? sn_endpoint_name(request->endpoint) : "a peer";
    switch (item->waits_for) {
    case SENNIT_WAITS_CONNECTION:
        sn_text_add(text, "still connecting to %s, which must progress or accept", peer);
        break;
    case SENNIT_WAITS_ROOM:
        sn_text_add(text, "the connection is full: %s is slow, or is not progressing", peer);
        break;
    case SENNIT_WAITS_CREDIT:
        sn_text_add(text,
                    "%s gives no credit: it holds too much that it has not received, or is not "
                    "progressing",
                    peer);
        break;
    case SENNIT_WAITS_RECEIVE:
        sn_text_add(text, "%s has not received the %" PRIu64 " bytes that wait for it", peer,
                    item->size);
        break;
    case SENNIT_WAITS_PAYLOAD:
        say_payload(item->size, peer, text);
        break;
    case SENNIT_WAITS_REPLY:
        sn_text_add(text,
                    "%s has not answered: it is busy, is not progressing, or serves no id %" PRIu64,
                    peer, item->tag);
        break;
    default:
        sn_text_add(text, "%s has not answered: it is busy, or is not progressing", peer);
    }
}

void sn_worker_diagnose(struct sn_worker *worker, uint64_t operation, struct sn_text *text)
{
    const struct sn_request *request = sn_ids_find(&worker->requests, operation), *ahead;
    sennit_pending item;
    if (!request || !sn_pending_of_request(request, &item)) {
        say_arriving(worker, NULL, text);
        say_unbound(worker, text);
        say_unmatched(worker, NULL, text);
        say_peers(worker, text);
    } else if (item.waits_for == SENNIT_WAITS_MESSAGE) {
        say_no_message(request, text);
    } else if (item.waits_for == SENNIT_WAITS_MEMBERS) {
        say_members(request, text);
    } else if (item.waits_for == SENNIT_WAITS_OPERATIONS && (ahead = find(request, is_ahead)) &&
               sn_pending_of_request(ahead, &item)) {
        sn_text_add(text, "an earlier operation has not ended, since ");
        say_peer(ahead, &item, text);
    } else {
        say_peer(request, &item, text);
    }
    if (sn_leftovers_overflow(worker))
        sn_text_add(next_clause(text),
                    "endpoints that have ended left %" PRIu64
                    " messages unreceived, which take the room of live ones: drop the leftovers",
                    worker->flow.leftovers[SN_ENVELOPES].held);
}
