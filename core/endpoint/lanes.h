/* Moves the requests that wait in an endpoint's lanes. */
#ifndef SN_ENDPOINT_LANES_H
#define SN_ENDPOINT_LANES_H

#include "endpoint/request.h"

/* Resumes the first request of each lane, round and round, for a bounded time. */
void sn_endpoint_take_turn(struct sn_endpoint *ep);

/* For the link's `sent` event: ends the sends whose bytes the link has now handed over. */
void sn_endpoint_handed_over(struct sn_endpoint *ep);

#endif
