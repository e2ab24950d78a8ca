#include "atomic.h"

#include "transfer.h"

#include <string.h>

enum family {
    NON_FETCHING,
    FETCHING,
    COMPARING
};

struct list {
    const struct fi_ioc *pieces;
    size_t count;
};

struct atomic {
    enum family family;
    enum fi_datatype datatype;
    enum fi_op op;
    struct list operand, compare, result;
    fi_addr_t peer;
    uint64_t offset, key;
    void *context;
};

/* This and the next give 0 for what Sennit does not have. */
static size_t width_of(enum fi_datatype datatype)
{
    if (datatype == FI_INT32 || datatype == FI_UINT32)
        return sizeof(uint32_t);
    return datatype == FI_INT64 || datatype == FI_UINT64 ? sizeof(uint64_t) : 0;
}

static uint32_t code_of(enum family family, enum fi_op op)
{
    if (family == COMPARING)
        return op == FI_CSWAP ? SENNIT_ATOMIC_COMPARE_SWAP : 0;
    switch (op) {
    case FI_SUM:
        return SENNIT_ATOMIC_ADD;
    case FI_BAND:
        return SENNIT_ATOMIC_AND;
    case FI_BOR:
        return SENNIT_ATOMIC_OR;
    case FI_BXOR:
        return SENNIT_ATOMIC_XOR;
    case FI_ATOMIC_WRITE:
        return SENNIT_ATOMIC_SWAP;
    case FI_ATOMIC_READ:
        return family == FETCHING ? SENNIT_ATOMIC_ADD : 0;
    default:
        return 0;
    }
}

static int check(enum family family, enum fi_datatype datatype, enum fi_op op, size_t *most)
{
    if (width_of(datatype) == 0 || code_of(family, op) == 0)
        return -FI_EOPNOTSUPP;
    if (most)
        *most = 1;
    return 0;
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
    int result = check(family, datatype, op, NULL);
    if (result == 0 && attr)
        *attr = (struct fi_atomic_attr){.count = 1, .size = width_of(datatype)};
    return result;
}

/* Finds the only element of a list. */
static int find_element(struct list list, void **element)
{
    *element = NULL;
    for (size_t i = 0; list.pieces && i < list.count; i++) {
        if (list.pieces[i].count > (*element ? 0 : 1))
            return -FI_EMSGSIZE;
        if (list.pieces[i].count == 1)
            *element = list.pieces[i].addr;
    }
    return *element ? 0 : -FI_EINVAL;
}

static int load(struct list list, size_t width, uint64_t *value)
{
    void *element;
    int result = find_element(list, &element);
    if (result == 0)
        memcpy(value, element, width);
    return result;
}

struct arguments {
    uint32_t code;
    uint64_t operand, compare;
    void *result;
};

static int read_arguments(const struct atomic *atomic, struct arguments *arguments)
{
    size_t width = width_of(atomic->datatype);
    *arguments = (struct arguments){.code = code_of(atomic->family, atomic->op) |
                                            (width == sizeof(uint32_t) ? SENNIT_ATOMIC_32 : 0)};
    int result = check(atomic->family, atomic->datatype, atomic->op, NULL);
    if (result == 0 && atomic->op != FI_ATOMIC_READ)
        result = load(atomic->operand, width, &arguments->operand);
    if (result == 0 && atomic->family == COMPARING)
        result = load(atomic->compare, width, &arguments->compare);
    if (result == 0 && atomic->family != NON_FETCHING)
        result = find_element(atomic->result, &arguments->result);
    return result;
}

static ssize_t post_entered(struct snf_endpoint *endpoint, const struct atomic *atomic,
                            uint64_t flags)
{
    bool fetches = atomic->family != NON_FETCHING;
    struct arguments arguments;
    sennit_op_options options;
    sennit_key *key;
    if (flags & FI_REMOTE_CQ_DATA)
        return -FI_EBADFLAGS;
    int result =
        snf_options(endpoint, fetches ? SNF_READ_COUNTER : SNF_WRITE_COUNTER, flags, &options);
    if (result < 0 || (result = read_arguments(atomic, &arguments)) < 0 ||
        (result = snf_open_key(endpoint, atomic->peer, atomic->key, &key)) < 0)
        return result;
    options.flags |= fetches ? SENNIT_OP_MARK : 0;
    result = snf_posted(endpoint, atomic->peer,
                        sennit_atomic(key, atomic->offset, arguments.code, arguments.operand,
                                      arguments.compare, arguments.result, &options,
                                      (uintptr_t)atomic->context));
    sennit_key_release(key);
    return result;
}

static ssize_t post(struct fid_ep *ep, const struct atomic *atomic, uint64_t flags)
{
    return snf_leave(ep, post_entered(snf_enter(ep), atomic, flags));
}

static ssize_t post_msg(struct fid_ep *ep, enum family family, const struct fi_msg_atomic *msg,
                        struct list compare, struct list result, uint64_t flags)
{
    if (msg->rma_iov_count != 1 || !msg->rma_iov || msg->rma_iov->count == 0)
        return -FI_EINVAL;
    const struct atomic atomic = {.family = family,
                                  .datatype = msg->datatype,
                                  .op = msg->op,
                                  .operand = {msg->msg_iov, msg->iov_count},
                                  .compare = compare,
                                  .result = result,
                                  .peer = msg->addr,
                                  .offset = msg->rma_iov->addr,
                                  .key = msg->rma_iov->key,
                                  .context = msg->context};
    return post(ep, &atomic, flags);
}

/* ---- The forms ---- */

static const struct list none;

static ssize_t plain_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype datatype,
                            enum fi_op op, void *context)
{
    const struct atomic atomic = {NON_FETCHING, datatype, op,     {iov, count}, none,
                                  none,         to,       offset, key,          context};
    (void)desc;
    return post(ep, &atomic, snf_tx_defaults(ep));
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
    const struct atomic atomic = {NON_FETCHING, datatype, op,     {&operand, 1}, none,
                                  none,         to,       offset, key,           NULL};
    return post(ep, &atomic, SNF_SILENT);
}

static ssize_t fetching_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                               size_t count, struct fi_ioc *results, void **result_desc,
                               size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                               enum fi_datatype datatype, enum fi_op op, void *context)
{
    const struct atomic atomic = {
        FETCHING, datatype, op,  {iov, count}, none, {results, result_count},
        to,       offset,   key, context};
    (void)desc, (void)result_desc;
    return post(ep, &atomic, snf_tx_defaults(ep));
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
    (void)result_desc;
    return post_msg(ep, FETCHING, msg, none, (struct list){results, result_count}, flags);
}

static ssize_t comparing_vector(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                                size_t count, const struct fi_ioc *compares, void **compare_desc,
                                size_t compare_count, struct fi_ioc *results, void **result_desc,
                                size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                                enum fi_datatype datatype, enum fi_op op, void *context)
{
    const struct atomic atomic = {
        COMPARING, datatype, op,  {iov, count}, {compares, compare_count}, {results, result_count},
        to,        offset,   key, context};
    (void)desc, (void)compare_desc, (void)result_desc;
    return post(ep, &atomic, snf_tx_defaults(ep));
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
    (void)compare_desc, (void)result_desc;
    return post_msg(ep, COMPARING, msg, (struct list){compares, compare_count},
                    (struct list){results, result_count}, flags);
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
