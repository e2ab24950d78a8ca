/* When a wait spins before it sleeps. */
#include "support.h"
#include "worker/wait.h"

static void a_worker_whose_spins_never_pay_spins_seldom_but_still_does(void **state)
{
    enum {
        WAITS = 300
    };
    const sennit_setting setting = {"transports", "self"};
    const sennit_context_options options = {
        .size = sizeof options, .settings = &setting, .setting_count = 1};
    sennit_context *context;
    sennit_worker *handle;
    (void)state;
    assert_int_equal(sennit_context_create(&options, &context), SENNIT_OK);
    assert_int_equal(sennit_worker_create(context, NULL, &handle), SENNIT_OK);
    const struct sn_worker *worker = sn_slot_find((uint64_t)handle, SN_HANDLE_WORKER)->object;
    int spins = 0;
    for (int i = 0; i < WAITS; i++) {
        spins += sn_worker_spin_time(worker) > 0;
        assert_int_equal(sennit_worker_wait(handle, SN_MILLISECOND), SENNIT_ERR_TIMED_OUT);
    }
    assert_in_range(spins, 10, WAITS / 2);
    assert_int_equal(sennit_worker_destroy(handle), SENNIT_OK);
    assert_int_equal(sennit_context_release(context), SENNIT_OK);
}

static void yield_for(struct sn_spin *spin, struct sn_lull *lull, uint64_t time)
{
    sn_lull_note_yield(lull, spin, sn_now() - time);
}

static void a_waiter_that_shares_its_cpu_yields_at_once_but_not_for_ever(void **state)
{
    struct sn_spin spin = {0};
    uint64_t now = sn_now();
    struct sn_lull lull = sn_lull_begin(&spin, now, SN_SECOND);
    (void)state;
    assert_false(sn_lull_should_yield(&lull, now));
    for (int i = 0; i < 4; i++) {
        assert_true(sn_now() < lull.spin_until);
        yield_for(&spin, &lull, 10 * SN_MICROSECOND);
    }
    now = sn_now();
    assert_true(now >= lull.spin_until);
    lull = sn_lull_begin(&spin, now, SN_SECOND);
    assert_true(sn_lull_should_yield(&lull, now));
}

static void yields_that_keep_losing_the_cpu_stop_for_a_while(void **state)
{
    struct sn_spin spin = {0};
    struct sn_lull lull = sn_lull_begin(&spin, sn_now(), SN_SECOND);
    (void)state;
    yield_for(&spin, &lull, 3 * SN_MILLISECOND);
    assert_int_equal(spin.no_yield_until, 0);
    yield_for(&spin, &lull, 3 * SN_MILLISECOND);
    yield_for(&spin, &lull, 3 * SN_MILLISECOND);
    uint64_t end = spin.no_yield_until;
    assert_in_range(end, 1, sn_now() + SN_SECOND);
    lull = sn_lull_begin(&spin, end - 1, SN_SECOND);
    assert_false(sn_lull_should_yield(&lull, end - 1));
    lull = sn_lull_begin(&spin, end, SN_SECOND);
    assert_true(sn_lull_should_yield(&lull, end));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_whose_spins_never_pay_spins_seldom_but_still_does),
        cmocka_unit_test(a_waiter_that_shares_its_cpu_yields_at_once_but_not_for_ever),
        cmocka_unit_test(yields_that_keep_losing_the_cpu_stop_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
