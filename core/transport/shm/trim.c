/* Gives back the pages of rings that have gone quiet. One timer looks at all that have grown. */
#include "transport/shm/shm.h"

#define PERIOD SN_SECOND

static void start_timer(struct sn_shm_port *port)
{
    sn_reactor_start_timer(&port->port.host->reactor, &port->trim, sn_now() + PERIOD);
}

static void trim_quiet_rings(struct sn_timer *timer)
{
    struct sn_shm_port *port = SN_CONTAINER(timer, struct sn_shm_port, trim);
    SN_LIST_EACH (node, &port->grown) {
        struct sn_shm_link *shm = SN_CONTAINER(node, struct sn_shm_link, grown);
        if (shm->link.closed || sn_ring_trim_if_quiet(&shm->out))
            sn_list_remove(node);
    }
    if (!sn_list_empty(&port->grown))
        start_timer(port);
}

void sn_shm_trim_later(struct sn_shm_link *shm)
{
    struct sn_shm_port *port = sn_shm_port_of(shm->link.port);
    sn_list_append(&port->grown, &shm->grown);
    port->trim.expire = trim_quiet_rings;
    if (!sn_timer_running(&port->trim))
        start_timer(port);
}
