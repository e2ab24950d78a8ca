/* SPDX-License-Identifier: MIT */

#include "tool.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void print_note(const char *kind, const char *text)
{
    /* Buffered, so that the lines of two processes that share the stream do not interleave. */
    static char buffer[BUFSIZ];
    fflush(stdout);
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
    fprintf(stderr, "%s: %s", program_invocation_short_name, kind);
    print_plain(stderr, text);
    fputc('\n', stderr);
}

__attribute__((format(printf, 1, 0))) static void print_error(const char *format, va_list arguments)
{
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    print_note("", text);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    exit(1);
}

void fail_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    fprintf(stderr, "See '%s --help'.\n", program_invocation_short_name);
    exit(2);
}

void fail_option(int result, char *const *argv)
{
    if (result == ':')
        fail_usage("%s needs a value", argv[optind - 1]);
    if (strncmp(argv[optind - 1], "--", 2) != 0 || (optopt > ' ' && optopt <= '~'))
        fail_usage("there is no option '-%c'", optopt);
    fail_usage("there is no option '%s'", argv[optind - 1]);
}

void fail_call(const char *action)
{
    char cause[1024];
    sennit_last_error(cause, sizeof cause);
    fail("cannot %s: %s", action, cause);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        fail("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

void print_plain(FILE *stream, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at == 0x7f)
            fprintf(stream, "\\x%02x", *at);
        else
            fputc(*at, stream);
    }
}

const char *library_version(void)
{
    static char version[40];
    sennit_library_info library = {.size = sizeof library};
    must(sennit_library_query(&library), "query the library");
    snprintf(version, sizeof version, "%" PRIu32 ".%" PRIu32 ".%" PRIu32, library.version_major,
             library.version_minor, library.version_patch);
    return version;
}

void flush_output(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", strerror(errno));
}

char *read_warnings(sennit_context *context)
{
    uint32_t room = must(sennit_context_warnings(context, NULL, 0), "read the warnings") + 1;
    char *text = allocate(room, 1);
    must(sennit_context_warnings(context, text, room), "read the warnings");
    return text;
}

void print_warnings(sennit_context *context)
{
    char *text = read_warnings(context);
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        print_note("warning: ", line);
    free(text);
}
