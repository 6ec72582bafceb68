/* The response matrix, its inverse, and the match of the pupil, from results that are made up here. */
#include <math.h>
#include <string.h>

#include "kernels/math/random.h"
#include "lib/calibrate/pupil_match.h"
#include "lib/optics/zernike.h"
#include "tests/support/suite.h"

enum { LAST_MODE = 15, MODES = LAST_MODE - 1, MAX_COMMANDS = 24 };

#define NOISE_NM 0.5
#define POKE 20.0

static double truth_nm[MODES][MAX_COMMANDS];
static struct pd_response response;
static struct pd_random generator;

static void set_up(void)
{
    memset(truth_nm, 0, sizeof truth_nm);
    generator = pd_random_seeded(1, PD_STREAM_NOISE);
}

static void tear_down(void)
{
    pd_response_free(&response);
}

static double rest_nm(int mode)
{
    return 10.0 * mode - 40;
}

static void add_pair(const double *commands)
{
    struct pd_result result = { .valid = true };
    for (int mode = 0; mode < MODES; mode++) {
        double nm = rest_nm(mode) + NOISE_NM * pd_random_normal(&generator);
        for (int k = 0; k < response.command_count; k++)
            nm += truth_nm[mode][k] * commands[k];
        result.coefficients_nm[mode] = (float)nm;
        result.sigma_nm[mode] = (float)NOISE_NM;
    }
    pd_response_add(&response, commands, &result);
}

enum design { PUSH_PULL, PUSH_AFTER_REST, ALL_AT_ONCE, PUSH_ALONE };

static int poke(enum design design, int command_count)
{
    ck_assert_ok(pd_response_init(&response, MODES, command_count, &err));
    for (int pair = 0; pair < 2 * command_count; pair++) {
        double commands[MAX_COMMANDS] = { 0 };
        commands[pair / 2] = pair % 2 || design == PUSH_ALONE ? POKE : design == PUSH_PULL ? -POKE : 0;
        for (int k = 0; k < command_count && design == ALL_AT_ONCE; k++)
            commands[k] = POKE * pd_random_normal(&generator);
        add_pair(commands);
    }
    return pd_response_solve(&response);
}

static void draw_truth(int command_count)
{
    for (int mode = 0; mode < MODES; mode++)
        for (int k = 0; k < command_count; k++)
            truth_nm[mode][k] = pd_random_normal(&generator);
}

START_TEST(each_design_gives_the_matrix_within_its_uncertainty)
{
    draw_truth(MAX_COMMANDS);
    ck_assert_int_eq(poke(_i, MAX_COMMANDS), -1);
    double squares = 0;
    for (int mode = 0; mode < MODES; mode++) {
        ck_assert_double_eq_tol(response.rest_nm[mode], rest_nm(mode), 4 * response.rest_sigma_nm[mode]);
        for (int k = 0, at = mode * MAX_COMMANDS; k < MAX_COMMANDS; k++, at++)
            squares += pow((response.matrix_nm[at] - truth_nm[mode][k]) / response.sigma_nm[at], 2);
    }
    ck_assert_double_eq_tol(sqrt(squares / (MODES * MAX_COMMANDS)), 1, 0.2);
    ck_assert_double_eq_tol(response.scatter_nm / response.noise_nm, 1, 0.2);
}
END_TEST

START_TEST(pushes_alone_cannot_be_told_from_the_rest)
{
    ck_assert_int_eq(poke(PUSH_ALONE, 5), 4);
}
END_TEST

START_TEST(the_inverse_gives_the_commands_back_and_leaves_a_dead_actuator_alone)
{
    enum { COMMANDS = 8, DEAD = 3 };
    draw_truth(COMMANDS);
    for (int mode = 0; mode < MODES; mode++)
        truth_nm[mode][DEAD] = 0;
    ck_assert_int_eq(poke(PUSH_PULL, COMMANDS), -1);
    double inverse[COMMANDS * MODES];
    struct pd_inversion inversion;
    ck_assert_ok(pd_response_invert(&response, 1e-6, inverse, &inversion, &err));
    ck_assert_int_eq(inversion.kept, COMMANDS - 1);
    ck_assert_int_eq(inversion.lost_in_noise, 1);
    for (int out = 0; out < COMMANDS; out++) {
        for (int k = 0; k < COMMANDS; k++) {
            double command = 0;
            for (int mode = 0; mode < MODES; mode++)
                command += inverse[out * MODES + mode] * truth_nm[mode][k];
            ck_assert_double_eq_tol(command, out == k && k != DEAD, 0.05);
        }
    }
    ck_assert_ok(pd_response_invert(&response, 0.6, inverse, &inversion, &err));
    ck_assert(inversion.kept < COMMANDS - 1 && inversion.weakest_share > 0.6);
}
END_TEST

START_TEST(a_transformed_mode_has_at_each_transformed_point_the_value_that_it_had)
{
    const struct pd_isometry isometry = { _i % 2, 37.0 * _i };
    double x = 0.3, y = -0.55, before[PD_MAX_MODE + 1], after[PD_MAX_MODE + 1];
    pd_zernike_values(PD_MAX_MODE, x, y, before);
    pd_isometry_apply(isometry, &x, &y);
    pd_zernike_values(PD_MAX_MODE, x, y, after);
    for (int noll = 2; noll <= PD_MAX_ZERNIKE; noll++) {
        double same, other;
        const int partner = pd_isometry_apply_to_mode(isometry, noll, &same, &other);
        ck_assert_double_eq_tol(same * after[noll] + other * after[partner], before[noll], 1e-9);
    }
}
END_TEST

static struct pd_pupil_match match_through(struct pd_isometry isometry, bool wrong_sign, const int *nolls, int count)
{
    for (int k = 0; k < count; k++) {
        double same, other;
        const int partner = pd_isometry_apply_to_mode(isometry, nolls[k], &same, &other);
        const double gain = wrong_sign && pd_zernike_order(nolls[k]) % 2 == 0 ? -0.8 : 0.8;
        truth_nm[nolls[k] - PD_FIRST_MODE][k] += gain * same;
        truth_nm[partner - PD_FIRST_MODE][k] += gain * other;
    }
    ck_assert_int_eq(poke(PUSH_PULL, count), -1);
    return pd_match_pupil(&response, nolls, 4);
}

START_TEST(any_isometry_is_found_with_either_sign)
{
    const struct pd_isometry isometry = { _i & 1, -170 + 43.0 * _i };
    const struct pd_pupil_match match = match_through(isometry, _i & 2, (int[]){ 2, 4, 5, 6, 7, 8, 9, 10, 11 }, 9);
    ck_assert(match.knows_sign && match.knows_isometry);
    ck_assert_int_eq(match.poke_count, 8);
    ck_assert(match.sign_is_wrong == !!(_i & 2) && match.isometry.mirrored == isometry.mirrored);
    ck_assert_double_eq_tol(match.isometry.angle_deg, isometry.angle_deg, fmin(1, 4 * match.angle_sigma_deg));
    ck_assert_double_eq_tol(match.gain, 0.8, fmin(0.03, 4 * match.gain_sigma));
}
END_TEST

static const struct {
    int nolls[3], count;
    bool knows_sign, knows_isometry;
} few_pokes[] = {
    { { 4 }, 1, true, false },    { { 5, 6 }, 2, false, false }, { { 4, 5, 6 }, 3, true, false },
    { { 7, 8 }, 2, false, true }, { { 4, 7 }, 2, true, false },  { { 4, 7, 8 }, 3, true, true },
};

START_TEST(too_few_pokes_decide_only_what_they_can)
{
    const struct pd_pupil_match match =
        match_through((struct pd_isometry){ true, 90 }, true, few_pokes[_i].nolls, few_pokes[_i].count);
    ck_assert(match.explains);
    ck_assert_int_eq(match.knows_sign, few_pokes[_i].knows_sign);
    ck_assert_int_eq(match.knows_isometry, few_pokes[_i].knows_isometry);
}
END_TEST

START_TEST(modes_in_another_order_or_a_still_mirror_explain_nothing)
{
    const int nolls[] = { 4, 5, 6, 7, 8, 9, 10 };
    for (int k = 0; k < 7 && _i; k++)
        truth_nm[nolls[k] + 3 - PD_FIRST_MODE][k] = 1;
    ck_assert_int_eq(poke(PUSH_PULL, 7), -1);
    ck_assert(!pd_match_pupil(&response, nolls, 4).explains);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("calibrate_response");
    TCase *tests = tcase_create("calibrate_response");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 300);
    tcase_add_loop_test(tests, each_design_gives_the_matrix_within_its_uncertainty, PUSH_PULL, PUSH_ALONE);
    tcase_add_test(tests, pushes_alone_cannot_be_told_from_the_rest);
    tcase_add_test(tests, the_inverse_gives_the_commands_back_and_leaves_a_dead_actuator_alone);
    tcase_add_loop_test(tests, a_transformed_mode_has_at_each_transformed_point_the_value_that_it_had, 0, 4);
    tcase_add_loop_test(tests, any_isometry_is_found_with_either_sign, 0, 8);
    tcase_add_loop_test(tests, too_few_pokes_decide_only_what_they_can, 0, sizeof few_pokes / sizeof *few_pokes);
    tcase_add_loop_test(tests, modes_in_another_order_or_a_still_mirror_explain_nothing, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
