#include "request.h"

#include <stdlib.h>
#include <string.h>

/* A request may be accepted on any fabric of the process. Requests are answered oldest first. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct snf_request *first, **end = &first;
static uint64_t last_number;

static const struct fid *handle_of(const struct snf_request *request)
{
    return request->message ? &request->fid : request->passive;
}

static struct snf_request **place_of(const struct fid *handle)
{
    struct snf_request **at = &first;
    while (*at && handle_of(*at) != handle)
        at = &(*at)->next;
    return at;
}

static void remove_at(struct snf_request **at)
{
    struct snf_request *request = *at;
    if (!(*at = request->next))
        end = at;
    free(request);
}

static int close_request(struct fid *fid)
{
    return snf_request_answer(fid, 0, &(struct snf_answer){0}, NULL, 0);
}

struct fid *snf_request_add(const struct snf_request *draft)
{
    static struct fi_ops ops = {SNF_FID_OPS, .close = close_request, SNF_UNSUPPORTED(fi_ops, bind),
                                SNF_UNSUPPORTED(fi_ops, control)};
    struct snf_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    *request = *draft;
    request->fid = (struct fid){FI_CLASS_CONNREQ, NULL, &ops};
    request->next = NULL;
    pthread_mutex_lock(&lock);
    request->number = ++last_number;
    *end = request;
    end = &request->next;
    pthread_mutex_unlock(&lock);
    return &request->fid;
}

bool snf_request_find(const struct fid *handle, struct snf_request *copy)
{
    pthread_mutex_lock(&lock);
    const struct snf_request *request = *place_of(handle);
    if (request)
        *copy = *request;
    pthread_mutex_unlock(&lock);
    return request;
}

int snf_fit_cm_data(const void *data, size_t *size)
{
    if (*size > SNF_CM_DATA_SIZE) {
        FI_WARN(&snf_provider, FI_LOG_EP_CTRL, "Private data of %zu bytes is cut to %d.\n", *size,
                SNF_CM_DATA_SIZE);
        *size = SNF_CM_DATA_SIZE;
    }
    return data || *size == 0 ? 0 : -FI_EINVAL;
}

int snf_request_answer(const struct fid *handle, uint64_t number, struct snf_answer *answer,
                       const void *data, size_t size)
{
    int result = -FI_EINVAL;
    answer->magic = SNF_CM_MAGIC;
    if (size > 0)
        memcpy(answer->data, data, size);
    pthread_mutex_lock(&lock);
    struct snf_request **at = place_of(handle), *request = *at;
    if (request && request->message && (number == 0 || number == request->number)) {
        answer->client = request->client;
        result = snf_result(sennit_listener_reject(request->message, answer,
                                                   offsetof(struct snf_answer, data) + size));
        remove_at(at);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void snf_requests_drop(const struct fid *passive)
{
    pthread_mutex_lock(&lock);
    for (struct snf_request **at = &first; *at;) {
        if ((*at)->passive != passive) {
            at = &(*at)->next;
            continue;
        }
        if ((*at)->message && sennit_listener_reject((*at)->message, NULL, 0) < 0)
            sennit_message_release((*at)->message);
        remove_at(at);
    }
    pthread_mutex_unlock(&lock);
}
