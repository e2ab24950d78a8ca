/* Follows one route as far as the peer's greeting, for a dial or for a test of what can be reached.
 */
#include "connect/internal.h"

bool sn_greeting_is_by_listed_port(struct sn_port *port, const struct sn_route *route)
{
    const struct sn_port_list_ops *list = port ? port->transport->port_list : NULL;
    return list && route->wire_id == list->wire_id && list->is_new_way(port, route);
}

int32_t sn_greeting_seek(struct sn_port *port, const struct sn_route *route,
                         struct sn_seeker seeker, struct sn_link **result)
{
    struct sn_link *link;
    int32_t status = port->transport->dial(port, route, seeker.identity, &link);
    if (status < 0)
        return status;
    link->events = seeker.events;
    link->owner = seeker.owner;
    *result = link;
    sn_reactor_hurry(&port->host->reactor);
    return sn_authenticate_dialled(link, seeker.host);
}

const char *sn_greeting_why_not_worker(const struct sn_handshake *greeting, uint64_t identity)
{
    return greeting->head.identity == identity ? NULL : "another worker answers there";
}

const char *sn_greeting_why_not_listener(const struct sn_handshake *greeting,
                                         struct sn_address *others)
{
    bool is_listener = greeting->head.ticket != 0 &&
                       sn_address_parse(others, greeting->data, greeting->head.data_size) >= 0 &&
                       others->identity != 0;
    return is_listener ? NULL : "what answers there is not a listener";
}

const char *sn_greeting_why_silent(const struct sn_link *link)
{
    return link->reached ? "connected, but no worker spoke" : "no answer";
}

void sn_greeting_add_outcome(struct sn_text *text, const char *outcome)
{
    size_t length = strlen(outcome);
    sn_text_add(text, "%.*s", (int)(length - (length > 0 && outcome[length - 1] == '.')), outcome);
}
