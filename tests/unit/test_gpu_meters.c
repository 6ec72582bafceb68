/* The census transform, the matcher and the sharpness meter on a GPU, against the host. */
#include <stdio.h>

#include "kernels/math/random.h"
#include "kernels/operators/census/matcher.h"
#include "kernels/operators/sharpness.h"
#include "tests/support/bench.h"
#include "tests/support/census_oracle.h"

static struct pd_device *devices[2]; /* the host, and the GPU */

static void open_devices(void)
{
    ck_assert_ok(pd_device_open(&devices[0], "cpu", PD_PRIORITY_URGENT, &err));
    ck_assert_ok(pd_device_open(&devices[1], "fused", PD_PRIORITY_URGENT, &err));
}

static void close_devices(void)
{
    pd_device_close(&devices[0]);
    pd_device_close(&devices[1]);
}

START_TEST(transform_follows_the_definition)
{
    static const int shapes[][4] = { { 1, 1, 0, 0 },  { 131, 19, 0, 0 }, { 37, 43, 32, 4 },
                                     { 21, 9, 3, 1 }, { 70, 9, 512, 1 }, { 18, 260, 16, 32 } };
    int mismatches = 0;
    for (int window = 0; window < PD_CENSUS_WINDOWS; window++)
        for (int i = 0; i < COUNT(shapes); i++)
            mismatches += census_mismatches(
                devices[1], &(struct pd_census){ window, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3] });
    ck_assert_int_eq(mismatches, 0);
}
END_TEST

/* Waves with noise and a few marks, in memory that both devices can read. */
static const float *frame_of(int width_px, int height_px, int shift_px)
{
    float *frame = NULL;
    ck_assert_ok(
        pd_device_allocate_host(devices[1], (void *)&frame, sizeof *frame * (size_t)(width_px * height_px), &err));
    for (int y = 0, i = 0; y < height_px; y++) {
        for (int x = 0; x < width_px; x++, i++) {
            const uint64_t draw = pd_scramble((uint64_t)i * 8 + (uint64_t)shift_px) % 1000;
            frame[i] = draw == 0 ? NAN
                       : draw == 1
                           ? INFINITY
                           : (float)(3 + sin(0.3 * (x + shift_px) + 0.1 * y) * cos(0.23 * y) + 2e-4 * (double)draw);
        }
    }
    return frame;
}

static const struct {
    int width_px, height_px, range_px;
} frames[] = { { 77, 90, 8 }, { 256, 256, 8 }, { 613, 330, 16 } };

/* The first start stands for a pair that is then loaded again. */
START_TEST(meters_agree_with_the_host)
{
    const int width_px = frames[_i].width_px, height_px = frames[_i].height_px;
    const float *reference = frame_of(width_px, height_px, 0), *frame = frame_of(width_px, height_px, 3);
    int mismatches = 0;
    for (int window = 0; window < PD_CENSUS_WINDOWS; window++) {
        struct pd_distances distances[2];
        struct pd_matcher matcher;
        for (int i = 0; i < 2; i++) {
            const struct pd_census census = { window, width_px, height_px, 0, 0 };
            ck_assert_ok(pd_matcher_init(&matcher, devices[i], &census, frames[_i].range_px, &err));
            ck_assert_ok(pd_matcher_set_reference(&matcher, reference, &err));
            ck_assert_ok(pd_matcher_start(&matcher, reference, &err));
            ck_assert_ok(pd_matcher_start(&matcher, frame, &err));
            ck_assert_ok(pd_matcher_collect(&matcher, &distances[i], &err));
        }
        for (int i = 0, shown = 0; i <= matcher.layout.side * matcher.layout.side; i++) {
            mismatches += distances[0].sums[i] != distances[1].sums[i];
            if (distances[0].sums[i] != distances[1].sums[i] && shown++ < 8)
                printf("%d px, window %d: sum %d is %.0f, not %.0f\n", width_px, window, i, distances[1].sums[i],
                       distances[0].sums[i]);
        }
    }

    double sharpness[2];
    for (int i = 0; i < 2; i++) {
        struct pd_sharpness_meter meter;
        ck_assert_ok(pd_sharpness_init(&meter, devices[i], width_px, height_px, &err));
        ck_assert_ok(pd_sharpness_start(&meter, reference, 100, &err));
        ck_assert_ok(pd_sharpness_start(&meter, frame, 3, &err));
        ck_assert_ok(pd_sharpness_collect(&meter, 0.05, 0, &sharpness[i], &err));
    }
    ck_assert_double_eq_tol(sharpness[1] / sharpness[0], 1, 1e-4);
    ck_assert_int_eq(mismatches, 0);
}
END_TEST

Suite *test_suite(void)
{
    struct pd_backend_choice choice;
    struct pd_error err;
    if (pd_backend_choose("fused", &choice, &err) != PD_OK || pd_backend_choose("cpu", &choice, &err) != PD_OK)
        test_skip(err.message);

    Suite *suite = suite_create("gpu meters");
    TCase *quick = tcase_create("quick"), *sizes = tcase_create("sizes");
    tcase_add_checked_fixture(quick, open_devices, close_devices);
    tcase_add_checked_fixture(sizes, open_devices, close_devices);
    tcase_add_test(quick, transform_follows_the_definition);
    tcase_add_loop_test(quick, meters_agree_with_the_host, 0, 1);
    tcase_add_loop_test(sizes, meters_agree_with_the_host, 1, COUNT(frames));
    suite_add_tcase(suite, quick);
    suite_add_tcase(suite, sizes);
    return suite;
}
