/* The calls that make, describe and end groups. */
#include "operation.h"

#include "collective/collective.h"
#include "resolve.h"

#include <stdlib.h>

static int32_t check_rank(uint32_t rank, uint32_t size)
{
    if (size > SN_GROUP_MOST)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE, "A group of %u members is past the limit, %u.", size,
                       SN_GROUP_MOST);
    if (rank >= size)
        return SN_FAIL(SENNIT_ERR_INVALID, "The rank %u is not below the group's size, %u.", rank,
                       size);
    return SENNIT_OK;
}

static int32_t form(struct sn_worker *worker, struct sn_forming forming,
                    const sennit_group_options *given, sennit_group **group,
                    const sennit_op_options *op_options, uint64_t token)
{
    sennit_group_options options;
    struct sn_posting posting;
    int32_t status = sn_posting_begin(&posting, worker, SENNIT_KIND_GROUP, op_options, 0, token);
    if (status < 0 || (status = sn_require(group, "group")) < 0 ||
        (status = check_rank(forming.rank, forming.size)) < 0 ||
        (status = sn_read_options(&options, sizeof options, given)) < 0 ||
        (status = sn_check_flags(options.flags, 0)) < 0)
        return status;
    if (options.timeout_ns == 0)
        options.timeout_ns = (int64_t)sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT);
    forming.id = options.id;
    forming.deadline = sn_deadline(options.timeout_ns);
    return sn_posting_end(&posting, worker, sn_group_create(worker, &forming, &posting.op, group));
}

int32_t sennit_group_create(sennit_worker *handle, const sennit_iovec *addresses, uint32_t rank,
                            uint32_t size, const sennit_group_options *group_options,
                            sennit_group **group, const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    const struct sn_forming forming = {.rank = rank, .size = size, .addresses = addresses};
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_require(addresses, "addresses");
    if (status >= 0)
        status = form(worker, forming, group_options, group, options, token);
    return sn_leave(handle, worker, status);
}

int32_t sennit_group_join(sennit_worker *handle, const char *host, uint32_t port, uint32_t rank,
                          uint32_t size, const sennit_group_options *group_options,
                          sennit_group **group, const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_routes routes;
    const struct sn_forming forming = {
        .rank = rank, .size = size, .routes = &routes, .port = (uint16_t)port};
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_resolve_target(worker, host, port, &routes);
    if (status >= 0)
        status = form(worker, forming, group_options, group, options, token);
    return sn_leave(handle, worker, status);
}

static int32_t choose(const struct sn_group *parent, const uint32_t *ranks, sennit_iovec *addresses,
                      struct sn_forming *forming)
{
    sennit_group_info info;
    int32_t status = SENNIT_OK;
    sn_group_describe(parent, &info);
    forming->rank = forming->size;
    forming->addresses = addresses;
    for (uint32_t i = 0; status >= 0 && i < forming->size; i++) {
        if (ranks[i] == info.rank)
            forming->rank = i;
        if ((status = check_rank(ranks[i], info.members)) >= 0)
            status = sn_group_address(parent, ranks[i], &addresses[i]);
    }
    if (status >= 0 && forming->rank == forming->size)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "The ranks do not include the caller's, %u: only members make a group.",
                       info.rank);
    return status;
}

int32_t sennit_group_subset(sennit_group *handle, const uint32_t *ranks, uint32_t size,
                            const sennit_group_options *group_options, sennit_group **group,
                            const sennit_op_options *options, uint64_t token)
{
    struct sn_group *parent = sn_enter(handle, SN_HANDLE_GROUP);
    struct sn_forming forming = {.size = size};
    sennit_iovec *addresses = NULL;
    if (!parent)
        return sn_bad_handle();
    struct sn_worker *worker = sn_group_worker(parent);
    int32_t status = sn_require(ranks, "ranks");
    if (status >= 0 && (status = check_rank(0, size)) >= 0 &&
        !(addresses = calloc(size, sizeof *addresses)))
        status = sn_fail_memory();
    if (addresses && (status = choose(parent, ranks, addresses, &forming)) >= 0)
        status = form(worker, forming, group_options, group, options, token);
    free(addresses);
    return sn_leave(handle, worker, status);
}

int32_t sennit_group_query(sennit_group *handle, sennit_group_info *info)
{
    struct sn_group *group = sn_enter(handle, SN_HANDLE_GROUP);
    sennit_group_info known;
    if (!group)
        return sn_bad_handle();
    sn_group_describe(group, &known);
    return sn_leave(handle, sn_group_worker(group), sn_write_info(info, &known, sizeof known));
}

int32_t sennit_group_address(sennit_group *handle, uint32_t rank, void *blob, uint32_t capacity)
{
    struct sn_group *group = sn_enter(handle, SN_HANDLE_GROUP);
    sennit_iovec address;
    if (!group)
        return sn_bad_handle();
    int32_t status = sn_group_address(group, rank, &address);
    if (status >= 0)
        status = sn_write_blob(blob, capacity, address.data, (uint32_t)address.size);
    return sn_leave(handle, sn_group_worker(group), status);
}

int32_t sennit_group_abort(sennit_group *handle)
{
    struct sn_group *group = sn_enter(handle, SN_HANDLE_GROUP);
    if (!group)
        return sn_bad_handle();
    sn_group_abort(group);
    return sn_leave(handle, sn_group_worker(group), SENNIT_OK);
}

int32_t sennit_group_release(sennit_group *group)
{
    return sn_release(group, SN_HANDLE_GROUP, true);
}
