/* Peeking at tagged messages. The application's context holds the message that it has claimed. */
#ifndef SNF_PEEK_H
#define SNF_PEEK_H

#include "provider.h"

#include <rdma/fi_tagged.h>

/* For fi_trecvmsg with FI_PEEK, FI_CLAIM or FI_DISCARD. */
ssize_t snf_peek_or_claim(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags);

/* For tdestroy on a worker's claims, which outlive it. */
void snf_claim_free(void *claim);

#endif
