/* Listening sockets, for users' listeners and for the worker's own address. */
#include "base/error.h"
#include "base/fd.h"
#include "transport/acceptor.h"
#include "transport/inet.h"
#include "transport/tcp/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct tcp_listening {
    struct sn_listening listening;
    struct sn_acceptor acceptor;
    struct sn_port *port;
    void *cookie;
};

static void accepted(struct sn_acceptor *acceptor, int fd)
{
    struct tcp_listening *tcp = SN_CONTAINER(acceptor, struct tcp_listening, acceptor);
    sn_tcp_accepted(tcp->port, fd, tcp->cookie);
}

static int32_t fail_to_bind(const union sn_inet *inet)
{
    int error = errno;
    char what[128];
    struct sn_text text = sn_text_on(what, sizeof what);
    sn_text_add(&text, "Cannot bind ");
    sn_inet_describe(inet, &text);
    errno = error;
    return sn_fail_errno(what);
}

static int32_t bind_to(struct tcp_listening *tcp, union sn_inet inet, uint16_t number, bool dual)
{
    int fd, on = 1, v6_only = !dual;
    int32_t status = sn_tcp_socket(tcp->port->host, inet.any.sa_family, &fd);
    if (status < 0)
        return status;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (inet.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &v6_only, sizeof v6_only);
    sn_inet_set_port(&inet, number);
    socklen_t size = sn_inet_size(&inet);
    if (bind(fd, &inet.any, size) < 0 || getsockname(fd, &inet.any, &size) < 0) {
        sn_fd_close(&fd);
        return fail_to_bind(&inet);
    }
    tcp->listening.port = sn_inet_port(&inet);
    tcp->listening.everywhere = sn_inet_is_v6(&inet) ? IN6_IS_ADDR_UNSPECIFIED(&inet.v6.sin6_addr)
                                                     : inet.v4.sin_addr.s_addr == INADDR_ANY;
    sn_inet_host(&inet, tcp->listening.host);
    return sn_acceptor_start(&tcp->acceptor, tcp->port, fd, accepted);
}

static int32_t bind_everywhere(struct tcp_listening *tcp, uint16_t number)
{
    int32_t status = bind_to(tcp, (union sn_inet){.v6.sin6_family = AF_INET6}, number, true);
    if (status == SENNIT_ERR_BAD_ADDRESS)
        status = bind_to(tcp, (union sn_inet){.v4.sin_family = AF_INET}, number, false);
    return status;
}

static int32_t bind_first(struct tcp_listening *tcp, const struct sn_routes *routes,
                          uint16_t number)
{
    int32_t status = sn_fail_status(SENNIT_ERR_BAD_ADDRESS);
    for (uint32_t i = 0; i < routes->count && status == SENNIT_ERR_BAD_ADDRESS; i++) {
        union sn_inet inet;
        if ((status = sn_inet_from_route(&inet, &routes->at[i])) >= 0)
            status = bind_to(tcp, inet, number, false);
    }
    return status;
}

struct binding {
    struct tcp_listening *tcp;
    const struct sn_routes *where;
};

static int32_t bind_number(void *argument, uint16_t number)
{
    const struct binding *binding = argument;
    return binding->where ? bind_first(binding->tcp, binding->where, number)
                          : bind_everywhere(binding->tcp, number);
}

static int32_t start(struct sn_port *port, const struct sn_routes *where, uint16_t number,
                     void *cookie, struct sn_listening **listening)
{
    struct tcp_listening *tcp = calloc(1, sizeof *tcp);
    if (!tcp)
        return sn_fail_memory();
    tcp->port = port;
    tcp->cookie = cookie;
    struct binding binding = {tcp, where};
    int32_t status = number != 0 ? bind_number(&binding, number)
                                 : sn_inet_open_free_port(port->host, bind_number, &binding);
    if (status < 0)
        free(tcp);
    else
        *listening = &tcp->listening;
    return status;
}

/*
 * Another thread may be using the descriptor, so it is not closed but pointed at something
 * harmless.
 */
static void unbind(struct sn_listening *listening)
{
    struct tcp_listening *tcp = SN_CONTAINER(listening, struct tcp_listening, listening);
    int fd = tcp->acceptor.watch.fd, epoll_fd = tcp->port->host->reactor.epoll_fd;
    /* A child between fork and exec has the socket too, which would keep it in the epoll set. */
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    shutdown(fd, SHUT_RDWR);
    dup3(epoll_fd, fd, O_CLOEXEC);
}

static void stop(struct sn_listening *listening)
{
    struct tcp_listening *tcp = SN_CONTAINER(listening, struct tcp_listening, listening);
    sn_acceptor_stop(&tcp->acceptor);
    free(tcp);
}

static int32_t resolve(const char *host, uint16_t number, struct sn_routes *routes)
{
    struct addrinfo *list;
    int32_t status = sn_inet_look_up(host, &list);
    if (status < 0)
        return status;
    for (struct addrinfo *at = list; at; at = at->ai_next) {
        union sn_inet inet;
        if (!sn_inet_from(&inet, at->ai_addr))
            continue;
        sn_inet_set_port(&inet, number);
        sn_inet_add_route(routes, &inet, false);
    }
    freeaddrinfo(list);
    return SENNIT_OK;
}

const struct sn_listener_ops sn_tcp_listener_ops = {
    .resolve = resolve, .listen = start, .unbind = unbind, .close = stop};

/* Finds the listener that serves this address. With NULL, that is the one on every address. */
static struct sn_listening *find_listener(const struct sn_tcp_port *port, const char *host)
{
    for (uint32_t i = 0; i < port->listener_count; i++) {
        if (port->listeners[i]->everywhere || (host && strcmp(port->listeners[i]->host, host) == 0))
            return port->listeners[i];
    }
    return NULL;
}

int32_t sn_tcp_listen_on(struct sn_tcp_port *port, const struct sn_device *device, bool everywhere,
                         struct sn_routes *routes)
{
    union sn_inet inet = sn_inet_of_device(device);
    struct sn_listening *listener = find_listener(port, everywhere ? NULL : device->address);
    if (!listener) {
        struct sn_routes where = {0};
        if (port->listener_count == SN_COUNT(port->listeners))
            return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "Too many addresses are open.");
        sn_inet_add_route(&where, &inet, false);
        int32_t status = start(&port->port, everywhere ? NULL : &where, 0, NULL, &listener);
        if (status < 0)
            return status;
        port->listeners[port->listener_count++] = listener;
    }
    sn_inet_set_port(&inet, listener->port);
    sn_inet_add_route(routes, &inet, true);
    return SENNIT_OK;
}
