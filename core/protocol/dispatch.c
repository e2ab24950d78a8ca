#include "protocol/dispatch.h"

#include "endpoint/lanes.h"
#include "protocol/close/close.h"
#include "protocol/gpu/gpu.h"
#include "protocol/message/message.h"
#include "protocol/rma/rma.h"

#include <stdlib.h>

/* ---- Ordinary frames ---- */

/* An ack for an operation that has already ended is harmless: a check may end before its ack. */
static int32_t take_ack(struct sn_endpoint *ep, uint32_t id, const struct sn_control *ack)
{
    int32_t status = (int32_t)ack->words[1];
    if (!sn_status_name(status))
        return sn_violation("an ack with an unknown status");
    ep->headway++;
    if (ack->words[0] == 0)
        sn_order_take_refusal(ep, status);
    struct sn_request *request = sn_request_find(ep, ack->words[0], NULL);
    if (!request && id == SN_ACK_OF_GET)
        sn_access_take_late_ack(ep);
    if (!request)
        return SENNIT_OK;
    if (!request->ops->acked)
        return sn_violation("an ack that nothing waited for");
    return request->ops->acked(request, status, ack->words[2]);
}

static int32_t take_grant(struct sn_endpoint *ep, uint64_t header, const struct sn_control *grant)
{
    int32_t status = sn_credit_take_frame(ep, header, grant);
    sn_service_note_credit(ep);
    return status;
}

static int32_t take_control(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_control control;
    if (sn_header_length(header) != sizeof control)
        return sn_violation("a frame of an unknown type or the wrong length");
    memcpy(&control, bytes, sizeof control);
    switch (sn_header_type(header)) {
    case SN_FRAME_ACK:
        return take_ack(ep, sn_header_id(header), &control);
    case SN_FRAME_CTS:
        return sn_send_take_cts(ep, sn_header_id(header), &control);
    case SN_FRAME_GRANT:
        return take_grant(ep, header, &control);
    case SN_FRAME_ASK:
    case SN_FRAME_RECLAIM:
    case SN_FRAME_RETURN:
        return sn_credit_take_frame(ep, header, &control);
    case SN_FRAME_CLOSE:
    case SN_FRAME_CLOSE_ACK:
        return sn_close_take_frame(ep, sn_header_type(header), &control);
    case SN_FRAME_NOTIFY:
        return sn_target_take_notify(ep, sn_notice(sn_header_id(header), control.words[1]),
                                     control.words[0]);
    case SN_FRAME_LANDED:
        sn_serve_count(ep->worker, &(struct sn_ticket){control.words[0], control.words[1]},
                       SN_SERVED_WRITE);
        return SENNIT_OK;
    case SN_FRAME_RETRACT:
        sn_tag_take_retraction(ep, control.words[0]);
        return SENNIT_OK;
    case SN_FRAME_CANCEL_CALL:
        sn_service_take_cancel(ep, control.words[0]);
        return SENNIT_OK;
    case SN_FRAME_PING:
        sn_control_ack(ep, control.words[0], SENNIT_OK, 0);
        return SENNIT_OK;
    case SN_FRAME_MAP:
        sn_target_take_map(ep, sn_header_id(header), &control);
        return SENNIT_OK;
    case SN_FRAME_ASK_PATHS:
    case SN_FRAME_ROUTE:
    case SN_FRAME_INVITE_PATHS:
        return sn_paths_take_search_frame(ep, header, &control);
    case SN_FRAME_RECEIPT:
        return sn_stripe_take_receipt(ep, control.words[0]);
    case SN_FRAME_PATH_LOST:
        return sn_paths_take_loss(ep, sn_header_id(header), &control);
    case SN_FRAME_ASK_KEY:
        return sn_stripe_tell_key(ep, &control, sn_send_registration(ep, control.words[0]));
    case SN_FRAME_KEY:
        return sn_stripe_take_key(ep, &control);
    case SN_FRAME_NO_MAP:
        sn_mapping_take_answer(ep, control.words[0], -1, sn_header_id(header) != SN_NO_MAP_FOR_NOW);
        return SENNIT_OK;
    case SN_FRAME_WINDOW:
        return sn_window_take_news(ep, sn_header_id(header), control.words[0]);
    case SN_FRAME_FLUSH_WORD:
        sn_order_take_flush_word(ep, control.words[0]);
        return SENNIT_OK;
    case SN_FRAME_IPC_STEP:
        return sn_ipc_take_step(ep, sn_header_id(header));
    case SN_FRAME_GROUP_NEWS:
        if (ep->worker->groups)
            ep->worker->groups->heard(ep, control.words);
        return SENNIT_OK;
    default:
        return sn_violation("a frame of an unknown type");
    }
}

static int32_t dispatch(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_endpoint *ep = link->owner;
    switch (sn_header_type(header)) {
    case SN_FRAME_STREAM:
        return sn_stream_take_frame(ep, header, bytes);
    case SN_FRAME_GET:
        return sn_target_take_get(ep, header, bytes);
    case SN_FRAME_ATOMIC:
        return sn_target_take_atomic(ep, header, bytes);
    case SN_FRAME_ARRAY:
        return sn_target_take_array(ep, header, bytes);
    case SN_FRAME_RESULTS:
        return sn_array_take_results(ep, header, bytes);
    case SN_FRAME_IPC_BULK:
        return sn_ipc_take_frame(ep, header, bytes);
    default:
        return take_control(link, header, bytes);
    }
}

static bool survives(struct sn_link *link, int32_t status)
{
    if (status < 0)
        sn_refuse_frame(link, status);
    return status >= 0;
}

SN_APART static void take_other(struct sn_link *link, uint64_t header, const char *bytes)
{
    survives(link, dispatch(link, header, bytes));
}

/* Messages are picked out first, and by jumps that need no stack frame. */
static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    uint16_t type_and_flags = (uint16_t)(header >> 32);
    uint8_t type = sn_header_type(header);
    if (SN_FAST_PATHS && SN_LIKELY(type_and_flags == SN_FRAME_TAG))
        sn_fast_take_tag(link, header, bytes);
    else if (SN_FAST_PATHS && type_and_flags == SN_FRAME_AM)
        sn_fast_take_am(link, header, bytes);
    else if (SN_FAST_PATHS && type == SN_FRAME_TAG &&
             !(sn_header_flags(header) & ~(SN_MESSAGE_IMMEDIATE | SN_MESSAGE_SECOND_SPACE)))
        sn_fast_search_tag(link, header, bytes);
    else if (type == SN_FRAME_TAG || type == SN_FRAME_AM || type == SN_FRAME_GROUP ||
             (type >= SN_FRAME_CALL && type <= SN_FRAME_FAILURE))
        sn_arrival_take(link, header, bytes);
    else
        take_other(link, header, bytes);
}

/* ---- Bulk frames: their handler says where the body goes, and then hears that it is there. ----
 */

static int32_t find_place(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    switch (sn_header_type(bulk->header)) {
    case SN_FRAME_FRAGMENT:
        return sn_arrival_place_fragment(ep, bulk);
    case SN_FRAME_DATA:
        return sn_recv_place(ep, bulk);
    case SN_FRAME_GET_DATA:
        return sn_access_place(ep, bulk);
    case SN_FRAME_PUT:
        return sn_target_place_put(ep, bulk);
    default:
        return sn_violation("a bulk frame of an unknown type");
    }
}

static bool place(struct sn_link *link, struct sn_bulk *bulk)
{
    bulk->stager = NULL;
    bulk->buffer = NULL;
    if (!survives(link, find_place(link->owner, bulk)))
        return false;
    if (SN_UNLIKELY(bulk->stager))
        sn_staging_divert(link->owner, bulk);
    return true;
}

static int32_t count_placed(struct sn_endpoint *ep, const struct sn_bulk *bulk, uint32_t size)
{
    switch (sn_header_type(bulk->header)) {
    case SN_FRAME_FRAGMENT:
        return sn_arrival_fragment_placed(ep, size);
    case SN_FRAME_DATA:
        return sn_recv_placed(bulk, size);
    case SN_FRAME_GET_DATA:
        sn_access_placed(bulk, size);
        return SENNIT_OK;
    default:
        return sn_target_put_placed(ep, bulk, size);
    }
}

static void placed(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size)
{
    struct sn_endpoint *ep = link->owner;
    int32_t status = SENNIT_OK;
    if (SN_UNLIKELY(bulk->stager))
        status = sn_staging_forward(ep, bulk, size);
    else if (SN_UNLIKELY(bulk->buffer))
        sn_buffer_write(bulk->buffer, bulk->offset, bulk->pieces[0].iov_base, size);
    ep->headway++;
    ep->bulk_arrivals++;
    if (survives(link, count_placed(ep, bulk, status < 0 ? 0 : size)))
        survives(link, status);
}

/* ---- The other events of a link ---- */

static void sent(struct sn_link *link)
{
    struct sn_endpoint *ep = link->owner;
    if (link == ep->link)
        sn_endpoint_handed_over(ep);
}

static void room(struct sn_link *link)
{
    sn_endpoint_has_room(((struct sn_endpoint *)link->owner));
}

static void finished(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_request *request = sn_request_find(ep, cookie, NULL);
    ep->headway++;
    request->ops->finished(request, status, value);
}

static void shared(struct sn_link *link, uint64_t cookie, int fd)
{
    if (cookie == SN_IPC_COOKIE)
        sn_ipc_take_ring(link->owner, fd);
    else if (sn_is_window_cookie(cookie))
        sn_window_take_share(link->owner, cookie, fd);
    else
        sn_mapping_take_answer(link->owner, cookie, fd, false);
}

void sn_dispatch_from(struct sn_endpoint *ep, struct sn_link *link)
{
    static const struct sn_link_events events = {.received = received,
                                                 .place = place,
                                                 .placed = placed,
                                                 .sent = sent,
                                                 .room = room,
                                                 .finished = finished,
                                                 .shared = shared,
                                                 .failed = sn_endpoint_lose_link};
    link->events = &events;
    link->owner = ep;
}
