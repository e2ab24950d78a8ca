/* Event queues. Every control call is synchronous, so they never have an event. */
#ifndef SNF_EQ_H
#define SNF_EQ_H

#include "provider.h"

int snf_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                void *context);

#endif
