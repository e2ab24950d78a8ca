/*
 * The pool that an endpoint lends buffers from. It is made of slabs, each of equal blocks whose
 * size is a power of two. A slab that the peer can map is a window: sending one of its blocks gives
 * the peer that very memory, which it returns by a bit in the slab's ledger.
 *
 * The setting loan_limit bounds the blocks that this side holds, and also the windows. While a peer
 * keeps all of those, loans come from private slabs, and are sent like any other buffer.
 */
#include "protocol/transfer/transfer.h"

#include "base/fd.h"

#include <stdlib.h>
#include <sys/mman.h>

#define IDLE_TIME SN_SECOND

enum {
    USUAL_SLAB = 4 * SN_MIB
};

struct slab {
    struct sn_lease lease;
    struct sn_segment segment;
    struct sn_window window;
    /* A bit for each block: all of them, those that this side holds, and those given away. */
    uint64_t blocks, held, given;
    unsigned scale;
    /* Until it has been shown; otherwise -1. */
    int fd;
    bool shared, used;
    /* It could not be shown, and is no longer lent from, so that another is tried. */
    bool second_best;
    /* Has a device register it once for all sends. */
    struct sn_region *region;
    /* NULL once the pool has let go of it. */
    struct sn_loans *pool;
    struct sn_list member;
    /* The pool's, and one for each block that is held. The last may go after the worker has. */
    _Atomic uint64_t references;
};

struct sn_loans {
    struct sn_request request;
    /* Oldest first, and lent from in that order, so that the later ones fall idle. */
    struct sn_list slabs;
    uint64_t held_bytes, shared_bytes;
    struct sn_timer sweep;
    /* Until the next sweep. It doubles while nothing is lent, so that a kept loan costs no CPU. */
    uint64_t pause;
};
static_assert(sizeof(struct sn_loans) <= SN_REQUEST_SIZE, "a pool is a request");

static struct slab *slab_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct slab, member);
}

static uint64_t bytes_of(const struct slab *slab)
{
    return slab->segment.size - SN_CACHE_LINE;
}

static struct sn_loan_ledger *ledger_of(const struct slab *slab)
{
    return (struct sn_loan_ledger *)(slab->segment.base + bytes_of(slab));
}

static uint64_t bit_of(const struct slab *slab, const char *data)
{
    return UINT64_C(1) << ((uint64_t)(data - slab->segment.base) >> slab->scale);
}

static uint64_t free_blocks(struct slab *slab)
{
    struct sn_loan_ledger *ledger = ledger_of(slab);
    if (slab->given != 0 && ledger->returned != 0)
        slab->given &= ~atomic_exchange(&ledger->returned, 0);
    return slab->blocks & ~(slab->held | slab->given);
}

/* ---- Letting go ---- */

static void unreference(struct slab *slab)
{
    if (--slab->references > 0)
        return;
    sn_segment_unmap(&slab->segment);
    free(slab);
}

static void start_sweep(struct sn_loans *pool, uint64_t pause)
{
    struct sn_reactor *reactor = &pool->request.worker->host.reactor;
    pool->pause = pause;
    sn_reactor_start_timer(reactor, &pool->sweep, sn_now() + pause);
}

static void note_use(struct slab *slab)
{
    slab->used = true;
    if (slab->pool->pause != IDLE_TIME)
        start_sweep(slab->pool, IDLE_TIME);
}

static void end_loan(struct sn_lease *lease, const char *data, bool worker_lives)
{
    struct slab *slab = SN_CONTAINER(lease, struct slab, lease);
    if (worker_lives && slab->pool) {
        slab->held &= ~bit_of(slab, data);
        slab->pool->held_bytes -= UINT64_C(1) << slab->scale;
        note_use(slab);
    }
    unreference(slab);
}

static void drop(struct slab *slab)
{
    struct sn_endpoint *ep = slab->pool->request.endpoint;
    sn_window_withdraw(ep, &slab->window);
    sn_fd_close(&slab->fd);
    if (slab->region)
        sn_region_destroy(&ep->worker->context->regions, slab->region);
    slab->pool->shared_bytes -= slab->shared ? bytes_of(slab) : 0;
    slab->pool = NULL;
    sn_list_remove(&slab->member);
    unreference(slab);
}

static bool may_drop(struct slab *slab)
{
    return free_blocks(slab) == slab->blocks && slab->window.state != SN_WINDOW_IS_SHOWN;
}

static void sweep(struct sn_timer *timer)
{
    struct sn_loans *pool = SN_CONTAINER(timer, struct sn_loans, sweep);
    const struct sn_link *link = pool->request.endpoint->link;
    bool used = false;
    SN_LIST_EACH (node, &pool->slabs) {
        struct slab *slab = slab_at(node);
        bool idle = !slab->used;
        used |= slab->used;
        slab->used = false;
        slab->second_best = link && link->has_windows && slab->window.state == SN_WINDOW_IS_PRIVATE;
        if (idle && may_drop(slab))
            drop(slab);
    }
    if (sn_list_empty(&pool->slabs))
        pool->pause = 0;
    else
        start_sweep(pool, used ? IDLE_TIME : 2 * pool->pause);
}

static void end_with_endpoint(struct sn_request *request, int32_t status)
{
    struct sn_loans *pool = (struct sn_loans *)request;
    (void)status;
    sn_reactor_stop_timer(&request->worker->host.reactor, &pool->sweep);
    SN_LIST_EACH (node, &pool->slabs)
        drop(slab_at(node));
    request->endpoint->loans = NULL;
    sn_request_free(request);
}

/* ---- Making slabs ---- */

static bool map_shared(struct slab *slab, uint64_t size)
{
    if (sn_segment_create(&slab->segment, "sennit-loans", size, &slab->fd) < 0)
        return false;
    /* Should this fail, a forked child only lacks the memory, as it does a region's. */
    sn_segment_bequeath(&slab->segment);
    return slab->shared = true;
}

static bool map_private(struct slab *slab, uint64_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base != MAP_FAILED)
        slab->segment = (struct sn_segment){base, size};
    return base != MAP_FAILED;
}

static void show(struct slab *slab)
{
    struct sn_endpoint *ep = slab->pool->request.endpoint;
    if (!ep->link || slab->fd < 0)
        return;
    sn_window_show(ep, &slab->window, slab->fd, slab->scale);
    sn_fd_close(&slab->fd);
}

/* Slabs of other sizes that stand empty make way. */
static bool has_room_to_share(struct sn_loans *pool, uint64_t bytes, uint64_t limit)
{
    SN_LIST_EACH (node, &pool->slabs) {
        if (pool->shared_bytes + bytes > limit && may_drop(slab_at(node)))
            drop(slab_at(node));
    }
    return pool->shared_bytes + bytes <= limit;
}

static struct slab *add_slab(struct sn_loans *pool, unsigned scale, uint64_t limit)
{
    struct sn_endpoint *ep = pool->request.endpoint;
    struct sn_regions *regions = &ep->worker->context->regions;
    uint64_t count = sn_max(1, sn_min(sn_min(USUAL_SLAB, limit / 4) >> scale, SN_LOANS_PER_WINDOW));
    uint64_t bytes = count << scale;
    bool share = (!ep->link || ep->link->has_windows) && has_room_to_share(pool, bytes, limit);
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return NULL;
    *slab = (struct slab){.lease.end = end_loan,
                          .blocks = UINT64_MAX >> (SN_LOANS_PER_WINDOW - count),
                          .scale = scale,
                          .fd = -1,
                          .pool = pool,
                          .references = 1};
    if (!(share && map_shared(slab, bytes + SN_CACHE_LINE)) &&
        !map_private(slab, bytes + SN_CACHE_LINE)) {
        free(slab);
        return NULL;
    }
    pool->shared_bytes += slab->shared ? bytes : 0;
    sn_list_append(&pool->slabs, &slab->member);
    /* Without the region, its sends are only registered one by one. */
    if (regions->md)
        sn_region_create(regions, (struct sn_gpu_id){0}, slab->segment.base, bytes,
                         SENNIT_RIGHT_READ | SENNIT_RIGHT_WRITE, false, &slab->region);
    if (slab->region)
        slab->region->holds_loans = true;
    show(slab);
    return slab;
}

/* ---- Lending ---- */

static struct sn_loans *pool_of(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.abort = end_with_endpoint};
    if (!ep->loans && (ep->loans = sn_request_create_member(ep, &ops))) {
        sn_list_init(&ep->loans->slabs);
        ep->loans->sweep.expire = sweep;
    }
    return ep->loans;
}

static struct slab *find_slab(struct sn_loans *pool, unsigned scale)
{
    SN_LIST_EACH (node, &pool->slabs) {
        struct slab *slab = slab_at(node);
        if (slab->scale == scale && !slab->second_best && free_blocks(slab) != 0 &&
            !ledger_of(slab)->retired)
            return slab;
    }
    return NULL;
}

static int32_t check_limit(const struct sn_loans *pool, uint64_t size, uint64_t limit)
{
    if (size > limit)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE,
                       "A loan of %" PRIu64 " bytes is past the setting loan_limit, %" PRIu64 ".",
                       size, limit);
    if (pool->held_bytes + size > limit)
        return SN_FAIL(SENNIT_ERR_NO_RESOURCE,
                       "The endpoint's loans that are unsent, or being sent, take %" PRIu64
                       " bytes: finish or release some, or raise the setting loan_limit.",
                       pool->held_bytes);
    return SENNIT_OK;
}

int32_t sn_loans_take(struct sn_endpoint *ep, uint64_t size, struct sn_lease **lease, char **data)
{
    uint64_t limit = sn_worker_setting(ep->worker, SN_SETTING_LOAN_LIMIT);
    struct sn_loans *pool = pool_of(ep);
    int32_t status = pool ? check_limit(pool, size, limit) : sn_fail_memory();
    if (status < 0 || !pool)
        return status;
    unsigned scale = 64 - (unsigned)__builtin_clzll(sn_max(size, 1 << SN_LEAST_LOAN_SCALE) - 1);
    struct slab *slab = find_slab(pool, scale);
    if (!slab && !(slab = add_slab(pool, scale, limit)))
        return sn_fail_memory();
    uint64_t block = (uint64_t)__builtin_ctzll(slab->blocks & ~(slab->held | slab->given));
    slab->held |= UINT64_C(1) << block;
    note_use(slab);
    slab->references++;
    pool->held_bytes += UINT64_C(1) << scale;
    *lease = &slab->lease;
    *data = slab->segment.base + (block << scale);
    return SENNIT_OK;
}

enum sn_window_state sn_loan_window_state(struct sn_lease *lease)
{
    struct slab *slab = SN_CONTAINER(lease, struct slab, lease);
    show(slab);
    return slab->window.state;
}

uint64_t sn_loan_place(const struct sn_lease *lease, const char *data)
{
    const struct slab *slab = SN_CONTAINER(lease, struct slab, lease);
    return sn_window_place(&slab->window, (uint64_t)(data - slab->segment.base));
}

void sn_loan_note_given(struct sn_lease *lease, const char *data)
{
    struct slab *slab = SN_CONTAINER(lease, struct slab, lease);
    slab->given |= bit_of(slab, data);
}
