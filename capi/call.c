#include "call.h"

/* A larger size is surely a struct that was never initialised. */
enum {
    MOST_STRUCT_SIZE = 4096
};

int32_t sn_bad_handle(void)
{
    return sn_result(SENNIT_ERR_BAD_HANDLE);
}

static void *find_unshared(uint64_t handle, enum sn_handle_kind kind)
{
    struct sn_slot *slot = sn_slot_find(handle, kind);
    if (!slot)
        sn_handle_explain(handle, kind);
    return slot ? slot->object : NULL;
}

void *sn_enter_slowly(uint64_t handle, enum sn_handle_kind kind)
{
    struct sn_gate *gate;
    return handle & SN_HANDLE_SHARED ? sn_gate_enter_shared(handle, kind, &gate)
                                     : find_unshared(handle, kind);
}

int32_t sn_refuse_sibling(uint64_t handle, enum sn_handle_kind kind)
{
    if (sn_slot_find(handle, kind))
        return SN_FAIL(SENNIT_ERR_INVALID, "The call names objects of different workers.");
    sn_handle_explain(handle, kind);
    return SENNIT_ERR_BAD_HANDLE;
}

int32_t sn_release(const void *handle, enum sn_handle_kind kind, bool urgent)
{
    struct sn_gate *gate;
    struct sn_object *object = sn_gate_open_mailbox((uint64_t)handle, kind, &gate);
    if (!object)
        return sn_bad_handle();
    sn_gate_post_release(gate, object, urgent);
    sn_latch_unlock(&gate->mailbox);
    return SENNIT_OK;
}

int32_t sn_read_struct(void *known, size_t known_size, const void *given, size_t given_size)
{
    memset(known, 0, known_size);
    memcpy(known, given, sn_min(known_size, given_size));
    for (size_t at = known_size; at < given_size; at++) {
        if (((const char *)given)[at] != 0)
            return SN_FAIL(
                SENNIT_ERR_UNSUPPORTED,
                "Byte %zu of a struct is set, and this library knows only the first %zu: "
                "upgrade it, or leave that field zero.",
                at, known_size);
    }
    return SENNIT_OK;
}

static int32_t read_size(const void *given, uint32_t *size)
{
    memcpy(size, given, sizeof *size);
    if (*size < sizeof *size || *size > MOST_STRUCT_SIZE)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "A struct's `size` is %u: set it to the size of the struct.", *size);
    return SENNIT_OK;
}

int32_t sn_read_options(void *known, size_t known_size, const void *given)
{
    uint32_t size;
    memset(known, 0, known_size);
    if (!given)
        return SENNIT_OK;
    int32_t status = read_size(given, &size);
    return status < 0 ? status : sn_read_struct(known, known_size, given, size);
}

int32_t sn_check_flags(uint32_t flags, uint32_t known)
{
    if (flags & ~known)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED, "The flags 0x%x are unknown to this library.",
                       flags & ~known);
    return SENNIT_OK;
}

int32_t sn_write_info(void *info, const void *known, size_t known_size)
{
    uint32_t size;
    int32_t status = sn_require(info, "info");
    if (status < 0 || (status = read_size(info, &size)) < 0)
        return status;
    memset(info, 0, size);
    memcpy(info, known, sn_min(size, known_size));
    memcpy(info, &size, sizeof size);
    return SENNIT_OK;
}

int32_t sn_write_text(char *text, uint32_t capacity, const char *string)
{
    if (!text && capacity > 0)
        return sn_require(text, "text");
    struct sn_text out = sn_text_on(text, capacity);
    sn_text_add(&out, "%s", string);
    return (int32_t)out.length;
}

int32_t sn_write_blob(void *blob, uint32_t capacity, const void *bytes, uint32_t length)
{
    if (!blob)
        return capacity == 0 ? (int32_t)length : sn_require(blob, "blob");
    if (capacity < length)
        return SN_FAIL(SENNIT_ERR_TOO_SMALL, "The blob needs %u bytes, and the buffer has %u.",
                       length, capacity);
    if (length > 0)
        memcpy(blob, bytes, length);
    return (int32_t)length;
}

int32_t sn_check_completions(const void *out, uint32_t stride)
{
    if (!out || sn_completions_fit(out, stride))
        return sn_require(out, "out");
    return SN_FAIL(SENNIT_ERR_INVALID,
                   "A stride of %u is not a multiple of 8 that is at least 16: pass "
                   "the size of the struct, or the offset of one of its fields.",
                   stride);
}
