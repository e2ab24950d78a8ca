/*
 * Leaving a connection without losing what was sent on it. Bytes are safe once the peer's kernel
 * has acknowledged them. Until then a closed socket keeps them, but only for some minutes, and only
 * if the peer sends nothing more. So a close waits for that, and so does the end of the process.
 */
#include "base/fd.h"
#include "base/untold.h"
#include "transport/tcp/tcp.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define PAUSE_AT_EXIT (2 * SN_MILLISECOND)

/* The longest that any of the process's workers would wait, or 0 if there never was one. */
static _Atomic uint64_t patience_at_exit;

static uint64_t queued_in(int fd, unsigned long queue)
{
    int size;
    return ioctl(fd, queue, &size) == 0 ? (uint64_t)size : 0;
}

/* The kernel gives up on a closed socket after a number of probes, so they are slowed again. */
uint64_t sn_tcp_unconfirmed(struct sn_link *link)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    if (tcp->link.hung_up)
        return 0;
    if (!tcp->leaving)
        sn_tcp_limit_backoff(tcp->socket.fd, SN_NEVER);
    tcp->leaving = true;
    uint64_t queued = queued_in(tcp->socket.fd, SIOCOUTQ);
    return tcp->sealed ? sn_tcp_sealed_unconfirmed(tcp, queued)
                       : queued + (link->taken - link->handed_over);
}

/* Closing with unread bytes would reset the connection. */
void sn_tcp_leave_to_kernel(int fd)
{
    char unread[4 * SN_KIB];
    sn_tcp_limit_backoff(fd, SN_NEVER);
    /* Reading lets a blocked peer send more, so the reads are bounded. */
    for (uint64_t reads = 2 * queued_in(fd, SIOCINQ) / sizeof unread + 1; reads > 0; reads--) {
        if (recv(fd, unread, sizeof unread, MSG_DONTWAIT | MSG_TRUNC) != sizeof unread)
            break;
    }
}

/* ---- The end of the process ---- */

void sn_tcp_wait_at_exit(const struct sn_settings *settings)
{
    uint64_t patience = SN_UNCONFIRMED_PATIENCE * settings->number[SN_SETTING_CLOSE_TIMEOUT];
    uint64_t longest = patience_at_exit;
    while (longest < patience &&
           !atomic_compare_exchange_weak(&patience_at_exit, &longest, patience)) {
    }
}

/* False unless it is a TCP socket whose peer has not hung up. */
static bool count_confirmed(int fd, uint64_t *confirmed)
{
    enum {
        ESTABLISHED = 1
    };
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    *confirmed = info.tcpi_bytes_acked;
    return info.tcpi_state == ESTABLISHED;
}

/* Returns how many bytes it gave up on. `idle` is the time since any socket made headway. */
static uint64_t await_confirmation(int fd, uint64_t *idle)
{
    uint64_t confirmed, before;
    if (!count_confirmed(fd, &confirmed))
        return 0;
    /* Another thread may go on sending, and is not waited for. */
    uint64_t goal = confirmed + queued_in(fd, SIOCOUTQ);
    sn_tcp_limit_backoff(fd, SN_NEVER);
    while (confirmed < goal && *idle < patience_at_exit) {
        struct timespec pause = sn_timespec(PAUSE_AT_EXIT);
        nanosleep(&pause, NULL);
        before = confirmed;
        if (!count_confirmed(fd, &confirmed))
            return 0;
        *idle = confirmed == before ? *idle + PAUSE_AT_EXIT : 0;
    }
    if (confirmed < goal)
        sn_tcp_leave_to_kernel(fd);
    return sn_excess(goal, confirmed);
}

/*
 * For a program that ends with a worker open. It runs after the program's own exit handlers. Other
 * threads may still be inside their workers, so it touches nothing but the sockets and one count.
 */
__attribute__((destructor)) static void wait_at_exit(void)
{
    uint64_t idle = 0, unconfirmed = sn_untold_bytes();
    if (patience_at_exit == 0 || !sn_fd_try_lock())
        return;
    for (int fd = sn_fd_next(-1); fd >= 0; fd = sn_fd_next(fd))
        unconfirmed += await_confirmation(fd, &idle);
    sn_fd_unlock();
    if (unconfirmed > 0)
        (void)fprintf(stderr,
                      "sennit: The process ends with a worker open, and %" PRIu64
                      " bytes that were sent may not arrive: their peer is not receiving.\n",
                      unconfirmed);
}
