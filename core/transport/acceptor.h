/* A listening socket in the reactor. */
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

/* Harmless for one that is all zeros. */
void sn_acceptor_stop(struct sn_acceptor *acceptor);

#endif
