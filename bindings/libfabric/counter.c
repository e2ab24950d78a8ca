#include "counter.h"

#include "chores.h"
#include "tally.h"

#include <stdlib.h>

static struct snf_values total(const struct snf_counter *counter)
{
    for (const struct snf_binding *each = counter->waitable.bindings; each; each = each->next)
        snf_tend(each->worker);
    return snf_tally(counter);
}

static struct snf_counter *enter(struct fid_cntr *fid)
{
    struct snf_counter *counter = (struct snf_counter *)fid;
    pthread_mutex_lock(counter->waitable.lock);
    return counter;
}

static uint64_t leave_with(struct snf_counter *counter, uint64_t value)
{
    snf_waitable_unlock(&counter->waitable);
    return value;
}

static int leave_changed(struct snf_counter *counter)
{
    if (counter->triggered)
        snf_triggers_fire(counter->waitable.domain);
    snf_waitable_wake(&counter->waitable);
    snf_waitable_unlock(&counter->waitable);
    return 0;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
    struct snf_counter *counter = enter(fid);
    return leave_with(counter, counter->told.successes = total(counter).successes);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
    struct snf_counter *counter = enter(fid);
    return leave_with(counter, counter->told.errors = total(counter).errors);
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
    struct snf_counter *counter = enter(fid);
    counter->base.successes += value;
    return leave_changed(counter);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
    struct snf_counter *counter = enter(fid);
    counter->base.successes += value - total(counter).successes;
    return leave_changed(counter);
}

/* The application's own changes to the errors end the waits under way, and no later one. */
static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
    struct snf_counter *counter = enter(fid);
    counter->base.errors += value;
    counter->told.errors += value;
    return leave_changed(counter);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
    struct snf_counter *counter = enter(fid);
    counter->base.errors += value - total(counter).errors;
    counter->told.errors = value;
    return leave_changed(counter);
}

struct awaited {
    struct snf_wait wait;
    struct fid_cntr *counter;
    uint64_t threshold, known_errors;
};

static ssize_t look(struct snf_wait *wait)
{
    const struct awaited *awaited = (struct awaited *)wait;
    struct snf_counter *counter = enter(awaited->counter);
    struct snf_values now = total(counter);
    ssize_t result = -FI_EAGAIN;
    if (now.successes >= awaited->threshold) {
        counter->told.successes = now.successes;
        result = 0;
    } else if (now.errors != awaited->known_errors) {
        counter->told.errors = now.errors;
        result = -FI_EAVAIL;
    }
    snf_waitable_unlock(&counter->waitable);
    return result;
}

/* An error from before the call also ends it, unless the application has been told of it. */
static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
    struct snf_counter *counter = enter(fid);
    struct awaited awaited = {{.look = look, .timeout = timeout},
                              fid,
                              threshold,
                              leave_with(counter, counter->told.errors)};
    return (int)snf_waitable_wait(&counter->waitable, &awaited.wait);
}

static bool take_unreported(struct snf_waitable *waitable)
{
    struct snf_counter *counter = container_of(waitable, struct snf_counter, waitable);
    struct snf_values before = counter->told;
    counter->told = total(counter);
    return counter->told.successes != before.successes || counter->told.errors != before.errors;
}

static int counter_close(struct fid *fid)
{
    struct snf_counter *counter = (struct snf_counter *)fid;
    int result = snf_waitable_close(&counter->waitable);
    if (result == 0) {
        counter->waitable.domain->users--;
        free(counter);
    }
    return result;
}

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = counter_close,
                                .control = snf_waitable_control, SNF_UNSUPPORTED(fi_ops, bind)};

static struct fi_ops_cntr ops = {
    .size = sizeof ops,
    .read = counter_read,
    .readerr = counter_readerr,
    .add = counter_add,
    .set = counter_set,
    .wait = counter_wait,
    .adderr = counter_adderr,
    .seterr = counter_seterr,
};

int snf_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                     void *context)
{
    static const struct snf_waitable_ops waitable_ops = {.take_unreported = take_unreported,
                                                         .detaching = snf_tally_keep};
    if (!attr || !result)
        return -FI_EINVAL;
    if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags != 0)
        return -FI_ENOSYS;
    struct snf_counter *counter = calloc(1, sizeof *counter);
    int error = counter ? snf_waitable_open(&counter->waitable, &waitable_ops,
                                            (struct snf_domain *)domain, attr->wait_obj)
                        : -FI_ENOMEM;
    if (error < 0) {
        free(counter);
        return error;
    }
    counter->waitable.fid.counter = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &ops};
    counter->waitable.domain->users++;
    *result = &counter->waitable.fid.counter;
    return 0;
}
