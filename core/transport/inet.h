/*
 * Internet addresses, and their form in a route: port, address, and for some a 4-byte suffix.
 * On a loopback address the suffix names the host and network namespace; on an IPv6 link-local
 * one, which only comes from the user, it is the interface.
 */
#ifndef SN_TRANSPORT_INET_H
#define SN_TRANSPORT_INET_H

#include "transport/transport.h"

#include <netdb.h>
#include <netinet/in.h>

union sn_inet {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static inline bool sn_inet_is_v6(const union sn_inet *inet)
{
    return inet->any.sa_family == AF_INET6;
}

/* False unless it is IPv4 or IPv6. */
bool sn_inet_from(union sn_inet *inet, const struct sockaddr *address);
union sn_inet sn_inet_of_device(const struct sn_device *device);
/* A socket that serves both families shows IPv4 as a part of IPv6. This undoes that. */
union sn_inet sn_inet_unmapped(const union sn_inet *inet);
/* The 4 or 16 bytes of the address, without its port. */
struct iovec sn_inet_bytes(const union sn_inet *inet);
socklen_t sn_inet_size(const union sn_inet *inet);
uint16_t sn_inet_port(const union sn_inet *inet);
void sn_inet_set_port(union sn_inet *inet, uint16_t port);
bool sn_inet_is_loopback(const union sn_inet *inet);
void sn_inet_host(const union sn_inet *inet, char text[SN_HOST_TEXT_SIZE]);
void sn_inet_describe(const union sn_inet *inet, struct sn_text *text);

/* Takes a name or a number, with or without brackets. The caller frees the list. */
int32_t sn_inet_look_up(const char *host, struct addrinfo **list);

/* With `this_host_only`, a loopback route is one that workers elsewhere will not try. */
void sn_inet_add_route(struct sn_routes *routes, const union sn_inet *inet, bool this_host_only);
int32_t sn_inet_from_route(union sn_inet *inet, const struct sn_route *route);
void sn_inet_describe_route(const struct sn_route *route, struct sn_text *text);

#endif
