#include "atomic.h"

#include "access.h"
#include "transfer.h"

#include <stdlib.h>

enum family {
    NON_FETCHING,
    FETCHING,
    COMPARING
};

enum {
    FEW_PIECES = 8
};

struct list {
    const struct fi_ioc *pieces;
    size_t count;
    void **descs;
};

struct atomic {
    enum family family;
    enum fi_datatype datatype;
    enum fi_op op;
    struct list operand, compare, result;
    fi_addr_t peer;
    const struct fi_rma_ioc *remote;
    size_t remote_count;
    void *context;
    uint64_t data;
};

/* This and the next give 0 for what Sennit does not have. */
static uint32_t element_of(enum fi_datatype datatype)
{
    static const uint8_t elements[] = {
        [FI_INT8] = SENNIT_TYPE_INT8,
        [FI_UINT8] = SENNIT_TYPE_UINT8,
        [FI_INT16] = SENNIT_TYPE_INT16,
        [FI_UINT16] = SENNIT_TYPE_UINT16,
        [FI_INT32] = SENNIT_TYPE_INT32,
        [FI_UINT32] = SENNIT_TYPE_UINT32,
        [FI_INT64] = SENNIT_TYPE_INT64,
        [FI_UINT64] = SENNIT_TYPE_UINT64,
        [FI_FLOAT] = SENNIT_TYPE_FLOAT32,
        [FI_DOUBLE] = SENNIT_TYPE_FLOAT64,
        [FI_FLOAT_COMPLEX] = SENNIT_TYPE_COMPLEX64,
        [FI_DOUBLE_COMPLEX] = SENNIT_TYPE_COMPLEX128,
        [FI_INT128] = SENNIT_TYPE_INT128,
        [FI_UINT128] = SENNIT_TYPE_UINT128,
    };
    return (size_t)datatype < sizeof elements ? elements[datatype] : 0;
}

static uint32_t code_of(enum family family, enum fi_op op)
{
    static const uint8_t codes[] = {
        [FI_MIN] = SENNIT_OPERATOR_MIN,
        [FI_MAX] = SENNIT_OPERATOR_MAX,
        [FI_SUM] = SENNIT_OPERATOR_SUM,
        [FI_PROD] = SENNIT_OPERATOR_PRODUCT,
        [FI_LOR] = SENNIT_OPERATOR_LOGICAL_OR,
        [FI_LAND] = SENNIT_OPERATOR_LOGICAL_AND,
        [FI_BOR] = SENNIT_OPERATOR_OR,
        [FI_BAND] = SENNIT_OPERATOR_AND,
        [FI_LXOR] = SENNIT_OPERATOR_LOGICAL_XOR,
        [FI_BXOR] = SENNIT_OPERATOR_XOR,
        [FI_ATOMIC_READ] = SENNIT_OPERATOR_READ,
        [FI_ATOMIC_WRITE] = SENNIT_OPERATOR_WRITE,
        [FI_CSWAP] = SENNIT_OPERATOR_SWAP_IF_EQUAL,
        [FI_CSWAP_NE] = SENNIT_OPERATOR_SWAP_IF_UNEQUAL,
        [FI_CSWAP_LE] = SENNIT_OPERATOR_SWAP_IF_AT_MOST,
        [FI_CSWAP_LT] = SENNIT_OPERATOR_SWAP_IF_LESS,
        [FI_CSWAP_GE] = SENNIT_OPERATOR_SWAP_IF_AT_LEAST,
        [FI_CSWAP_GT] = SENNIT_OPERATOR_SWAP_IF_GREATER,
        [FI_MSWAP] = SENNIT_OPERATOR_SWAP_MASKED,
    };
    bool fits =
        (op >= FI_CSWAP) == (family == COMPARING) && (op != FI_ATOMIC_READ || family == FETCHING);
    return fits && (size_t)op < sizeof codes ? codes[op] : 0;
}

/* Returns the width of an element, or an error. */
static int width_of(enum family family, enum fi_datatype datatype, enum fi_op op)
{
    int32_t width = sennit_atomic_array_width(element_of(datatype), code_of(family, op));
    return width > 0 ? width : -FI_EOPNOTSUPP;
}

static int check(enum family family, enum fi_datatype datatype, enum fi_op op, size_t *most)
{
    int width = width_of(family, datatype, op);
    if (width > 0 && most)
        *most = SNF_MOST_ATOMIC_BYTES / width;
    return width > 0 ? 0 : width;
}

int snf_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags)
{
    (void)domain;
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags == FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    enum family family = flags == 0                 ? NON_FETCHING
                         : flags == FI_FETCH_ATOMIC ? FETCHING
                                                    : COMPARING;
    int width = width_of(family, datatype, op);
    if (width > 0 && attr)
        *attr = (struct fi_atomic_attr){.count = SNF_MOST_ATOMIC_BYTES / width, .size = width};
    return width > 0 ? 0 : width;
}

/* ---- From lists of elements to vectors of bytes ---- */

/* A count that is past the limit stays past it, and does not overflow. */
static size_t bounded(size_t count)
{
    return count <= SNF_MOST_ATOMIC_BYTES ? count : SNF_MOST_ATOMIC_BYTES + 1;
}

static size_t count_elements(struct list list)
{
    size_t count = 0;
    for (size_t i = 0; list.pieces && i < list.count; i++)
        count += bounded(list.pieces[i].count);
    return count;
}

/* Adds the first `count` elements of a list to a vector. False if it has fewer. */
static bool add_elements(struct snf_buffer *vector, struct list list, size_t count, size_t width)
{
    for (size_t i = 0; list.pieces && i < list.count && count > 0; i++) {
        const size_t taken = list.pieces[i].count < count ? list.pieces[i].count : count;
        if (taken > 0)
            ((sennit_iovec *)vector->data)[vector->size++] =
                (sennit_iovec){list.pieces[i].addr, taken * width};
        count -= taken;
    }
    vector->flags |= snf_memory_of_any(list.descs, list.count);
    return count == 0;
}

/* A vector of one piece costs Sennit an allocation that a plain buffer does not. */
static struct snf_buffer simplest(struct snf_buffer vector)
{
    const sennit_iovec *first = vector.data;
    if (vector.size > 1)
        return (struct snf_buffer){vector.data, vector.size, vector.flags | SENNIT_OP_VECTOR};
    return (struct snf_buffer){vector.size ? first->data : NULL, vector.size ? first->size : 0,
                               vector.flags};
}

/* `room` has a place for every piece of the three lists. */
static int describe_buffers(struct snf_transfer *transfer, const struct atomic *atomic,
                            sennit_iovec *room)
{
    const size_t width = transfer->width;
    const size_t count = count_elements(transfer->inputs > 0 ? atomic->operand : atomic->result);
    if (count * width > SNF_MOST_ATOMIC_BYTES)
        return -FI_EMSGSIZE;
    struct snf_buffer inputs = {room, 0, 0};
    bool enough = add_elements(&inputs, atomic->operand, transfer->inputs > 0 ? count : 0, width) &&
                  add_elements(&inputs, atomic->compare, transfer->inputs > 1 ? count : 0, width);
    struct snf_buffer results = {room + inputs.size, 0, 0};
    if (!enough ||
        !add_elements(&results, atomic->result, atomic->family == NON_FETCHING ? 0 : count, width))
        return -FI_EINVAL;
    transfer->buffer = simplest(inputs);
    transfer->results = simplest(results);
    transfer->size = count * width;
    return 0;
}

static ssize_t post_with(struct fid_ep *ep, const struct atomic *atomic, uint64_t flags,
                         uint32_t width, sennit_iovec *room)
{
    const bool fetches = atomic->family != NON_FETCHING;
    struct fi_rma_iov remote[SNF_MOST_REMOTE_PIECES];
    struct snf_transfer transfer = {.post = snf_access_post,
                                    .kind = SENNIT_KIND_ATOMIC,
                                    .role = fetches ? SNF_READ_COUNTER : SNF_WRITE_COUNTER,
                                    .op_flags = fetches ? SENNIT_OP_MARK : 0,
                                    .flags = flags,
                                    .peer = atomic->peer,
                                    .context = atomic->context,
                                    .data = atomic->data,
                                    .remote = remote,
                                    .remote_count = atomic->remote_count,
                                    .inputs = atomic->op == FI_ATOMIC_READ  ? 0
                                              : atomic->family == COMPARING ? 2
                                                                            : 1,
                                    .element = element_of(atomic->datatype),
                                    .code = code_of(atomic->family, atomic->op),
                                    .width = width};
    for (size_t i = 0; i < atomic->remote_count; i++)
        remote[i] =
            (struct fi_rma_iov){atomic->remote[i].addr, bounded(atomic->remote[i].count) * width,
                                atomic->remote[i].key};
    int result = describe_buffers(&transfer, atomic, room);
    if (result < 0)
        return result;
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, snf_access_post(endpoint, &transfer));
}

static ssize_t post(struct fid_ep *ep, const struct atomic *atomic, uint64_t flags)
{
    const int width = width_of(atomic->family, atomic->datatype, atomic->op);
    if (width < 0)
        return width;
    if (atomic->operand.count > SNF_MOST_PIECES || atomic->compare.count > SNF_MOST_PIECES ||
        atomic->result.count > SNF_MOST_PIECES || atomic->remote_count > SNF_MOST_REMOTE_PIECES ||
        (atomic->remote_count > 0 && !atomic->remote))
        return -FI_EINVAL;
    const size_t pieces = atomic->operand.count + atomic->compare.count + atomic->result.count;
    sennit_iovec few[FEW_PIECES], *room = pieces <= FEW_PIECES ? few : calloc(pieces, sizeof *room);
    ssize_t result = room ? post_with(ep, atomic, flags, width, room) : -FI_ENOMEM;
    if (room != few)
        free(room);
    return result;
}

static ssize_t post_msg(struct fid_ep *ep, enum family family, const struct fi_msg_atomic *msg,
                        struct list compare, struct list result, uint64_t flags)
{
    const struct atomic atomic = {.family = family,
                                  .datatype = msg->datatype,
                                  .op = msg->op,
                                  .operand = {msg->msg_iov, msg->iov_count, msg->desc},
                                  .compare = compare,
                                  .result = result,
                                  .peer = msg->addr,
                                  .remote = msg->rma_iov,
                                  .remote_count = msg->rma_iov_count,
                                  .context = msg->context,
                                  .data = msg->data};
    return post(ep, &atomic, flags);
}

/* What the forms with one remote piece say, besides their lists. */
struct call {
    fi_addr_t peer;
    uint64_t offset, key;
    enum fi_datatype datatype;
    enum fi_op op;
    void *context;
};

static ssize_t post_one(struct fid_ep *ep, enum family family, struct list operand,
                        struct list compare, struct list result, struct call call, uint64_t flags)
{
    const struct fi_rma_ioc remote = {call.offset, SIZE_MAX, call.key};
    const struct fi_msg_atomic msg = {
        operand.pieces, operand.descs, operand.count, call.peer, &remote, 1,
        call.datatype,  call.op,       call.context,  0};
    return post_msg(ep, family, &msg, compare, result, flags);
}

/* ---- The forms ---- */

static const struct list none;

static ssize_t plain_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype datatype,
                            enum fi_op op, void *context)
{
    return post_one(ep, NON_FETCHING, (struct list){iov, count, desc}, none, none,
                    (struct call){to, offset, key, datatype, op, context}, snf_tx_defaults(ep));
}

static ssize_t plain(struct fid_ep *ep, const void *data, size_t count, void *desc, fi_addr_t to,
                     uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                     void *context)
{
    const struct fi_ioc operand = {(void *)data, count};
    return plain_vector(ep, &operand, &desc, 1, to, offset, key, datatype, op, context);
}

static ssize_t plain_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
    return post_msg(ep, NON_FETCHING, msg, none, none, flags);
}

static ssize_t inject(struct fid_ep *ep, const void *data, size_t count, fi_addr_t to,
                      uint64_t offset, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
    const struct fi_ioc operand = {(void *)data, count};
    return post_one(ep, NON_FETCHING, (struct list){&operand, 1, NULL}, none, none,
                    (struct call){to, offset, key, datatype, op, NULL}, FI_INJECT | SNF_SILENT);
}

static ssize_t fetching_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                               size_t count, struct fi_ioc *results, void **result_desc,
                               size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                               enum fi_datatype datatype, enum fi_op op, void *context)
{
    return post_one(ep, FETCHING, (struct list){iov, count, desc}, none,
                    (struct list){results, result_count, result_desc},
                    (struct call){to, offset, key, datatype, op, context}, snf_tx_defaults(ep));
}

static ssize_t fetching(struct fid_ep *ep, const void *data, size_t count, void *desc, void *result,
                        void *result_desc, fi_addr_t to, uint64_t offset, uint64_t key,
                        enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct fi_ioc operand = {(void *)data, count}, place = {result, count};
    return fetching_vector(ep, &operand, &desc, 1, &place, &result_desc, 1, to, offset, key,
                           datatype, op, context);
}

static ssize_t fetching_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                            struct fi_ioc *results, void **result_desc, size_t result_count,
                            uint64_t flags)
{
    return post_msg(ep, FETCHING, msg, none, (struct list){results, result_count, result_desc},
                    flags);
}

static ssize_t comparing_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                                size_t count, const struct fi_ioc *compares, void **compare_desc,
                                size_t compare_count, struct fi_ioc *results, void **result_desc,
                                size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                                enum fi_datatype datatype, enum fi_op op, void *context)
{
    return post_one(ep, COMPARING, (struct list){iov, count, desc},
                    (struct list){compares, compare_count, compare_desc},
                    (struct list){results, result_count, result_desc},
                    (struct call){to, offset, key, datatype, op, context}, snf_tx_defaults(ep));
}

static ssize_t comparing(struct fid_ep *ep, const void *data, size_t count, void *desc,
                         const void *compare, void *compare_desc, void *result, void *result_desc,
                         fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype datatype,
                         enum fi_op op, void *context)
{
    struct fi_ioc operand = {(void *)data, count}, expected = {(void *)compare, count},
                  place = {result, count};
    return comparing_vector(ep, &operand, &desc, 1, &expected, &compare_desc, 1, &place,
                            &result_desc, 1, to, offset, key, datatype, op, context);
}

static ssize_t comparing_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                             const struct fi_ioc *compares, void **compare_desc,
                             size_t compare_count, struct fi_ioc *results, void **result_desc,
                             size_t result_count, uint64_t flags)
{
    return post_msg(ep, COMPARING, msg, (struct list){compares, compare_count, compare_desc},
                    (struct list){results, result_count, result_desc}, flags);
}

static int plain_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *most)
{
    (void)ep;
    return check(NON_FETCHING, datatype, op, most);
}

static int fetching_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *most)
{
    (void)ep;
    return check(FETCHING, datatype, op, most);
}

static int comparing_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
                           size_t *most)
{
    (void)ep;
    return check(COMPARING, datatype, op, most);
}

struct fi_ops_atomic snf_atomic_ops = {
    .size = sizeof snf_atomic_ops,
    .write = plain,
    .writev = plain_vector,
    .writemsg = plain_msg,
    .inject = inject,
    .readwrite = fetching,
    .readwritev = fetching_vector,
    .readwritemsg = fetching_msg,
    .compwrite = comparing,
    .compwritev = comparing_vector,
    .compwritemsg = comparing_msg,
    .writevalid = plain_valid,
    .readwritevalid = fetching_valid,
    .compwritevalid = comparing_valid,
};
