/* Passbands, flawed detectors and channels that do not match. In the tests that loop, _i % 2 is 1 for a star. */
#include <string.h>

#include "lib/optics/optics.h"
#include "tests/support/bench.h"

static void choose_object(int index)
{
    if (index % 2)
        bench_use_star();
}

/* Modelling the thing must cut the error fivefold, or to the noise. Leaving it out must matter, or that says nothing.
 */
static void assert_pays(struct pd_settings without)
{
    without.gates.max_misfit = without.gates.max_unexplained = without.gates.max_point_unexplained = 1e6;
    const struct pd_result modelled = bench_step(NULL), left_out = bench_estimate_as(&without);
    const double error_nm = bench_error_nm(&modelled), sigma_nm = bench_sigma_nm(&modelled);
    assert_right(modelled);
    ck_assert(left_out.valid);
    ck_assert_msg(bench_error_nm(&left_out) > 2.5 * sigma_nm &&
                      (5 * error_nm < bench_error_nm(&left_out) || error_nm < 1.5 * sigma_nm),
                  "%.3g +- %.3g nm, and left out %.3g", error_nm, sigma_nm, bench_error_nm(&left_out));
    ck_assert_float_eq_tol(modelled.misfit, 1, 0.35f);
}

START_TEST(a_passband_is_modelled)
{
    choose_object(_i);
    bench.settings.sampling = 2.3;
    bench.simulation.scene.peak_electrons = 3e5;
    bench.simulation.scene.total_electrons = 3e6;
    const struct pd_settings without = bench.settings;
    bench.settings.bandwidth_nm = (_i % 2 ? 0.25 : 0.18) * BENCH_WAVELENGTH_NM;
    if (_i % 2) {
        assert_pays(without);
        return;
    }
    /* A scene takes up most of the band's blur as its own, so only the misfit shows it. */
    const struct pd_result modelled = bench_step(NULL);
    assert_right(modelled);
    ck_assert_float_lt(modelled.misfit, bench_estimate_as(&without).misfit);
}
END_TEST

/* Gauss-Legendre quadrature with n nodes gives a flat band's moments up to degree 2n - 1. */
START_TEST(the_wavelengths_have_a_flat_band_s_moments)
{
    const double width = (double[]){ 0.05, 0.18, 0.3 }[_i];
    bench.settings.bandwidth_nm = width * BENCH_WAVELENGTH_NM;
    const struct pd_passband band = pd_passband_of(&bench.settings);
    ck_assert_int_eq(band.wavelengths, 3 + 2 * _i);
    for (int degree = 0; degree < 2 * band.wavelengths; degree++) {
        double moment = 0;
        for (int i = 0; i < band.wavelengths; i++)
            moment += band.shares[i] * pow((1 / band.wavenumbers[i] - 1) / (width / 2), degree);
        ck_assert_double_eq_tol(moment, degree % 2 ? 0 : 1.0 / (degree + 1), 1e-9);
    }
}
END_TEST

START_TEST(scale_and_rotation_are_undone)
{
    choose_object(_i);
    bench.settings.frame_px = _i % 2 ? 64 : 192;
    bench.settings.sampling = 2.6;
    bench.simulation.scene.total_electrons = 1e7;
    const struct pd_settings without = bench.settings;
    bench.settings.channels[1].scale = _i / 2 ? (_i % 2 ? 1.03 : 1.01) : 1;
    bench.settings.channels[1].rotation_deg = _i / 2 ? 0 : 1 + 2 * (_i % 2);
    if (_i % 2) {
        assert_pays(without);
        return;
    }
    /* A scene shows its warp, so a sensor that is not told finds it, and one that is told finds nothing to add. */
    const struct pd_result results[] = { bench_step(NULL), bench_estimate_as(&without) };
    const struct pd_channel *second = &bench.settings.channels[1];
    for (int i = 0; i < COUNT(results); i++) {
        const struct pd_calibration *found = &results[i].calibration;
        assert_right(results[i]);
        ck_assert_float_eq_tol(results[i].misfit, 1, 0.35f);
        ck_assert_double_eq_tol(found->values[PD_SLOW_SCALE], second->scale, 0.001);
        ck_assert_double_eq_tol(found->values[PD_SLOW_ROTATION_DEG], second->rotation_deg, 0.06);
        ck_assert_int_eq(found->differing >> PD_SLOW_SCALE & 1, i);
    }
}
END_TEST

/* The pixels are reoriented here by the documented rule, not by the simulator. */
START_TEST(each_orientation_gives_the_same_result)
{
    static float reoriented[COUNT(bench.pixels[0])];
    const int width_px = bench.settings.frame_px = 112, height_px = bench.settings.frame_height_px = 93;
    const struct pd_result plain = bench_step(NULL);
    assert_right(plain);
    for (int y = 0; y < height_px; y++) {
        for (int x = 0; x < width_px; x++) {
            const int u = _i & PD_ORIENT_FLIP_X ? width_px - 1 - x : x,
                      v = _i & PD_ORIENT_FLIP_Y ? height_px - 1 - y : y;
            reoriented[_i & PD_ORIENT_TRANSPOSE ? u * height_px + v : v * width_px + u] =
                bench.pixels[1][y * width_px + x];
        }
    }
    struct pd_settings settings = bench.settings;
    settings.channels[1].orientation = _i;
    bench.pair.frames[1] =
        (struct pd_frame){ reoriented, PD_PIXEL_F32, pd_cut_width_px(&settings, 1), pd_cut_height_px(&settings, 1) };
    const struct pd_result oriented = bench_estimate_as(&settings);
    for (int i = 0; i < plain.mode_count; i++)
        ck_assert_float_eq_tol(oriented.coefficients_nm[i], plain.coefficients_nm[i], 0.01f);
}
END_TEST

#define CAMERA_PX 150
#define CORNER_X_PX 17
#define CORNER_Y_PX 4

/* Channel 1 as the corner of a larger camera frame, with a dark, a flat and bad pixels of that size. */
START_TEST(a_dark_a_flat_and_a_map_are_applied)
{
    static float raw[CAMERA_PX * CAMERA_PX], dark[COUNT(raw)], flat[COUNT(raw)], map[COUNT(raw)];
    struct pd_error err;
    choose_object(_i);
    const int size_px = bench.settings.frame_px;
    const struct pd_result clean = bench_step(NULL);
    uint32_t bad_px = 0;
    for (int i = 0; i < COUNT(raw); i++) {
        const int x = i % CAMERA_PX - CORNER_X_PX, y = i / CAMERA_PX - CORNER_Y_PX;
        const bool inside = x >= 0 && x < size_px && y >= 0 && y < size_px, is_dead = i % 301 == 7;
        dark[i] = 900 + 400 * sinf((float)i);
        flat[i] = is_dead ? 1 : 7000 * (1 + 0.2f * cosf(1.7f * (float)i) + 0.001f * (float)x);
        map[i] = i % 97 == 0 || x == 20 ? 1.0f : 0;
        raw[i] = map[i] != 0 ? 1e5f : dark[i] + (inside ? bench.pixels[1][y * size_px + x] * flat[i] / 7000 : 0);
        bad_px += inside && (is_dead || map[i] != 0);
    }
    struct pd_settings settings = bench.settings;
    struct pd_channel *second = &settings.channels[1];
    second->has_origin = true;
    second->origin_x_px = CORNER_X_PX;
    second->origin_y_px = CORNER_Y_PX;
    second->dark = (struct pd_image){ dark, CAMERA_PX, CAMERA_PX };
    second->flat = (struct pd_image){ flat, CAMERA_PX, CAMERA_PX };
    second->bad_pixels = (struct pd_image){ map, CAMERA_PX, CAMERA_PX };
    bench.pair.frames[1] = (struct pd_frame){ raw, PD_PIXEL_F32, CAMERA_PX, CAMERA_PX };
    const struct pd_result corrected = bench_estimate_as(&settings);
    assert_right(corrected);
    ck_assert_uint_eq(corrected.bad_px[1], bad_px);
    ck_assert_double_lt(bench_error_nm(&corrected), bench_error_nm(&clean) + bench_sigma_nm(&clean));

    bench.pair.frames[1].width_px--;
    ck_assert_int_eq(pd_settings_check_frame(&settings, 1, &bench.pair.frames[1], &err), PD_ERR_INPUT);
    ck_assert_ptr_nonnull(strstr(err.message, "but its dark is 150 x 150"));
    second->origin_x_px = CAMERA_PX - size_px + 1;
    ck_assert_int_eq(pd_settings_check(&settings, NULL, &err), PD_ERR_CONFIG);
    ck_assert_ptr_nonnull(strstr(err.message, "the dark is 150 x 150 px, too small"));
}
END_TEST

START_TEST(a_map_of_the_good_pixels_is_refused)
{
    static float map[BENCH_FRAME_PX * BENCH_FRAME_PX];
    struct pd_error err;
    for (int i = 5; i < COUNT(map); i++)
        map[i] = 1;
    bench.settings.channels[0].bad_pixels = (struct pd_image){ map, BENCH_FRAME_PX, BENCH_FRAME_PX };
    ck_assert_int_eq(pd_settings_check(&bench.settings, NULL, &err), PD_ERR_CONFIG);
    ck_assert_ptr_nonnull(strstr(err.message, "A good pixel is 0"));
}
END_TEST

/* Channel 0 gets a NaN, an infinity and a huge value. Channel 1 gets a hit, a track of three, and a hit in a corner. */
static void strike(int flaws)
{
    const int width_px = bench.settings.frame_px, first = width_px / 4 * (width_px + 1);
    if (flaws & 1) {
        bench.pixels[0][first] = NAN;
        bench.pixels[0][first + 20] = INFINITY;
        bench.pixels[0][width_px / 2 * (width_px + 1)] = -1e35f;
    }
    if (flaws & 2) {
        bench.pixels[1][first] += 6e4f;
        for (int i = 0; i < 3; i++)
            bench.pixels[1][3 * first + i * (width_px + 1)] += 6e4f + 1e3f * (float)i;
        bench.pixels[1][width_px - 1] += 7e4f;
    }
}

/* From cold, then unexpectedly while tracking, and then in the pair after. */
START_TEST(unannounced_flaws_are_repaired_and_counted)
{
    const int flaws = 1 + _i / 2;
    choose_object(_i);
    for (int pair = 0; pair < 5; pair++) {
        const bool is_struck = pair == 0 || pair >= 3;
        bench_expose();
        strike(is_struck ? flaws : 0);
        const struct pd_result result = bench_estimate(NULL);
        assert_right(result);
        ck_assert_int_eq(result.lock, pair ? PD_LOCK_TRACKING : PD_LOCK_ACQUIRED);
        ck_assert_float_lt(result.misfit, 1.3f);
        ck_assert_uint_eq(result.bad_px[0], is_struck && flaws & 1 ? 3 : 0);
        ck_assert_uint_eq(result.cosmic_px[1], is_struck && flaws & 2 ? 5 : 0);
    }
}
END_TEST

/* More of them than may be saturated, all at the converter's top, on a scene over half as bright. */
START_TEST(clipped_cosmic_rays_are_no_saturation)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    bench.simulation.scene.peak_electrons = 36000;
    const struct pd_result clean = bench_step(NULL);
    for (int i = 0; i < 30; i++)
        bench.pixels[1][200 + 523 * i] = 65535;
    const struct pd_result struck = bench_estimate_as(&bench.settings);
    assert_right(struck);
    ck_assert_uint_eq(struck.cosmic_px[1] + struck.saturated_px[1], 30);
    ck_assert_double_lt(bench_sigma_nm(&struck), 1.1 * bench_sigma_nm(&clean));
}
END_TEST

START_TEST(the_sharpest_star_is_no_cosmic_ray)
{
    bench_use_star();
    bench.settings.sampling = 1.9;
    bench.settings.obscuration = 0.3 * _i;
    bench.settings.last_mode = 6;
    bench.simulation.scene.total_electrons = 1e8;
    bench_aberrate(0, 1);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_uint_eq(result.cosmic_px[0], 0);
}
END_TEST

START_TEST(cosmic_rays_can_be_kept)
{
    bench.settings.keeps_cosmic_rays = true;
    bench_expose();
    strike(2);
    ck_assert_uint_eq(bench_estimate(NULL).cosmic_px[1], 0);
}
END_TEST

/* The neighbour vouches for a minimum near its own, and not for one that is far from it. */
START_TEST(the_next_field_needs_no_new_search)
{
    static const struct pd_request next = { .next_field = true };
    bench_aberrate(1.2, 2);
    const struct pd_result first = bench_step(NULL);
    assert_right(first);
    bench_change_scene(PD_SCENE_GRANULATION, 2);
    pd_add_random_aberration(bench.exposure.coefficients_nm, 15, 0.3 * BENCH_NM_PER_RAD, 3);
    const struct pd_result near = bench_step(&next);
    assert_right(near);
    ck_assert_int_lt(3 * near.iterations, first.iterations);
    bench_aberrate(1.2, 7);
    assert_right(bench_step(&next));
}
END_TEST

/* With the mask's usual margin, light from outside the frame moves these by five error bars or more. */
START_TEST(a_strong_wavefront_widens_the_mask)
{
    bench.settings.frame_px = 160;
    bench.settings.last_mode = 21;
    bench_change_scene(PD_SCENE_GALAXIES, 3);
    bench_aberrate(2, 3);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_float_lt(result.misfit, 1.2f);
}
END_TEST

/* The first descent ends briskly in a wrong minimum, under 1 rad and with a misfit of 1.16. */
START_TEST(a_nearly_strong_minimum_is_challenged)
{
    bench.settings.wavelength_nm = 630;
    bench.settings.channels[1].zernike_nm[4] = 630 / sqrt(12);
    bench.settings.frame_px = 256;
    bench.settings.sampling = 3;
    bench.settings.last_mode = 36;
    bench.simulation.shift_x_px = 3 * sin(29.4);
    bench.simulation.shift_y_px = 3 * cos(18.2);
    bench.exposure.noise_seed = 14000;
    bench_change_scene(PD_SCENE_GRANULATION, 15);
    bench_aberrate(630 / BENCH_WAVELENGTH_NM, 114);
    assert_right(bench_step(NULL));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "instrument");
    tcase_add_loop_test(tests, a_passband_is_modelled, 0, 2);
    tcase_add_loop_test(tests, the_wavelengths_have_a_flat_band_s_moments, 0, 3);
    tcase_add_loop_test(tests, scale_and_rotation_are_undone, 0, 4);
    tcase_add_loop_test(tests, each_orientation_gives_the_same_result, 1, PD_ORIENTATIONS);
    tcase_add_loop_test(tests, a_dark_a_flat_and_a_map_are_applied, 0, 2);
    tcase_add_test(tests, a_map_of_the_good_pixels_is_refused);
    tcase_add_loop_test(tests, unannounced_flaws_are_repaired_and_counted, 0, 6);
    tcase_add_loop_test(tests, the_sharpest_star_is_no_cosmic_ray, 0, 3);
    tcase_add_test(tests, clipped_cosmic_rays_are_no_saturation);
    tcase_add_test(tests, cosmic_rays_can_be_kept);
    tcase_add_test(tests, the_next_field_needs_no_new_search);
    tcase_add_test(tests, a_strong_wavefront_widens_the_mask);
    tcase_add_test(tests, a_nearly_strong_minimum_is_challenged);
    return suite;
}
