#include "memory/scatter.h"

struct iovec sn_buffer_piece_at(const struct sn_buffer *buffer, uint64_t offset)
{
    struct sn_scatter *scatter = buffer->scatter;
    assert(offset < buffer->size);
    if (!scatter)
        return (struct iovec){buffer->data + offset, buffer->size - offset};
    if (sn_buffer_is_packed(buffer)) {
        struct sn_strided rest = sn_strided_at(&scatter->strided, offset, scatter->strided.block);
        return (struct iovec){rest.first, rest.block};
    }
    while (offset < scatter->at_offset)
        scatter->at_offset -= scatter->pieces[--scatter->at_index].iov_len;
    while (offset - scatter->at_offset >= scatter->pieces[scatter->at_index].iov_len)
        scatter->at_offset += scatter->pieces[scatter->at_index++].iov_len;
    const struct iovec *piece = &scatter->pieces[scatter->at_index];
    uint64_t within = offset - scatter->at_offset;
    return (struct iovec){(char *)piece->iov_base + within, piece->iov_len - within};
}

unsigned sn_buffer_locate(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size,
                          struct iovec *pieces, unsigned capacity)
{
    unsigned count = 0;
    uint64_t covered = 0;
    for (; covered < *size && count < capacity; count++) {
        pieces[count] = sn_buffer_piece_at(buffer, offset + covered);
        pieces[count].iov_len = sn_min(pieces[count].iov_len, *size - covered);
        covered += pieces[count].iov_len;
    }
    *size = covered;
    return count;
}
