/*
 * Loads OpenSSL, and shares it with a program that may use the same copy, as Python does.
 *
 * If this library is the first to use it, it is told not to tear itself down at exit. Otherwise
 * that happens before this library's own last steps, and perhaps while other threads are still
 * sending. So each use holds a lock for reading, and the teardown takes it for writing. A fork
 * takes it too, so that the child finds none of OpenSSL's own locks held by a thread that it lacks.
 */
#include "transport/tls/openssl.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/symbols.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define FILE_NAME "libssl.so.3"

struct sn_openssl sn_ssl;

#ifdef __GLIBC__
#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define UNLOCKED PTHREAD_RWLOCK_INITIALIZER
#endif

static pthread_rwlock_t in_use = UNLOCKED;
static atomic_bool gone;
static void (*_Atomic before_teardown)(void);
/* Empty if it was loaded. */
static char load_failure[SN_ERROR_TEXT_SIZE / 2];

bool sn_openssl_enter(void)
{
    if (SN_UNLIKELY(pthread_rwlock_rdlock(&in_use) != 0))
        return false;
    if (SN_LIKELY(!atomic_load_explicit(&gone, memory_order_relaxed)))
        return true;
    sn_openssl_leave();
    return false;
}

void sn_openssl_leave(void)
{
    pthread_rwlock_unlock(&in_use);
}

void sn_openssl_clear_and_leave(void)
{
    sn_ssl.ERR_clear_error();
    sn_openssl_leave();
}

int sn_openssl_reason(void)
{
    return (int)(sn_ssl.ERR_peek_last_error() & SN_ERR_REASON_MASK);
}

const char *sn_openssl_reason_text(void)
{
    const char *text = sn_ssl.ERR_reason_error_string(sn_ssl.ERR_peek_last_error());
    return text ? text : "OpenSSL gave no reason";
}

int32_t sn_openssl_fail_gone(void)
{
    return SN_FAIL(SENNIT_ERR_SYSTEM, "OpenSSL has shut down, since the process is ending");
}

void sn_openssl_before_teardown(void (*last_use)(void))
{
    before_teardown = last_use;
}

/* The wait has a limit, since a signal handler may have called exit in the middle of a use. */
static void on_teardown(void)
{
    void (*last_use)(void) = before_teardown;
    if (last_use)
        last_use();
    gone = true;
    struct timespec deadline = sn_timespec(sn_clock_read(CLOCK_REALTIME) + SN_SECOND);
    if (pthread_rwlock_timedwrlock(&in_use, &deadline) == 0)
        sn_openssl_leave();
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&in_use);
}

/* The lock knows its writer by a thread id, which the child does not inherit. */
static void in_child(void)
{
    in_use = (pthread_rwlock_t)UNLOCKED;
}

#define SYMBOL(result, name, ...) {#name, &sn_ssl.name},

static bool start(void)
{
    if (pthread_atfork(before_fork, sn_openssl_leave, in_child) != 0 || !sn_openssl_enter())
        return false;
    bool started = sn_ssl.OPENSSL_init_ssl(SN_OPENSSL_INIT_NO_ATEXIT, NULL) &&
                   sn_ssl.OPENSSL_atexit(on_teardown);
    sn_openssl_clear_and_leave();
    return started;
}

/* Symbols are looked up through libssl, which leads to the libcrypto that it was built for. */
static void load(void)
{
    const struct sn_symbol symbols[] = {SN_OPENSSL_FUNCTIONS(SYMBOL)};
    void *library = dlopen(FILE_NAME, RTLD_NOW | RTLD_NODELETE);
    const char *missing = library ? sn_symbols_look_up(library, symbols, SN_COUNT(symbols)) : NULL;
    if (!library)
        (void)snprintf(load_failure, sizeof load_failure, "cannot be loaded (%s)", dlerror());
    else if (missing)
        (void)snprintf(load_failure, sizeof load_failure, "lacks %s", missing);
    else if (!start())
        (void)snprintf(load_failure, sizeof load_failure, "did not start");
}

int32_t sn_openssl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (load_failure[0])
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A key or a certificate needs OpenSSL 3, but " FILE_NAME
                       " %s: install it (on Debian, libssl3).",
                       load_failure);
    return SENNIT_OK;
}
