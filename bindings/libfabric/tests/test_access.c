/* Reads, writes and atomics. Both sides register a window, and each works on the other's. */
#include "support.h"

#include <rdma/fi_trigger.h>

#define DATA UINT64_C(0x8877665544332211)

static const uint64_t WROTE = FI_RMA | FI_WRITE, READ = FI_RMA | FI_READ,
                      BOTH_WAYS = FI_REMOTE_READ | FI_REMOTE_WRITE;

struct window {
    struct side *side;
    struct fid_mr *mr;
    char *bytes;
    uint64_t peer_key;
};

static struct window open_window(struct side *side, size_t size, uint64_t access, uint64_t key)
{
    struct window window = {.side = side, .bytes = calloc(1, size)};
    OK(fi_mr_reg(side->domain, window.bytes, size, access, 0, key, 0, &window.mr, NULL));
    window.peer_key = trade(side, fi_mr_key(window.mr));
    return window;
}

static void close_window(const struct window *window)
{
    meet(window->side);
    OK(fi_close(&window->mr->fid));
    free(window->bytes);
}

enum form {
    FLAT,
    VECTOR,
    DESCRIBED,
    PLAIN_FORMS,
    COPIED = PLAIN_FORMS,
    INJECTED,
    INJECTED_WITH_DATA,
    WITH_DATA,
    DESCRIBED_WITH_DATA,
    WRITE_FORMS
};

enum {
    OFFSET = 3
};

static ssize_t transfer(const struct window *w, bool write, enum form form, char *bytes,
                        size_t size)
{
    struct fid_ep *ep = w->side->ep;
    const fi_addr_t peer = w->side->peer;
    const uint64_t key = w->peer_key;
    const struct iovec pieces[] = {{bytes, size / 3}, {bytes + size / 3, size - size / 3}};
    const struct fi_rma_iov remote = {OFFSET, size, key};
    const struct fi_msg_rma msg = {pieces, NULL, 2, peer, &remote, 1, bytes, DATA};
    switch (form) {
    case FLAT:
        return write ? fi_write(ep, bytes, size, NULL, peer, OFFSET, key, bytes)
                     : fi_read(ep, bytes, size, NULL, peer, OFFSET, key, bytes);
    case VECTOR:
        return (write ? fi_writev : fi_readv)(ep, pieces, NULL, 2, peer, OFFSET, key, bytes);
    case DESCRIBED:
        return (write ? fi_writemsg : fi_readmsg)(ep, &msg, FI_DELIVERY_COMPLETE);
    case INJECTED:
        return fi_inject_write(ep, bytes, size, peer, OFFSET, key);
    case INJECTED_WITH_DATA:
        return fi_inject_writedata(ep, bytes, size, DATA, peer, OFFSET, key);
    case WITH_DATA:
        return fi_writedata(ep, bytes, size, NULL, DATA, peer, OFFSET, key, bytes);
    default:
        return fi_writemsg(ep, &msg, form == COPIED ? FI_INJECT : FI_REMOTE_CQ_DATA);
    }
}

static void write_one(const struct window *window, enum form form, size_t size)
{
    struct side *side = window->side;
    char *bytes = new_pattern(size, form);
    uint64_t before = fi_cntr_read(side->writes);
    OK(transfer(window, true, form, bytes, size));
    if (form >= COPIED && form <= INJECTED_WITH_DATA)
        memset(bytes, 0, size);
    if (form >= INJECTED_WITH_DATA) {
        const uint64_t flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
        const struct fi_cq_tagged_entry entry = expect_from(side->rx, NULL, flags, side->peer);
        assert_int_equal(entry.data, DATA);
        assert_int_equal(entry.len, size);
        assert_pattern(window->bytes + OFFSET, size, form);
    }
    OK(fi_cntr_wait(side->writes, before + 1, PATIENCE_MS));
    if (form != INJECTED && form != INJECTED_WITH_DATA)
        expect(side->tx, bytes, WROTE);
    meet(side);
    assert_pattern(window->bytes + OFFSET, size, form);
    assert_int_equal(window->bytes[OFFSET - 1] | window->bytes[OFFSET + size], 0);
    meet(side);
    free(bytes);
}

static void every_form_of_a_write(struct side *side)
{
    const size_t inject_size = side->info->tx_attr->inject_size, sizes[] = {0, inject_size, LARGE};
    struct window window = open_window(side, LARGE + 8, FI_REMOTE_WRITE, 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (enum form form = 0; form < WRITE_FORMS; form++) {
            if (sizes[i] <= inject_size || form < COPIED || form > INJECTED_WITH_DATA)
                write_one(&window, form, sizes[i]);
        }
    }
    expect_nothing(side->tx);
    expect_nothing(side->rx);
    assert_int_equal(fi_cntr_read(side->reads) + fi_cntr_read(side->receives), 0);
    close_window(&window);
}

static void every_form_of_a_read(struct side *side)
{
    const size_t sizes[] = {0, 100, LARGE};
    struct window window = open_window(side, LARGE + OFFSET, FI_REMOTE_READ, UINT64_MAX - 1);
    char *bytes = new_pattern(LARGE, side->second);
    memcpy(window.bytes + OFFSET, bytes, LARGE);
    meet(side);
    for (size_t i = 0; i < COUNT(sizes) * PLAIN_FORMS; i++) {
        size_t size = sizes[i / PLAIN_FORMS];
        memset(bytes, 0, LARGE);
        OK(transfer(&window, false, i % PLAIN_FORMS, bytes, size));
        expect(side->tx, bytes, READ);
        assert_pattern(bytes, size, !side->second);
        assert_int_equal(fi_cntr_read(side->reads), i + 1);
    }
    free(bytes);
    close_window(&window);
}

static void the_target_checks_key_bounds_and_rights(struct side *side)
{
    struct window window = open_window(side, 16, FI_REMOTE_READ, 5), wrong = window;
    char bytes[16] = {1};
    wrong.peer_key = 6;
    OK(transfer(&wrong, false, FLAT, bytes, 1));
    assert_int_equal(expect_failure(side->tx, bytes, FI_EKEYREJECTED).flags, READ);
    OK(transfer(&window, false, FLAT, bytes, 16 - OFFSET + 1));
    expect_failure(side->tx, bytes, FI_EACCES);
    OK(transfer(&window, true, INJECTED_WITH_DATA, bytes, 1));
    assert_int_equal(expect_failure(side->tx, NULL, FI_EACCES).flags, WROTE);
    meet(side);
    assert_int_equal(window.bytes[OFFSET], 0);
    expect_nothing(side->rx);
    close_window(&window);
    meet(side);
    OK(transfer(&window, false, FLAT, bytes, 1));
    expect_failure(side->tx, bytes, FI_EKEYREJECTED);
}

static void a_key_belongs_to_one_region_at_a_time(struct side *side)
{
    struct fid_mr *first, *second, *local;
    char bytes[8];
    struct iovec pieces[] = {{bytes, 4}, {bytes + 4, 4}};
    struct fi_mr_attr attr = {
        .mr_iov = pieces, .iov_count = 1, .access = BOTH_WAYS, .requested_key = 9};
    OK(fi_mr_regattr(side->domain, &attr, 0, &first));
    assert_int_equal(fi_mr_key(first), 9);
    assert_int_equal(fi_mr_regattr(side->domain, &attr, 0, &second), -FI_ENOKEY);
    OK(fi_mr_reg(side->domain, bytes, 8, FI_SEND | FI_RECV, 0, 9, 0, &local, NULL));
    OK(fi_close(&first->fid));
    assert_int_equal(fi_mr_regv(side->domain, pieces, 2, BOTH_WAYS, 0, 9, 0, &second, NULL),
                     -FI_EINVAL);
    OK(fi_mr_reg(side->domain, bytes + 1, 7, BOTH_WAYS, 0, 9, 0, &second, NULL));
    OK(fi_close(&second->fid));
    OK(fi_close(&local->fid));
}

static void the_provider_draws_keys_if_the_application_lets_it(struct side *side)
{
    struct window one = open_window(side, 8, BOTH_WAYS, 0),
                  two = open_window(side, 8, BOTH_WAYS, 0);
    uint8_t raw[8];
    uint64_t base, key;
    size_t size = sizeof raw;
    assert_int_equal(side->info->domain_attr->mr_mode, FI_MR_PROV_KEY | FI_MR_ALLOCATED);
    OK(fi_mr_raw_attr(two.mr, &base, raw, &size, 0));
    OK(fi_mr_map_raw(side->domain, base, raw, size, &key, 0));
    assert_int_equal(key, fi_mr_key(two.mr));
    OK(fi_mr_unmap_key(side->domain, key));
    OK(fi_write(side->ep, "x", 1, NULL, side->peer, 0, two.peer_key, NULL));
    expect(side->tx, NULL, WROTE);
    meet(side);
    assert_int_equal(one.bytes[0], 0);
    assert_int_equal(two.bytes[0], 'x');
    close_window(&one);
    close_window(&two);
}

/* ---- Atomics, on the second word of a window ---- */

struct atomic {
    enum fi_datatype datatype;
    enum fi_op op;
    uint64_t operand, compare, result;
};

static size_t width_of(enum fi_datatype datatype)
{
    return datatype == FI_INT32 || datatype == FI_UINT32 ? 4 : 8;
}

static ssize_t apply(const struct window *w, enum form form, bool fetch, struct atomic *a)
{
    struct fid_ep *ep = w->side->ep;
    const fi_addr_t to = w->side->peer;
    const uint64_t key = w->peer_key;
    struct fi_ioc operand[] = {{NULL, 0}, {&a->operand, 1}}, compare = {&a->compare, 1},
                  result = {&a->result, 1};
    const struct fi_rma_ioc word = {8, 1, key};
    const struct fi_msg_atomic msg = {operand, NULL, 2, to, &word, 1, a->datatype, a->op, a, 0};
    if (a->op == FI_CSWAP && form == FLAT)
        return fi_compare_atomic(ep, &a->operand, 1, NULL, &a->compare, NULL, &a->result, NULL, to,
                                 8, key, a->datatype, a->op, a);
    if (a->op == FI_CSWAP && form == VECTOR)
        return fi_compare_atomicv(ep, operand, NULL, 2, &compare, NULL, 1, &result, NULL, 1, to, 8,
                                  key, a->datatype, a->op, a);
    if (a->op == FI_CSWAP)
        return fi_compare_atomicmsg(ep, &msg, &compare, NULL, 1, &result, NULL, 1, 0);
    if (form == FLAT)
        return fetch ? fi_fetch_atomic(ep, a->op == FI_ATOMIC_READ ? NULL : &a->operand, 1, NULL,
                                       &a->result, NULL, to, 8, key, a->datatype, a->op, a)
                     : fi_atomic(ep, &a->operand, 1, NULL, to, 8, key, a->datatype, a->op, a);
    if (form == VECTOR)
        return fetch ? fi_fetch_atomicv(ep, operand, NULL, 2, &result, NULL, 1, to, 8, key,
                                        a->datatype, a->op, a)
                     : fi_atomicv(ep, operand, NULL, 2, to, 8, key, a->datatype, a->op, a);
    return fetch ? fi_fetch_atomicmsg(ep, &msg, &result, NULL, 1, 0) : fi_atomicmsg(ep, &msg, 0);
}

static uint64_t outcome(const struct atomic *a, uint64_t before)
{
    uint64_t mask = width_of(a->datatype) == 4 ? UINT32_MAX : UINT64_MAX;
    const uint64_t after[] = {
        [FI_SUM] = before + a->operand,
        [FI_BAND] = before & a->operand,
        [FI_BOR] = before | a->operand,
        [FI_BXOR] = before ^ a->operand,
        [FI_ATOMIC_READ] = before,
        [FI_ATOMIC_WRITE] = a->operand,
        [FI_CSWAP] = ((before ^ a->compare) & mask) == 0 ? a->operand : before,
    };
    return (after[a->op] & mask) | (before & ~mask);
}

/* Checks the atomic against `word`, which is what the peer's word should be, and updates that. */
static void check_atomic(const struct window *window, enum form form, bool fetch, struct atomic a,
                         uint64_t *word)
{
    uint64_t found = UINT64_MAX, after;
    struct side *side = window->side;
    a.result = found;
    OK(apply(window, form, fetch, &a));
    expect(side->tx, &a, FI_ATOMIC | (fetch ? FI_READ : FI_WRITE));
    memcpy(&found, word, fetch ? width_of(a.datatype) : 0);
    assert_int_equal(a.result, found);
    OK(fi_read(side->ep, &after, 8, NULL, side->peer, 8, window->peer_key, NULL));
    expect(side->tx, NULL, READ);
    assert_int_equal(after, *word = outcome(&a, *word));
}

static void every_form_of_every_atomic(struct side *side)
{
    const enum fi_datatype datatypes[] = {FI_INT64, FI_UINT64, FI_INT32, FI_UINT32};
    const enum fi_op ops[] = {FI_ATOMIC_WRITE, FI_SUM,         FI_BAND,  FI_BOR,
                              FI_BXOR,         FI_ATOMIC_READ, FI_CSWAP, FI_CSWAP};
    struct window window = open_window(side, 16, BOTH_WAYS, 1);
    uint64_t word = 0, operand = 1;
    for (size_t i = 0; i < COUNT(datatypes) * COUNT(ops) && !side->second; i++) {
        for (enum form form = 0; form < PLAIN_FORMS; form++) {
            struct atomic a = {datatypes[i / COUNT(ops)], ops[i % COUNT(ops)], 0, word + i % 2, 0};
            a.operand = operand *= UINT64_C(0x9e3779b97f4a7c15);
            check_atomic(&window, form, true, a, &word);
            a.operand = operand *= UINT64_C(0x9e3779b97f4a7c15);
            if (a.op != FI_CSWAP && a.op != FI_ATOMIC_READ)
                check_atomic(&window, form, false, a, &word);
        }
    }
    close_window(&window);
}

static void injected_atomics_from_both_sides_all_count(struct side *side)
{
    enum {
        EACH = 500
    };
    struct window window = open_window(side, 8, FI_REMOTE_WRITE, 1);
    fi_addr_t owner = side->second ? side->peer : insert_address(side, side->ep);
    for (int i = 0; i < EACH; i++)
        OK(fi_inject_atomic(side->ep, &(uint64_t){1}, 1, owner, 0, 1, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(side->writes, EACH, PATIENCE_MS));
    expect_nothing(side->tx);
    meet(side);
    assert_memory_equal(window.bytes, &(uint64_t){side->second ? 0 : 2 * EACH}, 8);
    close_window(&window);
}

static void only_the_atomics_that_exist_are_valid(struct side *side)
{
    struct fi_atomic_attr attr;
    size_t count = 0, valid[3] = {0};
    uint64_t words[2] = {0};
    for (enum fi_datatype type = 0; type <= FI_UINT128; type++) {
        for (enum fi_op op = 0; op <= FI_MSWAP; op++) {
            valid[0] += fi_atomicvalid(side->ep, type, op, &count) == 0;
            valid[1] += fi_fetch_atomicvalid(side->ep, type, op, &count) == 0;
            valid[2] += fi_compare_atomicvalid(side->ep, type, op, &count) == 0;
        }
    }
    /* Ten integers, two reals and two complex numbers. */
    const size_t plain = 10 * 11 + 2 * 8 + 2 * 6, comparing = 10 * 7 + 2 * 6 + 2 * 2;
    assert_memory_equal(valid, ((size_t[]){plain, plain + 14, comparing}), sizeof valid);
    OK(fi_query_atomic(side->domain, FI_INT32, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    assert_int_equal(attr.size, 4);
    assert_int_equal(fi_query_atomic(side->domain, FI_INT32, FI_CSWAP, &attr, 0), -FI_EOPNOTSUPP);
    assert_int_equal(fi_inject_atomic(side->ep, words, 1, 0, 0, 1, FI_DOUBLE, FI_BOR),
                     -FI_EOPNOTSUPP);
    assert_int_equal(
        fi_atomic(side->ep, words, attr.count + 1, NULL, 0, 0, 1, FI_INT32, FI_SUM, NULL),
        -FI_EMSGSIZE);
}

static void an_array_of_reals_is_fetched_and_lowered_with_remote_data(struct side *side)
{
    enum {
        LENGTH = 5000
    };
    static double operands[LENGTH], found[LENGTH];
    struct window window = open_window(side, sizeof operands, BOTH_WAYS, 1);
    const double *own = (double *)window.bytes;
    const struct fi_msg_atomic msg = {&(struct fi_ioc){operands, LENGTH},
                                      NULL,
                                      1,
                                      side->peer,
                                      &(struct fi_rma_ioc){0, LENGTH, 1},
                                      1,
                                      FI_DOUBLE,
                                      FI_MIN,
                                      NULL,
                                      DATA};
    for (int i = 0; i < LENGTH; i++)
        operands[i] = i - 100.5;
    OK(fi_atomicmsg(side->ep, &msg, FI_REMOTE_CQ_DATA));
    assert_int_equal(expect(side->rx, NULL, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data,
                     DATA);
    expect(side->tx, NULL, FI_ATOMIC | FI_WRITE);
    meet(side);
    OK(fi_fetch_atomic(side->ep, operands, LENGTH, NULL, found, NULL, side->peer, 0, 1, FI_DOUBLE,
                       FI_SUM, NULL));
    expect(side->tx, NULL, FI_ATOMIC | FI_READ);
    meet(side);
    for (int i = 0; i < LENGTH; i++)
        assert_true(found[i] == (i <= 100 ? operands[i] : 0) && own[i] == found[i] + operands[i]);
    OK(fi_atomic(side->ep, operands, 1, NULL, side->peer, 4, 1, FI_DOUBLE, FI_SUM, NULL));
    expect_failure(side->tx, NULL, FI_EINVAL);
    close_window(&window);
}

/* ---- Addresses, pieces, order and counts ---- */

static void regions_are_reached_by_virtual_address(struct side *side)
{
    struct window window = open_window(side, 8, BOTH_WAYS, 1);
    const uint64_t base = trade(side, (uintptr_t)window.bytes);
    char back[2];
    OK(fi_write(side->ep, "x", 2, NULL, side->peer, base + 6, 1, NULL));
    expect(side->tx, NULL, WROTE);
    for (int i = 0; i < 3; i++) {
        back[0] = 0;
        OK(fi_read(side->ep, back, 2, NULL, side->peer, base + 6, 1, NULL));
        expect(side->tx, NULL, READ);
        assert_string_equal(back, "x");
        OK(fi_read(side->ep, back, 2, NULL, side->peer, base - 1, 1, NULL));
        expect_failure(side->tx, NULL, FI_EACCES);
    }
    close_window(&window);
}

static void a_key_that_is_used_again_reads_the_new_region(struct side *side)
{
    for (char round = 1; round <= 3; round++) {
        struct window window = open_window(side, 1, FI_REMOTE_READ, 7);
        window.bytes[0] = round;
        meet(side);
        for (int i = 0; i < 3; i++) {
            char got = 0;
            OK(fi_read(side->ep, &got, 1, NULL, side->peer, 0, 7, NULL));
            expect(side->tx, NULL, READ);
            assert_int_equal(got, round);
        }
        close_window(&window);
    }
}

/* The first read brings the packed key. */
static void later_reads_on_one_host_need_no_call_at_the_target(struct side *side)
{
    struct window window = open_window(side, LARGE, FI_REMOTE_READ, 7);
    const char *transports = getenv("SENNIT_TRANSPORTS");
    const bool target_rests = transports && strstr(transports, "shm");
    char *bytes = new_pattern(LARGE, 5);
    memcpy(window.bytes, bytes, LARGE);
    for (int round = 0; round < 3; round++) {
        meet(side);
        if (side->second) {
            memset(bytes, 0, LARGE);
            OK(fi_read(side->ep, bytes, LARGE, NULL, side->peer, 0, window.peer_key, NULL));
            expect(side->tx, NULL, READ);
            assert_pattern(bytes, LARGE, 5);
        }
    }
    (target_rests ? meet_idly : meet)(side);
    free(bytes);
    close_window(&window);
}

/* A second endpoint, which counts the accesses that it serves. */
struct target {
    struct fid_ep *ep;
    struct fid_cntr *written, *read;
    fi_addr_t address;
};

static struct target open_target(const struct side *side)
{
    struct target target = {open_endpoint(side, 0), open_counter(side), open_counter(side), 0};
    OK(fi_ep_bind(target.ep, &target.written->fid, FI_REMOTE_WRITE));
    OK(fi_ep_bind(target.ep, &target.read->fid, FI_REMOTE_READ));
    OK(fi_enable(target.ep));
    target.address = insert_address(side, target.ep);
    return target;
}

static void close_target(const struct target *target)
{
    OK(fi_close(&target->ep->fid));
    OK(fi_close(&target->written->fid));
    OK(fi_close(&target->read->fid));
}

static void a_write_to_two_regions_ends_and_is_counted_once(struct side *side)
{
    const struct target target = open_target(side);
    struct fid_mr *regions[2];
    char halves[2][4] = {0}, back[4];
    for (size_t i = 0; i < 2; i++)
        OK(fi_mr_reg(side->domain, halves[i], 4, BOTH_WAYS, 0, i, 0, &regions[i], NULL));
    const struct fi_rma_iov pieces[] = {{1, 2, 1}, {0, 2, 0}};
    struct fi_msg_rma msg = {
        &(struct iovec){"abcd", 4}, NULL, 1, target.address, pieces, 2, &msg, 0};
    OK(fi_writemsg(side->ep, &msg, 0));
    expect(side->tx, &msg, WROTE);
    assert_memory_equal(halves, "cd\0\0\0ab", 8);
    msg.msg_iov = &(struct iovec){back, 4};
    OK(fi_readmsg(side->ep, &msg, 0));
    expect(side->tx, &msg, READ);
    assert_memory_equal(back, "abcd", 4);
    expect_nothing(side->tx);
    assert_int_equal(fi_cntr_read(target.written), 1);
    assert_int_equal(fi_cntr_read(target.read), 1);
    close_target(&target);
    for (size_t i = 0; i < 2; i++)
        OK(fi_close(&regions[i]->fid));
}

/* The first of its two pieces has `size` bytes, and names a region that does not exist. */
static void fail_at_the_first_piece(const struct side *side, fi_addr_t to, size_t size)
{
    char *bytes = new_pattern(size + 1, 1);
    const struct fi_rma_iov pieces[] = {{0, size, 7}, {0, 1, 1}};
    const struct fi_rma_ioc elements[] = {{0, size, 7}, {0, 1, 1}};
    const struct fi_msg_rma msg = {
        &(struct iovec){bytes, size + 1}, NULL, 1, to, pieces, 2, bytes, DATA};
    const struct fi_msg_atomic sum = {
        &(struct fi_ioc){bytes, size + 1}, NULL, 1, to, elements, 2, FI_UINT8, FI_SUM, bytes, DATA};
    OK(fi_writemsg(side->ep, &msg, FI_REMOTE_CQ_DATA));
    OK(fi_atomicmsg(side->ep, &sum, FI_REMOTE_CQ_DATA));
    OK(fi_readmsg(side->ep, &msg, 0));
    for (int i = 0; i < 3; i++)
        expect_failure(side->tx, bytes, FI_EKEYREJECTED);
    free(bytes);
}

static void a_target_hears_nothing_of_an_access_whose_first_piece_failed(struct side *side)
{
    const struct target target = open_target(side);
    struct fid_mr *region;
    char byte = 0;
    OK(fi_mr_reg(side->domain, &byte, 1, BOTH_WAYS, 0, 1, 0, &region, NULL));
    fail_at_the_first_piece(side, target.address, 1);
    fail_at_the_first_piece(side, target.address, LARGE);
    expect_nothing(side->rx);
    assert_int_equal(fi_cntr_read(target.written) + fi_cntr_read(target.read) + (size_t)byte, 0);
    close_target(&target);
    OK(fi_close(&region->fid));
}

/* Sennit asks for 4 MiB at a time, so this read ends with a part that could pass the first. */
static void a_region_may_change_once_its_read_is_counted(struct side *side)
{
    const size_t size = (4 << 20) + 1;
    const struct target target = open_target(side);
    struct fid_mr *region;
    char *bytes = new_pattern(size, 1), *copy = malloc(size);
    OK(fi_mr_reg(side->domain, bytes, size, BOTH_WAYS, 0, 1, 0, &region, NULL));
    OK(fi_read(side->ep, copy, size, NULL, target.address, 0, 1, copy));
    while (fi_cntr_read(target.read) == 0)
        fi_cq_read(side->tx, NULL, 0);
    memset(bytes, 0, size);
    expect(side->tx, copy, READ);
    assert_pattern(copy, size, 1);
    close_target(&target);
    OK(fi_close(&region->fid));
    free(bytes);
    free(copy);
}

static void send_after_a_large_write(struct side *side, uint64_t flags)
{
    enum {
        SIZE = 20 * LARGE
    };
    struct window window = open_window(side, SIZE, FI_REMOTE_WRITE, 1);
    char *bytes = new_pattern(SIZE, 3);
    if (side->second) {
        OK(fi_write(side->ep, bytes, SIZE, NULL, side->peer, 0, 1, NULL));
        OK(send_with(side, flags, 0, "", 0, NULL));
    } else {
        OK(receive_with(side, 0, 0, NULL, 0, NULL));
        expect(side->rx, NULL, FI_RECV | FI_TAGGED);
        assert_memory_equal(window.bytes, bytes, SIZE);
    }
    close_window(&window);
    free(bytes);
}

static void a_fenced_send_follows_a_write(struct side *side)
{
    send_after_a_large_write(side, FI_FENCE);
}

static void a_send_follows_a_write_in_that_order(struct side *side)
{
    send_after_a_large_write(side, 0);
}

static void a_first_send_follows_an_injected_write(struct side *side)
{
    struct window window = open_window(side, 2, FI_REMOTE_WRITE, 1);
    OK(fi_inject_write(side->ep, "x", 2, side->peer, 0, 1));
    OK(send_with(side, 0, 0, "", 0, NULL));
    OK(receive_with(side, 0, 0, NULL, 0, NULL));
    expect(side->rx, NULL, FI_RECV | FI_TAGGED);
    assert_string_equal(window.bytes, "x");
    close_window(&window);
}

static void a_write_of_nothing_needs_no_region(struct side *side)
{
    OK(fi_writemsg(side->ep, &(struct fi_msg_rma){.addr = side->peer, .data = DATA},
                   FI_REMOTE_CQ_DATA));
    assert_int_equal(expect(side->rx, NULL, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data,
                     DATA);
    expect(side->tx, NULL, WROTE);
}

static void an_endpoint_that_receives_only_messages_serves_no_write(struct side *side)
{
    struct window window = open_window(side, 2, BOTH_WAYS, 1);
    side->info->rx_attr->caps = FI_MSG | FI_RECV;
    struct fid_ep *narrow = open_endpoint(side, 0);
    OK(fi_enable(narrow));
    OK(fi_write(side->ep, "x", 2, NULL, insert_address(side, narrow), 0, 1, NULL));
    expect_failure(side->tx, NULL, FI_EACCES);
    assert_string_equal(window.bytes, "");
    OK(fi_close(&narrow->fid));
    close_window(&window);
}

static void triggered_writes_start_in_the_order_of_their_thresholds(struct side *side)
{
    struct window window = open_window(side, 2, FI_REMOTE_WRITE, 1);
    struct fid_cntr *counter = open_counter(side);
    struct fi_triggered_context contexts[3];
    for (size_t i = 0; i < COUNT(contexts); i++) {
        contexts[i] = (struct fi_triggered_context){.event_type = FI_TRIGGER_THRESHOLD,
                                                    .trigger.threshold = {counter, 3 - i}};
        const struct fi_msg_rma msg = {&(struct iovec){&"abc"[i], 1},
                                       NULL,
                                       1,
                                       side->peer,
                                       &(struct fi_rma_iov){0, 1, 1},
                                       1,
                                       &contexts[i],
                                       0};
        OK(fi_writemsg(side->ep, &msg, FI_TRIGGER));
    }
    expect_nothing(side->tx);
    OK(fi_cancel(&side->ep->fid, &contexts[0]));
    expect_failure(side->tx, &contexts[0], FI_ECANCELED);
    OK(fi_cntr_add(counter, 3));
    expect(side->tx, &contexts[2], WROTE);
    expect(side->tx, &contexts[1], WROTE);
    meet(side);
    assert_string_equal(window.bytes, "b");
    OK(fi_close(&counter->fid));
    close_window(&window);
}

static void automatic_progress_serves_a_target_that_makes_no_call(struct side *side)
{
    struct window window = open_window(side, LARGE + OFFSET, BOTH_WAYS, 1);
    char *bytes = new_pattern(LARGE, 0);
    if (side->second) {
        OK(transfer(&window, true, FLAT, bytes, LARGE));
        expect(side->tx, bytes, WROTE);
    }
    meet_idly(side);
    meet(side);
    if (!side->second)
        assert_pattern(window.bytes + OFFSET, LARGE, 0);
    free(bytes);
    close_window(&window);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        PAIR(every_form_of_a_write, .counters = true),
        PAIR(every_form_of_a_read, .counters = true),
        PAIR(the_target_checks_key_bounds_and_rights),
        LONE(a_key_belongs_to_one_region_at_a_time),
        PAIR(the_provider_draws_keys_if_the_application_lets_it,
             .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_LOCAL),
        PAIR(every_form_of_every_atomic),
        PAIR(injected_atomics_from_both_sides_all_count, .counters = true),
        LONE(only_the_atomics_that_exist_are_valid),
        PAIR(an_array_of_reals_is_fetched_and_lowered_with_remote_data),
        PAIR(regions_are_reached_by_virtual_address, .mr_mode = FI_MR_VIRT_ADDR),
        PAIR(a_key_that_is_used_again_reads_the_new_region),
        PAIR(later_reads_on_one_host_need_no_call_at_the_target),
        PAIR(later_reads_on_one_host_need_no_call_at_the_target, .mr_mode = FI_MR_PROV_KEY),
        LONE(a_write_to_two_regions_ends_and_is_counted_once, .caps = FI_RMA | FI_RMA_EVENT),
        LONE(a_target_hears_nothing_of_an_access_whose_first_piece_failed,
             .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT),
        LONE(a_region_may_change_once_its_read_is_counted, .caps = FI_RMA | FI_RMA_EVENT),
        PAIR(a_fenced_send_follows_a_write, .caps = FI_TAGGED | FI_RMA | FI_FENCE),
        PAIR(a_send_follows_a_write_in_that_order, .order = FI_ORDER_SAW),
        PAIR(a_first_send_follows_an_injected_write),
        PAIR(a_write_of_nothing_needs_no_region),
        PAIR(an_endpoint_that_receives_only_messages_serves_no_write),
        PAIR(triggered_writes_start_in_the_order_of_their_thresholds, .caps = FI_RMA | FI_TRIGGER),
        PAIR(automatic_progress_serves_a_target_that_makes_no_call, .progress = FI_PROGRESS_AUTO),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
