#include "address.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static_assert(sizeof(union snf_name) == SNF_ADDRESS_SIZE, "every name has one size");

#define SCHEME SNF_NAME "://"

/* A name that is no place is printed in base 32, which keeps it under 128 characters. */
static const char digits[] = "0123456789abcdefghijklmnopqrstuv";

enum {
    DIGIT_BITS = 5,
    DIGIT_COUNT = (8 * SNF_ADDRESS_SIZE + DIGIT_BITS - 1) / DIGIT_BITS
};

/* ---- Places ---- */

static bool is_v6(const union snf_place *place)
{
    return place->any.sa_family == AF_INET6;
}

static socklen_t size_of(const union snf_place *place)
{
    return is_v6(place) ? sizeof place->v6 : sizeof place->v4;
}

uint16_t snf_place_port(const union snf_place *place)
{
    return ntohs(is_v6(place) ? place->v6.sin6_port : place->v4.sin_port);
}

void snf_place_set_port(union snf_place *place, uint16_t port)
{
    *(is_v6(place) ? &place->v6.sin6_port : &place->v4.sin_port) = htons(port);
}

bool snf_place_is_wildcard(const union snf_place *place)
{
    return is_v6(place) ? IN6_IS_ADDR_UNSPECIFIED(&place->v6.sin6_addr)
                        : place->v4.sin_addr.s_addr == INADDR_ANY;
}

void snf_place_host(const union snf_place *place, char host[static SNF_HOST_SIZE])
{
    if (getnameinfo(&place->any, size_of(place), host, SNF_HOST_SIZE, NULL, 0, NI_NUMERICHOST) != 0)
        host[0] = '\0';
}

uint32_t snf_format_of(const union snf_place *place)
{
    return is_v6(place) ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

/* Only the fields that tell places apart are kept, so that equal places have equal bytes. */
union snf_name snf_name_of_place(const union snf_place *place)
{
    union snf_name name = {0};
    name.kind = SNF_NAME_PLACE;
    memcpy(&name.place, place,
           is_v6(place) ? sizeof place->v6 : offsetof(struct sockaddr_in, sin_zero));
    if (is_v6(place))
        name.place.v6.sin6_flowinfo = 0;
    return name;
}

/* ---- Names as bytes ---- */

static bool read_place(union snf_name *name, const void *bytes, size_t length)
{
    union snf_place place = {.v6 = {0}};
    memcpy(&place, bytes, sizeof place.any.sa_family);
    if ((place.any.sa_family != AF_INET && !is_v6(&place)) || length < size_of(&place))
        return false;
    memcpy(&place, bytes, size_of(&place));
    *name = snf_name_of_place(&place);
    return true;
}

bool snf_name_read(union snf_name *name, const void *bytes, size_t length)
{
    uint64_t identity;
    if (!bytes || length < sizeof(struct sockaddr_in))
        return false;
    if (read_place(name, bytes, length))
        return true;
    if (length != sizeof *name)
        return false;
    memcpy(name, bytes, sizeof *name);
    if (name->kind == SNF_NAME_PLACE)
        return read_place(name, &name->place, sizeof name->place);
    return name->kind == SNF_NAME_REFERENCE ||
           sennit_address_identity(name->bytes, sizeof *name, &identity) == SENNIT_OK;
}

size_t snf_name_stride(uint32_t format, const void *bytes)
{
    sa_family_t family;
    if (format == FI_FORMAT_UNSPEC)
        return SNF_ADDRESS_SIZE;
    memcpy(&family, bytes, sizeof family);
    bool v6 = format == FI_SOCKADDR ? family == AF_INET6 : format == FI_SOCKADDR_IN6;
    return v6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

bool snf_name_write(const union snf_name *name, uint32_t format, void *to, size_t *length)
{
    const bool whole = format == FI_FORMAT_UNSPEC;
    const size_t room = *length;
    *length = whole ? sizeof *name : size_of(&name->place);
    if (to && room > 0)
        memcpy(to, whole ? (const void *)name : &name->place, room < *length ? room : *length);
    return to && room >= *length;
}

uint64_t snf_name_key(const union snf_name *name)
{
    uint64_t key = UINT64_C(0xcbf29ce484222325);
    if (name->kind == SNF_NAME_REFERENCE)
        return name->identity;
    if (name->kind != SNF_NAME_PLACE)
        sennit_address_identity(name->bytes, sizeof *name, &key);
    for (size_t i = 0; name->kind == SNF_NAME_PLACE && i < sizeof *name; i++)
        key = (key ^ name->bytes[i]) * UINT64_C(0x100000001b3);
    return name->kind == SNF_NAME_PLACE ? key ^ key >> 32 : key;
}

/* ---- Names as text ---- */

int snf_name_print(const union snf_name *name, char *text, size_t capacity)
{
    char body[DIGIT_COUNT + 1] = {0};
    if (name->kind == SNF_NAME_PLACE) {
        snf_place_host(&name->place, body);
        return snprintf(text, capacity, is_v6(&name->place) ? SCHEME "[%s]:%u" : SCHEME "%s:%u",
                        body, snf_place_port(&name->place));
    }
    for (size_t bit = 0; bit < 8 * sizeof *name; bit++)
        body[bit / DIGIT_BITS] |= (name->bytes[bit / 8] >> bit % 8 & 1) << bit % DIGIT_BITS;
    for (size_t i = 0; i < DIGIT_COUNT; i++)
        body[i] = digits[(int)body[i]];
    return snprintf(text, capacity, SCHEME "%s", body);
}

static bool read_digits(union snf_name *name, const char *text)
{
    union snf_name read = {0};
    for (size_t bit = 0; bit < 8 * sizeof read; bit++) {
        const char *digit = strchr(digits, tolower((unsigned char)text[bit / DIGIT_BITS]));
        if (!digit)
            return false;
        read.bytes[bit / 8] |= ((digit - digits) >> bit % DIGIT_BITS & 1) << bit % 8;
    }
    return snf_name_read(name, &read, sizeof read);
}

static int refuse(const char *why)
{
    FI_WARN(&snf_provider, FI_LOG_AV, "Cannot use the node and service: %s.\n", why);
    return -FI_EINVAL;
}

/* Copies the text without the space around it. NULL if nothing is left, or too much. */
static char *trim(const char *text, char copy[static NI_MAXHOST])
{
    while (text && isspace((unsigned char)*text))
        text++;
    size_t length = text ? strlen(text) : 0;
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (length == 0 || length >= NI_MAXHOST)
        return NULL;
    copy[length] = '\0';
    return memcpy(copy, text, length);
}

/* Takes "host", "host:port", "[host]" or "[host]:port" apart. A bare IPv6 address has no port. */
static void split(char **host, const char **port)
{
    char *bracket = **host == '[' ? strchr(*host, ']') : NULL;
    char *colon = strchr(bracket ? bracket : *host, ':');
    if (colon && colon == strrchr(*host, ':')) {
        *colon = '\0';
        *port = colon + 1;
    }
    if (bracket) {
        *bracket = '\0';
        ++*host;
    }
}

static int look_up(union snf_name *name, const char *host, const char *service, uint32_t format,
                   uint64_t flags)
{
    const struct addrinfo hints = {.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
                                               (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
                                   .ai_family = format == FI_SOCKADDR_IN    ? AF_INET
                                                : format == FI_SOCKADDR_IN6 ? AF_INET6
                                                                            : AF_UNSPEC,
                                   .ai_socktype = SOCK_STREAM};
    struct addrinfo *list;
    /* The resolver would take a larger number, and wrap it around. */
    if (service && strtoull(service, NULL, 10) > UINT16_MAX)
        return refuse("a port is a number up to 65535");
    int error = getaddrinfo(host, service ? service : "0", &hints, &list);
    if (error != 0)
        return refuse(gai_strerror(error));
    /* Both sides prefer IPv4, so that they meet at a host that has both. */
    const struct addrinfo *best = list;
    while (best && best->ai_family != AF_INET)
        best = best->ai_next;
    best = best ? best : list;
    bool found = best && snf_name_read(name, best->ai_addr, best->ai_addrlen);
    freeaddrinfo(list);
    return found ? 0 : refuse("the host has no IP address");
}

int snf_name_resolve(union snf_name *name, const char *node, const char *service, uint32_t format,
                     uint64_t flags)
{
    char node_copy[NI_MAXHOST], service_copy[NI_MAXHOST];
    if ((node && strlen(node) >= NI_MAXHOST) || (service && strlen(service) >= NI_MAXHOST))
        return refuse("the text is too long");
    char *host = trim(node, node_copy), *scheme_end = host ? strstr(host, "://") : NULL;
    const char *port = trim(service, service_copy), *own_port = NULL;
    if (scheme_end && strncasecmp(host, SCHEME, strlen(SCHEME)) != 0 &&
        strncasecmp(host, "fi_sockaddr", strlen("fi_sockaddr")) != 0)
        return refuse("its scheme is neither " SCHEME " nor fi_sockaddr://");
    host = scheme_end ? scheme_end + strlen("://") : host;
    if (scheme_end && strlen(host) == DIGIT_COUNT && !strpbrk(host, ".:")) {
        if (port || format != FI_FORMAT_UNSPEC)
            return refuse("a printed address takes no service, and is no sockaddr");
        return read_digits(name, host) ? 0 : refuse("the printed address is damaged");
    }
    if (host)
        split(&host, &own_port);
    if (port && own_port)
        return refuse("the node has a port, so give no service");
    return look_up(name, host && *host ? host : NULL, port ? port : own_port, format, flags);
}
