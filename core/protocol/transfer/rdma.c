/*
 * Moves a request's bytes by the device. Bytes in a region go where they lie, long runs are
 * registered for as long as they take, and the link copies the rest.
 */
#include "protocol/transfer/transfer.h"

enum {
    /* A GPU's memory takes calls into two drivers. */
    WORTH_EXPORTING = SN_MIB,
    /* A memory window is opened and closed by a request each, and both are waited for. */
    WORTH_A_WINDOW = 64 * SN_KIB,
    /* Some devices have no longer window. */
    LONGEST_WINDOW = 1024 * SN_MIB,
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
    if (registration || !sn_worth_registering(md, SN_OWN_DEVICE, run.iov_len))
        return registration;
    if (sn_register_briefly(md, run.iov_base, sn_min(run.iov_len, REGISTERED_AT_ONCE), writable,
                            &registration) >= 0) {
        ep->worker->registrations += !registration->on_demand;
        return registration;
    }
    sn_domain_note_fallback(md);
    rdma->only_copies = true;
    return NULL;
}

/*
 * The registration for the start of a run of local bytes, or NULL if they are to be copied. With
 * the runs that could share its access, it has `size` bytes.
 */
static struct sn_registration *cover(struct sn_rdma_transfer *rdma, struct sn_endpoint *ep,
                                     struct iovec run, uint64_t size, bool writable)
{
    if (sn_registration_covers(rdma->registration, run.iov_base, 1))
        return rdma->registration;
    if (size < SN_WORTH_LENDING || rdma->only_copies)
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
    if (!sn_rdma_possible(request->endpoint) || sn_buffer_is_packed(buffer))
        return false;
    struct sn_memory_domain *md = request->endpoint->link->port->md;
    struct iovec span = span_of(buffer->scatter);
    rdma->registration =
        sn_regions_lend(regions_of(request->endpoint), span.iov_base, span.iov_len, writable);
    if (!rdma->registration && buffer->scatter->count == 1 && buffer->size >= WORTH_EXPORTING) {
        if (sn_register_on(md, gpu, span.iov_base, span.iov_len, writable, &rdma->registration) < 0)
            sn_domain_note_fallback(md);
        request->worker->registrations += rdma->registration != NULL;
    }
    return rdma->registration != NULL;
}

/* Keeps the pieces that can go in one request with the first, and sets its size. */
static void fit_pieces(struct sn_native *access, const struct sn_port *port)
{
    const struct sn_registration *held = access->registration;
    const struct iovec *pieces = access->pieces;
    uint64_t most = held ? port->max_native : port->max_copied, size = pieces[0].iov_len;
    unsigned count = 1, most_pieces = held ? port->max_pieces : SN_NATIVE_PIECES;
    if (held && !sn_registration_covers(held, access->local, size))
        most = sn_min(most, (uint64_t)(held->data + held->size - access->local));
    /* A long piece is not copied along, since it may have a region of its own. */
    while (count < sn_min(access->piece_count, most_pieces) && size < most &&
           (held ? sn_registration_covers(held, pieces[count].iov_base, pieces[count].iov_len)
                 : pieces[count].iov_len < SN_WORTH_LENDING))
        size += pieces[count++].iov_len;
    access->piece_count = count;
    access->size = (uint32_t)sn_min(size, most);
}

static void describe(struct sn_native *access, struct sn_rdma_transfer *rdma,
                     struct sn_request *request, struct sn_rdma_part part)
{
    *access = (struct sn_native){.code = part.code,
                                 .address = part.remote.base,
                                 .key = part.remote.key,
                                 .origin = part.remote.origin};
    access->piece_count = sn_buffer_locate(&request->buffer, part.offset, &part.size,
                                           access->pieces, SN_NATIVE_PIECES);
    access->local = access->pieces[0].iov_base;
    access->registration =
        cover(rdma, request->endpoint, access->pieces[0], part.size, part.code == SN_NATIVE_READ);
    fit_pieces(access, request->endpoint->link->port);
}

uint64_t sn_rdma_move(struct sn_rdma_transfer *rdma, struct sn_request *request,
                      struct sn_rdma_part part, struct sn_transfer transfer)
{
    struct sn_native access;
    describe(&access, rdma, request, part);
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

static bool lies_in_region(const struct sn_request *send)
{
    struct sn_registration *held =
        sn_regions_lend(regions_of(send->endpoint), send->buffer.data, send->buffer.size, false);
    bool found = held != NULL;
    sn_registration_unreference(held);
    return found;
}

/* The device sends a host region's bytes where they lie, and so needs no registration for them. */
static struct sn_registration *register_for_one_message(struct sn_request *send,
                                                        struct sn_memory_domain *md)
{
    const struct sn_buffer *buffer = &send->buffer;
    struct sn_gpu *gpu = sn_buffer_gpu(buffer);
    struct sn_registration *payload;
    bool pays =
        gpu ? buffer->size >= WORTH_EXPORTING
            : !lies_in_region(send) && sn_worth_registering(md, SN_PEERS_DEVICE, buffer->size);
    if (!pays || md->open_rendezvous >= MOST_OPEN_RENDEZVOUS)
        return NULL;
    if (sn_register_remote(md, gpu, buffer->data, buffer->size, SENNIT_RIGHT_READ, send->item.id,
                           &payload) < 0) {
        sn_domain_note_fallback(md);
        return NULL;
    }
    send->worker->registrations++;
    return payload;
}

/*
 * A sender that gives a payload up must be able to stop the reads, or they would deliver what the
 * program writes next. A loan's key ends with its endpoint, and a window with its send. A region's
 * own key outlasts both, so it serves only a link whose queue pair can be stopped.
 */
static struct sn_registration *open_in_region(const struct sn_request *send, bool is_loan)
{
    const struct sn_port *port = send->endpoint->link->port;
    struct sn_regions *regions = regions_of(send->endpoint);
    char *data = send->buffer.data;
    uint64_t size = send->buffer.size;
    struct sn_registration *window = NULL;
    struct sn_registration *whole = sn_regions_lend_readable(
        regions, data, size, is_loan ? SN_IN_LOANS : SN_IN_READABLE_REGION);
    if (whole && (is_loan || !port->transport->pooled))
        return whole;
    bool possible = port->md->has_windows && size <= LONGEST_WINDOW &&
                    port->md->open_rendezvous < MOST_OPEN_RENDEZVOUS;
    if (!whole && possible && size >= WORTH_A_WINDOW)
        whole = sn_regions_lend_readable(regions, data, size, SN_IN_HOST_REGION);
    if (whole && possible && !whole->gpu && (whole->access & SN_FOR_WINDOWS) &&
        sn_register_window(whole, data, size, &window) < 0)
        sn_domain_note_fallback(port->md);
    sn_registration_unreference(whole);
    return window;
}

struct sn_registration *sn_rdma_register_payload(struct sn_request *send, bool is_loan,
                                                 uint64_t *address)
{
    const struct sn_endpoint *ep = send->endpoint;
    const struct sn_buffer *buffer = &send->buffer;
    struct sn_registration *payload = NULL;
    *address = 0;
    if (!sn_rdma_possible(ep) || !buffer->data || buffer->size < SN_WORTH_LENDING)
        return NULL;
    if (ep->peer.features & SN_FEATURE_RDMA)
        payload = open_in_region(send, is_loan);
    if (payload)
        *address = payload->base + (uint64_t)(buffer->data - payload->data);
    else
        payload = register_for_one_message(send, ep->link->port->md);
    if (payload)
        payload->md->open_rendezvous++;
    return payload;
}
