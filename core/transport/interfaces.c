#include "transport/interfaces.h"

#include "base/error.h"
#include "transport/netif.h"
#include "transport/rank.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Reading the setting ---- */

struct items {
    struct sn_span rest;
    /* A bit for each item from the next on: whether it is a whole name on this host. */
    uint64_t whole_names;
    /* What the marks so far have said. */
    bool excludes, marked_whole;
    /* The latest item, without its marks. */
    bool whole;
    char text[SN_HOST_TEXT_SIZE];
};

static struct items items_of(const struct sn_settings *settings)
{
    return (struct items){.rest = sn_span_of(settings->text[SN_SETTING_INTERFACES]),
                          .whole_names = settings->number[SN_SETTING_INTERFACES]};
}

static bool next_item(struct items *items)
{
    struct sn_span item = {0};
    while (item.size == 0) {
        if (!sn_parse_next_item(&items->rest, &item))
            return false;
        for (; item.size > 0 && (*item.data == '^' || *item.data == '='); item.size--)
            *(*item.data++ == '^' ? &items->excludes : &items->marked_whole) = true;
    }
    (void)snprintf(items->text, sizeof items->text, "%.*s", (int)item.size, item.data);
    items->whole = items->marked_whole || (items->whole_names & 1);
    items->whole_names >>= 1;
    return true;
}

static bool means_all(const char *item)
{
    return strcasecmp(item, "all") == 0 || strcmp(item, "*") == 0;
}

/* An address alone is a subnet of one. */
static bool parse_subnet(const char *item, union sn_inet *network, unsigned *bits)
{
    char host[SN_HOST_TEXT_SIZE], *end;
    const char *slash = item + strcspn(item, "/");
    struct sn_span bare = sn_parse_host((struct sn_span){item, (size_t)(slash - item)});
    (void)snprintf(host, sizeof host, "%.*s", (int)bare.size, bare.data);
    *network = (union sn_inet){.any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET};
    if (inet_pton(network->any.sa_family, host, sn_inet_bytes(network).iov_base) != 1)
        return false;
    unsigned long most = 8 * sn_inet_bytes(network).iov_len;
    unsigned long given = *slash ? strtoul(slash + 1, &end, 10) : most;
    *bits = (unsigned)given;
    return given <= most && (!*slash || (isdigit((unsigned char)slash[1]) && *end == '\0'));
}

/* A prefix does not end within a number: eth1 is not the start of eth10. */
static bool begins(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncasecmp(name, prefix, length) == 0 &&
           !(isdigit((unsigned char)prefix[length - 1]) && isdigit((unsigned char)name[length]));
}

static bool matches(const struct items *item, const struct sn_netif *netif)
{
    char address[SN_HOST_TEXT_SIZE];
    union sn_inet network;
    unsigned bits;
    if (means_all(item->text))
        return true;
    if (parse_subnet(item->text, &network, &bits))
        return sn_inet_shared_bits(&network, &netif->address) >= (int)bits;
    if (item->whole)
        return strcasecmp(item->text, netif->name) == 0;
    sn_inet_host(&netif->address, address);
    return begins(netif->name, item->text) || fnmatch(item->text, netif->name, FNM_CASEFOLD) == 0 ||
           (strchr(item->text, '.') && fnmatch(item->text, address, 0) == 0);
}

static bool allows(const struct sn_settings *settings, const struct sn_netif *netif)
{
    bool has_choices = false, chosen = false;
    for (struct items item = items_of(settings); next_item(&item);) {
        bool match = matches(&item, netif);
        if (match && item.excludes)
            return false;
        has_choices |= !item.excludes;
        chosen |= match;
    }
    return chosen || !has_choices;
}

bool sn_interfaces_are_named(const struct sn_settings *settings)
{
    bool named = false;
    for (struct items item = items_of(settings); next_item(&item) && !item.excludes; named = true) {
        if (means_all(item.text))
            return false;
    }
    return named;
}

bool sn_interfaces_are_all(const struct sn_settings *settings)
{
    return !strchr(settings->text[SN_SETTING_INTERFACES], '^') &&
           !sn_interfaces_are_named(settings);
}

bool sn_interfaces_allow(const struct sn_settings *settings, const char *name)
{
    struct sn_netif bare = {0};
    struct sn_netifs list;
    bool has_address = false, allowed = false;
    sn_netifs_list(&list);
    for (const struct sn_netif *at = list.at; at != list.at + list.count; at++) {
        if (strcmp(at->name, name) == 0 && sn_inet_is_global(&at->address)) {
            has_address = true;
            allowed |= allows(settings, at);
        }
    }
    free(list.at);
    (void)snprintf(bare.name, sizeof bare.name, "%s", name);
    return has_address ? allowed : allows(settings, &bare);
}

/* ---- Checking it ---- */

static int32_t refuse_for_no_match(const struct sn_settings *settings, const struct sn_netifs *list)
{
    char accepts[300], address[SN_HOST_TEXT_SIZE];
    struct sn_text text = sn_text_on(accepts, sizeof accepts);
    sn_text_add(&text, "all, or a list that matches one of");
    for (uint32_t i = 0; i < list->count; i++) {
        sn_inet_host(&list->at[i].address, address);
        if (!sn_inet_is_global(&list->at[i].address))
            continue;
        sn_text_add(&text, " ");
        sn_text_add_escaped(&text, list->at[i].name, strlen(list->at[i].name));
        sn_text_add(&text, " (%s)", address);
    }
    return sn_settings_refuse(settings, SN_SETTING_INTERFACES, accepts);
}

static int32_t check_form(const struct sn_settings *settings)
{
    union sn_inet network;
    unsigned bits, count = 0;
    for (struct items item = items_of(settings); next_item(&item); count++) {
        if (strchr(item.text, '/') && !parse_subnet(item.text, &network, &bits))
            return sn_settings_refuse(settings, SN_SETTING_INTERFACES,
                                      "subnets only in the forms 10.0.0.0/8 and fd00::/8");
    }
    if (count == 0 || count > 64)
        return sn_settings_refuse(settings, SN_SETTING_INTERFACES, "from 1 to 64 items");
    return SENNIT_OK;
}

int32_t sn_interfaces_check(struct sn_settings *settings)
{
    struct sn_netifs list;
    uint64_t bit = 1;
    bool found = false;
    int32_t status = check_form(settings);
    if (status < 0 || !sn_interfaces_are_named(settings))
        return status;
    if ((status = sn_netifs_list(&list)) < 0)
        return status == SENNIT_ERR_UNSUPPORTED ? SENNIT_OK : status;
    for (struct items item = items_of(settings); next_item(&item) && !item.excludes; bit <<= 1) {
        for (const struct sn_netif *at = list.at; at != list.at + list.count; at++) {
            found |= matches(&item, at);
            if (strcasecmp(item.text, at->name) == 0)
                settings->number[SN_SETTING_INTERFACES] |= bit;
        }
    }
    status = found ? SENNIT_OK : refuse_for_no_match(settings, &list);
    free(list.at);
    return status;
}

/* ---- Devices ---- */

static bool is_usable(const struct sn_netif *netif)
{
    return (netif->flags & IFF_UP) && sn_inet_is_global(&netif->address);
}

/* Many addresses on one interface must not crowd out another interface's first. */
static bool is_further_address(const struct sn_settings *settings, const struct sn_netifs *list,
                               const struct sn_netif *netif)
{
    for (const struct sn_netif *at = list->at; at != netif; at++) {
        if (at->address.any.sa_family == netif->address.any.sa_family && is_usable(at) &&
            strcmp(at->name, netif->name) == 0 && allows(settings, at))
            return true;
    }
    return false;
}

/* sysfs and the routing table know no label after a colon. */
static void assess(struct sn_device *device, const struct sn_netif *netif, bool is_further)
{
    const uint32_t self_assigned = 169 << 8 | 254;
    char name[IF_NAMESIZE], directory[sizeof "/sys/class/net/" + sizeof name];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(netif->name, ":"), netif->name);
    (void)snprintf(directory, sizeof directory, "/sys/class/net/%s", name);
    device->megabits = sn_interface_megabits(directory);
    sn_device_locate(device, directory);
    device->has_default_route = sn_netif_has_default_route(name);
    if (!netif->has_carrier)
        device->doubt = SN_DOUBT_NO_CARRIER;
    else if ((device->megabits == 0 && !device->has_default_route && sn_netif_is_internal(name)) ||
             (!sn_inet_is_v6(&netif->address) &&
              ntohl(netif->address.v4.sin_addr.s_addr) >> 16 == self_assigned))
        device->doubt = SN_DOUBT_LOCAL;
    else
        device->doubt = is_further ? SN_DOUBT_FURTHER_ADDRESS : SN_DOUBT_NONE;
}

static bool is_device_of(const struct sn_device *device, const struct sn_netif *netif)
{
    if (strcmp(device->name, netif->name) != 0)
        return false;
    union sn_inet inet = sn_inet_of_device(device);
    return sn_inet_same_host(&inet, &netif->address);
}

static int32_t find_or_add(const struct sn_transport *transport, const struct sn_netif *netif,
                           struct sn_devices *devices, struct sn_device **device)
{
    char address[SN_HOST_TEXT_SIZE];
    for (*device = devices->at; *device != devices->at + devices->count; ++*device) {
        if ((*device)->transport == transport && is_device_of(*device, netif))
            return SENNIT_OK;
    }
    sn_inet_host(&netif->address, address);
    int32_t status = sn_devices_add(devices, transport, netif->name, address, false);
    *device = status < 0 ? NULL : &devices->at[devices->count - 1];
    return status;
}

static void drop_what_has_gone(const struct sn_transport *transport, const struct sn_netifs *list,
                               struct sn_devices *devices)
{
    for (struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        bool stays = at->transport != transport;
        for (uint32_t i = 0; at->in_use && !stays && i < list->count; i++)
            stays = is_usable(&list->at[i]) && is_device_of(at, &list->at[i]);
        at->in_use &= stays;
    }
}

static int32_t update(const struct sn_transport *transport, const struct sn_settings *settings,
                      struct sn_devices *devices)
{
    bool allowed = sn_settings_allow(settings, SN_SETTING_TRANSPORTS, transport->name);
    struct sn_netifs list;
    int32_t status = sn_netifs_list(&list);
    if (status < 0)
        return status;
    drop_what_has_gone(transport, &list, devices);
    for (const struct sn_netif *at = list.at; status >= 0 && at != list.at + list.count; at++) {
        struct sn_device *device;
        if (!is_usable(at) || (status = find_or_add(transport, at, devices, &device)) < 0 ||
            !allowed || !allows(settings, at))
            continue;
        bool is_news = !device->in_use || at->has_carrier == (device->doubt == SN_DOUBT_NO_CARRIER);
        if (is_news && !sn_inet_is_loopback(&at->address))
            assess(device, at, is_further_address(settings, &list, at));
        device->in_use = true;
    }
    free(list.at);
    return status;
}

int32_t sn_interfaces_probe(const struct sn_transport *transport,
                            const struct sn_settings *settings, struct sn_devices *devices)
{
    uint32_t first = devices->count;
    int32_t status = update(transport, settings, devices);
    sn_devices_rank(devices, first);
    return status;
}

/* The context's list is shared between threads, so a worker changes a copy. */
void sn_interfaces_refresh(struct sn_port *port)
{
    struct sn_host *host = port->host;
    if (host->devices != &host->own_devices) {
        size_t size = host->devices->count * sizeof(struct sn_device);
        struct sn_device *copy = size > 0 ? malloc(size) : NULL;
        if (size > 0 && !copy)
            return;
        host->own_devices = *host->devices;
        host->own_devices.at = size > 0 ? memcpy(copy, host->devices->at, size) : NULL;
        host->devices = &host->own_devices;
    }
    update(port->transport, host->settings, &host->own_devices);
}

static bool comes_before(const struct sn_device *a, const struct sn_device *b)
{
    return sn_device_outranks(a, b) || (!sn_device_outranks(b, a) && a < b);
}

const struct sn_device *sn_interfaces_next(const struct sn_port *port,
                                           const struct sn_device *previous)
{
    const struct sn_devices *devices = port->host->devices;
    const struct sn_device *next = NULL;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (at->transport == port->transport && at->in_use &&
            (!previous || comes_before(previous, at)) && (!next || comes_before(at, next)))
            next = at;
    }
    return next;
}
