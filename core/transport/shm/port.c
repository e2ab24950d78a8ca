/*
 * The shm transport's table and port. A worker listens on a Unix socket that is named after its
 * identity, so a route needs no bytes. Only processes of the same user are let in.
 */
#include "base/error.h"
#include "base/fd.h"
#include "transport/shm/shm.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

extern const struct sn_transport sn_shm_transport;

/* NULL if there is none. */
static const char *directory_of(const struct sn_settings *settings)
{
    return settings->number[SN_SETTING_SHM_DIRECTORY] ? settings->text[SN_SETTING_SHM_DIRECTORY]
                                                      : NULL;
}

static int32_t open_socket(int *fd)
{
    *fd = SN_FD_OPEN(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return *fd < 0 ? sn_fail_errno("Cannot create a Unix socket") : SENNIT_OK;
}

static bool is_own_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static bool connect_to(int fd, const char *directory, uint64_t identity)
{
    struct sn_shm_name name = sn_shm_name(directory, identity);
    return connect(fd, (struct sockaddr *)&name.address, name.size) == 0;
}

static int32_t connect_socket(int fd, const char *directory, uint64_t identity)
{
    bool connected = connect_to(fd, NULL, identity) ||
                     (directory && errno == ECONNREFUSED && connect_to(fd, directory, identity));
    if (connected && is_own_user(fd))
        return SENNIT_OK;
    if (connected || (directory && errno == EACCES))
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "the peer runs as another user");
    if (errno == EAGAIN)
        return SN_FAIL(SENNIT_ERR_AGAIN, "the peer's backlog is full");
    if (errno == ECONNREFUSED || errno == ENOENT)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE,
                       "the peer is not on this host and in this network namespace%s",
                       directory ? ", nor in the setting shm_directory" : "");
    return sn_fail_errno("Cannot connect to the peer's Unix socket");
}

static int32_t dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link)
{
    (void)route; /* Empty, and left for a later version to state what else it can do. */
    int fd;
    int32_t status = open_socket(&fd);
    if (status >= 0)
        status = connect_socket(fd, directory_of(port->host->settings), identity);
    if (status >= 0)
        return sn_shm_link_dialled(sn_shm_port_of(port), fd, link);
    sn_fd_close(&fd);
    return status;
}

static void accepted(struct sn_acceptor *acceptor, int fd)
{
    struct sn_shm_port *port = sn_shm_port_of(acceptor->port);
    if (is_own_user(fd)) {
        sn_shm_link_accepted(port, fd);
        return;
    }
    sn_log(port->port.host->log, SENNIT_LOG_INFO, "Dropped another user's connection on shm.");
    sn_fd_close(&fd);
}

static int32_t start_accepting(struct sn_acceptor *acceptor, struct sn_port *port,
                               const char *directory)
{
    struct sn_shm_name name = sn_shm_name(directory, port->host->identity);
    int fd;
    if (acceptor->port)
        return SENNIT_OK;
    int32_t status = open_socket(&fd);
    if (status < 0)
        return status;
    if (bind(fd, (struct sockaddr *)&name.address, name.size) == 0)
        return sn_acceptor_start(acceptor, port, fd, accepted);
    sn_fd_close(&fd);
    return sn_fail_errno(directory ? "Cannot bind a Unix socket in the setting shm_directory"
                                   : "Cannot bind a Unix socket");
}

static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    (void)only; /* No other host or user can come this way. */
    struct sn_shm_port *shm = sn_shm_port_of(port);
    const char *directory = directory_of(port->host->settings);
    int32_t status = start_accepting(&shm->acceptor, port, NULL);
    if (status >= 0 && directory)
        status = start_accepting(&shm->in_directory, port, directory);
    if (status >= 0)
        sn_routes_add(routes, SN_WIRE_SHM, NULL, 0);
    return status;
}

static void close_port(struct sn_port *base)
{
    struct sn_shm_port *port = sn_shm_port_of(base);
    const char *directory = directory_of(base->host->settings);
    if (directory)
        unlink(sn_shm_name(directory, base->host->identity).address.sun_path);
    sn_reactor_stop_timer(&base->host->reactor, &port->trim);
    sn_reactor_stop_timer(&base->host->reactor, &port->resend);
    sn_acceptor_stop(&port->in_directory);
    sn_acceptor_stop(&port->acceptor);
    sn_multimap_free(&port->peer_bells);
    sn_segment_unmap(&port->bell_segment);
    sn_fd_close(&port->bell_fd);
    free(port->links);
    free(port);
}

static int32_t open_port(struct sn_host *host, struct sn_port **result)
{
    struct sn_shm_port *port = calloc(1, sizeof *port);
    if (!port)
        return sn_fail_memory();
    port->port = (struct sn_port){.transport = &sn_shm_transport, .host = host};
    sn_list_init(&port->active);
    sn_list_init(&port->grown);
    sn_list_init(&port->unsent);
    sn_multimap_init(&port->peer_bells, host->seed);
    int32_t status = sn_segment_create(&port->bell_segment, "sennit-bell", sizeof(struct sn_bell),
                                       &port->bell_fd);
    if (status < 0) {
        close_port(&port->port);
        return status;
    }
    port->bell = (struct sn_bell *)port->bell_segment.base;
    port->bell->features = SN_SHM_SHARES_WITH_CARE | SN_SHM_WINDOWS;
    if (host->settings->number[SN_SETTING_SHM_SINGLE_COPY] != SN_SINGLE_COPY_OFF)
        port->bell->features |= SN_SHM_SINGLE_COPY;
    *result = &port->port;
    return SENNIT_OK;
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    info->max_frame = sn_ring_max_frame(settings->number[SN_SETTING_SHM_RING_SIZE]);
    info->max_bulk = sn_ring_max_bulk(settings->number[SN_SETTING_SHM_RING_SIZE]);

    const char *directory = directory_of(settings);
    if (directory && sn_shm_check_directory(directory) < 0)
        return SENNIT_ERR_BAD_SETTING;
    if (directory)
        sn_shm_sweep(directory);

    if (sn_segment_limit() < sizeof(struct sn_bell))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "`ulimit -f` leaves no room for shared memory");
    struct sn_segment segment = {0};
    int fd;
    int32_t status = sn_segment_create(&segment, "sennit-probe", 1, &fd);
    sn_segment_unmap(&segment);
    sn_fd_close(&fd);
    if (status >= 0)
        status = open_socket(&fd);
    sn_fd_close(&fd);
    if (status < 0)
        return status;
    return sn_devices_add(devices, &sn_shm_transport, "memory", "",
                          sn_settings_allow(settings, SN_SETTING_TRANSPORTS, "shm"));
}

const struct sn_transport sn_shm_transport = {
    .name = "shm",
    .summary = "Shared memory, between the processes of one user on one host.",
    .wire_id = SN_WIRE_SHM,
    .maps_regions = true,
    .stays_on_host = true,
    .descriptor_per_link = true,
    .latency_ns = 150,
    .bytes_per_second = 10 * SN_SECOND,
    .probe = probe,
    .open = open_port,
    .advertise = advertise,
    .close = close_port,
    .dial = dial,
    .progress = sn_shm_progress,
    .arm = sn_shm_arm,
};
