/*
 * Two workers with two paths run one script of every kind of operation, in both directions. A seed
 * stands for the packet after which a wire is damaged, for which wire and how, and for the way that
 * the script ends. So a run of all seeds has every cut at every step. No operation may fail, each
 * byte must arrive once, and each put's target is wiped so that a second copy would show.
 */
#include "wires.h"

#include "base/error.h"

enum {
    LARGEST = 33000,
    ATOMICS = 3,
    STREAM_SIZE = 5000,
    /* More packets than the script and its end take. */
    STEPS = 400
};

static const uint32_t message_sizes[] = {8, 5000, 0, LARGEST, 700, 3000};
static const uint32_t access_sizes[] = {100, 9000, 3000};

enum {
    MESSAGES = SN_COUNT(message_sizes),
    ACCESSES = SN_COUNT(access_sizes),
    INJECTED = 64
};

struct memory {
    uint64_t word, device_word;
    char put[ACCESSES][LARGEST], injected[INJECTED], source[LARGEST];
};

struct side {
    struct sim_node *node;
    sennit_endpoint *endpoint;
    sennit_region *region, *device_region;
    sennit_key *key, *device_key;
    struct memory memory;
    char messages[MESSAGES][LARGEST], got[ACCESSES][LARGEST], stream[STREAM_SIZE];
    uint32_t unfinished;
    uint64_t atomics, device_atomics, device_atomics_in_doubt;
    int32_t end;
};

enum ending {
    COMES_BACK,
    CLOSES,
    LEAVES,
    DIES,
    ENDINGS
};

/* In place of damage. */
enum {
    RESET = -1
};

static const int damages[] = {SIM_CUT, SIM_LOSES_FROM_EVEN_NODES, SIM_LOSES_FROM_ODD_NODES,
                              SIM_LOSES_LARGE_PACKETS, RESET};

enum {
    VARIANTS = 2 * 2 * SN_COUNT(damages) * ENDINGS
};

static struct side sides[2];
static char pattern[LARGEST + 256];
static uint64_t cut_after;
static uint32_t cut_wire;
static int damage;

/* ---- Completions ---- */

static void take_notification(struct side *side, const sennit_completion *notification)
{
    uint64_t index = notification->immediate;
    SIM_CHECK(memcmp(side->memory.put[index], pattern + index, access_sizes[index]) == 0);
    memset(side->memory.put[index], 0, LARGEST);
}

/* A device's atomic that was under way cannot go again, so it alone may fail. */
static void take_device_atomic(struct side *side, int32_t status)
{
    SIM_CHECK(status == SENNIT_OK || status == SENNIT_ERR_ABORTED);
    side->device_atomics += status == SENNIT_OK;
    side->device_atomics_in_doubt += status == SENNIT_ERR_ABORTED;
}

static void take(struct side *side, const sennit_completion *done)
{
    uint64_t index = done->token;
    if (done->kind == SENNIT_KIND_ENDPOINT_INBOUND) {
        side->endpoint = done->source;
        return;
    }
    if (done->kind == SENNIT_KIND_ENDPOINT_DOWN) {
        side->end = done->status;
        return;
    }
    SIM_CHECK(side->unfinished-- > 0);
    if (done->kind == SENNIT_KIND_ATOMIC && index == ATOMICS) {
        take_device_atomic(side, done->status);
        return;
    }
    if (done->status != SENNIT_OK)
        sim_fail("an operation of kind %u ended with %s", done->kind, sn_status_name(done->status));
    if (done->kind == SENNIT_KIND_TAG_RECV)
        SIM_CHECK(done->tag == index && done->size == message_sizes[index] &&
                  memcmp(side->messages[index], pattern + index, done->size) == 0);
    else if (done->kind == SENNIT_KIND_GET)
        SIM_CHECK(memcmp(side->got[index], pattern + index, access_sizes[index]) == 0);
    else if (done->kind == SENNIT_KIND_STREAM_RECV)
        SIM_CHECK(memcmp(side->stream, pattern, STREAM_SIZE) == 0);
    else if (done->kind == SENNIT_KIND_ATOMIC)
        SIM_CHECK(done->immediate == side->atomics++);
    else if (done->kind == SENNIT_KIND_NOTIFICATION)
        take_notification(side, done);
}

static void take_all(void)
{
    sennit_completion completion;
    for (struct side *side = sides; side != sides + 2; side++) {
        while (sim_poll(side->node, &completion))
            take(side, &completion);
    }
}

static void run_until(bool (*is_done)(void), uint64_t limit)
{
    for (uint64_t deadline = sn_now() + limit; take_all(), !is_done();)
        SIM_CHECK(sim_step(deadline));
}

static bool all_have_finished(void)
{
    return sides[0].unfinished + sides[1].unfinished == 0;
}

static bool first_has_finished(void)
{
    return sides[0].unfinished == 0;
}

static bool second_has_ended(void)
{
    return sides[1].end != SENNIT_OK;
}

static bool is_connected(void)
{
    return sides[1].endpoint;
}

static bool all_paths_work(void)
{
    sennit_path_info path = {.size = sizeof path};
    for (uint32_t i = 0; i < 4; i++) {
        if (sennit_endpoint_path(sides[i / 2].endpoint, i % 2, &path) != SENNIT_OK ||
            (path.flags & SENNIT_PATH_DOWN))
            return false;
    }
    return true;
}

/* ---- The script ---- */

static void posted(struct side *side, int32_t status)
{
    sim_ok(status);
    side->unfinished++;
}

static void send_message(struct side *from, struct side *to, uint64_t index)
{
    memset(to->messages[index], 0, LARGEST);
    posted(to, sennit_tag_recv(to->node->worker, NULL, 0, 0, to->messages[index], LARGEST, NULL,
                               index));
    posted(from,
           sennit_tag_send(from->endpoint, index, pattern + index, message_sizes[index], NULL, 0));
}

static void put_and_get(struct side *from, struct side *to, uint64_t index)
{
    sennit_op_options notify = {
        .size = sizeof notify, .flags = SENNIT_OP_NOTIFY, .immediate = index};
    memset(from->got[index], 0, LARGEST);
    posted(from, sennit_put(from->key, offsetof(struct memory, put) + index * LARGEST,
                            pattern + index, access_sizes[index], &notify, 0));
    to->unfinished++;
    posted(from, sennit_get(from->key, offsetof(struct memory, source) + index, from->got[index],
                            access_sizes[index], NULL, index));
}

/* The caller's bytes change as soon as the call has returned. */
static void inject(struct side *from, struct side *to)
{
    static char bytes[INJECTED];
    sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_INJECT};
    memset(to->memory.injected, 0, INJECTED);
    memcpy(bytes, pattern, INJECTED);
    for (uint64_t deadline = sn_now() + 60 * SN_SECOND;
         sennit_put(from->key, offsetof(struct memory, injected), bytes, INJECTED, &options, 0) ==
         SENNIT_ERR_AGAIN;)
        SIM_CHECK(sim_step(deadline));
    memset(bytes, 0, INJECTED);
}

static void post_script(struct side *from, struct side *to)
{
    sennit_op_options whole = {.size = sizeof whole, .flags = SENNIT_OP_WAIT_ALL};
    inject(from, to);
    memset(to->stream, 0, STREAM_SIZE);
    posted(to, sennit_stream_recv(to->endpoint, to->stream, STREAM_SIZE, &whole, 0));
    posted(from, sennit_stream_send(from->endpoint, pattern, STREAM_SIZE, NULL, 0));
    for (uint64_t i = 0; i < MESSAGES; i++) {
        send_message(from, to, i);
        if (i < ACCESSES)
            put_and_get(from, to, i);
        if (i < ATOMICS)
            posted(from, sennit_atomic(from->key, 0, SENNIT_ATOMIC_ADD, 1, 0, NULL, NULL, i));
        if (from->device_key && i % 2)
            posted(from, sennit_atomic(from->device_key, 0, SENNIT_ATOMIC_ADD, 1, 0, NULL, NULL,
                                       ATOMICS));
    }
    posted(from, sennit_endpoint_flush(from->endpoint, NULL, 0));
}

static void check_memory(const struct side *from, const struct memory *memory)
{
    static const char zeros[sizeof memory->put];
    SIM_CHECK(memory->word == from->atomics);
    SIM_CHECK(memory->device_word - from->device_atomics <= from->device_atomics_in_doubt);
    SIM_CHECK(memcmp(memory->put, zeros, sizeof zeros) == 0);
    SIM_CHECK(memcmp(memory->injected, pattern, INJECTED) == 0);
}

static void run_script(void)
{
    post_script(&sides[0], &sides[1]);
    post_script(&sides[1], &sides[0]);
    run_until(all_have_finished, 60 * SN_SECOND);
    SIM_CHECK(sides[0].end == SENNIT_OK && sides[1].end == SENNIT_OK);
}

/* ---- Setting up ---- */

static sennit_key *share(const struct side *owner, const struct side *user, void *data,
                         uint64_t size, uint32_t flags, sennit_region **region)
{
    sennit_region_options options = {.size = sizeof options, .flags = flags};
    uint8_t packed[256];
    sennit_key *key;
    sim_ok(sennit_region_register(owner->node->context, data, size, &options, region));
    int32_t length = sim_ok(sennit_region_pack_key(*region, 0, packed, sizeof packed));
    sim_ok(sennit_key_unpack(user->endpoint, packed, (uint32_t)length, &key));
    return key;
}

static void set_up(void)
{
    for (struct side *side = sides; side != sides + 2; side++) {
        memset(side, 0, sizeof *side);
        side->node = sim_start("stripe_threshold=4k max_eager=6000");
        memcpy(side->memory.source, pattern, LARGEST);
    }
    sides[0].endpoint = sim_connect(sides[0].node, sides[1].node);
    run_until(is_connected, SN_SECOND);
    for (size_t i = 0; i < 2; i++) {
        struct side *owner = &sides[i], *user = &sides[!i];
        user->key = share(owner, user, &owner->memory, sizeof owner->memory, 0, &owner->region);
        if (sim_wires.has_devices)
            user->device_key = share(owner, user, &owner->memory.device_word, sizeof(uint64_t),
                                     SENNIT_REGION_DEVICE_ATOMICS, &owner->device_region);
    }
    put_and_get(&sides[0], &sides[1], 1);
    run_until(all_have_finished, SN_SECOND);
    run_until(all_paths_work, SN_SECOND);
}

static void cut_if_due(void)
{
    if (sim_wires.packets != cut_after)
        return;
    if (damage == RESET)
        sim_wire_reset(cut_wire);
    else
        sim_wires.damage[cut_wire] = (enum sim_damage)damage;
}

/* ---- Endings ---- */

static void pass(uint64_t time)
{
    for (uint64_t end = sn_now() + time; sim_step(end);)
        take_all();
}

/* After a short outage or a long one, the path must carry everything alone. */
static void come_back(void)
{
    pass(cut_after % 2 ? 0 : 15 * SN_SECOND);
    cut_after = 0;
    sim_wires.damage[cut_wire] = SIM_SOUND;
    pass(SN_SECOND);
    run_until(all_paths_work, 5 * SN_SECOND);
    check_memory(&sides[0], &sides[1].memory);
    check_memory(&sides[1], &sides[0].memory);
    sim_wires.damage[!cut_wire] = SIM_CUT;
    run_script();
}

static void close_at_once(void)
{
    send_message(&sides[0], &sides[1], 0);
    for (size_t i = 0; i <= cut_after % 2; i++)
        posted(&sides[i], sennit_endpoint_close(sides[i].endpoint, 0, NULL, 0));
    run_until(all_have_finished, 60 * SN_SECOND);
    if (cut_after % 2 == 0) {
        run_until(second_has_ended, 10 * SN_SECOND);
        SIM_CHECK(sides[1].end == SENNIT_ERR_CLOSED);
    }
}

/* The sends have succeeded, so they must arrive, even at a peer that is busy until afterwards. */
static void leave(void)
{
    send_message(&sides[0], &sides[1], 0);
    send_message(&sides[0], &sides[1], 4);
    sides[1].node->paused = cut_after % 2;
    run_until(first_has_finished, 60 * SN_SECOND);
    /* A cut that has not come yet comes now, so that the worker ends before it has heard of it. */
    if (cut_after > sim_wires.packets && cut_after % 3 == 0) {
        cut_after = sim_wires.packets;
        cut_if_due();
        cut_after = 0;
    }
    sim_ok(sim_stop(sides[0].node, take_all));
    sides[1].node->paused = false;
    run_until(all_have_finished, SN_SECOND);
}

static void die(void)
{
    cut_after = 0;
    bool is_whole = sim_wires.damage[cut_wire] == SIM_SOUND;
    sim_kill(sides[0].node);
    run_until(second_has_ended, sim_wires.has_devices ? 12 * SN_SECOND
                                : is_whole            ? SN_MILLISECOND
                                                      : SN_SECOND);
    SIM_CHECK(sides[1].end == SENNIT_ERR_PEER_LOST);
}

static uint64_t take_digit(uint64_t *number, uint64_t base)
{
    uint64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* The first seeds have every step, each with another variant. */
static void run(void)
{
    static void (*const endings[])(void) = {come_back, close_at_once, leave, die};
    uint64_t step = sim_seed() % STEPS, variant = (sim_seed() / STEPS + step * 7) % VARIANTS;
    sim_wires_begin(2, take_digit(&variant, 2));
    cut_wire = (uint32_t)take_digit(&variant, 2);
    damage = damages[take_digit(&variant, SN_COUNT(damages))];
    set_up();
    cut_after = sim_wires.packets + 1 + step;
    sim_wires.on_packet = cut_if_due;
    run_script();
    endings[variant]();
    check_memory(&sides[0], &sides[1].memory);
    check_memory(&sides[1], &sides[0].memory);
    for (struct side *side = sides; side != sides + 2; side++) {
        sim_ok(sennit_region_release(side->region));
        if (side->device_region)
            sim_ok(sennit_region_release(side->device_region));
    }
    sim_wires_end();
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (char)(1 + i % 251);
    return sim_main(argc, argv, run, 2 * STEPS);
}
