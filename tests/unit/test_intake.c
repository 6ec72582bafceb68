/* The daemon's choice among waiting messages. An inproc sender makes certain that all are waiting before it looks. */
#include <stdlib.h>
#include <unistd.h>

#include "proto/shm/frames.h"

/* What happens while the daemon is held up, between its decision to look at a lane and the taking. */
static void (*before_taking)(void);
#define pd_lane_receiver_take(...) (before_taking ? before_taking() : (void)0, pd_lane_receiver_take(__VA_ARGS__))

/* NOLINTBEGIN(bugprone-suspicious-include): a program's sources are in no library */
#include "daemon/age.c"
#include "daemon/arrival_estimator.c"
#include "daemon/counters.c"
#include "daemon/intake.c"
#include "daemon/log.c"
#include "daemon/worker.c"
/* NOLINTEND(bugprone-suspicious-include) */
#include "phasediv/client.h"
#include "tests/support/lane_bench.h"
#include "tests/support/pairing_bench.h"

#define FRAME_PX 16

static struct {
    struct pd_config config;
    struct counters counters;
    struct intake intake;
    void *context, *sender;
} bench;
static struct source *const live = &bench.intake.sources[0];

static void set_up(void)
{
    char folder[] = "/tmp/phasediv-test-XXXXXX", endpoint[64];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(endpoint, sizeof endpoint, "ipc://%s/frames", folder);
    memset(&bench, 0, sizeof bench);
    bench.config.settings.frame_px = FRAME_PX;
    bench.config.settings.last_mode = 6;
    bench.config.settings.channel_count = PD_CHANNELS;
    bench.config.pairing = (struct pd_config_pairing){ .counter_bits = 64, .coadd = 1 };
    bench.config.max_message_bytes = 4096;
    ck_assert_ok(pd_context_open(&bench.context, &err));
    ck_assert_ok(intake_open(&bench.intake, bench.context, endpoint, &bench.config, &bench.counters, &err));
    unlink(pd_endpoint_path(endpoint));
    rmdir(folder);
    ck_assert_ok(pd_socket_open(&bench.sender, bench.context, ZMQ_PUSH, NULL, &err));
    ck_assert_int_eq(zmq_bind(bench.intake.socket, "inproc://camera"), 0);
    ck_assert_int_eq(zmq_connect(bench.sender, "inproc://camera"), 0);
}

static void tear_down(void)
{
    pd_socket_close(&bench.sender);
    intake_close(&bench.intake);
    pd_context_close(&bench.context);
}

static bool sends_replayed;

/* Its tag, its counter and every pixel are `number`. */
static void send_pair(int number, int side_px, const struct pd_modes *mirror_change)
{
    uint8_t pixels[FRAME_PX * FRAME_PX], bytes[2048];
    memset(pixels, number, sizeof pixels);
    const struct pd_frame frame = { pixels, PD_PIXEL_U8, side_px, side_px };
    struct pd_message message = { .type = PD_MESSAGE_FRAMES, .frames = { 2, 0, { frame, frame } } };
    message.frames.notes.tag = message.frames.notes.exposures[0].counter = (uint64_t)number;
    message.frames.notes.replayed = sends_replayed;
    if (mirror_change)
        message.frames.notes.mirror_change = *mirror_change;
    size_t size = 0;
    ck_assert_ok(pd_message_encode(&message, bytes, sizeof bytes, &size, &err));
    ck_assert_int_eq(zmq_send(bench.sender, bytes, size, 0), (int)size);
}

static bool drain_finds_pair(void)
{
    bool found = false;
    zmq_poll(&(zmq_pollitem_t){ .socket = bench.intake.socket, .events = ZMQ_POLLIN }, 1, 0);
    ck_assert_ok(intake_drain(&bench.intake, &found, &err));
    return found;
}

START_TEST(the_newest_usable_pair_wins_once)
{
    for (int number = 1; number <= 3; number++)
        send_pair(number, FRAME_PX, NULL);
    send_pair(4, FRAME_PX - 1, NULL);
    zmq_send(bench.sender, "junk", 4, 0);
    ck_assert(drain_finds_pair());
    ck_assert_uint_eq(bench.intake.newest.notes.tag, 3);
    ck_assert_uint_eq(((const uint8_t *)bench.intake.newest.pair.frames[1].pixels)[FRAME_PX * FRAME_PX - 1], 3);
    const uint64_t expected[PD_MAX_COUNTERS] = {
        [PD_COUNT_RECEIVED] = 5, [PD_COUNT_SKIPPED] = 2, [PD_COUNT_DROPPED_SHORT] = 1, [PD_COUNT_DROPPED_FRAME_SIZE] = 1
    };
    uint64_t counts[PD_MAX_COUNTERS];
    counters_read(&bench.counters, counts);
    ck_assert_mem_eq(counts, expected, sizeof counts);

    zmq_send(bench.sender, "junk", 4, 0);
    ck_assert(!drain_finds_pair());
}

START_TEST(mirror_changes_of_skipped_and_unusable_pairs_add_up)
{
    send_pair(1, FRAME_PX, &(struct pd_modes){ PD_BASIS_NOLL, 1, 4, { 1000, 1, 2, 3 } });
    send_pair(2, FRAME_PX - 1, &(struct pd_modes){ PD_BASIS_NOLL, 4, 4, { 10, 20, 30, 1000 } });
    send_pair(3, FRAME_PX, NULL);
    ck_assert(drain_finds_pair());
    const float expected_nm[] = { 1, 2, 13, 20, 30, 0 };
    ck_assert_int_eq(live->mirror_change.count, 5);
    for (int i = 0; i < 6; i++)
        ck_assert_float_eq(live->mirror_change.nm[i], expected_nm[i]);

    intake_clear_mirror_change(live);
    send_pair(4, FRAME_PX, &(struct pd_modes){ PD_BASIS_NOLL, 4, 1, { 7 } });
    ck_assert(drain_finds_pair());
    ck_assert_float_eq(live->mirror_change.nm[2], 7);
}

START_TEST(only_forward_gaps_in_the_counter_are_missed_frames)
{
    const int counters[] = { 100, 101, 104, 104, 0, 2 };
    for (int i = 0; i < 6; i++)
        send_pair(counters[i], FRAME_PX, NULL);
    ck_assert(drain_finds_pair());
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_MISSED], 3);
}

START_TEST(a_change_after_the_newest_pair_is_kept_for_the_next)
{
    send_pair(1, FRAME_PX, NULL);
    send_pair(2, FRAME_PX - 1, &(struct pd_modes){ PD_BASIS_NOLL, 2, 1, { 7 } });
    ck_assert(drain_finds_pair());
    ck_assert_int_eq(live->mirror_change.count, 0);
    send_pair(3, FRAME_PX, NULL);
    ck_assert(drain_finds_pair());
    ck_assert_float_eq(live->mirror_change.nm[0], 7);
}

static void reload(const struct pd_config *config)
{
    struct pairing *pairings[INTAKE_SOURCES];
    for (int s = 0; s < INTAKE_SOURCES; s++)
        ck_assert_ok(pairing_create(&pairings[s], config, &err));
    intake_adopt(&bench.intake, config, pairings);
    for (int s = 0; s < INTAKE_SOURCES; s++)
        pairing_destroy(&pairings[s]);
}

static void pair_patiently(enum pd_pairing_mode mode, int coadd)
{
    bench.config.pairing.mode = mode;
    bench.config.pairing.coadd = coadd;
    bench.config.pairing.max_wait_ms = 600000;
    reload(&bench.config);
}

START_TEST(a_change_that_cannot_be_applied_still_ends_the_sum)
{
    bench.config.settings.saturation_counts = 255;
    pair_patiently(PD_PAIRING_TOGETHER, 2);
    send_pair(1, FRAME_PX, NULL);
    send_pair(2, FRAME_PX, &(struct pd_modes){ PD_BASIS_FILE, 4, 1, { 50 } });
    send_pair(3, FRAME_PX, NULL);
    ck_assert(!drain_finds_pair());
    send_pair(4, FRAME_PX, NULL);
    ck_assert(drain_finds_pair());
    ck_assert_float_eq(first_pixel(&bench.intake.newest.pair, 0), 3.5F);
}

START_TEST(a_replay_takes_no_live_pairs_place_and_joins_no_live_sum)
{
    bench.config.settings.saturation_counts = 255;
    bench.config.accepts_replayed = true;
    pair_patiently(PD_PAIRING_TOGETHER, 2);
    static const int numbers[] = { 1, 50, 2, 51, 52 };
    for (int i = 0; i < 5; i++) {
        sends_replayed = numbers[i] >= 50;
        send_pair(numbers[i], FRAME_PX, sends_replayed ? &(struct pd_modes){ PD_BASIS_NOLL, 4, 1, { 50 } } : NULL);
    }
    sends_replayed = false;
    ck_assert(drain_finds_pair() && !bench.intake.newest.notes.replayed);
    ck_assert_float_eq(first_pixel(&bench.intake.newest.pair, 0), 1.5F);
    ck_assert(live->mirror_change.count == 0 && bench.counters.counts[PD_COUNT_SKIPPED] == 3);
}

static void send_untimed_frame(int counter)
{
    static const uint8_t pixels[FRAME_PX * FRAME_PX];
    uint8_t bytes[1024];
    const struct pd_frame frame = { pixels, PD_PIXEL_U8, FRAME_PX, FRAME_PX };
    struct pd_message message = { .type = PD_MESSAGE_FRAMES, .frames = { 1, (uint8_t)(counter % 2), { frame } } };
    message.frames.notes.exposures[0].counter = (uint64_t)counter;
    size_t size = 0;
    ck_assert_ok(pd_message_encode(&message, bytes, sizeof bytes, &size, &err));
    ck_assert_int_eq(zmq_send(bench.sender, bytes, size, 0), (int)size);
}

START_TEST(untimed_frames_in_a_backlog_may_be_as_far_apart_as_the_daemon_was_away)
{
    bench.config.pairing.max_skew_us = 1000;
    pair_patiently(PD_PAIRING_ALTERNATE, 1);
    send_untimed_frame(0);
    usleep(2000);
    send_untimed_frame(1);
    ck_assert(drain_finds_pair());
    ck_assert_uint_eq(bench.intake.newest.refusal, PD_FLAG_SKEWED);
}

START_TEST(of_two_cameras_backlogs_the_newest_pair_wins)
{
    pair_patiently(PD_PAIRING_COUNTER, 1);
    for (int i = 0; i < 79; i++) { /* all of channel 0, and then all but the last of channel 1 */
        uint8_t pixels[FRAME_PX * FRAME_PX] = { (uint8_t)i }, bytes[1024];
        const struct pd_frame frame = { pixels, PD_PIXEL_U8, FRAME_PX, FRAME_PX };
        struct pd_message message = { .type = PD_MESSAGE_FRAMES, .frames = { 1, i >= 40, { frame } } };
        message.frames.notes.exposure_clock = PD_CLOCK_TAI;
        message.frames.notes.exposures[0] = (struct pd_exposure){ (uint64_t)(i % 40), (1 + i % 40) * MS, MS };
        size_t size = 0;
        ck_assert_ok(pd_message_encode(&message, bytes, sizeof bytes, &size, &err));
        ck_assert_int_eq(zmq_send(bench.sender, bytes, size, 0), (int)size);
    }
    ck_assert(drain_finds_pair());
    for (int c = 0; c < PD_CHANNELS; c++)
        ck_assert_int_eq(*(const uint8_t *)bench.intake.newest.pair.frames[c].pixels, 38 + 40 * c);
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_SKIPPED], PAIRING_WAITING_FRAMES - 2);
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_MISSED], 0);
}

static struct pd_camera *camera;

static void open_lane(const char *pairing_keys)
{
    memset(&bench, 0, sizeof bench);
    pairing_bench_config(&bench.config, pairing_keys, "");
    ck_assert_ok(pd_lane_claim(&daemon_lane, lane_endpoint, &err));
    ck_assert_ok(intake_open_lane(&bench.intake, &daemon_lane, &bench.config, &bench.counters, &err));
    ck_assert_ok(pd_lane_serve(&daemon_lane, &err));
    ck_assert_ok(pd_camera_open(&camera, lane_endpoint, &err));
}

static void close_lane(void)
{
    pd_camera_close(&camera);
    intake_close(&bench.intake);
    pd_config_release(&bench.config);
    uint64_t counts[PD_MAX_COUNTERS];
    counters_read(&bench.counters, counts);
    ck_assert_uint_eq(counts[PD_COUNT_RECEIVED], counts[PD_COUNT_PUBLISHED] + counts[PD_COUNT_SKIPPED] +
                                                     counts[PD_COUNT_MERGED] + pd_counters_dropped(counts));
}

/* An alternating camera's frame, whose pixels are all its counter. */
static void send_frame(int counter, float change_nm)
{
    float pixels[PAIRING_AREA_PX];
    for (int i = 0; i < PAIRING_AREA_PX; i++)
        pixels[i] = (float)counter;
    const struct pd_frame frame = { pixels, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX };
    const struct pd_frame_notes notes = { .exposures[0] = { (uint64_t)counter, (counter + 1) * MS, MS },
                                          .mirror_change = { PD_BASIS_NOLL, 2, 1, { change_nm } } };
    ck_assert_ok(pd_camera_send_channel(camera, counter % 2, &frame, &notes, LANE_PATIENCE_MS, &err));
}

static bool frame_gives_pair(int counter, float change_nm)
{
    bool found = false;
    send_frame(counter, change_nm);
    ck_assert_ok(intake_drain(&bench.intake, &found, &err));
    counters_add(&bench.counters, PD_COUNT_PUBLISHED, found);
    return found;
}

#define ALTERNATE "mode = \"alternate\"; max_wait_ms = 600000;"

START_TEST(on_a_lane_held_pairs_keep_their_pixels_while_later_ones_are_made)
{
    const int frames = 2 * (_i + 1);
    open_lane(_i ? ALTERNATE "coadd = 2;" : ALTERNATE);
    struct arrival held[INTAKE_SPARE_BUFFERS];
    for (int i = 0; i < INTAKE_SPARE_BUFFERS; i++)
        pixel_buffer_init_spare(&held[i].buffer, i);
    for (int round = 0; round < 12; round++) {
        for (int counter = round * frames; counter < (round + 1) * frames; counter++)
            ck_assert_int_eq(frame_gives_pair(counter, 0), (counter + 1) % frames == 0);
        for (int before = round - 1; before >= 0 && before >= round - INTAKE_SPARE_BUFFERS; before--)
            for (int c = 0; c < PD_CHANNELS; c++)
                ck_assert_float_eq(first_pixel(&held[before % INTAKE_SPARE_BUFFERS].pair, c), before * frames + _i + c);
        pixel_buffer_pass(&bench.intake.newest.buffer, &held[round % INTAKE_SPARE_BUFFERS].buffer);
        held[round % INTAKE_SPARE_BUFFERS].pair = bench.intake.newest.pair;
    }
    close_lane();
}

START_TEST(on_a_lane_an_overtaken_frame_costs_its_pair_but_not_its_mirror_change)
{
    open_lane(ALTERNATE);
    ck_assert(!frame_gives_pair(0, 1));
    send_frame(1, 10);
    send_frame(2, 100);
    ck_assert(!frame_gives_pair(3, 1000) && !frame_gives_pair(4, 0) && frame_gives_pair(5, 0));
    ck_assert_float_eq(live->mirror_change.nm[0], 1111);
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_MISSED], 0);
    close_lane();
}

START_TEST(on_a_lane_skipped_changes_that_cannot_be_applied_still_end_the_sum)
{
    open_lane(ALTERNATE "coadd = 2;");
    ck_assert(!frame_gives_pair(0, 0) && !frame_gives_pair(1, 0));
    send_frame(2, 6e5F);
    send_frame(3, 6e5F);
    ck_assert(!frame_gives_pair(4, 0));
    ck_assert(!frame_gives_pair(6, 0) && !frame_gives_pair(7, 0));
    ck_assert(!frame_gives_pair(8, 0) && frame_gives_pair(9, 0));
    ck_assert_float_eq(first_pixel(&bench.intake.newest.pair, 0), 7);
    close_lane();
}

/* The second of four pairs is overtaken. Only if it was settling does the sum begin anew. */
START_TEST(on_a_lane_an_overtaken_pairs_settling_ends_the_sum)
{
    open_lane("coadd = 2; max_wait_ms = 600000;");
    bool found = false;
    for (int number = 1; !found; number++) {
        const float pixels[PAIRING_AREA_PX] = { (float)number };
        const struct pd_frame frame = { pixels, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX };
        const struct pd_frame_notes notes = { .settling = _i && number == 2 };
        ck_assert_ok(pd_camera_send(camera, &(struct pd_pair){ { frame, frame } }, &notes, LANE_PATIENCE_MS, &err));
        if (number != 2)
            ck_assert_ok(intake_drain(&bench.intake, &found, &err));
    }
    ck_assert_float_eq(first_pixel(&bench.intake.newest.pair, 0), _i ? 3.5F : 2);
    counters_add(&bench.counters, PD_COUNT_PUBLISHED, 1);
    close_lane();
}

static int64_t sending_ns;

static void send_second_frame_late(void)
{
    usleep(1000);
    sending_ns = pd_monotonic_ns();
    send_frame(1, 0);
}

START_TEST(on_a_lane_a_pair_is_not_received_before_it_was_sent)
{
    open_lane(ALTERNATE);
    ck_assert(!frame_gives_pair(0, 0));
    bool found = false;
    before_taking = send_second_frame_late;
    ck_assert_ok(intake_drain(&bench.intake, &found, &err));
    before_taking = NULL;
    ck_assert(found);
    ck_assert_int_ge(bench.intake.newest.receipt_ns, sending_ns);
    ck_assert_int_lt(bench.intake.arrivals.empty_ns, sending_ns);
    counters_add(&bench.counters, PD_COUNT_PUBLISHED, 1);
    close_lane();
}

START_TEST(a_camera_that_sends_both_frames_in_a_row_on_a_lane_is_told_why_it_gets_no_pair)
{
    open_lane(ALTERNATE);
    send_frame(0, 0);
    ck_assert(!frame_gives_pair(1, 0));
    ck_assert_ptr_nonnull(strstr(bench.counters.reasons[PD_COUNT_DROPPED_UNPAIRED].text, "must go as one pair"));
    close_lane();
}

START_TEST(a_pause_or_a_reload_drops_what_waits_and_keeps_its_mirror_changes)
{
    open_lane(ALTERNATE "coadd = 2;");
    ck_assert(!frame_gives_pair(0, 1) && !frame_gives_pair(1, 0) && !frame_gives_pair(2, 10));
    bench.counters.is_paused = true;
    ck_assert(!frame_gives_pair(3, 100));
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_DROPPED_PAUSED], 3);
    bench.counters.is_paused = false;
    ck_assert(!frame_gives_pair(4, 0) && !frame_gives_pair(5, 0) && !frame_gives_pair(6, 1000));

    struct pd_config next;
    pairing_bench_config(&next, "mode = \"split\";", "");
    ck_assert_int_eq(intake_check_config(&bench.intake, &next, NULL), PD_ERR_CONFIG);
    pd_config_release(&next);
    pairing_bench_config(&next, ALTERNATE, "");
    ck_assert_ok(intake_check_config(&bench.intake, &next, &err));
    reload(&next);
    ck_assert_uint_eq(bench.counters.counts[PD_COUNT_DROPPED_UNPAIRED], 2);
    ck_assert(!frame_gives_pair(7, 0) && !frame_gives_pair(8, 0) && frame_gives_pair(9, 0));
    ck_assert_float_eq(live->mirror_change.nm[0], 1111);
    close_lane();
    pd_config_release(&next);
}

START_TEST(an_undated_pair_is_new_only_if_it_ended_a_wait)
{
    struct arrival_estimator arrivals = { 0 };
    arrival_estimator_observe(&arrivals, (struct queue_poll){ 1000 * MS, 0, 1010 * MS, true });
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 1008 * MS), 1008 * MS);
    arrival_estimator_emptied(&arrivals, 1008 * MS);
    arrival_estimator_observe(&arrivals,
                              (struct queue_poll){ 3008 * MS, 2000 * MS, 3018 * MS, false }); /* after a long search */
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 3009 * MS), 1008 * MS);
    arrival_estimator_emptied(&arrivals, 3009 * MS);
    arrival_estimator_observe(&arrivals, (struct queue_poll){ 5009 * MS, 4000 * MS, 5019 * MS, true });
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 5010 * MS), 5010 * MS);
}

START_TEST(after_a_pause_an_empty_queue_is_not_believed_at_once)
{
    struct arrival_estimator arrivals = { 0 };
    arrival_estimator_observe(&arrivals, (struct queue_poll){ 1000 * MS, 0, 1010 * MS, true });
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 3000 * MS), 1000 * MS); /* paused in the wait */
    arrival_estimator_emptied(&arrivals, 3000 * MS);
    for (int64_t at_ns = 3001 * MS; at_ns <= 3101 * MS; at_ns += 10 * MS)
        arrival_estimator_observe(&arrivals, (struct queue_poll){ at_ns, MS, at_ns + 10 * MS, true });
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 3102 * MS), 3102 * MS);
    arrival_estimator_emptied(&arrivals, 3102 * MS);
    arrival_estimator_observe(&arrivals,
                              (struct queue_poll){ 5000 * MS, 2 * MS, 5010 * MS, true }); /* paused in the solve */
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 5001 * MS), 3101 * MS);
}

/* Each poll comes 40 ms after the last, which was to wait for 10. */
START_TEST(hold_ups_in_a_row_hide_no_pause_and_do_not_add_up_for_ever)
{
    struct arrival_estimator arrivals = { 0 };
    arrival_estimator_observe(&arrivals, (struct queue_poll){ 1000 * MS, 0, 1010 * MS, true });
    for (int64_t at_ns = 3000 * MS; at_ns <= 5000 * MS; at_ns += 40 * MS) {
        arrival_estimator_observe(&arrivals, (struct queue_poll){ at_ns, 0, at_ns + 10 * MS, true });
        if (at_ns <= 3160 * MS)
            ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, at_ns + MS), 1000 * MS);
        else
            ck_assert_int_ge(arrival_estimator_earliest_ns(&arrivals, at_ns + MS), at_ns - 200 * MS);
    }
}

START_TEST(a_pause_between_two_short_hold_ups_is_not_forgotten)
{
    static const int polls_ms[] = { 1000, 1040, 1050, 1060, 1070, 3000, 3010, 3050 };
    struct arrival_estimator arrivals = { 0 };
    for (size_t i = 0; i < sizeof polls_ms / sizeof *polls_ms; i++)
        arrival_estimator_observe(&arrivals, (struct queue_poll){ polls_ms[i] * MS, 0, (polls_ms[i] + 10) * MS, true });
    ck_assert_int_eq(arrival_estimator_earliest_ns(&arrivals, 3051 * MS), 1000 * MS);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("intake");
    TCase *tests = tcase_create("intake");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_newest_usable_pair_wins_once);
    tcase_add_test(tests, mirror_changes_of_skipped_and_unusable_pairs_add_up);
    tcase_add_test(tests, only_forward_gaps_in_the_counter_are_missed_frames);
    tcase_add_test(tests, an_undated_pair_is_new_only_if_it_ended_a_wait);
    tcase_add_test(tests, after_a_pause_an_empty_queue_is_not_believed_at_once);
    tcase_add_test(tests, hold_ups_in_a_row_hide_no_pause_and_do_not_add_up_for_ever);
    tcase_add_test(tests, a_pause_between_two_short_hold_ups_is_not_forgotten);
    tcase_add_test(tests, of_two_cameras_backlogs_the_newest_pair_wins);
    tcase_add_test(tests, a_change_after_the_newest_pair_is_kept_for_the_next);
    tcase_add_test(tests, a_change_that_cannot_be_applied_still_ends_the_sum);
    tcase_add_test(tests, a_replay_takes_no_live_pairs_place_and_joins_no_live_sum);
    tcase_add_test(tests, untimed_frames_in_a_backlog_may_be_as_far_apart_as_the_daemon_was_away);
    suite_add_tcase(suite, tests);
    TCase *lane = lane_case("lane");
    tcase_add_loop_test(lane, on_a_lane_held_pairs_keep_their_pixels_while_later_ones_are_made, 0, 2);
    tcase_add_test(lane, on_a_lane_an_overtaken_frame_costs_its_pair_but_not_its_mirror_change);
    tcase_add_test(lane, on_a_lane_skipped_changes_that_cannot_be_applied_still_end_the_sum);
    tcase_add_loop_test(lane, on_a_lane_an_overtaken_pairs_settling_ends_the_sum, 0, 2);
    tcase_add_test(lane, on_a_lane_a_pair_is_not_received_before_it_was_sent);
    tcase_add_test(lane, a_camera_that_sends_both_frames_in_a_row_on_a_lane_is_told_why_it_gets_no_pair);
    tcase_add_test(lane, a_pause_or_a_reload_drops_what_waits_and_keeps_its_mirror_changes);
    suite_add_tcase(suite, lane);
    return suite;
}
