/* SPDX-License-Identifier: MIT */

/* sennit-info: the library's version, transports, devices and settings, as this process sees them.
 */

#include "common/json.h"
#include "common/places.h"
#include "common/tool.h"
#include "reach.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: sennit-info [--json]\n"
    "       sennit-info [--json] [--timeout SECONDS] --reach ADDRESS-OR-HOST:PORT\n"
    "\n"
    "Shows the library's transports and devices, why any is unavailable, and every setting with\n"
    "its meaning and its value under the SENNIT_ variables of this environment.\n"
    "\n"
    "  --reach TARGET     Try each route to a peer, and say what became of it. TARGET is a\n"
    "                     listener's HOST:PORT, a worker's address in hexadecimal, or a file\n"
    "                     (- for standard input) with the address\n"
    "  --timeout SECONDS  How long --reach waits for an answer (default 3)\n"
    "  --json             Print one JSON object\n"
    "  --version          Print the library's version\n"
    "  --help             Print this text\n";

static const struct {
    uint32_t bit;
    const char *name;
} features[] = {
    {SENNIT_FEATURE_TAGS, "tags"},
    {SENNIT_FEATURE_ACTIVE_MESSAGES, "active-messages"},
    {SENNIT_FEATURE_STREAMS, "streams"},
    {SENNIT_FEATURE_ONE_SIDED, "one-sided"},
    {SENNIT_FEATURE_ATOMICS, "atomics"},
    {SENNIT_FEATURE_THREADS, "threads"},
    {SENNIT_FEATURE_RDMA, "rdma"},
    {SENNIT_FEATURE_CUDA, "cuda"},
    {SENNIT_FEATURE_TLS, "tls"},
    {SENNIT_FEATURE_COLLECTIVES, "collectives"},
    {SENNIT_FEATURE_ATOMIC_ARRAYS, "atomic-arrays"},
    {SENNIT_FEATURE_STRIDED, "strided"},
    {SENNIT_FEATURE_FAILOVER, "failover"},
};

/* Whether a call that describes one item of a list found it. */
static bool found(int32_t status)
{
    return status != SENNIT_ERR_NOT_FOUND && must(status, "describe the context") == SENNIT_OK;
}

static const char *origin_name(uint32_t origin)
{
    static const char *const names[] = {[SENNIT_ORIGIN_DEFAULT] = "default",
                                        [SENNIT_ORIGIN_ENVIRONMENT] = "environment",
                                        [SENNIT_ORIGIN_OPTIONS] = "options"};
    return origin < COUNT_OF(names) ? names[origin] : "unknown";
}

/* ---- Text --------------------------------------------------------------------------------- */

static void print_line(const char *label, const char *text)
{
    fputs(label, stdout);
    print_plain(stdout, text);
    putchar('\n');
}

static void print_library(const sennit_library_info *library, const char *version)
{
    printf("Sennit %s, wire format %" PRIu32 "\nFeatures:", version, library->wire_version);
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        if (library->features & features[i].bit)
            printf(" %s", features[i].name);
    }
    putchar('\n');
}

static void print_transports(sennit_context *context)
{
    sennit_transport_info info = {.size = sizeof info};
    puts("\nTransports");
    for (uint32_t i = 0; found(sennit_context_transport(context, i, &info)); i++) {
        printf("  %-5s %s\n", info.name, info.summary);
        if (!(info.flags & SENNIT_TRANSPORT_AVAILABLE))
            print_line("        Unavailable: ", info.why_unavailable);
        printf("        Ranked at a nominal %" PRIu64 " ns and %.3g GiB/s\n", info.latency_ns,
               (double)info.bytes_per_second / (1 << 30));
        printf("        Frames of up to %" PRIu64 " bytes, bulk pieces of up to %" PRIu64 "%s\n",
               info.max_frame, info.max_bulk,
               info.flags & SENNIT_TRANSPORT_MAPS_REGIONS ? "; maps regions into peers" : "");
    }
}

static void print_devices(sennit_context *context)
{
    sennit_device_info info = {.size = sizeof info};
    puts("\nDevices");
    for (uint32_t i = 0; found(sennit_context_device(context, i, &info)); i++) {
        printf("  %-5s %-7s ", info.transport,
               info.flags & SENNIT_DEVICE_IN_USE ? "in use" : "unused");
        print_plain(stdout, info.name);
        print_line("  ", info.address);
        char place[4096];
        describe_place(&info, place, sizeof place);
        if (place[0])
            print_line("        ", place);
    }
}

static void print_settings(sennit_context *context)
{
    sennit_setting_info info = {.size = sizeof info};
    puts("\nSettings");
    for (uint32_t i = 0; found(sennit_context_setting(context, i, &info)); i++) {
        printf("  %s = ", info.variable);
        print_plain(stdout, info.value);
        if (info.origin != SENNIT_ORIGIN_DEFAULT)
            printf("  (from the %s; the default is %s)", origin_name(info.origin),
                   info.default_value);
        printf("\n        %s\n        Accepts: %s\n", info.meaning, info.accepts);
    }
}

/* ---- JSON --------------------------------------------------------------------------------- */

static void write_library(struct json *json, const sennit_library_info *library,
                          const char *version)
{
    json_string(json, "version", version);
    json_integer(json, "wire_version", library->wire_version);
    json_open(json, "features", '[');
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        if (library->features & features[i].bit)
            json_string(json, NULL, features[i].name);
    }
    json_close(json, ']');
}

static void write_transports(struct json *json, sennit_context *context)
{
    sennit_transport_info info = {.size = sizeof info};
    json_open(json, "transports", '[');
    for (uint32_t i = 0; found(sennit_context_transport(context, i, &info)); i++) {
        json_open(json, NULL, '{');
        json_string(json, "name", info.name);
        json_string(json, "summary", info.summary);
        json_bool(json, "available", info.flags & SENNIT_TRANSPORT_AVAILABLE);
        json_string(json, "why_unavailable", info.why_unavailable);
        json_bool(json, "maps_regions", info.flags & SENNIT_TRANSPORT_MAPS_REGIONS);
        json_integer(json, "latency_ns", info.latency_ns);
        json_integer(json, "bytes_per_second", info.bytes_per_second);
        json_integer(json, "max_frame", info.max_frame);
        json_integer(json, "max_bulk", info.max_bulk);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_devices(struct json *json, sennit_context *context)
{
    sennit_device_info info = {.size = sizeof info};
    json_open(json, "devices", '[');
    for (uint32_t i = 0; found(sennit_context_device(context, i, &info)); i++) {
        json_open(json, NULL, '{');
        json_string(json, "name", info.name);
        json_string(json, "transport", info.transport);
        json_string(json, "address", info.address);
        json_bool(json, "in_use", info.flags & SENNIT_DEVICE_IN_USE);
        write_place(json, &info);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_settings(struct json *json, sennit_context *context)
{
    sennit_setting_info info = {.size = sizeof info};
    json_open(json, "settings", '[');
    for (uint32_t i = 0; found(sennit_context_setting(context, i, &info)); i++) {
        json_open(json, NULL, '{');
        json_string(json, "name", info.name);
        json_string(json, "variable", info.variable);
        json_string(json, "value", info.value);
        json_string(json, "origin", origin_name(info.origin));
        json_string(json, "default", info.default_value);
        json_string(json, "meaning", info.meaning);
        json_string(json, "accepts", info.accepts);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_warnings(struct json *json, sennit_context *context)
{
    char *text = read_warnings(context);
    json_open(json, "warnings", '[');
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_string(json, NULL, line);
    json_close(json, ']');
    free(text);
}

/* ---- The command -------------------------------------------------------------------------- */

enum action {
    SHOW_TEXT,
    SHOW_JSON,
    SHOW_VERSION,
    SHOW_HELP,
    SET_TARGET,
    SET_TIMEOUT
};

struct command {
    enum action action;
    /* NULL without --reach. */
    const char *target;
    double seconds;
};

static double parse_seconds(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || (*end && strcmp(end, "s") != 0) || !(seconds > 0 && seconds <= 86400))
        fail_usage("--timeout takes a number of seconds up to 86400, not '%s'", text);
    return seconds;
}

static struct command parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {{"json", no_argument, NULL, SHOW_JSON},
                                          {"reach", required_argument, NULL, SET_TARGET},
                                          {"timeout", required_argument, NULL, SET_TIMEOUT},
                                          {"version", no_argument, NULL, SHOW_VERSION},
                                          {"help", no_argument, NULL, SHOW_HELP},
                                          {0}};
    struct command command = {.action = SHOW_TEXT, .seconds = 3};
    for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (option == '?' || option == ':')
            fail_option(option, argv);
        if (option == SET_TARGET)
            command.target = optarg;
        else if (option == SET_TIMEOUT)
            command.seconds = parse_seconds(optarg);
        else
            command.action = option == 'h' ? SHOW_HELP : (enum action)option;
    }
    if (optind < argc)
        fail_usage("unexpected argument '%s'", argv[optind]);
    return command;
}

static void describe(const sennit_library_info *library, const char *version, bool as_json)
{
    sennit_context *context;
    must(sennit_context_create(NULL, &context), "create a context");
    if (as_json) {
        struct json json = {0};
        json_open(&json, NULL, '{');
        write_library(&json, library, version);
        write_transports(&json, context);
        write_devices(&json, context);
        write_settings(&json, context);
        write_warnings(&json, context);
        json_close(&json, '}');
        putchar('\n');
    } else {
        print_library(library, version);
        print_transports(context);
        print_devices(context);
        print_settings(context);
        print_warnings(context);
    }
    sennit_context_release(context);
}

int main(int argc, char **argv)
{
    const struct command command = parse_arguments(argc, argv);
    const enum action action = command.action;
    bool succeeded = true;
    sennit_library_info library = {.size = sizeof library};
    must(sennit_library_query(&library), "query the library");
    const char *version = library_version();

    if (action == SHOW_HELP)
        fputs(usage, stdout);
    else if (action == SHOW_VERSION)
        puts(version);
    else if (command.target)
        succeeded = reach(command.target, command.seconds, action == SHOW_JSON);
    else
        describe(&library, version, action == SHOW_JSON);
    flush_output();
    return succeeded ? 0 : 1;
}
