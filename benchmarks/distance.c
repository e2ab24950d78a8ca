/*
 * The parts of distance.sh:
 *
 *     distance wire MILLISECONDS LOSS_PERCENT MEGABITS
 *     distance receive KIND PORT SIZE WARM_UP_SECONDS SECONDS
 *     distance send KIND PORT SIZE HOST
 *
 * The wire joins the TUN devices "wire" and "far" with this round trip. Unless MEGABITS is 0 it
 * also has that rate, and queues one round trip's worth. KIND is tcp or udp for Sennit, socket for
 * a plain one, or the name of a congestion control for that. Each side is a loop of blocking calls.
 */
#include "support.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* ---- The wire ---- */

enum {
    MOST_PACKETS = 1 << 15,
    BATCH = 64
};

struct packet {
    double due;
    ssize_t size;
    char bytes[1520];
};

struct direction {
    int in, out;
    struct packet *packets;
    unsigned first, count;
    double free_at;
};

struct wire {
    double delay_ns, loss, ns_per_byte;
};

static int open_tunnel(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    (void)snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        die("/dev/net/tun");
    return fd;
}

static void take_packets(struct direction *way, const struct wire *wire, double now)
{
    for (int i = 0; i < BATCH && way->count < MOST_PACKETS; i++) {
        struct packet *packet = &way->packets[(way->first + way->count) % MOST_PACKETS];
        if ((packet->size = read(way->in, packet->bytes, sizeof packet->bytes)) <= 0)
            return;
        if (drand48() < wire->loss || way->free_at > now + 2 * wire->delay_ns)
            continue;
        way->free_at =
            (way->free_at > now ? way->free_at : now) + (double)packet->size * wire->ns_per_byte;
        packet->due = way->free_at + wire->delay_ns;
        way->count++;
    }
}

/* Returns when the next is due. Until the far end is up, what is written there is lost. */
static double give_packets(struct direction *way, double now)
{
    for (int i = 0; way->count > 0;
         i++, way->count--, way->first = (way->first + 1) % MOST_PACKETS) {
        const struct packet *packet = &way->packets[way->first];
        if (packet->due > now || i == BATCH)
            return packet->due;
        (void)!write(way->out, packet->bytes, (size_t)packet->size);
    }
    return now + 1e8;
}

static _Noreturn void be_wire(double milliseconds, double loss_percent, double megabits)
{
    static struct packet packets[2][MOST_PACKETS];
    const struct wire wire = {milliseconds * 1e6 / 2, loss_percent / 100,
                              megabits > 0 ? 8e3 / megabits : 0};
    int near = open_tunnel("wire"), far = open_tunnel("far");
    struct direction ways[] = {{.in = near, .out = far, .packets = packets[0]},
                               {.in = far, .out = near, .packets = packets[1]}};
    struct pollfd ends[] = {{.fd = near, .events = POLLIN}, {.fd = far, .events = POLLIN}};
    for (;;) {
        double now = now_ns(), next = now + 1e8;
        for (int i = 0; i < 2; i++) {
            take_packets(&ways[i], &wire, now);
            double due = give_packets(&ways[i], now);
            next = due < next ? due : next;
        }
        if (next > now)
            ppoll(ends, 2, &(struct timespec){.tv_nsec = (long)(next - now)}, NULL);
    }
}

/* ---- The two ends ---- */

struct end {
    /* -1 for Sennit. */
    int socket;
    struct side side;
    sennit_endpoint *endpoint;
};

/* With no `host`, each of these two listens. */
static struct end open_socket(const char *kind, const char *host, uint16_t port)
{
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || (strcmp(kind, "socket") != 0 &&
                   setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kind, (socklen_t)strlen(kind)) < 0))
        die(kind);
    if (host ? inet_pton(AF_INET, host, &where.sin_addr) != 1 ||
                   connect(fd, (void *)&where, sizeof where) < 0
             : bind(fd, (void *)&where, sizeof where) < 0 || listen(fd, 1) < 0 ||
                   (fd = accept(fd, NULL, NULL)) < 0)
        die("connect");
    return (struct end){.socket = fd};
}

static struct end open_endpoint(const char *transport, const char *host, uint16_t port)
{
    struct end end = {.socket = -1, .side = open_side_on(transport, "wire")};
    sennit_listener *listener;
    if (host) {
        must(sennit_endpoint_dial(end.side.worker, host, port, NULL, &end.endpoint));
    } else {
        must(sennit_listener_create(end.side.worker, NULL, port, NULL, &listener));
        must(sennit_listener_accept(finish(&end.side, 1).message, NULL, &end.endpoint));
    }
    return end;
}

static void move_one(const struct end *end, bool sends, char *buffer, size_t size)
{
    if (end->socket < 0) {
        must(sends ? sennit_tag_send(end->endpoint, 0, buffer, size, NULL, 0)
                   : sennit_tag_recv(end->side.worker, NULL, 0, 0, buffer, size, NULL, 0));
        finish(&end->side, 1);
    } else if ((sends ? send(end->socket, buffer, size, 0)
                      : recv(end->socket, buffer, size, MSG_WAITALL)) != (ssize_t)size) {
        die("the socket");
    }
}

/* Returns MiB/s, over whole messages. */
static double move_for(const struct end *end, bool sends, size_t size, double seconds)
{
    static char *buffer;
    if (!buffer && !(buffer = calloc(1, size)))
        die("calloc");
    double start = now_ns(), now, count = 0;
    do {
        move_one(end, sends, buffer, size);
        count++;
    } while ((now = now_ns()) < start + seconds * 1e9);
    return count * (double)size / (1 << 20) / ((now - start) / 1e9);
}

int main(int argc, char **argv)
{
    if (argc == 5 && strcmp(argv[1], "wire") == 0)
        be_wire(strtod(argv[2], NULL), strtod(argv[3], NULL), strtod(argv[4], NULL));
    bool sends = argc == 6 && strcmp(argv[1], "send") == 0;
    if (!sends && (argc != 7 || strcmp(argv[1], "receive") != 0)) {
        (void)fputs("Run ./dev bench distance.\n", stderr);
        return 2;
    }
    bool is_sennit = strcmp(argv[2], "tcp") == 0 || strcmp(argv[2], "udp") == 0;
    size_t size = strtoul(argv[4], NULL, 10);
    struct end end = (is_sennit ? open_endpoint : open_socket)(
        argv[2], sends ? argv[5] : NULL, (uint16_t)strtoul(argv[3], NULL, 10));
    /* The sender goes on until the receiver has gone, but not for ever. */
    move_for(&end, sends, size, sends ? 120 : strtod(argv[5], NULL));
    if (!sends)
        printf("%.1f\n", move_for(&end, false, size, strtod(argv[6], NULL)));
    (void)fflush(stdout);
    _exit(0);
}
