/* Where active messages and notifications go, by id, and where they wait until it is bound. */
#include "protocol/message/internal.h"

#include <stdlib.h>

static struct sn_binding **page_for(struct sn_worker *worker, uint32_t kind, uint16_t id)
{
    return &worker->messages.bindings[kind == SENNIT_KIND_NOTIFICATION][id / SN_BINDINGS_PER_PAGE];
}

static bool is_for(const struct sn_message *message, uint32_t kind, uint16_t id)
{
    return message->envelope.kind == kind && message->envelope.tag == id;
}

static bool is_held_while_unbound(const struct sn_worker *worker, uint32_t kind)
{
    return kind == SENNIT_KIND_AM ||
           (kind == SENNIT_KIND_NOTIFICATION && worker->messages.holds_notifications);
}

void sn_binding_redeliver(struct sn_message *message)
{
    struct sn_endpoint *source = message->envelope.endpoint;
    sn_list_remove(&message->waiting.arrival);
    source->pins++;
    if (sn_binding_deliver(message) < 0)
        sn_endpoint_fault(source, sn_fail_memory());
    sn_endpoint_unpin(source);
}

/* The arrivals in this list go the new way now, ahead of any later one. */
static void reroute(struct sn_worker *worker, struct sn_list *waiting, uint32_t kind, uint16_t id)
{
    bool are_counted = waiting == &worker->messages.unbound && kind == SENNIT_KIND_NOTIFICATION;
    SN_LIST_EACH (node, waiting) {
        if (!is_for(sn_message_at(node), kind, id))
            continue;
        worker->flow.unbound_notifications -= are_counted;
        sn_binding_redeliver(sn_message_at(node));
    }
}

/* Makes room for the binding itself and for the arrivals that wait for it, so that none is lost. */
static bool reserve(struct sn_worker *worker, uint32_t kind, uint16_t id,
                    const struct sn_ending *ending)
{
    uint64_t places = 1;
    SN_LIST_EACH (node, &worker->messages.unbound)
        places += is_for(sn_message_at(node), kind, id);
    while (ending->queue && ending->queue->spare < places) {
        if (!sn_queue_grow(ending->queue))
            return false;
    }
    return sn_ending_reserve(ending);
}

int32_t sn_binding_set(struct sn_worker *worker, uint32_t kind, uint16_t id,
                       const struct sn_binding *binding)
{
    struct sn_binding **page = page_for(worker, kind, id);
    if (!*page && !binding)
        return SENNIT_OK;
    if (!*page && !(*page = calloc(SN_BINDINGS_PER_PAGE, sizeof **page)))
        return sn_fail_memory();
    if (binding && !reserve(worker, kind, id, &binding->ending))
        return sn_fail_memory();
    worker->messages.has_callbacks |= binding && binding->callback;
    struct sn_binding *place = &(*page)[id % SN_BINDINGS_PER_PAGE];
    sn_ending_unreserve(&place->ending);
    *place = binding ? *binding : (struct sn_binding){0};
    if (!place->callback)
        reroute(worker, &worker->messages.callbacks, kind, id);
    if (binding)
        reroute(worker, &worker->messages.unbound, kind, id);
    return SENNIT_OK;
}

static void unbind_from(struct sn_worker *worker, uint32_t kind, const struct sn_queue *queue)
{
    for (uint32_t first = 0; first <= UINT16_MAX; first += SN_BINDINGS_PER_PAGE) {
        struct sn_binding *page = *page_for(worker, kind, (uint16_t)first);
        for (uint32_t i = 0; page && i < SN_BINDINGS_PER_PAGE; i++) {
            if (page[i].ending.queue == queue)
                sn_binding_set(worker, kind, (uint16_t)(first + i), NULL);
        }
    }
}

void sn_bindings_leave_queue(struct sn_worker *worker, struct sn_queue *queue)
{
    struct sn_list later;
    unbind_from(worker, SENNIT_KIND_AM, queue);
    if (worker->messages.holds_notifications)
        unbind_from(worker, SENNIT_KIND_NOTIFICATION, queue);
    /* What is in the queue arrived before anything that is held for the same id. */
    sn_list_take_all(&later, &worker->messages.unbound);
    for (uint64_t i = 0; i < queue->count; i++) {
        struct sn_entry *entry = sn_queue_at(queue, i);
        if (!entry->on_take || !is_held_while_unbound(worker, entry->completion.kind))
            continue;
        struct sn_message *message = SN_CONTAINER(entry->on_take, struct sn_message, on_take);
        entry->on_take = NULL;
        queue->hooks--;
        sn_binding_redeliver(message);
    }
    while (!sn_list_empty(&later))
        sn_list_append(&worker->messages.unbound, sn_list_pop(&later));
}

void sn_bindings_free(struct sn_worker *worker)
{
    for (size_t kind = 0; kind < SN_BINDING_KINDS; kind++) {
        for (size_t page = 0; page < SN_BINDING_PAGES; page++)
            free(worker->messages.bindings[kind][page]);
    }
}

/* Its kind is 0 if the message must wait for one. */
static struct sn_binding binding_for(const struct sn_message *message)
{
    const struct sn_envelope *envelope = &message->envelope;
    const struct sn_binding *page =
        *page_for(message->worker, envelope->kind, (uint16_t)envelope->tag);
    struct sn_binding binding =
        page ? page[envelope->tag % SN_BINDINGS_PER_PAGE] : (struct sn_binding){0};
    if (binding.ending.kind == 0 && !is_held_while_unbound(message->worker, envelope->kind))
        binding.ending = (struct sn_ending){.queue = message->worker->queues.own,
                                            .kind = SENNIT_KIND_NOTIFICATION};
    return binding;
}

bool sn_message_is_unbound(const struct sn_message *message)
{
    return binding_for(message).ending.kind == 0;
}

static void drop(struct sn_message *message, int32_t status)
{
    const struct sn_envelope *envelope = &message->envelope;
    envelope->endpoint->stats[SN_STAT_DROPPED]++;
    sn_log(message->worker->host.log, SENNIT_LOG_DEBUG,
           "Dropped an active message with id %" PRIu64 ": %s", envelope->tag,
           sn_status_sentence(status));
    sn_message_answer(message, status);
    sn_message_free(message);
}

static void enqueue(struct sn_message *message, const struct sn_ending *ending)
{
    sn_message_describe(message,
                        sn_ending_report(message->worker, ending, SENNIT_OK, &message->on_take));
    if (!ending->queue)
        sn_message_free(message);
}

static void hold_unbound(struct sn_message *message)
{
    struct sn_worker *worker = message->worker;
    sn_list_append(&worker->messages.unbound, &message->waiting.arrival);
    if (message->envelope.kind == SENNIT_KIND_NOTIFICATION &&
        worker->flow.unbound_notifications++ == worker->flow.budgets[SN_ENVELOPES].limit)
        sn_log(worker->host.log, SENNIT_LOG_WARNING,
               "More than envelope_limit notifications wait for a binding, the latest with id "
               "%" PRIu64 ", and their senders will now have to wait: bind or discard that id.",
               message->envelope.tag);
}

int32_t sn_binding_deliver(struct sn_message *message)
{
    struct sn_binding binding = binding_for(message);
    bool closed_here = message->envelope.endpoint->close.sent;
    bool unwanted = (binding.ending.flags & SENNIT_OP_DISCARD) || message->envelope.retracted;
    if (unwanted || (closed_here && !message->data) || sn_message_is_void(message)) {
        drop(message, unwanted ? SENNIT_ERR_DECLINED : SENNIT_ERR_CLOSED);
        return SENNIT_OK;
    }
    /* Before the sender is told that it was delivered. */
    if (!binding.callback && !sn_ending_reserve(&binding.ending)) {
        drop(message, SENNIT_ERR_NO_MEMORY);
        return sn_fail_memory();
    }
    if (message->data && (message->envelope.flags & SN_MESSAGE_DELIVERED))
        sn_message_answer(message, SENNIT_OK);
    if (closed_here)
        sn_message_answer(message, SENNIT_ERR_CLOSED);
    sn_message_set_held(message, true);
    if (binding.ending.kind == 0)
        hold_unbound(message);
    else if (!binding.callback)
        enqueue(message, &binding.ending);
    else
        sn_list_append(&message->worker->messages.callbacks, &message->waiting.arrival);
    return SENNIT_OK;
}

int32_t sn_binding_notify(struct sn_endpoint *ep, uint64_t notice, uint64_t immediate)
{
    struct sn_envelope envelope = {.endpoint = ep,
                                   .tag = (uint16_t)notice,
                                   .notified_size = notice >> SN_NOTICE_ID_BITS,
                                   .immediate = immediate,
                                   .flags = SN_MESSAGE_IMMEDIATE,
                                   .kind = SENNIT_KIND_NOTIFICATION};
    struct sn_message *message = sn_message_create(ep->worker, &envelope, NULL, 0, NULL);
    int32_t status = message ? sn_binding_deliver(message) : sn_fail_memory();
    sn_credit_keep_up(ep, SN_ENVELOPES);
    return status;
}

bool sn_binding_next_callback(struct sn_worker *worker, struct sn_binding *binding,
                              sennit_completion *arrival)
{
    if (sn_list_empty(&worker->messages.callbacks))
        return false;
    struct sn_message *message =
        SN_CONTAINER(sn_list_pop(&worker->messages.callbacks), struct sn_message, waiting.arrival);
    *binding = binding_for(message);
    if (binding->ending.counter)
        sn_counter_add(binding->ending.counter, 1, 0);
    *arrival = (sennit_completion){.token = binding->ending.token, .kind = binding->ending.kind};
    sn_message_describe(message, arrival);
    sn_message_hand_over(message, arrival, true);
    return true;
}
