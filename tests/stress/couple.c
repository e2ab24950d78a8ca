#include "couple.h"

#include "host.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A side that lives this long hangs, even on a loaded machine. */
#define PATIENCE_IN_SECONDS 90

struct couple {
    struct farewell farewell;
    const char *transports;
    bool small_buffers, small_budgets;
    uint8_t address[2048];
    _Atomic uint32_t address_length;
    _Atomic bool sender_has_gone;
};

/* Nothing may fail where the receiver never pauses, so there the timeouts allow for any load. */
static sennit_worker *open_worker(const struct couple *couple)
{
    bool pauses = couple->farewell.pause > 0;
    const sennit_setting settings[] = {
        {"interfaces", "lo"},
        {"spin_time", "off"},
        {"transports", couple->transports},
        {"peer_timeout", pauses ? FAREWELL_PEER_TIMEOUT : "60s"},
        {"close_timeout", pauses ? FAREWELL_CLOSE_TIMEOUT : "60s"},
        {"tcp_buffer_size", couple->small_buffers ? "32k" : ""},
        {"receive_budget", couple->small_budgets ? "64k" : ""},
        {"envelope_limit", couple->small_budgets ? "8" : ""},
    };
    const sennit_context_options context_options = {.size = sizeof context_options,
                                                    .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                                    .settings = settings,
                                                    .setting_count = LENGTH(settings)};
    const sennit_worker_options options = {.size = sizeof options,
                                           .flags = SENNIT_WORKER_REPORT_INBOUND};
    sennit_context *context;
    sennit_worker *worker;
    HOLDS(sennit_context_create(&context_options, &context) == SENNIT_OK);
    HOLDS(sennit_worker_create(context, &options, &worker) == SENNIT_OK);
    HOLDS(sennit_context_release(context) == SENNIT_OK);
    return worker;
}

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 5 * MILLISECOND}, NULL);
}

static void wait_on(sennit_worker *worker, int64_t time)
{
    sennit_worker_wait(worker, time);
}

static _Noreturn void be_the_receiver(struct couple *couple)
{
    static struct receiver receiver;
    alarm(PATIENCE_IN_SECONDS);
    receiver = (struct receiver){.farewell = &couple->farewell, .worker = open_worker(couple)};
    int32_t length = sennit_worker_address(receiver.worker, SENNIT_ADDRESS_FULL, couple->address,
                                           sizeof couple->address);
    HOLDS(length > 0);
    couple->address_length = (uint32_t)length;
    for (;;) {
        bool is_alone = couple->sender_has_gone, was_paused = receiver_is_paused(&receiver);
        if (receiver_poll(&receiver))
            continue;
        if (was_paused)
            nap();
        else if (is_alone && receiver_is_done(&receiver))
            break;
        else
            wait_on(receiver.worker, 5 * MILLISECOND);
    }
    HOLDS(sennit_worker_abort(receiver.worker) == SENNIT_OK);
    HOLDS(sennit_worker_destroy(receiver.worker) == SENNIT_OK);
    _exit(0);
}

static _Noreturn void be_the_sender(struct couple *couple)
{
    sennit_endpoint *endpoint;
    alarm(PATIENCE_IN_SECONDS);
    sennit_worker *worker = open_worker(couple);
    while (couple->address_length == 0)
        nap();
    HOLDS(sennit_endpoint_connect(worker, couple->address, couple->address_length, NULL,
                                  &endpoint) == SENNIT_OK);
    farewell_send(&couple->farewell, worker, endpoint, wait_on);
    if (!couple->farewell.exits)
        farewell_destroyed(&couple->farewell, sennit_worker_destroy(worker));
    exit(0);
}

static bool ends_well(pid_t process)
{
    int status;
    return waitpid(process, &status, 0) == process && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

/* An exit has only the standard error on which to report a loss. */
static void run_sender(struct couple *couple)
{
    char said[8192] = "";
    int errors = memfd_create("errors", 0);
    HOLDS(errors >= 0);
    pid_t sender = fork_bound_child();
    if (sender == 0) {
        HOLDS(dup2(errors, STDERR_FILENO) >= 0);
        be_the_sender(couple);
    }
    bool ended_well = ends_well(sender);
    HOLDS(pread(errors, said, sizeof said - 1, 0) >= 0 && close(errors) == 0);
    bool warned = couple->farewell.exits && strstr(said, "may not arrive");
    EXPECT(ended_well && (warned || !*said), "A sender on %s failed: %s", couple->transports, said);
    couple->farewell.saw_failure |= warned;
    couple->farewell.was_told |= warned;
    couple->sender_has_gone = true;
}

static void draw(struct couple *couple, uint64_t number, const char *transports, struct dice *dice)
{
    static const char *const choices[] = {"tcp", "tcp", "tcp", "tcp", "shm", "udp", "udp"};
    bool is_harsh = number < WAYS_TO_LEAVE;
    couple->transports = transports ? transports : is_harsh ? "tcp" : PICK(dice, choices);
    couple->small_buffers = is_harsh || !one_in(dice, 4);
    couple->small_budgets = !is_harsh && one_in(dice, 4);
    farewell_draw(&couple->farewell, dice, true);
    if (is_harsh)
        farewell_make_harsh(&couple->farewell, (enum gesture)(number / 2), number % 2);
}

void couple_play(uint64_t number, const char *transports, struct dice *dice,
                 struct farewell_totals *totals)
{
    struct couple *couple =
        mmap(NULL, sizeof *couple, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    HOLDS(couple != MAP_FAILED);
    draw(couple, number, transports, dice);
    pid_t receiver = fork_bound_child();
    if (receiver == 0)
        be_the_receiver(couple);
    run_sender(couple);
    EXPECT(ends_well(receiver), "A receiver on %s failed.", couple->transports);
    farewell_check(&couple->farewell, totals);
    HOLDS(munmap(couple, sizeof *couple) == 0);
}
