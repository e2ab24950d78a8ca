/*
 * Polls the hot link, which is the one that spoke last. Reading its socket directly saves asking
 * epoll first. After many such reads it leaves epoll too, which spares the kernel from waking epoll
 * at each arrival.
 */
#include "transport/tcp/tcp.h"

enum {
    MISSES_BEFORE_REPLACING = 8,
    MISSES_BEFORE_COOLING = 2048,
    BURSTS_PER_READ = 4,
    LONGEST_UNREAD_NS = 20000
};

static void make_hot(struct sn_tcp_port *port, struct sn_tcp_link *tcp)
{
    struct sn_tcp_link *former = port->hot;
    port->hot = tcp;
    port->hot_hits = port->hot_misses = 0;
    sn_port_set_busy(&port->port, tcp != NULL);
    if (former)
        sn_tcp_watch(former);
}

void sn_tcp_note_heard(struct sn_tcp_link *tcp)
{
    struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    if (port->hot == tcp)
        port->hot_misses = 0;
    else if (!port->hot || port->hot_misses > MISSES_BEFORE_REPLACING)
        make_hot(port, tcp);
    if (port->hot == tcp)
        port->hot_read_in_round = port->port.host->round;
}

/*
 * There is no need to read a link of which epoll has just said nothing. One that sends a burst in
 * every round, and hears nothing, is read in only some of them.
 */
static bool may_skip_read(const struct sn_tcp_port *port)
{
    const struct sn_host *host = port->port.host;
    return (host->epoll_round == host->round && (port->hot->socket.events & EPOLLIN)) ||
           (port->hot->gathering_round == host->round && port->hot_misses % BURSTS_PER_READ != 0);
}

/* A program that has a result will soon poll again, and a read would only hold it up. */
static bool may_put_off_read(struct sn_tcp_port *port)
{
    if (port->port.host->frame_budget == SN_FULL_FRAME_BUDGET)
        return false;
    uint64_t now = sn_now();
    if (now - port->hot_read_at < LONGEST_UNREAD_NS)
        return true;
    port->hot_read_at = now;
    return false;
}

bool sn_tcp_progress(struct sn_port *base)
{
    struct sn_tcp_port *port = sn_tcp_port_of(base);
    if (port->hot_read_in_round == base->host->round || (port->hot && may_put_off_read(port)))
        return false;
    if (port->hot && !may_skip_read(port) && sn_tcp_receive(port->hot)) {
        port->hot_misses = 0;
        if (port->hot && ++port->hot_hits == SN_TCP_HITS_BEFORE_UNWATCHING)
            sn_tcp_watch(port->hot);
        return true;
    }
    if (!port->hot || ++port->hot_misses > MISSES_BEFORE_COOLING)
        make_hot(port, NULL);
    return false;
}

static bool read_after_sleep(struct sn_watch *watch)
{
    struct sn_tcp_link *tcp = SN_CONTAINER(watch, struct sn_tcp_link, socket);
    if (!sn_tcp_receive(tcp))
        return false;
    if (!tcp->link.closed)
        sn_tcp_note_heard(tcp);
    return true;
}

/*
 * A sleep needs every link in epoll. A link that was hot before the last two sleeps will likely end
 * this one too, so the reactor is told to read it first.
 */
bool sn_tcp_arm(struct sn_port *base)
{
    struct sn_tcp_port *port = sn_tcp_port_of(base);
    if (port->hot && port->hot == port->hot_before_sleep)
        base->host->reactor.guess = (struct sn_guess){&port->hot->socket, read_after_sleep};
    port->hot_before_sleep = port->hot;
    make_hot(port, NULL);
    return !base->host->needs_flush;
}
