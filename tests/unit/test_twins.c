/* A point in one frame, and with the mirror as the diversity: where a wavefront's twin fits too. */
#include <string.h>

#include "kernels/math/random.h"
#include "lib/estimator/sensor.h"
#include "lib/estimator/twin.h"
#include "tests/support/bench.h"

#define SIDE_PX 40
#define FRAMES 3
#define LAST_MODE 15
#define MODES (LAST_MODE - 1)

static void use_small_star(int channel_count)
{
    bench_use_star();
    bench.settings.frame_px = SIDE_PX;
    bench.settings.channel_count = channel_count;
    bench.settings.channels[1].zernike_nm[4] = 0;
    bench.simulation.scene.total_electrons = 1e5;
}

static void use_one_frame(int noll)
{
    use_small_star(1);
    bench.settings.channels[0].zernike_nm[noll] = 0.8 * BENCH_NM_PER_RAD;
}

START_TEST(one_frame_gives_and_tracks_a_small_wavefront)
{
    use_one_frame(4 + _i);
    bench_aberrate(0.35, 1 + (uint64_t)_i);
    assert_right(bench_step(NULL));
    bench.exposure.coefficients_nm[5] += 0.05 * BENCH_NM_PER_RAD;
    const struct pd_result result = bench_step(NULL);
    ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
    assert_right(result);
}
END_TEST

START_TEST(one_frame_is_never_valid_and_wrong)
{
    use_one_frame(6);
    bench.settings.last_mode = 10;
    int ambiguous = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        const double rms_rad = 0.1 + 0.1 * (double)seed;
        bench_aberrate(rms_rad, seed);
        const struct pd_result result = bench_step(&(struct pd_request){ .cold = true });
        if (result.valid || rms_rad < 0.35)
            assert_right(result);
        ck_assert(!result.valid || rms_rad < 0.85);
        ambiguous += (result.flags & PD_FLAG_AMBIGUOUS) != 0;
    }
    ck_assert_int_ge(ambiguous, 8);
}
END_TEST

static void assert_refused(const char *cause)
{
    struct pd_error err;
    ck_assert_int_eq(pd_settings_check(&bench.settings, NULL, &err), PD_ERR_CONFIG);
    ck_assert_msg(strstr(err.message, cause), "%s", err.message);
}

START_TEST(settings_that_leave_signs_open_are_refused)
{
    use_one_frame(7);
    assert_refused("sign of defocus");
    bench.settings.channels[0].zernike_nm[6] = 0.1 * BENCH_NM_PER_RAD;
    assert_refused("sign of defocus");
    bench.settings.mirror_is_diversity = true;
    assert_refused("at least 2 frames");
    bench.settings.object = PD_OBJECT_EXTENDED;
    assert_refused("only for a point");
    bench.settings.mirror_is_diversity = false;
    assert_refused("only for a point");
    bench.settings.channel_count = PD_MAX_CHANNELS + 1;
    assert_refused("number of channels");
}
END_TEST

/* The newest comes first. */
static struct {
    float pixels[FRAMES][SIDE_PX * SIDE_PX], commands_nm[FRAMES][MODES];
    float change_nm[MODES];
    double gain; /* of the mirror */
} history;

static void use_mirror(double rms_rad, double gain)
{
    use_small_star(FRAMES);
    bench.settings.mirror_is_diversity = true;
    bench_aberrate(rms_rad, 3);
    memset(&history, 0, sizeof history);
    history.gain = gain;
}

/* Moves the mirror by history.change_nm, and takes a frame. */
static void take_frame(void)
{
    memmove(history.pixels[1], history.pixels[0], (FRAMES - 1) * sizeof history.pixels[0]);
    memmove(history.commands_nm[1], history.commands_nm[0], (FRAMES - 1) * sizeof history.commands_nm[0]);
    for (int i = 0; i < MODES; i++) {
        history.commands_nm[0][i] += history.change_nm[i];
        bench.exposure.coefficients_nm[PD_FIRST_MODE + i] += history.gain * history.change_nm[i];
    }
    bench_expose();
    memcpy(history.pixels[0], bench.pixels[0], sizeof history.pixels[0]);
}

/* Corrects that share of the last result, and dithers the focus to and fro by that much. */
static struct pd_result step_loop(const struct pd_result *last, float share, double dither_rad)
{
    for (int i = 0; i < MODES; i++)
        history.change_nm[i] = last ? -share * last->coefficients_nm[i] : 0;
    history.change_nm[4 - PD_FIRST_MODE] +=
        (float)((bench.exposure.noise_seed % 2 ? dither_rad : -dither_rad) * BENCH_NM_PER_RAD);
    take_frame();
    if (bench.exposure.noise_seed < FRAMES)
        return (struct pd_result){ 0 };
    float diversity_nm[FRAMES][MODES];
    for (int frame = 0; frame < FRAMES; frame++) {
        bench.pair.frames[frame] = (struct pd_frame){ history.pixels[frame], PD_PIXEL_F32, SIDE_PX, SIDE_PX };
        for (int i = 0; i < MODES; i++)
            diversity_nm[frame][i] = history.commands_nm[frame][i] - history.commands_nm[0][i];
    }
    return bench_estimate(&(struct pd_request){
        .mirror_change_nm = history.change_nm, .mirror_change_count = MODES, .diversity_nm = diversity_nm[0] });
}

static struct pd_result fill_history(double dither_rad)
{
    for (int frame = 1; frame < FRAMES; frame++)
        step_loop(NULL, 0, dither_rad);
    return step_loop(NULL, 0, dither_rad);
}

START_TEST(a_loop_closes_on_its_own_changes)
{
    enum { PAIRS = 12 };
    use_mirror(0.8, _i ? 0.85 : 1);
    struct pd_result result = fill_history(0.2);
    int tracked = 0;
    for (int pair = 0; pair < PAIRS; pair++) {
        assert_right(result);
        result = step_loop(&result, 0.4f, 0.2);
        tracked += result.lock == PD_LOCK_TRACKING;
    }
    ck_assert_int_ge(tracked, PAIRS - 3 * _i);
    ck_assert_double_lt(bench_error_nm(&(struct pd_result){ 0 }), 0.2 * BENCH_NM_PER_RAD);
    ck_assert_float_eq_tol(result.calibration.values[PD_SLOW_DIVERSITY_SCALE], (float)history.gain, 0.03f);
    const struct pd_pool *pool = &bench.sensor->memory.learning.prior.pool;
    ck_assert_int_le(pool->new_pairs + pool->repeat_pairs, 1 + PAIRS / FRAMES);
}
END_TEST

START_TEST(a_mirror_at_rest_is_refused_and_keeps_the_lock)
{
    use_mirror(0.4, 1);
    assert_right(fill_history(0.2));
    struct pd_result result = step_loop(NULL, 0, 0);
    assert_right(result);
    result = step_loop(NULL, 0, 0);
    ck_assert(!result.valid && result.flags == PD_FLAG_NO_DIVERSITY && result.lock == PD_LOCK_TRACKING);
    result = step_loop(NULL, 0, 0.2);
    ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
    assert_right(result);
}
END_TEST

START_TEST(a_faint_star_under_a_small_dither_is_never_valid_and_wrong)
{
    use_mirror(0.15 * (1 + _i), 1);
    bench.simulation.scene.total_electrons = 1e4;
    fill_history(0.03);
    for (int pair = 0; pair < 6; pair++) {
        const struct pd_result result = step_loop(NULL, 0, 0.03 * (1 + pair));
        if (result.valid || pair == 5)
            assert_right(result);
    }
}
END_TEST

START_TEST(changes_that_are_not_announced_widen_the_error_bars)
{
    use_mirror(0.4, 1);
    struct pd_random random = pd_random_seeded(1, PD_STREAM_NOISE);
    fill_history(0.2);
    double error2 = 0, sigma2 = 0;
    for (int pair = 0; pair < 12; pair++) {
        for (int noll = 4; noll <= LAST_MODE; noll++)
            bench.exposure.coefficients_nm[noll] += 0.01 * BENCH_NM_PER_RAD * pd_random_normal(&random);
        const struct pd_result result = step_loop(NULL, 0, 0.2);
        ck_assert(result.valid);
        error2 += pow(bench_error_nm(&result), 2);
        sigma2 += pow(bench_sigma_nm(&result), 2);
    }
    ck_assert_double_eq_tol(sqrt(error2 / sigma2), 1, 0.5);
}
END_TEST

START_TEST(a_twin_has_its_even_modes_negated_about_the_diversity)
{
    use_one_frame(6);
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    const struct pd_shape *shape = &bench.sensor->problem.optics.shape;
    float x[PD_MAX_PARAMETERS] = { 0 };
    for (int noll = 4; noll <= LAST_MODE; noll++)
        x[pd_parameter_of_mode(shape, noll)] = 0.1f;
    pd_make_twin(&bench.sensor->problem, shape->tail_index, x);
    for (int noll = 4; noll <= LAST_MODE; noll++)
        ck_assert_float_eq_tol(x[pd_parameter_of_mode(shape, noll)],
                               noll == 6                 ? -1.7f
                               : noll >= 7 && noll <= 10 ? 0.1f
                                                         : -0.1f,
                               1e-3f);
}
END_TEST

START_TEST(a_diversity_that_is_no_number_is_an_error)
{
    use_mirror(0.4, 1);
    assert_right(fill_history(0.2));
    const float diversity_nm[FRAMES][MODES] = { [2][3] = NAN };
    struct pd_error err;
    struct pd_result result;
    ck_assert_int_eq(pd_sensor_estimate(bench.sensor, &bench.pair,
                                        &(struct pd_request){ .diversity_nm = diversity_nm[0] }, &result, &err),
                     PD_ERR_INPUT);
    ck_assert_msg(strstr(err.message, "channel 2: the diversity"), "%s", err.message);
    ck_assert_int_eq(step_loop(NULL, 0, 0.2).lock, PD_LOCK_TRACKING);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "twins");
    tcase_add_loop_test(tests, one_frame_gives_and_tracks_a_small_wavefront, 0, 3);
    tcase_add_test(tests, one_frame_is_never_valid_and_wrong);
    tcase_add_test(tests, settings_that_leave_signs_open_are_refused);
    tcase_add_loop_test(tests, a_loop_closes_on_its_own_changes, 0, 2);
    tcase_add_test(tests, a_mirror_at_rest_is_refused_and_keeps_the_lock);
    tcase_add_loop_test(tests, a_faint_star_under_a_small_dither_is_never_valid_and_wrong, 0, 2);
    tcase_add_test(tests, changes_that_are_not_announced_widen_the_error_bars);
    tcase_add_test(tests, a_twin_has_its_even_modes_negated_about_the_diversity);
    tcase_add_test(tests, a_diversity_that_is_no_number_is_an_error);
    return suite;
}
