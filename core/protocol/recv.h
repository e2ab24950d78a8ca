/* Receives: posting them, and bringing a matched message into one. */
#ifndef SN_PROTOCOL_RECV_H
#define SN_PROTOCOL_RECV_H

#include "protocol/message.h"
#include "protocol/native.h"

/* Receives with any of these flags take a message, and not bytes straight from the link. */
enum {
    SN_RECV_SPECIAL = SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM | SENNIT_OP_MULTI
};

struct sn_recv {
    struct sn_request request;
    /* Its group is NULL unless it is posted. */
    struct sn_posted posted;
    /* The multi-receive that this is one message of. */
    struct sn_recv *whole;
    union {
        /* While the payload is being fetched. */
        struct {
            struct sn_envelope envelope;
            /* While the device reads it, `received` counts the bytes that have been asked for. */
            uint64_t received, expected;
            struct sn_mover mover;
            /* The library-owned message that it fills. */
            struct sn_message *message;
        } fetch;
        struct {
            uint64_t used, min_free, parts;
            int32_t status;
        } multi;
    };
};
static_assert(sizeof(struct sn_recv) <= SN_REQUEST_SIZE, "a receive is a request");

extern const struct sn_request_ops sn_recv_ops;

static inline struct sn_recv *sn_recv_of(struct sn_posted *posted)
{
    return SN_CONTAINER(posted, struct sn_recv, posted);
}

/* As sn_request_create. For SENNIT_OP_ALLOCATE the buffer has no memory, and its size is a limit.
 */
SN_HOT_INLINE struct sn_recv *sn_recv_create(struct sn_protocol *protocol, struct sn_op *op,
                                             const struct sn_buffer *buffer)
{
    struct sn_recv *recv = sn_request_create(&protocol->engine, &sn_recv_ops, op, buffer);
    if (SN_LIKELY(recv)) {
        recv->posted.group = NULL;
        recv->whole = NULL;
    }
    return recv;
}

/* Gives an ordinary receive a message with its payload at hand, or with NULL an offer. */
void sn_recv_deliver(struct sn_recv *recv, const struct sn_envelope *envelope, const char *payload);

/*
 * Offers a message, which is in no list, to a receive of any kind. Returns false if the receive
 * has ended, or stopped matching, without taking it.
 */
bool sn_recv_take(struct sn_recv *recv, struct sn_message *message);

/* For sennit_message_recv. Takes over the message and the buffer if it succeeds. */
int32_t sn_recv_message(struct sn_message *message, struct sn_buffer *buffer, struct sn_op *op);

int32_t sn_recv_place(struct sn_peer *peer, struct sn_bulk *bulk);
void sn_recv_placed(const struct sn_bulk *bulk, uint32_t size);

/*
 * Has a long eager message fill an ordinary receive as it arrives. Returns false, having done
 * nothing, unless the buffer is one run of host memory that holds all of it.
 */
bool sn_recv_await_fragments(struct sn_recv *recv, const struct sn_envelope *envelope);
int32_t sn_recv_place_fragment(struct sn_recv *recv, struct sn_bulk *bulk, uint64_t offset);
void sn_recv_fragment_placed(struct sn_recv *recv, uint32_t size);

#endif
