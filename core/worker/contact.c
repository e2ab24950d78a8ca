#include "worker/contact.h"

#include "protocol/close.h"
#include "protocol/protocol.h"
#include "worker/branch.h"
#include "worker/dial.h"

#include <stdlib.h>

static struct sn_gate *gate_of(const struct sn_contact *contact)
{
    return contact->peer.endpoint.engine->gate;
}

static const char *name_of(const struct sn_contact *contact)
{
    return contact->peer.name ? contact->peer.name : "the peer";
}

/* ---- References ---- */

static void disown(struct sn_contact *contact)
{
    struct sn_gate *gate = gate_of(contact);
    sn_latch_lock(&gate->mailbox);
    if (contact->worker_owned && contact->references == 0)
        sn_gate_post_release(gate, &contact->peer.endpoint.object, false);
    contact->worker_owned = false;
    sn_latch_unlock(&gate->mailbox);
}

/* The handle lasts until the next progress, so that whoever polled the event can still use it. */
static void event_taken(struct sn_parcel *parcel, sennit_completion *completion, bool seen)
{
    struct sn_contact *contact = SN_CONTAINER(parcel, struct sn_contact, event);
    (void)completion;
    (void)seen;
    sn_list_append(&sn_contact_worker(contact)->ended, &contact->ended);
}

void sn_contact_retire(struct sn_contact *contact)
{
    disown(contact);
    sn_endpoint_unpin(&contact->peer.endpoint);
}

bool sn_contact_claim(struct sn_contact *contact, bool for_worker)
{
    struct sn_gate *gate = gate_of(contact);
    sn_latch_lock(&gate->mailbox);
    bool valid = sn_object_valid(&contact->peer.endpoint.object);
    if (valid && for_worker)
        contact->worker_owned = true;
    else if (valid)
        contact->references++;
    sn_latch_unlock(&gate->mailbox);
    return valid;
}

void sn_contact_released(struct sn_contact *contact)
{
    struct sn_peer *peer = &contact->peer;
    bool pointless = !peer->endpoint.link && peer->endpoint.outgoing == 0;
    if (!peer->endpoint.ended && !peer->closed_here &&
        (pointless || sn_close_post(peer, 0, NULL) < 0))
        sn_contact_abort(contact);
    sn_endpoint_unpin(&peer->endpoint);
}

/* ---- Making and finding ---- */

struct sn_contact *sn_contact_create(struct sn_worker *worker,
                                     const struct sn_contact_options *options)
{
    struct sn_engine *engine = sn_worker_engine(worker);
    struct sn_queue *queue = options && options->queue ? options->queue : engine->queue;
    if (!sn_queue_reserve(queue))
        return NULL;
    struct sn_contact *contact = calloc(1, sizeof *contact);
    if (!contact || !sn_object_prepare(&contact->peer.endpoint.object, engine->gate)) {
        sn_queue_unreserve(queue);
        free(contact);
        return NULL;
    }
    sn_peer_init(&contact->peer, &worker->protocol);
    /* One pin is the handle's, and one the connection's. */
    contact->peer.endpoint.pins = 2;
    contact->event.taken = event_taken;
    contact->peer.endpoint.value = options ? options->value : 0;
    contact->incarnation = ++worker->incarnations;
    contact->references = options ? 1 : 0;
    contact->worker_owned = !options;
    contact->event_queue = queue;
    sn_list_append(&worker->contacts, &contact->member);
    sn_object_publish(&contact->peer.endpoint.object, engine->gate, SN_HANDLE_ENDPOINT);
    return contact;
}

int32_t sn_contact_update(struct sn_contact *contact, const struct sn_contact_options *options)
{
    if (options->queue) {
        if (!sn_queue_reserve(options->queue))
            return sn_fail_memory();
        sn_queue_unreserve(contact->event_queue);
        contact->event_queue = options->queue;
    }
    if (options->value != 0)
        sn_endpoint_set_value(&contact->peer.endpoint, options->value);
    return SENNIT_OK;
}

void sn_contact_unlist(struct sn_contact *contact)
{
    if (contact->listed)
        sn_multimap_remove(&sn_contact_worker(contact)->by_address, &contact->by_address);
    contact->listed = false;
}

struct sn_contact *sn_contact_find(struct sn_worker *worker, uint64_t identity, uint64_t proof)
{
    struct sn_map_node *node = sn_multimap_find(&worker->by_address, identity, proof);
    return node ? SN_CONTAINER(node, struct sn_contact, by_address) : NULL;
}

void sn_contact_list(struct sn_contact *contact, uint64_t identity, uint64_t proof)
{
    struct sn_worker *worker = sn_contact_worker(contact);
    struct sn_contact *earlier = sn_contact_find(worker, identity, proof);
    if (earlier)
        sn_contact_unlist(earlier);
    sn_multimap_insert(&worker->by_address, &contact->by_address, identity, proof);
    contact->identity = identity;
    contact->listed = true;
}

/* Without memory for them, the texts and the private data are only missing. */
void sn_contact_open(struct sn_contact *contact, struct sn_link *link,
                     const struct sn_handshake *theirs, const char *notes)
{
    contact->identity = theirs->head.identity;
    contact->peer_incarnation = theirs->head.incarnation;
    contact->transport = link->port->transport;
    contact->dialled = theirs->type == SN_WELCOME;
    contact->notes = notes[0] ? strdup(notes) : NULL;
    free(contact->peer.name);
    contact->peer.name = strdup(theirs->name);
    sn_peer_open(&contact->peer, link, theirs->head.max_eager);
    sn_log(link->port->host->log, SENNIT_LOG_INFO, "Connected to %s on %s.", name_of(contact),
           contact->transport->name);
}

void sn_contact_keep_private_data(struct sn_contact *contact, const struct sn_handshake *theirs)
{
    if (theirs->head.data_size == 0 || !(contact->private_data = malloc(theirs->head.data_size)))
        return;
    memcpy(contact->private_data, theirs->data, theirs->head.data_size);
    contact->private_size = theirs->head.data_size;
}

/* ---- Ending ---- */

void sn_contact_abort(struct sn_contact *contact)
{
    if (contact->peer.endpoint.ended)
        return;
    contact->peer.closed_here = true;
    sn_peer_end(&contact->peer,
                SN_FAIL(SENNIT_ERR_ABORTED, "The endpoint was aborted. The outcome of operations "
                                            "that were under way is unknown."));
}

/* The connection's pin passes to the event, if there is one, and then to the `ended` list. */
void sn_contact_peer_ended(struct sn_peer *peer)
{
    struct sn_contact *contact = sn_contact_of(peer);
    struct sn_endpoint *endpoint = &peer->endpoint;
    struct sn_queue *queue = contact->event_queue;
    bool expected = endpoint->status == SENNIT_ERR_CLOSED || endpoint->status == SENNIT_ERR_ABORTED;
    sn_log(endpoint->engine->host.log, expected ? SENNIT_LOG_INFO : SENNIT_LOG_WARNING, "%s",
           sn_engine_explain(endpoint->engine, endpoint->status, endpoint->detail));
    sn_contact_unlist(contact);
    sn_dial_stop(contact);
    sn_branch_end(contact);
    if (contact->loop)
        contact->loop->ops->close(contact->loop);
    contact->loop = NULL;
    contact->event_queue = NULL;
    if (peer->closed_here) {
        sn_queue_unreserve(queue);
        sn_list_append(&sn_contact_worker(contact)->ended, &contact->ended);
        return;
    }
    sennit_completion *event =
        sn_queue_push(queue, 0, endpoint->status, SENNIT_KIND_ENDPOINT_DOWN, &contact->event);
    sn_endpoint_sign(endpoint, event)->detail = endpoint->detail;
}

void sn_contact_free(struct sn_endpoint *endpoint)
{
    struct sn_contact *contact = sn_contact_of(sn_peer_of(endpoint));
    for (enum sn_stat stat = 0; stat < SN_STAT_COUNT; stat++)
        sn_contact_worker(contact)->past_stats[stat] += endpoint->stats[stat];
    sn_peer_free_state(&contact->peer);
    sn_list_remove(&contact->member);
    sn_object_finish(&endpoint->object, gate_of(contact));
    free(contact->notes);
    free(contact->private_data);
    free(contact);
}

/* ---- Telling ---- */

static enum sennit_endpoint_state state_of(const struct sn_endpoint *endpoint)
{
    if (endpoint->closing)
        return endpoint->ended ? SENNIT_STATE_ENDED : SENNIT_STATE_CLOSING;
    return endpoint->link ? SENNIT_STATE_OPEN : SENNIT_STATE_CONNECTING;
}

void sn_contact_query(const struct sn_contact *contact, sennit_endpoint_info *info)
{
    const struct sn_endpoint *endpoint = &contact->peer.endpoint;
    *info = (sennit_endpoint_info){.state = state_of(endpoint),
                                   .status = endpoint->ended ? endpoint->status : SENNIT_OK,
                                   .detail = endpoint->detail,
                                   .value = endpoint->value,
                                   .peer_identity = contact->identity};
    struct sn_text text = sn_text_on(info->transport, sizeof info->transport);
    sn_text_add(&text, "%s", contact->transport ? contact->transport->name : "");
    text = sn_text_on(info->peer_name, sizeof info->peer_name);
    sn_text_add(&text, "%s", contact->peer.name ? contact->peer.name : "");
}

void sn_contact_describe(const struct sn_contact *contact, struct sn_text *text)
{
    static const char *const states[] = {"connecting", "open", "closing", "ended"};
    const struct sn_endpoint *endpoint = &contact->peer.endpoint;
    sn_text_add(text, "Endpoint to %s: %s", name_of(contact), states[state_of(endpoint)]);
    if (contact->transport)
        sn_text_add(text, ", on %s", contact->transport->name);
    sn_text_add(text, ".");
    sn_branch_describe(contact, text);
    if (contact->notes)
        sn_text_add(text, " Passed over %s.", contact->notes);
    if (endpoint->ended)
        sn_text_add(text, " %s",
                    sn_engine_explain(endpoint->engine, endpoint->status, endpoint->detail));
}

static void add_counts(sennit_stats *stats, const uint64_t counts[SN_STAT_COUNT])
{
    static_assert(offsetof(sennit_stats, dropped) ==
                      offsetof(sennit_stats, messages_sent) + SN_STAT_DROPPED * sizeof(uint64_t),
                  "enum sn_stat follows sennit_stats");
    char *field = (char *)stats + offsetof(sennit_stats, messages_sent);
    for (enum sn_stat stat = 0; stat < SN_STAT_COUNT; stat++, field += sizeof(uint64_t))
        sn_store64(field, sn_load64(field) + counts[stat]);
}

void sn_contact_stats(const struct sn_contact *contact, sennit_stats *stats)
{
    const struct sn_account *accounts = contact->peer.accounts;
    add_counts(stats, contact->peer.endpoint.stats);
    stats->endpoints += !contact->peer.endpoint.ended;
    stats->held_messages += accounts[SN_ENVELOPES].held;
    stats->held_bytes += accounts[SN_BYTES].held + accounts[SN_STREAM_BYTES].held;
}

void sn_worker_stats(struct sn_worker *worker, sennit_stats *stats)
{
    add_counts(stats, worker->past_stats);
    SN_LIST_EACH (node, &worker->contacts)
        sn_contact_stats(SN_CONTAINER(node, struct sn_contact, member), stats);
}
