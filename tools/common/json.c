/* SPDX-License-Identifier: MIT */

#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* The length of the well-formed multi-byte character at `at`, or 0. */
static int utf8_length(const unsigned char *at)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (at[0] < 0xc0 || at[0] > 0xf7)
        return 0;
    int length = 2 + (at[0] >= 0xe0) + (at[0] >= 0xf0);
    uint32_t code = at[0] & (0x7f >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static void print_quoted(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        int length = utf8_length(at);
        if (length) {
            fwrite(at, 1, length, stdout);
            at += length - 1;
        } else if (*at >= 0x80) {
            fputs("\\ufffd", stdout);
        } else if (*at < ' ' || *at == 0x7f) {
            printf("\\u%04x", *at);
        } else {
            if (*at == '"' || *at == '\\')
                putchar('\\');
            putchar(*at);
        }
    }
    putchar('"');
}

static void begin_value(struct json *json, const char *key)
{
    if (json->needs_comma)
        fputs(", ", stdout);
    json->needs_comma = true;
    if (key) {
        print_quoted(key);
        fputs(": ", stdout);
    }
}

void json_open(struct json *json, const char *key, char bracket)
{
    begin_value(json, key);
    putchar(bracket);
    json->needs_comma = false;
}

void json_close(struct json *json, char bracket)
{
    putchar(bracket);
    json->needs_comma = true;
}

void json_string(struct json *json, const char *key, const char *value)
{
    begin_value(json, key);
    print_quoted(value);
}

void json_integer(struct json *json, const char *key, uint64_t value)
{
    begin_value(json, key);
    printf("%" PRIu64, value);
}

void json_bool(struct json *json, const char *key, bool value)
{
    begin_value(json, key);
    fputs(value ? "true" : "false", stdout);
}

void json_number(struct json *json, const char *key, double value)
{
    begin_value(json, key);
    if (isfinite(value))
        printf("%.6g", value);
    else
        fputs("null", stdout);
}
