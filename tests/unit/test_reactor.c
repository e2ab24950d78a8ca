/* A guess at what ended a sleep saves asking the kernel, but never hides another descriptor. */
#include "base/reactor.h"
#include "support.h"

#include <sys/eventfd.h>

struct source {
    struct sn_watch watch;
    bool has_data;
    int reads, events;
};

static struct sn_reactor reactor;
static struct source likely, other;

static bool count_event(struct sn_watch *watch, uint32_t events)
{
    (void)events;
    SN_CONTAINER(watch, struct source, watch)->events++;
    return false;
}

static bool count_read(struct sn_watch *watch)
{
    struct source *source = SN_CONTAINER(watch, struct source, watch);
    source->reads++;
    return source->has_data;
}

static void settle(void)
{
    sn_reactor_hurry(&reactor);
    reactor.guess = (struct sn_guess){&likely.watch, count_read};
}

/* The other source is always readable. */
static int set_up(void **state)
{
    (void)state;
    likely = (struct source){.watch = {eventfd(0, 0), 0, count_event}, .has_data = true};
    other = (struct source){.watch = {eventfd(1, 0), 0, count_event}};
    assert_int_equal(sn_reactor_open(&reactor), SENNIT_OK);
    assert_int_equal(sn_reactor_watch(&reactor, &likely.watch, EPOLLIN), SENNIT_OK);
    assert_int_equal(sn_reactor_watch(&reactor, &other.watch, EPOLLIN), SENNIT_OK);
    settle();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    sn_reactor_discard(&reactor, &likely.watch);
    sn_reactor_discard(&reactor, &other.watch);
    sn_reactor_close(&reactor);
    return 0;
}

static void poll_and_expect(int reads, int events)
{
    assert_true(sn_reactor_tick(&reactor) && sn_reactor_due(&reactor));
    assert_true(sn_reactor_poll(&reactor));
    assert_int_equal(likely.reads, reads);
    assert_int_equal(other.events, events);
}

static void a_right_guess_leaves_the_kernel_to_the_next_progress(void **state)
{
    (void)state;
    poll_and_expect(1, 0);
    poll_and_expect(1, 1);
}

static void a_wrong_guess_delays_nothing(void **state)
{
    (void)state;
    likely.has_data = false;
    poll_and_expect(1, 1);
}

static void guesses_that_are_always_right_starve_nothing(void **state)
{
    (void)state;
    for (int i = 1; i <= 10; i++) {
        poll_and_expect((i + 1) / 2, i / 2);
        settle();
    }
}

static void a_hurry_overrules_a_guess(void **state)
{
    (void)state;
    sn_reactor_hurry(&reactor);
    poll_and_expect(0, 1);
}

static void a_discarded_watch_is_not_guessed(void **state)
{
    (void)state;
    sn_reactor_discard(&reactor, &likely.watch);
    poll_and_expect(0, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_right_guess_leaves_the_kernel_to_the_next_progress,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_wrong_guess_delays_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(guesses_that_are_always_right_starve_nothing, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_hurry_overrules_a_guess, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_discarded_watch_is_not_guessed, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
