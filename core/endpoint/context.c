#include "endpoint/context.h"

#include "base/fork.h"
#include "base/secret.h"
#include "transport/interfaces.h"
#include "transport/tls/session.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

static void start_log(struct sn_context *context, const sennit_context_options *options)
{
    const struct sn_settings *settings = &context->settings;
    context->log = (struct sn_log){(uint32_t)settings->number[SN_SETTING_LOG_LEVEL], options->log,
                                   options->log_argument};
    if (options->log && settings->origin[SN_SETTING_LOG_LEVEL] == SENNIT_ORIGIN_DEFAULT)
        context->log.level = SENNIT_LOG_WARNING;
    for (const char *line = settings->warnings; *line;) {
        size_t length = strcspn(line, "\n");
        sn_log(&context->log, SENNIT_LOG_WARNING, "%.*s", (int)length, line);
        line += length + (line[length] != '\0');
    }
}

/* Whether the settings ask for a transport that would carry bytes in the clear, against the rule.
 */
static bool would_expose(const struct sn_context *context, const struct sn_transport *transport)
{
    return context->credentials && !transport->stays_on_host && !transport->encrypts &&
           sn_settings_allow(&context->settings, SN_SETTING_TRANSPORTS, transport->name) &&
           !sn_settings_allow(&context->settings, SN_SETTING_TRUSTED_FABRICS, transport->name);
}

/* A transport that cannot work is only unavailable, unless the cause is worth hearing at once. */
static int32_t probe(struct sn_context *context, const struct sn_transport *transport,
                     struct sn_context_transport *entry)
{
    entry->transport = transport;
    entry->info = (sennit_transport_info){
        .flags = transport->maps_regions ? SENNIT_TRANSPORT_MAPS_REGIONS : 0,
        .name = transport->name,
        .summary = transport->summary,
        .why_unavailable = entry->why_unavailable,
        .latency_ns = transport->latency_ns,
        .bytes_per_second = transport->bytes_per_second};
    int32_t status = would_expose(context, transport)
                         ? SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                                   "it does not encrypt, and is not in the setting trusted_fabrics")
                         : transport->probe(&context->settings, &context->devices, &entry->info);
    if (status == SENNIT_ERR_BAD_SETTING || status == SENNIT_ERR_NO_MEMORY ||
        status == SENNIT_ERR_NO_RESOURCE)
        return status;
    entry->works = status >= 0;
    entry->allowed = entry->works &&
                     sn_settings_allow(&context->settings, SN_SETTING_TRANSPORTS, transport->name);
    context->regions.has_native_access |= entry->allowed && transport->has_native_access;
    context->regions.md = context->devices.md;
    struct sn_text why = sn_text_on(entry->why_unavailable, sizeof entry->why_unavailable);
    if (entry->allowed)
        entry->info.flags |= SENNIT_TRANSPORT_AVAILABLE;
    else
        sn_text_add(&why, "%s", entry->works ? "it is not in the setting transports" : sn_cause());
    return SENNIT_OK;
}

static int32_t probe_transports(struct sn_context *context)
{
    const struct sn_transport *ranked[SN_TRANSPORT_COUNT];
    char names[128];
    struct sn_text text = sn_text_on(names, sizeof names);
    sn_transports_rank(ranked);
    for (size_t i = 0; i < SN_TRANSPORT_COUNT; i++)
        sn_text_add(&text, "%s%s", i > 0 ? ", " : "", ranked[i]->name);
    int32_t status = sn_settings_check_list(&context->settings, SN_SETTING_TRANSPORTS, names);
    if (status >= 0)
        status = sn_settings_check_list(&context->settings, SN_SETTING_TRUSTED_FABRICS,
                                        "none, rc, ud, udp, dc");
    if (status >= 0)
        status = sn_interfaces_check(&context->settings);
    for (size_t i = 0; status >= 0 && i < SN_TRANSPORT_COUNT; i++)
        status = probe(context, ranked[i], &context->transports[i]);
    return status;
}

static int32_t set_up(struct sn_context *context, const sennit_context_options *options)
{
    /* A set-user-id program does not take orders from its caller's environment. */
    bool use_environment =
        !(options->flags & SENNIT_CONTEXT_NO_ENVIRONMENT) && !getauxval(AT_SECURE);
    int32_t status = sn_settings_load(&context->settings, use_environment ? environ : NULL,
                                      options->settings, options->setting_count);
    if (status < 0)
        return status;
    start_log(context, options);
    if ((status = sn_credentials_create(&context->settings, options, &context->credentials)) < 0 ||
        (status = probe_transports(context)) < 0)
        return status;
    if (context->credentials)
        sn_sessions_prepare(context->credentials);
    if (context->devices.md)
        context->devices.md->log = &context->log;
    context->gate = sn_gate_create(context, true);
    if (!context->gate || !sn_object_prepare(&context->object, context->gate))
        return sn_fail_memory();
    sn_object_publish(&context->object, context->gate, SN_HANDLE_CONTEXT);
    return SENNIT_OK;
}

int32_t sn_context_create(const sennit_context_options *options, struct sn_context **result)
{
    uint64_t seed;
    int32_t status = sn_fork_guard();
    if (status < 0 || (status = sn_random(&seed, sizeof seed)) < 0)
        return status;
    struct sn_context *context = calloc(1, sizeof *context);
    if (!context)
        return sn_fail_memory();
    context->references = 1;
    sn_regions_init(&context->regions, seed);
    if ((status = set_up(context, options)) < 0)
        sn_context_unreference(context);
    else
        *result = context;
    return status;
}

void sn_context_unreference(struct sn_context *context)
{
    if (--context->references > 0)
        return;
    if (context->object.slot)
        sn_slot_free(context->object.slot);
    if (context->gate) {
        sn_gate_free_spare_slots(context->gate);
        sn_latch_lock(&context->gate->mailbox);
        sn_gate_unreference_and_unlock(context->gate);
    }
    sn_regions_free(&context->regions);
    if (context->devices.md)
        context->devices.md->close(context->devices.md);
    sn_credentials_free(context->credentials);
    sn_settings_free(&context->settings);
    free(context->devices.at);
    free(context);
}
