#include "base/text.h"

#include <stdio.h>

struct sn_text sn_text_on(char *data, size_t capacity)
{
    if (capacity > 0)
        data[0] = '\0';
    return (struct sn_text){data, capacity, 0};
}

/* The length of the UTF-8 sequence that `first` starts, or 0. */
static size_t sequence_length(uint8_t first)
{
    if (first < 0x80)
        return 1;
    if (first < 0xc2 || first > 0xf4)
        return 0;
    return first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

/* Bindings decode these strings, so a cut must not leave half a character. */
static void drop_split_character(char *data, size_t length)
{
    size_t start = length;
    while (start > 0 && ((uint8_t)data[start - 1] & 0xc0) == 0x80)
        start--;
    if (start > 0 && sequence_length((uint8_t)data[start - 1]) > length - start + 1)
        data[start - 1] = '\0';
}

void sn_text_add_list(struct sn_text *text, const char *format, va_list arguments)
{
    size_t room = sn_excess(text->capacity, text->length);
    int added = vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
    if (added < 0)
        return;
    text->length += (size_t)added;
    if (room > 0 && (size_t)added >= room)
        drop_split_character(text->data, text->capacity - 1);
}

void sn_text_add(struct sn_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    sn_text_add_list(text, format, arguments);
    va_end(arguments);
}

static bool is_printable(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return !control && !layout && !surrogate && code <= 0x10ffff;
}

/* The length of the printable character at `bytes`, or 0. */
static size_t printable_length(const uint8_t *bytes, size_t size)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = sequence_length(bytes[0]);
    if (length == 0 || length > size)
        return 0;
    uint32_t code = length == 1 ? bytes[0] : bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    return code >= least[length] && is_printable(code) ? length : 0;
}

void sn_text_add_escaped(struct sn_text *text, const void *bytes, size_t size)
{
    const uint8_t *at = bytes;
    for (size_t done = 0; done < size;) {
        size_t length = printable_length(at + done, size - done);
        if (length > 0)
            sn_text_add(text, "%.*s", (int)length, (const char *)at + done);
        else
            sn_text_add(text, "\\x%02x", at[done]);
        done += length > 0 ? length : 1;
    }
}

struct sn_quoted sn_quote(const char *string)
{
    struct sn_quoted quoted;
    struct sn_text text = sn_text_on(quoted.text, sizeof quoted.text);
    sn_text_add_escaped(&text, string, strnlen(string, sizeof quoted.text));
    return quoted;
}
