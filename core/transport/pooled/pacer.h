/*
 * Congestion control for a link whose peer is far away. There a window that halves at each loss
 * never grows to fill the way, and a whole window sent at once overflows its queues. So, after the
 * ideas of BBR, the pacer measures the way's rate and its round trip, and sends evenly at that
 * rate.
 *
 * It works in rounds, each of which ends when a packet sent within it has been answered. It starts
 * by doubling until the rate stops rising. After that it tries a quarter more in one round of
 * eight, and drains what that queued in the next. A loss lowers the rate if a queue stood through
 * its whole round, or if many came together; other losses are taken for noise.
 *
 * Flows that go by loss, such as CUBIC, would be crowded out by that alone. So at a loss in a
 * standing queue the pacer also yields: it gives up three tenths of its rate as they do, and for a
 * while grows only by a packet a round. It yields only once in that while, or a flow that ignores
 * loss would leave it nothing.
 *
 * It knows no packets and no clock: sizes are in bytes, and the caller gives the time.
 */
#ifndef SN_TRANSPORT_POOLED_PACER_H
#define SN_TRANSPORT_POOLED_PACER_H

#include "base/clock.h"

enum {
    SN_PACER_ROUNDS_REMEMBERED = 10
};

enum sn_pacer_phase {
    SN_PACER_STARTING,
    SN_PACER_DRAINING,
    SN_PACER_CRUISING,
    /* It keeps the queue empty for a moment, to see the bare round trip. */
    SN_PACER_MEASURING
};

struct sn_pacer_round {
    uint64_t began, delivered, lost, least_round_trip;
    /* The sender ran out of things to send, so the next round understates the way's rate. */
    bool was_idle;
};

struct sn_pacer {
    enum sn_pacer_phase phase;
    /* Counts the rounds of the phase; while it starts, those in which the rate did not rise. */
    uint32_t step;
    uint32_t packet_size;
    /* Bytes a second, in the latest rounds that count. The way's rate is the highest. */
    uint32_t newest;
    uint64_t rates[SN_PACER_ROUNDS_REMEMBERED], rate_to_beat;
    uint64_t round_trip, round_trip_seen_at;
    uint64_t yields_until;
    struct sn_pacer_round round, previous;
    /* What follows from those: the bytes that may be in flight, and the bytes a second. */
    uint64_t window, pace;
    uint64_t in_flight;
    /* When all that has been sent would have left, at the pace. */
    uint64_t busy_until;
};

void sn_pacer_init(struct sn_pacer *pacer, uint64_t now, uint64_t round_trip, uint32_t packet_size,
                   uint64_t in_flight);

/* How many full packets may go now. */
uint32_t sn_pacer_room(const struct sn_pacer *pacer, uint64_t now);
/* When there is room again, or SN_NEVER if that takes an ack. */
uint64_t sn_pacer_ready_at(const struct sn_pacer *pacer);

void sn_pacer_sent(struct sn_pacer *pacer, uint64_t now, uint32_t size);
void sn_pacer_lost(struct sn_pacer *pacer, uint32_t size);
void sn_pacer_delivered(struct sn_pacer *pacer, uint32_t size);

/* For the packet that an ack echoes, after all that the ack says. */
void sn_pacer_answered(struct sn_pacer *pacer, uint64_t now, uint64_t sent_at);
/* The sender has nothing waiting. */
void sn_pacer_note_idle(struct sn_pacer *pacer, uint64_t now);

#endif
