#include "worker/progress.h"

#include "connect/connect.h"
#include "endpoint/lanes.h"
#include "protocol/close/close.h"
#include "protocol/rma/rma.h"

static void tear_down(struct sn_worker *worker, struct sn_object *object)
{
    switch (sn_handle_kind(object->handle)) {
    case SN_HANDLE_MESSAGE:
        sn_message_free((struct sn_message *)object);
        break;
    case SN_HANDLE_ENDPOINT:
        sn_endpoint_released((struct sn_endpoint *)object);
        break;
    case SN_HANDLE_LISTENER:
        sn_listener_free((struct sn_listener *)object);
        break;
    case SN_HANDLE_QUEUE:
        worker->sleepers.releases++;
        sn_lines_open_gates(worker);
        sn_bindings_leave_queue(worker, (struct sn_queue *)object);
        sn_queue_release((struct sn_queue *)object);
        break;
    case SN_HANDLE_COUNTER:
        worker->sleepers.releases++;
        sn_counter_unreference((struct sn_counter *)object);
        break;
    case SN_HANDLE_GROUP:
        worker->groups->released(object);
        break;
    default:
        sn_key_free((struct sn_key *)object);
    }
}

/* Objects are freed only here, where no event that uses them can be under way. */
static void clean(struct sn_worker *worker)
{
    while (!sn_list_empty(&worker->endpoints.ended))
        sn_endpoint_retire(
            SN_CONTAINER(sn_list_pop(&worker->endpoints.ended), struct sn_endpoint, ended_member));
    if (atomic_load_explicit(&worker->gate->has_mail, memory_order_relaxed)) {
        for (struct sn_object *object = sn_gate_collect(worker->gate), *next; object;
             object = next) {
            next = object->next_released;
            tear_down(worker, object);
        }
    }
    if (worker->queues.entries_to_discard != 0)
        sn_queues_sweep(worker);
    if (!sn_list_empty(&worker->host.closed_links))
        sn_host_free_closed_links(&worker->host);
}

void sn_worker_collect(struct sn_worker *worker)
{
    if (!worker->host.progressing && !worker->threads.in_callback)
        clean(worker);
}

/* Each endpoint that was ready gets one turn. One that has faulted is ended in its place. */
static void run_endpoints(struct sn_worker *worker)
{
    struct sn_list waiting;
    sn_list_take_all(&waiting, &worker->endpoints.ready);
    while (!sn_list_empty(&waiting)) {
        struct sn_endpoint *ep = SN_CONTAINER(sn_list_pop(&waiting), struct sn_endpoint, ready);
        if (ep->status == SENNIT_OK)
            sn_endpoint_take_turn(ep);
        else
            sn_endpoint_end(
                ep, SN_FAIL(ep->status, "%s", sn_worker_explain(worker, ep->status, ep->detail)));
    }
}

static void send_what_waits(struct sn_worker *worker)
{
    if (worker->flow.budget_freed)
        sn_credit_feed_starved(worker);
    run_endpoints(worker);
    sn_worker_flush_ports(worker);
}

static void call_back(struct sn_worker *worker, const struct sn_binding *binding,
                      const sennit_completion *arrival)
{
    uint64_t handle = (uint64_t)arrival->message;
    sn_worker_step_out(worker);
    int32_t result = binding->callback(binding->argument, arrival);
    sn_worker_step_in(worker);
    worker->threads.callbacks_ended++;
    worker->queues.news++;
    /* The callback, or another thread, may have consumed or released the message. */
    struct sn_slot *slot =
        result == SENNIT_CALLBACK_KEEP ? NULL : sn_slot_find(handle, SN_HANDLE_MESSAGE);
    if (slot && sn_object_withdraw(slot->object, worker->gate))
        sn_message_free(slot->object);
}

static bool run_callbacks(struct sn_worker *worker)
{
    enum {
        MOST_AT_ONCE = 1024
    };
    struct sn_binding binding;
    sennit_completion arrival;
    if (worker->threads.in_callback)
        return false;
    worker->threads.in_callback = true;
    worker->threads.callback_thread = pthread_self();
    for (int i = 0; i < MOST_AT_ONCE && !worker->threads.dying &&
                    sn_binding_next_callback(worker, &binding, &arrival);
         i++)
        call_back(worker, &binding, &arrival);
    worker->threads.in_callback = false;
    sn_worker_flush_ports(worker);
    return true;
}

void sn_worker_await_callback(struct sn_worker *worker)
{
    uint64_t ended = worker->threads.callbacks_ended;
    if (!worker->threads.in_callback || sn_worker_in_own_callback(worker))
        return;
    worker->threads.absent_calls++;
    while (worker->threads.callbacks_ended == ended)
        pthread_cond_wait(&worker->threads.call_ended, &worker->gate->lock);
    worker->threads.absent_calls--;
    pthread_cond_broadcast(&worker->threads.call_ended);
}

bool sn_worker_begin_round(struct sn_worker *worker, bool ask_kernel)
{
    struct sn_host *host = &worker->host;
    bool worked = sn_worker_has_cleaning(worker) || host->needs_flush;
    clean(worker);
    sn_worker_flush_ports(worker);
    atomic_store_explicit(&worker->gate->latest_thread, sn_thread_id(), memory_order_relaxed);
    if (!ask_kernel)
        return worked;
    worked |= sn_reactor_poll(&host->reactor);
    if (!host->reactor.guessed)
        host->epoll_round = host->round;
    return worked;
}

bool sn_worker_end_round(struct sn_worker *worker)
{
    struct sn_host *host = &worker->host;
    bool worked = sn_reactor_timers_due(&host->reactor);
    if (worked)
        sn_reactor_run_timers(&host->reactor);
    if (sn_worker_has_sending(worker)) {
        send_what_waits(worker);
        worked = true;
    }
    host->progressing = false;
    return (!sn_list_empty(&worker->messages.callbacks) && run_callbacks(worker)) || worked;
}

bool sn_worker_put_off_sockets(struct sn_worker *worker)
{
    const struct sn_reactor *reactor = &worker->host.reactor;
    if (reactor->data_sockets == 0 || worker->messages.has_callbacks || worker->threads.dying ||
        !sn_reactor_polled_lately(reactor))
        return false;
    sn_worker_collect(worker);
    /* These turns offer the next calls of those peers whose earlier ones have been taken. */
    if (!worker->host.progressing)
        run_endpoints(worker);
    return sn_list_empty(&worker->endpoints.ready) && !worker->flow.budget_freed &&
           !(worker->host.needs_flush & ~SN_FLUSH_MAY_WAIT);
}

bool sn_worker_progress(struct sn_worker *worker)
{
    return sn_worker_progress_by(worker, SN_FULL_FRAME_BUDGET);
}

bool sn_worker_progress_links(struct sn_worker *worker)
{
    struct sn_host *host = &worker->host;
    host->round++;
    sn_reactor_poll(&host->reactor);
    bool worked = sn_worker_poll_ports(worker, SN_FULL_FRAME_BUDGET);
    if (sn_reactor_timers_due(&host->reactor))
        sn_reactor_run_timers(&host->reactor);
    sn_worker_flush_ports(worker);
    return worked;
}

bool sn_worker_progress_operations(struct sn_worker *worker)
{
    bool worked = sn_worker_progress_links(worker) || sn_worker_has_sending(worker);
    send_what_waits(worker);
    return worked;
}
