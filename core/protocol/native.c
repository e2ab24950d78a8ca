#include "protocol/native.h"

#include "memory/stager.h"

enum {
    /* What one operation pins at a time, so that no step takes long. */
    REGISTERED_AT_ONCE = 64 * SN_MIB,
    /* Offers that nobody receives must not use up the device's keys. */
    MOST_OFFERS = 4096
};

static struct sn_regions *regions_of(const struct sn_endpoint *endpoint)
{
    return sn_protocol_of(endpoint->engine)->regions;
}

bool sn_native_post(struct sn_request *request, struct sn_native *access)
{
    struct sn_endpoint *endpoint = request->endpoint;
    access->cookie = request->item.id;
    if (!endpoint->link->ops->post(endpoint->link, access)) {
        endpoint->stats[SN_STAT_STALLS_ROOM]++;
        return false;
    }
    request->started = true;
    return true;
}

static struct sn_registration *register_run(struct sn_mover *mover, struct sn_endpoint *endpoint,
                                            struct iovec run, bool writable)
{
    struct sn_memory_domain *md = endpoint->link->port->md;
    struct sn_registration *registration =
        sn_regions_lend(regions_of(endpoint), run.iov_base, run.iov_len, writable);
    if (registration || run.iov_len < SN_WORTH_REGISTERING)
        return registration;
    if (sn_register(md, run.iov_base, sn_min(run.iov_len, REGISTERED_AT_ONCE), writable,
                    &registration) >= 0)
        return registration;
    sn_domain_note_fallback(md);
    mover->only_copies = true;
    return NULL;
}

/* The registration for the start of a run of local bytes, or NULL if they are to be copied. */
static struct sn_registration *cover(struct sn_mover *mover, struct sn_endpoint *endpoint,
                                     struct iovec run, bool writable)
{
    if (sn_registration_covers(mover->registration, run.iov_base, 1))
        return mover->registration;
    if (run.iov_len < SN_WORTH_LENDING || mover->only_copies)
        return NULL;
    sn_mover_end(mover);
    return mover->registration = register_run(mover, endpoint, run, writable);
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

bool sn_mover_reaches(struct sn_mover *mover, const struct sn_request *request, bool writable)
{
    const struct sn_buffer *buffer = &request->buffer;
    const struct sn_stager *stager = sn_buffer_stager(buffer);
    if (!stager || buffer->size == 0)
        return true;
    if (!sn_native_possible(request->endpoint))
        return false;
    struct sn_memory_domain *md = request->endpoint->link->port->md;
    struct iovec span = span_of(buffer->scatter);
    mover->registration =
        sn_regions_lend(regions_of(request->endpoint), span.iov_base, span.iov_len, writable);
    if (!mover->registration && buffer->scatter->count == 1 && buffer->size >= SN_WORTH_EXPORTING &&
        sn_register_on(md, stager->gpu, span.iov_base, span.iov_len, writable,
                       &mover->registration) < 0)
        sn_domain_note_fallback(md);
    return mover->registration != NULL;
}

struct sn_native sn_mover_describe(struct sn_mover *mover, struct sn_request *request,
                                   enum sn_native_code code, uint64_t offset, uint64_t size,
                                   struct sn_remote remote)
{
    const struct sn_port *port = request->endpoint->link->port;
    struct iovec run;
    sn_buffer_locate(&request->buffer, offset, &size, &run, 1);
    struct sn_registration *held = cover(mover, request->endpoint, run, code == SN_NATIVE_READ);
    uint64_t most =
        held ? sn_min(port->max_native, (uint64_t)(held->data + held->size - (char *)run.iov_base))
             : port->max_copied;
    return (struct sn_native){.code = code,
                              .size = (uint32_t)sn_min(size, most),
                              .local = run.iov_base,
                              .registration = held,
                              .address = remote.base,
                              .key = remote.key,
                              .origin = remote.origin};
}

uint64_t sn_mover_start(struct sn_mover *mover, struct sn_request *request,
                        struct sn_native *access)
{
    if (!sn_native_post(request, access))
        return 0;
    mover->under_way++;
    return access->size;
}

uint64_t sn_mover_post(struct sn_mover *mover, struct sn_request *request, enum sn_native_code code,
                       uint64_t offset, uint64_t size, struct sn_remote remote)
{
    struct sn_native access = sn_mover_describe(mover, request, code, offset, size, remote);
    return sn_mover_start(mover, request, &access);
}

void sn_mover_end(struct sn_mover *mover)
{
    sn_registration_unreference(mover->registration);
    mover->registration = NULL;
}

bool sn_native_send(struct sn_endpoint *endpoint, uint64_t header, const struct iovec *pieces,
                    unsigned count, const struct iovec *payload)
{
    struct sn_link *link = endpoint->link;
    struct sn_registration *held =
        endpoint->clear && link->ops->send_in_place && payload->iov_len >= SN_WORTH_LENDING
            ? sn_regions_lend(regions_of(endpoint), payload->iov_base, payload->iov_len, false)
            : NULL;
    if (!held)
        return sn_endpoint_send(endpoint, header, pieces, count, 0);
    bool taken = link->ops->send_in_place(link, header, pieces, count, held);
    sn_registration_unreference(held);
    if (!taken)
        sn_endpoint_note_full(endpoint);
    return taken;
}

/* A region's own registrations would give the peer more than this payload, and for longer. */
struct sn_registration *sn_native_offer(struct sn_request *send)
{
    struct sn_memory_domain *md = send->endpoint->link->port->md;
    const struct sn_buffer *buffer = &send->buffer;
    struct sn_registration *offer;
    struct sn_gpu *gpu = sn_buffer_stager(buffer) ? buffer->scatter->stager->gpu : NULL;
    if (!md || !buffer->data || buffer->size < (gpu ? SN_WORTH_EXPORTING : SN_WORTH_REGISTERING) ||
        md->open_rendezvous >= MOST_OFFERS)
        return NULL;
    if (sn_register_remote(md, gpu, buffer->data, buffer->size, SENNIT_RIGHT_READ, send->item.id,
                           &offer) < 0) {
        sn_domain_note_fallback(md);
        return NULL;
    }
    md->open_rendezvous++;
    return offer;
}
