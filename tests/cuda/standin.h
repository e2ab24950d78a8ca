/*
 * A stand-in for libcuda.so.1, with two devices, that is as awkward as the documentation allows.
 *
 * Device memory faults when the CPU touches it. An asynchronous copy is done only when someone
 * waits for it, and until then its destination holds junk. What the documentation calls an error
 * is returned as one, and what it leaves undefined aborts the process.
 */
#ifndef STANDIN_H
#define STANDIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900
} result;

typedef unsigned long long address;

enum {
    DEVICES = 2,
    READ = 1,
    WRITE = 2,
    JUNK = 0xa5
};

/* What standin_count reports. The first three are bytes; the next are what exists now. */
enum count {
    TO_DEVICE,
    TO_HOST,
    BETWEEN_DEVICES,
    PENDING_COPIES,
    PINNED_BYTES,
    STREAMS_AND_EVENTS,
    SHARED_OBJECTS,
    CONTEXT_REFERENCES,
    /* How many calls have started a copy. */
    COPY_CALLS,
    COUNTS
};

extern uint64_t counts[COUNTS];

#define EXPORT __attribute__((visibility("default")))

/* Each entry point holds the lock, and returns at once if it may not run. */
enum need {
    STARTED,
    CONTEXT,
    /* Also that no graph is being captured, unless the thread's mode is the relaxed one. */
    NO_CAPTURE
};
result enter(const char *function, enum need need);
void leave(const result *refusal);
#define ENTER(need)                                                                                \
    const result refusal __attribute__((cleanup(leave))) = enter(__func__, need);                  \
    if (refusal != SUCCESS)                                                                        \
    return refusal

_Noreturn void undefined(const char *what);
int current_device(void);
void *context_of(int device);

/* Where bytes really lie, and what kind of memory they are. */
struct place {
    char *bytes;
    bool on_device;
    /* Ordinary memory of another device, which a peer's might not be mapped for. */
    bool foreign;
};

/* Fails unless all of the bytes lie in one allocation, and the current device has the right. */
result resolve(address start, size_t size, unsigned right, struct place *place);

/* Aborts if a copy that has not been done involves these bytes. */
void require_idle(const char *bytes, size_t size);

/* It is there if dmabuf.c has been preloaded. */
extern const bool standin_dmabuf_is_taken __attribute__((weak, visibility("default")));

static inline bool has_dmabuf(void)
{
    return &standin_dmabuf_is_taken != NULL;
}

#endif
