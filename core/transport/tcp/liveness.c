/*
 * Finds peers that were cut off, without mistaking a busy one for dead. An idle connection is left
 * to the kernel's keepalive. That is silent while data is in flight, so links that wrote are
 * checked in rounds, by TCP_INFO, until their peer's host has confirmed it all.
 * (TCP_USER_TIMEOUT would also kill a live peer whose window is full.)
 *
 * Either way the time counts from the first try that goes unanswered, and not from the peer's last
 * word, which may have come long before the outage began.
 */
#include "transport/tcp/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

/* Since Linux 6.15. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

void sn_tcp_limit_backoff(int fd, uint64_t longest)
{
    int milliseconds = (int)sn_min(sn_max(longest / SN_MILLISECOND, 1000), 120000);
    setsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &milliseconds, sizeof milliseconds);
}

static int whole_seconds(uint64_t time)
{
    return (int)sn_max(1, time / SN_SECOND);
}

void sn_tcp_start_keepalive(const struct sn_settings *settings, int fd)
{
    enum {
        MOST_PROBES = 127
    };
    uint64_t timeout = settings->number[SN_SETTING_PEER_TIMEOUT];
    uint64_t interval = settings->number[SN_SETTING_KEEPALIVE_INTERVAL];
    if (interval == 0)
        return;
    int on = 1, idle = whole_seconds(timeout / 4), probing = whole_seconds(timeout);
    int between = whole_seconds(sn_min(interval, timeout / 2));
    if (probing / between >= MOST_PROBES)
        between = probing / (MOST_PROBES - 1) + 1;
    /* The last probe leaves a whole timeout after the first. */
    int probes = (probing + between - 1) / between + 1;
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &between, sizeof between);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

/* The kernel's pauses grow, so a peer is lost only when a try after the timeout fails too. */
static bool is_silent_for_good(struct sn_tcp_silence *silence, const struct tcp_info *info,
                               uint64_t timeout)
{
    uint8_t tries = (uint8_t)sn_max(info->tcpi_retransmits, info->tcpi_probes);
    uint64_t now = sn_now();
    uint64_t unheard = sn_min(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) * SN_MILLISECOND;
    if (tries == 0 || silence->since == 0 || unheard < now - silence->since)
        *silence = (struct sn_tcp_silence){.since = tries > 0 ? now : 0};
    if (tries == 0 || now - silence->since < timeout / 8 * 7)
        return false;
    if (silence->tries_in_time == 0)
        silence->tries_in_time = tries;
    if (tries > silence->tries_in_time && silence->last_try_at == 0)
        silence->last_try_at = now;
    return silence->last_try_at != 0 &&
           now - silence->last_try_at > 2 * SN_MICROSECOND * info->tcpi_rtt;
}

/* Tries otherwise come up to two minutes apart, and a cut or its end would show that late. */
static void keep_trying(const struct sn_tcp_link *tcp, bool window_closed, uint64_t timeout)
{
    if (tcp->silence.since != 0 && !tcp->leaving)
        sn_tcp_limit_backoff(tcp->socket.fd, timeout / 6);
    else if (window_closed && !tcp->leaving)
        sn_tcp_limit_backoff(tcp->socket.fd, timeout / 2);
}

/* Fails the link if its peer's host has ignored repeated tries for too long. */
enum sn_link_health sn_tcp_check(struct sn_link *link)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    struct tcp_info info;
    socklen_t size = sizeof info;
    int unconfirmed;
    if (tcp->error != 0 || getsockopt(tcp->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 ||
        ioctl(tcp->socket.fd, SIOCOUTQ, &unconfirmed) < 0 || info.tcpi_state != TCP_ESTABLISHED)
        return SN_LINK_UNCONFIRMED;
    if (unconfirmed == 0 && link->taken == link->handed_over)
        return SN_LINK_QUIET;

    uint64_t timeout = link->port->host->settings->number[SN_SETTING_PEER_TIMEOUT];
    bool window_closed = unconfirmed > 0 && info.tcpi_unacked == 0 && info.tcpi_probes == 0;
    if (is_silent_for_good(&tcp->silence, &info, timeout))
        sn_tcp_fail_later(tcp, ETIMEDOUT);
    keep_trying(tcp, window_closed, timeout);
    return window_closed ? SN_LINK_STALLED : SN_LINK_UNCONFIRMED;
}

static void check_round(struct sn_timer *timer);

/* Rounds come so often that all links are checked in one interval, but not in each millisecond. */
static uint64_t pause_before_round(const struct sn_tcp_port *port, uint64_t interval)
{
    uint64_t batch = port->port.host->settings->number[SN_SETTING_KEEPALIVE_BATCH], links = 0;
    assert(batch > 0);
    uint64_t most_rounds = sn_max(1, interval / SN_MILLISECOND);
    for (const struct sn_list *node = port->unconfirmed.next;
         node != &port->unconfirmed && links < most_rounds * batch; node = node->next)
        links++;
    return interval / sn_max(1, (links + batch - 1) / batch);
}

static void schedule_round(struct sn_tcp_port *port)
{
    struct sn_host *host = port->port.host;
    uint64_t interval = host->settings->number[SN_SETTING_KEEPALIVE_INTERVAL];
    if (interval == 0 || sn_timer_running(&port->keepalive) || sn_list_empty(&port->unconfirmed))
        return;
    port->keepalive.expire = check_round;
    sn_reactor_start_timer(&host->reactor, &port->keepalive,
                           sn_now() + pause_before_round(port, interval));
}

static void check_round(struct sn_timer *timer)
{
    struct sn_tcp_port *port = SN_CONTAINER(timer, struct sn_tcp_port, keepalive);
    uint64_t left = port->port.host->settings->number[SN_SETTING_KEEPALIVE_BATCH];
    const struct sn_list *last = port->unconfirmed.prev;
    for (struct sn_list *node = NULL;
         left > 0 && node != last && !sn_list_empty(&port->unconfirmed); left--) {
        node = sn_list_pop(&port->unconfirmed);
        if (sn_tcp_check(&SN_CONTAINER(node, struct sn_tcp_link, unconfirmed)->link) !=
            SN_LINK_QUIET)
            sn_list_append(&port->unconfirmed, node);
    }
    schedule_round(port);
}

void sn_tcp_await_confirmation(struct sn_tcp_link *tcp)
{
    struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    sn_list_append(&port->unconfirmed, &tcp->unconfirmed);
    schedule_round(port);
}
