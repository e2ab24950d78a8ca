/* Makes a link of a dialled or an accepted socket, handles that socket's events, and closes it. */
#include "base/error.h"
#include "base/fd.h"
#include "transport/inet.h"
#include "transport/tcp/tcp.h"

#include <errno.h>
#include <stdlib.h>

static void finish_connecting(struct sn_tcp_link *tcp)
{
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(tcp->socket.fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0 && sn_reactor_watch(&tcp->link.port->host->reactor, &tcp->socket, EPOLLIN) < 0)
        error = ENOMEM;
    if (error != 0) {
        sn_tcp_fail(tcp, error);
        return;
    }
    tcp->link.reached = true;
    tcp->link.events->connected(&tcp->link);
}

static bool socket_ready(struct sn_watch *watch, uint32_t events)
{
    struct sn_tcp_link *tcp = SN_CONTAINER(watch, struct sn_tcp_link, socket);
    bool was_hot = sn_tcp_port_of(tcp->link.port)->hot == tcp;
    if (!tcp->link.reached) {
        finish_connecting(tcp);
        return true;
    }
    if (events & EPOLLOUT)
        sn_tcp_flush_link(tcp);
    if (tcp->link.closed || !(events & ~(uint32_t)EPOLLOUT) || !sn_tcp_receive(tcp))
        return true;
    if (!tcp->link.closed)
        sn_tcp_note_heard(tcp);
    return !was_hot;
}

static void name_peer(struct sn_link *link, struct sn_text *text)
{
    union sn_inet peer;
    socklen_t size = sizeof peer;
    if (getpeername(sn_tcp_link_of(link)->socket.fd, &peer.any, &size) == 0)
        sn_inet_describe(&peer, text);
}

static void close_link(struct sn_link *link)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    struct sn_tcp_port *port = sn_tcp_port_of(link->port);
    sn_tcp_end_backlog(tcp);
    tcp->backlog_check_due = SN_NEVER;
    sn_tcp_write_gathered(tcp);
    sn_run_clear(&port->spare_out);
    sn_tcp_leave_to_kernel(tcp->socket.fd);
    sn_reactor_discard(&port->port.host->reactor, &tcp->socket);
    port->port.host->reactor.data_sockets--;
    sn_list_remove(&tcp->needs_flush);
    sn_list_remove(&tcp->unconfirmed);
    if (port->hot == tcp)
        port->hot = NULL;
    if (port->hot_before_sleep == tcp)
        port->hot_before_sleep = NULL;
    sn_link_mark_closed(link);
}

static void free_link(struct sn_link *link)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    sn_run_clear(&tcp->in);
    sn_run_clear(&tcp->out);
    sn_tcp_free_sealed(tcp);
    free(tcp);
}

static const struct sn_link_ops link_ops = {.send_short = sn_tcp_send_short,
                                            .send = sn_tcp_send,
                                            .seal = sn_tcp_seal,
                                            .check = sn_tcp_check,
                                            .unconfirmed = sn_tcp_unconfirmed,
                                            .least_round_trip = sn_tcp_least_round_trip,
                                            .name_peer = name_peer,
                                            .close = close_link,
                                            .free = free_link};

/* Takes the socket. */
static int32_t create_link(struct sn_port *port, int fd, bool reached, struct sn_link **link)
{
    struct sn_tcp_link *tcp = malloc(sizeof *tcp);
    if (!tcp) {
        sn_fd_close(&fd);
        return sn_fail_memory();
    }
    *tcp = (struct sn_tcp_link){.link = {.ops = &link_ops,
                                         .max_frame = SN_FRAME_MOST,
                                         .max_bulk = SN_TCP_MAX_BULK,
                                         .reached = reached,
                                         .port = port},
                                .socket = {.fd = fd, .ready = socket_ready}};
    sn_list_init(&tcp->needs_flush);
    sn_list_init(&tcp->unconfirmed);
    sn_tcp_start_keepalive(port->host->settings, fd);
    port->host->reactor.data_sockets++;
    int32_t status =
        sn_reactor_watch(&port->host->reactor, &tcp->socket, reached ? EPOLLIN : EPOLLOUT);
    if (status < 0)
        close_link(&tcp->link);
    else
        *link = &tcp->link;
    return status;
}

/* The kernel has one errno for no free port and for no address to send from. */
static int32_t fail_to_connect(const union sn_inet *peer)
{
    union sn_inet source;
    int error = errno;
    if (error == EADDRNOTAVAIL && (sn_inet_source_for(peer, &source) || errno == EAGAIN))
        return sn_inet_fail_for_ports();
    errno = error;
    return sn_fail_errno("Cannot connect");
}

int32_t sn_tcp_dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link)
{
    (void)identity;
    union sn_inet peer;
    int fd = -1;
    int32_t status = sn_inet_from_route(&peer, route);
    if (status >= 0)
        status = sn_tcp_socket(port->host, peer.any.sa_family, &fd);
    if (status < 0)
        return status;
    if (connect(fd, &peer.any, sn_inet_size(&peer)) == 0 || errno == EINPROGRESS)
        return create_link(port, fd, false, link);
    sn_fd_close(&fd);
    return fail_to_connect(&peer);
}

void sn_tcp_accepted(struct sn_port *port, int fd, void *cookie)
{
    struct sn_host *host = port->host;
    struct sn_link *link = NULL;
    if (create_link(port, fd, true, &link) < 0) {
        sn_log(host->log, SENNIT_LOG_WARNING, "Dropped a connection on tcp: %s", sn_cause());
        return;
    }
    host->accepted(host, link, cookie);
    if (!link->closed)
        link->events->connected(link);
}
