/*
 * Two actors talk over a real transport while the input both chooses their calls and tampers with
 * what they send: handshakes and frames before they leave, and then the bytes on a TCP socket, in
 * a ring, or on a ring's Unix socket. Whatever comes, nothing may crash or overrun, the budgets
 * must hold, and each operation must end once.
 */
#include "actor.h"
#include "fuzz.h"
#include "protocol/handshake.h"
#include "transport/shm/notice.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"

#include <sys/socket.h>

enum {
    MOST_STEPS = 300,
    /* Every link takes a frame of this length, which is also enough for any head. */
    MOST_TAMPERED = SN_FRAME_LEAST_LIMIT
};

/* A transport's operations with the sends replaced. */
struct tap {
    struct sn_link_ops ops;
    const struct sn_link_ops *real;
};

static struct dice dice;
/* How many frames go untouched before the next is tampered with; negative for all. */
static int frames_to_spare;

static void change_bytes(char *bytes, size_t size)
{
    if (size < sizeof(uint64_t))
        return;
    /* A message's fields are at its end, and those of other frames at their start. */
    size_t at = roll(&dice, 32) * 4 % (size - 7);
    char *word = bytes + (one_in(&dice, 2) ? size - 8 - at : at);
    uint64_t value = sn_load64(word);
    const uint64_t changes[] = {value + 1,
                                value - 1,
                                0,
                                UINT64_MAX,
                                INT64_MAX,
                                value * 2,
                                value ^ UINT64_C(1) << roll(&dice, 64)};
    sn_store64(word, one_in(&dice, 8) ? roll(&dice, 0) : PICK(&dice, changes));
}

static uint64_t change_header(uint64_t header)
{
    uint32_t fields[] = {sn_header_type(header), sn_header_flags(header), sn_header_id(header),
                         sn_header_length(header)};
    uint64_t which = roll(&dice, LENGTH(fields));
    fields[which] = (uint32_t)roll(&dice, which < 2 ? 256 : MOST_TAMPERED);
    return sn_header(fields[0], fields[1], fields[2], fields[3]);
}

static void write_beneath_frames(struct sn_link *link)
{
    char junk[32];
    size_t size = 1 + roll(&dice, sizeof junk);
    for (size_t i = 0; i < size; i++)
        junk[i] = (char)roll(&dice, 256);
    if (strcmp(link->port->transport->name, "tcp") == 0) {
        sn_tcp_write_gathered(sn_tcp_link_of(link));
        send(sn_tcp_link_of(link)->socket.fd, junk, size, MSG_NOSIGNAL);
    }
    if (strcmp(link->port->transport->name, "shm") != 0)
        return;
    struct sn_shm_link *shm = sn_shm_link_of(link);
    int fds[] = {sn_shm_port_of(link->port)->bell_fd, shm->socket.fd};
    char *places[] = {shm->out.ring.at,
                      (char *)&shm->mine->consumed,
                      (char *)&shm->mine->parked,
                      (char *)&shm->theirs->consumed,
                      shm->peer_bell->segment.base,
                      NULL};
    char *place = PICK(&dice, places);
    struct sn_notice notice = {0};
    memcpy(place ? place : (char *)&notice, junk, sn_min(size, place ? size : sizeof notice));
    if (!place)
        sn_notice_send(shm->socket.fd, notice, fds, (unsigned)roll(&dice, 3));
}

static bool send_tampered(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                          unsigned count, uint32_t flags)
{
    const struct sn_link_ops *real = ((const struct tap *)link->ops)->real;
    char bytes[MOST_TAMPERED] = "";
    uint64_t way = roll(&dice, 6);
    if (way == 0)
        return true;
    if (way == 1)
        real->send(link, header, pieces, count, flags);
    if (way == 2)
        write_beneath_frames(link);
    if (way <= 2)
        return real->send(link, header, pieces, count, flags) || way == 2;

    size_t size = 0;
    for (unsigned i = 0; i < count; i++) {
        size_t step = sn_min(pieces[i].iov_len, sizeof bytes - size);
        sn_copy(bytes + size, pieces[i].iov_base, step);
        size += step;
    }
    header += size - sn_header_length(header);
    do {
        if (one_in(&dice, 2))
            header = change_header(header);
        else
            change_bytes(bytes, sn_header_length(header));
    } while (one_in(&dice, 2));
    return real->send(link, header, &(struct iovec){bytes, sn_header_length(header)}, 1, flags);
}

static bool tapped_send(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                        unsigned count, uint32_t flags)
{
    if (frames_to_spare >= 0 && frames_to_spare-- == 0)
        return send_tampered(link, header, pieces, count, flags);
    return ((const struct tap *)link->ops)->real->send(link, header, pieces, count, flags);
}

static bool tapped_send_short(struct sn_link *link, uint64_t header, const void *payload,
                              uint64_t size, uint64_t tail)
{
    const struct iovec pieces[] = {{(void *)payload, size},
                                   {&tail, sn_header_length(header) - size}};
    return tapped_send(link, header, pieces, LENGTH(pieces), 0);
}

static void tap_link(struct sn_link *link)
{
    static struct tap taps[8];
    struct tap *tap = taps;
    if (link->ops->send == tapped_send)
        return;
    while (tap->real && tap->real != link->ops)
        tap++;
    *tap = (struct tap){*link->ops, link->ops};
    tap->ops.send = tapped_send;
    tap->ops.send_short = tapped_send_short;
    link->ops = &tap->ops;
}

/* Both ends of every link begin with a handshake, so the linker lets this see them all. */
bool __real_sn_handshake_send(struct sn_link *link, struct sn_handshake *frame);
bool __wrap_sn_handshake_send(struct sn_link *link, struct sn_handshake *frame);

bool __wrap_sn_handshake_send(struct sn_link *link, struct sn_handshake *frame)
{
    tap_link(link);
    return __real_sn_handshake_send(link, frame);
}

static void poll_both(struct actor actors[2], int rounds)
{
    for (bool worked = true; worked && rounds > 0; rounds--) {
        worked = actor_poll(&actors[0]);
        worked |= actor_poll(&actors[1]);
    }
}

static void take_step(struct actor actors[2])
{
    uint64_t choice = roll(&dice, 32);
    struct actor *actor = &actors[choice % 2], *other = &actors[1 - choice % 2];
    struct line *line = actor_pick_line(actor, &dice);
    choice /= 2;
    if (choice < 8)
        actor_act(actor, &dice);
    else if (choice < 10)
        poll_both(actors, 1 + 8 * (choice == 9));
    else if (choice == 10)
        actor_poll(actor);
    else if (choice < 13)
        frames_to_spare = (int)roll(&dice, 8);
    else if (choice == 13)
        actor->sweeping = !actor->sweeping;
    else if (choice == 14 && line)
        actor_close_line(actor, line, one_in(&dice, 4) ? 1 : SENNIT_FOREVER);
    else if (actor->lines_opened < 4 && other->port != 0)
        actor_dial(actor, other->port);
    else if (actor->lines_opened < 4)
        actor_connect(actor, other->address, other->address_length);
}

/* A changed id can leave an active message held, for a binding that no actor makes. */
static void discard_every_id(const struct actor *actor)
{
    const sennit_binding_options discard = {.size = sizeof discard, .flags = SENNIT_OP_DISCARD};
    for (uint32_t id = 0; id <= UINT16_MAX; id++)
        HOLDS(sennit_worker_bind(actor->worker, SENNIT_KIND_AM, id, &discard) == SENNIT_OK);
}

struct ending {
    const struct actor *actor;
    int rounds;
};

/* Binding every id is slow, so it waits until nothing else has helped. */
static void never_idle(void *argument)
{
    struct ending *ending = argument;
    if (++ending->rounds == 50)
        discard_every_id(ending->actor);
    EXPECT(ending->rounds < 100, "Something has outlived the abort of its endpoint.");
}

/* A lie can leave either side waiting, so it all ends with aborts, the links still open or not. */
static void abort_all(struct actor *actor)
{
    struct ending ending = {.actor = actor};
    if (actor->listener)
        HOLDS(sennit_listener_release(actor->listener) == SENNIT_OK);
    for (int i = 0; i < 8; i++) {
        actor_poll(actor);
        for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
            if (line->endpoint)
                actor_abort_line(actor, line);
        }
    }
    /* A changed flag can send a message to the tag space in which no actor receives. */
    sennit_completion found;
    while (sennit_tag_probe(actor->worker, NULL, 0, 0, SENNIT_OP_SECOND_SPACE | SENNIT_OP_DISCARD,
                            &found, sizeof found) == 1) {
    }
    actors_finish(actor, 1, never_idle, &ending);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const char *const transports[] = {"shm", "tcp", "shm,tcp"};
    static struct actor actors[2];
    dice = (struct dice){.bytes = bytes, .left = size};
    uint64_t setup = roll(&dice, 256);
    const struct plan plan = {.transports = transports[setup / 8 % LENGTH(transports)],
                              .tight = setup & 1,
                              .largest = 20000,
                              .excuses = EXCUSE_ANYTHING};
    frames_to_spare = setup & 2 ? (int)roll(&dice, 4) : -1;
    HOLDS(actor_open(&actors[0], &plan) && actor_open(&actors[1], &plan));
    HOLDS(actor_listen(&actors[1]));
    if (setup & 4)
        actor_dial(&actors[0], actors[1].port);
    else
        actor_connect(&actors[0], actors[1].address, actors[1].address_length);
    poll_both(actors, 16);
    for (int step = 0; step < MOST_STEPS && dice.left > 0; step++)
        take_step(actors);
    poll_both(actors, 16);
    frames_to_spare = -1;
    HOLDS(sennit_worker_abort(actors[setup / 128].worker) == SENNIT_OK);
    actor_close(&actors[setup / 128]);
    abort_all(&actors[1 - setup / 128]);
    actor_close(&actors[1 - setup / 128]);
    return 0;
}
