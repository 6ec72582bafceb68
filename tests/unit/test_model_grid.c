/* What needs a finer grid than the frame's own: coarse pixels, and many modes. */
#include <stdlib.h>
#include <string.h>

#include "lib/optics/zernike.h"
#include "tests/support/bench.h"
#include "tests/support/oracle.h"

static void set_up(void)
{
    bench_use_star();
    bench.settings.sampling = 1;
    bench.settings.frame_px = 32;
}

/* As bench_expose, but by the oracle, with Gaussian noise of the right variance. */
static void expose_by_oracle(unsigned short *seed)
{
    const int size_px = bench.settings.frame_px;
    for (int channel = 0; channel < 2; channel++) {
        double phase_rad[PD_MAX_MODE + 1], shares[ORACLE_MAX_STAR_PX * ORACLE_MAX_STAR_PX];
        for (int noll = 0; noll <= bench.settings.last_mode; noll++)
            phase_rad[noll] =
                (bench.exposure.coefficients_nm[noll] + bench.settings.channels[channel].zernike_nm[noll]) /
                BENCH_NM_PER_RAD;
        oracle_star(phase_rad, bench.settings.last_mode, bench.settings.sampling, size_px, shares);
        for (int i = 0; i < size_px * size_px; i++) {
            const double electrons = shares[i] * bench.simulation.scene.total_electrons;
            const double radius = sqrt(-2 * log(1 - erand48(seed))), normal = radius * cos(2 * M_PI * erand48(seed));
            bench.pixels[channel][i] =
                (float)(electrons + normal * hypot(sqrt(electrons), bench.settings.read_noise_electrons) +
                        bench.settings.bias_counts);
        }
        bench.pair.frames[channel] = (struct pd_frame){ bench.pixels[channel], PD_PIXEL_F32, size_px, size_px };
    }
}

static double tilt_nm_per_px(void)
{
    return BENCH_WAVELENGTH_NM / (4 * bench.settings.sampling);
}

START_TEST(errors_match_the_error_bars_wherever_the_star_lies_in_a_pixel)
{
    static const double samplings[] = { 0.9, 1, 1.4, 1.89 };
    unsigned short seed[3] = { 1, 2, (unsigned short)_i };
    bench.settings.sampling = samplings[_i];
    bench.settings.frame_px = (int)(30 * samplings[_i]);
    double errors = 0, sigmas = 0;
    for (uint64_t pair = 0; pair < 2; pair++) {
        bench_aberrate(0.5, pair);
        for (int noll = 2; noll <= 3; noll++)
            bench.exposure.coefficients_nm[noll] = (4 * erand48(seed) - 2) * tilt_nm_per_px();
        expose_by_oracle(seed);
        const struct pd_result result = bench_estimate(&(struct pd_request){ .cold = true });
        ck_assert_uint_eq(result.flags, 0);
        ck_assert_float_eq_tol(result.misfit, 1, 0.3f);
        ck_assert_float_eq_tol(result.strehl, expf(-0.5f * 0.5f), 0.03f);
        for (int i = 0; i < 2; i++)
            ck_assert_double_eq_tol(result.coefficients_nm[i], bench.exposure.coefficients_nm[2 + i],
                                    4 * result.sigma_nm[i]);
        errors = hypot(errors, bench_error_nm(&result));
        sigmas = hypot(sigmas, bench_sigma_nm(&result));
    }
    ck_assert_double_gt(errors / sigmas, 0.5);
    ck_assert_double_lt(errors / sigmas, 1.6);
}
END_TEST

START_TEST(the_simulator_integrates_coarse_pixels_as_the_oracle_does)
{
    bench.settings.sampling = 0.9;
    bench.simulation.noisy = false;
    bench.simulation.shift_x_px = bench.simulation.shift_y_px = 0;
    bench.exposure.coefficients_nm[2] = 0.3 * tilt_nm_per_px();
    double phase_rad[16], shares[32 * 32];
    for (int noll = 0; noll < COUNT(phase_rad); noll++)
        phase_rad[noll] = bench.exposure.coefficients_nm[noll] / BENCH_NM_PER_RAD;
    oracle_star(phase_rad, COUNT(phase_rad) - 1, 0.9, 32, shares);
    bench_expose();
    for (int i = 0; i < COUNT(shares); i++)
        ck_assert_double_eq_tol((bench.pixels[0][i] - bench.settings.bias_counts) /
                                    bench.simulation.scene.total_electrons,
                                shares[i], 0.005 * shares[i] + 1e-4);
}
END_TEST

START_TEST(a_coarse_star_is_tracked_in_a_passband_and_between_shifted_channels)
{
    bench.settings.sampling = 1.2;
    bench.settings.bandwidth_nm = 0.1 * BENCH_WAVELENGTH_NM;
    const struct pd_result first = bench_step(NULL);
    assert_right(first);
    ck_assert_double_eq_tol(first.registration.shift_x_px, bench.simulation.shift_x_px, 0.05);
    bench.exposure.coefficients_nm[7] += 5;
    const struct pd_result next = bench_step(NULL);
    assert_right(next);
    ck_assert_int_eq(next.lock, PD_LOCK_TRACKING);
}
END_TEST

START_TEST(a_star_in_one_pixel_is_no_cosmic_ray_but_a_hit_beside_it_is)
{
    bench.settings.sampling = _i ? 1.16 : 0.9; /* the first dark ring crosses the diagonal neighbours at 1.16 */
    bench_aberrate(0, 1);
    bench_expose();
    bench.pixels[0][4 * 32 + 5] += 20000;
    const struct pd_result result = bench_estimate(NULL);
    assert_right(result);
    ck_assert_uint_eq(result.cosmic_px[0], 1);
}
END_TEST

START_TEST(one_saturated_pixel_is_masked)
{
    bench.settings.saturation_counts = 250000;
    bench_aberrate(0.2, 1);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_uint_eq(result.saturated_px[0], 1);
}
END_TEST

static struct pd_error refusal;

static void assert_refused(const char *cause)
{
    ck_assert_int_eq(pd_settings_check(&bench.settings, NULL, &refusal), PD_ERR_CONFIG);
    ck_assert_msg(strstr(refusal.message, cause), "%s", refusal.message);
}

START_TEST(what_coarse_pixels_cannot_do_is_refused)
{
    bench.settings.frame_px = 512;
    ck_assert_ok(pd_settings_check(&bench.settings, NULL, &err));
    bench.settings.frame_px = 513;
    assert_refused("at most 512 px");
    bench.settings.frame_px = 64;
    bench.settings.channels[1].rotation_deg = 1;
    assert_refused("remove its scale and rotation_deg");
    bench.settings.channels[1].rotation_deg = 0;
    bench.settings.object = PD_OBJECT_EXTENDED;
    assert_refused("at least 1.9 for a scene");
    bench.settings.object = PD_OBJECT_POINT;
    bench.settings.sampling = 0.89;
    assert_refused("0.9 for a point");
}
END_TEST

START_TEST(high_orders_are_right_on_a_narrow_frame)
{
    unsigned short seed[3] = { 4, 5, 6 };
    bench.settings.sampling = 2;
    bench.settings.frame_px = 70;
    bench.settings.last_mode = pd_zernike_last_of_order(14);
    bench.simulation.scene.total_electrons = 2e6;
    bench_aberrate(0, 1);
    for (int noll = 4; noll <= bench.settings.last_mode; noll += 11)
        bench.exposure.coefficients_nm[noll] = (noll % 2 ? 0.12 : -0.12) * BENCH_NM_PER_RAD;
    expose_by_oracle(seed);
    const struct pd_result result = bench_estimate(NULL);
    ck_assert(result.valid);
    ck_assert_double_lt(bench_error_nm(&result), 1.8 * bench_sigma_nm(&result));
}
END_TEST

START_TEST(a_bright_star_with_even_high_orders_is_within_its_error_bars)
{
    unsigned short seed[3] = { 7, 8, 9 };
    bench.settings.sampling = 2;
    bench.settings.frame_px = 64;
    bench.settings.last_mode = pd_zernike_last_of_order(10);
    bench.simulation.scene.total_electrons = 5e6;
    for (int noll = 4; noll <= bench.settings.last_mode; noll++)
        bench.exposure.coefficients_nm[noll] = (erand48(seed) < 0.5 ? 0.06 : -0.06) * BENCH_NM_PER_RAD;
    expose_by_oracle(seed);
    const struct pd_result result = bench_estimate(NULL);
    ck_assert(result.valid);
    ck_assert_double_lt(bench_error_nm(&result), 1.4 * bench_sigma_nm(&result));
}
END_TEST

static int number_after(const char *words)
{
    const char *place = strstr(refusal.message, words);
    ck_assert_msg(place, "%s", refusal.message);
    return (int)strtol(place + strlen(words), NULL, 10);
}

START_TEST(each_remedy_for_too_many_modes_works)
{
    bench.settings.object = _i % 2 ? PD_OBJECT_POINT : PD_OBJECT_EXTENDED;
    bench.settings.obscuration = _i < 2 ? 0 : 0.6;
    bench.settings.sampling = 2.1;
    bench.settings.frame_px = 100;
    bench.settings.last_mode = PD_MAX_ZERNIKE;
    assert_refused("lower last_mode");
    struct pd_settings wider = bench.settings;
    wider.frame_px = number_after("raise frame.size to ");
    bench.settings.last_mode = number_after("supports modes up to ");
    ck_assert_ok(pd_settings_check(&bench.settings, NULL, &err));
    ck_assert_ok(pd_settings_check(&wider, NULL, &err));
    wider.frame_px--;
    ck_assert_int_eq(pd_settings_check(&wider, NULL, &refusal), PD_ERR_CONFIG);
}
END_TEST

START_TEST(no_larger_frame_is_advised_where_none_would_do)
{
    bench.settings.sampling = 12;
    bench.settings.frame_px = 1000;
    bench.settings.last_mode = PD_MAX_ZERNIKE;
    assert_refused("lower last_mode");
    ck_assert_ptr_null(strstr(refusal.message, "frame.size"));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "model grid");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, errors_match_the_error_bars_wherever_the_star_lies_in_a_pixel, 0, 4);
    tcase_add_test(tests, the_simulator_integrates_coarse_pixels_as_the_oracle_does);
    tcase_add_test(tests, a_coarse_star_is_tracked_in_a_passband_and_between_shifted_channels);
    tcase_add_loop_test(tests, a_star_in_one_pixel_is_no_cosmic_ray_but_a_hit_beside_it_is, 0, 2);
    tcase_add_test(tests, one_saturated_pixel_is_masked);
    tcase_add_test(tests, what_coarse_pixels_cannot_do_is_refused);
    tcase_add_test(tests, high_orders_are_right_on_a_narrow_frame);
    tcase_add_test(tests, a_bright_star_with_even_high_orders_is_within_its_error_bars);
    tcase_add_loop_test(tests, each_remedy_for_too_many_modes_works, 0, 4);
    tcase_add_test(tests, no_larger_frame_is_advised_where_none_would_do);
    return suite;
}
