#include "access.h"

#include "chores.h"
#include "keys.h"
#include "transfer.h"

#include <stdlib.h>

/* A stretch of a transfer that goes to one remote piece. */
struct piece {
    struct fi_rma_iov remote;
    struct snf_buffer buffer, results;
    bool is_last;
    /* It is the last of several, from which the target hears of the whole. */
    bool concludes;
    /* It may use a card that is out of date. */
    bool can_be_repeated;
};

/* Sennit takes both of an atomic's buffers as vectors, or neither. */
static int32_t post_atomic(sennit_key *key, const struct snf_transfer *transfer, struct piece piece,
                           const sennit_op_options *options, uint64_t token)
{
    sennit_iovec operands = {piece.buffer.data, piece.buffer.size};
    sennit_iovec results = {piece.results.data, piece.results.size};
    if (options->flags & ~piece.buffer.flags & SENNIT_OP_VECTOR)
        piece.buffer = (struct snf_buffer){&operands, 1, 0};
    if (options->flags & ~piece.results.flags & SENNIT_OP_VECTOR)
        piece.results = (struct snf_buffer){&results, 1, 0};
    return sennit_atomic_array(key, piece.remote.addr, transfer->element, transfer->code,
                               piece.remote.len / transfer->width, piece.buffer.data,
                               piece.buffer.size, piece.results.data, piece.results.size, options,
                               token);
}

static bool reads_unaided(const struct snf_key *key, const struct piece *piece)
{
    return key->packed && (key->is_final || piece->can_be_repeated);
}

/* What the packed key refuses at once goes by name, and so fails as it always does. */
static int32_t post_read(struct snf_worker *worker, struct snf_key *key, const struct piece *piece,
                         const sennit_op_options *options, uint64_t token)
{
    const struct snf_buffer *buffer = &piece->buffer;
    if (reads_unaided(key, piece) &&
        sennit_get(key->packed, piece->remote.addr - key->base, buffer->data, buffer->size, options,
                   token) == SENNIT_OK)
        return SENNIT_OK;
    snf_key_ask(worker, key);
    return sennit_get(key->named, piece->remote.addr, buffer->data, buffer->size, options, token);
}

static int32_t post_piece(struct snf_endpoint *endpoint, struct snf_peer *peer,
                          const struct snf_transfer *transfer, const struct piece *piece,
                          sennit_op_options options, uint64_t token)
{
    const struct snf_buffer *buffer = &piece->buffer;
    const bool reads = transfer->kind == SENNIT_KIND_GET;
    struct snf_key *key;
    int32_t status = snf_key_find(endpoint->worker, peer->link, piece->remote.key, &key);
    if (status < 0)
        return status;
    /* The target must not count an access, or get its data, unless every piece has succeeded. */
    const bool follows = piece->concludes && !(reads && reads_unaided(key, piece));
    if ((status = snf_order_access(endpoint, peer, transfer, piece->remote.len, follows)) < 0)
        return status;
    options.flags |= transfer->op_flags | buffer->flags | piece->results.flags |
                     (piece->is_last ? 0 : SENNIT_OP_PART) | (follows ? SENNIT_OP_IF_NO_ERRORS : 0);
    if (reads)
        return post_read(endpoint->worker, key, piece, &options, token);
    if (piece->is_last && (transfer->flags & FI_REMOTE_CQ_DATA)) {
        options.flags |= SENNIT_OP_NOTIFY | SENNIT_OP_NOTIFY_SIZE;
        options.notify_id =
            transfer->kind == SENNIT_KIND_PUT ? SNF_WRITE_DATA_ID : SNF_ATOMIC_DATA_ID;
        options.immediate = transfer->data;
        options.min_free = transfer->size;
    }
    if (transfer->kind == SENNIT_KIND_ATOMIC) {
        if (transfer->role == SNF_WRITE_COUNTER)
            options.flags |= snf_outgoing_flags(transfer->flags & FI_INJECT);
        return post_atomic(key->named, transfer, *piece, &options, token);
    }
    options.flags |= snf_outgoing_flags(transfer->flags);
    return sennit_put(key->named, piece->remote.addr, buffer->data, buffer->size, &options, token);
}

/* ---- Accesses whose end the provider reports ---- */

struct watched {
    struct snf_chore chore;
    size_t unfinished;
    /* Where the whole ends, and how. */
    sennit_op_options options;
    sennit_completion end;
    struct snf_endpoint *endpoint;
    /* For a read that may have to be repeated. */
    bool is_repeatable;
    struct snf_transfer transfer;
    struct fi_rma_iov remote;
};

static void report(const struct watched *watched)
{
    const sennit_completion *end = &watched->end;
    if (watched->options.counter)
        sennit_counter_add(watched->options.counter, end->status >= 0, end->status < 0);
    if (end->status < 0 || !(watched->options.flags & SENNIT_OP_ERRORS_ONLY))
        sennit_queue_add(watched->options.queue, end, sizeof *end);
}

/* The region has been closed, and another may have its key by now. */
static bool repeat(const struct watched *watched)
{
    snf_key_drop_card(watched->endpoint->worker, watched->end.source, watched->remote.key);
    return snf_access_post(watched->endpoint, &watched->transfer) == 0;
}

static void piece_ended(struct snf_worker *worker, struct snf_chore *chore,
                        const sennit_completion *end)
{
    struct watched *watched = (struct watched *)chore;
    sennit_completion *whole = &watched->end;
    if (whole->status == SENNIT_OK) {
        whole->status = end->status;
        whole->detail = end->detail;
    }
    if (--watched->unfinished > 0)
        return;
    whole->source = end->source;
    whole->source_value = end->source_value;
    if (whole->status != SENNIT_ERR_BAD_KEY || !watched->is_repeatable || !repeat(watched))
        report(watched);
    watched->endpoint->watched--;
    snf_chore_free(worker, chore);
    snf_chore_end(worker);
}

static struct watched *watch(struct snf_endpoint *endpoint, const struct snf_transfer *transfer,
                             const sennit_op_options *options)
{
    struct watched *watched = snf_chore_create(endpoint->worker, sizeof *watched, piece_ended);
    if (watched) {
        watched->endpoint = endpoint;
        watched->options = *options;
        watched->end = snf_transfer_end(transfer);
        watched->end.size = transfer->size;
    }
    return watched;
}

/* Once a piece is under way, the refusal of a later one is the failure of the whole. */
static int32_t finish_posting(struct snf_worker *worker, struct watched *watched, int32_t status)
{
    if (watched->unfinished == 0) {
        snf_chore_free(worker, &watched->chore);
        return status;
    }
    watched->end.status = status;
    watched->endpoint->watched++;
    snf_chore_begin(worker);
    return SENNIT_OK;
}

static int32_t post_repeatable(struct snf_endpoint *endpoint, struct snf_peer *peer,
                               const struct snf_transfer *transfer, struct piece whole,
                               const sennit_op_options *options)
{
    const sennit_op_options own = {.size = sizeof own, .flags = endpoint->memory_flags};
    struct watched *watched = watch(endpoint, transfer, options);
    if (!watched)
        return SENNIT_ERR_NO_MEMORY;
    watched->is_repeatable = true;
    watched->transfer = *transfer;
    watched->remote = whole.remote;
    watched->transfer.remote = &watched->remote;
    whole.can_be_repeated = true;
    int32_t status = post_piece(endpoint, peer, transfer, &whole, own, (uintptr_t)watched);
    watched->unfinished = status >= 0;
    return finish_posting(endpoint->worker, watched, status);
}

/* ---- Several remote pieces ---- */

static size_t pieces_in(const struct snf_buffer *buffer)
{
    return buffer->flags & SENNIT_OP_VECTOR ? buffer->size : 1;
}

/* Adds a stretch of `whole` to a vector that has room for it. */
static void add_stretch(struct snf_buffer *vector, const struct snf_buffer *whole, uint64_t offset,
                        uint64_t size)
{
    const sennit_iovec flat = {whole->data, whole->size};
    const sennit_iovec *from = whole->flags & SENNIT_OP_VECTOR ? whole->data : &flat;
    for (const sennit_iovec *end = from + pieces_in(whole); from < end && size > 0; from++) {
        uint64_t skipped = offset < from->size ? offset : from->size;
        uint64_t taken = size < from->size - skipped ? size : from->size - skipped;
        if (taken > 0)
            ((sennit_iovec *)vector->data)[vector->size++] =
                (sennit_iovec){(char *)from->data + skipped, taken};
        offset -= skipped;
        size -= taken;
    }
}

static struct piece cut(const struct snf_transfer *transfer, struct fi_rma_iov remote,
                        uint64_t done, sennit_iovec *room)
{
    const uint64_t left = transfer->size - done;
    remote.len = remote.len < left ? remote.len : left;
    struct piece piece = {.remote = remote,
                          .buffer = {room, 0, transfer->buffer.flags | SENNIT_OP_VECTOR},
                          .is_last = remote.len == left};
    for (uint32_t i = 0; i < transfer->inputs; i++)
        add_stretch(&piece.buffer, &transfer->buffer, i * transfer->size + done, remote.len);
    piece.results = (struct snf_buffer){room + piece.buffer.size, 0,
                                        transfer->results.flags | SENNIT_OP_VECTOR};
    add_stretch(&piece.results, &transfer->results, done, remote.len);
    return piece;
}

static int32_t post_split(struct snf_endpoint *endpoint, struct snf_peer *peer,
                          const struct snf_transfer *transfer, const sennit_op_options *options)
{
    sennit_op_options own = {.size = sizeof own, .flags = endpoint->memory_flags};
    struct watched *watched = watch(endpoint, transfer, options);
    if (!watched)
        return SENNIT_ERR_NO_MEMORY;
    sennit_iovec *room =
        calloc(2 * pieces_in(&transfer->buffer) + pieces_in(&transfer->results), sizeof *room);
    int32_t status =
        room ? sennit_counter_create(endpoint->worker->handle, &own.counter) : SENNIT_ERR_NO_MEMORY;
    struct piece piece = {0};
    for (uint64_t done = 0; status >= 0 && !piece.is_last; done += piece.remote.len) {
        piece = cut(transfer, transfer->remote[watched->unfinished], done, room);
        piece.concludes = piece.is_last && watched->unfinished > 0;
        status = post_piece(endpoint, peer, transfer, &piece, own, (uintptr_t)watched);
        watched->unfinished += status >= 0;
    }
    if (own.counter)
        sennit_counter_release(own.counter);
    free(room);
    return finish_posting(endpoint->worker, watched, status);
}

/* ---- The whole ---- */

static int check_sizes(const struct snf_transfer *transfer)
{
    uint64_t left = transfer->size;
    if (transfer->remote_count > SNF_MOST_REMOTE_PIECES ||
        (transfer->remote_count > 0 && !transfer->remote))
        return -FI_EINVAL;
    for (size_t i = 0; i < transfer->remote_count; i++)
        left -= transfer->remote[i].len < left ? transfer->remote[i].len : left;
    if (left > 0 || (!transfer->buffer.data && transfer->buffer.size > 0))
        return -FI_EINVAL;
    bool copied = transfer->kind == SENNIT_KIND_PUT && (transfer->flags & FI_INJECT);
    return copied && transfer->size > SNF_INJECT_SIZE ? -FI_EMSGSIZE : 0;
}

/* The cache's entry for a read of one piece, or NULL. */
static const struct snf_key *key_to_read(const struct snf_endpoint *endpoint,
                                         const struct snf_peer *peer,
                                         const struct snf_transfer *transfer)
{
    struct snf_key *key;
    if (transfer->kind != SENNIT_KIND_GET || transfer->remote_count != 1)
        return NULL;
    return snf_key_find(endpoint->worker, peer->link, transfer->remote->key, &key) < 0 ? NULL : key;
}

/* A repeat would come out of order, would need a copy of a vector, and needs its endpoint. */
static bool may_repeat(const struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    return !(endpoint->order & (SNF_ORDERS_AMONG_ACCESSES | FI_ORDER_SAR)) &&
           !(endpoint->caps & FI_FENCE) && !(transfer->flags & FI_FENCE) &&
           !(transfer->buffer.flags & SENNIT_OP_VECTOR) && !endpoint->worker->shared;
}

static int32_t post_now(struct snf_endpoint *endpoint, struct snf_peer *peer,
                        const struct snf_transfer *transfer, const sennit_op_options *options)
{
    struct piece whole = {.remote.key = SNF_EMPTY_KEY,
                          .buffer = transfer->buffer,
                          .results = transfer->results,
                          .is_last = true};
    int32_t status = transfer->flags & FI_FENCE
                         ? sennit_endpoint_order(peer->link, SENNIT_ORDER_ALL)
                         : SENNIT_OK;
    if (status < 0)
        return status;
    if (transfer->remote_count > 1)
        return post_split(endpoint, peer, transfer, options);
    if (transfer->remote_count == 1)
        whole.remote =
            (struct fi_rma_iov){transfer->remote->addr, transfer->size, transfer->remote->key};
    const struct snf_key *key = key_to_read(endpoint, peer, transfer);
    if (key && key->packed && !key->is_final && may_repeat(endpoint, transfer))
        return post_repeatable(endpoint, peer, transfer, whole, options);
    return post_piece(endpoint, peer, transfer, &whole, *options, (uintptr_t)transfer->context);
}

ssize_t snf_access_post(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    sennit_op_options options;
    struct snf_peer *peer;
    int result = snf_options(endpoint, transfer->role, transfer->flags, &options);
    if (result < 0 || (result = check_sizes(transfer)) < 0 ||
        (result = snf_peer_for(endpoint, transfer->peer, transfer->flags, &peer)) != 0)
        return result == SNF_NOT_YET ? snf_hold(endpoint, transfer) : result;
    return snf_posted(endpoint, transfer->peer, post_now(endpoint, peer, transfer, &options));
}
