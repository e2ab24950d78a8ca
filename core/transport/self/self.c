/*
 * The transport from a worker to itself. A connection is a pair of links over two rings in private
 * memory, so it behaves as shm does but needs no socket and never wakes anyone.
 */
#include "base/error.h"
#include "transport/ring.h"

#include <stdlib.h>
#include <sys/mman.h>

extern const struct sn_transport sn_self_transport;

struct self_link {
    struct sn_link link;
    struct sn_ring_writer out;
    struct sn_ring in;
    _Atomic uint64_t consumed;
    struct self_pair *pair;
    struct self_link *other;
    bool announced, wants_room, freed;
};

struct self_pair {
    /* The dialling end, then the accepting end. */
    struct self_link ends[2];
    struct sn_list member;
    struct sn_ring_share share;
    char *memory;
};

struct self_port {
    struct sn_port port;
    struct sn_list pairs;
};

static struct self_link *self_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct self_link, link);
}

static bool send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail)
{
    struct self_link *self = self_of(link);
    bool sent = sn_ring_write_tiny(&self->out, header, payload, size, tail) ||
                sn_ring_write_short(&self->out, header, payload, size, tail);
    self->wants_room |= !sent;
    return sent;
}

static bool send_pieces(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                        unsigned count, uint32_t flags)
{
    struct self_link *self = self_of(link);
    (void)flags;
    bool sent = sn_ring_write(&self->out, header, pieces, count);
    self->wants_room |= !sent;
    return sent;
}

static bool share(struct sn_link *link, uint64_t cookie, int fd)
{
    struct sn_link *other = &self_of(link)->other->link;
    if (!other->closed)
        other->events->shared(other, cookie, fd);
    return true;
}

static enum sn_link_health check(struct sn_link *link)
{
    (void)link;
    return SN_LINK_QUIET;
}

static void free_link(struct sn_link *link)
{
    struct self_link *self = self_of(link);
    struct self_pair *pair = self->pair;
    self->freed = true;
    if (!self->other->freed)
        return;
    sn_list_remove(&pair->member);
    sn_port_set_busy(link->port,
                     !sn_list_empty(&SN_CONTAINER(link->port, struct self_port, port)->pairs));
    munmap(pair->memory, 2 * self->in.size);
    free(pair);
}

static const struct sn_link_ops link_ops = {.send_short = send_short,
                                            .send = send_pieces,
                                            .share = share,
                                            .check = check,
                                            .close = sn_link_mark_closed,
                                            .free = free_link};

static void init_end(struct self_pair *pair, size_t side, struct sn_port *port, uint64_t ring_size)
{
    struct self_link *self = &pair->ends[side], *other = &pair->ends[1 - side];
    self->link = (struct sn_link){.ops = &link_ops,
                                  .max_frame = sn_ring_max_frame(ring_size),
                                  .max_bulk = sn_ring_max_bulk(ring_size),
                                  .reached = true,
                                  .shares_with_care = true,
                                  .port = port};
    self->pair = pair;
    self->other = other;
    sn_ring_open_writer(&self->out, pair->memory + side * ring_size, ring_size, 0, &other->consumed,
                        &pair->share);
    sn_ring_open_reader(&self->in, pair->memory + (1 - side) * ring_size, ring_size, 0,
                        &self->consumed);
}

static int32_t dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link)
{
    (void)route;
    (void)identity;
    uint64_t ring_size =
        sn_min(port->host->settings->number[SN_SETTING_SHM_RING_SIZE], SN_RING_FREE_REACH);
    struct self_pair *pair = calloc(1, sizeof *pair);
    if (!pair)
        return sn_fail_memory();
    pair->memory =
        mmap(NULL, 2 * ring_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pair->memory == MAP_FAILED) {
        free(pair);
        return sn_fail_memory();
    }
    init_end(pair, 0, port, ring_size);
    init_end(pair, 1, port, ring_size);
    sn_list_append(&SN_CONTAINER(port, struct self_port, port)->pairs, &pair->member);
    sn_port_set_busy(port, true);
    *link = &pair->ends[0].link;
    port->host->accepted(port->host, &pair->ends[1].link, NULL);
    return SENNIT_OK;
}

static bool has_work(const struct self_link *self)
{
    return !self->link.closed &&
           (!self->announced || sn_ring_has_frame(&self->in) || self->other->link.closed ||
            (self->wants_room && sn_ring_room_came(&self->out)));
}

static bool progress_end(struct self_link *self)
{
    struct sn_link *link = &self->link;
    if (!has_work(self))
        return false;
    if (!self->announced) {
        self->announced = true;
        link->events->connected(link);
    }
    for (uint32_t i = 0; (i == 0 || i < link->port->host->frame_budget) && !link->closed; i++) {
        if (sn_ring_read(&self->in, link) == SN_RING_EMPTY)
            break;
    }
    if (!link->closed && self->wants_room && sn_ring_room_came(&self->out)) {
        self->wants_room = false;
        link->events->room(link);
    }
    if (!link->closed && self->other->link.closed && !sn_ring_has_frame(&self->in))
        link->events->failed(link, SENNIT_ERR_PEER_LOST, "the other end was closed");
    return true;
}

static bool progress(struct sn_port *port)
{
    bool worked = false;
    SN_LIST_EACH (node, &SN_CONTAINER(port, struct self_port, port)->pairs) {
        struct self_pair *pair = SN_CONTAINER(node, struct self_pair, member);
        worked |= progress_end(&pair->ends[1]);
        worked |= progress_end(&pair->ends[0]);
    }
    return worked;
}

static bool arm(struct sn_port *port)
{
    SN_LIST_EACH (node, &SN_CONTAINER(port, struct self_port, port)->pairs) {
        struct self_pair *pair = SN_CONTAINER(node, struct self_pair, member);
        if (has_work(&pair->ends[0]) || has_work(&pair->ends[1]))
            return false;
    }
    return true;
}

static int32_t probe(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info)
{
    (void)devices;
    info->max_frame = sn_ring_max_frame(settings->number[SN_SETTING_SHM_RING_SIZE]);
    info->max_bulk = sn_ring_max_bulk(settings->number[SN_SETTING_SHM_RING_SIZE]);
    return SENNIT_OK;
}

static int32_t open_port(struct sn_host *host, struct sn_port **port)
{
    struct self_port *self = malloc(sizeof *self);
    if (!self)
        return sn_fail_memory();
    self->port = (struct sn_port){.transport = &sn_self_transport, .host = host};
    sn_list_init(&self->pairs);
    *port = &self->port;
    return SENNIT_OK;
}

static int32_t advertise(struct sn_port *port, const char *only, struct sn_routes *routes)
{
    (void)port;
    (void)only;
    sn_routes_add(routes, SN_WIRE_SELF, NULL, 0);
    return SENNIT_OK;
}

static void close_port(struct sn_port *port)
{
    free(SN_CONTAINER(port, struct self_port, port));
}

const struct sn_transport sn_self_transport = {
    .name = "self",
    .summary = "From a worker to itself, with no system call.",
    .wire_id = SN_WIRE_SELF,
    .own_worker_only = true,
    .maps_regions = true,
    .latency_ns = 30,
    .bytes_per_second = 12 * SN_SECOND,
    .probe = probe,
    .open = open_port,
    .advertise = advertise,
    .close = close_port,
    .dial = dial,
    .progress = progress,
    .arm = arm,
};
