/* SPDX-License-Identifier: MIT */

/*
 * The two sides talk over TCP, and exchange what they have. For each trial both then start a child
 * with a context on one transport and device, and those run the ordinary tests with --verify.
 *
 *     client:  trial  ->    address  <-    (the children run)    end  ->    server's words  <-
 */

#include "check.h"

#include "catalog.h"
#include "child.h"
#include "inventory.h"
#include "memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ADDRESS_ROOM = 4096,
    ITERATIONS = 10
};

/* One size for each way in which the bytes may travel. */
static const struct {
    const char *test;
    uint64_t size;
} steps[] = {{"tag-lat", 8},      {"tag-bw", 3000},    {"tag-bw", 30000}, {"tag-bw", 100000},
             {"tag-bw", 2 << 20}, {"am-bw", 6000},     {"put-bw", 64},    {"put-bw", 1 << 20},
             {"get-bw", 64},      {"get-bw", 1 << 20}, {"fadd-lat", 8},   {"batch-bw", 256 << 10}};

/* One side's part in a trial. With no name it takes the devices that its settings allow. */
struct trial {
    struct device device;
    uint32_t cuda;
};

enum verdict {
    PASSED,
    FAILED,
    UNREACHABLE
};

struct outcome {
    enum verdict verdict;
    /* How many steps were begun. */
    size_t begun;
    char ours[CHILD_TEXT_SIZE], theirs[CHILD_TEXT_SIZE];
};

struct check {
    struct link *link;
    const struct options *options;
    struct inventory own, other;
    unsigned passed, failed;
};

/* ---- The children ------------------------------------------------------------------------- */

static void open_for(struct link *link, const struct check *check, const struct device *device)
{
    sennit_setting settings[4] = {{"transports", device->transport}};
    uint32_t count = 1;
    if (!getenv("SENNIT_LOG_LEVEL"))
        settings[count++] = (sennit_setting){"log_level", "warning"};
    if (!getenv("SENNIT_CONNECT_TIMEOUT"))
        settings[count++] = (sennit_setting){"connect_timeout", "5s"};
    if (is_rdma(device->transport) && device->name[0])
        settings[count++] = (sennit_setting){"rdma_devices", device->name};
    else if (uses_interfaces(device->transport) && device->name[0])
        settings[count++] = (sennit_setting){"interfaces", device->name};
    else if (!is_rdma(device->transport) && check->options->role == BOTH_SIDES)
        settings[count++] = (sennit_setting){"interfaces", "lo"};
    link_open_with(link, settings, count);
}

static void tell_parent(const struct child *child, const void *data, size_t size)
{
    if (write(child->pipe, data, size) != (ssize_t)size)
        fail("cannot write to a pipe: %s", strerror(errno));
}

/* The parent gets a byte for each step that begins. */
static _Noreturn void run_steps(struct link *link, const struct child *child, bool cuda)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const struct plan plan = {
            find_test(steps[i].test), steps[i].size, ITERATIONS, true, cuda, false};
        child_extend();
        tell_parent(child, "", 1);
        run_plan(link, &plan);
    }
    if (link->is_client)
        link_close(link);
    else
        link_receive(link, NULL, 0);
    link_destroy(link);
    exit(0);
}

/* The GPU is made current first, as in a program, since that ranks the devices. */
static void start_side(struct link *link, const struct check *check, const struct trial *trial)
{
    if (trial->cuda)
        memory_free(true, memory_allocate(true, 1, 0));
    open_for(link, check, &trial->device);
}

static _Noreturn void be_server(const struct check *check, const struct child *child,
                                const struct trial *trial)
{
    struct link link = {.is_server = true};
    char address[ADDRESS_ROOM];
    start_side(&link, check, trial);
    tell_parent(
        child, address,
        must(sennit_worker_address(link.worker, SENNIT_ADDRESS_FULL, address, sizeof address),
             "read the worker's address"));
    link_await_client(&link);
    run_steps(&link, child, trial->cuda);
}

/* ---- The server --------------------------------------------------------------------------- */

static void exchange_inventories(struct check *check)
{
    check->link->sleeps = true;
    inventory_take(&check->own, check->options->transport, check->options->role == BOTH_SIDES);
    if (link_exchange(check->link, &check->own, sizeof check->own, &check->other,
                      sizeof check->other) != sizeof check->other)
        fail("the other side is not this version of sennit-perf");
    inventory_mend(&check->other);
}

static void serve_trial(const struct check *check, struct trial *trial)
{
    struct device *device = &trial->device;
    struct child child;
    char address[ADDRESS_ROOM], text[CHILD_TEXT_SIZE];
    device->transport[sizeof device->transport - 1] = device->name[sizeof device->name - 1] = '\0';
    if (!inventory_has(&check->own, device->transport, device->name[0] ? device->name : NULL))
        fail("the client asks for a device that this server does not use");
    if (child_start(&child))
        be_server(check, &child, trial);
    ssize_t length = read(child.pipe, address, sizeof address);
    link_send(check->link, address, length > 0 ? length : 0);
    link_receive(check->link, NULL, 0);
    child_stop(&child);
    child_finish(&child, text);
    link_send(check->link, text, strlen(text));
}

void check_follow(struct link *link, const struct options *options)
{
    static struct check check;
    check.link = link;
    check.options = options;
    exchange_inventories(&check);
    for (struct trial trial; link_receive(link, &trial, sizeof trial) == sizeof trial;)
        serve_trial(&check, &trial);
}

/* ---- The client --------------------------------------------------------------------------- */

static uint64_t receive_from_server(struct link *link, void *buffer, uint64_t capacity)
{
    int64_t length = link_receive(link, buffer, capacity);
    if (length < 0)
        fail("the server has ended");
    return length;
}

static void lead_children(const struct check *check, const struct trial *trial, const char *address,
                          uint32_t length, struct outcome *outcome)
{
    struct child child;
    if (child_start(&child)) {
        struct link link = {.is_client = true};
        start_side(&link, check, trial);
        tell_parent(&child, "", 1);
        link_connect(&link, address, length);
        run_steps(&link, &child, trial->cuda);
    }
    size_t marks = 0;
    for (char mark; read(child.pipe, &mark, 1) == 1;)
        marks++;
    outcome->begun = marks > 0 ? marks - 1 : 0;
    outcome->verdict = child_finish(&child, outcome->ours) ? PASSED
                       : marks == 1                        ? UNREACHABLE
                                                           : FAILED;
}

static void run_trial(const struct check *check, const struct device *ours,
                      const struct device *theirs, bool cuda, struct outcome *outcome)
{
    char address[ADDRESS_ROOM];
    *outcome = (struct outcome){.verdict = FAILED};
    link_send(check->link, &(struct trial){*theirs, cuda}, sizeof(struct trial));
    uint32_t length = receive_from_server(check->link, address, sizeof address);
    if (length > 0)
        lead_children(check, &(struct trial){*ours, cuda}, address, length, outcome);
    link_send(check->link, NULL, 0);
    receive_from_server(check->link, outcome->theirs, sizeof outcome->theirs - 1);
}

static void print_lines(const char *label, char *text)
{
    for (char *rest, *line = strtok_r(text, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        if (!line[strspn(line, " ")])
            continue;
        fputs(label, stdout);
        print_plain(stdout, line);
        putchar('\n');
    }
}

static void report(struct check *check, const struct device *ours, const struct device *theirs,
                   bool cuda, struct outcome *outcome)
{
    char row[256];
    snprintf(row, sizeof row, "%-9s  %-14s  %-14s  %-6s  ", ours->transport,
             ours->name[0] ? ours->name : "any", theirs->name[0] ? theirs->name : "any",
             cuda ? "cuda" : "host");
    print_plain(stdout, row);
    if (outcome->verdict != FAILED)
        puts(outcome->verdict == PASSED ? "ok" : "no route");
    else if (outcome->begun == 0)
        puts("FAILED to start");
    else
        printf("FAILED in %s of %" PRIu64 " bytes\n", steps[outcome->begun - 1].test,
               steps[outcome->begun - 1].size);
    print_lines("    client: ", outcome->ours);
    print_lines("    server: ", outcome->theirs);
    check->passed += outcome->verdict == PASSED;
    check->failed += outcome->verdict == FAILED;
}

/* Returns whether the two connect. If they do not, that is reported only with `last_try`. */
static bool check_pair(struct check *check, const struct device *ours, const struct device *theirs,
                       bool last_try)
{
    struct outcome outcome;
    run_trial(check, ours, theirs, false, &outcome);
    bool connects = outcome.verdict != UNREACHABLE;
    if (connects || last_try)
        report(check, ours, theirs, false, &outcome);
    if (connects && check->own.has_cuda && check->other.has_cuda) {
        run_trial(check, ours, theirs, true, &outcome);
        if (outcome.verdict == UNREACHABLE)
            outcome.verdict = FAILED;
        report(check, ours, theirs, true, &outcome);
    }
    return connects;
}

/* One side's devices of one transport, and which of them have connected. */
struct side {
    uint32_t count, connected;
    struct device devices[MOST_DEVICES];
    bool done[MOST_DEVICES];
};

static void list_side(struct side *side, const struct inventory *inventory, const char *transport,
                      bool same_host)
{
    for (uint32_t i = 0; i < inventory->device_count; i++) {
        const struct device *device = &inventory->devices[i];
        bool stays_on_host = strcmp(device->name, "lo") == 0 || strcmp(transport, "shm") == 0;
        if (strcmp(device->transport, transport) == 0 && (same_host || !stays_on_host))
            side->devices[side->count++] = *device;
    }
}

/* Tries each device that has not connected with those of the other side, from the same place on. */
static void cover(struct check *check, struct side *side, struct side *other, bool is_ours)
{
    for (uint32_t i = 0; i < side->count; i++) {
        for (uint32_t step = 0; step < other->count && !side->done[i]; step++) {
            uint32_t j = (i + step) % other->count;
            const struct device *one = &side->devices[i], *two = &other->devices[j];
            if (check_pair(check, is_ours ? one : two, is_ours ? two : one,
                           step + 1 == other->count)) {
                side->done[i] = other->done[j] = true;
                side->connected++;
            }
        }
    }
}

static void check_transport(struct check *check, const char *transport)
{
    struct side ours = {0}, theirs = {0};
    struct device any = {0};
    bool same_host = strcmp(check->own.boot_id, check->other.boot_id) == 0;
    snprintf(any.transport, sizeof any.transport, "%s", transport);
    list_side(&ours, &check->own, transport, same_host);
    list_side(&theirs, &check->other, transport, same_host);
    if (ours.count == 0 || theirs.count == 0)
        return;
    /* The kernel's routes, and not the dialler, choose the interface that packets leave by. */
    if (uses_interfaces(transport))
        ours = (struct side){.count = 1, .devices = {any}};
    cover(check, &theirs, &ours, false);
    if (theirs.connected > 0)
        cover(check, &ours, &theirs, true);
    /* With all devices at once, large transfers are striped. */
    if (theirs.connected > 1 && (strcmp(transport, "rc") == 0 || strcmp(transport, "tcp") == 0))
        check_pair(check, &any, &any, true);
    /* Two containers on one host need not share memory. */
    check->failed += theirs.connected == 0 && strcmp(transport, "shm") != 0;
}

bool check_lead(struct link *link, const struct options *options)
{
    static struct check check;
    check.link = link;
    check.options = options;
    exchange_inventories(&check);
    puts("Client");
    print_lines("  ", check.own.text);
    puts("Server");
    print_lines("  ", check.other.text);
    printf("\n%-9s  %-14s  %-14s  %-6s  Result\n", "Transport", "Client", "Server", "Memory");
    for (uint32_t i = 0; i < check.own.device_count; i++) {
        const char *transport = check.own.devices[i].transport;
        if (i == 0 || strcmp(transport, check.own.devices[i - 1].transport) != 0)
            check_transport(&check, transport);
    }
    printf("\n%u passed, %u failed\n", check.passed, check.failed);
    flush_output();
    return check.passed > 0 && check.failed == 0;
}
