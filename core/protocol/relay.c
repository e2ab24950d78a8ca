#include "protocol/relay.h"

#include "base/fd.h"
#include "base/retry.h"
#include "protocol/control.h"
#include "protocol/staging.h"

enum {
    SLOTS = 4,
    RING_SIZE = SLOTS * SN_RELAY_SLOT,
    /* A shorter payload is not worth a slot; and a ring is not worth making for less than this. */
    LEAST_PAYLOAD = 32 * SN_KIB,
    WORTH_A_RING = SN_MIB
};

enum step {
    STEP_WANTED,
    STEP_READY,
    STEP_DECLINED,
    STEP_FREED
};

enum state {
    UNWANTED,
    WANTED,
    OFFERED,
    READY,
    GIVEN_UP
};

/* One direction. */
struct ring {
    enum state state;
    struct sn_stager *stager;
    char *memory;
    /* Slots are used in turn. */
    uint64_t used, freed;
    struct sn_retry retry;
};

/* It is a request of the endpoint's, so that it ends with it. */
struct relay {
    struct sn_request request;
    struct sn_list member;
    struct ring out, in;
    uint64_t staged;
};
static_assert(sizeof(struct relay) <= SN_REQUEST_SIZE, "a relay is a request");

static void give_up(struct ring *ring)
{
    if (ring->memory)
        ring->stager->gpu->id.driver->unmap(ring->stager->gpu, ring->memory, RING_SIZE);
    ring->memory = NULL;
    ring->state = GIVEN_UP;
}

static void warn(const struct sn_peer *peer, const struct ring *ring)
{
    if (ring->retry.failures == 0)
        sn_log(peer->endpoint.engine->host.log, SENNIT_LOG_WARNING,
               "Bytes between GPUs will be staged through the host. %s", sn_cause());
}

/* After a shortage it goes back to an earlier state, and is tried again later. */
static void fall_back(struct ring *ring, bool may_pass, enum state earlier)
{
    give_up(ring);
    if (!may_pass)
        return;
    ring->state = earlier;
    sn_retry_postpone(&ring->retry);
}

static void discard(struct sn_request *request, int32_t status)
{
    struct relay *relay = (struct relay *)request;
    (void)status;
    give_up(&relay->out);
    give_up(&relay->in);
    sn_list_remove(&relay->member);
    sn_request_free(request);
}

/* The list has only peers on this host that exchange GPU memory. */
static struct relay *find(const struct sn_peer *peer)
{
    const struct sn_staging *staging = sn_peer_protocol(peer)->staging;
    if (!staging)
        return NULL;
    SN_LIST_EACH (node, &staging->relays) {
        struct relay *relay = SN_CONTAINER(node, struct relay, member);
        if (relay->request.endpoint == &peer->endpoint)
            return relay;
    }
    return NULL;
}

/* NULL if the link cannot share, relays are off, or memory has run out: staging goes on. */
static struct relay *find_or_create(struct sn_peer *peer)
{
    static const struct sn_request_ops ops = {.abort = discard};
    const struct sn_link *link = peer->endpoint.link;
    if (!link || !link->ops->share ||
        !peer->endpoint.engine->host.settings->number[SN_SETTING_GPU_RELAY])
        return NULL;
    struct relay *relay = find(peer);
    struct sn_staging *staging = relay ? NULL : sn_staging_of(sn_peer_protocol(peer));
    if (staging && (relay = sn_request_create_zeroed(peer->endpoint.engine, &ops, NULL, NULL))) {
        sn_request_attach(&relay->request, &peer->endpoint, false);
        sn_list_append(&staging->relays, &relay->member);
    }
    return relay;
}

static void send_step(struct sn_peer *peer, enum step step)
{
    sn_control_send(peer, SN_FRAME_RELAY, step, (struct sn_control){0});
}

static char *next_slot(const struct ring *ring)
{
    return ring->memory + ring->used % SLOTS * SN_RELAY_SLOT;
}

/* ---- Sending ---- */

static void offer(struct sn_peer *peer, struct ring *ring, struct sn_stager *stager)
{
    struct sn_link *link = peer->endpoint.link;
    int fd = -1;
    ring->stager = stager;
    ring->state = OFFERED;
    int32_t status = stager->gpu->id.driver->share(stager->gpu, RING_SIZE, &ring->memory, &fd);
    if (status < 0) {
        warn(peer, ring);
        fall_back(ring, sn_is_shortage(status), WANTED);
    } else if (!link->ops->share(link, SN_RELAY_COOKIE, fd)) {
        fall_back(ring, true, WANTED);
    }
    sn_fd_close(&fd);
}

bool sn_relay_takes(struct sn_peer *peer, const struct sn_buffer *buffer)
{
    struct relay *relay = buffer->size >= LEAST_PAYLOAD ? find(peer) : NULL;
    if (relay && relay->out.state == WANTED && sn_retry_is_due(&relay->out.retry))
        offer(peer, &relay->out, buffer->scatter->stager);
    return relay && relay->out.state == READY && relay->out.stager == buffer->scatter->stager;
}

bool sn_relay_send(struct sn_peer *peer, uint64_t header, const void *head,
                   const struct sn_buffer *buffer, uint64_t offset)
{
    struct ring *ring = &find(peer)->out;
    struct sn_gpu *gpu = ring->stager->gpu;
    if (!peer->endpoint.clear || ring->used - ring->freed == SLOTS)
        return false;
    int32_t status = sn_stager_gather(buffer, offset, next_slot(ring), sn_bulk_body_size(header));
    sn_stager_note(buffer->scatter,
                   status < 0 ? status : gpu->id.driver->drain(gpu, SN_GPU_OUTBOUND));
    const struct iovec pieces[] = {{&header, sizeof header}, {(void *)head, sn_header_id(header)}};
    if (!sn_endpoint_send(&peer->endpoint,
                          sn_header(SN_FRAME_RELAYED, 0, 0, sizeof header + sn_header_id(header)),
                          pieces, SN_COUNT(pieces), 0))
        return false;
    ring->used++;
    return true;
}

int32_t sn_relay_take_step(struct sn_peer *peer, uint32_t step)
{
    struct relay *relay = step == STEP_WANTED ? find_or_create(peer) : find(peer);
    struct ring *ring = relay ? &relay->out : &(struct ring){0};
    if (step == STEP_WANTED && ring->state == UNWANTED) {
        ring->state = WANTED;
    } else if (step == STEP_READY && ring->state == OFFERED) {
        ring->state = READY;
    } else if (step == STEP_DECLINED && ring->state == OFFERED) {
        fall_back(ring, peer->endpoint.link->shares_with_care, UNWANTED);
    } else if (step == STEP_FREED && ring->freed < ring->used) {
        ring->freed++;
        sn_endpoint_schedule(&peer->endpoint);
    } else {
        return sn_violation("a step of a relay out of turn");
    }
    return SENNIT_OK;
}

/* ---- Receiving ---- */

void sn_relay_note_staged(struct sn_peer *peer, struct sn_stager *stager, uint64_t size)
{
    struct relay *relay = find_or_create(peer);
    if (!relay || relay->in.state != UNWANTED || (relay->staged += size) < WORTH_A_RING ||
        !sn_retry_is_due(&relay->in.retry))
        return;
    relay->in.state = WANTED;
    relay->in.stager = stager;
    send_step(peer, STEP_WANTED);
}

void sn_relay_take_ring(struct sn_peer *peer, int fd)
{
    struct relay *relay = find(peer);
    if (!relay || relay->in.state != WANTED)
        return;
    struct ring *ring = &relay->in;
    struct sn_gpu *gpu = ring->stager->gpu;
    ring->state = READY;
    int32_t status = SENNIT_ERR_NO_RESOURCE;
    if (fd >= 0 && (status = gpu->id.driver->map(gpu, fd, RING_SIZE, &ring->memory)) < 0)
        warn(peer, ring);
    /* A 1.0 sender ends the endpoint if it is asked a second time. */
    if (status < 0)
        fall_back(ring, sn_is_shortage(status) && peer->endpoint.link->shares_with_care, UNWANTED);
    send_step(peer, ring->state == READY ? STEP_READY : STEP_DECLINED);
}

/* Plays the transport. Any event may end the endpoint, and the relay with it. */
static int32_t deliver(struct sn_link *link, struct sn_bulk *bulk, struct sn_stager *stager,
                       const char *body)
{
    int32_t status = SENNIT_OK;
    do {
        if (!link->events->place(link, bulk))
            break;
        if (bulk->count > 0 &&
            (status = sn_stager_scatter(stager, bulk->pieces, body + bulk->done, bulk->size)) >= 0)
            status = sn_stager_settle(stager);
        link->events->placed(link, bulk, status < 0 ? 0 : bulk->size);
        bulk->done += bulk->size;
    } while (status >= 0 && bulk->done < sn_bulk_body_size(bulk->header) && !link->closed);
    return status;
}

int32_t sn_relay_take_frame(struct sn_peer *peer, uint64_t header, const char *bytes)
{
    struct relay *relay = find(peer);
    uint32_t length = sn_header_length(header);
    struct sn_bulk bulk = {.header = length >= SN_HEADER_SIZE ? sn_load64(bytes) : 0,
                           .head = bytes + SN_HEADER_SIZE};
    if (!relay || relay->in.state != READY || !sn_header_is_bulk(bulk.header) ||
        !sn_bulk_head_fits(bulk.header) || sn_header_id(bulk.header) != length - SN_HEADER_SIZE ||
        sn_bulk_body_size(bulk.header) > SN_RELAY_SLOT)
        return sn_violation("a malformed or unwanted relayed frame");
    const char *body = next_slot(&relay->in);
    struct sn_staging *staging = sn_peer_protocol(peer)->staging;
    relay->in.used++;
    staging->relaying = relay->in.stager;
    int32_t status = deliver(peer->endpoint.link, &bulk, relay->in.stager, body);
    staging->relaying = NULL;
    send_step(peer, STEP_FREED);
    return status;
}
