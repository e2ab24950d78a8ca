/*
 * A worker's address as bytes. Records of a kind that a reader does not know are skipped.
 *
 *     | version | form | identity (8) | secret (12) | record ... | end | CRC (2) |
 *     record:  | kind | size | bytes |
 *
 * A record is a route, whose kind is its transport's wire id, or the worker's name. In the full
 * form the end is one zero byte; the compact form is padded with zeros to its fixed length. The
 * CRC covers all that is before it, so that a damaged address dials no stranger.
 */
#include "connect/internal.h"

#include "base/secret.h"

enum {
    VERSION = 1,
    FORM_FULL = 'F',
    FORM_COMPACT = 'C',
    IDENTITY_AT = 2,
    SECRET_AT = 10,
    RECORDS_AT = SECRET_AT + SN_SECRET_SIZE,
    RECORD_HEAD = 2,
    NAME_RECORD = 0xff,
    CRC_SIZE = 2
};

/* Leaves out a record that would pass `limit`. Returns the new length. */
static uint32_t add_record(uint8_t *blob, uint32_t length, uint32_t limit, uint8_t kind,
                           const void *bytes, size_t size)
{
    if (length + RECORD_HEAD + size > limit)
        return length;
    blob[length] = kind;
    blob[length + 1] = (uint8_t)size;
    memcpy(blob + length + RECORD_HEAD, bytes, size);
    return length + RECORD_HEAD + (uint32_t)size;
}

/* How many routes of the same transport come before this one. */
static uint32_t rank_of(const struct sn_routes *routes, uint32_t index)
{
    uint32_t rank = 0;
    for (uint32_t i = 0; i < index; i++)
        rank += routes->at[i].wire_id == routes->at[index].wire_id;
    return rank;
}

/* Where room is short, each transport gets its best route in before any gets its second. */
static uint32_t add_routes(uint8_t *blob, uint32_t limit, const struct sn_routes *routes,
                           bool compact)
{
    uint32_t length = RECORDS_AT;
    for (uint32_t rank = 0; rank < routes->count; rank++) {
        for (uint32_t i = rank; i < routes->count; i++) {
            const struct sn_route *route = &routes->at[i];
            if (rank_of(routes, i) == rank && !(compact && route->wire_id == SN_WIRE_RC_PORT))
                length = add_record(blob, length, limit, route->wire_id, route->bytes, route->size);
        }
    }
    return length;
}

uint32_t sn_address_pack(const struct sn_address *address, enum sennit_address_form form,
                         uint8_t blob[SN_ADDRESS_MOST])
{
    bool compact = form == SENNIT_ADDRESS_COMPACT;
    uint32_t limit = (compact ? SENNIT_COMPACT_ADDRESS_SIZE : SN_ADDRESS_MOST - 1) - CRC_SIZE;
    memset(blob, 0, SN_ADDRESS_MOST);
    blob[0] = VERSION;
    blob[1] = compact ? FORM_COMPACT : FORM_FULL;
    sn_store64(blob + IDENTITY_AT, address->identity);
    memcpy(blob + SECRET_AT, address->secret, SN_SECRET_SIZE);
    uint32_t length = add_routes(blob, limit, &address->routes, compact);
    length = compact ? limit
                     : 1 + add_record(blob, length, limit, NAME_RECORD, address->name,
                                      strlen(address->name));
    uint16_t crc = sn_crc16(blob, length);
    memcpy(blob + length, &crc, CRC_SIZE);
    return length + CRC_SIZE;
}

/* Returns where the records end, or 0 if one runs past the blob. */
static uint32_t parse_records(struct sn_address *address, const uint8_t *blob, uint32_t length)
{
    uint32_t at = RECORDS_AT;
    while (at < length && blob[at] != 0) {
        if (length - at < RECORD_HEAD || length - at - RECORD_HEAD < blob[at + 1])
            return 0;
        const uint8_t *bytes = blob + at + RECORD_HEAD;
        if (blob[at] == NAME_RECORD)
            memcpy(address->name, bytes, sn_min(blob[at + 1], SN_NAME_SIZE - 1));
        else if (blob[at] < SN_WIRE_ID_END)
            sn_routes_add(&address->routes, blob[at], bytes, blob[at + 1]);
        at += RECORD_HEAD + blob[at + 1];
    }
    return at;
}

static bool parse_if_whole(struct sn_address *address, const uint8_t *blob, uint32_t length)
{
    uint16_t crc;
    if (length <= RECORDS_AT + CRC_SIZE)
        return false;
    uint32_t covered = length - CRC_SIZE, end = parse_records(address, blob, covered);
    if (end == 0 ||
        (blob[1] == FORM_COMPACT ? length != SENNIT_COMPACT_ADDRESS_SIZE : covered != end + 1))
        return false;
    memcpy(&crc, blob + covered, CRC_SIZE);
    return crc == sn_crc16(blob, covered);
}

int32_t sn_address_parse(struct sn_address *address, const uint8_t *blob, uint32_t length)
{
    if (length < IDENTITY_AT || (blob[1] != FORM_FULL && blob[1] != FORM_COMPACT))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "These %u bytes are not a worker address.", length);
    if (blob[0] != VERSION)
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS,
                       "The address has format version %u, and this library reads %u: upgrade it.",
                       blob[0], VERSION);
    *address = (struct sn_address){0};
    if (!parse_if_whole(address, blob, length))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS,
                       "The address of %u bytes is cut short or damaged: pass it whole, with its "
                       "exact length.",
                       length);
    address->identity = sn_load64(blob + IDENTITY_AT);
    memcpy(address->secret, blob + SECRET_AT, SN_SECRET_SIZE);
    return SENNIT_OK;
}
