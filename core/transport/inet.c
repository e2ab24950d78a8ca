#include "transport/inet.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/secret.h"

#include <arpa/inet.h>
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
