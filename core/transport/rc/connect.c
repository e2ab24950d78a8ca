/*
 * The handshake that connects a link's first queue pair, and each one that replaces a failed pair.
 * The caller sends a request, and gets a reply or a refusal. wire.h draws the messages, and
 * datagram.c or cm.c carries them.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include "base/secret.h"

#define FIRST_PAUSE (50 * SN_MILLISECOND)

enum {
    MOST_HALF_OPEN = 256
};

struct sn_rc_setup sn_rc_setup_of(const struct sn_rc_link *rc, enum sn_rc_setup_type type)
{
    const struct sn_rc_port *port = sn_rc_port(rc);
    return (struct sn_rc_setup){.version = SN_RC_VERSION,
                                .type = (uint8_t)type,
                                .refusal = type == SN_RC_REFUSAL ? SN_RC_GONE
                                           : type == SN_RC_REQUEST && rc->link.by_other_port
                                               ? SN_RC_BY_OTHER_PORT
                                               : 0,
                                .dialled = rc->dialled,
                                .qp_number = rc->pair ? (uint32_t)rc->pair->node.key : 0,
                                .token = rc->node.key,
                                .identity = rc->identity,
                                .received = rc->frames_received,
                                .epoch = rc->epoch,
                                .window = (uint8_t)port->window,
                                .read_depth = rc->read_depth,
                                .mtu = (uint8_t)port->domain->port.active_mtu,
                                .place = port->place};
}

struct sn_rc_setup sn_rc_refusal_of(const struct sn_rc_setup *theirs, enum sn_rc_refusal why)
{
    return (struct sn_rc_setup){.version = SN_RC_VERSION,
                                .type = SN_RC_REFUSAL,
                                .refusal = (uint8_t)why,
                                .dialled = !theirs->dialled,
                                .token = theirs->token};
}

struct sn_rc_link *sn_rc_link_named_in(const struct sn_rc_port *port,
                                       const struct sn_rc_setup *theirs)
{
    struct sn_map_node *node = sn_multimap_find(&port->by_token, theirs->token, !theirs->dialled);
    return node ? SN_CONTAINER(node, struct sn_rc_link, node) : NULL;
}

static bool makes_sense(const struct sn_rc_setup *setup)
{
    return setup->window >= 2 && setup->read_depth > 0 && setup->mtu >= IBV_MTU_256 &&
           setup->place.size <= sizeof setup->place.bytes;
}

static void agree(struct sn_rc_link *rc, const struct sn_rc_setup *theirs)
{
    rc->link.reached = true;
    rc->lost_to_silence = false;
    rc->peer_received = theirs->received;
    if (rc->introduced)
        return;
    rc->credits = theirs->window;
    rc->read_depth = (uint8_t)sn_min(rc->read_depth, theirs->read_depth);
}

/* The peer would take the end of an open connection for the end of the link. */
static void set_cm_id_aside(struct sn_rc_link *rc)
{
    if (rc->former_id) {
        sn_rc_cm_drop(&rc->id);
    } else if (rc->id) {
        rc->former_id = rc->id;
        rc->former_id->context = NULL;
        rc->id = NULL;
    }
}

/* Delivers all that the old pair had received. Returns false if the link has ended meanwhile. */
static bool abandon_pair(struct sn_rc_link *rc)
{
    /* No event may post to a pair that has been halted. */
    sn_rc_break(rc);
    sn_rc_pair_halt(rc);
    sn_rc_drain(sn_rc_port(rc));
    if (rc->state >= SN_RC_FAILING)
        return false;
    rc->state = SN_RC_BROKEN;
    bool had_posted = rc->posted > 0;
    sn_rc_pair_retire(rc);
    set_cm_id_aside(rc);
    sn_list_remove(&rc->needs_flush);
    if (had_posted)
        sn_rc_end_lost_accesses(rc);
    return rc->state == SN_RC_BROKEN;
}

/* ---- Calling ---- */

static int32_t call(struct sn_rc_link *rc, uint64_t deadline)
{
    int32_t status = sn_rc_pair_create(rc);
    rc->state = SN_RC_CALLING;
    rc->pause = FIRST_PAUSE;
    rc->requests = 0;
    rc->deadline = deadline;
    sn_rc_wake_at(rc, sn_now() + rc->pause);
    return status < 0 ? status : sn_rc_port(rc)->connector->request(rc);
}

static int32_t check_route(const struct sn_rc_port *port, const struct sn_route *route)
{
    if (route->size < 1 || route->size > sizeof(struct sn_rc_address))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "a route is damaged");
    if (route->bytes[0] != port->connector->way)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE,
                       "only one side connects through rdma_cm; see the setting rdma_cm");
    return SENNIT_OK;
}

int32_t sn_rc_dial(struct sn_port *base, const struct sn_route *route, uint64_t identity,
                   bool by_other_port, struct sn_link **link)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    uint64_t token;
    int32_t status = check_route(port, route);
    if (status < 0 || (status = sn_random(&token, sizeof token)) < 0)
        return status;
    struct sn_rc_link *rc = sn_rc_link_create(port, token, true, by_other_port);
    if (!rc)
        return sn_fail_memory();
    rc->identity = identity;
    rc->peer.size = route->size - 1;
    memcpy(rc->peer.bytes, route->bytes + 1, rc->peer.size);
    if ((status = call(rc, SN_NEVER)) >= 0) {
        *link = &rc->link;
        return SENNIT_OK;
    }
    sn_rc_end(rc, false);
    sn_link_mark_closed(&rc->link);
    return status;
}

static uint64_t connect_deadline(const struct sn_rc_link *rc)
{
    return sn_now() + sn_rc_setting(sn_rc_port(rc), SN_SETTING_CONNECT_TIMEOUT);
}

void sn_rc_reconnect(struct sn_rc_link *rc)
{
    if (!abandon_pair(rc))
        return;
    rc->epoch++;
    /* A silent peer is most likely dead, and has had its time. */
    uint64_t last_chance = sn_rc_setting(sn_rc_port(rc), SN_SETTING_PEER_TIMEOUT) / 4;
    int32_t status = call(rc, rc->lost_to_silence ? sn_now() + last_chance : connect_deadline(rc));
    if (status < 0)
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_cause());
}

void sn_rc_take_reply(struct sn_rc_link *rc, const struct sn_rc_setup *reply,
                      sn_rc_attributes describe)
{
    if (rc->state != SN_RC_CALLING || reply->epoch != rc->epoch)
        return;
    if (reply->version != SN_RC_VERSION || !makes_sense(reply)) {
        sn_rc_fail_later(rc, SENNIT_ERR_PROTOCOL, "its reply makes no sense");
        return;
    }
    agree(rc, reply);
    if (sn_rc_pair_connect(rc, reply, describe) < 0)
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_cause());
    else if (rc->id && !sn_rc_on_iwarp(sn_rc_port(rc)) && sn_rdma.establish(rc->id) != 0)
        sn_rc_lose(rc);
    else
        sn_rc_link_open(rc, true);
}

void sn_rc_take_refusal(struct sn_rc_link *rc, const struct sn_rc_setup *refusal)
{
    static const char *const reasons[] = {
        [SN_RC_STRANGER] = "another worker answers there",
        [SN_RC_OTHER_VERSION] = "it speaks another version of rc",
        [SN_RC_NO_MEMORY] = "it is out of memory that it may lock: raise its `ulimit -l`",
        [SN_RC_FAILED] = "it could not connect a queue pair; its log says why"};
    rc->link.reached = true;
    if (refusal->refusal == SN_RC_LATER)
        return;
    if (refusal->refusal < SN_COUNT(reasons) && reasons[refusal->refusal])
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, reasons[refusal->refusal]);
    else
        sn_rc_lose(rc);
}

/* ---- Answering ---- */

static void refuse(struct sn_rc_port *port, void *call, const struct sn_rc_setup *request,
                   enum sn_rc_refusal why)
{
    const struct sn_rc_setup refusal = sn_rc_refusal_of(request, why);
    port->connector->refuse(port, call, &refusal);
}

static void answer(struct sn_rc_link *rc, void *call, const struct sn_rc_setup *request)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    rc->state = SN_RC_ANSWERING;
    rc->epoch = request->epoch;
    rc->deadline = connect_deadline(rc);
    sn_rc_wake_at(rc, rc->deadline);
    agree(rc, request);
    int32_t status = sn_rc_pair_create(rc);
    if (status >= 0 && (status = port->connector->reply(rc, call, request)) >= 0)
        return;
    sn_log(port->port.host->log, SENNIT_LOG_WARNING, "Dropped a connection on rc: %s", sn_cause());
    sn_rc_fail_later(rc, status, sn_cause());
    refuse(port, call, request, status == SENNIT_ERR_NO_MEMORY ? SN_RC_NO_MEMORY : SN_RC_FAILED);
}

/* Returns why not, or 0. */
static enum sn_rc_refusal answer_stranger(struct sn_rc_port *port, void *call,
                                          const struct sn_rc_setup *request)
{
    if (request->epoch != 0 || !request->dialled)
        return SN_RC_GONE;
    if (!port->accepting || request->identity != port->port.host->identity)
        return SN_RC_STRANGER;
    if (port->half_open == MOST_HALF_OPEN)
        return SN_RC_LATER;
    struct sn_rc_link *rc =
        sn_rc_link_create(port, request->token, false, request->refusal & SN_RC_BY_OTHER_PORT);
    if (!rc)
        return SN_RC_NO_MEMORY;
    rc->peer = request->place;
    answer(rc, call, request);
    return 0;
}

/* When both sides call for the same epoch, the call of the side that dialled is the one taken. */
static enum sn_rc_refusal answer_known(struct sn_rc_link *rc, void *call,
                                       const struct sn_rc_setup *request)
{
    bool same = request->epoch == rc->epoch, next = request->epoch == (uint16_t)(rc->epoch + 1);
    if (same && rc->state == SN_RC_ANSWERING && !rc->id) {
        sn_rc_port(rc)->connector->reply(rc, call, NULL);
        return 0;
    }
    if (!next && !(same && rc->state == SN_RC_CALLING && !rc->dialled))
        return SN_RC_LATER;
    if (rc->state == SN_RC_LINGERING)
        sn_rc_lose(rc);
    if (rc->state >= SN_RC_FAILING || !abandon_pair(rc))
        return SN_RC_GONE;
    answer(rc, call, request);
    return 0;
}

void sn_rc_take_request(struct sn_rc_port *port, void *call, const struct sn_rc_setup *request)
{
    struct sn_rc_link *rc = sn_rc_link_named_in(port, request);
    enum sn_rc_refusal refusal = request->version != SN_RC_VERSION ? SN_RC_OTHER_VERSION
                                 : !makes_sense(request)           ? SN_RC_FAILED
                                 : rc                              ? answer_known(rc, call, request)
                                      : answer_stranger(port, call, request);
    if (refusal != 0)
        refuse(port, call, request, refusal);
}

#endif
