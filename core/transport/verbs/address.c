/*
 * The address of a port: its form in a route, and the address vectors and handles that reach it.
 *
 *     RoCE or iWARP with IPv4:  | fabric | address (4) |
 *     RoCE or iWARP otherwise:  | fabric | GID (16) |
 *     InfiniBand:               | fabric | GID (16) | LID (2) |
 */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include <arpa/inet.h>
#include <errno.h>

/* On RoCE the kernel waits only for its first ARP request, which may be lost like any packet. */
enum {
    NEIGHBOUR_TRIES = 3
};

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};
static const char *const fabric_names[] = {"", "InfiniBand", "RoCE v1", "RoCE v2", "iWARP"};

bool sn_verbs_is_ipv4(const struct sn_verbs_address *address)
{
    return address->fabric != SN_FABRIC_INFINIBAND &&
           memcmp(address->gid, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

size_t sn_verbs_address_pack(const struct sn_verbs_address *address, uint8_t *bytes)
{
    size_t skipped = sn_verbs_is_ipv4(address) ? sizeof ipv4_prefix : 0;
    size_t size = 1 + sizeof address->gid - skipped;
    bytes[0] = (uint8_t)address->fabric;
    memcpy(bytes + 1, address->gid + skipped, size - 1);
    if (address->fabric != SN_FABRIC_INFINIBAND)
        return size;
    memcpy(bytes + size, &address->lid, sizeof address->lid);
    return size + sizeof address->lid;
}

int32_t sn_verbs_address_parse(struct sn_verbs_address *address, const uint8_t *bytes, size_t size)
{
    enum {
        IPV4_SIZE = 1 + 4,
        GID_SIZE = 1 + sizeof address->gid
    };
    *address = (struct sn_verbs_address){.fabric = size > 0 ? bytes[0] : 0};
    bool fits = address->fabric == SN_FABRIC_INFINIBAND ? size == SN_VERBS_ADDRESS_MOST
                                                        : size == IPV4_SIZE || size == GID_SIZE;
    if (!fits || address->fabric == 0 || address->fabric >= SN_COUNT(fabric_names))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "a route is damaged");
    size_t skipped = size == IPV4_SIZE ? sizeof ipv4_prefix : 0;
    memcpy(address->gid, ipv4_prefix, skipped);
    memcpy(address->gid + skipped, bytes + 1, sizeof address->gid - skipped);
    if (address->fabric == SN_FABRIC_INFINIBAND)
        memcpy(&address->lid, bytes + GID_SIZE, sizeof address->lid);
    return SENNIT_OK;
}

void sn_verbs_describe(const struct sn_verbs_address *address, struct sn_text *text)
{
    char host[INET6_ADDRSTRLEN];
    if (address->fabric == SN_FABRIC_INFINIBAND) {
        sn_text_add(text, "LID %u, InfiniBand", address->lid);
        return;
    }
    if (sn_verbs_is_ipv4(address))
        inet_ntop(AF_INET, address->gid + sizeof ipv4_prefix, host, sizeof host);
    else
        inet_ntop(AF_INET6, address->gid, host, sizeof host);
    sn_text_add(text, "%s, %s", host, fabric_names[address->fabric]);
}

int32_t sn_verbs_check_reach(const struct sn_verbs_domain *domain,
                             const struct sn_verbs_address *peer)
{
    const struct sn_verbs_address *own = &domain->address;
    if (own->fabric != peer->fabric)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE,
                       "this side is on %s; see the settings rdma_devices and rdma_gid_index",
                       fabric_names[own->fabric]);
    if (own->fabric != SN_FABRIC_IWARP && sn_verbs_is_ipv4(own) != sn_verbs_is_ipv4(peer))
        return SN_FAIL(SENNIT_ERR_UNREACHABLE,
                       "this side's GID is IPv%u; see the setting rdma_gid_index",
                       sn_verbs_is_ipv4(own) ? 4 : 6);
    return SENNIT_OK;
}

struct ibv_ah_attr sn_verbs_vector(const struct sn_verbs_domain *domain,
                                   const struct sn_verbs_address *peer)
{
    enum {
        SUBNET_PREFIX_SIZE = 8,
        /* IBV_QPF_GRH_REQUIRED, as on a virtual function. */
        PORT_NEEDS_GRH = 1
    };
    struct ibv_ah_attr vector = {
        .dlid = peer->lid, .sl = domain->service_level, .port_num = domain->port_number};
    if (peer->fabric == SN_FABRIC_INFINIBAND && !(domain->port.flags & PORT_NEEDS_GRH) &&
        memcmp(peer->gid, domain->address.gid, SUBNET_PREFIX_SIZE) == 0)
        return vector;
    vector.is_global = 1;
    vector.grh = (struct ibv_global_route){.sgid_index = domain->gid_index,
                                           .hop_limit = UINT8_MAX,
                                           .traffic_class = domain->traffic_class};
    memcpy(vector.grh.dgid.raw, peer->gid, sizeof peer->gid);
    return vector;
}

int sn_verbs_modify(__typeof__(ibv_modify_qp) *modify, struct ibv_qp *qp,
                    struct ibv_qp_attr *attributes, int mask)
{
    int error = modify(qp, attributes, mask);
    for (int tries = 1; error == ETIMEDOUT && tries < NEIGHBOUR_TRIES; tries++)
        error = modify(qp, attributes, mask);
    return error;
}

bool sn_verbs_came_from(const struct sn_verbs_address *port, const struct ibv_wc *completion,
                        const char *header)
{
    /* An IPv4 header fills the second half of the space for a global route header. */
    enum {
        IPV4_SOURCE_AT = SN_VERBS_GRH_SIZE / 2 + 12
    };
    if (!(completion->wc_flags & IBV_WC_GRH))
        return completion->slid == port->lid;
    if (port->fabric == SN_FABRIC_ROCE_V2 && sn_verbs_is_ipv4(port))
        return memcmp(header + IPV4_SOURCE_AT, port->gid + sizeof ipv4_prefix, 4) == 0;
    return memcmp(header + offsetof(struct ibv_grh, sgid), port->gid, sizeof port->gid) == 0;
}

/* ---- Address handles ---- */

struct handle {
    struct sn_id_item item;
    struct sn_map_node node;
    struct ibv_ah *ah;
};

void sn_verbs_handles_init(struct sn_verbs_handles *handles, struct sn_verbs_domain *domain,
                           uint64_t seed)
{
    handles->domain = domain;
    sn_multimap_init(&handles->by_address, seed);
    sn_ids_init(&handles->all, sizeof(struct handle), 0);
}

static void free_handle(struct sn_verbs_handles *handles, struct handle *handle)
{
    if (!handle)
        return;
    sn_multimap_remove(&handles->by_address, &handle->node);
    sn_ibv.destroy_ah(handle->ah);
    sn_ids_give_back(&handles->all, &handle->item);
}

void sn_verbs_handles_free(struct sn_verbs_handles *handles)
{
    for (uint32_t index = 0; index < handles->all.count; index++)
        free_handle(handles, sn_ids_in_use(&handles->all, index));
    sn_ids_free(&handles->all);
    sn_multimap_free(&handles->by_address);
}

/* A port's LID can change while its GID stays. */
static uint64_t subkey_of(const struct sn_verbs_address *peer)
{
    return sn_load64(peer->gid) ^ peer->lid;
}

static struct handle *find_handle(const struct sn_verbs_handles *handles,
                                  const struct sn_verbs_address *peer)
{
    struct sn_map_node *node =
        sn_multimap_find(&handles->by_address, sn_load64(peer->gid + 8), subkey_of(peer));
    return node ? SN_CONTAINER(node, struct handle, node) : NULL;
}

void sn_verbs_handle_forget(struct sn_verbs_handles *handles, const struct sn_verbs_address *peer)
{
    free_handle(handles, find_handle(handles, peer));
}

static struct ibv_ah *create_handle(struct ibv_pd *pd, struct ibv_ah_attr *vector)
{
    struct ibv_ah *ah = sn_ibv.create_ah(pd, vector);
    for (int tries = 1; !ah && errno == ETIMEDOUT && tries < NEIGHBOUR_TRIES; tries++)
        ah = sn_ibv.create_ah(pd, vector);
    return ah;
}

int32_t sn_verbs_handle_to(struct sn_verbs_handles *handles, const struct sn_verbs_address *peer,
                           struct ibv_ah **result)
{
    int32_t status = sn_verbs_check_reach(handles->domain, peer);
    const struct handle *known = find_handle(handles, peer);
    *result = known ? known->ah : NULL;
    if (status < 0 || known)
        return status;
    struct ibv_ah_attr vector = sn_verbs_vector(handles->domain, peer);
    struct handle *handle = sn_ids_take(&handles->all);
    if (!handle)
        return sn_fail_memory();
    if (!(handle->ah = create_handle(handles->domain->pd, &vector))) {
        sn_fail_errno("the device finds no way there");
        sn_ids_give_back(&handles->all, &handle->item);
        return SENNIT_ERR_UNREACHABLE;
    }
    sn_multimap_insert(&handles->by_address, &handle->node, sn_load64(peer->gid + 8),
                       subkey_of(peer));
    *result = handle->ah;
    return SENNIT_OK;
}

#endif
