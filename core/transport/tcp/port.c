/*
 * The tcp transport's table and port. It lists the host's interfaces as devices, and advertises a
 * route through each.
 */
#include "base/error.h"
#include "transport/inet.h"
#include "transport/interfaces.h"
#include "transport/tcp/tcp.h"

#include <stdlib.h>

extern const struct sn_transport sn_tcp_transport;

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    info->max_frame = SN_FRAME_MOST;
    info->max_bulk = SN_TCP_MAX_BULK;
    return sn_interfaces_probe(&sn_tcp_transport, settings, devices);
}

/* An address that cannot be bound, such as one that has just gone, is left out. */
static int32_t advertise_some(struct sn_tcp_port *port, bool loopback, uint32_t most,
                              struct sn_routes *routes)
{
    bool everywhere = sn_interfaces_are_all(port->port.host->settings);
    for (const struct sn_device *device = NULL;
         most > 0 && routes->count < SN_ROUTES_MOST &&
         (device = sn_interfaces_next(&port->port, device));) {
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
    sn_tcp_refresh_devices(port);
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
    sn_run_clear(&port->spare_out);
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
