#include "support.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct plan usual;
static pid_t child;

void read_arguments(int count, char **arguments)
{
    if (count < 3) {
        fprintf(stderr, "Usage: %s TRANSPORT domain|safe|auto [PATTERN]\n", arguments[0]);
        exit(2);
    }
    char transports[64];
    snprintf(transports, sizeof transports, "self,%s", arguments[1]);
    setenv("SENNIT_TRANSPORTS", transports, 1);
    setenv("SENNIT_INTERFACES", "lo", 1);
    usual.threading = strcmp(arguments[2], "safe") == 0 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    usual.progress = strcmp(arguments[2], "auto") == 0 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
    if (count > 3)
        cmocka_set_test_filter(arguments[3]);
}

/* ---- Making a side ---- */

struct fi_info *new_hints(void)
{
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("sennit");
    return hints;
}

struct fid_cq *open_cq(const struct side *side, enum fi_cq_format format, enum fi_wait_obj wait)
{
    /* The size is only a minimum. */
    struct fi_cq_attr attr = {.size = 2, .format = format, .wait_obj = wait};
    struct fid_cq *cq;
    OK(fi_cq_open(side->domain, &attr, &cq, NULL));
    return cq;
}

struct fid_cntr *open_counter(const struct side *side)
{
    struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_FD};
    struct fid_cntr *counter;
    OK(fi_cntr_open(side->domain, &attr, &counter, NULL));
    return counter;
}

struct fid_ep *open_endpoint(const struct side *side, uint64_t bind_flags)
{
    struct fid_ep *ep;
    OK(fi_endpoint(side->domain, side->info, &ep, NULL));
    OK(fi_ep_bind(ep, &side->av->fid, 0));
    OK(fi_ep_bind(ep, &side->tx->fid, FI_TRANSMIT | bind_flags));
    OK(fi_ep_bind(ep, &side->rx->fid, FI_RECV | bind_flags));
    return ep;
}

static struct fid_cntr *bind_counter(const struct side *side, uint64_t flags)
{
    struct fid_cntr *counter = open_counter(side);
    OK(fi_ep_bind(side->ep, &counter->fid, flags));
    return counter;
}

static void open_domain(struct side *side, const struct plan *plan)
{
    struct fi_info *hints = new_hints();
    hints->caps = plan->caps;
    hints->tx_attr->op_flags = plan->tx_flags;
    hints->tx_attr->msg_order = plan->order;
    hints->domain_attr->mr_mode = plan->mr_mode;
    hints->domain_attr->threading = plan->threading ? plan->threading : usual.threading;
    hints->domain_attr->data_progress = plan->progress ? plan->progress : usual.progress;
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &side->info));
    fi_freeinfo(hints);
    OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    if (plan->setting[0])
        setenv(plan->setting[0], plan->setting[1], 1);
    int result = fi_domain(side->fabric, side->info, &side->domain, NULL);
    if (plan->setting[0])
        unsetenv(plan->setting[0]);
    OK(result);
}

static void open_side(struct side *side, const struct plan *plan)
{
    open_domain(side, plan);
    OK(fi_av_open(side->domain, &(struct fi_av_attr){.type = plan->av_type}, &side->av, NULL));
    enum fi_cq_format format = plan->format ? plan->format : FI_CQ_FORMAT_TAGGED;
    side->tx = open_cq(side, format, FI_WAIT_FD);
    side->rx = open_cq(side, format, FI_WAIT_FD);
    side->ep = open_endpoint(side, plan->bind_flags);
    if (plan->counters) {
        side->sends = bind_counter(side, FI_SEND);
        side->receives = bind_counter(side, FI_RECV);
        side->reads = bind_counter(side, FI_READ);
        side->writes = bind_counter(side, FI_WRITE);
    }
    OK(fi_enable(side->ep));
}

void close_endpoint(struct side *side)
{
    if (side->ep)
        OK(fi_close(&side->ep->fid));
    side->ep = NULL;
}

static void close_side(struct side *side)
{
    void *objects[] = {side->sends, side->receives, side->reads,  side->writes, side->tx,
                       side->rx,    side->av,       side->domain, side->fabric};
    close_endpoint(side);
    for (size_t i = 0; i < COUNT(objects); i++) {
        if (objects[i])
            OK(fi_close(objects[i]));
    }
    fi_freeinfo(side->info);
}

static void get_address(struct fid_ep *ep, char address[ADDRESS_SIZE])
{
    size_t length = ADDRESS_SIZE;
    OK(fi_getname(&ep->fid, address, &length));
}

static fi_addr_t insert(const struct side *side, const char *address)
{
    fi_addr_t index;
    assert_int_equal(fi_av_insert(side->av, address, 1, &index, 0, NULL), 1);
    return index;
}

fi_addr_t insert_address(const struct side *side, struct fid_ep *ep)
{
    char address[ADDRESS_SIZE];
    get_address(ep, address);
    return insert(side, address);
}

/* ---- The two processes ---- */

static void swap_bytes(const struct side *side, void *bytes, size_t size, bool progress)
{
    struct pollfd ready = {.fd = side->socket, .events = POLLIN};
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + PATIENCE_MS;
    assert_int_equal(send(side->socket, bytes, size, MSG_NOSIGNAL), size);
    do {
        assert_true(clock_ms(CLOCK_MONOTONIC) < deadline);
        for (int i = 0; progress && i < 50; i++)
            fi_cq_read(side->rx, NULL, 0);
    } while (poll(&ready, 1, 1) != 1);
    assert_int_equal(recv(side->socket, bytes, size, 0), size);
}

uint64_t trade(struct side *side, uint64_t value)
{
    swap_bytes(side, &value, sizeof value, true);
    return value;
}

/*
 * The provider's own thread and this one take turns on a window by way of the other process, which
 * ThreadSanitizer cannot see. A call that takes the provider's lock shows it the order.
 */
static void show_order(const struct side *side)
{
    if (side->ep)
        (void)fi_cq_read(side->rx, NULL, 0);
}

void meet(struct side *side)
{
    show_order(side);
    trade(side, 0);
    show_order(side);
}

uint64_t trade_idly(struct side *side, uint64_t value)
{
    swap_bytes(side, &value, sizeof value, false);
    return value;
}

void meet_idly(struct side *side)
{
    trade_idly(side, 0);
}

static int reap_child(void)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    child = 0;
    return status;
}

void reap_second(void)
{
    assert_int_equal(reap_child(), 0);
}

void kill_second(struct side *side)
{
    meet(side);
    if (side->second)
        raise(SIGKILL);
    assert_int_equal(reap_child(), SIGKILL);
}

static void start_child(struct side *side)
{
    int sockets[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    fflush(NULL);
    assert_true((child = fork()) >= 0);
    side->second = child == 0;
    side->socket = sockets[side->second];
    close(sockets[!side->second]);
    if (side->second) {
        /* A failed check must end the child, and not go on to the next case. */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
}

static void run_pair(struct side *side, const struct test_case *test)
{
    char address[ADDRESS_SIZE];
    start_child(side);
    open_side(side, &test->plan);
    get_address(side->ep, address);
    swap_bytes(side, address, sizeof address, false);
    side->peer = insert(side, address);
    meet_idly(side);
    test->run(side);
    if (side->second || child != 0)
        meet(side);
    close(side->socket);
    close_side(side);
    if (side->second)
        exit(0);
    if (child != 0)
        reap_second();
}

void run_case(void **state)
{
    const struct test_case *test = *state;
    struct side side = {0};
    if (test->pair) {
        run_pair(&side, test);
        return;
    }
    open_side(&side, &test->plan);
    side.peer = insert_address(&side, side.ep);
    test->run(&side);
    close_side(&side);
}

int end_case(void **state)
{
    (void)state;
    if (child > 0) {
        kill(child, SIGKILL);
        reap_child();
    }
    return 0;
}

/* ---- Operations and their ends ---- */

static struct fi_cq_tagged_entry next_entry(struct fid_cq *cq, const void *context, uint64_t flags,
                                            fi_addr_t *source)
{
    struct fi_cq_tagged_entry entry;
    struct failure failure = {0};
    ssize_t result = fi_cq_sreadfrom(cq, &entry, 1, source, NULL, PATIENCE_MS);
    if (result == -FI_EAVAIL && fi_cq_readerr(cq, &failure.entry, 0) == 1)
        fail_msg("%s", (char *)failure.entry.err_data);
    assert_int_equal(result, 1);
    assert_ptr_equal(entry.op_context, context);
    assert_int_equal(entry.flags, flags);
    return entry;
}

struct fi_cq_tagged_entry expect(struct fid_cq *cq, const void *context, uint64_t flags)
{
    return next_entry(cq, context, flags, NULL);
}

struct fi_cq_tagged_entry expect_from(struct fid_cq *cq, const void *context, uint64_t flags,
                                      fi_addr_t source)
{
    fi_addr_t reported;
    struct fi_cq_tagged_entry entry = next_entry(cq, context, flags, &reported);
    assert_int_equal(reported, source);
    return entry;
}

struct fi_cq_err_entry expect_failure(struct fid_cq *cq, const void *context, int error)
{
    struct fi_cq_tagged_entry entry;
    struct failure failure = {0};
    assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
    assert_int_equal(fi_cq_readerr(cq, &failure.entry, 0), 1);
    assert_ptr_equal(failure.entry.op_context, context);
    assert_int_equal(failure.entry.err, error);
    return failure.entry;
}

void expect_nothing(struct fid_cq *cq)
{
    struct fi_cq_tagged_entry entry;
    assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, 5), -FI_EAGAIN);
}

ssize_t receive_with(const struct side *side, uint64_t flags, uint64_t tag, void *buffer,
                     size_t size, void *context)
{
    const struct iovec piece = {buffer, size};
    const struct fi_msg_tagged msg = {
        .msg_iov = &piece, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};
    return fi_trecvmsg(side->ep, &msg, flags);
}

ssize_t send_with(const struct side *side, uint64_t flags, uint64_t tag, const void *data,
                  size_t size, void *context)
{
    const struct iovec piece = {(void *)data, size};
    const struct fi_msg_tagged msg = {
        .msg_iov = &piece, .iov_count = 1, .addr = side->peer, .tag = tag, .context = context};
    return fi_tsendmsg(side->ep, &msg, flags);
}

/* ---- Data and time ---- */

static char pattern_at(size_t at, unsigned seed)
{
    return (char)(at % 251 + at / 251 + 37 * seed + 1);
}

char *new_pattern(size_t size, unsigned seed)
{
    char *data = malloc(size + 1);
    for (size_t at = 0; at < size; at++)
        data[at] = pattern_at(at, seed);
    return data;
}

void assert_pattern(const void *data, size_t size, unsigned seed)
{
    for (size_t at = 0; at < size; at++) {
        if (((const char *)data)[at] != pattern_at(at, seed))
            fail_msg("byte %zu of %zu is not that of pattern %u", at, size, seed);
    }
}

void sleep_ms(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}

void relax(void)
{
    usleep(100);
}

int64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
