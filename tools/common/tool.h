/* SPDX-License-Identifier: MIT */

/* What the command-line tools share: failing with a clear line, and printing foreign text. */

#ifndef TOOLS_TOOL_H
#define TOOLS_TOOL_H

#include <sennit.h>
#include <stddef.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Prints one line on standard error and exits with 1, or for a wrong command line with 2. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Explains the '?' or ':' that getopt_long has just returned. */
_Noreturn void fail_option(int result, char *const *argv);

/* Fails with "cannot <action>" and the library's sentence for its latest refusal. */
_Noreturn void fail_call(const char *action);

/* Passes on the result of a library call, unless it is an error. */
static inline int32_t must(int32_t result, const char *action)
{
    if (result < 0)
        fail_call(action);
    return result;
}

/* Zeroed memory, or failure. */
void *allocate(size_t count, size_t size);

/* Prints `text` with its control characters escaped, so that it cannot drive a terminal. */
void print_plain(FILE *stream, const char *text);

/* The version of the library that is loaded, such as "1.0.0". */
const char *library_version(void);

/* Fails if anything printed so far could not be written. */
void flush_output(void);

/* The context's warnings, one to a line. The caller frees them. */
char *read_warnings(sennit_context *context);

/* Prints them on standard error. */
void print_warnings(sennit_context *context);

#endif
