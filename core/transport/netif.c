/*
 * getifaddrs needs a netlink socket, which sandboxes such as systemd's RestrictAddressFamilies
 * deny. The same facts then come from /proc and from the older ioctls.
 */
#include "transport/netif.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#define PROC_NET "/proc/thread-self/net/"

enum {
    /* IFF_LOWER_UP. IFF_RUNNING follows it only after up to a second. */
    FLAG_CARRIER = 1 << 16
};

struct listing {
    struct sn_netifs *list;
    /* Each is -1 if its family is denied. */
    int v4, v6;
    int32_t status;
};

static void add(struct listing *listing, const char *name, struct sn_netif entry)
{
    struct sn_netifs *list = listing->list;
    int family = entry.address.any.sa_family;
    if ((family == AF_INET && listing->v4 < 0) || (family == AF_INET6 && listing->v6 < 0))
        return;
    struct sn_netif *grown = realloc(list->at, (list->count + 1) * sizeof *grown);
    if (!grown) {
        listing->status = sn_fail_memory();
        return;
    }
    (void)snprintf(entry.name, sizeof entry.name, "%.*s", IF_NAMESIZE - 1, name);
    list->at = grown;
    list->at[list->count++] = entry;
}

static uint8_t bits_of_mask(const struct sockaddr *address)
{
    union sn_inet mask;
    int bits = 0;
    if (!sn_inet_from(&mask, address))
        return 0;
    for (size_t i = 0; i < sn_inet_bytes(&mask).iov_len; i++)
        bits += __builtin_popcount(((const uint8_t *)sn_inet_bytes(&mask).iov_base)[i]);
    return (uint8_t)bits;
}

static struct ifreq request_for(const char *name)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, name, strnlen(name, IF_NAMESIZE - 1));
    return request;
}

/* ---- Without netlink ---- */

static struct sn_netif ask_flags(const struct listing *listing, const char *name)
{
    struct ifreq request = request_for(name);
    ioctl(listing->v4 >= 0 ? listing->v4 : listing->v6, SIOCGIFFLAGS, &request);
    return (struct sn_netif){.flags = (uint16_t)request.ifr_flags,
                             .has_carrier = request.ifr_flags & IFF_RUNNING};
}

static void read_lines(struct listing *listing, const char *path,
                       void (*take)(struct listing *listing, char *line))
{
    char line[512];
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        take(listing, line);
    (void)fclose(file);
}

/* "  eth0: 1234 ..." */
static void take_device_line(struct listing *listing, char *line)
{
    char *name = line + strspn(line, " "), *colon = strchr(name, ':');
    if (!colon)
        return;
    *colon = '\0';
    add(listing, name, ask_flags(listing, name));
}

/* The address, the interface's index, the prefix, the scope and flags in hex; and the name. */
static void take_v6_line(struct listing *listing, char *line)
{
    char digits[33], prefix[3], name[IF_NAMESIZE];
    if (sscanf(line, "%32s %*s %2s %*s %*s %15s", digits, prefix, name) != 3 || strlen(digits) < 32)
        return;
    struct sn_netif entry = ask_flags(listing, name);
    entry.prefix_bits = (uint8_t)strtoul(prefix, NULL, 16);
    entry.address.v6.sin6_family = AF_INET6;
    for (size_t i = 16; i-- > 0; digits[2 * i] = '\0')
        entry.address.v6.sin6_addr.s6_addr[i] = (uint8_t)strtoul(digits + 2 * i, NULL, 16);
    add(listing, name, entry);
}

static void ask_v4_addresses(struct listing *listing)
{
    struct ifconf all = {0};
    if (ioctl(listing->v4, SIOCGIFCONF, &all) < 0 || all.ifc_len <= 0)
        return;
    if (!(all.ifc_req = malloc((size_t)all.ifc_len)))
        listing->status = sn_fail_memory();
    if (!all.ifc_req || ioctl(listing->v4, SIOCGIFCONF, &all) < 0)
        all.ifc_len = 0;
    for (size_t i = 0; i < (size_t)all.ifc_len / sizeof *all.ifc_req; i++) {
        struct ifreq *request = &all.ifc_req[i];
        struct sn_netif entry = ask_flags(listing, request->ifr_name);
        memcpy(&entry.address.v4, &request->ifr_addr, sizeof entry.address.v4);
        if (ioctl(listing->v4, SIOCGIFNETMASK, request) == 0)
            entry.prefix_bits = bits_of_mask(&request->ifr_netmask);
        add(listing, request->ifr_name, entry);
    }
    free(all.ifc_req);
}

/* ---- Listing ---- */

static void list_all(struct listing *listing)
{
    struct ifaddrs *first;
    if (getifaddrs(&first) == 0) {
        for (const struct ifaddrs *at = first; at; at = at->ifa_next) {
            struct sn_netif entry = {.flags = at->ifa_flags,
                                     .has_carrier = at->ifa_flags & FLAG_CARRIER,
                                     .prefix_bits = bits_of_mask(at->ifa_netmask)};
            sn_inet_from(&entry.address, at->ifa_addr);
            add(listing, at->ifa_name, entry);
        }
        freeifaddrs(first);
    } else if (sn_is_denial(errno)) {
        read_lines(listing, PROC_NET "dev", take_device_line);
        ask_v4_addresses(listing);
        read_lines(listing, PROC_NET "if_inet6", take_v6_line);
    } else {
        listing->status = sn_fail_errno("Cannot list the network interfaces");
    }
}

static int socket_unless_denied(struct listing *listing, int family)
{
    int fd;
    int32_t status = sn_inet_socket(family, SOCK_STREAM, &fd);
    if (status < 0 && status != SENNIT_ERR_BAD_ADDRESS)
        listing->status = status;
    return fd;
}

int32_t sn_netifs_list(struct sn_netifs *list)
{
    struct listing listing = {.list = list, .v6 = -1};
    *list = (struct sn_netifs){0};
    listing.v4 = socket_unless_denied(&listing, AF_INET);
    if (listing.status >= 0)
        listing.v6 = socket_unless_denied(&listing, AF_INET6);
    if (listing.status >= 0 && listing.v4 < 0 && listing.v6 < 0)
        listing.status =
            SN_FAIL(SENNIT_ERR_UNSUPPORTED, "this process may make no IPv4 or IPv6 socket");
    if (listing.status >= 0)
        list_all(&listing);
    sn_fd_close(&listing.v4);
    sn_fd_close(&listing.v6);
    if (listing.status < 0) {
        free(list->at);
        *list = (struct sn_netifs){0};
    }
    return listing.status;
}

/* ---- What an interface is ---- */

/* sysfs may show the interfaces of another network namespace, so the driver is asked. */
bool sn_netif_is_internal(const char *name)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = request_for(name);
    int fd;
    request.ifr_data = (void *)&info;
    if (sn_inet_socket(AF_INET, SOCK_STREAM, &fd) >= 0)
        ioctl(fd, SIOCETHTOOL, &request);
    sn_fd_close(&fd);
    return strcmp(info.driver, "bridge") == 0 || strcmp(info.driver, "dummy") == 0;
}

/* The table begins with its default routes, so the rest need not be read. */
bool sn_netif_has_default_route(const char *name)
{
    char table[2 * SN_KIB], start[IF_NAMESIZE + 16];
    sn_read_small_file(PROC_NET "route", table, sizeof table);
    (void)snprintf(start, sizeof start, "\n%s\t00000000\t", name);
    return strstr(table, start) != NULL;
}
