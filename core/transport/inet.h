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
/* Whether it is an IP address that needs no interface beside it, as IPv6's link-local ones do. */
bool sn_inet_is_global(const union sn_inet *inet);
/* How many leading bits two addresses share, or -1 if their families differ. */
int sn_inet_shared_bits(const union sn_inet *a, const union sn_inet *b);
bool sn_inet_same_host(const union sn_inet *a, const union sn_inet *b);
void sn_inet_host(const union sn_inet *inet, char text[SN_HOST_TEXT_SIZE]);
void sn_inet_describe(const union sn_inet *inet, struct sn_text *text);

/* Whether an errno says that the kernel or a sandbox allows no such socket. */
bool sn_is_denial(int error);
/* It does not block. A family that is denied gives SENNIT_ERR_BAD_ADDRESS. */
int32_t sn_inet_socket(int family, int type, int *fd);
/* The address that the kernel would send from, to reach the peer. Nothing is sent. */
bool sn_inet_source_for(const union sn_inet *peer, union sn_inet *source);

/*
 * Calls `open_on` with each number that the setting ports allows, or with 0 for any, until it gives
 * something other than SENNIT_ERR_ADDRESS_IN_USE.
 */
int32_t sn_inet_open_free_port(const struct sn_host *host,
                               int32_t (*open_on)(void *argument, uint16_t port), void *argument);
/* Fails because the kernel has no port left to choose. */
int32_t sn_inet_fail_for_ports(void);

/* Takes a name or a number, with or without brackets. The caller frees the list. */
int32_t sn_inet_look_up(const char *host, struct addrinfo **list);

/* With `this_host_only`, a loopback route is one that workers elsewhere will not try. */
void sn_inet_add_route(struct sn_routes *routes, const union sn_inet *inet, bool this_host_only);
int32_t sn_inet_from_route(union sn_inet *inet, const struct sn_route *route);
void sn_inet_describe_route(const struct sn_route *route, struct sn_text *text);

#endif
