#include "worker/shutdown.h"

#include "protocol/close.h"
#include "protocol/protocol.h"
#include "worker/contact.h"
#include "worker/progress.h"

#include <poll.h>

static struct sn_contact *contact_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_contact, member);
}

int32_t sn_worker_close(struct sn_worker *worker, int64_t timeout, struct sn_op *op)
{
    enum sn_close_goal goal =
        op->level == SENNIT_LEVEL_REUSABLE ? SN_CLOSE_FINISHED : SN_CLOSE_ACKNOWLEDGED;
    int32_t status = sn_close_all_begin(&worker->protocol, op);
    if (status < 0)
        return status;
    SN_LIST_EACH (node, &worker->contacts)
        sn_close_as_part(&contact_at(node)->peer, timeout, goal);
    sn_close_all_end_if_done(&worker->protocol);
    return SENNIT_OK;
}

static void abort_close(struct sn_protocol *protocol)
{
    if (protocol->closing_all)
        protocol->closing_all->ops->abort(protocol->closing_all, SENNIT_ERR_ABORTED);
}

void sn_worker_abort(struct sn_worker *worker)
{
    abort_close(&worker->protocol);
    SN_LIST_EACH (node, &worker->contacts)
        sn_contact_abort(contact_at(node));
    sn_loss_forget(&worker->protocol);
}

/* The links drop what arrives, so nothing here can touch the program's memory. */
int32_t sn_worker_linger(struct sn_worker *worker)
{
    struct sn_protocol *protocol = &worker->protocol;
    struct pollfd events = {.fd = sn_worker_host(worker)->reactor.epoll_fd, .events = POLLIN};
    /* Its completion would never be seen, so it must not be the one to tell of a loss. */
    abort_close(protocol);
    SN_LIST_EACH (node, &worker->contacts) {
        struct sn_peer *peer = &contact_at(node)->peer;
        if (sn_peer_unconfirmed(peer) == 0) {
            sn_contact_abort(contact_at(node));
            continue;
        }
        sn_peer_stop_listening(peer);
        sn_close_as_part(peer, 0, SN_CLOSE_CONFIRMED);
    }
    while (protocol->closing_parts > 0) {
        sn_worker_progress_links(worker);
        /* Not every transport tells of a confirmation, so this only naps. */
        if (protocol->closing_parts > 0)
            poll(&events, 1, 1);
    }
    return sn_loss_tell(protocol);
}

/* It stands here because a static link leaves out a file to which nothing refers. */
__attribute__((destructor)) static void at_exit(void)
{
    sn_workers_linger_at_exit();
}
