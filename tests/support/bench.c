/* Renders pairs with the simulator, runs a sensor on them, and compares its result with the truth. */
#include "tests/support/bench.h"

#include <stdlib.h>
#include <string.h>

/* A thirtieth of a wave. Without a limit, large error bars would excuse any error. */
#define MAX_ERROR_NM 20.0

struct bench bench;

const char *bench_backend(void)
{
    const char *name = getenv("PHASEDIV_BACKEND");
    if (name && name[0])
        return name;
    if (!PD_HAVE_FFTW)
        test_skip("this build has no cpu backend; name another in PHASEDIV_BACKEND");
    return "cpu";
}

static void set_up(void)
{
    bench.settings = pd_settings_default();
    bench.settings.wavelength_nm = BENCH_WAVELENGTH_NM;
    bench.settings.sampling = 2.1;
    bench.settings.frame_px = BENCH_FRAME_PX;
    bench.settings.last_mode = 15;
    bench.settings.channels[1].zernike_nm[4] = BENCH_WAVELENGTH_NM / sqrt(12);
    bench.simulation = pd_simulation_default();
    bench.simulation.shift_x_px = 1.3;
    bench.simulation.shift_y_px = -2.4;
    bench.simulation.gain = 0.9;
    bench.exposure = (struct pd_simulated_exposure){ 0 };
    bench_aberrate(0.6, 1);
}

static void tear_down(void)
{
    pd_simulator_destroy(&bench.simulator);
    pd_sensor_destroy(&bench.sensor);
}

TCase *bench_case(Suite **suite, const char *name)
{
    printf("backend: %s\n", bench_backend());
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 300);
    *suite = suite_create(name);
    suite_add_tcase(*suite, tests);
    return tests;
}

void bench_aberrate(double rms_rad, uint64_t seed)
{
    memset(bench.exposure.coefficients_nm, 0, sizeof bench.exposure.coefficients_nm);
    pd_add_random_aberration(bench.exposure.coefficients_nm, bench.settings.last_mode, rms_rad * BENCH_NM_PER_RAD,
                             seed);
}

void bench_change_scene(enum pd_scene_kind kind, uint64_t seed)
{
    pd_simulator_destroy(&bench.simulator);
    bench.simulation.scene.kind = kind;
    bench.simulation.scene.seed = seed;
}

void bench_use_star(void)
{
    bench_change_scene(PD_SCENE_STAR, 0);
    bench.settings.object = PD_OBJECT_POINT;
    bench.settings.frame_px = 64;
    bench.settings.electrons_per_count = bench.simulation.electrons_per_count;
    bench.settings.read_noise_electrons = bench.simulation.read_noise_electrons;
}

void bench_expose(void)
{
    const size_t pixels = (size_t)bench.settings.frame_px * (size_t)pd_frame_height_px(&bench.settings);
    ck_assert_uint_le(pixels, COUNT(bench.pixels[0]));
    if (!bench.simulator)
        ck_assert_ok(pd_simulator_create(&bench.simulator, &bench.settings, &bench.simulation, &err));
    bench.exposure.noise_seed++;
    ck_assert_ok(pd_simulator_render(bench.simulator, &bench.exposure, &bench.pair, &err));
    for (int channel = 0; channel < PD_CHANNELS && channel < pd_camera_channels(&bench.settings); channel++) {
        struct pd_frame *frame = &bench.pair.frames[channel];
        frame->pixels = memcpy(bench.pixels[channel], frame->pixels, pixels * pd_pixel_bytes(frame->type));
    }
}

static void assert_well_formed(const struct pd_result *result)
{
    const struct pd_registration *registration = &result->registration;
    ck_assert_int_eq(result->first_mode, PD_FIRST_MODE);
    ck_assert_int_eq(result->mode_count, bench.settings.last_mode - 1);
    ck_assert(result->has_tip_tilt == (bench.settings.object == PD_OBJECT_POINT));
    ck_assert(result->valid ? result->lock >= PD_LOCK_ACQUIRED : result->flags != 0);
    ck_assert(isfinite(result->misfit) && isfinite(result->flux_counts[0]) && isfinite(result->flux_counts[1]));
    ck_assert(isfinite(registration->shift_x_px) && isfinite(registration->shift_y_px) && isfinite(registration->gain));
    for (int i = 0; i < PD_MAX_MODE; i++) {
        const bool measured =
            result->valid && (i + PD_FIRST_MODE >= 4 || result->has_tip_tilt) && i < result->mode_count;
        const float value = result->coefficients_nm[i], sigma = result->sigma_nm[i];
        if (!isfinite(value + sigma + result->provisional_nm[i]) || !(measured ? sigma > 0 : value == 0 && sigma == 0))
            ck_abort_msg("Z%d is %g +- %g nm, provisionally %g; valid is %d", i + PD_FIRST_MODE, value, sigma,
                         result->provisional_nm[i], result->valid);
    }
}

struct pd_result bench_estimate(const struct pd_request *request)
{
    struct pd_result result;
    memset(&result, 0xFF, sizeof result);
    if (!bench.sensor)
        ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_estimate(bench.sensor, &bench.pair, request, &result, &err));
    assert_well_formed(&result);
    return result;
}

struct pd_result bench_estimate_as(const struct pd_settings *settings)
{
    struct pd_sensor *sensor = NULL;
    struct pd_result result = { 0 };
    ck_assert_ok(pd_sensor_create(&sensor, settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_estimate(sensor, &bench.pair, NULL, &result, &err));
    pd_sensor_destroy(&sensor);
    assert_well_formed(&result);
    return result;
}

struct pd_result bench_step(const struct pd_request *request)
{
    bench_expose();
    return bench_estimate(request);
}

void bench_lock(void)
{
    ck_assert_int_eq(bench_step(NULL).lock, PD_LOCK_ACQUIRED);
    ck_assert_int_eq(bench_step(NULL).lock, PD_LOCK_TRACKING);
}

double bench_error_nm(const struct pd_result *result)
{
    double norm = 0;
    for (int noll = 4; noll <= bench.settings.last_mode; noll++)
        norm = hypot(norm, result->coefficients_nm[noll - PD_FIRST_MODE] - bench.exposure.coefficients_nm[noll]);
    return norm;
}

double bench_sigma_nm(const struct pd_result *result)
{
    double norm = 0;
    for (int i = 0; i < result->mode_count; i++)
        norm = hypot(norm, result->sigma_nm[i]);
    return norm;
}

void bench_assert_right(struct pd_result result, int line)
{
    const double error_nm = bench_error_nm(&result), sigma_nm = bench_sigma_nm(&result);
    ck_assert_msg(result.valid && error_nm < fmin(3 * sigma_nm, MAX_ERROR_NM),
                  "line %d, pair %d: valid %d, lock %s, flags %#x, %d iterations, misfit %.3g, error %.3g +- %.3g nm",
                  line, (int)bench.exposure.noise_seed, result.valid, pd_lock_name(result.lock), result.flags,
                  result.iterations, result.misfit, error_nm, sigma_nm);
}

void bench_assert_same(struct pd_result first, struct pd_result second, int line)
{
#define SAME(field) (memcmp((const char *)&first.field, (const char *)&second.field, sizeof first.field) == 0)
    ck_assert_msg(SAME(valid) && SAME(lock) && SAME(flags) && SAME(iterations) && SAME(misfit) &&
                      SAME(coefficients_nm) && SAME(sigma_nm) && SAME(provisional_nm) && SAME(registration) &&
                      SAME(flux_counts) && SAME(saturated_px),
                  "line %d: lock %s and %s, flags %#x and %#x, %d and %d iterations, Z4 %.9g and %.9g nm", line,
                  pd_lock_name(first.lock), pd_lock_name(second.lock), first.flags, second.flags, first.iterations,
                  second.iterations, first.coefficients_nm[2], second.coefficients_nm[2]);
#undef SAME
}
