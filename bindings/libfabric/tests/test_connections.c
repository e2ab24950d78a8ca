/* Connected endpoints. Both ends are in one process, and share a domain and an event queue. */
#include "support.h"

#include <netinet/in.h>

enum {
    CLIENTS = 3
};

struct scene {
    struct side *side;
    struct fi_info *info;
    struct fid_eq *eq;
    struct fid_pep *passive;
    struct sockaddr_in place;
    struct fid_ep *shared;
};

union event {
    struct fi_eq_cm_entry entry;
    char bytes[sizeof(struct fi_eq_cm_entry) + 16];
};

static struct scene start_listening(struct side *side)
{
    struct scene scene = {.side = side};
    struct fi_info *hints = new_hints();
    hints->ep_attr->type = FI_EP_MSG;
    OK(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &scene.info));
    fi_freeinfo(hints);
    OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &scene.eq, NULL));
    OK(fi_passive_ep(side->fabric, scene.info, &scene.passive, NULL));
    OK(fi_pep_bind(scene.passive, &scene.eq->fid, 0));
    OK(fi_listen(scene.passive));
    OK(fi_getname(&scene.passive->fid, &scene.place, &(size_t){sizeof scene.place}));
    return scene;
}

static void end_scene(struct scene *scene)
{
    OK(fi_close(&scene->passive->fid));
    OK(fi_close(&scene->eq->fid));
    fi_freeinfo(scene->info);
}

static struct fid_ep *open_end(const struct scene *scene, struct fi_info *info, bool shares)
{
    struct fid_ep *ep;
    info->ep_attr->rx_ctx_cnt = shares ? FI_SHARED_CONTEXT : 1;
    OK(fi_endpoint(scene->side->domain, info, &ep, NULL));
    OK(fi_ep_bind(ep, &scene->eq->fid, 0));
    OK(fi_ep_bind(ep, &scene->side->tx->fid, FI_TRANSMIT));
    OK(fi_ep_bind(ep, &scene->side->rx->fid, FI_RECV));
    if (shares)
        OK(fi_ep_bind(ep, &scene->shared->fid, 0));
    OK(fi_enable(ep));
    return ep;
}

static void next_event(const struct scene *scene, uint32_t kind, union event *event)
{
    uint32_t reported;
    assert_true(fi_eq_sread(scene->eq, &reported, event, sizeof *event, PATIENCE_MS, 0) > 0);
    assert_int_equal(reported, kind);
}

static struct fi_info *ask_to_connect(const struct scene *scene, struct fid_ep **client)
{
    union event event;
    *client = open_end(scene, scene->info, false);
    OK(fi_connect(*client, &scene->place, "hello", 6));
    next_event(scene, FI_CONNREQ, &event);
    assert_ptr_equal(event.entry.fid, &scene->passive->fid);
    assert_string_equal(event.bytes + sizeof event.entry, "hello");
    return event.entry.info;
}

static void join(const struct scene *scene, struct fid_ep **client, struct fid_ep **server)
{
    struct fi_info *request = ask_to_connect(scene, client);
    union event event;
    OK(fi_accept(*server = open_end(scene, request, scene->shared), "welcome", 8));
    fi_freeinfo(request);
    for (int i = 0; i < 2; i++) {
        next_event(scene, FI_CONNECTED, &event);
        if (event.entry.fid == &(*client)->fid)
            assert_string_equal(event.bytes + sizeof event.entry, "welcome");
    }
}

static void deliver(const struct side *side, struct fid_ep *from, struct fid_ep *to, size_t size)
{
    char *sent = new_pattern(size, 1), *got = malloc(size);
    OK(fi_recv(to, got, size, NULL, 0, got));
    OK(fi_send(from, sent, size, NULL, 0, sent));
    assert_int_equal(expect(side->rx, got, FI_RECV | FI_MSG).len, size);
    expect(side->tx, sent, FI_SEND | FI_MSG);
    assert_pattern(got, size, 1);
    free(sent);
    free(got);
}

static void a_connection_carries_messages_until_it_is_shut_down(struct side *side)
{
    struct scene scene = start_listening(side);
    struct fid_ep *client, *server;
    union event event;
    join(&scene, &client, &server);
    deliver(side, client, server, 10);
    deliver(side, server, client, LARGE);
    OK(fi_shutdown(client, 0));
    for (int i = 0; i < 2; i++)
        next_event(&scene, FI_SHUTDOWN, &event);
    assert_true(fi_send(server, "", 0, NULL, 0, NULL) < 0);
    OK(fi_close(&client->fid));
    OK(fi_close(&server->fid));
    end_scene(&scene);
}

static void a_rejection_brings_its_reason(struct side *side)
{
    struct scene scene = start_listening(side);
    struct fi_eq_err_entry failure = {0};
    struct fid_ep *client;
    struct fi_info *request = ask_to_connect(&scene, &client);
    union event event;
    assert_int_equal(fi_send(client, "", 0, NULL, 0, NULL), -FI_ENOTCONN);
    OK(fi_reject(scene.passive, request->handle, "full", 5));
    assert_int_equal(fi_reject(scene.passive, request->handle, NULL, 0), -FI_EINVAL);
    assert_int_equal(fi_eq_sread(scene.eq, &(uint32_t){0}, &event, sizeof event, PATIENCE_MS, 0),
                     -FI_EAVAIL);
    assert_int_equal(fi_eq_readerr(scene.eq, &failure, 0), sizeof failure);
    assert_int_equal(failure.err, FI_ECONNREFUSED);
    assert_string_equal(failure.err_data, "full");
    fi_freeinfo(request);
    OK(fi_close(&client->fid));
    end_scene(&scene);
}

static void private_data_that_is_too_long_is_cut(struct side *side)
{
    enum {
        MOST = 512
    };
    struct scene scene = start_listening(side);
    struct fid_ep *client = open_end(&scene, scene.info, false);
    struct fi_eq_cm_entry *event = malloc(sizeof *event + 2 * MOST);
    char *data = new_pattern(2 * MOST, 0);
    OK(fi_connect(client, &scene.place, data, 2 * MOST));
    assert_int_equal(
        fi_eq_sread(scene.eq, &(uint32_t){0}, event, sizeof *event + 2 * MOST, PATIENCE_MS, 0),
        sizeof *event + MOST);
    assert_pattern(event->data, MOST, 0);
    fi_freeinfo(event->info);
    free(event);
    free(data);
    OK(fi_close(&client->fid));
    end_scene(&scene);
}

static void connections_share_a_receive_context(struct side *side)
{
    struct scene scene = start_listening(side);
    struct fid_ep *clients[CLIENTS], *servers[CLIENTS];
    OK(fi_srx_context(side->domain, scene.info->rx_attr, &scene.shared, NULL));
    for (size_t i = 0; i < CLIENTS; i++)
        join(&scene, &clients[i], &servers[i]);
    assert_int_equal(fi_close(&scene.shared->fid), -FI_EBUSY);
    for (size_t i = 0; i < CLIENTS; i++) {
        deliver(side, clients[i], scene.shared, 100);
        deliver(side, servers[i], clients[i], 100);
        OK(fi_close(&servers[i]->fid));
        OK(fi_close(&clients[i]->fid));
    }
    OK(fi_close(&scene.shared->fid));
    end_scene(&scene);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        LONE(a_connection_carries_messages_until_it_is_shut_down),
        LONE(a_rejection_brings_its_reason),
        LONE(private_data_that_is_too_long_is_cut),
        LONE(connections_share_a_receive_context),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
