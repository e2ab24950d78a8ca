/* Transfers that wait for a counter to reach a threshold. The caller has the domain's lock. */
#ifndef SNF_TRIGGER_H
#define SNF_TRIGGER_H

#include "held.h"

/* For a transfer with FI_TRIGGER, whose context says what it waits for. */
int snf_trigger_add(struct snf_endpoint *endpoint, const struct snf_transfer *transfer);

/* Posts those whose time has come. */
void snf_triggers_fire(struct snf_domain *domain);

/* As snf_held_withdraw. */
bool snf_triggers_withdraw(const struct snf_endpoint *endpoint, const void *context);

#endif
