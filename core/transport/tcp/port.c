/*
 * The tcp transport's table and port. It lists the host's interfaces as devices, and advertises a
 * route through each.
 */
#include "base/error.h"
#include "transport/inet.h"
#include "transport/rank.h"
#include "transport/tcp/tcp.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

extern const struct sn_transport sn_tcp_transport;

static bool is_usable(const struct ifaddrs *entry, union sn_inet *inet)
{
    return (entry->ifa_flags & IFF_UP) && sn_inet_from(inet, entry->ifa_addr) &&
           !(inet->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&inet->v6.sin6_addr));
}

/* Reads the interface's speed and distance from sysfs, which knows no label after a colon. */
static void assess(struct sn_device *device)
{
    char directory[sizeof "/sys/class/net/" + sizeof device->name];
    (void)snprintf(directory, sizeof directory, "/sys/class/net/%.*s",
                   (int)strcspn(device->name, ":"), device->name);
    device->megabits = sn_interface_megabits(directory);
    sn_device_locate(device, directory);
}

static int32_t add_devices(const struct sn_settings *settings, const struct ifaddrs *list,
                           struct sn_devices *devices)
{
    bool allowed = sn_settings_allow(settings, SN_SETTING_TRANSPORTS, "tcp");
    uint32_t first = devices->count;
    for (; list; list = list->ifa_next) {
        union sn_inet inet;
        char address[SN_HOST_TEXT_SIZE];
        if (!is_usable(list, &inet))
            continue;
        sn_inet_host(&inet, address);
        bool in_use = allowed && sn_settings_allow(settings, SN_SETTING_INTERFACES, list->ifa_name);
        int32_t status =
            sn_devices_add(devices, &sn_tcp_transport, list->ifa_name, address, in_use);
        if (status < 0)
            return status;
        if (in_use && !sn_inet_is_loopback(&inet))
            assess(&devices->at[devices->count - 1]);
    }
    sn_devices_rank(devices, first);
    return SENNIT_OK;
}

static int32_t check_interface_names(const struct sn_settings *settings, const struct ifaddrs *list)
{
    size_t capacity = 1;
    for (const struct ifaddrs *at = list; at; at = at->ifa_next)
        capacity += strlen(at->ifa_name) + 2;
    char *names = malloc(capacity);
    if (!names)
        return sn_fail_memory();
    struct sn_text text = sn_text_on(names, capacity);
    for (const struct ifaddrs *at = list; at; at = at->ifa_next) {
        if (!sn_settings_list_has(names, sn_span_of(at->ifa_name)))
            sn_text_add(&text, "%s%s", text.length ? ", " : "", at->ifa_name);
    }
    int32_t status = sn_settings_check_list(settings, SN_SETTING_INTERFACES, names);
    free(names);
    return status;
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    struct ifaddrs *list;
    info->max_frame = SN_FRAME_MOST;
    info->max_bulk = SN_TCP_MAX_BULK;
    if (getifaddrs(&list) < 0)
        return sn_fail_errno("Cannot list the network interfaces");
    int32_t status = check_interface_names(settings, list);
    if (status >= 0)
        status = add_devices(settings, list, devices);
    freeifaddrs(list);
    return status;
}

/* An address that cannot be bound, such as one that has just gone, is left out. */
static int32_t advertise_some(struct sn_tcp_port *port, bool loopback, uint32_t most,
                              struct sn_routes *routes)
{
    const struct sn_devices *devices = port->port.host->devices;
    bool everywhere = sn_settings_allow(port->port.host->settings, SN_SETTING_INTERFACES, "all");
    for (uint32_t i = 0; i < devices->count && most > 0 && routes->count < SN_ROUTES_MOST; i++) {
        const struct sn_device *device = &devices->at[i];
        if (device->transport != &sn_tcp_transport || !device->in_use)
            continue;
        union sn_inet inet = sn_inet_of_device(device);
        if (sn_inet_is_loopback(&inet) != loopback)
            continue;
        int32_t status = sn_tcp_listen_on(port, device, everywhere, routes);
        if (status >= 0)
            most--;
        else if (status != SENNIT_ERR_BAD_ADDRESS)
            return status;
    }
    return SENNIT_OK;
}

/* Loopback serves the fewest peers, so it is the route that a compact address goes without. */
static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    (void)only; /* A listener is itself the way in by tcp, so only the worker's address asks. */
    int32_t status = advertise_some(sn_tcp_port_of(port), false, SN_ROUTES_MOST / 2, routes);
    return status < 0 ? status : advertise_some(sn_tcp_port_of(port), true, 1, routes);
}

static void close_port(struct sn_port *base)
{
    struct sn_tcp_port *port = sn_tcp_port_of(base);
    while (port->listener_count > 0)
        sn_tcp_listener_ops.close(port->listeners[--port->listener_count]);
    sn_reactor_stop_timer(&base->host->reactor, &port->keepalive);
    free(port->scratch);
    free(port->records_in);
    sn_run_clear(&port->records_out);
    free(port);
}

static int32_t open_port(struct sn_host *host, struct sn_port **result)
{
    struct sn_tcp_port *port = calloc(1, sizeof *port);
    if (!port)
        return sn_fail_memory();
    port->port = (struct sn_port){.transport = &sn_tcp_transport, .host = host};
    port->port.multipath = sn_tcp_is_multipath(&port->port);
    sn_list_init(&port->needs_flush);
    sn_list_init(&port->unconfirmed);
    sn_tcp_wait_at_exit(host->settings);
    *result = &port->port;
    return SENNIT_OK;
}

const struct sn_transport sn_tcp_transport = {
    .name = "tcp",
    .summary = "TCP over IPv4 or IPv6, with one connection for each path of an endpoint.",
    .wire_id = SN_WIRE_TCP,
    .descriptor_per_link = true,
    .latency_ns = 10000,
    .bytes_per_second = 2 * SN_SECOND,
    .max_eager = 256 * SN_KIB,
    .listeners = &sn_tcp_listener_ops,
    .waits_at_exit = true,
    .encrypts = true,
    .paths = &sn_tcp_path_ops,
    .probe = probe,
    .open = open_port,
    .advertise = advertise,
    .close = close_port,
    .dial = sn_tcp_dial,
    .describe_route = sn_inet_describe_route,
    .progress = sn_tcp_progress,
    .flush = sn_tcp_flush,
    .arm = sn_tcp_arm,
};
