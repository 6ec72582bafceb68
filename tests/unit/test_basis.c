/* Modes from a cube, against the shapes that the cube was drawn from. */
#include <string.h>

#include "lib/optics/fitted_modes.h"
#include "tests/support/bench.h"
#include "tests/support/oracle.h"

#define MAX_SIDE_PX 400
#define PLANES 12

static float cube[PLANES * MAX_SIDE_PX * MAX_SIDE_PX];
static struct pd_basis_table table;

static float *plane_at(int plane)
{
    return cube + (size_t)plane * bench.settings.basis.side_px * bench.settings.basis.side_px;
}

/* The mirror is a ring from the settings' obscuration out to `rim`. */
static void draw(double (*shape)(int plane, double x, double y), int side_px, double rim, float outside)
{
    bench.settings.basis = (struct pd_basis_cube){ cube, side_px, PLANES };
    for (int i = 0; i < side_px * side_px; i++) {
        const int column = i % side_px, row = i / side_px;
        const double x = (2 * column + 1.0) / side_px - 1, y = (2 * row + 1.0) / side_px - 1;
        const bool on_mirror = hypot(x, y) <= rim && hypot(x, y) >= bench.settings.obscuration;
        for (int plane = 0; plane < PLANES; plane++)
            plane_at(plane)[i] = on_mirror ? (float)shape(plane, x, y) : outside;
    }
}

/* In metres, as a mirror's maker might give them. */
static double scaled_zernike(int plane, double x, double y)
{
    return 1e-7 * (plane + 1) * (oracle_zernike(4 + plane, x, y) + 3 + 0.8 * x - 1.5 * y);
}

static double mixed_zernikes(int plane, double x, double y)
{
    return 0.8 * oracle_zernike(4 + plane, x, y) - 0.6 * oracle_zernike(4 + (plane + 5) % PLANES, x, y) + 2 - x;
}

/* A 4 x 4 grid without its corners; a neighbour follows by a fifth, and the far side not at all. */
static double actuator(int plane, double x, double y)
{
    static const int places[PLANES] = { 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14 };
    const int column = places[plane] % 4, row = places[plane] / 4;
    const double pitches = hypot(2 * x - column + 1.5, 2 * y - row + 1.5);
    return pitches < 2.5 ? pow(0.2, pitches * pitches) : 0;
}

static enum pd_status init(struct pd_error *err)
{
    struct pd_pupil pupil;
    pd_basis_free(&table);
    PD_TRY(pd_pupil_init(&pupil, &bench.settings, err));
    return pd_basis_init(&table, &pupil, err);
}

/* The largest error of any mode round a circle, where plane i should be Z(4 + i). */
static double error_at(double rho)
{
    double largest = 0, values[PD_MAX_MODE + 1];
    for (int step = 0; step < 97; step++) {
        const double x = rho * cos(step), y = rho * sin(step);
        pd_basis_values(&table, x, y, 0, values);
        for (int noll = PD_FIRST_MODE; noll <= bench.settings.last_mode; noll++) {
            const double error = fabs(values[noll] - oracle_zernike(noll, x, y));
            largest = isnan(error) || error > largest ? error : largest;
        }
    }
    return largest;
}

START_TEST(zernikes_come_back_with_unit_rms_out_past_the_rim)
{
    draw(scaled_zernike, _i / 2 ? 400 : 65, 1, _i % 2 ? NAN : 0);
    ck_assert_ok(init(&err));
    /* The modes reach 3 at the rim, and change by 1 in the last 4% of the radius. */
    ck_assert_double_lt(fmax(error_at(0.1), error_at(0.8)), 0.01);
    ck_assert_double_lt(fmax(error_at(0.98), error_at(1)), 0.04);
    ck_assert_double_lt(error_at(1.02), 0.1);
    for (int plane = 0; plane < PLANES; plane++)
        ck_assert_double_eq_tol(table.planes[plane].factor * 1e-7 * (plane + 1), 1, 0.003);
}
END_TEST

/* Sums over an apodised, lopsided pupil on a grid of the test's own. */
START_TEST(modes_have_unit_rms_and_no_piston_tip_or_tilt_under_the_pupils_light)
{
    enum { SIDE_PX = 90 };
    static float amplitude[SIDE_PX * SIDE_PX];
    double x[SIDE_PX * SIDE_PX], y[SIDE_PX * SIDE_PX], sums[PD_MAX_MODE + 1][4] = { 0 }, light = 0;
    for (int i = 0; i < SIDE_PX * SIDE_PX; i++) {
        const int row = i / SIDE_PX;
        x[i] = (2 * (i % SIDE_PX) + 1.0) / SIDE_PX - 1;
        y[i] = (2 * row + 1.0) / SIDE_PX - 1;
        amplitude[i] = (float)(fmax(1 - x[i] * x[i] - y[i] * y[i], 0) * (2 + x[i] + 0.7 * y[i] + x[i] * y[i]));
    }
    bench.settings.pupil = (struct pd_pupil_image){ amplitude, SIDE_PX, PD_FLIP_NONE, 0 };
    draw(actuator, 50, 1, NAN);
    ck_assert_ok(init(&err));
    for (int i = 0; i < SIDE_PX * SIDE_PX; i++) {
        double values[PD_MAX_MODE + 1];
        pd_basis_values(&table, x[i], y[i], 0, values);
        light += amplitude[i] * amplitude[i];
        for (int mode = 4; mode < 4 + PLANES; mode++)
            for (int k = 0; k < 4; k++)
                sums[mode][k] +=
                    amplitude[i] * amplitude[i] * values[mode] * (double[]){ 1, x[i], y[i], values[mode] }[k];
    }
    for (int mode = 4; mode < 4 + PLANES; mode++)
        for (int k = 0; k < 4; k++)
            ck_assert_double_eq_tol(sums[mode][k] / light, k == 3, 0.003);
}
END_TEST

START_TEST(planes_are_flipped_and_then_rotated)
{
    const double angle_rad = 0.5, x = 0.6, y = -0.3, u = _i == PD_FLIP_X ? -x : x, v = _i == PD_FLIP_Y ? -y : y;
    bench.settings.pupil = (struct pd_pupil_image){ .flip = _i, .rotation_deg = angle_rad * 180 / M_PI };
    draw(scaled_zernike, 64, 1, NAN);
    ck_assert_ok(init(&err));
    double values[PD_MAX_MODE + 1];
    pd_basis_values(&table, u * cos(angle_rad) - v * sin(angle_rad), u * sin(angle_rad) + v * cos(angle_rad), 0,
                    values);
    for (int noll = 4; noll < 4 + PLANES; noll++)
        ck_assert_double_eq_tol(values[noll], oracle_zernike(noll, x, y), 0.01);
}
END_TEST

/* The frames are made with Zernike modes, so the cube has no part in the truth. */
START_TEST(the_sensor_recovers_mixed_zernikes)
{
    double truth_nm[PD_MAX_MODE + 1];
    memcpy(truth_nm, bench.exposure.coefficients_nm, sizeof truth_nm);
    for (int plane = 0; plane < PLANES; plane++)
        bench.exposure.coefficients_nm[4 + plane] =
            0.8 * truth_nm[4 + plane] - 0.6 * truth_nm[4 + (plane + 7) % PLANES];
    bench_expose();
    memcpy(bench.exposure.coefficients_nm, truth_nm, sizeof truth_nm);
    draw(mixed_zernikes, 64, 1, 0);
    assert_right(bench_estimate(NULL));
}
END_TEST

START_TEST(the_sensor_recovers_actuators_behind_an_obscuration)
{
    bench.settings.obscuration = 0.25;
    bench.settings.pupil.rotation_deg = 20;
    draw(actuator, 80, 0.99, NAN);
    assert_right(bench_step(NULL));

    /* The simulator has its own copy, and no modes past the basis. */
    memset(cube, 0, sizeof cube);
    assert_right(bench_step(NULL));
    bench.exposure.coefficients_nm[4 + PLANES] = 1;
    ck_assert_int_eq(pd_simulator_render(bench.simulator, &bench.exposure, &bench.pair, NULL), PD_ERR_CONFIG);
}
END_TEST

START_TEST(unused_planes_mark_out_the_mirror_and_may_be_anything)
{
    draw(actuator, 64, 1, 0);
    plane_at(PLANES - 1)[32 * 64 + 32] = NAN;
    bench.settings.last_mode = 4;
    ck_assert_ok(init(&err));
}
END_TEST

/* Plane 2 is piston alone, and plane 7 a combination of others. */
START_TEST(dependent_planes_are_fitted_in_orthonormal_combinations)
{
    static struct pd_fitted_modes modes;
    struct pd_pupil pupil;
    draw(actuator, 64, 1, NAN);
    for (int i = 0; i < 64 * 64; i++) {
        plane_at(2)[i] = 0 * plane_at(2)[i] + 0.1F;
        plane_at(7)[i] = plane_at(1)[i] - 2 * plane_at(4)[i];
    }
    bench.settings.influence_nm = _i ? 3 : 0;
    ck_assert_ok(pd_pupil_init(&pupil, &bench.settings, &err));
    ck_assert_ok(pd_fitted_modes_init(&modes, &pupil, &err));
    ck_assert_int_eq(modes.last_mode, 3 + PLANES - 2);

    /* Any coefficients make the wavefront of their fitted modes, whose norm is its RMS. */
    float given[PD_MAX_MODE] = { 0 }, fitted_nm[PD_MAX_MODE], smallest[PD_MAX_MODE];
    for (int j = 0; j < PLANES + 2; j++)
        given[j] = sinf((float)(j * j + 1));
    pd_modes_to_fitted(&modes, given, PLANES + 2, fitted_nm);
    pd_modes_to_basis(&modes, fitted_nm, smallest);
    double count = 0, sums[3] = { 0 }, squares[3] = { 0 }, norm2 = 0;
    for (int i = 0; i < 100 * 100; i++) {
        const int row = i / 100;
        const double x = (i % 100 + 0.5) / 50 - 1, y = (row + 0.5) / 50 - 1;
        double own[PD_MAX_MODE + 1], fitted[PD_MAX_MODE + 1], paths[3] = { 0 };
        if (hypot(x, y) > 1)
            continue;
        pd_basis_values(&modes.basis, x, y, 0, own);
        pd_fitted_modes_values(&modes, x, y, 0, fitted);
        for (int mode = PD_FIRST_MODE; mode <= 3 + PLANES; mode++) {
            const double part = mode <= modes.last_mode ? fitted_nm[mode - PD_FIRST_MODE] * fitted[mode] : 0;
            paths[0] += mode >= 4 ? part : 0;
            paths[1] += given[mode - PD_FIRST_MODE] * own[mode] - part;
            paths[2] += smallest[mode - PD_FIRST_MODE] * own[mode] - part;
        }
        count++;
        for (int k = 0; k < 3; k++) {
            sums[k] += paths[k];
            squares[k] += paths[k] * paths[k];
        }
    }
    for (int mode = 4; mode <= modes.last_mode; mode++)
        norm2 += pow(fitted_nm[mode - PD_FIRST_MODE], 2);
    for (int k = 0; k < 3; k++)
        ck_assert_double_eq_tol((squares[k] / count - pow(sums[k] / count, 2)) / norm2, k == 0, k ? 1e-6 : 0.01);
    ck_assert_float_eq_tol(smallest[2 + 2], 0, 1e-3);
    ck_assert(modes.unseen[2 + 7] > 0 && !modes.is_hidden[2 + 7]);
    pd_fitted_modes_free(&modes);
}
END_TEST

/* Then draws a good cube for the next fault. */
static void assert_refused(const char *cause, const char *remedy)
{
    struct pd_error err;
    ck_assert_msg(init(&err) == PD_ERR_CONFIG, "accepted: %s", cause);
    ck_assert_msg(strstr(err.message, cause) && strstr(err.message, remedy), "%s", err.message);
    draw(mixed_zernikes, 64, 1, 0);
}

START_TEST(what_cannot_be_fitted_is_refused_with_its_plane_and_a_remedy)
{
    const char *const choose = "estimator.basis_planes = [first, last]";
    draw(mixed_zernikes, 64, 1, 0);
    plane_at(5)[20 * 64 + 30] = NAN;
    assert_refused("mode 9) is NaN inside the pupil, at column 30, row 20", choose);
    plane_at(0)[20 * 64 + 30] = INFINITY;
    assert_refused("mode 4) is infinite", choose);
    draw(mixed_zernikes, 64, 0.88, NAN);
    assert_refused("NaN inside the pupil", "crop");
    draw(mixed_zernikes, 64, 0.88, 0);
    assert_refused("does not cover", "that it was made for");
    draw(mixed_zernikes, 64, 0, 0);
    assert_refused("100.0%", "crop");
    bench.settings.basis.plane_count--;
    assert_refused("last_mode is 15, but the basis has only modes 4 to 14", "lower last_mode");
    bench.settings.basis.side_px = PD_MAX_BASIS_PX + 1;
    assert_refused("1025 px", "resample");
    bench.settings.basis.side_px = PD_MIN_BASIS_PX - 1;
    assert_refused("15 px", "resample");
    bench.settings.basis.planes = NULL;
    assert_refused("no planes", "");
    bench.settings.pupil.rotation_deg = NAN;
    assert_refused("rotation", "degrees");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "basis");
    tcase_add_loop_test(tests, zernikes_come_back_with_unit_rms_out_past_the_rim, 0, 4);
    tcase_add_test(tests, modes_have_unit_rms_and_no_piston_tip_or_tilt_under_the_pupils_light);
    tcase_add_loop_test(tests, planes_are_flipped_and_then_rotated, PD_FLIP_NONE, PD_FLIP_Y + 1);
    tcase_add_test(tests, the_sensor_recovers_mixed_zernikes);
    tcase_add_test(tests, the_sensor_recovers_actuators_behind_an_obscuration);
    tcase_add_test(tests, unused_planes_mark_out_the_mirror_and_may_be_anything);
    tcase_add_loop_test(tests, dependent_planes_are_fitted_in_orthonormal_combinations, 0, 2);
    tcase_add_test(tests, what_cannot_be_fitted_is_refused_with_its_plane_and_a_remedy);
    return suite;
}
