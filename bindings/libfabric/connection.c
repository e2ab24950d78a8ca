#include "connection.h"

#include "chores.h"
#include "eq.h"
#include "peers.h"
#include "request.h"
#include "worker.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* How long an endpoint that has accepted waits for its client's second step. */
#define JOIN_TIMEOUT (UINT64_C(30) * SNF_SECOND)

static struct fid *fid_of(struct snf_endpoint *endpoint)
{
    return &endpoint->face.fid.fid;
}

static struct snf_eq *eq_of(const struct snf_endpoint *endpoint)
{
    return endpoint->eq ? endpoint->eq : endpoint->domain->eq;
}

static bool is_shaking_hands(enum snf_connection_state state)
{
    return state == SNF_ASKING || state == SNF_JOINING || state == SNF_ACCEPTING;
}

/* Keeps the agent's counts, and the list of those that accept, in step with the state. */
static void set_state(struct snf_endpoint *endpoint, enum snf_connection_state state)
{
    struct snf_connection *connection = &endpoint->connection;
    struct snf_worker *worker = endpoint->worker;
    if (is_shaking_hands(state))
        snf_chore_begin(worker);
    if (is_shaking_hands(connection->state))
        snf_chore_end(worker);
    endpoint->domain->connections +=
        (state == SNF_CONNECTED) - (connection->state == SNF_CONNECTED);
    if (connection->state == SNF_ACCEPTING) {
        SNF_UNLINK(&worker->accepting, endpoint, connection.next_accepting);
        sennit_listener_release(endpoint->listener);
        endpoint->listener = NULL;
    } else if (state == SNF_ACCEPTING) {
        connection->next_accepting = worker->accepting;
        worker->accepting = endpoint;
    }
    connection->state = state;
}

static void release_link(struct snf_endpoint *endpoint)
{
    struct snf_connection *connection = &endpoint->connection;
    if (!connection->link)
        return;
    snf_link_revalue(endpoint->worker, connection->link, SNF_CLOSED_LINK);
    sennit_endpoint_release(connection->link);
    connection->link = connection->peer.link = NULL;
}

static void report_connected(struct snf_endpoint *endpoint)
{
    struct snf_connection *connection = &endpoint->connection;
    set_state(endpoint, SNF_CONNECTED);
    connection->peer.link = connection->link;
    snf_eq_report_connection(eq_of(endpoint), FI_CONNECTED, fid_of(endpoint), NULL,
                             connection->data, connection->data_size);
}

static void report_shutdown(struct snf_endpoint *endpoint)
{
    set_state(endpoint, SNF_DISCONNECTED);
    snf_eq_report_connection(eq_of(endpoint), FI_SHUTDOWN, fid_of(endpoint), NULL, NULL, 0);
}

static void report_failure(struct snf_endpoint *endpoint, int32_t status, const void *data,
                           size_t size)
{
    set_state(endpoint, SNF_DISCONNECTED);
    snf_eq_report_failure(eq_of(endpoint), fid_of(endpoint), status, data, size);
}

static void report_status(struct snf_endpoint *endpoint, int32_t status, uint32_t detail)
{
    char text[SNF_ERROR_TEXT_SIZE] = "";
    sennit_worker_explain(endpoint->worker->handle, status, detail, text, sizeof text);
    report_failure(endpoint, status, text, status == SENNIT_ERR_REJECTED ? 0 : strlen(text) + 1);
}

static int check_ready(const struct snf_endpoint *endpoint, const void *data, size_t *size)
{
    if (endpoint->connection.state != SNF_UNCONNECTED)
        return -FI_EOPBADSTATE;
    int result = eq_of(endpoint) ? snf_fit_cm_data(data, size) : -FI_ENOEQ;
    return result < 0 ? result : snf_agent_alert(endpoint->domain);
}

/* ---- The client ---- */

static int32_t dial(struct snf_endpoint *endpoint, uint16_t port, const void *data, size_t size)
{
    const sennit_endpoint_options options = {.size = sizeof options,
                                             .value = (uintptr_t)endpoint,
                                             .private_data = data,
                                             .private_size = size};
    char host[SNF_HOST_SIZE];
    snf_place_host(&endpoint->connection.peer_place, host);
    release_link(endpoint);
    return sennit_endpoint_dial(endpoint->worker->handle, host, port, &options,
                                &endpoint->connection.link);
}

int snf_connection_connect(struct snf_endpoint *endpoint, const void *address, const void *data,
                           size_t size)
{
    struct snf_connection *connection = &endpoint->connection;
    struct snf_question question = {.magic = SNF_CM_MAGIC,
                                    .port = snf_place_port(&endpoint->place)};
    union snf_name name;
    int result = connection->request ? -FI_EOPBADSTATE : check_ready(endpoint, data, &size);
    if (result < 0)
        return result;
    /* A sockaddr is read only as far as its family says. */
    if (address && (!snf_name_read(&name, address, sizeof name) || name.kind != SNF_NAME_PLACE))
        return -FI_EINVAL;
    if (address)
        connection->peer_place = name.place;
    if (size > 0)
        memcpy(question.data, data, size);
    result = snf_result(dial(endpoint, snf_place_port(&connection->peer_place), &question,
                             offsetof(struct snf_question, data) + size));
    if (result == 0)
        set_state(endpoint, SNF_ASKING);
    return result;
}

static int32_t join(struct snf_endpoint *endpoint, const struct snf_answer *answer, size_t size)
{
    struct snf_connection *connection = &endpoint->connection;
    union snf_name own;
    if (size > 0 && !(connection->data = malloc(size)))
        return SENNIT_ERR_NO_MEMORY;
    if (size > 0)
        memcpy(connection->data, answer->data, connection->data_size = size);
    if (snf_place_port(&endpoint->place) == 0 &&
        snf_name_read(&own, &answer->client, sizeof answer->client))
        endpoint->place = own.place;
    set_state(endpoint, SNF_JOINING);
    int32_t status = dial(endpoint, answer->port, answer->cookie, sizeof answer->cookie);
    return status < 0 ? status : sennit_endpoint_check(connection->link, NULL, 0);
}

static void take_answer(struct snf_endpoint *endpoint, const sennit_completion *event)
{
    struct snf_answer answer;
    int32_t length = sennit_endpoint_private_data(event->source, &answer, sizeof answer);
    if (length < (int32_t)offsetof(struct snf_answer, data) || answer.magic != SNF_CM_MAGIC) {
        report_status(endpoint, event->status, event->detail);
        return;
    }
    const size_t size = (size_t)length - offsetof(struct snf_answer, data);
    int32_t status = SENNIT_OK;
    if (answer.port == 0)
        report_failure(endpoint, SENNIT_ERR_REJECTED, answer.data, size);
    else if ((status = join(endpoint, &answer, size)) < 0)
        report_status(endpoint, status, 0);
}

/* A server may accept and hang up before its client has looked. That was still a connection. */
static void finish_joining(struct snf_endpoint *endpoint, const sennit_completion *event)
{
    if (event->status < 0 && snf_link_info(event->source).transport[0] == '\0') {
        report_status(endpoint, event->status, event->detail);
        return;
    }
    report_connected(endpoint);
    if (event->status < 0)
        report_shutdown(endpoint);
}

/* ---- The server ---- */

int snf_connection_inherit(struct snf_endpoint *endpoint, const struct fid *handle)
{
    struct snf_request request;
    if (!snf_request_find(handle, &request)) {
        FI_WARN(&snf_provider, FI_LOG_EP_CTRL,
                "The handle is no passive endpoint, and no request that waits for its answer.\n");
        return -FI_EINVAL;
    }
    endpoint->place = request.place;
    if (request.message) {
        endpoint->connection.request = handle;
        endpoint->connection.request_number = request.number;
        endpoint->connection.peer_place = request.client;
    }
    return 0;
}

int snf_connection_accept(struct snf_endpoint *endpoint, const void *data, size_t size)
{
    struct snf_connection *connection = &endpoint->connection;
    union snf_place place = endpoint->place;
    int result = connection->request ? check_ready(endpoint, data, &size) : -FI_EOPBADSTATE;
    if (result < 0)
        return result;
    if (getrandom(connection->cookie, sizeof connection->cookie, 0) != sizeof connection->cookie)
        return -errno;
    snf_place_set_port(&place, 0);
    if ((result = snf_worker_listen(endpoint->worker, &place, 0, &endpoint->listener)) < 0)
        return result;
    struct snf_answer answer = {.port = snf_place_port(&place)};
    memcpy(answer.cookie, connection->cookie, sizeof answer.cookie);
    connection->deadline = snf_now() + JOIN_TIMEOUT;
    set_state(endpoint, SNF_ACCEPTING);
    if ((result = snf_request_answer(connection->request, connection->request_number, &answer, data,
                                     size)) < 0)
        set_state(endpoint, SNF_DISCONNECTED);
    return result;
}

static void take_joiner(struct snf_worker *worker, const sennit_completion *request)
{
    struct snf_endpoint *endpoint = request->size == SNF_COOKIE_SIZE ? worker->accepting : NULL;
    while (endpoint && memcmp(endpoint->connection.cookie, request->data, SNF_COOKIE_SIZE) != 0)
        endpoint = endpoint->connection.next_accepting;
    if (!endpoint) {
        sennit_message_release(request->message);
        return;
    }
    const sennit_endpoint_options options = {.size = sizeof options, .value = (uintptr_t)endpoint};
    int32_t status = sennit_listener_accept(request->message, &options, &endpoint->connection.link);
    if (status < 0) {
        sennit_message_release(request->message);
        report_status(endpoint, status, 0);
    } else {
        report_connected(endpoint);
    }
}

static void check_time(struct snf_worker *worker)
{
    static const char text[] = "The client did not finish connecting: it has gone, or cannot reach "
                               "the port that the accepting endpoint opened.";
    for (struct snf_endpoint *each = worker->accepting, *next; each; each = next) {
        next = each->connection.next_accepting;
        if (snf_now() >= each->connection.deadline)
            report_failure(each, SENNIT_ERR_TIMED_OUT, text, sizeof text);
    }
}

/* ---- Both ---- */

static void take_event(struct snf_worker *worker, const sennit_completion *event)
{
    if (event->kind == SENNIT_KIND_CONNECTION_REQUEST)
        take_joiner(worker, event);
    if (event->source_value == 0 || event->source_value == SNF_CLOSED_LINK)
        return;
    struct snf_endpoint *endpoint = (struct snf_endpoint *)event->source_value;
    const enum snf_connection_state state = endpoint->connection.state;
    if (state == SNF_ASKING)
        take_answer(endpoint, event);
    else if (state == SNF_JOINING)
        finish_joining(endpoint, event);
    else if (state == SNF_CONNECTED)
        report_shutdown(endpoint);
}

const struct snf_worker_ops snf_connection_ops = {.take_event = take_event,
                                                  .check_time = check_time};

/* It waits only for what has been reported as sent, and for injects. */
static void end_link(struct snf_endpoint *endpoint)
{
    struct snf_worker *worker = endpoint->worker;
    sennit_endpoint *link = endpoint->connection.link;
    const sennit_op_options options = {.size = sizeof options,
                                       .flags = SENNIT_OP_COUNTER_ONLY | SENNIT_OP_CANCEL_UNSENT,
                                       .counter = worker->spare_counter};
    if (!link)
        return;
    if (!endpoint->connection.peer.link || sennit_endpoint_close(link, 0, &options, 0) < 0)
        sennit_endpoint_abort(link);
    while (snf_link_info(link).state != SENNIT_STATE_ENDED)
        snf_worker_pause(worker);
    /* This ends any split access. */
    snf_read_events(worker);
}

int snf_connection_shut_down(struct snf_endpoint *endpoint)
{
    const enum snf_connection_state state = endpoint->connection.state;
    if (state == SNF_UNCONNECTED)
        return -FI_ENOTCONN;
    set_state(endpoint, SNF_DISCONNECTED);
    end_link(endpoint);
    /* Programs wait for the event on the side that asked, too. */
    if (state == SNF_CONNECTED)
        report_shutdown(endpoint);
    return 0;
}

void snf_connection_close(struct snf_endpoint *endpoint)
{
    struct snf_connection *connection = &endpoint->connection;
    if (connection->request && connection->state == SNF_UNCONNECTED)
        snf_request_answer(connection->request, connection->request_number, &(struct snf_answer){0},
                           NULL, 0);
    if (connection->state == SNF_UNCONNECTED)
        return;
    set_state(endpoint, SNF_DISCONNECTED);
    if (connection->peer.link)
        snf_link_log(connection->link);
    /* A worker of its own is about to be closed, which sees to the link. */
    if (endpoint->worker->shared) {
        snf_route_receives(endpoint->worker);
        if (connection->link)
            snf_link_revalue(endpoint->worker, connection->link, SNF_CLOSED_LINK);
        end_link(endpoint);
        snf_route_receives(endpoint->worker);
    }
    release_link(endpoint);
    snf_eq_forget(eq_of(endpoint), fid_of(endpoint));
    free(connection->data);
}
