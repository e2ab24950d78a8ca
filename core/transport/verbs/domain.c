/* Opens the memory domain of an RDMA port, and registers memory with it. */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LEAST_TO_LOCK = SN_MIB,
    /* With no more than this, libibverbs prints a warning. */
    NOISY_LOCK_LIMIT = 32 * SN_KIB
};

/* ---- Registration ---- */

/*
 * With relaxed ordering, writes land in any order, and only a completion vouches for them. The
 * owner of a region that peers write gets no completion, and may rely on their fences.
 */
static unsigned access_flags(uint32_t access)
{
    /* It is newer than some of the headers. A kernel or a device that lacks it ignores it. */
    const unsigned relaxed_ordering = 1 << 20;
    bool peers_write = access & (SENNIT_RIGHT_WRITE | SENNIT_RIGHT_ATOMIC);
    return (peers_write ? 0 : relaxed_ordering) |
           (peers_write || (access & SN_LOCAL_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (access & SENNIT_RIGHT_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & SENNIT_RIGHT_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access & SENNIT_RIGHT_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* Takes over a memory region, or fails for errno if there is none. */
static int32_t adopt(struct ibv_mr *region, struct sn_registration **result)
{
    if (!region)
        return sn_verbs_fail("Cannot register memory with the RDMA device", errno);
    struct sn_verbs_registration *registration = malloc(sizeof *registration);
    if (!registration) {
        sn_ibv.dereg_mr(region);
        return sn_fail_memory();
    }
    *registration = (struct sn_verbs_registration){
        .base = {.local_key = region->lkey, .remote_key = region->rkey}, .region = region};
    *result = &registration->base;
    return SENNIT_OK;
}

/*
 * A page fault of the device takes far longer than this, which maps all of the pages at once. It
 * also finds memory that is not there, which would otherwise fail the queue pair.
 */
static bool page_in(const struct sn_verbs_domain *domain, char *data, uint64_t size, bool writable,
                    struct sn_registration **result)
{
    struct ibv_sge bytes = {(uintptr_t)data, (uint32_t)size, domain->on_demand->lkey};
    struct sn_verbs_registration *registration = NULL;
    if (size <= INT32_MAX && ibv_advise_mr(domain->pd,
                                           writable ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE
                                                    : IBV_ADVISE_MR_ADVICE_PREFETCH,
                                           IBV_ADVISE_MR_FLAG_FLUSH, &bytes, 1) == 0)
        registration = malloc(sizeof *registration);
    if (!registration)
        return false;
    *registration =
        (struct sn_verbs_registration){.base = {.local_key = bytes.lkey, .on_demand = true}};
    *result = &registration->base;
    return true;
}

static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

/* Queues count against the limit too, and while bytes can be copied instead, queues are needed. */
static bool leaves_room_for_queues(uint64_t size)
{
    return sn_verbs_pinned + size <= sn_verbs_lock_limit() / 4 * 3 || may_lock_any_amount();
}

static int32_t enroll(struct sn_memory_domain *md, char *data, uint64_t size, uint32_t access,
                      uint64_t base, struct sn_registration **result)
{
    struct sn_verbs_domain *domain = SN_CONTAINER(md, struct sn_verbs_domain, md);
    struct ibv_mr *region = NULL;
    if ((access & SN_BRIEFLY) && domain->on_demand &&
        page_in(domain, data, size, access & SN_LOCAL_WRITE, result))
        return SENNIT_OK;
    if (md->log && atomic_exchange(&domain->warns_of_forks, false))
        sn_log(md->log, SENNIT_LOG_WARNING,
               "This kernel is older than 5.12, and another library used RDMA first: set "
               "RDMAV_FORK_SAFE=1 if this process forks.");
    unsigned flags = access_flags(access) |
                     (md->has_windows && (access & SN_FOR_WINDOWS) ? IBV_ACCESS_MW_BIND : 0);
    errno = ENOMEM;
    if (leaves_room_for_queues(size))
        region = sn_ibv.reg_mr_iova2(domain->pd, data, size, base, flags);
    int32_t status = adopt(region, result);
    if (status >= 0)
        sn_verbs_pinned += size;
    return status;
}

static int32_t enroll_dmabuf(struct sn_memory_domain *md, int fd, uint64_t offset, uint64_t size,
                             uint32_t access, uint64_t base, struct sn_registration **result)
{
    struct sn_verbs_domain *domain = SN_CONTAINER(md, struct sn_verbs_domain, md);
    struct ibv_mr *region = NULL;
    errno = EOPNOTSUPP;
    if (sn_ibv.reg_dmabuf_mr)
        region =
            sn_ibv.reg_dmabuf_mr(domain->pd, offset, size, base, fd, (int)access_flags(access));
    if (!region && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "The RDMA device, its kernel or rdma-core has no dma-buf for GPU memory.");
    return adopt(region, result);
}

/* The kernel asks the GPU's module for the pages, which do not count as locked. */
static int32_t enroll_peer(struct sn_memory_domain *md, char *data, uint64_t size, uint32_t access,
                           uint64_t base, struct sn_registration **result)
{
    struct sn_verbs_domain *domain = SN_CONTAINER(md, struct sn_verbs_domain, md);
    struct ibv_mr *region = sn_ibv.reg_mr_iova2(domain->pd, data, size, base, access_flags(access));
    if (!region && errno == EFAULT)
        return SN_FAIL(
            SENNIT_ERR_UNSUPPORTED,
            "The RDMA device has no dma-buf, and its driver does not take GPU memory from "
            "a peer memory module.");
    return adopt(region, result);
}

static void withdraw(struct sn_registration *base)
{
    if (base->whole) {
        sn_verbs_close_window(base);
        return;
    }
    if (!base->on_demand) {
        sn_ibv.dereg_mr(sn_verbs_region_of(base));
        sn_verbs_pinned -= base->gpu ? 0 : base->size;
    }
    free(base);
}

/* ---- Opening ---- */

static void close_domain(struct sn_memory_domain *md)
{
    struct sn_verbs_domain *domain = SN_CONTAINER(md, struct sn_verbs_domain, md);
    /* The further domains may have it registered too. */
    sn_unregister_word(md->flush_word);
    if (domain->further)
        close_domain(&domain->further->md);
    sn_verbs_loopback_close(&domain->loopback);
    if (domain->on_demand)
        sn_ibv.dereg_mr(domain->on_demand);
    if (domain->pd)
        sn_ibv.dealloc_pd(domain->pd);
    if (domain->context)
        sn_verbs_close_device(domain->context);
    pthread_mutex_destroy(&domain->lock);
    free(domain->ports.at);
    free(domain);
}

/* Asked first, so that a host without RDMA never runs rdma-core's constructors. */
static int32_t find_any_device(void)
{
    DIR *directory = opendir("/sys/class/infiniband");
    if (!directory && (errno == EMFILE || errno == ENFILE))
        return sn_fail_errno("Cannot list the RDMA devices");
    const struct dirent *entry = directory ? readdir(directory) : NULL;
    while (entry && entry->d_name[0] == '.')
        entry = readdir(directory);
    if (directory)
        closedir(directory);
    return entry ? SENNIT_OK : SN_FAIL(SENNIT_ERR_UNSUPPORTED, "this host has no RDMA device");
}

static int32_t refuse_lock_limit(void)
{
    return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                   "only %" PRIu64 " KiB of memory may be locked, and it needs at least %u: raise "
                   "`ulimit -l`",
                   sn_verbs_lock_limit() / SN_KIB, LEAST_TO_LOCK / SN_KIB);
}

/* The limit does not bind every process, so a low one is tried. */
static int32_t try_locking(struct sn_verbs_domain *domain)
{
    struct sn_registration *trial;
    if (sn_verbs_lock_limit() >= LEAST_TO_LOCK)
        return SENNIT_OK;
    void *memory = calloc(1, LEAST_TO_LOCK);
    if (!memory)
        return sn_fail_memory();
    bool works = sn_register(&domain->md, memory, LEAST_TO_LOCK, true, &trial) >= 0;
    if (works)
        sn_registration_unreference(trial);
    free(memory);
    return works ? SENNIT_OK : refuse_lock_limit();
}

/* The first partition is often a limited membership, and two limited members cannot talk. */
static uint16_t choose_partition(const struct sn_verbs_domain *domain)
{
    enum {
        FULL_MEMBER = 0x8000
    };
    for (uint16_t index = 0; index < domain->port.pkey_tbl_len; index++) {
        __be16 key;
        if (sn_ibv.query_pkey(domain->context, domain->port_number, index, &key) == 0 &&
            be16toh(key) > FULL_MEMBER)
            return index;
    }
    return 0;
}

static int32_t set_up(struct sn_verbs_domain *domain, const struct sn_settings *settings)
{
    int32_t status = sn_verbs_choose(domain, settings);
    if (status < 0)
        return status;
    domain->pkey_index = choose_partition(domain);
    domain->service_level = (uint8_t)settings->number[SN_SETTING_RDMA_SERVICE_LEVEL];
    domain->warns_of_forks = !sn_verbs_prepare_for_forks();
    if (!(domain->pd = sn_ibv.alloc_pd(domain->context))) {
        sn_verbs_fail("Cannot make a protection domain", errno);
        return SENNIT_ERR_UNSUPPORTED;
    }
    if ((status = try_locking(domain)) < 0)
        return status;
    sn_verbs_learn_abilities(domain, settings);
    sn_domain_set_threshold(&domain->md, settings->number[SN_SETTING_RDMA_REGISTER_FROM]);
    sn_register_word(&domain->md, SENNIT_RIGHT_READ, &domain->md.flush_word);
    return SENNIT_OK;
}

/* libibverbs reads its configuration only once, and without descriptors never finds a device. */
static int32_t check_spare_descriptors(void)
{
    int spare[4];
    size_t count = 0;
    while (count < SN_COUNT(spare) && (spare[count] = SN_FD_OPEN(eventfd(0, EFD_CLOEXEC))) >= 0)
        count++;
    int32_t status =
        count == SN_COUNT(spare) ? SENNIT_OK : sn_fail_errno("Cannot open an RDMA device");
    while (count > 0)
        sn_fd_close(&spare[--count]);
    return status;
}

static int32_t open_domain(const struct sn_settings *settings, const char *name,
                           struct sn_verbs_domain **result)
{
    int32_t status = find_any_device();
    if (status >= 0 && sn_verbs_lock_limit() <= NOISY_LOCK_LIMIT && geteuid() != 0)
        return refuse_lock_limit();
    if (status < 0 || (status = check_spare_descriptors()) < 0 || (status = sn_verbs_load()) < 0)
        return status;
    struct sn_verbs_domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return sn_fail_memory();
    (void)snprintf(domain->name, sizeof domain->name, "%s", name);
    domain->md.enroll = enroll;
    domain->md.enroll_dmabuf = enroll_dmabuf;
    domain->md.enroll_peer = enroll_peer;
    domain->md.gpu_reach = (uint32_t)settings->number[SN_SETTING_GPU_DIRECT];
    domain->md.open_window = sn_verbs_open_window;
    domain->md.compare_swap = sn_verbs_compare_swap;
    domain->md.withdraw = withdraw;
    domain->md.close = close_domain;
    pthread_mutex_init(&domain->lock, NULL);
    pthread_mutex_init(&domain->loopback.lock, NULL);
    sn_list_init(&domain->listeners);
    if ((status = set_up(domain, settings)) < 0)
        close_domain(&domain->md);
    else
        *result = domain;
    return status;
}

int32_t sn_verbs_domain_on(const struct sn_devices *devices, const struct sn_settings *settings,
                           const char *name, struct sn_verbs_domain **domain)
{
    struct sn_verbs_domain *last = sn_verbs_domain_of(devices);
    for (; strcmp(last->name, name) != 0; last = last->further) {
        struct sn_verbs_domain *made, *none = NULL;
        if (last->further)
            continue;
        int32_t status = open_domain(settings, name, &made);
        if (status < 0)
            return status;
        made->md.log = last->md.log;
        if (!atomic_compare_exchange_strong(&last->further, &none, made))
            close_domain(&made->md);
    }
    *domain = last;
    return SENNIT_OK;
}

int32_t sn_verbs_probe(const struct sn_transport *transport, const struct sn_settings *settings,
                       struct sn_devices *devices)
{
    struct sn_verbs_domain *domain = devices->md ? sn_verbs_domain_of(devices) : NULL;
    int32_t status = domain ? SENNIT_OK : open_domain(settings, "", &domain);
    if (status < 0)
        return status;
    devices->md = &domain->md;
    bool multipath = transport->paths && settings->number[SN_SETTING_MAX_PATHS] > 1;
    for (uint32_t i = 0; status >= 0 && i < domain->ports.count; i++) {
        struct sn_device port = domain->ports.at[i];
        port.transport = transport;
        port.in_use = multipath ? port.in_use : strcmp(port.name, domain->name) == 0;
        if ((status = sn_devices_add(devices, transport, "", "", false)) >= 0)
            devices->at[devices->count - 1] = port;
    }
    return status;
}

#endif
