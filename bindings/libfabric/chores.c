#include "chores.h"

#include "waitable.h"

#include <search.h>
#include <signal.h>
#include <stdlib.h>

/*
 * While the agent sleeps on a worker, every call on that worker must arm it again, and each message
 * wakes the agent. So after each waking it naps: briefly while there is work that somebody waits
 * for, and for longer when it only watches for the end of a connection.
 */
enum {
    SHORT_NAP = SNF_MILLISECOND / 20,
    LONG_NAP = 20 * SNF_MILLISECOND,
    /* With many workers a long nap grows, to keep the agent to this share of the lock. */
    NAP_PER_WORK = 20
};

struct snf_agent {
    struct snf_waitable waitable;
    pthread_t thread;
    pthread_cond_t alerted;
    bool stopping;
};

/* ---- Chores ---- */

void *snf_chore_create(struct snf_worker *worker, size_t size, snf_chore_ended *ended)
{
    struct snf_chore *chore = calloc(1, size);
    if (!chore || !tsearch(chore, &worker->own_operations, snf_compare_handles)) {
        free(chore);
        return NULL;
    }
    chore->ended = ended;
    return chore;
}

void snf_chore_free(struct snf_worker *worker, struct snf_chore *chore)
{
    tdelete(chore, &worker->own_operations, snf_compare_handles);
    free(chore);
}

void snf_chore_begin(struct snf_worker *worker)
{
    struct snf_domain *domain = worker->domain;
    worker->chores++;
    worker->urgent_chores++;
    if (domain->chores++ == 0 && (domain->agent || domain->mode != SENNIT_MODE_SINGLE))
        snf_agent_alert(domain);
}

void snf_chore_end(struct snf_worker *worker)
{
    worker->chores--;
    worker->urgent_chores--;
    worker->domain->chores--;
}

/* What an event leads to may post a transfer, which may ask for the events again. */
void snf_read_events(struct snf_worker *worker)
{
    sennit_completion event;
    if (worker->is_reading_events)
        return;
    worker->is_reading_events = true;
    while (sennit_queue_poll(worker->events, &event, sizeof event, 1) == 1) {
        struct snf_chore *chore = (struct snf_chore *)event.token;
        if (chore)
            chore->ended(worker, chore, &event);
        else if (worker->ops)
            worker->ops->take_event(worker, &event);
    }
    worker->is_reading_events = false;
}

static const struct snf_endpoint *first_receiver(const struct snf_worker *worker)
{
    const struct snf_endpoint *each = worker->endpoints;
    while (each && !each->bindings[SNF_RX_QUEUE])
        each = each->next_of_worker;
    return each;
}

static void route(const struct snf_endpoint *usual, sennit_completion *entry)
{
    /* The value of a connected endpoint's link is that endpoint. */
    bool names_one =
        !usual->worker->av && entry->source_value != 0 && entry->source_value != SNF_CLOSED_LINK;
    const struct snf_endpoint *to = names_one ? (struct snf_endpoint *)entry->source_value : usual;
    const struct snf_binding *counter = to->bindings[SNF_RECV_COUNTER];
    if (counter && (entry->kind == SENNIT_KIND_TAG_RECV || entry->kind == SENNIT_KIND_MESSAGE_RECV))
        sennit_counter_add(counter->counter, entry->status >= 0, entry->status < 0);
    /* The buffer is the context's, so it must come back even if the endpoint is closed. */
    if (!usual->worker->av)
        entry->source = NULL, entry->source_value = 0;
    to = to->bindings[SNF_RX_QUEUE] ? to : usual;
    sennit_queue_add(to->bindings[SNF_RX_QUEUE]->queue, entry, sizeof *entry);
}

void snf_route_receives(struct snf_worker *worker)
{
    sennit_completion entries[SNF_BATCH];
    const struct snf_endpoint *usual = first_receiver(worker);
    for (int32_t count = SNF_BATCH; usual && count == SNF_BATCH;) {
        count = sennit_queue_poll(worker->shared, entries, sizeof *entries, SNF_BATCH);
        for (int32_t i = 0; i < count; i++)
            route(usual, &entries[i]);
    }
}

static void pass_on_transfers(const struct snf_endpoint *endpoint)
{
    sennit_completion entry;
    while (sennit_queue_poll(endpoint->own_transfers, &entry, sizeof entry, 1) == 1)
        sennit_queue_add(endpoint->bindings[SNF_TX_QUEUE]->queue, &entry, sizeof entry);
}

static void tend_worker(struct snf_worker *worker, bool read_events)
{
    if (read_events)
        snf_read_events(worker);
    if (worker->chores > 0 && worker->ops && worker->ops->check_time)
        worker->ops->check_time(worker);
    if (worker->shared)
        snf_route_receives(worker);
    for (const struct snf_endpoint *each = worker->av ? worker->endpoints : NULL; each;
         each = each->next_of_worker) {
        if (each->own_transfers)
            pass_on_transfers(each);
    }
}

void snf_tend_now(struct snf_worker *worker)
{
    tend_worker(worker, worker->chores > 0 || worker->polls % 1024 == 0);
    if (worker->domain->triggering)
        snf_triggers_fire(worker->domain);
}

/* ---- The agent ---- */

static bool is_urgent(const struct snf_domain *domain)
{
    return domain->chores > 0 || domain->triggering;
}

static void tend_domain(struct snf_domain *domain)
{
    for (struct snf_worker *each = domain->workers; each; each = each->next_of_domain) {
        tend_worker(each, true);
        snf_keep_armed(each);
    }
    snf_triggers_fire(domain);
}

static void nap(struct snf_domain *domain, uint64_t worked)
{
    const uint64_t length =
        is_urgent(domain) ? SHORT_NAP + worked : LONG_NAP + NAP_PER_WORK * worked;
    const struct timespec end = snf_timespec(snf_now() + length);
    pthread_cond_clockwait(&domain->agent->alerted, &domain->lock, CLOCK_MONOTONIC, &end);
}

static void *act(void *argument)
{
    struct snf_domain *domain = argument;
    struct snf_agent *agent = domain->agent;
    pthread_mutex_lock(&domain->lock);
    while (!agent->stopping) {
        if (!is_urgent(domain) && domain->connections == 0) {
            pthread_cond_wait(&agent->alerted, &domain->lock);
            continue;
        }
        const unsigned generation = agent->waitable.generation;
        uint64_t start = snf_now();
        tend_domain(domain);
        const uint64_t worked = snf_now() - start;
        /* A handshake has a time limit. */
        snf_waitable_sleep(&agent->waitable, generation,
                           domain->chores > 0 ? start + SNF_SECOND : INT64_MAX);
        if (agent->stopping)
            break;
        tend_domain(domain);
        nap(domain, worked);
    }
    pthread_mutex_unlock(&domain->lock);
    return NULL;
}

/* The thread takes none of the application's signals. */
static int start_thread(struct snf_domain *domain)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&domain->agent->thread, NULL, act, domain);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

static void free_agent(struct snf_domain *domain)
{
    snf_waitable_close(&domain->agent->waitable);
    free(domain->agent);
    domain->agent = NULL;
}

static int start_agent(struct snf_domain *domain)
{
    static const struct snf_waitable_ops ops = {0};
    struct snf_agent *agent = calloc(1, sizeof *agent);
    int result = agent ? snf_waitable_open(&agent->waitable, &ops, domain, FI_WAIT_FD) : -FI_ENOMEM;
    if (result < 0) {
        free(agent);
        return result;
    }
    agent->alerted = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    domain->agent = agent;
    result = snf_waitable_watch_domain(&agent->waitable);
    if (result == 0 && (result = start_thread(domain)) < 0)
        snf_waitable_unwatch_domain(&agent->waitable);
    if (result < 0)
        free_agent(domain);
    return result;
}

int snf_agent_alert(struct snf_domain *domain)
{
    int result = domain->agent ? 0 : start_agent(domain);
    if (result < 0) {
        FI_WARN(&snf_provider, FI_LOG_DOMAIN, "Cannot start a thread: %s.\n", fi_strerror(-result));
        return result;
    }
    pthread_cond_signal(&domain->agent->alerted);
    snf_waitable_wake(&domain->agent->waitable);
    return 0;
}

void snf_agent_stop(struct snf_domain *domain)
{
    if (!domain->agent)
        return;
    pthread_mutex_lock(&domain->lock);
    domain->agent->stopping = true;
    snf_agent_alert(domain);
    pthread_mutex_unlock(&domain->lock);
    pthread_join(domain->agent->thread, NULL);
    snf_waitable_unwatch_domain(&domain->agent->waitable);
    free_agent(domain);
}
