/* The hidden queue pairs, and the thread that connects them while any DC queue pair exists. */
#include "double.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MOST_SOCKETS = 4096,
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK,
    READ_DEPTH = 16
};

/* Each end of a wire sends one. */
struct greeting {
    union ibv_gid gid;
    uint64_t key, number;
};

struct dc_qp *all_qps;

static pthread_mutex_t everything = PTHREAD_MUTEX_INITIALIZER, lifetime = PTHREAD_MUTEX_INITIALIZER;
static pthread_t firmware;
static int bell = -1;
/* Counts changes to the set of sockets. */
static uint64_t changes;

void lock(void)
{
    pthread_mutex_lock(&everything);
}

void unlock(void)
{
    pthread_mutex_unlock(&everything);
}

static void note_change(void)
{
    changes++;
    eventfd_write(bell, 1);
}

static void close_socket(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    note_change();
}

static struct sockaddr_un name_of(uint32_t number)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "dc-double/%u", number);
    return name;
}

/* ---- Queue pairs ---- */

static struct ibv_qp *create_rc(const struct dc_qp *dc)
{
    const struct ibv_qp *face = &dc->builder.qp_base;
    struct ibv_qp_init_attr wishes = {
        .send_cq = face->send_cq,
        .recv_cq = face->recv_cq,
        .srq = face->srq,
        .cap = {.max_send_wr = dc->is_target ? 1 : (uint32_t)dc->slots,
                .max_recv_wr = 1,
                .max_send_sge = MOST_PIECES,
                .max_recv_sge = 1,
                .max_inline_data = MOST_INLINE},
        .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(face->pd, &wishes);
    REQUIRE(qp, "Soft-RoCE must make a queue pair");
    return qp;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attributes, enum ibv_qp_state state,
                 int mask)
{
    attributes->qp_state = state;
    REQUIRE(real_modify(qp, attributes, mask | IBV_QP_STATE) == 0,
            "Soft-RoCE must take the attributes");
}

static void connect_rc(struct ibv_qp *qp, struct ibv_qp_attr attributes, const struct greeting *far)
{
    attributes.ah_attr.grh.dgid = far->gid;
    attributes.dest_qp_num = (uint32_t)far->number;
    attributes.max_dest_rd_atomic = READ_DEPTH;
    move(qp, &attributes, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(qp, &attributes, IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
    move(qp, &attributes, IBV_QPS_RTS,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

struct ibv_qp *make_echo(struct dc_qp *initiator)
{
    struct ibv_qp *qp = create_rc(initiator);
    struct ibv_qp_attr attributes = initiator->attributes;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    connect_rc(qp, attributes, &(struct greeting){.gid = initiator->gid, .number = qp->qp_num});
    return qp;
}

/* ---- Wires ---- */

static struct wire *add_wire(struct dc_qp *owner, int fd)
{
    struct wire *wire = malloc(sizeof *wire);
    REQUIRE(wire, "the double needs memory");
    *wire = (struct wire){.next = owner->wires, .owner = owner, .fd = fd, .qp = create_rc(owner)};
    note_change();
    return owner->wires = wire;
}

static bool greet(const struct wire *wire)
{
    struct greeting own = {wire->owner->gid, wire->key, wire->qp->qp_num};
    return send(wire->fd, &own, sizeof own, MSG_NOSIGNAL) == sizeof own;
}

void wire_stop(struct wire *wire)
{
    if (wire->state == WIRE_UP)
        move(wire->qp, &(struct ibv_qp_attr){0}, IBV_QPS_ERR, 0);
    wire->state = WIRE_GONE;
    close_socket(&wire->fd);
}

void wire_destroy(struct wire *wire)
{
    struct wire **at = &wire->owner->wires;
    while (*at != wire)
        at = &(*at)->next;
    *at = wire->next;
    real_destroy(wire->qp);
    close_socket(&wire->fd);
    free(wire);
}

struct wire *wire_for(struct dc_qp *initiator, const struct work *work)
{
    struct wire *wire = initiator->wires;
    while (wire && (wire->target_number != work->target_number || wire->key != work->key))
        wire = wire->next;
    if (wire)
        return wire;
    struct sockaddr_un name = name_of(work->target_number);
    wire = add_wire(initiator, socket(AF_UNIX, SOCKET_TYPE, 0));
    wire->target_number = work->target_number;
    wire->key = work->key;
    if (connect(wire->fd, (struct sockaddr *)&name, sizeof name) < 0 || !greet(wire))
        wire_stop(wire);
    return wire;
}

/* A hang-up stands in for the card's retries running out, which only makes failures quicker. */
static void hear(struct wire *wire)
{
    struct dc_qp *owner = wire->owner;
    struct greeting far;
    bool greeted = wire->state == WIRE_CONNECTING && recv(wire->fd, &far, sizeof far, 0) > 0 &&
                   (!owner->is_target || far.key == owner->key);
    if (greeted) {
        connect_rc(wire->qp, owner->attributes, &far);
        wire->state = WIRE_UP;
    }
    if (owner->is_target && !(greeted && greet(wire))) {
        wire_destroy(wire);
    } else if (!owner->is_target) {
        if (!greeted)
            wire_stop(wire);
        initiator_advance(owner);
    }
}

/* ---- The thread ---- */

struct sockets {
    nfds_t count;
    struct pollfd polled[MOST_SOCKETS];
    struct dc_qp *owners[MOST_SOCKETS];
    struct wire *wires[MOST_SOCKETS];
};

static void list_socket(struct sockets *sockets, int fd, struct dc_qp *owner, struct wire *wire)
{
    if (fd < 0)
        return;
    REQUIRE(sockets->count < MOST_SOCKETS, "the double has only so many wires");
    sockets->polled[sockets->count] = (struct pollfd){.fd = fd, .events = POLLIN};
    sockets->owners[sockets->count] = owner;
    sockets->wires[sockets->count++] = wire;
}

static void serve(struct dc_qp *owner, struct wire *wire)
{
    int fd = wire ? -1 : accept4(owner->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (wire)
        hear(wire);
    else if (fd >= 0)
        add_wire(owner, fd);
}

static void *run_firmware(void *unused)
{
    static struct sockets sockets;
    for (lock(); all_qps;) {
        uint64_t seen = changes, rings;
        eventfd_read(bell, &rings);
        sockets.count = 0;
        list_socket(&sockets, bell, NULL, NULL);
        for (struct dc_qp *dc = all_qps; dc; dc = dc->next) {
            list_socket(&sockets, dc->fd, dc, NULL);
            for (struct wire *wire = dc->wires; wire; wire = wire->next)
                list_socket(&sockets, wire->fd, dc, wire);
        }
        unlock();
        poll(sockets.polled, sockets.count, -1);
        lock();
        for (nfds_t i = 1; i < sockets.count && changes == seen; i++) {
            if (sockets.polled[i].revents)
                serve(sockets.owners[i], sockets.wires[i]);
        }
    }
    unlock();
    return unused;
}

/* A child's copies of the sockets would hide its parent's death. */
static void forget_in_child(void)
{
    for (const struct dc_qp *dc = all_qps; dc; dc = dc->next) {
        close(dc->fd);
        for (const struct wire *wire = dc->wires; wire; wire = wire->next)
            close(wire->fd);
    }
    if (all_qps)
        close(bell);
    all_qps = NULL;
    unlock();
}

static bool start_firmware(void)
{
    static bool guards_forks;
    sigset_t all, before;
    if ((bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return false;
    if (!guards_forks)
        guards_forks = pthread_atfork(lock, unlock, forget_in_child) == 0;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    REQUIRE(pthread_create(&firmware, NULL, run_firmware, NULL) == 0, "the double needs a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return true;
}

bool fabric_add(struct dc_qp *dc)
{
    pthread_mutex_lock(&lifetime);
    lock();
    bool added = all_qps || start_firmware();
    if (added) {
        dc->next = all_qps;
        all_qps = dc;
    }
    unlock();
    pthread_mutex_unlock(&lifetime);
    return added;
}

void fabric_remove(struct dc_qp *dc)
{
    pthread_mutex_lock(&lifetime);
    lock();
    struct dc_qp **at = &all_qps;
    while (*at != dc)
        at = &(*at)->next;
    *at = dc->next;
    while (dc->wires)
        wire_destroy(dc->wires); /* NOLINT(clang-analyzer-unix.Malloc): it unlinks itself. */
    if (dc->echo)
        real_destroy(dc->echo);
    close_socket(&dc->fd);
    bool was_last = !all_qps;
    unlock();
    if (was_last) {
        pthread_join(firmware, NULL);
        close(bell);
    }
    pthread_mutex_unlock(&lifetime);
}

bool fabric_listen(struct dc_qp *target)
{
    uint32_t number;
    REQUIRE(getrandom(&number, sizeof number, 0) == sizeof number, "the double needs a number");
    number = 1 + number % 0xffffff;
    struct sockaddr_un name = name_of(number);
    lock();
    target->fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    bool listens = target->fd >= 0 &&
                   bind(target->fd, (struct sockaddr *)&name, sizeof name) == 0 &&
                   listen(target->fd, MOST_SOCKETS) == 0;
    int error = errno;
    target->builder.qp_base.qp_num = number;
    if (listens)
        note_change();
    else
        close_socket(&target->fd);
    unlock();
    errno = error;
    return listens;
}
