/* Completion queues and counters, as they are read. */
#include "support.h"

/* Reads two receives in one call, and checks that each has the format's fields and no more. */
static void check_format(struct side *side, size_t entry_size)
{
    uint64_t out[2 * 6 + 1];
    char buffers[2][8];
    memset(out, 0xee, sizeof out);
    for (int i = 0; i < 2; i++) {
        OK(fi_trecv(side->ep, buffers[i], 8, NULL, FI_ADDR_UNSPEC, 5, 0, buffers[i]));
        INSIST(fi_tinjectdata(side->ep, "abc", 3, 40 + i, side->peer, 5));
    }
    OK(fi_cntr_wait(side->receives, 2, PATIENCE_MS));
    assert_int_equal(fi_cq_read(side->rx, out, 2), 2);
    for (int i = 0; i < 2; i++) {
        const struct fi_cq_tagged_entry whole = {
            buffers[i], FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, buffers[i], 40 + i, 5};
        assert_memory_equal((char *)out + i * entry_size, &whole, entry_size);
    }
    assert_int_equal(out[2 * entry_size / 8], UINT64_C(0xeeeeeeeeeeeeeeee));
}

static void the_context_format(struct side *side)
{
    check_format(side, sizeof(struct fi_cq_entry));
}

static void the_message_format(struct side *side)
{
    check_format(side, sizeof(struct fi_cq_msg_entry));
}

static void the_data_format(struct side *side)
{
    check_format(side, sizeof(struct fi_cq_data_entry));
}

static void the_tagged_format(struct side *side)
{
    check_format(side, sizeof(struct fi_cq_tagged_entry));
}

static void receive_into_one_byte(struct side *side, const char *text, char *byte)
{
    OK(receive_with(side, 0, 0, byte, 1, byte));
    INSIST(fi_tinject(side->ep, text, strlen(text), side->peer, 0));
}

static void a_failure_keeps_its_place_among_successes(struct side *side)
{
    const char *texts[] = {"a", "b", "too long", "d"};
    struct fi_cq_tagged_entry entries[4];
    struct failure failure = {0};
    char bytes[4];
    for (int i = 0; i < 4; i++)
        receive_into_one_byte(side, texts[i], &bytes[i]);
    while (fi_cntr_read(side->receives) < 3)
        relax();
    assert_int_equal(fi_cq_readerr(side->rx, &failure.entry, 0), -FI_EAGAIN);
    assert_int_equal(fi_cq_read(side->rx, NULL, 0), 0);
    assert_int_equal(fi_cq_read(side->rx, entries, 1), 1);
    assert_int_equal(fi_cq_read(side->rx, entries, 4), 1);
    assert_ptr_equal(entries[0].op_context, &bytes[1]);
    assert_int_equal(fi_cq_read(side->rx, entries, 4), -FI_EAVAIL);
    assert_int_equal(fi_cq_read(side->rx, NULL, 0), -FI_EAVAIL);
    expect_failure(side->rx, &bytes[2], FI_ETRUNC);
    expect(side->rx, &bytes[3], FI_RECV | FI_TAGGED);
    assert_int_equal(fi_cq_read(side->rx, entries, 4), -FI_EAGAIN);
}

static void a_failure_comes_with_a_sentence(struct side *side)
{
    char byte, small[10], text[200];
    receive_into_one_byte(side, "four", &byte);
    struct fi_cq_err_entry entry = expect_failure(side->rx, &byte, FI_ETRUNC);
    assert_non_null(strstr(
        fi_cq_strerror(side->rx, entry.prov_errno, entry.err_data, text, sizeof text), "4 bytes"));
    assert_string_equal(fi_cq_strerror(side->rx, entry.prov_errno, NULL, NULL, 0),
                        fi_strerror(FI_ETRUNC));

    struct failure failure = {{.err_data = small, .err_data_size = sizeof small}, .source = 999};
    receive_into_one_byte(side, "four", &byte);
    assert_int_equal(fi_cq_sread(side->rx, text, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
    assert_int_equal(fi_cq_readerr(side->rx, &failure.entry, 0), 1);
    assert_string_equal(small, "A message");
    assert_int_equal(failure.entry.err_data_size, sizeof small);
    assert_int_equal(failure.source, fi_version() >= FI_VERSION(1, 20) ? side->peer : 999);
}

static void a_busy_endpoint_hides_no_other_on_the_same_queue(struct side *side)
{
    struct fid_ep *endpoints[] = {side->ep, open_endpoint(side, 0)};
    struct fi_cq_tagged_entry one, two;
    OK(fi_enable(endpoints[1]));
    for (int i = 0; i < 20; i++) {
        struct side each = {.ep = endpoints[i % 2]};
        INSIST(fi_tinject(each.ep, "", 0, insert_address(side, each.ep), 0));
        OK(receive_with(&each, 0, 0, NULL, 0, each.ep));
    }
    expect_nothing(side->tx);
    assert_int_equal(fi_cq_read(side->rx, &one, 1), 1);
    assert_int_equal(fi_cq_read(side->rx, &two, 1), 1);
    assert_ptr_not_equal(one.op_context, two.op_context);
    OK(receive_with(side, 0, 9, NULL, 0, side));
    OK(fi_cancel(&side->ep->fid, side));
    struct side busy = {.ep = endpoints[1], .peer = insert_address(side, endpoints[1])};
    for (int reads = 0; fi_cq_read(side->rx, (struct fi_cq_tagged_entry[4]){0}, 4) > 0; reads++) {
        assert_true(reads < 50);
        INSIST(fi_tinject(busy.ep, "", 0, busy.peer, 0));
        OK(receive_with(&busy, 0, 0, NULL, 0, NULL));
    }
    expect_failure(side->rx, side, FI_ECANCELED);
    OK(fi_close(&endpoints[1]->fid));
}

static void counters_count_each_kind_of_end(struct side *side)
{
    char bytes[3];
    if (side->second) {
        for (int i = 0; i < 3; i++)
            OK(receive_with(side, 0, 0, &bytes[i], 1, NULL));
        OK(fi_cntr_wait(side->receives, 2, PATIENCE_MS));
        assert_int_equal(fi_cntr_wait(side->receives, 3, PATIENCE_MS), -FI_EAVAIL);
        assert_int_equal(fi_cntr_wait(side->receives, 3, 2), -FI_ETIMEDOUT);
        expect_failure(side->rx, NULL, FI_ETRUNC);
    } else {
        INSIST(fi_tinject(side->ep, "a", 1, side->peer, 0));
        OK(send_with(side, 0, 0, "b", 1, NULL));
        OK(send_with(side, FI_COMPLETION, 0, "cc", 2, NULL));
        OK(fi_cntr_wait(side->sends, 3, PATIENCE_MS));
    }
    assert_int_equal(fi_cntr_read(side->sends), side->second ? 0 : 3);
    assert_int_equal(fi_cntr_read(side->receives), side->second ? 2 : 0);
    assert_int_equal(fi_cntr_readerr(side->receives), side->second ? 1 : 0);
    assert_int_equal(fi_cntr_readerr(side->sends) + fi_cntr_read(side->writes), 0);
}

static void a_counter_is_added_to_and_set(struct side *side)
{
    struct fid_cntr *counter = side->sends;
    INSIST(fi_inject(side->ep, "", 0, side->peer));
    OK(fi_cntr_add(counter, 10));
    OK(fi_cntr_adderr(counter, 3));
    assert_int_equal(fi_cntr_read(counter), 11);
    assert_int_equal(fi_cntr_wait(counter, 12, 0), -FI_ETIMEDOUT);
    assert_int_equal(fi_cntr_readerr(counter), 3);
    OK(fi_cntr_set(counter, 0));
    OK(fi_cntr_seterr(counter, 1));
    INSIST(fi_inject(side->ep, "", 0, side->peer));
    OK(fi_cntr_wait(counter, 1, 0));
    assert_int_equal(fi_cntr_read(counter), 1);
    assert_int_equal(fi_cntr_readerr(counter), 1);
}

static void a_counter_sums_its_endpoints_and_outlives_them(struct side *side)
{
    struct fid_ep *other = open_endpoint(side, 0);
    OK(fi_ep_bind(other, &side->sends->fid, FI_SEND | FI_RECV));
    OK(fi_enable(other));
    OK(fi_recv(other, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_send(side->ep, "", 0, NULL, insert_address(side, other), NULL));
    OK(fi_send(other, "", 0, NULL, side->peer, NULL));
    OK(fi_cntr_wait(side->sends, 3, PATIENCE_MS));
    OK(fi_close(&other->fid));
    assert_int_equal(fi_cntr_read(side->sends), 3);
}

static void a_queue_with_no_wait_object_is_only_read(struct side *side)
{
    struct fid_cq *cq = open_cq(side, FI_CQ_FORMAT_UNSPEC, FI_WAIT_NONE);
    struct fi_cq_entry entry;
    int fd;
    assert_int_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
    assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, 0), -FI_ENOSYS);
    assert_int_equal(fi_cq_signal(cq), -FI_ENOSYS);
    assert_int_equal(fi_control(&cq->fid, FI_GETWAIT, &fd), -FI_ENODATA);
    assert_int_equal(fi_trywait(side->fabric, &(struct fid *){&cq->fid}, 1), -FI_EINVAL);
    OK(fi_close(&cq->fid));
}

/* The one read that is answered without a look must not hide what the program itself has done. */
static void a_read_finds_what_was_posted_since_the_last(struct side *side)
{
    struct fi_cq_tagged_entry entries[2];
    OK(send_with(side, FI_DELIVERY_COMPLETE, 1, "", 0, NULL));
    expect(side->tx, NULL, FI_SEND | FI_TAGGED);
    for (int i = 0; i < 3; i++) {
        OK(send_with(side, 0, 1, "", 0, NULL));
        assert_int_equal(fi_cq_read(side->tx, entries, COUNT(entries)), 1);
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        LONE(a_read_finds_what_was_posted_since_the_last),
        LONE(the_context_format, .format = FI_CQ_FORMAT_CONTEXT, .counters = true),
        LONE(the_message_format, .format = FI_CQ_FORMAT_MSG, .counters = true),
        LONE(the_data_format, .format = FI_CQ_FORMAT_DATA, .counters = true),
        LONE(the_tagged_format, .format = FI_CQ_FORMAT_TAGGED, .counters = true),
        LONE(a_failure_keeps_its_place_among_successes, .counters = true),
        LONE(a_failure_comes_with_a_sentence),
        LONE(a_busy_endpoint_hides_no_other_on_the_same_queue),
        PAIR(counters_count_each_kind_of_end, .bind_flags = FI_SELECTIVE_COMPLETION,
             .counters = true),
        LONE(a_counter_is_added_to_and_set, .counters = true),
        LONE(a_counter_sums_its_endpoints_and_outlives_them, .counters = true),
        LONE(a_queue_with_no_wait_object_is_only_read),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
