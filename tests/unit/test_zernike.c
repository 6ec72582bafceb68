/* The modes against their definitions. */
#include <math.h>
#include <string.h>

#include "lib/optics/orders.h"
#include "lib/optics/zernike.h"
#include "phasediv/settings.h"
#include "tests/support/oracle.h"
#include "tests/support/suite.h"

/* The last lies past the unit circle, as samples on the pupil's soft rim do. */
static const double points[][2] = { { 0, 0 }, { 0.3, 0.4 }, { -0.71, 0.2 }, { -0.1, -0.95 }, { 1, 0 }, { 0.8, -0.63 } };

START_TEST(the_first_modes_are_nolls)
{
    const double x = points[_i][0], y = points[_i][1], r2 = x * x + y * y;
    const double expected[] = {
        [1] = 1,
        [2] = 2 * x,
        [3] = 2 * y,
        [4] = sqrt(3) * (2 * r2 - 1),
        [5] = sqrt(6) * 2 * x * y,
        [6] = sqrt(6) * (x * x - y * y),
        [7] = sqrt(8) * (3 * r2 - 2) * y,
        [8] = sqrt(8) * (3 * r2 - 2) * x,
        [9] = sqrt(8) * (3 * x * x - y * y) * y,
        [10] = sqrt(8) * (x * x - 3 * y * y) * x,
        [11] = sqrt(5) * (6 * r2 * r2 - 6 * r2 + 1),
        [12] = sqrt(10) * (4 * r2 - 3) * (x * x - y * y),
        [13] = sqrt(10) * (4 * r2 - 3) * 2 * x * y,
        [14] = sqrt(10) * (r2 * r2 - 8 * x * x * y * y),
        [15] = sqrt(10) * 4 * x * y * (x * x - y * y),
    };
    double values[16];
    pd_zernike_values(15, x, y, values);
    for (int noll = 1; noll <= 15; noll++)
        ck_assert_double_eq_tol(values[noll], expected[noll], 1e-12);
}
END_TEST

/* At high orders the sum cancels, and keeps fewer digits. */
/* The mode that a coefficient of 1 stands for. */
static double term_at(enum pd_order order, int index, double x, double y)
{
    double values[PD_MAX_ZERNIKE + 1];
    const int noll = pd_order_to_noll(order, index);
    pd_zernike_values(noll, x, y, values);
    return values[noll] / pd_order_scale(order, noll);
}

START_TEST(fringe_terms_are_the_lens_designers)
{
    const double x = points[_i][0], y = points[_i][1], r = hypot(x, y), a = atan2(y, x), q = r * r;
    const double radials[] = {
        /* of each term, or of each cosine and its sine */
        1,
        r,
        2 * q - 1,
        q,
        (3 * q - 2) * r,
        6 * q * q - 6 * q + 1,
        q * r,
        (4 * q - 3) * q,
        (10 * q * q - 12 * q + 3) * r,
        ((20 * q - 30) * q + 12) * q - 1,
        q * q,
        (5 * q - 4) * q * r,
        (15 * q * q - 20 * q + 6) * q,
        (((35 * q - 60) * q + 30) * q - 4) * r,
        (((70 * q - 140) * q + 90) * q - 20) * q + 1,
        q * q * r,
        (6 * q - 5) * q * q,
        (21 * q * q - 30 * q + 10) * q * r,
        (((56 * q - 105) * q + 60) * q - 10) * q,
        ((((126 * q - 280) * q + 210) * q - 60) * q + 5) * r,
        ((((252 * q - 630) * q + 560) * q - 210) * q + 30) * q - 1,
        (((((924 * q - 2772) * q + 3150) * q - 1680) * q + 420) * q - 42) * q + 1,
    };
    static const int azimuths[] = { 0, 1, 0, 2, 1, 0, 3, 2, 1, 0, 4, 3, 2, 1, 0, 5, 4, 3, 2, 1, 0, 0 };
    int index = 1;
    for (size_t i = 0; i < sizeof radials / sizeof *radials; i++) {
        ck_assert_double_eq_tol(term_at(PD_ORDER_FRINGE, index++, x, y), radials[i] * cos(azimuths[i] * a), 1e-10);
        if (azimuths[i])
            ck_assert_double_eq_tol(term_at(PD_ORDER_FRINGE, index++, x, y), radials[i] * sin(azimuths[i] * a), 1e-10);
    }
    ck_assert_int_eq(index - 1, pd_orders[PD_ORDER_FRINGE].last);
}
END_TEST

/* Every radial polynomial is 1 at the rim, which leaves the norm and the angle. */
START_TEST(osa_terms_follow_the_standard)
{
    const double a = 0.37;
    int index = 0;
    for (int n = 0; index <= pd_orders[PD_ORDER_OSA].last; n++) {
        for (int m = -n; m <= n; m += 2, index++) {
            const double expected = sqrt((m ? 2 : 1) * (n + 1)) * (m < 0 ? sin(-m * a) : cos(m * a));
            ck_assert_double_eq_tol(term_at(PD_ORDER_OSA, index, cos(a), sin(a)), expected, 1e-9);
        }
    }
}
END_TEST

START_TEST(every_mode_equals_the_explicit_sum)
{
    double values[PD_MAX_ZERNIKE + 1];
    pd_zernike_values(PD_MAX_ZERNIKE, points[_i][0], points[_i][1], values);
    for (int noll = 1; noll <= PD_MAX_ZERNIKE; noll++)
        ck_assert_double_eq_tol(values[noll], oracle_zernike(noll, points[_i][0], points[_i][1]),
                                noll <= 120 ? 1e-8 : 1e-4);
}
END_TEST

/* A product of two modes has azimuthal orders under 64, so that 64 spokes integrate it exactly. What is left has a
 * degree under 32 in rho^2, for which Fejer's rule is exact. */
START_TEST(the_modes_are_orthonormal_over_the_disc)
{
    enum { RINGS = 32, SPOKES = 64 };
    static double products[PD_MAX_ZERNIKE + 1][PD_MAX_ZERNIKE + 1];
    for (int ring = 0; ring < RINGS; ring++) {
        const double node = M_PI * (ring + 0.5) / RINGS, rho = sqrt((1 + cos(node)) / 2);
        double weight = 1.0 / (RINGS * SPOKES);
        for (int k = 1; k <= RINGS / 2; k++)
            weight -= 2 * cos(2 * k * node) / (4 * k * k - 1) / (RINGS * SPOKES);
        for (int spoke = 0; spoke < SPOKES; spoke++) {
            double values[PD_MAX_ZERNIKE + 1];
            const double angle = 2 * M_PI * spoke / SPOKES;
            pd_zernike_values(PD_MAX_ZERNIKE, rho * cos(angle), rho * sin(angle), values);
            for (int i = 1; i <= PD_MAX_ZERNIKE; i++)
                for (int j = 1; j <= i; j++)
                    products[i][j] += weight * values[i] * values[j];
        }
    }
    for (int i = 1; i <= PD_MAX_ZERNIKE; i++)
        for (int j = 1; j <= i; j++)
            ck_assert_msg(fabs(products[i][j] - (i == j)) < 1e-9, "<Z%d, Z%d> is %g", i, j, products[i][j]);
}
END_TEST

START_TEST(a_shorter_list_is_the_start_of_the_longest)
{
    double all[PD_MAX_ZERNIKE + 1];
    pd_zernike_values(PD_MAX_ZERNIKE, 0.3, -0.6, all);
    for (int last = 1; last < PD_MAX_ZERNIKE; last++) {
        double some[PD_MAX_ZERNIKE + 1] = { 0 };
        pd_zernike_values(last, 0.3, -0.6, some);
        for (int noll = 0; noll <= PD_MAX_ZERNIKE; noll++)
            if (some[noll] != (noll >= 1 && noll <= last ? all[noll] : 0))
                ck_abort_msg("Z%d of %d is %g", noll, last, some[noll]);
    }
}
END_TEST

START_TEST(order_n_has_n_plus_one_modes)
{
    for (int order = 0, noll = 0; noll < PD_MAX_ZERNIKE; order++) {
        for (int i = 0; i <= order; i++)
            ck_assert_int_eq(pd_zernike_order(++noll), order);
        ck_assert_int_eq(pd_zernike_last_of_order(order), noll);
    }
}
END_TEST

/* A mode named for x or for 0 degrees is a cosine; one named for y or 45 degrees is a sine, and zero along x. */
START_TEST(a_name_says_how_its_mode_lies)
{
    for (int noll = 2; noll <= 37; noll++) {
        const char *name = pd_mode_name(noll);
        ck_assert_ptr_nonnull(name);
        const bool sine = strstr(name, " y") || strstr(name, " 45");
        ck_assert_msg(sine == (oracle_zernike(noll, 1, 0) == 0), "Z%d is named %s", noll, name);
    }
    ck_assert_str_eq(pd_mode_name(4), "defocus");
    ck_assert_ptr_null(pd_mode_name(-1));
    ck_assert_ptr_null(pd_mode_name(0));
    ck_assert_ptr_null(pd_mode_name(PD_MAX_ZERNIKE));
}
END_TEST

START_TEST(a_run_of_sums_equals_the_weighted_values)
{
    double coefficients[PD_MAX_ZERNIKE + 1], x[PD_ZERNIKE_RUN], y[PD_ZERNIKE_RUN], sums[PD_ZERNIKE_RUN];
    for (int noll = 0; noll <= PD_MAX_ZERNIKE; noll++)
        coefficients[noll] = cos(1.7 * noll * noll);
    for (int i = 0; i < PD_ZERNIKE_RUN; i++) {
        x[i] = i * cos(i) / (PD_ZERNIKE_RUN - 1);
        y[i] = i * sin(i) / (PD_ZERNIKE_RUN - 1);
    }
    for (int last = 1; last <= PD_MAX_ZERNIKE; last += last < 46 ? 1 : 45) {
        pd_zernike_sums(last, coefficients, x, y, sums);
        for (int i = 0; i < PD_ZERNIKE_RUN; i++) {
            double values[PD_MAX_ZERNIKE + 1], sum = 0;
            pd_zernike_values(last, x[i], y[i], values);
            for (int noll = 2; noll <= last; noll++)
                sum += coefficients[noll] * values[noll];
            ck_assert_double_eq_tol(sums[i], sum, 1e-9);
        }
    }
}
END_TEST

Suite *test_suite(void)
{
    const int point_count = sizeof points / sizeof *points;
    TCase *tests = tcase_create("zernike");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, the_first_modes_are_nolls, 0, point_count);
    tcase_add_loop_test(tests, every_mode_equals_the_explicit_sum, 0, point_count);
    tcase_add_loop_test(tests, fringe_terms_are_the_lens_designers, 0, point_count);
    tcase_add_test(tests, osa_terms_follow_the_standard);
    tcase_add_test(tests, the_modes_are_orthonormal_over_the_disc);
    tcase_add_test(tests, a_shorter_list_is_the_start_of_the_longest);
    tcase_add_test(tests, a_run_of_sums_equals_the_weighted_values);
    tcase_add_test(tests, order_n_has_n_plus_one_modes);
    tcase_add_test(tests, a_name_says_how_its_mode_lies);

    Suite *suite = suite_create("zernike");
    suite_add_tcase(suite, tests);
    return suite;
}
