#include "access.h"

#include "chores.h"
#include "transfer.h"

#include <search.h>
#include <stdlib.h>

/* A stretch of a transfer that goes to one remote piece. */
struct piece {
    struct fi_rma_iov remote;
    struct snf_buffer buffer, results;
    bool is_last;
};

/* An operation outlives its key, so one that is still in use may be pushed out of the cache. */
static int32_t find_key(struct snf_worker *worker, sennit_endpoint *link, uint64_t name,
                        sennit_key **key)
{
    const uint64_t hash = ((uintptr_t)link ^ name) * UINT64_C(0x9e3779b97f4a7c15);
    struct snf_cached_key *cached = &worker->keys[hash >> (64 - SNF_CACHED_KEY_BITS)];
    if (cached->link != link || cached->name != name) {
        int32_t status = sennit_key_from_name(link, name, key);
        if (status < 0)
            return status;
        if (cached->key)
            sennit_key_release(cached->key);
        *cached = (struct snf_cached_key){link, name, *key};
    }
    *key = cached->key;
    return SENNIT_OK;
}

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

static int32_t post_piece(struct snf_endpoint *endpoint, struct snf_peer *peer,
                          const struct snf_transfer *transfer, const struct piece *piece,
                          sennit_op_options options, uint64_t token)
{
    const struct snf_buffer *buffer = &piece->buffer;
    const bool reads = transfer->kind == SENNIT_KIND_GET;
    /* The target hears of a split access from its last piece, which must be the last to land. */
    const bool follows = piece->is_last && transfer->remote_count > 1 && !reads;
    sennit_key *key;
    int32_t status = snf_order_access(endpoint, peer, transfer, piece->remote.len, follows);
    if (status < 0 ||
        (status = find_key(endpoint->worker, peer->link, piece->remote.key, &key)) < 0)
        return status;
    options.flags |= transfer->op_flags | buffer->flags | piece->results.flags |
                     (piece->is_last ? 0 : SENNIT_OP_PART);
    if (reads)
        return sennit_get(key, piece->remote.addr, buffer->data, buffer->size, &options, token);
    if (piece->is_last && (transfer->flags & FI_REMOTE_CQ_DATA)) {
        options.flags |= SENNIT_OP_NOTIFY | SENNIT_OP_NOTIFY_SIZE;
        options.notify_id =
            transfer->kind == SENNIT_KIND_PUT ? SNF_WRITE_DATA_ID : SNF_ATOMIC_DATA_ID;
        options.immediate = transfer->data;
        options.min_free = transfer->size;
    }
    if (transfer->kind == SENNIT_KIND_ATOMIC)
        return post_atomic(key, transfer, *piece, &options, token);
    options.flags |= snf_outgoing_flags(transfer->flags);
    return sennit_put(key, piece->remote.addr, buffer->data, buffer->size, &options, token);
}

/* ---- Several remote pieces ---- */

struct split {
    struct snf_chore chore;
    size_t unfinished;
    /* Where the whole ends, and how. */
    sennit_op_options options;
    sennit_completion end;
};

static void free_split(struct snf_worker *worker, struct split *split)
{
    tdelete(split, &worker->splits, snf_compare_handles);
    free(split);
}

static void piece_ended(struct snf_worker *worker, struct snf_chore *chore,
                        const sennit_completion *end)
{
    struct split *split = (struct split *)chore;
    sennit_completion *whole = &split->end;
    if (whole->status == SENNIT_OK) {
        whole->status = end->status;
        whole->detail = end->detail;
    }
    if (--split->unfinished > 0)
        return;
    whole->source = end->source;
    whole->source_value = end->source_value;
    if (split->options.counter)
        sennit_counter_add(split->options.counter, whole->status >= 0, whole->status < 0);
    if (whole->status < 0 || !(split->options.flags & SENNIT_OP_ERRORS_ONLY))
        sennit_queue_add(split->options.queue, whole, sizeof *whole);
    free_split(worker, split);
    snf_chore_end(worker);
}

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

static int32_t post_pieces(struct snf_endpoint *endpoint, struct snf_peer *peer,
                           const struct snf_transfer *transfer, struct split *split)
{
    const sennit_op_options options = {.size = sizeof options, .flags = endpoint->memory_flags};
    sennit_iovec *room =
        calloc(2 * pieces_in(&transfer->buffer) + pieces_in(&transfer->results), sizeof *room);
    int32_t status = room ? SENNIT_OK : SENNIT_ERR_NO_MEMORY;
    struct piece piece = {0};
    for (uint64_t done = 0; status >= 0 && !piece.is_last; done += piece.remote.len) {
        piece = cut(transfer, transfer->remote[split->unfinished], done, room);
        status = post_piece(endpoint, peer, transfer, &piece, options, (uintptr_t)&split->chore);
        split->unfinished += status >= 0;
    }
    free(room);
    return status;
}

/* Once a piece is under way, the refusal of a later one is the failure of the whole. */
static int32_t post_split(struct snf_endpoint *endpoint, struct snf_peer *peer,
                          const struct snf_transfer *transfer, const sennit_op_options *options)
{
    struct snf_worker *worker = endpoint->worker;
    struct split *split = malloc(sizeof *split);
    if (!split || !tsearch(split, &worker->splits, snf_compare_handles)) {
        free(split);
        return SENNIT_ERR_NO_MEMORY;
    }
    *split = (struct split){
        .chore.ended = piece_ended, .options = *options, .end = snf_transfer_end(transfer)};
    split->end.size = transfer->size;
    int32_t status = split->end.status = post_pieces(endpoint, peer, transfer, split);
    if (split->unfinished == 0) {
        free_split(worker, split);
        return status;
    }
    snf_chore_begin(worker);
    return SENNIT_OK;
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

ssize_t snf_access_post(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    sennit_op_options options;
    struct snf_peer *peer;
    int result = snf_options(endpoint, transfer->role, transfer->flags, &options);
    if (result < 0 || (result = check_sizes(transfer)) < 0 ||
        (result = snf_peer_for(endpoint, transfer->peer, transfer->flags, &peer)) != 0)
        return result == SNF_NOT_YET ? snf_hold(endpoint, transfer) : result;
    int32_t status = transfer->flags & FI_FENCE
                         ? sennit_endpoint_order(peer->link, SENNIT_ORDER_ALL)
                         : SENNIT_OK;
    struct piece whole = {{.key = SNF_EMPTY_KEY}, transfer->buffer, transfer->results, true};
    if (transfer->remote_count > 0)
        whole.remote =
            (struct fi_rma_iov){transfer->remote->addr, transfer->size, transfer->remote->key};
    if (status >= 0)
        status = transfer->remote_count > 1 ? post_split(endpoint, peer, transfer, &options)
                                            : post_piece(endpoint, peer, transfer, &whole, options,
                                                         (uintptr_t)transfer->context);
    return snf_posted(endpoint, transfer->peer, status);
}
