#include "tally.h"

static void add_binding(struct snf_values *sum, const struct snf_binding *binding)
{
    struct snf_values part = {0};
    sennit_counter_read(binding->counter, &part.successes, &part.errors);
    sum->successes += part.successes;
    sum->errors += part.errors;
}

static uint64_t writes_to(sennit_region *region)
{
    sennit_region_info info = {.size = sizeof info};
    sennit_region_query(region, &info);
    return info.writes;
}

struct snf_values snf_tally(const struct snf_counter *counter)
{
    struct snf_values sum = counter->base;
    for (const struct snf_binding *each = counter->waitable.bindings; each; each = each->next)
        add_binding(&sum, each);
    for (const struct snf_counted_region *each = counter->regions; each; each = each->next)
        sum.successes += writes_to(each->region);
    return sum;
}

void snf_tally_keep(struct snf_waitable *waitable, const struct snf_binding *binding)
{
    add_binding(&container_of(waitable, struct snf_counter, waitable)->base, binding);
}

int snf_tally_add_region(struct snf_counted_region *counted)
{
    struct snf_counter *counter = counted->counter;
    /* Any worker of the domain may serve the region. */
    int result = snf_waitable_watch_domain(&counter->waitable);
    if (result < 0)
        return result;
    counter->waitable.users++;
    counter->base.successes -= writes_to(counted->region);
    counted->next = counter->regions;
    counter->regions = counted;
    return 0;
}

void snf_tally_remove_region(struct snf_counted_region *counted)
{
    struct snf_counter *counter = counted->counter;
    SNF_UNLINK(&counter->regions, counted, next);
    counter->base.successes += writes_to(counted->region);
    snf_waitable_unwatch_domain(&counter->waitable);
    counter->waitable.users--;
}
