/*
 * Posts frames and one-sided accesses. A frame goes inline, from a copy in a registered buffer, or
 * from where it lies. Each request is kept until it completes, so that it can be posted again on a
 * new queue pair.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

/* ---- Room ---- */

static inline bool has_slot(const struct sn_rc_link *rc)
{
    return rc->state == SN_RC_OPEN && rc->posted - rc->retired < sn_rc_port(rc)->send_depth;
}

static bool refuse(struct sn_rc_link *rc)
{
    rc->wants_room = true;
    return false;
}

/* Past its usual size the pool grows only for links that hold little, so that none starves. */
static bool has_buffer(struct sn_rc_link *rc)
{
    enum {
        USUAL_POOL = 512,
        ALWAYS_ALLOWED = 2
    };
    struct sn_rc_port *port = sn_rc_port(rc);
    struct sn_verbs_pool *pool = &port->send_pool;
    if (pool->free || ((pool->count < USUAL_POOL || rc->buffers < ALWAYS_ALLOWED) &&
                       sn_verbs_pool_grow(pool) >= 0))
        return true;
    sn_list_enlist(&port->starved, &rc->starved);
    return false;
}

/* ---- Works ---- */

SN_HOT_INLINE struct sn_rc_work *create_work(struct sn_rc_link *rc, enum sn_rc_work_kind kind,
                                             enum ibv_wr_opcode opcode)
{
    struct sn_rc_work *work = sn_ids_take(&sn_rc_port(rc)->works);
    if (SN_UNLIKELY(!work)) {
        sn_rc_fail_later(rc, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
        return NULL;
    }
    work->kind = kind;
    work->taken = 0;
    work->buffer = NULL;
    work->registration = NULL;
    work->request = (struct ibv_send_wr){.sg_list = work->pieces, .opcode = opcode};
    sn_list_append(&rc->works, &work->member);
    return work;
}

static void add_piece(struct sn_rc_work *work, const void *data, uint64_t size, uint32_t key)
{
    work->pieces[work->request.num_sge++] = (struct ibv_sge){(uintptr_t)data, (uint32_t)size, key};
}

/* The request asks for a completion, because an idle link would otherwise keep the buffer. */
static char *attach_buffer(struct sn_rc_link *rc, struct sn_rc_work *work)
{
    work->buffer = sn_verbs_pool_take(&sn_rc_port(rc)->send_pool);
    work->request.send_flags |= IBV_SEND_SIGNALED;
    rc->buffers++;
    return work->buffer->data;
}

/* A work that carries `size` bytes, inline or in a buffer, which the caller puts at *bytes. */
SN_HOT_INLINE struct sn_rc_work *create_copy(struct sn_rc_link *rc, enum sn_rc_work_kind kind,
                                             enum ibv_wr_opcode opcode, uint64_t size, char **bytes)
{
    bool fits_inline = size <= rc->pair->max_inline;
    struct sn_rc_work *work = fits_inline || has_buffer(rc) ? create_work(rc, kind, opcode) : NULL;
    if (SN_UNLIKELY(!work))
        return NULL;
    if (fits_inline) {
        work->request.send_flags = IBV_SEND_INLINE;
        add_piece(work, *bytes = work->bytes, size, 0);
    } else {
        *bytes = attach_buffer(rc, work);
        add_piece(work, *bytes, size, work->buffer->local_key);
    }
    return work;
}

static bool fetches(const struct sn_rc_work *work)
{
    return work->kind == SN_RC_ACCESS && work->request.opcode != IBV_WR_RDMA_WRITE;
}

static bool is_atomic(const struct sn_rc_work *work)
{
    return fetches(work) && work->request.opcode != IBV_WR_RDMA_READ;
}

static void free_work(struct sn_rc_link *rc, struct sn_rc_work *work)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    if (work->buffer) {
        sn_verbs_pool_give(&port->send_pool, work->buffer);
        rc->buffers--;
        if (!sn_list_empty(&port->starved))
            port->port.host->needs_flush = true;
    }
    sn_registration_unreference(work->registration);
    rc->accesses -= work->kind == SN_RC_ACCESS;
    rc->reads -= fetches(work);
    rc->atomics -= is_atomic(work);
    rc->in_place -= work->kind == SN_RC_FRAME_IN_PLACE;
    sn_list_remove(&work->member);
    sn_ids_give_back(&port->works, &work->item);
}

SN_HOT_INLINE void post_work(struct sn_rc_link *rc, struct sn_rc_work *work)
{
    const struct sn_rc_port *port = sn_rc_port(rc);
    struct ibv_send_wr *bad;
    assert(rc->posted - rc->retired < port->send_depth + SN_RC_SPARE_SENDS);
    work->request.wr_id = sn_rc_send_id(rc->posted++);
    if (rc->posted - rc->signalled >= port->signal_interval ||
        rc->posted - rc->retired >= port->send_depth)
        work->request.send_flags |= IBV_SEND_SIGNALED;
    if (SN_UNLIKELY(ibv_post_send(rc->pair->qp, &work->request, &bad) != 0))
        sn_rc_fail_later(rc, SENNIT_ERR_SYSTEM, "the device refused a work request");
    else if (work->request.send_flags & IBV_SEND_SIGNALED)
        rc->signalled = rc->posted;
}

/* ---- Frames ---- */

SN_HOT_INLINE void post_frame(struct sn_rc_link *rc, struct sn_rc_work *work, char *bytes,
                              uint64_t header)
{
    sn_store64(bytes, sn_header_marked(header, (uint8_t)rc->owed));
    rc->owed = 0;
    rc->frames_sent++;
    post_work(rc, work);
}

SN_HOT_INLINE bool post_owners_frame(struct sn_rc_link *rc, struct sn_rc_work *work, char *bytes,
                                     uint64_t header)
{
    rc->credits--;
    work->taken = rc->link.taken += SN_HEADER_SIZE + sn_header_length(header);
    if (rc->in_place == 0)
        rc->link.handed_over = rc->link.taken;
    post_frame(rc, work, bytes, header);
    return true;
}

SN_HOT_INLINE struct sn_rc_work *start_frame(struct sn_rc_link *rc, uint64_t header, char **bytes)
{
    assert(sn_header_length(header) <= SN_RC_MAX_FRAME);
    if (SN_UNLIKELY(!has_slot(rc) || rc->credits == 0))
        return NULL;
    return create_copy(rc, SN_RC_FRAME, IBV_WR_SEND, SN_HEADER_SIZE + sn_header_length(header),
                       bytes);
}

bool sn_rc_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                      uint64_t tail)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    char *bytes;
    struct sn_rc_work *work = start_frame(rc, header, &bytes);
    if (SN_UNLIKELY(!work))
        return refuse(rc);
    sn_copy(bytes + SN_HEADER_SIZE, payload, size);
    if (sn_header_length(header) != size)
        sn_store64(bytes + SN_HEADER_SIZE + size, tail);
    return post_owners_frame(rc, work, bytes, header);
}

bool sn_rc_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                uint32_t flags)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    char *bytes;
    struct sn_rc_work *work = start_frame(rc, header, &bytes);
    (void)flags;
    if (!work)
        return refuse(rc);
    sn_pieces_gather(bytes + SN_HEADER_SIZE, pieces, count);
    return post_owners_frame(rc, work, bytes, header);
}

/* What is not gathered where it lies is copied behind the header, so one entry is kept for that. */
static void gather(struct sn_rc_work *work, const struct iovec *pieces, unsigned count,
                   uint32_t most_pieces)
{
    char *end = work->buffer->data + SN_HEADER_SIZE;
    bool copying = true;
    add_piece(work, work->buffer->data, SN_HEADER_SIZE, work->buffer->local_key);
    for (const struct iovec *piece = pieces; piece != pieces + count; piece++) {
        if (piece->iov_len == 0)
            continue;
        if ((uint32_t)work->request.num_sge + 1 < most_pieces &&
            sn_registration_covers(work->registration, piece->iov_base, piece->iov_len)) {
            add_piece(work, piece->iov_base, piece->iov_len, work->registration->local_key);
            copying = false;
            continue;
        }
        if (!copying)
            add_piece(work, end, 0, work->buffer->local_key);
        copying = true;
        memcpy(end, piece->iov_base, piece->iov_len);
        end += piece->iov_len;
        work->pieces[work->request.num_sge - 1].length += (uint32_t)piece->iov_len;
    }
}

bool sn_rc_send_in_place(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                         unsigned count, struct sn_registration *registration)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    struct sn_rc_work *work = has_slot(rc) && rc->credits > 0 && has_buffer(rc)
                                  ? create_work(rc, SN_RC_FRAME_IN_PLACE, IBV_WR_SEND)
                                  : NULL;
    if (!work)
        return refuse(rc);
    char *bytes = attach_buffer(rc, work);
    work->registration = sn_registration_reference(registration);
    rc->in_place++;
    gather(work, pieces, count, sn_rc_port(rc)->most_pieces);
    return post_owners_frame(rc, work, bytes, header);
}

/* ---- The transport's own requests ---- */

static bool send_notice(struct sn_rc_link *rc, enum sn_rc_notice notice)
{
    char *bytes;
    struct sn_rc_work *work = create_copy(rc, SN_RC_FRAME, IBV_WR_SEND, SN_HEADER_SIZE, &bytes);
    if (!work)
        return false;
    if (notice == SN_RC_GOODBYE)
        work->request.send_flags |= IBV_SEND_SIGNALED;
    post_frame(rc, work, bytes, sn_header(0, notice, 0, 0));
    return true;
}

void sn_rc_return_credit(struct sn_rc_link *rc)
{
    if (has_slot(rc))
        send_notice(rc, SN_RC_CREDIT);
}

bool sn_rc_say_goodbye(struct sn_rc_link *rc)
{
    return send_notice(rc, SN_RC_GOODBYE);
}

/* A write of no bytes needs no key and no receive, only a device that answers. */
void sn_rc_probe(struct sn_rc_link *rc)
{
    struct sn_rc_work *work =
        has_slot(rc) ? create_work(rc, SN_RC_SIGNAL, IBV_WR_RDMA_WRITE) : NULL;
    if (!work)
        return;
    work->request.send_flags = IBV_SEND_SIGNALED;
    post_work(rc, work);
}

/* The hello has no bytes, so that it needs no buffer. It goes ahead of all other works. */
static void say_hello(struct sn_rc_link *rc)
{
    struct sn_rc_work *work = create_work(rc, SN_RC_SIGNAL, IBV_WR_SEND);
    if (!work)
        return;
    sn_list_remove(&work->member);
    sn_list_append(rc->works.next, &work->member);
    work->request.send_flags = IBV_SEND_SIGNALED;
}

/* ---- Native access ---- */

static struct sn_rc_work *create_access(struct sn_rc_link *rc, const struct sn_native *access)
{
    static const enum ibv_wr_opcode opcodes[] = {[SN_NATIVE_WRITE] = IBV_WR_RDMA_WRITE,
                                                 [SN_NATIVE_READ] = IBV_WR_RDMA_READ,
                                                 [SN_NATIVE_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                                 [SN_NATIVE_COMPARE_SWAP] =
                                                     IBV_WR_ATOMIC_CMP_AND_SWP};
    enum ibv_wr_opcode opcode = opcodes[access->code];
    struct sn_rc_work *work;
    char *bytes;
    struct iovec local[SN_NATIVE_PIECES];
    unsigned count = sn_native_locate(access, local);
    if (access->registration) {
        if ((work = create_work(rc, SN_RC_ACCESS, opcode))) {
            work->registration = sn_registration_reference(access->registration);
            for (unsigned i = 0; i < count; i++)
                add_piece(work, local[i].iov_base, local[i].iov_len, work->registration->local_key);
        }
    } else if (access->code == SN_NATIVE_WRITE) {
        if ((work = create_copy(rc, SN_RC_ACCESS, opcode, access->size, &bytes)))
            sn_pieces_gather(bytes, local, count);
    } else if ((work = has_buffer(rc) ? create_work(rc, SN_RC_ACCESS, opcode) : NULL)) {
        bytes = attach_buffer(rc, work);
        add_piece(work, bytes, access->code == SN_NATIVE_READ ? access->size : sizeof(uint64_t),
                  work->buffer->local_key);
        memcpy(work->local, local, count * sizeof *local);
        work->local_count = count;
    }
    return work;
}

static void aim(struct ibv_send_wr *request, const struct sn_native *access)
{
    if (access->code == SN_NATIVE_WRITE || access->code == SN_NATIVE_READ) {
        request->wr.rdma.remote_addr = access->address;
        request->wr.rdma.rkey = access->key;
        return;
    }
    request->wr.atomic.remote_addr = access->address;
    request->wr.atomic.rkey = access->key;
    request->wr.atomic.compare_add =
        access->code == SN_NATIVE_ADD ? access->operand : access->compare;
    request->wr.atomic.swap = access->operand;
}

/*
 * Accesses get half of the queue, so that frames always find room. A read past the agreed depth
 * would stall all that is behind it in the queue, so it waits outside.
 */
bool sn_rc_post(struct sn_link *link, const struct sn_native *access)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    bool has_room = has_slot(rc) && 2 * rc->accesses < sn_rc_port(rc)->send_depth &&
                    (access->code == SN_NATIVE_WRITE || rc->reads < rc->read_depth);
    struct sn_rc_work *work = has_room ? create_access(rc, access) : NULL;
    if (!work)
        return refuse(rc);
    work->cookie = access->cookie;
    work->rkey = (uint64_t)access->key << 32 | access->origin;
    work->in_doubt = false;
    work->request.send_flags |= IBV_SEND_SIGNALED;
    /* A read may be refused after later work was done, and an atomic must not be done twice. */
    if (is_atomic(work) && rc->reads > rc->atomics)
        work->request.send_flags |= IBV_SEND_FENCE;
    aim(&work->request, access);
    rc->accesses++;
    rc->reads += fetches(work);
    rc->atomics += is_atomic(work);
    post_work(rc, work);
    return true;
}

/* ---- Completions ---- */

static struct sn_rc_work *work_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_rc_work, member);
}

static void finish_access(struct sn_rc_link *rc, struct sn_rc_work *work, int32_t status)
{
    uint64_t cookie = work->cookie, value = 0;
    if (status == SENNIT_OK && is_atomic(work))
        value = sn_load64(work->buffer->data);
    else if (status == SENNIT_OK && fetches(work) && work->buffer)
        sn_pieces_scatter(work->local, work->local_count, work->buffer->data);
    free_work(rc, work);
    rc->link.events->finished(&rc->link, cookie, status, value);
}

/* Ends a request that has succeeded. The event may end the link, and with it every other work. */
static void conclude(struct sn_rc_link *rc, struct sn_rc_work *work)
{
    rc->confirmed = sn_max(rc->confirmed, work->taken);
    if (work->kind == SN_RC_ACCESS) {
        finish_access(rc, work, SENNIT_OK);
    } else if (work->kind == SN_RC_FRAME_IN_PLACE) {
        rc->link.handed_over = rc->in_place > 1 ? work->taken : rc->link.taken;
        free_work(rc, work);
        rc->link.events->sent(&rc->link);
    } else {
        free_work(rc, work);
    }
}

static void retire_up_to(struct sn_rc_link *rc, uint64_t end)
{
    while (rc->pair && rc->retired < end) {
        rc->retired++;
        conclude(rc, work_at(rc->works.next));
    }
}

/* Only the first failure says why. Every later request is flushed. */
static void take_failure(struct sn_rc_link *rc, uint64_t index, enum ibv_wc_status status)
{
    if (rc->pair->failed)
        return;
    rc->pair->failed = true;
    if (status != IBV_WC_WR_FLUSH_ERR)
        retire_up_to(rc, index);
    if (!rc->pair)
        return;
    if (status == IBV_WC_REM_ACCESS_ERR && work_at(rc->works.next)->kind == SN_RC_ACCESS) {
        rc->was_refused = true;
        rc->refused = work_at(rc->works.next)->rkey;
        sn_rc_break(rc);
    } else if (status == IBV_WC_WR_FLUSH_ERR) {
        sn_rc_break(rc);
    } else if (status == IBV_WC_RETRY_EXC_ERR && rc->accesses > 0) {
        /* The peer's pair is as silent after a refusal, if the one packet that said so was lost. */
        rc->lost_to_silence = true;
        sn_rc_break(rc);
    } else {
        sn_rc_fail_later(rc, sn_verbs_status(status), sn_verbs_explain(status));
    }
}

bool sn_rc_retire_sends(struct sn_rc_link *rc, const struct ibv_wc *completion)
{
    uint64_t index = completion->wr_id / 2;
    rc->reported = index + 1;
    if (SN_UNLIKELY(completion->status != IBV_WC_SUCCESS || rc->pair->failed)) {
        take_failure(rc, index, completion->status);
        return false;
    }
    retire_up_to(rc, index + 1);
    return true;
}

/* ---- After a pair has been lost ---- */

/*
 * No atomic behind a refused request was carried out: behind a read it is fenced. If the pair was
 * lost in another way, any request may have been, which matters for an atomic.
 */
void sn_rc_end_lost_accesses(struct sn_rc_link *rc)
{
    SN_LIST_EACH (node, &rc->works) {
        struct sn_rc_work *work = work_at(node);
        if (!rc->was_refused && is_atomic(work))
            work->in_doubt = true;
        else if (rc->was_refused && work->kind == SN_RC_ACCESS && work->rkey == rc->refused)
            finish_access(rc, work, SENNIT_ERR_BAD_KEY);
        if (rc->link.closed)
            return;
    }
    rc->was_refused = false;
}

static bool is_frame(const struct sn_rc_work *work)
{
    return work->kind == SN_RC_FRAME || work->kind == SN_RC_FRAME_IN_PLACE;
}

/* Also ends the atomics that are in doubt. Returns false if the peer's count cannot be true. */
static bool drop_what_arrived(struct sn_rc_link *rc)
{
    uint32_t kept = 0, missing = rc->frames_sent - rc->peer_received;
    SN_LIST_EACH (node, &rc->works)
        kept += is_frame(work_at(node));
    if (missing > kept)
        return false;
    SN_LIST_EACH (node, &rc->works) {
        struct sn_rc_work *work = work_at(node);
        /* A write has landed if a frame behind it has. */
        bool arrived = kept > missing && !fetches(work);
        kept -= is_frame(work);
        if (work->kind == SN_RC_SIGNAL || arrived)
            conclude(rc, work);
        else if (is_atomic(work) && work->in_doubt)
            finish_access(rc, work, SENNIT_ERR_ABORTED);
        if (rc->link.closed)
            break;
    }
    return true;
}

void sn_rc_resume(struct sn_rc_link *rc, bool called)
{
    if (!drop_what_arrived(rc)) {
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, "frames were lost with a queue pair");
        return;
    }
    if (rc->link.closed)
        return;
    rc->state = SN_RC_OPEN;
    if (called)
        say_hello(rc);
    SN_LIST_EACH (node, &rc->works)
        post_work(rc, work_at(node));
}

void sn_rc_discard_works(struct sn_rc_link *rc)
{
    SN_LIST_EACH (node, &rc->works)
        free_work(rc, work_at(node));
}

#endif
