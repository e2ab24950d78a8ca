/* Makes an endpoint, gives it its link, keeps count of who refers to it, and frees it. */
#include "connect/internal.h"

#include "protocol/close/close.h"
#include "protocol/dispatch.h"
#include "protocol/rma/rma.h"

#include <stdlib.h>

/* ---- References ---- */

static void disown(struct sn_endpoint *ep)
{
    struct sn_gate *gate = ep->worker->gate;
    sn_latch_lock(&gate->mailbox);
    if (ep->worker_owned && ep->references == 0)
        sn_gate_post_release(gate, &ep->object, false);
    ep->worker_owned = false;
    sn_latch_unlock(&gate->mailbox);
}

void sn_endpoint_retire(struct sn_endpoint *ep)
{
    if (ep->pins == 0) {
        sn_endpoint_free(ep);
        return;
    }
    disown(ep);
    sn_endpoint_unpin(ep);
}

bool sn_endpoint_claim(struct sn_endpoint *ep, bool for_worker)
{
    struct sn_gate *gate = ep->worker->gate;
    sn_latch_lock(&gate->mailbox);
    bool valid = sn_object_valid(&ep->object);
    if (valid && for_worker)
        ep->worker_owned = true;
    else if (valid)
        ep->references++;
    sn_latch_unlock(&gate->mailbox);
    return valid;
}

void sn_endpoint_give_to_worker(struct sn_endpoint *ep)
{
    struct sn_gate *gate = ep->worker->gate;
    sn_latch_lock(&gate->mailbox);
    ep->worker_owned = true;
    ep->references--;
    sn_latch_unlock(&gate->mailbox);
}

void sn_endpoint_released(struct sn_endpoint *ep)
{
    bool pointless = !ep->link && ep->outgoing == 0;
    if (!ep->ended && !ep->close.here && (pointless || sn_close_post(ep, 0, NULL) < 0))
        sn_endpoint_abort(ep);
    sn_endpoint_unpin(ep);
}

/* ---- Making and freeing ---- */

static void init(struct sn_endpoint *ep, struct sn_worker *worker)
{
    ep->worker = worker;
    for (enum sn_lane lane = 0; lane < SN_LANE_COUNT; lane++)
        sn_list_init(&ep->lanes[lane]);
    sn_list_init(&ep->handing_over);
    sn_list_init(&ep->requests);
    sn_list_init(&ep->ready);
    sn_list_init(&ep->messages.awaited);
    sn_list_init(&ep->messages.transits);
    sn_list_init(&ep->messages.lines);
    ep->messages.max_eager = UINT64_MAX;
    sn_credit_init(ep);
}

struct sn_endpoint *sn_endpoint_create(struct sn_worker *worker,
                                       const struct sn_endpoint_options *options)
{
    struct sn_queue *queue = options && options->queue ? options->queue : worker->queues.own;
    if (!sn_queue_reserve(queue))
        return NULL;
    struct sn_endpoint *ep = calloc(1, sizeof *ep);
    if (!ep || !sn_object_prepare(&ep->object, worker->gate)) {
        sn_queue_unreserve(queue);
        free(ep);
        return NULL;
    }
    init(ep, worker);
    /* One pin is the handle's, and one the connection's. */
    ep->pins = 2;
    ep->value = options ? options->value : 0;
    ep->connect.incarnation = ++worker->connect.incarnations;
    ep->references = options ? 1 : 0;
    ep->worker_owned = !options;
    ep->event_queue = queue;
    sn_list_append(&worker->endpoints.all, &ep->member);
    sn_object_publish(&ep->object, worker->gate, SN_HANDLE_ENDPOINT);
    return ep;
}

int32_t sn_endpoint_update(struct sn_endpoint *ep, const struct sn_endpoint_options *options)
{
    if (options->queue) {
        if (!sn_queue_reserve(options->queue))
            return sn_fail_memory();
        sn_queue_unreserve(ep->event_queue);
        ep->event_queue = options->queue;
    }
    if (options->value != 0)
        sn_endpoint_set_value(ep, options->value);
    return SENNIT_OK;
}

void sn_endpoint_keep_private_data(struct sn_endpoint *ep, const struct sn_handshake *theirs)
{
    if (theirs->head.data_size == 0 || !(ep->connect.private_data = malloc(theirs->head.data_size)))
        return;
    memcpy(ep->connect.private_data, theirs->data, theirs->head.data_size);
    ep->connect.private_size = theirs->head.data_size;
}

void sn_endpoint_keep_address(struct sn_endpoint *ep, const char *address)
{
    free(ep->peer.address);
    ep->peer.address = address[0] ? strdup(address) : NULL;
}

void sn_endpoint_keep_address_of(struct sn_endpoint *ep, struct sn_link *link)
{
    char address[SN_HOST_TEXT_SIZE + 8] = "";
    struct sn_text text = sn_text_on(address, sizeof address);
    if (link->ops->name_peer)
        link->ops->name_peer(link, &text);
    sn_endpoint_keep_address(ep, address);
}

/* Without memory for them, the texts are only missing. */
void sn_endpoint_open(struct sn_endpoint *ep, struct sn_link *link,
                      const struct sn_handshake *theirs, const char *notes)
{
    ep->peer.identity = theirs->head.identity;
    ep->peer.incarnation = theirs->head.incarnation;
    ep->peer.features = theirs->head.features;
    ep->connect.transport = link->port->transport;
    ep->connect.dialled = theirs->type == SN_WELCOME;
    ep->connect.notes = notes[0] ? strdup(notes) : NULL;
    free(ep->peer.name);
    ep->peer.name = strdup(theirs->name);
    if (!ep->peer.address)
        sn_endpoint_keep_address_of(ep, link);
    link->has_wide_acks = theirs->head.features & SN_FEATURE_WIDE_ACKS;
    ep->link = link;
    sn_early_note_open(ep->worker, link, &theirs->head);
    sn_dispatch_from(ep, link);
    sn_messages_open(ep, theirs->head.max_eager);
    sn_endpoint_has_room(ep);
    sn_order_open(ep);
    sn_credit_open(ep);
    sn_log(link->port->host->log, SENNIT_LOG_INFO, "Connected to %s on %s.", sn_endpoint_name(ep),
           ep->connect.transport->name);
}

void sn_endpoint_free(struct sn_endpoint *ep)
{
    for (enum sn_stat stat = 0; stat < SN_STAT_COUNT; stat++)
        ep->worker->endpoints.past_stats[stat] += ep->stats[stat];
    sn_stream_free(ep);
    sn_rma_free(ep);
    free(ep->paths);
    free(ep->pulls);
    free(ep->peer.name);
    sn_list_remove(&ep->member);
    sn_object_finish(&ep->object, ep->worker->gate);
    free(ep->peer.verified_name);
    free(ep->peer.address);
    free(ep->connect.host);
    free(ep->connect.notes);
    free(ep->connect.private_data);
    free(ep);
}
