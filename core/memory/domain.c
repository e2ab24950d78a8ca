#include "memory/domain.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "memory/atomic.h"

#include <sys/mman.h>
#include <unistd.h>

/* A base agrees with its address within a huge page, so that the device can use such pages. */
enum {
    PAGE_BITS = (1 << 21) - 1,
    PRESENT = 1 << 21
};

/* A dma-buf has whole pages, but the device opens only the bytes that were asked for. */
static int32_t enroll_dmabuf(struct sn_memory_domain *md, struct sn_gpu *gpu, uintptr_t address,
                             uint64_t size, uint32_t access, uint64_t base,
                             struct sn_registration **result)
{
    uint64_t page = (uint64_t)getpagesize(), offset = address % page;
    int fd = -1;
    if (md->lacks_dmabuf)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "The RDMA device cannot reach GPU memory by dma-buf or nvidia-peermem.");
    int32_t status =
        gpu->id.driver->export_pages(gpu, address - offset, sn_align_up(offset + size, page), &fd);
    if (status >= 0)
        status = md->enroll_dmabuf(md, fd, offset, size, access, base, result);
    if (status == SENNIT_ERR_UNSUPPORTED)
        md->lacks_dmabuf = true;
    sn_fd_close(&fd);
    return status;
}

/* Between processors, traffic from one PCI device to another is slow, and may not be reliable. */
static int32_t enroll_gpu(struct sn_memory_domain *md, struct sn_gpu *gpu, char *data,
                          uint64_t size, uint32_t access, uint64_t base,
                          struct sn_registration **result)
{
    if (md->gpu_reach == 0)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "The setting gpu_direct is off.");
    if (sn_distance(&md->location, &gpu->location) > md->gpu_reach)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "The GPU at %s is further from the RDMA device at %s than the setting "
                       "gpu_direct allows.",
                       gpu->location.bus_address, md->location.bus_address);
    int32_t status = enroll_dmabuf(md, gpu, (uintptr_t)data, size, access, base, result);
    return status < 0 && gpu->id.driver->has_peer_memory(data)
               ? md->enroll_peer(md, data, size, access, base, result)
               : status;
}

static void describe(struct sn_registration *registration, struct sn_memory_domain *md, void *data,
                     uint64_t size, uint32_t access, uint64_t base)
{
    registration->md = md;
    registration->data = data;
    registration->size = size;
    registration->access = access;
    registration->base = base;
    atomic_init(&registration->references, 1);
    atomic_init(&registration->twin, NULL);
}

static int32_t enroll(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data, uint64_t size,
                      uint32_t access, uint64_t base, struct sn_registration **result)
{
    struct sn_registration *registration;
    int32_t status = gpu ? enroll_gpu(md, gpu, data, size, access, base, &registration)
                         : md->enroll(md, data, size, access, base, &registration);
    if (status < 0)
        return status;
    describe(registration, md, data, size, access, base);
    registration->gpu = gpu;
    *result = registration;
    return SENNIT_OK;
}

/* The top bits stay clear, so that no length makes it wrap. */
static uint64_t hidden_base(uint64_t salt, uint64_t address)
{
    return (salt * 0x9e3779b97f4a7c15 >> 3 & ~(uint64_t)PAGE_BITS) | (address & PAGE_BITS);
}

int32_t sn_register(struct sn_memory_domain *md, void *data, uint64_t size, bool writable,
                    struct sn_registration **registration)
{
    return sn_register_on(md, NULL, data, size, writable, registration);
}

int32_t sn_register_briefly(struct sn_memory_domain *md, void *data, uint64_t size, bool writable,
                            struct sn_registration **registration)
{
    return enroll(md, NULL, data, size, SN_BRIEFLY | (writable ? SN_LOCAL_WRITE : 0),
                  (uintptr_t)data, registration);
}

int32_t sn_register_on(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data, uint64_t size,
                       bool writable, struct sn_registration **registration)
{
    return enroll(md, gpu, data, size, writable ? SN_LOCAL_WRITE : 0, (uintptr_t)data,
                  registration);
}

int32_t sn_register_remote(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data,
                           uint64_t size, uint32_t rights, uint64_t salt,
                           struct sn_registration **registration)
{
    return enroll(md, gpu, data, size, rights, hidden_base(salt, (uintptr_t)data), registration);
}

int32_t sn_register_readable(struct sn_memory_domain *md, struct sn_gpu *gpu, void *data,
                             uint64_t size, uint32_t access, uint64_t salt,
                             struct sn_registration **registration)
{
    const uint64_t lowest = UINT64_C(1) << 46;
    return enroll(md, gpu, data, size, access, lowest + hidden_base(salt, (uintptr_t)data) % lowest,
                  registration);
}

int32_t sn_register_window(struct sn_registration *whole, char *data, uint64_t size,
                           struct sn_registration **window)
{
    uint64_t base = whole->base + (uint64_t)(data - whole->data);
    int32_t status = whole->md->open_window(whole, base, size, window);
    if (status < 0)
        return status;
    describe(*window, whole->md, data, size, SENNIT_RIGHT_READ, base);
    (*window)->whole = sn_registration_reference(whole);
    return SENNIT_OK;
}

/* It has a page to itself, since a child may not get the pages that are registered. */
int32_t sn_register_word(struct sn_memory_domain *md, uint32_t access,
                         struct sn_registration **registration)
{
    void *word =
        mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (word == MAP_FAILED)
        return sn_fail_memory();
    uint64_t base = access & SENNIT_RIGHT_READ ? hidden_base(SN_FLUSH_WORD_SALT, (uintptr_t)word)
                                               : (uintptr_t)word;
    int32_t status = enroll(md, NULL, word, sizeof(uint64_t), access, base, registration);
    if (status < 0)
        munmap(word, sizeof(uint64_t));
    return status;
}

void sn_unregister_word(struct sn_registration *registration)
{
    if (!registration)
        return;
    void *word = registration->data;
    sn_registration_unreference(registration);
    munmap(word, sizeof(uint64_t));
}

static int32_t make_twin(const struct sn_registration *held, struct sn_memory_domain *md,
                         struct sn_registration **twin)
{
    if (!held->whole || !md->has_windows)
        return enroll(md, held->gpu, held->data, held->size, held->access, held->base, twin);
    struct sn_registration *whole = sn_registration_on(held->whole, md);
    return whole ? sn_register_window(whole, held->data, held->size, twin) : SENNIT_ERR_NO_MEMORY;
}

/* Two threads may get here at once. */
struct sn_registration *sn_registration_on(struct sn_registration *held,
                                           struct sn_memory_domain *md)
{
    for (; held->md != md; held = held->twin) {
        struct sn_registration *made, *none = NULL;
        if (held->twin)
            continue;
        if (make_twin(held, md, &made) < 0)
            return NULL;
        if (!atomic_compare_exchange_strong(&held->twin, &none, made))
            sn_registration_unreference(made);
    }
    return held;
}

/* The first try changes nothing, so that a device which does not work leaves no doubt. */
int32_t sn_registration_atomic(struct sn_registration *memory, uint64_t offset, uint32_t code,
                               uint64_t operand, uint64_t compare, uint64_t *found)
{
    uint64_t start = offset & ~UINT64_C(7), word = 0, expected;
    if (memory->md->compare_swap(memory, start, &word, word) < 0)
        return SENNIT_ERR_UNREACHABLE;
    do {
        uint64_t changed = expected = word;
        *found = sn_atomic_apply_to_copy(&changed, offset, code, operand, compare);
        if (changed != word && memory->md->compare_swap(memory, start, &word, changed) < 0)
            return SENNIT_ERR_ABORTED;
    } while (word != expected);
    return SENNIT_OK;
}

uint64_t sn_rkey_of(const struct sn_registration *registration)
{
    return (uint64_t)registration->remote_key << 32 | PRESENT |
           ((uintptr_t)registration->data & PAGE_BITS);
}

struct sn_remote sn_remote_of(uint64_t rkey, uint64_t salt)
{
    uint64_t base = hidden_base(salt, rkey);
    return (struct sn_remote){base, (uint32_t)(rkey >> 32), (uint32_t)(base / PRESENT)};
}

/* ---- Where registering begins to pay ---- */

enum {
    LEAST_THRESHOLD = 32 * SN_KIB,
    /* From here on, copying would keep both processors busy for too long, whatever it saves. */
    MOST_THRESHOLD = 2 * SN_MIB,
    TRIALS = 3,
    /* A real copy finds its bytes in no cache, and costs a work request for each 8 KiB. */
    COPY_WEIGHT = 4
};

/* `memory` has twice the size. A failure counts as a win, so that a real one is reported. */
static bool registering_wins(struct sn_memory_domain *md, uint32_t access, char *memory,
                             uint64_t size)
{
    uint64_t registering = UINT64_MAX, copying = UINT64_MAX;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct sn_registration *registration;
        uint64_t start = sn_now();
        if (enroll(md, NULL, memory, size, access, (uintptr_t)memory, &registration) < 0)
            return true;
        sn_registration_unreference(registration);
        uint64_t middle = sn_now();
        memcpy(memory + size, memory, size);
        copying = sn_min(copying, sn_now() - middle);
        registering = sn_min(registering, middle - start);
    }
    return registering < COPY_WEIGHT * copying;
}

static uint64_t measure_threshold(struct sn_memory_domain *md, uint32_t access)
{
    uint64_t size = LEAST_THRESHOLD;
    char *memory = mmap(NULL, MOST_THRESHOLD, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED)
        return size;
    while (size < MOST_THRESHOLD && !registering_wins(md, access, memory, size))
        size *= 2;
    munmap(memory, MOST_THRESHOLD);
    sn_log(md->log, SENNIT_LOG_INFO, "Memory for %s device is registered from %" PRIu64 " KiB.",
           access & SN_BRIEFLY ? "this side's" : "a peer's", size / SN_KIB);
    return size;
}

/* Two threads may both measure, and either result will do. */
bool sn_worth_registering(struct sn_memory_domain *md, enum sn_registrant registrant, uint64_t size)
{
    if (md->thresholds[registrant] == 0 && (size < LEAST_THRESHOLD || size >= MOST_THRESHOLD))
        return size >= MOST_THRESHOLD;
    if (md->thresholds[registrant] == 0)
        md->thresholds[registrant] = measure_threshold(
            md, registrant == SN_OWN_DEVICE ? SN_BRIEFLY | SN_LOCAL_WRITE : SENNIT_RIGHT_READ);
    return size >= md->thresholds[registrant];
}

void sn_domain_set_threshold(struct sn_memory_domain *md, uint64_t size)
{
    for (size_t i = 0; i < SN_COUNT(md->thresholds); i++)
        md->thresholds[i] = size == UINT64_MAX ? 0 : size;
}

void sn_domain_note_fallback(struct sn_memory_domain *md)
{
    bool again = atomic_exchange(&md->has_warned, true);
    sn_log(md->log, again ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING, "%s The bytes will be copied.",
           sn_cause());
}
