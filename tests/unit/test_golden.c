/*
 * The released samples that no live worker can be given here: addresses with routes to other hosts,
 * and what only an RDMA device would carry. bindings-test/wire has the others.
 */
#include "connect/connect.h"
#include "memory/packed_key.h"
#include "protocol/dispatch.h"
#include "protocol/message/message.h"
#include "protocol/paths/internal.h"
#include "protocol/rma/rma.h"
#include "support.h"
#include "transport/inet.h"
#include "transport/rc/rc.h"
#include "transport/rc/wire.h"
#include "transport/registry.h"
#include "transport/verbs/verbs.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define IDENTITY 0x1817161514131211
#define REGION 0x8887868584838281
#define REGION_SECRET 0x9897969594939291
#define DEVICE_KEY 0xa4a3a2a1

struct sample {
    _Alignas(uint64_t) uint8_t bytes[128];
    uint32_t size;
};

/* The bytes end at a second space, or with the line. */
static void add_line(struct sample *sample, const char *line)
{
    for (; isxdigit(line[0]) && isxdigit(line[1]); line += 3) {
        assert_true(sample->size < sizeof sample->bytes);
        sample->bytes[sample->size++] = (uint8_t)strtoul(line, NULL, 16);
    }
}

static struct sample load_of(const char *release, const char *file_name, const char *name)
{
    char path[4096], title[64], line[256];
    struct sample sample = {0};
    (void)snprintf(path, sizeof path, "%s/%s/%s.hex", getenv("RELEASED_WIRE"), release, file_name);
    (void)snprintf(title, sizeof title, "[%s]\n", name);
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    for (bool inside = false; fgets(line, sizeof line, file);) {
        if (line[0] == '[')
            inside = strcmp(line, title) == 0;
        else if (inside)
            add_line(&sample, line);
    }
    (void)fclose(file);
    assert_true(sample.size > 0);
    return sample;
}

static struct sample load(const char *file_name, const char *name)
{
    return load_of("1.0", file_name, name);
}

static void assert_is_sample(const void *bytes, size_t size, struct sample sample)
{
    assert_int_equal(size, sample.size);
    assert_memory_equal(bytes, sample.bytes, size);
}

/* ---- Addresses ---- */

static struct sn_route load_route(const char *name)
{
    struct sample sample = load("addresses", name);
    struct sn_route route;
    memcpy(&route, sample.bytes, sizeof route);
    assert_int_equal(sample.size, offsetof(struct sn_route, bytes) + route.size);
    return route;
}

static void add_tcp_route(struct sn_routes *routes, const char *host, uint32_t scope)
{
    union sn_inet inet = {.v6 = {.sin6_family = AF_INET6, .sin6_scope_id = scope}};
    if (inet_pton(AF_INET6, host, &inet.v6.sin6_addr) != 1)
        inet.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {inet_addr(host)}};
    sn_inet_set_port(&inet, 4660);
    sn_inet_add_route(routes, &inet, false);
}

static void assert_leads_to(const struct sn_transport *transport, struct sn_route route,
                            const char *place)
{
    char description[128];
    struct sn_text text = sn_text_on(description, sizeof description);
    assert_int_equal(route.wire_id, transport->wire_id);
    transport->describe_route(&route, &text);
    assert_string_equal(description, place);
}

static void check_address(const char *name, enum sennit_address_form form, const char *worker)
{
    struct sn_address address = {.identity = IDENTITY, .secret = "!\"#$%&'()*+,", .name = "golden"};
    struct sn_address parsed;
    struct sample sample = load("addresses", name);
    uint8_t blob[SN_ADDRESS_MOST];
    sn_routes_add(&address.routes, SN_WIRE_SELF, NULL, 0);
    sn_routes_add(&address.routes, SN_WIRE_SHM, NULL, 0);
    add_tcp_route(&address.routes, "192.0.2.1", 0);
    add_tcp_route(&address.routes, "2001:db8::1", 0);
    assert_is_sample(blob, sn_address_pack(&address, form, blob), sample);

    assert_int_equal(sn_address_parse(&parsed, sample.bytes, sample.size), SENNIT_OK);
    assert_int_equal(parsed.identity, IDENTITY);
    assert_memory_equal(parsed.secret, address.secret, SN_SECRET_SIZE);
    assert_string_equal(parsed.name, worker);
    assert_memory_equal(&parsed.routes, &address.routes, sizeof address.routes);
    assert_leads_to(&sn_tcp_transport, parsed.routes.at[2], "192.0.2.1:4660");
    assert_leads_to(&sn_tcp_transport, parsed.routes.at[3], "[2001:db8::1]:4660");
}

static void both_forms_of_an_address(void **state)
{
    (void)state;
    check_address("full address", SENNIT_ADDRESS_FULL, "golden");
    check_address("compact address", SENNIT_ADDRESS_COMPACT, "");
}

static void routes_with_a_suffix(void **state)
{
    struct sn_route scoped = load_route("tcp route, scoped");
    struct sn_routes routes = {0};
    union sn_inet inet;
    (void)state;
    add_tcp_route(&routes, "fe80::1", 7);
    assert_memory_equal(&routes.at[0], &scoped, sizeof scoped);
    assert_int_equal(sn_inet_from_route(&inet, &scoped), SENNIT_OK);
    assert_int_equal(inet.v6.sin6_scope_id, 7);

    struct sn_route foreign = load_route("udp route, loopback");
    assert_leads_to(&sn_udp_transport, foreign, "127.0.0.1:4660");
    assert_int_equal(sn_inet_from_route(&inet, &foreign), SENNIT_ERR_UNREACHABLE);
}

/* ---- Memory that a device serves ---- */

static void a_key_with_an_rkey(void **state)
{
    const struct sn_registration exposed = {.data = (char *)0x7f0000201234,
                                            .remote_key = DEVICE_KEY};
    struct sn_region region = {.item.id = REGION, .length = 4096, .fd = -1, .device_atomics = true};
    struct sample sample = load("keys", "key, exposed");
    struct sn_packed_key parsed;
    (void)state;
    region.beacon.secrets[SN_ALL_RIGHTS - 1] = REGION_SECRET;
    struct sn_packed_key key = sn_key_pack(&region, SN_ALL_RIGHTS);
    sn_key_add_rkey(&key, sn_rkey_of(&exposed));
    assert_is_sample(&key, sn_key_size(&key), sample);

    assert_int_equal(sn_key_parse(&parsed, sample.bytes, sample.size), SENNIT_OK);
    assert_memory_equal(&parsed, &key, sizeof key);
    struct sn_remote remote = sn_remote_of(parsed.rkey, sn_ticket_salt(parsed.ticket));
    assert_int_equal(remote.key, DEVICE_KEY);
    assert_int_equal(remote.base, 0x78b1c28b5a01234);
}

/* An endpoint with two paths, whose link keeps the latest frame. */
struct wiretap {
    struct sn_link link;
    struct sample heard;
    struct sn_memory_domain md;
    struct sn_port port;
    struct sn_context context;
    struct sn_worker worker;
    struct sn_endpoint ep;
};

static bool overhear(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                     unsigned count, uint32_t flags)
{
    struct sample *heard = &SN_CONTAINER(link, struct wiretap, link)->heard;
    (void)flags;
    assert_int_equal(count, 1);
    sn_store64(heard->bytes, header);
    memcpy(heard->bytes + SN_HEADER_SIZE, pieces->iov_base, pieces->iov_len);
    heard->size = (uint32_t)(SN_HEADER_SIZE + pieces->iov_len);
    return true;
}

static int open_wiretap(void **state)
{
    static const struct sn_link_ops ops = {.send = overhear};
    struct wiretap *tap = *state = test_calloc(1, sizeof *tap);
    struct sn_paths *paths = test_calloc(1, sizeof *paths + 2 * sizeof *paths->at);
    tap->port.md = &tap->md;
    tap->link = (struct sn_link){.ops = &ops, .port = &tap->port};
    tap->worker.context = &tap->context;
    sn_regions_init(&tap->context.regions, 0);
    sn_list_init(&tap->worker.endpoints.ready);
    tap->ep = (struct sn_endpoint){.worker = &tap->worker, .clear = true, .paths = paths};
    sn_list_init(&tap->ep.ready);
    sn_list_init(&tap->ep.lanes[SN_LANE_CONTROL]);
    sn_dispatch_from(&tap->ep, &tap->link);
    tap->ep.link = paths->at[0].link = paths->at[1].link = &tap->link;
    paths->endpoint = &tap->ep;
    paths->count = 2;
    paths->arriving = &paths->at[1];
    /* No timer is started for paths that have closed. */
    paths->link.closed = true;
    return 0;
}

static int close_wiretap(void **state)
{
    struct wiretap *tap = *state;
    sn_regions_free(&tap->context.regions);
    test_free(tap->ep.paths);
    test_free(tap);
    return 0;
}

static void give(struct wiretap *tap, struct sample frame)
{
    tap->link.events->received(&tap->link, sn_load64(frame.bytes),
                               (char *)frame.bytes + SN_HEADER_SIZE);
}

static void asking_for_a_paths_key(void **state)
{
    struct wiretap *tap = *state;
    assert_null(sn_path_key(tap->ep.paths, &tap->ep.paths->at[1],
                            (struct sn_ticket){REGION, REGION_SECRET}, false));
    assert_is_sample(tap->heard.bytes, tap->heard.size, load("frames", "ask key"));
    give(tap, load("frames", "device key"));
    assert_true(tap->ep.paths->at[1].state.keys[0].granted);
    assert_int_equal(tap->ep.paths->at[1].state.keys[0].key, DEVICE_KEY);
}

static void telling_a_paths_key(void **state)
{
    struct wiretap *tap = *state;
    struct sn_registration exposed = {
        .md = &tap->md, .access = SN_ALL_RIGHTS, .remote_key = DEVICE_KEY};
    struct sample question = load("frames", "ask key"), answer = load("frames", "device key");
    struct sn_region *region;
    uint64_t memory;
    assert_int_equal(sn_region_create(&tap->context.regions, (struct sn_gpu_id){0}, &memory,
                                      sizeof memory, SN_ALL_RIGHTS, false, &region),
                     SENNIT_OK);
    region->beacon.secrets[SN_ALL_RIGHTS - 1] = REGION_SECRET;
    region->remote_registrations[SN_ALL_RIGHTS - 1] = &exposed;
    sn_store64(question.bytes + SN_HEADER_SIZE, region->item.id);
    sn_store64(answer.bytes + SN_HEADER_SIZE, region->item.id);
    give(tap, question);
    region->remote_registrations[SN_ALL_RIGHTS - 1] = NULL;
    sn_region_destroy(&tap->context.regions, region);
    assert_is_sample(tap->heard.bytes, tap->heard.size, answer);
}

static void flush_words(void **state)
{
    static const struct sn_transport native = {.has_native_access = true};
    struct wiretap *tap = *state;
    struct sample sample = load_of("1.1", "frames", "flush word");
    tap->port.transport = &native;
    tap->md.flush_word =
        &(struct sn_registration){.data = (char *)0x1000, .remote_key = DEVICE_KEY};
    sn_order_open(&tap->ep);
    assert_int_equal(tap->heard.size, 0);
    tap->ep.peer.features = SN_FEATURE_RDMA;
    sn_order_open(&tap->ep);
    assert_is_sample(tap->heard.bytes, tap->heard.size, sample);
    give(tap, sample);
    assert_int_equal(tap->link.flush_word, sn_rkey_of(tap->md.flush_word));
}

static struct sn_endpoint *connect_to_self(sennit_worker *worker)
{
    char address[2048];
    sennit_endpoint *handle;
    int32_t length = sennit_worker_address(worker, 0, address, sizeof address);
    assert_int_equal(sennit_endpoint_connect(worker, address, (uint32_t)length, NULL, &handle), 0);
    struct sn_endpoint *ep = sn_slot_find((uint64_t)handle, SN_HANDLE_ENDPOINT)->object;
    while (!ep->clear)
        sennit_worker_progress(worker);
    return ep;
}

/* A real worker takes the frame, on a link that passes for one with a device. */
static void a_payloads_address_on_a_device(void **state)
{
    const sennit_context_options options = {.size = sizeof options,
                                            .settings = &(sennit_setting){"transports", "self"},
                                            .setting_count = 1};
    struct sample frame = load_of("1.1", "frames", "tag, addressed");
    sennit_context *context;
    sennit_worker *worker;
    (void)state;
    assert_int_equal(sennit_context_create(&options, &context), SENNIT_OK);
    assert_int_equal(sennit_worker_create(context, NULL, &worker), SENNIT_OK);
    struct sn_endpoint *ep = connect_to_self(worker);
    const struct sn_transport *real = ep->link->port->transport;
    struct sn_transport native = *real;
    native.has_native_access = true;
    ep->link->port->transport = &native;
    ep->link->events->received(ep->link, sn_load64(frame.bytes),
                               (char *)frame.bytes + SN_HEADER_SIZE);
    ep->link->port->transport = real;

    const struct sn_list *waiting = &ep->worker->messages.matcher.waiting;
    assert_false(sn_list_empty(waiting));
    const struct sn_envelope *envelope =
        &SN_CONTAINER(waiting->next, struct sn_message, waiting.arrival)->envelope;
    assert_int_equal(envelope->size, 7);
    assert_int_equal(envelope->rkey >> 32, DEVICE_KEY);
    assert_int_equal((uint64_t)envelope->address_high << 32 | (uint32_t)envelope->rkey,
                     0x7f7574737271);
    sennit_worker_abort(worker);
    sennit_worker_destroy(worker);
    sennit_context_release(context);
}

/* ---- rc and ud ---- */

#if SN_HAVE_VERBS

/* `at` is where the port's address starts in the route. */
static void check_port(const struct sn_transport *transport, const char *name, size_t at,
                       const char *place)
{
    struct sn_route route = load_route(name);
    struct sn_verbs_address address;
    uint8_t packed[SN_VERBS_ADDRESS_MOST];
    assert_leads_to(transport, route, place);
    assert_int_equal(sn_verbs_address_parse(&address, route.bytes + at, route.size - at),
                     SENNIT_OK);
    assert_int_equal(sn_verbs_address_pack(&address, packed), route.size - at);
    assert_memory_equal(packed, route.bytes + at, route.size - at);
}

static void routes_to_devices(void **state)
{
    (void)state;
    check_port(&sn_rc_transport, "rc route, RoCE v2", 4, "192.0.2.1, RoCE v2");
    check_port(&sn_rc_transport, "rc route, RoCE v1", 4, "fe80::1, RoCE v1");
    check_port(&sn_rc_transport, "rc route, InfiniBand", 4, "LID 258, InfiniBand");
    check_port(&sn_ud_transport, "ud route", 6, "192.0.2.1, RoCE v2");
    assert_leads_to(&sn_rc_transport, load_route("rc route, rdma_cm"), "192.0.2.1:4660");
}

static void a_port_with_its_place(void **state)
{
    const struct sn_location location = {
        .has_node = true, .node = 1, .bus_address = "0002:3b:04.1"};
    const struct sn_route plain = load_route("rc route, RoCE v2");
    const struct sn_route listed = sn_rc_listed_route(&plain, &location, true);
    char description[128];
    struct sn_text text = sn_text_on(description, sizeof description);
    (void)state;
    assert_is_sample(&listed, 2U + listed.size, load_of("1.1", "addresses", "rc port"));
    sn_rc_transport.describe_route(&listed, &text);
    assert_string_equal(description, "192.0.2.1, RoCE v2, PCI 0002:3b:04.1, NUMA node 1");
}

/* A port reads a setup message as the struct that it lies in, so these hold the readers too. */
static void setup_messages_of_rc(void **state)
{
    struct sn_route route = load_route("rc route, RoCE v2");
    struct sn_verbs_domain domain = {.port.active_mtu = IBV_MTU_4096};
    struct sn_rc_port port = {.domain = &domain, .window = 64, .place.size = route.size - 1};
    struct sn_rc_link rc = {.link.port = &port.port,
                            .pair = &(struct sn_rc_pair){.node.key = 0x0c0b0a},
                            .node.key = 0xc8c7c6c5c4c3c2c1,
                            .identity = IDENTITY,
                            .frames_received = 0x0201,
                            .epoch = 3,
                            .read_depth = 16};
    (void)state;
    memcpy(port.place.bytes, route.bytes + 1, port.place.size);
    struct sn_rc_setup reply = sn_rc_setup_of(&rc, SN_RC_REPLY);
    rc.dialled = true;
    struct sn_rc_setup request = sn_rc_setup_of(&rc, SN_RC_REQUEST);
    struct sn_rc_setup refusal = sn_rc_refusal_of(&request, SN_RC_OTHER_VERSION);
    assert_is_sample(&request, sizeof request, load("rc", "rc request"));
    assert_is_sample(&reply, sizeof reply, load("rc", "rc reply"));
    assert_is_sample(&refusal, sizeof refusal, load("rc", "rc refusal"));
    rc.link.by_other_port = true;
    request = sn_rc_setup_of(&rc, SN_RC_REQUEST);
    assert_is_sample(&request, sizeof request, load_of("1.1", "rc", "rc request, by another port"));
}

#endif

static void notices_of_rc(void **state)
{
    const uint64_t credit = sn_header_marked(sn_header(0, SN_RC_CREDIT, 0, 0), 32);
    const uint64_t goodbye = sn_header(0, SN_RC_GOODBYE, 0, 0);
    (void)state;
    assert_is_sample(&credit, sizeof credit, load("rc", "rc credit"));
    assert_is_sample(&goodbye, sizeof goodbye, load("rc", "rc goodbye"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_forms_of_an_address),
        cmocka_unit_test(routes_with_a_suffix),
        cmocka_unit_test(a_key_with_an_rkey),
        cmocka_unit_test_setup_teardown(asking_for_a_paths_key, open_wiretap, close_wiretap),
        cmocka_unit_test_setup_teardown(telling_a_paths_key, open_wiretap, close_wiretap),
        cmocka_unit_test_setup_teardown(flush_words, open_wiretap, close_wiretap),
        cmocka_unit_test(a_payloads_address_on_a_device),
#if SN_HAVE_VERBS
        cmocka_unit_test(routes_to_devices),
        cmocka_unit_test(a_port_with_its_place),
        cmocka_unit_test(setup_messages_of_rc),
#endif
        cmocka_unit_test(notices_of_rc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
