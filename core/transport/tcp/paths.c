/*
 * Finds further paths between two workers: one connection for each interface that the kernel's
 * routes lead through. Unless the user names the interfaces, it adds only those that are as private
 * as the first connection.
 */
#include "base/error.h"
#include "transport/interfaces.h"
#include "transport/netif.h"
#include "transport/tcp/tcp.h"

#include <linux/tcp.h>
#include <stdlib.h>

bool sn_tcp_is_multipath(const struct sn_port *port)
{
    const struct sn_host *host = port->host;
    const struct sn_device *first = NULL;
    if (host->settings->number[SN_SETTING_MAX_PATHS] == 1)
        return false;
    for (uint32_t i = 0; i < host->devices->count; i++) {
        const struct sn_device *device = &host->devices->at[i];
        union sn_inet inet = sn_inet_of_device(device);
        if (device->transport != port->transport || !device->in_use || sn_inet_is_loopback(&inet))
            continue;
        if (first && strcmp(first->name, device->name) != 0)
            return true;
        first = device;
    }
    return host->settings->number[SN_SETTING_PATHS_PER_DEVICE] > 1;
}

void sn_tcp_refresh_devices(struct sn_port *port)
{
    sn_interfaces_refresh(port);
    port->multipath = sn_tcp_is_multipath(port);
}

static void review(struct sn_port *port)
{
    uint64_t now = sn_now_coarse();
    if (now < sn_tcp_port_of(port)->review_due ||
        port->host->settings->number[SN_SETTING_MAX_PATHS] == 1)
        return;
    sn_tcp_port_of(port)->review_due = now + SN_SECOND;
    sn_tcp_refresh_devices(port);
}

static void name_own_end(int fd, char host[SN_HOST_TEXT_SIZE])
{
    union sn_inet own = {0};
    getsockname(fd, &own.any, &(socklen_t){sizeof own});
    own = sn_inet_unmapped(&own);
    sn_inet_host(&own, host);
}

static const struct sn_device *device_of(struct sn_link *link)
{
    const struct sn_devices *devices = link->port->host->devices;
    char host[SN_HOST_TEXT_SIZE];
    name_own_end(sn_tcp_link_of(link)->socket.fd, host);
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (at->transport == link->port->transport && strcmp(at->address, host) == 0)
            return at;
    }
    return NULL;
}

/* ---- Which interfaces may be added. All may, if the setting interfaces names them. ---- */

static bool names_interfaces(const struct sn_link *link)
{
    return sn_interfaces_are_named(link->port->host->settings);
}

/* Whether the device is neither a tunnel nor loopback, and has `peer`, if given, in its subnet. */
static bool is_wire(const struct sn_device *device, const union sn_inet *peer)
{
    struct sn_netifs list;
    bool found = false;
    if (!device || sn_netifs_list(&list) < 0)
        return false;
    for (const struct sn_netif *at = list.at; at != list.at + list.count && !found; at++)
        found = strcmp(at->name, device->name) == 0 &&
                !(at->flags & (IFF_LOOPBACK | IFF_POINTOPOINT | IFF_NOARP)) &&
                (!peer || sn_inet_shared_bits(&at->address, peer) >= at->prefix_bits);
    free(list.at);
    return found;
}

/*
 * A connection by a tunnel or a forwarded port may owe its privacy to that, so it takes no other
 * way. And a far slower interface would add less than it risks.
 */
static bool may_add(struct sn_link *first, const struct sn_device *device)
{
    enum {
        MOST_TIMES_SLOWER = 8
    };
    const struct sn_device *used = device_of(first);
    if (used == device || names_interfaces(first))
        return true;
    return is_wire(used, NULL) && is_wire(device, NULL) &&
           (device->megabits == 0 || device->megabits >= used->megabits / MOST_TIMES_SLOWER);
}

/* ---- Routes ---- */

static int32_t route_by(struct sn_link *first, const struct sn_device *device,
                        struct sn_route *route)
{
    assert(device);
    struct sn_routes routes = {0};
    union sn_inet inet = sn_inet_of_device(device);
    /* Another loopback address would add nothing but an open port. */
    if (!may_add(first, device) || (sn_inet_is_loopback(&inet) && device != device_of(first)))
        return sn_fail_status(SENNIT_ERR_UNREACHABLE);
    int32_t status = sn_tcp_listen_on(sn_tcp_port_of(first->port), device, false, &routes);
    *route = routes.at[0];
    return status;
}

static bool leaves_by(const union sn_inet *peer, const struct sn_device *device)
{
    assert(device);
    union sn_inet source, own = sn_inet_of_device(device);
    return sn_inet_source_for(peer, &source) && sn_inet_same_host(&source, &own);
}

static bool is_known_peer(struct sn_link *first, const char *host)
{
    union sn_inet peer;
    socklen_t size = sizeof peer;
    char known[SN_HOST_TEXT_SIZE] = "";
    if (getpeername(sn_tcp_link_of(first)->socket.fd, &peer.any, &size) == 0)
        sn_inet_host(&peer, known);
    return strcmp(known, host) == 0;
}

/*
 * An address that this host has too, as many have a container bridge's, would lead back here. And
 * if the peer is here, every interface is the loopback, so a second one gains nothing.
 */
static unsigned affinity(struct sn_link *first, const struct sn_device *device,
                         const struct sn_route *route)
{
    union sn_inet peer;
    char host[SN_HOST_TEXT_SIZE];
    if (sn_inet_from_route(&peer, route) < 0)
        return 0;
    sn_inet_host(&peer, host);
    if ((sn_inet_is_loopback(&peer) || strcmp(host, device->address) == 0) &&
        device != device_of(first))
        return 0;
    if (!leaves_by(&peer, device) || !may_add(first, device))
        return 0;
    /* A default route leads to any address, whoever has it there. */
    return is_wire(device, &peer) || is_known_peer(first, host) ? 2 : names_interfaces(first);
}

static int32_t port_on(struct sn_link *first, const struct sn_device *device, struct sn_port **port)
{
    (void)device;
    *port = first->port;
    return SENNIT_OK;
}

/*
 * A kernel answers only one probe of its closed window in half a second, so a live one skips an
 * early probe. The next follows within a second.
 */
static bool has_ignored_probe(const struct tcp_info *info)
{
    enum {
        EXCUSED_MILLISECONDS = 1600
    };
    bool is_excused = info->tcpi_snd_wnd == 0 && info->tcpi_last_ack_recv < EXCUSED_MILLISECONDS;
    return info->tcpi_probes > (is_excused ? 1 : 0);
}

/* An ack is late once the kernel has had to try again. */
static struct sn_pulse pulse(struct sn_link *link)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(sn_tcp_link_of(link)->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    bool overdue = info.tcpi_retransmits > 0 || has_ignored_probe(&info);
    return (struct sn_pulse){.busy = overdue || info.tcpi_unacked > 0 ||
                                     info.tcpi_notsent_bytes > 0 ||
                                     link->handed_over != link->taken,
                             .overdue = overdue,
                             .answers = info.tcpi_bytes_acked};
}

const struct sn_path_ops sn_tcp_path_ops = {.device_of = device_of,
                                            .route_by = route_by,
                                            .affinity = affinity,
                                            .port_on = port_on,
                                            .review = review,
                                            .round_trip = sn_tcp_settled_round_trip,
                                            .pulse = pulse};
