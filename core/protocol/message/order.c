/*
 * Keeps the order of matching true while messages leave it to be fetched ahead, and come back.
 *
 * An endpoint's messages go to receives in the order of posting. So a receive does not part with a
 * message once a later receive has taken one that it matches. And while a message is fetched ahead,
 * the receives that match it are *held back* from its endpoint's later ones, which wait for them.
 *
 * A receive that follows a probe takes what that reported. So such a message stays where it is, and
 * none that was out of the probe's sight comes back in front of it.
 */
#include "protocol/message/internal.h"

enum {
    /* Up to here the matcher surely has room for an index by source. */
    FEW_INDEXES = 8
};

static struct sn_transit *transit_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_transit, by_endpoint);
}

/* Whether a receive with this pattern should have had the transit's message before this one. */
static bool comes_first(const struct sn_transit *transit, uint64_t order, struct sn_pattern pattern)
{
    const struct sn_envelope *envelope = &transit->recv->fetch.envelope;
    return transit->is_tagged && transit->order < order &&
           sn_matches(pattern, envelope->tag, sn_envelope_source(envelope));
}

/* ---- Holding back ---- */

static bool has_fetch_ahead(const struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->messages.transits) {
        if (transit_at(node)->is_ahead && transit_at(node)->is_tagged)
            return true;
    }
    return false;
}

static bool awaits_fetch(struct sn_endpoint *ep, uint64_t order, struct sn_pattern pattern)
{
    SN_LIST_EACH (node, &ep->messages.transits) {
        struct sn_transit *transit = transit_at(node);
        if (transit->is_ahead && comes_first(transit, order, pattern))
            return transit->has_held_back = true;
    }
    return false;
}

bool sn_order_holds_back(const struct sn_envelope *envelope, uint64_t order,
                         struct sn_pattern pattern)
{
    struct sn_endpoint *ep = envelope->endpoint;
    if (!has_fetch_ahead(ep))
        return false;
    if (awaits_fetch(ep, order, pattern))
        return true;
    pattern.source = sn_envelope_source(envelope);
    const struct sn_waiting *first =
        sn_matcher_find_waiting(&ep->worker->messages.matcher, &pattern);
    return first && first->order < order;
}

/* ---- Searches ---- */

/* A message waits beside a posted receive that it matches only if that one is held back. */
static bool is_available(const struct sn_search *search, const struct sn_message *message)
{
    struct sn_endpoint *ep = message->envelope.endpoint;
    if (!has_fetch_ahead(ep))
        return true;
    const struct sn_posted *earliest = sn_matcher_find_posted(
        &search->messages->matcher, message->waiting.tag, message->waiting.source);
    return !awaits_fetch(ep, message->waiting.order, search->pattern) &&
           (!earliest || earliest == search->posted);
}

struct sn_search sn_search_begin(struct sn_worker *worker, struct sn_pattern pattern,
                                 const struct sn_posted *posted)
{
    struct sn_worker_messages *messages = &worker->messages;
    return (struct sn_search){messages, pattern, posted, ++messages->searches, NULL};
}

static struct sn_waiting *advance(struct sn_search *search)
{
    struct sn_matcher *matcher = &search->messages->matcher;
    if (!search->at)
        return search->at = sn_matcher_find_waiting(matcher, &search->pattern);
    if (search->pattern.source > SN_SPACES)
        return NULL;
    return search->at = sn_matcher_next_waiting(matcher, &search->pattern, search->at);
}

/* The earliest message of the endpoints that the search has not met, by asking for each one's. */
static struct sn_waiting *leap(struct sn_search *search, struct sn_list *endpoints)
{
    struct sn_waiting *earliest = NULL;
    SN_LIST_EACH (node, endpoints) {
        struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        struct sn_pattern from_it = search->pattern;
        from_it.source |= sn_tag_source(ep, false);
        struct sn_waiting *first =
            ep->messages.passed_over == search->number
                ? NULL
                : sn_matcher_find_waiting(&search->messages->matcher, &from_it);
        if (first && (!earliest || first->order < earliest->order))
            earliest = first;
    }
    return search->at = earliest;
}

/* One peer's flood must not slow every search, so it passes no more messages than there are peers.
 */
static struct sn_message *next_of_another(struct sn_search *search)
{
    struct sn_list *endpoints =
        &SN_CONTAINER(search->messages, struct sn_worker, messages)->endpoints.all;
    const struct sn_list *counter = endpoints;
    struct sn_waiting *waiting = advance(search);
    while (waiting && sn_message_at(&waiting->arrival)->envelope.endpoint->messages.passed_over ==
                          search->number) {
        counter = counter->next;
        bool is_flood = counter == endpoints && search->messages->matcher.index_count < FEW_INDEXES;
        waiting = is_flood ? leap(search, endpoints) : advance(search);
    }
    return waiting ? sn_message_at(&waiting->arrival) : NULL;
}

struct sn_message *sn_search_next(struct sn_search *search)
{
    for (struct sn_message *message; (message = next_of_another(search));) {
        message->envelope.endpoint->messages.passed_over = search->number;
        if (is_available(search, message))
            return message;
    }
    return NULL;
}

struct sn_message *sn_order_find(struct sn_worker *worker, struct sn_pattern pattern,
                                 const struct sn_posted *posted)
{
    struct sn_search search = sn_search_begin(worker, pattern, posted);
    struct sn_message *earliest = sn_search_next(&search);
    for (struct sn_message *message = earliest;
         message && message->waiting.order < worker->messages.promised_until;
         message = sn_search_next(&search)) {
        if (message->envelope.promised)
            return message;
    }
    return earliest;
}

/* ---- What keeps a receive from yielding ---- */

/* Receives with one pattern match in the order of their posting. */
static bool was_posted_after(const struct sn_transit *transit, const struct sn_transit *other)
{
    return transit->rank > other->rank &&
           memcmp(&transit->pattern, &other->pattern, sizeof other->pattern) == 0;
}

static void outrun(struct sn_list *transits, const struct sn_endpoint *from, uint64_t tag,
                   uint64_t source)
{
    const struct sn_transit *taker = from->worker->messages.yielding;
    SN_LIST_EACH (node, transits) {
        struct sn_transit *transit = SN_CONTAINER(node, struct sn_transit, member);
        transit->outrun |= transit->endpoint != from && sn_matches(transit->pattern, tag, source) &&
                           !(taker && was_posted_after(transit, taker));
    }
}

/* An earlier receive that yielded afterwards could take that endpoint's next message. */
void sn_order_note_taken(struct sn_endpoint *from, uint64_t tag, uint64_t source)
{
    outrun(&from->worker->messages.transits, from, tag, source);
    outrun(&from->worker->messages.unreviewed, from, tag, source);
}

void sn_order_overtake(struct sn_endpoint *ep, uint64_t order, struct sn_pattern pattern)
{
    SN_LIST_EACH (node, &ep->messages.transits) {
        struct sn_transit *transit = transit_at(node);
        transit->overtaken += comes_first(transit, order, pattern);
    }
}

void sn_order_undo_overtake(struct sn_endpoint *ep, uint64_t order, struct sn_pattern pattern)
{
    SN_LIST_EACH (node, &ep->messages.transits) {
        struct sn_transit *transit = transit_at(node);
        transit->overtaken -= transit->overtaken > 0 && comes_first(transit, order, pattern);
    }
}

/* ---- Probes ---- */

static bool has_passed_over(const struct sn_message *message, struct sn_pattern pattern)
{
    struct sn_worker_messages *messages = &message->worker->messages;
    SN_LIST_EACH (node, &messages->ahead) {
        if (comes_first(SN_CONTAINER(node, struct sn_transit, member), message->waiting.order,
                        pattern))
            return true;
    }
    return !sn_list_empty(&messages->ahead) &&
           sn_matcher_find_waiting(&messages->matcher, &pattern) != &message->waiting;
}

void sn_order_note_probed(struct sn_message *message, struct sn_pattern pattern)
{
    struct sn_worker_messages *messages = &message->worker->messages;
    uint64_t order = message->waiting.order;
    SN_LIST_EACH (node, &messages->transits) {
        struct sn_transit *transit = SN_CONTAINER(node, struct sn_transit, member);
        transit->outrun |= comes_first(transit, order, pattern);
    }
    bool has_passed = has_passed_over(message, pattern);
    message->envelope.probed = true;
    message->envelope.promised |= has_passed || order >= messages->promised_until;
    if (has_passed)
        messages->promised_until = sn_max(messages->promised_until, order + 1);
}
