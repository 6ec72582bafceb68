/* Stacks of more than two channels, of a point and of a scene. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/sensor.h"
#include "tests/support/bench.h"

static void set_stack(int count, double first_rad, double step_rad)
{
    bench.settings.channel_count = count;
    for (int channel = 0; channel < count; channel++)
        bench.settings.channels[channel].zernike_nm[4] = (first_rad + channel * step_rad) * BENCH_NM_PER_RAD;
    bench.simulation.shift_x_px = 1.2 / count;
    bench.simulation.shift_y_px = -2.1 / count;
    bench.simulation.gain = pow(0.8, 1.0 / count);
}

/* Both span 3.6 rad about the focus. */
static void use_stack(bool is_point, int count)
{
    if (is_point)
        bench_use_star();
    bench.settings.frame_px = is_point ? 40 : 96;
    bench.simulation.scene.total_electrons = 1e5;
    set_stack(count, -1.8, 3.6 / (count - 1));
}

static const struct {
    bool is_point;
    int count;
} stacks[] = { { true, 3 }, { false, 3 }, { true, 4 }, { false, 4 }, { true, 7 }, { false, 7 }, { true, 32 } };

START_TEST(a_stack_is_fitted_and_each_channel_placed)
{
    const int count = stacks[_i].count;
    use_stack(stacks[_i].is_point, count);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    ck_assert_int_eq(result.channel_count, count);
    for (int channel = 1; channel < count; channel++) {
        const struct pd_registration found = pd_registration_of(&result, channel);
        ck_assert_double_eq_tol(found.shift_x_px, channel * bench.simulation.shift_x_px, 0.1);
        ck_assert_double_eq_tol(found.shift_y_px, channel * bench.simulation.shift_y_px, 0.1);
        ck_assert_double_eq_tol(found.gain, pow(bench.simulation.gain, channel), 0.03);
        ck_assert_float_gt(result.flux_counts[channel], 0);
    }
}
END_TEST

START_TEST(three_channels_beat_the_best_two)
{
    use_stack(_i, 3);
    struct pd_settings two = bench.settings;
    two.channel_count = 2;
    double error2 = 0, sigma2 = 0, error2_of_two = 0;
    for (uint64_t seed = 1; seed <= 6; seed++) {
        bench_aberrate(0.4, seed);
        const struct pd_result result = bench_step(&(struct pd_request){ .cold = true }),
                               of_two = bench_estimate_as(&two);
        ck_assert(result.valid && of_two.valid);
        error2 += pow(bench_error_nm(&result), 2);
        sigma2 += pow(bench_sigma_nm(&result), 2);
        error2_of_two += pow(bench_error_nm(&of_two), 2);
    }
    ck_assert_double_lt(error2, error2_of_two);
    ck_assert_double_eq_tol(sqrt(error2 / sigma2), 1, 0.5);
}
END_TEST

static float cost_at(struct pd_problem *problem, float *x, int parameter, float step, int parameters)
{
    struct pd_gradient gradient;
    const float kept = x[parameter];
    x[parameter] += step;
    ck_assert_ok(pd_problem_gradient(problem, x, parameters, &gradient, &err));
    x[parameter] = kept;
    return gradient.values[PD_PARAM_RESIDUAL];
}

/* A scene's gradient is not its cost's own under a mask, so only a point's is compared with differences. */
START_TEST(the_legs_add_up_to_one_cost)
{
    static struct pd_normal normal;
    struct pd_gradient gradient;
    use_stack(_i, 5);
    ck_assert(bench_step(NULL).valid);
    struct pd_problem *problem = &bench.sensor->problem;
    float *x = bench.sensor->fitted_x;
    const int parameters = problem->optics.shape.tail_index;
    for (int i = 1; i < problem->optics.shape.parameters; i++)
        x[i] =
            i < parameters ? x[i] + (problem->parameters.step_weights[i] > 0 ? 0.03f * cosf(2.0f * (float)i) : 0) : 0;
    ck_assert_ok(pd_problem_linearise(problem, x, parameters, &normal, &err));
    ck_assert_ok(pd_problem_gradient(problem, x, parameters, &gradient, &err));
    for (int k = 0; k < parameters - 1 - problem->parameters.slow_count; k++) {
        const int i = problem->parameters.fast_indices[k];
        const float root = sqrtf(pd_gram_entry(&normal, i, i)), largest = root * sqrtf(normal.gram[0]), step = 5 / root;
        ck_assert_float_eq_tol(gradient.values[i], pd_gram_entry(&normal, i, 0), 2e-3f * largest);
        if (problem->optics.shape.is_point)
            ck_assert_float_eq_tol(
                (cost_at(problem, x, i, step, parameters) - cost_at(problem, x, i, -step, parameters)) / (4 * step),
                gradient.values[i], 5e-3f * largest);
    }
}
END_TEST

START_TEST(a_stack_is_tracked_and_its_state_goes_on)
{
    use_stack(_i, 5);
    bench_lock();
    struct pd_sensor *other = NULL;
    const size_t bytes = pd_sensor_state_bytes(bench.sensor);
    void *state = malloc(bytes);
    ck_assert_ok(pd_sensor_save_state(bench.sensor, state, bytes, &err));
    ck_assert_ok(pd_sensor_create(&other, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_load_state(other, state, bytes, &err));
    for (int pair = 0; pair < 2; pair++) {
        bench.exposure.coefficients_nm[5 + pair] += 0.08 * BENCH_NM_PER_RAD;
        const struct pd_result result = bench_step(NULL);
        struct pd_result resumed;
        ck_assert_ok(pd_sensor_estimate(other, &bench.pair, NULL, &resumed, &err));
        ck_assert_int_eq(result.lock, PD_LOCK_TRACKING);
        assert_right(result);
        assert_same(result, resumed);
    }
    pd_sensor_destroy(&other);
    free(state);
}
END_TEST

START_TEST(each_channel_or_leg_has_its_residual)
{
    enum { PLANES = 3 };
    static float frames[(PLANES + 1) * 96 * 96];
    use_stack(_i, PLANES);
    ck_assert(bench_step(NULL).valid);
    const int side = bench.settings.frame_px, pixels = side * side;
    frames[PLANES * (ptrdiff_t)pixels] = 7;
    ck_assert_ok(pd_sensor_residual(bench.sensor, frames, &err));
    for (int plane = 0; plane < PLANES; plane++) {
        double squares = 0;
        int count = 0;
        for (int y = side / 3; y < side - side / 3; y++)
            for (int x = side / 3; x < side - side / 3; x++, count++)
                squares += pow(frames[plane * pixels + y * side + x], 2);
        ck_assert_double_eq_tol(sqrt(squares / count), _i || plane < PLANES - 1, 0.35);
    }
    ck_assert_float_eq(frames[PLANES * (ptrdiff_t)pixels], 7);
}
END_TEST

static double restoration_error(const struct pd_settings *settings)
{
    static float image[96 * 96], object[96 * 96];
    struct pd_restorer *restorer = NULL;
    const struct pd_result result = bench_estimate_as(settings);
    ck_assert(result.valid);
    ck_assert_ok(pd_restorer_create(&restorer, settings, bench_backend(), &err));
    ck_assert_ok(pd_restorer_restore(restorer, &bench.pair, &result, image, &err));
    pd_restorer_destroy(&restorer);
    pd_simulator_object(bench.simulator, &bench.exposure, object);
    double squares = 0;
    for (int y = 16; y < 80; y++)
        for (int x = 16; x < 80; x++)
            squares += pow(image[y * 96 + x] - object[y * 96 + x], 2);
    return sqrt(squares);
}

/* Channels 0 and 1 are out of focus, so the detail has to come from later ones, moved and scaled to channel 0. */
START_TEST(a_scene_is_restored_from_all_its_channels)
{
    use_stack(false, 5);
    set_stack(5, -1.6, 0.8);
    bench.simulation.shift_x_px = 0.7;
    bench.settings.denoise_sigmas = _i;
    bench_aberrate(0.3, 2);
    bench_expose();
    struct pd_settings two = bench.settings;
    two.channel_count = 2;
    ck_assert_double_lt(restoration_error(&bench.settings), 0.8 * restoration_error(&two));
}
END_TEST

static void reverse(int first, int last)
{
    for (; first < last; first++, last--) {
        const struct pd_frame kept = bench.pair.frames[first];
        bench.pair.frames[first] = bench.pair.frames[last];
        bench.pair.frames[last] = kept;
    }
}

START_TEST(planes_out_of_order_are_refused)
{
    static const struct {
        bool is_point;
        double first_rad, last_rad; /* the steps between are of 0.8 rad */
        int first, last;            /* that are reversed */
    } cases[] = {
        { true, 0, 3.2, 0, 4 }, { true, -1.6, 3, 0, 4 }, { true, -1.6, 1.6, 1, 2 }, { false, -1.6, 1.6, 2, 3 }
    };
    use_stack(cases[_i].is_point, 5);
    set_stack(5, cases[_i].first_rad, 0.8);
    bench.settings.channels[4].zernike_nm[4] = cases[_i].last_rad * BENCH_NM_PER_RAD;
    bench_expose();
    reverse(cases[_i].first, cases[_i].last);
    const struct pd_result result = bench_estimate(NULL);
    ck_assert_msg(!result.valid && result.flags & PD_FLAG_CHANNELS_SWAPPED, "flags %#x", result.flags);
}
END_TEST

START_TEST(a_flipped_plane_is_refused)
{
    use_stack(true, 5);
    struct pd_settings told = bench.settings;
    bench.settings.channels[3].orientation = PD_ORIENT_FLIP_X;
    bench_expose();
    ck_assert_uint_eq(bench_estimate_as(&told).flags & PD_FLAG_CHANNEL_MIRRORED, PD_FLAG_CHANNEL_MIRRORED);
}
END_TEST

START_TEST(planes_too_faint_for_a_centroid_are_fitted_but_a_blank_one_is_not)
{
    use_stack(true, 5);
    set_stack(5, -4, 2);
    bench.simulation.scene.total_electrons = _i ? 1500 : 1e5;
    assert_right(bench_step(NULL));
    struct pd_simulator *dark = NULL;
    struct pd_pair noise;
    bench.simulation.scene.total_electrons = 0;
    ck_assert_ok(pd_simulator_create(&dark, &bench.settings, &bench.simulation, &err));
    ck_assert_ok(pd_simulator_render(dark, &bench.exposure, &noise, &err));
    bench.pair.frames[4] = noise.frames[4];
    const struct pd_result result = bench_estimate(&(struct pd_request){ .cold = true });
    ck_assert_msg(!result.valid && result.flags & PD_FLAG_NO_LIGHT, "flags %#x", result.flags);
    pd_simulator_destroy(&dark);
}
END_TEST

START_TEST(a_stack_off_its_focus_and_wider_than_its_frames_is_fitted)
{
    use_stack(true, 7);
    set_stack(7, -6, 2);
    bench.exposure.coefficients_nm[4] += 2.3 * BENCH_NM_PER_RAD * _i;
    assert_right(bench_step(NULL));
}
END_TEST

START_TEST(a_wrong_step_of_focus_is_measured)
{
    use_stack(true, 5);
    const struct pd_settings told = bench.settings;
    set_stack(5, -1.8 * 0.85, 0.9 * 0.85);
    bench_expose();
    const struct pd_result result = bench_estimate_as(&told);
    assert_right(result);
    ck_assert_float_eq_tol(result.calibration.values[PD_SLOW_DIVERSITY_SCALE], 0.85f, 0.01f);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = NULL;
    TCase *tests = bench_case(&suite, "channels");
    tcase_add_loop_test(tests, a_stack_is_fitted_and_each_channel_placed, 0, COUNT(stacks));
    tcase_add_loop_test(tests, three_channels_beat_the_best_two, 0, 2);
    tcase_add_loop_test(tests, the_legs_add_up_to_one_cost, 0, 2);
    tcase_add_loop_test(tests, a_stack_is_tracked_and_its_state_goes_on, 0, 2);
    tcase_add_loop_test(tests, each_channel_or_leg_has_its_residual, 0, 2);
    tcase_add_loop_test(tests, a_scene_is_restored_from_all_its_channels, 0, 2);
    tcase_add_loop_test(tests, planes_out_of_order_are_refused, 0, 4);
    tcase_add_test(tests, a_flipped_plane_is_refused);
    tcase_add_loop_test(tests, planes_too_faint_for_a_centroid_are_fitted_but_a_blank_one_is_not, 0, 2);
    tcase_add_loop_test(tests, a_stack_off_its_focus_and_wider_than_its_frames_is_fitted, 0, 2);
    tcase_add_test(tests, a_wrong_step_of_focus_is_measured);
    return suite;
}
