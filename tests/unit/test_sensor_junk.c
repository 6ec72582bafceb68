/* Pairs that must never move a mirror. The bench asserts that an invalid result is all finite zeros. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/bench.h"

#define FRAME_PIXELS (BENCH_FRAME_PX * BENCH_FRAME_PX)

static void fill(int channel, double level, double spread)
{
    unsigned short seed[3] = { 9, (unsigned short)bench.exposure.noise_seed, (unsigned short)channel };
    for (int i = 0; i < FRAME_PIXELS; i++)
        bench.pixels[channel][i] = (float)(level + spread * (erand48(seed) - 0.5));
}

static void blank(int channel)
{
    fill(channel, 0, 0);
}

static void darken(int channel)
{
    fill(channel, 0, 10);
}

static void flatten(int channel)
{
    fill(channel, 20000, 500);
}

static void saturate(int channel)
{
    fill(channel, 65535, 0);
}

/* The brightest hundredth or so. */
static void clip(int channel)
{
    float *pixels = bench.pixels[channel], ceiling = 0;
    for (int i = 0; i < FRAME_PIXELS; i++)
        ceiling = fmaxf(ceiling, pixels[i]);
    for (int above = 0; above < FRAME_PIXELS / 100;) {
        ceiling *= 0.995f;
        above = 0;
        for (int i = 0; i < FRAME_PIXELS; i++)
            above += pixels[i] > ceiling;
    }
    for (int i = 0; i < FRAME_PIXELS; i++)
        pixels[i] = fminf(pixels[i], ceiling);
}

static void put_many_nans(int channel)
{
    for (int i = 0; i < FRAME_PIXELS; i += 13)
        bench.pixels[channel][i] = NAN;
}

static void put_wide_hole(int channel)
{
    for (int i = 0; i < 100; i++)
        bench.pixels[channel][(60 + i / 10) * BENCH_FRAME_PX + 60 + i % 10] = -INFINITY;
}

static void put_only_nans(int channel)
{
    fill(channel, NAN, 0);
}

static void show_another_scene(int channel)
{
    struct pd_simulation elsewhere = bench.simulation;
    struct pd_simulator *simulator = NULL;
    struct pd_pair pair = { 0 };
    elsewhere.scene.seed++;
    ck_assert_ok(pd_simulator_create(&simulator, &bench.settings, &elsewhere, &err));
    ck_assert_ok(pd_simulator_render(simulator, &bench.exposure, &pair, &err));
    memcpy(bench.pixels[channel], pair.frames[channel].pixels, sizeof(float[FRAME_PIXELS]));
    pd_simulator_destroy(&simulator);
}

static void copy_the_other(int channel)
{
    bench.pair.frames[channel] = bench.pair.frames[1 - channel];
}

enum { FIRST = 1, SECOND = 2, BOTH = 3 };

static const struct junk {
    void (*spoil)(int channel);
    int channels;
    uint32_t flag;
} junk[] = {
    { blank, BOTH, PD_FLAG_NO_LIGHT },
    { darken, BOTH, PD_FLAG_NO_LIGHT },
    { darken, FIRST, PD_FLAG_NO_LIGHT },
    { darken, SECOND, PD_FLAG_NO_LIGHT },
    { flatten, BOTH, PD_FLAG_NO_CONTRAST },
    { flatten, SECOND, PD_FLAG_NO_CONTRAST },
    { saturate, BOTH, PD_FLAG_SATURATED },
    { clip, FIRST, PD_FLAG_SATURATED },
    { put_many_nans, SECOND, PD_FLAG_BAD_PIXELS },
    { put_wide_hole, FIRST, PD_FLAG_BAD_PIXELS },
    { put_only_nans, BOTH, PD_FLAG_BAD_PIXELS },
    { show_another_scene, SECOND, PD_FLAG_DIFFERENT_SCENES },
    { copy_the_other, FIRST, PD_FLAG_MISFIT_LOW },
    { copy_the_other, SECOND, PD_FLAG_MISFIT_LOW },
};

/* Two sunspots are alike at low frequencies; two fields of granulation are not. */
static void set_up(void)
{
    bench_change_scene(PD_SCENE_GRANULATION, 1);
}

static struct pd_result step_on_junk(const struct junk *kind, const struct pd_request *request)
{
    bench_expose();
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        if (kind->channels & 1 << channel)
            kind->spoil(channel);
    const struct pd_result result = bench_estimate(request);
    ck_assert_msg(!result.valid, "valid, with misfit %g and %g nm of error", result.misfit, bench_error_nm(&result));
    return result;
}

static struct pd_result step_past(const struct junk *kind)
{
    const struct pd_result refused = step_on_junk(kind, NULL);
    ck_assert_uint_eq(refused.flags, kind->flag);
    ck_assert_int_eq(refused.lock, PD_LOCK_NONE);
    const struct pd_result next = bench_step(NULL);
    assert_right(next);
    ck_assert_int_eq(next.lock, PD_LOCK_ACQUIRED);
    return next;
}

/* First from cold, and then in the middle of tracking. */
START_TEST(junk_is_refused_with_its_flag_and_seeds_nothing)
{
    step_past(&junk[_i]);
    ck_assert_int_eq(bench_step(NULL).lock, PD_LOCK_TRACKING);
    const size_t bytes = pd_sensor_state_bytes(bench.sensor);
    void *state = malloc(bytes);
    ck_assert_ok(pd_sensor_save_state(bench.sensor, state, bytes, &err));
    const struct pd_result next = step_past(&junk[_i]);

    /* The same pair, after the same good ones and a blank that holds nothing to seed with. */
    static float good[sizeof bench.pixels / sizeof(float)];
    ck_assert_ok(pd_sensor_load_state(bench.sensor, state, bytes, &err));
    free(state);
    memcpy(good, bench.pixels, sizeof good);
    memset(bench.pixels, 0, sizeof bench.pixels);
    ck_assert(!bench_estimate(NULL).valid);
    memcpy(bench.pixels, good, sizeof good);
    const struct pd_result unseeded = bench_estimate(NULL);
    for (int i = 0; i < next.mode_count; i++)
        ck_assert_float_le(fabsf(next.coefficients_nm[i] - unseeded.coefficients_nm[i]), 0.1f * unseeded.sigma_nm[i]);
}
END_TEST

/* The first of them may use its one iteration to find that the lock is lost, and has none left to find why. */
START_TEST(junk_is_refused_on_a_budget)
{
    const struct pd_request hurried = { .max_iterations = 1 };
    assert_right(bench_step(NULL));
    step_on_junk(&junk[_i], &hurried);
    ck_assert_uint_eq(step_on_junk(&junk[_i], &hurried).flags, junk[_i].flag);
}
END_TEST

/* As when the defocusing stage has not moved, or the camera sends two exposures of one channel. */
START_TEST(two_exposures_in_focus_are_refused)
{
    static float first[FRAME_PIXELS];
    bench_change_scene(_i, 1);
    bench_expose();
    memcpy(first, bench.pixels[0], sizeof first);
    bench_expose();
    bench.pair.frames[1].pixels = first;
    const struct pd_result result = bench_estimate(NULL);
    ck_assert_msg(!result.valid, "valid, %.0f +- %.1f nm off, with Z4 at %.1f nm", bench_error_nm(&result),
                  bench_sigma_nm(&result), result.coefficients_nm[4 - PD_FIRST_MODE]);
}
END_TEST

/* They pass the gate on correlation, and noise keeps their misfit under its ceiling. */
START_TEST(two_faint_sunspots_are_not_one_scene)
{
    bench.simulation.scene.peak_electrons = 3000;
    bench_change_scene(PD_SCENE_SUNSPOT, 1 + _i);
    step_on_junk(&(struct junk){ show_another_scene, SECOND, 0 }, NULL);
}
END_TEST

/* It shows the OTFs along one line of frequencies only. */
START_TEST(a_bare_limb_is_refused)
{
    enum { SIDE_PX = 256 };
    static float image[SIDE_PX][SIDE_PX];
    for (int y = 0; y < SIDE_PX; y++)
        for (int x = 0; x < SIDE_PX; x++)
            image[y][x] = hypot(x + 2872, y - 128) < 3000 ? 1 : 0.02f;
    bench.simulation.scene.image = &image[0][0];
    bench.simulation.scene.image_width_px = bench.simulation.scene.image_height_px = SIDE_PX;
    bench_change_scene(PD_SCENE_IMAGE, 1);
    const struct pd_result result = bench_step(NULL);
    ck_assert_msg(!result.valid, "valid, %.0f +- %.1f nm off", bench_error_nm(&result), bench_sigma_nm(&result));
    ck_assert(result.flags & PD_FLAG_UNCERTAIN);
}
END_TEST

/* As after a lost frame. */
/* A focus error against the diversity makes the two orders' wavefronts nearly of one size. */
START_TEST(swapped_channels_stay_refused_when_a_later_pair_hardly_shows_it)
{
    for (int pair = 0; pair < 2; pair++) {
        bench.exposure.coefficients_nm[4] = -0.75 * pair * BENCH_NM_PER_RAD;
        bench_expose();
        bench.pair = (struct pd_pair){ { bench.pair.frames[1], bench.pair.frames[0] } };
        ck_assert_uint_eq(bench_estimate(NULL).flags, PD_FLAG_CHANNELS_SWAPPED);
    }
    assert_right(bench_step(NULL));
}
END_TEST

START_TEST(a_pair_swapped_in_mid_stream_is_refused)
{
    bench_lock();
    bench_expose();
    bench.pair = (struct pd_pair){ { bench.pair.frames[1], bench.pair.frames[0] } };
    const struct pd_result result = bench_estimate(NULL);
    ck_assert(!result.valid);
    ck_assert(result.flags & PD_FLAG_CHANNELS_SWAPPED);
    assert_right(bench_step(NULL));
}
END_TEST

START_TEST(a_stated_saturation_level_is_counted_against_its_share)
{
    const int allowed_px = (int)(PD_DEFAULT_MAX_SATURATED * FRAME_PIXELS);
    bench.settings.bias_counts = 5000;
    bench.settings.saturation_counts = 36000;
    bench_expose();
    for (int count = allowed_px; count <= allowed_px + 1; count++) {
        for (int i = 0; i < count; i++) /* a patch, since a line would pass for a cosmic ray */
            bench.pixels[1][i / 4 * BENCH_FRAME_PX + i % 4] = (float)(36000 + i);
        const struct pd_result result = bench_estimate(NULL);
        ck_assert_uint_eq(result.saturated_px[0], 0);
        ck_assert_uint_eq(result.saturated_px[1], count);
        ck_assert_uint_eq(result.flags, count > allowed_px ? PD_FLAG_SATURATED : 0);
    }
}
END_TEST

START_TEST(each_gate_on_the_fit_has_its_flag)
{
    const uint32_t flags[] = { PD_FLAG_MISFIT_LOW, PD_FLAG_MISFIT_HIGH, PD_FLAG_UNCERTAIN };
    struct pd_gates *gates = &bench.settings.gates;
    gates->min_misfit = flags[_i] == PD_FLAG_MISFIT_LOW ? 2 : 0;
    gates->max_misfit = flags[_i] == PD_FLAG_MISFIT_HIGH ? 0.5 : 10;
    gates->max_sigma_rad = flags[_i] == PD_FLAG_UNCERTAIN ? 1e-3 : 1;
    const struct pd_result result = bench_step(NULL);
    ck_assert(!result.valid);
    ck_assert_uint_eq(result.flags, flags[_i]);
}
END_TEST

START_TEST(a_frame_that_cannot_be_read_is_an_error_and_keeps_the_lock)
{
    struct pd_result result;
    bench_lock();
    bench.pair.frames[0].pixels = _i ? NULL : bench.pixels[0];
    bench.pair.frames[1].height_px -= !_i;
    ck_assert_int_eq(pd_sensor_estimate(bench.sensor, &bench.pair, &(struct pd_request){ .cold = true }, &result, NULL),
                     PD_ERR_INPUT);
    ck_assert_int_eq(bench_step(NULL).lock, PD_LOCK_TRACKING);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "sensor_junk");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, junk_is_refused_with_its_flag_and_seeds_nothing, 0, COUNT(junk));
    tcase_add_loop_test(tests, junk_is_refused_on_a_budget, 0, COUNT(junk));
    tcase_add_loop_test(tests, two_exposures_in_focus_are_refused, 0, PD_SCENE_IMAGE);
    tcase_add_loop_test(tests, two_faint_sunspots_are_not_one_scene, 0, 4);
    tcase_add_test(tests, a_bare_limb_is_refused);
    tcase_add_test(tests, swapped_channels_stay_refused_when_a_later_pair_hardly_shows_it);
    tcase_add_test(tests, a_pair_swapped_in_mid_stream_is_refused);
    tcase_add_test(tests, a_stated_saturation_level_is_counted_against_its_share);
    tcase_add_loop_test(tests, each_gate_on_the_fit_has_its_flag, 0, 3);
    tcase_add_loop_test(tests, a_frame_that_cannot_be_read_is_an_error_and_keeps_the_lock, 0, 2);
    return suite;
}
