/* work.py builds this, since only it has UCX's headers. */
#include "work.h"

#include <string.h>
#include <ucp/api/ucp.h>

enum {
    TAG = 1
};

static const ucp_request_param_t plain;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;
static ucp_rkey_h key;
static uint64_t far_base;
static bool waits_asleep;

static void must(ucs_status_t status)
{
    if (status != UCS_OK)
        require(false, ucs_status_string(status));
}

void join(trade_function *trade, bool sleeps)
{
    char theirs[BLOB_SIZE];
    ucp_address_t *mine;
    size_t size;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA |
                                       (sleeps ? UCP_FEATURE_WAKEUP : 0)};
    waits_asleep = sleeps;
    must(ucp_init(&params, NULL, &context));
    must(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    must(ucp_worker_get_address(worker, &mine, &size));
    trade(mine, size, theirs);
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = (void *)theirs};
    must(ucp_ep_create(worker, &to, &peer));
}

void expose(trade_function *trade, void *memory, size_t size)
{
    char theirs[BLOB_SIZE];
    void *mine;
    ucp_mem_h region;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = memory,
                                   .length = size};
    must(ucp_mem_map(context, &params, &region));
    must(ucp_rkey_pack(context, region, &mine, &size));
    trade(&memory, sizeof memory, theirs);
    memcpy(&far_base, theirs, sizeof far_base);
    trade(mine, size, theirs);
    must(ucp_ep_rkey_unpack(peer, theirs, &key));
}

void post_send(request *posted, void *data, size_t size)
{
    *posted = ucp_tag_send_nbx(peer, data, size, TAG, &plain);
}

void post_recv(request *posted, void *data, size_t size)
{
    *posted = ucp_tag_recv_nbx(worker, data, size, TAG, UINT64_MAX, &plain);
}

void post_get(request *posted, size_t offset, void *data, size_t size)
{
    *posted = ucp_get_nbx(peer, data, size, far_base + offset, key, &plain);
}

void finish(request *posted)
{
    if (!*posted)
        return;
    require(!UCS_PTR_IS_ERR(*posted), "an operation was refused");
    while (ucp_request_check_status(*posted) == UCS_INPROGRESS) {
        if (!ucp_worker_progress(worker) && waits_asleep)
            ucp_worker_wait(worker);
    }
    must(ucp_request_check_status(*posted));
    ucp_request_free(*posted);
}
