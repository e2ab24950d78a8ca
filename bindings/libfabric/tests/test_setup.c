/* What the provider offers and refuses, and the life of its objects. */
#include "support.h"

#include <dirent.h>
#include <rdma/fi_collective.h>

/* Frees the hints. */
static int ask(struct fi_info *hints, struct fi_info **info)
{
    int result = fi_getinfo(fi_version(), NULL, NULL, 0, hints, info);
    fi_freeinfo(hints);
    return result;
}

static void without_hints_all_is_offered_and_nothing_demanded(struct side *side)
{
    const uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ |
                          FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |
                          FI_MULTI_RECV | FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM;
    struct fi_info *info;
    (void)side;
    OK(ask(NULL, &info));
    assert_string_equal(info->fabric_attr->prov_name, "sennit");
    assert_int_equal(info->next->ep_attr->type, FI_EP_MSG);
    assert_null(info->next->next);
    assert_non_null(info->src_addr);
    assert_int_equal(info->caps, caps);
    assert_int_equal(info->ep_attr->type, FI_EP_RDM);
    assert_int_equal(info->mode | info->domain_attr->mr_mode, 0);
    assert_int_equal(info->domain_attr->threading, FI_THREAD_SAFE);
    assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
    /* What it offers is also a hint that it can meet. */
    OK(ask(info, &info));
    fi_freeinfo(info);
}

static void only_the_primary_capabilities_asked_for_are_given(struct side *side)
{
    const uint64_t asked[] = {FI_TAGGED, FI_MSG | FI_SEND, FI_RMA | FI_REMOTE_READ};
    const uint64_t implied[] = {FI_SEND | FI_RECV, 0, 0};
    (void)side;
    for (size_t i = 0; i < COUNT(asked); i++) {
        struct fi_info *hints = new_hints(), *info;
        hints->caps = asked[i];
        hints->mode = FI_CONTEXT | FI_CONTEXT2;
        OK(ask(hints, &info));
        assert_int_equal(info->caps, asked[i] | implied[i] | FI_LOCAL_COMM | FI_REMOTE_COMM);
        assert_int_equal(info->mode, 0);
        fi_freeinfo(info);
    }
}

#define REFUSED(assignment)                                                                        \
    do {                                                                                           \
        struct fi_info *hints = new_hints(), *info;                                                \
        (hints->assignment);                                                                       \
        assert_int_equal(ask(hints, &info), -FI_ENODATA);                                          \
    } while (0)

static void hints_that_cannot_be_met_are_refused(struct side *side)
{
    const uint64_t caps[] = {FI_COLLECTIVE, FI_MULTICAST, FI_SHARED_AV, FI_RMA_PMEM,
                             FI_NAMED_RX_CTX};
    const struct fi_info *offer = side->info;
    for (size_t i = 0; i < COUNT(caps); i++)
        REFUSED(caps = FI_MSG | caps[i]);
    REFUSED(ep_attr->type = FI_EP_SOCK_STREAM);
    REFUSED(ep_attr->protocol = FI_PROTO_SHM);
    REFUSED(ep_attr->max_msg_size = offer->ep_attr->max_msg_size + 1);
    REFUSED(ep_attr->max_order_raw_size = SIZE_MAX);
    REFUSED(ep_attr->rx_ctx_cnt = 2);
    REFUSED(addr_format = FI_ADDR_STR);
    REFUSED(dest_addr = calloc(1, hints->dest_addrlen = ADDRESS_SIZE));
    REFUSED(src_addr = calloc(1, hints->src_addrlen = ADDRESS_SIZE));
    REFUSED(tx_attr->caps = FI_MULTICAST);
    REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->msg_order = FI_ORDER_DATA);
    REFUSED(tx_attr->comp_order = FI_ORDER_STRICT);
    REFUSED(tx_attr->inject_size = offer->tx_attr->inject_size + 1);
    REFUSED(tx_attr->rma_iov_limit = offer->tx_attr->rma_iov_limit + 1);
    REFUSED(rx_attr->iov_limit = offer->rx_attr->iov_limit + 1);
    REFUSED(rx_attr->size = SIZE_MAX);
    REFUSED(domain_attr->name = strdup("other"));
    REFUSED(domain_attr->cq_data_size = 9);
    REFUSED(domain_attr->max_err_data = offer->domain_attr->max_err_data + 1);
    REFUSED(domain_attr->max_ep_tx_ctx = 2);
}

static void a_bad_service_and_an_old_api_are_refused(struct side *side)
{
    struct fi_info *hints = new_hints(), *info;
    (void)side;
    assert_int_equal(fi_getinfo(fi_version(), NULL, "no such", FI_SOURCE, hints, &info),
                     -FI_ENODATA);
    assert_int_equal(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info), -FI_ENODATA);
    OK(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &info));
    info->ep_attr->type = FI_EP_SOCK_STREAM;
    struct fid_ep *ep;
    assert_int_equal(fi_endpoint(side->domain, info, &ep, NULL), -FI_EINVAL);
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

static void assert_full(const void *table, size_t size)
{
    const uintptr_t *words = table;
    assert_int_equal(words[0], size);
    for (size_t i = 1; i < size / sizeof *words; i++)
        assert_int_not_equal(words[i], 0);
}

#define ASSERT_FULL(table) assert_full(table, sizeof *(table))

static void no_entry_of_any_table_is_null(struct side *side)
{
    struct fid_eq *eq;
    struct fid_mr *mr;
    OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){0}, &eq, NULL));
    OK(fi_mr_reg(side->domain, &mr, 1, FI_SEND, 0, 0, 0, &mr, NULL));
    void *objects[] = {&side->fabric->fid, &side->domain->fid, &side->av->fid, &side->tx->fid,
                       &side->sends->fid,  &side->ep->fid,     &eq->fid,       &mr->fid};
    for (size_t i = 0; i < COUNT(objects); i++) {
        ASSERT_FULL(((struct fid *)objects[i])->ops);
        assert_int_equal(fi_control(objects[i], FI_DUP, NULL), -FI_ENOSYS);
        assert_int_equal(fi_open_ops(objects[i], "any", 0, NULL, NULL), -FI_ENOSYS);
    }
    ASSERT_FULL(side->fabric->ops);
    ASSERT_FULL(side->domain->ops);
    ASSERT_FULL(side->domain->mr);
    ASSERT_FULL(side->av->ops);
    ASSERT_FULL(side->tx->ops);
    ASSERT_FULL(side->sends->ops);
    ASSERT_FULL(eq->ops);
    ASSERT_FULL(side->ep->ops);
    ASSERT_FULL(side->ep->cm);
    ASSERT_FULL(side->ep->msg);
    ASSERT_FULL(side->ep->tagged);
    ASSERT_FULL(side->ep->rma);
    ASSERT_FULL(side->ep->atomic);
    ASSERT_FULL(side->ep->collective);
    OK(fi_close(&mr->fid));
    OK(fi_close(&eq->fid));
}

static void what_is_not_supported_says_so(struct side *side)
{
    struct fi_cq_attr in_a_set = {.wait_obj = FI_WAIT_SET};
    struct fi_av_attr shared = {.name = "shared"};
    struct fid_cq *cq;
    struct fid_av *av;
    const ssize_t results[] = {
        fi_wait_open(side->fabric, NULL, NULL),
        fi_scalable_ep(side->domain, side->info, NULL, NULL),
        fi_poll_open(side->domain, NULL, NULL),
        fi_cq_open(side->domain, &in_a_set, &cq, NULL),
        fi_av_open(side->domain, &shared, &av, NULL),
        fi_connect(side->ep, NULL, NULL, 0),
        fi_barrier(side->ep, 0, NULL),
    };
    for (size_t i = 0; i < COUNT(results); i++)
        assert_int_equal(results[i], -FI_ENOSYS);
    assert_int_equal(send_with(side, FI_MULTICAST, 0, "", 0, NULL), -FI_EBADFLAGS);
    assert_int_equal(
        fi_setopt(&side->ep->fid, FI_OPT_ENDPOINT, FI_OPT_TX_SIZE, &cq, sizeof(size_t)),
        -FI_ENOPROTOOPT);
}

static void an_event_queue_gives_what_is_written_to_it(struct side *side)
{
    struct fid_ep *ep = open_endpoint(side, 0);
    struct fi_eq_entry entry;
    struct fid_eq *eq;
    uint32_t event;
    OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC},
                  &eq, NULL));
    OK(fi_ep_bind(ep, &eq->fid, 0));
    assert_int_equal(fi_close(&eq->fid), -FI_EBUSY);
    assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
    assert_int_equal(fi_eq_sread(eq, &event, &entry, sizeof entry, 2, 0), -FI_EAGAIN);
    OK(fi_trywait(side->fabric, &(struct fid *){&eq->fid}, 1));
    assert_int_equal(fi_eq_write(eq, FI_NOTIFY, &(struct fi_eq_entry){.data = 7}, sizeof entry, 0),
                     sizeof entry);
    assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof entry, FI_PEEK), sizeof entry);
    assert_int_equal(fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
    assert_int_equal(entry.data, 7);
    assert_int_equal(fi_eq_read(eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
    OK(fi_close(&ep->fid));
    OK(fi_close(&eq->fid));
}

static void an_endpoint_is_enabled_only_when_it_has_all_it_needs(struct side *side)
{
    struct fid_ep *ep;
    OK(fi_endpoint(side->domain, side->info, &ep, NULL));
    assert_int_equal(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &side->av->fid, 0));
    assert_int_equal(fi_ep_bind(ep, &side->av->fid, 0), -FI_EINVAL);
    OK(fi_ep_bind(ep, &side->tx->fid, FI_TRANSMIT));
    assert_int_equal(fi_enable(ep), -FI_ENOCQ);
    assert_int_equal(fi_ep_bind(ep, &side->rx->fid, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
    assert_int_equal(fi_ep_bind(ep, &side->sends->fid, FI_PEEK), -FI_EBADFLAGS);
    OK(fi_ep_bind(ep, &side->tx->fid, FI_RECV));
    assert_int_equal(fi_send(ep, "", 0, NULL, side->peer, NULL), -FI_EOPBADSTATE);
    assert_int_equal(fi_inject(ep, "", 0, side->peer), -FI_EOPBADSTATE);
    assert_int_equal(fi_recv(ep, NULL, 0, NULL, side->peer, NULL), -FI_EOPBADSTATE);
    OK(fi_enable(ep));
    assert_int_equal(fi_ep_bind(ep, &side->sends->fid, FI_SEND), -FI_EOPBADSTATE);
    OK(fi_close(&ep->fid));
}

static void objects_of_another_domain_cannot_be_bound(struct side *side)
{
    struct side other = *side;
    struct fid_ep *ep;
    OK(fi_domain(side->fabric, side->info, &other.domain, NULL));
    OK(fi_endpoint(other.domain, side->info, &ep, NULL));
    assert_int_equal(fi_ep_bind(ep, &side->av->fid, 0), -FI_EDOMAIN);
    assert_int_equal(fi_ep_bind(ep, &side->tx->fid, FI_TRANSMIT), -FI_EDOMAIN);
    assert_int_equal(fi_ep_bind(ep, &side->sends->fid, FI_SEND), -FI_EDOMAIN);
    OK(fi_close(&ep->fid));
    OK(fi_close(&other.domain->fid));
}

static void an_object_in_use_is_not_closed(struct side *side)
{
    void *objects[] = {&side->fabric->fid, &side->domain->fid, &side->av->fid, &side->tx->fid,
                       &side->sends->fid};
    for (size_t i = 0; i < COUNT(objects); i++)
        assert_int_equal(fi_close(objects[i]), -FI_EBUSY);
}

static size_t count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void closing_gives_every_descriptor_back(struct side *side)
{
    size_t before = count_descriptors();
    struct side other = *side;
    other.tx = other.rx = open_cq(side, FI_CQ_FORMAT_TAGGED, FI_WAIT_FD);
    struct fid_ep *ep = open_endpoint(&other, 0);
    OK(fi_enable(ep));
    OK(fi_send(ep, "", 0, NULL, insert_address(side, ep), NULL));
    expect(other.tx, NULL, FI_SEND | FI_MSG);
    OK(fi_close(&ep->fid));
    OK(fi_close(&other.tx->fid));
    assert_int_equal(count_descriptors(), before);
}

static void a_table_gives_out_the_lowest_free_index(struct side *side)
{
    enum {
        MANY = 100,
        BAD = 40
    };
    char addresses[MANY][ADDRESS_SIZE];
    fi_addr_t indexes[MANY], gone[] = {70, 3};
    int errors[MANY];
    size_t length = ADDRESS_SIZE;
    for (size_t i = 0; i < MANY; i++)
        OK(fi_getname(&side->ep->fid, addresses[i], &length));
    memset(addresses[BAD], 0, ADDRESS_SIZE);
    assert_int_equal(fi_av_insert(side->av, addresses, MANY, indexes, FI_SYNC_ERR, errors),
                     MANY - 1);
    for (size_t i = 0; i < MANY; i++) {
        assert_int_equal(errors[i], i == BAD ? FI_EINVAL : 0);
        assert_int_equal(indexes[i], i == BAD ? FI_ADDR_NOTAVAIL : i + (i < BAD));
    }
    OK(fi_av_remove(side->av, gone, 2, 0));
    assert_int_equal(fi_av_remove(side->av, gone, 1, 0), -FI_EINVAL);
    assert_int_equal(fi_send(side->ep, "", 0, NULL, 3, NULL), -FI_EINVAL);
    assert_int_equal(fi_send(side->ep, "", 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
    assert_int_equal(fi_av_insert(side->av, addresses, 3, indexes, 0, NULL), 3);
    assert_memory_equal(indexes, ((fi_addr_t[]){3, 70, MANY}), 3 * sizeof *indexes);
}

static void an_address_is_looked_up_and_printed(struct side *side)
{
    char own[ADDRESS_SIZE], found[ADDRESS_SIZE + 1] = {0}, text[64];
    size_t length = 0;
    assert_int_equal(fi_getname(&side->ep->fid, NULL, &length), -FI_ETOOSMALL);
    assert_int_equal(length, ADDRESS_SIZE);
    OK(fi_getname(&side->ep->fid, own, &length));
    length = 1;
    assert_int_equal(fi_getname(&side->ep->fid, found, &length), -FI_ETOOSMALL);
    assert_memory_equal(found, ((char[]){own[0], 0}), 2);
    length = 2;
    OK(fi_av_lookup(side->av, side->peer, found, &length));
    assert_int_equal(length, ADDRESS_SIZE);
    assert_memory_equal(found, ((char[]){own[0], own[1], 0, 0, 0, 0}), 6);
    OK(fi_av_lookup(side->av, side->peer, found, &length));
    assert_memory_equal(found, own, ADDRESS_SIZE);
    assert_int_equal(fi_av_lookup(side->av, side->peer + 1, found, &length), -FI_EINVAL);
    length = 7;
    assert_string_equal(fi_av_straddr(side->av, own, text, &length), "sennit");
    assert_int_equal(length, sizeof "sennit://" + (8 * ADDRESS_SIZE + 4) / 5);
}

static void default_flags_are_read_and_set(struct side *side)
{
    uint64_t flags = FI_TRANSMIT;
    OK(fi_control(&side->ep->fid, FI_GETOPSFLAG, &flags));
    assert_int_equal(flags, FI_COMPLETION);
    OK(fi_send(side->ep, "", 0, NULL, side->peer, &flags));
    expect(side->tx, &flags, FI_SEND | FI_MSG);
    OK(fi_control(&side->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT}));
    OK(fi_send(side->ep, "", 0, NULL, side->peer, &flags));
    expect_nothing(side->tx);
    assert_int_equal(fi_control(&side->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_PEEK}),
                     -FI_EBADFLAGS);
    assert_int_equal(fi_control(&side->ep->fid, FI_GETOPSFLAG, &(uint64_t){0}), -FI_EINVAL);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        LONE(without_hints_all_is_offered_and_nothing_demanded),
        LONE(only_the_primary_capabilities_asked_for_are_given),
        LONE(hints_that_cannot_be_met_are_refused),
        LONE(a_bad_service_and_an_old_api_are_refused),
        LONE(no_entry_of_any_table_is_null, .counters = true),
        LONE(what_is_not_supported_says_so),
        LONE(an_event_queue_gives_what_is_written_to_it),
        LONE(an_endpoint_is_enabled_only_when_it_has_all_it_needs, .counters = true),
        LONE(objects_of_another_domain_cannot_be_bound, .counters = true),
        LONE(an_object_in_use_is_not_closed, .counters = true),
        LONE(closing_gives_every_descriptor_back),
        LONE(a_table_gives_out_the_lowest_free_index, .av_type = FI_AV_TABLE),
        LONE(an_address_is_looked_up_and_printed, .av_type = FI_AV_MAP),
        LONE(default_flags_are_read_and_set, .tx_flags = FI_COMPLETION,
             .bind_flags = FI_SELECTIVE_COMPLETION),
    };
    read_arguments(count, arguments);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
