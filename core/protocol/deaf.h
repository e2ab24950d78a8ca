/* The events of a link that stays open only for what it has sent, and drops all that arrives. */
#ifndef SN_PROTOCOL_DEAF_H
#define SN_PROTOCOL_DEAF_H

#include "transport/transport.h"

/* The link's owner is its peer, which ends if the link fails. */
extern const struct sn_link_events sn_deaf_events;

#endif
