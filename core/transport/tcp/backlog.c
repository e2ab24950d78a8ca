/*
 * A worker that has been away for long may find its socket full, and more waiting in the kernel of
 * a peer that has since given up and exited. That kernel goes on delivering, but it answers any
 * byte from this side with a reset, which throws the rest away. So a link that finds such a backlog
 * writes nothing until it has read it all.
 */
#include "transport/tcp/tcp.h"

#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* Looking takes system calls, and holding back takes time, so shorter absences are let pass. */
#define LONG_ABSENCE SN_SECOND
/* With two round trips, how long nothing must arrive for the backlog to count as read. */
#define LEAST_QUIET (20 * SN_MILLISECOND)

enum {
    /* More than a kernel keeps for one socket, so a peer that has sent this much is alive. */
    LARGEST_BACKLOG = 64 * SN_MIB
};

struct sn_tcp_backlog {
    struct sn_tcp_link *tcp;
    struct sn_timer timer;
    /* How many bytes had been read when it was found, and at the latest look. */
    uint64_t read_at_first, read_so_far;
};

struct receive_state {
    uint64_t read, unread, round_trip, since_arrival;
};

static struct receive_state receive_state_of(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    int unread = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    ioctl(fd, FIONREAD, &unread);
    return (struct receive_state){.read = sn_excess(info.tcpi_bytes_received, (uint64_t)unread),
                                  .unread = (uint64_t)unread,
                                  .round_trip = info.tcpi_rtt * SN_MICROSECOND,
                                  .since_arrival = info.tcpi_last_data_recv * SN_MILLISECOND};
}

/* The kernel closes its window only when a good part of the buffer is in use. */
static bool may_be_full(int fd)
{
    uint32_t memory[SK_MEMINFO_VARS];
    socklen_t size = sizeof memory;
    return getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size) == 0 &&
           memory[SK_MEMINFO_RMEM_ALLOC] >= memory[SK_MEMINFO_RCVBUF] / 4;
}

static void look_again(struct sn_tcp_backlog *backlog, struct receive_state state)
{
    backlog->read_so_far = state.read;
    sn_reactor_start_timer(&backlog->tcp->link.port->host->reactor, &backlog->timer,
                           sn_now() + LEAST_QUIET + 2 * state.round_trip);
}

static void review(struct sn_timer *timer)
{
    struct sn_tcp_backlog *backlog = SN_CONTAINER(timer, struct sn_tcp_backlog, timer);
    struct sn_tcp_link *tcp = backlog->tcp;
    struct receive_state state = receive_state_of(tcp->socket.fd);
    bool goes_on = state.unread > 0 || state.read != backlog->read_so_far;
    if (goes_on && state.read < backlog->read_at_first + LARGEST_BACKLOG) {
        look_again(backlog, state);
        return;
    }
    sn_tcp_end_backlog(tcp);
    sn_tcp_request_flush(tcp);
}

void sn_tcp_look_for_backlog(struct sn_tcp_link *tcp, uint64_t now)
{
    tcp->backlog_check_due = now + LONG_ABSENCE / 2;
    if (tcp->backlog || !may_be_full(tcp->socket.fd))
        return;
    struct receive_state state = receive_state_of(tcp->socket.fd);
    if (state.since_arrival < LONG_ABSENCE || !(tcp->backlog = malloc(sizeof *tcp->backlog)))
        return;
    *tcp->backlog =
        (struct sn_tcp_backlog){.tcp = tcp, .timer.expire = review, .read_at_first = state.read};
    look_again(tcp->backlog, state);
    sn_tcp_watch(tcp);
}

void sn_tcp_end_backlog(struct sn_tcp_link *tcp)
{
    if (tcp->backlog)
        sn_reactor_stop_timer(&tcp->link.port->host->reactor, &tcp->backlog->timer);
    free(tcp->backlog);
    tcp->backlog = NULL;
}
