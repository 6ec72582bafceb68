/* Pairing and summing with one channel, and with more than two. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/pairing_bench.h"

#define STACKS 60

static struct pairing_bench bench;

/* The channels lie side by side if the keys ask for a split. */
static void open_bench(int channel_count, const char *pairing_keys)
{
    bench = (struct pairing_bench){ 0 };
    pairing_bench_config(&bench.config, pairing_keys, "");
    struct pd_settings *settings = &bench.config.settings;
    settings->channel_count = channel_count;
    for (int c = PD_CHANNELS; c < channel_count; c++) {
        settings->channels[c] = settings->channels[1];
        settings->channels[c].origin_x_px *= c;
    }
    pairing_bench_start(&bench);
}

static void close_bench(void)
{
    pairing_bench_close(&bench);
}

static struct pd_frames_message single_frame(int channel, int counter, int64_t start_ms)
{
    return (struct pd_frames_message){
        .channel_count = 1,
        .first_channel = (uint8_t)channel,
        .notes = { .exposure_clock = PD_CLOCK_TAI, .exposures[0] = { (uint64_t)counter, start_ms * MS, 8 * MS } },
    };
}

static bool gives_pair(struct pd_frames_message frames, int fill, int64_t now_ms)
{
    return pairing_bench_send(&bench, &frames, (float)fill, now_ms * MS);
}

static void assert_reason(const char *words)
{
    ck_assert_msg(strstr(bench.reason, words), "%s", bench.reason);
}

/* Each frame's pixels are 100 times its stack's number, plus its channel. */
static void assert_stack(int channel_count, int stack)
{
    ck_assert_uint_eq(bench.arrival.refusal, 0);
    for (int c = 0; c < channel_count; c++)
        ck_assert_float_eq(first_pixel(&bench.arrival.pair, c), (float)(100 * stack + c));
}

static const int channel_counts[] = { 3, 7, PD_MAX_CHANNELS };

/* Each camera lags by its own number of frames, and now and then loses one. */
START_TEST(cameras_give_exactly_the_stacks_that_came_whole)
{
    const int count = channel_counts[_i / 2];
    open_bench(count, _i % 2 ? "mode = \"time\";" : "mode = \"counter\";");
    unsigned seed = (unsigned)_i;
    int lags[PD_MAX_CHANNELS], sent[STACKS] = { 0 }, whole_count = 0;
    for (int c = 0; c < count; c++)
        lags[c] = rand_r(&seed) % 5;
    for (int tick = 0; tick < STACKS + 5; tick++) {
        for (int c = 0; c < count; c++) {
            const int stack = tick - lags[c];
            if (stack < 0 || stack >= STACKS || rand_r(&seed) % (4 * count) == 0)
                continue;
            const bool is_whole = ++sent[stack] == count;
            ck_assert(gives_pair(single_frame(c, 1 + stack, 100 + 10 * stack), 100 * stack + c, 110 + 10 * tick) ==
                      is_whole);
            if (is_whole)
                assert_stack(count, stack);
            whole_count += is_whole;
        }
    }
    ck_assert(whole_count > STACKS / 2 && whole_count < STACKS);
}

/* The three agreements that sending times need are of three stacks, however often one is judged. */
START_TEST(sending_times_vouch_for_three_cameras_no_sooner_than_for_two)
{
    int first_stacks[2] = { 0 };
    for (int count = 2; count <= 3; count++) {
        if (count > 2)
            close_bench();
        open_bench(count, "mode = \"counter\";");
        for (int stack = 1; stack < 20 && !first_stacks[count - 2]; stack++) {
            for (int c = 0; c < count; c++) {
                struct pd_frames_message frames = single_frame(c, stack, 0);
                frames.sent_ns = 10 * MS * stack + c;
                if (gives_pair(frames, 0, 10 * stack))
                    first_stacks[count - 2] = stack;
            }
        }
    }
    ck_assert_int_gt(first_stacks[0], 3);
    ck_assert_int_eq(first_stacks[1], first_stacks[0]);
}

/* A stack takes longer than pairing.max_wait_ms, which holds from each frame to the next. */
START_TEST(a_stepping_focus_gives_exactly_the_stacks_that_came_whole)
{
    const int count = channel_counts[_i];
    open_bench(count, "mode = \"alternate\"; max_wait_ms = 150;");
    unsigned seed = (unsigned)_i;
    int whole_count = 0;
    for (int stack = 0, counter = 1; stack < STACKS; stack++) {
        for (int c = 0, sent = 0; c < count; c++, counter++) {
            if (rand_r(&seed) % (4 * count) == 0)
                continue;
            const bool is_whole = ++sent == count;
            ck_assert(gives_pair(single_frame(c, counter, 100 * counter), 100 * stack + c, 100 * counter + 10) ==
                      is_whole);
            if (is_whole)
                assert_stack(count, stack);
            whole_count += is_whole;
        }
    }
    ck_assert(whole_count > STACKS / 2 && whole_count < STACKS);
}

START_TEST(a_move_within_a_stack_makes_it_settling)
{
    open_bench(4, "mode = \"alternate\";");
    for (int c = 0; c < 4; c++) {
        struct pd_frames_message frames = single_frame(c, 1 + c, 100 + 10 * c);
        if (c == _i)
            frames.notes.mirror_change = (struct pd_modes){ PD_BASIS_NOLL, 4, 1, { 5 } };
        ck_assert(gives_pair(frames, c, 110 + 10 * c) == (c == 3));
    }
    ck_assert_uint_eq(bench.arrival.refusal, _i ? PD_FLAG_SETTLING : 0);
    ck_assert_float_eq(bench.context.moves.nm[4 - PD_FIRST_MODE], 5);
}

START_TEST(a_stacks_skew_runs_from_its_first_frame_to_its_last)
{
    open_bench(3, "mode = \"alternate\"; max_skew_us = 15000;");
    for (int c = 0; c < 3; c++)
        gives_pair(single_frame(c, 1 + c, 100 + 10 * c), c, 110 + 10 * c);
    ck_assert_uint_eq(bench.arrival.refusal, PD_FLAG_SKEWED);
    struct pd_frames_message whole = single_frame(0, 4, 200);
    whole.channel_count = 3;
    whole.notes.exposures[1] = (struct pd_exposure){ 5, 190 * MS, 8 * MS };
    whole.notes.exposures[2] = (struct pd_exposure){ 6, (_i ? 206 : 204) * MS, 8 * MS };
    ck_assert(gives_pair(whole, 0, 220));
    ck_assert_uint_eq(bench.arrival.refusal, _i ? PD_FLAG_SKEWED : 0);
}

START_TEST(stacks_are_summed_channel_by_channel)
{
    open_bench(5, "mode = \"alternate\"; coadd = 3;");
    for (int counter = 0; counter < 15; counter++)
        ck_assert(gives_pair(single_frame(counter % 5, 1 + counter, 100 + 10 * counter),
                             100 * (counter / 5) + counter % 5, 110 + 10 * counter) == (counter == 14));
    assert_stack(5, 1);
    ck_assert_int_eq(bench.arrival.notes.exposures[4].duration_ns, 108 * MS);
}

START_TEST(one_frame_is_every_channel_of_a_split_detector_and_all_of_one_channel)
{
    static const float pixels[4 * PAIRING_AREA_PX] = { 7 };
    const int count = _i ? 4 : 1;
    open_bench(count, _i ? "mode = \"split\"; coadd = 2;" : "coadd = 2;");
    for (int i = 0; i < 2; i++) {
        struct pd_frames_message frames = single_frame(0, 1 + i, 100 + 10 * i);
        frames.frames[0] = (struct pd_frame){ pixels, PD_PIXEL_F32, 4 * PAIRING_SIDE_PX, PAIRING_SIDE_PX };
        ck_assert(gives_pair(frames, 0, 110 + 10 * i) == i);
    }
    ck_assert_float_eq(first_pixel(&bench.arrival.pair, count - 1), 7);
    ck_assert_uint_eq(bench.arrival.notes.exposures[count - 1].counter, 1);
}

START_TEST(other_channels_than_the_configs_are_dropped)
{
    open_bench(3, "mode = \"time\";");
    struct pd_frames_message frames = single_frame(_i ? 3 : 0, 1, 100);
    frames.channel_count = _i ? 1 : 2;
    ck_assert(!gives_pair(frames, 0, 110));
    ck_assert_uint_eq(bench.counts[PD_COUNT_DROPPED_UNSUPPORTED], 1);
    assert_reason("the config has 3 channels");
}

static const struct {
    int counter;
    int64_t now_ms;
    bool is_gap;
} fourth_frames[] = {
    { 4, 8000, false }, { 0, 8000, true }, { 5, 8000, true }, { 4, 13000, false }, { 4, 17000, true }
};

/* The camera is slower than pairing.max_wait_ms, and states no times. */
START_TEST(a_history_ends_at_a_lost_frame_or_a_pause_but_not_for_a_slow_camera)
{
    bench = (struct pairing_bench){ 0 };
    pairing_bench_config(&bench.config, "", "");
    bench.config.settings.mirror_is_diversity = true;
    pairing_bench_start(&bench);
    for (int i = 1; i <= 3; i++) {
        bench.context.moves.has_gap = false;
        ck_assert(gives_pair(single_frame(0, i, 0), i, 2000 * i));
        ck_assert(!bench.context.moves.has_gap);
    }
    ck_assert(gives_pair(single_frame(0, fourth_frames[_i].counter, 0), 4, fourth_frames[_i].now_ms));
    ck_assert(bench.context.moves.has_gap == fourth_frames[_i].is_gap);
}

/* A frame to try the camera, a loop, another lone frame, and a loop again. */
START_TEST(a_history_does_not_keep_a_lone_frame_from_before_a_pause)
{
    static const struct {
        int64_t now_ms;
        bool is_gap;
    } frames[] = { { 100, false },  { 60000, false }, { 60100, true }, { 60200, false },
                   { 70000, true }, { 80000, false }, { 80100, true }, { 80200, false },
                   { 90000, true }, { 90100, false }, { 90200, false } };
    bench = (struct pairing_bench){ 0 };
    pairing_bench_config(&bench.config, "", "");
    bench.config.settings.mirror_is_diversity = true;
    pairing_bench_start(&bench);
    for (int i = 0; i < (int)(sizeof frames / sizeof *frames); i++) {
        bench.context.moves.has_gap = false;
        ck_assert(gives_pair(single_frame(0, i + 1, 0), i, frames[i].now_ms));
        ck_assert_msg(bench.context.moves.has_gap == frames[i].is_gap, "frame %d", i);
    }
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("pairing stacks");
    TCase *tests = tcase_create("pairing stacks");
    tcase_add_checked_fixture(tests, NULL, close_bench);
    tcase_add_loop_test(tests, cameras_give_exactly_the_stacks_that_came_whole, 0, 6);
    tcase_add_test(tests, sending_times_vouch_for_three_cameras_no_sooner_than_for_two);
    tcase_add_loop_test(tests, a_stepping_focus_gives_exactly_the_stacks_that_came_whole, 0, 3);
    tcase_add_loop_test(tests, a_move_within_a_stack_makes_it_settling, 0, 4);
    tcase_add_loop_test(tests, a_stacks_skew_runs_from_its_first_frame_to_its_last, 0, 2);
    tcase_add_test(tests, stacks_are_summed_channel_by_channel);
    tcase_add_loop_test(tests, one_frame_is_every_channel_of_a_split_detector_and_all_of_one_channel, 0, 2);
    tcase_add_loop_test(tests, other_channels_than_the_configs_are_dropped, 0, 2);
    tcase_add_loop_test(tests, a_history_ends_at_a_lost_frame_or_a_pause_but_not_for_a_slow_camera, 0,
                        sizeof fourth_frames / sizeof *fourth_frames);
    tcase_add_test(tests, a_history_does_not_keep_a_lone_frame_from_before_a_pause);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    return suite;
}
