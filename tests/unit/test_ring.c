#include "base/fd.h"
#include "memory/segment.h"
#include "support.h"
#include "transport/ring.h"

enum {
    SMALL = 16 * SN_KIB,
    LARGE = 2 * SN_MIB
};

static struct {
    _Alignas(SN_CACHE_LINE) char memory[LARGE];
    _Atomic uint64_t consumed;
    struct sn_ring_share share;
    struct sn_ring_writer writer;
    struct sn_ring reader;
    struct sn_link link;
    uint16_t written, read;
    int32_t failure;
} rig;

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    (void)link;
    assert_int_equal(sn_header_id(header), rig.read++);
    for (uint32_t i = 0; i < sn_header_length(header); i++)
        assert_int_equal((uint8_t)bytes[i], sn_header_flags(header));
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    (void)link;
    (void)why;
    rig.failure = status;
}

static void set_up(uint64_t size, uint64_t start)
{
    static const struct sn_link_events events = {.received = received, .failed = failed};
    memset(&rig, 0, sizeof rig);
    rig.link.events = &events;
    sn_ring_open_writer(&rig.writer, rig.memory, size, start, &rig.consumed, &rig.share);
    sn_ring_open_reader(&rig.reader, rig.memory, size, start, &rig.consumed);
}

/* Every byte of the payload is the mark that a header will have one lap later. */
static bool write_frame(uint64_t length)
{
    static char payload[SN_FRAME_MOST];
    uint8_t next_mark = (uint8_t)((sn_header_mark(rig.writer.ring.mark) + 1) | 0x80);
    uint64_t header = sn_header(1, next_mark, rig.written, length);
    memset(payload, next_mark, length);
    bool done = sn_ring_write_tiny(&rig.writer, header, payload, length, 0) ||
                sn_ring_write_short(&rig.writer, header, payload, length, 0);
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
    set_up(SMALL, 0);
    for (int i = 0; i < 20000; i++) {
        bool small_lap = rig.reader.lap_start / SMALL % 3 != 0;
        assert_true(write_frame(random_below(&seed, small_lap ? 57 : SMALL / 4 + 1)));
        read_all();
    }
}

/* Marks come round again after 128 laps, and the first lap's leads are then still in the ring. */
static void a_header_that_short_laps_left_behind_never_passes_for_a_frame(void **state)
{
    (void)state;
    set_up(64 * SN_KIB, 63 * SN_KIB);
    while (rig.reader.lap_start < 128 * rig.reader.size) {
        assert_true(write_frame(8));
        read_all();
    }
    assert_int_equal(rig.writer.reach, 32 * SN_KIB);
    for (int i = 0; i < 600; i++)
        assert_true(write_frame(8));
    assert_int_equal(rig.writer.reach, 64 * SN_KIB);
    for (int i = 0; i < 2000; i++) {
        assert_true(write_frame(8));
        read_all();
    }
}

static void a_full_ring_loses_nothing_and_gets_room_again(void **state)
{
    uint64_t seed = 4;
    (void)state;
    for (uint64_t size = SMALL; size <= LARGE / 4; size *= 2) {
        uint32_t most = sn_ring_max_frame(size);
        set_up(size, size - SN_KIB);
        for (int round = 0; round < 12; round++) {
            while (write_frame(random_below(&seed, round % 2 ? most + 1 : 200))) {
            }
            assert_false(sn_ring_room_came(&rig.writer));
            read_all();
            assert_true(sn_ring_room_came(&rig.writer));
            assert_true(write_frame(most));
        }
    }
}

/* The reader stops just where it has reported, so its next frame lies at the writer's limit. */
static void lines_claimed_ahead_hold_no_unread_frame(void **state)
{
    (void)state;
    for (uint64_t start = 0; start < SN_RING_CLAIM; start += SN_CACHE_LINE) {
        set_up(SMALL, start);
        for (int round = 0; round < 20; round++) {
            while (write_frame(8)) {
            }
            while (sn_ring_read(&rig.reader, &rig.link) == SN_RING_READ) {
            }
        }
        read_all();
    }
}

static void only_a_short_run_of_tiny_frames_puts_a_reader_near_its_writer(void **state)
{
    (void)state;
    set_up(SMALL, 0);
    assert_true(sn_ring_is_near_writer(&rig.reader));
    assert_true(write_frame(1000));
    assert_false(sn_ring_is_near_writer(&rig.reader));
    read_all();
    for (int i = 0; i < 100; i++) {
        assert_true(write_frame(8));
        assert_int_equal(sn_ring_is_near_writer(&rig.reader), i < 64);
    }
}

static void write_long_frames(void)
{
    for (int i = 0; i < 2000; i++) {
        assert_true(write_frame(SN_FRAME_MOST));
        read_all();
    }
}

static void long_frames_reach_as_far_as_the_allowance_lets_them(void **state)
{
    (void)state;
    set_up(LARGE, 0);
    rig.share.extra_reach = SN_RING_ALLOWANCE;
    write_long_frames();
    assert_int_equal(rig.writer.reach, SN_RING_FREE_REACH);
    rig.share.extra_reach = 0;
    write_long_frames();
    assert_int_equal(rig.writer.reach, LARGE);
    assert_int_equal(rig.share.extra_reach, LARGE - SN_RING_FREE_REACH);
    sn_ring_close_writer(&rig.writer);
    assert_int_equal(rig.share.extra_reach, 0);
}

static void no_frame_waits_for_a_reader_that_has_read_everything(void **state)
{
    uint64_t seed = 5;
    (void)state;
    for (int run = 0; run < 200; run++) {
        set_up(LARGE, run % 2 ? LARGE - SN_KIB : 0);
        for (int i = 0; i < 6; i++) {
            assert_true(write_frame(random_below(&seed, SN_FRAME_MOST >> random_below(&seed, 6))));
            read_all();
        }
    }
}

static void trimming_at_any_moment_loses_no_frame(void **state)
{
    uint64_t seed = 6, trims = 0;
    struct sn_segment segment;
    int fd;
    (void)state;
    set_up(LARGE, 0);
    assert_int_equal(sn_segment_create(&segment, "ring", LARGE, &fd), SENNIT_OK);
    sn_ring_open_writer(&rig.writer, segment.base, LARGE, 0, &rig.consumed, &rig.share);
    sn_ring_open_reader(&rig.reader, segment.base, LARGE, 0, &rig.consumed);
    for (int i = 0; i < 20000; i++) {
        uint64_t choice = random_below(&seed, 8);
        uint64_t length = random_below(&seed, choice == 0 ? SN_FRAME_MOST : 2000);
        if (choice < 3 && !write_frame(length)) {
            read_all();
            assert_true(write_frame(length));
        } else if (choice == 3) {
            read_all();
        } else if (choice > 3 && rig.writer.grown) {
            trims += sn_ring_trim_if_quiet(&rig.writer);
        }
    }
    read_all();
    assert_in_range(trims, 100, 20000);
    sn_ring_close_writer(&rig.writer);
    assert_int_equal(rig.share.wide, 0);
    sn_segment_unmap(&segment);
    sn_fd_close(&fd);
}

static void after_a_trim_a_message_needs_nothing_of_the_reader(void **state)
{
    struct sn_segment segment;
    int fd;
    (void)state;
    for (int frames = 9; frames < 200; frames += 3) {
        set_up(LARGE, 0);
        assert_int_equal(sn_segment_create(&segment, "ring", LARGE, &fd), SENNIT_OK);
        sn_ring_open_writer(&rig.writer, segment.base, LARGE, 0, &rig.consumed, &rig.share);
        sn_ring_open_reader(&rig.reader, segment.base, LARGE, 0, &rig.consumed);
        for (int i = 0; i < frames; i++)
            assert_true(write_frame(1000));
        read_all();
        sn_ring_trim_if_quiet(&rig.writer);
        assert_true(sn_ring_trim_if_quiet(&rig.writer));
        assert_true(write_frame(32 * SN_KIB));
        read_all();
        sn_segment_unmap(&segment);
        sn_fd_close(&fd);
    }
}

static void a_frame_past_the_end_fails_the_link(void **state)
{
    (void)state;
    set_up(SMALL, 0);
    sn_store64(rig.memory, sn_header(1, 0, 0, SMALL) | rig.reader.mark);
    sn_ring_read(&rig.reader, &rig.link);
    assert_int_equal(rig.failure, SENNIT_ERR_PROTOCOL);
    assert_int_equal(rig.read, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(old_payload_never_passes_for_a_frame),
        cmocka_unit_test(a_header_that_short_laps_left_behind_never_passes_for_a_frame),
        cmocka_unit_test(a_full_ring_loses_nothing_and_gets_room_again),
        cmocka_unit_test(lines_claimed_ahead_hold_no_unread_frame),
        cmocka_unit_test(only_a_short_run_of_tiny_frames_puts_a_reader_near_its_writer),
        cmocka_unit_test(long_frames_reach_as_far_as_the_allowance_lets_them),
        cmocka_unit_test(no_frame_waits_for_a_reader_that_has_read_everything),
        cmocka_unit_test(trimming_at_any_moment_loses_no_frame),
        cmocka_unit_test(after_a_trim_a_message_needs_nothing_of_the_reader),
        cmocka_unit_test(a_frame_past_the_end_fails_the_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
