/* SPDX-License-Identifier: MIT */

/* sennit-perf: brings a client and a server together. The client orders one run for each size. */

#include "../common/json.h"
#include "catalog.h"
#include "check.h"
#include "options.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* Raise it when a change makes the two sides disagree about the steps of a run. */
    ORDER_VERSION = 2,
    /* Without --iters, a run moves about this much, in at least this many iterations. */
    USUAL_BYTES = 1 << 30,
    FEWEST_ITERATIONS = 10
};

/* A plan as it travels. */
struct order {
    uint32_t version;
    uint16_t verify, cuda;
    uint64_t size;
    uint64_t iterations;
    char test[15];
    /* A server of version 1.0 ignores it. */
    uint8_t regions;
};

static void pin_to(int cpu)
{
    if (cpu < 0)
        return;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        fail("cannot run on CPU %d: %s", cpu,
             errno == EINVAL ? "this process has no such CPU" : strerror(errno));
}

/* ---- The two sides ------------------------------------------------------------------------ */

static uint64_t choose_iterations(const struct options *options, uint64_t size)
{
    if (options->iterations)
        return options->iterations;
    uint64_t count = USUAL_BYTES / (size ? size : 1);
    if (count > options->test->default_iterations)
        return options->test->default_iterations;
    return count < FEWEST_ITERATIONS ? FEWEST_ITERATIONS : count;
}

static void send_plan(struct link *link, const struct plan *plan)
{
    struct order order = {ORDER_VERSION,    plan->verify, plan->cuda,   plan->size,
                          plan->iterations, "",           plan->regions};
    snprintf(order.test, sizeof order.test, "%s", plan->test->name);
    link_send(link, &order, sizeof order);
}

/* Returns false once the client has said goodbye. A plan with no test asks for the check. */
static bool receive_plan(struct link *link, struct plan *plan)
{
    struct order order = {0};
    int64_t length = link_receive(link, &order, sizeof order);
    if (length < 0)
        return false;
    if (length != sizeof order || order.version != ORDER_VERSION)
        fail("the client is not this version of sennit-perf");
    order.test[sizeof order.test - 1] = '\0';
    *plan = (struct plan){find_test(order.test), order.size, order.iterations,
                          order.verify,          order.cuda, order.regions};
    if (strcmp(order.test, "check") == 0)
        return true;
    if (!plan->test || !test_takes_size(plan->test, plan->size) || plan->iterations == 0 ||
        plan->iterations > MAX_QUANTITY)
        fail("the client asks for what this server cannot do: %" PRIu64 " times '%s' of %" PRIu64
             " bytes",
             order.iterations, order.test, order.size);
    return true;
}

static void lead_check(struct link *link, const struct options *options)
{
    const struct order order = {.version = ORDER_VERSION, .test = "check"};
    link_send(link, &order, sizeof order);
    bool passed = check_lead(link, options);
    link_close(link);
    link_destroy(link);
    if (!passed)
        exit(1);
}

static void lead(struct link *link, const struct options *options)
{
    if (options->check) {
        lead_check(link, options);
        return;
    }
    if (!options->json)
        report_heading(options->test, link->transport, options->verify, options->cuda);
    for (uint32_t i = 0; i < options->size_count; i++) {
        uint64_t size = options->sizes[i];
        struct plan plan = {options->test,   size,          choose_iterations(options, size),
                            options->verify, options->cuda, options->regions};
        if (!link->is_server)
            send_plan(link, &plan);
        struct result result = run_plan(link, &plan);
        if (options->json)
            report_json(&plan, link->transport, &result);
        else
            report_row(&plan, &result);
    }
    link_close(link);
    link_destroy(link);
}

static void follow(struct link *link, const struct options *options)
{
    for (struct plan plan; receive_plan(link, &plan);) {
        if (!plan.test) {
            check_follow(link, options);
            break;
        }
        run_plan(link, &plan);
    }
    link_destroy(link);
}

/* The check itself must not depend on a transport that it doubts. */
static const char *transport_of(const struct options *options)
{
    return options->check ? "tcp" : options->transport;
}

/* ---- On one host -------------------------------------------------------------------------- */

static void read_own_address(const struct link *link, char address[SENNIT_COMPACT_ADDRESS_SIZE])
{
    must(sennit_worker_address(link->worker, SENNIT_ADDRESS_COMPACT, address,
                               SENNIT_COMPACT_ADDRESS_SIZE),
         "read the worker's address");
}

static void run_alone(const struct options *options)
{
    struct link link = {.is_client = true, .is_server = true};
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    pin_to(options->cpus[0]);
    link_open(&link, options->transport, true);
    print_warnings(link.context);
    read_own_address(&link, address);
    link_connect(&link, address, sizeof address);
    lead(&link, options);
}

static _Noreturn void serve_parent(const struct options *options, pid_t parent, int to_parent)
{
    /* Until the parent has connected, nothing else would report its death. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        exit(1);
    struct link link = {.is_server = true};
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    pin_to(options->cpus[1]);
    link_open(&link, transport_of(options), true);
    read_own_address(&link, address);
    if (write(to_parent, address, sizeof address) != sizeof address)
        fail("cannot pass on the server's address: %s", strerror(errno));
    close(to_parent);
    link_await_client(&link);
    follow(&link, options);
    exit(0);
}

static void await_server_exit(pid_t server)
{
    int status;
    if (waitpid(server, &status, 0) != server)
        fail("cannot wait for the server: %s", strerror(errno));
    if (WIFSIGNALED(status))
        fail("the server died: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != 0)
        exit(1); /* It has said why. */
}

static void run_both_sides(const struct options *options)
{
    int ends[2];
    pid_t parent = getpid();
    pid_t server = pipe(ends) == 0 ? fork() : -1;
    if (server < 0)
        fail("cannot start the server: %s", strerror(errno));
    close(ends[server == 0 ? 0 : 1]);
    if (server == 0)
        serve_parent(options, parent, ends[1]);

    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    if (read(ends[0], address, sizeof address) != sizeof address) {
        await_server_exit(server);
        fail("the server did not start");
    }
    close(ends[0]);
    struct link link = {.is_client = true};
    pin_to(options->cpus[0]);
    link_open(&link, transport_of(options), true);
    print_warnings(link.context);
    link_connect(&link, address, sizeof address);
    lead(&link, options);
    await_server_exit(server);
}

/* ---- On two hosts ------------------------------------------------------------------------- */

static void open_one_side(struct link *link, const struct options *options)
{
    /* A listener's connection starts on TCP, and then moves to the faster transport if it can. */
    char transports[256];
    const char *wanted = transport_of(options);
    snprintf(transports, sizeof transports, "%s,tcp", wanted ? wanted : "");
    pin_to(options->cpus[0]);
    link_open(link, wanted ? transports : NULL, false);
    print_warnings(link->context);
}

static void announce(sennit_listener *listener, bool as_json)
{
    sennit_listener_info info = {.size = sizeof info};
    must(sennit_listener_query(listener, &info), "query the listener");
    if (as_json) {
        struct json json = {0};
        json_open(&json, NULL, '{');
        json_string(&json, "host", info.host);
        json_integer(&json, "port", info.port);
        json_close(&json, '}');
        putchar('\n');
    } else {
        printf("Listening on %s, port %" PRIu32 "\n", info.host, info.port);
    }
    flush_output();
}

static void run_server(const struct options *options)
{
    struct link link = {.is_server = true};
    sennit_listener *listener;
    open_one_side(&link, options);
    sennit_listener_options settings = {.size = sizeof settings};
    /* A second client's request must not turn up among the results. */
    must(sennit_queue_create(link.worker, &settings.queue), "create a queue");
    must(sennit_listener_create(link.worker, options->host, options->port, &settings, &listener),
         "listen");
    announce(listener, options->json);
    link_accept(&link, settings.queue);
    must(sennit_listener_release(listener), "stop listening");
    must(sennit_queue_release(settings.queue), "release a queue");
    follow(&link, options);
}

static void run_client(const struct options *options)
{
    struct link link = {.is_client = true};
    open_one_side(&link, options);
    link_dial(&link, options->host, options->port);
    if (!options->check && options->transport &&
        strcasecmp(options->transport, link.transport) != 0) {
        char why[1024];
        must(sennit_endpoint_describe(link.partner, why, sizeof why), "describe the endpoint");
        fail("cannot use %s: %s", options->transport, why);
    }
    lead(&link, options);
}

int main(int argc, char **argv)
{
    struct options options;
    parse_options(&options, argc, argv);
    if (options.role == SERVER)
        run_server(&options);
    else if (options.role == CLIENT)
        run_client(&options);
    else if (options.transport && strcasecmp(options.transport, "self") == 0)
        run_alone(&options);
    else
        run_both_sides(&options);
    return 0;
}
