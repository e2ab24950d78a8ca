/*
 * Checks an arriving packet, which may come from anyone, and passes it to its link. A packet
 * changes something only if it names both ids of a link, or is an OPEN with this worker's identity
 * from a proven source or under the address's seal. Answers to strangers are no longer than their
 * packets, so the port cannot be used to amplify a flood.
 */
#include "base/secret.h"
#include "transport/pooled/pooled.h"

enum {
    MOST_ANSWERING = 1 << 14
};

struct arrival {
    struct sn_iface *iface;
    struct sn_packet_head head;
    const char *body;
    size_t size;
    const struct iovec *source;
};

static bool resolve_way_back(const struct arrival *arrival, union sn_destination *to)
{
    struct sn_iface *iface = arrival->iface;
    struct sn_route route = {.wire_id = iface->route.wire_id, .size = (uint8_t)arrival->size};
    if (arrival->size > sizeof route.bytes)
        return false;
    memcpy(route.bytes, arrival->body, arrival->size);
    return iface->port->carrier.resolve(iface, &route, arrival->source, to) >= 0;
}

static void answer(const struct arrival *arrival, enum sn_packet_kind kind, uint64_t cookie)
{
    struct sn_packet_head head = {.to = arrival->head.from, .from = arrival->head.to, .kind = kind};
    union sn_destination to;
    if (!resolve_way_back(arrival, &to))
        return;
    sn_packet_set_cookie(&head, cookie);
    sn_pooled_answer(arrival->iface, &to, head);
}

/* Challenges a sender that has not shown that it gets what goes to its address. Keeps nothing. */
static bool proves_source(const struct arrival *arrival)
{
    enum {
        SECONDS_A_COOKIE_LASTS = 64
    };
    if (!arrival->source)
        return true;
    uint64_t key[] = {arrival->iface->port->port.host->seed, arrival->head.from};
    uint64_t facts[] = {
        sn_keyed_hash(key, sizeof key, arrival->source->iov_base, arrival->source->iov_len),
        sn_now() / SN_SECOND / SECONDS_A_COOKIE_LASTS};
    uint64_t cookie = sn_keyed_hash(key, sizeof key, facts, sizeof facts);
    if (sn_packet_cookie(&arrival->head) != cookie)
        answer(arrival, SN_PACKET_CHALLENGE, cookie);
    return sn_packet_cookie(&arrival->head) == cookie;
}

static void take_challenge(struct sn_pooled_link *link, const struct sn_packet_head *head)
{
    if (link->state != SN_POOLED_DIALLING || link->activity->cookie == sn_packet_cookie(head))
        return;
    link->link.reached = true;
    link->activity->cookie = sn_packet_cookie(head);
    sn_activity_answered(link->activity, true);
    sn_pooled_signal(link, SN_PACKET_OPEN);
}

static bool may_answer(const struct arrival *arrival)
{
    const struct sn_multimap *answering = &arrival->iface->port->answering;
    return !sn_multimap_find(answering, arrival->head.from, 0) && answering->keys < MOST_ANSWERING;
}

static bool is_for_this_worker(const struct arrival *arrival)
{
    return arrival->iface->accepting &&
           arrival->head.to == arrival->iface->port->port.host->identity;
}

/* `early` are frames that come before all that the link's packets will carry. */
static void accept_link(const struct arrival *arrival, const char *early, size_t early_size)
{
    struct sn_host *host = arrival->iface->port->port.host;
    union sn_destination to;
    struct sn_pooled_link *link =
        resolve_way_back(arrival, &to)
            ? sn_pooled_create(arrival->iface, &to, arrival->head.from, SN_POOLED_ANSWERING)
            : NULL;
    if (!link)
        return;
    sn_pooled_establish(link, &arrival->head);
    link->link.heard_early = early_size > 0;
    host->accepted(host, &link->link, NULL);
    if (!link->link.closed)
        link->link.events->connected(&link->link);
    sn_pooled_take_bytes(link, early, early_size);
}

/* A repeat that comes very late makes a second link, which the dialler turns away. */
static void take_open(const struct arrival *arrival)
{
    if (!is_for_this_worker(arrival))
        answer(arrival, SN_PACKET_RESET, 0);
    else if (may_answer(arrival) && proves_source(arrival))
        accept_link(arrival, NULL, 0);
}

/* Its seal shows that the sender has the worker's address, so it gets no challenge. */
static void take_early(struct arrival *arrival)
{
    struct sn_host *host = arrival->iface->port->port.host;
    char frames[SN_EARLY_MOST];
    size_t sealed_at = arrival->size > 0 ? 1 + (size_t)(uint8_t)arrival->body[0] : 0;
    size_t size = sn_excess(arrival->size, sealed_at);
    if (size == 0 || size > sizeof frames || !is_for_this_worker(arrival) || !may_answer(arrival))
        return;
    memcpy(frames, arrival->body + sealed_at, size);
    arrival->body++;
    arrival->size = sealed_at - 1;
    if ((size = host->unseal_early(host, frames, size)) > 0)
        accept_link(arrival, frames, size);
}

static void take_grant(struct sn_pooled_link *link, const struct arrival *arrival)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    uint32_t window;
    memcpy(&window, arrival->body, sizeof window);
    if (sn_scheduler_grant(&port->scheduler, &link->borrower, arrival->head.flags, window))
        port->port.host->needs_flush = true;
}

/* If data is still on its way, probes find out whether it will ever come. */
static void take_end(struct sn_pooled_link *link, uint32_t sequence)
{
    link->activity->peer_closed = true;
    link->activity->peer_end = sequence;
    if (sequence != link->next_to_receive)
        sn_pooled_probe(link);
}

static void end_if_peer_has(struct sn_pooled_link *link)
{
    const struct sn_activity *activity = link->activity;
    if (activity->peer_closed &&
        (link->link.closed || sn_sequence_gap(link->next_to_receive, activity->peer_end) >= 0))
        sn_pooled_fail(link, SENNIT_ERR_PEER_LOST, "it hung up");
}

static void take_on_link(struct sn_pooled_link *link, const struct arrival *arrival)
{
    const struct sn_packet_head *head = &arrival->head;
    struct sn_span early = {arrival->body, head->kind == SN_PACKET_ACK ? arrival->size : 0};
    if (sn_sequence_gap(head->ack, link->next_to_send) > 0) {
        sn_pooled_fail(link, SENNIT_ERR_PROTOCOL, "it acknowledged a packet that was not sent");
        return;
    }
    link->heard = true;
    link->has_unread_probe = link->activity->ask_is_out = false;
    if (!sn_pooled_is_reliable(link))
        sn_flight_take_ack(link, head, early);
    if (head->kind == SN_PACKET_DATA)
        sn_intake_take_data(link, head, arrival->body, arrival->size);
    else if (head->kind == SN_PACKET_PROBE)
        sn_intake_take_probe(link, head);
    else if (head->kind == SN_PACKET_ASK)
        sn_pooled_grant(link, head->flags);
    else if (head->kind == SN_PACKET_GRANT)
        take_grant(link, arrival);
    else if (head->kind == SN_PACKET_END)
        take_end(link, head->sequence);
    end_if_peer_has(link);
}

static void take_reset(struct sn_pooled_link *link)
{
    if (link->activity)
        link->activity->peer_closed = true;
    sn_pooled_lose(link, SENNIT_ERR_PEER_LOST,
                   link->state == SN_POOLED_DIALLING ? "another worker answers there"
                                                     : "it hung up");
}

static bool is_well_formed(const struct arrival *arrival)
{
    enum sn_packet_kind kind = arrival->head.kind;
    if (kind == SN_PACKET_RESET || kind == SN_PACKET_CHALLENGE)
        return true;
    if (kind < SN_PACKET_OPEN || kind > SN_PACKET_EARLY ||
        arrival->head.limit < SN_PACKET_SIZE_LEAST)
        return false;
    if (kind == SN_PACKET_ACK)
        return arrival->size % (SN_PACKET_SPAN / 8) == 0 &&
               arrival->size <= SN_PACKET_WIDE_SPAN / 8;
    return kind != SN_PACKET_GRANT || arrival->size == sizeof(uint32_t);
}

static struct sn_pooled_link *find_link(const struct arrival *arrival)
{
    struct sn_pooled_link *link = sn_ids_find(&arrival->iface->port->links, arrival->head.to);
    if (!link || link->state == SN_POOLED_ENDED)
        return NULL;
    return link->state == SN_POOLED_DIALLING || link->peer_id == arrival->head.from ? link : NULL;
}

static void take_for_link(struct sn_pooled_link *link, const struct arrival *arrival)
{
    bool was_dialling = link->state == SN_POOLED_DIALLING;
    if (!sn_pooled_wake(link))
        return;
    if (link->state != SN_POOLED_OPEN)
        sn_pooled_establish(link, &arrival->head);
    if (was_dialling)
        link->link.events->connected(&link->link);
    if (link->state != SN_POOLED_ENDED)
        take_on_link(link, arrival);
}

void sn_iface_receive(struct sn_iface *iface, const char *bytes, size_t size,
                      const struct iovec *source)
{
    struct arrival arrival = {.iface = iface, .source = source};
    if (size < sizeof arrival.head)
        return;
    memcpy(&arrival.head, bytes, sizeof arrival.head);
    arrival.body = bytes + sizeof arrival.head;
    arrival.size = size - sizeof arrival.head;
    if (!is_well_formed(&arrival))
        return;
    struct sn_pooled_link *link = find_link(&arrival);
    if (arrival.head.kind == SN_PACKET_OPEN)
        take_open(&arrival);
    else if (arrival.head.kind == SN_PACKET_EARLY)
        take_early(&arrival);
    else if (link && arrival.head.kind == SN_PACKET_RESET)
        take_reset(link);
    else if (link && arrival.head.kind == SN_PACKET_CHALLENGE)
        take_challenge(link, &arrival.head);
    else if (link)
        take_for_link(link, &arrival);
    else if (arrival.head.kind == SN_PACKET_PROBE)
        answer(&arrival, SN_PACKET_RESET, 0);
}
