/* The noise estimate, from past the cutoff and from the finest wavelet band, against the simulator's own. */
#include <string.h>

#include "kernels/math/random.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/noise_estimate.h"
#include "lib/estimator/setup.h"
#include "tests/support/bench.h"

#define SMALL_PX 76

static struct pd_problem problems[3]; /* by enum pd_noise_estimate */
static float clean[PD_CHANNELS][COUNT(bench.pixels[0])];
static double true_variances[PD_CHANNELS];
static const struct pd_framing framing = { .shift = { 3, -2 } };

static void tear_down(void)
{
    for (int i = 0; i < COUNT(problems); i++)
        pd_problem_free(&problems[i]);
}

/* The least frame at the lowest sampling, with a passband. */
static void use_few_bins(enum pd_scene_kind kind, double peak_electrons)
{
    bench.settings.frame_px = SMALL_PX;
    bench.settings.sampling = PD_MIN_SAMPLING;
    bench.settings.bandwidth_nm = 0.1 * BENCH_WAVELENGTH_NM;
    bench.simulation.scene.kind = kind;
    bench.simulation.scene.peak_electrons = peak_electrons;
}

/* Photon and read noise under the mask, from a pair that has neither. */
static void start(void)
{
    for (int i = 0; i < COUNT(problems); i++) {
        bench.settings.noise_estimate = i;
        ck_assert_ok(pd_problem_init(&problems[i], &bench.settings, NULL, bench_backend(), PD_PURPOSE_RESTORING, &err));
    }
    bench.simulation.noisy = false;
    bench_expose();
    const struct pd_window mask = pd_window_of(PD_WINDOW_MASK, &problems[0], framing);
    const int size_px = bench.settings.frame_px;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        double sum = 0, weights = 0;
        for (int y = 0; y < size_px; y++) {
            for (int x = 0; x < size_px; x++) {
                const double weight = pd_taper_at(mask.x, (float)(x - channel * framing.shift.x_px)) *
                                      pd_taper_at(mask.y, (float)(y - channel * framing.shift.y_px));
                sum += weight * weight * bench.pixels[channel][y * size_px + x];
                weights += weight * weight;
            }
        }
        true_variances[channel] = sum / weights + pow(bench.simulation.read_noise_electrons, 2);
    }
    memcpy(clean, bench.pixels, sizeof clean);
}

/* Far quicker than rendering a passband again. */
static void add_noise(int seed)
{
    struct pd_random random = pd_random_seeded((uint64_t)seed, PD_STREAM_NOISE);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        for (int i = 0; i < bench.settings.frame_px * bench.settings.frame_px; i++)
            bench.pixels[channel][i] = (float)(pd_random_poisson(&random, fmaxf(clean[channel][i], 0)) +
                                               bench.simulation.read_noise_electrons * pd_random_normal(&random));
}

static double relative_error(enum pd_noise_estimate estimate, int channel)
{
    struct pd_roi rois[PD_CHANNELS];
    struct pd_spectra spectra;
    ck_assert_ok(pd_problem_find_rois(&problems[estimate], &bench.pair, rois, &err));
    ck_assert_ok(pd_problem_load(&problems[estimate], rois, &err));
    ck_assert_ok(
        pd_estimate_noise(&problems[estimate], problems[estimate].legs, PD_WINDOW_MASK, framing, &spectra, &err));
    return pow(spectra.noise_counts[channel], 2) / true_variances[channel] - 1;
}

struct errors {
    double mean[COUNT(problems)], rms[COUNT(problems)];
};

/* Of the variance, over both channels. */
static struct errors errors_over(int pairs)
{
    struct errors errors = { 0 };
    for (int pair = 0; pair < pairs; pair++) {
        add_noise(pair);
        for (int i = 0; i < COUNT(problems) * PD_CHANNELS; i++) {
            const int estimate = i / PD_CHANNELS;
            const double error = relative_error(estimate, i % PD_CHANNELS);
            errors.mean[estimate] += error / (pairs * PD_CHANNELS);
            errors.rms[estimate] = hypot(errors.rms[estimate], error / sqrt(pairs * PD_CHANNELS));
        }
    }
    for (int i = 0; i < COUNT(problems); i++)
        printf("%s: %+.3f, rms %.3f%s", (const char *[]){ "auto", "spectrum", "wavelet" }[i], errors.mean[i],
               errors.rms[i], i + 1 < COUNT(problems) ? "; " : "\n");
    fflush(stdout);
    return errors;
}

/* The satellite's photon noise lies in a small part of the field. */
START_TEST(with_few_bins_a_faint_scene_has_its_noise_measured_better)
{
    use_few_bins(_i ? PD_SCENE_SATELLITE : PD_SCENE_SUNSPOT, _i ? 200 : 2000);
    start();
    const struct errors errors = errors_over(30);
    ck_assert_double_lt(errors.rms[PD_NOISE_AUTO], 0.85 * errors.rms[PD_NOISE_SPECTRUM]);
    ck_assert_double_eq_tol(errors.mean[PD_NOISE_AUTO], 0, 0.03);
}
END_TEST

START_TEST(a_sharp_bright_scene_is_not_taken_for_noise)
{
    use_few_bins(PD_SCENE_GALAXIES, 100000);
    start();
    add_noise(0);
    ck_assert_double_gt(relative_error(PD_NOISE_WAVELET, 0), 0.3);
    ck_assert_double_eq(relative_error(PD_NOISE_AUTO, 0), relative_error(PD_NOISE_SPECTRUM, 0));
}
END_TEST

START_TEST(nor_is_a_diagonal_grating)
{
    use_few_bins(PD_SCENE_GRANULATION, 2000);
    start();
    add_noise(0);
    for (int y = 0; y < SMALL_PX; y++)
        for (int x = 0; x < SMALL_PX; x++)
            bench.pixels[0][y * SMALL_PX + x] += (float)(60 * cos(2 * M_PI * 0.33 * (x + y)));
    ck_assert_double_gt(relative_error(PD_NOISE_WAVELET, 0), 1);
    ck_assert_double_eq(relative_error(PD_NOISE_AUTO, 0), relative_error(PD_NOISE_SPECTRUM, 0));
}
END_TEST

START_TEST(resampling_is_allowed_for)
{
    use_few_bins(PD_SCENE_GRANULATION, 1000);
    bench.settings.bandwidth_nm = 0;
    bench.settings.channels[1].rotation_deg = 4;
    start();
    ck_assert_double_eq_tol(errors_over(30).mean[PD_NOISE_WAVELET], 0, 0.025);
}
END_TEST

START_TEST(an_ordinary_frame_keeps_to_the_spectrum)
{
    bench.settings.sampling = 2;
    bench.simulation.scene.peak_electrons = 1000;
    start();
    add_noise(0);
    ck_assert_double_eq(relative_error(PD_NOISE_AUTO, 1), relative_error(PD_NOISE_SPECTRUM, 1));
    ck_assert_double_ne(relative_error(PD_NOISE_WAVELET, 1), relative_error(PD_NOISE_SPECTRUM, 1));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "noise estimate");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, with_few_bins_a_faint_scene_has_its_noise_measured_better, 0, 2);
    tcase_add_test(tests, a_sharp_bright_scene_is_not_taken_for_noise);
    tcase_add_test(tests, nor_is_a_diagonal_grating);
    tcase_add_test(tests, resampling_is_allowed_for);
    tcase_add_test(tests, an_ordinary_frame_keeps_to_the_spectrum);
    return suite;
}
