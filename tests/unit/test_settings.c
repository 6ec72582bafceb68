/* What the settings' checks refuse, and the geometry that they derive. */
#include <string.h>

#include "tests/support/bench.h"

#define FIELD(name) offsetof(struct pd_settings, name)

static struct pd_geometry geometry(void)
{
    struct pd_geometry derived;
    ck_assert_ok(pd_settings_check(&bench.settings, &derived, &err));
    return derived;
}

static void assert_refused(const char *cause)
{
    struct pd_error err = { 0 };
    ck_assert_msg(pd_settings_check(&bench.settings, NULL, &err) == PD_ERR_CONFIG, "not refused for %s", cause);
    ck_assert_msg(strstr(err.message, cause), "'%s' lacks '%s'", err.message, cause);

    struct pd_restorer *restorer = NULL;
    ck_assert_int_eq(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), NULL), PD_ERR_CONFIG);
    ck_assert_int_eq(pd_restorer_create(&restorer, &bench.settings, bench_backend(), NULL), PD_ERR_CONFIG);
    ck_assert(!bench.sensor && !restorer);
}

/* Each is also tried with NaN. */
static const struct {
    size_t field;
    double good, bad;
    const char *cause;
} limits[] = {
    { FIELD(wavelength_nm), 400, 0, "wavelength" },
    { FIELD(wavelength_nm), 2200, INFINITY, "wavelength" },
    { FIELD(sampling), 1.9, 1.89, "at least 1.9" },
    { FIELD(sampling), 3.19, 3.21, "129 px" },
    { FIELD(sampling), 3, INFINITY, "lambda/D wide" },
    { FIELD(obscuration), 0, -0.01, "obscuration" },
    { FIELD(obscuration), 0.5, 0.91, "obscuration" },
    { FIELD(obscuration), 0.8, 0.9, "supports modes up to 6" },
    { FIELD(refractive_index), 1.5, 0.99, "refractive index" },
    { FIELD(numerical_aperture), 1, 1.01, "numerical aperture" },
    { FIELD(numerical_aperture), 0, -0.1, "numerical aperture" },
    { FIELD(bias_counts), -100, INFINITY, "bias" },
    { FIELD(saturation_counts), 4095, -1, "saturation" },
    { FIELD(gates.min_misfit), 0, PD_DEFAULT_MAX_MISFIT, "min_misfit" },
    { FIELD(channels[0].defocus_mm), 0, 1, "channel 0: defocus_mm needs" },
    { FIELD(channels[1].defocus_mm), 0, -1, "channel 1: defocus_mm needs" },
    { FIELD(channels[1].zernike_nm[4]), -5, 4, "zero diversity" },
    { FIELD(channels[0].zernike_nm[4]), -173, 173, "zero diversity" },
    { FIELD(channels[1].zernike_nm[4]), 650, 670, "channel 1: a diversity of 670 nm" },
    { FIELD(channels[0].zernike_nm[PD_MAX_MODE]), 10, INFINITY, "channel 0: a diversity" },
};

START_TEST(a_value_past_its_limit_is_refused_by_name)
{
    double *value = (double *)((char *)&bench.settings + limits[_i].field);
    *value = limits[_i].good;
    geometry();
    *value = limits[_i].bad;
    assert_refused(limits[_i].cause);
    *value = NAN;
    assert_refused("");
}
END_TEST

static const struct {
    size_t field;
    int good, bad;
    const char *cause;
} whole_limits[] = {
    { FIELD(frame_px), PD_MAX_FRAME_PX, PD_MAX_FRAME_PX + 1, "frame size is 1025" },
    { FIELD(frame_px), 129, -128, "frame size" },
    { FIELD(frame_px), 85, 83, "a scene needs 40" },
    { FIELD(last_mode), 4, 3, "last_mode is 3" },
    { FIELD(last_mode), 120, PD_MAX_ZERNIKE + 1, "last_mode is 497" },
    { FIELD(channels[1].origin_x_px), 0, -1, "channel 1: the origin (-1, 0)" },
    { FIELD(channels[1].origin_y_px), 0, -1, "channel 1: the origin (0, -1)" },
};

START_TEST(a_whole_number_past_its_limit_is_refused_by_name)
{
    int *value = (int *)((char *)&bench.settings + whole_limits[_i].field);
    bench.settings.channels[1].has_origin = true;
    *value = whole_limits[_i].good;
    geometry();
    *value = whole_limits[_i].bad;
    assert_refused(whole_limits[_i].cause);
}
END_TEST

START_TEST(saturation_must_lie_above_the_bias)
{
    bench.settings.bias_counts = bench.settings.saturation_counts = 100;
    assert_refused("above the bias");
}
END_TEST

START_TEST(only_an_even_mode_past_tilt_is_diversity)
{
    double *known_nm = bench.settings.channels[1].zernike_nm;
    known_nm[4] = 0;
    known_nm[1] = known_nm[2] = known_nm[3] = 200;
    assert_refused("zero diversity");
    known_nm[7] = known_nm[10] = 120;
    assert_refused("only odd modes");
    known_nm[6] = 60;
    ck_assert_double_eq_tol(geometry().diversity_nm_rms, 180, 1e-9);
}
END_TEST

START_TEST(max_mode_is_the_last_that_is_accepted)
{
    bench.settings.sampling = 3;
    bench.settings.obscuration = 0.5;
    bench.settings.last_mode = geometry().max_mode;
    ck_assert_int_lt(geometry().max_mode, PD_MAX_MODE);
    bench.settings.last_mode++;
    assert_refused("supports modes up to");
}
END_TEST

START_TEST(the_grids_hold_the_frame_and_the_transfer_function)
{
    const double samplings[] = { 1.9, 2, 2.37, 3, 8 }, sampling = bench.settings.sampling = samplings[_i];
    bench.settings.obscuration = 0.3;
    for (int size_px = (int)ceil(40 * sampling); size_px <= PD_MAX_FRAME_PX; size_px += 1 + size_px / 16) {
        bench.settings.frame_px = size_px;
        const struct pd_geometry got = geometry();
        ck_assert_double_eq_tol(got.field_lambda_d, size_px / sampling, 1e-9);
        ck_assert(got.padded_px >= size_px && got.padded_px <= 1.5 * size_px);
        ck_assert_double_eq_tol(got.pupil_diameter_px, got.padded_px / sampling, 1e-9);
        ck_assert(got.grid_px <= got.padded_px && got.grid_px >= fmin(got.padded_px, 2 * got.pupil_diameter_px - 2));
        ck_assert_double_eq_tol(got.pupil_px / (M_PI / 4 * pow(got.pupil_diameter_px, 2)), 1 - 0.3 * 0.3, 0.02);
    }
}
END_TEST

/* At a low aperture the path is -dz NA^2 rho^2 / 2n, and rho^2 holds 1 / sqrt(12) of Z4. */
START_TEST(a_positive_defocus_in_mm_is_a_negative_z4_and_adds_to_one_in_nm)
{
    bench.settings.numerical_aperture = 0.01;
    bench.settings.refractive_index = _i ? 1.5 : 1;
    bench.settings.channels[0].zernike_nm[4] = -20;
    bench.settings.channels[1].zernike_nm[4] = 30;
    bench.settings.channels[1].defocus_mm = 12;
    const double expected_nm = 30 - 12e6 * 0.01 * 0.01 / (2 * bench.settings.refractive_index) / sqrt(12);
    ck_assert_double_eq_tol(geometry().defocus_nm_rms[0], -20, 1e-9);
    ck_assert_double_eq_tol(geometry().defocus_nm_rms[1], expected_nm, 0.02);
    ck_assert_double_eq_tol(geometry().diversity_nm_rms, -20 - expected_nm, 0.02);
}
END_TEST

/* With u = rho^2 and a = (NA / n)^2 the path is n dz (sqrt(1 - a u) - 1), whose moments over u have closed forms. */
START_TEST(defocus_in_mm_is_exact_at_a_high_aperture)
{
    const double index = 1.5, aperture = 1.4, dz_nm = -600, a = pow(aperture / index, 2);
    bench.settings.refractive_index = index;
    bench.settings.numerical_aperture = aperture;
    bench.settings.channels[1] = (struct pd_channel){ .defocus_mm = dz_nm / 1e6 };
    const double mean = 2 * (1 - pow(1 - a, 1.5)) / (3 * a), mean_square = 1 - a / 2;
    const double first_moment = (mean - 2 * (1 - pow(1 - a, 2.5)) / (5 * a)) / a;
    ck_assert_double_eq_tol(geometry().defocus_nm_rms[1], index * dz_nm * sqrt(3) * (2 * first_moment - mean), 0.01);
    ck_assert_double_eq_tol(geometry().diversity_nm_rms, -index * dz_nm * sqrt(mean_square - mean * mean), 0.01);
}
END_TEST

static const struct {
    int type, width_px, height_px, origin_x_px, origin_y_px;
    const char *cause; /* NULL if the frame will do */
} frames[] = {
    { PD_PIXEL_U8, 128, 128, 0, 0, NULL },
    { PD_PIXEL_U16, 140, 150, 12, 22, NULL },
    { 0, 128, 128, 0, 0, "unknown pixel type 0" },
    { 4, 128, 128, 0, 0, "unknown pixel type 4" },
    { PD_PIXEL_F32, 127, 500, 0, 0, "127 x 500 px, smaller" },
    { PD_PIXEL_F32, 500, 127, 0, 0, "500 x 127 px, smaller" },
    { PD_PIXEL_F32, -200, -200, 0, 0, "smaller" },
    { PD_PIXEL_F32, 140, 150, 13, 22, "origin (13, 22)" },
    { PD_PIXEL_F32, 140, 150, 12, 23, "origin (12, 23)" },
    { PD_PIXEL_F32, 140, 150, INT32_MAX, 0, "origin" },
};

START_TEST(a_frame_must_hold_the_square)
{
    struct pd_channel *channel = &bench.settings.channels[1];
    channel->origin_x_px = frames[_i].origin_x_px;
    channel->origin_y_px = frames[_i].origin_y_px;
    channel->has_origin = channel->origin_x_px > 0;
    const struct pd_frame frame = { NULL, frames[_i].type, frames[_i].width_px, frames[_i].height_px };
    struct pd_error err = { 0 };
    ck_assert_int_eq(pd_settings_check_frame(&bench.settings, 1, &frame, &err),
                     frames[_i].cause ? PD_ERR_INPUT : PD_OK);
    if (frames[_i].cause)
        ck_assert_msg(strstr(err.message, "channel 1") && strstr(err.message, frames[_i].cause), "%s", err.message);
}
END_TEST

START_TEST(an_unknown_backend_is_refused_by_name)
{
    struct pd_error err = { 0 };
    ck_assert_int_eq(pd_sensor_create(&bench.sensor, &bench.settings, "opencl", &err), PD_ERR_CONFIG);
    ck_assert_ptr_null(bench.sensor);
    ck_assert_ptr_nonnull(strstr(err.message, "'opencl'"));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "settings");
    tcase_add_loop_test(tests, a_value_past_its_limit_is_refused_by_name, 0, COUNT(limits));
    tcase_add_loop_test(tests, a_whole_number_past_its_limit_is_refused_by_name, 0, COUNT(whole_limits));
    tcase_add_test(tests, saturation_must_lie_above_the_bias);
    tcase_add_test(tests, only_an_even_mode_past_tilt_is_diversity);
    tcase_add_test(tests, max_mode_is_the_last_that_is_accepted);
    tcase_add_loop_test(tests, the_grids_hold_the_frame_and_the_transfer_function, 0, 5);
    tcase_add_loop_test(tests, a_positive_defocus_in_mm_is_a_negative_z4_and_adds_to_one_in_nm, 0, 2);
    tcase_add_test(tests, defocus_in_mm_is_exact_at_a_high_aperture);
    tcase_add_loop_test(tests, a_frame_must_hold_the_square, 0, COUNT(frames));
    tcase_add_test(tests, an_unknown_backend_is_refused_by_name);
    return suite;
}
