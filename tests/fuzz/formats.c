/*
 * The parsers that touch no socket: addresses and their routes, keys, handshake frames and
 * settings. The first byte chooses one. What is accepted must survive being written and read again.
 */
#include "base/error.h"
#include "connect/connect.h"
#include "fuzz.h"
#include "memory/packed_key.h"
#include "protocol/handshake.h"
#include "transport/registry.h"

/* The fuzzer could not guess a checksum, so the linker makes every one 0. */
uint16_t __wrap_sn_crc16(const void *bytes, size_t size);
uint64_t __wrap_sn_keyed_hash(const void *key, size_t key_size, const void *bytes, size_t size);

uint16_t __wrap_sn_crc16(const void *bytes, size_t size)
{
    (void)bytes, (void)size;
    return 0;
}

uint64_t __wrap_sn_keyed_hash(const void *key, size_t key_size, const void *bytes, size_t size)
{
    (void)key, (void)key_size, (void)bytes, (void)size;
    return 0;
}

static void expect_plain_text(const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at; at++)
        HOLDS(*at >= ' ' && *at != 0x7f);
}

static bool accepted(int32_t status)
{
    if (status < 0) {
        HOLDS(sn_status_name(status) && sn_cause()[0]);
        expect_plain_text(sn_cause());
    }
    return status >= 0;
}

static void describe_route(const struct sn_route *route)
{
    const struct sn_transport *transports[SN_TRANSPORT_COUNT];
    char description[128];
    struct sn_text text = sn_text_on(description, sizeof description);
    sn_transports_rank(transports);
    for (size_t i = 0; i < SN_TRANSPORT_COUNT; i++) {
        if (transports[i]->wire_id == route->wire_id && transports[i]->describe_route)
            transports[i]->describe_route(route, &text);
    }
    expect_plain_text(description);
}

static void parse_address(const uint8_t *bytes, size_t size)
{
    struct sn_address address, again;
    uint8_t blob[SN_ADDRESS_MOST];
    if (!accepted(sn_address_parse(&address, bytes, (uint32_t)size)))
        return;
    for (uint32_t i = 0; i < address.routes.count; i++)
        describe_route(&address.routes.at[i]);
    for (enum sennit_address_form form = 0; form <= SENNIT_ADDRESS_COMPACT; form++) {
        HOLDS(sn_address_parse(&again, blob, sn_address_pack(&address, form, blob)) == SENNIT_OK);
        HOLDS(again.identity == address.identity);
        HOLDS(memcmp(again.secret, address.secret, SN_SECRET_SIZE) == 0);
        HOLDS(form == SENNIT_ADDRESS_COMPACT || (again.routes.count == address.routes.count &&
                                                 strcmp(again.name, address.name) == 0));
    }
}

static void parse_key(const uint8_t *bytes, size_t size)
{
    struct sn_packed_key key;
    if (accepted(sn_key_parse(&key, bytes, (uint32_t)size)))
        HOLDS(key.length <= INT64_MAX);
}

static void parse_handshake(const uint8_t *bytes, size_t size)
{
    struct sn_handshake frame;
    if (size < 2)
        return;
    uint64_t header = sn_header(bytes[0], 0, bytes[1], size - 2);
    if (!accepted(sn_handshake_parse(&frame, header, (const char *)bytes + 2)))
        return;
    expect_plain_text(frame.name);
    expect_plain_text(frame.notes);
    HOLDS(frame.head.data_size <= sizeof frame.data);
}

/* A value's regular spelling is text; and that of a number is accepted, and means the same. */
static void check_spelling(const struct sn_settings *settings, enum sn_setting which)
{
    struct sn_settings again;
    sennit_setting_info info;
    sn_settings_describe(settings, which, &info);
    expect_plain_text(info.value);
    if (settings->number[which] == 0)
        return;
    HOLDS(sn_settings_load(&again, NULL, &(sennit_setting){info.name, info.value}, 1) == SENNIT_OK);
    HOLDS(again.number[which] == settings->number[which]);
    sn_settings_free(&again);
}

static void load_settings(char *const *environment, const sennit_setting *given, uint64_t count)
{
    struct sn_settings settings;
    if (accepted(sn_settings_load(&settings, environment, given, count))) {
        accepted(sn_settings_check_list(&settings, SN_SETTING_TRANSPORTS, "self, shm, tcp"));
        for (enum sn_setting which = 0; which < SN_SETTING_COUNT; which++) {
            if (settings.origin[which] != SENNIT_ORIGIN_DEFAULT)
                check_spelling(&settings, which);
        }
    }
    sn_settings_free(&settings);
}

/* As a variable, as the name of a setting, or as the value of the one that the first byte picks. */
static void parse_setting(const uint8_t *bytes, size_t size)
{
    static const struct sn_settings unset;
    sennit_setting_info info;
    if (size == 0)
        return;
    char *text = strndup((const char *)bytes + 1, size - 1);
    sn_settings_describe(&unset, bytes[0] % SN_SETTING_COUNT, &info);
    if (bytes[0] == UINT8_MAX)
        load_settings((char *[]){text, NULL}, NULL, 0);
    else
        load_settings(NULL, &(sennit_setting){bytes[0] == UINT8_MAX - 1 ? text : info.name, text},
                      1);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static void (*const parsers[])(const uint8_t *, size_t) = {parse_address, parse_key,
                                                               parse_handshake, parse_setting};
    if (size > 0)
        parsers[bytes[0] % LENGTH(parsers)](bytes + 1, size - 1);
    return 0;
}
