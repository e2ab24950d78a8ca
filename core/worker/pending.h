/* What a worker has not finished, and why. It costs nothing until somebody asks. */
#ifndef SN_WORKER_PENDING_H
#define SN_WORKER_PENDING_H

#include "base/text.h"
#include "endpoint/request.h"

/* ---- pending.c ---- */

/* Returns false if it is the library's own work. Leaves out the peer and the age. */
bool sn_pending_of_request(const struct sn_request *request, sennit_pending *item);

/* The message whose payload the request fetches, though no receive has it; or NULL. */
const struct sn_message *sn_fetched_ahead_by(const struct sn_request *request);

/* See sennit_worker_pending. The stride has been checked. */
uint64_t sn_worker_list_pending(struct sn_worker *worker, void *out, uint32_t stride,
                                uint32_t capacity);

/* ---- diagnose.c ---- */

/* See sennit_worker_diagnose. */
void sn_worker_diagnose(struct sn_worker *worker, uint64_t operation, struct sn_text *text);

#endif
