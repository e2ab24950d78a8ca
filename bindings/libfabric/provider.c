#include "provider.h"

#include <stdio.h>

/* fi_prov_ini fills in the rest. */
struct fi_provider snf_provider = {
    .name = SNF_NAME,
    .version = FI_VERSION(SENNIT_VERSION_MAJOR, SENNIT_VERSION_MINOR),
};

char snf_device_descriptor;

uint64_t snf_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SNF_SECOND + (uint64_t)now.tv_nsec;
}

struct timespec snf_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SNF_SECOND),
                             .tv_nsec = (long)(ns % SNF_SECOND)};
}

ssize_t snf_unsupported(void)
{
    return -FI_ENOSYS;
}

int snf_compare_handles(const void *one, const void *other)
{
    return ((uintptr_t)one > (uintptr_t)other) - ((uintptr_t)one < (uintptr_t)other);
}

int snf_errno(int32_t status)
{
    switch (status) {
    case SENNIT_ERR_AGAIN:
        return FI_EAGAIN;
    case SENNIT_ERR_INVALID:
    case SENNIT_ERR_BAD_HANDLE:
    case SENNIT_ERR_BAD_SETTING:
    case SENNIT_ERR_BAD_ADDRESS:
    case SENNIT_ERR_MISALIGNED:
        return FI_EINVAL;
    case SENNIT_ERR_ADDRESS_IN_USE:
        return FI_EADDRINUSE;
    case SENNIT_ERR_NO_MEMORY:
        return FI_ENOMEM;
    case SENNIT_ERR_NO_RESOURCE:
        return FI_ENOSPC;
    case SENNIT_ERR_UNSUPPORTED:
        return FI_EOPNOTSUPP;
    case SENNIT_ERR_NOT_FOUND:
        return FI_ENOMSG;
    case SENNIT_ERR_TOO_LARGE:
        return FI_EMSGSIZE;
    case SENNIT_ERR_TIMED_OUT:
        return FI_ETIMEDOUT;
    case SENNIT_ERR_CANCELLED:
        return FI_ECANCELED;
    case SENNIT_ERR_TRUNCATED:
        return FI_ETRUNC;
    case SENNIT_ERR_UNREACHABLE:
        return FI_EHOSTUNREACH;
    case SENNIT_ERR_REJECTED:
    case SENNIT_ERR_AUTHENTICATION:
        return FI_ECONNREFUSED;
    case SENNIT_ERR_CLOSED:
    case SENNIT_ERR_PEER_LOST:
        return FI_ECONNRESET;
    case SENNIT_ERR_BAD_KEY:
        return FI_EKEYREJECTED;
    case SENNIT_ERR_DENIED:
    case SENNIT_ERR_OUT_OF_BOUNDS:
        return FI_EACCES;
    default:
        return FI_EIO;
    }
}

int32_t snf_status_of(int error)
{
    for (int32_t status = SENNIT_ERR_AGAIN; status > SENNIT_ERR_COUNTER; status--) {
        if (snf_errno(status) == error)
            return status;
    }
    return error == FI_ENOTCONN ? SENNIT_ERR_CLOSED : SENNIT_ERR_INVALID;
}

const char *snf_error_text(int status, const char *sentence, char *text, size_t capacity)
{
    sentence = sentence ? sentence : fi_strerror(snf_errno(status));
    if (!text || capacity == 0)
        return sentence;
    if (text != sentence)
        snprintf(text, capacity, "%s", sentence);
    return text;
}

int snf_fail(int32_t status)
{
    char text[SNF_ERROR_TEXT_SIZE];
    sennit_last_error(text, sizeof text);
    FI_WARN(&snf_provider, FI_LOG_CORE, "%s\n", text);
    return -snf_errno(status);
}
