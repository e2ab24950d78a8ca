#include "worker/answer.h"

#include <stdlib.h>

static int32_t start(struct sn_listener *listener, const struct sn_routes *where, uint16_t number)
{
    struct sn_worker *worker = listener->worker;
    int place = sn_worker_listener_port(worker);
    if (place < 0)
        return place;
    struct sn_port *port = worker->ports[place];
    listener->ops = port->transport->listeners;
    if (!sn_ending_reserve(&listener->ending))
        return sn_fail_memory();
    int32_t status = listener->ops->listen(port, where, number, listener, &listener->listening);
    if (status >= 0 &&
        (status = sn_worker_offer(worker, listener->listening, &listener->other_routes)) < 0)
        listener->ops->close(listener->listening);
    if (status < 0)
        sn_ending_unreserve(&listener->ending);
    return status;
}

int32_t sn_listener_create(struct sn_worker *worker, const struct sn_routes *where, uint16_t port,
                           const struct sn_ending *ending, struct sn_listener **result)
{
    struct sn_gate *gate = sn_worker_engine(worker)->gate;
    struct sn_listener *listener = calloc(1, sizeof *listener);
    if (!listener || !sn_object_prepare(&listener->object, gate)) {
        free(listener);
        return sn_fail_memory();
    }
    listener->worker = worker;
    listener->ending = *ending;
    int32_t status = start(listener, where, port);
    if (status < 0) {
        sn_object_finish(&listener->object, gate);
        free(listener);
        return status;
    }
    sn_list_append(&worker->listeners, &listener->member);
    sn_object_publish(&listener->object, gate, SN_HANDLE_LISTENER);
    *result = listener;
    return SENNIT_OK;
}

void sn_listener_free(struct sn_listener *listener)
{
    sn_answer_drop_callers(listener->worker, listener);
    listener->ops->close(listener->listening);
    sn_ending_unreserve(&listener->ending);
    sn_list_remove(&listener->member);
    sn_object_finish(&listener->object, sn_worker_engine(listener->worker)->gate);
    free(listener);
}
