/*
 * The pooled core over mlx5's dynamically connected queue pairs: one target (DCT) on a shared
 * receive queue, and initiators (DCIs) that name their peer in each request. The device gives
 * reliability, and puts, gets and atomics. This has run against a strict double, not on a card.
 */
#include "transport/pooled/verbs.h"

#if SN_HAVE_VERBS && __has_include(<infiniband/mlx5dv.h>)
#define HAVE_DC 1
#else
#define HAVE_DC 0
#endif

#if HAVE_DC

#include <errno.h>
#include <infiniband/mlx5dv.h>

extern const struct sn_transport sn_dc_transport;

enum {
    PACKET_SIZE = 8 * SN_KIB + 256,
    MAX_COPIED = 8 * SN_KIB,
    /* One request keeps its initiator for as long as it lasts, and counts as one packet. */
    MAX_NATIVE = 256 * SN_KIB,
    RNR_RETRIES_ON_SHARED_QUEUES = 1,
    /* The control queue has this part of the setting peer_timeout, since all links wait for it. */
    CONTROL_PATIENCE_PART = 8
};

static_assert(sizeof(struct sn_packet_head) + sizeof(struct sn_access) + MAX_COPIED <= PACKET_SIZE,
              "a packet holds a copied access");

/* All that touches a DC queue pair is found through libmlx5, so one library can stand in for it. */
static struct {
    __typeof__(mlx5dv_is_supported) *is_supported;
    __typeof__(mlx5dv_create_qp) *create_qp;
    __typeof__(mlx5dv_qp_ex_from_ibv_qp_ex) *addresser_of;
    __typeof__(ibv_qp_to_qp_ex) *builder_of;
    __typeof__(ibv_modify_qp) *modify_qp;
    __typeof__(ibv_destroy_qp) *destroy_qp;
    /* These may be NULL. */
    int (*query_device)(struct ibv_context *context, void *attributes);
    int (*set_bonded_port)(struct ibv_qp *qp, uint8_t number);
} mlx5;

static int32_t load(void)
{
    static bool loaded, knows_bonds;
    const struct sn_symbol for_bonds[] = {{"mlx5dv_modify_qp_lag_port", &mlx5.set_bonded_port},
                                          {"mlx5dv_query_device", &mlx5.query_device}};
    const struct sn_symbol symbols[] = {{"mlx5dv_is_supported", &mlx5.is_supported},
                                        {"mlx5dv_create_qp", &mlx5.create_qp},
                                        {"mlx5dv_qp_ex_from_ibv_qp_ex", &mlx5.addresser_of},
                                        {"ibv_qp_to_qp_ex", &mlx5.builder_of},
                                        {"ibv_modify_qp", &mlx5.modify_qp},
                                        {"ibv_destroy_qp", &mlx5.destroy_qp}};
    sn_verbs_load_once(&knows_bonds, "libmlx5.so.1", for_bonds, SN_COUNT(for_bonds));
    return sn_verbs_load_once(&loaded, "libmlx5.so.1", symbols, SN_COUNT(symbols));
}

/* The count is newer than some of the headers that this builds with, so its place is spelt out. */
static uint32_t count_bonded_ports(struct ibv_context *context)
{
    enum {
        WANTS_COUNT = 1 << 9,
        COUNT_AT = 96
    };
    union {
        struct mlx5dv_context known;
        uint8_t bytes[256];
    } answer = {.known.comp_mask = WANTS_COUNT};
    if (!mlx5.set_bonded_port || !mlx5.query_device || mlx5.query_device(context, &answer) != 0 ||
        !(answer.known.comp_mask & WANTS_COUNT))
        return 0;
    return (uint32_t)sn_min(answer.bytes[COUNT_AT], SN_POOLS_MOST);
}

/* ---- Queue pairs ---- */

static struct ibv_qp_init_attr_ex common_attributes(struct sn_verbs_iface *verbs)
{
    return (struct ibv_qp_init_attr_ex){.qp_context = &verbs->events,
                                        .send_cq = verbs->sends.queue,
                                        .recv_cq = verbs->receives.queue,
                                        .qp_type = IBV_QPT_DRIVER,
                                        .comp_mask = IBV_QP_INIT_ATTR_PD,
                                        .pd = verbs->domain->pd};
}

/* The vector has no peer to name. It gives the port, its GID and the kind of routing. */
static int32_t start_receiving(struct sn_verbs_iface *verbs, struct ibv_qp *qp, bool is_target)
{
    const struct sn_verbs_domain *domain = verbs->domain;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .pkey_index = domain->pkey_index,
                                     .port_num = domain->port_number,
                                     .qp_access_flags = sn_verbs_remote_access(domain),
                                     .path_mtu = domain->port.active_mtu,
                                     .ah_attr = sn_verbs_vector(domain, &domain->address),
                                     .min_rnr_timer = SN_VERBS_RNR_TIMER};
    int32_t status = sn_verbs_iface_move(verbs, qp, attributes,
                                         IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                                             (is_target ? IBV_QP_ACCESS_FLAGS : 0));
    if (status < 0)
        return status;
    attributes.qp_state = IBV_QPS_RTR;
    return sn_verbs_iface_move(verbs, qp, attributes,
                               IBV_QP_PATH_MTU | IBV_QP_AV |
                                   (is_target ? IBV_QP_MIN_RNR_TIMER : 0));
}

static int32_t open_target(struct sn_verbs_iface *verbs)
{
    struct ibv_srq_init_attr queue = {.srq_context = &verbs->events,
                                      .attr = {.max_wr = verbs->receive_depth, .max_sge = 1}};
    if (!(verbs->shared_queue = sn_ibv.create_srq(verbs->domain->pd, &queue)))
        return sn_verbs_fail("Cannot make a shared receive queue", errno);
    struct ibv_qp_init_attr_ex attributes = common_attributes(verbs);
    struct mlx5dv_qp_init_attr dc = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
        .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = verbs->key}};
    attributes.srq = verbs->shared_queue;
    if (!(verbs->target = mlx5.create_qp(verbs->domain->context, &attributes, &dc)))
        return sn_verbs_fail("Cannot make a DC target", errno);
    return start_receiving(verbs, verbs->target, true);
}

static int32_t create_sender(struct sn_verbs_iface *verbs, struct sn_sender *sender, uint32_t slots)
{
    struct ibv_qp_init_attr_ex attributes = common_attributes(verbs);
    struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                     .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};
    attributes.cap = (struct ibv_qp_cap){.max_send_wr = slots,
                                         .max_send_sge = sn_verbs_max_pieces(verbs->domain),
                                         .max_inline_data = SN_VERBS_WISHED_INLINE};
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
    if (verbs->domain->md.has_atomics)
        attributes.send_ops_flags |=
            IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    sender->qp = mlx5.create_qp(verbs->domain->context, &attributes, &dc);
    sender->max_inline = attributes.cap.max_inline_data;
    return sender->qp ? SENNIT_OK : sn_verbs_fail("Cannot make a DC initiator", errno);
}

/* A busy peer is not dead, but it must not hold up the queues that every link needs. */
static int32_t start_sender(struct sn_verbs_iface *verbs, uint8_t queue)
{
    struct ibv_qp *qp = verbs->senders[queue].qp;
    uint64_t timeout = sn_pooled_setting(verbs->iface.port, SN_SETTING_PEER_TIMEOUT);
    struct sn_verbs_patience patience =
        sn_verbs_patience(queue == SN_QUEUE_CONTROL ? timeout / CONTROL_PATIENCE_PART : timeout);
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .timeout = patience.timeout,
        .retry_cnt = patience.retry_count,
        .rnr_retry = queue < SN_QUEUE_FIRST_INITIATOR ? RNR_RETRIES_ON_SHARED_QUEUES
                                                      : SN_VERBS_RNR_RETRY_FOR_EVER,
        .max_rd_atomic = (uint8_t)sn_min(verbs->domain->device.max_qp_init_rd_atom, 16)};
    int32_t status = start_receiving(verbs, qp, false);
    if (status >= 0)
        status = sn_verbs_iface_move(verbs, qp, sending,
                                     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    /* Each change of state undoes this. Where it fails, the driver's choice of port stands. */
    if (status >= 0 && verbs->kind.bonded_ports > 1)
        mlx5.set_bonded_port(qp, verbs->iface.index + 1);
    return status;
}

/* ---- Posting ---- */

/* Describes the local bytes, and returns in how many pieces. */
static size_t build_access(struct ibv_qp_ex *builder, struct sn_packet *packet,
                           struct ibv_sge *local)
{
    struct sn_access *access = sn_access_in(packet);
    const struct sn_native *native = &access->native;
    local[0] = (struct ibv_sge){(uintptr_t)access->copy, sizeof(uint64_t), packet->local_key};
    switch (native->code) {
    case SN_NATIVE_ADD:
        ibv_wr_atomic_fetch_add(builder, native->key, native->address, native->operand);
        return 1;
    case SN_NATIVE_COMPARE_SWAP:
        ibv_wr_atomic_cmp_swp(builder, native->key, native->address, native->compare,
                              native->operand);
        return 1;
    case SN_NATIVE_READ:
        ibv_wr_rdma_read(builder, native->key, native->address);
        break;
    default:
        ibv_wr_rdma_write(builder, native->key, native->address);
    }
    local[0].length = native->size;
    if (!native->registration)
        return 1;
    struct iovec pieces[SN_NATIVE_PIECES];
    size_t count = sn_native_locate(native, pieces);
    for (size_t i = 0; i < count; i++)
        local[i] = (struct ibv_sge){(uintptr_t)pieces[i].iov_base, (uint32_t)pieces[i].iov_len,
                                    native->registration->local_key};
    return count;
}

/* An empty packet goes as a write of no bytes, which needs no key and takes no receive. */
static size_t build(struct ibv_qp_ex *builder, struct sn_packet *packet, struct ibv_sge *local)
{
    if (packet->head.kind == SN_PACKET_ACCESS)
        return build_access(builder, packet, local);
    if (packet->size == 0)
        ibv_wr_rdma_write(builder, 0, 0);
    else
        ibv_wr_send(builder);
    return (size_t)sn_verbs_packet_pieces(packet, local);
}

/* Whether its bytes leave from the packet itself. Registered ones may lie on a GPU. */
static bool sends_own_bytes(struct sn_packet *packet)
{
    const struct sn_native *native = &sn_access_in(packet)->native;
    if (packet->head.kind == SN_PACKET_ACCESS)
        return native->code == SN_NATIVE_WRITE && !native->registration;
    return packet->size > 0 && !packet->registration;
}

/* A read can be refused after what follows it was carried out, and that is then posted again. */
static bool needs_fence(struct sn_sender *sender, struct sn_packet *packet)
{
    if (packet->head.kind != SN_PACKET_ACCESS)
        return false;
    enum sn_native_code code = sn_access_in(packet)->native.code;
    if (code == SN_NATIVE_WRITE)
        return false;
    bool behind_read = sender->has_open_read;
    sender->has_open_read = code == SN_NATIVE_READ;
    return behind_read && code != SN_NATIVE_READ;
}

static int32_t post(struct sn_iface *iface, const union sn_destination *to,
                    struct sn_packet *packet)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    int32_t status = sn_verbs_iface_ready(verbs, packet->queue);
    if (status < 0)
        return status;
    struct sn_sender *sender = &verbs->senders[packet->queue];
    struct ibv_qp_ex *builder = mlx5.builder_of(sender->qp);
    ibv_wr_start(builder);
    builder->wr_id = (uintptr_t)packet;
    builder->wr_flags = IBV_SEND_SIGNALED | (needs_fence(sender, packet) ? IBV_SEND_FENCE : 0);
    struct ibv_sge local[SN_NATIVE_PIECES];
    size_t count = build(builder, packet, local);
    mlx5dv_wr_set_dc_addr(mlx5.addresser_of(builder), to->qp.handle, to->qp.number, to->qp.key);
    if (sends_own_bytes(packet) && local->length <= sender->max_inline)
        ibv_wr_set_inline_data(builder, (void *)(uintptr_t)local->addr, local->length);
    else
        ibv_wr_set_sge_list(builder, count, local);
    int error = ibv_wr_complete(builder);
    return error == 0 ? SENNIT_OK : sn_verbs_fail("Cannot post to a DC initiator", error);
}

/* ---- The transport ---- */

static int32_t find_device(const struct sn_settings *settings, struct sn_devices *devices)
{
    int32_t status = sn_verbs_probe(&sn_dc_transport, settings, devices);
    if (status < 0 || (status = load()) < 0)
        return status;
    struct ibv_device *device = sn_verbs_domain_of(devices)->context->device;
    if (!mlx5.is_supported(device))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "%s is not an mlx5 device", device->name);
    return SENNIT_OK;
}

static int32_t open_port(struct sn_host *host, struct sn_port **port)
{
    struct sn_verbs_domain *domain = sn_verbs_domain_of(host->devices);
    const struct sn_verbs_kind kind = {.transport = &sn_dc_transport,
                                       .reliable = true,
                                       .bonded_ports = count_bonded_ports(domain->context),
                                       .post = post,
                                       .open_target = open_target,
                                       .create_sender = create_sender,
                                       .start_sender = start_sender,
                                       .modify = mlx5.modify_qp,
                                       .destroy = mlx5.destroy_qp};
    int32_t status = sn_verbs_iface_open(&kind, PACKET_SIZE, host, port);
    if (status < 0)
        return status;
    (*port)->md = &domain->md;
    (*port)->max_native = (uint32_t)sn_min(MAX_NATIVE, domain->port.max_msg_sz);
    (*port)->max_copied = MAX_COPIED;
    (*port)->max_pieces = sn_verbs_max_pieces(domain);
    return SENNIT_OK;
}

#else

static int32_t find_device(const struct sn_settings *settings, struct sn_devices *devices)
{
    (void)settings;
    (void)devices;
    return sn_verbs_not_built_in();
}

#endif

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    sn_pooled_state_limits(info);
    if (!sn_settings_name(settings, SN_SETTING_TRANSPORTS, "dc"))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "it has not run on hardware, so it is used only if "
                                               "the setting transports names it");
    return find_device(settings, devices);
}

const struct sn_transport sn_dc_transport = {
    .name = "dc",
    .summary = "Pooled initiators over mlx5's DC queue pairs. It has not run on hardware, only "
               "against a test double.",
    .wire_id = SN_WIRE_DC,
    .pooled = true,
    .has_native_access = true,
    .latency_ns = 2500,
    .bytes_per_second = 8 * SN_SECOND,
    .probe = probe,
#if HAVE_DC
    .open = open_port,
    .advertise = sn_verbs_iface_advertise,
    .describe_route = sn_verbs_iface_describe,
#endif
    .close = sn_pooled_close,
    .dial = sn_pooled_dial,
    .progress = sn_pooled_progress,
    .flush = sn_pooled_flush,
    .arm = sn_pooled_arm,
    .add_stats = sn_pooled_add_stats,
};
