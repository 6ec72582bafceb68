/* Which messages the client's subscriber gives, and which it holds too old, against a bare ZeroMQ socket. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "tests/support/peer.h"

#define OVER_AGE_US (1500 * PD_DEFAULT_MAX_AGE_MS)

/* How often the other threads have run, or -1 if one is not asleep. */
static long count_turns(void)
{
    glob_t files;
    ck_assert_int_eq(glob("/proc/self/task/*/status", 0, NULL, &files), 0);
    long turns = 0;
    int awake_count = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        for (char line[256]; file && fgets(line, sizeof line, file);) {
            awake_count += strncmp(line, "State:", 6) == 0 && !strstr(line, "sleeping");
            turns += strncmp(line, "voluntary_ctxt_switches:", 24) == 0 ? strtol(line + 24, NULL, 10) : 0;
        }
        if (file)
            fclose(file);
    }
    globfree(&files);
    return awake_count > 1 ? -1 : turns;
}

/* Nothing announces that a message has arrived. But both ends are in this process, so it has when ZeroMQ is at rest. */
static void await_delivery(void)
{
    for (long turns = count_turns(); turns < 0 || turns != count_turns(); turns = count_turns())
        usleep(1000);
}

static void await_subscription(void)
{
    for (uint8_t event = 0; event != 1;)
        ck_assert_int_eq(zmq_recv(daemon_socket, &event, 1, 0), 1);
}

static struct pd_subscriber *open_subscriber(void)
{
    struct pd_subscriber *subscriber;
    listen_as(ZMQ_XPUB);
    ck_assert_int_eq(zmq_setsockopt(daemon_socket, ZMQ_XPUB_VERBOSE, &(int){ 1 }, sizeof(int)), 0);
    ck_assert_ok(pd_subscriber_open(&subscriber, endpoint, &err));
    pd_subscriber_set_max_age(subscriber, PATIENCE_MS);
    await_subscription();
    return subscriber;
}

static void publish(const struct pd_message *message)
{
    uint8_t bytes[1024];
    size_t size = 0;
    ck_assert_ok(pd_message_encode(message, bytes, sizeof bytes, &size, &err));
    ck_assert_int_eq(zmq_send(daemon_socket, bytes, size, 0), (int)size);
}

static void publish_result(uint64_t sequence)
{
    publish(&(struct pd_message){ .type = PD_MESSAGE_COEFFICIENTS, .coefficients.stamp.sequence = sequence });
}

static void publish_heartbeat(enum pd_daemon_state state)
{
    publish(
        &(struct pd_message){ .type = PD_MESSAGE_HEARTBEAT, .heartbeat = { .state = state, .interval_ms = 60000 } });
}

START_TEST(next_gives_messages_in_order_and_passes_over_unknown_types)
{
    static const uint8_t unknown[16] = { 'P', 'D', 'I', 'V', 99, 0, 1, 0, 16, 0, 0, 0, 16 };
    struct pd_subscriber *subscriber = open_subscriber();
    struct pd_message message;
    publish_result(1);
    zmq_send(daemon_socket, "junk", 4, 0);
    zmq_send(daemon_socket, unknown, sizeof unknown, 0);
    publish_result(2);
    ck_assert_ok(pd_subscriber_next(subscriber, PATIENCE_MS, &message, &err));
    ck_assert_uint_eq(message.coefficients.stamp.sequence, 1);
    ck_assert_int_eq(pd_subscriber_next(subscriber, PATIENCE_MS, &message, NULL), PD_ERR_INPUT);
    ck_assert_ok(pd_subscriber_next(subscriber, PATIENCE_MS, &message, &err));
    ck_assert_uint_eq(message.coefficients.stamp.sequence, 2);
    pd_subscriber_close(&subscriber);
}

START_TEST(newest_gives_the_last_once_and_then_tells_no_frames_from_no_daemon)
{
    struct pd_subscriber *subscriber = open_subscriber();
    struct pd_message message;
    ck_assert_ptr_null(pd_subscriber_daemon(subscriber));
    for (uint64_t sequence = 1; sequence <= 20; sequence++)
        publish_result(sequence);
    publish_heartbeat(PD_STATE_NO_FRAMES);
    await_delivery();
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, PATIENCE_MS, &message, &err));
    ck_assert_uint_eq(message.coefficients.stamp.sequence, 20);

    struct pd_error why;
    ck_assert_int_eq(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, 20, &message, &why), PD_ERR_TIMEOUT);
    ck_assert_ptr_nonnull(strstr(why.message, "no frames"));
    ck_assert_ptr_nonnull(pd_subscriber_daemon(subscriber));
    publish_heartbeat(PD_STATE_STOPPING);
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_HEARTBEAT, PATIENCE_MS, &message, &err));
    ck_assert_ptr_null(pd_subscriber_daemon(subscriber));
    pd_subscriber_close(&subscriber);
}

START_TEST(an_images_pixels_outlive_the_messages_read_after_it)
{
    struct pd_subscriber *subscriber = open_subscriber();
    struct pd_message message;
    publish(&(struct pd_message){ .type = PD_MESSAGE_IMAGE, .image.image = { "ghijklmno", PD_PIXEL_U8, 3, 3 } });
    for (int i = 0; i < 100; i++)
        publish_result(1);
    await_delivery();
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_IMAGE, PATIENCE_MS, &message, &err));
    ck_assert_mem_eq(message.image.image.pixels, "ghijklmno", 9);
    pd_subscriber_close(&subscriber);
}

START_TEST(after_a_long_stall_newest_waits_for_a_fresh_result)
{
    struct pd_subscriber *subscriber = open_subscriber();
    struct pd_message message;
    for (int i = 0; i < 20000; i++)
        publish_result(1);
    await_delivery();
    ck_assert_int_eq(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, 50, &message, NULL), PD_ERR_TIMEOUT);
    await_subscription();
    publish_result(2);
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, PATIENCE_MS, &message, &err));
    ck_assert_uint_eq(message.coefficients.stamp.sequence, 2);
    pd_subscriber_close(&subscriber);
}

static void publish_aged(int age_ms, bool with_heartbeat)
{
    const int64_t then_ns = pd_monotonic_ns() - (int64_t)age_ms * 1000000;
    const struct pd_stamp stamp = { .publication_ns = then_ns, .clock = PD_CLOCK_MONOTONIC };
    const struct pd_heartbeat_message heartbeat = {
        .publication_ns = then_ns, .clock = PD_CLOCK_MONOTONIC, .state = PD_STATE_RUNNING, .interval_ms = 3000
    };
    if (with_heartbeat)
        publish(&(struct pd_message){ PD_MESSAGE_HEARTBEAT, .heartbeat = heartbeat });
    publish(&(struct pd_message){ PD_MESSAGE_COEFFICIENTS, .coefficients.stamp = stamp });
    await_delivery();
}

START_TEST(what_a_dead_daemon_left_is_neither_new_nor_a_sign_of_life)
{
    struct pd_subscriber *subscriber = open_subscriber();
    struct pd_message message;
    pd_subscriber_set_max_age(subscriber, 5000);
    for (int type = PD_MESSAGE_COEFFICIENTS; type <= PD_MESSAGE_HEARTBEAT; type += 2) {
        publish_aged(10000, true);
        ck_assert_int_eq(pd_subscriber_newest(subscriber, type, 0, &message, NULL), PD_ERR_TIMEOUT);
        ck_assert_ptr_null(pd_subscriber_daemon(subscriber));
    }
    publish_aged(10000, false);
    ck_assert_ok(pd_subscriber_next(subscriber, PATIENCE_MS, &message, &err));
    ck_assert_ptr_null(pd_subscriber_daemon(subscriber));
    publish_aged(0, false);
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, PATIENCE_MS, &message, &err));
    ck_assert_ptr_nonnull(pd_subscriber_daemon(subscriber));
    pd_subscriber_close(&subscriber);
}

static bool is_given(struct pd_subscriber *subscriber, struct pd_coefficients_message result)
{
    struct pd_message message = { PD_MESSAGE_COEFFICIENTS, .coefficients = result };
    publish(&message);
    await_delivery();
    return pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, 0, &message, NULL) == PD_OK;
}

START_TEST(age_counts_from_the_exposure_and_only_the_default_allows_for_a_slow_bench)
{
    const uint32_t long_us = 2000 * PATIENCE_MS;
    const struct pd_coefficients_message slow = { .readout_us = long_us, .grace_us = 2 * long_us };
    struct pd_subscriber *subscriber;
    listen_as(ZMQ_XPUB);
    ck_assert_ok(pd_subscriber_open(&subscriber, endpoint, &err));
    await_subscription();
    ck_assert(is_given(subscriber, slow));
    ck_assert(!is_given(subscriber, (struct pd_coefficients_message){ .readout_us = 101000 }));
    ck_assert(!is_given(subscriber, (struct pd_coefficients_message){ .stamp.waited_us = 101000 }));
    pd_subscriber_set_max_age(subscriber, PATIENCE_MS);
    ck_assert(!is_given(subscriber, slow));
    ck_assert(is_given(subscriber, (struct pd_coefficients_message){ .readout_us = 101000 }));
    pd_subscriber_close(&subscriber);
}

START_TEST(newest_gives_a_replays_result_only_on_request)
{
    struct pd_subscriber *subscriber = open_subscriber();
    const struct pd_coefficients_message replayed = { .stamp.replayed = 1 };
    ck_assert(!is_given(subscriber, replayed));
    pd_subscriber_accept_replayed(subscriber, 1);
    ck_assert(is_given(subscriber, replayed));
    pd_subscriber_close(&subscriber);
}

static struct pd_subscriber *open_tcp_subscriber(void)
{
    char address[128];
    struct pd_subscriber *subscriber;
    listen_as(ZMQ_XPUB);
    ck_assert_int_eq(zmq_bind(daemon_socket, "tcp://127.0.0.1:*"), 0);
    ck_assert_int_eq(zmq_getsockopt(daemon_socket, ZMQ_LAST_ENDPOINT, address, &(size_t){ sizeof address }), 0);
    ck_assert_ok(pd_subscriber_open(&subscriber, address, &err));
    await_subscription();
    return subscriber;
}

/* The daemon's clock is an hour ahead. Its third result took a minute longer than the others. */
START_TEST(over_tcp_a_result_that_the_network_held_up_is_discarded)
{
    struct pd_subscriber *subscriber = open_tcp_subscriber();
    struct pd_message message;
    pd_subscriber_set_max_age(subscriber, 5000);
    for (uint64_t sequence = 1; sequence <= 4; sequence++) {
        const bool is_held_up = sequence == 3;
        const int64_t then_ns = pd_monotonic_ns() + (is_held_up ? 3540 : 3600) * (int64_t)1000000000;
        const struct pd_stamp stamp = {
            .run_id = 7, .sequence = sequence, .publication_ns = then_ns, .clock = PD_CLOCK_MONOTONIC
        };
        publish(&(struct pd_message){ PD_MESSAGE_COEFFICIENTS, .coefficients.stamp = stamp });
        ck_assert_int_eq(
            pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, is_held_up ? 500 : PATIENCE_MS, &message, NULL),
            is_held_up ? PD_ERR_TIMEOUT : PD_OK);
    }
    ck_assert_uint_eq(message.coefficients.stamp.sequence, 4);
    pd_subscriber_close(&subscriber);
}

START_TEST(over_tcp_age_runs_from_the_last_look_whatever_the_daemons_clock_says)
{
    struct pd_subscriber *subscriber = open_tcp_subscriber();
    struct pd_message message;
    publish_aged(0, false);
    usleep(OVER_AGE_US);
    ck_assert_int_eq(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, 0, &message, NULL), PD_ERR_TIMEOUT);
    pd_subscriber_set_max_age(subscriber, PATIENCE_MS);
    publish_aged(2 * PATIENCE_MS, false);
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, PATIENCE_MS, &message, &err));
    pd_subscriber_close(&subscriber);
}

static void *publish_after_two_seconds(void *unused)
{
    sleep(2);
    publish_result(1);
    return unused;
}

START_TEST(over_tcp_a_result_that_ends_a_long_wait_is_new)
{
    struct pd_subscriber *subscriber = open_tcp_subscriber();
    struct pd_message message;
    pthread_t publisher;
    pd_subscriber_set_max_age(subscriber, 1500);
    ck_assert_int_eq(pthread_create(&publisher, NULL, publish_after_two_seconds, NULL), 0);
    ck_assert_ok(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, PATIENCE_MS, &message, &err));
    pthread_join(publisher, NULL);
    pd_subscriber_close(&subscriber);
}

static atomic_bool is_held;

static void hold(int signal_number)
{
    (void)signal_number;
    for (is_held = true; is_held;)
        usleep(1000);
}

static void *publish_while_holding(void *thread)
{
    usleep(OVER_AGE_US);
    pthread_kill(*(pthread_t *)thread, SIGUSR1);
    while (!is_held)
        usleep(1000);
    publish_aged(0, false);
    usleep(OVER_AGE_US);
    is_held = false;
    return NULL;
}

/* It spins, since a signal would end a wait that sleeps. */
START_TEST(over_tcp_a_result_ages_while_the_waiting_thread_is_held_up)
{
    struct pd_subscriber *subscriber = open_tcp_subscriber();
    struct pd_message message;
    pthread_t self = pthread_self(), publisher;
    pd_subscriber_set_wait(subscriber, PD_WAIT_SPIN);
    ck_assert_int_eq(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = hold }, NULL), 0);
    ck_assert_int_eq(pthread_create(&publisher, NULL, publish_while_holding, &self), 0);
    ck_assert_int_eq(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, 1500, &message, NULL), PD_ERR_TIMEOUT);
    pthread_join(publisher, NULL);
    pd_subscriber_close(&subscriber);
}

static void ignore(int signal_number)
{
    (void)signal_number;
}

START_TEST(over_tcp_a_signal_ends_an_endless_wait)
{
    struct pd_subscriber *subscriber = open_tcp_subscriber();
    struct pd_message message;
    timer_t timer;
    const struct timespec period = { .tv_nsec = 37000000 };
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
    ck_assert_int_eq(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL), 0);
    ck_assert_int_eq(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    ck_assert_int_eq(timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL), 0);
    ck_assert_int_eq(pd_subscriber_newest(subscriber, PD_MESSAGE_COEFFICIENTS, -1, &message, NULL), PD_ERR_TIMEOUT);
    timer_delete(timer);
    pd_subscriber_close(&subscriber);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("subscriber");
    TCase *tests = tcase_create("subscriber");
    tcase_add_checked_fixture(tests, peer_set_up, peer_tear_down);
    tcase_add_test(tests, next_gives_messages_in_order_and_passes_over_unknown_types);
    tcase_add_test(tests, newest_gives_the_last_once_and_then_tells_no_frames_from_no_daemon);
    tcase_add_test(tests, an_images_pixels_outlive_the_messages_read_after_it);
    tcase_add_test(tests, after_a_long_stall_newest_waits_for_a_fresh_result);
    tcase_add_test(tests, what_a_dead_daemon_left_is_neither_new_nor_a_sign_of_life);
    tcase_add_test(tests, age_counts_from_the_exposure_and_only_the_default_allows_for_a_slow_bench);
    tcase_add_test(tests, newest_gives_a_replays_result_only_on_request);
    tcase_add_test(tests, over_tcp_a_result_that_the_network_held_up_is_discarded);
    tcase_add_test(tests, over_tcp_age_runs_from_the_last_look_whatever_the_daemons_clock_says);
    tcase_add_test(tests, over_tcp_a_result_that_ends_a_long_wait_is_new);
    tcase_add_test(tests, over_tcp_a_result_ages_while_the_waiting_thread_is_held_up);
    tcase_add_test(tests, over_tcp_a_signal_ends_an_endless_wait);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    return suite;
}
