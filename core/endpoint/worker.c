#include "endpoint/worker.h"

#include <stdlib.h>

uint32_t sn_worker_keep_cause(struct sn_worker *worker)
{
    if (++worker->details.latest == 0)
        worker->details.latest = 1;
    char **text = &worker->details.texts[worker->details.latest % SN_DETAILS_KEPT];
    free(*text);
    *text = strdup(sn_cause());
    return worker->details.latest;
}

const char *sn_worker_explain(const struct sn_worker *worker, int32_t status, uint32_t detail)
{
    const char *text = worker->details.texts[detail % SN_DETAILS_KEPT];
    bool kept = detail != 0 && worker->details.latest - detail < SN_DETAILS_KEPT && text;
    return kept ? text : sn_status_sentence(status);
}
