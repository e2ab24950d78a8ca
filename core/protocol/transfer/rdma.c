/*
 * Moves a request's bytes by the device. Bytes in a region go where they lie, long runs are
 * registered for as long as they take, and the link copies the rest.
 */
#include "protocol/transfer/transfer.h"

enum {
    /* From this size on, registering memory for one operation costs less than copying it. */
    WORTH_REGISTERING = 32 * SN_KIB,
    /* A GPU's memory takes calls into two drivers. */
    WORTH_EXPORTING = SN_MIB,
    /* What one operation pins at a time, so that no step takes long. */
    REGISTERED_AT_ONCE = 64 * SN_MIB,
    /* Messages that nobody receives must not use up the device's keys. */
    MOST_OPEN_RENDEZVOUS = 4096
};

static struct sn_regions *regions_of(const struct sn_endpoint *ep)
{
    return &ep->worker->context->regions;
}

bool sn_rdma_post(struct sn_request *request, struct sn_native *access)
{
    struct sn_endpoint *ep = request->endpoint;
    access->cookie = request->item.id;
    if (!ep->link->ops->post(ep->link, access)) {
        ep->stats[SN_STAT_STALLS_ROOM]++;
        return false;
    }
    request->started = true;
    return true;
}

static struct sn_registration *register_run(struct sn_rdma_transfer *rdma, struct sn_endpoint *ep,
                                            struct iovec run, bool writable)
{
    struct sn_memory_domain *md = ep->link->port->md;
    struct sn_registration *registration =
        sn_regions_lend(regions_of(ep), run.iov_base, run.iov_len, writable);
    if (registration || run.iov_len < WORTH_REGISTERING)
        return registration;
    if (sn_register(md, run.iov_base, sn_min(run.iov_len, REGISTERED_AT_ONCE), writable,
                    &registration) >= 0)
        return registration;
    sn_domain_note_fallback(md);
    rdma->only_copies = true;
    return NULL;
}

/* The registration for the start of a run of local bytes, or NULL if they are to be copied. */
static struct sn_registration *cover(struct sn_rdma_transfer *rdma, struct sn_endpoint *ep,
                                     struct iovec run, bool writable)
{
    if (sn_registration_covers(rdma->registration, run.iov_base, 1))
        return rdma->registration;
    if (run.iov_len < SN_WORTH_LENDING || rdma->only_copies)
        return NULL;
    sn_rdma_end(rdma);
    return rdma->registration = register_run(rdma, ep, run, writable);
}

static struct iovec span_of(const struct sn_scatter *scatter)
{
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (size_t i = 0; i < scatter->count; i++) {
        start = sn_min(start, (uintptr_t)scatter->pieces[i].iov_base);
        end = sn_max(end, (uintptr_t)scatter->pieces[i].iov_base + scatter->pieces[i].iov_len);
    }
    return (struct iovec){(void *)start, end - start};
}

bool sn_rdma_reaches(struct sn_rdma_transfer *rdma, const struct sn_request *request, bool writable)
{
    const struct sn_buffer *buffer = &request->buffer;
    struct sn_gpu *gpu = sn_buffer_gpu(buffer);
    if (!gpu || buffer->size == 0)
        return true;
    if (!sn_rdma_possible(request->endpoint))
        return false;
    struct sn_memory_domain *md = request->endpoint->link->port->md;
    struct iovec span = span_of(buffer->scatter);
    rdma->registration =
        sn_regions_lend(regions_of(request->endpoint), span.iov_base, span.iov_len, writable);
    if (!rdma->registration && buffer->scatter->count == 1 && buffer->size >= WORTH_EXPORTING &&
        sn_register_on(md, gpu, span.iov_base, span.iov_len, writable, &rdma->registration) < 0)
        sn_domain_note_fallback(md);
    return rdma->registration != NULL;
}

static struct sn_native describe(struct sn_rdma_transfer *rdma, struct sn_request *request,
                                 struct sn_rdma_part part)
{
    const struct sn_port *port = request->endpoint->link->port;
    struct iovec run;
    sn_buffer_locate(&request->buffer, part.offset, &part.size, &run, 1);
    struct sn_registration *held = cover(rdma, request->endpoint, run, part.code == SN_NATIVE_READ);
    uint64_t most =
        held ? sn_min(port->max_native, (uint64_t)(held->data + held->size - (char *)run.iov_base))
             : port->max_copied;
    return (struct sn_native){.code = part.code,
                              .size = (uint32_t)sn_min(part.size, most),
                              .local = run.iov_base,
                              .registration = held,
                              .address = part.remote.base,
                              .key = part.remote.key,
                              .origin = part.remote.origin};
}

uint64_t sn_rdma_move(struct sn_rdma_transfer *rdma, struct sn_request *request,
                      struct sn_rdma_part part, struct sn_transfer transfer)
{
    struct sn_native access = describe(rdma, request, part);
    access.name = &transfer.name;
    /* For a message each path costs a round trip and two registrations, which nothing reuses. */
    uint64_t worth = sn_is_payload_name(transfer.name) ? transfer.size / 8 : transfer.size;
    enum sn_stripe_outcome outcome = sn_striping(request->endpoint, worth) && !rdma->one_path
                                         ? sn_stripe_post(request, &access, transfer)
                                         : SN_STRIPE_NOT_NOW;
    rdma->one_path |= outcome == SN_STRIPE_NEVER;
    if (outcome == SN_STRIPE_NOT_NOW ? !sn_rdma_post(request, &access)
                                     : outcome != SN_STRIPE_POSTED)
        return 0;
    rdma->under_way++;
    return access.size;
}

void sn_rdma_end(struct sn_rdma_transfer *rdma)
{
    sn_registration_unreference(rdma->registration);
    rdma->registration = NULL;
}

bool sn_rdma_send(struct sn_endpoint *ep, uint64_t header, const struct iovec *pieces,
                  unsigned count, const struct iovec *payload)
{
    struct sn_link *link = ep->link;
    struct sn_registration *held =
        ep->clear && link->ops->send_in_place && payload->iov_len >= SN_WORTH_LENDING
            ? sn_regions_lend(regions_of(ep), payload->iov_base, payload->iov_len, false)
            : NULL;
    if (!held)
        return sn_endpoint_send(ep, header, pieces, count, 0);
    bool taken = link->ops->send_in_place(link, header, pieces, count, held);
    sn_registration_unreference(held);
    if (!taken)
        sn_endpoint_note_full(ep);
    return taken;
}

/* A region's own registrations would give the peer more than this payload, and for longer. */
struct sn_registration *sn_rdma_register_payload(struct sn_request *send)
{
    struct sn_memory_domain *md = send->endpoint->link->port->md;
    const struct sn_buffer *buffer = &send->buffer;
    struct sn_registration *payload;
    struct sn_gpu *gpu = sn_buffer_gpu(buffer);
    if (!md || !buffer->data || buffer->size < (gpu ? WORTH_EXPORTING : WORTH_REGISTERING) ||
        md->open_rendezvous >= MOST_OPEN_RENDEZVOUS)
        return NULL;
    if (sn_register_remote(md, gpu, buffer->data, buffer->size, SENNIT_RIGHT_READ, send->item.id,
                           &payload) < 0) {
        sn_domain_note_fallback(md);
        return NULL;
    }
    md->open_rendezvous++;
    return payload;
}
