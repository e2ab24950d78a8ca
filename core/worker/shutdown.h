/* The ways to end all of a worker's endpoints at once. */
#ifndef SN_WORKER_SHUTDOWN_H
#define SN_WORKER_SHUTDOWN_H

#include "endpoint/op.h"

/* See sennit_worker_close and sennit_worker_abort. */
int32_t sn_worker_close(struct sn_worker *worker, int64_t timeout, struct sn_op *op);
void sn_worker_abort(struct sn_worker *worker);

/*
 * For a worker that is being destroyed: ends each endpoint as soon as the sends that have succeeded
 * on it are safe. It moves no operation on. Fails if there is any loss that nobody has been told
 * of.
 */
int32_t sn_worker_linger(struct sn_worker *worker);

/* OpenSSL may shut down earlier in the exit than this library does, and take its ciphers along. */
void sn_workers_linger_before_tls_ends(void);

#endif
