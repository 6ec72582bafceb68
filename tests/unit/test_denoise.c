/* Wavelet shrinkage of white noise, and of a restored image's. */
#include "kernels/math/random.h"
#include "kernels/operators/wavelet/denoise.h"
#include "tests/support/bench.h"

#define WIDTH_PX 131
#define HEIGHT_PX 97
#define PIXELS (WIDTH_PX * HEIGHT_PX)
#define LARGE_PX 768

static float truth[LARGE_PX * LARGE_PX], noisy[COUNT(truth)], cleaned[COUNT(truth)];

static void denoise(int width_px, int height_px, enum pd_wavelet_kind kind, const float *noise, float sigmas)
{
    const struct pd_wavelet_options options = { .kind = kind, .levels = PD_DENOISE_DEFAULT_LEVELS };
    struct pd_device *device = NULL;
    struct pd_denoiser *denoiser = NULL;
    ck_assert_ok(pd_device_open(&device, "cpu", PD_PRIORITY_BACKGROUND, &err));
    ck_assert_ok(pd_denoiser_create(&denoiser, device, width_px, height_px, &options, &err));
    ck_assert_int_eq(pd_denoise(denoiser, noisy, noise, NAN, cleaned, NULL), PD_ERR_CONFIG);
    ck_assert_int_eq(pd_denoise(denoiser, noisy, noise, sigmas, noisy, NULL), PD_ERR_INPUT);
    ck_assert_ok(pd_denoise(denoiser, truth, NULL, sigmas, cleaned, &err)); /* must leave nothing behind */
    ck_assert_ok(pd_denoise(denoiser, noisy, noise, sigmas, cleaned, &err));
    pd_denoiser_destroy(&denoiser);
    pd_device_close(&device);
}

/* A disc on a slope, under noise of one unit. */
static void draw(float unit)
{
    struct pd_random random = pd_random_seeded(1, PD_STREAM_NOISE);
    for (int y = 0, i = 0; y < HEIGHT_PX; y++) {
        for (int x = 0; x < WIDTH_PX; x++, i++) {
            truth[i] = unit * (0.1f * (float)(x - 60) + (hypot(x - 50, y - 40) < 25 ? 8.0f : 0));
            noisy[i] = truth[i] + unit * (float)pd_random_normal(&random);
        }
    }
}

/* Over the pixels that were finite. */
static double rms_error(void)
{
    double squares = 0, count = 0;
    for (int i = 0; i < PIXELS; i++) {
        squares += isfinite(noisy[i]) ? pow((double)cleaned[i] - truth[i], 2) : 0;
        count += isfinite(noisy[i]) ? 1 : 0;
    }
    return sqrt(squares / count);
}

START_TEST(white_noise_falls_by_more_than_half_in_any_unit)
{
    const float unit = (const float[]){ 1, 1e-25f, 1e25f }[_i / 2];
    draw(unit);
    denoise(WIDTH_PX, HEIGHT_PX, _i % 2, NULL, PD_DENOISE_DEFAULT_SIGMAS);
    ck_assert_double_lt(rms_error() / unit, 0.45);
}
END_TEST

START_TEST(a_flat_region_does_not_hide_the_noise)
{
    draw(1);
    for (int i = 0; i < PIXELS; i++)
        if (i % WIDTH_PX < 90)
            noisy[i] = truth[i] = _i ? 3.3f : 0;
    denoise(WIDTH_PX, HEIGHT_PX, PD_WAVELET_CDF97, NULL, PD_DENOISE_DEFAULT_SIGMAS);
    ck_assert_double_lt(rms_error(), 0.45 * sqrt(1 - 90.0 / WIDTH_PX));
}
END_TEST

START_TEST(a_clean_drawings_edges_are_not_noise)
{
    draw(1);
    for (int i = 0; i < PIXELS; i++)
        noisy[i] = truth[i] = truth[i] > 5 ? 8 : 0;
    denoise(WIDTH_PX, HEIGHT_PX, PD_WAVELET_CDF97, NULL, PD_DENOISE_DEFAULT_SIGMAS);
    ck_assert_double_lt(rms_error(), 1e-3);
}
END_TEST

/* What a threshold of one sigma leaves of pure noise is sensitive to the level that each band is given: 1% of that
 * moves it by 5%, hence the large frame. */
START_TEST(the_finest_band_foretells_what_a_frame_of_white_noise_shows_in_each)
{
    struct pd_random random = pd_random_seeded(2, PD_STREAM_NOISE);
    for (int i = 0; i < COUNT(noisy); i++) {
        noisy[i] = (float)pd_random_normal(&random);
        truth[i] = 0;
    }
    denoise(LARGE_PX, LARGE_PX, _i, NULL, 1);
    const double foretold = rms_error();
    denoise(LARGE_PX, LARGE_PX, _i, noisy, 1);
    ck_assert_double_eq_tol(foretold / rms_error(), 1, 0.05);
    ck_assert_double_gt(foretold, 0.25);
    ck_assert_double_lt(foretold, 0.5);
}
END_TEST

START_TEST(pixels_that_are_not_finite_stay_so_and_spoil_no_other)
{
    draw(1);
    for (int i = 0; i < PIXELS; i += 53)
        noisy[i] = i % 2 ? NAN : -INFINITY;
    for (int i = 0; i < 25; i++)
        noisy[(70 + i / 5) * WIDTH_PX + 100 + i % 5] = NAN;
    denoise(WIDTH_PX, HEIGHT_PX, PD_WAVELET_CDF97, NULL, PD_DENOISE_DEFAULT_SIGMAS);
    for (int i = 0; i < PIXELS; i++)
        if (!isfinite(noisy[i]))
            ck_assert(isnan(noisy[i]) ? isnan(cleaned[i]) : cleaned[i] == noisy[i]);
    ck_assert_double_lt(rms_error(), 0.5);
}
END_TEST

START_TEST(no_threshold_a_blank_image_and_one_pixel_change_nothing)
{
    draw(_i == 1 ? 0 : 1);
    denoise(_i == 2 ? 1 : WIDTH_PX, _i == 2 ? 1 : HEIGHT_PX, PD_WAVELET_CDF97, NULL, _i == 0 ? 0 : 2);
    for (int i = 0; i < (_i == 2 ? 1 : PIXELS); i++)
        ck_assert_float_eq_tol(cleaned[i], noisy[i], 1e-5);
}
END_TEST

/* By the true wavefront, since a faint scene's own estimate is not what is on trial. */
static void restore(double sigmas, bool valid, float *image)
{
    struct pd_result result = {
        .valid = valid,
        .first_mode = PD_FIRST_MODE,
        .mode_count = bench.settings.last_mode - 1,
        .registration = { .shift_x_px = (float)bench.simulation.shift_x_px,
                          .shift_y_px = (float)bench.simulation.shift_y_px,
                          .gain = (float)bench.simulation.gain },
    };
    for (int noll = 4; noll <= bench.settings.last_mode; noll++)
        result.coefficients_nm[noll - PD_FIRST_MODE] = (float)bench.exposure.coefficients_nm[noll];
    struct pd_restorer *restorer = NULL;
    bench.settings.denoise_sigmas = sigmas;
    ck_assert_ok(pd_restorer_create(&restorer, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_restorer_restore(restorer, &bench.pair, &result, image, &err));
    pd_restorer_destroy(&restorer);
}

static double restoration_error(double sigmas)
{
    const int margin_px = BENCH_FRAME_PX / 8;
    restore(sigmas, true, cleaned);
    double squares = 0;
    for (int y = margin_px; y < BENCH_FRAME_PX - margin_px; y++)
        for (int x = margin_px; x < BENCH_FRAME_PX - margin_px; x++)
            squares += pow(cleaned[y * BENCH_FRAME_PX + x] - truth[y * BENCH_FRAME_PX + x], 2);
    return sqrt(squares);
}

/* A threshold near zero gives the wider filter alone. */
START_TEST(denoising_lowers_the_restoration_error_of_faint_scenes_and_spares_bright_ones)
{
    const bool is_faint = _i < 4;
    bench.settings.bias_counts = 300;
    bench.simulation.scene.kind = _i % 4;
    bench.simulation.scene.peak_electrons = is_faint ? 1000 : 300000;
    bench_expose();
    pd_simulator_object(bench.simulator, &bench.exposure, truth);
    const double plain = restoration_error(0), wider = restoration_error(1e-3);
    const double denoised = restoration_error(PD_DENOISE_DEFAULT_SIGMAS);
    printf("scene %d, peak %6.0f e-: error x %.3f denoised, x %.3f by the wider filter alone\n", _i % 4,
           bench.simulation.scene.peak_electrons, denoised / plain, wider / plain);
    ck_assert_double_lt(denoised, (is_faint ? 0.98 : 1.01) * plain);
    ck_assert_double_lt(denoised, (is_faint ? 0.995 : 1.01) * wider);
}
END_TEST

START_TEST(an_invalid_pair_is_not_denoised)
{
    bench_expose();
    restore(PD_DENOISE_DEFAULT_SIGMAS, false, cleaned);
    ck_assert_mem_eq(cleaned, bench.pixels[0], sizeof *cleaned * BENCH_FRAME_PX * BENCH_FRAME_PX);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "denoise");
    tcase_add_loop_test(tests, white_noise_falls_by_more_than_half_in_any_unit, 0, 6);
    tcase_add_loop_test(tests, the_finest_band_foretells_what_a_frame_of_white_noise_shows_in_each, 0, 2);
    tcase_add_loop_test(tests, a_flat_region_does_not_hide_the_noise, 0, 2);
    tcase_add_test(tests, a_clean_drawings_edges_are_not_noise);
    tcase_add_test(tests, pixels_that_are_not_finite_stay_so_and_spoil_no_other);
    tcase_add_loop_test(tests, no_threshold_a_blank_image_and_one_pixel_change_nothing, 0, 3);
    tcase_add_loop_test(tests, denoising_lowers_the_restoration_error_of_faint_scenes_and_spares_bright_ones, 0, 8);
    tcase_add_test(tests, an_invalid_pair_is_not_denoised);
    return suite;
}
