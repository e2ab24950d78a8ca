/*
 * What an fi_info's handle can name: a request to connect that has not been answered, or a passive
 * endpoint. Applications keep such an fi_info long after, so a handle is looked up before it is
 * used. Any thread may call these, with or without a domain's lock.
 */
#ifndef SNF_REQUEST_H
#define SNF_REQUEST_H

#include "endpoint_state.h"

/* With it begins the private data of both directions, which the application's then follows. */
enum {
    SNF_CM_MAGIC = 0x6d634e53
};

struct snf_question {
    uint32_t magic;
    /* The port that the client has in its name, or 0. */
    uint16_t port, reserved;
    char data[SNF_CM_DATA_SIZE];
};

struct snf_answer {
    uint32_t magic;
    /* Where the accepting endpoint listens, and what to show there. A rejection has port 0. */
    uint16_t port, reserved;
    uint8_t cookie[SNF_COOKIE_SIZE];
    /* The client, as the server sees it. */
    union snf_place client;
    char data[SNF_CM_DATA_SIZE];
};

struct snf_request {
    struct fid fid;
    /* Each has its own, which tells it from a later one at the same address. */
    uint64_t number;
    /* NULL in the record of a passive endpoint itself. */
    sennit_message *message;
    const struct fid *passive;
    /* Where the passive endpoint listens, and where the client is. */
    union snf_place place, client;
    struct snf_request *next;
};

/* Returns the handle, or NULL without memory. */
struct fid *snf_request_add(const struct snf_request *draft);

/* Copies the record of a handle, if it has one. */
bool snf_request_find(const struct fid *handle, struct snf_request *copy);

/* Sends the answer with the application's data, and ends the request. A number of 0 takes any. */
int snf_request_answer(const struct fid *handle, uint64_t number, struct snf_answer *answer,
                       const void *data, size_t size);

/* Ends a passive endpoint's record, and rejects the requests that it still has. */
void snf_requests_drop(const struct fid *passive);

/* Cuts the application's private data to what fits, as libfabric asks, with a line in the log. */
int snf_fit_cm_data(const void *data, size_t *size);

#endif
