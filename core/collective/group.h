/*
 * A group on a worker. Its *jobs* run one after another: first the forming, and then each
 * collective. Every member counts them alike.
 *
 * Control comes up to this floor as it does from a transport: the worker polls a port. That takes
 * the ends of the groups' messages from a queue of its own, and looks at the boards.
 *
 * A failure has the number of the first job that it concerns, since a member may leave, or die in a
 * later collective, while others still finish an earlier one. Whoever finds that a member it needs
 * is gone tells all that it is connected to, and they pass it on.
 */
#ifndef SN_COLLECTIVE_GROUP_H
#define SN_COLLECTIVE_GROUP_H

#include "collective/collective.h"
#include "collective/run.h"
#include "endpoint/request.h"
#include "memory/packed_key.h"

/* These numbers go on the wire. */
enum sn_fault {
    /* As news: `rank` has begun to use this endpoint, and wants to hear of any failure. */
    SN_FAULT_NONE,
    SN_FAULT_LOST,
    SN_FAULT_LEFT,
    SN_FAULT_ABORTED,
    /* It could not go on, for a cause of its own. */
    SN_FAULT_BROKE,
    SN_FAULT_LATE
};

/* The words of a GROUP_NEWS frame. */
struct sn_news {
    uint64_t group, job, rank, fault;
};

enum {
    SN_GROUPS_REMEMBERED = 64
};

/* What a worker keeps for all of its groups. */
struct sn_groups {
    struct sn_group_hooks hooks;
    struct sn_port port;
    struct sn_worker *worker;
    /* Where the groups' messages end. Its entries wake no caller, and so have their own tally. */
    struct sn_queue *queue;
    uint64_t tally;
    /* Every group, and those that have something to do or to wait for. */
    struct sn_list all, active;
    /* A struct sn_lineage for each list of members that has had a group. */
    struct sn_multimap lineages;
    struct sn_list all_lineages;
    /* Rings: how the latest groups ended that are yet to be made here, and that have gone. */
    struct sn_news early[SN_GROUPS_REMEMBERED], gone[SN_GROUPS_REMEMBERED];
    uint32_t early_count, gone_count;
};

struct sn_lineage {
    struct sn_map_node node;
    struct sn_list member;
    uint64_t groups_made;
};

struct sn_member {
    /* Pinned. NULL until it is first needed. */
    struct sn_endpoint *endpoint;
    uint64_t identity;
    uint8_t *address;
    uint32_t address_size;
};

struct sn_group_transfer {
    struct sn_group *group;
    uint64_t operation, least;
    uint32_t rank;
};

struct sn_job {
    struct sn_request request;
    struct sn_list member;
    struct sn_task task;
};
static_assert(sizeof(struct sn_job) <= SN_REQUEST_SIZE, "a job is a request");

/* form.c: what a group needs only until it has formed. */
struct sn_formation {
    uint32_t stage;
    uint64_t deadline, user_id, own_place;
    /* By rank: a number that is equal for those that can share memory, or 0. */
    uint64_t *places;
    struct sn_task task;
    struct sn_packed_key board_key;
    struct sn_joining *joining;
};

struct sn_group {
    struct sn_object object;
    struct sn_groups *groups;
    /* The high bits of its messages' tags, whose low bits are the sender's rank. 0 until known. */
    uint64_t id;
    /* The jobs that have not ended, and the number of the first. */
    struct sn_list jobs;
    uint64_t job;
    /* What the first job's last round ended in, or SN_DONE if it has not begun. */
    enum sn_outcome waits_for;
    /* A bit for each place in `transfers` that is in use. */
    uint64_t pending;
    bool released;

    struct sn_news failure;
    int32_t status;
    /* The members have been told of the failure. */
    bool told;
    /* When the failure stopped the first job, or 0. */
    uint64_t stopped_at;
    char *cause;

    struct sn_run run;
    struct sn_member *members;
    struct sn_formation *formation;
    /* The board is the leader's region, and the others' key. */
    struct sn_region *region;
    struct sn_key *key;
    /* It stands for the group among the worker's requests, which end when that is destroyed. */
    struct sn_request *anchor;
    struct sn_timer timer;
    struct sn_list member, active;
    struct sn_group_transfer transfers[SN_TRANSFERS_MOST];
};

static inline struct sn_group *sn_group_of(struct sn_run *run)
{
    return SN_CONTAINER(run, struct sn_group, run);
}

/* Has the next progress look at it. */
static inline void sn_group_activate(struct sn_group *group)
{
    sn_list_enlist(&group->groups->active, &group->active);
}

static inline bool sn_group_is_stopped(const struct sn_group *group)
{
    return group->failure.fault != SN_FAULT_NONE && group->job >= group->failure.job;
}

/* ---- member.c: the members, messages to them, and their loss ---- */

extern const struct sn_transfer_ops sn_group_transfer_ops;

/* Checks and copies an address. */
int32_t sn_member_set_address(struct sn_member *member, const void *address, uint64_t size);

/* Connects if need be. NULL if that has failed the group. */
struct sn_endpoint *sn_member_endpoint(struct sn_group *group, uint32_t rank);

/* Notes the end of a message, from the groups' queue. */
void sn_group_transfer_ended(const sennit_completion *completion);

/* Fails the group from its first job on: for the noted cause, or because an endpoint has ended. */
void sn_group_fail(struct sn_group *group, enum sn_fault fault, int32_t status);

/* The same where another rank is at fault. Returns the status. */
int32_t sn_group_lose_rank(struct sn_group *group, uint32_t rank, int32_t status);
void sn_member_lost(struct sn_group *group, uint32_t rank);

/* Takes news from a member. `from` is NULL if it is a failure that came before the group did. */
void sn_group_hear(struct sn_group *group, struct sn_endpoint *from, const struct sn_news *news);

/* Tells one peer, or all the members that the group is connected to. */
void sn_member_tell(struct sn_endpoint *ep, const struct sn_news *news);
void sn_group_tell(struct sn_group *group, const struct sn_news *news);

/* Releases one of the floor's own objects, as a user would. */
void sn_group_let_go(struct sn_worker *worker, struct sn_object *object);

/* ---- join.c: learning the members' addresses at a host and port ---- */

int32_t sn_join_begin(struct sn_group *group, const struct sn_forming *forming);
int32_t sn_join_round(struct sn_run *run, const struct sn_phase *phase);

/* Without `worker_lives` it only frees memory. */
void sn_join_end(struct sn_group *group, bool worker_lives);

/* ---- form.c ---- */

int32_t sn_form_begin(struct sn_group *group, const struct sn_forming *forming);

/* Plans the run for the next stage, and returns 1; or returns 0 once the group has formed. */
int32_t sn_form_next_stage(struct sn_group *group);

/* Frees what only forming needs, and the board. Each may be repeated. */
void sn_form_end(struct sn_group *group, bool worker_lives);
void sn_form_drop_board(struct sn_group *group, bool worker_lives);

/* ---- engine.c ---- */

/* Adds a job, whose task is for the caller to fill in. NULL if memory has run out. */
struct sn_job *sn_job_create(struct sn_group *group, struct sn_op *op);

/* For a call that is refused after all. */
void sn_job_withdraw(struct sn_job *job);

/* Does what can be done for an active group. Returns whether there was anything. */
bool sn_group_advance(struct sn_group *group);

/* Prepares an active group for a sleep. Returns false if it has work. */
bool sn_group_arm(struct sn_group *group);

#endif
