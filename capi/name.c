/* Regions that peers reach by a name, and the keys to them. */
#include "call.h"

#include "memory/packed_key.h"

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
