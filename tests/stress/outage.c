/*
 * Usage: outage MEBIBYTES [rc]
 *
 * Two processes exchange at least that much over two links, each of which is cut and restored in
 * turn. Both send messages and a stream, put, get back and add, and check every byte and every
 * count. Nothing may fail. With `rc` it is for the Soft-RoCE guest, and otherwise it makes two
 * networks of its own.
 */
#include "host.h"
#include "verdict.h"

#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SLOTS = 4,
    LARGEST = 4 << 20,
    SHIFTS = 4093,
    LEAST_CUTS = 4,
    USUAL_CUTS = 24
};

enum lane {
    MESSAGES,
    STREAM,
    ACCESSES,
    ATOMICS,
    LANES
};

/* What the two processes tell each other, and not by the endpoint. */
struct notice {
    uint8_t address[2048], key[1024];
    _Atomic int32_t address_size, key_size;
    _Atomic bool has_network, has_stopped;
    _Atomic uint64_t posted[LANES], checked, paths_down;
};

static struct {
    struct notice of[2];
    _Atomic bool wired, stop;
} * board;

static struct notice *own, *other;
static bool on_rc;
static uint64_t largest;
static sennit_worker *worker;
static sennit_queue *queue;
static sennit_endpoint *endpoint;
static sennit_key *key;
static char pattern[LARGEST + SHIFTS], messages[SLOTS][LARGEST], chunks[SLOTS][LARGEST],
    got[SLOTS][LARGEST];
static struct {
    uint64_t word;
    char slots[SLOTS][LARGEST];
} exposed;
static uint64_t unfinished, received[LANES], next_receive[LANES];
static bool is_taken[LANES][SLOTS];
static int32_t end_status;

/* ---- The traffic. An operation's token is its number in its lane. ---- */

/* Every power of two is as likely. */
static uint64_t size_of(uint64_t number)
{
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15;
    return 1 + (bits >> 20) % (largest >> (bits >> 58) % 16);
}

static const char *bytes_of(uint64_t number)
{
    return pattern + number * 13 % SHIFTS;
}

static void check_bytes(const char *bytes, const sennit_completion *done)
{
    HOLDS(done->size == size_of(done->token));
    HOLDS(memcmp(bytes, bytes_of(done->token), done->size) == 0);
    own->checked += done->size;
}

static uint64_t slot_offset(uint64_t number)
{
    return (uint64_t)(exposed.slots[number % SLOTS] - (char *)&exposed);
}

static void post_receive(enum lane lane, uint64_t number)
{
    static const sennit_op_options whole = {.size = sizeof whole, .flags = SENNIT_OP_WAIT_ALL};
    HOLDS((lane == MESSAGES ? sennit_tag_recv(worker, NULL, 0, 0, messages[number % SLOTS], LARGEST,
                                              NULL, number)
                            : sennit_stream_recv(endpoint, chunks[number % SLOTS], size_of(number),
                                                 &whole, number)) == SENNIT_OK);
}

/* Receives end in any order, but are posted in that of their numbers. */
static void post_receives(enum lane lane)
{
    for (uint64_t *next = &next_receive[lane]; !is_taken[lane][*next % SLOTS]; ++*next) {
        is_taken[lane][*next % SLOTS] = true;
        post_receive(lane, *next);
    }
}

static void post(enum lane lane, uint64_t number)
{
    static const sennit_op_options notify = {.size = sizeof notify, .flags = SENNIT_OP_NOTIFY};
    const char *bytes = bytes_of(number);
    uint64_t size = size_of(number);
    if (board->stop)
        return;
    HOLDS((lane == MESSAGES ? sennit_tag_send(endpoint, number, bytes, size, NULL, number)
           : lane == STREAM ? sennit_stream_send(endpoint, bytes, size, NULL, number)
           : lane == ACCESSES
               ? sennit_put(key, slot_offset(number), bytes, size, &notify, number)
               : sennit_atomic(key, 0, SENNIT_ATOMIC_ADD, 1, 0, NULL, NULL, number)) == SENNIT_OK);
    own->posted[lane]++;
    unfinished++;
}

static void take_arrival(enum lane lane, const char *bytes, const sennit_completion *done)
{
    check_bytes(bytes, done);
    received[lane]++;
    is_taken[lane][done->token % SLOTS] = false;
    post_receives(lane);
}

static void take(const sennit_completion *done)
{
    uint64_t number = done->token;
    char why[512];
    if (done->kind == SENNIT_KIND_ENDPOINT_DOWN || done->kind == SENNIT_KIND_CLOSE)
        end_status = done->status == SENNIT_OK ? SENNIT_ERR_CLOSED : done->status;
    if (other->has_stopped && done->status == SENNIT_ERR_CLOSED)
        return;
    sennit_worker_explain(worker, done->status, done->detail, why, sizeof why);
    EXPECT(done->status == SENNIT_OK, "An operation of kind %u failed: %s", done->kind, why);
    switch (done->kind) {
    case SENNIT_KIND_TAG_RECV:
        HOLDS(done->tag == number);
        take_arrival(MESSAGES, messages[number % SLOTS], done);
        break;
    case SENNIT_KIND_STREAM_RECV:
        take_arrival(STREAM, chunks[number % SLOTS], done);
        break;
    case SENNIT_KIND_NOTIFICATION:
        received[ACCESSES]++;
        break;
    case SENNIT_KIND_TAG_SEND:
    case SENNIT_KIND_STREAM_SEND: {
        enum lane lane = done->kind == SENNIT_KIND_TAG_SEND ? MESSAGES : STREAM;
        unfinished--;
        post(lane, own->posted[lane]);
        break;
    }
    case SENNIT_KIND_PUT:
        HOLDS(sennit_get(key, slot_offset(number), got[number % SLOTS], size_of(number), NULL,
                         number) == SENNIT_OK);
        break;
    case SENNIT_KIND_GET:
        check_bytes(got[number % SLOTS], done);
        unfinished--;
        post(ACCESSES, number + SLOTS);
        break;
    case SENNIT_KIND_ATOMIC:
        HOLDS(done->immediate == number);
        unfinished--;
        post(ATOMICS, number + 1);
        break;
    default:
        break;
    }
}

static uint64_t count_paths(bool down)
{
    sennit_path_info path = {.size = sizeof path};
    uint64_t count = 0;
    for (uint32_t i = 0; sennit_endpoint_path(endpoint, i, &path) == SENNIT_OK; i++)
        count += ((path.flags & SENNIT_PATH_DOWN) != 0) == down;
    return count;
}

/* Runs the traffic for a hundredth of a second. */
static void work(void)
{
    sennit_completion done[16];
    for (int64_t end = now() + 10 * MILLISECOND; now() < end;) {
        int32_t count = sennit_queue_wait(queue, done, sizeof *done, 16, 10 * MILLISECOND);
        HOLDS(count >= 0 || count == SENNIT_ERR_TIMED_OUT);
        for (int32_t i = 0; i < count; i++)
            take(&done[i]);
    }
    own->paths_down = 2 - count_paths(false);
}

#define WORK_UNTIL(condition)                                                                      \
    for (int64_t deadline = now() + 120 * SECOND; !(condition); work())                            \
    EXPECT(now() < deadline, "It waited in vain for %s.", #condition)

/* ---- The links ---- */

/* The command finds the two numbers in $n and $m. */
static void shell(const char *command, int n, int m)
{
    char line[400];
    snprintf(line, sizeof line, "PATH=$PATH:/usr/sbin:/sbin n=%d m=%d; %s", n, m, command);
    EXPECT(system(line) == 0, "This failed: %s", line); /* NOLINT(cert-env33-c) */
}

static void lay_wires(pid_t child)
{
    for (int wire = 0; wire < 2; wire++) {
        if (child != 0)
            shell("ip link add wire$n type veth peer name wire$n netns $m", wire, child);
        shell("ip address add 10.9.$n.$m/24 dev wire$n && ip link set wire$n up", wire,
              child != 0 ? 1 : 2);
    }
}

/* The guest has one wire, from rxe0 to rxe1. This lays another, from rxe2 to rxe3. */
static void add_devices(void)
{
    shell("ip link add wire$n mtu 9000 type veth peer name wire$m mtu 9000", 2, 3);
    for (int end = 1; end <= 2; end++)
        shell("echo 1 >/proc/sys/net/ipv4/conf/wire$n/accept_local && "
              "ip address add 198.51.100.$m/24 dev wire$n && ip link set wire$n up && "
              "rdma link add rxe$n type rxe netdev wire$n",
              1 + end, end);
}

/* A link goes down, which both ends see; or it loses all that goes one way, and nobody is told. */
static void switch_link(int cut, bool is_up)
{
    static const char *const commands[][2] = {
        {"ip link set wire$n down", "ip link set wire$n up"},
        {"ip neighbour replace 10.9.$n.2 lladdr 2:0:0:0:0:1 dev wire$n",
         "ip neighbour del 10.9.$n.2 dev wire$n"},
        {"tc qdisc add dev wire$m root netem loss 100%", "tc qdisc del dev wire$m root"}};
    shell(commands[on_rc ? 2 : cut / 2 % 2][is_up], cut % 2, cut % 2 * 2 + cut / 2 % 2);
}

static uint64_t checked(void)
{
    return own->checked + other->checked;
}

/* Every third outage lasts until the link has been given up, so that it must be dialled again. */
static int cut_in_turn(uint64_t total, int64_t peer_timeout)
{
    uint64_t step = total / (total >> 30 ? 2 * USUAL_CUTS : 2 * LEAST_CUTS), mark;
    int cut = 0;
    for (; cut < LEAST_CUTS || checked() < total; cut++) {
        mark = checked() + step;
        WORK_UNTIL(own->paths_down + other->paths_down == 0 && checked() >= mark);
        switch_link(cut, false);
        int64_t until = now() + (cut % 3 == 0 ? peer_timeout * 3 / 2 : 0);
        WORK_UNTIL(own->paths_down > 0);
        mark = checked() + step;
        WORK_UNTIL(checked() >= mark && now() >= until);
        switch_link(cut, true);
    }
    WORK_UNTIL(own->paths_down + other->paths_down == 0);
    return cut;
}

/* ---- Beginning and ending ---- */

static void await(_Atomic bool *flag)
{
    while (!*flag)
        usleep(1000);
}

static void connect_workers(const char *devices)
{
    const sennit_setting settings[] = {{"transports", on_rc ? "rc" : "tcp"},
                                       {on_rc ? "rdma_devices" : "interfaces", devices},
                                       {"peer_timeout", on_rc ? "4s" : "1s"},
                                       {"stripe_threshold", on_rc ? "16k" : "256k"}};
    sennit_context_options options = {
        .size = sizeof options, .settings = settings, .setting_count = 4};
    sennit_worker_info info = {.size = sizeof info};
    sennit_context *context;
    sennit_region *region;
    HOLDS(sennit_context_create(&options, &context) == SENNIT_OK);
    HOLDS(sennit_worker_create(context, NULL, &worker) == SENNIT_OK);
    HOLDS(sennit_worker_query(worker, &info) == SENNIT_OK);
    queue = info.queue;
    HOLDS(sennit_region_register(context, &exposed, sizeof exposed, NULL, &region) == SENNIT_OK);
    own->key_size = sennit_region_pack_key(region, 0, own->key, sizeof own->key);
    own->address_size =
        sennit_worker_address(worker, SENNIT_ADDRESS_FULL, own->address, sizeof own->address);
    while (other->address_size == 0)
        usleep(1000);
    HOLDS(sennit_endpoint_connect(worker, other->address, (uint32_t)other->address_size, NULL,
                                  &endpoint) == SENNIT_OK);
    HOLDS(sennit_key_unpack(endpoint, other->key, (uint32_t)other->key_size, &key) == SENNIT_OK);
}

static void start_traffic(void)
{
    post_receives(MESSAGES);
    post_receives(STREAM);
    for (uint64_t slot = 0; slot < SLOTS; slot++) {
        for (enum lane lane = MESSAGES; lane < ATOMICS; lane++)
            post(lane, slot);
    }
    post(ATOMICS, 0);
}

static bool has_received_all(void)
{
    return other->has_stopped && received[MESSAGES] >= other->posted[MESSAGES] &&
           received[STREAM] >= other->posted[STREAM] &&
           received[ACCESSES] >= other->posted[ACCESSES];
}

static void finish(bool closes)
{
    WORK_UNTIL(unfinished == 0);
    own->has_stopped = true;
    WORK_UNTIL(has_received_all());
    if (closes)
        HOLDS(sennit_endpoint_close(endpoint, 0, NULL, 0) == SENNIT_OK);
    WORK_UNTIL(end_status != SENNIT_OK);
    HOLDS(end_status == SENNIT_ERR_CLOSED && exposed.word == other->posted[ATOMICS]);
    for (enum lane lane = MESSAGES; lane < ATOMICS; lane++)
        HOLDS(received[lane] == other->posted[lane]);
    HOLDS(sennit_worker_destroy(worker) == SENNIT_OK);
}

static void run_second(void)
{
    if (!on_rc) {
        HOLDS(unshare(CLONE_NEWNET) == 0);
        own->has_network = true;
        await(&board->wired);
        lay_wires(0);
    }
    connect_workers(on_rc ? "rxe1,rxe3" : "wire0,wire1");
    start_traffic();
    while (!board->stop)
        work();
    finish(false);
}

static void run_first(pid_t child, uint64_t total)
{
    int status;
    if (!on_rc) {
        await(&other->has_network);
        lay_wires(child);
        board->wired = true;
    }
    connect_workers(on_rc ? "rxe0,rxe2" : "wire0,wire1");
    start_traffic();
    int64_t start = now();
    int cuts = cut_in_turn(total, on_rc ? 0 : SECOND);
    board->stop = true;
    finish(true);
    HOLDS(waitpid(child, &status, 0) == child && status == 0);
    printf("%" PRIu64 " MiB were checked through %d cuts, in %.1f s.\n", checked() >> 20, cuts,
           (double)(now() - start) / SECOND);
}

int main(int argc, char **argv)
{
    uint64_t total = argc > 1 ? strtoull(argv[1], NULL, 10) << 20 : 0;
    on_rc = argc == 3 && strcmp(argv[2], "rc") == 0;
    if (total == 0 || argc != 2 + on_rc) {
        fprintf(stderr, "Usage: %s MEBIBYTES [rc]\n", argv[0]);
        return 2;
    }
    largest = on_rc ? LARGEST / 16 : LARGEST;
    if (on_rc)
        add_devices();
    else
        enter_private_network();
    for (uint64_t i = 0, bits = 1; i < sizeof pattern; i++)
        pattern[i] = (char)((bits = bits * 6364136223846793005 + 1) >> 56);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    HOLDS(board != MAP_FAILED);
    board->of[0].paths_down = board->of[1].paths_down = 2;
    pid_t child = fork_bound_child();
    own = &board->of[child == 0];
    other = &board->of[child != 0];
    if (child == 0)
        run_second();
    else
        run_first(child, total);
    return 0;
}
