#include "trigger.h"

#include "tally.h"

#include <rdma/fi_trigger.h>

/* Thresholds mostly rise, so the end of the list is tried first. */
static void insert(struct snf_counter *counter, struct snf_held *held)
{
    struct snf_held *last = counter->last_triggered;
    struct snf_held **at =
        last && last->threshold <= held->threshold ? &last->next : &counter->triggered;
    while (*at && (*at)->threshold <= held->threshold)
        at = &(*at)->next;
    held->next = *at;
    *at = held;
    if (!held->next)
        counter->last_triggered = held;
}

int snf_trigger_add(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    const struct fi_triggered_context *context = transfer->context;
    struct snf_domain *domain = endpoint->domain;
    struct snf_held *held;
    if (!(endpoint->caps & FI_TRIGGER))
        return -FI_EBADFLAGS;
    if (context && context->event_type != FI_TRIGGER_THRESHOLD)
        return -FI_ENOSYS;
    struct snf_counter *counter = context ? (void *)context->trigger.threshold.cntr : NULL;
    if (!counter || counter->waitable.fid.counter.fid.fclass != FI_CLASS_CNTR)
        return -FI_EINVAL;
    if (counter->waitable.domain != domain)
        return -FI_EDOMAIN;
    int result = snf_held_create(endpoint, transfer, &held);
    if (result < 0)
        return result;
    if (!counter->triggered) {
        counter->waitable.users++;
        counter->next_triggering = domain->triggering;
        domain->triggering = counter;
    }
    held->threshold = context->trigger.threshold.threshold;
    insert(counter, held);
    return 0;
}

/* Drops the counters that nothing waits for any more. */
static void sweep(struct snf_domain *domain)
{
    for (struct snf_counter **at = &domain->triggering, *counter; (counter = *at);) {
        if (counter->triggered) {
            at = &counter->next_triggering;
        } else {
            *at = counter->next_triggering;
            counter->last_triggered = NULL;
            counter->waitable.users--;
        }
    }
}

static bool fire(struct snf_counter *counter)
{
    const uint64_t value = counter->triggered ? snf_tally(counter).successes : 0;
    bool fired = false;
    for (struct snf_held *held; (held = counter->triggered) && held->threshold <= value;) {
        struct snf_worker *worker = held->endpoint->worker;
        counter->triggered = held->next;
        snf_held_post(held);
        snf_keep_armed(worker);
        fired = true;
    }
    snf_waitable_keep_armed(&counter->waitable);
    return fired;
}

/* What fires may end at once, and so fire more. */
void snf_triggers_fire(struct snf_domain *domain)
{
    for (bool fired = true; fired;) {
        fired = false;
        for (struct snf_counter *each = domain->triggering; each; each = each->next_triggering)
            fired |= fire(each);
    }
    sweep(domain);
}

bool snf_triggers_withdraw(const struct snf_endpoint *endpoint, const void *context)
{
    bool found = false;
    for (struct snf_counter *each = endpoint->domain->triggering; each && !found;
         each = each->next_triggering) {
        found = snf_held_withdraw(&each->triggered, endpoint, context);
        each->last_triggered = NULL;
    }
    sweep(endpoint->domain);
    return found;
}
