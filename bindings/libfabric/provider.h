/*
 * What all parts of the provider share: its identity, how Sennit's failures become libfabric's, and
 * the state of a fabric and a domain.
 */
#ifndef SNF_PROVIDER_H
#define SNF_PROVIDER_H

#include <errno.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <sennit.h>
#include <stdatomic.h>
#include <stdbool.h>

#define SNF_NAME "sennit"

enum {
    SNF_ADDRESS_SIZE = SENNIT_COMPACT_ADDRESS_SIZE,
    SNF_ERROR_TEXT_SIZE = 512
};

extern struct fi_provider snf_provider;

/* The positive libfabric error for a status. */
int snf_errno(int32_t status);

/* Logs why the calling thread's latest call of Sennit failed, and returns the negative error. */
int snf_fail(int32_t status) __attribute__((cold));

static inline int snf_result(int32_t status)
{
    return status < 0 ? snf_fail(status) : 0;
}

/* Orders a tsearch tree whose keys are handles. */
int snf_compare_handles(const void *one, const void *other);

/*
 * Fills an entry of an operations table with a function that answers -FI_ENOSYS. On both of
 * Sennit's architectures a function may ignore its arguments, and an int is the low half of this.
 */
ssize_t snf_unsupported(void);
#define SNF_UNSUPPORTED(table, entry)                                                              \
    .entry = (__typeof__(((struct table *)NULL)->entry))(void (*)(void))snf_unsupported

/* The entries of a struct fi_ops that no object here has a use for. */
#define SNF_FID_OPS                                                                                \
    .size = sizeof(struct fi_ops), SNF_UNSUPPORTED(fi_ops, ops_open),                              \
    SNF_UNSUPPORTED(fi_ops, tostr), SNF_UNSUPPORTED(fi_ops, ops_set)

/* In each object, `users` counts the objects that must be closed before it. */
struct snf_fabric {
    struct fid_fabric fid;
    atomic_int users;
};

struct snf_domain {
    struct fid_domain fid;
    struct snf_fabric *fabric;
    atomic_int users;
    sennit_context *context;
    bool provides_keys;
    /* Each worker has a thread. Otherwise it has a single owner, which is whoever has the lock. */
    bool automatic;
    /* Calls may overlap. Otherwise posting and reading a queue do without the lock. */
    bool threaded;
    /* Guards the domain's objects and their workers. One lock costs less than one in each. */
    pthread_mutex_t lock;
};

#endif
