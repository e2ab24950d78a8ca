/* What a device can do beyond what its attributes say, and how its port has been set up. */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "base/fd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Only trying tells. A shortage says nothing of the device, and shows when a worker is made. */
static bool has_datagrams(const struct sn_verbs_domain *domain)
{
    if (domain->address.fabric == SN_FABRIC_IWARP)
        return false;
    struct ibv_cq *cq = sn_ibv.create_cq(domain->context, 2, NULL, NULL, 0);
    if (!cq)
        return true;
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD};
    errno = EINVAL;
    struct ibv_qp *qp = sn_ibv.create_qp(domain->pd, &attributes);
    bool refused = !qp && (errno == EINVAL || errno == EOPNOTSUPP || errno == ENOSYS);
    if (qp)
        sn_ibv.destroy_qp(qp);
    sn_ibv.destroy_cq(cq);
    return !refused;
}

/* The key is for the device's own work alone, so it opens nothing to a peer. */
static struct ibv_mr *register_on_demand(const struct sn_verbs_domain *domain)
{
    const uint32_t needed = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
    struct ibv_device_attr_ex attributes = {0};
    /* ibv_query_device_ex would link libibverbs. */
    const struct verbs_context *extended = verbs_get_ctx_op(domain->context, query_device_ex);
    if (!extended ||
        extended->query_device_ex(domain->context, NULL, &attributes, sizeof attributes) != 0 ||
        !(attributes.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) ||
        (attributes.odp_caps.per_transport_caps.rc_odp_caps & needed) != needed)
        return NULL;
    return sn_ibv.reg_mr_iova2(domain->pd, NULL, SIZE_MAX, 0,
                               IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
}

/* Returns the number that follows `label` at the start of a file, or -1. */
static long read_number(const char *path, const char *label)
{
    char text[32];
    size_t size = sn_read_small_file(path, text, sizeof text), skipped = strlen(label);
    return size > skipped && memcmp(text, label, skipped) == 0 ? strtol(text + skipped, NULL, 10)
                                                               : -1;
}

/* A lossless RoCE network is lossless for one class, which the port's administrator has named. */
static uint8_t default_traffic_class(const struct sn_verbs_domain *domain)
{
    const struct ibv_device *device = domain->context->device;
    char path[IBV_SYSFS_PATH_MAX + 64];
    if (domain->port.link_layer != IBV_LINK_LAYER_ETHERNET)
        return 0;
    (void)snprintf(path, sizeof path, "%s/tc/%u/traffic_class", device->ibdev_path,
                   domain->port_number);
    long found = read_number(path, "Global tclass=");
    (void)snprintf(path, sizeof path, "/sys/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos",
                   device->name, domain->port_number);
    if (found < 0)
        found = read_number(path, "");
    return found < 0 ? 0 : (uint8_t)found;
}

void sn_verbs_learn_abilities(struct sn_verbs_domain *domain, const struct sn_settings *settings)
{
    uint64_t traffic_class = settings->number[SN_SETTING_RDMA_TRAFFIC_CLASS];
    domain->traffic_class =
        traffic_class == SN_SETTING_AUTO ? default_traffic_class(domain) : (uint8_t)traffic_class;
    domain->has_datagrams = has_datagrams(domain);
    domain->md.has_atomics =
        domain->device.atomic_cap != IBV_ATOMIC_NONE && domain->address.fabric != SN_FABRIC_IWARP;
    domain->md.has_global_atomics =
        domain->md.has_atomics && domain->device.atomic_cap == IBV_ATOMIC_GLOB;
    domain->md.has_windows =
        domain->device.max_mw > 0 && (domain->device.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
    /* What a device says of its RC queue pairs does not hold for DC ones. */
    if (settings->number[SN_SETTING_RDMA_ON_DEMAND] &&
        !sn_settings_name(settings, SN_SETTING_TRANSPORTS, "dc"))
        domain->on_demand = register_on_demand(domain);
}

#endif
