/*
 * Puts, gets and atomics by a reliable carrier's device. Each is a packet that takes a slot like
 * any other, and keeps it until its owner has heard how it ended.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

static struct sn_packet *describe(struct sn_pooled_link *link, const struct sn_native *native)
{
    struct sn_packet *packet = sn_iface_take(sn_pooled_iface(link));
    struct sn_access *access = sn_access_in(packet);
    packet->head.kind = SN_PACKET_ACCESS;
    access->native = *native;
    if (native->registration) {
        sn_registration_reference(native->registration);
        link->activity->in_place++;
    } else if (native->code == SN_NATIVE_WRITE) {
        struct iovec pieces[SN_NATIVE_PIECES];
        sn_pieces_gather(access->copy, pieces, sn_native_locate(native, pieces));
    }
    return packet;
}

bool sn_pooled_post(struct sn_link *base, const struct sn_native *access)
{
    static const struct sn_demand one_slot = {.least = 1, .most = 1, .free_of_credit = true};
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    struct sn_activity *activity = link->state == SN_POOLED_ENDED ? NULL : sn_pooled_wake(link);
    if (!activity)
        return false;
    sn_pooled_send_pending(link);
    if (link->state == SN_POOLED_ENDED)
        return false;
    if (activity->stalled || sn_pooled_admit(link, one_slot) == 0) {
        activity->stalled = activity->owes_room = true;
        sn_pooled_seek_turn(link);
        return false;
    }
    struct sn_packet *packet = describe(link, access);
    int32_t status = sn_flight_post(link, packet);
    if (status < 0) {
        sn_accesses_finish(link, packet, SENNIT_ERR_ABORTED);
        sn_pooled_fail(link, status, sn_cause());
    }
    sn_iface_push(sn_pooled_iface(link));
    return true;
}

void sn_accesses_finish(struct sn_pooled_link *link, struct sn_packet *packet, int32_t status)
{
    struct sn_access *access = sn_access_in(packet);
    /* Its slot and memory are not settled while it counts as being sent. */
    packet->sending = true;
    if (packet->unacknowledged)
        sn_flight_confirm(link, packet);
    access->status = status;
    link->activity->in_place -= access->native.registration != NULL;
    sn_registration_unreference(access->native.registration);
    sn_list_append(&link->activity->finished, &packet->member);
    sn_activity_ask_attention(link->activity);
}

/* The link's failure says more than "aborted" could, so it is left to end such an access. */
static void report(struct sn_link *link, const struct sn_access *access)
{
    const struct sn_native *native = &access->native;
    bool is_atomic = native->code == SN_NATIVE_ADD || native->code == SN_NATIVE_COMPARE_SWAP;
    bool done = access->status == SENNIT_OK;
    if (link->closed || access->status == SENNIT_ERR_ABORTED)
        return;
    if (done && native->code == SN_NATIVE_READ && !native->registration) {
        struct iovec pieces[SN_NATIVE_PIECES];
        sn_pieces_scatter(pieces, sn_native_locate(native, pieces), access->copy);
    }
    link->events->finished(link, native->cookie, access->status,
                           done && is_atomic ? sn_load64(access->copy) : 0);
}

void sn_accesses_report(struct sn_pooled_link *link)
{
    while (!sn_list_empty(&link->activity->finished)) {
        struct sn_packet *packet =
            SN_CONTAINER(sn_list_pop(&link->activity->finished), struct sn_packet, member);
        report(&link->link, sn_access_in(packet));
        packet->sending = false;
        sn_iface_settle(sn_pooled_iface(link), packet, link);
    }
}

void sn_accesses_cancel(struct sn_pooled_link *link)
{
    struct sn_iface *iface = sn_pooled_iface(link);
    if (!link->activity || link->activity->in_place == 0)
        return;
    uint8_t queue = SN_QUEUE_FIRST_INITIATOR + link->borrower.initiator;
    sn_pooled_fail(link, SENNIT_ERR_ABORTED, "");
    if (link->activity->in_place == 0)
        return;
    sn_iface_halt(iface, queue);
    iface->port->carrier.drain(iface, queue);
}
