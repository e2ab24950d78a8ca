/* Addresses and keys, which come from users and peers. */
#include "base/secret.h"
#include "connect/connect.h"
#include "memory/packed_key.h"
#include "support.h"

static struct sn_address sample_address(void)
{
    struct sn_address address = {
        .identity = 0x1122334455667788, .secret = "twelve bytes", .name = "name"};
    sn_routes_add(&address.routes, 2, NULL, 0);
    for (int i = 0; i < 3; i++)
        sn_routes_add(&address.routes, 3, "eighteen bytes long", 18);
    return address;
}

static void a_full_address_keeps_everything(void **state)
{
    struct sn_address address = sample_address(), parsed;
    uint8_t blob[SN_ADDRESS_MOST];
    (void)state;
    uint32_t length = sn_address_pack(&address, SENNIT_ADDRESS_FULL, blob);
    assert_int_equal(sn_address_parse(&parsed, blob, length), SENNIT_OK);
    assert_int_equal(parsed.identity, address.identity);
    assert_memory_equal(parsed.secret, address.secret, SN_SECRET_SIZE);
    assert_string_equal(parsed.name, "name");
    assert_memory_equal(&parsed.routes, &address.routes, sizeof address.routes);
}

static void a_compact_address_keeps_the_routes_that_fit(void **state)
{
    struct sn_address address = sample_address(), parsed;
    uint8_t blob[SN_ADDRESS_MOST];
    (void)state;
    assert_int_equal(sn_address_pack(&address, SENNIT_ADDRESS_COMPACT, blob), 64);
    assert_int_equal(sn_address_parse(&parsed, blob, 64), SENNIT_OK);
    assert_int_equal(parsed.routes.count, 2);
}

static void a_compact_address_has_a_route_of_each_transport_before_a_second(void **state)
{
    struct sn_address address = {0}, parsed;
    uint8_t blob[SN_ADDRESS_MOST];
    (void)state;
    for (int i = 0; i < 4; i++)
        sn_routes_add(&address.routes, i < 3 ? 3 : 4, "eighteen bytes long", 18);
    sn_address_pack(&address, SENNIT_ADDRESS_COMPACT, blob);
    assert_int_equal(sn_address_parse(&parsed, blob, 64), SENNIT_OK);
    assert_int_equal(parsed.routes.count, 2);
    assert_int_equal(parsed.routes.at[1].wire_id, 4);
}

static void an_address_of_any_other_length_is_refused(void **state)
{
    struct sn_address address = sample_address(), parsed;
    uint8_t blob[SN_ADDRESS_MOST];
    (void)state;
    for (enum sennit_address_form form = 0; form <= SENNIT_ADDRESS_COMPACT; form++) {
        uint32_t length = sn_address_pack(&address, form, blob);
        for (uint32_t wrong = 0; wrong < length + 8; wrong++)
            assert_int_equal(sn_address_parse(&parsed, blob, wrong),
                             wrong == length ? SENNIT_OK : SENNIT_ERR_BAD_ADDRESS);
    }
}

static void unknown_records_take_no_place_from_routes(void **state)
{
    enum {
        RECORDS_AT = 22,
        UNKNOWN = 2 * SN_ROUTES_MOST
    };
    struct sn_address address = sample_address(), parsed;
    uint8_t blob[SN_ADDRESS_MOST];
    (void)state;
    uint32_t covered = sn_address_pack(&address, SENNIT_ADDRESS_FULL, blob) - sizeof(uint16_t);
    memmove(blob + RECORDS_AT + (size_t)3 * UNKNOWN, blob + RECORDS_AT, covered - RECORDS_AT);
    for (size_t i = 0; i < UNKNOWN; i++, covered += 3)
        memcpy(blob + RECORDS_AT + 3 * i, (uint8_t[]){(uint8_t)(100 + i), 1, 0}, 3);
    uint16_t crc = sn_crc16(blob, covered);
    memcpy(blob + covered, &crc, sizeof crc);
    assert_int_equal(sn_address_parse(&parsed, blob, covered + sizeof crc), SENNIT_OK);
    assert_memory_equal(&parsed.routes, &address.routes, sizeof address.routes);
}

static void a_longer_key_is_checked_whole_and_its_end_is_skipped(void **state)
{
    const struct sn_region region = {.length = 100, .fd = -1, .beacon.secrets = {1, 2, 3}};
    struct {
        struct sn_packed_key key;
        uint8_t later[SN_KEY_MOST];
    } blob = {sn_key_pack(&region, SENNIT_RIGHT_WRITE), "of a later version"};
    struct sn_packed_key parsed;
    (void)state;
    for (uint32_t length = sizeof blob.key + 1; length <= SN_KEY_MOST + 1; length++) {
        blob.key.checksum = 0;
        blob.key.checksum = (uint32_t)sn_keyed_hash(NULL, 0, &blob, length);
        assert_int_equal(sn_key_parse(&parsed, &blob, length),
                         length <= SN_KEY_MOST ? SENNIT_OK : SENNIT_ERR_BAD_KEY);
        assert_int_equal(parsed.ticket.secret, 2);
        ((uint8_t *)&blob)[length - 1] ^= 1;
        assert_int_equal(sn_key_parse(&parsed, &blob, length), SENNIT_ERR_BAD_KEY);
    }
}

static void a_key_with_any_bit_changed_is_refused(void **state)
{
    const struct sn_region region = {.length = 100, .fd = -1, .beacon.secrets = {1, 2, 3}};
    struct sn_packed_key key = sn_key_pack(&region, SENNIT_RIGHT_READ), parsed;
    (void)state;
    assert_int_equal(sn_key_parse(&parsed, &key, sn_key_size(&key)), SENNIT_OK);
    sn_key_add_rkey(&key, 5);
    assert_int_equal(sn_key_parse(&parsed, &key, sn_key_size(&key)), SENNIT_OK);
    sn_key_add_beacon(&key, 4096);
    assert_int_equal(sn_key_parse(&parsed, &key, sn_key_size(&key)), SENNIT_OK);
    sn_key_add_atomic_rkey(&key, 6);
    assert_int_equal(sn_key_parse(&parsed, &key, sizeof key), SENNIT_OK);
    assert_int_equal(parsed.ticket.secret, 1);
    for (size_t bit = 0; bit < 8 * sizeof key; bit++) {
        struct sn_packed_key damaged = key;
        ((uint8_t *)&damaged)[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(sn_key_parse(&parsed, &damaged, sizeof key), SENNIT_ERR_BAD_KEY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_address_keeps_everything),
        cmocka_unit_test(a_compact_address_keeps_the_routes_that_fit),
        cmocka_unit_test(a_compact_address_has_a_route_of_each_transport_before_a_second),
        cmocka_unit_test(an_address_of_any_other_length_is_refused),
        cmocka_unit_test(unknown_records_take_no_place_from_routes),
        cmocka_unit_test(a_longer_key_is_checked_whole_and_its_end_is_skipped),
        cmocka_unit_test(a_key_with_any_bit_changed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
