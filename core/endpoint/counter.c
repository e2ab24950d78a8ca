#include "endpoint/counter.h"

#include <stdlib.h>

int32_t sn_counter_create(struct sn_engine *engine, struct sn_counter **result)
{
    struct sn_counter *counter = calloc(1, sizeof *counter);
    if (!counter || !sn_object_prepare(&counter->object, engine->gate)) {
        free(counter);
        return sn_fail_memory();
    }
    counter->engine = engine;
    counter->references = 1;
    sn_list_append(&engine->counters, &counter->member);
    sn_object_publish(&counter->object, engine->gate, SN_HANDLE_COUNTER);
    *result = counter;
    return SENNIT_OK;
}

void sn_counter_free(struct sn_counter *counter)
{
    sn_list_remove(&counter->member);
    sn_object_finish(&counter->object, counter->engine->gate);
    free(counter);
}
