/* What the provider offers, and whether that meets an application's hints. */
#ifndef SNF_INFO_H
#define SNF_INFO_H

#include "address.h"

/* The flags that an endpoint may have as its defaults. */
#define SNF_TX_OP_FLAGS                                                                            \
    (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |                       \
     FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_TRIGGER)
#define SNF_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

int snf_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **info);

/* If not, the log says why. */
bool snf_info_can_be_met(const struct fi_info *hints);

/* Fills in what libfabric takes as implied by these capabilities. */
uint64_t snf_info_complete_caps(uint64_t caps);

/* What is left of those, if a direction's attributes ask for `narrower`. 0 leaves them all. */
uint64_t snf_info_narrow_caps(uint64_t caps, uint64_t narrower);

/* The place of its source address. Without one, that is any host and any port. */
union snf_place snf_info_source(const struct fi_info *info);

/* Replaces its format and addresses. The destination may be NULL. False without memory. */
bool snf_info_set_addresses(struct fi_info *info, uint32_t format, const union snf_name *source,
                            const union snf_name *destination);

#endif
