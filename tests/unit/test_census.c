/* The census transform against its definition. */

#include "tests/support/bench.h"
#include "tests/support/census_oracle.h"

static const int sizes_px[][2] = { { 1, 1 }, { 1, 9 },   { 11, 1 },   { 3, 2 },
                                   { 9, 7 }, { 256, 3 }, { 259, 17 }, { 515, 9 } };
static struct pd_device *device;

static void open_device(void)
{
    ck_assert_ok(pd_device_open(&device, bench_backend(), PD_PRIORITY_BACKGROUND, &err));
}

static void close_device(void)
{
    pd_device_close(&device);
}

START_TEST(follows_the_definition_at_any_size)
{
    for (int window = 0; window < PD_CENSUS_WINDOWS; window++) {
        const struct pd_census census = { window, sizes_px[_i][0], sizes_px[_i][1], 0, 0 };
        ck_assert_int_eq(census_mismatches(device, &census), 0);
    }
}
END_TEST

START_TEST(first_pixel_gives_the_highest_bit)
{
    float *image = NULL;
    void *codes = NULL;
    ck_assert_ok(pd_device_allocate_host(device, (void *)&image, 63 * sizeof *image, &err));
    ck_assert_ok(pd_device_allocate_host(device, (void *)&codes, 63 * sizeof(uint64_t), &err));
    image[_i == PD_CENSUS_SPARSE] = -1; /* the sparse window has no corners */
    const struct pd_census census = { _i, 9, 7, 0, 0 };
    ck_assert_ok(pd_census_transform(device, &census, image, codes, &err));
    ck_assert_ok(pd_device_wait(device, &err));
    ck_assert_uint_eq(census_code_at(&census, codes, 31), UINT64_C(1) << (pd_census_bits(_i) - 1));
}
END_TEST

START_TEST(refuses_what_it_cannot_do)
{
    static const struct pd_census bad[] = {
        { PD_CENSUS_WINDOWS, 8, 8, 0, 0 },
        { 0, 0, 8, 0, 0 },
        { 0, 8, PD_CENSUS_MAX_SIDE_PX + 1, 0, 0 },
        { 0, 8, 8, 32, 32 },
        { 0, 8, 8, 0, 4 },
        { 0, 8, 8, 1, 512 },
    };
    for (int i = 0; i < COUNT(bad); i++)
        ck_assert_int_ne(pd_census_transform(device, &bad[i], NULL, NULL, NULL), PD_OK);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("census");
    TCase *tests = tcase_create("census");
    printf("backend: %s\n", bench_backend());
    tcase_add_checked_fixture(tests, open_device, close_device);
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, follows_the_definition_at_any_size, 0, COUNT(sizes_px));
    tcase_add_loop_test(tests, first_pixel_gives_the_highest_bit, 0, PD_CENSUS_WINDOWS);
    tcase_add_test(tests, refuses_what_it_cannot_do);
    suite_add_tcase(suite, tests);
    return suite;
}
