/* Seeds, the clock and the nodes. The linker puts the __wrap_ functions in place of the real ones.
 */
#include "sim.h"

#include "endpoint/queue.h"
#include "transport/pooled/pooled.h"
#include "worker/progress.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DAWN SN_SECOND
/* What a progress costs, so that time passes even for a node that spins. */
#define STEP_TIME 200

struct sim_node *sim_starting;
const struct sn_transport *sim_transport_in_use = &sim_transport;

static struct sim_node nodes[SIM_NODES_MOST];
static uint32_t node_count;
static uint64_t now, first_state, random_state;
static bool verbose, takes_seeds;
static char replay[200];
static void (*while_stopping)(void);

/* ---- Chance ---- */

/* SplitMix64. */
static uint64_t next_random(void)
{
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

uint64_t sim_seed(void)
{
    return first_state;
}

uint64_t sim_below(uint64_t limit)
{
    return limit > 0 ? next_random() % limit : 0;
}

bool sim_chance(uint32_t in_a_thousand)
{
    return in_a_thousand > 0 && sim_below(1000) < in_a_thousand;
}

static uint32_t tight_or(uint32_t least, uint32_t usual)
{
    return sim_chance(600) ? least + (uint32_t)sim_below(least + 1) : usual;
}

const char *sim_draw_pool(void)
{
    static const char *const policies[] = {"dcs", "dcs_quota", "rand"};
    static char settings[160];
    const char *policy = policies[sim_below(SN_COUNT(policies))];
    uint32_t initiators = tight_or(1, 8), slots = tight_or(8, 128), quota = tight_or(2, 32),
             window = tight_or(32, 512);
    snprintf(settings, sizeof settings,
             "pool_policy=%s pool_initiators=%u pool_slots=%u pool_quota=%u pool_window=%u", policy,
             initiators, slots, quota, window);
    return settings;
}

/* ---- What stands in for the system ---- */

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags);
int __wrap_epoll_wait(void);
int __wrap_poll(const void *descriptors, unsigned long count, int milliseconds);
int __wrap_timerfd_settime(void);
void __wrap_sn_transports_rank(const struct sn_transport *ranked[SN_TRANSPORT_COUNT]);

/* The library never reads the time of day, and a fuzzer that is linked with this needs it. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock == CLOCK_REALTIME)
        return timespec_get(time, TIME_UTC) ? 0 : -1;
    *time = sn_timespec(now);
    return 0;
}

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)next_random();
    return (ssize_t)size;
}

int __wrap_epoll_wait(void)
{
    return 0;
}

/* A worker that is being destroyed naps here, and the rest of the world goes on. */
int __wrap_poll(const void *descriptors, unsigned long count, int milliseconds)
{
    (void)descriptors;
    (void)count;
    for (uint64_t end = now + (uint64_t)milliseconds * SN_MILLISECOND; now < end;) {
        sim_step(end);
        if (while_stopping)
            while_stopping();
    }
    return 0;
}

int __wrap_timerfd_settime(void)
{
    return 0;
}

static int32_t probe_nothing(const struct sn_settings *settings, struct sn_devices *devices,
                             sennit_transport_info *info)
{
    (void)settings;
    (void)devices;
    (void)info;
    return sn_fail_status(SENNIT_ERR_UNSUPPORTED);
}

void __wrap_sn_transports_rank(const struct sn_transport *ranked[SN_TRANSPORT_COUNT])
{
    static const struct sn_transport absent = {
        .name = "absent", .wire_id = UINT8_MAX - 1, .probe = probe_nothing};
    for (size_t i = 0; i < SN_TRANSPORT_COUNT; i++)
        ranked[i] = i == 0 ? sim_transport_in_use : &absent;
}

/* ---- Failing ---- */

static void say_how_to_replay(int number)
{
    (void)!write(STDERR_FILENO, replay, strlen(replay));
    if (number != 0)
        raise(number);
}

void sim_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "At %.6f s: ", (double)(now - DAWN) / SN_SECOND);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    say_how_to_replay(0);
    _exit(1);
}

int32_t sim_ok(int32_t result)
{
    char why[SN_ERROR_TEXT_SIZE];
    if (result >= 0)
        return result;
    sennit_last_error(why, sizeof why);
    sim_fail("a call failed: %s", why);
}

/* ---- Nodes ---- */

struct sim_node *sim_node_at(uint64_t index)
{
    return index < node_count ? &nodes[index] : NULL;
}

static void print_log(void *node, uint32_t level, const char *line)
{
    (void)level;
    if (verbose)
        printf("%.6f node %u: %s\n", (double)(now - DAWN) / SN_SECOND,
               ((struct sim_node *)node)->index, line);
}

static void create_context(struct sim_node *node)
{
    char text[sizeof node->settings], *rest = memcpy(text, node->settings, sizeof text);
    sennit_setting settings[SN_SETTING_COUNT] = {{"log_level", verbose ? "debug" : "off"}};
    sennit_context_options options = {.size = sizeof options,
                                      .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                      .settings = settings,
                                      .setting_count = 1,
                                      .log = print_log,
                                      .log_argument = node};
    while (rest && *rest && options.setting_count < SN_COUNT(settings)) {
        sennit_setting *setting = &settings[options.setting_count++];
        setting->name = strsep(&rest, "=");
        setting->value = strsep(&rest, " ");
    }
    sim_ok(sennit_context_create(&options, &node->context));
}

void sim_restart(struct sim_node *node)
{
    char name[16];
    snprintf(name, sizeof name, "node %u", node->index);
    sennit_worker_options options = {
        .size = sizeof options, .flags = SENNIT_WORKER_REPORT_INBOUND, .name = name};
    sennit_worker_info info = {.size = sizeof info};
    SIM_CHECK(!node->worker);
    sim_starting = node;
    create_context(node);
    sim_ok(sennit_worker_create(node->context, &options, &node->worker));
    sim_ok(sennit_worker_query(node->worker, &info));
    node->queue = info.queue;
    node->paused = node->dying = false;
}

struct sim_node *sim_start(const char *settings)
{
    SIM_CHECK(node_count < SIM_NODES_MOST && strlen(settings) < sizeof nodes->settings);
    struct sim_node *node = &nodes[node_count];
    *node = (struct sim_node){.index = node_count++};
    snprintf(node->settings, sizeof node->settings, "%s", settings);
    print_log(node, 0, settings);
    sim_restart(node);
    return node;
}

int32_t sim_stop(struct sim_node *node, void (*meanwhile)(void))
{
    sennit_worker *worker = node->worker;
    print_log(node, 0, node->dying ? "It is killed." : "It is stopped.");
    node->worker = NULL;
    while_stopping = meanwhile;
    int32_t status = sennit_worker_destroy(worker);
    sim_ok(sennit_context_release(node->context));
    return status;
}

void sim_kill(struct sim_node *node)
{
    if (!node->worker)
        return;
    node->dying = true;
    sim_ok(sennit_worker_abort(node->worker));
    sim_ok(sim_stop(node, NULL));
}

sennit_endpoint *sim_connect(struct sim_node *from, const struct sim_node *to)
{
    uint8_t address[SN_ADDRESS_MOST];
    sennit_endpoint *endpoint;
    int32_t length =
        sim_ok(sennit_worker_address(to->worker, SENNIT_ADDRESS_FULL, address, sizeof address));
    sim_ok(sennit_endpoint_connect(from->worker, address, (uint32_t)length, NULL, &endpoint));
    return endpoint;
}

static bool runs(const struct sim_node *node)
{
    return node->worker && !node->paused;
}

bool sim_poll(struct sim_node *node, sennit_completion *completion)
{
    return runs(node) && !sn_queue_is_empty(node->inside->queues.own) &&
           sim_ok(sennit_queue_poll(node->queue, completion, sizeof *completion, 1)) == 1;
}

/* ---- Time ---- */

static uint64_t wakes_at(const struct sim_node *node)
{
    if (!runs(node))
        return SN_NEVER;
    return node->woken ? now : node->inside->host.reactor.alarm_at;
}

static uint64_t first_waking(void)
{
    uint64_t first = SN_NEVER;
    for (uint32_t i = 0; i < node_count; i++)
        first = sn_min(first, wakes_at(&nodes[i]));
    return first;
}

static void progress(struct sim_node *node)
{
    node->woken = false;
    sn_reactor_hurry(&node->inside->host.reactor);
    sim_ok(sennit_worker_progress(node->worker));
    if (node->port)
        sim_check_port(node->port);
}

bool sim_step(uint64_t deadline)
{
    for (uint32_t i = 0; i < node_count; i++) {
        if (runs(&nodes[i]) && !nodes[i].woken)
            nodes[i].woken = !sn_worker_settle(nodes[i].inside);
    }
    now += STEP_TIME;
    for (sim_network_run(); now < deadline && first_waking() > now; sim_network_run())
        now = sn_min(sn_min(first_waking(), sim_network_next_event()), deadline);
    if (now >= deadline)
        return false;
    for (uint32_t i = 0; i < node_count; i++) {
        if (wakes_at(&nodes[i]) <= now)
            progress(&nodes[i]);
    }
    return true;
}

/* ---- Seeds ---- */

/* The library draws a number for its table of handles only once, which no seed must feel. */
static void warm_up(void)
{
    static bool is_warm;
    if (is_warm)
        return;
    is_warm = true;
    sim_network_reset();
    sim_start("");
    sim_end();
}

void sim_begin(uint64_t seed)
{
    warm_up();
    struct sigaction action = {.sa_handler = say_how_to_replay, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
#ifndef __SANITIZE_ADDRESS__
    sigaction(SIGSEGV, &action, NULL);
#endif
    struct sn_text text = sn_text_on(replay, sizeof replay);
    if (takes_seeds)
        sn_text_add(&text, "Seed %" PRIu64 " failed. To replay it: %s %" PRIu64 " 1\n", seed,
                    program_invocation_name, seed);
    random_state = first_state = seed;
    random_state = next_random();
    now = DAWN;
    sim_network_reset();
}

void sim_end(void)
{
    for (uint32_t i = 0; i < node_count; i++)
        sim_kill(&nodes[i]);
    node_count = 0;
    sim_network_reset();
}

#ifdef __SANITIZE_ADDRESS__
void __asan_on_error(void);
void __asan_on_error(void)
{
    say_how_to_replay(0);
}
#endif

int sim_main(int argc, char **argv, void (*workload)(void), uint64_t usual_count)
{
    uint64_t numbers[] = {1, usual_count};
    for (int i = 1; i < argc; i++) {
        if (argc > 3 || !sn_parse_size(sn_span_of(argv[i]), &numbers[i + 2 - argc])) {
            fprintf(stderr, "Usage: %s [[FIRST_SEED] COUNT]\n", argv[0]);
            return 2;
        }
    }
    takes_seeds = true;
    verbose = argc == 3 && numbers[1] == 1;
    /* A failure aborts, which would lose what a pipe has buffered. */
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (uint64_t i = 0; i < numbers[1]; i++) {
        sim_begin(numbers[0] + i);
        workload();
        sim_end();
    }
    printf("%" PRIu64 " seeds passed, from %" PRIu64 ".\n", numbers[1], numbers[0]);
    return 0;
}
