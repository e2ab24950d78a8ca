/*
 * The frames of an open endpoint. All fields are little-endian, as every supported host is.
 * Operations are named by generation-checked ids, and memory by key and offset.
 */
#ifndef SN_PROTOCOL_WIRE_H
#define SN_PROTOCOL_WIRE_H

#include "base/error.h"
#include "memory/region.h"
#include "transport/transport.h"

enum {
    SN_WIRE_VERSION = 1,
    SN_MAX_AM_HEADER = 1024,
    SN_MAX_INJECT = 2048,
    SN_MAX_FAILURE_TEXT = 480
};

enum sn_frame_type {
    /*
     * Messages. The payload comes first, so that a device can receive it aligned; each later
     * field is there only if a flag says so. The header's id is an active message's id.
     *
     *     | frame header | payload | AM header | rkey | size | operation | immediate | last |
     *
     * The last word is the tag, or the size of an active message's header.
     */
    SN_FRAME_TAG = 1,
    SN_FRAME_AM = 2,
    /* Stream bytes, and nothing else. */
    SN_FRAME_STREAM = 3,
    /* struct sn_access_head, then extents. */
    SN_FRAME_GET = 4,
    /* struct sn_atomic_frame. The header's id is the atomic's code. */
    SN_FRAME_ATOMIC = 5,
    /* struct sn_array_head, some operands, and their compare values. The id is the code. */
    SN_FRAME_ARRAY = 6,
    /* struct sn_results_head, then what an ARRAY frame found. It stands for that frame's ack. */
    SN_FRAME_RESULTS = 7,
    /*
     * These three need SN_FEATURE_CALLS, and are messages whose last word is the caller's
     * operation. A call is otherwise an active message. A failure has a text as its payload, and a
     * code as its immediate value.
     */
    SN_FRAME_CALL = 8,
    SN_FRAME_REPLY = 9,
    SN_FRAME_FAILURE = 10,
    /* The header and the head of a bulk frame whose body lies in a GPU's memory. See gpu/ipc.c. */
    SN_FRAME_IPC_BULK = 15,

    /* Control frames are struct sn_control. These are their words. */

    /* Operation, status, value. Operation 0 says that an injected put failed. */
    SN_FRAME_ACK = 16,
    /*
     * Clear to send: the sender's operation, the receiver's operation, and the end of the bytes
     * wanted. On a link with a single copy, also their start, and the header's id is enum
     * sn_cts_kind.
     */
    SN_FRAME_CTS = 17,
    /* The sender's operation: drop its message if that is still unmatched. */
    SN_FRAME_RETRACT = 18,
    /* For these the header's id is the resource. Amount, and an enum sn_grant_answer. */
    SN_FRAME_GRANT = 19,
    /* The credit needed. */
    SN_FRAME_ASK = 20,
    /* None: give back credit that is not in use. */
    SN_FRAME_RECLAIM = 21,
    /* The amount of each resource. */
    SN_FRAME_RETURN = 22,
    /* The operation to ack. */
    SN_FRAME_PING = 23,
    /* None: all operations of this side have ended, and it will start no more. */
    SN_FRAME_CLOSE = 24,
    /* None: this side has sent and received a close. It is the last frame. */
    SN_FRAME_CLOSE_ACK = 25,
    /* The immediate value, and the size to report. The header's id is the notification's. */
    SN_FRAME_NOTIFY = 26,
    /* Region, secret, length, cookie. The header's id is the rights. */
    SN_FRAME_MAP = 27,
    /* Cookie. */
    SN_FRAME_NO_MAP = 28,
    /* None: please invite extra paths. See paths/search.c for these three. */
    SN_FRAME_ASK_PATHS = 32,
    /* A struct sn_route. The header's id is the number of its device. */
    SN_FRAME_ROUTE = 33,
    /* The end of the routes, and what a link must show to join. */
    SN_FRAME_INVITE_PATHS = 34,
    /* How many more of this link's stripes have arrived. */
    SN_FRAME_RECEIPT = 35,
    /* The two words that name registered memory, and the sender's number for this link. */
    SN_FRAME_ASK_KEY = 36,
    /* The same, and SN_KEY_GRANTED with that memory's key on that link's device, or 0. */
    SN_FRAME_KEY = 37,
    /* A window's number. The header's id is an enum sn_window_news. See transfer/window.c. */
    SN_FRAME_WINDOW = 38,
    /* The rkey of the sender's flush word, or 0. It is the first frame with SN_FEATURE_RDMA. */
    SN_FRAME_FLUSH_WORD = 40,
    /* Not a control frame, but as many zeros as a frame can hold. See paths/health.c. */
    SN_FRAME_PROBE = 46,
    /* None: a probe has come on this link, and the sender's own went before this. */
    SN_FRAME_PROOF = 47,
    /* None. The header's id is a step of GPU IPC. */
    SN_FRAME_IPC_STEP = 48,
    /* Region, secret: a striped put has landed, and may be counted. */
    SN_FRAME_LANDED = 52,
    /* The caller's operation, which will fetch no reply. It needs SN_FEATURE_CALLS. */
    SN_FRAME_CANCEL_CALL = 53,
    /* A channel, and the number of its frame that is next on this link. See paths/channel.c. */
    SN_FRAME_RESUME = 55,
    /* A channel, and how many of its frames have arrived. */
    SN_FRAME_CONFIRM = 56,
    /* A path and its generation. The header's id is an enum sn_loss_step. */
    SN_FRAME_PATH_LOST = 57,

    /* These two need SN_FEATURE_GROUPS. The first is SN_FRAME_TAG, in the tag space of groups. */
    SN_FRAME_GROUP = 60,
    /* Control: a struct sn_news. See collective/group.h. */
    SN_FRAME_GROUP_NEWS = 61,

    /* Types from here to SN_TYPE_BULK belong to the handshake. */
    SN_FRAME_HANDSHAKE = 64,

    /* Bulk frames, with a struct sn_data_head. */
    SN_FRAME_FRAGMENT = SN_TYPE_BULK | 1,
    SN_FRAME_DATA = SN_TYPE_BULK | 2,
    SN_FRAME_GET_DATA = SN_TYPE_BULK | 3,
    /* A bulk frame whose head is a struct sn_access_head, then extents. */
    SN_FRAME_PUT = SN_TYPE_BULK | 4
};

/* The id of a NO_MAP that a shortage has caused. It is only for a link that shares with care. */
enum {
    SN_NO_MAP_FOR_NOW = 1
};

/* The id of an ack that answers a GET. It is only for a link with a single copy. */
enum {
    SN_ACK_OF_GET = 1
};

enum sn_cts_kind {
    SN_CTS_FINAL,
    /* The receiver may still read the payload itself. It will ack, or send another CTS. */
    SN_CTS_WHILE_READING
};

enum sn_loss_step {
    /* The sender has closed that link. */
    SN_LOSS_NEWS,
    /* It has too, in answer. */
    SN_LOSS_ANSWER
};

enum sn_window_news {
    SN_WINDOW_MAPPED,
    SN_WINDOW_REFUSED,
    SN_WINDOW_WITHDRAWN
};

enum sn_message_flag {
    SN_MESSAGE_IMMEDIATE = 1 << 0,
    /* Ack it at this level. */
    SN_MESSAGE_DELIVERED = 1 << 1,
    SN_MESSAGE_MATCHED = 1 << 2,
    /* Ready to send: the payload waits at the sender for a CTS. */
    SN_MESSAGE_RTS = 1 << 3,
    /* The payload follows in fragments, before any other message. */
    SN_MESSAGE_LONG = 1 << 4,
    SN_MESSAGE_HEADER = 1 << 5,
    /* A tagged message of the second tag space. */
    SN_MESSAGE_SECOND_SPACE = 1 << 6,
    /*
     * An RTS whose payload the receiver may read. It then acks, and need send no CTS. On a link
     * with a single copy the rkey is as SN_RKEY_ says.
     */
    SN_MESSAGE_RKEY = 1 << 7,
    /* Only on a link with windows: the payload is the loan at that place, and is the receiver's. */
    SN_MESSAGE_LOANED = SN_MESSAGE_LONG | SN_MESSAGE_RKEY,

    SN_MESSAGE_ACKED = SN_MESSAGE_DELIVERED | SN_MESSAGE_MATCHED,
    SN_MESSAGE_HAS_OPERATION = SN_MESSAGE_ACKED | SN_MESSAGE_RTS,
    SN_MESSAGE_HAS_SIZE = SN_MESSAGE_RTS | SN_MESSAGE_LONG,
    SN_MESSAGE_KNOWN = (1 << 8) - 1
};

enum {
    SN_STREAM_END = 1 << 0
};

enum {
    /* On a bulk frame: it is a stripe, and wants a receipt. */
    SN_BULK_STRIPE = 1 << 7,
    /* On a get: it is a part of one that is large enough to stripe. */
    SN_GET_LARGE = 1 << 0
};

/*
 * On a link with a single copy an rkey is the payload's address, unless it has one of these bits.
 * The first makes it a place in a window. With the second, the address has a 64-bit count and then
 * as many pairs of an address and a length.
 */
#define SN_RKEY_WINDOW (UINT64_C(1) << 63)
#define SN_RKEY_LIST (UINT64_C(1) << 62)

/*
 * With SN_FEATURE_RDMA, the low half of an RTS's rkey may be just this. The word before it is then
 * the payload's address on the device, from 2^32 to 2^48.
 */
#define SN_RKEY_ADDRESSED (UINT64_C(1) << 22)

#define SN_KEY_GRANTED (UINT64_C(1) << 32)
/*
 * With SN_FEATURE_FAILOVER. The first is on a question and on its answer: the key need not suit
 * stripes. The second says that it gives no right to read.
 */
#define SN_KEY_SPARE (UINT64_C(1) << 33)
#define SN_KEY_UNREADABLE (UINT64_C(1) << 34)

enum sn_put_flag {
    SN_PUT_LAST = 1 << 0,
    SN_PUT_NOTIFY = 1 << 1
};

enum {
    /* On a put, a get or an array: more of the same access follows, so it is not counted. */
    SN_ACCESS_PART = 1 << 2,
    /* On an array, which may also have SN_PUT_NOTIFY: answer with its results. */
    SN_ARRAY_RESULTS = 1 << 0
};

enum sn_grant_answer {
    SN_GRANT_UNASKED,
    SN_GRANT_ENOUGH,
    SN_GRANT_DENIED
};

struct sn_control {
    uint64_t words[4];
};

/* With the header it fills a cache line, so that a body in a ring starts on the next. */
struct sn_data_head {
    uint64_t operation, offset;
    uint64_t reserved[5];
};

struct sn_access_head {
    struct sn_ticket ticket;
    uint64_t operation;
    /* For a put, the immediate value; for a get, the offset that the reply's bytes start from. */
    uint64_t value;
    /* See sn_notice. */
    uint64_t notice;
};

/* A notification's id, below the size that it reports. */
enum {
    SN_NOTICE_ID_BITS = 16
};

static inline uint64_t sn_notice(uint16_t id, uint64_t size)
{
    return size << SN_NOTICE_ID_BITS | id;
}

struct sn_extent {
    uint64_t offset, length;
};

/* An initiator has at most SN_MOST_UNANSWERED frames out that call for an ack. */
enum {
    SN_FRAME_EXTENTS = 128,
    SN_MOST_UNANSWERED = 1024
};

struct sn_access_frame {
    struct sn_access_head head;
    struct sn_extent extents[SN_FRAME_EXTENTS];
};
static_assert(sizeof(struct sn_access_frame) <= SN_BULK_HEAD_MOST, "a put's head fits");

struct sn_atomic_frame {
    struct sn_ticket ticket;
    uint64_t operation, offset, operand, compare;
};

/* Every frame of an array names the whole of it, so that a bad one is refused whole. */
struct sn_array_head {
    struct sn_access_head access;
    uint64_t offset;
    /* In bytes: the whole array, and the stretch of it that this frame is for. */
    uint32_t size, start, length;
    uint32_t element;
};

struct sn_results_head {
    uint64_t operation, start;
};

enum {
    SN_ARRAY_MOST = SN_MIB,
    /* The most bytes of operands and compare values, or of results, in one frame. */
    SN_ARRAY_FRAME_MOST = SN_MAX_INJECT
};

/* The bits of a handshake's features. */
enum {
    /* The handshake's DEMAND. It only tells a peer with no key from one of version 1.0. */
    SN_FEATURE_TLS = 1 << 8,
    /* GROUP and GROUP_NEWS frames. */
    SN_FEATURE_GROUPS = 1 << 16,
    /* ARRAY, RESULTS and LANDED frames, and SN_ACCESS_PART. */
    SN_FEATURE_ARRAYS = 1 << 24
};

/* FLUSH_WORD frames and SN_RKEY_ADDRESSED, on transports that have native access. */
#define SN_FEATURE_RDMA (UINT64_C(1) << 32)
/* CALL, REPLY, FAILURE and CANCEL_CALL frames. */
#define SN_FEATURE_CALLS (UINT64_C(1) << 41)
/* PROBE, PROOF, RESUME, CONFIRM and PATH_LOST frames, in place of RECEIPT. */
#define SN_FEATURE_FAILOVER (UINT64_C(1) << 44)
/* On udp, acks that list more than 256 packets. */
#define SN_FEATURE_WIDE_ACKS (UINT64_C(1) << 46)
/* ASK frames that are only wishes. */
#define SN_FEATURE_WISHES (UINT64_C(1) << 47)

/* The status that a frame's handler returns for a peer that breaks the protocol. */
static inline int32_t sn_violation(const char *what)
{
    return SN_FAIL(SENNIT_ERR_PROTOCOL, "it broke the protocol with %s", what);
}

/* Has the owner of a link end it, because the handler of one of its frames has failed. */
static inline void sn_refuse_frame(struct sn_link *link, int32_t status)
{
    link->events->failed(
        link, status, status == SENNIT_ERR_NO_MEMORY ? "this side is out of memory" : sn_cause());
}

#endif
