#include "counter.h"

#include "peers.h"
#include "waitable.h"

#include <stdlib.h>

struct values {
    uint64_t successes, errors;
};

/* The waitable's lock guards the values. */
struct counter {
    struct snf_waitable waitable;
    struct values base;
    /* What the application was last told. */
    struct values told;
};

static void add_binding(struct values *sum, const struct snf_binding *binding)
{
    struct values part = {0};
    sennit_counter_read(binding->counter, &part.successes, &part.errors);
    sum->successes += part.successes;
    sum->errors += part.errors;
}

/* Progresses every endpoint that is bound to it. */
static struct values total(const struct counter *counter)
{
    struct values sum = counter->base;
    for (struct snf_binding *binding = counter->waitable.bindings; binding;
         binding = binding->next) {
        snf_binding_count_poll(binding);
        add_binding(&sum, binding);
    }
    return sum;
}

static struct counter *enter(struct fid_cntr *fid)
{
    struct counter *counter = (struct counter *)fid;
    pthread_mutex_lock(counter->waitable.lock);
    return counter;
}

static uint64_t leave_with(struct counter *counter, uint64_t value)
{
    snf_waitable_unlock(&counter->waitable);
    return value;
}

static int leave_changed(struct counter *counter)
{
    snf_waitable_wake(&counter->waitable);
    snf_waitable_unlock(&counter->waitable);
    return 0;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
    struct counter *counter = enter(fid);
    return leave_with(counter, counter->told.successes = total(counter).successes);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
    struct counter *counter = enter(fid);
    return leave_with(counter, counter->told.errors = total(counter).errors);
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
    struct counter *counter = enter(fid);
    counter->base.successes += value;
    return leave_changed(counter);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
    struct counter *counter = enter(fid);
    counter->base.successes += value - total(counter).successes;
    return leave_changed(counter);
}

/* The application's own changes to the errors end the waits under way, and no later one. */
static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
    struct counter *counter = enter(fid);
    counter->base.errors += value;
    counter->told.errors += value;
    return leave_changed(counter);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
    struct counter *counter = enter(fid);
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
    struct counter *counter = enter(awaited->counter);
    struct values now = total(counter);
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
    struct counter *counter = enter(fid);
    struct awaited awaited = {{.look = look, .timeout = timeout},
                              fid,
                              threshold,
                              leave_with(counter, counter->told.errors)};
    return (int)snf_waitable_wait(&counter->waitable, &awaited.wait);
}

static bool take_unreported(struct snf_waitable *waitable)
{
    struct counter *counter = container_of(waitable, struct counter, waitable);
    struct values before = counter->told;
    counter->told = total(counter);
    return counter->told.successes != before.successes || counter->told.errors != before.errors;
}

static void keep_values(struct snf_waitable *waitable, const struct snf_binding *binding)
{
    add_binding(&container_of(waitable, struct counter, waitable)->base, binding);
}

static int counter_close(struct fid *fid)
{
    struct counter *counter = (struct counter *)fid;
    int result = snf_waitable_close(&counter->waitable);
    if (result == 0)
        free(counter);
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
                                                         .detaching = keep_values};
    if (!attr || !result)
        return -FI_EINVAL;
    if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags != 0)
        return -FI_ENOSYS;
    struct counter *counter = calloc(1, sizeof *counter);
    int error = counter
                    ? snf_waitable_open(&counter->waitable, &waitable_ops, domain, attr->wait_obj)
                    : -FI_ENOMEM;
    if (error < 0) {
        free(counter);
        return error;
    }
    counter->waitable.fid.counter = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &ops};
    *result = &counter->waitable.fid.counter;
    return 0;
}
