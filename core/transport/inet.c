#include "transport/inet.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/secret.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/stat.h>

enum {
    PORT_SIZE = 2,
    SUFFIX_SIZE = 4
};

struct iovec sn_inet_bytes(const union sn_inet *inet)
{
    if (sn_inet_is_v6(inet))
        return (struct iovec){(void *)&inet->v6.sin6_addr, sizeof inet->v6.sin6_addr};
    return (struct iovec){(void *)&inet->v4.sin_addr, sizeof inet->v4.sin_addr};
}

bool sn_inet_from(union sn_inet *inet, const struct sockaddr *address)
{
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return false;
    memset(inet, 0, sizeof *inet);
    memcpy(inet, address, address->sa_family == AF_INET6 ? sizeof inet->v6 : sizeof inet->v4);
    return true;
}

union sn_inet sn_inet_of_device(const struct sn_device *device)
{
    union sn_inet inet = {.v6.sin6_family = AF_INET6};
    if (inet_pton(AF_INET6, device->address, &inet.v6.sin6_addr) != 1) {
        inet = (union sn_inet){.v4.sin_family = AF_INET};
        inet_pton(AF_INET, device->address, &inet.v4.sin_addr);
    }
    return inet;
}

socklen_t sn_inet_size(const union sn_inet *inet)
{
    return sn_inet_is_v6(inet) ? sizeof inet->v6 : sizeof inet->v4;
}

uint16_t sn_inet_port(const union sn_inet *inet)
{
    return ntohs(sn_inet_is_v6(inet) ? inet->v6.sin6_port : inet->v4.sin_port);
}

void sn_inet_set_port(union sn_inet *inet, uint16_t port)
{
    *(sn_inet_is_v6(inet) ? &inet->v6.sin6_port : &inet->v4.sin_port) = htons(port);
}

bool sn_inet_is_loopback(const union sn_inet *inet)
{
    return sn_inet_is_v6(inet) ? IN6_IS_ADDR_LOOPBACK(&inet->v6.sin6_addr)
                               : ntohl(inet->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool sn_inet_is_global(const union sn_inet *inet)
{
    return sn_inet_is_v6(inet) ? !IN6_IS_ADDR_LINKLOCAL(&inet->v6.sin6_addr)
                               : inet->any.sa_family == AF_INET;
}

int sn_inet_shared_bits(const union sn_inet *a, const union sn_inet *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return -1;
    const uint8_t *x = sn_inet_bytes(a).iov_base, *y = sn_inet_bytes(b).iov_base;
    int bits = 0;
    while (bits < (sn_inet_is_v6(a) ? 128 : 32) &&
           !((x[bits / 8] ^ y[bits / 8]) & 0x80 >> bits % 8))
        bits++;
    return bits;
}

bool sn_inet_same_host(const union sn_inet *a, const union sn_inet *b)
{
    return sn_inet_shared_bits(a, b) == (sn_inet_is_v6(a) ? 128 : 32);
}

void sn_inet_host(const union sn_inet *inet, char text[SN_HOST_TEXT_SIZE])
{
    if (!inet_ntop(inet->any.sa_family, sn_inet_bytes(inet).iov_base, text, SN_HOST_TEXT_SIZE))
        text[0] = '\0';
}

union sn_inet sn_inet_unmapped(const union sn_inet *inet)
{
    if (!sn_inet_is_v6(inet) || !IN6_IS_ADDR_V4MAPPED(&inet->v6.sin6_addr))
        return *inet;
    return (union sn_inet){.v4 = {.sin_family = AF_INET,
                                  .sin_port = inet->v6.sin6_port,
                                  .sin_addr.s_addr = inet->v6.sin6_addr.s6_addr32[3]}};
}

void sn_inet_describe(const union sn_inet *inet, struct sn_text *text)
{
    char host[SN_HOST_TEXT_SIZE];
    const union sn_inet shown = sn_inet_unmapped(inet);
    sn_inet_host(&shown, host);
    sn_text_add(text, sn_inet_is_v6(&shown) ? "[%s]:%u" : "%s:%u", host, sn_inet_port(inet));
}

bool sn_is_denial(int error)
{
    return error == EAFNOSUPPORT || error == EPROTONOSUPPORT || error == EPERM || error == EACCES ||
           error == ENOSYS || error == EOPNOTSUPP;
}

int32_t sn_inet_socket(int family, int type, int *fd)
{
    *fd = SN_FD_OPEN(socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (*fd >= 0)
        return SENNIT_OK;
    if (sn_is_denial(errno))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "This process may make no IPv%d socket.",
                       family == AF_INET6 ? 6 : 4);
    return sn_fail_errno(type == SOCK_STREAM ? "Cannot create a TCP socket"
                                             : "Cannot create a UDP socket");
}

bool sn_inet_source_for(const union sn_inet *peer, union sn_inet *source)
{
    int fd = SN_FD_OPEN(socket(peer->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool found = fd >= 0 && connect(fd, &peer->any, sn_inet_size(peer)) == 0 &&
                 getsockname(fd, &source->any, &(socklen_t){sizeof *source}) == 0;
    sn_fd_close(&fd);
    return found;
}

int32_t sn_inet_fail_for_ports(void)
{
    return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "This host has run out of local ports: close some "
                                           "connections, or widen net.ipv4.ip_local_port_range.");
}

/* Each worker starts at a place of its own, so that many do not all try the same ports first. */
int32_t sn_inet_open_free_port(const struct sn_host *host,
                               int32_t (*open_on)(void *argument, uint16_t port), void *argument)
{
    uint64_t range = host->settings->number[SN_SETTING_PORTS];
    uint64_t first = range >> 16, count = (range & UINT16_MAX) - first + 1;
    for (uint64_t i = 0; i < count; i++) {
        int32_t status =
            open_on(argument, (uint16_t)(first + (host->identity % count + i) % count));
        if (status != SENNIT_ERR_ADDRESS_IN_USE)
            return status;
    }
    if (range == 0)
        return sn_inet_fail_for_ports();
    return SN_FAIL(SENNIT_ERR_ADDRESS_IN_USE,
                   "Every port in the setting ports (SENNIT_PORTS=%s) is in use: widen it.",
                   host->settings->text[SN_SETTING_PORTS]);
}

int32_t sn_inet_look_up(const char *host, struct addrinfo **list)
{
    char bare[NI_MAXHOST];
    struct sn_span name = sn_parse_trim(sn_span_of(host));
    if (name.size >= 2 && name.data[0] == '[' && name.data[name.size - 1] == ']')
        name = (struct sn_span){name.data + 1, name.size - 2};
    if (name.size == 0 || name.size >= sizeof bare)
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "The host name is empty or too long.");
    memcpy(bare, name.data, name.size);
    bare[name.size] = '\0';
    const char *colon = strchr(bare, ':');
    if (colon && (colon == strrchr(bare, ':') || bare[0] == '['))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "\"%s\" is not a host: give the port separately.",
                       sn_quote(bare).text);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(bare, NULL, &hints, list);
    if (error == EAI_MEMORY)
        return sn_fail_memory();
    if (error == EAI_SYSTEM)
        return sn_fail_errno("Cannot look up a host");
    if (error != 0)
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "Cannot look up the host \"%s\": %s.",
                       sn_quote(bare).text, gai_strerror(error));
    return SENNIT_OK;
}

/* Equal for workers that share a loopback interface; 0, which matches any, without /proc. */
static uint32_t loopback_key(void)
{
    char boot_id[40];
    struct stat network;
    size_t size = sn_read_small_file("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);
    if (size == 0 || stat("/proc/thread-self/ns/net", &network) < 0)
        return 0;
    return (uint32_t)sn_keyed_hash(&network.st_ino, sizeof network.st_ino, boot_id, size);
}

void sn_inet_add_route(struct sn_routes *routes, const union sn_inet *inet, bool this_host_only)
{
    uint8_t bytes[PORT_SIZE + sizeof(struct in6_addr) + SUFFIX_SIZE];
    uint16_t port = sn_inet_port(inet);
    struct iovec address = sn_inet_bytes(inet);
    uint32_t suffix = sn_inet_is_v6(inet) ? inet->v6.sin6_scope_id : 0;
    if (sn_inet_is_loopback(inet))
        suffix = this_host_only ? loopback_key() : 0;
    memcpy(bytes, &port, PORT_SIZE);
    memcpy(bytes + PORT_SIZE, address.iov_base, address.iov_len);
    memcpy(bytes + PORT_SIZE + address.iov_len, &suffix, SUFFIX_SIZE);
    sn_routes_add(routes, SN_WIRE_TCP, bytes,
                  PORT_SIZE + address.iov_len + (suffix ? SUFFIX_SIZE : 0));
}

int32_t sn_inet_from_route(union sn_inet *inet, const struct sn_route *route)
{
    uint16_t port;
    uint32_t suffix = 0;
    memset(inet, 0, sizeof *inet);
    inet->any.sa_family = route->size > sizeof(struct in6_addr) ? AF_INET6 : AF_INET;
    struct iovec address = sn_inet_bytes(inet);
    size_t plain_size = PORT_SIZE + address.iov_len;
    if (route->size != plain_size && route->size != plain_size + SUFFIX_SIZE)
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "a route is damaged");
    memcpy(&port, route->bytes, PORT_SIZE);
    memcpy(address.iov_base, route->bytes + PORT_SIZE, address.iov_len);
    memcpy(&suffix, route->bytes + plain_size, route->size - plain_size);
    sn_inet_set_port(inet, port);

    if (sn_inet_is_loopback(inet) && suffix != 0) {
        uint32_t own = loopback_key();
        if (own != 0 && own != suffix)
            return SN_FAIL(SENNIT_ERR_UNREACHABLE, "the peer's loopback is not this one");
    } else if (sn_inet_is_v6(inet)) {
        inet->v6.sin6_scope_id = suffix;
    }
    return SENNIT_OK;
}

void sn_inet_describe_route(const struct sn_route *route, struct sn_text *text)
{
    union sn_inet inet;
    if (sn_inet_from_route(&inet, route) != SENNIT_ERR_BAD_ADDRESS)
        sn_inet_describe(&inet, text);
}
