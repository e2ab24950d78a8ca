/* SPDX-License-Identifier: MIT */

/* Writes JSON to standard output. `key` is NULL at the top and inside an array. */

#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>

struct json {
    bool needs_comma;
};

/* `bracket` is '{' or '[', and then '}' or ']'. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);

/* Bytes that are not UTF-8 become U+FFFD. */
void json_string(struct json *json, const char *key, const char *value);
void json_integer(struct json *json, const char *key, uint64_t value);
void json_bool(struct json *json, const char *key, bool value);

/* A value that is not finite becomes null. */
void json_number(struct json *json, const char *key, double value);

#endif
