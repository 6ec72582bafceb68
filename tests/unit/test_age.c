/* How old a pair's light is, and how old it may be, on clocks of the test's own. */
#include "daemon/age.c" /* NOLINT(bugprone-suspicious-include): a program's sources are in no library */
#include "phasediv/clock.h"
#include "tests/support/pairing_bench.h"

#define NOW_NS (100000 * MS)

static const struct {
    int readout_ms, period_ms, solving_ms, on_core_ms;
    double budget_ms, max_age_ms;
    int limit_ms; /* of the age */
} benches[] = {
    { .limit_ms = 1000 },
    { .readout_ms = 3000, .period_ms = 5000, .limit_ms = 4000 }, /* a slow camera */
    { .readout_ms = 3000, .period_ms = 10, .limit_ms = 1010 },   /* a fast one, whose frames queue in its driver */
    { .solving_ms = 7000, .on_core_ms = 6000, .limit_ms = 8000 },
    { .solving_ms = 7000, .on_core_ms = 10, .limit_ms = 1040 }, /* stopped in the solve */
    { .budget_ms = 5000, .limit_ms = 5000 },
    { .budget_ms = 1, .limit_ms = 1000 },
    { .readout_ms = 30, .period_ms = 50, .solving_ms = 40, .on_core_ms = 40, .max_age_ms = 20, .limit_ms = 20 },
};

START_TEST(the_limit_allows_for_the_benchs_own_pace_and_for_no_hold_up)
{
    const struct pd_config config = { .budget_us = 1e3 * benches[_i].budget_ms, .max_age_ms = benches[_i].max_age_ms };
    const struct arrival arrival = { .waiting_since_ns = NOW_NS,
                                     .readout_ns = benches[_i].readout_ms * MS,
                                     .period_ns = benches[_i].period_ms * MS };
    struct age age = age_of(&arrival, &(struct work){ 0 });
    age_add_work(&age, &(struct work){ NOW_NS, NOW_NS + benches[_i].solving_ms * MS, benches[_i].on_core_ms * MS, 0 },
                 0);
    const int64_t due_ns = NOW_NS - arrival.readout_ns + benches[_i].limit_ms * MS;
    ck_assert(!age_is_stale(&age, &config, due_ns) && age_is_stale(&age, &config, due_ns + 1));
}

START_TEST(work_for_a_pair_counts_only_from_its_sending)
{
    const struct work preparing = { NOW_NS - 500 * MS, NOW_NS + 200 * MS, 700 * MS, 0 };
    ck_assert_int_eq(age_of(&(struct arrival){ .waiting_since_ns = NOW_NS }, &preparing).grace_ns, 200 * MS);
}

START_TEST(a_long_stretch_counts_the_work_in_it_and_no_sleep)
{
    static const struct pd_sensor sensor;
    while (thread_time_ns() < 100 * MS) {
    }
    const struct work last = work_begin(&sensor);
    struct work work = work_begin_after(&last, &sensor);
    for (const int64_t end_ns = thread_time_ns() + 5 * MS; thread_time_ns() < end_ns;) {
    }
    nanosleep(&(struct timespec){ .tv_nsec = 100 * MS }, NULL);
    work_end(&work, &sensor);
    ck_assert_int_ge(work.thread_ns, 5 * MS);
    ck_assert_int_lt(work.thread_ns, 100 * MS);
}

START_TEST(the_readout_is_known_only_on_a_clock_that_dates_the_sending)
{
    struct pd_frames_message frames = { .channel_count = 2, .sent_ns = 900 * MS };
    frames.notes.exposures[0] = (struct pd_exposure){ 1, 100 * MS, 10 * MS };
    frames.notes.exposures[1] = (struct pd_exposure){ 1, 150 * MS, 50 * MS };
    ck_assert_int_eq(age_readout_ns(&frames, true, 500 * MS), 0);
    frames.notes.exposure_clock = PD_CLOCK_REALTIME; /* which was never set */
    ck_assert_int_eq(age_readout_ns(&frames, true, pd_monotonic_ns()), 0);
    frames.notes.exposure_clock = PD_CLOCK_MONOTONIC;
    ck_assert_int_eq(age_readout_ns(&frames, true, 500 * MS), 300 * MS);
    ck_assert_int_eq(age_readout_ns(&frames, false, 500 * MS), 700 * MS); /* on the sender's own */
    frames.notes.exposures[1] = (struct pd_exposure){ 1, INT64_MAX, INT64_MAX };
    ck_assert_int_eq(age_readout_ns(&frames, true, 500 * MS), 390 * MS);
    frames.notes.replayed = 1;
    ck_assert_int_eq(age_readout_ns(&frames, true, 500 * MS), 0);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("age");
    TCase *tests = tcase_create("age");
    tcase_add_loop_test(tests, the_limit_allows_for_the_benchs_own_pace_and_for_no_hold_up, 0,
                        sizeof benches / sizeof *benches);
    tcase_add_test(tests, work_for_a_pair_counts_only_from_its_sending);
    tcase_add_test(tests, a_long_stretch_counts_the_work_in_it_and_no_sleep);
    tcase_add_test(tests, the_readout_is_known_only_on_a_clock_that_dates_the_sending);
    suite_add_tcase(suite, tests);
    return suite;
}
