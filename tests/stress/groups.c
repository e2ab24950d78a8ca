/*
 * Usage: groups VISITS
 *
 * Three workers in one thread join a group and run collectives, again and again. Two share memory,
 * and the third has only TCP. Each time another allocation or system call of the library fails, and
 * then each time a worker is destroyed after another number of progress calls. Nothing may hang or
 * leak, and whatever succeeds must have the right result.
 */
#include "fault.h"
#include "host.h"
#include "verdict.h"

enum {
    SIZE = 3,
    COUNT = 40000,
    /* The forming, and then the collectives. */
    OPERATIONS = 4,
    PORT = 7000
};

static struct member {
    sennit_worker *worker;
    sennit_queue *queue;
    sennit_group *group;
    int pending;
    int32_t sums[COUNT], gathered[SIZE], traded[2 * SIZE];
} members[SIZE];

static int successes;

static void open_member(struct member *member, const char *transports)
{
    const sennit_setting settings[] = {{"transports", transports}, {"close_timeout", "100ms"}};
    const sennit_context_options options = {
        .size = sizeof options, .settings = settings, .setting_count = 2};
    sennit_worker_info info = {.size = sizeof info};
    sennit_context *context;
    *member = (struct member){0};
    HOLDS(sennit_context_create(&options, &context) >= 0);
    HOLDS(sennit_worker_create(context, NULL, &member->worker) >= 0);
    HOLDS(sennit_worker_query(member->worker, &info) >= 0);
    sennit_context_release(context);
    member->queue = info.queue;
}

static void post_all(uint32_t rank, int64_t timeout)
{
    static const uint64_t counts[SIZE] = {1, 2, 3};
    const uint64_t own_counts[SIZE] = {rank + 1, rank + 1, rank + 1};
    const sennit_group_options options = {.size = sizeof options, .timeout_ns = timeout};
    static int32_t received[SIZE][SIZE * SIZE];
    struct member *self = &members[rank];
    for (int i = 0; i < COUNT; i++)
        self->sums[i] = i + (int32_t)rank;
    self->gathered[rank] = (int32_t)rank;
    if (sennit_group_join(self->worker, "127.0.0.1", PORT, rank, SIZE, &options, &self->group, NULL,
                          0) < 0)
        return;
    self->pending = 1;
    if (sennit_all_reduce(self->group, self->sums, self->sums, COUNT, SENNIT_TYPE_INT32,
                          SENNIT_OPERATOR_SUM, NULL, 1) >= 0)
        self->pending++;
    if (self->pending == 2 && sennit_all_gather(self->group, &self->gathered[rank], self->gathered,
                                                1, NULL, SENNIT_TYPE_INT32, NULL, 2) >= 0)
        self->pending++;
    if (self->pending == 3 &&
        sennit_all_to_all(self->group, self->traded, received[rank], 0, counts, own_counts,
                          SENNIT_TYPE_INT32, NULL, 3) >= 0)
        self->pending++;
    /* What was posted runs on, and a member that could not post all leaves early. */
    HOLDS(sennit_group_release(self->group) >= 0);
}

static bool poll_member(struct member *member)
{
    sennit_completion end;
    if (!member->worker || sennit_queue_poll(member->queue, &end, sizeof end, 1) != 1)
        return false;
    member->pending -= end.kind != SENNIT_KIND_ENDPOINT_DOWN;
    if (end.kind == SENNIT_KIND_ENDPOINT_DOWN || end.status < 0)
        return true;
    successes++;
    for (int i = 0; end.token == 1 && i < COUNT; i++)
        HOLDS(member->sums[i] == SIZE * i + 3);
    for (int i = 0; end.token == 2 && i < SIZE; i++)
        HOLDS(member->gathered[i] == i);
    return true;
}

static void destroy(struct member *member)
{
    sennit_worker_abort(member->worker);
    sennit_worker_destroy(member->worker);
    member->worker = NULL;
    member->pending = 0;
}

/* With `lifetime` 0 no worker is destroyed early. Returns the rounds of progress. */
static unsigned play(const struct site *site, unsigned visit, unsigned lifetime)
{
    int64_t deadline = now() + 20 * SECOND;
    unsigned rounds = 0;
    successes = 0;
    for (uint32_t rank = 0; rank < SIZE; rank++)
        open_member(&members[rank], rank == 2 ? "tcp" : "shm,tcp");
    fault_arm(site, visit, 0);
    for (uint32_t rank = 0; rank < SIZE; rank++)
        post_all(rank, site || lifetime ? 50 * MILLISECOND : 10 * SECOND);
    while (members[0].pending + members[1].pending + members[2].pending > 0) {
        sennit_worker *living[SIZE];
        uint32_t count = 0;
        if (++rounds == lifetime)
            destroy(&members[lifetime % SIZE]);
        for (struct member *member = members; member < members + SIZE; member++) {
            while (poll_member(member)) {
            }
            if (member->worker)
                living[count++] = member->worker;
        }
        EXPECT(now() < deadline, "It hangs, with a fault in %s at %p, visit %u, and lifetime %u.",
               site ? site->function : "nothing", site ? site->caller : NULL, visit, lifetime);
        if (rounds > lifetime + 1000)
            sennit_worker_wait_any(living, count, MILLISECOND);
    }
    fault_disarm();
    for (struct member *member = members; member < members + SIZE; member++)
        destroy(member);
    return rounds;
}

int main(int count, char **arguments)
{
    unsigned turns = count == 2 ? (unsigned)strtoul(arguments[1], NULL, 10) : 1, played = 0;
    enter_private_network();
    int descriptors = count_descriptors();
    unsigned rounds = play(NULL, 0, 0);
    HOLDS(successes == SIZE * OPERATIONS);
    size_t known = site_count;
    for (const struct site *site = sites; site < sites + known; site++) {
        for (unsigned turn = 0; turn < turns && turn < site->most_visits; turn++, played++)
            play(site, site->most_visits - turn * site->most_visits / turns, 0);
    }
    for (unsigned lifetime = 1; lifetime < rounds && lifetime < 8 * turns; lifetime++, played++)
        play(NULL, 0, lifetime);
    HOLDS(count_descriptors() == descriptors);
    printf("groups: %u sessions, with faults at %zu places.\n", played, known);
    return 0;
}
