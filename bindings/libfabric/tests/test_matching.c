/* Which receive takes which message: masks, sources, peeks, claims and cancels. */
#include "support.h"

static const uint64_t RECEIVED = FI_RECV | FI_TAGGED, SENT = FI_SEND | FI_TAGGED;

/* Returns once the message, and so every earlier one, is at the receiver. */
static void deliver(const struct side *side, struct fid_ep *from, fi_addr_t to, uint64_t tag)
{
    struct side sender = {.ep = from, .peer = to};
    OK(send_with(&sender, FI_DELIVERY_COMPLETE, tag, "", 0, NULL));
    expect(side->tx, NULL, SENT);
}

static uint64_t take(const struct side *side, fi_addr_t from, uint64_t tag, uint64_t ignore,
                     fi_addr_t source)
{
    OK(fi_trecv(side->ep, NULL, 0, NULL, from, tag, ignore, NULL));
    return expect_from(side->rx, NULL, RECEIVED, source).tag;
}

static void a_receive_takes_the_earliest_message_that_fits_its_mask(struct side *side)
{
    const uint64_t top = UINT64_C(1) << 63, tags[] = {0x11, top | 0x21, 0x21, 0x22};
    for (size_t i = 0; i < COUNT(tags) && !side->second; i++)
        deliver(side, side->ep, side->peer, tags[i]);
    meet(side);
    if (side->second) {
        assert_int_equal(take(side, FI_ADDR_UNSPEC, 0x2f, 0x0f, side->peer), 0x21);
        assert_int_equal(take(side, FI_ADDR_UNSPEC, 0x21, top, side->peer), top | 0x21);
        assert_int_equal(take(side, FI_ADDR_UNSPEC, 0x22, 0, side->peer), 0x22);
        assert_int_equal(take(side, FI_ADDR_UNSPEC, 0, UINT64_MAX, side->peer), 0x11);
    }
}

static struct fid_ep *another_endpoint(const struct side *side)
{
    struct fid_ep *ep = open_endpoint(side, 0);
    OK(fi_enable(ep));
    return ep;
}

static void a_directed_receive_takes_only_from_its_source(struct side *side)
{
    struct fid_ep *one = another_endpoint(side), *two = another_endpoint(side);
    fi_addr_t first = insert_address(side, one), second = insert_address(side, two);
    OK(fi_recv(side->ep, NULL, 0, NULL, second, &second));
    OK(fi_send(one, "", 0, NULL, side->peer, NULL));
    expect(side->tx, NULL, FI_SEND | FI_MSG);
    deliver(side, one, side->peer, 1);
    deliver(side, two, side->peer, 2);
    expect_nothing(side->rx);
    assert_int_equal(take(side, second, 0, UINT64_MAX, second), 2);
    assert_int_equal(take(side, first, 0, UINT64_MAX, first), 1);
    INSIST(fi_inject(two, "", 0, side->peer));
    expect_from(side->rx, &second, FI_RECV | FI_MSG, second);
    OK(fi_close(&one->fid));
    OK(fi_close(&two->fid));
}

static void without_that_capability_a_receives_source_is_ignored(struct side *side)
{
    deliver(side, side->ep, side->peer, 1);
    assert_int_equal(take(side, 12345, 1, 0, side->peer), 1);
}

static void a_source_is_reported_while_it_is_in_the_address_vector(struct side *side)
{
    struct fid_ep *stranger = another_endpoint(side);
    for (uint64_t tag = 0; tag < 4; tag++)
        deliver(side, stranger, side->peer, tag);
    take(side, FI_ADDR_UNSPEC, 0, 0, FI_ADDR_NOTAVAIL);
    fi_addr_t index = insert_address(side, stranger);
    take(side, FI_ADDR_UNSPEC, 1, 0, index);
    OK(fi_av_remove(side->av, &index, 1, 0));
    assert_int_equal(insert_address(side, side->ep), index);
    take(side, FI_ADDR_UNSPEC, 2, 0, FI_ADDR_NOTAVAIL);
    index = insert_address(side, stranger);
    /* It must still be found after the vector has grown. */
    for (int i = 0; i < 40; i++)
        insert_address(side, side->ep);
    take(side, FI_ADDR_UNSPEC, 3, 0, index);
    OK(fi_close(&stranger->fid));
}

static void an_entry_behind_a_failure_is_not_put_down_to_a_later_address(struct side *side)
{
    struct fid_ep *sender = another_endpoint(side);
    fi_addr_t index = insert_address(side, sender);
    struct fi_cq_tagged_entry entries[2];
    deliver(side, sender, side->peer, 1);
    OK(receive_with(side, FI_PEEK, 2, NULL, 0, NULL));
    OK(fi_trecv(side->ep, NULL, 0, NULL, index, 1, 0, NULL));
    assert_int_equal(fi_cq_read(side->rx, entries, 2), -FI_EAVAIL);
    OK(fi_av_remove(side->av, &index, 1, 0));
    assert_int_equal(insert_address(side, side->ep), index);
    expect_failure(side->rx, NULL, FI_ENOMSG);
    expect_from(side->rx, NULL, RECEIVED, FI_ADDR_NOTAVAIL);
    OK(fi_close(&sender->fid));
}

static void removing_an_address_cuts_neither_direction_for_good(struct side *side)
{
    char address[ADDRESS_SIZE];
    size_t length = sizeof address;
    deliver(side, side->ep, side->peer, 1);
    meet(side);
    if (side->second) {
        OK(fi_av_lookup(side->av, side->peer, address, &length));
        OK(fi_av_remove(side->av, &side->peer, 1, 0));
        expect_nothing(side->rx);
        assert_int_equal(fi_av_insert(side->av, address, 1, &side->peer, 0, NULL), 1);
    }
    meet(side);
    deliver(side, side->ep, side->peer, 2);
    take(side, side->peer, 2, 0, side->peer);
    take(side, side->peer, 1, 0, side->peer);
}

/* Sends a message that ends only when it is matched, and returns the bytes to free. */
static char *offer(struct side *side, uint64_t tag, size_t size)
{
    char *data = new_pattern(size, 0);
    if (!side->second) {
        const struct iovec piece = {data, size};
        const struct fi_msg_tagged msg = {&piece, NULL, 1, side->peer, tag, 0, data, 77};
        OK(fi_tsendmsg(side->ep, &msg, FI_MATCH_COMPLETE | FI_REMOTE_CQ_DATA));
        deliver(side, side->ep, side->peer, UINT64_MAX);
    }
    meet(side);
    return data;
}

static void end_offer(struct side *side, char *data)
{
    if (!side->second)
        expect(side->tx, data, SENT);
    meet(side);
    free(data);
}

static void peek_finds(struct side *side, uint64_t flags, size_t size, struct fi_context *context)
{
    const struct fi_msg_tagged msg = {
        .addr = side->peer, .tag = 0x50, .ignore = 0xf, .context = context};
    OK(fi_trecvmsg(side->ep, &msg, FI_PEEK | flags));
    struct fi_cq_tagged_entry entry =
        expect_from(side->rx, context, RECEIVED | FI_REMOTE_CQ_DATA, side->peer);
    assert_int_equal(entry.len, size);
    assert_int_equal(entry.tag, 0x51);
    assert_int_equal(entry.data, 77);
    assert_null(entry.buf);
}

static void peek_misses(struct side *side, uint64_t flags)
{
    struct fi_context context;
    OK(receive_with(side, FI_PEEK | flags, 0x51, NULL, 0, &context));
    assert_int_equal(expect_failure(side->rx, &context, FI_ENOMSG).flags, RECEIVED);
}

static void receive_offer(struct side *side, uint64_t flags, size_t size, void *context)
{
    char *buffer = calloc(1, size);
    OK(receive_with(side, flags | FI_COMPLETION, 0x51, buffer, size, context));
    assert_int_equal(expect(side->rx, context, RECEIVED | FI_REMOTE_CQ_DATA).len, size);
    assert_pattern(buffer, size, 0);
    free(buffer);
}

/* Runs the receiver's part once for an eager message and once for a rendezvous. */
static void with_each_offer(struct side *side, void (*receive)(struct side *side, size_t size))
{
    const size_t sizes[] = {10, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        char *data = offer(side, 0x51, sizes[i]);
        if (side->second)
            receive(side, sizes[i]);
        end_offer(side, data);
    }
}

static void peek_twice_and_receive(struct side *side, size_t size)
{
    peek_finds(side, 0, size, NULL);
    peek_finds(side, 0, size, NULL);
    receive_offer(side, 0, size, NULL);
    peek_misses(side, 0);
}

static void a_peek_describes_a_message_and_leaves_it(struct side *side)
{
    with_each_offer(side, peek_twice_and_receive);
}

static void claim_and_receive(struct side *side, size_t size)
{
    struct fi_context context;
    peek_finds(side, FI_CLAIM, size, &context);
    peek_misses(side, FI_CLAIM);
    assert_int_equal(receive_with(side, FI_CLAIM, 0, NULL, 1, &context), -FI_EINVAL);
    receive_offer(side, FI_CLAIM, size, &context);
    assert_int_equal(receive_with(side, FI_CLAIM, 0, NULL, 0, &context), -FI_EINVAL);
}

static void a_claimed_message_is_received_once_by_its_context(struct side *side)
{
    with_each_offer(side, claim_and_receive);
}

static void peek_and_discard(struct side *side, size_t size)
{
    peek_finds(side, FI_DISCARD, size, NULL);
    peek_misses(side, FI_DISCARD);
}

static void claim_and_discard(struct side *side, size_t size)
{
    struct fi_context context;
    peek_finds(side, FI_CLAIM, size, &context);
    OK(receive_with(side, FI_CLAIM | FI_DISCARD, 0, NULL, 0, &context));
    assert_int_equal(expect(side->rx, &context, RECEIVED | FI_REMOTE_CQ_DATA).len, size);
    peek_misses(side, 0);
}

static void a_discarded_message_is_gone_and_its_send_succeeds(struct side *side)
{
    with_each_offer(side, peek_and_discard);
    with_each_offer(side, claim_and_discard);
    expect_nothing(side->rx);
    assert_int_equal(fi_cntr_readerr(side->receives) + fi_cntr_readerr(side->sends), 0);
}

static void a_peek_completes_only_if_it_asks_to(struct side *side)
{
    OK(send_with(side, FI_COMPLETION | FI_DELIVERY_COMPLETE, 1, "", 0, NULL));
    expect(side->tx, NULL, FI_SEND | FI_TAGGED);
    OK(receive_with(side, FI_PEEK, 1, NULL, 0, NULL));
    expect_nothing(side->rx);
    OK(receive_with(side, FI_PEEK | FI_COMPLETION, 1, NULL, 0, side));
    expect(side->rx, side, RECEIVED);
}

/* A search of all operations for each would take far longer. */
static void many_receives_are_cancelled_quickly(struct side *side)
{
    static char contexts[60000];
    const int64_t start = clock_ms(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < sizeof contexts; i++)
        OK(receive_with(side, 0, i, NULL, 0, &contexts[i]));
    for (size_t i = 0; i < sizeof contexts; i++) {
        OK(fi_cancel(&side->ep->fid, &contexts[i]));
        expect_failure(side->rx, &contexts[i], FI_ECANCELED);
    }
    assert_in_range(clock_ms(CLOCK_THREAD_CPUTIME_ID) - start, 0, 10000);
}

static void peeks_that_make_no_sense_are_refused(struct side *side)
{
    struct fi_context context = {0};
    assert_int_equal(receive_with(side, FI_DISCARD, 0, NULL, 0, &context), -FI_EBADFLAGS);
    assert_int_equal(receive_with(side, FI_PEEK | FI_CLAIM, 0, NULL, 0, NULL), -FI_EINVAL);
    assert_int_equal(receive_with(side, FI_CLAIM, 0, NULL, 0, &context), -FI_EINVAL);
    assert_int_equal(fi_recvmsg(side->ep, &(struct fi_msg){0}, FI_PEEK), -FI_EBADFLAGS);
}

/* The leak checker sees to the claim. */
static void closing_drops_claims_and_receives_without_a_word(struct side *side)
{
    struct fi_context context;
    deliver(side, side->ep, side->peer, 1);
    OK(receive_with(side, FI_PEEK | FI_CLAIM, 1, NULL, 0, &context));
    OK(receive_with(side, 0, 2, NULL, 0, NULL));
    close_endpoint(side);
    expect_nothing(side->rx);
}

static void a_cancel_ends_one_receive_with_that_context(struct side *side)
{
    int kept, twice, plain;
    OK(receive_with(side, 0, 1, NULL, 0, &twice));
    OK(receive_with(side, FI_COMPLETION, 2, NULL, 0, &kept));
    OK(receive_with(side, 0, 1, NULL, 0, &twice));
    OK(fi_recv(side->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &plain));
    for (int i = 0; i < 2; i++) {
        OK(fi_cancel(&side->ep->fid, &twice));
        assert_int_equal(expect_failure(side->rx, &twice, FI_ECANCELED).flags, RECEIVED);
        expect_nothing(side->rx);
    }
    OK(fi_cancel(&side->ep->fid, &twice));
    OK(fi_cancel(&side->ep->fid, &plain));
    assert_int_equal(expect_failure(side->rx, &plain, FI_ECANCELED).flags, FI_RECV | FI_MSG);
    INSIST(fi_tinject(side->ep, "", 0, side->peer, 2));
    expect(side->rx, &kept, RECEIVED);
    assert_int_equal(fi_cancel(&side->ep->fid, NULL), -FI_EINVAL);
}

static void a_send_that_is_not_matched_can_be_cancelled(struct side *side)
{
    char *data = offer(side, 0x51, LARGE);
    if (!side->second) {
        OK(fi_cancel(&side->ep->fid, data));
        assert_int_equal(expect_failure(side->tx, data, FI_ECANCELED).flags, SENT);
    }
    meet(side);
    peek_misses(side, 0);
    free(data);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        PAIR(a_receive_takes_the_earliest_message_that_fits_its_mask),
        LONE(a_directed_receive_takes_only_from_its_source),
        LONE(without_that_capability_a_receives_source_is_ignored, .caps = FI_TAGGED | FI_SOURCE),
        LONE(a_source_is_reported_while_it_is_in_the_address_vector),
        LONE(an_entry_behind_a_failure_is_not_put_down_to_a_later_address),
        PAIR(removing_an_address_cuts_neither_direction_for_good),
        PAIR(a_peek_describes_a_message_and_leaves_it),
        PAIR(a_claimed_message_is_received_once_by_its_context),
        PAIR(a_discarded_message_is_gone_and_its_send_succeeds, .counters = true),
        LONE(a_peek_completes_only_if_it_asks_to, .bind_flags = FI_SELECTIVE_COMPLETION),
        LONE(many_receives_are_cancelled_quickly),
        LONE(peeks_that_make_no_sense_are_refused),
        LONE(closing_drops_claims_and_receives_without_a_word),
        LONE(a_cancel_ends_one_receive_with_that_context, .bind_flags = FI_SELECTIVE_COMPLETION),
        PAIR(a_send_that_is_not_matched_can_be_cancelled),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
