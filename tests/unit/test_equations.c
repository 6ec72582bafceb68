/* The host's numerics: the FFT against the direct sum, and the normal equations against systems with known answers. */
#include <stdlib.h>

#include "kernels/math/numerics.h"
#include "lib/estimator/equations.h"
#include "tests/support/oracle.h"
#include "tests/support/suite.h"

static struct pd_normal normal;
static struct pd_factor factor;

START_TEST(the_fft_equals_the_direct_sum)
{
    static float re[256 * 256], im[256 * 256];
    static double complex expected[256 * 256];
    const int size = 2 << _i / 2, sign = _i % 2 ? 1 : -1;
    unsigned short seed[3] = { 7 };
    for (int i = 0; i < size * size; i++) {
        re[i] = (float)(erand48(seed) - 0.5);
        im[i] = (float)(erand48(seed) - 0.5);
        expected[i] = re[i] + I * im[i];
    }
    pd_fft_2d(re, im, size, sign);
    oracle_dft(expected, size, sign);
    for (int i = 0; i < size * size; i++)
        if (!(cabs(re[i] + I * im[i] - expected[i]) < 1e-6 * size))
            ck_abort_msg("bin %d of %d squared is off by %g", i, size, cabs(re[i] + I * im[i] - expected[i]));
}
END_TEST

/* Powers of two up to 2^40 apart, since unknowns come in any unit. */
static double unit_of(int parameter)
{
    return ldexp(1, parameter * 7 % 41 - 20);
}

/* In units of unit_of(), the matrix is min(i, j). Its inverse has -1 beside the diagonal, and on it 2, ending in 1. The
 * minimum lies at `answer` and leaves a cost of `min_cost`. */
static void set_system(int parameters, const double *answer, double min_cost)
{
    double cost = min_cost;
    for (int i = 1; i < parameters; i++) {
        double gradient = 0;
        for (int j = 1; j < parameters; j++)
            gradient -= fmin(i, j) * answer[j];
        for (int j = 1; j <= i; j++)
            normal.gram[pd_triangle(i, j)] = (float)(j * unit_of(i) * unit_of(j));
        normal.gram[pd_triangle(i, 0)] = (float)(gradient * unit_of(i));
        cost -= gradient * answer[i];
    }
    normal.gram[0] = (float)cost;
}

/* The unknowns are the parameters from 1 on, in order. */
static bool factorise(int parameters, double damping)
{
    int indices[PD_MAX_PARAMETERS];
    for (int i = 0; i < PD_MAX_PARAMETERS; i++)
        indices[i] = i + 1;
    pd_factor_load(&factor, &normal, indices, parameters - 1, damping);
    return pd_factorise(&factor);
}

/* Returns the cost at the step's end. */
static double solve(double *step)
{
    for (int i = 0; i < factor.unknowns; i++)
        step[i] = -pd_gram_entry(&normal, i + 1, 0);
    const int half = factor.unknowns / 2;
    double gain = pd_solve_forward(&factor, 0, half, step);
    gain += pd_solve_forward(&factor, half, factor.unknowns, step);
    pd_solve_backward(&factor, factor.unknowns, step);
    return normal.gram[0] - gain;
}

static const int parameter_counts[] = { 2, 3, 9, 17, 18, 38, PD_MAX_PARAMETERS };

START_TEST(step_cost_and_sigma_are_those_of_a_known_system)
{
    const int parameters = parameter_counts[_i];
    double answer[PD_MAX_PARAMETERS];
    for (int parameter = 0; parameter < PD_MAX_PARAMETERS; parameter++)
        answer[parameter] = parameter * 3 % 5 - 2;
    for (int i = 0; i < pd_triangle(PD_MAX_PARAMETERS, 0); i++)
        normal.gram[i] = NAN; /* rows past `parameters` must not be read */
    set_system(parameters, answer, 5);

    double step[PD_MAX_PARAMETERS], variances[PD_MAX_PARAMETERS];
    ck_assert(factorise(parameters, 0));
    ck_assert_double_eq_tol(solve(step), 5, 1e-6);
    pd_solve_variances(&factor, variances, NULL);
    for (int parameter = 1; parameter < parameters; parameter++) {
        ck_assert_double_eq_tol(step[parameter - 1] * unit_of(parameter), answer[parameter], 1e-6);
        ck_assert_double_eq_tol(variances[parameter - 1] * pow(unit_of(parameter), 2),
                                parameter == parameters - 1 ? 1 : 2, 1e-6);
    }
}
END_TEST

/* The first unknowns alone have the same matrix, so its inverse ends in 1 too. */
START_TEST(the_inverse_root_solves_for_any_number_of_the_first_unknowns)
{
    static float root[PD_MAX_PARAMETERS * PD_MAX_PARAMETERS];
    double variances[PD_MAX_PARAMETERS];
    const int parameters = parameter_counts[_i];
    for (int i = 1; i < parameters; i++)
        for (int j = 1; j <= i; j++)
            normal.gram[pd_triangle(i, j)] = (float)j;
    for (size_t i = 0; i <= pd_inverse_root_floats(parameters - 1); i++)
        root[i] = NAN;
    ck_assert(factorise(parameters, 0));
    pd_solve_variances(&factor, variances, root);
    ck_assert_float_nan(root[pd_inverse_root_floats(parameters - 1)]);
    for (int count = parameters - 1; count > 0; count -= count / 3 + 1) {
        float v[PD_MAX_PARAMETERS], solution[PD_MAX_PARAMETERS], squares = 0;
        for (int i = 0; i < PD_MAX_PARAMETERS; i++)
            v[i] = i < count ? (float)(i * 3 % 5 - 2) : NAN;
        const float drop = pd_apply_inverse(root, count, v, solution);
        for (int i = 0; i < count; i++) {
            const float rise = v[i] - (i > 0 ? v[i - 1] : 0);
            squares += rise * rise;
            ck_assert_float_eq_tol(solution[i], rise - (i + 1 < count ? v[i + 1] - v[i] : 0), 1e-5f);
        }
        ck_assert_float_eq_tol(drop, squares, 1e-2f);
    }
}
END_TEST

/* The unknowns are parameters 3 and 1, with the matrix [[5, 2], [2, 4]]. With the second held at 3, the first is
 * (11 - 2 * 3) / 5. */
START_TEST(some_parameters_are_solved_for_in_any_order_with_the_last_held)
{
    normal = (struct pd_normal){ .gram = { NAN, NAN, 4, NAN, NAN, NAN, NAN, 2, NAN, 5 } };
    pd_factor_load(&factor, &normal, (const int[]){ 3, 1 }, 2, 0);
    ck_assert(pd_factorise(&factor));
    double v[] = { 11, 0 };
    pd_solve_forward(&factor, 0, 1, v);
    v[1] = 3;
    pd_solve_backward(&factor, 1, v);
    ck_assert_double_eq_tol(v[0], 1, 1e-6);
    ck_assert_double_eq(v[1], 3);
}
END_TEST

/* The matrix is min(i, j), so each unknown but the last two is independent of those, and the one before them moves by
 * minus their sum. */
START_TEST(the_spread_from_the_last_unknowns_is_that_of_a_known_system)
{
    const int parameters = parameter_counts[_i], count = parameters - 3;
    const float covariance[PD_MAX_SLOW][PD_MAX_SLOW] = { { 4, 1 }, { 1, 9 } };
    for (int i = 1; i < parameters; i++)
        for (int j = 1; j <= i; j++)
            normal.gram[pd_triangle(i, j)] = (float)j;
    double spreads[PD_MAX_PARAMETERS];
    ck_assert(factorise(parameters, 0));
    pd_solve_variances(&factor, spreads, NULL);
    pd_solve_spreads(&factor, count, covariance, spreads);
    for (int i = 0; i < count; i++)
        ck_assert_double_eq_tol(spreads[i], i == count - 1 ? 15 : 0, 1e-9);
}
END_TEST

/* The matrix is min(i, j), so the first unknowns explain their number of every later entry. */
START_TEST(what_the_first_unknowns_explain_is_that_of_a_known_system)
{
    const int parameters = parameter_counts[_i], others = 7, count = parameters - 1 - others;
    double explained[PD_MAX_SLOW][PD_MAX_SLOW];
    set_system(parameters, (const double[PD_MAX_PARAMETERS]){ 0 }, 0);
    ck_assert(factorise(parameters, 0));
    pd_solve_explained(&factor, count, explained);
    for (int i = 0; i < others; i++)
        for (int j = 0; j < others; j++)
            ck_assert_double_eq_tol(explained[i][j] / unit_of(count + 1 + i) / unit_of(count + 1 + j), count, 1e-9);
}
END_TEST

START_TEST(a_small_matrix_is_inverted)
{
    enum { N = 5 };
    double matrix[N * N];
    for (int i = 0; i < N * N; i++)
        matrix[i] = 1 + fmin(i / N, i % N); // NOLINT(bugprone-integer-division): the row
    ck_assert_int_eq(pd_cholesky(matrix, N, 0), N);
    for (int i = 0; i < N; i++) {
        double column[N] = { 0 };
        column[i] = 1;
        pd_cholesky_solve(matrix, N, column);
        for (int j = 0; j < N; j++)
            ck_assert_double_eq_tol(column[j], i == j ? 2 - (i == N - 1) : -(abs(i - j) == 1), 1e-12);
    }
}
END_TEST

/* [[4, 2], [2, 2]] becomes [[6, 2], [2, 3]], which takes (1, -2) to (2, -4). */
START_TEST(damping_raises_the_diagonal_by_a_share)
{
    normal = (struct pd_normal){ .gram = { 20, -2, 4, 4, 2, 2 } };
    double step[2];
    ck_assert(factorise(3, 0.5));
    solve(step);
    ck_assert_double_eq_tol(step[0], 1, 1e-6);
    ck_assert_double_eq_tol(step[1], -2, 1e-6);
}
END_TEST

static const float unsolvable[][3] = {
    { 0, 0, 0 },   { 1, 0, 0 },   { 1, 2, 4 },   { 1, 1, 1 + FLT_EPSILON }, { 1, 2, 1 },        { -1, 0, 1 },
    { NAN, 0, 1 }, { 1, NAN, 1 }, { 1, 0, NAN }, { INFINITY, 0, 1 },        { 1, INFINITY, 1 }, { 1, 0, INFINITY },
};

START_TEST(a_singular_or_broken_matrix_is_refused)
{
    normal = (struct pd_normal){ .gram = { 1, 1, unsolvable[_i][0], 1, unsolvable[_i][1], unsolvable[_i][2] } };
    ck_assert(!factorise(3, 0));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("equations");
    TCase *tests = tcase_create("equations");
    suite_add_tcase(suite, tests);
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, the_fft_equals_the_direct_sum, 0, 16);
    tcase_add_loop_test(tests, step_cost_and_sigma_are_those_of_a_known_system, 0,
                        sizeof parameter_counts / sizeof *parameter_counts);
    tcase_add_loop_test(tests, the_inverse_root_solves_for_any_number_of_the_first_unknowns, 0,
                        sizeof parameter_counts / sizeof *parameter_counts);
    tcase_add_test(tests, some_parameters_are_solved_for_in_any_order_with_the_last_held);
    tcase_add_loop_test(tests, the_spread_from_the_last_unknowns_is_that_of_a_known_system, 2,
                        sizeof parameter_counts / sizeof *parameter_counts);
    tcase_add_loop_test(tests, what_the_first_unknowns_explain_is_that_of_a_known_system, 2,
                        sizeof parameter_counts / sizeof *parameter_counts);
    tcase_add_test(tests, a_small_matrix_is_inverted);
    tcase_add_test(tests, damping_raises_the_diagonal_by_a_share);
    tcase_add_loop_test(tests, a_singular_or_broken_matrix_is_refused, 0, sizeof unsolvable / sizeof *unsolvable);
    return suite;
}
