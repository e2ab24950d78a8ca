#ifndef SN_ENDPOINT_COUNTER_H
#define SN_ENDPOINT_COUNTER_H

#include "endpoint/worker.h"

struct sn_counter {
    struct sn_object object;
    struct sn_worker *worker;
    uint64_t successes, errors;
    /* The error value that the user last learnt of. */
    uint64_t errors_reported;
    /* The handle, and each operation, binding or wait that uses it. */
    uint64_t references;
    struct sn_list member;
};

int32_t sn_counter_create(struct sn_worker *worker, struct sn_counter **counter);
void sn_counter_free(struct sn_counter *counter);

static inline void sn_counter_add(struct sn_counter *counter, uint64_t successes, uint64_t errors)
{
    counter->successes += successes;
    counter->errors += errors;
    counter->worker->queues.news++;
}

static inline void sn_counter_unreference(struct sn_counter *counter)
{
    if (--counter->references == 0)
        sn_counter_free(counter);
}

#endif
