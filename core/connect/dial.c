/* Starts to connect, to a worker's address or to a listener. race.c goes on from there. */
#include "connect/dialer.h"

#include <stdlib.h>

/* A dial waits for its turn for no more than twice this. */
#define LONGEST_TURN (10 * SN_SECOND)

static void abort_dial(struct sn_request *request, int32_t status)
{
    (void)status;
    sn_dial_stop(request->endpoint);
}

static struct sn_dialer *create(struct sn_worker *worker, const struct sn_endpoint_options *options)
{
    static const struct sn_request_ops ops = {.abort = abort_dial};
    const uint32_t private_size = options->private_size;
    struct sn_dialer *dialer = calloc(1, sizeof *dialer + private_size);
    struct sn_endpoint *ep =
        dialer && sn_ids_ready(&worker->requests) ? sn_endpoint_create(worker, options) : NULL;
    if (!ep) {
        free(dialer);
        return NULL;
    }
    dialer->request = sn_request_create_member(ep, &ops);
    ep->connect.dialer = dialer;
    dialer->endpoint = ep;
    dialer->deadline = options->deadline;
    dialer->retry_until = options->deadline / 2 + sn_now() / 2;
    dialer->timer.expire = sn_dialer_timer_expired;
    dialer->private_size = private_size;
    if (private_size > 0)
        memcpy(dialer->private_data, options->private_data, private_size);
    return dialer;
}

/* From the timer, so that the new endpoint is usable at once even if no route is any good. */
static void start(struct sn_dialer *dialer)
{
    sn_dialer_rewind(dialer, 0);
    sn_reactor_hurry(&worker_of(dialer)->host.reactor);
}

int32_t sn_dial_address(struct sn_worker *worker, const struct sn_address *address,
                        const struct sn_endpoint_options *options, struct sn_endpoint **ep)
{
    if (sn_connect_needs_listener(worker) && address->identity != worker->address.identity)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A certificate is checked against a host name, and an address has none: "
                       "dial a listener, or use a cluster key.");
    uint64_t proof = sn_handshake_proof(address, worker->address.identity);
    *ep = sn_endpoint_find(worker, address->identity, proof);
    if (*ep && !(*ep)->closing) {
        int32_t status = sn_endpoint_update(*ep, options);
        if (status < 0 || sn_endpoint_claim(*ep, false))
            return status;
    }
    struct sn_dialer *dialer = create(worker, options);
    if (!dialer)
        return sn_fail_memory();
    dialer->ticket = sn_dialer_latest_welcomed(*ep);
    *ep = dialer->endpoint;
    dialer->target = *address;
    if (address->name[0])
        dialer->endpoint->peer.name = strdup(sn_quote(address->name).text);
    sn_endpoint_list(dialer->endpoint, address->identity, proof);
    start(dialer);
    return SENNIT_OK;
}

int32_t sn_dial_listener(struct sn_worker *worker, const char *host, const struct sn_routes *routes,
                         const struct sn_endpoint_options *options, struct sn_endpoint **ep)
{
    struct sn_span name = sn_parse_host(sn_span_of(host));
    char *kept = NULL;
    if (sn_connect_needs_listener(worker) && !(kept = strndup(name.data, name.size)))
        return sn_fail_memory();
    struct sn_dialer *dialer = create(worker, options);
    if (!dialer) {
        free(kept);
        return sn_fail_memory();
    }
    *ep = dialer->endpoint;
    (*ep)->connect.host = kept;
    dialer->to_listener = true;
    dialer->target.routes = *routes;
    /* With a distant listener the turns could take too long, so each goes by half time anyway. */
    uint64_t now = sn_now(), quarter = sn_min(sn_excess(dialer->deadline, now) / 4, LONGEST_TURN);
    if (sn_pace_begin(worker, &dialer->turn, &routes->at[0]))
        start(dialer);
    else
        sn_dialer_rewind(dialer, now + sn_dialer_jittered(dialer, quarter + 1));
    return SENNIT_OK;
}
