/*
 * Brings a port's completion events, and the device's asynchronous ones, to its worker's reactor.
 * Each is acknowledged here. Make queue pairs and shared receive queues with this struct as their
 * context: that is how their events find their worker.
 */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>

static bool take_completion_event(struct sn_watch *watch, uint32_t ready)
{
    struct sn_verbs_events *events = SN_CONTAINER(watch, struct sn_verbs_events, completions);
    struct ibv_cq *cq;
    void *context;
    (void)ready;
    if (sn_ibv.get_cq_event(events->channel, &cq, &context) == 0) {
        sn_ibv.ack_cq_events(cq, 1);
        events->completed(events, cq);
    }
    return false;
}

/* Without memory the event is lost, and the failure that it announced is found by a probe. */
static void post(struct sn_verbs_events *events, struct sn_verbs_event event)
{
    struct sn_verbs_event *mail = realloc(events->mail, (events->mail_count + 1) * sizeof *mail);
    if (!mail)
        return;
    events->mail = mail;
    mail[events->mail_count++] = event;
    sn_fd_signal(events->bell.fd);
}

/* An object cannot be destroyed before its event is acknowledged, so its context is still there. */
static void forward(struct sn_verbs_domain *domain, const struct ibv_async_event *event)
{
    struct sn_verbs_event news = {.type = event->event_type};
    const void *owner = NULL;
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_PATH_MIG_ERR:
        news.qp_number = event->element.qp->qp_num;
        owner = event->element.qp->qp_context;
        break;
    case IBV_EVENT_CQ_ERR:
        owner = event->element.cq->cq_context;
        break;
    case IBV_EVENT_SRQ_ERR:
        owner = event->element.srq->srq_context;
        break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
        if (event->element.port_num != domain->port_number)
            return;
        break;
    case IBV_EVENT_DEVICE_FATAL:
        break;
    default:
        return;
    }
    SN_LIST_EACH (node, &domain->listeners) {
        struct sn_verbs_events *events = SN_CONTAINER(node, struct sn_verbs_events, member);
        if (owner ? owner == events : news.qp_number == 0)
            post(events, news);
    }
}

static bool take_device_events(struct sn_watch *watch, uint32_t ready)
{
    struct sn_verbs_events *events = SN_CONTAINER(watch, struct sn_verbs_events, device);
    struct sn_verbs_domain *domain = events->domain;
    struct ibv_async_event event;
    (void)ready;
    pthread_mutex_lock(&domain->lock);
    while (sn_ibv.get_async_event(domain->context, &event) == 0) {
        forward(domain, &event);
        sn_ibv.ack_async_event(&event);
    }
    /* The descriptor of a device that has been removed stays readable. */
    if (errno == EIO)
        sn_reactor_watch(&events->host->reactor, watch, 0);
    pthread_mutex_unlock(&domain->lock);
    return true;
}

static bool take_mail(struct sn_watch *watch, uint32_t ready)
{
    struct sn_verbs_events *events = SN_CONTAINER(watch, struct sn_verbs_events, bell);
    (void)ready;
    pthread_mutex_lock(&events->domain->lock);
    struct sn_verbs_event *mail = events->mail;
    size_t count = events->mail_count;
    events->mail = NULL;
    events->mail_count = 0;
    sn_fd_drain(watch->fd);
    pthread_mutex_unlock(&events->domain->lock);

    for (size_t i = 0; i < count; i++) {
        sn_log(events->host->log, mail[i].qp_number ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING,
               "The RDMA device %s reports: %s.", events->domain->context->device->name,
               sn_ibv.event_type_str(mail[i].type));
        if (mail[i].type == IBV_EVENT_DEVICE_FATAL)
            sn_reactor_watch(&events->host->reactor, &events->completions, 0);
        events->happened(events, mail[i]);
    }
    free(mail);
    return false;
}

static bool open_channel(struct sn_verbs_events *events)
{
    sn_fd_lock();
    events->channel = sn_ibv.create_comp_channel(events->domain->context);
    bool opened = events->channel && sn_verbs_adopt_fd(events->channel->fd);
    sn_fd_unlock();
    if (opened)
        events->completions.fd = events->channel->fd;
    return opened;
}

int32_t sn_verbs_events_open(struct sn_verbs_events *events, struct sn_host *host)
{
    struct sn_verbs_domain *domain = events->domain;
    events->host = host;
    events->completions = (struct sn_watch){.fd = -1, .ready = take_completion_event};
    events->device = (struct sn_watch){.fd = -1, .ready = take_device_events};
    events->bell = (struct sn_watch){.fd = -1, .ready = take_mail};
    sn_list_init(&events->member);

    /* An epoll set takes a descriptor once, and a worker may have several ports on the device. */
    if (!open_channel(events) ||
        (events->device.fd = SN_FD_OPEN(fcntl(domain->context->async_fd, F_DUPFD_CLOEXEC, 0))) <
            0 ||
        (events->bell.fd = SN_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return sn_fail_errno("Cannot listen to the RDMA device");
    pthread_mutex_lock(&domain->lock);
    sn_list_append(&domain->listeners, &events->member);
    pthread_mutex_unlock(&domain->lock);

    int32_t status = sn_reactor_watch(&host->reactor, &events->completions, EPOLLIN);
    if (status < 0 || (status = sn_reactor_watch(&host->reactor, &events->device, EPOLLIN)) < 0)
        return status;
    return sn_reactor_watch(&host->reactor, &events->bell, EPOLLIN);
}

void sn_verbs_events_close(struct sn_verbs_events *events)
{
    if (!events->host)
        return;
    struct sn_reactor *reactor = &events->host->reactor;
    pthread_mutex_lock(&events->domain->lock);
    sn_list_remove(&events->member);
    pthread_mutex_unlock(&events->domain->lock);
    free(events->mail);
    sn_reactor_discard(reactor, &events->bell);
    sn_reactor_discard(reactor, &events->device);
    sn_reactor_watch(reactor, &events->completions, 0);
    if (events->channel) {
        sn_fd_lock();
        sn_fd_forget(events->channel->fd);
        sn_ibv.destroy_comp_channel(events->channel);
        sn_fd_unlock();
    }
    *events = (struct sn_verbs_events){0};
}

int32_t sn_verbs_create_cq(struct sn_verbs_events *events, uint32_t size, struct ibv_cq **cq)
{
    *cq = sn_ibv.create_cq(events->domain->context, (int)size, events, events->channel, 0);
    return *cq ? SENNIT_OK : sn_verbs_fail("Cannot make a completion queue", errno);
}

int32_t sn_verbs_start_datagrams(const struct sn_verbs_domain *domain, struct ibv_qp *qp,
                                 uint32_t key, enum ibv_qp_state last)
{
    static const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                                [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last && state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attributes = {.qp_state = state,
                                         .qkey = key,
                                         .pkey_index = domain->pkey_index,
                                         .port_num = domain->port_number};
        int error = sn_ibv.modify_qp(qp, &attributes, IBV_QP_STATE | masks[state]);
        if (error != 0)
            return sn_verbs_fail("Cannot set up a queue pair", error);
    }
    return SENNIT_OK;
}

bool sn_verbs_event_is_fatal(struct sn_verbs_event event)
{
    return event.type == IBV_EVENT_DEVICE_FATAL || event.type == IBV_EVENT_CQ_ERR ||
           event.type == IBV_EVENT_SRQ_ERR;
}

#endif
