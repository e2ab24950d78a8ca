/*
 * The simulated carrier. A route and a destination are a node's index. Like a device, it reads a
 * packet only when that leaves, so a buffer that is reused too early shows as damaged data.
 */
#include "sim.h"

#include "base/error.h"
#include "base/secret.h"
#include "endpoint/worker.h"
#include "transport/pooled/pooled.h"
#include "transport/registry.h"

#include <stdlib.h>

enum {
    POLL_BATCH = 32,
    /* Beyond this many, datagrams for a node that does not poll are dropped. */
    RECEIVE_QUEUE = 4096
};

struct sim_path {
    struct sn_iface path;
    struct sim_node *node;
    /* Events: its packets that have not left, and the arrivals and completions that wait for it. */
    struct sn_list leaving, inbox;
    uint32_t inbox_size;
    uint64_t wire_free_at, narrow_free_at;
    struct {
        uint64_t last_at;
        bool stopped;
    } queues[UINT8_MAX];
};

/* With `packet`, a sending and then its completion. Otherwise bytes on their way. */
struct event {
    struct sn_timer timer;
    struct sn_list member;
    struct sim_node *from, *to;
    struct sn_packet *packet;
    enum sn_outcome outcome;
    size_t size;
    char bytes[];
};

struct sim_network sim_network;

static struct sn_timers events;
static uint64_t trace;

static struct sim_path *sim_of(struct sn_iface *path)
{
    return SN_CONTAINER(path, struct sim_path, path);
}

static struct event *pop_event(struct sn_list *list)
{
    return SN_CONTAINER(sn_list_pop(list), struct event, member);
}

static struct event *new_event(struct sim_node *from, struct sim_node *to, size_t size)
{
    struct event *event = malloc(sizeof *event + size);
    SIM_CHECK(event);
    *event = (struct event){.from = from, .to = to, .size = size};
    return event;
}

static uint64_t draw_delay(void)
{
    uint64_t delay = sim_network.delay + sim_below(sim_network.jitter);
    return sim_chance(sim_network.straggling) ? delay * (1 + sim_below(100)) : delay;
}

static bool can_reach(const struct event *event)
{
    return event->to->path && event->to->side == event->from->side;
}

static void put_in_inbox(struct sim_path *sim, struct event *event)
{
    sn_list_append(&sim->inbox, &event->member);
    sim->inbox_size++;
    sim->node->woken = true;
    sn_iface_keep_polling(&sim->path);
}

/* ---- A packet's way ---- */

static void arrive(struct sn_timer *timer)
{
    struct event *event = SN_CONTAINER(timer, struct event, timer);
    if (can_reach(event) && (sim_network.reliable || event->to->path->inbox_size < RECEIVE_QUEUE))
        put_in_inbox(event->to->path, event);
    else
        free(event);
}

/* How long a packet takes through the narrow link, or SN_NEVER if its queue is full. */
static uint64_t pass_narrow_link(const struct event *sending)
{
    struct sim_path *to = sending->to->path;
    if (sim_network.narrow_bytes_per_second == 0 || !to)
        return 0;
    if (to->narrow_free_at > sn_now() + sim_network.narrow_queue)
        return SN_NEVER;
    to->narrow_free_at = sn_max(to->narrow_free_at, sn_now()) +
                         sending->packet->size * SN_SECOND / sim_network.narrow_bytes_per_second;
    return to->narrow_free_at - sn_now();
}

static void send_copy(const struct event *sending)
{
    uint64_t queued_for = pass_narrow_link(sending);
    if (queued_for == SN_NEVER)
        return;
    struct event *copy = new_event(sending->from, sending->to, sending->packet->size);
    memcpy(copy->bytes, &sending->packet->head, copy->size);
    copy->timer.expire = arrive;
    if (sim_network.reliable)
        arrive(&copy->timer);
    else
        sn_timers_start(&events, &copy->timer, sn_now() + queued_for + draw_delay());
}

static enum sn_outcome transmit(const struct event *event)
{
    if (event->from->path->queues[event->packet->queue].stopped ||
        (!sim_network.reliable && sim_chance(sim_network.queue_faults)))
        return SN_OUTCOME_FLUSHED;
    if (sim_network.reliable && !can_reach(event))
        return SN_OUTCOME_FAILED;
    if (sim_network.reliable && event->to->full && event->packet->size > 0 &&
        event->packet->queue < SN_QUEUE_FIRST_INITIATOR)
        return SN_OUTCOME_PEER_BUSY;
    if (sim_network.reliable || !sim_chance(sim_network.loss))
        send_copy(event);
    if (!sim_network.reliable && sim_chance(sim_network.duplication))
        send_copy(event);
    return SN_OUTCOME_DONE;
}

static void leave(struct sn_timer *timer)
{
    struct event *event = SN_CONTAINER(timer, struct event, timer);
    struct sim_path *sim = event->from->path;
    event->outcome = transmit(event);
    sim->queues[event->packet->queue].stopped |= event->outcome != SN_OUTCOME_DONE;
    sn_list_remove(&event->member);
    put_in_inbox(sim, event);
}

static int32_t post(struct sn_iface *path, const union sn_destination *to, struct sn_packet *packet)
{
    struct sim_path *sim = sim_of(path);
    struct event *event = new_event(sim->node, sim_node_at(to->qp.number), 0);
    uint64_t *last_at = &sim->queues[packet->queue].last_at;
    uint64_t key[] = {trace, sn_now()};
    trace = sn_keyed_hash(key, sizeof key, &packet->head, sizeof packet->head);
    sim->node->packets_sent++;
    sim_check_post(path->port, packet);
    sim->wire_free_at = sn_max(sim->wire_free_at, sn_now()) +
                        packet->size * SN_SECOND / sim_network.bytes_per_second;
    *last_at = sn_max(*last_at + 1, sim->wire_free_at + (sim_network.reliable ? draw_delay() : 0));
    event->packet = packet;
    event->timer.expire = leave;
    sn_list_append(&sim->leaving, &event->member);
    sn_timers_start(&events, &event->timer, *last_at);
    return SENNIT_OK;
}

static bool poll_inbox(struct sn_iface *path)
{
    struct sim_path *sim = sim_of(path);
    int count = 0;
    for (; count < POLL_BATCH && sim->inbox_size > 0; count++) {
        struct event *event = pop_event(&sim->inbox);
        sim->inbox_size--;
        struct iovec source = {&event->from->index, sizeof event->from->index};
        if (event->packet)
            sn_iface_complete(path, event->packet, event->outcome, "the network cannot reach it");
        else
            sn_iface_receive(path, event->bytes, event->size,
                             sim_network.reliable ? NULL : &source);
        free(event);
    }
    return count > 0;
}

/* ---- The rest of the carrier ---- */

static bool arm(struct sn_iface *path)
{
    return sim_of(path)->inbox_size == 0;
}

static void halt(struct sn_iface *path, uint8_t queue)
{
    sim_of(path)->queues[queue].stopped = true;
}

static void reset(struct sn_iface *path, uint8_t queue)
{
    SIM_CHECK(sim_of(path)->queues[queue].stopped);
    SN_LIST_EACH (node, &sim_of(path)->leaving)
        SIM_CHECK(SN_CONTAINER(node, struct event, member)->packet->queue != queue);
    sim_of(path)->queues[queue].stopped = false;
}

static int32_t choose(struct sn_pooled_port *port, const struct sn_route *route,
                      struct sn_iface **path)
{
    (void)route;
    *path = port->ifaces[0];
    return SENNIT_OK;
}

static int32_t resolve(struct sn_iface *path, const struct sn_route *route,
                       const struct iovec *source, union sn_destination *to)
{
    (void)path;
    (void)source;
    to->qp.number = route->bytes[0];
    return route->size == 1 && sim_node_at(to->qp.number) ? SENNIT_OK : SENNIT_ERR_BAD_ADDRESS;
}

static void stop(struct sn_iface *path)
{
    struct sim_path *sim = sim_of(path);
    while (!sn_list_empty(&sim->leaving)) {
        struct event *event = pop_event(&sim->leaving);
        if (!sim->node->dying)
            sim->queues[event->packet->queue].stopped |= transmit(event) != SN_OUTCOME_DONE;
        sn_timers_stop(&events, &event->timer);
        free(event);
    }
    while (!sn_list_empty(&sim->inbox))
        free(pop_event(&sim->inbox));
    sim->node->path = NULL;
}

static int32_t allocate(struct sn_iface *path, void **memory, uint32_t *local_key)
{
    *local_key = 0;
    if (sim_network.most_packets > 0 && path->packet_count >= sim_network.most_packets)
        return sn_fail_memory();
    SIM_CHECK(*memory = malloc(sn_packet_footprint(path->packet_size)));
    return SENNIT_OK;
}

static void free_path(struct sn_iface *path)
{
    for (struct sn_packet *packet = path->packets, *next; packet; packet = next) {
        next = packet->next_made;
        free(packet);
    }
    free(sim_of(path));
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    (void)settings;
    (void)devices;
    sn_pooled_state_limits(info);
    return SENNIT_OK;
}

static int32_t open_port(struct sn_host *host, struct sn_port **result)
{
    static struct sn_carrier carrier = {.choose = choose,
                                        .resolve = resolve,
                                        .allocate = allocate,
                                        .post = post,
                                        .halt = halt,
                                        .reset = reset,
                                        .poll = poll_inbox,
                                        .arm = arm,
                                        .stop = stop,
                                        .free = free_path};
    struct sim_node *node = sim_starting;
    struct sim_path *sim = node->path = calloc(1, sizeof *sim);
    SIM_CHECK(sim);
    carrier.reliable = sim_network.reliable;
    sim_ok(sn_pooled_open(&sim_transport, &carrier, host, result));
    node->port = sn_pooled_port_of(*result);
    node->inside = SN_CONTAINER(host, struct sn_worker, host);
    sim->node = node;
    sim->path.route = (struct sn_route){SN_WIRE_UDP, 1, {(uint8_t)node->index}};
    sim->path.routed = sim_network.routed;
    sim->path.packet_size = sim_network.packet_size;
    sn_list_init(&sim->leaving);
    sn_list_init(&sim->inbox);
    sim_ok(sn_iface_add(node->port, &sim->path));
    return SENNIT_OK;
}

static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    (void)only;
    sn_iface_advertise(sn_pooled_port_of(port)->ifaces[0], routes);
    return SENNIT_OK;
}

const struct sn_transport sim_transport = {.name = "sim",
                                           .summary = "",
                                           .wire_id = SN_WIRE_UDP,
                                           .pooled = true,
                                           .probe = probe,
                                           .open = open_port,
                                           .advertise = advertise,
                                           .close = sn_pooled_close,
                                           .dial = sn_pooled_dial,
                                           .progress = sn_pooled_progress,
                                           .flush = sn_pooled_flush,
                                           .arm = sn_pooled_arm,
                                           .add_stats = sn_pooled_add_stats};

/* ---- The network as a whole ---- */

void sim_network_at(struct sn_timer *timer, uint64_t time)
{
    sn_timers_start(&events, timer, time);
}

uint64_t sim_network_next_event(void)
{
    return events.earliest ? events.earliest->deadline : SN_NEVER;
}

void sim_network_run(void)
{
    sn_timers_expire(&events, sn_now());
}

/* No node is left, so all that is still on its way is dropped. */
void sim_network_reset(void)
{
    sn_timers_expire(&events, SN_NEVER);
    trace = 0;
    sim_network = (struct sim_network){
        .packet_size = 4096, .delay = 5 * SN_MICROSECOND, .bytes_per_second = 10 * SN_SECOND};
}

static uint32_t sometimes_up_to(uint32_t most)
{
    return sim_chance(600) ? (uint32_t)sim_below(most) : 0;
}

void sim_draw_network(void)
{
    static const uint16_t sizes[] = {SN_PACKET_SIZE_LEAST, 1024, 1452, 4096, 8320};
    sim_network.reliable = sim_chance(250);
    sim_network.packet_size = sizes[sim_below(SN_COUNT(sizes))];
    sim_network.loss = sometimes_up_to(200);
    sim_network.duplication = sometimes_up_to(100);
    sim_network.straggling = sometimes_up_to(30);
    sim_network.queue_faults = sometimes_up_to(10);
    sim_network.delay = (1 + sim_below(200)) * SN_MICROSECOND;
    sim_network.jitter = sometimes_up_to(200) * SN_MICROSECOND;
    /* On the longest ways peers count as far, or do so at first. */
    sim_network.routed = !sim_network.reliable && sim_network.delay > 150 * SN_MICROSECOND;
    sim_network.delay += sim_network.routed ? 3 * (sim_network.delay - 150 * SN_MICROSECOND) : 0;
}

uint64_t sim_trace(void)
{
    return trace;
}
