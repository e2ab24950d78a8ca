#include "base/ids.h"
#include "base/multimap.h"
#include "base/timer.h"
#include "memory/blocks.h"
#include "memory/buffer.h"
#include "support.h"

enum {
    ITEMS = 500,
    STEPS = 20000
};

static void multimap_finds_the_oldest_of_each_key(void **state)
{
    static struct sn_map_node nodes[ITEMS];
    uint64_t inserted_at[ITEMS] = {0}, seed = 1;
    struct sn_multimap map;
    (void)state;
    sn_multimap_init(&map, 7);
    for (uint64_t step = 1; step < STEPS; step++) {
        uint64_t i = random_below(&seed, ITEMS), key = random_below(&seed, 60), subkey = step % 2;
        if (inserted_at[i])
            sn_multimap_remove(&map, &nodes[i]);
        else
            sn_multimap_insert(&map, &nodes[i], key, subkey);
        inserted_at[i] = inserted_at[i] ? 0 : step;

        struct sn_map_node *oldest = NULL;
        for (size_t j = 0; j < ITEMS; j++) {
            if (inserted_at[j] && nodes[j].key == key && nodes[j].subkey == subkey &&
                (!oldest || inserted_at[j] < inserted_at[oldest - nodes]))
                oldest = &nodes[j];
        }
        assert_ptr_equal(sn_multimap_find(&map, key, subkey), oldest);
    }
    sn_multimap_free(&map);
}

static uint64_t latest_expiry;

static void note_expiry(struct sn_timer *timer)
{
    assert_true(timer->deadline >= latest_expiry);
    latest_expiry = timer->deadline;
}

static void timers_expire_in_order_and_only_when_due(void **state)
{
    static struct sn_timer timers[ITEMS];
    uint64_t due[ITEMS] = {0}, seed = 2;
    struct sn_timers heap = {0};
    (void)state;
    for (uint64_t now = 1; now < STEPS; now++) {
        uint64_t i = random_below(&seed, ITEMS);
        timers[i].expire = note_expiry;
        due[i] = random_below(&seed, 4) ? now + random_below(&seed, 1000) : 0;
        sn_timers_start(&heap, &timers[i], due[i] ? due[i] : SN_NEVER);
        if (now % 16 != 0)
            continue;
        sn_timers_expire(&heap, now);
        for (size_t j = 0; j < ITEMS; j++)
            assert_int_equal(sn_timer_running(&timers[j]), due[j] > now);
    }
    assert_true(latest_expiry > 0);
}

static void an_id_finds_its_item_only_while_that_is_in_use(void **state)
{
    struct sn_ids ids;
    (void)state;
    sn_ids_init(&ids, sizeof(struct sn_id_item), 0);
    assert_null(sn_ids_find(&ids, 0));
    struct sn_id_item *item = sn_ids_take(&ids);
    uint64_t id = item->id;
    assert_ptr_equal(sn_ids_find(&ids, id), item);
    sn_ids_give_back(&ids, item);
    assert_null(sn_ids_find(&ids, id));
    assert_null(sn_ids_find(&ids, item->id));
    assert_ptr_equal(sn_ids_take(&ids), item);
    assert_null(sn_ids_find(&ids, id));
    for (int i = 0; i < ITEMS; i++) {
        item = sn_ids_take(&ids);
        assert_ptr_equal(sn_ids_find(&ids, item->id), item);
    }
    sn_ids_free(&ids);
}

static void a_scattered_buffer_is_one_run_of_bytes(void **state)
{
    char memory[16] = "...............", back[7] = "";
    const sennit_iovec vector[] = {{memory + 10, 2}, {NULL, 0}, {memory, 1}, {memory + 1, 3}};
    struct sn_buffer buffer;
    struct iovec piece;
    uint64_t size = 5;
    (void)state;
    assert_int_equal(sn_buffer_from_vector(&buffer, vector, SN_COUNT(vector)), SENNIT_OK);
    sn_buffer_write(&buffer, 3, "def", 3);
    sn_buffer_write(&buffer, 0, "abc", 3);
    assert_string_equal(memory, "cdef......ab...");
    sn_buffer_read(&buffer, 0, back, 6);
    assert_string_equal(back, "abcdef");
    assert_int_equal(sn_buffer_slice(&buffer, 1, &size, &piece, 1), 1);
    assert_int_equal(size, 1);
    sn_buffer_free(&buffer);
}

static void blocks_are_copied_exactly_at_any_alignment(void **state)
{
    enum {
        BLOCKS = 20,
        ROOM = 400
    };
    static char from[BLOCKS * ROOM], to[BLOCKS * ROOM], expected[BLOCKS * ROOM];
    struct sn_block blocks[BLOCKS];
    uint64_t seed = 8;
    (void)state;
    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < sizeof from; i++)
            from[i] = (char)random_below(&seed, 256);
        for (size_t i = 0; i < BLOCKS; i++) {
            size_t at = i * ROOM + random_below(&seed, 100);
            blocks[i] = (struct sn_block){to + at, from + random_below(&seed, 1000),
                                          1 + random_below(&seed, 300)};
            memcpy(expected + at, blocks[i].from, blocks[i].size);
        }
        sn_copy_blocks(blocks, BLOCKS, round % 2);
        assert_memory_equal(to, expected, sizeof to);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(multimap_finds_the_oldest_of_each_key),
        cmocka_unit_test(timers_expire_in_order_and_only_when_due),
        cmocka_unit_test(an_id_finds_its_item_only_while_that_is_in_use),
        cmocka_unit_test(a_scattered_buffer_is_one_run_of_bytes),
        cmocka_unit_test(blocks_are_copied_exactly_at_any_alignment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
