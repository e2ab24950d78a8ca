/* Lists the host's network interfaces and their addresses, by whatever means this process has. */
#ifndef SN_TRANSPORT_NETIF_H
#define SN_TRANSPORT_NETIF_H

#include "transport/inet.h"

#include <net/if.h>

/* An interface is listed once with no address, whose family is AF_UNSPEC, and once for each. */
struct sn_netif {
    char name[IF_NAMESIZE];
    /* IFF_ bits. */
    uint32_t flags;
    bool has_carrier;
    uint8_t prefix_bits;
    union sn_inet address;
};

struct sn_netifs {
    uint32_t count;
    struct sn_netif *at;
};

/* Leaves out the addresses of a family whose sockets are denied. On success, free `at`. */
int32_t sn_netifs_list(struct sn_netifs *list);

/* Whether it is a software bridge or a dummy, either of which may lead nowhere but to this host. */
bool sn_netif_is_internal(const char *name);

/* Whether IPv4's default route leaves by it. */
bool sn_netif_has_default_route(const char *name);

#endif
