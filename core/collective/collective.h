/*
 * Groups and their collectives, as the public calls see them.
 *
 * The lower files of this folder are the algorithms: see run.h. The upper ones, in group.h, run
 * those on a worker.
 */
#ifndef SN_COLLECTIVE_COLLECTIVE_H
#define SN_COLLECTIVE_COLLECTIVE_H

#include "collective/task.h"
#include "endpoint/op.h"

enum {
    SN_GROUP_MOST = 1 << 16
};

struct sn_group;

/* How a group is to form: from the members' addresses, or else at a listener's routes. */
struct sn_forming {
    uint32_t rank, size;
    uint64_t id, deadline;
    const sennit_iovec *addresses;
    const struct sn_routes *routes;
    uint16_t port;
};

/* ---- port.c ---- */

/* Gives the handle. `op` ends when the group has formed. */
int32_t sn_group_create(struct sn_worker *worker, const struct sn_forming *forming,
                        struct sn_op *op, sennit_group **handle);

/* ---- engine.c ---- */

int32_t sn_group_post(struct sn_group *group, const struct sn_arguments *arguments,
                      struct sn_op *op);
void sn_group_abort(struct sn_group *group);

/* ---- member.c ---- */

struct sn_worker *sn_group_worker(const struct sn_group *group);
void sn_group_describe(const struct sn_group *group, sennit_group_info *info);

/* The bytes are the group's. */
int32_t sn_group_address(const struct sn_group *group, uint32_t rank, sennit_iovec *address);

#endif
