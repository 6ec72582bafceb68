/* A bench that is not as its config says: the sensor fits the flaw, or refuses the pair and names it. */
#include <string.h>

#include "tests/support/bench.h"

static void assert_refused_as(struct pd_result result, uint32_t flag)
{
    ck_assert_msg(!result.valid && result.flags & flag, "valid %d, flags %#x, misfit %.3g, error %.3g nm", result.valid,
                  result.flags, result.misfit, bench_error_nm(&result));
}

START_TEST(a_wrong_defocus_is_measured)
{
    bench_use_star();
    const double factor = _i ? 1.14 : 0.86;
    struct pd_settings told = bench.settings;
    told.channels[1].zernike_nm[4] /= factor;
    bench_expose();
    const struct pd_result result = bench_estimate_as(&told);
    assert_right(result);
    ck_assert(result.calibration.differing >> PD_SLOW_DIVERSITY_SCALE & 1);
    ck_assert_double_eq_tol(result.calibration.values[PD_SLOW_DIVERSITY_SCALE], factor, 0.01);
}
END_TEST

START_TEST(a_wrong_defocus_on_a_weak_scene_is_within_the_first_error_bars)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    bench_aberrate(0.25, (uint64_t)_i + 1);
    struct pd_settings told = bench.settings;
    told.channels[1].zernike_nm[4] /= _i % 2 ? 1.18 : 0.82;
    bench_expose();
    const struct pd_result result = bench_estimate_as(&told);
    ck_assert(result.valid);
    ck_assert_double_lt(bench_error_nm(&result), 4 * bench_sigma_nm(&result));
}
END_TEST

START_TEST(doubt_about_the_defocus_refuses_a_pair_but_keeps_the_lock)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    bench_aberrate(0.25, 2);
    bench_expose();
    bench.settings.channels[1].zernike_nm[4] /= 1.18;
    bench.settings.gates.max_sigma_rad = 0.06;
    const struct pd_result result = bench_estimate(NULL);
    assert_refused_as(result, PD_FLAG_UNCERTAIN);
    ck_assert_int_eq(result.lock, PD_LOCK_ACQUIRED);
    ck_assert_int_eq(bench_estimate(NULL).lock, PD_LOCK_TRACKING);
}
END_TEST

/* A dead actuator, or a command that was announced twice. */
START_TEST(a_move_that_the_mirror_did_not_make_is_not_reported)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    bench_lock();
    float change_nm[8] = { [9 - PD_FIRST_MODE] = 0.1 * BENCH_NM_PER_RAD };
    const struct pd_request request = { .mirror_change_nm = change_nm, .mirror_change_count = COUNT(change_nm) };
    for (int pair = 0; pair < 8; pair++)
        bench_step(&request);
    const struct pd_result result = bench_step(NULL);
    ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
    assert_right(result);
}
END_TEST

/* On a weak scene the two look much alike, and the prior on the modes favours the wrong defocus. */
START_TEST(a_steady_focus_error_is_not_taken_for_a_wrong_defocus)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    bench_aberrate(0.05, 2);
    bench.exposure.coefficients_nm[4] = 0.6 * BENCH_NM_PER_RAD;
    for (int pair = 0; pair < 24; pair++)
        bench_step(NULL);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_uint_eq(result.calibration.differing, 0);
}
END_TEST

START_TEST(an_uneven_channel_is_measured_on_the_first_pair)
{
    const float rise = 0.03f;
    bench_expose();
    for (int i = 0; i < BENCH_FRAME_PX * BENCH_FRAME_PX; i++)
        bench.pixels[1][i] += (bench.pixels[1][i] - (float)bench.settings.bias_counts) * rise *
                              ((float)(i % BENCH_FRAME_PX) / BENCH_FRAME_PX - 0.5f);
    const struct pd_result result = bench_estimate(NULL);
    assert_right(result);
    ck_assert_float_eq_tol(result.calibration.values[PD_SLOW_FLAT_GRADIENT], rise, 0.003f);
}
END_TEST

START_TEST(a_stuck_stage_is_named_on_a_star)
{
    bench_use_star();
    const struct pd_settings told = bench.settings;
    bench.settings.channels[1].zernike_nm[4] *= 0.2;
    bench_aberrate(0.4, 2);
    bench_expose();
    assert_refused_as(bench_estimate_as(&told), PD_FLAG_MISCALIBRATED);
}
END_TEST

START_TEST(modes_past_the_last_are_published_as_the_tail)
{
    bench_use_star();
    const struct pd_settings told = bench.settings;
    bench.settings.last_mode = 28;
    bench.exposure.coefficients_nm[18] = 12;
    bench.exposure.coefficients_nm[22] = -16;
    bench_expose();
    bench.settings = told;
    const struct pd_result result = bench_estimate(NULL);
    assert_right(result);
    ck_assert_double_eq_tol(result.tail_rms_nm, 20, 2);
}
END_TEST

/* High Zernike orders are steep at the rim, and throw light out of the frame. */
START_TEST(a_wavefront_rougher_than_the_tail_is_within_the_error_bars)
{
    bench_use_star();
    const struct pd_settings told = bench.settings;
    bench.settings.last_mode = 60;
    for (int noll = 22; noll <= 60; noll++)
        bench.exposure.coefficients_nm[noll] = 0.1 * BENCH_NM_PER_RAD * sin(noll * noll);
    bench_expose();
    bench.settings = told;
    const struct pd_result result = bench_estimate(NULL);
    ck_assert(result.valid);
    ck_assert_double_lt(bench_error_nm(&result), 3 * bench_sigma_nm(&result));
}
END_TEST

START_TEST(a_pair_that_comes_again_is_no_new_evidence)
{
    bench_lock();
    bench_expose();
    bench_estimate(NULL);
    const struct pd_calibration once = bench_estimate(NULL).calibration;
    for (int repeat = 0; repeat < 5; repeat++)
        bench_estimate(NULL);
    ck_assert_float_eq(bench_estimate(NULL).calibration.sigmas[PD_SLOW_SAMPLING], once.sigmas[PD_SLOW_SAMPLING]);
    bench_step(NULL);
    ck_assert_float_ne(bench_step(NULL).calibration.sigmas[PD_SLOW_SAMPLING], once.sigmas[PD_SLOW_SAMPLING]);
}
END_TEST

START_TEST(a_mirrored_channel_is_named)
{
    bench_use_star();
    struct pd_settings told = bench.settings;
    told.channels[1].orientation = _i ? PD_ORIENT_FLIP_X : PD_ORIENT_FLIP_Y;
    bench_aberrate(0.3, 2);
    bench_expose();
    assert_refused_as(bench_estimate_as(&told), PD_FLAG_CHANNEL_MIRRORED);
}
END_TEST

START_TEST(a_second_star_is_named)
{
    bench_use_star();
    bench_aberrate(0.3, 2);
    bench_expose();
    const int width_px = bench.settings.frame_px, offset = 6 * width_px + 9;
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        for (int i = width_px * width_px - 1; i >= offset; i--)
            bench.pixels[channel][i] += 0.05f * (bench.pixels[channel][i - offset] - bench.pixels[channel][0]);
    assert_refused_as(bench_estimate(NULL), PD_FLAG_SECOND_SOURCE);
}
END_TEST

START_TEST(lost_rows_are_named)
{
    bench_expose();
    memset(bench.pixels[_i] + (size_t)40 * BENCH_FRAME_PX, 0, sizeof(float) * 8 * BENCH_FRAME_PX);
    assert_refused_as(bench_estimate(NULL), PD_FLAG_BAD_PIXELS);
}
END_TEST

/* The pupil has an arm on one side only, so that it is not its own point reflection. */
START_TEST(a_sign_slip_is_named_where_the_pupil_can_tell)
{
    enum { SIDE_PX = 64 };
    static float amplitude[SIDE_PX * SIDE_PX];
    for (int y = 0; y < SIDE_PX; y++)
        for (int x = 0; x < SIDE_PX; x++)
            amplitude[y * SIDE_PX + x] = hypot(x - 31.5, y - 31.5) < 32 && (x < 32 || fabs(y - 31.5) > 4) ? 1.0f : 0;
    bench_use_star();
    bench.settings.pupil = (struct pd_pupil_image){ .amplitude = amplitude, .side_px = SIDE_PX };
    struct pd_settings told = bench.settings;
    told.channels[1].zernike_nm[4] *= -1;
    bench_aberrate(0.3, 2);
    assert_right(bench_step(NULL));
    assert_refused_as(bench_estimate_as(&told), PD_FLAG_DIVERSITY_SIGN);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "sensor_flaws");
    tcase_add_loop_test(tests, a_wrong_defocus_is_measured, 0, 2);
    tcase_add_loop_test(tests, a_wrong_defocus_on_a_weak_scene_is_within_the_first_error_bars, 0, 6);
    tcase_add_test(tests, doubt_about_the_defocus_refuses_a_pair_but_keeps_the_lock);
    tcase_add_test(tests, a_move_that_the_mirror_did_not_make_is_not_reported);
    tcase_add_test(tests, a_steady_focus_error_is_not_taken_for_a_wrong_defocus);
    tcase_add_test(tests, an_uneven_channel_is_measured_on_the_first_pair);
    tcase_add_test(tests, a_stuck_stage_is_named_on_a_star);
    tcase_add_test(tests, modes_past_the_last_are_published_as_the_tail);
    tcase_add_test(tests, a_wavefront_rougher_than_the_tail_is_within_the_error_bars);
    tcase_add_test(tests, a_pair_that_comes_again_is_no_new_evidence);
    tcase_add_loop_test(tests, a_mirrored_channel_is_named, 0, 2);
    tcase_add_test(tests, a_second_star_is_named);
    tcase_add_loop_test(tests, lost_rows_are_named, 0, PD_CHANNELS);
    tcase_add_test(tests, a_sign_slip_is_named_where_the_pupil_can_tell);
    return suite;
}
