/* Builds bounded strings, and keeps foreign bytes from becoming anything but text. */
#ifndef SN_BASE_TEXT_H
#define SN_BASE_TEXT_H

#include "base/basics.h"

#include <stdarg.h>

/* `length` is what the text would be without the bound. */
struct sn_text {
    char *data;
    size_t capacity, length;
};

struct sn_text sn_text_on(char *data, size_t capacity);
void sn_text_add(struct sn_text *text, const char *format, ...) SN_PRINTF(2);
void sn_text_add_list(struct sn_text *text, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* Adds valid, printable UTF-8 as it is, and every other byte as \xNN. */
void sn_text_add_escaped(struct sn_text *text, const void *bytes, size_t size);

/* An escaped copy, cut to fit, to pass to a format as `sn_quote(string).text`. */
struct sn_quoted {
    char text[100];
};
struct sn_quoted sn_quote(const char *string);

#endif
