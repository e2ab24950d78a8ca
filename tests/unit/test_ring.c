#include "support.h"
#include "transport/ring.h"

enum {
    SIZE = 16 * SN_KIB,
    MOST = SIZE / 4
};

static struct {
    _Alignas(SN_CACHE_LINE) char memory[SIZE];
    _Atomic uint64_t consumed;
    struct sn_ring writer, reader;
    struct sn_link link;
    uint16_t written, read;
    int32_t failure;
} rig;

static void received(struct sn_link *link, uint64_t lead, const char *bytes)
{
    (void)link;
    assert_int_equal(sn_lead_id(lead), rig.read++);
    for (uint32_t i = 0; i < sn_lead_length(lead); i++)
        assert_int_equal((uint8_t)bytes[i], sn_lead_flags(lead));
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    (void)link;
    (void)why;
    rig.failure = status;
}

static int set_up(void **state)
{
    static const struct sn_link_events events = {.received = received, .failed = failed};
    (void)state;
    memset(&rig, 0, sizeof rig);
    rig.link.events = &events;
    sn_ring_init(&rig.writer, rig.memory, SIZE, 0, &rig.consumed);
    sn_ring_init(&rig.reader, rig.memory, SIZE, 0, &rig.consumed);
    return 0;
}

/* Every byte of the payload is the mark that a lead will have one lap later. */
static bool write_frame(uint64_t length)
{
    char payload[MOST];
    uint8_t next_mark = sn_ring_mark(&rig.writer, rig.writer.position + SIZE);
    struct iovec piece = {memset(payload, next_mark, length), length};
    bool done = sn_ring_write(&rig.writer, sn_lead(1, next_mark, rig.written, length), &piece, 1);
    rig.written += done;
    return done;
}

static void read_all(void)
{
    while (sn_ring_read(&rig.reader, &rig.link) != SN_RING_EMPTY) {
    }
    assert_int_equal(rig.read, rig.written);
    assert_int_equal(rig.failure, SENNIT_OK);
}

static void old_payload_never_passes_for_a_frame(void **state)
{
    uint64_t seed = 3;
    (void)state;
    for (int i = 0; i < 20000; i++) {
        bool small_lap = rig.writer.position / SIZE % 3 != 0;
        assert_true(write_frame(random_below(&seed, small_lap ? 57 : MOST + 1)));
        read_all();
    }
}

static void a_full_ring_loses_nothing_and_gets_room_again(void **state)
{
    uint64_t seed = 4;
    (void)state;
    for (int round = 0; round < 500; round++) {
        while (write_frame(random_below(&seed, round % 2 ? 200 : MOST + 1))) {
        }
        assert_false(sn_ring_room_came(&rig.writer));
        read_all();
        assert_true(sn_ring_room_came(&rig.writer));
        assert_true(write_frame(MOST));
    }
}

static void a_frame_past_the_end_fails_the_link(void **state)
{
    (void)state;
    sn_store64(rig.memory, sn_lead_marked(sn_lead(1, 0, 0, SIZE), sn_ring_mark(&rig.reader, 0)));
    sn_ring_read(&rig.reader, &rig.link);
    assert_int_equal(rig.failure, SENNIT_ERR_PROTOCOL);
    assert_int_equal(rig.read, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(old_payload_never_passes_for_a_frame, set_up),
        cmocka_unit_test_setup(a_full_ring_loses_nothing_and_gets_room_again, set_up),
        cmocka_unit_test_setup(a_frame_past_the_end_fails_the_link, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
