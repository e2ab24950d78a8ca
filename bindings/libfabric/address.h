/*
 * The names of endpoints. The provider's own format has 64 bytes, and is one of three things: a
 * worker's address; a place, which is a host and a port; or a reference to a peer that has
 * connected and has no address. In the sockaddr formats every name is a place.
 */
#ifndef SNF_ADDRESS_H
#define SNF_ADDRESS_H

#include "provider.h"

#include <netdb.h>
#include <netinet/in.h>

/* All zeros is no place. */
union snf_place {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* The first two bytes tell these from each other, from a worker's address and from a sockaddr. */
enum snf_name_kind {
    SNF_NAME_PLACE = 0x5053,
    SNF_NAME_REFERENCE = 0x5253
};

/* Bytes that are not in use are zero. */
union snf_name {
    uint8_t bytes[SNF_ADDRESS_SIZE];
    struct {
        uint16_t kind;
        union snf_place place;
        /* Of a reference, which is good only for the libfabric endpoint that gave it. */
        uint64_t identity;
        sennit_endpoint *link;
    };
};

enum {
    SNF_HOST_SIZE = 64
};

/* ---- Places ---- */

uint16_t snf_place_port(const union snf_place *place);
void snf_place_set_port(union snf_place *place, uint16_t port);
bool snf_place_is_wildcard(const union snf_place *place);
void snf_place_host(const union snf_place *place, char host[static SNF_HOST_SIZE]);
uint32_t snf_format_of(const union snf_place *place);
union snf_name snf_name_of_place(const union snf_place *place);

/* ---- Names ---- */

/* Reads a name of any format. Returns false if it is none, or is longer than `length`. */
bool snf_name_read(union snf_name *name, const void *bytes, size_t length);

/* How far one name in an array of this format lies from the next. */
size_t snf_name_stride(uint32_t format, const void *bytes);

/* Copies what fits in `*length`, and sets that to the full length. Returns whether all did. */
bool snf_name_write(const union snf_name *name, uint32_t format, void *to, size_t *length);

/* The identity of its worker, or for a place a hash. */
uint64_t snf_name_key(const union snf_name *name);

/* As snprintf. snf_name_resolve reads it back. */
int snf_name_print(const union snf_name *name, char *text, size_t capacity);

/* For the node and the service of fi_getinfo, with its flags. The log says why it failed. */
int snf_name_resolve(union snf_name *name, const char *node, const char *service, uint32_t format,
                     uint64_t flags);

#endif
