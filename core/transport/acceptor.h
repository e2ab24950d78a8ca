/*
 * A listening socket that the reactor watches. It hands each new connection to its transport, and
 * pauses while the process is out of descriptors.
 */
#ifndef SN_TRANSPORT_ACCEPTOR_H
#define SN_TRANSPORT_ACCEPTOR_H

#include "transport/transport.h"

struct sn_acceptor {
    struct sn_watch watch;
    struct sn_timer pause;
    /* NULL unless it has been started. */
    struct sn_port *port;
    /* Takes the new connection's descriptor. */
    void (*accepted)(struct sn_acceptor *acceptor, int fd);
};

/* Listens on a bound socket, which it takes even if it fails. */
int32_t sn_acceptor_start(struct sn_acceptor *acceptor, struct sn_port *port, int fd,
                          void (*accepted)(struct sn_acceptor *acceptor, int fd));

/* Does nothing if the acceptor was never started. */
void sn_acceptor_stop(struct sn_acceptor *acceptor);

#endif
