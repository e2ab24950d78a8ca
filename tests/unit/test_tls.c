/* Two sessions with a cluster key, joined by buffers. */
#include "support.h"
#include "transport/tls/session.h"

#include <stdlib.h>

enum {
    /* A header, the true type and a tag. */
    RECORD_OVERHEAD = 5 + 1 + 16
};

static struct {
    struct sn_settings settings;
    struct sn_credentials *credentials;
    struct sn_session sides[2];
} rig;

static int shake_hands(void **state)
{
    const sennit_context_options options = {.key = "the cluster's key, of 32 bytes..",
                                            .key_size = 32};
    (void)state;
    assert_int_equal(sn_settings_load(&rig.settings, NULL, NULL, 0), SENNIT_OK);
    assert_int_equal(sn_credentials_create(&rig.settings, &options, &rig.credentials), SENNIT_OK);
    sn_sessions_prepare(rig.credentials);
    for (int side = 0; side < 2; side++)
        assert_int_equal(sn_session_init(&rig.sides[side], rig.credentials, "tcp", !side, NULL), 0);
    struct sn_run flight = {0};
    for (int turn = 0; turn < 4; turn++) {
        struct sn_run answer = {0};
        struct sn_span input = {flight.data, flight.size};
        assert_int_equal(sn_session_shake(&rig.sides[turn % 2], input, &answer), SENNIT_OK);
        sn_run_clear(&flight);
        flight = answer;
    }
    assert_true(rig.sides[0].established && rig.sides[1].established && flight.size == 0);
    return 0;
}

static int end_sessions(void **state)
{
    (void)state;
    sn_session_end(&rig.sides[0]);
    sn_session_end(&rig.sides[1]);
    sn_credentials_free(rig.credentials);
    sn_settings_free(&rig.settings);
    return 0;
}

/* Cuts a buffer into pieces of any size, some of them empty. */
static unsigned cut_up(uint64_t *seed, char *bytes, size_t size, struct iovec pieces[16])
{
    unsigned count = 0;
    for (size_t done = 0; done < size; done += pieces[count++].iov_len) {
        size_t step = random_below(seed, random_below(seed, 2) ? 20 : 3 * SN_TLS_RECORD);
        pieces[count] = (struct iovec){bytes + done, sn_min(count < 15 ? step : size, size - done)};
    }
    return count;
}

/* Has the other side open the records as they come in stretches of any size. */
static void open_all(uint64_t *seed, struct sn_session *to, const struct sn_run *records,
                     char *bytes, size_t size)
{
    size_t done = 0, opened;
    for (size_t at = 0; at < records->size;) {
        to->input =
            (struct sn_span){records->data + at, 1 + random_below(seed, records->size - at)};
        at += to->input.size;
        while (sn_session_has_more(to)) {
            struct iovec pieces[16];
            unsigned count = cut_up(seed, bytes + done, 1 + random_below(seed, size), pieces);
            assert_int_equal(sn_session_open(to, pieces, count, &opened), SENNIT_OK);
            done += opened;
            sn_session_rest(to);
        }
    }
    assert_int_equal(done, size);
}

/* Returns how many bytes that took on the wire. */
static size_t transfer(uint64_t *seed, int from, size_t skip, size_t size)
{
    char *sent = malloc(skip + size + 1), *received = malloc(2 * size);
    struct iovec pieces[16];
    struct sn_run records = {0};
    for (size_t i = 0; i <= skip + size; i++)
        sent[i] = (char)random_below(seed, 256);
    unsigned count = cut_up(seed, sent, skip + size + 1, pieces);
    assert_int_equal(sn_session_seal(&rig.sides[from], pieces, count, skip, size, &records), 0);
    open_all(seed, &rig.sides[1 - from], &records, received, size);
    assert_memory_equal(received, sent + skip, size);
    size_t wire_size = records.size;
    sn_run_clear(&records);
    free(sent);
    free(received);
    return wire_size;
}

static void pieces_share_records_and_arrive_whole(void **state)
{
    uint64_t seed = 1;
    (void)state;
    for (int round = 0; round < 300; round++) {
        size_t size = 1 + random_below(&seed, round % 3 ? 100 : 5 * SN_TLS_RECORD);
        size_t records = (size + SN_TLS_RECORD - 1) / SN_TLS_RECORD;
        assert_int_equal(transfer(&seed, round % 2, random_below(&seed, 100), size),
                         size + records * RECORD_OVERHEAD);
    }
}

static void a_key_is_renewed_before_it_wears_out(void **state)
{
    enum {
        KEY_UPDATE = 5 + RECORD_OVERHEAD
    };
    uint64_t seed = 2;
    (void)state;
    for (int round = 0; round < 40; round++) {
        int from = (int)random_below(&seed, 2);
        rig.sides[from].records_under_key = SN_TLS_RECORDS_PER_KEY - 2;
        assert_int_equal(transfer(&seed, from, 0, 8), 8 + RECORD_OVERHEAD);
        assert_int_equal(transfer(&seed, from, 0, 3 * SN_TLS_RECORD),
                         3 * (SN_TLS_RECORD + RECORD_OVERHEAD) + KEY_UPDATE);
        assert_int_equal(rig.sides[from].records_under_key, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_share_records_and_arrive_whole),
        cmocka_unit_test(a_key_is_renewed_before_it_wears_out),
    };
    return cmocka_run_group_tests(tests, shake_hands, end_sessions);
}
