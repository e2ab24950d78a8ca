/*
 * The ud transport: the pooled core over unreliable datagram queue pairs. One of them receives, and
 * the others send.
 */
#include "transport/pooled/verbs.h"

#if SN_HAVE_VERBS

#include <errno.h>

extern const struct sn_transport sn_ud_transport;

static uint16_t mtu_of(const struct sn_verbs_domain *domain)
{
    return (uint16_t)(128 << domain->port.active_mtu);
}

static struct ibv_qp *create_qp(struct sn_verbs_iface *verbs, struct ibv_qp_cap *wishes)
{
    struct ibv_qp_init_attr attributes = {.qp_context = &verbs->events,
                                          .send_cq = verbs->sends.queue,
                                          .recv_cq = verbs->receives.queue,
                                          .cap = *wishes,
                                          .qp_type = IBV_QPT_UD};
    /* Not every device sets it when it refuses. */
    errno = EINVAL;
    struct ibv_qp *qp = sn_ibv.create_qp(verbs->domain->pd, &attributes);
    *wishes = attributes.cap;
    return qp;
}

static int32_t open_target(struct sn_verbs_iface *verbs)
{
    struct ibv_qp_cap wishes = {.max_send_wr = 1,
                                .max_recv_wr = verbs->receive_depth,
                                .max_send_sge = 1,
                                .max_recv_sge = 1};
    if (!(verbs->target = create_qp(verbs, &wishes)))
        return sn_verbs_fail("Cannot make a datagram queue pair", errno);
    return sn_verbs_start_datagrams(verbs->domain, verbs->target, verbs->key, IBV_QPS_RTR);
}

static int32_t create_sender(struct sn_verbs_iface *verbs, struct sn_sender *sender, uint32_t slots)
{
    for (uint32_t wish = SN_VERBS_WISHED_INLINE;; wish /= 2) {
        struct ibv_qp_cap wishes = {
            .max_send_wr = slots,
            .max_recv_wr = 1,
            .max_send_sge = sn_verbs_sends_in_place(verbs->domain) ? SN_VERBS_PACKET_PIECES : 1,
            .max_recv_sge = 1,
            .max_inline_data = wish};
        sender->qp = create_qp(verbs, &wishes);
        sender->max_inline = wishes.max_inline_data;
        if (sender->qp)
            return SENNIT_OK;
        if (wish == 0)
            return sn_verbs_fail("Cannot make a datagram queue pair", errno);
    }
}

static int32_t start_sender(struct sn_verbs_iface *verbs, uint8_t queue)
{
    return sn_verbs_start_datagrams(verbs->domain, verbs->senders[queue].qp, verbs->key,
                                    IBV_QPS_RTS);
}

static int32_t post(struct sn_iface *iface, const union sn_destination *to,
                    struct sn_packet *packet)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    const struct sn_sender *sender = &verbs->senders[packet->queue];
    int32_t status = sn_verbs_iface_ready(verbs, packet->queue);
    if (status < 0)
        return status;
    struct ibv_sge pieces[SN_VERBS_PACKET_PIECES];
    struct ibv_send_wr *bad;
    struct ibv_send_wr work = {
        .wr_id = (uintptr_t)packet,
        .sg_list = pieces,
        .num_sge = sn_verbs_packet_pieces(packet, pieces),
        .opcode = IBV_WR_SEND,
        .send_flags =
            IBV_SEND_SIGNALED | (packet->size <= sender->max_inline ? IBV_SEND_INLINE : 0),
        .wr.ud = {.ah = to->qp.handle, .remote_qpn = to->qp.number, .remote_qkey = to->qp.key}};
    int error = ibv_post_send(sender->qp, &work, &bad);
    return error == 0 ? SENNIT_OK : sn_verbs_fail("Cannot post a datagram", error);
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    sn_pooled_state_limits(info);
    if (!sn_settings_allow(settings, SN_SETTING_TRANSPORTS, "ud"))
        return SENNIT_OK;
    int32_t status = sn_verbs_probe(&sn_ud_transport, settings, devices);
    if (status < 0)
        return status;
    const struct sn_verbs_domain *domain = sn_verbs_domain_of(devices);
    if (!domain->has_datagrams)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "%s has no datagram queue pairs", domain->name);
    if (mtu_of(domain) < SN_PACKET_SIZE_LEAST)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "the port's MTU is below %d", SN_PACKET_SIZE_LEAST);
    return SENNIT_OK;
}

static int32_t open_port(struct sn_host *host, struct sn_port **port)
{
    const struct sn_verbs_kind kind = {.transport = &sn_ud_transport,
                                       .post = post,
                                       .receive_offset = SN_VERBS_GRH_SIZE,
                                       .open_target = open_target,
                                       .create_sender = create_sender,
                                       .start_sender = start_sender,
                                       .modify = sn_ibv.modify_qp,
                                       .destroy = sn_ibv.destroy_qp};
    return sn_verbs_iface_open(&kind, mtu_of(sn_verbs_domain_of(host->devices)), host, port);
}

#else

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    (void)settings;
    (void)devices;
    sn_pooled_state_limits(info);
    return sn_verbs_not_built_in();
}

#endif

const struct sn_transport sn_ud_transport = {
    .name = "ud",
    .summary = "Pooled initiators over RDMA datagrams, with a few queue pairs for all endpoints.",
    .wire_id = SN_WIRE_UD,
    .pooled = true,
    .latency_ns = 3000,
    .bytes_per_second = 4 * SN_SECOND,
    .probe = probe,
#if SN_HAVE_VERBS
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
