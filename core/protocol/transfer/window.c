/*
 * A window is a shared segment of one side's that the other has mapped: a block of loans, or an
 * allocated region that messages are sent from. A message then names its payload by the window's
 * number and an offset.
 *
 * The owner shows a window by sharing its descriptor, and uses it only once the peer has answered
 * that it is mapped. So a shortage of descriptors on either side costs a copy, and never a message.
 */
#include "protocol/transfer/transfer.h"

#include "base/cpu.h"
#include "base/fork.h"
#include "protocol/flow/flow.h"

#include <stdlib.h>
#include <sys/stat.h>

#define REGION_IDLE_TIME (2 * SN_SECOND)

enum {
    WINDOWS = 256,
    REGION_WINDOWS = 32,
    OFFSET_BITS = 48,
    /* A cookie is this, the loans' scale or 0, and the number. No mapping's id is so small. */
    COOKIE_MARK = 1 << 16,
    COOKIE_SCALE_SHIFT = 8
};

struct region_window {
    struct sn_window window;
    /* The region's id, or 0 for a free place. */
    uint64_t region;
    bool used;
};

/* A window of the peer's. Its loans may outlast the endpoint and the worker. */
struct mapped {
    struct sn_lease lease;
    struct sn_segment segment;
    _Atomic uint64_t references;
    uint64_t forks_before;
    /* 0 for a region. */
    unsigned scale;
};

struct sn_windows {
    struct sn_window *shown[WINDOWS];
    struct mapped *mapped[WINDOWS];
    struct region_window regions[REGION_WINDOWS];
    struct sn_endpoint *endpoint;
    struct sn_timer sweep;
};

static void unreference(struct mapped *mapped)
{
    if (!mapped || --mapped->references > 0)
        return;
    sn_segment_unmap(&mapped->segment);
    free(mapped);
}

static void end_with_endpoint(struct sn_request *request, int32_t status)
{
    struct sn_endpoint *ep = request->endpoint;
    (void)status;
    sn_reactor_stop_timer(&ep->worker->host.reactor, &ep->windows->sweep);
    for (size_t number = 0; number < WINDOWS; number++)
        unreference(ep->windows->mapped[number]);
    free(ep->windows);
    ep->windows = NULL;
    sn_request_free(request);
}

static struct sn_windows *windows_of(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.abort = end_with_endpoint};
    if (ep->windows || !ep->link || !ep->link->has_windows)
        return ep->windows;
    struct sn_windows *windows = calloc(1, sizeof *windows);
    if (!windows || !sn_request_create_member(ep, &ops)) {
        free(windows);
        return NULL;
    }
    windows->endpoint = ep;
    return ep->windows = windows;
}

static void tell(struct sn_endpoint *ep, enum sn_window_news news, uint64_t number)
{
    sn_control_send(ep, SN_FRAME_WINDOW, news, (struct sn_control){{number}});
}

/* ---- Showing ---- */

void sn_window_show(struct sn_endpoint *ep, struct sn_window *window, int fd, unsigned scale)
{
    struct sn_windows *windows = windows_of(ep);
    uint64_t number = 0;
    /* A number must not be used again before the peer is sure to have heard of its withdrawal. */
    if (!windows || !sn_list_empty(&ep->lanes[SN_LANE_CONTROL]))
        return;
    while (number < WINDOWS && windows->shown[number])
        number++;
    if (number == WINDOWS ||
        !ep->link->ops->share(ep->link, COOKIE_MARK | scale << COOKIE_SCALE_SHIFT | number, fd))
        return;
    *window = (struct sn_window){SN_WINDOW_IS_SHOWN, (uint8_t)number};
    windows->shown[number] = window;
}

void sn_window_withdraw(struct sn_endpoint *ep, struct sn_window *window)
{
    if (window->state != SN_WINDOW_IS_PRIVATE && ep->windows) {
        ep->windows->shown[window->number] = NULL;
        tell(ep, SN_WINDOW_WITHDRAWN, window->number);
    }
    window->state = SN_WINDOW_IS_PRIVATE;
}

uint64_t sn_window_place(const struct sn_window *window, uint64_t offset)
{
    return SN_RKEY_WINDOW | (uint64_t)window->number << OFFSET_BITS | offset;
}

/* Any send that has not ended may name a region's window, so none goes while there is one. */
static void sweep(struct sn_timer *timer)
{
    struct sn_windows *windows = SN_CONTAINER(timer, struct sn_windows, sweep);
    struct sn_endpoint *ep = windows->endpoint;
    bool any_left = false;
    for (struct region_window *at = windows->regions; at < windows->regions + REGION_WINDOWS;
         at++) {
        if (!at->used && ep->outgoing == 0 && at->window.state != SN_WINDOW_IS_SHOWN) {
            sn_window_withdraw(ep, &at->window);
            at->region = 0;
        }
        at->used = false;
        any_left |= at->region != 0;
    }
    if (any_left)
        sn_reactor_start_timer(&ep->worker->host.reactor, timer, sn_now() + REGION_IDLE_TIME);
}

static struct region_window *find_region(struct sn_windows *windows, uint64_t region)
{
    for (struct region_window *at = windows->regions; at < windows->regions + REGION_WINDOWS;
         at++) {
        if (at->region == region)
            return at;
    }
    return NULL;
}

static struct region_window *show_region(struct sn_windows *windows, const struct sn_region *region)
{
    struct sn_endpoint *ep = windows->endpoint;
    struct region_window *at = find_region(windows, region->item.id);
    if (at || !(at = find_region(windows, 0)))
        return at;
    at->region = region->item.id;
    sn_region_note_shared(region, true);
    sn_window_show(ep, &at->window, region->fd, 0);
    windows->sweep.expire = sweep;
    if (!sn_timer_running(&windows->sweep))
        sn_reactor_start_timer(&ep->worker->host.reactor, &windows->sweep,
                               sn_now() + REGION_IDLE_TIME);
    return at;
}

uint64_t sn_window_place_or_address(struct sn_endpoint *ep, const char *data, uint64_t size)
{
    struct sn_regions *regions = &ep->worker->context->regions;
    const struct sn_region *region = sn_regions_pin_allocated(regions, data, size);
    uint64_t where = (uintptr_t)data;
    if (!region)
        return where;
    struct region_window *at = windows_of(ep) ? show_region(ep->windows, region) : NULL;
    /* One that could not be shown counts as unused, so that it is tried again in time. */
    if (at && at->window.state == SN_WINDOW_IS_MAPPED) {
        at->used = true;
        where = sn_window_place(&at->window, (uint64_t)(data - region->data));
    }
    sn_regions_unpin(regions);
    return where;
}

/* ---- Mapping ---- */

bool sn_is_window_cookie(uint64_t cookie)
{
    return cookie / COOKIE_MARK == 1;
}

static char *last_line(const struct mapped *mapped)
{
    return mapped->segment.base + mapped->segment.size - SN_CACHE_LINE;
}

static void return_loan(struct sn_lease *lease, const char *data, bool worker_lives)
{
    struct mapped *mapped = SN_CONTAINER(lease, struct mapped, lease);
    struct sn_loan_ledger *ledger = (struct sn_loan_ledger *)last_line(mapped);
    (void)worker_lives;
    if (mapped->forks_before != sn_fork_count())
        ledger->retired = true;
    ledger->returned |= UINT64_C(1) << ((uint64_t)(data - mapped->segment.base) >> mapped->scale);
    unreference(mapped);
}

/* A forked child has its parent's messages, so it gets the loans among them too. */
static struct mapped *map(int fd, unsigned scale)
{
    struct stat file;
    struct mapped *mapped = malloc(sizeof *mapped);
    if (!mapped)
        return NULL;
    *mapped = (struct mapped){
        .lease.end = return_loan, .references = 1, .forks_before = sn_fork_count(), .scale = scale};
    if (fstat(fd, &file) == 0 && file.st_size > 0 && file.st_size % SN_CACHE_LINE == 0 &&
        sn_segment_map(&mapped->segment, fd, (uint64_t)file.st_size, scale != 0) >= 0 &&
        (scale == 0 || sn_segment_bequeath(&mapped->segment) >= 0))
        return mapped;
    sn_segment_unmap(&mapped->segment);
    free(mapped);
    return NULL;
}

void sn_window_take_share(struct sn_endpoint *ep, uint64_t cookie, int fd)
{
    uint64_t number = cookie % WINDOWS;
    unsigned scale = (uint8_t)(cookie >> COOKIE_SCALE_SHIFT);
    if (!ep->link->has_windows)
        return;
    struct sn_windows *windows = windows_of(ep);
    bool mapped = windows && !windows->mapped[number] &&
                  (scale == 0 || (scale >= SN_LEAST_LOAN_SCALE && scale < OFFSET_BITS)) &&
                  (windows->mapped[number] = map(fd, scale));
    tell(ep, mapped ? SN_WINDOW_MAPPED : SN_WINDOW_REFUSED, number);
}

int32_t sn_window_take_news(struct sn_endpoint *ep, uint32_t news, uint64_t number)
{
    struct sn_windows *windows = ep->windows;
    if (!windows || number >= WINDOWS || news > SN_WINDOW_WITHDRAWN)
        return sn_violation("news of a window that there is not");
    if (news == SN_WINDOW_WITHDRAWN) {
        unreference(windows->mapped[number]);
        windows->mapped[number] = NULL;
        return SENNIT_OK;
    }
    struct sn_window *window = windows->shown[number];
    if (!window || window->state != SN_WINDOW_IS_SHOWN)
        return sn_violation("an answer for a window that was not shown");
    window->state = news == SN_WINDOW_MAPPED ? SN_WINDOW_IS_MAPPED : SN_WINDOW_IS_PRIVATE;
    if (news == SN_WINDOW_REFUSED)
        windows->shown[number] = NULL;
    sn_endpoint_schedule(ep);
    return SENNIT_OK;
}

static uint64_t offset_of(uint64_t place)
{
    return place % (UINT64_C(1) << OFFSET_BITS);
}

/* The window that has these bytes before its last line, or NULL. */
static struct mapped *find_mapped(const struct sn_endpoint *ep, uint64_t place, uint64_t size)
{
    struct mapped *mapped =
        ep->windows ? ep->windows->mapped[(place >> OFFSET_BITS) % WINDOWS] : NULL;
    return mapped && sn_fits(offset_of(place), size, mapped->segment.size - SN_CACHE_LINE) ? mapped
                                                                                           : NULL;
}

bool sn_window_copy(struct sn_endpoint *ep, uint64_t place, const struct sn_buffer *buffer,
                    uint64_t offset, uint64_t size)
{
    const struct mapped *mapped = find_mapped(ep, place, offset + size);
    if (!mapped || mapped->scale != 0)
        return false;
    sn_buffer_write(buffer, offset, mapped->segment.base + offset_of(place) + offset, size);
    sn_load_fence();
    return *(_Atomic uint32_t *)last_line(mapped) != SN_REGION_EMPTIED &&
           ep->link->ops->peer_holds_buffers(ep->link);
}

struct sn_lease *sn_window_take_loan(struct sn_endpoint *ep, uint64_t place, uint64_t size,
                                     const char **data)
{
    struct mapped *mapped = find_mapped(ep, place, size);
    if (!mapped || mapped->scale == 0)
        return NULL;
    uint64_t block = UINT64_C(1) << mapped->scale, offset = offset_of(place);
    if (offset % block != 0 || size > block || offset / block >= SN_LOANS_PER_WINDOW)
        return NULL;
    mapped->references++;
    *data = mapped->segment.base + offset;
    return &mapped->lease;
}
