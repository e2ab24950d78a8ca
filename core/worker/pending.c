/* Lists unfinished operations and unreceived messages, by looking at the state that they have. */
#include "worker/pending.h"

#include "protocol/message/message.h"

/* ---- Operations ---- */

static bool describe_receive(const struct sn_recv *recv, sennit_pending *item)
{
    if (recv->posted.group) {
        const struct sn_pattern pattern = sn_posted_pattern(&recv->posted);
        item->tag = pattern.tag & pattern.mask;
        item->mask = pattern.mask;
        item->waits_for = SENNIT_WAITS_MESSAGE;
        return !(pattern.source & SN_GROUP_SPACE);
    }
    item->waits_for = SENNIT_WAITS_PAYLOAD;
    if (recv->request.ending.flags & SENNIT_OP_MULTI)
        return true;
    item->tag = recv->fetch.envelope.tag;
    item->size = recv->fetch.envelope.size;
    return !recv->whole && !recv->fetch.envelope.for_group;
}

static bool describe_send(const struct sn_request *request, sennit_pending *item)
{
    const struct sn_label *label = sn_send_label(request);
    bool has_id = label->type == SN_FRAME_AM || label->type == SN_FRAME_CALL;
    if (label->type != SN_FRAME_REPLY)
        item->tag = has_id ? label->id : label->tag;
    item->size = request->buffer.size;
    item->waits_for = sn_send_waits_for(request);
    return label->type != SN_FRAME_GROUP;
}

static void describe_call(const struct sn_recv *call, sennit_pending *item)
{
    const struct sn_request *send = sn_ids_find(&call->request.worker->requests, call->call.send);
    item->tag = call->call.id;
    item->size = call->call.size;
    item->waits_for = send ? sn_send_waits_for(send) : SENNIT_WAITS_REPLY;
}

/* For the operations that need nothing but their kind and their place to be understood. */
static uint32_t what_it_waits_for(const struct sn_request *request)
{
    const struct sn_endpoint *ep = request->endpoint;
    switch (request->ending.kind) {
    case SENNIT_KIND_GROUP:
    case SENNIT_KIND_COLLECTIVE:
        return SENNIT_WAITS_MEMBERS;
    case SENNIT_KIND_STREAM_RECV:
        return SENNIT_WAITS_MESSAGE;
    case SENNIT_KIND_FLUSH:
        return SENNIT_WAITS_OPERATIONS;
    case SENNIT_KIND_CLOSE:
        return ep && ep->outgoing == 0 ? SENNIT_WAITS_PEER : SENNIT_WAITS_OPERATIONS;
    case SENNIT_KIND_STREAM_SEND:
        return ep->flow.accounts[SN_STREAM_BYTES].credit == 0 ? SENNIT_WAITS_CREDIT
                                                              : SENNIT_WAITS_ROOM;
    case SENNIT_KIND_TAG_SEND:
    case SENNIT_KIND_AM_SEND:
        return SENNIT_WAITS_ROOM;
    default:
        return ep && !ep->clear ? SENNIT_WAITS_ROOM : SENNIT_WAITS_PEER;
    }
}

bool sn_pending_of_request(const struct sn_request *request, sennit_pending *item)
{
    const struct sn_recv *recv = (const struct sn_recv *)request;
    bool listed = true;
    if (request->ending.kind == 0)
        return false;
    *item = (sennit_pending){
        .kind = request->ending.kind,
        .flags = request->ending.flags & SENNIT_OP_SECOND_SPACE ? SENNIT_PENDING_SECOND_SPACE : 0,
        .token = request->ending.token,
        .operation = request->item.id,
        .size = request->buffer.size};
    if (request->ops == &sn_recv_ops)
        listed = describe_receive(recv, item);
    else if (sn_send_label(request))
        listed = describe_send(request, item);
    else if (item->kind == SENNIT_KIND_CALL)
        describe_call(recv, item);
    else
        item->waits_for = what_it_waits_for(request);
    if (request->endpoint && !request->endpoint->link)
        item->waits_for = SENNIT_WAITS_CONNECTION;
    return listed;
}

/* ---- Arrivals ---- */

/* 0 for a message that waits for nothing: a spare, a loan, or one that has been received. */
static uint32_t what_arrival_waits_for(const struct sn_message *message)
{
    const struct sn_envelope *envelope = &message->envelope;
    if (!message->held && message->attachment)
        return message->prefetched && !sn_object_valid(&message->object) ? SENNIT_WAITS_PAYLOAD
                                                                         : SENNIT_WAITS_ANSWER;
    if (!envelope->endpoint || envelope->for_group || !(message->held || envelope->operation != 0))
        return 0;
    if (envelope->endpoint->messages.partial == message)
        return SENNIT_WAITS_PAYLOAD;
    if (envelope->kind == SENNIT_KIND_TAG_RECV || !message->held)
        return SENNIT_WAITS_RECEIVE;
    if (sn_message_is_unbound(message))
        return SENNIT_WAITS_BINDING;
    return sn_service_holds_back(message) ? SENNIT_WAITS_CALLER : SENNIT_WAITS_POLL;
}

static bool describe_arrival(const struct sn_message *message, uint32_t waits_for,
                             sennit_pending *item)
{
    const struct sn_envelope *envelope = &message->envelope;
    *item = (sennit_pending){
        .kind = envelope->kind,
        .waits_for = waits_for,
        .flags = SENNIT_PENDING_ARRIVAL |
                 (envelope->role == SN_ROLE_CALL ? SENNIT_PENDING_CALL : 0) |
                 (envelope->flags & SN_MESSAGE_SECOND_SPACE ? SENNIT_PENDING_SECOND_SPACE : 0),
        .tag = envelope->tag,
        .size = envelope->size};
    /* An answer that has not reached its call yet is listed as that call. */
    return item->waits_for != 0 && envelope->kind != SENNIT_KIND_CALL;
}

const struct sn_message *sn_fetched_ahead_by(const struct sn_request *request)
{
    const struct sn_recv *recv = (const struct sn_recv *)request;
    return request->ops == &sn_recv_ops && request->ending.kind == 0 ? recv->fetch.message : NULL;
}

/* ---- The list ---- */

struct listing {
    char *out;
    uint32_t stride, capacity;
    uint64_t count, now;
};

static void add(struct listing *listing, sennit_pending *item, const struct sn_endpoint *ep,
                uint32_t born)
{
    if (listing->count++ >= listing->capacity)
        return;
    item->age_ns = sn_stamp_age(born, listing->now);
    if (ep) {
        struct sn_text name = sn_text_on(item->peer_name, sizeof item->peer_name);
        sn_text_add(&name, "%s", ep->peer.name ? ep->peer.name : "");
        item->endpoint = (sennit_endpoint *)ep->object.handle;
    }
    memset(listing->out, 0, listing->stride);
    memcpy(listing->out, item, sn_min(listing->stride, sizeof *item));
    listing->out += listing->stride;
}

uint64_t sn_worker_list_pending(struct sn_worker *worker, void *out, uint32_t stride,
                                uint32_t capacity)
{
    struct listing listing = {out, stride, capacity, 0, sn_now()};
    sennit_pending item;
    for (uint32_t index = 0; index < worker->requests.count; index++) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, index);
        const struct sn_message *ahead = request ? sn_fetched_ahead_by(request) : NULL;
        /* A call is listed below, by its duty to answer. */
        if (ahead && !ahead->attachment && describe_arrival(ahead, SENNIT_WAITS_PAYLOAD, &item))
            add(&listing, &item, request->endpoint, ahead->born);
        else if (request && sn_pending_of_request(request, &item))
            add(&listing, &item, request->endpoint, request->born);
    }
    SN_LIST_EACH (node, &worker->messages.all) {
        const struct sn_message *message = SN_CONTAINER(node, struct sn_message, member);
        if (describe_arrival(message, what_arrival_waits_for(message), &item))
            add(&listing, &item, message->envelope.endpoint, message->born);
    }
    SN_LIST_EACH (node, &worker->endpoints.all) {
        const struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        item = (sennit_pending){.kind = SENNIT_KIND_STREAM_RECV,
                                .waits_for = SENNIT_WAITS_RECEIVE,
                                .flags = SENNIT_PENDING_ARRIVAL,
                                .size = ep->flow.accounts[SN_STREAM_BYTES].held};
        if (item.size > 0)
            add(&listing, &item, ep, sn_stream_oldest(ep));
    }
    return listing.count;
}
