#include "info.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define ACCESS_CAPS (FI_RMA | FI_ATOMIC)
#define ACCESS_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define PRIMARY_CAPS (MESSAGE_CAPS | ACCESS_CAPS)
#define EITHER_CAPS (PRIMARY_CAPS | FI_HMEM | FI_TRIGGER)
#define TX_CAPS (EITHER_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define RX_ONLY_CAPS                                                                               \
    (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |   \
     FI_SOURCE_ERR | FI_RMA_EVENT)
#define RX_CAPS (EITHER_CAPS | RX_ONLY_CAPS)
#define ALL_CAPS (TX_CAPS | RX_ONLY_CAPS | DOMAIN_CAPS)
/* These cost time, or change what a program sees, so they are given only when asked for. */
#define CAPS_ON_REQUEST (FI_HMEM | FI_TRIGGER | FI_SOURCE_ERR | FI_RMA_EVENT | FI_FENCE)

#define FREE_ORDERS                                                                                \
    (FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |              \
     FI_ORDER_ATOMIC_WAW)
#define ALL_ORDERS                                                                                 \
    (FREE_ORDERS | FI_ORDER_STRICT | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |      \
     FI_ORDER_RMA_WAW)

/* The flag with which libfabric's layering providers look for one to run on. */
#define CORE_PROVIDER_ONLY (UINT64_C(1) << 59)

/* Every bit is a field of its own, so any mask can be used. */
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
#define PROTOCOL (FI_PROV_SPECIFIC | 0x534e)

enum {
    /* FI_PROGRESS_CONTROL_UNIFIED, which libfabric 1.17 lacks. It is a kind of manual progress. */
    PROGRESS_CONTROL_UNIFIED = FI_PROGRESS_MANUAL + 1,
    /* Queues grow as needed. The greatest depth is half of a worker's operations. */
    USUAL_DEPTH = 1 << 16,
    MOST_DEPTH = 1 << 23,
    MOST_OBJECTS = 1 << 16,
    MOST_REGIONS = 1 << 22
};

/* The hints, with zeros in place of what is missing. */
struct wishes {
    struct fi_info info;
    struct fi_tx_attr tx;
    struct fi_rx_attr rx;
    struct fi_ep_attr ep;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
};

static void copy_if_given(void *to, const void *from, size_t size)
{
    if (from)
        memcpy(to, from, size);
}

static struct wishes wishes_of(const struct fi_info *hints)
{
    struct wishes wishes = {0};
    copy_if_given(&wishes.info, hints, sizeof wishes.info);
    copy_if_given(&wishes.tx, wishes.info.tx_attr, sizeof wishes.tx);
    copy_if_given(&wishes.rx, wishes.info.rx_attr, sizeof wishes.rx);
    copy_if_given(&wishes.ep, wishes.info.ep_attr, sizeof wishes.ep);
    copy_if_given(&wishes.domain, wishes.info.domain_attr, sizeof wishes.domain);
    copy_if_given(&wishes.fabric, wishes.info.fabric_attr, sizeof wishes.fabric);
    return wishes;
}

static uint32_t wire_version(void)
{
    sennit_library_info library = {.size = sizeof library};
    sennit_library_query(&library);
    return library.wire_version;
}

static bool is_other_name(const char *name)
{
    return name && strcmp(name, SNF_NAME) != 0;
}

static bool is_address(const void *address, size_t length)
{
    union snf_name name;
    return !address || snf_name_read(&name, address, length);
}

static bool is_scalable(size_t contexts)
{
    return contexts > 1 && contexts != FI_SHARED_CONTEXT;
}

/* The name of the first hint that cannot be met, or NULL. */
static const char *objection(const struct wishes *w)
{
    const uint64_t caps = w->info.caps | w->tx.caps | w->rx.caps | w->domain.caps;
    const struct {
        const char *hint;
        bool unmet;
    } checks[] = {
        {"ep_attr->type", w->ep.type > FI_EP_RDM},
        {"caps", (caps & ~(ALL_CAPS | FI_REMOTE_CQ_DATA)) != 0},
        {"addr_format", w->info.addr_format > FI_SOCKADDR_IN6},
        {"src_addr", !is_address(w->info.src_addr, w->info.src_addrlen)},
        {"dest_addr", !is_address(w->info.dest_addr, w->info.dest_addrlen)},
        {"op_flags", (w->tx.op_flags & ~SNF_TX_OP_FLAGS) || (w->rx.op_flags & ~SNF_RX_OP_FLAGS)},
        {"msg_order", ((w->tx.msg_order | w->rx.msg_order) & ~ALL_ORDERS) != 0},
        {"comp_order", w->tx.comp_order || w->rx.comp_order},
        {"inject_size", w->tx.inject_size > SNF_INJECT_SIZE},
        {"size", w->tx.size > MOST_DEPTH || w->rx.size > MOST_DEPTH},
        {"iov_limit", w->tx.iov_limit > SNF_MOST_PIECES || w->rx.iov_limit > SNF_MOST_PIECES},
        {"rma_iov_limit", w->tx.rma_iov_limit > SNF_MOST_REMOTE_PIECES},
        {"protocol", w->ep.protocol != FI_PROTO_UNSPEC && w->ep.protocol != PROTOCOL},
        {"protocol_version", w->ep.protocol_version > wire_version()},
        {"max_msg_size", w->ep.max_msg_size > SSIZE_MAX},
        {"max_order_*_size", (w->ep.max_order_raw_size | w->ep.max_order_war_size |
                              w->ep.max_order_waw_size) > SSIZE_MAX},
        {"ep_attr->*_ctx_cnt", is_scalable(w->ep.tx_ctx_cnt) || is_scalable(w->ep.rx_ctx_cnt)},
        {"auth_key_size", w->ep.auth_key_size || w->domain.auth_key_size},
        {"name", is_other_name(w->domain.name) || is_other_name(w->fabric.name)},
        {"threading", w->domain.threading > FI_THREAD_ENDPOINT},
        {"*_progress", (int)w->domain.data_progress > PROGRESS_CONTROL_UNIFIED ||
                           (int)w->domain.control_progress > PROGRESS_CONTROL_UNIFIED},
        {"av_type", w->domain.av_type > FI_AV_TABLE},
        {"max_err_data", w->domain.max_err_data > SNF_ERROR_TEXT_SIZE},
        {"mr_key_size", w->domain.mr_key_size > sizeof(uint64_t)},
        {"mr_iov_limit", w->domain.mr_iov_limit > 1},
        {"mr_cnt", w->domain.mr_cnt > MOST_REGIONS},
        {"cq_data_size", w->domain.cq_data_size > sizeof(uint64_t)},
        {"cq_cnt or cntr_cnt",
         w->domain.cq_cnt > MOST_OBJECTS || w->domain.cntr_cnt > MOST_OBJECTS},
        {"ep_cnt or *_ctx_cnt", w->domain.ep_cnt > MOST_OBJECTS ||
                                    w->domain.tx_ctx_cnt > MOST_OBJECTS ||
                                    w->domain.rx_ctx_cnt > MOST_OBJECTS},
        {"max_ep_*_ctx", w->domain.max_ep_tx_ctx > 1 || w->domain.max_ep_rx_ctx > 1 ||
                             w->domain.max_ep_stx_ctx > MOST_OBJECTS ||
                             w->domain.max_ep_srx_ctx > MOST_OBJECTS},
    };
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        if (checks[i].unmet)
            return checks[i].hint;
    }
    return NULL;
}

/* The same for the fields that newer libfabrics have after `tclass`, and older headers lack. */
static const char *later_objection(const struct fi_domain_attr *domain)
{
    struct later {
        size_t max_ep_auth_key;
        uint32_t max_group_id;
    } later = {0};
    const size_t known = offsetof(struct fi_domain_attr, tclass) + sizeof(size_t);
    const size_t size = FI_VERSION_GE(fi_version(), FI_VERSION(2, 0)) ? sizeof later
                        : FI_VERSION_GE(fi_version(), FI_VERSION(1, 20))
                            ? sizeof later.max_ep_auth_key
                            : 0;
    if (domain)
        memcpy(&later, (const char *)domain + known, size);
    return later.max_ep_auth_key ? "max_ep_auth_key" : later.max_group_id ? "max_group_id" : NULL;
}

static bool is_met(const char *objection)
{
    if (objection)
        FI_INFO(&snf_provider, FI_LOG_CORE, "Cannot meet the hint %s.\n", objection);
    return !objection;
}

bool snf_info_can_be_met(const struct fi_info *hints)
{
    const struct wishes wishes = wishes_of(hints);
    return is_met(objection(&wishes));
}

/* ---- Capabilities ---- */

uint64_t snf_info_complete_caps(uint64_t caps)
{
    if (caps == 0)
        return ALL_CAPS & ~CAPS_ON_REQUEST;
    if (!(caps & PRIMARY_CAPS))
        caps |= PRIMARY_CAPS;
    if ((caps & MESSAGE_CAPS) && !(caps & MESSAGE_MODIFIERS))
        caps |= MESSAGE_MODIFIERS;
    if ((caps & ACCESS_CAPS) && !(caps & ACCESS_MODIFIERS))
        caps |= ACCESS_MODIFIERS;
    return caps | DOMAIN_CAPS | (caps & FI_SOURCE_ERR ? FI_SOURCE : 0);
}

uint64_t snf_info_narrow_caps(uint64_t caps, uint64_t narrower)
{
    if (narrower == 0)
        return caps;
    /* A modifier alone stands for the kinds of transfer that it applies to. */
    if (!(narrower & PRIMARY_CAPS))
        narrower |= (narrower & MESSAGE_MODIFIERS ? MESSAGE_CAPS : 0) |
                    (narrower & ACCESS_MODIFIERS ? ACCESS_CAPS : 0);
    return caps & snf_info_complete_caps(narrower);
}

static void describe_caps(struct fi_info *info, const struct wishes *w)
{
    const uint64_t directed = w->tx.caps | w->rx.caps;
    uint64_t caps = snf_info_complete_caps(w->info.caps) | directed;
    /* What a direction asks for beyond the whole comes with its own modifiers. */
    if (directed & PRIMARY_CAPS & ~w->info.caps)
        caps |= snf_info_complete_caps(directed & ~(w->info.caps & PRIMARY_CAPS));
    if (info->ep_attr->type == FI_EP_MSG)
        caps &= ~(FI_DIRECTED_RECV | FI_SOURCE) | w->info.caps | directed;
    info->tx_attr->caps = snf_info_narrow_caps(caps, w->tx.caps) & TX_CAPS;
    info->rx_attr->caps = snf_info_narrow_caps(caps, w->rx.caps) & RX_CAPS;
    info->caps = w->info.caps | info->tx_attr->caps | info->rx_attr->caps | DOMAIN_CAPS;
}

/* ---- Addresses ---- */

struct names {
    union snf_name source, destination;
    bool has_destination;
    /* FI_FORMAT_UNSPEC unless the hints have or ask for a sockaddr. */
    uint32_t format;
};

static union snf_name anywhere(bool v6)
{
    return snf_name_of_place(&(union snf_place){.v6.sin6_family = v6 ? AF_INET6 : AF_INET});
}

union snf_place snf_info_source(const struct fi_info *info)
{
    union snf_name name;
    if (!snf_name_read(&name, info->src_addr, info->src_addrlen) || name.kind != SNF_NAME_PLACE)
        name = anywhere(info->addr_format == FI_SOCKADDR_IN6);
    return name.place;
}

static bool read_hinted(struct names *names, union snf_name *name, const void *address,
                        size_t length)
{
    if (!snf_name_read(name, address, length))
        return false;
    if (length != sizeof *name && names->format == FI_FORMAT_UNSPEC)
        names->format = FI_SOCKADDR;
    return true;
}

/* The node and service are the source with FI_SOURCE, and otherwise the destination. */
static int find_names(struct names *names, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints)
{
    const bool named = node || service, names_source = named && (flags & FI_SOURCE);
    *names = (struct names){.format = hints->addr_format};
    bool has_source =
        names_source || read_hinted(names, &names->source, hints->src_addr, hints->src_addrlen);
    names->has_destination =
        (named && !names_source) ||
        read_hinted(names, &names->destination, hints->dest_addr, hints->dest_addrlen);
    if (named && snf_name_resolve(names_source ? &names->source : &names->destination, node,
                                  service, names->format, flags) < 0)
        return -FI_ENODATA;
    if (!has_source)
        names->source = anywhere(names->format == FI_SOCKADDR_IN6 ||
                                 (names->destination.kind == SNF_NAME_PLACE &&
                                  names->destination.place.any.sa_family == AF_INET6));
    return 0;
}

static bool fits(const union snf_name *name, uint32_t format)
{
    return name->kind == SNF_NAME_PLACE &&
           (format == FI_SOCKADDR || format == snf_format_of(&name->place));
}

/* Returns false if these names cannot be given for this type. A connected one has only places. */
static bool choose_format(const struct names *names, enum fi_ep_type type, uint32_t *format)
{
    *format = names->format == FI_FORMAT_UNSPEC && type == FI_EP_MSG ? FI_SOCKADDR : names->format;
    if (*format == FI_FORMAT_UNSPEC)
        return true;
    if (!fits(&names->source, *format) ||
        (names->has_destination && !fits(&names->destination, *format)))
        return false;
    if (!names->has_destination || fits(&names->destination, snf_format_of(&names->source.place)))
        *format = snf_format_of(&names->source.place);
    return true;
}

static bool set_address(void **address, size_t *length, uint32_t format, const union snf_name *name)
{
    free(*address);
    *address = name ? malloc(sizeof *name) : NULL;
    *length = name ? sizeof *name : 0;
    return !name || snf_name_write(name, format, *address, length);
}

bool snf_info_set_addresses(struct fi_info *info, uint32_t format, const union snf_name *source,
                            const union snf_name *destination)
{
    info->addr_format = format;
    return set_address(&info->src_addr, &info->src_addrlen, format, source) &&
           set_address(&info->dest_addr, &info->dest_addrlen, format, destination);
}

/* ---- The offer ---- */

static uint64_t or_else(uint64_t wish, uint64_t usual)
{
    return wish != 0 ? wish : usual;
}

static size_t depth_for(size_t wish)
{
    return wish > USUAL_DEPTH ? wish : USUAL_DEPTH;
}

static void describe_endpoint(struct fi_info *info, const struct wishes *w, enum fi_ep_type type)
{
    const uint64_t order = FREE_ORDERS | w->tx.msg_order | w->rx.msg_order;
    *info->tx_attr = (struct fi_tx_attr){
        .op_flags = w->tx.op_flags,
        .msg_order = order,
        .inject_size = SNF_INJECT_SIZE,
        .size = depth_for(w->tx.size),
        .iov_limit = SNF_MOST_PIECES,
        .rma_iov_limit = SNF_MOST_REMOTE_PIECES,
    };
    *info->rx_attr = (struct fi_rx_attr){
        .op_flags = w->rx.op_flags,
        .msg_order = order,
        .size = depth_for(w->rx.size),
        .iov_limit = SNF_MOST_PIECES,
    };
    *info->ep_attr = (struct fi_ep_attr){
        .type = type,
        .protocol = PROTOCOL,
        .protocol_version = wire_version(),
        .max_msg_size = SSIZE_MAX,
        .max_order_raw_size = SSIZE_MAX,
        .max_order_war_size = SSIZE_MAX,
        .max_order_waw_size = SSIZE_MAX,
        .mem_tag_format = or_else(w->ep.mem_tag_format, ANY_TAG_FORMAT),
        .tx_ctx_cnt = or_else(w->ep.tx_ctx_cnt, 1),
        .rx_ctx_cnt = or_else(w->ep.rx_ctx_cnt, 1),
    };
    describe_caps(info, w);
}

/*
 * No mode is needed, but some are taken if they are offered. Keys that the provider draws cannot be
 * guessed. A caller that can do without it should not register its whole address space. Callers
 * that offer virtual addresses have been tried most with those. And a descriptor says at no cost
 * whether a buffer is on a GPU.
 */
static int mr_mode_for(int offered, uint64_t caps)
{
    if (offered == FI_MR_BASIC || offered == FI_MR_SCALABLE)
        return offered;
    /* libfabric's own test of a region's counter offers every mode, and then follows none. */
    if ((caps & FI_RMA_EVENT) && (offered & FI_MR_RAW))
        offered &= ~(FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
    return offered &
           (FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | (caps & FI_HMEM ? FI_MR_HMEM : 0));
}

static void describe_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *wish,
                            uint64_t caps)
{
    *domain = (struct fi_domain_attr){
        .domain = wish->domain,
        .name = strdup(SNF_NAME),
        .threading = or_else(wish->threading, FI_THREAD_SAFE),
        .control_progress = or_else(wish->control_progress, FI_PROGRESS_AUTO),
        .data_progress = or_else(wish->data_progress, FI_PROGRESS_MANUAL),
        .resource_mgmt = FI_RM_ENABLED,
        .av_type = wish->av_type,
        .mr_mode = mr_mode_for(wish->mr_mode, caps),
        .mr_key_size = sizeof(uint64_t),
        .cq_data_size = sizeof(uint64_t),
        .cq_cnt = MOST_OBJECTS,
        .ep_cnt = MOST_OBJECTS,
        .tx_ctx_cnt = MOST_OBJECTS,
        .rx_ctx_cnt = MOST_OBJECTS,
        .max_ep_tx_ctx = 1,
        .max_ep_rx_ctx = 1,
        .max_ep_stx_ctx = MOST_OBJECTS,
        .max_ep_srx_ctx = MOST_OBJECTS,
        .cntr_cnt = MOST_OBJECTS,
        .mr_iov_limit = 1,
        .caps = DOMAIN_CAPS,
        .max_err_data = SNF_ERROR_TEXT_SIZE,
        .mr_cnt = MOST_REGIONS,
    };
}

/* Adds nothing if the hints or the names rule the type out. Returns false without memory. */
static bool offer(struct fi_info **end, enum fi_ep_type type, const struct wishes *w,
                  const struct names *names)
{
    uint32_t format;
    if ((w->ep.type != FI_EP_UNSPEC && w->ep.type != type) || !choose_format(names, type, &format))
        return true;
    struct fi_info *info = *end = fi_allocinfo();
    if (!info)
        return false;
    describe_endpoint(info, w, type);
    describe_domain(info->domain_attr, &w->domain, info->caps);
    info->handle = type == FI_EP_MSG ? w->info.handle : NULL;
    info->fabric_attr->fabric = w->fabric.fabric;
    info->fabric_attr->name = strdup(SNF_NAME);
    return info->domain_attr->name && info->fabric_attr->name &&
           snf_info_set_addresses(info, format, &names->source,
                                  names->has_destination ? &names->destination : NULL);
}

int snf_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **result)
{
    struct wishes wishes = wishes_of(hints);
    struct fi_info *list = NULL;
    struct names names;
    /* A reliable endpoint also serves for datagrams, but that is no reason to list it twice. */
    const enum fi_ep_type connectionless = wishes.ep.type == FI_EP_DGRAM ? FI_EP_DGRAM : FI_EP_RDM;
    /* An address in the hints that a node or a service replaces does not count. */
    if (node || service)
        *(flags & FI_SOURCE ? &wishes.info.src_addr : &wishes.info.dest_addr) = NULL;
    if ((flags & CORE_PROVIDER_ONLY) ||
        !is_met(FI_VERSION_LT(version, FI_VERSION(1, 5)) ? "version, which is below 1.5" : NULL) ||
        !is_met(objection(&wishes)) || !is_met(later_objection(wishes.info.domain_attr)) ||
        find_names(&names, node, service, flags, &wishes.info) < 0)
        return -FI_ENODATA;
    if (!offer(&list, connectionless, &wishes, &names) ||
        !offer(list ? &list->next : &list, FI_EP_MSG, &wishes, &names)) {
        fi_freeinfo(list);
        return -FI_ENOMEM;
    }
    *result = list;
    return is_met(list ? NULL : "addr_format, with these addresses") ? 0 : -FI_ENODATA;
}
