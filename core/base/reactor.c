#include "base/reactor.h"

#include "base/error.h"
#include "base/fd.h"

#include <sys/timerfd.h>

enum {
    PERIOD_WITH_DATA_NS = 20000,
    PERIOD_WITHOUT_DATA_NS = 1000000,
    LONGEST_STRIDE = 1 << 17
};

static void set_alarm(struct sn_reactor *reactor)
{
    const struct sn_timer *earliest = reactor->timers.earliest;
    reactor->alarm_at = earliest ? earliest->deadline : SN_NEVER;
    /* Setting it also makes it not readable; a time of zero turns it off. */
    struct itimerspec when = {.it_value = sn_timespec(earliest ? earliest->deadline | 1 : 0)};
    timerfd_settime(reactor->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static bool alarm_ready(struct sn_watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    return false;
}

int32_t sn_reactor_open(struct sn_reactor *reactor)
{
    *reactor = (struct sn_reactor){.countdown = 1,
                                   .stride = 1,
                                   .stamp = sn_stamp_now(),
                                   .alarm = {.fd = -1, .ready = alarm_ready},
                                   .alarm_at = SN_NEVER};
    reactor->epoll_fd = SN_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
    if (reactor->epoll_fd < 0)
        return sn_fail_errno("Cannot create an epoll descriptor");
    reactor->alarm.fd = SN_FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (reactor->alarm.fd < 0)
        return sn_fail_errno("Cannot create a timer");
    return sn_reactor_watch(reactor, &reactor->alarm, EPOLLIN);
}

void sn_reactor_close(struct sn_reactor *reactor)
{
    sn_fd_close(&reactor->alarm.fd);
    sn_fd_close(&reactor->epoll_fd);
}

int32_t sn_reactor_watch(struct sn_reactor *reactor, struct sn_watch *watch, uint32_t events)
{
    if (events == watch->events)
        return SENNIT_OK;
    int change = events == 0 ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(reactor->epoll_fd, change, watch->fd, &event) < 0 && events != 0)
        return sn_fail_errno("Cannot watch a descriptor");
    watch->events = events;
    return SENNIT_OK;
}

void sn_reactor_discard(struct sn_reactor *reactor, struct sn_watch *watch)
{
    sn_reactor_watch(reactor, watch, 0);
    sn_fd_close(&watch->fd);
    if (reactor->guess.watch == watch)
        reactor->guess.watch = NULL;
    for (int i = 0; i < reactor->batch_size; i++) {
        if (reactor->batch[i].data.ptr == watch)
            reactor->batch[i].data.ptr = NULL;
    }
}

void sn_reactor_start_timer(struct sn_reactor *reactor, struct sn_timer *timer, uint64_t deadline)
{
    sn_timers_start(&reactor->timers, timer, deadline);
    if (deadline < reactor->alarm_at)
        set_alarm(reactor);
}

void sn_reactor_stop_timer(struct sn_reactor *reactor, struct sn_timer *timer)
{
    sn_timers_stop(&reactor->timers, timer);
    if (!reactor->timers.earliest && reactor->alarm_at != SN_NEVER)
        set_alarm(reactor);
}

static void choose_stride(struct sn_reactor *reactor, bool lively, uint64_t now)
{
    uint64_t period = reactor->data_sockets ? PERIOD_WITH_DATA_NS : PERIOD_WITHOUT_DATA_NS;
    uint64_t one_period = reactor->stride * period / sn_max(1, now - reactor->polled_at);
    uint64_t stride = sn_min(sn_min(one_period, UINT64_C(2) * reactor->stride), LONGEST_STRIDE);
    reactor->countdown = reactor->stride = lively ? 1 : (uint32_t)sn_max(stride, 1);
    reactor->polled_at = now;
    reactor->polled_at_coarse = sn_now_coarse();
    reactor->stamp = (uint32_t)(reactor->polled_at_coarse >> SN_STAMP_SHIFT);
}

static bool guess_pays(struct sn_reactor *reactor)
{
    struct sn_guess guess = reactor->guess;
    reactor->guess.watch = NULL;
    reactor->guessed = guess.watch && !reactor->guessed && guess.read(guess.watch);
    return reactor->guessed;
}

bool sn_reactor_poll(struct sn_reactor *reactor)
{
    if (guess_pays(reactor)) {
        sn_reactor_hurry(reactor);
        return true;
    }
    bool lively = false;
    int count = epoll_wait(reactor->epoll_fd, reactor->batch, SN_REACTOR_BATCH, 0);
    reactor->batch_size = count;
    for (int i = 0; i < count; i++) {
        struct sn_watch *watch = reactor->batch[i].data.ptr;
        if (watch)
            lively |= watch->ready(watch, reactor->batch[i].events);
    }
    reactor->batch_size = 0;
    reactor->full_batches = count == SN_REACTOR_BATCH ? reactor->full_batches + 1 : 0;

    uint64_t now = sn_now();
    choose_stride(reactor, lively, now);
    return count > 0;
}

void sn_reactor_run_timers(struct sn_reactor *reactor)
{
    sn_timers_expire(&reactor->timers, reactor->polled_at);
    set_alarm(reactor);
}
