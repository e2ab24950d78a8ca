/* SPDX-License-Identifier: MIT */

#include "options.h"

#include "catalog.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    SWEEP_LIMIT = 4 << 20
};

static const char synopsis[] =
    "Usage: sennit-perf TEST [OPTION...]                      both sides, on this host\n"
    "       sennit-perf --listen HOST:PORT [OPTION...]        the server, for one client\n"
    "       sennit-perf TEST --connect HOST:PORT [OPTION...]  the client\n";

static const char option_help[] =
    "  --transport NAME  Use only this one, such as self, shm or tcp (default: the fastest)\n"
    "  --size SIZES      Bytes: 8, 64k, '1.5 MiB', a list 8,4k,1M or a doubling range 8..1M\n"
    "  --sweep           Every power of two up to 4 MiB, or to the test's usual size if larger\n"
    "  --iters N         Timed iterations for each size, after a tenth as many to warm up\n"
    "  --cpus A,B        Pin this process to CPU A, and the server that it starts to B\n"
    "  --memory KIND     Where both sides' buffers and regions lie: host (the default) or cuda\n"
    "  --regions         Make regions of the local buffers, which RDMA then registers once\n"
    "  --verify          Check every byte, at a cost in speed\n"
    "  --json            Print one JSON object for each size, one to a line\n"
    "  --version         Print the library's version\n"
    "  --help            Print this text\n";

static _Noreturn void print_help(void)
{
    printf("%s\nTests:\n", synopsis);
    for (const struct test *test = tests; test->name; test++)
        printf("  %-9s %s\n", test->name, test->summary);
    printf("  %-9s %s\n", "check",
           "Verified data through every transport, device and kind of memory");
    printf("\nOptions:\n%s", option_help);
    flush_output();
    exit(0);
}

static _Noreturn void print_version(void)
{
    puts(library_version());
    flush_output();
    exit(0);
}

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Reads a whole number such as "64", "1e6" or "1.5 M", where k is `thousand`. NULL if it is not. */
static const char *read_quantity(const char *text, double thousand, uint64_t *quantity)
{
    static const char prefixes[] = "kmgt";
    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end;
    double value = strtod(text, &end);
    text = skip_spaces(end);
    const char *prefix = *text ? strchr(prefixes, tolower((unsigned char)*text)) : NULL;
    if (prefix) {
        for (const char *step = prefixes; step <= prefix; step++)
            value *= thousand;
        text++;
    }
    if (value > (double)MAX_QUANTITY || value != (double)(uint64_t)value)
        return NULL;
    *quantity = (uint64_t)value;
    return text;
}

static uint64_t parse_size(const char *text)
{
    uint64_t size;
    const char *rest = read_quantity(text, 1024, &size);
    if (rest && isalpha((unsigned char)rest[-1]) && tolower((unsigned char)*rest) == 'i')
        rest++;
    if (rest && tolower((unsigned char)*rest) == 'b')
        rest++;
    if (!rest || *skip_spaces(rest))
        fail_usage("--size takes whole bytes up to 1 TiB, such as 8, 64k or 1.5MiB, not '%s'",
                   text);
    return size;
}

static uint64_t parse_iterations(const char *text)
{
    uint64_t count;
    const char *rest = read_quantity(text, 1000, &count);
    if (!rest || *skip_spaces(rest) || count == 0)
        fail_usage("--iters takes a whole number from 1, such as 5000, 20k or 1e6, not '%s'", text);
    return count;
}

static void add_size(struct options *options, uint64_t size)
{
    if (options->size_count == MAX_SIZES)
        fail_usage("--size takes at most %d sizes", MAX_SIZES);
    options->sizes[options->size_count++] = size;
}

/* Doubles from `first`, and ends exactly at `last`. */
static void add_range(struct options *options, uint64_t first, uint64_t last)
{
    if (first > last)
        fail_usage("--size takes a range from small to large, not %" PRIu64 "..%" PRIu64, first,
                   last);
    for (uint64_t size = first; size < last; size = size ? size * 2 : 1)
        add_size(options, size);
    add_size(options, last);
}

static void parse_sizes(struct options *options, const char *text)
{
    char *copy = memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        char *dots = strstr(item, "..");
        if (dots)
            *dots = '\0';
        uint64_t first = parse_size(item);
        add_range(options, first, dots ? parse_size(dots + 2) : first);
    }
    free(copy);
}

/* Reads decimal digits for a number below `limit`. Returns what follows them, or NULL. */
static const char *read_number(const char *text, long limit, int *number)
{
    char *end;
    text = skip_spaces(text);
    long value = strtol(text, &end, 10);
    if (!isdigit((unsigned char)*text) || value >= limit)
        return NULL;
    *number = (int)value;
    return skip_spaces(end);
}

static void parse_cpus(struct options *options, const char *text)
{
    const char *rest = read_number(text, CPU_SETSIZE, &options->cpus[0]);
    if (rest && *rest == ',')
        rest = read_number(rest + 1, CPU_SETSIZE, &options->cpus[1]);
    if (!rest || *rest)
        fail_usage("--cpus takes one or two CPU numbers, such as 0,1, not '%s'", text);
}

static void parse_place(struct options *options, enum role role, const char *text)
{
    static char host[256];
    if (options->role != BOTH_SIDES)
        fail_usage("give only one --listen or --connect");
    const char *colon = strrchr(text, ':');
    int port = 0;
    const char *rest = colon ? read_number(colon + 1, 65536, &port) : NULL;
    if (!rest || *rest || colon == text || (size_t)(colon - text) >= sizeof host)
        fail_usage("expected HOST:PORT, such as node1:7400 or [::1]:7400, not '%s'", text);
    int bracketed = text[0] == '[' && colon[-1] == ']';
    memcpy(host, text + bracketed, colon - text - (bracketed ? 2 : 0));
    options->role = role;
    options->host = host;
    options->port = port;
}

static void parse_test(struct options *options, const char *name)
{
    if (options->test || options->check)
        fail_usage("unexpected argument '%s'", name);
    options->check = strcasecmp(name, "check") == 0;
    options->test = find_test(name);
    if (options->test || options->check)
        return;
    char names[256] = "";
    for (const struct test *test = tests; test->name; test++)
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", test->name);
    fail_usage("there is no test '%s'; the tests are:%s check", name, names);
}

static void settle_sizes(struct options *options, bool sweep)
{
    const struct test *test = options->test;
    if (sweep && options->size_count)
        fail_usage("give --size or --sweep, not both");
    if (sweep) {
        uint64_t last = test->default_size > SWEEP_LIMIT ? test->default_size : SWEEP_LIMIT;
        add_range(options, test->size_step, last < test->max_size ? last : test->max_size);
    }
    if (!options->size_count)
        add_size(options, test->default_size);
    for (uint32_t i = 0; i < options->size_count; i++) {
        if (!test_takes_size(test, options->sizes[i]))
            fail_usage("%s takes multiples of %" PRIu64 " from %" PRIu64 " to %" PRIu64
                       " bytes, not %" PRIu64,
                       test->name, test->size_step, test->min_size, test->max_size,
                       options->sizes[i]);
    }
}

static void settle(struct options *options, bool sweep)
{
    if (options->role != BOTH_SIDES && options->transport &&
        strcasecmp(options->transport, "self") == 0)
        fail_usage("self joins a process only to itself: leave out --listen and --connect");
    if (options->role == SERVER) {
        if (options->test || options->size_count || sweep || options->iterations ||
            options->verify || options->cuda || options->regions)
            fail_usage("the client chooses the test, its sizes, --iters, --memory, --regions and "
                       "--verify");
        return;
    }
    if (options->check) {
        if (options->size_count || sweep || options->iterations || options->cuda ||
            options->regions || options->json)
            fail_usage("check chooses its own sizes, iterations and memory, and prints only text");
        if (options->transport && strcasecmp(options->transport, "self") == 0)
            fail_usage("check runs between two processes, which self cannot join");
        return;
    }
    if (!options->test)
        fail_usage("name a test, such as tag-lat");
    if (options->test->lends && options->cuda)
        fail_usage("loans are host memory, so %s takes no --memory cuda", options->test->name);
    settle_sizes(options, sweep);
}

void parse_options(struct options *options, int argc, char **argv)
{
    /* getopt gives 1 for an argument that is no option. */
    enum {
        TEST = 1,
        TRANSPORT,
        SIZE,
        SWEEP,
        ITERS,
        CPUS,
        MEMORY,
        REGIONS,
        VERIFY,
        JSON,
        VERSION,
        LISTEN,
        CONNECT
    };
    static const struct option known[] = {
        {"transport", required_argument, NULL, TRANSPORT},
        {"size", required_argument, NULL, SIZE},
        {"sweep", no_argument, NULL, SWEEP},
        {"iters", required_argument, NULL, ITERS},
        {"cpus", required_argument, NULL, CPUS},
        {"memory", required_argument, NULL, MEMORY},
        {"regions", no_argument, NULL, REGIONS},
        {"verify", no_argument, NULL, VERIFY},
        {"json", no_argument, NULL, JSON},
        {"listen", required_argument, NULL, LISTEN},
        {"connect", required_argument, NULL, CONNECT},
        {"version", no_argument, NULL, VERSION},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool sweep = false;
    *options = (struct options){.cpus = {-1, -1}};
    for (int option; (option = getopt_long(argc, argv, "-:h", known, NULL)) != -1;) {
        switch (option) {
        case TEST:
            parse_test(options, optarg);
            break;
        case TRANSPORT:
            options->transport = optarg;
            break;
        case SIZE:
            parse_sizes(options, optarg);
            break;
        case SWEEP:
            sweep = true;
            break;
        case ITERS:
            options->iterations = parse_iterations(optarg);
            break;
        case CPUS:
            parse_cpus(options, optarg);
            break;
        case MEMORY:
            options->cuda = strcasecmp(optarg, "cuda") == 0;
            if (!options->cuda && strcasecmp(optarg, "host") != 0)
                fail_usage("--memory takes host or cuda, not '%s'", optarg);
            break;
        case REGIONS:
            options->regions = true;
            break;
        case VERIFY:
            options->verify = true;
            break;
        case JSON:
            options->json = true;
            break;
        case LISTEN:
        case CONNECT:
            parse_place(options, option == LISTEN ? SERVER : CLIENT, optarg);
            break;
        case VERSION:
            print_version();
        case 'h':
            print_help();
        default:
            fail_option(option, argv);
        }
    }
    for (; optind < argc; optind++)
        parse_test(options, argv[optind]);
    settle(options, sweep);
}
