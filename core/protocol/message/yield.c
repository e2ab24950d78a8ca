/*
 * Keeps tagged receives from waiting on one peer, and peers from waiting on a receive that has
 * gone.
 *
 * A receive from any source that waits for a payload has a *rival* if another endpoint has a
 * message for it. It yields to a rival that is whole: it parts with its own message and takes that
 * one. If its payload has stalled and the rival's is still at the sender, that is fetched ahead
 * first.
 */
#include "protocol/message/internal.h"

enum {
    /* How many messages are looked at for each receive that was given up. */
    MOST_LOOKED_AT = 256
};

struct review {
    struct sn_worker *worker;
    uint64_t now;
    /* The size of the payloads that are fetched ahead, but for those that have stalled. */
    uint64_t moving;
};

/* One that has stalled takes no more memory, and so does not count. */
static bool may_fetch_ahead(const struct review *review, uint64_t size)
{
    return review->moving == 0 ||
           review->moving + size <= review->worker->flow.budgets[SN_BYTES].limit;
}

static bool fetch_ahead(struct sn_message *message)
{
    struct sn_matcher *matcher = &message->worker->messages.matcher;
    sn_matcher_remove(matcher, &message->waiting);
    if (sn_transit_fetch_ahead(message, sn_tag_take_fetched) >= 0)
        return true;
    sn_matcher_keep(matcher, &message->waiting);
    return false;
}

/* A receive that allocates has a room of 0 if it has no limit. */
static bool fits(const struct sn_transit *transit, const struct sn_message *message)
{
    bool unlimited = transit->room == 0 && transit->recv->fetch.message;
    return (unlimited || message->envelope.size <= transit->room) &&
           (message->data || message->envelope.size <= message->worker->messages.limit);
}

/* The earliest rival that is whole, or else the earliest. */
static struct sn_message *find_rival(const struct sn_transit *transit)
{
    struct sn_search search = sn_search_begin(transit->endpoint->worker, transit->pattern, NULL);
    struct sn_message *earliest = NULL;
    transit->endpoint->messages.passed_over = search.number;
    for (struct sn_message *message; (message = sn_search_next(&search));) {
        if (message->envelope.probed || !fits(transit, message))
            continue;
        if (message->data)
            return message;
        earliest = earliest ? earliest : message;
    }
    return earliest;
}

static bool allocates_whole(const struct sn_recv *recv)
{
    return (recv->request.ending.flags & SENNIT_OP_WHOLE) && recv->fetch.message;
}

/* Parting costs a receive nothing if the payload goes to the library's memory anyway. */
static bool is_impatient(const struct review *review, const struct sn_transit *transit)
{
    const struct sn_recv *recv = transit->recv;
    return allocates_whole(recv) && !recv->fetch.envelope.probed &&
           review->now >= transit->began_at + SN_REVIEW_TIME &&
           may_fetch_ahead(review, recv->fetch.expected);
}

/* A buffer may have been made for the very message that a probe reported. */
static bool is_bound_by_probe(const struct sn_recv *recv)
{
    return recv->fetch.envelope.probed && !allocates_whole(recv);
}

static bool yield(struct sn_transit *transit, struct sn_message *rival)
{
    const struct sn_transit before = *transit;
    struct sn_worker_messages *messages = &rival->worker->messages;
    struct sn_recv *heir = sn_transit_part(transit, sn_tag_take_fetched);
    if (!heir)
        return false;
    sn_matcher_remove(&messages->matcher, &rival->waiting);
    messages->yielding = &before;
    bool taken = sn_tag_give(heir, before.pattern, rival);
    messages->yielding = NULL;
    return taken;
}

/* Returns whether another look may change something, even if no message comes until then. */
static bool look_at(struct review *review, struct sn_transit *transit)
{
    if (transit->overtaken > 0 || transit->outrun || transit->pattern.source > SN_SPACES ||
        is_bound_by_probe(transit->recv) || (review->worker->flags & SENNIT_WORKER_KEEP_MATCHES))
        return false;
    bool moving = sn_transit_is_moving(transit, review->now);
    struct sn_message *rival = find_rival(transit);
    if (!rival)
        return false;
    if (rival->data && (!moving || is_impatient(review, transit))) {
        review->moving += moving ? transit->recv->fetch.expected : 0;
        return yield(transit, rival);
    }
    if (moving || !may_fetch_ahead(review, rival->envelope.size))
        return true;
    review->moving += rival->envelope.size;
    return fetch_ahead(rival);
}

void sn_yield_review(struct sn_timer *timer)
{
    struct sn_worker *worker = SN_CONTAINER(timer, struct sn_worker, messages.review);
    struct review review = {.worker = worker, .now = sn_now()};
    SN_LIST_EACH (node, &worker->messages.ahead) {
        struct sn_transit *transit = SN_CONTAINER(node, struct sn_transit, member);
        review.moving += sn_transit_is_moving(transit, review.now) ? transit->size : 0;
    }
    /* A look may end other transits, so the rest wait in a list of their own. */
    struct sn_list *rest = &worker->messages.unreviewed;
    bool again = false;
    sn_list_take_all(rest, &worker->messages.transits);
    while (!sn_list_empty(rest)) {
        struct sn_list *node = sn_list_pop(rest);
        sn_list_append(&worker->messages.transits, node);
        again |= look_at(&review, SN_CONTAINER(node, struct sn_transit, member));
    }
    if (again)
        sn_transit_review_soon(worker);
}

/* ---- Receives that are given up ---- */

bool sn_tag_abandon(struct sn_worker *worker, uint64_t id)
{
    struct sn_recv *recv = sn_ids_find(&worker->requests, id);
    if (!recv || recv->request.ops != &sn_recv_ops || !recv->request.started ||
        !(recv->request.ending.flags & SENNIT_OP_WHOLE) || !recv->fetch.transit)
        return sn_request_cancel(worker, id);
    struct sn_recv *heir = sn_transit_part(recv->fetch.transit, sn_tag_take_fetched);
    if (heir)
        sn_request_finish(&heir->request, SENNIT_ERR_CANCELLED);
    return heir != NULL;
}

static struct sn_message *find_unfetched(struct sn_matcher *matcher,
                                         const struct sn_pattern *pattern)
{
    struct sn_waiting *waiting = sn_matcher_find_waiting(matcher, pattern);
    for (int i = 0; waiting && i < MOST_LOOKED_AT; i++) {
        struct sn_message *message = sn_message_at(&waiting->arrival);
        if (!message->data && !message->envelope.probed)
            return message;
        waiting = sn_matcher_next_waiting(matcher, pattern, waiting);
    }
    return NULL;
}

/*
 * A client that has stopped waiting for a reply may never post that receive again, and the server's
 * send would then never end. So the reply is fetched, as it would have been a moment earlier.
 */
void sn_yield_fetch_given_up(struct sn_timer *timer)
{
    struct sn_worker *worker = SN_CONTAINER(timer, struct sn_worker, messages.given_up.timer);
    struct sn_given_up *given_up = &worker->messages.given_up;
    uint32_t kept = 0;
    bool again = false;
    for (uint32_t i = 0; i < given_up->count; i++) {
        struct sn_message *message =
            find_unfetched(&worker->messages.matcher, &given_up->patterns[i]);
        bool is_due = message && message->waiting.order < given_up->order;
        again |= message && !is_due;
        if (!is_due || !sn_transit_fits(worker, message->envelope.size) || !fetch_ahead(message))
            given_up->patterns[kept++] = given_up->patterns[i];
    }
    given_up->count = kept;
    if (again)
        sn_tag_await_given_up(worker);
}
