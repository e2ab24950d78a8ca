/*
 * Carries setup messages as the private data of rdma_cm, which iWARP needs. The queue pairs stay
 * the port's own, on its own protection domain, and are named to rdma_cm only by number.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include "base/fd.h"
#include "transport/netif.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

enum {
    RESOLVE_TIMEOUT_MS = 2000
};

struct sn_rc_cm {
    struct sn_rc_port *port;
    struct rdma_event_channel *channel;
    struct sn_watch watch;
    struct rdma_cm_id *listener;
    bool listening;
    /* The listener's address, with no port number. */
    union sn_inet own;
};

/* With rdma_cm, an address has the form of a tcp route without its suffix. */
static int32_t parse(const struct sn_rc_address *place, union sn_inet *inet)
{
    struct sn_route route = {.size = place->size};
    memcpy(route.bytes, place->bytes, sizeof place->bytes);
    return sn_inet_from_route(inet, &route);
}

void sn_rc_cm_describe(const struct sn_rc_address *place, struct sn_text *text)
{
    union sn_inet inet;
    if (parse(place, &inet) >= 0)
        sn_inet_describe(&inet, text);
}

/* ---- Connecting ---- */

static int32_t describe_pair(struct sn_rc_link *rc, const struct sn_rc_setup *theirs,
                             struct ibv_qp_attr *attributes, int *mask)
{
    const struct sn_verbs_domain *domain = sn_rc_port(rc)->domain;
    (void)theirs;
    /* On iWARP the kernel moves the pair on from its first state, as it connects. */
    if (sn_rc_on_iwarp(sn_rc_port(rc)))
        return SENNIT_OK;
    if (sn_rdma.init_qp_attr(rc->id, attributes, mask) != 0)
        return sn_fail_errno("rdma_cm cannot describe the connection");
    if (domain->traffic_class != 0)
        attributes->ah_attr.grh.traffic_class = domain->traffic_class;
    if (domain->service_level != 0)
        attributes->ah_attr.sl = domain->service_level;
    return SENNIT_OK;
}

static struct rdma_conn_param parameters_of(const struct sn_rc_link *rc,
                                            const struct sn_rc_setup *setup)
{
    return (struct rdma_conn_param){.private_data = setup,
                                    .private_data_len = sizeof *setup,
                                    .responder_resources = rc->read_depth,
                                    .initiator_depth = rc->read_depth,
                                    .retry_count = sn_verbs_patience(0).retry_count,
                                    .rnr_retry_count = SN_VERBS_RNR_RETRY_FOR_EVER,
                                    .srq = sn_rc_port(rc)->shared != NULL,
                                    .qp_num = setup->qp_number};
}

static int32_t start_listening(struct sn_rc_port *port)
{
    struct sn_rc_cm *cm = port->cm;
    if (!cm->listening && sn_rdma.listen(cm->listener, INT_MAX) != 0)
        return sn_fail_errno("rdma_cm cannot listen");
    cm->listening = true;
    return SENNIT_OK;
}

/*
 * The kernel repeats a request by itself, so a second call does nothing. The side that dials
 * listens too, since either side may ask for a new queue pair.
 */
static int32_t request(struct sn_rc_link *rc)
{
    struct sn_rc_cm *cm = sn_rc_port(rc)->cm;
    union sn_inet peer;
    if (rc->id)
        return SENNIT_OK;
    int32_t status = parse(&rc->peer, &peer);
    if (status < 0 || (status = start_listening(sn_rc_port(rc))) < 0)
        return status;
    if (peer.any.sa_family != cm->own.any.sa_family)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "the two sides have different address families");
    if (peer.any.sa_family == AF_INET6)
        peer.v6.sin6_scope_id = cm->own.v6.sin6_scope_id;
    if (sn_rdma.create_id(cm->channel, &rc->id, rc, RDMA_PS_TCP) != 0 ||
        sn_rdma.resolve_addr(rc->id, &cm->own.any, &peer.any, RESOLVE_TIMEOUT_MS) != 0)
        return sn_fail_errno("rdma_cm cannot connect");
    return SENNIT_OK;
}

static int connect_pair(struct sn_rc_link *rc)
{
    const struct sn_rc_setup setup = sn_rc_setup_of(rc, SN_RC_REQUEST);
    struct rdma_conn_param parameters = parameters_of(rc, &setup);
    return sn_rdma.connect(rc->id, &parameters);
}

/* Here `call` is the id that rdma_cm made for the request. */
static int32_t reply(struct sn_rc_link *rc, void *call, const struct sn_rc_setup *theirs)
{
    const struct sn_rc_setup setup = sn_rc_setup_of(rc, SN_RC_REPLY);
    struct rdma_conn_param parameters = parameters_of(rc, &setup);
    rc->id = call;
    int32_t status = sn_rc_pair_connect(rc, theirs, describe_pair);
    if (status >= 0 && sn_rdma.accept(rc->id, &parameters) != 0)
        status = sn_fail_errno("rdma_cm cannot accept");
    if (status < 0)
        rc->id = NULL;
    else
        rc->id->context = rc;
    return status;
}

static void refuse(struct sn_rc_port *port, void *call, const struct sn_rc_setup *refusal)
{
    (void)port;
    sn_rdma.reject(call, refusal, sizeof *refusal);
    sn_rdma.destroy_id(call);
}

static void hang_up(struct sn_rc_link *rc)
{
    sn_rc_cm_drop(&rc->id);
}

/* ---- Events ---- */

static void take_rejection(struct sn_rc_link *rc, const struct sn_rc_setup *setup)
{
    sn_rc_cm_drop(&rc->id);
    if (setup->type == SN_RC_REFUSAL)
        sn_rc_take_refusal(rc, setup);
    else if (rc->introduced)
        sn_rc_lose(rc);
    else
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, "nothing listens there");
}

static void take_event(struct sn_rc_link *rc, enum rdma_cm_event_type type,
                       const struct sn_rc_setup *setup)
{
    int result = 0;
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        result = sn_rdma.resolve_route(rc->id, RESOLVE_TIMEOUT_MS);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        result = connect_pair(rc);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        sn_rc_take_reply(rc, setup, describe_pair);
        break;
    case RDMA_CM_EVENT_REJECTED:
        take_rejection(rc, setup);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        sn_rc_lose(rc);
        break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_rdma.event_str(type));
    }
    if (result != 0) {
        sn_fail_errno("rdma_cm cannot connect");
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_cause());
    }
}

/* An event is acknowledged first, since its id cannot be destroyed before that. */
static bool take_events(struct sn_watch *watch, uint32_t ready)
{
    struct sn_rc_cm *cm = SN_CONTAINER(watch, struct sn_rc_cm, watch);
    struct rdma_cm_event *event;
    struct sn_rc_setup setup = {0};
    (void)ready;
    if (sn_rdma.get_cm_event(cm->channel, &event) != 0)
        return false;
    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;
    if (event->param.conn.private_data && event->param.conn.private_data_len >= sizeof setup)
        memcpy(&setup, event->param.conn.private_data, sizeof setup);
    sn_rdma.ack_cm_event(event);
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
        sn_rc_take_request(cm->port, id, &setup);
    else if (id->context)
        take_event(id->context, type, &setup);
    return true;
}

/* ---- Opening and closing ---- */

static int32_t bind_number(void *argument, uint16_t number)
{
    struct sn_rc_cm *cm = argument;
    const struct sn_verbs_domain *domain = cm->port->domain;
    union sn_inet inet = cm->own;
    struct rdma_cm_id *id;
    if (sn_rdma.create_id(cm->channel, &id, NULL, RDMA_PS_TCP) != 0)
        return SENNIT_ERR_BAD_ADDRESS;
    sn_inet_set_port(&inet, number);
    int error = sn_rdma.bind_addr(id, &inet.any) != 0 ? errno : 0;
    if (error != 0 || !id->verbs ||
        strcmp(id->verbs->device->name, domain->context->device->name) != 0 ||
        id->port_num != domain->port_number) {
        sn_rdma.destroy_id(id);
        return error == EADDRINUSE ? SENNIT_ERR_ADDRESS_IN_USE : SENNIT_ERR_BAD_ADDRESS;
    }
    cm->listener = id;
    return SENNIT_OK;
}

/* Lower is better: the address that is the port's GID, then IPv4, then the rest. */
static unsigned rank_of(const struct sn_verbs_domain *domain, const union sn_inet *inet)
{
    const uint8_t *gid = domain->address.gid;
    if (inet->any.sa_family == AF_INET6)
        return memcmp(&inet->v6.sin6_addr, gid, sizeof inet->v6.sin6_addr) == 0 ? 0 : 2;
    return sn_verbs_is_ipv4(&domain->address) && memcmp(&inet->v4.sin_addr, gid + 12, 4) == 0 ? 0
                                                                                              : 1;
}

/* Only rdma_cm knows which interfaces belong to a port, so each address is tried. */
static int32_t bind_listener(struct sn_rc_cm *cm)
{
    struct sn_netifs list;
    int32_t status = sn_netifs_list(&list);
    if (status < 0)
        return status;
    status = SENNIT_ERR_BAD_ADDRESS;
    for (unsigned rank = 0; rank <= 2; rank++) {
        for (uint32_t i = 0; i < list.count && status == SENNIT_ERR_BAD_ADDRESS; i++) {
            cm->own = list.at[i].address;
            if (cm->own.any.sa_family != AF_UNSPEC && !sn_inet_is_loopback(&cm->own) &&
                rank_of(cm->port->domain, &cm->own) == rank)
                status = sn_inet_open_free_port(cm->port->port.host, bind_number, cm);
        }
    }
    free(list.at);
    if (status == SENNIT_ERR_BAD_ADDRESS)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "rdma_cm needs an IP address on the RDMA port.");
    return status;
}

static void set_place(struct sn_rc_cm *cm)
{
    struct sn_routes routes = {0};
    union sn_inet inet;
    sn_inet_from(&inet, &cm->listener->route.addr.src_addr);
    if (inet.any.sa_family == AF_INET6)
        inet.v6.sin6_scope_id = 0;
    sn_inet_add_route(&routes, &inet, false);
    cm->port->place.size = routes.at[0].size;
    memcpy(cm->port->place.bytes, routes.at[0].bytes, routes.at[0].size);
}

static int32_t open_cm(struct sn_rc_port *port)
{
    struct sn_rc_cm *cm = port->cm = calloc(1, sizeof *cm);
    if (!cm)
        return sn_fail_memory();
    cm->port = port;
    sn_fd_lock();
    cm->channel = sn_rdma.create_event_channel();
    bool opened = cm->channel && sn_verbs_adopt_fd(cm->channel->fd);
    sn_fd_unlock();
    if (!opened)
        return sn_fail_errno("Cannot open rdma_cm");
    cm->watch = (struct sn_watch){.fd = cm->channel->fd, .ready = take_events};
    int32_t status = bind_listener(cm);
    if (status < 0)
        return status;
    set_place(cm);
    return sn_reactor_watch(&port->port.host->reactor, &cm->watch, EPOLLIN);
}

static void close_cm(struct sn_rc_port *port)
{
    struct sn_rc_cm *cm = port->cm;
    if (!cm)
        return;
    sn_reactor_watch(&port->port.host->reactor, &cm->watch, 0);
    sn_rc_cm_drop(&cm->listener);
    if (cm->channel) {
        sn_fd_lock();
        sn_fd_forget(cm->channel->fd);
        sn_rdma.destroy_event_channel(cm->channel);
        sn_fd_unlock();
    }
    free(cm);
    port->cm = NULL;
}

const struct sn_rc_connector sn_rc_cm_connector = {.way = SN_RC_BY_CM,
                                                   .open = open_cm,
                                                   .close = close_cm,
                                                   .listen = start_listening,
                                                   .request = request,
                                                   .reply = reply,
                                                   .refuse = refuse,
                                                   .hang_up = hang_up};

#endif
