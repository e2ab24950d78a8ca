/*
 * A client dials a listener while the input changes what either of them writes to its socket, from
 * the demand to the last record. Whatever comes, nothing may crash, sides that do not trust each
 * other may never connect, and a message that arrives must be the one that was sent.
 */
#include "fuzz.h"

#include <string.h>
#include <sys/socket.h>

enum {
    MOST_WRITTEN = 1 << 16,
    MESSAGES = 3,
    MESSAGE_SIZE = 300
};

/* A side trusts only those of its own kind. */
enum kind {
    KEY,
    CERTIFICATE,
    OTHER_KEY,
    OTHER_CERTIFICATE,
    NOTHING,
    KINDS
};

struct side {
    sennit_worker *worker;
    sennit_queue *queue;
    sennit_endpoint *endpoint;
    char inbox[MESSAGES][MESSAGE_SIZE];
    int requests, received;
};

static struct dice dice;
static bool has_tampered;
static char outbox[MESSAGES][MESSAGE_SIZE];

/* ---- The socket ---- */

static size_t change(uint8_t *bytes, size_t size)
{
    static uint8_t earlier[MOST_WRITTEN];
    static size_t earlier_size;
    /* Frame headers and the first record's header lie at the start. */
    size_t at = roll(&dice, one_in(&dice, 2) ? 32 : MOST_WRITTEN) % (size + 1);
    size_t count = roll(&dice, 64);
    switch (roll(&dice, 6)) {
    case 0:
        bytes[at] ^= (uint8_t)(1 << count % 8);
        return size;
    case 1:
        return at;
    case 2:
        memmove(bytes + at + count, bytes + at, size - at);
        size += count;
        /* Fall through. */
    case 3:
        for (size_t i = 0; i < count; i++)
            bytes[at + i] = (uint8_t)roll(&dice, 256);
        return size;
    case 4:
        memcpy(earlier, bytes, earlier_size = size);
        return size;
    default:
        memcpy(bytes + at, earlier, earlier_size);
        return at + earlier_size;
    }
}

ssize_t __real_send(int fd, const void *bytes, size_t size, int flags);
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags);

ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags)
{
    static uint8_t changed[2 * MOST_WRITTEN];
    if (size > MOST_WRITTEN / 2 || !one_in(&dice, 6))
        return __real_send(fd, bytes, size, flags);
    has_tampered = true;
    memcpy(changed, bytes, size);
    size_t changed_size = change(changed, size);
    while (changed_size < MOST_WRITTEN / 2 && one_in(&dice, 3))
        changed_size = change(changed, changed_size);
    return __real_send(fd, changed, changed_size, flags) < 0 ? -1 : (ssize_t)size;
}

/* ---- The two sides ---- */

static const char *make_certificate(char pem[4096])
{
    /* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
    FILE *output = popen("openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=fuzz "
                         "-addext subjectAltName=IP:127.0.0.1 -days 365 2>/dev/null",
                         "r");
    HOLDS(output && fread(pem, 1, 4095, output) > 0 && pclose(output) == 0);
    return pem;
}

static sennit_context *context_of(enum kind kind)
{
    static sennit_context *contexts[KINDS];
    if (contexts[kind])
        return contexts[kind];
    char pem[4096] = "", key[32] = {(char)kind};
    bool has_certificate = kind == CERTIFICATE || kind == OTHER_CERTIFICATE;
    const sennit_setting settings[] = {{"interfaces", "lo"},
                                       {"transports", "tcp"},
                                       {"tls_client_auth", has_certificate ? "on" : "off"}};
    sennit_context_options options = {.size = sizeof options,
                                      .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                      .settings = settings,
                                      .setting_count = LENGTH(settings)};
    if (has_certificate) {
        options.certificate_pem = options.ca_pem = make_certificate(pem);
    } else if (kind != NOTHING) {
        options.key = key;
        options.key_size = sizeof key;
    }
    HOLDS(sennit_context_create(&options, &contexts[kind]) == SENNIT_OK);
    return contexts[kind];
}

static void open_side(struct side *side, enum kind kind)
{
    sennit_worker_info info = {.size = sizeof info};
    *side = (struct side){0};
    HOLDS(sennit_worker_create(context_of(kind), NULL, &side->worker) == SENNIT_OK);
    HOLDS(sennit_worker_query(side->worker, &info) == SENNIT_OK);
    side->queue = info.queue;
    for (int i = 0; i < MESSAGES; i++)
        HOLDS(sennit_tag_recv(side->worker, NULL, 0, 0, side->inbox[i], MESSAGE_SIZE, NULL, 0) >=
              0);
}

/* The endpoint may have failed already. */
static void send_all(const struct side *side)
{
    for (int i = 0; i < MESSAGES; i++)
        (void)sennit_tag_send(side->endpoint, (uint64_t)i, outbox[i], MESSAGE_SIZE, NULL, 0);
}

static void take(struct side *side, const sennit_completion *completion)
{
    if (completion->kind == SENNIT_KIND_CONNECTION_REQUEST) {
        side->requests++;
        HOLDS(sennit_listener_accept(completion->message, NULL, &side->endpoint) == SENNIT_OK);
        send_all(side);
    } else if (completion->kind == SENNIT_KIND_TAG_RECV && completion->status == SENNIT_OK) {
        HOLDS(completion->tag == (uint64_t)side->received && completion->size == MESSAGE_SIZE);
        HOLDS(memcmp(completion->data, outbox[side->received++], MESSAGE_SIZE) == 0);
    } else if (completion->kind == SENNIT_KIND_ENDPOINT_DOWN) {
        HOLDS(completion->status != SENNIT_ERR_CLOSED);
    }
}

/* A wait asks the kernel at once, where a poll would only now and then. */
static bool step(struct side *side)
{
    sennit_completion completion;
    if (sennit_queue_wait(side->queue, &completion, sizeof completion, 1, 0) == 1) {
        take(side, &completion);
        return true;
    }
    return sennit_worker_arm(side->worker) != SENNIT_OK;
}

static uint32_t start_listening(const struct side *server)
{
    sennit_listener *listener;
    sennit_listener_info info = {.size = sizeof info};
    HOLDS(sennit_listener_create(server->worker, "127.0.0.1", 0, NULL, &listener) == SENNIT_OK);
    HOLDS(sennit_listener_query(listener, &info) == SENNIT_OK);
    return info.port;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const enum kind pairs[][2] = {
        {KEY, KEY},         {CERTIFICATE, CERTIFICATE},       {KEY, KEY},
        {KEY, OTHER_KEY},   {CERTIFICATE, OTHER_CERTIFICATE}, {KEY, NOTHING},
        {NOTHING, KEY},     {CERTIFICATE, CERTIFICATE},       {KEY, CERTIFICATE},
        {CERTIFICATE, KEY}, {NOTHING, CERTIFICATE},           {CERTIFICATE, NOTHING}};
    static struct side client, server;
    dice = (struct dice){.bytes = bytes, .left = size};
    has_tampered = false;
    const enum kind *kinds = PICK(&dice, pairs);
    for (int i = 0; i < MESSAGES; i++)
        memset(outbox[i], 'a' + i, MESSAGE_SIZE);
    open_side(&client, kinds[0]);
    open_side(&server, kinds[1]);
    HOLDS(sennit_endpoint_dial(client.worker, "127.0.0.1", start_listening(&server), NULL,
                               &client.endpoint) == SENNIT_OK);
    send_all(&client);

    int64_t deadline = now() + 20 * SECOND;
    bool must_connect = kinds[0] == kinds[1];
    for (int quiet = 0; quiet < 12 || (must_connect && !has_tampered &&
                                       client.received + server.received < 2 * MESSAGES);) {
        bool worked = step(&client);
        quiet = step(&server) || worked ? 0 : quiet + 1;
        EXPECT(now() < deadline, "The two sides neither finish nor fall quiet.");
    }
    HOLDS(must_connect || server.requests + server.received + client.received == 0);
    for (int i = 0; i < 2; i++) {
        sennit_worker *worker = i ? server.worker : client.worker;
        HOLDS(sennit_worker_abort(worker) == SENNIT_OK &&
              sennit_worker_destroy(worker) == SENNIT_OK);
    }
    return 0;
}
