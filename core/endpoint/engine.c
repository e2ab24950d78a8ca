#include "endpoint/engine.h"

#include "endpoint/request.h"

#include <stdlib.h>

uint32_t sn_engine_keep_cause(struct sn_engine *engine)
{
    if (++engine->latest_detail == 0)
        engine->latest_detail = 1;
    char **text = &engine->details[engine->latest_detail % SN_DETAILS_KEPT];
    free(*text);
    *text = strdup(sn_cause());
    return engine->latest_detail;
}

const char *sn_engine_explain(const struct sn_engine *engine, int32_t status, uint32_t detail)
{
    const char *text = engine->details[detail % SN_DETAILS_KEPT];
    bool kept = detail != 0 && engine->latest_detail - detail < SN_DETAILS_KEPT && text;
    return kept ? text : sn_status_sentence(status);
}

void sn_engine_init(struct sn_engine *engine, struct sn_gate *gate, uint64_t seed)
{
    engine->gate = gate;
    sn_ids_init(&engine->requests, SN_REQUEST_SIZE, seed);
    sn_list_init(&engine->ready);
    sn_list_init(&engine->queues);
    sn_list_init(&engine->released_queues);
    sn_list_init(&engine->counters);
    sn_list_init(&engine->host.closed_links);
}

void sn_engine_free(struct sn_engine *engine)
{
    SN_LIST_EACH (node, &engine->queues)
        sn_queue_free(SN_CONTAINER(node, struct sn_queue, member));
    SN_LIST_EACH (node, &engine->released_queues)
        sn_queue_free(SN_CONTAINER(node, struct sn_queue, member));
    SN_LIST_EACH (node, &engine->counters)
        sn_counter_free(SN_CONTAINER(node, struct sn_counter, member));
    for (size_t i = 0; i < SN_DETAILS_KEPT; i++)
        free(engine->details[i]);
    sn_ids_free(&engine->requests);
}
