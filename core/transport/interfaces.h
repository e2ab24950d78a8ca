/*
 * The setting interfaces, and the devices that it makes of the host's addresses for tcp and udp.
 *
 * An item of the setting is a name, a prefix, a glob, an address or a subnet. As in NCCL, "^" makes
 * it and all after it exclusions, and "=" makes it and all after it whole names.
 */
#ifndef SN_TRANSPORT_INTERFACES_H
#define SN_TRANSPORT_INTERFACES_H

#include "transport/transport.h"

/*
 * Fails if an item is malformed, or if the setting names interfaces and this host has none of them.
 * Notes which items are whole names here, so that they never turn into prefixes.
 */
int32_t sn_interfaces_check(struct sn_settings *settings);

/* Whether the setting leaves nothing out; and whether it says which to use, not which to avoid. */
bool sn_interfaces_are_all(const struct sn_settings *settings);
bool sn_interfaces_are_named(const struct sn_settings *settings);

/* Whether it allows this interface, by its name or by any of its addresses. */
bool sn_interfaces_allow(const struct sn_settings *settings, const char *name);

/* For a transport's probe: adds its devices, best first. */
int32_t sn_interfaces_probe(const struct sn_transport *transport,
                            const struct sn_settings *settings, struct sn_devices *devices);

/*
 * Brings the worker's devices of this port's transport up to date, or on failure leaves them. Each
 * keeps its index, but may move in memory. One that has gone is no longer in use.
 */
void sn_interfaces_refresh(struct sn_port *port);

/* The port's device in use that ranks next after `previous`, or with NULL the best; or NULL. */
const struct sn_device *sn_interfaces_next(const struct sn_port *port,
                                           const struct sn_device *previous);

#endif
