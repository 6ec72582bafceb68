/* One pair from cold: accuracy, error bars, and the forms that the same frames may come in. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/sensor.h"
#include "tests/support/bench.h"

#define FRAME_PIXELS (BENCH_FRAME_PX * BENCH_FRAME_PX)

static const struct pd_request cold = { .cold = true };

/* As on any bench, a little of the wavefront lies past the last mode. */
START_TEST(error_bars_match_the_errors)
{
    const int pairs = 8;
    double error_nm = 0, sigma_nm = 0;
    bench_change_scene(_i, 5);
    for (int pair = 0; pair < pairs; pair++) {
        bench_aberrate(0.1 * pair, 10 + pair);
        const int last_mode = bench.settings.last_mode;
        bench.settings.last_mode = 28;
        for (int noll = last_mode + 1; noll <= bench.settings.last_mode; noll++)
            bench.exposure.coefficients_nm[noll] = 0.01 * BENCH_NM_PER_RAD * cos(noll * (noll + pair));
        bench_expose();
        bench.settings.last_mode = last_mode;
        const struct pd_result result = bench_estimate(&cold);
        assert_right(result);
        ck_assert_int_eq(result.lock, PD_LOCK_ACQUIRED);
        ck_assert_uint_eq(result.flags, 0);
        ck_assert_float_eq_tol(result.misfit, 1, 0.3f);
        error_nm = hypot(error_nm, bench_error_nm(&result));
        sigma_nm = hypot(sigma_nm, bench_sigma_nm(&result));
    }
    ck_assert_msg(error_nm > sigma_nm / 1.6 && error_nm < 1.6 * sigma_nm, "errors are %.2f of the error bars",
                  error_nm / sigma_nm);
}
END_TEST

/* Two attempts agree on a weak wavefront that leaves twice the noise. */
START_TEST(a_poor_minimum_that_was_cut_short_must_outlast_more_attempts)
{
    bench_step(&cold);
    const struct pd_problem *problem = &bench.sensor->problem;
    struct pd_acceptance acceptance = { 0 };
    struct pd_candidate candidate = {
        .x = bench.sensor->memory.x, .misfit = 2, .steps = 12, .converged = true, .is_cut_short = _i
    };
    for (; candidate.attempt < 2; candidate.attempt++)
        pd_acceptance_add(&acceptance, problem, &candidate);
    ck_assert_int_eq(pd_acceptance_is_trusted(&acceptance, problem), !_i);
}
END_TEST

START_TEST(frames_without_noise_are_solved_and_tracked)
{
    bench.simulation.noisy = false;
    bench_change_scene(_i, 6);
    for (int pair = 0; pair < 2; pair++) {
        const struct pd_result result = bench_step(NULL);
        assert_right(result);
        ck_assert_int_eq(result.lock, pair ? PD_LOCK_TRACKING : PD_LOCK_ACQUIRED);
        ck_assert_double_lt(bench_error_nm(&result), 2);
    }
}
END_TEST

static const struct {
    int frame_px, last_mode;
    double sampling, obscuration;
} instruments[] = {
    { 128, 15, 1.9, 0 }, { 128, 15, 2, 0.4 }, { 151, 21, 2.5, 0 }, { 200, 11, 3, 0.2 }, { 128, 120, 2.1, 0 },
};

START_TEST(other_instruments_are_solved)
{
    bench.settings.frame_px = instruments[_i].frame_px;
    bench.settings.last_mode = instruments[_i].last_mode;
    bench.settings.sampling = instruments[_i].sampling;
    bench.settings.obscuration = instruments[_i].obscuration;
    bench.simulation.scene.peak_electrons = 3e5;
    bench_aberrate(0.6, 2);
    assert_right(bench_step(NULL));
}
END_TEST

static const double registrations[][3] = { { 20.4, 0, 1 }, { -17.5, 21.2, 0.3 }, { 3, -28.7, 3 } };

START_TEST(large_shifts_and_gains_are_found)
{
    bench.simulation.shift_x_px = registrations[_i][0];
    bench.simulation.shift_y_px = registrations[_i][1];
    bench.simulation.gain = registrations[_i][2];
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_double_eq_tol(result.registration.shift_x_px, bench.simulation.shift_x_px, 0.15);
    ck_assert_double_eq_tol(result.registration.shift_y_px, bench.simulation.shift_y_px, 0.15);
    ck_assert_double_eq_tol(result.registration.gain / bench.simulation.gain, 1, 0.01);
}
END_TEST

/* The sensor must ignore what lies around the square, so that is as bad as the type allows. */
static void repack(int channel, enum pd_pixel_type type, int width_px, int height_px, int x_px, int y_px, int misalign)
{
    static _Alignas(16) unsigned char stores[PD_CHANNELS][sizeof bench.pixels[0]];
    unsigned char *pixels = (unsigned char *)memset(stores[channel], 0xFF, sizeof stores[0]) + misalign;
    for (int i = 0; i < FRAME_PIXELS; i++) {
        const float value = bench.pixels[channel][i];
        const uint16_t word = (uint16_t)value;
        const uint8_t byte = (uint8_t)word;
        const void *forms[] = { [PD_PIXEL_U8] = &byte, [PD_PIXEL_U16] = &word, [PD_PIXEL_F32] = &value };
        const size_t index = (y_px + i / BENCH_FRAME_PX) * width_px + x_px + i % BENCH_FRAME_PX;
        memcpy(pixels + index * pd_pixel_bytes(type), forms[type], pd_pixel_bytes(type));
    }
    bench.pair.frames[channel] = (struct pd_frame){ pixels, type, width_px, height_px };
}

/* Leaves whole numbers that every pixel type holds. */
static struct pd_result solve_small_counts(void)
{
    bench.settings.bias_counts = 10;
    bench.simulation.electrons_per_count = 140;
    bench_expose();
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        for (int i = 0; i < FRAME_PIXELS; i++)
            bench.pixels[channel][i] = roundf(bench.pixels[channel][i]);
    const struct pd_result result = bench_estimate(NULL);
    assert_right(result);
    return result;
}

START_TEST(pixel_type_and_alignment_change_nothing)
{
    const struct pd_result expected = solve_small_counts();
    for (int misalign = 0; misalign < 2; misalign++) {
        repack(0, _i, BENCH_FRAME_PX, BENCH_FRAME_PX, 0, 0, misalign);
        repack(1, misalign ? _i % 3 + 1 : _i, BENCH_FRAME_PX, BENCH_FRAME_PX, 0, 0, 3 * misalign);
        assert_same(bench_estimate(&cold), expected);
    }
}
END_TEST

START_TEST(a_larger_frame_is_cut_at_its_centre_or_from_its_origin)
{
    const struct pd_result expected = solve_small_counts();
    repack(0, _i, 160, 131, 16, 1, 0);
    repack(1, _i, 141, 200, 6, 36, 0);
    assert_same(bench_estimate(&cold), expected);

    pd_sensor_destroy(&bench.sensor);
    bench.settings.channels[1].has_origin = true;
    bench.settings.channels[1].origin_x_px = 13;
    bench.settings.channels[1].origin_y_px = 72;
    repack(1, _i, 141, 200, 13, 72, 0);
    assert_same(bench_estimate(NULL), expected);
}
END_TEST

START_TEST(flux_is_summed_above_the_bias)
{
    const struct pd_result result = solve_small_counts();
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        double sum = 0;
        for (int i = 0; i < FRAME_PIXELS; i++)
            sum += bench.pixels[channel][i] - bench.settings.bias_counts;
        ck_assert_double_eq_tol(result.flux_counts[channel] / sum, 1, 1e-5);
        ck_assert_uint_eq(result.saturated_px[channel], 0);
    }
}
END_TEST

START_TEST(the_unit_of_the_frames_changes_nothing)
{
    const float scale = _i ? 1e15f : 1e-15f;
    struct pd_result results[2][2];
    for (int scaled = 0; scaled < 2; scaled++) {
        bench.exposure.noise_seed = 0;
        for (int pair = 0; pair < 2; pair++) {
            bench_expose();
            for (int i = 0; scaled && i < PD_CHANNELS * FRAME_PIXELS; i++)
                bench.pixels[i % PD_CHANNELS][i / PD_CHANNELS] *= scale;
            results[scaled][pair] = bench_estimate(pair ? NULL : &cold);
            assert_right(results[scaled][pair]);
        }
    }
    for (int pair = 0; pair < 2; pair++) {
        const struct pd_result *plain = &results[0][pair], *scaled = &results[1][pair];
        ck_assert_int_eq(scaled->lock, plain->lock);
        ck_assert_float_eq_tol(scaled->misfit, plain->misfit, 1e-3f);
        for (int i = 0; i < plain->mode_count; i++) {
            ck_assert_float_eq_tol(scaled->coefficients_nm[i], plain->coefficients_nm[i], 0.02f);
            ck_assert_float_eq_tol(scaled->sigma_nm[i], plain->sigma_nm[i], 0.01f);
        }
    }
}
END_TEST

/* The blur is 40% of the frame's width, so light from outside reaches well in. */
START_TEST(a_wide_blur_is_kept_out_of_the_mask)
{
    bench.settings.channels[1].zernike_nm[4] *= 0.4 * BENCH_FRAME_PX / bench.settings.sampling / 8;
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_float_eq_tol(result.misfit, 1, 0.25f);
}
END_TEST

START_TEST(swapped_channels_are_refused_from_the_start)
{
    bench_change_scene(_i, 7);
    bench_expose();
    bench.pair = (struct pd_pair){ { bench.pair.frames[1], bench.pair.frames[0] } };
    for (int pair = 0; pair < 2; pair++) {
        const struct pd_result result = bench_estimate(NULL);
        ck_assert_msg(!result.valid && result.flags == PD_FLAG_CHANNELS_SWAPPED, "flags %#x", result.flags);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "sensor_cold");
    tcase_add_loop_test(tests, error_bars_match_the_errors, 0, PD_SCENE_IMAGE);
    tcase_add_loop_test(tests, a_poor_minimum_that_was_cut_short_must_outlast_more_attempts, 0, 2);
    tcase_add_loop_test(tests, frames_without_noise_are_solved_and_tracked, 0, PD_SCENE_IMAGE);
    tcase_add_loop_test(tests, other_instruments_are_solved, 0, COUNT(instruments));
    tcase_add_loop_test(tests, large_shifts_and_gains_are_found, 0, COUNT(registrations));
    tcase_add_loop_test(tests, pixel_type_and_alignment_change_nothing, PD_PIXEL_U8, PD_PIXEL_F32 + 1);
    tcase_add_loop_test(tests, a_larger_frame_is_cut_at_its_centre_or_from_its_origin, PD_PIXEL_U8, PD_PIXEL_F32 + 1);
    tcase_add_test(tests, a_wide_blur_is_kept_out_of_the_mask);
    tcase_add_test(tests, flux_is_summed_above_the_bias);
    tcase_add_loop_test(tests, the_unit_of_the_frames_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, swapped_channels_are_refused_from_the_start, 0, PD_SCENE_IMAGE);
    return suite;
}
