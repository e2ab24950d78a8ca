#include "base/settings.h"

#include "base/clock.h"
#include "base/error.h"

#include <stdlib.h>

enum form {
    LIST,
    PATH,
    /* A path that may be relative. */
    FILE_NAME,
    HOST_NAME,
    PORTS,
    SWITCH,
    SIZE,
    SIZE_OR_AUTO,
    POWER_OF_TWO,
    COUNT,
    COUNT_OR_AUTO,
    ON_OR_AUTO,
    DURATION,
    LEVEL,
    /* One of the words in the row's `accepts`. */
    CHOICE
};

#define PREFIX "SENNIT_"
#define DAY (86400 * SN_SECOND)

static const struct row {
    const char *name, *variable, *default_value;
    enum form form;
    uint64_t least, most;
    const char *accepts, *meaning;
} rows[SN_SETTING_COUNT] = {
    {"transports", PREFIX "TRANSPORTS", "all", LIST, 0, 0,
     "all, or a list of transports such as shm,tcp",
     "The transports that may carry messages. Each endpoint takes the fastest that works."},
    {"interfaces", PREFIX "INTERFACES", "all", LIST, 0, 0,
     "all, or a list of names, prefixes, globs and subnets, such as ib0,eth*,10.0.0.0/8 or ^docker",
     "The network interfaces on which a worker can be reached through its address."},
    {"ports", PREFIX "PORTS", "any", PORTS, 0, 0,
     "any, or one range of ports from 1 to 65535, such as 40000-40099",
     "The ports on which a worker takes connections, where the program names none."},
    {"key_file", PREFIX "KEY_FILE", "off", FILE_NAME, 0, 0, "off, or the path of a file",
     "A cluster key of at least 32 bytes. Peers must have the same, and tcp is encrypted."},
    {"tls", PREFIX "TLS", "auto", ON_OR_AUTO, 0, 0, "auto or on",
     "Whether TLS is required. With auto, it is if key_file or any tls_ setting is set."},
    {"tls_certificate", PREFIX "TLS_CERTIFICATE", "off", FILE_NAME, 0, 0,
     "off, or the path of a PEM file", "This side's certificate, and then the rest of its chain."},
    {"tls_private_key", PREFIX "TLS_PRIVATE_KEY", "off", FILE_NAME, 0, 0,
     "off, or the path of a PEM file",
     "The certificate's private key. With off, it is in the certificate's file."},
    {"tls_ca", PREFIX "TLS_CA", "off", FILE_NAME, 0, 0, "off, or the path of a PEM file",
     "The authorities that may sign a peer's certificate. With off, those of the system's store."},
    {"tls_client_auth", PREFIX "TLS_CLIENT_AUTH", "off", SWITCH, 0, 0, "off or on",
     "Whether listeners require a certificate from each client."},
    {"tls_server_name", PREFIX "TLS_SERVER_NAME", "auto", HOST_NAME, 0, 0,
     "auto, any, or a host name or IP address",
     "The name that a listener's certificate must have. With auto, the host that was dialled."},
    {"trusted_fabrics", PREFIX "TRUSTED_FABRICS", "none", LIST, 0, 0,
     "none, or a list from rc, ud, udp and dc",
     "The transports that stay in use with a key or certificates, though they do not encrypt."},
    {"receive_budget", PREFIX "RECEIVE_BUDGET", "64 MiB", SIZE, 0, UINT64_C(1) << 44,
     "a size up to 16 TiB, such as 64 MiB",
     "The payload bytes that a worker holds for messages and streams not yet received."},
    {"envelope_limit", PREFIX "ENVELOPE_LIMIT", "262144", COUNT, 0, 1 << 23,
     "a number up to 8388608",
     "The messages and notifications that a worker holds before their senders wait."},
    {"message_limit", PREFIX "MESSAGE_LIMIT", "auto", SIZE_OR_AUTO, 1, UINT64_C(1) << 44,
     "auto, or a size up to 16 TiB such as 1 GiB",
     "The largest message that a binding's receive allocates. Auto is half of the host's memory."},
    {"max_eager", PREFIX "MAX_EAGER", "auto", SIZE_OR_AUTO, 0, 1 << 30,
     "auto, or a size up to 1 GiB such as 32 KiB",
     "A larger message waits at the sender until received. Auto is 32 KiB, 256 KiB on tcp, and "
     "more for a distant peer."},
    {"shm_ring_size", PREFIX "SHM_RING_SIZE", "4 MiB", POWER_OF_TWO, 1 << 14, 1 << 26,
     "a power of two from 16 KiB to 64 MiB",
     "How far each ring of a shm endpoint may grow. The connecting side's value counts."},
    {"shm_directory", PREFIX "SHM_DIRECTORY", "off", PATH, 0, 0,
     "off, or an absolute path such as /run/sennit",
     "A directory through which shm also reaches workers in other network namespaces."},
    {"shm_single_copy", PREFIX "SHM_SINGLE_COPY", "auto", CHOICE, 0, 0, "off, auto, always",
     "Whether a peer on shm reads large messages and gets in place. With auto, when that is "
     "faster."},
    {"loan_limit", PREFIX "LOAN_LIMIT", "1 GiB", SIZE, 1 << 12, UINT64_C(1) << 39,
     "a size from 4 KiB to 512 GiB, such as 1 GiB",
     "The loans of one endpoint that may be unsent, and the memory that it shares for sent ones."},
    {"tcp_buffer_size", PREFIX "TCP_BUFFER_SIZE", "0", SIZE, 0, 1 << 30,
     "a size up to 1 GiB, such as 4 MiB, or 0",
     "The kernel's send and receive buffers for each socket. With 0 the kernel tunes them."},
    {"rdma_devices", PREFIX "RDMA_DEVICES", "all", LIST, 0, 0,
     "all, or a list of RDMA devices or ports such as mlx5_0,mlx5_1:2",
     "The RDMA ports that may be used. With all, those that interfaces allows."},
    {"rdma_gid_index", PREFIX "RDMA_GID_INDEX", "auto", COUNT_OR_AUTO, 0, 255,
     "auto, or a number up to 255",
     "The entry of the port's GID table to use. With auto, RoCE v2 and IPv4 are preferred."},
    {"rdma_traffic_class", PREFIX "RDMA_TRAFFIC_CLASS", "auto", COUNT_OR_AUTO, 0, 255,
     "auto, or a number up to 255",
     "The traffic class of RDMA packets, which holds DSCP and ECN. Auto is the port's default."},
    {"rdma_service_level", PREFIX "RDMA_SERVICE_LEVEL", "0", COUNT, 0, 15, "a number up to 15",
     "The service level of RDMA packets."},
    {"rdma_cm", PREFIX "RDMA_CM", "auto", ON_OR_AUTO, 0, 0, "auto or on",
     "Whether rc connects through rdma_cm. With auto, where it must. Peers must agree."},
    {"rdma_register_from", PREFIX "RDMA_REGISTER_FROM", "auto", SIZE_OR_AUTO, 1 << 12,
     UINT64_C(1) << 40, "auto, or a size from 4 KiB to 1 TiB such as 256 KiB",
     "The smallest buffer outside regions that is registered, and not copied. Auto measures it."},
    {"rdma_on_demand", PREFIX "RDMA_ON_DEMAND", "on", SWITCH, 0, 0, "off or on",
     "Whether a device that can page memory in on demand does so, in place of registering it."},
    {"rc_send_queue", PREFIX "RC_SEND_QUEUE", "128", COUNT, 4, 4096, "a number from 4 to 4096",
     "The work requests that each rc endpoint may have under way."},
    {"rc_receive_queue", PREFIX "RC_RECEIVE_QUEUE", "auto", COUNT_OR_AUTO, 0, 16384,
     "auto, or a number up to 16384",
     "The buffers in a worker's shared receive queue; auto grows. With 0 each rc peer has its "
     "own."},
    {"rc_window", PREFIX "RC_WINDOW", "64", COUNT, 2, 255, "a number from 2 to 255",
     "The frames that each peer may send on rc before this worker has read them."},
    {"pool_policy", PREFIX "POOL_POLICY", "dcs_quota", CHOICE, 0, 0, "dcs, dcs_quota, rand",
     "How the endpoints of ud, udp and dc share their initiators."},
    {"pool_initiators", PREFIX "POOL_INITIATORS", "8", COUNT, 1, 128, "a number from 1 to 128",
     "The initiators in the pool of each port or path."},
    {"pool_slots", PREFIX "POOL_SLOTS", "128", COUNT, 8, 4096, "a number from 8 to 4096",
     "The packets that one initiator may have outstanding."},
    {"pool_quota", PREFIX "POOL_QUOTA", "32", COUNT, 1, 4096, "a number from 1 to 4096",
     "Under dcs_quota, the packets that an endpoint may send while others wait for an initiator."},
    {"pool_window", PREFIX "POOL_WINDOW", "512", COUNT, 32, 32768, "a number from 32 to 32768",
     "The packets that a pooled endpoint may send on one grant of credit."},
    {"pool_past_peers", PREFIX "POOL_PAST_PEERS", "0", COUNT, 0, 1 << 24,
     "a number up to 16777216, or 0 for never",
     "With more endpoints than this, a worker connects by dc or ud, if it can, and not by rc."},
    {"max_paths", PREFIX "MAX_PATHS", "4", COUNT, 1, 8, "a number from 1 to 8",
     "The paths over which an endpoint may stripe large transfers."},
    {"paths_per_device", PREFIX "PATHS_PER_DEVICE", "1", COUNT, 1, 8, "a number from 1 to 8",
     "How many of an endpoint's paths may share one interface or RDMA port."},
    {"stripe_threshold", PREFIX "STRIPE_THRESHOLD", "256 KiB", SIZE, 1 << 12, UINT64_C(1) << 40,
     "a size from 4 KiB to 1 TiB, such as 256 KiB",
     "The smallest rendezvous message, put, get or batch that is striped."},
    {"gpu_relay", PREFIX "GPU_RELAY", "on", CHOICE, 0, 0, "off, on",
     "Whether bytes may go from GPU to GPU on one host, and not through pinned memory."},
    {"gpu_direct", PREFIX "GPU_DIRECT", "node", CHOICE, 0, 0, "off, switch, bridge, node, system",
     "How far from an RDMA device a GPU may be, for the device to reach its memory directly."},
    {"connect_timeout", PREFIX "CONNECT_TIMEOUT", "30 s", DURATION, SN_MILLISECOND, DAY,
     "a time from 1 ms to 24 h with its unit, such as 1.5s",
     "How long connecting may take. Both workers must progress within it."},
    {"close_timeout", PREFIX "CLOSE_TIMEOUT", "5 s", DURATION, SN_MILLISECOND, DAY,
     "a time from 1 ms to 24 h with its unit, such as 1.5s",
     "How long a close with no timeout of its own waits while nothing moves."},
    {"peer_timeout", PREFIX "PEER_TIMEOUT", "8 s", DURATION, SN_SECOND, 3600 * SN_SECOND,
     "a time from 1 s to 1 h with its unit, such as 8s",
     "How long a peer's host may be silent before its endpoint fails."},
    {"keepalive_interval", PREFIX "KEEPALIVE_INTERVAL", "1 s", DURATION, 0, 3600 * SN_SECOND,
     "off, or a time up to 1 h with its unit, such as 500ms",
     "The time between rounds of checks for peers that were cut off."},
    {"keepalive_batch", PREFIX "KEEPALIVE_BATCH", "128", COUNT, 1, 1 << 20,
     "a number from 1 to 1048576",
     "The endpoints with unconfirmed data that each keepalive round checks."},
    {"spin_time", PREFIX "SPIN_TIME", "100 us", DURATION, 0, 10 * SN_SECOND,
     "off, or a time up to 10 s with its unit, such as 30us",
     "How long a wait polls, after its latest work, before it sleeps."},
    {"log_level", PREFIX "LOG_LEVEL", "off", LEVEL, 0, SENNIT_LOG_DEBUG,
     "off, error, warning, info or debug",
     "What is logged, to standard error or the context's log callback."},
};

static const char *const level_names[] = {"off", "error", "warning", "info", "debug"};

struct scale {
    const char *suffix;
    uint64_t value;
};

static bool means_off(struct sn_span text)
{
    return sn_parse_is(text, "off") || sn_parse_is(text, "none") || sn_parse_is(text, "no") ||
           sn_parse_is(text, "false") || sn_parse_is(text, "0");
}

static bool parse_level(struct sn_span text, uint64_t *level)
{
    for (*level = 0; *level < SN_COUNT(level_names); ++*level) {
        if (sn_parse_is(text, level_names[*level]))
            return true;
    }
    *level = SENNIT_LOG_WARNING;
    return sn_parse_is(text, "warn");
}

static bool parse_choice(const struct row *row, struct sn_span typed, uint64_t *place,
                         struct sn_text *spelling)
{
    struct sn_span choices = sn_span_of(row->accepts), choice;
    for (*place = 0; sn_parse_next_item(&choices, &choice); ++*place) {
        *spelling = sn_text_on(spelling->data, spelling->capacity);
        sn_text_add_escaped(spelling, choice.data, choice.size);
        if (sn_parse_is(typed, spelling->data))
            return true;
    }
    return false;
}

static bool parse_number(const struct row *row, struct sn_span text, uint64_t *number)
{
    *number = 0;
    if ((row->form == SIZE_OR_AUTO || row->form == COUNT_OR_AUTO || row->form == ON_OR_AUTO) &&
        sn_parse_is(text, "auto")) {
        *number = SN_SETTING_AUTO;
        return true;
    }
    if (row->form == SWITCH && means_off(text))
        return true;
    if (row->form == ON_OR_AUTO || row->form == SWITCH) {
        *number = 1;
        return sn_parse_is(text, "on") || sn_parse_is(text, "yes") || sn_parse_is(text, "true") ||
               sn_parse_is(text, "1");
    }
    if ((row->form == DURATION || row->form == LEVEL) && means_off(text))
        return row->least == 0;
    if (row->form == LEVEL)
        return parse_level(text, number);
    if (!(row->form == DURATION ? sn_parse_duration(text, number) : sn_parse_size(text, number)))
        return false;
    return *number >= row->least && *number <= row->most &&
           (row->form != POWER_OF_TWO || sn_is_power_of_two(*number));
}

static void spell_number(struct sn_text *text, enum form form, uint64_t number)
{
    static const struct scale sizes[] = {
        {" GiB", 1 << 30}, {" MiB", SN_MIB}, {" KiB", SN_KIB}, {"", 1}};
    static const struct scale times[] = {
        {" s", SN_SECOND}, {" ms", SN_MILLISECOND}, {" us", SN_MICROSECOND}, {" ns", 1}};
    const struct scale *scale = form == DURATION ? times : sizes;
    if (form == SWITCH) {
        sn_text_add(text, "%s", number ? "on" : "off");
    } else if (form == ON_OR_AUTO || number == SN_SETTING_AUTO) {
        sn_text_add(text, "%s", number == SN_SETTING_AUTO ? "auto" : "on");
    } else if (form == LEVEL || (form == DURATION && number == 0)) {
        sn_text_add(text, "%s", level_names[number]);
    } else if (form == COUNT || form == COUNT_OR_AUTO || number == 0) {
        sn_text_add(text, "%" PRIu64, number);
    } else {
        while (number % scale->value != 0)
            scale++;
        sn_text_add(text, "%" PRIu64 "%s", number / scale->value, scale->suffix);
    }
}

static bool spell_list(struct sn_text *text, struct sn_span list, bool lower_case)
{
    struct sn_span item;
    while (sn_parse_next_item(&list, &item)) {
        sn_text_add(text, "%s", text->length ? "," : "");
        sn_text_add_escaped(text, item.data, item.size);
    }
    for (char *c = text->data; lower_case && *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    return text->length > 0 && text->length < text->capacity;
}

/* A path is used as it is spelt, so it may have nothing that would be escaped. */
static bool spell_path(struct sn_text *text, struct sn_span path, uint64_t *is_set)
{
    *is_set = !means_off(path);
    if (!*is_set)
        path = sn_span_of("off");
    sn_text_add_escaped(text, path.data, path.size);
    return text->length == path.size && text->length < text->capacity;
}

/* "off" is refused, since it could mean no TLS, no check of the name, or the usual check. */
static bool spell_host(struct sn_text *text, struct sn_span host)
{
    host = sn_parse_host(host);
    sn_text_add_escaped(text, host.data, host.size);
    return host.size > 0 && text->length == host.size && !means_off(host) &&
           text->length < text->capacity && !strpbrk(text->data, " ,*/");
}

static bool spell_ports(struct sn_text *text, struct sn_span typed, uint64_t *range)
{
    uint64_t first, last;
    *range = 0;
    if (means_off(typed) || sn_parse_is(typed, "any") || sn_parse_is(typed, "all") ||
        sn_parse_is(typed, "auto")) {
        sn_text_add(text, "any");
        return true;
    }
    if (!sn_parse_range(typed, &first, &last) || first == 0 || first > last || last > UINT16_MAX)
        return false;
    *range = first << 16 | last;
    sn_text_add(text, "%" PRIu64 "-%" PRIu64, first, last);
    return true;
}

static bool read_value(enum sn_setting which, struct sn_span value, uint64_t *number,
                       struct sn_text *spelling)
{
    const struct row *row = &rows[which];
    if (row->form == LIST)
        return spell_list(spelling, value,
                          which == SN_SETTING_TRANSPORTS || which == SN_SETTING_TRUSTED_FABRICS);
    if (row->form == PATH || row->form == FILE_NAME)
        return spell_path(spelling, value, number) &&
               (row->form == FILE_NAME || !*number || value.data[0] == '/');
    if (row->form == HOST_NAME)
        return spell_host(spelling, value);
    if (row->form == PORTS)
        return spell_ports(spelling, value, number);
    if (row->form == CHOICE)
        return parse_choice(row, value, number, spelling);
    if (!parse_number(row, value, number))
        return false;
    spell_number(spelling, row->form, *number);
    return true;
}

static int32_t refuse(enum sn_setting which, uint32_t origin, const char *value,
                      const char *accepts)
{
    const struct row *row = &rows[which];
    /* What is no path may be the secret that its file should hold. */
    if (row->form == FILE_NAME)
        value = "...";
    return SN_FAIL(SENNIT_ERR_BAD_SETTING, "The setting %s (%s%s) cannot be \"%s\": it accepts %s.",
                   row->name, origin == SENNIT_ORIGIN_ENVIRONMENT ? "from " : "", row->variable,
                   sn_quote(value).text, accepts);
}

/* An empty value leaves the setting as it is. */
static int32_t assign(struct sn_settings *settings, enum sn_setting which, const char *value,
                      uint32_t origin)
{
    const struct row *row = &rows[which];
    struct sn_span span = sn_parse_trim(sn_span_of(value));
    char spelling[1024];
    struct sn_text text = sn_text_on(spelling, sizeof spelling);
    if (span.size == 0)
        return SENNIT_OK;
    if (!read_value(which, span, &settings->number[which], &text))
        return refuse(which, origin, value, row->accepts);

    free(settings->text[which]);
    settings->origin[which] = origin;
    settings->text[which] = strdup(spelling);
    return settings->text[which] ? SENNIT_OK : sn_fail_memory();
}

static bool strip_prefix(struct sn_span *name)
{
    size_t length = strlen(PREFIX);
    if (name->size < length || !sn_parse_is((struct sn_span){name->data, length}, PREFIX))
        return false;
    *name = (struct sn_span){name->data + length, name->size - length};
    return true;
}

static enum sn_setting nearest(struct sn_span name)
{
    enum sn_setting best = 0;
    for (enum sn_setting which = 0; which < SN_SETTING_COUNT; which++) {
        if (sn_parse_is(name, rows[which].name))
            return which;
    }
    /* A longer name is near none, and comparing all of it would take long. */
    name.size = sn_min(name.size, 64);
    size_t least = SIZE_MAX;
    for (enum sn_setting which = 0; which < SN_SETTING_COUNT; which++) {
        size_t distance = sn_parse_distance(name, rows[which].name);
        best = distance < least ? which : best;
        least = sn_min(least, distance);
    }
    return best;
}

/* A suggestion is worth making for a few slips, or for a real name with letters left out. */
static bool is_near(struct sn_span name, const char *real)
{
    size_t length = strlen(real), distance = sn_parse_distance(name, real);
    return distance <= (length + 3) / 4 || (name.size >= 4 && distance + name.size == length);
}

static int32_t refuse_name(const char *name, const char *near)
{
    if (near)
        return SN_FAIL(SENNIT_ERR_BAD_SETTING, "There is no setting \"%s\"; the nearest is %s.",
                       sn_quote(name).text, near);
    return SN_FAIL(SENNIT_ERR_BAD_SETTING, "There is no setting \"%s\"; sennit-info lists them.",
                   sn_quote(name).text);
}

static int32_t load_given(struct sn_settings *settings, const sennit_setting *given)
{
    if (!given->name || !given->value)
        return SN_FAIL(SENNIT_ERR_INVALID, "A setting's name or value is NULL.");
    struct sn_span name = sn_parse_trim(sn_span_of(given->name));
    strip_prefix(&name);
    enum sn_setting which = nearest(name);
    if (!sn_parse_is(name, rows[which].name))
        return refuse_name(given->name, is_near(name, rows[which].name) ? rows[which].name : NULL);
    return assign(settings, which, given->value, SENNIT_ORIGIN_OPTIONS);
}

/* An unknown variable is only a warning: it may be meant for a later version. */
static int32_t load_variable(struct sn_settings *settings, const char *entry,
                             struct sn_text *warnings)
{
    const char *equals = strchr(entry, '=');
    struct sn_span name = {entry, equals ? (size_t)(equals - entry) : 0};
    if (!equals || !strip_prefix(&name))
        return SENNIT_OK;
    enum sn_setting which = nearest(name);
    if (!sn_parse_is(name, rows[which].name)) {
        sn_text_add_escaped(warnings, entry, (size_t)(equals - entry));
        if (is_near(name, rows[which].name))
            sn_text_add(warnings, " is not a setting; the nearest is %s.\n", rows[which].variable);
        else
            sn_text_add(warnings, " is not a setting; sennit-info lists them.\n");
        return SENNIT_OK;
    }
    if (settings->origin[which] == SENNIT_ORIGIN_OPTIONS)
        return SENNIT_OK;
    return assign(settings, which, equals + 1, SENNIT_ORIGIN_ENVIRONMENT);
}

int32_t sn_settings_load(struct sn_settings *settings, char *const *environment,
                         const sennit_setting *given, uint64_t count)
{
    int32_t status = SENNIT_OK;
    *settings = (struct sn_settings){0};
    struct sn_text warnings = sn_text_on(settings->warnings, sizeof settings->warnings);
    for (enum sn_setting which = 0; status >= 0 && which < SN_SETTING_COUNT; which++)
        status = assign(settings, which, rows[which].default_value, SENNIT_ORIGIN_DEFAULT);
    for (uint64_t i = 0; status >= 0 && i < count; i++)
        status = load_given(settings, &given[i]);
    for (; status >= 0 && environment && *environment; environment++)
        status = load_variable(settings, *environment, &warnings);
    return status;
}

void sn_settings_free(struct sn_settings *settings)
{
    for (enum sn_setting which = 0; which < SN_SETTING_COUNT; which++)
        free(settings->text[which]);
}

void sn_settings_describe(const struct sn_settings *settings, enum sn_setting which,
                          sennit_setting_info *info)
{
    const struct row *row = &rows[which];
    *info = (sennit_setting_info){.origin = settings->origin[which],
                                  .name = row->name,
                                  .variable = row->variable,
                                  .meaning = row->meaning,
                                  .accepts = row->accepts,
                                  .default_value = row->default_value,
                                  .value = settings->text[which]};
}

bool sn_settings_list_has(const char *list, struct sn_span item)
{
    struct sn_span rest = sn_span_of(list), entry;
    while (sn_parse_next_item(&rest, &entry)) {
        if (sn_parse_is(entry, "all") ||
            (entry.size == item.size && strncasecmp(entry.data, item.data, item.size) == 0))
            return true;
    }
    return false;
}

bool sn_settings_allow(const struct sn_settings *settings, enum sn_setting which, const char *item)
{
    return sn_settings_list_has(settings->text[which], sn_span_of(item));
}

bool sn_settings_name(const struct sn_settings *settings, enum sn_setting which, const char *item)
{
    struct sn_span rest = sn_span_of(settings->text[which]), entry;
    while (sn_parse_next_item(&rest, &entry)) {
        if (sn_parse_is(entry, item))
            return true;
    }
    return false;
}

int32_t sn_settings_refuse(const struct sn_settings *settings, enum sn_setting which,
                           const char *accepts)
{
    return refuse(which, settings->origin[which], settings->text[which], accepts);
}

int32_t sn_settings_check_list(const struct sn_settings *settings, enum sn_setting which,
                               const char *known)
{
    struct sn_span rest = sn_span_of(settings->text[which]), item;
    while (sn_parse_next_item(&rest, &item)) {
        if (sn_parse_is(item, "all") || sn_settings_list_has(known, item))
            continue;
        char accepts[256];
        struct sn_text text = sn_text_on(accepts, sizeof accepts);
        sn_text_add(&text, "all, or a list from %s", known);
        return sn_settings_refuse(settings, which, accepts);
    }
    return SENNIT_OK;
}
