#include "base/error.h"

#include "base/text.h"

#include <errno.h>

/* Indexed by the negated status. */
static const struct {
    const char *name, *sentence;
} statuses[] = {
    {"SENNIT_OK", "Success."},
    {"SENNIT_ERR_AGAIN", "There is work to do first: progress the worker and try again."},
    {"SENNIT_ERR_INVALID", "An argument is not valid."},
    {"SENNIT_ERR_BAD_HANDLE",
     "The handle is null, released, of another kind, or from another process."},
    {"SENNIT_ERR_NO_MEMORY", "Out of memory."},
    {"SENNIT_ERR_NO_RESOURCE", "A resource of the system has run out."},
    {"SENNIT_ERR_SYSTEM", "A system call failed."},
    {"SENNIT_ERR_UNSUPPORTED", "This is not supported."},
    {"SENNIT_ERR_BAD_SETTING", "A setting is not valid."},
    {"SENNIT_ERR_BAD_ADDRESS", "The address is not valid."},
    {"SENNIT_ERR_ADDRESS_IN_USE", "The port is in use: choose another, or 0."},
    {"SENNIT_ERR_NOT_FOUND", "The index is past the end of the list."},
    {"SENNIT_ERR_TOO_SMALL", "The buffer is too small."},
    {"SENNIT_ERR_TOO_LARGE", "The size is past the limit."},
    {"SENNIT_ERR_TIMED_OUT", "Time ran out."},
    {"SENNIT_ERR_INTERRUPTED", "A signal interrupted the wait."},
    {"SENNIT_ERR_WOKEN", "The worker was woken."},
    {"SENNIT_ERR_CANCELLED", "The operation was cancelled before it had any effect."},
    {"SENNIT_ERR_ABORTED", "The endpoint was aborted; the outcome of the operation is unknown."},
    {"SENNIT_ERR_PARTIAL", "The batch was cancelled after part of it had been done."},
    {"SENNIT_ERR_TRUNCATED",
     "The message was longer than the buffer: its size is in the completion."},
    {"SENNIT_ERR_DECLINED", "The receiver declined the message, or has nothing bound to its id."},
    {"SENNIT_ERR_CLOSED", "The endpoint or its stream has been closed."},
    {"SENNIT_ERR_UNREACHABLE", "No route led to the peer."},
    {"SENNIT_ERR_REJECTED", "The peer refused the connection."},
    {"SENNIT_ERR_PEER_LOST", "The peer died, aborted or was cut off."},
    {"SENNIT_ERR_PROTOCOL", "The peer broke the protocol."},
    {"SENNIT_ERR_BAD_KEY",
     "The key has been revoked, or belongs to another peer: ask the owner for a new one."},
    {"SENNIT_ERR_DENIED", "The key lacks the right for this access."},
    {"SENNIT_ERR_OUT_OF_BOUNDS", "The access is outside the region."},
    {"SENNIT_ERR_MISALIGNED", "The word of an atomic must be naturally aligned."},
    {"SENNIT_ERR_COUNTER", "An operation that reports to the counter has failed."},
    {"SENNIT_ERR_AUTHENTICATION", "The two sides do not accept each other's key or certificate."},
    {"SENNIT_ERR_TAMPERED", "Encrypted bytes were altered, replayed or left out on the way."},
    {"SENNIT_ERR_MISMATCH", "The members of the group disagree."},
    {"SENNIT_ERR_CALL_FAILED", "The peer answered the call with an error."},
};
static_assert(SN_COUNT(statuses) == 1 - SENNIT_ERR_CALL_FAILED, "every status has a row");
static_assert(SN_COUNT(statuses) <= SN_COUNT(((sennit_stats *)0)->errors_by_status),
              "every status is counted");

/* Either a static sentence or, when that is NULL, the text. */
struct cause {
    const char *sentence;
    char text[SN_ERROR_TEXT_SIZE];
};

static _Thread_local struct cause noted, published;

static bool is_status(int32_t status)
{
    return status <= 0 && status > -(int32_t)SN_COUNT(statuses);
}

const char *sn_status_name(int32_t status)
{
    return is_status(status) ? statuses[-status].name : NULL;
}

const char *sn_status_sentence(int32_t status)
{
    return is_status(status) ? statuses[-status].sentence : NULL;
}

void sn_note_cause(const char *format, ...)
{
    struct cause cause = {0};
    struct sn_text text = sn_text_on(cause.text, sizeof cause.text);
    va_list arguments;
    va_start(arguments, format);
    sn_text_add_list(&text, format, arguments);
    va_end(arguments);
    noted = cause;
}

int32_t sn_fail_status(int32_t status)
{
    noted.sentence = sn_status_sentence(status);
    return status;
}

/* glibc has its own form of strerror_r. */
const char *sn_errno_text(int number, char *buffer, size_t size)
{
#ifdef __GLIBC__
    return strerror_r(number, buffer, size);
#else
    return strerror_r(number, buffer, size) == 0 ? buffer : "Unknown error";
#endif
}

int32_t sn_fail_errno(const char *what)
{
    int number = errno;
    char buffer[128];
    const char *text = sn_errno_text(number, buffer, sizeof buffer);
    switch (number) {
    case EMFILE:
    case ENFILE:
        return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "%s: %s; raise `ulimit -n`.", what, text);
    case ENOMEM:
    case ENOBUFS:
        return SN_FAIL(SENNIT_ERR_NO_MEMORY, "%s: %s.", what, text);
    case EAGAIN:
    case ENOSPC:
        return SN_FAIL(SENNIT_ERR_NO_RESOURCE, "%s: %s.", what, text);
    case EADDRINUSE:
        return SN_FAIL(SENNIT_ERR_ADDRESS_IN_USE, "%s: %s; choose another port, or 0.", what, text);
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return SN_FAIL(SENNIT_ERR_BAD_ADDRESS, "%s: %s.", what, text);
    default:
        return SN_FAIL(SENNIT_ERR_SYSTEM, "%s: %s.", what, text);
    }
}

const char *sn_cause(void)
{
    return noted.sentence ? noted.sentence : noted.text;
}

void sn_error_publish(void)
{
    if (noted.sentence)
        published.sentence = noted.sentence;
    else
        published = noted;
}

const char *sn_error_published(void)
{
    return published.sentence ? published.sentence : published.text;
}
