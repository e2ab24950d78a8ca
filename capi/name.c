/* Regions that peers reach by a name, and the keys to them. */
#include "call.h"

#include "protocol/rma/rma.h"

int32_t sennit_region_publish(sennit_region *handle, uint64_t name)
{
    struct sn_gate *gate;
    struct sn_object *object = sn_gate_enter_shared((uint64_t)handle, SN_HANDLE_REGION, &gate);
    if (!object)
        return sn_bad_handle();
    struct sn_context *context = gate->owner;
    struct sn_region *region = SN_CONTAINER(object, struct sn_region, object);
    return sn_leave_gate(gate, sn_region_publish(&context->regions, region, name));
}

int32_t sennit_key_from_name(sennit_endpoint *handle, uint64_t name, sennit_key **result)
{
    const struct sn_packed_key packed = sn_key_pack_name(name);
    return sennit_key_unpack(handle, &packed, sn_key_size(&packed), result);
}

int32_t sennit_worker_serve(sennit_worker *handle, const sennit_serve_options *given)
{
    struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
    struct sn_counter *reads = NULL, *writes = NULL;
    sennit_serve_options options;
    if (!worker)
        return sn_bad_handle();
    int32_t status = sn_read_options(&options, sizeof options, given);
    if (status >= 0 && (status = sn_check_flags(options.flags | options.reserved, 0)) >= 0 &&
        (status = sn_check_flags(options.refused_rights, SN_ALL_RIGHTS)) >= 0 &&
        (status = sn_find_sibling(worker, options.reads, SN_HANDLE_COUNTER, &reads)) >= 0 &&
        (status = sn_find_sibling(worker, options.writes, SN_HANDLE_COUNTER, &writes)) >= 0)
        sn_serve_set(worker, options.refused_rights, reads, writes);
    return sn_leave(handle, worker, status);
}
