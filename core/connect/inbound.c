/*
 * Links that have come in and are not endpoints yet. Anyone can make one, so their number and their
 * time are limited.
 */
#include "connect/internal.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
    MOST_INBOUND = 1 << 12
};

/* Over all workers, since they share the descriptors. */
static _Atomic uint32_t inbound_in_process;

void sn_inbound_stop_waiting(struct sn_inbound *inbound)
{
    if (inbound->listener)
        sn_multimap_remove(&inbound->worker->connect.by_ticket, &inbound->by_ticket);
    inbound->listener = NULL;
    sn_reactor_stop_timer(&inbound->worker->host.reactor, &inbound->timer);
    inbound->worker->connect.inbound_count -= sn_list_linked(&inbound->member);
    inbound_in_process -= sn_list_linked(&inbound->member);
    sn_list_remove(&inbound->member);
}

void sn_inbound_free(struct sn_inbound *inbound)
{
    sn_inbound_stop_waiting(inbound);
    if (inbound->link)
        inbound->link->ops->close(inbound->link);
    inbound->worker->connect.pending_requests -= inbound->request != NULL;
    free(inbound->request);
    free(inbound->verified_name);
    free(inbound);
}

void sn_inbound_log_drop(const struct sn_inbound *inbound, uint32_t level, const char *why)
{
    sn_log(&inbound->worker->context->log, level, "Dropped a connection on %s%s%s: %s.",
           inbound->link->port->transport->name, inbound->origin[0] ? " from " : "",
           inbound->origin, why);
}

void sn_inbound_refuse_with(struct sn_inbound *inbound, enum sn_refusal refusal, const void *data,
                            uint32_t size)
{
    struct sn_handshake frame;
    sn_connect_start_frame(&frame, SN_REFUSAL, inbound->worker);
    frame.head.refusal = (uint16_t)refusal;
    sn_handshake_set_data(&frame, data, size);
    if (inbound->link && (inbound->greeted || sn_authentication_is_under_way(inbound->link)))
        sn_handshake_send(inbound->link, &frame);
    sn_inbound_free(inbound);
}

void sn_inbound_refuse(struct sn_inbound *inbound, enum sn_refusal refusal, const char *why)
{
    sn_inbound_log_drop(
        inbound, refusal == SN_REFUSED_DUPLICATE ? SENNIT_LOG_DEBUG : SENNIT_LOG_WARNING, why);
    sn_inbound_refuse_with(inbound, refusal, NULL, 0);
}

/* Strangers may take only a quarter of the process's descriptors. */
static bool is_crowded(const struct sn_worker *worker)
{
    enum {
        ALWAYS_ALLOWED = 32
    };
    struct rlimit descriptors;
    return worker->connect.inbound_count >= MOST_INBOUND ||
           (worker->connect.inbound_count >= ALWAYS_ALLOWED &&
            getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
            inbound_in_process >= descriptors.rlim_cur / 4);
}

void sn_inbound_start_waiting(struct sn_inbound *inbound)
{
    struct sn_worker *worker = inbound->worker;
    /* The oldest goes, and not the newest, so that idle strangers cannot keep a real peer out. */
    if (is_crowded(worker))
        sn_inbound_refuse(
            SN_CONTAINER(worker->connect.inbound.next, struct sn_inbound, member),
            SN_REFUSED_CROWDED,
            "too many connections have not finished their handshakes, and it was the oldest");
    sn_list_append(&worker->connect.inbound, &inbound->member);
    worker->connect.inbound_count++;
    inbound_in_process++;
    sn_reactor_start_timer(&worker->host.reactor, &inbound->timer,
                           sn_now() + sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT));
}

void sn_inbound_drop_slow(struct sn_host *host)
{
    struct sn_worker *worker = SN_CONTAINER(host, struct sn_worker, host);
    uint64_t newest_deadline = sn_now() + sn_worker_setting(worker, SN_SETTING_CONNECT_TIMEOUT);
    SN_LIST_EACH (node, &worker->connect.inbound) {
        struct sn_inbound *inbound = SN_CONTAINER(node, struct sn_inbound, member);
        if (inbound->timer.deadline + SN_SECOND > newest_deadline)
            return;
        if (inbound->link->port->transport->descriptor_per_link)
            sn_inbound_refuse(
                inbound, SN_REFUSED_CROWDED,
                "it had not finished its handshake, and no other connection could be accepted");
    }
}

void sn_inbound_drop_all(struct sn_worker *worker, const struct sn_listener *listener)
{
    SN_LIST_EACH (node, &worker->connect.inbound) {
        struct sn_inbound *inbound = SN_CONTAINER(node, struct sn_inbound, member);
        if (!listener || inbound->listener == listener)
            sn_inbound_free(inbound);
    }
}

/* A peer could name a link that is not its own, so whoever is on it is only told to dial again. */
void sn_inbound_withdraw(struct sn_worker *worker, uint64_t number)
{
    SN_LIST_EACH (node, &worker->connect.inbound) {
        struct sn_inbound *inbound = SN_CONTAINER(node, struct sn_inbound, member);
        if (inbound->number == number) {
            sn_inbound_refuse_with(inbound, SN_REFUSED_CROWDED, NULL, 0);
            return;
        }
    }
}
