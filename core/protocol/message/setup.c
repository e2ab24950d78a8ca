/* Begins and ends what a worker and an endpoint keep for messages. */
#include "protocol/message/internal.h"

#include <unistd.h>

static uint64_t message_limit(const struct sn_worker *worker)
{
    uint64_t limit = sn_worker_setting(worker, SN_SETTING_MESSAGE_LIMIT);
    return limit != SN_SETTING_AUTO
               ? limit
               : (uint64_t)sysconf(_SC_PHYS_PAGES) / 2 * (uint64_t)sysconf(_SC_PAGESIZE);
}

void sn_messages_init(struct sn_worker *worker, const sennit_worker_options *options)
{
    struct sn_worker_messages *messages = &worker->messages;
    messages->alignment = (uint32_t)sn_max(options->alignment, 16);
    messages->max_eager = sn_worker_setting(worker, SN_SETTING_MAX_EAGER);
    messages->holds_notifications = options->flags & SENNIT_WORKER_HOLD_NOTIFICATIONS;
    sn_matcher_init(&messages->matcher, worker->host.seed);
    sn_list_init(&messages->all);
    sn_list_init(&messages->callbacks);
    sn_list_init(&messages->unbound);
    sn_list_init(&messages->transits);
    sn_list_init(&messages->unreviewed);
    sn_list_init(&messages->ahead);
    sn_list_init(&messages->lines);
    sn_list_init(&messages->lines_waiting);
    messages->limit = message_limit(worker);
    messages->review.expire = sn_yield_review;
    messages->given_up.timer.expire = sn_yield_fetch_given_up;
}

void sn_messages_free(struct sn_worker *worker)
{
    struct sn_matcher *matcher = &worker->messages.matcher;
    while (!sn_list_empty(&matcher->waiting))
        sn_matcher_remove(matcher, SN_CONTAINER(matcher->waiting.next, struct sn_waiting, arrival));
    sn_messages_free_spares(worker);
    SN_LIST_EACH (node, &worker->messages.all) {
        struct sn_message *message = SN_CONTAINER(node, struct sn_message, member);
        if (!sn_object_valid(&message->object)) {
            sn_message_free(message);
            continue;
        }
        if (message->attachment)
            message->attachment->drop(message->attachment);
        worker->gate->references++;
    }
    sn_messages_free_spares(worker);
    sn_matcher_free(matcher);
    sn_bindings_free(worker);
}

void sn_messages_open(struct sn_endpoint *ep, uint64_t max_eager)
{
    struct sn_endpoint_messages *messages = &ep->messages;
    messages->max_eager = sn_max(max_eager, SN_MINIMUM_BYTES);
    messages->max_short =
        sn_min(sn_endpoint_eager_limit(ep), ep->link->max_frame - sizeof(uint64_t));
    /* The short path always copies, which a link that can send in place need not. */
    if (ep->link->ops->send_in_place)
        messages->max_short = sn_min(messages->max_short, SN_WORTH_LENDING - 1);
}

void sn_messages_end(struct sn_endpoint *ep)
{
    assert(!ep->messages.partial_is_recv); /* That receive has ended with the endpoint. */
    if (ep->messages.partial) {
        ep->stats[SN_STAT_DROPPED]++;
        sn_message_free(ep->messages.partial);
        ep->messages.partial = NULL;
    }
    sn_messages_give_up_awaited(ep, SENNIT_ERR_CLOSED);
    sn_messages_free_blocks(ep->worker);
}
