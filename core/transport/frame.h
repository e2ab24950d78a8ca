/*
 * A frame is the unit that every transport carries: an 8-byte header and then `length` bytes.
 *
 *     byte  0  1  2     3      4       5     6  7
 *         | length  | mark | type | flags |  id  |
 *
 * The mark is the transport's own. Type, flags and id are the protocol's, but for one rule: a
 * type with its top bit set is a bulk frame, whose first `id` bytes are a head that says where
 * the rest, the body, belongs. A transport may put a body in its place piece by piece.
 */
#ifndef SN_TRANSPORT_FRAME_H
#define SN_TRANSPORT_FRAME_H

#include "base/basics.h"

enum {
    SN_HEADER_SIZE = 8,
    SN_TYPE_BULK = 0x80,
    /* Every link carries frames of at least this length, and none that are longer than that. */
    SN_FRAME_LEAST_LIMIT = 4 * SN_KIB,
    SN_FRAME_MOST = 64 * SN_KIB,
    SN_BULK_HEAD_MOST = 2 * SN_KIB + SN_CACHE_LINE,
    /* The most pieces that one frame is gathered from or scattered to. */
    SN_FRAME_PIECES = 130
};

static inline uint64_t sn_header(uint32_t type, uint32_t flags, uint32_t id, uint64_t length)
{
    return length | (uint64_t)type << 32 | (uint64_t)flags << 40 | (uint64_t)id << 48;
}

static inline uint32_t sn_header_length(uint64_t header)
{
    return header & 0xffffff;
}

static inline uint8_t sn_header_mark(uint64_t header)
{
    return (uint8_t)(header >> 24);
}

static inline uint64_t sn_header_marked(uint64_t header, uint8_t mark)
{
    return header | (uint64_t)mark << 24;
}

static inline uint8_t sn_header_type(uint64_t header)
{
    return (uint8_t)(header >> 32);
}

static inline uint8_t sn_header_flags(uint64_t header)
{
    return (uint8_t)(header >> 40);
}

static inline uint16_t sn_header_id(uint64_t header)
{
    return (uint16_t)(header >> 48);
}

static inline bool sn_header_is_bulk(uint64_t header)
{
    return sn_header_type(header) & SN_TYPE_BULK;
}

static inline bool sn_bulk_head_fits(uint64_t header)
{
    return sn_header_id(header) <= sn_min(sn_header_length(header), SN_BULK_HEAD_MOST);
}

static inline uint32_t sn_bulk_body_size(uint64_t header)
{
    return sn_header_length(header) - sn_header_id(header);
}

#endif
