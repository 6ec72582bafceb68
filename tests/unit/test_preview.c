/* The 8-bit preview. */
#include <math.h>

#include "kernels/operators/preview.h"
#include "tests/support/suite.h"

enum { WIDTH = 256, HEIGHT = 131, PIXELS = WIDTH * HEIGHT };

static float image[PIXELS];
static uint8_t picture[PIXELS];

static void render(int width, int height, const struct pd_preview_settings *settings)
{
    struct pd_device *device;
    struct pd_preview *preview;
    ck_assert_ok(pd_device_open(&device, "cpu", PD_PRIORITY_BACKGROUND, &err));
    ck_assert_ok(pd_preview_create(&preview, device, width, height, settings, &err));
    ck_assert_ok(pd_preview_render(preview, picture, image, &err));
    pd_preview_destroy(&preview);
    pd_device_close(&device);
}

START_TEST(wild_pixels_leave_the_curve_alone)
{
    const struct pd_preview_settings settings = { .gamma = 2, .inverts = _i };
    for (int i = 0; i < PIXELS; i++)
        image[i] = (float)(10 * (i % WIDTH) - 500);
    const float wild[] = { 1e30f, -1e30f, INFINITY, -INFINITY, NAN, 1e9f };
    const int shown[2][6] = { { 255, 0, 255, 0, 0, 255 }, { 0, 255, 0, 255, 0, 0 } };
    for (int i = 0; i < 6; i++)
        image[i] = wild[i];
    render(WIDTH, HEIGHT, &settings);
    for (int i = 0; i < PIXELS; i++) {
        const int grey = (int)lround(255 * sqrt(i % WIDTH / 255.0));
        ck_assert_int_eq(picture[i], i < 6 ? shown[_i][i] : settings.inverts ? 255 - grey : grey);
    }
}
END_TEST

START_TEST(flattening_evens_out_the_light)
{
    const struct pd_preview_settings settings = { .gamma = 1, .flattens = _i, .flattening = { 4, 0, 1 } };
    for (int i = 0; i < PIXELS; i++)
        image[i] = (i / WIDTH % 2 ? 1200.f : 800.f) * expf(-0.01f * (float)(i % WIDTH));
    render(WIDTH, HEIGHT, &settings);
    const int bright_row = 65 * WIDTH, fall = picture[bright_row + 30] - picture[bright_row + 225];
    ck_assert_msg(settings.flattens ? fall >= -1 && fall <= 1 : fall > 100, "the row falls by %d greys", fall);
    ck_assert_int_gt(picture[bright_row + 30] - picture[bright_row + WIDTH + 30], 50);
}
END_TEST

START_TEST(a_lone_star_shows_on_an_even_sky)
{
    const struct pd_preview_settings settings = PD_PREVIEW_DEFAULTS;
    for (int i = 0; i < PIXELS; i++)
        image[i] = i == 777 ? 5 : 3;
    render(WIDTH, HEIGHT, &settings);
    for (int i = 0; i < PIXELS; i++)
        ck_assert_int_eq(picture[i], i == 777 ? 255 : 0);
}
END_TEST

START_TEST(one_pixel_is_black)
{
    const struct pd_preview_settings settings = { 2.2f, false, true, PD_HOMOMORPHIC_DEFAULTS };
    image[0] = _i ? NAN : 9;
    picture[0] = 1;
    render(1, 1, &settings);
    ck_assert_int_eq(picture[0], 0);
}
END_TEST

Suite *test_suite(void)
{
    if (!PD_HAVE_FFTW)
        test_skip("this build has no cpu backend");
    Suite *suite = suite_create("preview");
    TCase *pictures = tcase_create("pictures");
    tcase_add_loop_test(pictures, wild_pixels_leave_the_curve_alone, 0, 2);
    tcase_add_loop_test(pictures, flattening_evens_out_the_light, 0, 2);
    tcase_add_test(pictures, a_lone_star_shows_on_an_even_sky);
    tcase_add_loop_test(pictures, one_pixel_is_black, 0, 2);
    suite_add_tcase(suite, pictures);
    return suite;
}
