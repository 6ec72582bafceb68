/* The sharpness figure and its gate, through the sensor. */
#include <stdlib.h>

#include "tests/support/bench.h"

#define PIXELS (BENCH_FRAME_PX * BENCH_FRAME_PX)

static double pixel_at(int x, int y)
{
    return bench.pixels[0][(int)fmin(fmax(y, 0), BENCH_FRAME_PX - 1) * BENCH_FRAME_PX +
                           (int)fmin(fmax(x, 0), BENCH_FRAME_PX - 1)];
}

/* The definition, on channel 0 as it stands, with no noise taken off. */
static double plain_sharpness(void)
{
    double squares = 0, gradients = 0, light = 0, pixels = 0;
    for (int y = 0; y < BENCH_FRAME_PX; y++) {
        for (int x = 0; x < BENCH_FRAME_PX; x++) {
            double gx = 0, gy = 0;
            for (int i = -1; i <= 1; i++) {
                gx += (2 - abs(i)) * (pixel_at(x + 1, y + i) - pixel_at(x - 1, y + i));
                gy += (2 - abs(i)) * (pixel_at(x + i, y + 1) - pixel_at(x + i, y - 1));
            }
            if (isfinite(gx + gy + pixel_at(x, y)))
                squares += gx * gx + gy * gy, gradients++;
            if (isfinite(pixel_at(x, y)))
                light += pixel_at(x, y), pixels++;
        }
    }
    return squares / gradients / pow(light / pixels, 2);
}

static double noiseless_sharpness(void)
{
    bench.simulation.noisy = false;
    bench_expose();
    pd_simulator_destroy(&bench.simulator);
    bench.simulation.noisy = true;
    return plain_sharpness();
}

static void dim_to(double peak_electrons)
{
    pd_simulator_destroy(&bench.simulator);
    bench.simulation.scene.peak_electrons = peak_electrons;
}

START_TEST(is_that_of_the_frame_without_its_noise)
{
    bench.settings.measures_sharpness = true;
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    const double truth = noiseless_sharpness();
    bench_lock();
    ck_assert_double_eq_tol(bench_step(NULL).sharpness / truth, 1, 0.01);

    dim_to(1000); /* the noise that was held is now 30 times too strong */
    for (int pair = 0; pair < 2; pair++) {
        const struct pd_result result = bench_step(NULL);
        ck_assert(result.has_sharpness);
        ck_assert_double_gt(plain_sharpness() / truth, 1.15);
        ck_assert_double_eq_tol(result.sharpness / truth, 1, 0.04);
    }
}
END_TEST

START_TEST(resampled_noise_is_taken_off_at_its_own_strength)
{
    bench.settings.measures_sharpness = true;
    bench.settings.channels[0].scale = bench.settings.channels[1].scale = _i ? 1.05 : 0.96;
    bench_change_scene(PD_SCENE_GRANULATION, 1);
    const double bright = bench_step(NULL).sharpness;
    dim_to(150);
    double faint = 0;
    for (int pair = 0; pair < 4; pair++)
        faint += bench_step(&(struct pd_request){ .max_iterations = 1 }).sharpness / 4;
    ck_assert_double_eq_tol(faint / bright, 1, 0.1);
}
END_TEST

START_TEST(is_the_same_in_any_unit)
{
    bench.settings.measures_sharpness = true;
    const float in_counts = bench_step(NULL).sharpness;
    for (int i = 0; i < PD_CHANNELS * PIXELS; i++)
        bench.pixels[i / PIXELS][i % PIXELS] *= _i ? 1e18f : 1e-25f;
    ck_assert_float_eq_tol(bench_estimate(NULL).sharpness / in_counts, 1, 1e-3f);
}
END_TEST

START_TEST(a_points_flawed_pixels_are_left_out)
{
    bench.settings.measures_sharpness = true;
    bench.settings.object = PD_OBJECT_POINT;
    bench.settings.electrons_per_count = 1;
    bench.settings.read_noise_electrons = bench.simulation.read_noise_electrons;
    bench.simulation.scene.kind = PD_SCENE_STAR;
    bench_expose();
    bench.pixels[0][0] = bench.pixels[0][5000] = NAN;
    struct pd_result result;
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_estimate(bench.sensor, &bench.pair, NULL, &result, &err));
    ck_assert(result.valid && result.has_sharpness);
    ck_assert_double_eq_tol(result.sharpness / plain_sharpness(), 1, 1e-3);
}
END_TEST

START_TEST(a_dark_or_settling_pair_has_none)
{
    bench.settings.measures_sharpness = true;
    ck_assert(!bench_step(&(struct pd_request){ .refusal = PD_FLAG_SETTLING }).has_sharpness);
    for (int i = 0; i < PIXELS; i++)
        bench.pixels[0][i] = 0;
    const struct pd_result dark = bench_estimate(NULL);
    ck_assert(!dark.has_sharpness && dark.sharpness == 0);
}
END_TEST

/* The second run has both meters and a gate, and meets bad seeing and a thick cloud on the way. */
START_TEST(the_gate_passes_over_a_pair_and_keeps_the_lock)
{
    bench_lock();
    const struct pd_result plain = bench_step(NULL);
    ck_assert(!plain.has_sharpness && plain.motion.status == PD_MOTION_OFF);
    bench.settings.measures_sharpness = bench.settings.motion.is_tracked = true;
    bench.settings.gates.min_sharpness = 0.9 * plain_sharpness();
    pd_sensor_destroy(&bench.sensor);
    bench.exposure.noise_seed = 0;
    bench_lock();

    const struct pd_simulated_exposure clear = bench.exposure;
    for (int i = 0; i < 2; i++) {
        bench_aberrate(i ? 1.5 : 0.8, 1);
        const struct pd_result blurred = bench_step(NULL);
        ck_assert(!blurred.valid && blurred.has_sharpness);
        ck_assert_uint_eq(blurred.flags, PD_FLAG_BLURRED);
        ck_assert_int_eq(blurred.lock, PD_LOCK_TRACKING);
        ck_assert_int_eq(blurred.motion.status, PD_MOTION_REFUSED);
    }
    for (int i = 0; i < PIXELS; i++)
        bench.pixels[0][i] = 0;
    ck_assert_uint_eq(bench_estimate(NULL).flags, PD_FLAG_NO_LIGHT);
    bench.exposure = clear;
    assert_same(bench_step(NULL), plain);

    bench_aberrate(1.5, 1);
    const struct pd_result cold = bench_step(&(struct pd_request){ .cold = true });
    ck_assert(cold.flags == PD_FLAG_BLURRED && cold.lock == PD_LOCK_NONE && cold.iterations == 0);
}
END_TEST

START_TEST(a_gate_needs_the_meter)
{
    bench.settings.gates.min_sharpness = 0.1;
    ck_assert_int_eq(pd_settings_check(&bench.settings, NULL, NULL), PD_ERR_CONFIG);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "sharpness");
    tcase_add_test(tests, is_that_of_the_frame_without_its_noise);
    tcase_add_loop_test(tests, resampled_noise_is_taken_off_at_its_own_strength, 0, 2);
    tcase_add_loop_test(tests, is_the_same_in_any_unit, 0, 2);
    tcase_add_test(tests, a_points_flawed_pixels_are_left_out);
    tcase_add_test(tests, a_dark_or_settling_pair_has_none);
    tcase_add_test(tests, the_gate_passes_over_a_pair_and_keeps_the_lock);
    tcase_add_test(tests, a_gate_needs_the_meter);
    return suite;
}
