/*
 * A link's socket: how it is made, what the reactor watches it for, and how its errors are
 * reported.
 */
#include "base/error.h"
#include "transport/inet.h"
#include "transport/tcp/tcp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

/* Accepted sockets inherit these options. */
int32_t sn_tcp_socket(const struct sn_host *host, int family, int *fd)
{
    int on = 1, buffer_size = (int)host->settings->number[SN_SETTING_TCP_BUFFER_SIZE];
    int32_t status = sn_inet_socket(family, SOCK_STREAM, fd);
    if (status < 0)
        return status;
    setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (buffer_size > 0) {
        setsockopt(*fd, SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof buffer_size);
        setsockopt(*fd, SOL_SOCKET, SO_RCVBUF, &buffer_size, sizeof buffer_size);
    }
    return SENNIT_OK;
}

void sn_tcp_watch(struct sn_tcp_link *tcp)
{
    const struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    bool polled = port->hot == tcp && port->hot_hits >= SN_TCP_HITS_BEFORE_UNWATCHING;
    uint32_t events = (polled ? 0 : EPOLLIN) | (tcp->stalled && !tcp->backlog ? EPOLLOUT : 0);
    if (sn_reactor_watch(&port->port.host->reactor, &tcp->socket, events) < 0)
        sn_tcp_fail_later(tcp, ENOMEM);
}

void sn_tcp_fail(struct sn_tcp_link *tcp, int error)
{
    if (error == SN_TCP_ERROR_OF_TLS) {
        const struct sn_tcp_sealed *sealed = tcp->sealed;
        tcp->link.events->failed(&tcp->link, sealed->status,
                                 sealed->why ? sealed->why : "TLS failed");
        return;
    }
    char buffer[128];
    const char *why = sn_errno_text(error, buffer, sizeof buffer);
    tcp->link.forgotten = error == ECONNRESET || (error == ETIMEDOUT && tcp->link.reached);
    tcp->link.port_closed = error == ECONNREFUSED;
    tcp->link.hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
    if (tcp->link.hung_up)
        why = "the other side exited or aborted the connection";
    else if (error == ETIMEDOUT && tcp->link.reached)
        why = "its host did not answer within the setting peer_timeout";
    tcp->link.events->failed(&tcp->link,
                             error == ENOMEM ? SENNIT_ERR_NO_MEMORY : SENNIT_ERR_PEER_LOST, why);
}

void sn_tcp_fail_later(struct sn_tcp_link *tcp, int error)
{
    if (tcp->error == 0)
        tcp->error = error;
    sn_tcp_request_flush(tcp);
}
