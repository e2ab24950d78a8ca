/*
 * Each end of a connection sends one packet at a time, and repeats it until it is acked. So a wire
 * that loses one way leaves a packet that has arrived without its sender knowing. An end that has
 * been closed goes on sending, as a socket does, and as a device's stray packets may.
 */
#include "wires.h"

#include "base/error.h"
#include "endpoint/worker.h"
#include "memory/atomic.h"

#include <stdlib.h>

#define RETRY_PAUSE (200 * SN_MILLISECOND)

enum {
    PACKET_SIZE = 1400,
    LARGE_PACKET = 1000,
    SEND_BUFFER = 16 * SN_KIB,
    RECEIVE_BUFFER = 32 * SN_KIB,
    MOST_ACCESSES = 6,
    MOST_KEYS = 1024
};

enum kind {
    OPEN,
    FRAME,
    ACCESS,
    KEEPALIVE,
    HANG_UP
};

/* Something to send; or, in an inbox, what has come of it. */
struct parcel {
    struct sn_list member;
    enum kind kind;
    uint64_t header;
    /* Its bytes from `from` to `to` have arrived, and those before them have been acked. */
    uint32_t size, from, to;
    bool landed;
    struct sn_native access;
    int32_t status;
    uint64_t value;
    char bytes[];
};

struct end {
    struct sn_timer timer;
    struct connection *connection;
    struct end *other;
    struct sim_node *node;
    /* NULL before it has been accepted, and after it has been closed. */
    struct sn_link *link;
    struct sn_list outbox, inbox;
    uint64_t unacked, unread, answers, silent_since, patience;
    uint32_t accesses;
    bool is_closed, failed, hung_up, wants_room;
    /* It has frames that count as handed over only at the next progress. */
    bool gathers;
};

struct connection {
    struct sn_list member;
    uint32_t wire;
    struct end ends[2];
};

struct wired_link {
    struct sn_link link;
    struct end *end;
};

struct device {
    struct sn_memory_domain md;
    struct sn_port port;
    bool is_open;
};

struct sim_wires sim_wires;

static struct sn_list connections;
static struct device devices[SIM_NODES_MOST][SIM_WIRES_MOST];
static struct sn_registration *registrations[MOST_KEYS];
static uint32_t next_key;
static struct sn_transport transport;

static struct end *end_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct wired_link, link)->end;
}

static struct device *device_at(const struct end *end)
{
    return &devices[end->node->index][end->connection->wire];
}

static struct parcel *first_in(struct sn_list *list)
{
    return SN_CONTAINER(list->next, struct parcel, member);
}

static struct parcel *new_parcel(enum kind kind, uint32_t size)
{
    struct parcel *parcel = calloc(1, sizeof *parcel + size);
    SIM_CHECK(parcel);
    parcel->kind = kind;
    parcel->size = size;
    return parcel;
}

static void empty(struct sn_list *list)
{
    while (!sn_list_empty(list))
        free(SN_CONTAINER(sn_list_pop(list), struct parcel, member));
}

static void wake(struct end *end)
{
    end->node->woken = true;
    if (device_at(end)->is_open)
        sn_port_set_busy(&device_at(end)->port, true);
}

/* ---- Memory ---- */

static int32_t enroll(struct sn_memory_domain *md, char *data, uint64_t size, uint32_t access,
                      uint64_t base, struct sn_registration **result)
{
    (void)md, (void)data, (void)size, (void)access, (void)base;
    while (registrations[++next_key % MOST_KEYS])
        continue;
    SIM_CHECK(*result = registrations[next_key % MOST_KEYS] = calloc(1, sizeof **result));
    (*result)->local_key = (*result)->remote_key = next_key;
    return SENNIT_OK;
}

static void withdraw(struct sn_registration *registration)
{
    registrations[registration->remote_key % MOST_KEYS] = NULL;
    free(registration);
}

/* A device reaches itself whatever becomes of its wire. */
static int32_t compare_swap(struct sn_registration *memory, uint64_t offset, uint64_t *word,
                            uint64_t replacement)
{
    SIM_CHECK(memory->access & SENNIT_RIGHT_ATOMIC);
    *word = sn_atomic_apply(memory->data + offset, SENNIT_ATOMIC_COMPARE_SWAP, replacement, *word);
    return SENNIT_OK;
}

static void close_domain(struct sn_memory_domain *md)
{
    (void)md;
}

static int32_t carry_out(const struct end *target, struct parcel *parcel)
{
    static const uint32_t rights[] = {[SN_NATIVE_WRITE] = SENNIT_RIGHT_WRITE,
                                      [SN_NATIVE_READ] = SENNIT_RIGHT_READ,
                                      [SN_NATIVE_ADD] = SENNIT_RIGHT_ATOMIC,
                                      [SN_NATIVE_COMPARE_SWAP] = SENNIT_RIGHT_ATOMIC};
    const struct sn_native *access = &parcel->access;
    const struct sn_registration *held = registrations[access->key % MOST_KEYS];
    if (!held || held->remote_key != access->key || held->md != &device_at(target)->md ||
        !(held->access & rights[access->code]) ||
        !sn_fits(access->address - held->base, parcel->size, held->size))
        return SENNIT_ERR_BAD_KEY;
    char *memory = held->data + (access->address - held->base);
    if (access->code == SN_NATIVE_WRITE)
        memcpy(memory, parcel->bytes, parcel->size);
    else if (access->code == SN_NATIVE_READ)
        memcpy(parcel->bytes, memory, parcel->size);
    else
        parcel->value = sn_atomic_apply(
            memory, access->code == SN_NATIVE_ADD ? SENNIT_ATOMIC_ADD : SENNIT_ATOMIC_COMPARE_SWAP,
            access->operand, access->compare);
    return SENNIT_OK;
}

/* ---- Packets ---- */

static void try_after(struct end *end, uint64_t pause)
{
    sim_network_at(&end->timer, sn_now() + pause);
}

static void enqueue(struct end *end, struct parcel *parcel)
{
    if (sn_list_empty(&end->outbox))
        try_after(end, sim_wires.delay[end->connection->wire]);
    sn_list_append(&end->outbox, &parcel->member);
}

static void fail(struct end *end, bool hung_up)
{
    if (end->failed)
        return;
    end->failed = true;
    end->hung_up = hung_up;
    /* As on rc, the link knows it before its owner is told. */
    if (end->link && sim_wires.has_devices)
        end->link->hung_up = hung_up;
    sim_network_at(&end->timer, SN_NEVER);
    wake(end);
}

static bool passes(const struct end *from, uint32_t size)
{
    enum sim_damage damage = sim_wires.damage[from->connection->wire];
    return !(damage & (SIM_LOSES_FROM_EVEN_NODES << from->node->index % 2)) &&
           !((damage & SIM_LOSES_LARGE_PACKETS) && size >= LARGE_PACKET);
}

/* A bulk frame's first packet has all of its head. */
static uint32_t packet_end(const struct parcel *parcel)
{
    uint32_t head_size = sn_header_is_bulk(parcel->header) ? sn_header_id(parcel->header) : 0;
    if (sim_wires.has_devices)
        return parcel->size;
    return (uint32_t)sn_min(sn_max(parcel->from, head_size) + PACKET_SIZE, parcel->size);
}

static void land(struct end *to, struct parcel *parcel)
{
    parcel->landed = true;
    if (parcel->kind == ACCESS) {
        parcel->status = carry_out(to, parcel);
    } else if (parcel->kind == HANG_UP) {
        fail(to, true);
    } else if (parcel->kind != KEEPALIVE) {
        struct parcel *copy = new_parcel(parcel->kind, parcel->size);
        memcpy(copy, parcel, sizeof *parcel + parcel->size);
        sn_list_append(&to->inbox, &copy->member);
        to->unread += parcel->to - parcel->from;
        wake(to);
    }
    sim_wires.packets++;
    sim_wires.packets_on[to->connection->wire]++;
    if (sim_wires.on_packet)
        sim_wires.on_packet();
}

static void take_ack(struct end *end, struct parcel *parcel)
{
    end->answers += parcel->kind != KEEPALIVE;
    end->silent_since = 0;
    end->unacked -= parcel->kind == FRAME ? parcel->to - parcel->from : 0;
    parcel->from = parcel->to;
    parcel->landed = false;
    if (parcel->from < parcel->size)
        return;
    end->unacked -= parcel->kind == FRAME ? SN_HEADER_SIZE : 0;
    sn_list_remove(&parcel->member);
    if (parcel->kind == ACCESS && end->link)
        sn_list_append(&end->inbox, &parcel->member);
    else
        free(parcel);
    if (end->wants_room || !sn_list_empty(&end->inbox))
        wake(end);
}

static void go_unanswered(struct end *end)
{
    if (end->silent_since == 0)
        end->silent_since = sn_now();
    if (sn_now() - end->silent_since >= end->patience)
        fail(end, false);
    else
        try_after(end, RETRY_PAUSE);
}

/* A device ignores what comes for a connection that it has not got, and a kernel resets it. */
static void transmit(struct sn_timer *timer)
{
    struct end *end = SN_CONTAINER(timer, struct end, timer), *to = end->other;
    if (sn_list_empty(&end->outbox))
        sn_list_append(&end->outbox, &new_parcel(KEEPALIVE, 0)->member);
    struct parcel *parcel = first_in(&end->outbox);
    bool is_gone = to->failed || to->is_closed || !device_at(to)->is_open;
    parcel->to = packet_end(parcel);
    bool is_read = parcel->kind == ACCESS && parcel->access.code == SN_NATIVE_READ;
    bool arrives = passes(end, is_read ? 0 : parcel->to - parcel->from);
    bool has_room = parcel->kind != FRAME || to->unread < RECEIVE_BUFFER || parcel->landed;
    if (arrives && !is_gone && has_room && !parcel->landed)
        land(to, parcel);
    if (end->failed)
        return;
    if (!arrives || !passes(to, is_read ? parcel->size : 0) || (is_gone && sim_wires.has_devices)) {
        go_unanswered(end);
    } else if (is_gone || parcel->kind == HANG_UP) {
        fail(end, true);
    } else if (!has_room) {
        end->silent_since = 0;
        try_after(end, SN_MILLISECOND);
    } else {
        take_ack(end, parcel);
        try_after(end, sn_list_empty(&end->outbox) ? end->patience / 4
                                                   : sim_wires.delay[end->connection->wire]);
    }
}

void sim_wire_reset(uint32_t wire)
{
    SN_LIST_EACH (node, &connections) {
        struct connection *connection = SN_CONTAINER(node, struct connection, member);
        for (size_t i = 0; connection->wire == wire && i < 2; i++)
            fail(&connection->ends[i], true);
    }
}

/* ---- Links ---- */

static bool refuse(struct end *end)
{
    end->wants_room = true;
    return false;
}

static bool send_frame(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                       unsigned count, uint32_t flags)
{
    struct end *end = end_of(link);
    SIM_CHECK(!link->closed);
    if (end->failed || end->unacked >= SEND_BUFFER)
        return refuse(end);
    struct parcel *parcel = new_parcel(FRAME, sn_header_length(header));
    sn_pieces_gather(parcel->bytes, pieces, count);
    parcel->header = header;
    enqueue(end, parcel);
    end->unacked += SN_HEADER_SIZE + parcel->size;
    link->taken += SN_HEADER_SIZE + parcel->size;
    end->gathers |= flags & SN_SEND_MORE;
    if (end->gathers)
        wake(end);
    if (!end->gathers || (flags & SN_SEND_NOW))
        link->handed_over = link->taken;
    return true;
}

static bool send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail)
{
    struct iovec pieces[] = {{(void *)payload, size}, {&tail, sn_header_length(header) - size}};
    return send_frame(link, header, pieces, SN_COUNT(pieces), 0);
}

static bool post(struct sn_link *link, const struct sn_native *access)
{
    struct end *end = end_of(link);
    struct iovec pieces[SN_NATIVE_PIECES];
    SIM_CHECK(!link->closed &&
              (!access->registration || access->registration->md == link->port->md));
    if (end->failed || end->accesses == MOST_ACCESSES)
        return refuse(end);
    struct parcel *parcel =
        new_parcel(ACCESS, access->code <= SN_NATIVE_READ ? access->size : sizeof(uint64_t));
    parcel->access = *access;
    if (access->code == SN_NATIVE_WRITE)
        sn_pieces_gather(parcel->bytes, pieces, sn_native_locate(access, pieces));
    end->accesses++;
    enqueue(end, parcel);
    return true;
}

static enum sn_link_health check(struct sn_link *link)
{
    return end_of(link)->unacked == 0 ? SN_LINK_QUIET : SN_LINK_UNCONFIRMED;
}

static uint64_t unconfirmed(struct sn_link *link)
{
    return link->hung_up ? 0 : end_of(link)->unacked;
}

/* The kernel or device lets nothing more in, but the orphan may still send. */
static void close_link(struct sn_link *link)
{
    struct end *end = end_of(link);
    end->link = NULL;
    empty(&end->inbox);
    end->unread = 0;
    if (!end->failed && !(sim_wires.has_devices && end->node->dying))
        enqueue(end, new_parcel(HANG_UP, 0));
    end->is_closed = true;
    sn_link_mark_closed(link);
}

static void free_link(struct sn_link *link)
{
    free(SN_CONTAINER(link, struct wired_link, link));
}

static void attach_link(struct end *end)
{
    static const struct sn_link_ops frames_only = {.send_short = send_short,
                                                   .send = send_frame,
                                                   .check = check,
                                                   .unconfirmed = unconfirmed,
                                                   .close = close_link,
                                                   .free = free_link};
    static struct sn_link_ops native;
    struct wired_link *wired = malloc(sizeof *wired);
    SIM_CHECK(wired);
    native = frames_only;
    native.post = post;
    *wired = (struct wired_link){{.ops = sim_wires.has_devices ? &native : &frames_only,
                                  .max_frame = SN_FRAME_LEAST_LIMIT,
                                  .max_bulk = SN_FRAME_LEAST_LIMIT,
                                  .port = &device_at(end)->port},
                                 end};
    end->link = &wired->link;
    end->patience = end->link->port->host->settings->number[SN_SETTING_PEER_TIMEOUT];
}

/* ---- Progress ---- */

static void deliver_frame(struct sn_link *link, const struct parcel *parcel)
{
    uint32_t head_size = sn_header_id(parcel->header);
    uint32_t from = (uint32_t)sn_max(parcel->from, head_size);
    link->reached = true;
    if (sn_header_is_bulk(parcel->header))
        sn_link_copy_bulk(link, parcel->header, parcel->bytes, from - head_size,
                          parcel->bytes + from, parcel->to - from);
    else if (parcel->to == parcel->size)
        link->events->received(link, parcel->header, parcel->bytes);
}

static void deliver(struct end *end, const struct parcel *parcel)
{
    const struct sn_native *access = &parcel->access;
    struct iovec pieces[SN_NATIVE_PIECES];
    if (parcel->kind == OPEN) {
        attach_link(end);
        end->link->port->host->accepted(end->link->port->host, end->link, NULL);
        if (end->link)
            end->link->events->connected(end->link);
    } else if (parcel->kind == ACCESS) {
        end->accesses--;
        if (access->code == SN_NATIVE_READ && parcel->status == SENNIT_OK)
            sn_pieces_scatter(pieces, sn_native_locate(access, pieces), parcel->bytes);
        end->link->events->finished(end->link, access->cookie, parcel->status, parcel->value);
    } else {
        end->unread -= parcel->to - parcel->from;
        deliver_frame(end->link, parcel);
    }
}

static void serve(struct end *end)
{
    while (!sn_list_empty(&end->inbox)) {
        struct parcel *parcel = SN_CONTAINER(sn_list_pop(&end->inbox), struct parcel, member);
        deliver(end, parcel);
        free(parcel);
    }
    if (end->link && end->gathers) {
        end->gathers = false;
        end->link->handed_over = end->link->taken;
        end->link->events->sent(end->link);
    }
    if (end->link && end->failed) {
        end->link->hung_up = end->hung_up;
        end->link->events->failed(end->link, SENNIT_ERR_PEER_LOST,
                                  end->hung_up ? "it hung up" : "it did not answer");
        SIM_CHECK(!end->link);
    } else if (end->link && end->wants_room && end->unacked < SEND_BUFFER) {
        end->wants_room = false;
        end->link->events->room(end->link);
    }
}

static bool progress(struct sn_port *port)
{
    sn_port_set_busy(port, false);
    for (struct sn_list *node = connections.next; node != &connections; node = node->next) {
        struct connection *connection = SN_CONTAINER(node, struct connection, member);
        for (struct end *end = connection->ends; end != connection->ends + 2; end++) {
            if (&device_at(end)->port == port)
                serve(end);
        }
    }
    return true;
}

static bool arm(struct sn_port *port)
{
    return !port->busy;
}

/* ---- The transport ---- */

static struct device *device_of_port(struct sn_port *port)
{
    return SN_CONTAINER(port, struct device, port);
}

static uint8_t node_of(struct sn_port *port)
{
    return (uint8_t)((size_t)(device_of_port(port) - devices[0]) / SIM_WIRES_MOST);
}

static uint8_t wire_of(struct sn_port *port)
{
    return (uint8_t)(device_of_port(port) - devices[node_of(port)]);
}

static int32_t dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link)
{
    struct connection *connection = calloc(1, sizeof *connection);
    (void)identity;
    SIM_CHECK(connection && route->bytes[1] == wire_of(port));
    connection->wire = wire_of(port);
    for (size_t i = 0; i < 2; i++) {
        struct end *end = &connection->ends[i];
        *end = (struct end){.timer.expire = transmit,
                            .connection = connection,
                            .other = &connection->ends[!i],
                            .node = sim_node_at(i == 0 ? node_of(port) : route->bytes[0])};
        sn_list_init(&end->outbox);
        sn_list_init(&end->inbox);
    }
    sn_list_append(&connections, &connection->member);
    attach_link(connection->ends);
    enqueue(connection->ends, new_parcel(OPEN, 0));
    *link = connection->ends->link;
    return SENNIT_OK;
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *list,
                     sennit_transport_info *info)
{
    (void)settings, (void)info;
    for (uint32_t wire = 0; wire < sim_wires.count; wire++) {
        sim_ok(sn_devices_add(list, &transport, (char[]){'w', (char)('0' + wire), 0}, "", true));
        devices[sim_starting->index][wire].md =
            (struct sn_memory_domain){.enroll = enroll,
                                      .compare_swap = compare_swap,
                                      .withdraw = withdraw,
                                      .close = close_domain,
                                      .has_atomics = true};
    }
    list->md = sim_wires.has_devices ? &devices[sim_starting->index][0].md : NULL;
    return SENNIT_OK;
}

static void open_device(struct device *device, struct sn_host *host)
{
    device->is_open = true;
    device->port = (struct sn_port){.transport = &transport,
                                    .host = host,
                                    .multipath = true,
                                    .md = sim_wires.has_devices ? &device->md : NULL,
                                    .max_native = 2 * SN_FRAME_LEAST_LIMIT,
                                    .max_copied = SN_FRAME_LEAST_LIMIT,
                                    .max_pieces = 2};
}

static int32_t open_port(struct sn_host *host, struct sn_port **port)
{
    sim_starting->inside = SN_CONTAINER(host, struct sn_worker, host);
    open_device(devices[sim_starting->index], host);
    *port = &devices[sim_starting->index]->port;
    return SENNIT_OK;
}

static void close_port(struct sn_port *port)
{
    device_of_port(port)->is_open = false;
}

static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    (void)only;
    sn_routes_add(routes, SN_WIRE_TCP, (uint8_t[]){node_of(port), wire_of(port)}, 2);
    return SENNIT_OK;
}

static const struct sn_device *device_of(struct sn_link *link)
{
    return &link->port->host->devices->at[wire_of(link->port)];
}

static int32_t port_on(struct sn_link *first, const struct sn_device *wanted, struct sn_port **port)
{
    struct sn_host *host = first->port->host;
    struct device *device = &devices[node_of(first->port)][wanted - host->devices->at];
    if (!device->is_open) {
        open_device(device, host);
        host->adopt_port(host, &device->port);
    }
    *port = &device->port;
    return SENNIT_OK;
}

static int32_t route_by(struct sn_link *first, const struct sn_device *device,
                        struct sn_route *route)
{
    struct sn_routes routes = {0};
    struct sn_port *port;
    port_on(first, device, &port);
    advertise(port, NULL, &routes);
    *route = routes.at[0];
    return SENNIT_OK;
}

static unsigned affinity(struct sn_link *first, const struct sn_device *device,
                         const struct sn_route *route)
{
    return device - first->port->host->devices->at == route->bytes[1];
}

static uint64_t round_trip(struct sn_link *link)
{
    return sim_wires.delay[wire_of(link->port)];
}

static struct sn_pulse pulse(struct sn_link *link)
{
    const struct end *end = end_of(link);
    bool busy = !sn_list_empty(&end->outbox);
    return (struct sn_pulse){.busy = busy,
                             .overdue = sim_wires.has_devices ? busy : end->silent_since != 0,
                             .answers = end->answers,
                             .accesses = end->accesses};
}

void sim_wires_begin(uint32_t count, bool has_devices)
{
    static struct sn_path_ops path_ops;
    path_ops = (struct sn_path_ops){.device_of = device_of,
                                    .route_by = route_by,
                                    .affinity = affinity,
                                    .port_on = port_on,
                                    .round_trip = has_devices ? NULL : round_trip,
                                    .pulse = pulse};
    transport = (struct sn_transport){.name = "wires",
                                      .summary = "",
                                      .wire_id = SN_WIRE_TCP,
                                      .has_native_access = has_devices,
                                      .paths = &path_ops,
                                      .probe = probe,
                                      .open = open_port,
                                      .advertise = advertise,
                                      .close = close_port,
                                      .dial = dial,
                                      .progress = progress,
                                      .arm = arm};
    sim_transport_in_use = &transport;
    sim_wires = (struct sim_wires){.count = count, .has_devices = has_devices};
    for (uint32_t wire = 0; wire < count; wire++)
        sim_wires.delay[wire] = 10 * SN_MICROSECOND;
    sn_list_init(&connections);
    next_key = 0;
}

void sim_wires_end(void)
{
    for (uint32_t i = 0; sim_node_at(i); i++)
        sim_kill(sim_node_at(i));
    while (!sn_list_empty(&connections)) {
        struct connection *connection =
            SN_CONTAINER(sn_list_pop(&connections), struct connection, member);
        for (struct end *end = connection->ends; end != connection->ends + 2; end++) {
            sim_network_at(&end->timer, SN_NEVER);
            empty(&end->outbox);
            empty(&end->inbox);
        }
        free(connection);
    }
    for (size_t i = 0; i < MOST_KEYS; i++)
        SIM_CHECK(!registrations[i]);
}
