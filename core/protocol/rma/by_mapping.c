/* Puts, gets and atomics on a region that this process has mapped. */
#include "protocol/rma/internal.h"

static void copy_slice(struct access *access, char *region)
{
    struct iovec pieces[SN_FRAME_EXTENTS];
    uint64_t size = sn_min(bytes_left(access), SN_ACCESS_SLICE);
    unsigned count = sn_extents_take_pieces(&access->remote, region, &size, pieces);
    sn_buffer_copy_pieces(&request_of(access)->buffer, access->transfer.issued, pieces, count,
                          is_kind(access, SENNIT_KIND_GET));
    access->transfer.issued += size;
}

enum sn_step sn_access_step_mapped(struct access *access)
{
    char *region = access->mapping->segment.base;
    bool is_atomic = is_kind(access, SENNIT_KIND_ATOMIC);
    uint64_t value = 0;
    if (sn_mapping_revoked(access->mapping))
        return sn_access_finish(access, SENNIT_ERR_BAD_KEY, 0);
    request_of(access)->started = true;
    if (is_atomic)
        value = sn_atomic_apply(region + access->remote.current.offset, access->atomic.code,
                                access->atomic.operand, access->atomic.compare);
    else
        copy_slice(access, region);
    if (sn_mapping_emptied(access->mapping))
        return sn_access_finish(access, SENNIT_ERR_BAD_KEY, 0);
    return is_atomic || bytes_left(access) == 0 ? sn_access_conclude(access, value) : SN_STEP_LONG;
}
