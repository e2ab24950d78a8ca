/* An endpoint's options and default flags, and fi_cancel. */
#ifndef SNF_OPTIONS_H
#define SNF_OPTIONS_H

#include "endpoint_state.h"

/* For endpoints, their aliases, shared contexts and passive endpoints. */
extern struct fi_ops_ep snf_endpoint_ops;

/* `flags` names one direction, besides any defaults to set. */
int snf_get_default_flags(const struct snf_face *face, uint64_t *flags);
int snf_set_default_flags(struct snf_face *face, const uint64_t *flags);

#endif
