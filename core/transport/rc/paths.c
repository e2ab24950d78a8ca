/* Further paths on rc. Each further RDMA port gets a port of its own when one is first wanted. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

static const struct sn_device *device_named(const struct sn_port *port, const char *name)
{
    const struct sn_devices *devices = port->host->devices;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (at->transport == port->transport && strcmp(at->name, name) == 0)
            return at;
    }
    return NULL;
}

bool sn_rc_is_multipath(const struct sn_port *port)
{
    const struct sn_devices *devices = port->host->devices;
    const uint64_t *settings = port->host->settings->number;
    uint64_t in_use = 0;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++)
        in_use += at->transport == port->transport && at->in_use;
    return sn_min(in_use * settings[SN_SETTING_PATHS_PER_DEVICE], settings[SN_SETTING_MAX_PATHS]) >
           1;
}

static const struct sn_device *device_of(struct sn_link *link)
{
    return device_named(link->port, sn_rc_port_of(link->port)->domain->name);
}

static int32_t port_on(struct sn_link *first, const struct sn_device *device, struct sn_port **port)
{
    struct sn_rc_port *last = sn_rc_port_of(first->port);
    struct sn_host *host = first->port->host;
    struct sn_verbs_domain *domain;
    for (uint32_t count = 1; strcmp(last->domain->name, device->name) != 0; last = last->further) {
        if (++count > SN_PATHS_MOST)
            return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "a worker uses at most %u RDMA ports",
                           SN_PATHS_MOST);
        if (last->further)
            continue;
        int32_t status = sn_verbs_domain_on(host->devices, host->settings, device->name, &domain);
        if (status < 0 || (status = sn_rc_open_further(host, domain, &last->further)) < 0) {
            sn_log(host->log, SENNIT_LOG_WARNING, "There will be no path by %s. %s", device->name,
                   sn_cause());
            return status;
        }
        host->adopt_port(host, &last->further->port);
    }
    *port = &last->port;
    return SENNIT_OK;
}

static int32_t route_by(struct sn_link *first, const struct sn_device *device,
                        struct sn_route *route)
{
    struct sn_routes routes = {0};
    struct sn_port *port;
    int32_t status = port_on(first, device, &port);
    if (status < 0 || (status = sn_rc_take_callers(sn_rc_port_of(port), &routes)) < 0)
        return status;
    *route = routes.at[0];
    return SENNIT_OK;
}

/* Ports of one rail share a subnet, so the more of two addresses is alike, the likelier. */
static unsigned affinity(struct sn_link *first, const struct sn_device *device,
                         const struct sn_route *route)
{
    enum {
        /* What follows the way in a route: see wire.h. */
        CM_ADDRESS_AT = 1 + 2,
        FABRIC_AT = 1 + 3,
        SUBNET_PREFIX_SIZE = 8
    };
    struct sn_route own;
    if (route_by(first, device, &own) < 0 || own.size != route->size ||
        own.bytes[0] != route->bytes[0])
        return 0;
    bool by_door = own.bytes[0] == SN_RC_BY_DOOR;
    if (by_door && own.bytes[FABRIC_AT] != route->bytes[FABRIC_AT])
        return 0;
    unsigned start = by_door ? FABRIC_AT + 1 : CM_ADDRESS_AT, alike = 0;
    while (start + alike < own.size && alike < SUBNET_PREFIX_SIZE &&
           own.bytes[start + alike] == route->bytes[start + alike])
        alike++;
    return 1 + alike;
}

const struct sn_path_ops sn_rc_path_ops = {
    .device_of = device_of, .route_by = route_by, .affinity = affinity, .port_on = port_on};

#endif
