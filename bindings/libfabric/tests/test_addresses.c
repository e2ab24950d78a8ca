/* Peers that are named by host and port, by text, or not at all. */
#include "support.h"

#include <netinet/in.h>
#include <stdio.h>

enum {
    TEXT_SIZE = 128
};

/* A further endpoint of the side, which has a port on loopback and an address vector to itself. */
static struct side open_at(const struct side *side, const char *service, uint64_t caps)
{
    struct side other = *side;
    struct fi_info *hints = new_hints();
    hints->caps = FI_MSG | caps;
    hints->addr_format = FI_SOCKADDR_IN;
    OK(fi_getinfo(fi_version(), "127.0.0.1", service, FI_SOURCE, hints, &other.info));
    fi_freeinfo(hints);
    OK(fi_domain(side->fabric, other.info, &other.domain, NULL));
    OK(fi_av_open(other.domain, &(struct fi_av_attr){0}, &other.av, NULL));
    other.tx = open_cq(&other, FI_CQ_FORMAT_TAGGED, FI_WAIT_FD);
    other.rx = open_cq(&other, FI_CQ_FORMAT_TAGGED, FI_WAIT_FD);
    OK(fi_enable(other.ep = open_endpoint(&other, 0)));
    return other;
}

static void close_other(struct side *other)
{
    void *objects[] = {other->ep, other->tx, other->rx, other->av, other->domain};
    for (size_t i = 0; i < COUNT(objects); i++)
        OK(fi_close(objects[i]));
    fi_freeinfo(other->info);
}

static uint16_t port_of(const struct side *side)
{
    struct sockaddr_in name;
    OK(fi_getname(&side->ep->fid, &name, &(size_t){sizeof name}));
    assert_int_equal(name.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
    return ntohs(name.sin_port);
}

static fi_addr_t insert_port(const struct side *side, uint64_t port)
{
    char service[8];
    fi_addr_t index;
    snprintf(service, sizeof service, "%u", (unsigned)port);
    assert_int_equal(fi_av_insertsvc(side->av, "127.0.0.1", service, &index, 0, NULL), 1);
    return index;
}

static void sends_wait_in_order_while_a_port_is_looked_up(struct side *side)
{
    static const char words[][2] = {"a", "b", "c"};
    struct side own = open_at(side, NULL, FI_SOURCE);
    fi_addr_t peer = insert_port(&own, trade(side, port_of(&own)));
    char got[2];
    for (size_t i = 0; i < COUNT(words); i++)
        OK(fi_send(own.ep, words[i], 2, NULL, peer, NULL));
    for (size_t i = 0; i < COUNT(words); i++) {
        OK(fi_recv(own.ep, got, 2, NULL, FI_ADDR_UNSPEC, got));
        expect_from(own.rx, got, FI_RECV | FI_MSG, peer);
        assert_string_equal(got, words[i]);
    }
    meet(&own);
    close_other(&own);
}

static void a_port_is_taken_once_and_a_send_to_a_closed_one_fails(struct side *side)
{
    struct side holder = open_at(side, NULL, 0);
    struct fid_ep *second;
    struct sockaddr_in *name = holder.info->src_addr;
    const uint16_t port = port_of(&holder);
    name->sin_port = htons(port);
    assert_int_equal(fi_endpoint(holder.domain, holder.info, &second, NULL), -FI_EADDRINUSE);
    close_other(&holder);
    OK(fi_send(side->ep, "", 0, NULL, insert_port(side, port), side));
    expect_failure(side->tx, side, FI_EHOSTUNREACH);
}

/* An inject counts as sent, so it is refused until there is somewhere to send it. */
static void no_inject_waits_for_a_look_up(struct side *side)
{
    struct side silent = open_at(side, NULL, 0);
    const fi_addr_t peer = insert_port(side, port_of(&silent));
    assert_int_equal(fi_inject_write(side->ep, "", 1, peer, 0, 0), -FI_EAGAIN);
    close_other(&silent);
}

static void the_text_of_an_address_can_be_inserted(struct side *side)
{
    char address[ADDRESS_SIZE], found[ADDRESS_SIZE], text[TEXT_SIZE];
    fi_addr_t index;
    OK(fi_getname(&side->ep->fid, address, &(size_t){sizeof address}));
    fi_av_straddr(side->av, address, text, &(size_t){sizeof text});
    assert_int_equal(fi_av_insertsvc(side->av, text, NULL, &index, 0, NULL), 1);
    OK(fi_av_lookup(side->av, index, found, &(size_t){sizeof found}));
    assert_memory_equal(found, address, sizeof found);
}

static void a_range_of_hosts_and_ports_is_inserted(struct side *side)
{
    char name[ADDRESS_SIZE], text[TEXT_SIZE];
    fi_addr_t indexes[4];
    assert_int_equal(fi_av_insertsym(side->av, "127.0.0.1", 2, "7000", 2, indexes, 0, NULL), 4);
    OK(fi_av_lookup(side->av, indexes[3], name, &(size_t){sizeof name}));
    assert_string_equal(fi_av_straddr(side->av, name, text, &(size_t){sizeof text}),
                        "sennit://127.0.0.2:7001");
}

static void a_server_answers_a_client_that_it_did_not_know(struct side *side)
{
    struct side own = open_at(side, NULL, FI_SOURCE | FI_SOURCE_ERR);
    uint64_t port = trade(side, port_of(&own));
    char got[4];
    OK(fi_recv(own.ep, got, sizeof got, NULL, FI_ADDR_UNSPEC, got));
    if (side->second) {
        fi_addr_t server = insert_port(&own, port);
        OK(fi_send(own.ep, "ask", 4, NULL, server, NULL));
        expect_from(own.rx, got, FI_RECV | FI_MSG, server);
    } else {
        struct fi_cq_err_entry entry = expect_failure(own.rx, got, FI_EADDRNOTAVAIL);
        fi_addr_t client;
        assert_int_equal(fi_av_insert(own.av, entry.err_data, 1, &client, 0, NULL), 1);
        OK(fi_send(own.ep, "yes", 4, NULL, client, NULL));
    }
    assert_string_equal(got, side->second ? "yes" : "ask");
    meet(&own);
    close_other(&own);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        PAIR(sends_wait_in_order_while_a_port_is_looked_up),
        LONE(a_port_is_taken_once_and_a_send_to_a_closed_one_fails),
        LONE(no_inject_waits_for_a_look_up),
        LONE(the_text_of_an_address_can_be_inserted),
        LONE(a_range_of_hosts_and_ports_is_inserted),
        PAIR(a_server_answers_a_client_that_it_did_not_know),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
