/*
 * What rc, ud and dc share of rdma-core. A context uses one RDMA port, and all of its verbs
 * transports share that port's protection domain, so one registration serves them all. Further
 * paths have further domains.
 */
#ifndef SN_TRANSPORT_VERBS_H
#define SN_TRANSPORT_VERBS_H

#include "transport/transport.h"
#include "transport/verbs/library.h"

#if SN_HAVE_VERBS

#include "base/ids.h"
#include "base/multimap.h"

#include <pthread.h>

enum {
    /* A sender whose peer has no receive posted waits 0.64 ms between tries. */
    SN_VERBS_RNR_TIMER = 12,
    SN_VERBS_RNR_RETRY_FOR_EVER = 7
};

/* Routes name fabrics by these numbers, so they never change. */
enum sn_fabric {
    SN_FABRIC_INFINIBAND = 1,
    SN_FABRIC_ROCE_V1,
    SN_FABRIC_ROCE_V2,
    SN_FABRIC_IWARP
};

/* Where a port is. It has no padding, and the LID is 0 except on InfiniBand. */
struct sn_verbs_address {
    uint8_t gid[16];
    uint16_t lid, fabric;
};

/* A registration that is no memory window. */
struct sn_verbs_registration {
    struct sn_registration base;
    struct ibv_mr *region;
};

static inline struct ibv_mr *sn_verbs_region_of(struct sn_registration *registration)
{
    return SN_CONTAINER(registration, struct sn_verbs_registration, base)->region;
}

/* See loopback.c. The lock guards the rest. */
struct sn_verbs_loopback {
    pthread_mutex_t lock;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    /* When the queue pair may be made again, after a failure. */
    uint64_t next_try;
    struct sn_verbs_window *spare_windows;
    /* Where an atomic leaves what it has found, or NULL. */
    struct sn_registration *result;
};

/* Nothing in it changes after the probe, but for the listeners, `loopback` and `further`. */
struct sn_verbs_domain {
    struct sn_memory_domain md;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    uint8_t port_number, gid_index, traffic_class, service_level;
    uint16_t pkey_index;
    bool has_datagrams;
    /* A fork would take registered pages from under the device, and nobody has been told yet. */
    _Atomic bool warns_of_forks;
    /* The key with which the device pages all memory in on demand, or NULL. */
    struct ibv_mr *on_demand;
    struct sn_verbs_loopback loopback;
    struct sn_verbs_address address;
    /* As "mlx5_0:1". */
    char name[sizeof(struct sn_device){0}.name];
    _Atomic(struct sn_verbs_domain *) further;
    /* Every active port of the host, best first, with those in use that the settings allow. */
    struct sn_devices ports;
    /* The struct sn_verbs_events of every port on this domain, and the lock that guards them. */
    pthread_mutex_t lock;
    struct sn_list listeners;
};

/* ---- domain.c ---- */

/*
 * The start of a verbs transport's probe: opens the context's domain unless that has been done, and
 * lists the ports as the transport's devices. Call it only if the settings allow the transport.
 */
int32_t sn_verbs_probe(const struct sn_transport *transport, const struct sn_settings *settings,
                       struct sn_devices *devices);

/* Gives the domain that a successful probe has opened. */
static inline struct sn_verbs_domain *sn_verbs_domain_of(const struct sn_devices *devices)
{
    return SN_CONTAINER(devices->md, struct sn_verbs_domain, md);
}

/* What a connected queue pair lets its peer do. Each registration narrows that. */
static inline unsigned sn_verbs_remote_access(const struct sn_verbs_domain *domain)
{
    return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
           (domain->md.has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* How many pieces both a write and a read may have. */
static inline uint32_t sn_verbs_max_pieces(const struct sn_verbs_domain *domain)
{
    int most = domain->device.max_sge_rd < domain->device.max_sge ? domain->device.max_sge_rd
                                                                  : domain->device.max_sge;
    return (uint32_t)sn_min(SN_NATIVE_PIECES, most > 1 ? (uint64_t)most : 1);
}

/* The domain of the port with this name, which is opened at first use. Safe from any thread. */
int32_t sn_verbs_domain_on(const struct sn_devices *devices, const struct sn_settings *settings,
                           const char *name, struct sn_verbs_domain **domain);

/* ---- loopback.c: the first three are for the memory domain's table ---- */

int32_t sn_verbs_open_window(struct sn_registration *whole, uint64_t base, uint64_t size,
                             struct sn_registration **result);
void sn_verbs_close_window(struct sn_registration *registration);
int32_t sn_verbs_compare_swap(struct sn_registration *memory, uint64_t offset, uint64_t *word,
                              uint64_t replacement);
void sn_verbs_loopback_close(struct sn_verbs_loopback *loop);

/* ---- device.c ---- */

/* How much host memory the whole process has registered. A forked child starts again at 0. */
extern _Atomic uint64_t sn_verbs_pinned;

/* Has registered memory stay the parent's after a fork. False if it is too late for that. */
bool sn_verbs_prepare_for_forks(void);

/* Opening gives NULL, with errno, on failure. */
struct ibv_context *sn_verbs_open_device(struct ibv_device *device);
void sn_verbs_close_device(struct ibv_context *context);

/*
 * With the descriptors' lock held: makes one that rdma-core owns non-blocking, and records it.
 * Call sn_fd_forget before rdma-core closes it.
 */
bool sn_verbs_adopt_fd(int fd);

/* ---- abilities.c ---- */

/* Finds out what the domain's device can do, and how its port is set up, once it has its `pd`. */
void sn_verbs_learn_abilities(struct sn_verbs_domain *domain, const struct sn_settings *settings);

/* ---- choice.c ---- */

/*
 * For a transport's `advertise`. What is confined to one address may use the RDMA port if the
 * address is on that port, or if the setting transports asks for the transport by name.
 */
bool sn_verbs_may_advertise(const struct sn_port *port, const char *only);

/*
 * Fills in all that describes the port, and leaves its device open. It is the best,
 * unless the domain has a name already.
 */
int32_t sn_verbs_choose(struct sn_verbs_domain *domain, const struct sn_settings *settings);

/* ---- status.c ---- */

/* The value of `ulimit -l`, in bytes. */
uint64_t sn_verbs_lock_limit(void);

/* As sn_fail_errno, and names `ulimit -l` where that is the likely cause. */
int32_t sn_verbs_fail(const char *what, int error) __attribute__((cold));

/* For a transport's `open`. The lack of memory that may be locked must not fail a whole worker. */
static inline int32_t sn_verbs_open_status(int32_t status)
{
    return status == SENNIT_ERR_NO_MEMORY ? SENNIT_ERR_UNSUPPORTED : status;
}

/* What a failed work completion means for its link, and a phrase for `failed`. */
int32_t sn_verbs_status(enum ibv_wc_status status);
const char *sn_verbs_explain(enum ibv_wc_status status);

/* The codes for a queue pair whose peer counts as lost after about `timeout` of silence. */
struct sn_verbs_patience {
    uint8_t timeout, retry_count;
};
struct sn_verbs_patience sn_verbs_patience(uint64_t timeout);

/* ---- address.c ---- */

enum {
    SN_VERBS_ADDRESS_MOST = 19,
    /* What precedes the payload in a datagram's receive buffer. */
    SN_VERBS_GRH_SIZE = 40
};

bool sn_verbs_is_ipv4(const struct sn_verbs_address *address);

/* Returns the size. */
size_t sn_verbs_address_pack(const struct sn_verbs_address *address, uint8_t *bytes);
/* Fails unless `size` bytes are exactly an address. */
int32_t sn_verbs_address_parse(struct sn_verbs_address *address, const uint8_t *bytes, size_t size);
void sn_verbs_describe(const struct sn_verbs_address *address, struct sn_text *text);

/* Fails, with a phrase, if the two ports are of different fabrics or address families. */
int32_t sn_verbs_check_reach(const struct sn_verbs_domain *domain,
                             const struct sn_verbs_address *peer);

/* It has a global route only where the fabric, or the peer's subnet, needs one. */
struct ibv_ah_attr sn_verbs_vector(const struct sn_verbs_domain *domain,
                                   const struct sn_verbs_address *peer);

/* Calls `modify`, and again if the peer's MAC address was not found in time. */
int sn_verbs_modify(__typeof__(ibv_modify_qp) *modify, struct ibv_qp *qp,
                    struct ibv_qp_attr *attributes, int mask);

/* One worker's address handles, kept until it closes, since making one can block for a second. */
struct sn_verbs_handles {
    struct sn_verbs_domain *domain;
    struct sn_multimap by_address;
    struct sn_ids all;
};

void sn_verbs_handles_init(struct sn_verbs_handles *handles, struct sn_verbs_domain *domain,
                           uint64_t seed);
/* After the queue pairs that used them. */
void sn_verbs_handles_free(struct sn_verbs_handles *handles);
/* Finds or makes the handle. Fails if the peer is out of reach. */
int32_t sn_verbs_handle_to(struct sn_verbs_handles *handles, const struct sn_verbs_address *peer,
                           struct ibv_ah **handle);
/* Once no request uses it. A RoCE handle holds a MAC address, which the peer's IP may have left. */
void sn_verbs_handle_forget(struct sn_verbs_handles *handles, const struct sn_verbs_address *peer);

/* Whether a datagram came from this port. `header` is the start of its receive buffer. */
bool sn_verbs_came_from(const struct sn_verbs_address *port, const struct ibv_wc *completion,
                        const char *header);

/* ---- events.c ---- */

struct sn_verbs_event {
    enum ibv_event_type type;
    /* For an event of a queue pair, which may have been destroyed since; otherwise 0. */
    uint32_t qp_number;
};

struct sn_verbs_events {
    /* Set the first three before opening. A queue that `completed` names is no longer armed. */
    void (*completed)(struct sn_verbs_events *events, struct ibv_cq *cq);
    void (*happened)(struct sn_verbs_events *events, struct sn_verbs_event event);
    struct sn_verbs_domain *domain;

    struct sn_host *host;
    struct ibv_comp_channel *channel;
    struct sn_watch completions, device, bell;
    /* Any worker may read the device's events, and leaves them here under the domain's lock. */
    struct sn_verbs_event *mail;
    size_t mail_count;
    struct sn_list member;
};

/* It must be closed even if this fails. */
int32_t sn_verbs_events_open(struct sn_verbs_events *events, struct sn_host *host);

/* After its queues have been destroyed. Harmless if it was never opened. */
void sn_verbs_events_close(struct sn_verbs_events *events);

/* To sleep on it: ibv_req_notify_cq, and then poll it once more. */
int32_t sn_verbs_create_cq(struct sn_verbs_events *events, uint32_t size, struct ibv_cq **cq);

/* Takes a datagram queue pair from the reset state to the state `last`. */
int32_t sn_verbs_start_datagrams(const struct sn_verbs_domain *domain, struct ibv_qp *qp,
                                 uint32_t key, enum ibv_qp_state last);

/* Whether every queue pair of the port is lost with it. */
bool sn_verbs_event_is_fatal(struct sn_verbs_event event);

/* ---- pool.c ---- */

struct sn_verbs_buffer {
    /* It starts on a cache line. */
    char *data;
    uint32_t local_key;
    /* The holder's to use, while it is taken. */
    struct sn_verbs_buffer *next;
    struct sn_verbs_chunk *chunk;
    struct sn_lease lease;
};

struct sn_verbs_pool {
    struct sn_verbs_buffer *free;
    struct sn_memory_domain *md;
    struct sn_verbs_chunk *chunks;
    uint32_t buffer_size, count, most;
    /* The buffers that messages hold. */
    uint32_t lent;
    /* After it has failed to grow, when it may try again. */
    uint64_t retry_at;
};

/* Takes no memory yet. */
void sn_verbs_pool_init(struct sn_verbs_pool *pool, struct sn_verbs_domain *domain,
                        uint32_t buffer_size, uint32_t most);

/* After the queues that held its buffers. Those that are lent stay valid until their leases end. */
void sn_verbs_pool_free(struct sn_verbs_pool *pool);

/* Fails at `most`, and if memory cannot be locked; the cause then names `ulimit -l`. */
int32_t sn_verbs_pool_grow(struct sn_verbs_pool *pool);

static inline bool sn_verbs_pool_ready(struct sn_verbs_pool *pool)
{
    return SN_LIKELY(pool->free) || sn_verbs_pool_grow(pool) >= 0;
}

/* NULL if there is none, and no more can be made. */
static inline struct sn_verbs_buffer *sn_verbs_pool_take(struct sn_verbs_pool *pool)
{
    if (!sn_verbs_pool_ready(pool))
        return NULL;
    struct sn_verbs_buffer *buffer = pool->free;
    pool->free = buffer->next;
    return buffer;
}

static inline void sn_verbs_pool_give(struct sn_verbs_pool *pool, struct sn_verbs_buffer *buffer)
{
    buffer->next = pool->free;
    pool->free = buffer;
}

/* For a link's `borrow`: a buffer that was taken returns to the pool when the lease ends. */
struct sn_lease *sn_verbs_pool_lend(struct sn_verbs_pool *pool, struct sn_verbs_buffer *buffer);

#endif
#endif
