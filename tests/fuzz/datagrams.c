/*
 * Two actors talk over the simulated network, while the input both chooses their calls and damages,
 * cuts, repeats or invents the packets that arrive. Nothing may crash or overrun, the scheduler's
 * invariants and the budgets must hold, and each operation must end once.
 */
#include "actor.h"
#include "fuzz.h"
#include "sim.h"
#include "transport/pooled/carrier.h"

enum {
    MOST_STEPS = 150
};

static struct dice dice;
/* How many packets arrive untouched before the next is tampered with; negative for all. */
static int packets_to_spare;

static void change_head(struct sn_packet_head *head)
{
    uint32_t step = one_in(&dice, 4)
                        ? (uint32_t)roll(&dice, UINT32_MAX)
                        : (uint32_t)roll(&dice, 2 * SN_PACKET_SPAN + 4) - SN_PACKET_SPAN;
    uint64_t field = roll(&dice, 9);
    head->to += field == 0 ? step : 0;
    head->from += field == 1 ? step : 0;
    head->sequence += field == 2 ? step : 0;
    head->ack += field == 3 ? step : 0;
    head->stamp += field == 4 ? step : 0;
    head->echo += field == 5 ? step : 0;
    head->limit = field == 6 ? (uint16_t)step : head->limit;
    head->kind = field == 7 ? SN_PACKET_OPEN + step % 12 : head->kind;
    head->flags += field == 8 ? step : 0;
}

void __real_sn_iface_receive(struct sn_iface *path, const char *bytes, size_t size,
                             const void *source);
void __wrap_sn_iface_receive(struct sn_iface *path, const char *bytes, size_t size,
                             const void *source);

/* The copy has exactly its size, so that a read past it shows. */
static void receive_tampered(struct sn_iface *path, const char *bytes, size_t size,
                             const void *source)
{
    struct sn_packet_head head = {0};
    size_t new_size = one_in(&dice, 3) ? roll(&dice, one_in(&dice, 4) ? 9000 : 80) : size;
    char *copy = memset(test_memory(new_size), (int)roll(&dice, 256), new_size);
    memcpy(copy, bytes, sn_min(size, new_size));
    memcpy(&head, bytes, sn_min(size, sizeof head));
    while (one_in(&dice, 2))
        change_head(&head);
    memcpy(copy, &head, sn_min(new_size, sizeof head));
    while (new_size > sizeof head && one_in(&dice, 2))
        copy[sizeof head + roll(&dice, sn_min(new_size - sizeof head, 64))] =
            (char)roll(&dice, 256);
    __real_sn_iface_receive(path, copy, new_size, source);
    free(copy);
}

/* The linker puts this between the carrier and the pooled core. */
void __wrap_sn_iface_receive(struct sn_iface *path, const char *bytes, size_t size,
                             const void *source)
{
    bool tampers = packets_to_spare >= 0 && packets_to_spare-- == 0;
    if (tampers) {
        do
            receive_tampered(path, bytes, size, source);
        while (one_in(&dice, 4));
    }
    if (!tampers || one_in(&dice, 2))
        __real_sn_iface_receive(path, bytes, size, source);
}

static void pass(struct actor actors[2], uint64_t time)
{
    uint64_t end = sn_now() + time;
    for (int steps = 0; steps < 30 && sim_step(end); steps++) {
        actor_poll(&actors[0]);
        actor_poll(&actors[1]);
    }
}

static void take_step(struct actor actors[2])
{
    uint64_t choice = roll(&dice, 32);
    struct actor *actor = &actors[choice % 2], *other = &actors[1 - choice % 2];
    struct line *line = actor_pick_line(actor, &dice);
    choice /= 2;
    if (choice < 6)
        actor_act(actor, &dice);
    else if (choice < 10)
        pass(actors, choice == 9 ? SN_SECOND : 20 * SN_MICROSECOND);
    else if (choice < 14)
        packets_to_spare = (int)roll(&dice, 4);
    else if (choice == 14 && line)
        actor_close_line(actor, line, SENNIT_FOREVER);
    else if (actor->lines_opened < 4)
        actor_connect(actor, other->address, other->address_length);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct actor actors[2];
    const struct plan plan = {.tight = true, .largest = 12000, .excuses = EXCUSE_ANYTHING};
    char settings[300];
    dice = (struct dice){.bytes = bytes, .left = size};
    sim_begin(roll(&dice, 256));
    sim_draw_network();
    packets_to_spare = one_in(&dice, 4) ? (int)roll(&dice, 8) : -1;
    for (size_t i = 0; i < LENGTH(actors); i++) {
        snprintf(settings, sizeof settings, "%s %s", sim_draw_pool(),
                 "receive_budget=64k envelope_limit=8 peer_timeout=1s connect_timeout=1s");
        struct sim_node *node = sim_start(settings);
        HOLDS(actor_adopt(&actors[i], &plan, node->context, node->worker));
        actors[i].sweeping = true;
    }
    actor_connect(&actors[0], actors[1].address, actors[1].address_length);
    pass(actors, 10 * SN_MILLISECOND);
    for (int step = 0; step < MOST_STEPS && dice.left > 0; step++)
        take_step(actors);
    pass(actors, SN_SECOND);
    sim_end();
    actor_forget(&actors[0]);
    actor_forget(&actors[1]);
    return 0;
}
