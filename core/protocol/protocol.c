#include "protocol/protocol.h"

#include "protocol/access.h"
#include "protocol/arrival.h"
#include "protocol/binding.h"
#include "protocol/close.h"
#include "protocol/control.h"
#include "protocol/credit.h"
#include "protocol/deaf.h"
#include "protocol/paths.h"
#include "protocol/plain.h"
#include "protocol/relay.h"
#include "protocol/send.h"
#include "protocol/staging.h"
#include "protocol/stream.h"
#include "protocol/tag.h"
#include "protocol/target.h"

#include <stdlib.h>

/* ---- Frames ---- */

/* An ack for an operation that has already ended is harmless: a check may end before its ack. */
static int32_t take_ack(struct sn_peer *peer, const struct sn_control *ack)
{
    int32_t status = (int32_t)ack->words[1];
    if (!sn_status_name(status))
        return sn_violation("an ack with an unknown status");
    peer->endpoint.headway++;
    if (ack->words[0] == 0 && peer->one_sided && peer->one_sided->inject_status == SENNIT_OK)
        peer->one_sided->inject_status = status;
    struct sn_request *request = sn_request_find(&peer->endpoint, ack->words[0], NULL);
    if (!request)
        return SENNIT_OK;
    if (!request->ops->acked)
        return sn_violation("an ack that nothing waited for");
    return request->ops->acked(request, status, ack->words[2]);
}

static int32_t take_control(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_peer *peer = link->owner;
    struct sn_control control;
    if (sn_header_length(header) != sizeof control)
        return sn_violation("a frame of an unknown type or the wrong length");
    memcpy(&control, bytes, sizeof control);
    switch (sn_header_type(header)) {
    case SN_FRAME_ACK:
        return take_ack(peer, &control);
    case SN_FRAME_FETCH:
        return sn_send_take_fetch(peer, &control);
    case SN_FRAME_GRANT:
    case SN_FRAME_ASK:
    case SN_FRAME_RECLAIM:
    case SN_FRAME_RETURN:
        return sn_credit_take_frame(peer, header, &control);
    case SN_FRAME_CLOSE:
    case SN_FRAME_CLOSE_ACK:
        return sn_close_take_frame(peer, sn_header_type(header));
    case SN_FRAME_NOTIFY:
        return sn_target_take_notify(peer, sn_header_id(header), control.words[0]);
    case SN_FRAME_RETRACT:
        sn_tag_take_retraction(peer, control.words[0]);
        return SENNIT_OK;
    case SN_FRAME_PING:
        sn_control_ack(peer, control.words[0], SENNIT_OK, 0);
        return SENNIT_OK;
    case SN_FRAME_MAP:
        sn_target_take_map(peer, sn_header_id(header), &control);
        return SENNIT_OK;
    case SN_FRAME_ASK_PATHS:
    case SN_FRAME_ROUTE:
    case SN_FRAME_OFFER_PATHS:
    case SN_FRAME_RECEIPT:
    case SN_FRAME_ASK_KEY:
    case SN_FRAME_KEY:
        return sn_paths_take_frame(link, header, &control);
    case SN_FRAME_NO_MAP:
        sn_mapping_take_answer(peer, control.words[0], -1,
                               sn_header_id(header) != SN_NO_MAP_FOR_NOW);
        return SENNIT_OK;
    case SN_FRAME_RELAY:
        return sn_relay_take_step(peer, sn_header_id(header));
    default:
        return sn_violation("a frame of an unknown type");
    }
}

static int32_t dispatch(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_peer *peer = link->owner;
    switch (sn_header_type(header)) {
    case SN_FRAME_TAG:
    case SN_FRAME_AM:
        return sn_arrival_take(peer, header, bytes);
    case SN_FRAME_STREAM:
        return sn_stream_take_frame(peer, header, bytes);
    case SN_FRAME_GET:
        return sn_target_take_get(peer, header, bytes);
    case SN_FRAME_ATOMIC:
        return sn_target_take_atomic(peer, header, bytes);
    case SN_FRAME_RELAYED:
        return sn_relay_take_frame(peer, header, bytes);
    default:
        return take_control(link, header, bytes);
    }
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    sn_peer_lose_link(link->owner, status, why);
}

static bool survives(struct sn_link *link, int32_t status)
{
    if (status < 0)
        sn_peer_fail_on_frame(link->owner, status);
    return status >= 0;
}

void sn_peer_take_frame(struct sn_link *link, uint64_t header, const char *bytes)
{
    survives(link, dispatch(link, header, bytes));
}

static bool find_place(struct sn_link *link, struct sn_bulk *bulk)
{
    switch (sn_header_type(bulk->header)) {
    case SN_FRAME_FRAGMENT:
        return survives(link, sn_arrival_place_fragment(link->owner, bulk));
    case SN_FRAME_DATA:
        return survives(link, sn_recv_place(link->owner, bulk));
    case SN_FRAME_GET_DATA:
        return survives(link, sn_access_place(link->owner, bulk));
    case SN_FRAME_PUT:
        return survives(link, sn_target_place_put(link->owner, bulk));
    default:
        return survives(link, sn_violation("a bulk frame of an unknown type"));
    }
}

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    bulk->stager = NULL;
    if (!find_place(link, bulk))
        return false;
    if (SN_UNLIKELY(bulk->stager))
        sn_staging_divert(link->owner, bulk);
    return true;
}

static void count_placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    switch (sn_header_type(bulk->header)) {
    case SN_FRAME_FRAGMENT:
        survives(link, sn_arrival_fragment_placed(link->owner, size));
        break;
    case SN_FRAME_DATA:
        sn_recv_placed(bulk, size);
        break;
    case SN_FRAME_GET_DATA:
        sn_access_placed(bulk, size);
        break;
    default:
        survives(link, sn_target_put_placed(link->owner, bulk, size));
    }
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    int32_t status =
        SN_UNLIKELY(bulk->stager) ? sn_staging_forward(link->owner, bulk, size) : SENNIT_OK;
    ((struct sn_peer *)link->owner)->endpoint.headway++;
    count_placed(link, bulk, status < 0 ? 0 : size);
    survives(link, status);
}

static void sent(struct sn_link *link)
{
    struct sn_peer *peer = link->owner;
    if (link == peer->endpoint.link)
        sn_endpoint_handed_over(&peer->endpoint);
}

static void room(struct sn_link *link)
{
    sn_endpoint_has_room(&((struct sn_peer *)link->owner)->endpoint);
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    struct sn_peer *peer = link->owner;
    struct sn_request *request = sn_request_find(&peer->endpoint, cookie, NULL);
    peer->endpoint.headway++;
    request->ops->finished(request, status, value);
}

static void shared(struct sn_link *link, uint64_t cookie, int fd)
{
    if (cookie == SN_RELAY_COOKIE)
        sn_relay_take_ring(link->owner, fd);
    else
        sn_mapping_take_answer(link->owner, cookie, fd, false);
}

/* ---- Peers ---- */

void sn_peer_init(struct sn_peer *peer, struct sn_protocol *protocol)
{
    sn_endpoint_init(&peer->endpoint, &protocol->engine);
    sn_credit_init(peer);
    sn_list_init(&peer->awaited);
    peer->max_eager = UINT64_MAX;
}

void sn_peer_listen_to(struct sn_peer *peer, struct sn_link *link)
{
    static const struct sn_link_events events = {.received = sn_plain_receive,
                                                 .place = place,
                                                 .placed = placed,
                                                 .sent = sent,
                                                 .room = room,
                                                 .finished = finished,
                                                 .shared = shared,
                                                 .failed = failed};
    link->events = &events;
    link->owner = peer;
}

void sn_peer_stop_listening(struct sn_peer *peer)
{
    if (peer->paths)
        sn_paths_pass_events_to(peer->paths, &sn_deaf_events);
    else
        peer->endpoint.link->events = &sn_deaf_events;
}

void sn_peer_open(struct sn_peer *peer, struct sn_link *link, uint64_t max_eager)
{
    sn_peer_listen_to(peer, link);
    peer->endpoint.link = link;
    peer->max_eager = sn_max(max_eager, SN_MINIMUM_BYTES);
    peer->max_short = sn_min(sn_peer_eager_limit(peer), link->max_frame - sizeof(uint64_t));
    /* The short path always copies. */
    if (link->ops->send_in_place)
        peer->max_short = sn_min(peer->max_short, SN_WORTH_LENDING - 1);
    sn_endpoint_has_room(&peer->endpoint);
    sn_credit_open(peer);
}

void sn_peer_free_state(struct sn_peer *peer)
{
    sn_stream_free(peer);
    sn_one_sided_free(peer);
    free(peer->paths);
    free(peer->name);
}

/* ---- The worker's share ---- */

static void teardown(struct sn_endpoint *endpoint, int32_t status)
{
    sn_peer_end(sn_peer_of(endpoint), status);
}

void sn_protocol_init(struct sn_protocol *protocol, struct sn_regions *regions, uint32_t alignment)
{
    const struct sn_host *host = &protocol->engine.host;
    protocol->engine.teardown = teardown;
    protocol->regions = regions;
    protocol->alignment = alignment;
    protocol->max_eager = host->settings->number[SN_SETTING_MAX_EAGER];
    protocol->budgets[SN_ENVELOPES].limit = host->settings->number[SN_SETTING_ENVELOPE_LIMIT];
    protocol->budgets[SN_BYTES].limit = host->settings->number[SN_SETTING_RECEIVE_BUDGET];
    sn_matcher_init(&protocol->matcher, host->seed);
    sn_ids_init(&protocol->mappings, sizeof(struct sn_mapping), host->seed);
    sn_list_init(&protocol->starved);
    sn_list_init(&protocol->creditors);
    sn_list_init(&protocol->messages);
    sn_list_init(&protocol->callbacks);
    sn_list_init(&protocol->unbound);
    sn_list_init(&protocol->one_sided_peers);
}

static void drop_keys(struct sn_one_sided *one_sided)
{
    SN_LIST_EACH (node, &one_sided->keys) {
        struct sn_key *key = SN_CONTAINER(node, struct sn_key, member);
        sn_slot_invalidate(key->object.slot);
        sn_key_free(key);
    }
}

void sn_protocol_drop_all(struct sn_protocol *protocol)
{
    for (uint32_t index = 0; index < protocol->engine.requests.count; index++) {
        struct sn_request *request = sn_ids_in_use(&protocol->engine.requests, index);
        if (request)
            request->ops->abort(request, SENNIT_ERR_CANCELLED);
    }
    while (!sn_list_empty(&protocol->matcher.waiting))
        sn_matcher_remove(&protocol->matcher,
                          SN_CONTAINER(protocol->matcher.waiting.next, struct sn_waiting, arrival));
    SN_LIST_EACH (node, &protocol->one_sided_peers)
        drop_keys(SN_CONTAINER(node, struct sn_one_sided, member));
    sn_messages_free_spares(protocol);
    SN_LIST_EACH (node, &protocol->messages) {
        struct sn_message *message = SN_CONTAINER(node, struct sn_message, member);
        if (!sn_object_valid(&message->object)) {
            sn_message_free(message);
            continue;
        }
        if (message->attachment)
            message->attachment->drop(message->attachment);
        protocol->engine.gate->references++;
    }
}

void sn_protocol_free(struct sn_protocol *protocol)
{
    sn_messages_free_spares(protocol);
    sn_matcher_free(&protocol->matcher);
    sn_bindings_free(protocol);
    sn_staging_free(protocol);
    sn_ids_free(&protocol->mappings);
}
