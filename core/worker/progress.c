#include "worker/progress.h"

#include "protocol/binding.h"
#include "protocol/credit.h"
#include "protocol/key.h"
#include "worker/answer.h"
#include "worker/wait.h"

static void tear_down(struct sn_worker *worker, struct sn_object *object)
{
    switch (sn_handle_kind(object->handle)) {
    case SN_HANDLE_MESSAGE:
        sn_message_free((struct sn_message *)object);
        break;
    case SN_HANDLE_ENDPOINT:
        sn_contact_released((struct sn_contact *)object);
        break;
    case SN_HANDLE_LISTENER:
        sn_listener_free((struct sn_listener *)object);
        break;
    case SN_HANDLE_QUEUE:
        worker->sleepers.releases++;
        sn_bindings_leave_queue(&worker->protocol, (struct sn_queue *)object);
        sn_queue_release((struct sn_queue *)object);
        break;
    case SN_HANDLE_COUNTER:
        worker->sleepers.releases++;
        sn_counter_unreference((struct sn_counter *)object);
        break;
    default:
        sn_key_free((struct sn_key *)object);
    }
}

/* Objects are freed only here, where no event that uses them can be under way. */
static void clean(struct sn_worker *worker)
{
    struct sn_engine *engine = sn_worker_engine(worker);
    while (!sn_list_empty(&worker->ended))
        sn_contact_retire(SN_CONTAINER(sn_list_pop(&worker->ended), struct sn_contact, ended));
    if (atomic_load_explicit(&engine->gate->has_mail, memory_order_relaxed)) {
        for (struct sn_object *object = sn_gate_collect(engine->gate), *next; object;
             object = next) {
            next = object->next_released;
            tear_down(worker, object);
        }
    }
    if (engine->entries_to_discard != 0)
        sn_queues_sweep(engine);
    if (!sn_list_empty(&engine->host.closed_links))
        sn_host_free_closed_links(&engine->host);
}

static void flush_ports(struct sn_worker *worker)
{
    struct sn_host *host = sn_worker_host(worker);
    while (host->needs_flush) {
        host->needs_flush = false;
        for (struct sn_port *const *port = worker->polled; *port; port++) {
            if ((*port)->transport->flush)
                (*port)->transport->flush(*port);
        }
    }
}

static void send_what_waits(struct sn_worker *worker)
{
    if (worker->protocol.budget_freed)
        sn_credit_feed_starved(&worker->protocol);
    sn_endpoints_run(sn_worker_engine(worker));
    flush_ports(worker);
}

static void call_back(struct sn_worker *worker, const struct sn_binding *binding,
                      const sennit_completion *arrival)
{
    uint64_t handle = (uint64_t)arrival->message;
    sn_worker_step_out(worker);
    int32_t result = binding->callback(binding->argument, arrival);
    sn_worker_step_in(worker);
    worker->callbacks_ended++;
    sn_worker_engine(worker)->news++;
    /* The callback, or another thread, may have consumed or released the message. */
    struct sn_slot *slot =
        result == SENNIT_CALLBACK_KEEP ? NULL : sn_slot_find(handle, SN_HANDLE_MESSAGE);
    if (slot && sn_object_withdraw(slot->object, sn_worker_engine(worker)->gate))
        sn_message_free(slot->object);
}

static bool run_callbacks(struct sn_worker *worker)
{
    enum {
        MOST_AT_ONCE = 1024
    };
    struct sn_binding binding;
    sennit_completion arrival;
    if (worker->in_callback)
        return false;
    worker->in_callback = true;
    worker->callback_thread = pthread_self();
    for (int i = 0; i < MOST_AT_ONCE && !worker->dying &&
                    sn_binding_next_callback(&worker->protocol, &binding, &arrival);
         i++)
        call_back(worker, &binding, &arrival);
    worker->in_callback = false;
    flush_ports(worker);
    return true;
}

void sn_worker_await_callback(struct sn_worker *worker)
{
    uint64_t ended = worker->callbacks_ended;
    if (!worker->in_callback || sn_worker_in_own_callback(worker))
        return;
    worker->absent_calls++;
    while (worker->callbacks_ended == ended)
        pthread_cond_wait(&worker->call_ended, &sn_worker_engine(worker)->gate->lock);
    worker->absent_calls--;
    pthread_cond_broadcast(&worker->call_ended);
}

bool sn_worker_begin_round(struct sn_worker *worker, bool ask_kernel)
{
    struct sn_host *host = sn_worker_host(worker);
    bool worked = sn_worker_has_cleaning(worker) || host->needs_flush;
    clean(worker);
    flush_ports(worker);
    atomic_store_explicit(&sn_worker_engine(worker)->gate->latest_thread, pthread_self(),
                          memory_order_relaxed);
    return (ask_kernel && sn_reactor_poll(&host->reactor)) || worked;
}

bool sn_worker_end_round(struct sn_worker *worker)
{
    struct sn_host *host = sn_worker_host(worker);
    bool worked = sn_reactor_timers_due(&host->reactor);
    if (worked)
        sn_reactor_run_timers(&host->reactor);
    if (sn_worker_has_sending(worker)) {
        send_what_waits(worker);
        worked = true;
    }
    host->progressing = false;
    return (!sn_list_empty(&worker->protocol.callbacks) && run_callbacks(worker)) || worked;
}

bool sn_worker_progress(struct sn_worker *worker)
{
    return sn_worker_progress_by(worker, SN_FULL_FRAME_BUDGET);
}

void sn_worker_progress_links(struct sn_worker *worker)
{
    struct sn_host *host = sn_worker_host(worker);
    host->round++;
    host->frame_budget = SN_FULL_FRAME_BUDGET;
    sn_reactor_poll(&host->reactor);
    for (struct sn_port *const *port = worker->polled; *port; port++) {
        if ((*port)->busy)
            (*port)->transport->progress(*port);
    }
    if (sn_reactor_timers_due(&host->reactor))
        sn_reactor_run_timers(&host->reactor);
    flush_ports(worker);
}

bool sn_worker_settle(struct sn_worker *worker)
{
    struct sn_host *host = sn_worker_host(worker);
    host->round++;
    flush_ports(worker);
    if (sn_worker_has_cleaning(worker) || sn_worker_has_sending(worker) ||
        (!sn_list_empty(&worker->protocol.callbacks) && !worker->in_callback))
        return false;
    /* Whatever ends the sleep is the reactor's to find. */
    sn_reactor_hurry(&host->reactor);
    for (struct sn_port *const *port = worker->polled; *port; port++) {
        if ((*port)->busy && (*port)->transport->arm && !(*port)->transport->arm(*port))
            return false;
    }
    return true;
}
