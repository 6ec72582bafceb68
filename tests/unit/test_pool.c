/* The pool of the slow parameters, on likelihoods whose posteriors are known. */
#include "lib/estimator/pool.h"
#include "lib/optics/optics.h"
#include "tests/support/bench.h"

static struct pd_parameters table;
static struct pd_pool pool;
static int slow; /* the diversity's scale */

static void set_up(void)
{
    bench_use_star();
    const struct pd_shape shape = pd_shape_of(&bench.settings);
    pd_parameters_init(&table, &shape, &bench.settings, 1);
    pool = (struct pd_pool){ 0 };
    slow = pd_diversity_slow(&table);
}

/* The pair shows every other slow parameter to be zero. */
static bool add(double mean, double sigma, enum pd_pooling pooling)
{
    struct pd_pair_evidence pair = { .pooling = pooling };
    for (int i = 0; i < slow; i++)
        pair.likelihood.information[i][i] = 1e12;
    pair.likelihood.information[slow][slow] = 1 / (sigma * sigma);
    pair.likelihood.vector[slow] = mean / (sigma * sigma);
    return pd_pool_add(&pool, &table, &pair);
}

static double density(double x, double sigma, double other_sigma)
{
    return exp(-x * x / (2 * (sigma * sigma + other_sigma * other_sigma))) / hypot(sigma, other_sigma);
}

START_TEST(the_error_bar_averages_over_both_priors)
{
    set_up();
    const double mean = _i ? 0.1 : 0.08, sigma = 0.03, wide_sigma = 0.15;
    add(mean, sigma, PD_POOLING_NEW);
    uint32_t wide_blocks = 0;
    const struct pd_slow_estimate estimate = pd_pool_choose(&pool, &table, UINT32_MAX, &wide_blocks);

    const double odds = density(mean, sigma, wide_sigma) / density(mean, sigma, 0) / exp(3.5);
    const double gain = 1 / (1 + pow(sigma / wide_sigma, 2)), chosen = _i ? gain * mean : 0;
    const double variance =
        (chosen * chosen + odds * (gain * sigma * sigma + pow(gain * mean - chosen, 2))) / (1 + odds);
    ck_assert_uint_eq(wide_blocks, (uint32_t)_i << table.slow_blocks[slow]);
    ck_assert_double_eq_tol(estimate.mean[slow], chosen, 1e-4);
    ck_assert_double_eq_tol(estimate.sigma[slow], sqrt(variance), 1e-3);
    const double about_zero = odds * (gain * sigma * sigma + pow(gain * mean, 2)) / (1 + odds);
    ck_assert_double_eq_tol(estimate.doubt[slow][slow] / about_zero, 1, 0.02);
}
END_TEST

START_TEST(a_block_that_may_not_widen_keeps_its_mean_and_is_in_doubt)
{
    set_up();
    add(0.1, 0.01, PD_POOLING_NEW);
    uint32_t wide_blocks = 0;
    const struct pd_slow_estimate estimate = pd_pool_choose(&pool, &table, 0, &wide_blocks);
    ck_assert_uint_eq(wide_blocks, 0);
    ck_assert_double_eq_tol(estimate.mean[slow], 0, 1e-3);
    ck_assert_double_eq_tol(estimate.sigma[slow], 0.1, 1e-3);
}
END_TEST

START_TEST(a_likelihood_that_is_no_number_gives_no_error_bar)
{
    set_up();
    pool.all.information[slow][slow] = NAN;
    uint32_t wide_blocks = 0;
    ck_assert(isnan(pd_pool_choose(&pool, &table, UINT32_MAX, &wide_blocks).sigma[slow]));
}
END_TEST

START_TEST(the_valley_moves_the_diversity_until_repeats_deny_it)
{
    set_up();
    const float chi2[PD_VALLEY_POINTS] = { 50, 50, -16, 50 };
    pd_pool_add_valley(&pool, chi2);
    double chances[PD_VALLEY_POINTS];
    const double odds = 0.1 * density(0.1, 0.15, 0) / sqrt(2 * M_PI) * exp(8 - 2.5);
    ck_assert_double_eq_tol(pd_pool_valley_chances(&pool, &table, 0, chances), odds / (1 + odds), 1e-4);
    uint32_t wide_blocks = 0;
    pd_pool_choose(&pool, &table, 0, &wide_blocks);
    ck_assert_uint_eq(wide_blocks, 1u << table.slow_blocks[slow]);

    add(0, 0.02, PD_POOLING_REPEAT);
    pd_pool_choose(&pool, &table, UINT32_MAX, &wide_blocks);
    ck_assert_uint_eq(wide_blocks, 0);
}
END_TEST

START_TEST(repeats_are_averaged_but_worth_a_few_pairs_and_crowd_out_no_other)
{
    set_up();
    add(0.1, 0.5, PD_POOLING_NEW);
    for (int pair = 0; pair < 2000; pair++)
        ck_assert(add(pair % 2 ? 0.5 : -0.3, 1, PD_POOLING_REPEAT));
    ck_assert_double_eq_tol(pool.repeats.information[slow][slow], 8, 0.2);
    ck_assert_double_eq_tol(pool.repeats.vector[slow] / pool.repeats.information[slow][slow], 0.1, 1e-3);
    ck_assert_double_eq_tol(pool.all.information[slow][slow] - pool.repeats.information[slow][slow], 4, 1e-9);
    pd_pool_discount(&pool);
    ck_assert_double_eq_tol(pool.all.information[slow][slow], 4 + 4 / (1 + 3 / 8.0), 1e-6);
}
END_TEST

START_TEST(an_unresolved_wavefront_adds_its_bias_to_the_error)
{
    set_up();
    struct pd_pair_evidence pair = { .unresolved_rad2 = 0.024 };
    pair.likelihood.information[slow][slow] = 1 / (0.04 * 0.04);
    pd_pool_add(&pool, &table, &pair);
    ck_assert_double_eq_tol(1 / sqrt(pool.all.information[slow][slow]), hypot(0.04, 0.03), 1e-6);
}
END_TEST

START_TEST(a_pair_from_another_instrument_starts_the_pool_afresh)
{
    set_up();
    for (int pair = 0; pair < 10; pair++)
        ck_assert(add(0, 0.001, PD_POOLING_REPEAT));
    ck_assert(!add(0.1, 0.001, PD_POOLING_NEW));
    ck_assert_double_eq_tol(pool.all.vector[slow] / pool.all.information[slow][slow], 0.1, 1e-9);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "pool");
    tcase_add_loop_test(tests, the_error_bar_averages_over_both_priors, 0, 2);
    tcase_add_test(tests, a_block_that_may_not_widen_keeps_its_mean_and_is_in_doubt);
    tcase_add_test(tests, a_likelihood_that_is_no_number_gives_no_error_bar);
    tcase_add_test(tests, the_valley_moves_the_diversity_until_repeats_deny_it);
    tcase_add_test(tests, repeats_are_averaged_but_worth_a_few_pairs_and_crowd_out_no_other);
    tcase_add_test(tests, an_unresolved_wavefront_adds_its_bias_to_the_error);
    tcase_add_test(tests, a_pair_from_another_instrument_starts_the_pool_afresh);
    return suite;
}
