#include "transport/acceptor.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <limits.h>
#include <sys/socket.h>

/* The connection stays in the backlog and keeps the socket readable, so waiting would spin. */
static void pause_accepting(struct sn_acceptor *acceptor)
{
    struct sn_reactor *reactor = &acceptor->port->host->reactor;
    sn_log(acceptor->port->host->log, SENNIT_LOG_WARNING, "%s", sn_cause());
    sn_reactor_watch(reactor, &acceptor->watch, 0);
    sn_reactor_start_timer(reactor, &acceptor->pause, sn_now() + 100 * SN_MILLISECOND);
}

static void resume_accepting(struct sn_timer *timer)
{
    struct sn_acceptor *acceptor = SN_CONTAINER(timer, struct sn_acceptor, pause);
    if (sn_reactor_watch(&acceptor->port->host->reactor, &acceptor->watch, EPOLLIN) < 0)
        pause_accepting(acceptor);
}

static bool accept_some(struct sn_watch *watch, uint32_t events)
{
    enum {
        BATCH = 16
    };
    struct sn_acceptor *acceptor = SN_CONTAINER(watch, struct sn_acceptor, watch);
    (void)events;
    for (int i = 0; i < BATCH; i++) {
        int fd = SN_FD_OPEN(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (fd >= 0) {
            acceptor->accepted(acceptor, fd);
            continue;
        }
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
            sn_fail_errno("Cannot accept a connection");
            pause_accepting(acceptor);
            /* After a success, the kernel says this even if nobody else is waiting. */
            if (i == 0)
                acceptor->port->host->crowded(acceptor->port->host);
        }
        break;
    }
    return true;
}

int32_t sn_acceptor_start(struct sn_acceptor *acceptor, struct sn_port *port, int fd,
                          void (*accepted)(struct sn_acceptor *acceptor, int fd))
{
    *acceptor = (struct sn_acceptor){.watch = {.fd = fd, .ready = accept_some},
                                     .pause.expire = resume_accepting,
                                     .port = port,
                                     .accepted = accepted};
    int32_t status = listen(fd, INT_MAX) < 0
                         ? sn_fail_errno("Cannot listen")
                         : sn_reactor_watch(&port->host->reactor, &acceptor->watch, EPOLLIN);
    if (status < 0)
        sn_acceptor_stop(acceptor);
    return status;
}

void sn_acceptor_stop(struct sn_acceptor *acceptor)
{
    if (!acceptor->port)
        return;
    sn_reactor_stop_timer(&acceptor->port->host->reactor, &acceptor->pause);
    sn_reactor_discard(&acceptor->port->host->reactor, &acceptor->watch);
    acceptor->port = NULL;
}
