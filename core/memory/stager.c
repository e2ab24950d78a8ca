#include "memory/stager.h"

#include "base/error.h"

enum {
    READ_AHEAD = 2,
    BLOCKS_AT_ONCE = 32,
    RING_START = SN_STAGER_WINDOWS * SN_STAGER_WINDOW,
    BINS_START = RING_START + SN_STAGER_PARTS * SN_STAGER_PART,
    PINNED_SIZE = BINS_START + SN_STAGER_BINS * SN_STAGER_BIN
};

static const struct sn_gpu_driver *driver_of(const struct sn_stager *stager)
{
    return stager->gpu->id.driver;
}

int32_t sn_stager_open(struct sn_stager *stager, struct sn_gpu_id gpu)
{
    int32_t status = sn_gpu_open(gpu, &stager->gpu);
    return status < 0 ? status : gpu.driver->pin(stager->gpu, PINNED_SIZE, &stager->pinned);
}

static void free_marker(struct sn_stager *stager, struct sn_gpu_marker *marker)
{
    if (marker)
        driver_of(stager)->free_marker(stager->gpu, marker);
}

void sn_stager_close(struct sn_stager *stager)
{
    sn_stager_settle(stager);
    for (size_t i = 0; i < SN_STAGER_WINDOWS; i++)
        free_marker(stager, stager->windows[i].marker);
    for (size_t i = 0; i < SN_STAGER_PARTS; i++)
        free_marker(stager, stager->markers[i]);
    for (size_t i = 0; i < SN_STAGER_BINS; i++)
        free_marker(stager, stager->bins[i].marker);
    if (stager->pinned)
        driver_of(stager)->unpin(stager->gpu, stager->pinned);
    sn_gpu_close(stager->gpu);
}

void sn_stager_note(struct sn_scatter *scatter, int32_t status)
{
    if (status >= 0 || scatter->status < 0)
        return;
    scatter->status = status;
    scatter->stager->failed(scatter->stager, scatter);
}

/* If the marker fails, the whole stream is waited for. */
static int32_t await(const struct sn_stager *stager, enum sn_gpu_stream stream,
                     struct sn_gpu_marker *marker)
{
    int32_t status = driver_of(stager)->await(stager->gpu, marker);
    return status < 0 ? driver_of(stager)->drain(stager->gpu, stream) : status;
}

/* Starts a copy between the bytes at `offset` of a packed buffer and pinned memory. */
static int32_t copy_packed(const struct sn_scatter *scatter, enum sn_gpu_stream stream,
                           uint64_t offset, char *flat, uint64_t size)
{
    const struct sn_stager *stager = scatter->stager;
    bool inbound = stream == SN_GPU_INBOUND;
    int32_t status = SENNIT_OK;
    for (uint64_t done = 0; done < size && status >= 0;) {
        struct sn_strided part = sn_strided_at(&scatter->strided, offset + done, size - done);
        struct sn_strided packed = {flat + done, part.block, (int64_t)part.block, part.count};
        status = driver_of(stager)->copy_strided(stager->gpu, stream, inbound ? &part : &packed,
                                                 inbound ? &packed : &part);
        done += part.block * part.count;
    }
    return status;
}

/* ---- Reading ---- */

int32_t sn_stager_gather(const struct sn_buffer *buffer, uint64_t offset, char *to, uint64_t size)
{
    const struct sn_stager *stager = buffer->scatter->stager;
    if (sn_buffer_is_packed(buffer))
        return copy_packed(buffer->scatter, SN_GPU_OUTBOUND, offset, to, size);
    int32_t status = SENNIT_OK;
    for (uint64_t done = 0; done < size && status >= 0;) {
        struct iovec pieces[BLOCKS_AT_ONCE];
        struct sn_block blocks[BLOCKS_AT_ONCE];
        uint64_t left = size - done;
        unsigned count = sn_buffer_locate(buffer, offset + done, &left, pieces, BLOCKS_AT_ONCE);
        for (unsigned i = 0; i < count; done += pieces[i++].iov_len)
            blocks[i] = (struct sn_block){to + done, pieces[i].iov_base, pieces[i].iov_len};
        status = driver_of(stager)->copy(stager->gpu, SN_GPU_OUTBOUND, blocks, count);
    }
    return status;
}

static char *bytes_of(const struct sn_stager *stager, const struct sn_staging_window *window)
{
    return stager->pinned + (window - stager->windows) * SN_STAGER_WINDOW;
}

static int32_t await_window(const struct sn_stager *stager, struct sn_staging_window *window)
{
    bool in_flight = window->in_flight;
    window->in_flight = false;
    return in_flight ? await(stager, SN_GPU_OUTBOUND, window->marker) : SENNIT_OK;
}

static void vacate(const struct sn_stager *stager, struct sn_staging_window *window)
{
    await_window(stager, window);
    window->owner = NULL;
    window->used_at = 0;
}

/* A free one, if there is any. */
static struct sn_staging_window *least_used(struct sn_stager *stager)
{
    struct sn_staging_window *least = stager->windows;
    for (size_t i = 1; i < SN_STAGER_WINDOWS; i++) {
        if (stager->windows[i].used_at < least->used_at)
            least = &stager->windows[i];
    }
    return least;
}

static void fetch(const struct sn_buffer *buffer, struct sn_staging_window *window, uint64_t index)
{
    struct sn_stager *stager = buffer->scatter->stager;
    uint64_t offset = index * SN_STAGER_WINDOW;
    vacate(stager, window);
    window->owner = buffer->scatter;
    window->index = index;
    window->used_at = stager->clock;
    int32_t status = sn_stager_gather(buffer, offset, bytes_of(stager, window),
                                      sn_min(SN_STAGER_WINDOW, buffer->size - offset));
    if (status >= 0)
        status = driver_of(stager)->mark(stager->gpu, SN_GPU_OUTBOUND, &window->marker);
    window->in_flight = status >= 0;
    sn_stager_note(buffer->scatter, status);
    if (status < 0)
        driver_of(stager)->drain(stager->gpu, SN_GPU_OUTBOUND);
}

/* Sorts the buffer's windows by how far they are past `index`, and frees the rest. */
static void keep_from(const struct sn_scatter *owner, uint64_t index,
                      struct sn_staging_window *ahead[1 + READ_AHEAD])
{
    for (size_t i = 0; i < SN_STAGER_WINDOWS; i++) {
        struct sn_staging_window *window = &owner->stager->windows[i];
        if (window->owner != owner)
            continue;
        if (ahead && window->index - index <= READ_AHEAD)
            ahead[window->index - index] = window;
        else
            vacate(owner->stager, window);
    }
}

char *sn_stager_view(const struct sn_buffer *buffer, uint64_t offset, uint64_t *size)
{
    struct sn_stager *stager = buffer->scatter->stager;
    uint64_t index = offset / SN_STAGER_WINDOW, within = offset % SN_STAGER_WINDOW;
    struct sn_staging_window *ahead[1 + READ_AHEAD] = {0};
    stager->clock++;
    keep_from(buffer->scatter, index, ahead);
    if (!ahead[0])
        fetch(buffer, ahead[0] = least_used(stager), index);
    ahead[0]->used_at = stager->clock;
    /* Reading ahead takes no window that is still needed. */
    for (uint64_t i = 1; i <= READ_AHEAD && (index + i) * SN_STAGER_WINDOW < buffer->size; i++) {
        struct sn_staging_window *spare = ahead[i] ? NULL : least_used(stager);
        if (spare && spare->used_at == 0)
            fetch(buffer, spare, index + i);
    }
    sn_stager_note(buffer->scatter, await_window(stager, ahead[0]));
    *size = sn_min(*size, SN_STAGER_WINDOW - within);
    if (offset + *size == buffer->size)
        ahead[0]->used_at = 0;
    return bytes_of(stager, ahead[0]) + within;
}

void sn_stager_read(const struct sn_buffer *buffer, uint64_t offset, char *to, uint64_t size)
{
    for (uint64_t done = 0, length; done < size; done += length) {
        length = size - done;
        const char *from = sn_stager_view(buffer, offset + done, &length);
        if (buffer->scatter->status < 0)
            return;
        memcpy(to + done, from, length);
    }
}

/* ---- Collecting frames ---- */

static void close_bin(struct sn_stager *stager, struct sn_staging_bin *bin)
{
    int32_t status = sn_pending_start(stager->gpu, &bin->copy);
    bin->open = bin->marked = false;
    bin->in_flight = stager->writing = true;
    if (bin->owner.scatter)
        sn_stager_note(bin->owner.scatter, status);
    else if (status < 0)
        stager->put_failed(stager, bin->owner.peer, status);
}

static bool await_bin(const struct sn_stager *stager, struct sn_staging_bin *bin)
{
    if (bin->in_flight)
        bin->in_flight = (bin->marked ? await(stager, SN_GPU_INBOUND, bin->marker)
                                      : driver_of(stager)->drain(stager->gpu, SN_GPU_INBOUND)) < 0;
    return !bin->in_flight;
}

/* An open bin is never taken over: with many transfers at once, each frame would then do that. */
static struct sn_staging_bin *open_bin(struct sn_stager *stager, struct sn_bin_owner owner,
                                       char *start)
{
    for (uint32_t tries = 0; tries < SN_STAGER_BINS; tries++) {
        size_t index = stager->next_bin++ % SN_STAGER_BINS;
        struct sn_staging_bin *bin = &stager->bins[index];
        if (bin->open || !await_bin(stager, bin))
            continue;
        bin->copy.to = start;
        bin->copy.from = stager->pinned + BINS_START + index * SN_STAGER_BIN;
        bin->owner = owner;
        bin->filled = 0;
        bin->open = true;
        return bin;
    }
    return NULL;
}

/* Two owners never share one, since a copy must stay within one allocation. */
static struct sn_staging_bin *find_bin(struct sn_stager *stager, struct sn_bin_owner owner,
                                       char *start)
{
    for (struct sn_staging_bin *bin = stager->bins; bin != stager->bins + SN_STAGER_BINS; bin++) {
        if (bin->open && bin->copy.to == start && bin->owner.scatter == owner.scatter &&
            bin->owner.peer == owner.peer && bin->owner.region == owner.region)
            return bin;
    }
    return open_bin(stager, owner, start);
}

static void fill_bin(struct sn_stager *stager, const char *to, uint32_t size)
{
    struct sn_staging_bin *bin = stager->filling;
    uint32_t start = (uint32_t)(to - bin->copy.to);
    if (size > 0)
        sn_pending_add(stager->gpu, &bin->copy, (struct sn_pending_part){start, start + size});
    if ((bin->filled += size) < SN_STAGER_BIN)
        return;
    close_bin(stager, bin);
    bin->marked = driver_of(stager)->mark(stager->gpu, SN_GPU_INBOUND, &bin->marker) >= 0;
}

/* ---- Writing ---- */

static char *room_of(const struct sn_stager *stager)
{
    return stager->pinned + RING_START + (size_t)stager->part * SN_STAGER_PART + stager->part_used;
}

/* Returns whether the next part is free. */
static bool turn_ring(struct sn_stager *stager)
{
    const struct sn_gpu_driver *driver = driver_of(stager);
    if (driver->mark(stager->gpu, SN_GPU_INBOUND, &stager->markers[stager->part]) < 0 &&
        driver->drain(stager->gpu, SN_GPU_INBOUND) < 0)
        return false;
    stager->part = (stager->part + 1) % SN_STAGER_PARTS;
    stager->part_used = 0;
    struct sn_gpu_marker *marker = stager->markers[stager->part];
    return !marker || await(stager, SN_GPU_INBOUND, marker) >= 0;
}

char *sn_stager_reserve(struct sn_stager *stager, uint64_t *size)
{
    stager->filling = NULL;
    if (!stager->broken && stager->part_used == SN_STAGER_PART)
        stager->broken = !turn_ring(stager);
    *size =
        sn_min(*size, stager->broken ? sizeof stager->sink : SN_STAGER_PART - stager->part_used);
    return stager->broken ? stager->sink : room_of(stager);
}

char *sn_stager_reserve_for(struct sn_stager *stager, struct sn_bin_owner owner, char *to,
                            uint64_t *size)
{
    uint64_t within = (uintptr_t)to % SN_STAGER_BIN;
    if (!(stager->filling = find_bin(stager, owner, to - within)))
        return sn_stager_reserve(stager, size);
    *size = sn_min(*size, SN_STAGER_BIN - within);
    return stager->filling->copy.from + within;
}

int32_t sn_stager_scatter(struct sn_stager *stager, const struct iovec *pieces, const char *from,
                          uint64_t size)
{
    int32_t status = SENNIT_OK;
    for (uint64_t done = 0; done < size && status >= 0;) {
        struct sn_block blocks[BLOCKS_AT_ONCE];
        size_t count = 0;
        for (; count < BLOCKS_AT_ONCE && done < size; done += blocks[count++].size, pieces++)
            blocks[count] = (struct sn_block){pieces->iov_base, from + done,
                                              sn_min(pieces->iov_len, size - done)};
        stager->writing = true;
        status = driver_of(stager)->copy(stager->gpu, SN_GPU_INBOUND, blocks, count);
    }
    return status;
}

/* The ring's room now has this many bytes for the GPU. */
static int32_t use_room(struct sn_stager *stager, uint64_t size)
{
    if (stager->broken)
        return SN_FAIL(
            SENNIT_ERR_SYSTEM,
            "%s has failed to finish a copy, so this worker can write to that GPU no more.",
            driver_of(stager)->name);
    stager->part_used += (uint32_t)sn_align_up(size, SN_CACHE_LINE);
    stager->writing = true;
    return SENNIT_OK;
}

int32_t sn_stager_commit(struct sn_stager *stager, const struct iovec *pieces, uint64_t size)
{
    const char *room = room_of(stager);
    if (stager->filling) {
        fill_bin(stager, pieces[0].iov_base, (uint32_t)size);
        return SENNIT_OK;
    }
    int32_t status = use_room(stager, size);
    return status < 0 ? status : sn_stager_scatter(stager, pieces, room, size);
}

int32_t sn_stager_settle(struct sn_stager *stager)
{
    for (size_t i = 0; i < SN_STAGER_BINS; i++) {
        if (stager->bins[i].open)
            close_bin(stager, &stager->bins[i]);
    }
    int32_t status =
        stager->writing ? driver_of(stager)->drain(stager->gpu, SN_GPU_INBOUND) : SENNIT_OK;
    stager->writing = status < 0;
    for (size_t i = 0; i < SN_STAGER_BINS; i++)
        stager->bins[i].in_flight &= stager->writing;
    return status;
}

/* Each writes the first of *size bytes, and sets *size to how many. */

static int32_t write_packed(const struct sn_scatter *scatter, uint64_t offset, const char *from,
                            uint64_t *size)
{
    char *room = sn_stager_reserve(scatter->stager, size);
    memcpy(room, from, *size);
    int32_t status = use_room(scatter->stager, *size);
    return status < 0 ? status : copy_packed(scatter, SN_GPU_INBOUND, offset, room, *size);
}

static int32_t write_listed(const struct sn_buffer *buffer, uint64_t offset, const char *from,
                            uint64_t *size)
{
    struct sn_scatter *scatter = buffer->scatter;
    struct iovec pieces[BLOCKS_AT_ONCE];
    sn_buffer_locate(buffer, offset, size, pieces, BLOCKS_AT_ONCE);
    char *room =
        scatter->count == 1
            ? sn_stager_reserve_for(scatter->stager, (struct sn_bin_owner){.scatter = scatter},
                                    pieces[0].iov_base, size)
            : sn_stager_reserve(scatter->stager, size);
    memcpy(room, from, *size);
    return sn_stager_commit(scatter->stager, pieces, *size);
}

void sn_stager_write(const struct sn_buffer *buffer, uint64_t offset, const char *from,
                     uint64_t size)
{
    struct sn_scatter *scatter = buffer->scatter;
    for (uint64_t done = 0, length; done < size && scatter->status >= 0; done += length) {
        length = size - done;
        sn_stager_note(scatter, sn_buffer_is_packed(buffer)
                                    ? write_packed(scatter, offset + done, from + done, &length)
                                    : write_listed(buffer, offset + done, from + done, &length));
    }
}

void sn_stager_forget(const struct sn_scatter *scatter)
{
    keep_from(scatter, 0, NULL);
    sn_stager_settle(scatter->stager);
}
