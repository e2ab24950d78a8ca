/*
 * Statuses and their sentences. A function that fails notes the cause for its thread and returns
 * the status. Only when a public call returns it does that cause become the user's "last error",
 * so failures that the library recovers from leave no trace.
 */
#ifndef SN_BASE_ERROR_H
#define SN_BASE_ERROR_H

#include "base/basics.h"

enum {
    SN_ERROR_TEXT_SIZE = 512
};

/* The arguments may include sn_cause(). */
void sn_note_cause(const char *format, ...) SN_PRINTF(1) __attribute__((cold));
#define SN_FAIL(status, ...) (sn_note_cause(__VA_ARGS__), (int32_t)(status))

/* Fails with the status's general sentence, and formats nothing. */
int32_t sn_fail_status(int32_t status);

/* What an errno means. The text may or may not lie in `buffer`. */
const char *sn_errno_text(int number, char *buffer, size_t size);

/* Fails for errno, as "<what>: <errno's text>" and a cure where one is known. */
int32_t sn_fail_errno(const char *what) __attribute__((cold));

static inline int32_t sn_fail_memory(void)
{
    sn_fail_status(SENNIT_ERR_NO_MEMORY);
    return SENNIT_ERR_NO_MEMORY;
}

const char *sn_cause(void);
void sn_error_publish(void);
const char *sn_error_published(void);

/* Each gives NULL for a number that is no status. */
const char *sn_status_name(int32_t status);
const char *sn_status_sentence(int32_t status);

#endif
