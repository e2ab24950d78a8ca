#include "passive.h"

#include "chores.h"
#include "domain.h"
#include "eq.h"
#include "info.h"
#include "options.h"
#include "request.h"
#include "worker.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

/* Its domain's lock guards what changes. */
struct passive {
    struct fid_pep fid;
    struct snf_domain *domain;
    struct snf_worker *worker;
    struct snf_eq *eq;
    /* What each request's fi_info is a copy of. */
    struct fi_info *info;
    union snf_place place;
    /* It is opened when the port is first needed. Requests wait there until fi_listen. */
    sennit_listener *listener;
    bool listening;
};

/* ---- Requests ---- */

static struct fi_info *describe_request(const struct passive *passive,
                                        const union snf_place *client)
{
    const union snf_name own = snf_name_of_place(&passive->place), peer = snf_name_of_place(client);
    struct fi_info *info = fi_dupinfo(passive->info);
    if (info && !snf_info_set_addresses(info, snf_format_of(&passive->place), &own, &peer)) {
        fi_freeinfo(info);
        return NULL;
    }
    return info;
}

static bool raise_request(struct passive *passive, const sennit_completion *event)
{
    const size_t head_size = offsetof(struct snf_question, data);
    struct snf_request request = {
        .message = event->message, .passive = &passive->fid.fid, .place = passive->place};
    struct snf_question question;
    union snf_name client;
    if (event->size < head_size || event->size > sizeof question)
        return false;
    memcpy(&question, event->data, event->size);
    if (question.magic != SNF_CM_MAGIC ||
        snf_name_resolve(&client, event->header, NULL, FI_SOCKADDR, FI_NUMERICHOST) < 0)
        return false;
    request.client = client.place;
    if (question.port != 0)
        snf_place_set_port(&request.client, question.port);
    struct fi_info *info = describe_request(passive, &request.client);
    struct fid *handle = info ? snf_request_add(&request) : NULL;
    if (!handle) {
        fi_freeinfo(info);
        return false;
    }
    info->handle = handle;
    if (snf_eq_report_connection(passive->eq, FI_CONNREQ, &passive->fid.fid, info, question.data,
                                 event->size - head_size) < 0)
        fi_close(handle);
    return true;
}

static void take_event(struct snf_worker *worker, const sennit_completion *event)
{
    if (event->message && !raise_request(worker->domain->fid.fid.context, event))
        sennit_message_release(event->message);
}

static int reject(struct fid_pep *pep, fid_t handle, const void *data, size_t size)
{
    int result = snf_fit_cm_data(data, &size);
    (void)pep;
    return result < 0 ? result : snf_request_answer(handle, 0, &(struct snf_answer){0}, data, size);
}

/* ---- The port ---- */

static struct passive *enter(void *fid)
{
    struct passive *passive = fid;
    pthread_mutex_lock(&passive->domain->lock);
    return passive;
}

static int leave(struct passive *passive, int result)
{
    pthread_mutex_unlock(&passive->domain->lock);
    return result;
}

/* An endpoint that is opened with it as the handle takes its name from this record. */
static int publish(struct passive *passive)
{
    snf_requests_drop(&passive->fid.fid);
    return snf_request_add(
               &(struct snf_request){.passive = &passive->fid.fid, .place = passive->place})
               ? 0
               : -FI_ENOMEM;
}

static int open_port(struct passive *passive, union snf_place place)
{
    sennit_listener *listener;
    if (snf_place_port(&place) == 0)
        snf_choose_host(passive->domain, &place);
    int result = snf_worker_listen(passive->worker, &place, 0, &listener);
    if (result < 0)
        return result;
    if (passive->listener)
        sennit_listener_release(passive->listener);
    passive->listener = listener;
    passive->place = place;
    return publish(passive);
}

static int need_port(struct passive *passive)
{
    return passive->listener ? 0 : open_port(passive, passive->place);
}

static int set_name(fid_t fid, void *address, size_t length)
{
    union snf_name name;
    if (!snf_name_read(&name, address, length) || name.kind != SNF_NAME_PLACE)
        return -FI_EINVAL;
    struct passive *passive = enter(fid);
    return leave(passive, passive->listening ? -FI_EOPBADSTATE : open_port(passive, name.place));
}

static int get_name(fid_t fid, void *address, size_t *length)
{
    struct passive *passive = enter(fid);
    int result = need_port(passive);
    const union snf_name name = snf_name_of_place(&passive->place);
    if (result == 0 && !snf_name_write(&name, FI_SOCKADDR, address, length))
        result = -FI_ETOOSMALL;
    return leave(passive, result);
}

static int start_listening(struct fid_pep *pep)
{
    struct passive *passive = enter(pep);
    int result = passive->listening ? -FI_EOPBADSTATE
                 : passive->eq      ? need_port(passive)
                                    : -FI_ENOEQ;
    if (result == 0 && (result = snf_agent_alert(passive->domain)) == 0) {
        passive->listening = true;
        snf_chore_begin(passive->worker);
    }
    return leave(passive, result);
}

/* ---- Opening and closing ---- */

static int passive_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct passive *passive = enter(fid);
    (void)flags;
    return leave(passive, snf_eq_bind(&passive->eq, other));
}

/* Sennit keeps thousands of requests, so any backlog is met. */
static int passive_control(struct fid *fid, int command, void *argument)
{
    (void)fid;
    return command != FI_BACKLOG ? -FI_ENOSYS : argument ? 0 : -FI_EINVAL;
}

static int passive_close(struct fid *fid)
{
    struct passive *passive = (struct passive *)fid;
    snf_agent_stop(passive->domain);
    snf_eq_forget(passive->eq, fid);
    snf_eq_unbind(passive->eq);
    snf_requests_drop(fid);
    if (passive->worker)
        snf_worker_destroy(passive->worker);
    fi_close(&passive->domain->fid.fid);
    fi_freeinfo(passive->info);
    free(passive);
    return 0;
}

static int set_up(struct passive *passive, const struct fi_info *info)
{
    static const struct snf_worker_ops worker_ops = {.take_event = take_event};
    /* A request is answered from whichever domain accepts it, under that one's lock. */
    passive->domain->mode = SENNIT_MODE_SHARED;
    passive->domain->threaded = true;
    passive->place = snf_info_source(info);
    if (!(passive->info = fi_dupinfo(info)))
        return -FI_ENOMEM;
    int result = snf_worker_create(passive->domain, &worker_ops, &passive->worker);
    return result < 0 ? result : publish(passive);
}

int snf_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
                     void *context)
{
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = passive_close, .bind = passive_bind,
                                    .control = passive_control};
    static struct fi_ops_cm cm_ops = {.size = sizeof cm_ops,
                                      .setname = set_name,
                                      .getname = get_name,
                                      .listen = start_listening,
                                      .reject = reject,
                                      SNF_UNSUPPORTED(fi_ops_cm, getpeer),
                                      SNF_UNSUPPORTED(fi_ops_cm, connect),
                                      SNF_UNSUPPORTED(fi_ops_cm, accept),
                                      SNF_UNSUPPORTED(fi_ops_cm, shutdown),
                                      SNF_UNSUPPORTED(fi_ops_cm, join)};
    struct fid_domain *domain;
    if (!info || !result || !info->ep_attr || info->ep_attr->type != FI_EP_MSG)
        return -FI_EINVAL;
    struct passive *passive = calloc(1, sizeof *passive);
    int error = passive ? snf_domain_open(fabric, info, &domain, passive) : -FI_ENOMEM;
    if (error < 0) {
        free(passive);
        return error;
    }
    passive->fid = (struct fid_pep){{FI_CLASS_PEP, context, &fid_ops}, &snf_endpoint_ops, &cm_ops};
    passive->domain = (struct snf_domain *)domain;
    if ((error = set_up(passive, info)) < 0)
        passive_close(&passive->fid.fid);
    else
        *result = &passive->fid;
    return error;
}
