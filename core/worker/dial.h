/* The connecting side: tries the peer's routes, fastest transport first, and shakes hands. */
#ifndef SN_WORKER_DIAL_H
#define SN_WORKER_DIAL_H

#include "worker/contact.h"

int32_t sn_dial_address(struct sn_worker *worker, const struct sn_address *address,
                        const struct sn_contact_options *options, struct sn_contact **contact);

/* `routes` are what the listener's host resolved to. */
int32_t sn_dial_listener(struct sn_worker *worker, const struct sn_routes *routes,
                         const struct sn_contact_options *options, struct sn_contact **contact);

/* Whether the peer may already have seen this contact's hello. */
bool sn_dial_has_spoken(const struct sn_contact *contact);

/* Gives up connecting, if it is. */
void sn_dial_stop(struct sn_contact *contact);

#endif
