/*
 * The udp transport: the pooled core over UDP. An interface is one socket on one address. Its
 * initiators share that socket, so a peer sees one source, and one system call carries the packets
 * of many links.
 *
 * A socket is opened when it is first needed, to dial or to advertise a route. No route is
 * advertised unless the setting transports names udp.
 */
#include "base/error.h"
#include "transport/interfaces.h"
#include "transport/pooled/pooled.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/ioctl.h>

extern const struct sn_transport sn_udp_transport;

enum {
    SEND_BATCH = 32,
    RECEIVE_BATCH = 16,
    LARGEST_PACKET = 8 * SN_KIB + 128,
    /* IPv6's and UDP's. */
    HEADERS = 48,
    SOCKET_BUFFER = 4 * SN_MIB
};

/* Made when the socket is first used. */
struct batches {
    struct mmsghdr out[SEND_BATCH], in[RECEIVE_BATCH];
    struct iovec out_pieces[SEND_BATCH], in_pieces[RECEIVE_BATCH];
    union sn_inet targets[SEND_BATCH], sources[RECEIVE_BATCH];
    struct sn_packet *packets[SEND_BATCH];
    char received[RECEIVE_BATCH][LARGEST_PACKET];
};

struct udp_iface {
    struct sn_iface iface;
    struct sn_watch socket;
    union sn_inet inet;
    struct batches *batches;
    unsigned batched;
    bool has_bounces;
};

static struct udp_iface *udp_of(struct sn_iface *iface)
{
    return SN_CONTAINER(iface, struct udp_iface, iface);
}

static int32_t resolve(struct sn_iface *iface, const struct sn_route *route,
                       const struct iovec *source, union sn_destination *to)
{
    (void)iface;
    if (!source)
        return sn_inet_from_route(&to->inet, route);
    sn_inet_from(&to->inet, source->iov_base);
    return SENNIT_OK;
}

/* ---- Sending ---- */

static bool has_batches(struct udp_iface *udp)
{
    if (SN_LIKELY(udp->batches))
        return true;
    struct batches *batches = udp->batches = malloc(sizeof *batches);
    for (int i = 0; batches && i < RECEIVE_BATCH; i++) {
        batches->in_pieces[i] = (struct iovec){batches->received[i], LARGEST_PACKET};
        batches->in[i].msg_hdr = (struct msghdr){.msg_name = &batches->sources[i],
                                                 .msg_namelen = sizeof(union sn_inet),
                                                 .msg_iov = &batches->in_pieces[i],
                                                 .msg_iovlen = 1};
    }
    return batches;
}

static const char *explain(int error)
{
    return error == ECONNREFUSED ? "its port is closed" : "the network has no way there";
}

/*
 * A call can fail with the news of an earlier packet, so each is tried twice. One that the kernel
 * will not take is lost like any other.
 */
static void flush(struct sn_iface *iface)
{
    struct udp_iface *udp = udp_of(iface);
    struct batches *batches = udp->batches;
    bool retried = false;
    for (unsigned done = 0; done < udp->batched;) {
        int count = sendmmsg(udp->socket.fd, batches->out + done, udp->batched - done, 0);
        bool gives_up = count < 0 && retried;
        if (gives_up && (errno == ENETUNREACH || errno == EHOSTUNREACH || errno == EINVAL))
            sn_iface_bounce(iface, &batches->packets[done]->head, false, explain(errno));
        udp->has_bounces |= count < 0;
        retried = count < 0 && !retried;
        done += count < 0 ? gives_up : (unsigned)count;
    }
    for (unsigned i = 0; i < udp->batched; i++)
        sn_iface_complete(iface, batches->packets[i], SN_OUTCOME_DONE, NULL);
    udp->batched = 0;
}

static int32_t post(struct sn_iface *iface, const union sn_destination *to,
                    struct sn_packet *packet)
{
    struct udp_iface *udp = udp_of(iface);
    if (!has_batches(udp))
        return sn_fail_memory();
    if (udp->batched == SEND_BATCH)
        flush(iface);
    struct batches *batches = udp->batches;
    unsigned at = udp->batched++;
    batches->packets[at] = packet;
    batches->targets[at] = to->inet;
    batches->out_pieces[at] = (struct iovec){&packet->head, packet->size};
    batches->out[at].msg_hdr = (struct msghdr){.msg_name = &batches->targets[at],
                                               .msg_namelen = sn_inet_size(&udp->inet),
                                               .msg_iov = &batches->out_pieces[at],
                                               .msg_iovlen = 1};
    return SENNIT_OK;
}

/* ---- Receiving ---- */

/* Returns how many packets came. An error is the news of a bounce, with packets behind it. */
static int receive(struct udp_iface *udp)
{
    struct batches *batches = udp->batches;
    int count = recvmmsg(udp->socket.fd, batches->in, RECEIVE_BATCH, 0, NULL);
    if (count < 0 && errno != EAGAIN) {
        udp->has_bounces = true;
        return RECEIVE_BATCH;
    }
    for (int i = 0; i < count; i++) {
        struct iovec source = {&batches->sources[i], sn_inet_size(&udp->inet)};
        if (!(batches->in[i].msg_hdr.msg_flags & MSG_TRUNC))
            sn_iface_receive(&udp->iface, batches->received[i], batches->in[i].msg_len, &source);
    }
    return count < 0 ? 0 : count;
}

struct bounce {
    struct sn_packet_head head;
    /* 0 if it says nothing of the peer. */
    int error;
};

static bool read_bounce(struct udp_iface *udp, struct bounce *bounce)
{
    _Alignas(struct cmsghdr) char
        notes[CMSG_SPACE(sizeof(struct sock_extended_err) + sizeof(union sn_inet))];
    struct iovec piece = {&bounce->head, sizeof bounce->head};
    struct msghdr message = {
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = notes, .msg_controllen = sizeof notes};
    struct sock_extended_err error = {0};
    ssize_t size = recvmsg(udp->socket.fd, &message, MSG_ERRQUEUE);
    if (size == sizeof bounce->head && CMSG_FIRSTHDR(&message))
        memcpy(&error, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof error);
    bounce->error = error.ee_errno == EMSGSIZE ? 0 : (int)error.ee_errno;
    return size >= 0;
}

/* ICMP quotes the packet, and so the link's ids. What the peer had sent comes before its death. */
static void take_bounces(struct udp_iface *udp)
{
    enum {
        MOST_BATCHES = 1024
    };
    struct bounce bounces[RECEIVE_BATCH];
    int count = 0;
    while (count < RECEIVE_BATCH && read_bounce(udp, &bounces[count]))
        count++;
    udp->has_bounces = count == RECEIVE_BATCH;
    for (int i = 0; count > 0 && i < MOST_BATCHES && receive(udp) > 0; i++) {
    }
    for (int i = 0; i < count; i++) {
        if (bounces[i].error != 0)
            sn_iface_bounce(&udp->iface, &bounces[i].head, bounces[i].error == ECONNREFUSED,
                            explain(bounces[i].error));
    }
}

static bool poll_socket(struct sn_iface *iface)
{
    struct udp_iface *udp = udp_of(iface);
    if (!udp->batches)
        return false;
    bool worked = receive(udp) > 0;
    if (udp->has_bounces)
        take_bounces(udp);
    return worked;
}

/* The port's progress follows, and reads the socket. */
static bool socket_ready(struct sn_watch *watch, uint32_t events)
{
    struct udp_iface *udp = SN_CONTAINER(watch, struct udp_iface, socket);
    udp->has_bounces |= events & EPOLLERR;
    if (has_batches(udp))
        sn_iface_keep_polling(&udp->iface);
    return false;
}

/* ---- Interfaces ---- */

static void stop(struct sn_iface *iface)
{
    sn_reactor_discard(&iface->port->port.host->reactor, &udp_of(iface)->socket);
}

static void free_iface(struct sn_iface *iface)
{
    free(udp_of(iface)->batches);
    free(udp_of(iface));
}

static uint16_t packet_size_on(int fd, const struct sn_device *device)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, device->name, sizeof request.ifr_name - 1);
    uint64_t mtu = ioctl(fd, SIOCGIFMTU, &request) < 0 ? 0 : (uint64_t)request.ifr_mtu;
    return (uint16_t)sn_min(sn_max(sn_excess(mtu, HEADERS), SN_PACKET_SIZE_LEAST), LARGEST_PACKET);
}

static int32_t bind_number(void *argument, uint16_t number)
{
    struct udp_iface *udp = argument;
    socklen_t size = sn_inet_size(&udp->inet);
    sn_inet_set_port(&udp->inet, number);
    if (bind(udp->socket.fd, &udp->inet.any, size) < 0 ||
        getsockname(udp->socket.fd, &udp->inet.any, &size) < 0)
        return errno == EADDRNOTAVAIL ? SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "an address has gone")
                                      : sn_fail_errno("Cannot bind a UDP socket");
    return SENNIT_OK;
}

/* Where a router's links are narrower than both ends', IP fragments the packets. */
static int32_t bind_socket(struct udp_iface *udp)
{
    int on = 1, room = SOCKET_BUFFER, fragment = IP_PMTUDISC_DONT;
    int32_t status = sn_inet_socket(udp->inet.any.sa_family, SOCK_DGRAM, &udp->socket.fd);
    if (status < 0)
        return status;
    int fd = udp->socket.fd;
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &fragment, sizeof fragment);
    if (sn_inet_is_v6(&udp->inet))
        setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof on);
    else
        setsockopt(fd, IPPROTO_IP, IP_RECVERR, &on, sizeof on);
    return sn_inet_open_free_port(udp->iface.port->port.host, bind_number, udp);
}

static int32_t open_iface(struct sn_pooled_port *port, const struct sn_device *device)
{
    struct sn_routes own = {0};
    struct udp_iface *udp = malloc(sizeof *udp);
    if (!udp)
        return sn_fail_memory();
    *udp = (struct udp_iface){
        .iface.port = port, .socket.ready = socket_ready, .inet = sn_inet_of_device(device)};
    int32_t status = bind_socket(udp);
    if (status < 0 ||
        (status = sn_reactor_watch(&port->port.host->reactor, &udp->socket, EPOLLIN)) < 0) {
        stop(&udp->iface);
        free_iface(&udp->iface);
        return status;
    }
    sn_inet_add_route(&own, &udp->inet, true);
    udp->iface.route = own.at[0];
    udp->iface.route.wire_id = SN_WIRE_UDP;
    udp->iface.routed = !sn_inet_is_loopback(&udp->inet);
    udp->iface.packet_size = packet_size_on(udp->socket.fd, device);
    return sn_iface_add(port, &udp->iface);
}

/* Finds or opens the device's interface. An unusable address gives SENNIT_ERR_BAD_ADDRESS. */
static int32_t iface_on(struct sn_pooled_port *port, const struct sn_device *device,
                        struct sn_iface **iface)
{
    const union sn_inet inet = sn_inet_of_device(device);
    uint32_t index = 0;
    while (index < port->scheduler.pool_count &&
           !sn_inet_same_host(&udp_of(port->ifaces[index])->inet, &inet))
        index++;
    if (index == SN_POOLS_MOST)
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "a worker uses at most %u addresses", SN_POOLS_MOST);
    int32_t status = index < port->scheduler.pool_count ? SENNIT_OK : open_iface(port, device);
    *iface = port->ifaces[index];
    return status;
}

/* An address that cannot be bound is left out. */
static int32_t advertise_some(struct sn_pooled_port *port, bool loopback, const char *only,
                              struct sn_routes *routes)
{
    for (const struct sn_device *at = NULL; (at = sn_interfaces_next(&port->port, at));) {
        union sn_inet inet = sn_inet_of_device(at);
        struct sn_iface *iface;
        if (sn_inet_is_loopback(&inet) != loopback || (only && strcmp(only, at->address) != 0))
            continue;
        int32_t status = iface_on(port, at, &iface);
        if (status >= 0)
            sn_iface_advertise(iface, routes);
        if (status != SENNIT_ERR_BAD_ADDRESS && (status < 0 || loopback))
            return status;
    }
    return SENNIT_OK;
}

/* One loopback address comes first. */
static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    if (!sn_settings_name(port->host->settings, SN_SETTING_TRANSPORTS, "udp"))
        return SENNIT_OK;
    sn_interfaces_refresh(port);
    int32_t status = advertise_some(sn_pooled_port_of(port), true, only, routes);
    return status < 0 ? status : advertise_some(sn_pooled_port_of(port), false, only, routes);
}

/* The device whose address has the most in common with this one, of those that could reach it. */
static const struct sn_device *nearest_to(const struct sn_port *port, const union sn_inet *inet,
                                          bool *is_same)
{
    const struct sn_device *nearest = NULL;
    int best = -1;
    *is_same = false;
    for (const struct sn_device *at = NULL; (at = sn_interfaces_next(port, at));) {
        union sn_inet own = sn_inet_of_device(at);
        if (sn_inet_is_loopback(&own) != sn_inet_is_loopback(inet) ||
            sn_inet_shared_bits(&own, inet) <= best)
            continue;
        best = sn_inet_shared_bits(&own, inet);
        nearest = at;
        *is_same = sn_inet_same_host(&own, inet);
    }
    return nearest;
}

/* The kernel's routes choose, if the settings allow their choice. Its interface may be new. */
static int32_t choose(struct sn_pooled_port *port, const struct sn_route *route,
                      struct sn_iface **iface)
{
    union sn_inet peer, source;
    bool is_known;
    int32_t status = sn_inet_from_route(&peer, route);
    if (status < 0)
        return status;
    if (sn_inet_is_loopback(&peer) || !sn_inet_source_for(&peer, &source))
        source = peer;
    const struct sn_device *device = nearest_to(&port->port, &source, &is_known);
    if (!is_known) {
        sn_interfaces_refresh(&port->port);
        device = nearest_to(&port->port, &source, &is_known);
    }
    if (!is_known)
        device = nearest_to(&port->port, &peer, &is_known);
    if (!device)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "nothing in the setting interfaces leads there");
    return iface_on(port, device, iface);
}

static const struct sn_carrier carrier = {.choose = choose,
                                          .resolve = resolve,
                                          .post = post,
                                          .flush = flush,
                                          .poll = poll_socket,
                                          .stop = stop,
                                          .free = free_iface};

/* ---- The transport ---- */

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    sn_pooled_state_limits(info);
    return sn_interfaces_probe(&sn_udp_transport, settings, devices);
}

static int32_t open_port(struct sn_host *host, struct sn_port **result)
{
    return sn_pooled_open(&sn_udp_transport, &carrier, host, result);
}

const struct sn_transport sn_udp_transport = {
    .name = "udp",
    .summary = "Pooled initiators over UDP. A worker takes connections on it only if it is named "
               "in the setting transports.",
    .wire_id = SN_WIRE_UDP,
    .pooled = true,
    .latency_ns = 12000,
    .bytes_per_second = SN_SECOND,
    .probe = probe,
    .open = open_port,
    .advertise = advertise,
    .close = sn_pooled_close,
    .dial = sn_pooled_dial,
    .describe_route = sn_inet_describe_route,
    .progress = sn_pooled_progress,
    .flush = sn_pooled_flush,
    .arm = sn_pooled_arm,
    .add_stats = sn_pooled_add_stats,
};
