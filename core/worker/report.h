/* What the program is told when it asks about a worker or an endpoint. */
#ifndef SN_WORKER_REPORT_H
#define SN_WORKER_REPORT_H

#include "endpoint/endpoint.h"

void sn_endpoint_query(const struct sn_endpoint *ep, sennit_endpoint_info *info);
void sn_endpoint_describe(const struct sn_endpoint *ep, struct sn_text *text);

/* Each adds its figures. */
void sn_endpoint_stats(const struct sn_endpoint *ep, sennit_stats *stats);
void sn_worker_stats(struct sn_worker *worker, sennit_stats *stats);

#endif
