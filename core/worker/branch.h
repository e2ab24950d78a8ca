/*
 * Finds an endpoint's further paths, when a large transfer first wants them. The side that was
 * dialled offers a route through each of its devices, and a secret. The other side, which is known
 * to get through, pairs those routes with its own devices and dials. A new link joins the endpoint
 * by showing the secret, and its welcome must show the offer's countersign.
 *
 *     on the endpoint:   (ASK_PATHS ->)    ROUTE ...  OFFER_PATHS  <-
 *     on each new link:  GREETING  <-    JOIN  ->    WELCOME  <-
 */
#ifndef SN_WORKER_BRANCH_H
#define SN_WORKER_BRANCH_H

#include "worker/contact.h"

/* For the worker's protocol. */
void sn_branch_seek(struct sn_peer *peer);
int32_t sn_branch_take_frame(struct sn_peer *peer, uint64_t header,
                             const struct sn_control *control);

/* Welcomes an inbound link and takes it over; or returns false, if it has no claim to join. */
bool sn_branch_admit(struct sn_worker *worker, struct sn_link *link,
                     const struct sn_handshake *join);

/* For a contact that has ended: stops looking. */
void sn_branch_end(struct sn_contact *contact);

/* Adds a sentence on its paths, if it has or has looked for several. */
void sn_branch_describe(const struct sn_contact *contact, struct sn_text *text);

#endif
