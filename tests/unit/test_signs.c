/* The conventions, on frames from the oracle: the simulator could share a wrong sign with the estimator. */
#include "tests/support/bench.h"
#include "tests/support/oracle.h"

#define DEFOCUS_RAD (M_PI / sqrt(3)) /* one wave, peak to valley */
#define TOLERANCE_RAD 0.01

static struct oracle_channel channels[PD_CHANNELS];

static void set_up(void)
{
    bench.settings.last_mode = ORACLE_LAST_MODE;
    channels[0] = channels[1] = (struct oracle_channel){ .sampling = bench.settings.sampling, .gain = 1 };
    channels[1].phase_rad[4] = DEFOCUS_RAD;
}

static struct pd_result estimate(const double *common_rad)
{
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int noll = 1; noll <= ORACLE_LAST_MODE; noll++)
            channels[channel].phase_rad[noll] += common_rad[noll];
        oracle_render(&channels[channel], bench.pixels[channel]);
        bench.pair.frames[channel] =
            (struct pd_frame){ bench.pixels[channel], PD_PIXEL_F32, ORACLE_FRAME_PX, ORACLE_FRAME_PX };
    }
    const struct pd_result result = bench_estimate(NULL);
    ck_assert_msg(result.valid, "flags %#x, misfit %g", result.flags, result.misfit);
    return result;
}

/* `even_sign` multiplies the modes that are symmetric about the centre. */
static void assert_modes(struct pd_result result, const double *expected_rad, int even_sign)
{
    for (int noll = 4; noll <= ORACLE_LAST_MODE; noll++) {
        const double got_rad = result.coefficients_nm[noll - PD_FIRST_MODE] / BENCH_NM_PER_RAD;
        const double wanted_rad = expected_rad[noll] * (noll >= 7 && noll <= 10 ? 1 : even_sign);
        ck_assert_msg(fabs(got_rad - wanted_rad) < TOLERANCE_RAD, "Z%d is %g rad, not %g", noll, got_rad, wanted_rad);
    }
}

static const double mixture_rad[ORACLE_LAST_MODE + 1] = { [4] = 0.2, -0.15, 0.25, 0.1, -0.2, 0.12, 0.17, -0.1 };

START_TEST(a_mode_comes_back_with_its_sign)
{
    double truth_rad[ORACLE_LAST_MODE + 1] = { 0 };
    truth_rad[_i] = _i % 3 ? 0.3 : -0.3;
    assert_modes(estimate(truth_rad), truth_rad, +1);
}
END_TEST

START_TEST(shift_and_gain_are_those_of_channel_1)
{
    channels[1].shift_x_px = _i ? -0.4 : 5.3;
    channels[1].shift_y_px = _i ? 7.6 : -2.25;
    channels[1].gain = _i ? 2.5 : 0.6;
    const struct pd_result result = estimate(mixture_rad);
    assert_modes(result, mixture_rad, +1);
    ck_assert_double_eq_tol(result.registration.shift_x_px, channels[1].shift_x_px, 0.02);
    ck_assert_double_eq_tol(result.registration.shift_y_px, channels[1].shift_y_px, 0.02);
    ck_assert_double_eq_tol(result.registration.gain / channels[1].gain, 1, 0.005);
}
END_TEST

/* A radian of Z2 is 4 rad across the pupil, which moves the image by 2 / pi lambda/D. */
START_TEST(positive_tilts_move_the_image_to_higher_columns_and_rows)
{
    channels[1].phase_rad[2] = 1;
    channels[1].phase_rad[3] = 2;
    const struct pd_registration got = estimate(mixture_rad).registration;
    ck_assert_double_eq_tol(got.shift_x_px, 2 / M_PI * bench.settings.sampling, 0.02);
    ck_assert_double_eq_tol(got.shift_y_px, 4 / M_PI * bench.settings.sampling, 0.02);
}
END_TEST

START_TEST(the_wrong_sign_of_defocus_negates_the_even_modes)
{
    bench.settings.channels[1].zernike_nm[4] *= -1;
    assert_modes(estimate(mixture_rad), mixture_rad, -1);
}
END_TEST

/* At f/50, 12 mm along the axis is one wave of 600 nm at the rim. */
START_TEST(a_negative_defocus_in_mm_is_a_positive_z4)
{
    bench.settings.numerical_aperture = 0.01;
    bench.settings.channels[1] = (struct pd_channel){ .defocus_mm = -12 };
    assert_modes(estimate(mixture_rad), mixture_rad, +1);
}
END_TEST

START_TEST(known_modes_of_either_channel_are_not_reported)
{
    channels[0].phase_rad[6] = -0.4;
    channels[1].phase_rad[7] = 0.3;
    bench.settings.channels[0].zernike_nm[6] = -0.4 * BENCH_NM_PER_RAD;
    bench.settings.channels[1].zernike_nm[7] = 0.3 * BENCH_NM_PER_RAD;
    assert_modes(estimate(mixture_rad), mixture_rad, +1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "signs");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, a_mode_comes_back_with_its_sign, 4, ORACLE_LAST_MODE + 1);
    tcase_add_loop_test(tests, shift_and_gain_are_those_of_channel_1, 0, 2);
    tcase_add_test(tests, positive_tilts_move_the_image_to_higher_columns_and_rows);
    tcase_add_test(tests, the_wrong_sign_of_defocus_negates_the_even_modes);
    tcase_add_test(tests, a_negative_defocus_in_mm_is_a_positive_z4);
    tcase_add_test(tests, known_modes_of_either_channel_are_not_reported);
    return suite;
}
