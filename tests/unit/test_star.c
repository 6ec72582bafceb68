/* Point sources. */
#include <stdlib.h>

#include "tests/support/bench.h"

#define STAR_PIXELS (64 * 64)

static void set_up(void)
{
    bench_use_star();
}

/* Within four error bars, or a fifth of a nanometre of model error. */
static void assert_tip_and_tilt(const struct pd_result *result)
{
    for (int noll = 2; noll <= 3; noll++)
        ck_assert_double_eq_tol(result->coefficients_nm[noll - PD_FIRST_MODE], bench.exposure.coefficients_nm[noll],
                                4 * result->sigma_nm[noll - PD_FIRST_MODE] + 0.2);
}

static const struct {
    int width_px, height_px;
    double sampling, obscuration, electrons, read_noise, first_defocus_nm, source_lambda_d;
} stars[] = {
    { 64, 64, 2.1, 0, 1e6, 3, 0, 0 },    { 64, 64, 2.1, 0, 1e4, 3, 0, 0 },   { 64, 64, 2.1, 0, 1e4, 0, 0, 0 },
    { 64, 64, 1.9, 0.4, 1e6, 3, 0, 0 },  { 75, 51, 2.5, 0, 1e6, 3, 0, 0 },   { 40, 40, 2.1, 0, 1e6, 3, 0, 0 },
    { 64, 64, 2.1, 0, 1e6, 3, -173, 0 }, { 64, 64, 2.1, 0, 1e6, 3, 0, 0.8 }, { 64, 64, 2.1, 0, 1e9, 3, 0, 0 },
};

START_TEST(a_star_gives_its_wavefront_with_tip_and_tilt)
{
    bench.settings.frame_px = stars[_i].width_px;
    bench.settings.frame_height_px = stars[_i].height_px;
    bench.settings.sampling = stars[_i].sampling;
    bench.settings.obscuration = stars[_i].obscuration;
    bench.settings.channels[0].zernike_nm[4] = stars[_i].first_defocus_nm;
    bench.settings.read_noise_electrons = bench.simulation.read_noise_electrons = stars[_i].read_noise;
    bench.simulation.scene.total_electrons = stars[_i].electrons;
    bench.simulation.scene.source_lambda_d = stars[_i].source_lambda_d;
    bench.exposure.coefficients_nm[2] = 310;
    bench.exposure.coefficients_nm[3] = -140;
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    assert_tip_and_tilt(&result);
    ck_assert_uint_eq(result.flags, 0);
    ck_assert_double_eq_tol(result.registration.shift_x_px, bench.simulation.shift_x_px, 0.15);
    ck_assert_double_eq_tol(result.registration.shift_y_px, bench.simulation.shift_y_px, 0.15);
    ck_assert_double_eq_tol(result.registration.gain, bench.simulation.gain, 0.06);
}
END_TEST

/* A frame in focus shows Z4 only by its square, so what the model's rim lacks could pass for nanometres of it. */
START_TEST(a_bright_flat_wavefront_reads_flat)
{
    bench.settings.frame_px = _i % 2 ? 64 : 48;
    bench.settings.sampling = 2;
    bench.settings.last_mode = 36;
    bench.simulation.pixel_type = PD_PIXEL_F32;
    bench.simulation.scene.total_electrons = pow(10, 7 + _i / 2 % 3);
    bench_aberrate(0, 1);
    for (int pair = 0; pair < 3; pair++) {
        const struct pd_result result = bench_step(NULL);
        assert_right(result);
        ck_assert_double_le(bench_sigma_nm(&result), 2);
        ck_assert_float_eq_tol(result.coefficients_nm[4 - PD_FIRST_MODE], 0, 1);
    }
}
END_TEST

/* Here the rim's cost is most of the right minimum's, and the frame's own grid would be far too short. */
START_TEST(a_bright_star_in_a_tiny_frame_finds_the_right_minimum)
{
    static const uint64_t seeds[] = { 12, 20, 23 };
    bench.settings.frame_px = 32;
    bench.settings.sampling = 2;
    bench.simulation.shift_x_px = bench.simulation.shift_y_px = 0;
    bench.simulation.pixel_type = PD_PIXEL_F32;
    bench.simulation.scene.total_electrons = 1e8;
    bench_aberrate(2, seeds[_i]);
    assert_right(bench_step(NULL));
}
END_TEST

/* The tertiary spherical mode of a ring, which no reported mode fits any part of. In terms of u = 2 rho^2 - 1 it is
 * Legendre's P4 over the ring's range of u, and Z4, Z11, Z22 and Z37 are P1 to P4 over the disc's. */
static void add_zone(double obscuration, double rms_nm, double *coefficients_nm)
{
    static const int spherical[] = { 4, 11, 22, 37 };
    const int steps = 1000;
    const double inner = obscuration * obscuration;
    for (int step = 0; step < steps; step++) {
        const double u = 2 * (step + 0.5) / steps - 1, v = (u - inner) / (1 - inner);
        const double zone_nm = rms_nm * 3 * (35 * pow(v, 4) - 30 * v * v + 3) / 8;
        const double legendre[] = { u, (3 * u * u - 1) / 2, (5 * u * u - 3) * u / 2,
                                    (35 * pow(u, 4) - 30 * u * u + 3) / 8 };
        for (int n = 1; n <= COUNT(spherical); n++)
            coefficients_nm[spherical[n - 1]] += zone_nm * legendre[n - 1] * sqrt(2 * n + 1) / steps;
    }
}

START_TEST(a_polished_zone_on_a_ring_stays_out_of_the_reported_modes)
{
    bench.settings.obscuration = _i ? 0.35 : 0.2;
    bench.settings.last_mode = 36;
    struct pd_settings truth = bench.settings;
    truth.last_mode = 37;
    ck_assert_ok(pd_simulator_create(&bench.simulator, &truth, &bench.simulation, &err));
    const struct pd_simulated_exposure reported = bench.exposure;
    add_zone(bench.settings.obscuration, 12, bench.exposure.coefficients_nm);
    bench_expose();
    bench.exposure = reported;
    const struct pd_result result = bench_estimate(NULL);
    assert_right(result);
    ck_assert_double_le(bench_error_nm(&result), 1.5);
    ck_assert_float_eq_tol(result.tail_rms_nm, 12, 1.5);
}
END_TEST

START_TEST(the_bias_need_not_be_known)
{
    struct pd_settings unknowing = bench.settings;
    bench.settings.bias_counts = 500;
    const struct pd_result told = bench_step(NULL), untold = bench_estimate_as(&unknowing);
    assert_right(untold);
    for (int i = 0; i < told.mode_count; i++)
        ck_assert_float_eq_tol(untold.coefficients_nm[i], told.coefficients_nm[i], 0.1f * told.sigma_nm[i]);
}
END_TEST

static float peak_of(const float *pixels)
{
    float peak = 0;
    for (int i = 0; i < STAR_PIXELS; i++)
        peak = fmaxf(peak, pixels[i]);
    return peak;
}

/* The oracle is the definition: the image's peak over a perfect one's. */
START_TEST(the_strehl_ratio_is_that_of_the_peaks)
{
    static const struct {
        double rms_rad, halo_strehl;
    } cases[] = { { 0.1, 0 }, { 0.6, 0 }, { 0.3, 0.7 } };
    bench.settings.sampling = 2.5;
    bench.simulation.halo_cutoff_lambda_d = 4;
    bench_aberrate(0, 1);
    bench_expose();
    const float perfect = peak_of(bench.pixels[0]);

    bench_change_scene(PD_SCENE_STAR, 0);
    bench.simulation.halo_strehl = cases[_i].halo_strehl;
    bench_aberrate(cases[_i].rms_rad, 2);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_float_eq_tol(result.strehl, peak_of(bench.pixels[0]) / perfect, 0.05f);
    ck_assert_double_eq_tol(result.halo_share, cases[_i].halo_strehl > 0 ? 1 - cases[_i].halo_strehl : 0, 0.1);
}
END_TEST

START_TEST(fitting_the_halo_cuts_the_error_fivefold)
{
    bench.settings.frame_px = 96;
    bench.simulation.halo_strehl = 0.8;
    struct pd_settings without = bench.settings;
    without.omits_halo = true;
    without.gates.max_point_unexplained = 10;
    const struct pd_result fitted = bench_step(NULL), left_out = bench_estimate_as(&without);
    assert_right(fitted);
    ck_assert(left_out.valid);
    ck_assert_double_lt(5 * bench_error_nm(&fitted), bench_error_nm(&left_out));
}
END_TEST

/* With the level given, and with only the plateau to show it. */
START_TEST(a_saturated_core_is_masked)
{
    struct pd_settings unknowing = bench.settings;
    bench.settings.saturation_counts = 10000;
    const struct pd_result told = bench_step(NULL), untold = bench_estimate_as(&unknowing);
    assert_right(told);
    ck_assert_uint_gt(told.saturated_px[0], 9);
    assert_right(untold);
    ck_assert_uint_eq(untold.saturated_px[0], told.saturated_px[0]);
}
END_TEST

START_TEST(a_star_is_tracked_as_it_drifts_and_moves)
{
    bench.simulation.scene.total_electrons = _i ? 1e6 : 2e4;
    bench_lock();
    for (int pair = 0; pair < 8; pair++) {
        pd_add_random_aberration(bench.exposure.coefficients_nm, 15, 0.08 * BENCH_NM_PER_RAD, 50 + (uint64_t)pair);
        bench.exposure.coefficients_nm[2] += 5;
        const struct pd_result result = bench_step(NULL);
        assert_right(result);
        assert_tip_and_tilt(&result);
        ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
    }
    bench.exposure.coefficients_nm[3] += 900;
    const struct pd_result jumped = bench_step(NULL);
    assert_right(jumped);
    assert_tip_and_tilt(&jumped);
}
END_TEST

START_TEST(an_announced_tilt_keeps_the_lock)
{
    const float change_nm[] = { 150, -100, 20 };
    bench_lock();
    for (int i = 0; i < COUNT(change_nm); i++)
        bench.exposure.coefficients_nm[PD_FIRST_MODE + i] += change_nm[i];
    const struct pd_result result =
        bench_step(&(struct pd_request){ .mirror_change_nm = change_nm, .mirror_change_count = COUNT(change_nm) });
    assert_right(result);
    assert_tip_and_tilt(&result);
    ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
}
END_TEST

START_TEST(two_radians_are_found_a_few_steps_a_pair)
{
    bench_aberrate(2, 5 + (uint64_t)_i);
    struct pd_result result = { 0 };
    for (int pair = 0; pair < 400 && !result.valid; pair++) {
        result = bench_step(&(struct pd_request){ .max_iterations = 4 });
        ck_assert_int_le(result.iterations, 4);
    }
    assert_right(result);
}
END_TEST

static void lose_the_star(void)
{
    unsigned short seed[3] = { 1, 2, 3 };
    for (int i = 0; i < STAR_PIXELS; i++)
        bench.pixels[1][i] = (float)(10 * (erand48(seed) - 0.5));
}

static void send_one_frame_twice(void)
{
    bench.pair.frames[1] = bench.pair.frames[0];
}

static void add_a_companion(void)
{
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        for (int i = STAR_PIXELS - 1; i >= 9; i--)
            bench.pixels[channel][i] += 0.7f * bench.pixels[channel][i - 9];
}

static void overexpose(void)
{
    for (int i = 0; i < STAR_PIXELS; i++)
        bench.pixels[0][i] = fminf(bench.pixels[0][i], 300);
}

static const struct {
    void (*spoil)(void);
    uint32_t flag;
} junk[] = {
    { lose_the_star, PD_FLAG_NO_LIGHT },
    { send_one_frame_twice, PD_FLAG_MISFIT_LOW },
    { add_a_companion, PD_FLAG_MISFIT_HIGH },
    { overexpose, PD_FLAG_SATURATED },
};

START_TEST(junk_is_refused_in_the_middle_of_tracking)
{
    bench_lock();
    bench_expose();
    junk[_i].spoil();
    const struct pd_result refused = bench_estimate(NULL);
    ck_assert_msg(!refused.valid && refused.flags & junk[_i].flag, "valid %d, flags %#x", refused.valid, refused.flags);
    assert_right(bench_step(NULL));
}
END_TEST

/* Its misfit over all pixels is near 1, as a good pair's is. */
START_TEST(a_faint_star_with_a_stuck_stage_is_refused)
{
    const struct pd_settings told = bench.settings;
    bench.settings.channels[1].zernike_nm[4] = 0;
    bench.simulation.scene.total_electrons = 4e3;
    bench_expose();
    const struct pd_result result = bench_estimate_as(&told);
    ck_assert(!result.valid);
    ck_assert_float_lt(result.misfit, 1.3f);
}
END_TEST

START_TEST(a_star_off_the_frame_is_refused)
{
    bench.exposure.scene_x_px = 33 + _i;
    ck_assert(!bench_step(&(struct pd_request){ .max_iterations = 300 }).valid);
}
END_TEST

START_TEST(a_swap_is_refused_for_as_long_as_it_lasts)
{
    bench_lock();
    for (int pair = 0; pair < 3; pair++) {
        bench_expose();
        bench.pair = (struct pd_pair){ { bench.pair.frames[1], bench.pair.frames[0] } };
        const struct pd_result result = bench_estimate(NULL);
        ck_assert(!result.valid && result.flags & PD_FLAG_CHANNELS_SWAPPED);
    }
    assert_right(bench_step(NULL));
}
END_TEST

START_TEST(swapped_channels_are_warned_of)
{
    bench_expose();
    bench.pair = (struct pd_pair){ { bench.pair.frames[1], bench.pair.frames[0] } };
    ck_assert(bench_estimate(NULL).flags & PD_FLAG_CHANNELS_SWAPPED);
}
END_TEST

START_TEST(a_saved_state_goes_on_to_the_bit)
{
    bench_lock();
    const size_t bytes = pd_sensor_state_bytes(bench.sensor);
    void *state = malloc(bytes);
    ck_assert_ok(pd_sensor_save_state(bench.sensor, state, bytes, &err));
    const struct pd_result first = bench_step(NULL);
    pd_sensor_destroy(&bench.sensor);
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_load_state(bench.sensor, state, bytes, &err));
    free(state);
    assert_same(first, bench_estimate(NULL));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "star");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, a_star_gives_its_wavefront_with_tip_and_tilt, 0, COUNT(stars));
    tcase_add_loop_test(tests, a_bright_flat_wavefront_reads_flat, 0, 6);
    tcase_add_loop_test(tests, a_bright_star_in_a_tiny_frame_finds_the_right_minimum, 0, 3);
    tcase_add_loop_test(tests, a_polished_zone_on_a_ring_stays_out_of_the_reported_modes, 0, 2);
    tcase_add_test(tests, the_bias_need_not_be_known);
    tcase_add_loop_test(tests, the_strehl_ratio_is_that_of_the_peaks, 0, 3);
    tcase_add_test(tests, fitting_the_halo_cuts_the_error_fivefold);
    tcase_add_test(tests, a_saturated_core_is_masked);
    tcase_add_loop_test(tests, a_star_is_tracked_as_it_drifts_and_moves, 0, 2);
    tcase_add_test(tests, an_announced_tilt_keeps_the_lock);
    tcase_add_loop_test(tests, two_radians_are_found_a_few_steps_a_pair, 0, 2);
    tcase_add_loop_test(tests, junk_is_refused_in_the_middle_of_tracking, 0, COUNT(junk));
    tcase_add_test(tests, a_faint_star_with_a_stuck_stage_is_refused);
    tcase_add_loop_test(tests, a_star_off_the_frame_is_refused, 0, 3);
    tcase_add_test(tests, a_swap_is_refused_for_as_long_as_it_lasts);
    tcase_add_test(tests, swapped_channels_are_warned_of);
    tcase_add_test(tests, a_saved_state_goes_on_to_the_bit);
    return suite;
}
