/* The few things that depend on the processor. */
#ifndef SN_BASE_CPU_H
#define SN_BASE_CPU_H

#include <stdatomic.h>

/* Orders earlier stores before later loads. */
static inline void sn_full_fence(void)
{
#if defined(__x86_64__)
    /* This is far cheaper than mfence, and at the end of the red zone it delays no local. */
    __asm__ volatile("lock orl $0, -128(%%rsp)" ::: "memory", "cc");
#else
    __sync_synchronize();
#endif
}

/* Orders earlier loads before later ones. ThreadSanitizer refuses C11's fence. */
static inline void sn_load_fence(void)
{
#if defined(__x86_64__)
    __asm__ volatile("" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dmb ishld" ::: "memory");
#else
    __sync_synchronize();
#endif
}

/* Fetches a line in order to write it. x86-64 processors without the instruction ignore it. */
static inline void sn_prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
