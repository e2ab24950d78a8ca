#include "base/log.h"

#include "base/text.h"

#include <stdio.h>

void sn_log(const struct sn_log *log, uint32_t level, const char *format, ...)
{
    static const char *const level_names[] = {"", "error", "warning", "info", "debug"};
    if (level > log->level)
        return;

    char raw[768], line[1024];
    struct sn_text text = sn_text_on(raw, sizeof raw);
    va_list arguments;
    va_start(arguments, format);
    sn_text_add_list(&text, format, arguments);
    va_end(arguments);
    text = sn_text_on(line, sizeof line);
    sn_text_add_escaped(&text, raw, strlen(raw));

    if (log->callback)
        log->callback(log->argument, level, line);
    else
        (void)fprintf(stderr, "sennit: %s: %s\n", level_names[level], line);
}
