/* SPDX-License-Identifier: MIT */

#include "loans.h"

#include "pattern.h"

#include <inttypes.h>

/* Unless it is verified, only a message's first bytes are written and read. */
static uint64_t touched(const struct run *run)
{
    return run->verify || run->size < sizeof(uint64_t) ? run->size : sizeof(uint64_t);
}

static void send_loan(const struct run *run, uint64_t message)
{
    sennit_message *loan;
    void *data;
    link_posted(run->link, sennit_endpoint_loan(run->link->partner, run->size, &loan, &data));
    pattern_fill(data, touched(run), message);
    link_posted(run->link, sennit_loan_tag_send(loan, DATA_TAG, run->size, NULL, 0));
}

static void take_message(const struct run *run, const sennit_completion *done, uint64_t message)
{
    if (done->size != run->size)
        fail("verification failed: message %" PRIu64 " has %" PRIu64 " bytes, not %" PRIu64,
             message, done->size, run->size);
    pattern_check(done->data, touched(run), message, 0);
    must(sennit_message_release(done->message), "release a message");
}

struct counts {
    uint64_t sent, received;
};

static void poll_once(struct run *run, struct counts *counts)
{
    sennit_completion batch[MAX_IN_FLIGHT];
    int32_t count = link_poll(run->link, run->link->data, batch, MESSAGE_STRIDE, MAX_IN_FLIGHT);
    for (int32_t i = 0; i < count; i++) {
        const sennit_completion *done = link_record(run->link, batch, MESSAGE_STRIDE, i);
        if (done->kind == SENNIT_KIND_TAG_SEND)
            counts->sent++;
        else if (done->kind == SENNIT_KIND_TAG_RECV)
            take_message(run, done, run->sequence + counts->received++);
        else
            fail("the partner is running another test: an event of kind %u came", done->kind);
    }
}

void loan_ping_pong(struct run *run, uint64_t count)
{
    static const sennit_op_options no_copy = {.size = sizeof no_copy, .flags = SENNIT_OP_ALLOCATE};
    struct counts counts = {0};
    uint64_t posted = 0;
    if (run->link->is_client)
        send_loan(run, run->sequence + posted++);
    for (uint64_t turn = 1; turn <= count; turn++) {
        link_posted(run->link, sennit_tag_recv(run->link->worker, NULL, DATA_TAG, UINT64_MAX, NULL,
                                               0, &no_copy, 0));
        while (counts.received < turn)
            poll_once(run, &counts);
        if (posted < count)
            send_loan(run, run->sequence + posted++);
        run_sample(run, 1);
    }
    while (counts.sent < count)
        poll_once(run, &counts);
    run->sequence += count;
}
