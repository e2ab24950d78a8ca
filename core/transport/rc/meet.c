/* Connects a link's first queue pair, and each later one, whichever way the offers travel. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include "base/secret.h"

#define FIRST_PAUSE (50 * SN_MILLISECOND)
#define LONGEST_PAUSE SN_SECOND

enum {
    MOST_HALF_OPEN = 256
};

struct sn_rc_offer sn_rc_offer_of(const struct sn_rc_link *rc, enum sn_rc_offer_type type)
{
    const struct sn_rc_port *port = sn_rc_port(rc);
    return (struct sn_rc_offer){.version = SN_RC_VERSION,
                                .type = (uint8_t)type,
                                .refusal = type == SN_RC_REFUSAL ? SN_RC_GONE : 0,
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

struct sn_rc_offer sn_rc_refusal_of(const struct sn_rc_offer *theirs, enum sn_rc_refusal why)
{
    return (struct sn_rc_offer){.version = SN_RC_VERSION,
                                .type = SN_RC_REFUSAL,
                                .refusal = (uint8_t)why,
                                .dialled = !theirs->dialled,
                                .token = theirs->token};
}

struct sn_rc_link *sn_rc_link_named_in(const struct sn_rc_port *port,
                                       const struct sn_rc_offer *theirs)
{
    struct sn_map_node *node = sn_multimap_find(&port->by_token, theirs->token, !theirs->dialled);
    return node ? SN_CONTAINER(node, struct sn_rc_link, node) : NULL;
}

static bool makes_sense(const struct sn_rc_offer *offer)
{
    return offer->window >= 2 && offer->read_depth > 0 && offer->mtu >= IBV_MTU_256 &&
           offer->place.size <= sizeof offer->place.bytes;
}

static void agree(struct sn_rc_link *rc, const struct sn_rc_offer *theirs)
{
    rc->link.reached = true;
    rc->met_silence = false;
    rc->peer_received = theirs->received;
    if (rc->introduced)
        return;
    rc->credits = theirs->window;
    rc->read_depth = (uint8_t)sn_min(rc->read_depth, theirs->read_depth);
}

static void open_link(struct sn_rc_link *rc, bool called)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    sn_rc_wake_at(rc, SN_NEVER);
    sn_rc_cm_drop(&rc->former_id);
    sn_rc_resume(rc, called);
    if (rc->state != SN_RC_OPEN)
        return;
    if (rc->introduced) {
        sn_rc_add_chore(rc);
        sn_rc_offer_room(rc);
        return;
    }
    rc->introduced = true;
    if (!rc->dialled) {
        port->half_open--;
        port->port.host->accepted(port->port.host, &rc->link, NULL);
    }
    if (!rc->link.closed)
        rc->link.events->connected(&rc->link);
}

/* Delivers all that the old pair had received. Returns false if the link has ended meanwhile. */
static bool abandon_pair(struct sn_rc_link *rc)
{
    /* No event may post to a pair that has been halted. */
    sn_rc_break(rc);
    sn_rc_pair_halt(rc);
    sn_rc_drain(sn_rc_port(rc));
    if (rc->state >= SN_RC_DOOMED)
        return false;
    rc->state = SN_RC_BROKEN;
    bool had_posted = rc->posted > 0;
    sn_rc_pair_retire(rc);
    sn_rc_cm_set_aside(rc);
    sn_list_remove(&rc->chore);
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
    return status < 0 ? status : sn_rc_port(rc)->carrier->request(rc);
}

static int32_t check_route(const struct sn_rc_port *port, const struct sn_route *route)
{
    if (port->why_closed)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "%s", port->why_closed);
    if (route->size < 1 || route->size > sizeof(struct sn_rc_place))
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "a route is damaged");
    if (route->bytes[0] != port->carrier->way)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE,
                       "only one side connects through rdma_cm; see the setting rdma_cm");
    return SENNIT_OK;
}

int32_t sn_rc_dial(struct sn_port *base, const struct sn_route *route, uint64_t identity,
                   struct sn_link **link)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    uint64_t token;
    int32_t status = check_route(port, route);
    if (status < 0 || (status = sn_random(&token, sizeof token)) < 0)
        return status;
    struct sn_rc_link *rc = sn_rc_link_create(port, token, true);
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
    sn_link_bury(&rc->link);
    return status;
}

static uint64_t connect_deadline(const struct sn_rc_link *rc)
{
    return sn_now() + sn_rc_setting(sn_rc_port(rc), SN_SETTING_CONNECT_TIMEOUT);
}

void sn_rc_heal(struct sn_rc_link *rc)
{
    if (!abandon_pair(rc))
        return;
    rc->epoch++;
    /* A silent peer is most likely dead, and has had its time. */
    uint64_t last_chance = sn_rc_setting(sn_rc_port(rc), SN_SETTING_PEER_TIMEOUT) / 4;
    int32_t status = call(rc, rc->met_silence ? sn_now() + last_chance : connect_deadline(rc));
    if (status < 0)
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, sn_cause());
}

void sn_rc_meeting_timed_out(struct sn_rc_link *rc)
{
    uint64_t now = sn_now();
    if (now >= rc->deadline && rc->met_silence) {
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, sn_verbs_explain(IBV_WC_RETRY_EXC_ERR));
    } else if (now >= rc->deadline) {
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST,
                   "its queue pair failed, as after a refused key, and it did not connect another "
                   "within the setting connect_timeout");
    } else if (sn_rc_port(rc)->carrier->request(rc) < 0) {
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, sn_cause());
    } else {
        rc->pause = sn_min(2 * rc->pause, LONGEST_PAUSE);
        sn_rc_wake_at(rc, sn_min(now + rc->pause, rc->deadline));
    }
}

void sn_rc_take_reply(struct sn_rc_link *rc, const struct sn_rc_offer *reply,
                      sn_rc_attributes describe)
{
    if (rc->state != SN_RC_CALLING || reply->epoch != rc->epoch)
        return;
    if (reply->version != SN_RC_VERSION || !makes_sense(reply)) {
        sn_rc_doom(rc, SENNIT_ERR_PROTOCOL, "its reply makes no sense");
        return;
    }
    agree(rc, reply);
    if (sn_rc_pair_connect(rc, reply, describe) < 0)
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, sn_cause());
    else if (rc->id && sn_rc_cm_establish(rc) < 0)
        sn_rc_lose(rc);
    else
        open_link(rc, true);
}

void sn_rc_take_refusal(struct sn_rc_link *rc, const struct sn_rc_offer *refusal)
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
        sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, reasons[refusal->refusal]);
    else
        sn_rc_lose(rc);
}

/* ---- Answering ---- */

static void refuse(struct sn_rc_port *port, void *call, const struct sn_rc_offer *request,
                   enum sn_rc_refusal why)
{
    const struct sn_rc_offer refusal = sn_rc_refusal_of(request, why);
    port->carrier->refuse(port, call, &refusal);
}

static void answer(struct sn_rc_link *rc, void *call, const struct sn_rc_offer *request)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    rc->state = SN_RC_ANSWERING;
    rc->epoch = request->epoch;
    rc->deadline = connect_deadline(rc);
    sn_rc_wake_at(rc, rc->deadline);
    agree(rc, request);
    int32_t status = sn_rc_pair_create(rc);
    if (status >= 0 && (status = port->carrier->reply(rc, call, request)) >= 0)
        return;
    sn_log(port->port.host->log, SENNIT_LOG_WARNING, "Dropped a connection on rc: %s", sn_cause());
    sn_rc_doom(rc, status, sn_cause());
    refuse(port, call, request, status == SENNIT_ERR_NO_MEMORY ? SN_RC_NO_MEMORY : SN_RC_FAILED);
}

/* Returns why not, or 0. */
static enum sn_rc_refusal answer_stranger(struct sn_rc_port *port, void *call,
                                          const struct sn_rc_offer *request)
{
    if (request->epoch != 0 || !request->dialled)
        return SN_RC_GONE;
    if (!port->takes_callers || request->identity != port->port.host->identity)
        return SN_RC_STRANGER;
    if (port->half_open == MOST_HALF_OPEN)
        return SN_RC_LATER;
    struct sn_rc_link *rc = sn_rc_link_create(port, request->token, false);
    if (!rc)
        return SN_RC_NO_MEMORY;
    rc->peer = request->place;
    answer(rc, call, request);
    return 0;
}

/* When both sides call for the same epoch, the call of the side that dialled is the one taken. */
static enum sn_rc_refusal answer_known(struct sn_rc_link *rc, void *call,
                                       const struct sn_rc_offer *request)
{
    bool same = request->epoch == rc->epoch, next = request->epoch == (uint16_t)(rc->epoch + 1);
    if (same && rc->state == SN_RC_ANSWERING && !rc->id) {
        sn_rc_port(rc)->carrier->reply(rc, call, NULL);
        return 0;
    }
    if (!next && !(same && rc->state == SN_RC_CALLING && !rc->dialled))
        return SN_RC_LATER;
    if (rc->state == SN_RC_LINGERING)
        sn_rc_lose(rc);
    if (rc->state >= SN_RC_DOOMED || !abandon_pair(rc))
        return SN_RC_GONE;
    answer(rc, call, request);
    return 0;
}

void sn_rc_take_request(struct sn_rc_port *port, void *call, const struct sn_rc_offer *request)
{
    struct sn_rc_link *rc = sn_rc_link_named_in(port, request);
    enum sn_rc_refusal refusal = request->version != SN_RC_VERSION ? SN_RC_OTHER_VERSION
                                 : !makes_sense(request)           ? SN_RC_FAILED
                                 : rc                              ? answer_known(rc, call, request)
                                      : answer_stranger(port, call, request);
    if (refusal != 0)
        refuse(port, call, request, refusal);
}

void sn_rc_take_hello(struct sn_rc_link *rc)
{
    if (rc->state == SN_RC_ANSWERING)
        open_link(rc, false);
}

#endif
