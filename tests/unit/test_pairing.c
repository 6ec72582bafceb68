/* Single cases of pairing and summing. test_pairing_properties.c has the faults at random. */
#include <math.h>
#include <string.h>

#include "lib/pipeline/pairing/coadd.h"
#include "tests/support/pairing_bench.h"

static struct pairing_bench bench;

static struct pd_frames_message single_frame(int channel, uint64_t counter, int64_t start_ms)
{
    return (struct pd_frames_message){
        .channel_count = 1,
        .first_channel = (uint8_t)channel,
        .notes = { .tag = counter, .exposure_clock = PD_CLOCK_TAI, .exposures[0] = { counter, start_ms * MS, 8 * MS } },
    };
}

static struct pd_frames_message whole(uint64_t counter, int64_t start_ms)
{
    struct pd_frames_message frames = single_frame(0, counter, start_ms);
    frames.channel_count = PD_CHANNELS;
    frames.notes.exposures[1] = frames.notes.exposures[0];
    return frames;
}

static bool gives_pair(struct pd_frames_message frames, int64_t now_ms)
{
    return pairing_bench_send(&bench, &frames, (float)frames.notes.tag, now_ms * MS);
}

static void assert_reason(const char *words)
{
    ck_assert_msg(strstr(bench.reason, words), "%s", bench.reason);
}

static void close_bench(void)
{
    if (bench.pairing)
        pairing_bench_close(&bench);
}

static const char *const modes[] = { "together", "counter", "time", "split", "alternate" };

START_TEST(a_whole_pair_is_taken_and_its_skew_judged_in_every_mode)
{
    static const uint8_t pixels[2 * PAIRING_AREA_PX];
    char keys[64];
    snprintf(keys, sizeof keys, "mode = \"%s\"; max_skew_us = 1000;", modes[_i]);
    pairing_bench_open(&bench, keys);
    struct pd_frames_message frames = whole(1, 100);
    frames.frames[0] = frames.frames[1] =
        (struct pd_frame){ pixels, PD_PIXEL_U8, 2 * PAIRING_SIDE_PX, PAIRING_SIDE_PX };
    frames.notes.exposures[1] = (struct pd_exposure){ 1, 104 * MS, 2 * MS };
    ck_assert(gives_pair(frames, 110) && bench.arrival.refusal == 0);
    frames.notes.exposures[0] = (struct pd_exposure){ 2, 110 * MS, 8 * MS };
    frames.notes.exposures[1] = (struct pd_exposure){ 2, 114 * MS + 1, 2 * MS };
    ck_assert(gives_pair(frames, 120) && bench.arrival.refusal == PD_FLAG_SKEWED);
}

START_TEST(two_frames_share_their_marks_and_the_budget_runs_from_the_second)
{
    pairing_bench_open(&bench, "mode = \"counter\"; max_skew_us = 1000;");
    struct pd_frames_message second = single_frame(1, 5, 102);
    second.notes.settling = 1;
    second.notes.tag = 77;
    ck_assert(!gives_pair(second, 110));
    ck_assert(gives_pair(single_frame(0, 5, 100), 130));
    const struct arrival *arrival = &bench.arrival;
    ck_assert_uint_eq(arrival->refusal, PD_FLAG_SETTLING | PD_FLAG_SKEWED);
    ck_assert(arrival->notes.tag == 5 && arrival->waiting_since_ns == 130 * MS);
    ck_assert(arrival->notes.exposures[0].start_ns == 100 * MS && arrival->notes.exposures[1].start_ns == 102 * MS);
    ck_assert(first_pixel(&arrival->pair, 0) == 5 && first_pixel(&arrival->pair, 1) == 77);
}

START_TEST(equal_counters_after_a_restart_are_refused_with_the_reason)
{
    pairing_bench_open(&bench, "mode = \"counter\";");
    for (int i = 0; i < 6; i++) {
        ck_assert(!gives_pair(single_frame(0, (uint64_t)i + 1, 100 + 10 * i), 110 + 10 * i));
        ck_assert(!gives_pair(single_frame(1, (uint64_t)i, 100 + 10 * i), 111 + 10 * i));
    }
    pairing_expire(bench.pairing, &bench.context, 2000 * MS);
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_UNPAIRED], 12);
    assert_reason("a camera restarted");
}

START_TEST(waiting_frames_are_bounded_in_number_and_age)
{
    pairing_bench_open(&bench, "mode = \"time\"; max_wait_ms = 500;");
    for (int i = 0; i < PAIRING_WAITING_FRAMES + 4; i++)
        gives_pair(single_frame(0, 0, 100 + 10 * i), 110 + 10 * i);
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_UNPAIRED], 4);
    assert_reason("the most that a camera may lag");
    ck_assert(gives_pair(single_frame(1, 0, 140), 400));
    ck_assert(!gives_pair(single_frame(1, 0, 150), 700));
    assert_reason("pairing.max_wait_ms");
    ck_assert(gives_pair(single_frame(1, 0, 290), 701));
}

START_TEST(no_older_pair_follows_a_whole_one_until_the_clock_is_believed)
{
    pairing_bench_open(&bench, "mode = \"time\";");
    ck_assert(gives_pair(whole(0, 5000), 100));
    ck_assert(!gives_pair(single_frame(0, 0, 4000), 101) && !gives_pair(single_frame(1, 0, 4000), 102));
    assert_reason("no newer");
    ck_assert(!gives_pair(single_frame(0, 0, 4500), 1200) && gives_pair(single_frame(1, 0, 4500), 1201));
}

/* Two frames come, and then the third. A time of 0 is none. */
static const struct {
    struct {
        uint64_t counter;
        int start_ms;
    } frames[3];
    bool is_repeat;
} sequences[] = {
    { { { 1, 100 }, { 2, 110 }, { 3, 120 } }, false },
    { { { 1, 100 }, { 2, 110 }, { 2, 110 } }, true },
    { { { 1, 100 }, { 2, 110 }, { 1, 100 } }, true },  /* a driver goes round its buffers */
    { { { 1, 100 }, { 2, 110 }, { 3, 110 } }, true },  /* the sender counts, and the camera is stuck */
    { { { 1, 100 }, { 2, 110 }, { 2, 120 } }, true },  /* the sender stamps, and the camera is stuck */
    { { { 1, 100 }, { 2, 110 }, { 3, 105 } }, true },  /* overtaken on its way */
    { { { 7, 100 }, { 8, 110 }, { 0, 120 } }, false }, /* a restart */
    { { { 1, 0 }, { 2, 0 }, { 2, 0 } }, true },
    { { { 0, 0 }, { 0, 0 }, { 0, 0 } }, false },       /* neither counts nor times */
    { { { 5, 100 }, { 5, 110 }, { 5, 120 } }, false }, /* times alone */
};

START_TEST(a_repeat_is_dropped_unless_it_is_replayed_or_another_senders)
{
    for (int excuse = 0; excuse < 3; excuse++) {
        pairing_bench_open(&bench, "");
        for (int i = 0; i < 3; i++) {
            struct pd_frames_message frames = whole(sequences[_i].frames[i].counter, sequences[_i].frames[i].start_ms);
            frames.notes.replayed = excuse == 1;
            frames.sender_id = excuse == 2 && i == 2;
            ck_assert_int_eq(gives_pair(frames, 200 + i), i < 2 || excuse || !sequences[_i].is_repeat);
        }
        ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_REPEATED], sequences[_i].is_repeat && !excuse);
        close_bench();
    }
}

START_TEST(pixels_show_a_repeat_only_where_they_have_noise)
{
    float pixels[PAIRING_AREA_PX] = { 0 };
    for (int i = 0; i < PAIRING_AREA_PX; i += _i ? 1 : 16) /* a few hot pixels in the dark, or noise in all */
        pixels[i] = (float)(1 + i * i % 251);
    pairing_bench_open(&bench, "");
    for (int i = 1; i <= 3; i++) {
        struct pd_frames_message frames = whole((uint64_t)i, 100 * i);
        frames.frames[1] = (struct pd_frame){ pixels, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX };
        pixels[PAIRING_AREA_PX / 2] += i == 3 ? 1 : 0;
        ck_assert_int_eq(gives_pair(frames, 100 * i + 10), !_i || i != 2);
    }
}

START_TEST(a_message_that_comes_twice_moves_the_mirror_once)
{
    pairing_bench_open(&bench, "");
    struct pd_frames_message frames = whole(1, 100);
    frames.notes.mirror_change = (struct pd_modes){ PD_BASIS_NOLL, 2, 1, { 7 } };
    ck_assert(gives_pair(frames, 110) && !gives_pair(frames, 120));
    ck_assert_float_eq(bench.context.moves.nm[0], 7);
    frames.sent_ns = 1; /* a new message, of the old exposure */
    ck_assert(!gives_pair(frames, 130));
    ck_assert_float_eq(bench.context.moves.nm[0], 14);
}

static const struct {
    const char *keys;
    int duration_ms, max_skew_ms;
} skews[] = { { "", 8, 266 }, { "", 5000, 10250 }, { "mode = \"alternate\"; max_wait_ms = 3000;", 8, 3016 } };

START_TEST(by_default_the_skew_is_two_exposures_and_a_dead_time)
{
    pairing_bench_open(&bench, skews[_i].keys);
    for (int excess_ms = 0; excess_ms < 2; excess_ms++) {
        struct pd_frames_message frames = whole(1 + (uint64_t)excess_ms, 100 + 60000 * excess_ms);
        frames.notes.exposures[0].duration_ns = frames.notes.exposures[1].duration_ns = skews[_i].duration_ms * MS;
        frames.notes.exposures[1].start_ns += (skews[_i].max_skew_ms + excess_ms) * MS;
        ck_assert(gives_pair(frames, 110));
        ck_assert_uint_eq(bench.arrival.refusal, excess_ms ? PD_FLAG_SKEWED : 0);
    }
}

START_TEST(a_split_frame_is_both_channels)
{
    float pixels[2 * PAIRING_AREA_PX] = { 3 };
    pairing_bench_open(&bench, "mode = \"split\"; coadd = 2;");
    struct pd_frames_message frames = single_frame(0, 1, 100);
    ck_assert(!gives_pair(frames, 110));
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_FRAME_SIZE], 1);
    frames.frames[0] = (struct pd_frame){ pixels, PD_PIXEL_F32, 2 * PAIRING_SIDE_PX, PAIRING_SIDE_PX };
    ck_assert(!gives_pair(frames, 120));
    pixels[0] = 4;
    frames.notes.exposures[0] = (struct pd_exposure){ 2, 110 * MS, 8 * MS };
    ck_assert(gives_pair(frames, 130));
    ck_assert_ptr_eq(bench.arrival.pair.frames[0].pixels, bench.arrival.pair.frames[1].pixels);
    ck_assert_float_eq(first_pixel(&bench.arrival.pair, 1), 3.5F);
    ck_assert_int_eq(bench.arrival.notes.exposures[1].start_ns, 100 * MS);
}

START_TEST(a_sum_covers_its_exposures_and_outlives_the_next_beginning)
{
    pairing_bench_open(&bench, "coadd = 3;");
    for (int i = 1; i <= 5; i++)
        ck_assert_int_eq(gives_pair(whole((uint64_t)i, 100 + 10 * i), 110 + 10 * i), i == 3);
    const struct arrival *arrival = &bench.arrival;
    ck_assert(first_pixel(&arrival->pair, 0) == 2 && first_pixel(&arrival->pair, 1) == 2);
    ck_assert(arrival->notes.coadded == 3 && arrival->notes.tag == 3 && arrival->waiting_since_ns == 140 * MS);
    ck_assert_mem_eq(&arrival->notes.exposures[1], (&(struct pd_exposure){ 1, 110 * MS, 28 * MS }),
                     sizeof(struct pd_exposure));
}

enum { MIRROR, SETTLING, SKEW, GAP, LOSS, RESTART, UNLIT, SENDER, SHAPE, EPOCH, ALREADY_SUMMED, BREAKS };

START_TEST(a_break_restarts_the_sum)
{
    static const float wide[2 * PAIRING_AREA_PX];
    pairing_bench_open(&bench, "coadd = 2; max_skew_us = 100;");
    ck_assert(!gives_pair(whole(_i == LOSS ? 2 : _i == RESTART ? 1000 : 3, 100), 110));
    struct pd_frames_message frames = whole(4, _i == UNLIT ? 5000 : 110);
    frames.sender_id = _i == SENDER;
    frames.notes.mirror_change = (struct pd_modes){ PD_BASIS_NOLL, 4, 1, { _i == MIRROR ? 5 : 0 } };
    frames.notes.settling = _i == SETTLING;
    frames.notes.exposures[1].start_ns += _i == SKEW ? MS : 0;
    frames.notes.motion_epoch = _i == EPOCH;
    frames.notes.coadded = _i == ALREADY_SUMMED ? 2 : 1;
    if (_i == SHAPE)
        frames.frames[1] = (struct pd_frame){ wide, PD_PIXEL_F32, 2 * PAIRING_SIDE_PX, PAIRING_SIDE_PX };
    const bool goes_alone = _i == SETTLING || _i == SKEW || _i == ALREADY_SUMMED;
    ck_assert_int_eq(gives_pair(frames, _i == GAP ? 1200 : 120), goes_alone || _i == BREAKS);
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_UNPAIRED], _i != BREAKS);
    if (goes_alone)
        ck_assert(first_pixel(&bench.arrival.pair, 0) == 4 && (bench.arrival.refusal != 0) == (_i != ALREADY_SUMMED));
}

/* Its partner is lost; it is an alternating camera's second frame, and its first is lost; it is too small. */
START_TEST(a_settling_frame_that_makes_no_pair_still_ends_the_sum)
{
    static const float small[PAIRING_AREA_PX / 2];
    pairing_bench_open(&bench, _i == 1 ? "mode = \"alternate\"; coadd = 2;" : "mode = \"counter\"; coadd = 2;");
    const int step = _i == 1;
    ck_assert(!gives_pair(single_frame(0, 10, 100), 110) &&
              !gives_pair(single_frame(1, 10 + step, 100 + 10 * step), 120));
    struct pd_frames_message settling = single_frame(step, 13, 130);
    settling.notes.settling = 1;
    if (_i == 2)
        settling.frames[0] = (struct pd_frame){ small, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX / 2 };
    ck_assert(!gives_pair(settling, 140));
    ck_assert(!gives_pair(single_frame(0, 14, 140), 150) &&
              !gives_pair(single_frame(1, 14 + step, 140 + 10 * step), 160));
    ck_assert(!gives_pair(single_frame(0, 15 + step, 160), 170) &&
              gives_pair(single_frame(1, 15 + 2 * step, 160 + 10 * step), 180));
    ck_assert_float_eq(first_pixel(&bench.arrival.pair, 0), step ? 15 : 14.5F);
}

/* One camera leads. Its frame from before the move still waits when its next, which is too small, tells of the move. */
START_TEST(a_frame_that_waited_through_a_move_begins_no_sum)
{
    static const float small[PAIRING_AREA_PX / 2];
    pairing_bench_open(&bench, "mode = \"counter\"; coadd = 2;");
    struct pd_frames_message moving = single_frame(0, 11, 110);
    moving.frames[0] = (struct pd_frame){ small, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX / 2 };
    moving.notes.settling = _i == 0;
    moving.notes.mirror_change = (struct pd_modes){ PD_BASIS_NOLL, 4, (uint16_t)_i, { 50 } };
    ck_assert(!gives_pair(single_frame(0, 10, 100), 110) && !gives_pair(moving, 120) &&
              !gives_pair(single_frame(1, 10, 100), 121));
    ck_assert(!gives_pair(single_frame(0, 12, 120), 130) && !gives_pair(single_frame(1, 12, 120), 141));
    ck_assert(!gives_pair(single_frame(0, 13, 130), 150) && gives_pair(single_frame(1, 13, 130), 161));
    ck_assert_float_eq(first_pixel(&bench.arrival.pair, 0), 12.5F);
}

START_TEST(alternating_frames_that_are_sent_together_are_as_skewed_as_they_are_long)
{
    pairing_bench_open(&bench, "mode = \"alternate\"; max_skew_us = 5000;");
    for (int counter = 0; counter < 4; counter++) {
        struct pd_frames_message frame = single_frame(counter % 2, (uint64_t)counter, 0);
        frame.notes.exposures[0].duration_ns = (counter < 2 ? 4 : 6) * MS;
        frame.sent_ns = _i ? 100 * MS + counter : 0;
        ck_assert_int_eq(gives_pair(frame, 100), counter % 2);
        ck_assert_uint_eq(bench.arrival.refusal, counter == 3 ? PD_FLAG_SKEWED : 0);
    }
}

START_TEST(a_camera_may_lag_by_more_than_its_counter_holds)
{
    pairing_bench_open(&bench, "mode = \"counter\"; counter_bits = 2;");
    for (int i = 0; i < 12; i++) {
        ck_assert(!gives_pair(single_frame(0, (uint64_t)i % 4, 100 + 10 * i), 110 + 10 * i));
        if (i < 5)
            continue;
        ck_assert(gives_pair(single_frame(1, (uint64_t)(i - 5) % 4, 50 + 10 * i), 111 + 10 * i));
        ck_assert_int_eq(bench.arrival.notes.exposures[0].start_ns, (50 + 10 * i) * MS);
    }
}

START_TEST(a_mean_of_another_number_is_dropped)
{
    pairing_bench_open(&bench, _i ? "coadd = 4;" : "");
    struct pd_frames_message frames = whole(1, 100);
    frames.notes.coadded = 3;
    ck_assert(!gives_pair(frames, 110));
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_UNSUPPORTED], 1);
}

/* With the level known, and without. */
START_TEST(one_exposures_flaws_last_through_the_sum)
{
    static float pixels[3][PD_CHANNELS][PAIRING_AREA_PX], memory[PD_CHANNELS][PAIRING_AREA_PX];
    const struct pd_settings settings = { .frame_px = PAIRING_SIDE_PX,
                                          .channel_count = 2,
                                          .saturation_counts = _i ? 4095 : 0 };
    struct coadd coadd = { 0 };
    ck_assert_ok(coadd_init(&coadd, &settings, &err));
    for (int i = 0; i < 9; i++) {
        pixels[0][0][i] = pixels[0][1][i] = 30; /* a plateau by chance, which a later exposure passes */
        pixels[1][0][100 + 20 * i] = 4095;
    }
    pixels[2][1][50] = 33;
    pixels[0][0][100] = NAN;
    pixels[1][1][60] = 2e30F;
    for (int e = 0; e < 3; e++) {
        const struct pd_pair pair = { { { pixels[e][0], PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX },
                                        { pixels[e][1], PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX } } };
        if (e == 0)
            coadd_begin(&coadd, &pair, memory);
        coadd_add(&coadd, &pair);
    }
    coadd_finish(&coadd);
    coadd_free(&coadd);
    ck_assert(memory[0][0] == 10 && memory[1][0] == 10 && memory[1][50] == 11);
    ck_assert(memory[0][120] == 4095 && memory[0][260] == 4095 && memory[0][121] == 0);
    ck_assert(isnan(memory[0][100]) && isnan(memory[1][60]));
}

static const struct {
    const char *lines, *words;
} mistakes[] = {
#define CENTRED "channels = ( { }, { defocus_waves_pv = 1; } );"
    { CENTRED "pairing = { mode = \"split\"; };", "needs an origin" },
    { "channels = ( { origin = [127, 127]; }, { defocus_waves_pv = 1; origin = [0, 0]; } );"
      "pairing = { mode = \"split\"; };",
      "overlap" },
    { CENTRED "pairing = { mode = \"time\"; }; sockets = { frames = \"shm://a\"; };", "a lane, which takes one" },
    { CENTRED "pairing = { mode = \"counter\"; }; sockets = { frames = \"shm://a\"; };", "a lane, which takes one" },
    { CENTRED "pairing = { mode = \"time\"; counter_offset = 1; };", "counter_offset needs" },
    { CENTRED "pairing = { parity = \"odd\"; };", "parity needs" },
    { CENTRED "pairing = { mode = \"alternate\"; window_us = 5; };", "window_us needs" },
};

START_TEST(a_pairing_that_cannot_work_is_refused_at_load)
{
    char text[512];
    snprintf(text, sizeof text, "optics = { wavelength_nm = 630; sampling = 2; }; frame = { size = 128; }; %s",
             mistakes[_i].lines);
    struct pd_config config;
    struct pd_error why;
    ck_assert_int_eq(pd_config_parse(&config, "a.cfg", text, strlen(text), &why), PD_ERR_CONFIG);
    ck_assert_msg(strstr(why.message, mistakes[_i].words), "%s", why.message);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("pairing");
    TCase *tests = tcase_create("pairing");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, close_bench);
    tcase_add_loop_test(tests, a_whole_pair_is_taken_and_its_skew_judged_in_every_mode, 0,
                        sizeof modes / sizeof *modes);
    tcase_add_test(tests, two_frames_share_their_marks_and_the_budget_runs_from_the_second);
    tcase_add_test(tests, equal_counters_after_a_restart_are_refused_with_the_reason);
    tcase_add_test(tests, waiting_frames_are_bounded_in_number_and_age);
    tcase_add_test(tests, no_older_pair_follows_a_whole_one_until_the_clock_is_believed);
    tcase_add_loop_test(tests, a_repeat_is_dropped_unless_it_is_replayed_or_another_senders, 0,
                        sizeof sequences / sizeof *sequences);
    tcase_add_loop_test(tests, pixels_show_a_repeat_only_where_they_have_noise, 0, 2);
    tcase_add_test(tests, a_message_that_comes_twice_moves_the_mirror_once);
    tcase_add_loop_test(tests, by_default_the_skew_is_two_exposures_and_a_dead_time, 0, sizeof skews / sizeof *skews);
    tcase_add_test(tests, a_split_frame_is_both_channels);
    tcase_add_test(tests, a_sum_covers_its_exposures_and_outlives_the_next_beginning);
    tcase_add_loop_test(tests, a_break_restarts_the_sum, 0, BREAKS + 1); /* the last has none */
    tcase_add_loop_test(tests, a_settling_frame_that_makes_no_pair_still_ends_the_sum, 0, 3);
    tcase_add_loop_test(tests, a_frame_that_waited_through_a_move_begins_no_sum, 0, 2);
    tcase_add_loop_test(tests, alternating_frames_that_are_sent_together_are_as_skewed_as_they_are_long, 0, 2);
    tcase_add_test(tests, a_camera_may_lag_by_more_than_its_counter_holds);
    tcase_add_loop_test(tests, a_mean_of_another_number_is_dropped, 0, 2);
    tcase_add_loop_test(tests, one_exposures_flaws_last_through_the_sum, 0, 2);
    tcase_add_loop_test(tests, a_pairing_that_cannot_work_is_refused_at_load, 0, sizeof mistakes / sizeof *mistakes);
    suite_add_tcase(suite, tests);
    return suite;
}
