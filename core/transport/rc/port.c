/* The rc transport's table, and a worker's ports: one for each RDMA port that it uses. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <sched.h>
#include <stdlib.h>

extern const struct sn_transport sn_rc_transport;

/* How long destroying a worker waits for its last frames to be acknowledged. */
#define LAST_FRAMES_PATIENCE (250 * SN_MILLISECOND)

static bool needs_cm(const struct sn_settings *settings, const struct sn_verbs_domain *domain)
{
    return settings->number[SN_SETTING_RDMA_CM] != SN_SETTING_AUTO || !domain->has_datagrams;
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    info->max_frame = SN_RC_MAX_FRAME;
    info->max_bulk = SN_RC_MAX_BULK;
    if (!sn_settings_allow(settings, SN_SETTING_TRANSPORTS, "rc"))
        return SENNIT_OK;
    int32_t status = sn_verbs_probe(&sn_rc_transport, settings, devices);
    if (status < 0)
        return status;
    const struct sn_verbs_domain *domain = sn_verbs_domain_of(devices);
    if (sn_rc_read_depth(domain) == 0)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "the RDMA device cannot read remote memory");
    return needs_cm(settings, domain) ? sn_verbs_load_cm() : SENNIT_OK;
}

/*
 * Lingering links get a moment for their last frames and goodbyes, which the worker no longer waits
 * for once their endpoints have ended. All are closed, so polling raises no event.
 */
static void end_links(struct sn_rc_port *port)
{
    uint64_t deadline = sn_now() + LAST_FRAMES_PATIENCE;
    SN_LIST_EACH (node, &port->links) {
        struct sn_link *link = &SN_CONTAINER(node, struct sn_rc_link, member)->link;
        if (!link->closed)
            link->ops->close(link);
    }
    while (!sn_list_empty(&port->links) && sn_now() < deadline) {
        if (!sn_rc_progress(&port->port))
            sched_yield();
        sn_rc_flush(&port->port);
    }
    SN_LIST_EACH (node, &port->links)
        sn_rc_end(SN_CONTAINER(node, struct sn_rc_link, member), true);
    sn_host_free_closed_links(port->port.host);
    sn_rc_free_lingered(port);
}

static void close_port(struct sn_port *base)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    end_links(port);
    port->connector->close(port);
    sn_rc_pairs_free(port);
    if (port->shared)
        sn_ibv.destroy_srq(port->shared);
    sn_verbs_events_close(&port->events);
    sn_verbs_pool_free(&port->receive_pool);
    sn_verbs_pool_free(&port->send_pool);
    sn_ids_free(&port->works);
    sn_multimap_free(&port->pairs);
    sn_multimap_free(&port->by_token);
    free(port->completions);
    free(port);
}

/*
 * Broadcom's library reports no completion for a receive that a failing pair had taken from a
 * shared queue, so such a queue would slowly run dry.
 */
static void size_shared_queue(struct sn_rc_port *port)
{
    enum {
        FIRST_DEPTH = 256,
        LAST_DEPTH = 4096,
        BROADCOM = 0x14e4
    };
    const struct ibv_device_attr *device = &port->domain->device;
    uint64_t given = sn_rc_setting(port, SN_SETTING_RC_RECEIVE_QUEUE);
    bool grows = given == SN_SETTING_AUTO;
    if (device->max_srq <= 0 || sn_rc_on_iwarp(port) || (grows && device->vendor_id == BROADCOM))
        return;
    uint64_t wish = grows ? sn_min(LAST_DEPTH, (uint64_t)device->max_cqe / 2) : given;
    port->shared_capacity = (uint32_t)sn_min(wish, (uint64_t)device->max_srq_wr);
    port->shared_depth = (uint32_t)sn_min(grows ? FIRST_DEPTH : given, port->shared_capacity);
}

static void set_limits(struct sn_rc_port *port)
{
    enum {
        LONGEST_UNSIGNALLED_RUN = 32,
        /* A batch can be cancelled, and frames can pass, only between accesses. */
        LONGEST_ACCESS = SN_MIB
    };
    const struct ibv_device_attr *device = &port->domain->device;
    uint64_t most_requests = (uint64_t)device->max_qp_wr;
    port->send_depth = (uint32_t)sn_min(sn_rc_setting(port, SN_SETTING_RC_SEND_QUEUE),
                                        most_requests - SN_RC_SPARE_SENDS);
    port->signal_interval = (uint32_t)sn_min(port->send_depth / 2, LONGEST_UNSIGNALLED_RUN);
    port->window = (uint32_t)sn_rc_setting(port, SN_SETTING_RC_WINDOW);
    size_shared_queue(port);
    port->inline_wish = SN_RC_MOST_INLINE;
    port->most_pieces = (uint32_t)sn_min(SN_NATIVE_PIECES, (uint64_t)device->max_sge);
    port->port.max_pieces = sn_verbs_max_pieces(port->domain);
    port->port.max_native = (uint32_t)sn_min(LONGEST_ACCESS, port->domain->port.max_msg_sz);
    port->port.max_copied = SN_RC_MAX_BULK;
    if (sn_rc_on_iwarp(port))
        port->port.md = NULL;
}

/* Some devices drop a pair's completions with it, and those hold shared receive buffers. */
static void reap(struct sn_timer *timer)
{
    struct sn_rc_port *port = SN_CONTAINER(timer, struct sn_rc_port, reaper);
    sn_rc_drain(port);
    sn_rc_pairs_reap(port);
}

static void init(struct sn_rc_port *port, struct sn_host *host, struct sn_verbs_domain *domain)
{
    port->domain = port->events.domain = domain;
    port->port =
        (struct sn_port){.transport = &sn_rc_transport, .host = host, .md = &port->domain->md};
    port->connector =
        needs_cm(host->settings, port->domain) ? &sn_rc_cm_connector : &sn_rc_datagram_connector;
    port->events.completed = sn_rc_completed;
    port->events.happened = sn_rc_happened;
    port->reaper.expire = reap;
    set_limits(port);
    sn_verbs_pool_init(&port->receive_pool, port->domain, SN_RC_BUFFER_SIZE, UINT32_MAX);
    sn_verbs_pool_init(&port->send_pool, port->domain, SN_RC_BUFFER_SIZE, UINT32_MAX);
    sn_ids_init(&port->works, sizeof(struct sn_rc_work), 0);
    sn_multimap_init(&port->pairs, host->seed);
    sn_multimap_init(&port->by_token, host->seed);
    sn_list_init(&port->links);
    sn_list_init(&port->needs_flush);
    sn_list_init(&port->starved);
    sn_list_init(&port->retired);
    sn_list_init(&port->lingered);
}

static struct sn_route route_of(const struct sn_rc_port *port)
{
    struct sn_route route = {SN_WIRE_RC, 1 + port->place.size, {(uint8_t)port->connector->way}};
    memcpy(route.bytes + 1, port->place.bytes, port->place.size);
    return route;
}

static int32_t start_accepting(struct sn_rc_port *port, struct sn_routes *routes)
{
    int32_t status = port->connector->listen ? port->connector->listen(port) : SENNIT_OK;
    if (status < 0)
        return status;
    port->accepting = true;
    const struct sn_route route = route_of(port);
    sn_routes_add(routes, route.wire_id, route.bytes, route.size);
    return SENNIT_OK;
}

/* The worker's address still has its other routes if this one cannot be offered. */
static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    int32_t status = sn_verbs_may_advertise(port, only)
                         ? start_accepting(sn_rc_port_of(port), routes)
                         : SENNIT_OK;
    if (status >= 0 || status == SENNIT_ERR_NO_RESOURCE)
        return status;
    sn_log(port->host->log, SENNIT_LOG_WARNING, "Peers cannot reach this worker by rc. %s",
           sn_cause());
    return SENNIT_OK;
}

static bool is_multipath(const struct sn_port *port)
{
    const struct sn_devices *devices = port->host->devices;
    const uint64_t *settings = port->host->settings->number;
    uint64_t in_use = 0;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++)
        in_use += at->transport == port->transport && at->in_use;
    return sn_min(in_use * settings[SN_SETTING_PATHS_PER_DEVICE], settings[SN_SETTING_MAX_PATHS]) >
           1;
}

/* Buffers and the shared queue are made with the first link. */
static int32_t open_port(struct sn_host *host, struct sn_port **result)
{
    struct sn_rc_port *port = calloc(1, sizeof *port);
    if (!port)
        return sn_fail_memory();
    init(port, host, sn_verbs_domain_of(host->devices));
    port->port.multipath = is_multipath(&port->port);
    int32_t status = sn_verbs_events_open(&port->events, host);
    if (status >= 0)
        status = port->connector->open(port);
    if (status < 0)
        close_port(&port->port);
    else
        *result = &port->port;
    return sn_verbs_open_status(status);
}

/* ---- Further paths: each further RDMA port gets a port here when it is first wanted ---- */

static int32_t open_further(struct sn_host *host, struct sn_verbs_domain *domain,
                            struct sn_rc_port **result)
{
    struct sn_rc_port *port = calloc(1, sizeof *port);
    if (!port)
        return sn_fail_memory();
    init(port, host, domain);
    int32_t status = sn_verbs_events_open(&port->events, host);
    if (status < 0 || (status = port->connector->open(port)) < 0)
        close_port(&port->port);
    else
        *result = port;
    return status;
}

static const struct sn_device *device_of(struct sn_link *link)
{
    const struct sn_devices *devices = link->port->host->devices;
    const char *name = sn_rc_port_of(link->port)->domain->name;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (at->transport == link->port->transport && strcmp(at->name, name) == 0)
            return at;
    }
    return NULL;
}

static int32_t find_port(struct sn_port *first, const struct sn_device *device,
                         struct sn_port **port)
{
    struct sn_rc_port *last = sn_rc_port_of(first);
    struct sn_host *host = first->host;
    struct sn_verbs_domain *domain;
    for (uint32_t count = 1; strcmp(last->domain->name, device->name) != 0; last = last->further) {
        if (++count > SN_PATHS_MOST)
            return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "a worker uses at most %u RDMA ports",
                           SN_PATHS_MOST);
        if (last->further)
            continue;
        int32_t status = sn_verbs_domain_on(host->devices, host->settings, device->name, &domain);
        if (status < 0 || (status = open_further(host, domain, &last->further)) < 0) {
            sn_log(host->log, SENNIT_LOG_WARNING, "There will be no path by %s. %s", device->name,
                   sn_cause());
            return status;
        }
        host->adopt_port(host, &last->further->port);
    }
    *port = &last->port;
    return SENNIT_OK;
}

static int32_t open_route(struct sn_port *first, const struct sn_device *device,
                          struct sn_port **port, struct sn_route *route)
{
    struct sn_routes routes = {0};
    int32_t status = find_port(first, device, port);
    if (status < 0 || (status = start_accepting(sn_rc_port_of(*port), &routes)) < 0)
        return status;
    *route = routes.at[0];
    return SENNIT_OK;
}

static int32_t port_on(struct sn_link *first, const struct sn_device *device, struct sn_port **port)
{
    return find_port(first->port, device, port);
}

static int32_t route_by(struct sn_link *first, const struct sn_device *device,
                        struct sn_route *route)
{
    struct sn_port *port;
    return open_route(first->port, device, &port, route);
}

static unsigned affinity(struct sn_link *first, const struct sn_device *device,
                         const struct sn_route *route)
{
    struct sn_route own;
    return route_by(first, device, &own) < 0 ? 0 : sn_rc_affinity(&own, route);
}

/* A link that lingered would still let the peer's writes in. */
static void sever(struct sn_link *link)
{
    sn_link_mark_closed(link);
    sn_rc_end(sn_rc_link_of(link), true);
}

static const struct sn_path_ops path_ops = {.device_of = device_of,
                                            .route_by = route_by,
                                            .affinity = affinity,
                                            .port_on = port_on,
                                            .pulse = sn_rc_pulse,
                                            .sever = sever};

/* ---- Every port, for two workers whose first ports cannot reach each other ---- */

static void list_ports(struct sn_port *first, struct sn_routes *routes)
{
    const struct sn_devices *devices = first->host->devices;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        struct sn_route route;
        struct sn_port *port;
        if (at->transport != first->transport || !at->in_use ||
            open_route(first, at, &port, &route) < 0)
            continue;
        route = sn_rc_listed_route(&route, &at->location, port == first);
        sn_routes_add(routes, route.wire_id, route.bytes, route.size);
    }
}

/* The likeliest to reach the route, and of those the best ranked. NULL if none could. */
static struct sn_port *port_towards(struct sn_port *first, const struct sn_route *route)
{
    const struct sn_devices *devices = first->host->devices;
    struct sn_port *best = NULL, *port;
    unsigned best_affinity = 0;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (at->transport != first->transport || !at->in_use || find_port(first, at, &port) < 0)
            continue;
        const struct sn_route own = route_of(sn_rc_port_of(port));
        if (sn_rc_affinity(&own, route) > best_affinity) {
            best = port;
            best_affinity = sn_rc_affinity(&own, route);
        }
    }
    return best;
}

static bool is_new_way(struct sn_port *first, const struct sn_route *listed)
{
    struct sn_rc_port_head head;
    const struct sn_route route = sn_rc_plain_route(listed, &head);
    const struct sn_port *port = port_towards(first, &route);
    return port && (port != first || !(head.flags & SN_RC_FIRST_PORT));
}

static int32_t dial(struct sn_port *first, const struct sn_route *given, uint64_t identity,
                    struct sn_link **link)
{
    struct sn_rc_port_head head;
    const struct sn_route route = sn_rc_plain_route(given, &head);
    bool listed = given->wire_id == SN_WIRE_RC_PORT;
    struct sn_port *port = listed ? port_towards(first, &route) : NULL;
    return sn_rc_dial(port ? port : first, &route, identity, listed, link);
}

static const struct sn_port_list_ops port_list_ops = {
    .wire_id = SN_WIRE_RC_PORT, .advertise = list_ports, .is_new_way = is_new_way};

#else

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    (void)settings;
    (void)devices;
    (void)info;
    return sn_verbs_not_built_in();
}

#endif

const struct sn_transport sn_rc_transport = {
    .name = "rc",
    .summary = "InfiniBand, RoCE or iWARP, with one queue pair for each endpoint.",
    .wire_id = SN_WIRE_RC,
    .has_native_access = true,
    .latency_ns = 1500,
    .bytes_per_second = 12 * SN_SECOND,
    .probe = probe,
#if SN_HAVE_VERBS
    .paths = &path_ops,
    .open = open_port,
    .advertise = advertise,
    .close = close_port,
    .port_list = &port_list_ops,
    .dial = dial,
    .describe_route = sn_rc_describe_route,
    .progress = sn_rc_progress,
    .flush = sn_rc_flush,
    .arm = sn_rc_arm,
#endif
};
