/* Counts the accesses by name that a worker has served. */
#include "protocol/rma/rma.h"

static void replace(struct sn_counter **place, struct sn_counter *counter)
{
    if (counter)
        counter->references++;
    if (*place)
        sn_counter_unreference(*place);
    *place = counter;
}

void sn_serve_set(struct sn_worker *worker, uint32_t refused_rights, struct sn_counter *reads,
                  struct sn_counter *writes)
{
    worker->rma.refused_rights = refused_rights;
    replace(&worker->rma.reads, reads);
    replace(&worker->rma.writes, writes);
}

static void count_in_region(struct sn_regions *regions, const struct sn_ticket *ticket)
{
    const struct sn_region *region;
    if (sn_regions_pin(regions, ticket, 0, &region) < 0)
        return;
    ((struct sn_region *)region)->writes++;
    sn_regions_unpin(regions);
}

void sn_serve_count(struct sn_worker *worker, const struct sn_ticket *ticket, enum sn_served what)
{
    struct sn_counter *counter = what == SN_SERVED_WRITE ? worker->rma.writes : worker->rma.reads;
    if (ticket->region != SN_REGION_BY_NAME)
        return;
    if (what != SN_SERVED_READ && worker->rma.writes) {
        count_in_region(&worker->context->regions, ticket);
        worker->queues.news++;
    }
    if (counter)
        sn_counter_add(counter, 1, 0);
}
