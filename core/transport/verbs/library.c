#include "transport/verbs/library.h"

#if SN_HAVE_VERBS

#include "base/fd.h"

struct sn_ibv sn_ibv;
struct sn_rdma sn_rdma;

static int32_t look_up(const char *file, const struct sn_symbol *symbols, size_t count)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "%s cannot be loaded (%s): install rdma-core", file,
                       dlerror());
    const char *missing = sn_symbols_look_up(library, symbols, count);
    return missing
               ? SN_FAIL(SENNIT_ERR_UNSUPPORTED, "%s lacks %s: upgrade rdma-core", file, missing)
               : SENNIT_OK;
}

/* The descriptors' lock also keeps a fork from falling in the middle. */
int32_t sn_verbs_load_once(bool *loaded, const char *file, const struct sn_symbol *symbols,
                           size_t count)
{
    sn_fd_lock();
    int32_t status = *loaded ? SENNIT_OK : look_up(file, symbols, count);
    *loaded = status >= 0;
    sn_fd_unlock();
    return status;
}

#define IBV_SYMBOL(name) {"ibv_" #name, &sn_ibv.name},
#define RDMA_SYMBOL(name) {"rdma_" #name, &sn_rdma.name},

int32_t sn_verbs_load(void)
{
    static const char file[] = "libibverbs.so.1";
    const struct sn_symbol needed[] = {SN_IBV_FUNCTIONS(IBV_SYMBOL) IBV_SYMBOL(reg_mr_iova2)};
    const struct sn_symbol optional[] = {IBV_SYMBOL(is_fork_initialized) IBV_SYMBOL(reg_dmabuf_mr)};
    static bool loaded, has_optional[SN_COUNT(optional)];
    for (size_t i = 0; i < SN_COUNT(optional); i++)
        sn_verbs_load_once(&has_optional[i], file, &optional[i], 1);
    return sn_verbs_load_once(&loaded, file, needed, SN_COUNT(needed));
}

int32_t sn_verbs_load_cm(void)
{
    static bool loaded;
    const struct sn_symbol needed[] = {SN_RDMA_FUNCTIONS(RDMA_SYMBOL) RDMA_SYMBOL(init_qp_attr)
                                           RDMA_SYMBOL(establish)};
    return sn_verbs_load_once(&loaded, "librdmacm.so.1", needed, SN_COUNT(needed));
}

#endif
