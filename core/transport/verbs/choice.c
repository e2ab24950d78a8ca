/*
 * Chooses the RDMA device, port and GID that a context uses: the fastest and nearest port that the
 * settings allow. If none will do, the failure says why the last was passed over.
 */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "base/fd.h"
#include "transport/interfaces.h"
#include "transport/rank.h"

#include <errno.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

struct candidate {
    struct ibv_context *context;
    struct ibv_port_attr port;
    uint8_t port_number, gid_index;
    struct sn_verbs_address address;
    /* Of the GID: 0 if it has none, and more is better. */
    unsigned merit;
    /* The settings allow it. */
    bool wanted;
};

struct search {
    struct sn_verbs_domain *domain;
    const struct sn_settings *settings;
    /* The best so far, which the domain describes: its place among the ports. */
    uint32_t best_at;
    /* The name of every device and port. */
    struct sn_text names;
    /* Why the latest was passed over. */
    char why[SN_ERROR_TEXT_SIZE / 2];
};

static void read_gid_attribute(const struct candidate *at, const char *attribute, unsigned index,
                               char *text, size_t capacity)
{
    char path[IBV_SYSFS_PATH_MAX + 64];
    (void)snprintf(path, sizeof path, "%s/ports/%u/gid_attrs/%s/%u",
                   at->context->device->ibdev_path, at->port_number, attribute, index);
    sn_read_small_file(path, text, capacity);
    text[strcspn(text, "\n")] = '\0';
}

static enum sn_fabric fabric_of(const struct candidate *at, unsigned index)
{
    char type[16];
    if (at->context->device->transport_type == IBV_TRANSPORT_IWARP)
        return SN_FABRIC_IWARP;
    if (at->port.link_layer != IBV_LINK_LAYER_ETHERNET)
        return SN_FABRIC_INFINIBAND;
    read_gid_attribute(at, "types", index, type, sizeof type);
    return strcmp(type, "RoCE v2") == 0 ? SN_FABRIC_ROCE_V2 : SN_FABRIC_ROCE_V1;
}

/* Every host ranks alike, so that peers end up with GIDs of one kind. */
static unsigned merit_of(const struct sn_verbs_address *address)
{
    bool link_local = address->gid[0] == 0xfe && address->gid[1] == 0x80;
    if (address->fabric == SN_FABRIC_INFINIBAND || address->fabric == SN_FABRIC_IWARP)
        return 1;
    return (address->fabric == SN_FABRIC_ROCE_V2 ? 4 : 1) +
           (sn_verbs_is_ipv4(address) ? 2 : !link_local);
}

/* An InfiniBand GID names no interface, but its IPoIB interfaces belong to the same device. */
static bool has_allowed_ipoib(const struct sn_settings *settings, const struct candidate *at)
{
    char pattern[IBV_SYSFS_PATH_MAX + 64];
    glob_t found;
    bool allowed = false;
    (void)snprintf(pattern, sizeof pattern, "%s/device/net/*", at->context->device->ibdev_path);
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return !sn_interfaces_are_named(settings);
    for (size_t i = 0; i < found.gl_pathc && !allowed; i++)
        allowed = sn_interfaces_allow(settings, strrchr(found.gl_pathv[i], '/') + 1);
    globfree(&found);
    return allowed;
}

static bool is_wanted(const struct search *search, const struct candidate *at, const char *name,
                      unsigned index)
{
    const struct sn_settings *settings = search->settings;
    char interface[IF_NAMESIZE + 1];
    if (!sn_settings_allow(settings, SN_SETTING_RDMA_DEVICES, "all"))
        return sn_settings_allow(settings, SN_SETTING_RDMA_DEVICES, name) ||
               sn_settings_allow(settings, SN_SETTING_RDMA_DEVICES, at->context->device->name);
    if (sn_interfaces_are_all(settings))
        return true;
    if (at->port.link_layer != IBV_LINK_LAYER_ETHERNET)
        return has_allowed_ipoib(settings, at);
    read_gid_attribute(at, "ndevs", index, interface, sizeof interface);
    return sn_interfaces_allow(settings, interface);
}

static bool has_interface(const struct sn_verbs_domain *domain, const char *name)
{
    const struct candidate at = {.context = domain->context, .port_number = domain->port_number};
    char interface[IF_NAMESIZE + 1], ipoib[IBV_SYSFS_PATH_MAX + 64];
    (void)snprintf(ipoib, sizeof ipoib, "%s/device/net/%s", at.context->device->ibdev_path, name);
    if (domain->port.link_layer != IBV_LINK_LAYER_ETHERNET)
        return access(ipoib, F_OK) == 0;
    read_gid_attribute(&at, "ndevs", domain->gid_index, interface, sizeof interface);
    return strcmp(interface, name) == 0;
}

bool sn_verbs_may_advertise(const struct sn_port *port, const char *only)
{
    const struct sn_devices *devices = port->host->devices;
    if (!only ||
        sn_settings_name(port->host->settings, SN_SETTING_TRANSPORTS, port->transport->name))
        return true;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (strcmp(at->address, only) == 0 && has_interface(sn_verbs_domain_of(devices), at->name))
            return true;
    }
    return false;
}

static void consider_gid(const struct search *search, struct candidate *at, const char *name,
                         unsigned index)
{
    static const union ibv_gid empty;
    union ibv_gid gid;
    if (sn_ibv.query_gid(at->context, at->port_number, (int)index, &gid) != 0 ||
        memcmp(gid.raw, empty.raw, sizeof gid.raw) == 0)
        return;
    struct sn_verbs_address address = {.fabric = fabric_of(at, index)};
    memcpy(address.gid, gid.raw, sizeof address.gid);
    if (address.fabric == SN_FABRIC_INFINIBAND)
        address.lid = at->port.lid;
    bool wanted = is_wanted(search, at, name, index);
    if (wanted > at->wanted || (wanted == at->wanted && merit_of(&address) > at->merit)) {
        at->address = address;
        at->gid_index = (uint8_t)index;
        at->merit = merit_of(&address);
        at->wanted = wanted;
    }
}

/* A container sees only the entries of its own interfaces, which may lie anywhere in the table. */
static void choose_gid(const struct search *search, struct candidate *at, const char *name)
{
    uint64_t given = search->settings->number[SN_SETTING_RDMA_GID_INDEX];
    if (given != SN_SETTING_AUTO) {
        consider_gid(search, at, name, (unsigned)given);
        return;
    }
    uint64_t end = sn_min((uint64_t)at->port.gid_tbl_len, UINT8_MAX + 1);
    for (unsigned index = 0; index < end; index++)
        consider_gid(search, at, name, index);
}

/* A speed is one bit, from SDR to NDR. */
static uint32_t megabits_of(const struct ibv_port_attr *port)
{
    static const uint32_t per_lane[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    static const uint8_t lanes[] = {[1] = 1, [2] = 4, [4] = 8, [8] = 12, [16] = 2};
    uint32_t width = port->active_width < SN_COUNT(lanes) ? lanes[port->active_width] : 1;
    return port->active_speed ? width * per_lane[__builtin_ctz(port->active_speed)] : 0;
}

static void pass_over(struct search *search, const char *name, const char *why)
{
    (void)snprintf(search->why, sizeof search->why, "%s %s", name, why);
}

static void take(struct search *search, const struct candidate *at)
{
    struct sn_verbs_domain *domain = search->domain;
    if (domain->context && domain->context != at->context)
        sn_verbs_close_device(domain->context);
    domain->context = at->context;
    domain->port = at->port;
    domain->port_number = at->port_number;
    domain->gid_index = at->gid_index;
    domain->address = at->address;
    search->best_at = domain->ports.count - 1;
}

static bool is_best(const struct search *search, const struct sn_device *port)
{
    const struct sn_verbs_domain *domain = search->domain;
    if (domain->name[0])
        return strcmp(domain->name, port->name) == 0;
    return !domain->context || sn_device_outranks(port, &domain->ports.at[search->best_at]);
}

static int32_t consider_port(struct search *search, struct ibv_context *context, uint8_t number)
{
    struct candidate at = {.context = context, .port_number = number};
    char name[IBV_SYSFS_NAME_MAX + 8], place[SN_HOST_TEXT_SIZE];
    (void)snprintf(name, sizeof name, "%s:%u", context->device->name, number);
    sn_text_add(&search->names, ", %s", name);
    if (sn_ibv.query_port(context, number, (void *)&at.port) != 0 ||
        at.port.state != IBV_PORT_ACTIVE) {
        pass_over(search, name, "is down");
        return SENNIT_OK;
    }
    choose_gid(search, &at, name);
    if (at.merit == 0) {
        pass_over(search, name, "has no GID, or none at the setting rdma_gid_index");
        return SENNIT_OK;
    }
    struct sn_text text = sn_text_on(place, sizeof place);
    sn_verbs_describe(&at.address, &text);
    sn_text_add(&text, ", GID %u", at.gid_index);
    struct sn_devices *ports = &search->domain->ports;
    int32_t status = sn_devices_add(ports, NULL, name, place, at.wanted);
    if (status < 0)
        return status;
    struct sn_device *port = &ports->at[ports->count - 1];
    port->megabits = megabits_of(&at.port);
    sn_device_locate(port, context->device->ibdev_path);
    if (!at.wanted)
        pass_over(search, name, "is left out by the settings rdma_devices and interfaces");
    else if (is_best(search, port))
        take(search, &at);
    return SENNIT_OK;
}

static int32_t consider_device(struct search *search, struct ibv_device *device)
{
    struct ibv_device_attr attributes;
    sn_text_add(&search->names, "%s%s", search->names.length ? ", " : "", device->name);
    if (device->transport_type != IBV_TRANSPORT_IB &&
        device->transport_type != IBV_TRANSPORT_IWARP) {
        pass_over(search, device->name,
                  "is not InfiniBand, RoCE or iWARP; on Amazon's EFA, peers are reached by tcp");
        return SENNIT_OK;
    }
    /* Opening a device takes milliseconds, and every further port would open them all again. */
    const char *wanted = search->domain->name;
    if (wanted[0] && strncmp(wanted, device->name, strcspn(wanted, ":")) != 0)
        return SENNIT_OK;
    struct ibv_context *context = sn_verbs_open_device(device);
    if (!context) {
        int32_t status = sn_verbs_fail("cannot be opened", errno);
        pass_over(search, device->name, sn_cause());
        return status == SENNIT_ERR_NO_RESOURCE ? sn_fail_errno("Cannot open an RDMA device")
                                                : SENNIT_OK;
    }
    int32_t status = SENNIT_OK;
    unsigned ports = sn_ibv.query_device(context, &attributes) == 0 ? attributes.phys_port_cnt : 0;
    for (unsigned number = 1; status >= 0 && number <= ports; number++)
        status = consider_port(search, context, (uint8_t)number);
    if (search->domain->context == context)
        search->domain->device = attributes;
    else
        sn_verbs_close_device(context);
    return status;
}

int32_t sn_verbs_choose(struct sn_verbs_domain *domain, const struct sn_settings *settings)
{
    char names[4 * SN_KIB];
    struct search search = {
        .domain = domain, .settings = settings, .names = sn_text_on(names, sizeof names)};
    int count = 0;
    sn_fd_lock();
    struct ibv_device **list = sn_ibv.get_device_list(&count);
    sn_fd_unlock();
    if (!list && (errno == EMFILE || errno == ENFILE))
        return sn_fail_errno("Cannot list the RDMA devices");
    int32_t status = SENNIT_OK;
    for (int i = 0; list && status >= 0 && i < count; i++)
        status = consider_device(&search, list[i]);
    if (list)
        sn_ibv.free_device_list(list);
    if (!list || count == 0)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "libibverbs finds no device: it needs the device's provider from rdma-core, "
                       "and access to /dev/infiniband");
    if (status >= 0 && !domain->name[0])
        status = sn_settings_check_list(settings, SN_SETTING_RDMA_DEVICES, names);
    if (status < 0)
        return status;
    if (!domain->context)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "no RDMA port can be used: %s", search.why);
    memcpy(domain->name, domain->ports.at[search.best_at].name, sizeof domain->name);
    domain->md.location = domain->ports.at[search.best_at].location;
    sn_devices_rank(&domain->ports, 0);
    return SENNIT_OK;
}

#endif
