/* The calls on unpacked keys. */
#include "call.h"

#include "protocol/rma/rma.h"

int32_t sennit_key_unpack(sennit_endpoint *handle, const void *blob, uint32_t length,
                          sennit_key **result)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    struct sn_key *key;
    if (!ep)
        return sn_bad_handle();
    int32_t status = sn_require(result, "key");
    if (status >= 0 && (status = sn_require(blob, "blob")) >= 0 &&
        (status = sn_key_unpack(ep, blob, length, &key)) >= 0)
        *result = (sennit_key *)key->object.handle;
    return sn_leave(handle, ep->worker, status);
}

int32_t sennit_key_release(sennit_key *key)
{
    return sn_release(key, SN_HANDLE_KEY, false);
}

int32_t sennit_key_query(sennit_key *handle, sennit_key_info *info)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    sennit_key_info known;
    if (!key)
        return sn_bad_handle();
    sn_key_describe(key, &known);
    return sn_leave(handle, key->endpoint->worker, sn_write_info(info, &known, sizeof known));
}

int32_t sennit_key_pointer(sennit_key *handle, void **pointer)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    if (!key)
        return sn_bad_handle();
    int32_t status = sn_require(pointer, "pointer");
    return sn_leave(handle, key->endpoint->worker,
                    status < 0 ? status : sn_key_pointer(key, pointer));
}
