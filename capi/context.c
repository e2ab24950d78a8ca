/* The calls on contexts. */
#include "call.h"

static int32_t create(const sennit_context_options *given, sennit_context **handle)
{
    sennit_context_options options;
    struct sn_context *context;
    int32_t status = sn_require(handle, "context");
    if (status < 0 || (status = sn_read_options(&options, sizeof options, given)) < 0 ||
        (status = sn_check_flags(options.flags, SENNIT_CONTEXT_NO_ENVIRONMENT)) < 0)
        return status;
    if (options.setting_count > 0 && !options.settings)
        return sn_require(options.settings, "settings");
    if (options.key_size > 0 && !options.key)
        return sn_require(options.key, "key");
    if ((status = sn_context_create(&options, &context)) >= 0)
        *handle = (sennit_context *)context->object.handle;
    return status;
}

int32_t sennit_context_create(const sennit_context_options *options, sennit_context **context)
{
    return sn_result(create(options, context));
}

int32_t sennit_context_release(sennit_context *handle)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    sn_slot_invalidate(context->object.slot);
    sn_leave_gate(context->gate, SENNIT_OK);
    sn_context_unreference(context);
    return SENNIT_OK;
}

int32_t sennit_context_warnings(sennit_context *handle, char *text, uint32_t capacity)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    return sn_leave_gate(context->gate, sn_write_text(text, capacity, context->settings.warnings));
}

int32_t sennit_context_setting(sennit_context *handle, uint32_t index, sennit_setting_info *info)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    sennit_setting_info known;
    if (!context)
        return sn_bad_handle();
    if (index >= SN_SETTING_COUNT)
        return sn_leave_gate(context->gate, sn_fail_status(SENNIT_ERR_NOT_FOUND));
    sn_settings_describe(&context->settings, index, &known);
    return sn_leave_gate(context->gate, sn_write_info(info, &known, sizeof known));
}

int32_t sennit_context_transport(sennit_context *handle, uint32_t index,
                                 sennit_transport_info *info)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    if (index >= SN_TRANSPORT_COUNT)
        return sn_leave_gate(context->gate, sn_fail_status(SENNIT_ERR_NOT_FOUND));
    return sn_leave_gate(context->gate,
                         sn_write_info(info, &context->transports[index].info, sizeof *info));
}

int32_t sennit_context_device(sennit_context *handle, uint32_t index, sennit_device_info *info)
{
    struct sn_context *context = sn_enter(handle, SN_HANDLE_CONTEXT);
    if (!context)
        return sn_bad_handle();
    if (index >= context->devices.count)
        return sn_leave_gate(context->gate, sn_fail_status(SENNIT_ERR_NOT_FOUND));
    const struct sn_device *device = &context->devices.at[index];
    const sennit_device_info known = {.flags =
                                          (device->in_use ? SENNIT_DEVICE_IN_USE : 0) |
                                          (device->location.has_node ? SENNIT_DEVICE_HAS_NODE : 0),
                                      .name = device->name,
                                      .transport = device->transport->name,
                                      .address = device->address,
                                      .bus_address = device->location.bus_address,
                                      .numa_node = device->location.node,
                                      .distance = device->nearness};
    return sn_leave_gate(context->gate, sn_write_info(info, &known, sizeof known));
}

static int32_t locate(struct sn_location *location, const char *bus_address)
{
    if (!bus_address)
        return sn_require(bus_address, "bus_address");
    if (!sn_locate_by_address(location, bus_address))
        return SN_FAIL(SENNIT_ERR_INVALID, "\"%s\" is not a PCI address such as 0000:3b:00.0.",
                       sn_quote(bus_address).text);
    if (location->depth == 0)
        return SN_FAIL(SENNIT_ERR_NOT_FOUND, "/sys/bus/pci shows no device at %s.",
                       sn_quote(bus_address).text);
    return SENNIT_OK;
}

int32_t sennit_device_distance(const char *bus_address, const char *other)
{
    struct sn_location a, b;
    int32_t status = locate(&a, bus_address);
    if (status >= 0 && (status = locate(&b, other)) >= 0)
        status = (int32_t)sn_distance(&a, &b);
    return sn_result(status);
}
