/*
 * A pair case runs in two processes at once, each with a side of its own, which is connected to
 * nothing but knows the other's address. A lone case runs in one process.
 *
 * Usage of each program: PROGRAM TRANSPORT domain|safe|auto [PATTERN]
 */
#ifndef SNF_TESTS_SUPPORT_H
#define SNF_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OK(call) assert_int_equal(call, 0)
/* Repeats a call for as long as it says to try again. */
#define INSIST(call)                                                                               \
    for (ssize_t result_; (result_ = (call)) != 0; relax())                                        \
    assert_int_equal(result_, -FI_EAGAIN)

enum {
    ADDRESS_SIZE = 64,
    PATIENCE_MS = 20000,
    /* A message of this size waits at its sender until it is received. */
    LARGE = 300000
};

/* How a side is made. Zero is the default of each. */
struct plan {
    uint64_t caps, order, tx_flags, bind_flags;
    int mr_mode;
    enum fi_threading threading;
    enum fi_progress progress;
    enum fi_cq_format format;
    enum fi_av_type av_type;
    bool counters;
    /* A SENNIT_ variable for this case alone, and its value. */
    const char *setting[2];
};

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_cntr *sends, *receives, *reads, *writes;
    struct fid_ep *ep;
    /* In a pair case: the other side, and whether this is the one that runs in the child. */
    fi_addr_t peer;
    bool second;
    int socket;
};

struct test_case {
    void (*run)(struct side *side);
    bool pair;
    struct plan plan;
};

#define CASE(function, is_pair, ...)                                                               \
    {                                                                                              \
        .name = #function, .test_func = run_case, .teardown_func = end_case,                       \
        .initial_state = &(struct test_case){function, is_pair, {__VA_ARGS__}},                    \
    }
#define PAIR(function, ...) CASE(function, true, __VA_ARGS__)
#define LONE(function, ...) CASE(function, false, __VA_ARGS__)

void run_case(void **state);
int end_case(void **state);
void read_arguments(int count, char **arguments);

/* The caller frees them. */
struct fi_info *new_hints(void);

struct fid_cq *open_cq(const struct side *side, enum fi_cq_format format, enum fi_wait_obj wait);
struct fid_cntr *open_counter(const struct side *side);
/* A further endpoint on the side's address vector and queues, not yet enabled. */
struct fid_ep *open_endpoint(const struct side *side, uint64_t bind_flags);
void close_endpoint(struct side *side);
fi_addr_t insert_address(const struct side *side, struct fid_ep *ep);

/* Gives the other side's value, and progresses until that has come. */
uint64_t trade(struct side *side, uint64_t value);
void meet(struct side *side);
/* The same with no call of libfabric. */
uint64_t trade_idly(struct side *side, uint64_t value);
void meet_idly(struct side *side);
/* Ends the second side's process at once. The first side must call it too. */
void kill_second(struct side *side);
/* For the first side, once the second has called exit with its objects open. */
void reap_second(void);

/* From API 1.20 on, libfabric's error entry goes on with the source. */
struct failure {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

/* Each waits for the next entry, and checks that it is the end of this operation. */
struct fi_cq_tagged_entry expect(struct fid_cq *cq, const void *context, uint64_t flags);
struct fi_cq_tagged_entry expect_from(struct fid_cq *cq, const void *context, uint64_t flags,
                                      fi_addr_t source);
struct fi_cq_err_entry expect_failure(struct fid_cq *cq, const void *context, int error);
void expect_nothing(struct fid_cq *cq);

/* Posts a fi_trecvmsg with one buffer. */
ssize_t receive_with(const struct side *side, uint64_t flags, uint64_t tag, void *buffer,
                     size_t size, void *context);
ssize_t send_with(const struct side *side, uint64_t flags, uint64_t tag, const void *data,
                  size_t size, void *context);

/* Bytes that depend on the seed and on their position. The caller frees them. */
char *new_pattern(size_t size, unsigned seed);
void assert_pattern(const void *data, size_t size, unsigned seed);

void relax(void);
void sleep_ms(int milliseconds);
int64_t clock_ms(clockid_t clock);

#endif
