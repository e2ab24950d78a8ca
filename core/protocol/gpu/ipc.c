/*
 * Bulk frames from one GPU to another on the same host, whose bodies never come to the CPU. The
 * sender copies a body into a slot of a ring in its GPU's memory, and sends only the head. The
 * receiver has that ring mapped, copies the body to its place, and gives the slot back.
 *
 * The user's own memory is not shared, although that would save a copy. A peer would get the whole
 * allocation around it, for good; and an abort could not take a buffer back from a stopped peer.
 *
 *     receiver                               sender
 *     has staged a lot     -- WANTED -->
 *                          <-- descriptor -- at its next long payload on a GPU
 *     maps the ring        -- READY -->      until now, or after DECLINED, it stages
 *                          <-- IPC_BULK
 *     has copied the body  -- FREED -->
 */
#include "protocol/gpu/gpu.h"

#include "base/retry.h"
#include "protocol/flow/flow.h"

enum {
    SLOTS = 4,
    RING_SIZE = SLOTS * SN_IPC_SLOT,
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
    SHARED,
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
struct ipc {
    struct sn_request request;
    struct sn_list member;
    struct ring out, in;
    uint64_t staged;
};
static_assert(sizeof(struct ipc) <= SN_REQUEST_SIZE, "it is a request");

static void give_up(struct ring *ring)
{
    if (ring->memory)
        ring->stager->gpu->id.driver->unmap(ring->stager->gpu, ring->memory, RING_SIZE);
    ring->memory = NULL;
    ring->state = GIVEN_UP;
}

static void warn(const struct sn_endpoint *ep, const struct ring *ring)
{
    if (ring->retry.failures == 0)
        sn_log(ep->worker->host.log, SENNIT_LOG_WARNING,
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
    struct ipc *ipc = (struct ipc *)request;
    (void)status;
    give_up(&ipc->out);
    give_up(&ipc->in);
    sn_list_remove(&ipc->member);
    sn_request_free(request);
}

/* The list has only peers on this host that exchange GPU memory. */
static struct ipc *find(const struct sn_endpoint *ep)
{
    SN_LIST_EACH (node, &ep->worker->gpu.ipcs) {
        struct ipc *ipc = SN_CONTAINER(node, struct ipc, member);
        if (ipc->request.endpoint == ep)
            return ipc;
    }
    return NULL;
}

/* NULL if the link cannot share, IPC is turned off, or memory has run out: staging goes on. */
static struct ipc *find_or_create(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.abort = discard};
    const struct sn_link *link = ep->link;
    if (!link || !link->ops->share || !ep->worker->host.settings->number[SN_SETTING_GPU_RELAY])
        return NULL;
    struct ipc *ipc = find(ep);
    if (!ipc && (ipc = sn_request_create_member(ep, &ops)))
        sn_list_append(&ep->worker->gpu.ipcs, &ipc->member);
    return ipc;
}

static void send_step(struct sn_endpoint *ep, enum step step)
{
    sn_control_send(ep, SN_FRAME_IPC_STEP, step, (struct sn_control){0});
}

static char *next_slot(const struct ring *ring)
{
    return ring->memory + ring->used % SLOTS * SN_IPC_SLOT;
}

/* ---- Sending ---- */

static void share_ring(struct sn_endpoint *ep, struct ring *ring, struct sn_stager *stager)
{
    struct sn_link *link = ep->link;
    int fd = -1;
    ring->stager = stager;
    ring->state = SHARED;
    int32_t status = stager->gpu->id.driver->share(stager->gpu, RING_SIZE, &ring->memory, &fd);
    if (status < 0) {
        warn(ep, ring);
        fall_back(ring, sn_is_shortage(status), WANTED);
    } else if (!link->ops->share(link, SN_IPC_COOKIE, fd)) {
        fall_back(ring, true, WANTED);
    }
    sn_fd_close(&fd);
}

/* Between two GPUs, a driver need not copy blocks at a stride that it has not chosen itself. */
bool sn_ipc_takes(struct sn_endpoint *ep, const struct sn_buffer *buffer)
{
    bool suits = sn_buffer_stager(buffer) && !sn_buffer_is_packed(buffer);
    struct ipc *ipc = suits && buffer->size >= LEAST_PAYLOAD ? find(ep) : NULL;
    if (ipc && ipc->out.state == WANTED && sn_retry_is_due(&ipc->out.retry))
        share_ring(ep, &ipc->out, buffer->scatter->stager);
    return ipc && ipc->out.state == READY && ipc->out.stager == buffer->scatter->stager;
}

bool sn_ipc_send(struct sn_endpoint *ep, uint64_t header, const void *head,
                 const struct sn_buffer *buffer, uint64_t offset)
{
    struct ring *ring = &find(ep)->out;
    struct sn_gpu *gpu = ring->stager->gpu;
    if (!ep->clear || ring->used - ring->freed == SLOTS)
        return false;
    int32_t status = sn_stager_gather(buffer, offset, next_slot(ring), sn_bulk_body_size(header));
    sn_stager_note(buffer->scatter,
                   status < 0 ? status : gpu->id.driver->drain(gpu, SN_GPU_OUTBOUND));
    const struct iovec pieces[] = {{&header, sizeof header}, {(void *)head, sn_header_id(header)}};
    if (!sn_endpoint_send(ep,
                          sn_header(SN_FRAME_IPC_BULK, 0, 0, sizeof header + sn_header_id(header)),
                          pieces, SN_COUNT(pieces), 0))
        return false;
    ring->used++;
    return true;
}

int32_t sn_ipc_take_step(struct sn_endpoint *ep, uint32_t step)
{
    struct ipc *ipc = step == STEP_WANTED ? find_or_create(ep) : find(ep);
    struct ring *ring = ipc ? &ipc->out : &(struct ring){0};
    if (step == STEP_WANTED && ring->state == UNWANTED) {
        ring->state = WANTED;
    } else if (step == STEP_READY && ring->state == SHARED) {
        ring->state = READY;
    } else if (step == STEP_DECLINED && ring->state == SHARED) {
        fall_back(ring, ep->link->shares_with_care, UNWANTED);
    } else if (step == STEP_FREED && ring->freed < ring->used) {
        ring->freed++;
        sn_endpoint_schedule(ep);
    } else {
        return sn_violation("a step of GPU IPC out of turn");
    }
    return SENNIT_OK;
}

/* ---- Receiving ---- */

void sn_ipc_note_staged(struct sn_endpoint *ep, struct sn_stager *stager, uint64_t size)
{
    struct ipc *ipc = find_or_create(ep);
    if (!ipc || ipc->in.state != UNWANTED || (ipc->staged += size) < WORTH_A_RING ||
        !sn_retry_is_due(&ipc->in.retry))
        return;
    ipc->in.state = WANTED;
    ipc->in.stager = stager;
    send_step(ep, STEP_WANTED);
}

void sn_ipc_take_ring(struct sn_endpoint *ep, int fd)
{
    struct ipc *ipc = find(ep);
    if (!ipc || ipc->in.state != WANTED)
        return;
    struct ring *ring = &ipc->in;
    struct sn_gpu *gpu = ring->stager->gpu;
    ring->state = READY;
    int32_t status = SENNIT_ERR_NO_RESOURCE;
    if (fd >= 0 && (status = gpu->id.driver->map(gpu, fd, RING_SIZE, &ring->memory)) < 0)
        warn(ep, ring);
    /* A 1.0 sender ends the endpoint if it is asked a second time. */
    if (status < 0)
        fall_back(ring, sn_is_shortage(status) && ep->link->shares_with_care, UNWANTED);
    send_step(ep, ring->state == READY ? STEP_READY : STEP_DECLINED);
}

/*
 * Raises the link's events as a transport would. Any of them may end the endpoint, and this state
 * with it.
 */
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

int32_t sn_ipc_take_frame(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    struct ipc *ipc = find(ep);
    uint32_t length = sn_header_length(header);
    struct sn_bulk bulk = {.header = length >= SN_HEADER_SIZE ? sn_load64(bytes) : 0,
                           .head = bytes + SN_HEADER_SIZE};
    if (!ipc || ipc->in.state != READY || !sn_header_is_bulk(bulk.header) ||
        !sn_bulk_head_fits(bulk.header) || sn_header_id(bulk.header) != length - SN_HEADER_SIZE ||
        sn_bulk_body_size(bulk.header) > SN_IPC_SLOT)
        return sn_violation("a malformed or unwanted frame of GPU IPC");
    const char *body = next_slot(&ipc->in);
    ipc->in.used++;
    ep->worker->gpu.by_ipc = ipc->in.stager;
    int32_t status = deliver(ep->link, &bulk, ipc->in.stager, body);
    ep->worker->gpu.by_ipc = NULL;
    send_step(ep, STEP_FREED);
    return status;
}
