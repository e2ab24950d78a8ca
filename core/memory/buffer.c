#include "memory/buffer.h"

#include "base/error.h"
#include "base/reserve.h"
#include "memory/blocks.h"
#include "memory/stager.h"

#include <stdlib.h>

int32_t sn_buffer_start_scatter(struct sn_buffer *buffer, uint64_t count)
{
    *buffer = (struct sn_buffer){0};
    if (count > UINT32_MAX)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE, "A list of %" PRIu64 " pieces is past the limit, %u.",
                       count, UINT32_MAX);
    buffer->scatter = sn_malloc(sizeof *buffer->scatter + count * sizeof(struct iovec));
    if (!buffer->scatter)
        return sn_fail_memory();
    *buffer->scatter = (struct sn_scatter){0};
    return SENNIT_OK;
}

int32_t sn_buffer_start_within(struct sn_buffer *buffer, const struct sn_buffer *whole,
                               uint64_t count)
{
    int32_t status = sn_buffer_start_scatter(buffer, count);
    if (status >= 0)
        buffer->scatter->stager = sn_buffer_stager(whole);
    return status;
}

void sn_buffer_add(struct sn_buffer *buffer, void *data, uint64_t size)
{
    struct sn_scatter *scatter = buffer->scatter;
    struct iovec *last = scatter->count ? &scatter->pieces[scatter->count - 1] : NULL;
    buffer->size += size;
    if (last && (char *)last->iov_base + last->iov_len == data)
        last->iov_len += size;
    else if (size > 0)
        scatter->pieces[scatter->count++] = (struct iovec){data, size};
}

static void add_apart(struct sn_buffer *buffer, void *data, uint64_t size)
{
    buffer->size += size;
    if (size > 0)
        buffer->scatter->pieces[buffer->scatter->count++] = (struct iovec){data, size};
}

int32_t sn_buffer_make(struct sn_buffer *buffer, const void *data, uint64_t size,
                       struct sn_stager *stager)
{
    *buffer = sn_buffer_of(data, size);
    int32_t status = stager ? sn_buffer_start_scatter(buffer, 1) : SENNIT_OK;
    if (stager && status >= 0) {
        buffer->data = (char *)data;
        buffer->scatter->stager = stager;
        add_apart(buffer, buffer->data, size);
    }
    return status;
}

int32_t sn_buffer_make_part(struct sn_buffer *part, const struct sn_buffer *whole, uint64_t offset,
                            uint64_t size)
{
    return sn_buffer_make(part, whole->data + offset, size, sn_buffer_stager(whole));
}

struct sn_gpu *sn_buffer_gpu(const struct sn_buffer *buffer)
{
    return sn_buffer_stager(buffer) ? buffer->scatter->stager->gpu : NULL;
}

static int32_t from_vector(struct sn_buffer *buffer, const sennit_iovec *vector, uint64_t count,
                           bool apart)
{
    int32_t status = sn_buffer_start_scatter(buffer, count);
    for (uint64_t i = 0; status >= 0 && i < count; i++) {
        sennit_iovec piece = vector[i];
        if (!piece.data && piece.size > 0)
            status = SN_FAIL(SENNIT_ERR_INVALID, "Piece %" PRIu64 " of the vector is NULL.", i);
        else if (!sn_fits(buffer->size, piece.size, INT64_MAX))
            status = SN_FAIL(SENNIT_ERR_INVALID, "The sizes in the vector overflow.");
        else if (apart)
            add_apart(buffer, piece.data, piece.size);
        else
            sn_buffer_add(buffer, piece.data, piece.size);
    }
    if (status < 0)
        sn_buffer_free(buffer);
    return status;
}

int32_t sn_buffer_from_vector(struct sn_buffer *buffer, const sennit_iovec *vector, uint64_t count)
{
    return from_vector(buffer, vector, count, false);
}

int32_t sn_buffer_from_vector_apart(struct sn_buffer *buffer, const sennit_iovec *vector,
                                    uint64_t count)
{
    return from_vector(buffer, vector, count, true);
}

/* Each piece of a list costs a transport about as much as copying this many bytes. */
static uint64_t least_worth_listing(const struct sn_stager *stager)
{
    return stager ? 16 * SN_KIB : 2 * SN_KIB;
}

int32_t sn_buffer_from_strided(struct sn_buffer *buffer, const struct sn_strided *layout,
                               struct sn_stager *stager)
{
    uint64_t size = layout->block * layout->count;
    if (size <= layout->block || layout->stride == (int64_t)layout->block)
        return sn_buffer_make(buffer, layout->first, size, stager);
    bool packed = layout->block < least_worth_listing(stager);
    uint64_t room = sn_min(size, SN_PACKING_ROOM) / sizeof(struct iovec) + 1;
    int32_t status = sn_buffer_start_scatter(buffer, packed ? room : layout->count);
    if (status < 0)
        return status;
    buffer->scatter->stager = stager;
    if (packed) {
        buffer->scatter->strided = *layout;
        buffer->size = size;
    }
    for (uint64_t i = 0; !packed && i < layout->count; i++)
        add_apart(buffer, sn_strided_block(layout, i), layout->block);
    return SENNIT_OK;
}

/* The bytes lie behind a list of one piece, and so are freed with it. */
int32_t sn_buffer_own(struct sn_buffer *buffer)
{
    struct sn_buffer copy = {
        .scatter = malloc(sizeof *copy.scatter + sizeof(struct iovec) + buffer->size)};
    if (!copy.scatter)
        return sn_fail_memory();
    *copy.scatter = (struct sn_scatter){0};
    void *bytes = copy.scatter->pieces + 1;
    sn_buffer_read(buffer, 0, bytes, buffer->size);
    int32_t status = sn_buffer_settle(buffer, SENNIT_OK);
    if (status < 0) {
        free(copy.scatter);
        return status;
    }
    sn_buffer_add(&copy, bytes, buffer->size);
    sn_buffer_free(buffer);
    *buffer = copy;
    return SENNIT_OK;
}

int32_t sn_buffer_settle_scattered(const struct sn_buffer *buffer, int32_t status)
{
    struct sn_scatter *scatter = buffer->scatter;
    if (scatter->stager && scatter->status >= 0)
        sn_stager_note(scatter, sn_stager_settle(scatter->stager));
    return scatter->status < 0 ? scatter->status : status;
}

void sn_buffer_free_scatter(struct sn_buffer *buffer)
{
    if (buffer->scatter->stager)
        sn_stager_forget(buffer->scatter);
    free(buffer->scatter);
    buffer->scatter = NULL;
}

unsigned sn_buffer_slice(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size,
                         struct iovec *pieces, unsigned capacity)
{
    if (!(sn_buffer_stager(buffer) || sn_buffer_is_packed(buffer)) || *size == 0)
        return sn_buffer_locate(buffer, offset, size, pieces, capacity);
    if (sn_buffer_stager(buffer)) {
        pieces[0].iov_base = sn_stager_view(buffer, offset, size);
        pieces[0].iov_len = *size;
    } else {
        pieces[0] = sn_buffer_packing_room(buffer, size);
        sn_strided_copy(&buffer->scatter->strided, offset, pieces[0].iov_base, *size, false);
    }
    return 1;
}

void sn_buffer_copy_scattered(const struct sn_buffer *buffer, uint64_t offset, void *flat,
                              uint64_t size, bool into_buffer)
{
    if (buffer->scatter->stager) {
        if (into_buffer)
            sn_stager_write(buffer, offset, flat, size);
        else
            sn_stager_read(buffer, offset, flat, size);
        return;
    }
    if (sn_buffer_is_packed(buffer)) {
        sn_strided_copy(&buffer->scatter->strided, offset, flat, size, into_buffer);
        return;
    }
    for (uint64_t done = 0; done < size;) {
        struct iovec piece = sn_buffer_piece_at(buffer, offset + done);
        uint64_t length = sn_min(piece.iov_len, size - done);
        if (into_buffer)
            memcpy(piece.iov_base, (char *)flat + done, length);
        else
            memcpy((char *)flat + done, piece.iov_base, length);
        done += length;
    }
}

void sn_buffer_copy_pieces(const struct sn_buffer *buffer, uint64_t offset,
                           const struct iovec *pieces, unsigned count, bool into_buffer)
{
    enum {
        MOST_BLOCKS = 128,
        LARGER_THAN_CACHES = 32 * SN_MIB
    };
    struct sn_block blocks[MOST_BLOCKS];
    size_t filled = 0;
    for (const struct iovec *piece = pieces; piece != pieces + count; offset += piece++->iov_len) {
        if (sn_buffer_stager(buffer) || sn_buffer_is_packed(buffer)) {
            sn_buffer_copy_scattered(buffer, offset, piece->iov_base, piece->iov_len, into_buffer);
            continue;
        }
        for (uint64_t done = 0; done < piece->iov_len; done += blocks[filled++].size) {
            if (filled == MOST_BLOCKS) {
                sn_copy_blocks(blocks, filled, buffer->size >= LARGER_THAN_CACHES);
                filled = 0;
            }
            struct iovec own = sn_buffer_piece_at(buffer, offset + done);
            char *other = (char *)piece->iov_base + done;
            uint64_t size = sn_min(own.iov_len, piece->iov_len - done);
            blocks[filled] = into_buffer ? (struct sn_block){own.iov_base, other, size}
                                         : (struct sn_block){other, own.iov_base, size};
        }
    }
    sn_copy_blocks(blocks, filled, buffer->size >= LARGER_THAN_CACHES);
}
