/* The collectives. */
#include "operation.h"

#include "collective/collective.h"

static int32_t post(sennit_group *handle, const struct sn_arguments *arguments,
                    const sennit_op_options *options, uint64_t token)
{
    struct sn_group *group = sn_enter(handle, SN_HANDLE_GROUP);
    struct sn_posting posting;
    if (SN_UNLIKELY(!group))
        return sn_bad_handle();
    struct sn_worker *worker = sn_group_worker(group);
    int32_t status = sn_posting_begin(&posting, worker, SENNIT_KIND_COLLECTIVE, options, 0, token);
    if (status >= 0)
        status = sn_group_post(group, arguments, &posting.op);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_barrier(sennit_group *group, const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_BARRIER};
    return post(group, &arguments, options, token);
}

int32_t sennit_broadcast(sennit_group *group, void *buffer, uint64_t count, uint32_t type,
                         uint32_t root, const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_BROADCAST,
                                           .input = buffer,
                                           .output = buffer,
                                           .count = count,
                                           .type = type,
                                           .root = root};
    return post(group, &arguments, options, token);
}

int32_t sennit_reduce(sennit_group *group, const void *input, void *output, uint64_t count,
                      uint32_t type, uint32_t reduction, uint32_t root,
                      const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_REDUCE,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .type = type,
                                           .reduction = reduction,
                                           .root = root};
    return post(group, &arguments, options, token);
}

int32_t sennit_all_reduce(sennit_group *group, const void *input, void *output, uint64_t count,
                          uint32_t type, uint32_t reduction, const sennit_op_options *options,
                          uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_ALL_REDUCE,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .type = type,
                                           .reduction = reduction};
    return post(group, &arguments, options, token);
}

int32_t sennit_gather(sennit_group *group, const void *input, void *output, uint64_t count,
                      const uint64_t *counts, uint32_t type, uint32_t root,
                      const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_GATHER,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .counts = counts,
                                           .type = type,
                                           .root = root};
    return post(group, &arguments, options, token);
}

int32_t sennit_scatter(sennit_group *group, const void *input, void *output, uint64_t count,
                       const uint64_t *counts, uint32_t type, uint32_t root,
                       const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_SCATTER,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .counts = counts,
                                           .type = type,
                                           .root = root};
    return post(group, &arguments, options, token);
}

int32_t sennit_all_gather(sennit_group *group, const void *input, void *output, uint64_t count,
                          const uint64_t *counts, uint32_t type, const sennit_op_options *options,
                          uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_ALL_GATHER,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .counts = counts,
                                           .type = type};
    return post(group, &arguments, options, token);
}

int32_t sennit_reduce_scatter(sennit_group *group, const void *input, void *output, uint64_t count,
                              const uint64_t *counts, uint32_t type, uint32_t reduction,
                              const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_REDUCE_SCATTER,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .counts = counts,
                                           .type = type,
                                           .reduction = reduction};
    return post(group, &arguments, options, token);
}

int32_t sennit_all_to_all(sennit_group *group, const void *input, void *output, uint64_t count,
                          const uint64_t *input_counts, const uint64_t *output_counts,
                          uint32_t type, const sennit_op_options *options, uint64_t token)
{
    const struct sn_arguments arguments = {.kind = SN_ALL_TO_ALL,
                                           .input = input,
                                           .output = output,
                                           .count = count,
                                           .counts = input_counts,
                                           .output_counts = output_counts,
                                           .type = type};
    return post(group, &arguments, options, token);
}
