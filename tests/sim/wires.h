/*
 * A transport whose nodes share several wires, each of which can be cut. Its links are connections
 * that a kernel or a device keeps going, whether or not their nodes progress.
 */
#ifndef TESTS_SIM_WIRES_H
#define TESTS_SIM_WIRES_H

#include "sim.h"

enum {
    SIM_WIRES_MOST = 3
};

/* The bits say what a wire loses. */
enum sim_damage {
    SIM_SOUND = 0,
    SIM_LOSES_FROM_EVEN_NODES = 1 << 0,
    SIM_LOSES_FROM_ODD_NODES = 1 << 1,
    SIM_LOSES_LARGE_PACKETS = 1 << 2,
    SIM_CUT = SIM_LOSES_FROM_EVEN_NODES | SIM_LOSES_FROM_ODD_NODES
};

struct sim_wires {
    uint32_t count;
    /* As rc: whole frames, and a device that reaches memory. Otherwise as tcp. */
    bool has_devices;
    enum sim_damage damage[SIM_WIRES_MOST];
    /* What a packet and its ack take. */
    uint64_t delay[SIM_WIRES_MOST];
    /* Packets that have arrived, in all and by wire. `on_packet`, if set, is called after each. */
    uint64_t packets, packets_on[SIM_WIRES_MOST];
    void (*on_packet)(void);
};

extern struct sim_wires sim_wires;

/* Call before the first node is started, and after the last use of any. */
void sim_wires_begin(uint32_t count, bool has_devices);
void sim_wires_end(void);

/* Each end of each connection on the wire is told that the other has hung up. */
void sim_wire_reset(uint32_t wire);

#endif
