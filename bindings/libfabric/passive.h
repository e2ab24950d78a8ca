/*
 * Passive endpoints. One belongs to no domain of the application's, so it has a domain of its own,
 * whose agent turns what its listener hears into FI_CONNREQ events.
 */
#ifndef SNF_PASSIVE_H
#define SNF_PASSIVE_H

#include "provider.h"

int snf_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                     void *context);

#endif
