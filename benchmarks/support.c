#include "support.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int32_t must(int32_t result)
{
    char why[512];
    if (result >= 0)
        return result;
    sennit_last_error(why, sizeof why);
    (void)fprintf(stderr, "%s\n", why);
    exit(1);
}

void die(const char *what)
{
    perror(what);
    exit(1);
}

double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

void pin_to_cpu(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) < 0)
        die("sched_setaffinity");
}

struct side open_side(const char *transports)
{
    return open_side_on(transports, "lo");
}

struct side open_side_on(const char *transports, const char *interfaces)
{
    const sennit_setting settings[] = {{"transports", transports}, {"interfaces", interfaces}};
    const sennit_context_options options = {
        .size = sizeof options, .settings = settings, .setting_count = 2};
    sennit_worker_info info = {.size = sizeof info};
    sennit_context *context;
    sennit_worker *worker;
    must(sennit_context_create(&options, &context));
    must(sennit_worker_create(context, NULL, &worker));

    must(sennit_worker_query(worker, &info));
    return (struct side){context, worker, info.queue, info.descriptor};
}

sennit_completion finish(const struct side *side, int count)
{
    sennit_completion done = {0};
    for (; count > 0; count--) {
        must(sennit_queue_wait(side->queue, &done, sizeof done, 1, 30000000000));
        must(done.status);
    }
    return done;
}

struct partner fork_partner(void)
{
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof where;
    int on = 1, door = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    if (door < 0 || near < 0 || bind(door, (void *)&where, size) < 0 || listen(door, 1) < 0 ||
        getsockname(door, (void *)&where, &size) < 0 || connect(near, (void *)&where, size) < 0)
        die("loopback");
    int far = accept(door, NULL, NULL);
    (void)fflush(stdout);
    pid_t pid = fork();
    if (far < 0 || pid < 0)
        die("fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(door);
    close(pid ? far : near);
    struct partner partner = {pid, pid ? near : far};
    setsockopt(partner.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return partner;
}

void join_partner(struct partner partner)
{
    trade(partner, 0);
    if (partner.pid == 0)
        _exit(0);
    waitpid(partner.pid, NULL, 0);
    close(partner.socket);
}

double trade(struct partner partner, double mine)
{
    double theirs;
    if (send(partner.socket, &mine, sizeof mine, MSG_NOSIGNAL) != sizeof mine ||
        recv(partner.socket, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs)
        die("the partner has gone");
    return theirs;
}

static void exchange_once(const struct side *side, sennit_endpoint *endpoint)
{
    static uint64_t word;
    must(sennit_tag_recv(side->worker, endpoint, 0, UINT64_MAX, &word, sizeof word, NULL, 0));
    must(sennit_tag_send(endpoint, 0, "greeting", sizeof word, NULL, 0));
    finish(side, 2);
}

sennit_endpoint *connect_sides(struct partner partner, const struct side *side, int connections)
{
    sennit_listener_info info = {.size = sizeof info};
    sennit_listener *listener = NULL;
    sennit_endpoint **endpoints = calloc((size_t)connections, sizeof(sennit_endpoint *));
    if (!endpoints)
        die("calloc");
    if (partner.pid == 0) {
        must(sennit_listener_create(side->worker, "127.0.0.1", 0, NULL, &listener));
        must(sennit_listener_query(listener, &info));
    }
    uint32_t port = (uint32_t)trade(partner, info.port);
    for (int i = 0; i < connections; i++) {
        must(listener ? sennit_listener_accept(finish(side, 1).message, NULL, &endpoints[i])
                      : sennit_endpoint_dial(side->worker, "127.0.0.1", port, NULL, &endpoints[i]));
        if (!listener) {
            must(sennit_endpoint_check(endpoints[i], NULL, 0));
            finish(side, 1);
        }
    }
    for (int i = 0; i < connections; i++)
        exchange_once(side, endpoints[i]);
    if (listener)
        must(sennit_listener_release(listener));
    sennit_endpoint *last = endpoints[connections - 1];
    free(endpoints);
    return last;
}
