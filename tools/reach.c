/* SPDX-License-Identifier: MIT */

#include "reach.h"

#include "common/json.h"
#include "common/tool.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ROUTES = 64,
    MOST_TEXT = 8192
};

struct target {
    /* NULL for an address. */
    char *host;
    uint32_t port, length;
    char bytes[MOST_TEXT];
};

/* Takes white space and a "0x" too. Returns false, and changes nothing, for other text. */
static bool decode_hex(const char *text, size_t size, struct target *target)
{
    static char digits[MOST_TEXT];
    size_t count = 0;
    for (size_t i = 0; i < size && count < sizeof digits; i++) {
        if (count == 1 && digits[0] == '0' && text[i] == 'x')
            count = 0;
        else if (isxdigit((unsigned char)text[i]))
            digits[count++] = text[i];
        else if (!isspace((unsigned char)text[i]))
            return false;
    }
    for (size_t i = 0; i < count / 2; i++)
        target->bytes[i] = (char)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
    target->length = (uint32_t)(count / 2);
    return count > 0;
}

static void read_address(FILE *file, const char *name, struct target *target)
{
    target->length = (uint32_t)fread(target->bytes, 1, sizeof target->bytes, file);
    if (ferror(file))
        fail("cannot read %s: %s", name, strerror(errno));
    decode_hex(target->bytes, target->length, target);
}

static bool split_host_and_port(const char *text, struct target *target)
{
    const char *scheme = strstr(text, "://"), *host = scheme ? scheme + 3 : text;
    const char *colon = strrchr(host, ':');
    char *end;
    if (!colon || !isdigit((unsigned char)colon[1]))
        return false;
    unsigned long port = strtoul(colon + 1, &end, 10);
    if (end[strspn(end, " \t\r\n/")] != '\0' || port == 0 || port > UINT16_MAX)
        fail_usage("the port in '%s' is not from 1 to 65535", text);
    if (memchr(host, ':', (size_t)(colon - host)) && colon[-1] != ']')
        fail_usage("write an IPv6 address and its port as [::1]:4000, not as '%s'", text);
    target->port = (uint32_t)port;
    target->host = memcpy(target->bytes, host, strnlen(host, MOST_TEXT - 1));
    target->host[colon - host < MOST_TEXT ? colon - host : 0] = '\0';
    return true;
}

static void parse_target(const char *text, struct target *target)
{
    FILE *file = strcmp(text, "-") == 0 ? stdin : fopen(text, "rb");
    if (file) {
        read_address(file, text, target);
        fclose(file);
    } else if (!split_host_and_port(text, target) && !decode_hex(text, strlen(text), target)) {
        fail_usage("--reach takes HOST:PORT, an address in hexadecimal, or a file with an address");
    }
}

static void print_route(const sennit_route_result *route)
{
    printf("%-4s %-28s %-6s %8.1f ms  ", route->transport, route->peer,
           route->status == SENNIT_OK ? "works" : "fails", (double)route->time_ns / 1e6);
    print_plain(stdout, route->outcome);
    putchar('\n');
}

static void write_routes(const sennit_route_result *routes, int32_t count)
{
    struct json json = {0};
    json_open(&json, NULL, '{');
    json_open(&json, "routes", '[');
    for (const sennit_route_result *route = routes; route != routes + count; route++) {
        json_open(&json, NULL, '{');
        json_string(&json, "transport", route->transport);
        json_string(&json, "peer", route->peer);
        json_bool(&json, "works", route->status == SENNIT_OK);
        json_string(&json, "outcome", route->outcome);
        json_integer(&json, "time_ns", route->time_ns);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
    putchar('\n');
}

bool reach(const char *text, double seconds, bool as_json)
{
    static struct target target;
    static sennit_route_result routes[MOST_ROUTES];
    sennit_context *context;
    bool works = false;
    parse_target(text, &target);
    must(sennit_context_create(NULL, &context), "create a context");
    print_warnings(context);
    int32_t count =
        must(sennit_context_reach(context, target.host ? NULL : target.bytes, target.length,
                                  target.host, target.port, (int64_t)(seconds * 1e9), routes,
                                  sizeof *routes, MOST_ROUTES),
             "try the routes");
    sennit_context_release(context);
    count = count < MOST_ROUTES ? count : MOST_ROUTES;
    if (as_json)
        write_routes(routes, count);
    else if (count == 0)
        puts("The address has no route: see the settings transports and interfaces at the peer.");
    for (int32_t i = 0; i < count; i++) {
        works |= routes[i].status == SENNIT_OK;
        if (!as_json)
            print_route(&routes[i]);
    }
    return works;
}
