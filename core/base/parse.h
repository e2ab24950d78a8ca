/* Reads values as people type them. None of this depends on the locale. */
#ifndef SN_BASE_PARSE_H
#define SN_BASE_PARSE_H

#include "base/basics.h"

struct sn_span {
    const char *data;
    size_t size;
};

static inline struct sn_span sn_span_of(const char *string)
{
    return (struct sn_span){string, strlen(string)};
}

/* Strips white space, line ends, a byte-order mark and matching quotes. */
struct sn_span sn_parse_trim(struct sn_span text);

/* A host as a certificate names it: trimmed, and with no brackets, final dot or IPv6 scope. */
struct sn_span sn_parse_host(struct sn_span text);

/* Compares without regard to case, and takes '-' for '_'. */
bool sn_parse_is(struct sn_span text, const char *word);

/* Takes the next item of a list that is separated by commas, semicolons or spaces. */
bool sn_parse_next_item(struct sn_span *list, struct sn_span *item);

/* "4096", "64k", "64 KiB", "1.5MB", "0x1000". Every prefix is a power of 1024. */
bool sn_parse_size(struct sn_span text, uint64_t *bytes);

/* "1.5s", "250 ms", "2min". Only 0 may go without a unit. */
bool sn_parse_duration(struct sn_span text, uint64_t *nanoseconds);

/* "1-9", with a hyphen, a dash, a colon or two dots. One number is a range of one. */
bool sn_parse_range(struct sn_span text, uint64_t *first, uint64_t *last);

/* How many single-character edits turn one into the other, as sn_parse_is compares. */
size_t sn_parse_distance(struct sn_span text, const char *word);

#endif
