#include "base/parse.h"
#include "base/secret.h"
#include "base/text.h"
#include "support.h"

static void escapes_all_but_printable_utf8(void **state)
{
    static const char *const cases[][2] = {
        {"plain \xc3\xa9", "plain \xc3\xa9"}, {"a\nb\x1b[2J", "a\\x0ab\\x1b[2J"},
        {"\xc0\xaf", "\\xc0\\xaf"},           {"\xe0\x80\xaf", "\\xe0\\x80\\xaf"},
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},  {"\xc2\x9b", "\\xc2\\x9b"},
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},  {"cut \xe2\x82", "cut \\xe2\\x82"},
    };
    (void)state;
    for (size_t i = 0; i < SN_COUNT(cases); i++)
        assert_string_equal(sn_quote(cases[i][0]).text, cases[i][1]);
}

static void a_cut_leaves_no_half_character(void **state)
{
    char buffer[5];
    struct sn_text text = sn_text_on(buffer, sizeof buffer);
    (void)state;
    sn_text_add(&text, "ab\xe2\x82\xac");
    sn_text_add(&text, "c");
    assert_string_equal(buffer, "ab");
    assert_int_equal(text.length, 6);
}

struct reading {
    const char *text;
    uint64_t value;
};

static void reads_sizes(void **state)
{
    static const struct reading good[] = {{"0", 0},
                                          {"4096", 4096},
                                          {"64k", 65536},
                                          {" '64 KiB'\r", 65536},
                                          {"1.5MB", 3 << 19},
                                          {"0x1000", 0x1000},
                                          {"1_000", 1000},
                                          {".5k", 512},
                                          {"\xef\xbb\xbf"
                                           "2g",
                                           1U << 31}};
    static const char *const bad[] = {
        "", "k", "-1", "65.536", "1,000", "1 kk", "1e3", "9999999t", "99999999999999999999"};
    uint64_t value;
    (void)state;
    for (size_t i = 0; i < SN_COUNT(good); i++) {
        assert_true(sn_parse_size(sn_span_of(good[i].text), &value));
        assert_int_equal(value, good[i].value);
    }
    for (size_t i = 0; i < SN_COUNT(bad); i++)
        assert_false(sn_parse_size(sn_span_of(bad[i]), &value));
}

static void reads_times_only_with_a_unit(void **state)
{
    static const struct reading good[] = {{"0", 0},
                                          {"1.5s", 1500000000},
                                          {"250 MS", 250000000},
                                          {"30\xc2\xb5s", 30000},
                                          {"2min", 120000000000}};
    uint64_t value;
    (void)state;
    for (size_t i = 0; i < SN_COUNT(good); i++) {
        assert_true(sn_parse_duration(sn_span_of(good[i].text), &value));
        assert_int_equal(value, good[i].value);
    }
    assert_false(sn_parse_duration(sn_span_of("5"), &value));
    assert_false(sn_parse_duration(sn_span_of("5 KiB"), &value));
}

static void counts_edits(void **state)
{
    (void)state;
    assert_int_equal(sn_parse_distance(sn_span_of("LOG-LEVEL"), "log_level"), 0);
    assert_int_equal(sn_parse_distance(sn_span_of("kitten"), "sitting"), 3);
    assert_int_equal(sn_parse_distance(sn_span_of(""), "abc"), 3);
}

/* The worked example in the appendix of the SipHash paper. */
static void keyed_hash_is_siphash(void **state)
{
    uint8_t bytes[16];
    (void)state;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)i;
    assert_int_equal(sn_keyed_hash(bytes, 16, bytes, 15), 0xa129ca6149be45e5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_all_but_printable_utf8),
        cmocka_unit_test(a_cut_leaves_no_half_character),
        cmocka_unit_test(reads_sizes),
        cmocka_unit_test(reads_times_only_with_a_unit),
        cmocka_unit_test(counts_edits),
        cmocka_unit_test(keyed_hash_is_siphash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
