/*
 * Finds an endpoint's extra paths, when a large transfer first wants them. The side that was
 * dialled sends a route through each of its devices, and then an invitation with a secret. The
 * other side, which is known to get through, pairs those routes with its own devices and dials. A
 * new link joins the endpoint by showing the secret, and its welcome must show the invitation's
 * countersign.
 *
 *     on the endpoint:   (ASK_PATHS ->)    ROUTE ...  INVITE_PATHS  <-
 *     on each new link:  GREETING  <-    JOIN  ->    WELCOME  <-
 *
 * With failover a join names its path, and the same invitation serves to dial that again whenever
 * it has been lost.
 */
#include "protocol/paths/internal.h"

#include "base/secret.h"
#include "protocol/authenticate.h"
#include "protocol/flow/flow.h"

#include <stdlib.h>

/* Sets an invitation's ticket apart from a listener's, in the worker's by_ticket. */
enum {
    INVITATION_SUBKEY = 1
};

/* A join's incarnation is the path's generation, above its place. */
enum {
    PLACE_BITS = 8
};

/* An INVITE_PATHS frame. Devices are known by their numbers at the side that makes the invitation.
 */
struct invitation {
    uint64_t ticket, countersign;
    uint8_t secret[SN_SECRET_SIZE];
    uint8_t max_paths, paths_per_device;
    /* That of the first link. */
    uint16_t first_device;
};
static_assert(sizeof(struct invitation) == sizeof(struct sn_control), "it is a control frame");
static_assert(sizeof(struct sn_route) == sizeof(struct sn_control), "and so is a route");

/* How the path at the same place is dialled. */
struct sn_attempt {
    struct sn_search *search;
    uint32_t near, far;
    struct sn_port *port;
    const struct sn_route *route;
    /* NULL unless it is shaking hands. */
    struct sn_link *link;
    bool spoken;
    uint64_t deadline;
};

struct sn_search {
    struct sn_endpoint *endpoint;
    /* Its ticket is 0 until it has been made, or has come. */
    struct invitation invitation;
    struct sn_map_node by_ticket;

    /* The rest is for the side that dials. */
    struct sn_routes routes;
    uint32_t route_devices[SN_ROUTES_MOST];
    struct sn_attempt attempts[SN_PATHS_MOST];
    uint32_t attempt_count;
};

static struct sn_worker *worker_of(const struct sn_search *search)
{
    return search->endpoint->worker;
}

/* Only for the time until the invitation, when there is no other. */
static struct sn_link *link_of(const struct sn_search *search)
{
    return search->endpoint->link;
}

static struct sn_path *path_of(const struct sn_attempt *attempt)
{
    return &attempt->search->endpoint->paths->at[attempt - attempt->search->attempts];
}

/* ---- Devices ---- */

static bool serves(const struct sn_device *device, const struct sn_link *link)
{
    return device->in_use && device->transport == link->port->transport;
}

/* An interface is listed once for each of its addresses, and its number is its first place. */
static uint32_t number_of(const struct sn_devices *devices, const struct sn_device *device)
{
    uint32_t number = 0;
    while (number < devices->count &&
           (!device || devices->at[number].transport != device->transport ||
            strcmp(devices->at[number].name, device->name) != 0))
        number++;
    return number;
}

static uint32_t number_of_link(struct sn_link *link)
{
    return number_of(link->port->host->devices, link->port->transport->paths->device_of(link));
}

/* ---- The side that was dialled ---- */

/* Advertising a route opens it, so none is sent that could not be used. */
static bool may_advertise(const struct sn_search *search, const struct sn_device *device)
{
    struct sn_link *link = link_of(search);
    if (!search->endpoint->connect.confined)
        return serves(device, link);
    return serves(device, link) && device == link->port->transport->paths->device_of(link) &&
           search->invitation.paths_per_device > 1;
}

static void advertise_routes(const struct sn_search *search)
{
    struct sn_endpoint *ep = search->endpoint;
    struct sn_link *link = ep->link;
    const struct sn_devices *devices = link->port->host->devices;
    for (uint32_t i = 0, advertised = 0; i < devices->count && advertised < SN_ROUTES_MOST; i++) {
        struct sn_route route;
        struct sn_control control;
        if (!may_advertise(search, &devices->at[i]) ||
            link->port->transport->paths->route_by(link, &devices->at[i], &route) < 0)
            continue;
        memcpy(&control, &route, sizeof route);
        sn_control_send(ep, SN_FRAME_ROUTE, (uint16_t)number_of(devices, &devices->at[i]), control);
        advertised++;
    }
}

static void invite(struct sn_search *search)
{
    struct sn_worker *worker = worker_of(search);
    struct sn_control control;
    struct invitation invitation;
    if (sn_random(&invitation, sizeof invitation) < 0)
        return;
    invitation.ticket |= 1;
    invitation.max_paths = (uint8_t)sn_worker_setting(worker, SN_SETTING_MAX_PATHS);
    invitation.paths_per_device = (uint8_t)sn_worker_setting(worker, SN_SETTING_PATHS_PER_DEVICE);
    invitation.first_device = (uint16_t)number_of_link(link_of(search));
    search->invitation = invitation;
    sn_multimap_insert(&worker->connect.by_ticket, &search->by_ticket, invitation.ticket,
                       INVITATION_SUBKEY);
    advertise_routes(search);
    memcpy(&control, &invitation, sizeof invitation);
    sn_control_send(search->endpoint, SN_FRAME_INVITE_PATHS, 0, control);
}

/* The path that a join is for, or NULL. A join that a later one has overtaken is for none. */
static struct sn_path *find_place(struct sn_paths *paths, uint64_t incarnation)
{
    uint64_t place = paths->resumable ? incarnation % (1 << PLACE_BITS) : paths->count;
    if (place >= paths->capacity || paths->status != SENNIT_OK || paths->link.closed)
        return NULL;
    struct sn_path *path = &paths->at[place];
    if ((paths->resumable && incarnation >> PLACE_BITS <= path->generation) ||
        (paths->endpoint->closing && !path->listed))
        return NULL;
    return path;
}

bool sn_paths_admit(struct sn_worker *worker, struct sn_link *link, const struct sn_handshake *join)
{
    struct sn_map_node *node =
        sn_multimap_find(&worker->connect.by_ticket, join->head.ticket, INVITATION_SUBKEY);
    const struct sn_search *search = node ? SN_CONTAINER(node, struct sn_search, by_ticket) : NULL;
    if (!search || !sn_secrets_equal(join->head.secret, search->invitation.secret, SN_SECRET_SIZE))
        return false;
    struct sn_endpoint *ep = search->endpoint;
    struct sn_paths *paths = ep->paths;
    struct sn_path *path = find_place(paths, join->head.incarnation);
    struct sn_handshake welcome;
    if (!path || join->head.identity != ep->peer.identity ||
        link->port->transport != ep->connect.transport)
        return false;
    sn_handshake_start(&welcome, SN_WELCOME, &worker->address, 0);
    welcome.head.proof = search->invitation.countersign;
    if (path->link)
        sn_path_lose(paths, path, SN_LOST_THERE, SENNIT_ERR_PEER_LOST,
                     "the other side has given the link up");
    if (paths->status != SENNIT_OK || !sn_handshake_send(link, &welcome))
        return false;
    path->generation = join->head.incarnation >> PLACE_BITS;
    sn_paths_add(paths, path, link);
    return true;
}

/* ---- The side that dials ---- */

static void abandon(struct sn_attempt *attempt)
{
    if (attempt->link)
        attempt->link->ops->close(attempt->link);
    attempt->link = NULL;
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_attempt *attempt = link->owner;
    (void)status;
    sn_path_retry(attempt->search->endpoint->paths, path_of(attempt), why);
    abandon(attempt);
}

static void ask_to_join(struct sn_attempt *attempt)
{
    const struct sn_search *search = attempt->search;
    struct sn_paths *paths = search->endpoint->paths;
    struct sn_path *path = path_of(attempt);
    struct sn_handshake join;
    sn_handshake_start(&join, SN_JOIN, &worker_of(search)->address, 0);
    join.head.ticket = search->invitation.ticket;
    memcpy(join.head.secret, search->invitation.secret, SN_SECRET_SIZE);
    attempt->spoken = true;
    /* A peer without failover may now count it as a path, and its end would fail the endpoint. */
    if (paths->resumable)
        join.head.incarnation = path->generation << PLACE_BITS | (uint64_t)(path - paths->at);
    else
        sn_reactor_stop_timer(sn_paths_reactor(paths), &path->redial);
    if (!sn_handshake_send(attempt->link, &join))
        failed(attempt->link, SENNIT_ERR_PEER_LOST, "it hung up");
}

/* While an interface is down, a default route may lead to the peer by another. */
static bool leaves_by(struct sn_link *link, const struct sn_path *path)
{
    const struct sn_path_ops *ops = link->port->transport->paths;
    if (ops->review)
        ops->review(link->port);
    const struct sn_device *device = ops->device_of(link);
    return device && strcmp(device->name, path->info.device) == 0;
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_attempt *attempt = link->owner;
    struct sn_endpoint *ep = attempt->search->endpoint;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status < 0) {
        failed(link, status, sn_cause());
    } else if (frame.head.identity != ep->peer.identity) {
        failed(link, SENNIT_ERR_UNREACHABLE, "another worker answers there");
    } else if (!attempt->spoken && !leaves_by(link, path_of(attempt))) {
        failed(link, SENNIT_ERR_UNREACHABLE, "its route leaves by another interface");
    } else if (frame.type == SN_GREETING && !attempt->spoken) {
        ask_to_join(attempt);
    } else if (frame.type == SN_WELCOME && attempt->spoken &&
               frame.head.proof == attempt->search->invitation.countersign) {
        attempt->link = NULL;
        sn_reactor_stop_timer(&ep->worker->host.reactor, &path_of(attempt)->redial);
        sn_paths_add(ep->paths, path_of(attempt), link);
    } else {
        failed(link, SENNIT_ERR_REJECTED, "it refused");
    }
}

/* A new connection finds a link that has come back sooner than an old one's ever rarer tries. */
static void dial(struct sn_attempt *attempt)
{
    static const struct sn_link_events events = {.connected = sn_handshake_ignore,
                                                 .received = received,
                                                 .place = sn_handshake_refuse_bulk,
                                                 .sent = sn_handshake_ignore,
                                                 .room = sn_handshake_ignore,
                                                 .shared = sn_handshake_ignore_shared,
                                                 .failed = failed};
    struct sn_endpoint *ep = attempt->search->endpoint;
    struct sn_path *path = path_of(attempt);
    struct sn_link *link;
    uint64_t now = sn_now();
    path->generation++;
    attempt->spoken = false;
    attempt->deadline = now + sn_worker_setting(ep->worker, SN_SETTING_CONNECT_TIMEOUT);
    if (ep->connect.transport->dial(attempt->port, attempt->route, ep->peer.identity, &link) < 0) {
        sn_path_retry(ep->paths, path, sn_cause());
        return;
    }
    link->events = &events;
    link->owner = attempt;
    attempt->link = link;
    sn_reactor_start_timer(&ep->worker->host.reactor, &path->redial,
                           path->listed ? now + sn_paths_timeout(ep->paths) / 4
                                        : attempt->deadline);
    sn_reactor_hurry(&ep->worker->host.reactor);
    int32_t status = sn_authenticate_dialled(link, ep->connect.host);
    if (status < 0)
        failed(link, status, sn_cause());
}

/* A peer that has been reached may only be busy. */
static void redial_is_due(struct sn_timer *timer)
{
    struct sn_path *path = SN_CONTAINER(timer, struct sn_path, redial);
    struct sn_attempt *attempt = path->attempt;
    struct sn_paths *paths = attempt->search->endpoint->paths;
    if (attempt->link && attempt->link->reached && sn_now() < attempt->deadline)
        sn_reactor_start_timer(sn_paths_reactor(paths), timer, attempt->deadline);
    else if (attempt->link)
        failed(attempt->link, SENNIT_ERR_TIMED_OUT, "no answer within the setting connect_timeout");
    else if (paths->status == SENNIT_OK && !paths->discarding &&
             (path->listed || !paths->endpoint->closing))
        dial(attempt);
}

/* Notes how the next path is dialled. Returns false if this side has no port for that. */
static bool plan(struct sn_search *search, const struct sn_device *device, uint32_t route)
{
    struct sn_paths *paths = search->endpoint->paths;
    struct sn_attempt *attempt = &search->attempts[search->attempt_count++];
    *attempt = (struct sn_attempt){.search = search,
                                   .near = number_of(worker_of(search)->host.devices, device),
                                   .far = search->route_devices[route],
                                   .route = &search->routes.at[route]};
    struct sn_path *path = path_of(attempt);
    paths->count = search->attempt_count;
    memcpy(path->info.device, device->name, sizeof path->info.device);
    if (sn_paths_ops(paths)->port_on(link_of(search), device, &attempt->port) < 0)
        return false;
    path->attempt = attempt;
    path->redial.expire = redial_is_due;
    return true;
}

/* The first path was dialled by another route, so this finds one by which it can come back. */
static void plan_first(struct sn_search *search)
{
    struct sn_link *link = link_of(search);
    const struct sn_path_ops *ops = link->port->transport->paths;
    const struct sn_device *device = ops->device_of(link);
    for (uint32_t route = 0; device && route < search->routes.count; route++) {
        if (search->route_devices[route] == search->invitation.first_device &&
            ops->affinity(link, device, &search->routes.at[route]) > 0) {
            plan(search, device, route);
            return;
        }
    }
    search->attempts[search->attempt_count++] =
        (struct sn_attempt){.near = number_of_link(link), .far = search->invitation.first_device};
}

static uint32_t count_uses(const struct sn_search *search, uint32_t device, bool is_far)
{
    uint32_t uses = 0;
    for (uint32_t i = 0; i < search->attempt_count; i++)
        uses += (is_far ? search->attempts[i].far : search->attempts[i].near) == device;
    return uses;
}

/* Dials the likeliest pair of devices that have fewer than `share` paths each, if there is one. */
static bool dial_next(struct sn_search *search, uint32_t share)
{
    struct sn_link *link = link_of(search);
    const struct sn_devices *devices = link->port->host->devices;
    const struct sn_device *best = NULL;
    uint32_t best_route = 0, best_affinity = 0;
    for (const struct sn_device *at = devices->at; at != devices->at + devices->count; at++) {
        if (!serves(at, link) || count_uses(search, number_of(devices, at), false) >= share)
            continue;
        for (uint32_t route = 0; route < search->routes.count; route++) {
            if (count_uses(search, search->route_devices[route], true) >= share)
                continue;
            unsigned affinity =
                link->port->transport->paths->affinity(link, at, &search->routes.at[route]);
            if (affinity > best_affinity) {
                best = at;
                best_route = route;
                best_affinity = affinity;
            }
        }
    }
    if (!best)
        return false;
    struct sn_attempt *attempt = &search->attempts[search->attempt_count];
    if (plan(search, best, best_route))
        dial(attempt);
    else
        sn_path_retry(search->endpoint->paths, path_of(attempt), sn_cause());
    return true;
}

/* Every pair of devices gets one path before any gets a second. */
static void dial_all(struct sn_search *search)
{
    struct sn_worker *worker = worker_of(search);
    const struct invitation *invitation = &search->invitation;
    uint64_t most = sn_min(invitation->max_paths, search->endpoint->paths->capacity);
    uint64_t most_shared = sn_min(invitation->paths_per_device,
                                  sn_worker_setting(worker, SN_SETTING_PATHS_PER_DEVICE));
    plan_first(search);
    for (uint32_t share = 1; share <= most_shared && search->attempt_count < most;)
        share += !dial_next(search, share);
}

static int32_t take_route(struct sn_search *search, uint32_t device,
                          const struct sn_control *control)
{
    struct sn_route route;
    memcpy(&route, control, sizeof route);
    if (route.wire_id != search->endpoint->connect.transport->wire_id ||
        !sn_routes_add(&search->routes, route.wire_id, route.bytes, route.size))
        return sn_violation("a route that makes no sense");
    search->route_devices[search->routes.count - 1] = device;
    return SENNIT_OK;
}

/* ---- Both ---- */

static void end_search(struct sn_request *request, int32_t status)
{
    struct sn_endpoint *ep = request->endpoint;
    struct sn_search *search = ep->paths->search;
    (void)status;
    if (!ep->connect.dialled && search->invitation.ticket != 0)
        sn_multimap_remove(&ep->worker->connect.by_ticket, &search->by_ticket);
    for (uint32_t i = 0; i < search->attempt_count; i++)
        abandon(&search->attempts[i]);
    free(search);
    ep->paths->search = NULL;
    sn_request_free(request);
}

/* NULL if there are to be no extra paths. A lack of memory for them does no other harm. */
static struct sn_search *search_of(struct sn_endpoint *ep)
{
    static const struct sn_request_ops ops = {.abort = end_search};
    if (ep->paths)
        return ep->paths->search;
    const struct sn_path_ops *path_ops = ep->link ? ep->link->port->transport->paths : NULL;
    if (path_ops && path_ops->review)
        path_ops->review(ep->link->port);
    if (!ep->link || !ep->link->port->multipath || ep->link->by_other_port || ep->closing ||
        ep->peer.identity == ep->worker->address.identity)
        return NULL;
    struct sn_search *search = calloc(1, sizeof *search);
    struct sn_request *request = search ? sn_request_create_member(ep, &ops) : NULL;
    if (request && sn_paths_create(ep)) {
        search->endpoint = ep;
        return ep->paths->search = search;
    }
    if (request)
        sn_request_free(request);
    free(search);
    return NULL;
}

static void start_search(struct sn_endpoint *ep)
{
    struct sn_search *search = search_of(ep);
    if (search && search->endpoint->connect.dialled)
        sn_control_send(ep, SN_FRAME_ASK_PATHS, 0, (struct sn_control){0});
    else if (search)
        invite(search);
}

bool sn_stripes_suit(struct sn_endpoint *ep, uint64_t size)
{
    if (size < sn_worker_setting(ep->worker, SN_SETTING_STRIPE_THRESHOLD))
        return false;
    if (!ep->paths)
        start_search(ep);
    return ep->paths != NULL;
}

int32_t sn_paths_take_search_frame(struct sn_endpoint *ep, uint64_t header,
                                   const struct sn_control *control)
{
    enum sn_frame_type type = sn_header_type(header);
    if (ep->connect.dialled == (type == SN_FRAME_ASK_PATHS))
        return sn_violation("a frame about paths that is this side's to send");
    if (type == SN_FRAME_ASK_PATHS) {
        if (!ep->paths)
            start_search(ep);
        return SENNIT_OK;
    }
    struct sn_search *search = search_of(ep);
    if (!search)
        return SENNIT_OK;
    if (search->attempt_count > 0)
        return sn_violation("a second invitation for paths");
    if (type == SN_FRAME_ROUTE)
        return take_route(search, sn_header_id(header), control);
    memcpy(&search->invitation, control, sizeof search->invitation);
    dial_all(search);
    return SENNIT_OK;
}
