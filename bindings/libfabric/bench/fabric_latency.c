/*
 * Prints, in µs and at each size, the one-way latency of a tagged message between two processes,
 * and the time to the completion of a write and of a read, whose target polls meanwhile.
 *
 * Usage: FI_PROVIDER=NAME fabric_latency CPU CPU SIZE...
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_BYTES = 4 << 20,
    TIME_LIMIT_S = 60,
    MEASURED_US = 30000
};

enum kind {
    MESSAGE,
    WRITE,
    READ,
    KINDS
};

static struct fi_info *info;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static char outgoing[MOST_BYTES], incoming[MOST_BYTES], window[MOST_BYTES];
static struct card {
    char name[256];
    uint64_t base, key;
} card;

#define CHECK(call) check(call, #call)
#define INSIST(call)                                                                               \
    for (ssize_t result; (result = (call)) != 0; fi_cq_read(cq, NULL, 0))                          \
    check(result == -FI_EAGAIN ? 0 : result, #call)

static ssize_t check(ssize_t result, const char *call)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
        exit(1);
    }
    return result;
}

/* Fills `own` with the objects to close, in order. */
static void connect_through(int socket, struct fid *own[static 6])
{
    struct fi_info *hints = fi_allocinfo();
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    hints->caps = FI_TAGGED | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &cq, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_mr_reg(domain, window, sizeof window, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr,
                    NULL));
    CHECK(fi_getname(&ep->fid, card.name, &(size_t){sizeof card.name}));
    card.base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)window : 0;
    card.key = fi_mr_key(mr);
    CHECK(write(socket, &card, sizeof card));
    CHECK(read(socket, &card, sizeof card));
    CHECK(fi_av_insert(av, card.name, 1, &peer, 0, NULL) - 1);
    memcpy(own,
           (struct fid *[]){&ep->fid, &mr->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid},
           6 * sizeof(struct fid *));
    fi_freeinfo(hints);
}

static struct fi_cq_tagged_entry await(void)
{
    struct fi_cq_tagged_entry entry;
    ssize_t result;
    while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
        continue;
    CHECK(result);
    return entry;
}

/* Returns whether a completion will come. */
static bool send_message(size_t size)
{
    const bool injects = size <= info->tx_attr->inject_size;
    INSIST(injects ? fi_tinject(ep, outgoing, size, peer, 0)
                   : fi_tsend(ep, outgoing, size, NULL, peer, 0, NULL));
    return !injects;
}

/* Answers each message with one of its size, until one is empty. */
static void serve(void)
{
    for (;;) {
        struct fi_cq_tagged_entry entry;
        INSIST(fi_trecv(ep, incoming, sizeof incoming, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
        while (!((entry = await()).flags & FI_RECV))
            continue;
        if (entry.len == 0)
            return;
        send_message(entry.len);
    }
}

static void transfer(enum kind kind, size_t size)
{
    const struct fi_msg_rma msg = {.msg_iov =
                                       &(struct iovec){kind == READ ? incoming : outgoing, size},
                                   .iov_count = 1,
                                   .addr = peer,
                                   .rma_iov = &(struct fi_rma_iov){card.base, size, card.key},
                                   .rma_iov_count = 1};
    if (kind == MESSAGE) {
        INSIST(fi_trecv(ep, incoming, size, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
        if (send_message(size))
            await();
    } else {
        INSIST(kind == READ ? fi_readmsg(ep, &msg, FI_COMPLETION)
                            : fi_writemsg(ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    }
    await();
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_us(enum kind kind, size_t size, double duration_us)
{
    const double start = now_us();
    const int batch = size > 65536 ? 2 : 64;
    double elapsed, count = 0;
    do {
        for (int i = 0; i < batch; i++)
            transfer(kind, size);
        count += batch;
    } while ((elapsed = now_us() - start) < duration_us);
    return elapsed / count / (kind == MESSAGE ? 2 : 1);
}

static void measure(char **sizes)
{
    static const char *const names[KINDS] = {"message", "write", "read"};
    for (enum kind kind = 0; kind < KINDS; kind++) {
        for (char **text = sizes; *text; text++) {
            const size_t size = strtoul(*text, NULL, 10);
            CHECK(size > 0 && size <= MOST_BYTES ? 0 : -FI_EMSGSIZE);
            time_us(kind, size, MEASURED_US / 3.0);
            printf("%s %zu %.4f\n", names[kind], size, time_us(kind, size, MEASURED_US));
        }
    }
    send_message(0);
}

int main(int count, char **arguments)
{
    int sockets[2], status = 0;
    struct fid *own[6];
    cpu_set_t cpus = {0};
    CHECK(count > 3 ? socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) : -FI_EINVAL);
    const bool serves = CHECK(fork()) == 0;
    alarm(TIME_LIMIT_S);
    CPU_SET(strtol(arguments[1 + serves], NULL, 10), &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus));
    memset(outgoing, 1, sizeof outgoing);
    memset(window, 1, sizeof window);
    connect_through(sockets[serves], own);
    if (serves)
        serve();
    else
        measure(arguments + 3);
    while (!serves && waitpid(-1, &status, WNOHANG) == 0)
        fi_cq_read(cq, NULL, 0);
    for (size_t i = 0; i < 6; i++)
        CHECK(fi_close(own[i]));
    return status != 0;
}
