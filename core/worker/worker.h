/* Makes a worker, and destroys it. Its struct is in endpoint/worker.h. */
#ifndef SN_WORKER_WORKER_H
#define SN_WORKER_WORKER_H

#include "endpoint/worker.h"

int32_t sn_worker_create(struct sn_context *context, const sennit_worker_options *options,
                         sennit_worker **handle);

/* Called with the lock of a shared worker held, and lets go of it. It is gone even on failure. */
int32_t sn_worker_destroy(struct sn_worker *worker);

#endif
