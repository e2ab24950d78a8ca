/*
 * Event queues. Each is a list with a lock of its own, which is taken after a domain's. The events
 * of connections are put there by whoever does the domain's chores.
 */
#ifndef SNF_EQ_H
#define SNF_EQ_H

#include "waitable.h"

struct snf_eq {
    struct snf_waitable waitable;
    struct snf_fabric *fabric;
    struct snf_event *first, **end;
    /* The last failure that was read, whose data the application may still be looking at. */
    struct snf_event *reported;
};

int snf_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                void *context);

/* Binds an event queue, if `place` has none yet. */
int snf_eq_bind(struct snf_eq **place, struct fid *eq);

/* Drops the events of an object that is being closed. Either this or the next takes NULL. */
void snf_eq_forget(struct snf_eq *eq, const struct fid *about);
void snf_eq_unbind(struct snf_eq *eq);

/* Each of these logs its failure. The first takes over `info`, which may be NULL. */
int snf_eq_report_connection(struct snf_eq *eq, uint32_t kind, struct fid *about,
                             struct fi_info *info, const void *data, size_t size);
int snf_eq_report_done(struct snf_eq *eq, uint32_t kind, struct fid *about);

/* For a failed connection. The data is a rejection's private data, and otherwise a sentence. */
int snf_eq_report_failure(struct snf_eq *eq, struct fid *about, int32_t status, const void *data,
                          size_t size);

#endif
