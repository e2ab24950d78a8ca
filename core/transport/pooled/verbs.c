#include "transport/pooled/verbs.h"

#if SN_HAVE_VERBS

#include "base/secret.h"

#include <sched.h>
#include <stdlib.h>

/* How long a halted queue may take to flush, and a closing port to finish its sends. */
#define DRAIN_TIME (100 * SN_MILLISECOND)
#define LAST_SENDS_TIME (200 * SN_MILLISECOND)

enum {
    NUMBER_SIZE = 3,
    MTU_AT = NUMBER_SIZE + 2,
    ADDRESS_AT,
    /* Besides a whole window, for probes and the like. */
    EXTRA_RECEIVES = 64,
    /* Until the port has a link. */
    IDLE_RECEIVES = 16
};

static uint32_t queue_count(const struct sn_pooled_port *port)
{
    return SN_QUEUE_FIRST_INITIATOR + port->scheduler.rules.initiators;
}

/* ---- Addresses ---- */

static int32_t parse_route(const struct sn_route *route, struct sn_verbs_address *address)
{
    return sn_verbs_address_parse(address, route->bytes + ADDRESS_AT,
                                  sn_excess(route->size, ADDRESS_AT));
}

static void make_route(struct sn_verbs_iface *verbs)
{
    struct sn_route *route = &verbs->iface.route;
    size_t size = sn_verbs_address_pack(&verbs->domain->address, route->bytes + ADDRESS_AT);
    route->wire_id = verbs->kind.transport->wire_id;
    route->size = (uint8_t)(ADDRESS_AT + size);
    memcpy(route->bytes, &verbs->target->qp_num, NUMBER_SIZE);
    memcpy(route->bytes + NUMBER_SIZE, &verbs->key, sizeof verbs->key);
    route->bytes[MTU_AT] = (uint8_t)verbs->domain->port.active_mtu;
}

void sn_verbs_iface_describe(const struct sn_route *route, struct sn_text *text)
{
    struct sn_verbs_address address;
    if (parse_route(route, &address) >= 0)
        sn_verbs_describe(&address, text);
}

static int32_t choose(struct sn_pooled_port *port, const struct sn_route *route,
                      struct sn_iface **iface)
{
    (void)route;
    *iface = port->ifaces[0];
    if (sn_verbs_iface_of(*iface)->broken)
        return SN_FAIL(SENNIT_ERR_SYSTEM, "the RDMA device has failed");
    return SENNIT_OK;
}

static int32_t resolve(struct sn_iface *iface, const struct sn_route *route,
                       const struct iovec *source, union sn_destination *to)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    struct sn_verbs_address peer;
    (void)source;
    int32_t status = parse_route(route, &peer);
    /* An initiator has one MTU for all of its peers. */
    if (status >= 0 && verbs->kind.reliable && route->bytes[MTU_AT] != iface->route.bytes[MTU_AT])
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "the two ports' MTUs differ");
    *to = (union sn_destination){0};
    memcpy(&to->qp.number, route->bytes, NUMBER_SIZE);
    memcpy(&to->qp.key, route->bytes + NUMBER_SIZE, sizeof to->qp.key);
    return status < 0 ? status : sn_verbs_handle_to(&verbs->handles, &peer, &to->qp.handle);
}

/* ---- Send queues ---- */

static int32_t allocate(struct sn_iface *iface, void **memory, uint32_t *local_key)
{
    struct sn_verbs_pool *pool = &sn_verbs_iface_of(iface)->packets;
    int32_t status = pool->free ? SENNIT_OK : sn_verbs_pool_grow(pool);
    if (status < 0)
        return status;
    const struct sn_verbs_buffer *buffer = sn_verbs_pool_take(pool);
    *memory = buffer->data;
    *local_key = buffer->local_key;
    return SENNIT_OK;
}

int32_t sn_verbs_iface_move(const struct sn_verbs_iface *verbs, struct ibv_qp *qp,
                            struct ibv_qp_attr attributes, int mask)
{
    int error = sn_verbs_modify(verbs->kind.modify, qp, &attributes, mask | IBV_QP_STATE);
    return error == 0 ? SENNIT_OK : sn_verbs_fail("Cannot set up a queue pair", error);
}

static void destroy_qp(const struct sn_verbs_iface *verbs, struct ibv_qp **qp)
{
    if (*qp)
        verbs->kind.destroy(*qp);
    *qp = NULL;
}

int32_t sn_verbs_iface_ready(struct sn_verbs_iface *verbs, uint8_t queue)
{
    struct sn_sender *sender = &verbs->senders[queue];
    if (SN_LIKELY(sender->qp))
        return SENNIT_OK;
    uint32_t slots = queue < SN_QUEUE_FIRST_INITIATOR ? SN_CONTROL_SLOTS
                                                      : verbs->iface.port->scheduler.rules.slots;
    int32_t status = verbs->kind.create_sender(verbs, sender, slots);
    if (status < 0 || (status = verbs->kind.start_sender(verbs, queue)) < 0)
        destroy_qp(verbs, &sender->qp);
    return status;
}

int sn_verbs_packet_pieces(const struct sn_packet *packet, struct ibv_sge *pieces)
{
    uintptr_t start = (uintptr_t)&packet->head;
    pieces[0] = (struct ibv_sge){start, packet->size, packet->local_key};
    if (SN_LIKELY(!packet->registration))
        return packet->size > 0;
    pieces[0].length = (uint32_t)sizeof packet->head + packet->in_place_at;
    uint32_t rest = pieces[0].length + packet->in_place_size;
    pieces[1] = (struct ibv_sge){(uintptr_t)packet->in_place, packet->in_place_size,
                                 packet->registration->local_key};
    pieces[2] = (struct ibv_sge){start + rest, packet->size - rest, packet->local_key};
    return 2 + (pieces[2].length > 0);
}

static void halt(struct sn_iface *iface, uint8_t queue)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    sn_verbs_iface_move(verbs, verbs->senders[queue].qp,
                        (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, 0);
}

/* One that will not be reset is made anew at its next use. */
static void reset(struct sn_iface *iface, uint8_t queue)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    struct ibv_qp **qp = &verbs->senders[queue].qp;
    if (!*qp)
        return;
    if (sn_verbs_iface_move(verbs, *qp, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0) < 0 ||
        verbs->kind.start_sender(verbs, queue) < 0)
        destroy_qp(verbs, qp);
}

/* ---- Completions ---- */

static const struct ibv_wc *peek(struct sn_completions *completions)
{
    if (completions->next >= completions->count) {
        completions->next = 0;
        completions->count = ibv_poll_cq(completions->queue, SN_VERBS_POLL_BATCH, completions->at);
    }
    return completions->next < completions->count ? &completions->at[completions->next] : NULL;
}

static enum sn_outcome outcome_of(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_SUCCESS:
        return SN_OUTCOME_DONE;
    case IBV_WC_WR_FLUSH_ERR:
        return SN_OUTCOME_FLUSHED;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return SN_OUTCOME_PEER_BUSY;
    case IBV_WC_REM_ACCESS_ERR:
        return SN_OUTCOME_REFUSED;
    default:
        return SN_OUTCOME_FAILED;
    }
}

static bool take_send(struct sn_verbs_iface *verbs)
{
    const struct ibv_wc *done = peek(&verbs->sends);
    if (!done)
        return false;
    verbs->sends.next++;
    sn_iface_complete(&verbs->iface, (struct sn_packet *)done->wr_id, outcome_of(done->status),
                      done->status == IBV_WC_SUCCESS ? NULL : sn_verbs_explain(done->status));
    return true;
}

/* Handles one completion of a send. Returns false if none has come by the deadline. */
static bool await_send(struct sn_verbs_iface *verbs, uint64_t deadline)
{
    while (!take_send(verbs)) {
        if (sn_now() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

/* A queue that does not flush may still be at work, and only destroying it is sure to stop that. */
static void drain(struct sn_iface *iface, uint8_t queue)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    uint64_t deadline = sn_now() + DRAIN_TIME;
    while (iface->queues[queue].stopped && await_send(verbs, deadline)) {
    }
    if (!iface->queues[queue].stopped)
        return;
    destroy_qp(verbs, &verbs->senders[queue].qp);
    /* Completions that it had made must not come after their packets are used again. */
    while (take_send(verbs)) {
    }
    sn_iface_write_off(iface, queue);
}

static void break_down(struct sn_verbs_iface *verbs, const char *why)
{
    if (!verbs->broken)
        sn_iface_break(&verbs->iface, why);
    verbs->broken = true;
}

static bool post_receive(struct sn_verbs_iface *verbs, struct sn_verbs_buffer *buffer)
{
    struct ibv_sge piece = {(uintptr_t)buffer->data, verbs->buffers.buffer_size, buffer->local_key};
    struct ibv_recv_wr work = {.wr_id = (uintptr_t)buffer, .sg_list = &piece, .num_sge = 1}, *bad;
    return (verbs->shared_queue ? ibv_post_srq_recv(verbs->shared_queue, &work, &bad)
                                : ibv_post_recv(verbs->target, &work, &bad)) == 0;
}

/* With less memory than it would like, the queue is only shallower. */
static void refill(struct sn_verbs_iface *verbs)
{
    uint32_t wanted = verbs->iface.port->link_count > 0 ? verbs->receive_depth : IDLE_RECEIVES;
    while (verbs->receives_posted < wanted && verbs->target && !verbs->broken) {
        struct sn_verbs_buffer *buffer = sn_verbs_pool_take(&verbs->buffers);
        if (!buffer)
            return;
        if (!post_receive(verbs, buffer)) {
            sn_verbs_pool_give(&verbs->buffers, buffer);
            return;
        }
        verbs->receives_posted++;
    }
}

/* An error stops a queue pair's own receive queue, but is one sender's affair on a shared one. */
static bool take_receives(struct sn_verbs_iface *verbs, uint32_t most)
{
    uint32_t offset = verbs->kind.receive_offset, count = 0;
    for (const struct ibv_wc *done; count < most && (done = peek(&verbs->receives)); count++) {
        struct sn_verbs_buffer *buffer = (struct sn_verbs_buffer *)done->wr_id;
        verbs->receives.next++;
        verbs->receives_posted--;
        if (done->status == IBV_WC_SUCCESS)
            sn_iface_receive(&verbs->iface, buffer->data + offset,
                             sn_excess(done->byte_len, offset), NULL);
        else if (!verbs->shared_queue)
            break_down(verbs, "this worker's receiving queue pair has failed");
        sn_verbs_pool_give(&verbs->buffers, buffer);
    }
    refill(verbs);
    return count > 0;
}

/* What a peer had sent comes before the news of its death. */
static bool poll_queues(struct sn_iface *iface)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    bool worked = take_receives(verbs, 2 * SN_VERBS_POLL_BATCH);
    for (uint32_t left = iface->posted; left > 0 && peek(&verbs->sends); left--) {
        if (outcome_of(peek(&verbs->sends)->status) == SN_OUTCOME_FAILED)
            take_receives(sn_verbs_iface_of(iface->port->ifaces[0]), verbs->receive_depth);
        worked |= take_send(verbs);
    }
    return worked;
}

static bool arm_queue(struct sn_completions *completions)
{
    if (!completions->armed)
        completions->armed = ibv_req_notify_cq(completions->queue, 0) == 0;
    return !peek(completions);
}

static bool arm(struct sn_iface *iface)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    refill(verbs);
    return arm_queue(&verbs->receives) && (iface->posted == 0 || arm_queue(&verbs->sends));
}

static void completed(struct sn_verbs_events *events, struct ibv_cq *queue)
{
    struct sn_verbs_iface *verbs = SN_CONTAINER(events, struct sn_verbs_iface, events);
    (queue == verbs->sends.queue ? &verbs->sends : &verbs->receives)->armed = false;
    sn_iface_keep_polling(&verbs->iface);
}

static void happened(struct sn_verbs_events *events, struct sn_verbs_event event)
{
    struct sn_verbs_iface *verbs = SN_CONTAINER(events, struct sn_verbs_iface, events);
    if (sn_verbs_event_is_fatal(event))
        break_down(verbs, "the RDMA device has failed");
}

/* ---- Opening and closing ---- */

static void stop(struct sn_iface *iface)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    uint64_t deadline = sn_now() + LAST_SENDS_TIME;
    while (iface->posted > 0 && await_send(verbs, deadline)) {
    }
    for (uint32_t queue = 0; queue < queue_count(iface->port); queue++)
        destroy_qp(verbs, &verbs->senders[queue].qp);
    destroy_qp(verbs, &verbs->target);
    if (verbs->shared_queue)
        sn_ibv.destroy_srq(verbs->shared_queue);
    if (verbs->sends.queue)
        sn_ibv.destroy_cq(verbs->sends.queue);
    if (verbs->receives.queue)
        sn_ibv.destroy_cq(verbs->receives.queue);
    sn_verbs_events_close(&verbs->events);
}

static void free_iface(struct sn_iface *iface)
{
    struct sn_verbs_iface *verbs = sn_verbs_iface_of(iface);
    sn_verbs_handles_free(&verbs->handles);
    sn_verbs_pool_free(&verbs->packets);
    sn_verbs_pool_free(&verbs->buffers);
    free(verbs);
}

/* After a failure every request completes, so the queue for sends has room for them all. */
static int32_t create_queues(struct sn_verbs_iface *verbs, struct sn_host *host)
{
    const struct sn_scheduler_rules *rules = &verbs->iface.port->scheduler.rules;
    const struct ibv_device_attr *device = &verbs->domain->device;
    uint32_t sends = rules->initiators * rules->slots + SN_QUEUE_FIRST_INITIATOR * SN_CONTROL_SLOTS;
    if (sends > (uint32_t)device->max_cqe || rules->slots > (uint32_t)device->max_qp_wr)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING,
                       "The RDMA device takes %d requests in a queue and %d in all: lower the "
                       "setting pool_slots or pool_initiators.",
                       device->max_qp_wr, device->max_cqe);
    int most = verbs->kind.reliable ? device->max_srq_wr : device->max_qp_wr;
    verbs->receive_depth =
        (uint32_t)sn_min(rules->window + EXTRA_RECEIVES, sn_min(most, device->max_cqe));
    int32_t status = sn_verbs_events_open(&verbs->events, host);
    if (status < 0 ||
        (status = sn_verbs_create_cq(&verbs->events, sends, &verbs->sends.queue)) < 0 ||
        (status =
             sn_verbs_create_cq(&verbs->events, verbs->receive_depth, &verbs->receives.queue)) < 0)
        return status;
    return SENNIT_OK;
}

static int32_t start_receiving(struct sn_verbs_iface *verbs)
{
    if (verbs->iface.index > 0) {
        verbs->iface.route = verbs->iface.port->ifaces[0]->route;
        return SENNIT_OK;
    }
    int32_t status = verbs->kind.open_target(verbs);
    if (status < 0 || (status = sn_verbs_pool_grow(&verbs->buffers)) < 0)
        return status;
    make_route(verbs);
    arm(&verbs->iface);
    return SENNIT_OK;
}

static int32_t add_iface(const struct sn_verbs_kind *kind, struct sn_pooled_port *port,
                         uint16_t packet_size)
{
    struct sn_host *host = port->port.host;
    struct sn_verbs_iface *verbs =
        calloc(1, sizeof *verbs + queue_count(port) * sizeof *verbs->senders);
    if (!verbs)
        return sn_fail_memory();
    verbs->iface = (struct sn_iface){.port = port, .packet_size = packet_size};
    verbs->kind = *kind;
    verbs->key = (uint16_t)sn_keyed_hash(&host->seed, sizeof host->seed, "target", 6);
    verbs->domain = sn_verbs_domain_of(host->devices);
    verbs->events = (struct sn_verbs_events){
        .completed = completed, .happened = happened, .domain = verbs->domain};
    sn_verbs_pool_init(&verbs->packets, verbs->domain, sn_packet_footprint(packet_size),
                       UINT32_MAX);
    sn_verbs_pool_init(&verbs->buffers, verbs->domain, kind->receive_offset + packet_size,
                       port->scheduler.rules.window + EXTRA_RECEIVES);
    sn_verbs_handles_init(&verbs->handles, verbs->domain, host->seed);
    int32_t status = sn_iface_add(port, &verbs->iface);
    if (status < 0 || (status = create_queues(verbs, host)) < 0)
        return status;
    return start_receiving(verbs);
}

int32_t sn_verbs_iface_open(const struct sn_verbs_kind *kind, uint16_t packet_size,
                            struct sn_host *host, struct sn_port **result)
{
    struct sn_verbs_domain *domain = sn_verbs_domain_of(host->devices);
    const struct sn_carrier carrier = {.reliable = kind->reliable,
                                       .bonded = kind->bonded_ports > 1,
                                       .md = sn_verbs_sends_in_place(domain) ? &domain->md : NULL,
                                       .choose = choose,
                                       .resolve = resolve,
                                       .allocate = allocate,
                                       .post = kind->post,
                                       .halt = halt,
                                       .drain = drain,
                                       .reset = reset,
                                       .poll = poll_queues,
                                       .arm = arm,
                                       .stop = stop,
                                       .free = free_iface};
    struct sn_port *port;
    int32_t status = sn_pooled_open(kind->transport, &carrier, host, &port);
    if (status < 0)
        return status;
    for (uint32_t i = 0; status >= 0 && i < sn_max(kind->bonded_ports, 1); i++)
        status = add_iface(kind, sn_pooled_port_of(port), packet_size);
    if (status < 0)
        sn_pooled_close(port);
    else
        *result = port;
    return sn_verbs_open_status(status);
}

int32_t sn_verbs_iface_advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    if (sn_verbs_may_advertise(port, only))
        sn_iface_advertise(sn_pooled_port_of(port)->ifaces[0], routes);
    return SENNIT_OK;
}

#endif
