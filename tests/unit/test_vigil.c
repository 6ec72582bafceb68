/* When the bridge spins, on a clock of the test's own. */
#include <sched.h>

#include "tests/support/suite.h"
#include "tools/bridges/bridge/vigil.h"

#define US INT64_C(1000)
#define MS (1000 * US)
#define POLL_NS (20 * US)

static struct vigil vigil;
static int64_t now_ns, spun_ns;

static void start(enum vigil_policy policy)
{
    vigil = (struct vigil){ .policy = policy };
    now_ns = 1000 * MS;
    spun_ns = 0;
}

/* Waits as told for an arrival after `interval_ns`, and says whether that found the thread spinning. */
static bool await(int64_t interval_ns, int64_t poll_ns)
{
    const int64_t arrival_ns = now_ns + interval_ns;
    bool spins = false;
    while (now_ns < arrival_ns) {
        const int64_t until_ns = vigil_sleep_until_ns(&vigil, now_ns);
        spins = until_ns == now_ns;
        const int64_t next_ns = spins ? now_ns + poll_ns : until_ns;
        spun_ns += spins ? poll_ns : 0;
        now_ns = next_ns < arrival_ns ? next_ns : arrival_ns;
    }
    vigil_note_arrival(&vigil, now_ns);
    return spins;
}

static const int64_t periods_ns[] = { 250 * US, 2 * MS, 10 * MS, 100 * MS, 5000 * MS };

START_TEST(a_camera_of_any_pace_finds_it_awake_and_a_slow_one_at_little_cost)
{
    start(VIGIL_AUTO);
    const int count = 100;
    for (int frame = 0; frame < count; frame++) {
        const int64_t jitter_ns = frame * 7919 % 200 * US;
        const bool was_awake = await(periods_ns[_i] + jitter_ns, POLL_NS);
        ck_assert(was_awake || frame < 2);
    }
    if (periods_ns[_i] < 50 * MS)
        ck_assert_int_ge(spun_ns, (count - 2) * periods_ns[_i]);
    else
        ck_assert_int_le(spun_ns, 5 * MS / 2 * count);
}
END_TEST

START_TEST(it_sleeps_before_a_stream_begins_and_after_it_has_stopped)
{
    start(VIGIL_AUTO);
    ck_assert(!await(3000 * MS, POLL_NS));
    ck_assert_int_eq(spun_ns, 0);
    for (int pause = 0; pause < 3; pause++) {
        for (int frame = 0; frame < 4; frame++)
            ck_assert(await(MS, POLL_NS) || frame == 0);
        spun_ns = 0;
        ck_assert(!await(3000 * MS, POLL_NS));
        ck_assert_int_le(spun_ns, 51 * MS);
    }
}
END_TEST

START_TEST(it_gives_way_to_others_and_comes_back)
{
    start(VIGIL_AUTO);
    int awake_count = 0;
    for (int frame = 0; frame < 20000; frame++) /* a minute, in which each look comes a time slice after the last */
        awake_count += await(frame % 2 ? 5 * MS : MS, 4 * MS);
    ck_assert_int_gt(awake_count, 0);
    ck_assert_int_lt(awake_count, 100);
    for (int frame = 0; frame < 65000; frame++)
        await(MS, POLL_NS);
    for (int frame = 0; frame < 1000; frame++) /* a hiccup now and then is borne */
        ck_assert(await(frame % 100 ? MS : 3 * MS, frame % 100 ? POLL_NS : 3 * MS) || frame == 0);
}
END_TEST

START_TEST(only_the_default_is_overruled_for_want_of_cores)
{
    cpu_set_t all, one;
    ck_assert_int_eq(sched_getaffinity(0, sizeof all, &all), 0);
    ck_assert_int_eq(vigil_settle(VIGIL_AUTO, -1),
                     CPU_COUNT(&all) >= 6 && sched_getscheduler(0) == SCHED_OTHER ? VIGIL_AUTO : VIGIL_BLOCK);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    start(vigil_settle(VIGIL_AUTO, -1));
    for (int frame = 0; frame < 4; frame++)
        ck_assert(!await(MS, POLL_NS));
    start(vigil_settle(VIGIL_SPIN, -1));
    ck_assert(await(100 * MS, 50 * MS));
    ck_assert_int_eq(sched_setaffinity(0, sizeof all, &all), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vigil");
    TCase *tests = tcase_create("vigil");
    tcase_add_loop_test(tests, a_camera_of_any_pace_finds_it_awake_and_a_slow_one_at_little_cost, 0,
                        sizeof periods_ns / sizeof *periods_ns);
    tcase_add_test(tests, it_sleeps_before_a_stream_begins_and_after_it_has_stopped);
    tcase_add_test(tests, it_gives_way_to_others_and_comes_back);
    tcase_add_test(tests, only_the_default_is_overruled_for_want_of_cores);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    return suite;
}
