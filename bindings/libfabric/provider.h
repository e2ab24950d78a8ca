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
    SNF_ERROR_TEXT_SIZE = 512,
    /* A worker's max_inject, which is the same for all. */
    SNF_INJECT_SIZE = 2048,
    SNF_MOST_PIECES = 1024,
    SNF_MOST_REMOTE_PIECES = 16,
    SNF_MOST_ATOMIC_BYTES = 1 << 20,
    SNF_CM_DATA_SIZE = 512,
    SNF_CLOSE_TIMEOUT_S = 15,
    SNF_MILLISECOND = 1000000,
    SNF_SECOND = 1000000000
};

/* Every domain has a region of no bytes with this key, for accesses that name none. */
#define SNF_EMPTY_KEY FI_KEY_NOTAVAIL

/* Takes an item out of a singly linked list that has it. */
#define SNF_UNLINK(first, item, next)                                                              \
    do {                                                                                           \
        __typeof__(first) at_ = (first);                                                           \
        while (*at_ != (item))                                                                     \
            at_ = &(*at_)->next;                                                                   \
        *at_ = (item)->next;                                                                       \
    } while (0)

extern struct fi_provider snf_provider;

/* The descriptor of every registration of GPU memory points here. */
extern char snf_device_descriptor;

/* In nanoseconds, by the monotonic clock. */
uint64_t snf_now(void);
struct timespec snf_timespec(uint64_t ns);

/* The positive libfabric error for a status. */
int snf_errno(int32_t status);

/* A status that has this positive error. */
int32_t snf_status_of(int error);

/* For fi_cq_strerror and fi_eq_strerror. Without a sentence, it gives that of the status's error.
 */
const char *snf_error_text(int status, const char *sentence, char *text, size_t capacity);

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
    /* SENNIT_MODE_SINGLE unless each worker has a thread. The owner is whoever has the lock. */
    enum sennit_worker_mode mode;
    /* Calls may overlap. Otherwise posting and reading a queue do without the lock. */
    bool threaded;
    /* Guards the domain's objects and their workers. One lock costs less than one in each. */
    pthread_mutex_t lock;
    /* The counters that transfers wait for. */
    struct snf_counter *triggering;

    uint32_t address_format;
    int mr_mode;
    /* See FI_HMEM. */
    bool has_devices;
    /* See FI_RMA_EVENT. Its regions then have no cards, since every read must be seen. */
    bool counts_reads;
    sennit_region *empty_region;
    /* Where endpoints report that have no event queue of their own; and registrations, if asked. */
    struct snf_eq *eq;
    bool reports_registrations;
    struct snf_worker *workers;
    /* The waitables that are bound to every worker. */
    struct snf_waitable *watchers;
    /* See chores.h. `chores` is the sum of the workers' urgent ones. */
    struct snf_agent *agent;
    size_t chores, connections;
};

#endif
