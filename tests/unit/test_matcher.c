/* The matcher against a search of everything, in order. */
#include "endpoint/matcher.h"
#include "support.h"

enum {
    ITEMS = 300,
    STEPS = 20000,
    MASKS = 24
};

/* One of two peers, in any space. */
static uint64_t random_source(uint64_t *seed)
{
    return 4 + random_below(seed, 8);
}

static struct sn_pattern random_pattern(uint64_t *seed)
{
    return (struct sn_pattern){random_below(seed, 64), 63 - random_below(seed, MASKS),
                               random_below(seed, 12)};
}

static bool matches(const struct sn_pattern *pattern, uint64_t tag, uint64_t source)
{
    return ((tag ^ pattern->tag) & pattern->mask) == 0 &&
           (pattern->source == source % 4 || pattern->source == source);
}

static void a_message_finds_the_earliest_receive(void **state)
{
    static struct sn_posted posted[ITEMS];
    static struct sn_pattern patterns[ITEMS];
    static int posted_at[ITEMS];
    struct sn_matcher matcher;
    uint64_t seed = 5;
    (void)state;
    sn_matcher_init(&matcher, seed);
    for (int step = 0; step < STEPS; step++) {
        uint64_t i = random_below(&seed, ITEMS), tag = random_below(&seed, 64),
                 source = random_source(&seed);
        if (posted[i].group) {
            sn_matcher_unpost(&matcher, &posted[i]);
        } else {
            patterns[i] = random_pattern(&seed);
            sn_matcher_post(&matcher, &posted[i], &patterns[i]);
            posted_at[i] = step;
        }
        const struct sn_posted *earliest = NULL;
        for (size_t j = 0; j < ITEMS; j++) {
            if (posted[j].group && matches(&patterns[j], tag, source) &&
                (!earliest || posted_at[j] < posted_at[earliest - posted]))
                earliest = &posted[j];
        }
        const struct sn_posted *first =
            source & SN_SPACES ? NULL : sn_matcher_find_first(&matcher, tag, source);
        assert_true(!first || first == earliest);
        assert_ptr_equal(sn_matcher_find_posted(&matcher, tag, source), earliest);
    }
    sn_matcher_free(&matcher);
}

static void a_receive_finds_the_earliest_message_even_one_put_back(void **state)
{
    static struct sn_waiting waiting[ITEMS];
    bool kept[ITEMS] = {0};
    struct sn_matcher matcher;
    uint64_t seed = 6;
    (void)state;
    sn_matcher_init(&matcher, seed);
    for (int step = 0; step < STEPS; step++) {
        uint64_t i = random_below(&seed, ITEMS);
        if (!kept[i] && (waiting[i].source == 0 || step % 2 == 0))
            sn_matcher_stamp(&matcher, &waiting[i], random_below(&seed, 64), random_source(&seed));
        (kept[i] ? sn_matcher_remove : sn_matcher_keep)(&matcher, &waiting[i]);
        kept[i] = !kept[i];

        struct sn_pattern pattern = random_pattern(&seed);
        const struct sn_waiting *earliest = NULL;
        for (size_t j = 0; j < ITEMS; j++) {
            if (kept[j] && matches(&pattern, waiting[j].tag, waiting[j].source) &&
                (!earliest || waiting[j].order < earliest->order))
                earliest = &waiting[j];
        }
        assert_ptr_equal(sn_matcher_find_waiting(&matcher, &pattern), earliest);
    }
    assert_true(matcher.index_count > 0);
    for (size_t i = 0; i < ITEMS; i++) {
        if (kept[i])
            sn_matcher_remove(&matcher, &waiting[i]);
    }
    assert_int_equal(matcher.index_count, 0);
    sn_matcher_free(&matcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_finds_the_earliest_receive),
        cmocka_unit_test(a_receive_finds_the_earliest_message_even_one_put_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
