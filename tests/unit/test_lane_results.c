/* The coefficient lane: the public subscriber against the daemon's side, in one process and across several. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "phasediv/clock.h"
#include "proto/shm/results.h"
#include "proto/wire/wire.h"
#include "tests/support/lane_bench.h"

#define LAPS_OF_MESSAGES 5000
#define OUTPUTS 600

static struct pd_lane_writer writer;
static struct pd_message got;
static uint64_t run_id, sequence;

static enum pd_status serve(struct pd_error *err)
{
    run_id++;
    sequence = 0;
    PD_TRY(pd_lane_claim(&daemon_lane, lane_endpoint, err));
    PD_TRY(pd_lane_writer_open(&writer, &daemon_lane, OUTPUTS, err));
    return pd_lane_serve(&daemon_lane, err);
}

/* Its length and every value follow from its sequence number. */
static void publish_result(void)
{
    struct pd_message message = { .type = PD_MESSAGE_COEFFICIENTS };
    struct pd_coefficients_message *result = &message.coefficients;
    result->stamp = (struct pd_stamp){ .run_id = run_id, .sequence = ++sequence };
    result->coefficients = (struct pd_modes){ PD_BASIS_NOLL, 1, (uint16_t)(PD_MAX_MODE - sequence % 7), { 0 } };
    for (int i = 0; i < PD_MAX_MODE; i++)
        result->coefficients.nm[i] = result->sigma_nm[i] = (float)(sequence % 100003);
    if (pd_lane_writer_publish(&writer, &message, NULL) != PD_OK)
        abort();
}

static void publish_heartbeat(enum pd_daemon_state state)
{
    const struct pd_message message = { PD_MESSAGE_HEARTBEAT, .heartbeat = { .run_id = run_id, .state = state } };
    ck_assert_ok(pd_lane_writer_publish(&writer, &message, &err));
}

static struct pd_subscriber *subscribe(void)
{
    struct pd_subscriber *subscriber;
    ck_assert_ok(pd_subscriber_open(&subscriber, lane_endpoint, &err));
    pd_subscriber_set_max_age(subscriber, -1);
    return subscriber;
}

/* The sequence number of a result that is whole, or 0 if none came. Check's own calls are too slow for a race. */
static uint64_t receive(struct pd_subscriber *subscriber, bool newest, int timeout_ms)
{
    struct pd_error why;
    const enum pd_status status =
        newest ? pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, timeout_ms, &got, &why)
               : pd_subscriber_next(subscriber, timeout_ms, &got, &why);
    if (status == PD_ERR_TIMEOUT)
        return 0;
    if (status != PD_OK)
        ck_abort_msg("%s", why.message);
    const struct pd_coefficients_message *result = &got.coefficients;
    const uint64_t number = result->stamp.sequence;
    bool whole = got.type == PD_MESSAGE_COEFFICIENTS && result->coefficients.count == PD_MAX_MODE - number % 7;
    for (int i = 0; whole && i < result->coefficients.count; i++)
        whole =
            result->coefficients.nm[i] == (float)(number % 100003) && result->sigma_nm[i] == (float)(number % 100003);
    if (!whole)
        ck_abort_msg("a torn result");
    return number;
}

START_TEST(each_subscriber_gets_once_what_was_published_since_it_came)
{
    struct pd_subscriber *early = subscribe();
    ck_assert_ok(serve(&err));
    publish_result();
    ck_assert(!pd_lane_writer_has_new_reader(&writer));
    struct pd_subscriber *late = subscribe();
    ck_assert(pd_lane_writer_has_new_reader(&writer) && !pd_lane_writer_has_new_reader(&writer));
    ck_assert_uint_eq(receive(late, true, 0), 0);
    publish_result();
    publish_result();
    for (uint64_t number = 1; number <= 4; number++)
        ck_assert_uint_eq(receive(early, false, 0), number % 4);
    ck_assert_uint_eq(receive(late, true, 0), 3);
    ck_assert_uint_eq(receive(late, true, 5), 0);
    pd_subscriber_close(&early);
    pd_subscriber_close(&late);
}

START_TEST(newest_passes_over_an_old_result_unless_told_not_to)
{
    struct pd_subscriber *wary;
    ck_assert_ok(serve(&err));
    ck_assert_ok(pd_subscriber_open(&wary, lane_endpoint, &err));
    struct pd_subscriber *patient = subscribe();
    const struct pd_stamp stamp = { .publication_ns = pd_monotonic_ns() - 2000000LL * PD_DEFAULT_MAX_AGE_MS,
                                    .clock = PD_CLOCK_MONOTONIC };
    ck_assert_ok(pd_lane_writer_publish(
        &writer, &(struct pd_message){ PD_MESSAGE_COEFFICIENTS, .coefficients.stamp = stamp }, &err));
    ck_assert_int_eq(pd_subscriber_newest(wary, PD_MESSAGE_COEFFICIENTS, 0, &got, NULL), PD_ERR_TIMEOUT);
    ck_assert_ok(pd_subscriber_newest(patient, PD_MESSAGE_COEFFICIENTS, 0, &got, &err));
    pd_subscriber_close(&wary);
    pd_subscriber_close(&patient);
}

START_TEST(output_values_outlast_the_messages_that_were_read_after_them)
{
    ck_assert_ok(serve(&err));
    struct pd_subscriber *loop = subscribe();
    float values[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++)
        values[i] = (float)i;
    const struct pd_message result = { PD_MESSAGE_COEFFICIENTS,
                                       .coefficients.output = { .count = OUTPUTS, .values = values } };
    ck_assert_ok(pd_lane_writer_publish(&writer, &result, &err));
    publish_heartbeat(PD_STATE_RUNNING);
    publish_result(); /* long enough to reach where those values came */
    ck_assert_ok(pd_subscriber_next(loop, 0, &got, &err));
    const void *kept = got.coefficients.output.values;
    ck_assert_uint_eq(got.coefficients.output.count, OUTPUTS);
    ck_assert_uint_eq(receive(loop, true, 0), 1);
    ck_assert_mem_eq(kept, values, sizeof values);

    values[0] = -1;
    ck_assert_ok(pd_lane_writer_publish(&writer, &result, &err));
    publish_heartbeat(PD_STATE_RUNNING);
    ck_assert_ok(pd_subscriber_newest(loop, PD_MESSAGE_COEFFICIENTS, 0, &got, &err));
    ck_assert_mem_eq(got.coefficients.output.values, values, sizeof values);
    pd_subscriber_close(&loop);
}

START_TEST(a_lapped_subscriber_loses_the_oldest_but_not_the_heartbeat)
{
    ck_assert_ok(serve(&err));
    struct pd_subscriber *loop = subscribe(), *logger = subscribe();
    publish_heartbeat(PD_STATE_RUNNING);
    for (int i = 0; i < LAPS_OF_MESSAGES; i++)
        publish_result();
    ck_assert_uint_eq(receive(loop, true, 0), LAPS_OF_MESSAGES);
    ck_assert_ptr_nonnull(pd_subscriber_daemon(loop));

    ck_assert_ok(pd_subscriber_next(logger, 0, &got, &err));
    ck_assert_int_eq(got.type, PD_MESSAGE_HEARTBEAT);
    uint64_t number = receive(logger, false, 0);
    ck_assert(number > 1 && number < LAPS_OF_MESSAGES - 100);
    for (number++; number <= LAPS_OF_MESSAGES; number++)
        ck_assert_uint_eq(receive(logger, false, 0), number);
    pd_subscriber_close(&loop);
    pd_subscriber_close(&logger);
}

/* In a ring of two, so that the writer is for ever overwriting what is being read. */
static int flood(void)
{
    run_id++;
    sequence = 0;
    writer = (struct pd_lane_writer){ .lane = &daemon_lane };
    if (pd_lane_claim(&daemon_lane, lane_endpoint, NULL) != PD_OK ||
        pd_lane_lay_out(&daemon_lane, PD_MESSAGE_COEFFICIENTS, 3, 64, PD_WIRE_RESULT_BYTES(0), NULL) != PD_OK ||
        pd_lane_serve(&daemon_lane, NULL) != PD_OK)
        return 1;
    for (;;)
        publish_result();
}

/* Each daemon's ring is left with results that were never read. */
START_TEST(daemons_killed_in_full_flow_tear_nothing_and_leave_no_old_result)
{
    struct pd_subscriber *subscriber = subscribe();
    pd_subscriber_set_wait(subscriber, _i ? PD_WAIT_SPIN : PD_WAIT_BLOCK);
    for (int life = 0; life < 5; life++, run_id++) {
        const pid_t daemon = process_start(flood);
        uint64_t last = receive(subscriber, true, LANE_PATIENCE_MS);
        for (const int64_t end_ns = pd_monotonic_ns() + 100000000; pd_monotonic_ns() < end_ns;) {
            const uint64_t number = receive(subscriber, last % 64 == 0, LANE_PATIENCE_MS);
            if (number <= last || got.coefficients.stamp.run_id != run_id + 1)
                ck_abort_msg("result %llu came after %llu", (unsigned long long)number, (unsigned long long)last);
            last = number;
        }
        usleep(5000);
        process_kill(daemon);
        ck_assert_uint_eq(receive(subscriber, true, 0), 0);
    }
    pd_subscriber_close(&subscriber);
}

START_TEST(a_daemons_last_words_are_read_before_its_successors_first)
{
    ck_assert_ok(serve(&err));
    struct pd_subscriber *subscriber = subscribe();
    publish_heartbeat(PD_STATE_RUNNING);
    publish_result();
    pd_lane_close(&daemon_lane);
    ck_assert_ok(pd_subscriber_next(subscriber, 0, &got, &err));
    ck_assert_ptr_nonnull(pd_subscriber_daemon(subscriber));
    ck_assert(receive(subscriber, false, 0) == 1 && got.coefficients.stamp.run_id == run_id);
    ck_assert_uint_eq(receive(subscriber, false, 0), 0);
    ck_assert_ptr_null(pd_subscriber_daemon(subscriber));
    ck_assert_ok(serve(&err));
    publish_result();
    ck_assert(receive(subscriber, false, 0) == 1 && got.coefficients.stamp.run_id == run_id);
    pd_subscriber_close(&subscriber);
}

static int wait_for_ever(void)
{
    struct pd_subscriber *subscriber;
    if (pd_subscriber_open(&subscriber, lane_endpoint, NULL) == PD_OK)
        pd_subscriber_next(subscriber, -1, &got, NULL);
    return 1;
}

START_TEST(a_subscriber_killed_in_its_sleep_costs_the_daemon_one_wake)
{
    ck_assert_ok(serve(&err));
    const pid_t sleeper = process_start(wait_for_ever);
    while (daemon_lane.header->bell % 2 == 0)
        usleep(1000);
    process_kill(sleeper);
    struct pd_subscriber *spinner = subscribe();
    pd_subscriber_set_wait(spinner, PD_WAIT_SPIN);
    for (uint64_t number = 1; number < 4; number++) {
        publish_result();
        ck_assert_uint_eq(receive(spinner, false, 1), number);
        ck_assert_uint_eq(receive(spinner, false, 1), 0);
        ck_assert_uint_eq(daemon_lane.header->bell, 2);
    }
    pd_subscriber_close(&spinner);
}

static void ignore(int number)
{
    (void)number;
}

START_TEST(a_signal_ends_an_endless_wait)
{
    if (_i)
        ck_assert_ok(serve(&err));
    struct pd_subscriber *subscriber = subscribe();
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART }, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 33000 }, { 0, 33000 } }, NULL);
    ck_assert_int_eq(pd_subscriber_next(subscriber, -1, &got, NULL), PD_ERR_TIMEOUT);
    setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
    pd_subscriber_close(&subscriber);
}

START_TEST(nonsense_in_the_segment_repeats_nothing_and_is_survived)
{
    ck_assert_ok(serve(&err));
    struct pd_subscriber *subscriber = subscribe();
    const uint64_t wrong[] = { 0, 1, 500, 5000, UINT64_MAX / 2, UINT64_MAX };
    for (size_t i = 0; i < 2 * sizeof wrong / sizeof *wrong; i++) {
        publish_result();
        ck_assert_uint_eq(receive(subscriber, i % 2, 0), sequence);
        daemon_lane.header->news = wrong[i / 2];
        ck_assert_uint_eq(receive(subscriber, i % 2, 1), 0);
    }
    publish_result();
    *(uint32_t *)(pd_lane_slot(&daemon_lane, 1 + sequence) + 8) = UINT32_MAX; /* its length */
    publish_result();
    ck_assert_uint_eq(receive(subscriber, false, 0), sequence);
    pd_subscriber_close(&subscriber);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("lane_results");
    TCase *tests = lane_case("results");
    tcase_add_test(tests, each_subscriber_gets_once_what_was_published_since_it_came);
    tcase_add_test(tests, newest_passes_over_an_old_result_unless_told_not_to);
    tcase_add_test(tests, output_values_outlast_the_messages_that_were_read_after_them);
    tcase_add_test(tests, a_lapped_subscriber_loses_the_oldest_but_not_the_heartbeat);
    tcase_add_loop_test(tests, daemons_killed_in_full_flow_tear_nothing_and_leave_no_old_result, 0, 2);
    tcase_add_test(tests, a_daemons_last_words_are_read_before_its_successors_first);
    tcase_add_test(tests, a_subscriber_killed_in_its_sleep_costs_the_daemon_one_wake);
    tcase_add_loop_test(tests, a_signal_ends_an_endless_wait, 0, 2);
    tcase_add_test(tests, nonsense_in_the_segment_repeats_nothing_and_is_survived);
    suite_add_tcase(suite, tests);
    return suite;
}
