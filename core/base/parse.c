#include "base/parse.h"

#include "base/clock.h"

/* A unit's spellings are separated by spaces. */
struct unit {
    const char *spellings;
    uint64_t value;
};

static const struct unit size_units[] = {
    {"b byte bytes", 1},
    {"k kb ki kib", UINT64_C(1) << 10},
    {"m mb mi mib", UINT64_C(1) << 20},
    {"g gb gi gib", UINT64_C(1) << 30},
    {"t tb ti tib", UINT64_C(1) << 40},
    {NULL, 0},
};

static const struct unit time_units[] = {
    {"ns nsec nanosecond nanoseconds", 1},
    {"us \xc2\xb5s \xce\xbcs usec microsecond microseconds", SN_MICROSECOND},
    {"ms msec millisecond milliseconds", SN_MILLISECOND},
    {"s sec secs second seconds", SN_SECOND},
    {"m min mins minute minutes", 60 * SN_SECOND},
    {"h hr hour hours", 3600 * SN_SECOND},
    {NULL, 0},
};

static const char *const blanks[] = {" ", "\t", "\r", "\n", "\xc2\xa0", "\xef\xbb\xbf"};
static const char *const quotes[][2] = {
    {"\"", "\""}, {"'", "'"}, {"\xe2\x80\x9c", "\xe2\x80\x9d"}, {"\xe2\x80\x98", "\xe2\x80\x99"}};

static char fold(char c)
{
    if (c == '-')
        return '_';
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool same(struct sn_span a, struct sn_span b)
{
    for (size_t i = 0; i < a.size && i < b.size; i++) {
        if (fold(a.data[i]) != fold(b.data[i]))
            return false;
    }
    return a.size == b.size;
}

bool sn_parse_is(struct sn_span text, const char *word)
{
    return same(text, sn_span_of(word));
}

static void skip(struct sn_span *text, size_t count)
{
    text->data += count;
    text->size -= count;
}

/* Strips both affixes, if both are there. */
static bool strip(struct sn_span *text, const char *prefix, const char *suffix)
{
    size_t front = strlen(prefix), back = strlen(suffix);
    if (text->size < front + back || !sn_parse_is((struct sn_span){text->data, front}, prefix) ||
        !sn_parse_is((struct sn_span){text->data + text->size - back, back}, suffix))
        return false;
    skip(text, front);
    text->size -= back;
    return true;
}

struct sn_span sn_parse_trim(struct sn_span text)
{
    for (size_t before = SIZE_MAX; text.size != before;) {
        before = text.size;
        for (size_t i = 0; i < SN_COUNT(blanks); i++) {
            strip(&text, blanks[i], "");
            strip(&text, "", blanks[i]);
        }
        for (size_t i = 0; i < SN_COUNT(quotes); i++)
            strip(&text, quotes[i][0], quotes[i][1]);
    }
    return text;
}

static bool separates(char c)
{
    return c != '\0' && strchr(",; \t\r\n\"'", c);
}

struct sn_span sn_parse_host(struct sn_span text)
{
    text = sn_parse_trim(text);
    if (text.size >= 2 && text.data[0] == '[' && text.data[text.size - 1] == ']')
        text = (struct sn_span){text.data + 1, text.size - 2};
    const char *scope = memchr(text.data, '%', text.size);
    if (scope && memchr(text.data, ':', text.size))
        text.size = (size_t)(scope - text.data);
    text.size -= text.size > 0 && text.data[text.size - 1] == '.';
    return text;
}

bool sn_parse_next_item(struct sn_span *list, struct sn_span *item)
{
    while (list->size > 0) {
        size_t length = 0;
        while (length < list->size && !separates(list->data[length]))
            length++;
        *item = sn_parse_trim((struct sn_span){list->data, length});
        skip(list, sn_max(length, 1));
        if (item->size > 0)
            return true;
    }
    return false;
}

static unsigned digit_value(char c)
{
    c = fold(c);
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : 16;
}

/* Appends digits to `value`. Returns how many, or -1 on overflow. */
static int take_digits(struct sn_span *text, unsigned base, uint64_t *value)
{
    int count = 0;
    for (; text->size > 0; skip(text, 1)) {
        unsigned digit = digit_value(text->data[0]);
        if (text->data[0] == '_' && count > 0)
            continue;
        if (digit >= base)
            break;
        if (__builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit, value))
            return -1;
        count++;
    }
    return count;
}

static uint64_t unit_value(struct sn_span name, const struct unit *units)
{
    for (; units->spellings; units++) {
        struct sn_span list = sn_span_of(units->spellings), spelling;
        while (sn_parse_next_item(&list, &spelling)) {
            if (same(name, spelling))
                return units->value;
        }
    }
    return 0;
}

static bool parse_quantity(struct sn_span text, const struct unit *units, bool needs_unit,
                           uint64_t *result)
{
    uint64_t digits = 0;
    text = sn_parse_trim(text);
    unsigned base = strip(&text, "0x", "") ? 16 : 10;
    int whole = take_digits(&text, base, &digits);
    int decimals = base == 10 && strip(&text, ".", "") ? take_digits(&text, base, &digits) : 0;
    if (whole < 0 || decimals < 0 || whole + decimals == 0)
        return false;

    text = sn_parse_trim(text);
    /* "65.536" may be a thousands separator, so a fraction needs a unit. */
    if (text.size == 0 && digits != 0 && (needs_unit || decimals > 0))
        return false;
    uint64_t unit = text.size == 0 ? 1 : unit_value(text, units);
    __uint128_t value = (__uint128_t)digits * unit;
    while (decimals-- > 0)
        value /= 10;
    *result = (uint64_t)value;
    return unit != 0 && value <= INT64_MAX;
}

bool sn_parse_size(struct sn_span text, uint64_t *bytes)
{
    return parse_quantity(text, size_units, false, bytes);
}

bool sn_parse_duration(struct sn_span text, uint64_t *nanoseconds)
{
    return parse_quantity(text, time_units, true, nanoseconds);
}

bool sn_parse_range(struct sn_span text, uint64_t *first, uint64_t *last)
{
    static const char *const marks[] = {"-",           ":", "..", "\xe2\x80\x93", "\xe2\x80\x94",
                                        "\xe2\x88\x92"};
    *first = *last = 0;
    text = sn_parse_trim(text);
    if (take_digits(&text, 10, first) <= 0)
        return false;
    text = sn_parse_trim(text);
    if (text.size == 0) {
        *last = *first;
        return true;
    }
    bool has_mark = false;
    for (size_t i = 0; i < SN_COUNT(marks) && !has_mark; i++)
        has_mark = strip(&text, marks[i], "");
    text = sn_parse_trim(text);
    return has_mark && take_digits(&text, 10, last) > 0 && text.size == 0;
}

size_t sn_parse_distance(struct sn_span text, const char *word)
{
    enum {
        LONGEST = 63
    };
    size_t row[LONGEST + 1], length = strnlen(word, LONGEST);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < text.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (fold(text.data[i]) != fold(word[j - 1]));
            diagonal = row[j];
            row[j] = sn_min(replaced, sn_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}
