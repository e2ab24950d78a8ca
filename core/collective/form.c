/*
 * A group's first job. The members gather where each of them is, and those at one place make a
 * team. Each leader allocates a board and sends its key to the team. Then all gather their places
 * again, and whoever could not map its board says that it has none.
 *
 * Until then every rank counts as alone, so the gathering goes by messages.
 */
#include "collective/group.h"

#include "base/fd.h"
#include "base/secret.h"
#include "protocol/rma/rma.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum stage {
    JOIN,
    GATHER_PLACES,
    SHARE_BOARD,
    GATHER_MAPPERS,
    SETTLE
};

/* ---- The group's id ---- */

static int compare_words(const void *a, const void *b)
{
    return (sn_load64(a) > sn_load64(b)) - (sn_load64(a) < sn_load64(b));
}

/* Checks the list of members, and gives a hash of it. `places` is free to be used for that. */
static int32_t hash_members(const struct sn_group *group, uint64_t *hash)
{
    const struct sn_formation *formation = group->formation;
    const struct sn_circle *all = &group->run.layout.all;
    uint64_t *identities = formation->places;
    for (uint32_t rank = 0; rank < all->size; rank++)
        identities[rank] = group->members[rank].identity;
    if (identities[all->own] != sn_group_worker(group)->address.identity)
        return SN_FAIL(SENNIT_ERR_INVALID, "The address for rank %u is not this worker's.",
                       all->own);
    *hash = sn_keyed_hash(&formation->user_id, sizeof formation->user_id, identities,
                          all->size * sizeof *identities);
    qsort(identities, all->size, sizeof *identities, compare_words);
    for (uint32_t i = 1; i < all->size; i++) {
        if (identities[i] == identities[i - 1])
            return SN_FAIL(SENNIT_ERR_INVALID, "A worker has two ranks in the group.");
    }
    return SENNIT_OK;
}

/* Every member comes to the same id with no word said, and no other group has it. */
static int32_t choose_id(struct sn_group *group)
{
    struct sn_groups *groups = group->groups;
    uint64_t hash = 0;
    int32_t status = hash_members(group, &hash);
    if (status < 0)
        return status;
    struct sn_map_node *known = sn_multimap_find(&groups->lineages, hash, 0);
    struct sn_lineage *lineage =
        known ? SN_CONTAINER(known, struct sn_lineage, node) : calloc(1, sizeof *lineage);
    if (!lineage)
        return sn_fail_memory();
    if (!known) {
        sn_multimap_insert(&groups->lineages, &lineage->node, hash, 0);
        sn_list_append(&groups->all_lineages, &lineage->member);
    }
    lineage->groups_made++;
    hash = sn_keyed_hash(&hash, sizeof hash, &lineage->groups_made, sizeof lineage->groups_made);
    group->id = sn_max(hash & -(uint64_t)SN_GROUP_MOST, SN_GROUP_MOST);
    for (size_t i = 0; i < SN_GROUPS_REMEMBERED; i++) {
        if (groups->early[i].group == group->id)
            sn_group_hear(group, NULL, &groups->early[i]);
    }
    return SENNIT_OK;
}

/* ---- Places ---- */

/*
 * Workers reach each other on shm if they have one kernel, one user and one place for its sockets.
 */
static uint64_t own_place(const struct sn_worker *worker)
{
    const struct sn_settings *settings = &worker->context->settings;
    struct {
        uint64_t user, device, inode;
        char boot_id[40];
    } place = {geteuid(), 0, 0, ""};
    struct stat sockets;
    if (!sn_settings_allow(settings, SN_SETTING_TRANSPORTS, "shm"))
        return 0;
    sn_read_small_file("/proc/sys/kernel/random/boot_id", place.boot_id, sizeof place.boot_id);
    if (stat(settings->number[SN_SETTING_SHM_DIRECTORY] ? settings->text[SN_SETTING_SHM_DIRECTORY]
                                                        : "/proc/thread-self/ns/net",
             &sockets) == 0) {
        place.device = sockets.st_dev;
        place.inode = sockets.st_ino;
    }
    return sn_keyed_hash("", 0, &place, sizeof place) | 1;
}

static int32_t gather_places(struct sn_group *group)
{
    struct sn_formation *formation = group->formation;
    struct sn_layout *layout = &group->run.layout;
    const struct sn_arguments arguments = {.kind = SN_ALL_GATHER,
                                           .type = SENNIT_TYPE_UINT64,
                                           .input = &formation->own_place,
                                           .output = formation->places,
                                           .count = 1};
    sn_layout_free(layout);
    sn_layout_init(layout, layout->all.own, layout->all.size);
    int32_t status = sn_task_init(&formation->task, &arguments, layout->all.own, layout->all.size);
    return status < 0 ? status : sn_run_begin(&group->run, &formation->task);
}

/* ---- The board. A team can do without, so what goes wrong here only slows it. ---- */

static void do_without_board(struct sn_group *group)
{
    sn_log(sn_group_worker(group)->host.log, SENNIT_LOG_WARNING,
           "Rank %u of a group will share no memory with the others on its host. %s",
           group->run.layout.all.own, sn_cause());
    group->formation->own_place = 0;
}

static void allocate_board(struct sn_group *group)
{
    const uint32_t rights = SENNIT_RIGHT_READ | SENNIT_RIGHT_WRITE;
    if (sn_region_create(&sn_group_worker(group)->context->regions, (struct sn_gpu_id){0}, NULL,
                         sn_board_size(group->run.layout.team.size), rights, true,
                         &group->region) < 0) {
        do_without_board(group);
        return;
    }
    /* The others may still be reading when the leader lets go, so the pages must stay. */
    sn_region_note_shared(group->region, false);
    group->run.board.base = group->region->data;
    group->formation->board_key = sn_key_pack(group->region, rights);
}

/* Returns false while the mapping is on its way. */
static bool map_board(struct sn_group *group)
{
    const struct sn_layout *layout = &group->run.layout;
    const struct sn_packed_key *packed = &group->formation->board_key;
    void *base = NULL;
    int32_t status = group->key ? SENNIT_OK
                                : sn_key_unpack(group->members[layout->teammates[0]].endpoint,
                                                packed, sn_key_size(packed), &group->key);
    if (status >= 0 && (packed->length != sn_board_size(layout->team.size) ||
                        !(packed->rights & SENNIT_RIGHT_WRITE)))
        status = SN_FAIL(SENNIT_ERR_BAD_KEY, "The leader's memory does not fit the team.");
    if (status >= 0 && (status = sn_key_pointer(group->key, &base)) == SENNIT_ERR_AGAIN)
        return false;
    if (status < 0)
        do_without_board(group);
    group->run.board.base = base;
    return true;
}

/* Any member may have to wake any other, and then cannot wait for a connection. */
static bool has_reached_team(struct sn_group *group)
{
    const struct sn_layout *layout = &group->run.layout;
    bool reached = true;
    for (uint32_t member = 0; member < layout->team.size; member++) {
        if (member == layout->team.own)
            continue;
        const struct sn_endpoint *ep = sn_member_endpoint(group, layout->teammates[member]);
        if (ep && ep->ended)
            sn_member_lost(group, layout->teammates[member]);
        reached &= ep && ep->link;
    }
    return reached;
}

static int32_t share_board(struct sn_run *run, const struct sn_phase *phase)
{
    struct sn_group *group = sn_group_of(run);
    const struct sn_layout *layout = &run->layout;
    const struct sn_range key = {0, offsetof(struct sn_packed_key, rkey)};
    char *packed = (char *)&group->formation->board_key;
    bool reached = has_reached_team(group);
    (void)phase;
    if (run->round > 0)
        return reached && (sn_layout_leads(layout) || map_board(group)) ? SN_DONE : SN_POLL;
    if (!sn_layout_leads(layout)) {
        sn_run_recv(run, layout->teammates[0], packed, key);
        return SN_TRANSFER;
    }
    allocate_board(group);
    for (uint32_t member = 1; member < layout->team.size; member++)
        sn_run_send(run, layout->teammates[member], packed, key);
    return SN_TRANSFER;
}

void sn_form_drop_board(struct sn_group *group, bool worker_lives)
{
    struct sn_worker *worker = sn_group_worker(group);
    if (group->region)
        sn_region_destroy(&worker->context->regions, group->region);
    if (group->key && worker_lives)
        sn_group_let_go(worker, &group->key->object);
    group->region = NULL;
    group->key = NULL;
    group->run.board = (struct sn_board){0};
}

/* ---- Stages ---- */

static int32_t settle(struct sn_group *group)
{
    struct sn_layout *layout = &group->run.layout;
    int32_t status = sn_layout_arrange(layout, group->formation->places);
    if (status < 0)
        return status;
    if (layout->team.size == 1)
        sn_form_drop_board(group, true);
    else if (!group->run.board.base ||
             sn_board_size(layout->team.size) >
                 (group->region ? group->region->length : group->key->packed.length))
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "The members disagree on who shares memory.");
    else if (group->region)
        sn_region_revoke(&sn_group_worker(group)->context->regions, group->region);
    group->run.board.size = layout->team.size;
    group->run.board.own = layout->team.own;
    return 0;
}

/* From here on a team's place is its leader's rank, since a large host has several teams. */
static int32_t plan_sharing(struct sn_group *group)
{
    struct sn_layout *layout = &group->run.layout;
    int32_t status = sn_layout_arrange(layout, group->formation->places);
    if (status < 0 || layout->leaders.size == layout->all.size)
        return status;
    group->formation->own_place = layout->teammates[0] + UINT64_C(1);
    sn_run_begin(&group->run, NULL);
    if (layout->team.size > 1)
        sn_run_add(&group->run, (struct sn_phase){.round = share_board});
    return 1;
}

int32_t sn_form_next_stage(struct sn_group *group)
{
    struct sn_formation *formation = group->formation;
    int32_t status = SENNIT_OK;
    switch (formation->stage++) {
    case JOIN:
        sn_run_begin(&group->run, NULL);
        sn_run_add(&group->run, (struct sn_phase){.round = sn_join_round});
        return 1;
    case GATHER_PLACES:
        sn_join_end(group, true);
        if (group->id == 0)
            status = choose_id(group);
        return status < 0 || (status = gather_places(group)) < 0 ? status : 1;
    case SHARE_BOARD:
        return plan_sharing(group);
    case GATHER_MAPPERS:
        return (status = gather_places(group)) < 0 ? status : 1;
    default:
        return settle(group);
    }
}

int32_t sn_form_begin(struct sn_group *group, const struct sn_forming *forming)
{
    struct sn_formation *formation = group->formation = malloc(sizeof *formation);
    if (!formation)
        return sn_fail_memory();
    *formation = (struct sn_formation){.stage = forming->addresses ? GATHER_PLACES : JOIN,
                                       .deadline = forming->deadline,
                                       .user_id = forming->id,
                                       .own_place = own_place(sn_group_worker(group)),
                                       .places = calloc(forming->size, sizeof *formation->places)};
    if (!formation->places)
        return sn_fail_memory();
    if (!forming->addresses)
        return sn_join_begin(group, forming);
    for (uint32_t rank = 0; rank < forming->size; rank++) {
        const sennit_iovec *address = &forming->addresses[rank];
        int32_t status = sn_member_set_address(&group->members[rank], address->data, address->size);
        if (status < 0)
            return SN_FAIL(status, "The address of rank %u cannot be used. %s", rank, sn_cause());
    }
    return choose_id(group);
}

void sn_form_end(struct sn_group *group, bool worker_lives)
{
    if (!group->formation)
        return;
    sn_join_end(group, worker_lives);
    free(group->formation->places);
    free(group->formation);
    group->formation = NULL;
}
