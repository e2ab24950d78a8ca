/*
 * The RDMA port that a context uses, with its protection domain. Every verbs transport of the
 * context shares it, so one registration serves them all. Further paths have further domains.
 */
#ifndef SN_TRANSPORT_VERBS_DOMAIN_H
#define SN_TRANSPORT_VERBS_DOMAIN_H

#include "transport/transport.h"
#include "transport/verbs/library.h"

#if SN_HAVE_VERBS

#include <pthread.h>

/* These stand in routes, so they never change. */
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

/* Nothing in it changes after the probe, but for the listeners and `further`. */
struct sn_verbs_domain {
    struct sn_memory_domain md;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    uint8_t port_number, gid_index, traffic_class, service_level;
    uint16_t pkey_index;
    struct sn_verbs_address address;
    /* As "mlx5_0:1". */
    char name[sizeof(struct sn_device){0}.name];
    _Atomic(struct sn_verbs_domain *) further;
    /* Every active port of the host, best first, with those in use that the settings allow. */
    struct sn_devices ports;
    /* Of struct sn_verbs_events. */
    pthread_mutex_t lock;
    struct sn_list listeners;
};

/*
 * The start of a verbs transport's probe: opens the context's domain unless that has been done, and
 * lists the ports as the transport's devices. Call it only if the settings allow the transport.
 */
int32_t sn_verbs_probe(const struct sn_transport *transport, const struct sn_settings *settings,
                       struct sn_devices *devices);

/* After a probe that succeeded. */
static inline struct sn_verbs_domain *sn_verbs_domain_of(const struct sn_devices *devices)
{
    return SN_CONTAINER(devices->md, struct sn_verbs_domain, md);
}

/* The domain of the port with this name, which is opened at first use. Safe from any thread. */
int32_t sn_verbs_domain_on(const struct sn_devices *devices, const struct sn_settings *settings,
                           const char *name, struct sn_verbs_domain **domain);

/*
 * For a transport's `offer`. What is confined to one address may use the RDMA port if the address
 * is on that port, or if the setting transports asks for the transport by name.
 */
bool sn_verbs_may_offer(const struct sn_port *port, const char *only);

/* As sn_fail_errno, and names `ulimit -l` where that is the likely cause. */
int32_t sn_verbs_fail(const char *what, int error) __attribute__((cold));

/* Keep a forked child from holding the device open. `open` gives NULL, with errno, on failure. */
struct ibv_context *sn_verbs_open_device(struct ibv_device *device);
void sn_verbs_close_device(struct ibv_context *context);

/*
 * With the descriptors' lock held: makes one that rdma-core owns non-blocking, and records it.
 * Call sn_fd_forget before rdma-core closes it.
 */
bool sn_verbs_adopt_fd(int fd);

/*
 * choice.c. Fills in all that describes the port, and leaves its device open. It is the best,
 * unless the domain has a name already.
 */
int32_t sn_verbs_choose(struct sn_verbs_domain *domain, const struct sn_settings *settings);

/* status.c. What a failed work completion means for its link, and a phrase for `failed`. */
int32_t sn_verbs_status(enum ibv_wc_status status);
const char *sn_verbs_explain(enum ibv_wc_status status);

/* The codes for a queue pair whose peer counts as lost after about `timeout` of silence. */
struct sn_verbs_patience {
    uint8_t timeout, retry_count;
};
struct sn_verbs_patience sn_verbs_patience(uint64_t timeout);

#endif
#endif
