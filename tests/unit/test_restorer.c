/* The restored image against the true object. */
#include <string.h>

#include "tests/support/bench.h"

#define BIAS_COUNTS 300

static struct pd_restorer *restorer;
static float image[BENCH_MAX_FRAME_PX * BENCH_MAX_FRAME_PX], object[COUNT(image)], blurred[COUNT(image)];

static void set_up(void)
{
    bench.settings.bias_counts = BIAS_COUNTS;
    bench.simulation.shift_x_px = 6.5;
    bench.simulation.gain = 1.4;
}

static void tear_down(void)
{
    pd_restorer_destroy(&restorer);
}

static int pixel_count(void)
{
    return bench.settings.frame_px * bench.settings.frame_px;
}

static void restore(struct pd_result result)
{
    if (!restorer)
        ck_assert_ok(pd_restorer_create(&restorer, &bench.settings, bench_backend(), &err));
    memset(image, 0xFF, sizeof image);
    ck_assert_ok(pd_restorer_restore(restorer, &bench.pair, &result, image, &err));
    for (int i = 0; i < pixel_count(); i++)
        blurred[i] = bench.pixels[0][i] - BIAS_COUNTS;
}

/* The norm of the difference from the true object, leaving out a margin. */
static double distance(const float *pixels, int margin_px)
{
    const int size_px = bench.settings.frame_px;
    double squares = 0;
    for (int y = margin_px; y < size_px - margin_px; y++)
        for (int x = margin_px; x < size_px - margin_px; x++)
            squares += pow(pixels[y * size_px + x] - object[y * size_px + x], 2);
    return sqrt(squares);
}

static double distance_from_object_at(double x_px, double y_px)
{
    struct pd_simulated_exposure moved = bench.exposure;
    moved.scene_x_px = x_px;
    moved.scene_y_px = y_px;
    pd_simulator_object(bench.simulator, &moved, object);
    return distance(image, bench.settings.frame_px / 8);
}

static double flux(const float *pixels)
{
    double sum = 0;
    for (int i = 0; i < pixel_count(); i++)
        sum += pixels[i];
    return sum;
}

/* The last has an optical grid smaller than its frame, and padding, with which the rim exchanges a little light. */
START_TEST(the_image_is_the_object_with_the_flux_and_position_of_channel_0)
{
    if (_i == PD_SCENE_IMAGE) {
        bench.settings.frame_px = 200;
        bench.settings.sampling = 3;
    }
    bench_change_scene(_i % PD_SCENE_IMAGE, 2);
    const struct pd_result result = bench_step(NULL);
    assert_right(result);
    restore(result);

    const double inner = distance_from_object_at(0, 0);
    ck_assert_double_lt(inner, 0.6 * distance(blurred, bench.settings.frame_px / 8));
    ck_assert_double_lt(distance(image, 0), distance(blurred, 0));
    ck_assert_double_eq_tol(flux(image) / flux(blurred), 1, _i == PD_SCENE_IMAGE ? 3e-3 : 1e-4);
    for (int sign = -1; sign <= 1; sign += 2) {
        ck_assert_double_lt(inner, distance_from_object_at(0.2 * sign, 0));
        ck_assert_double_lt(inner, distance_from_object_at(0, 0.2 * sign));
    }
}
END_TEST

START_TEST(an_invalid_result_gives_channel_0)
{
    restore(bench_step(NULL));
    bench_expose();
    const float lost = bench.pixels[0][1000];
    bench.pixels[0][1000] = NAN;
    restore(bench_estimate(&(struct pd_request){ .refusal = PD_FLAG_SETTLING }));
    ck_assert_float_eq_tol(image[1000], lost, 0.05f * lost);
    blurred[1000] = image[1000];
    ck_assert_mem_eq(image, blurred, pixel_count() * sizeof *image);
}
END_TEST

START_TEST(an_image_depends_on_its_own_pair_alone)
{
    const struct pd_simulated_exposure first = bench.exposure;
    const struct pd_result result = bench_step(NULL);
    restore(result);
    memcpy(object, image, sizeof image);
    bench.exposure.scene_x_px = 15;
    restore(bench_step(NULL));
    restore((struct pd_result){ .flags = PD_FLAG_SETTLING });

    bench.exposure = first;
    bench_expose();
    restore(result);
    ck_assert_double_eq(distance(image, 0), 0);
}
END_TEST

START_TEST(a_result_or_frame_of_other_settings_is_refused)
{
    struct pd_result result = bench_step(NULL);
    restore(result);
    result.mode_count += _i == 0;
    bench.pair.frames[1].width_px -= _i == 1;
    ck_assert_int_eq(pd_restorer_restore(restorer, &bench.pair, &result, image, NULL), PD_ERR_INPUT);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "restorer");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, the_image_is_the_object_with_the_flux_and_position_of_channel_0, 0, PD_SCENE_IMAGE + 1);
    tcase_add_test(tests, an_invalid_result_gives_channel_0);
    tcase_add_test(tests, an_image_depends_on_its_own_pair_alone);
    tcase_add_loop_test(tests, a_result_or_frame_of_other_settings_is_refused, 0, 2);
    return suite;
}
