/* The dialled side: greets each new link, and makes an endpoint or a connection request of it. */
#ifndef SN_WORKER_ANSWER_H
#define SN_WORKER_ANSWER_H

#include "protocol/message.h"
#include "worker/contact.h"

struct sn_listener {
    struct sn_object object;
    struct sn_worker *worker;
    const struct sn_listener_ops *ops;
    struct sn_listening *listening;
    /* Those of the other transports, which its clients may move to. */
    struct sn_routes other_routes;
    /* With a reservation, to keep its queue in being. */
    struct sn_ending ending;
    struct sn_list member;
};

int32_t sn_listener_create(struct sn_worker *worker, const struct sn_routes *where, uint16_t port,
                           const struct sn_ending *ending, struct sn_listener **listener);
void sn_listener_free(struct sn_listener *listener);

/* For the worker's host. */
void sn_answer_link(struct sn_host *host, struct sn_link *link, void *cookie);

/* Frees the descriptors of links that have spent over a second on their handshakes. */
void sn_answer_drop_slow_callers(struct sn_host *host);

/* Hangs up on the links that have made no request yet: those of one listener, or with NULL all. */
void sn_answer_drop_callers(struct sn_worker *worker, const struct sn_listener *listener);

/*
 * The peer has given up the link with this number for the one that this side dialled. A hello that
 * is still on its way there must not pass for a new connection once that endpoint has gone.
 */
void sn_answer_withdraw(struct sn_worker *worker, uint64_t number);

/* Each frees the request if it succeeds. */
int32_t sn_answer_accept(struct sn_message *request, const struct sn_contact_options *options,
                         struct sn_contact **contact);
void sn_answer_reject(struct sn_message *request, const void *private_data, uint32_t private_size);

#endif
