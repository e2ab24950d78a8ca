/* The calls on regions. */
#include "call.h"

#include "memory/packed_key.h"

enum {
    MEMORY_FLAGS = SENNIT_REGION_CUDA | SENNIT_REGION_DETECT_MEMORY,
    ALL_FLAGS = MEMORY_FLAGS | SENNIT_REGION_DEVICE_ATOMICS | SENNIT_REGION_INHERITABLE |
                SENNIT_REGION_BY_ADDRESS | SENNIT_REGION_ANY_ALIGNMENT |
                SENNIT_REGION_PEERS_MAY_READ
};

static struct sn_region *enter_region(sennit_region *handle, struct sn_context **context)
{
    struct sn_gate *gate;
    struct sn_object *object = sn_gate_enter_shared((uint64_t)handle, SN_HANDLE_REGION, &gate);
    if (!object)
        return NULL;
    *context = gate->owner;
    return SN_CONTAINER(object, struct sn_region, object);
}

static int32_t check_memory(const void *data, uint64_t size, bool aligned, bool allocate)
{
    if (size > INT64_MAX / 2)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE, "No region can have %" PRIu64 " bytes.", size);
    if (!allocate && size > 0 && !data)
        return sn_require(data, "data");
    if (aligned && (uintptr_t)data % 4 != 0)
        return SN_FAIL(
            SENNIT_ERR_MISALIGNED,
            "Memory with the atomic right must start at a multiple of 4: align it, or give "
            "only the read and write rights.");
    return SENNIT_OK;
}

static int32_t find_gpu(const void *data, uint64_t size, uint32_t flags, bool allocate,
                        struct sn_gpu_allocation *found)
{
    if (!(flags & MEMORY_FLAGS))
        return SENNIT_OK;
    if (allocate)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "The library allocates only host memory: allocate "
                                               "on the GPU yourself, and register that.");
    if ((flags & MEMORY_FLAGS) == MEMORY_FLAGS)
        return SN_FAIL(SENNIT_ERR_INVALID, "Memory is either named or detected, not both.");
    return size == 0 ? SENNIT_OK
                     : sn_gpu_find(flags & SENNIT_REGION_CUDA ? &sn_cuda_driver : NULL, data, size,
                                   found);
}

static int32_t create(struct sn_context *context, void *data, uint64_t size, bool allocate,
                      const sennit_region_options *given, sennit_region **result)
{
    sennit_region_options options;
    struct sn_region *region;
    struct sn_gpu_allocation found = {0};
    int32_t status = sn_require(result, "region");
    if (status < 0 || (status = sn_read_options(&options, sizeof options, given)) < 0 ||
        (status = sn_check_flags(options.rights, SN_ALL_RIGHTS)) < 0 ||
        (status = sn_check_flags(options.flags, ALL_FLAGS)) < 0)
        return status;
    uint32_t rights = options.rights ? options.rights : SN_ALL_RIGHTS;
    bool aligned = (rights & SENNIT_RIGHT_ATOMIC) && !(options.flags & SENNIT_REGION_ANY_ALIGNMENT);
    if ((status = check_memory(data, size, aligned, allocate)) < 0 ||
        (status = find_gpu(data, size, options.flags, allocate, &found)) < 0 ||
        (status = sn_region_create(&context->regions, found.gpu, data, size, rights, allocate,
                                   &region)) < 0)
        return status;
    region->by_address = options.flags & SENNIT_REGION_BY_ADDRESS;
    region->peers_may_read = options.flags & SENNIT_REGION_PEERS_MAY_READ;
    if (options.flags & SENNIT_REGION_DEVICE_ATOMICS)
        status = sn_region_use_device_atomics(&context->regions, region);
    if (status >= 0 && (options.flags & SENNIT_REGION_INHERITABLE))
        status = sn_region_bequeath(region);
    if (status >= 0 && !sn_object_prepare(&region->object, context->gate))
        status = sn_fail_memory();
    if (status < 0) {
        sn_region_destroy(&context->regions, region);
        return status;
    }
    context->references++;
    *result = sn_object_publish(&region->object, context->gate, SN_HANDLE_REGION);
    return SENNIT_OK;
}

int32_t sennit_region_register(sennit_context *handle, void *data, uint64_t size,
                               const sennit_region_options *options, sennit_region **region)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    return sn_leave_gate(context->gate, create(context, data, size, false, options, region));
}

int32_t sennit_region_allocate(sennit_context *handle, uint64_t size,
                               const sennit_region_options *options, sennit_region **region)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    return sn_leave_gate(context->gate, create(context, NULL, size, true, options, region));
}

int32_t sennit_region_revoke(sennit_region *handle)
{
    struct sn_context *context;
    struct sn_region *region = enter_region(handle, &context);
    if (!region)
        return sn_bad_handle();
    sn_region_revoke(&context->regions, region);
    return sn_leave_gate(context->gate, SENNIT_OK);
}

int32_t sennit_region_release(sennit_region *handle)
{
    struct sn_context *context;
    struct sn_region *region = enter_region(handle, &context);
    if (!region)
        return sn_bad_handle();
    sn_slot_invalidate(region->object.slot);
    sn_object_finish(&region->object, context->gate);
    sn_region_destroy(&context->regions, region);
    sn_leave_gate(context->gate, SENNIT_OK);
    sn_context_unreference(context);
    return SENNIT_OK;
}

int32_t sennit_region_query(sennit_region *handle, sennit_region_info *info)
{
    struct sn_context *context;
    struct sn_region *region = enter_region(handle, &context);
    if (!region)
        return sn_bad_handle();
    const sennit_region_info known = {.rights = region->rights,
                                      .data = region->data,
                                      .length = region->length,
                                      .writes = region->writes};
    return sn_leave_gate(context->gate, sn_write_info(info, &known, sizeof known));
}

int32_t sennit_region_pack_key(sennit_region *handle, uint32_t rights, void *blob,
                               uint32_t capacity)
{
    struct sn_context *context;
    struct sn_region *region = enter_region(handle, &context);
    if (!region)
        return sn_bad_handle();
    int32_t status = sn_check_flags(rights, SN_ALL_RIGHTS);
    if (status >= 0 && region->rights == 0)
        status = SN_FAIL(SENNIT_ERR_CLOSED, "The region has been revoked.");
    if (status >= 0 && (rights & ~region->rights))
        status = SN_FAIL(SENNIT_ERR_DENIED, "A key cannot have rights that its region lacks.");
    uint64_t rkey;
    rights = rights ? rights : region->rights;
    if (status < 0 || (status = sn_region_rkey(&context->regions, region, rights, &rkey)) < 0)
        return sn_leave_gate(context->gate, status);
    struct sn_packed_key key = sn_key_pack(region, rights);
    sn_key_add_rkey(&key, rkey);
    sn_key_add_atomic_rkey(&key, sn_region_atomic_rkey(&context->regions, region, rights));
    if ((rights & SENNIT_RIGHT_READ) && !region->gpu && !(key.flags & SN_KEY_ALLOCATED) &&
        context->settings.number[SN_SETTING_SHM_SINGLE_COPY] != SN_SINGLE_COPY_OFF)
        sn_key_add_beacon(&key, (uintptr_t)&region->beacon ^ context->regions.address_mask);
    return sn_leave_gate(context->gate, sn_write_blob(blob, capacity, &key, sn_key_size(&key)));
}
