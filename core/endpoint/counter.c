#include "endpoint/counter.h"

#include <stdlib.h>

int32_t sn_counter_create(struct sn_worker *worker, struct sn_counter **result)
{
    struct sn_counter *counter = calloc(1, sizeof *counter);
    if (!counter || !sn_object_prepare(&counter->object, worker->gate)) {
        free(counter);
        return sn_fail_memory();
    }
    counter->worker = worker;
    counter->references = 1;
    sn_list_append(&worker->queues.counters, &counter->member);
    sn_object_publish(&counter->object, worker->gate, SN_HANDLE_COUNTER);
    *result = counter;
    return SENNIT_OK;
}

void sn_counter_free(struct sn_counter *counter)
{
    sn_list_remove(&counter->member);
    sn_object_finish(&counter->object, counter->worker->gate);
    free(counter);
}
