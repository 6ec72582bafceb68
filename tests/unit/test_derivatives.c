/* A backend's gradient and normal matrix against finite differences. Every error is measured against the lengths of the
 * two columns of [e J] whose product it is, so that one tolerance suits every parameter. */
#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/object.h"
#include "lib/estimator/setup.h"
#include "tests/support/bench.h"

static const struct {
    int frame_px, last_mode;
    double sampling, obscuration;
    struct pd_shift shift;
    bool is_point;
    double bandwidth_nm;
} layouts[] = {
    { 128, 15, 2.1, 0, { 0, 0 }, false, 0 },    /* the optical grid is the frame's */
    { 128, 11, 3, 0, { 9, -14 }, false, 0 },    /* it is smaller */
    { 200, 10, 3, 0, { -3, 2 }, false, 0 },     /* the frame is padded */
    { 128, 11, 2.5, 0.35, { 1, 0 }, false, 0 }, /* the pupil is a ring */
    { 128, 12, 1.9, 0, { 0, 5 }, false, 0 },    /* the transfer function aliases */
    { 101, 4, 2.2, 0, { -7, -7 }, false, 0 },   /* an odd size, and the fewest modes */
    { 128, 6, 2.4, 0, { 2, 1 }, false, 50 },    /* a passband */
    { 64, 11, 2.5, 0, { 3, -2 }, true, 0 },     /* a point */
    { 47, 8, 1.9, 0.3, { 0, 1 }, true, 0 },     /* which reaches the Nyquist frequency */
    { 40, 6, 2.5, 0, { 1, 1 }, true, 50 },      /* and has a passband, and no room for a halo */
    { 21, 6, 1.3, 0, { 1, -1 }, true, 0 },      /* coarse pixels */
};

#define FIRST_POINT 7

static struct pd_problem problem;
static struct pd_roi rois[PD_CHANNELS];
static struct pd_weighting weighting;
static struct pd_normal normal;
static float x[PD_MAX_PARAMETERS];
static int parameters;

static void free_problem(void)
{
    pd_problem_free(&problem);
}

/* Loads and weighs a pair, and sets `x` to its truth. */
static void load_with(int layout, struct pd_shift shift, double rms_rad)
{
    if (layouts[layout].is_point)
        bench_use_star();
    bench.settings.bandwidth_nm = layouts[layout].bandwidth_nm;
    bench.settings.frame_px = layouts[layout].frame_px;
    bench.settings.last_mode = layouts[layout].last_mode;
    bench.settings.sampling = layouts[layout].sampling;
    bench.settings.obscuration = layouts[layout].obscuration;
    bench.simulation.shift_x_px = shift.x_px;
    bench.simulation.shift_y_px = shift.y_px;
    bench_aberrate(rms_rad, 3);
    bench_expose();

    const struct pd_shape shape = pd_shape_of(&bench.settings);
    weighting = (struct pd_weighting){ 0 };
    ck_assert_ok(pd_settings_check(&bench.settings, NULL, &err));
    ck_assert_ok(pd_problem_init(&problem, &bench.settings, &shape, bench_backend(), PD_PURPOSE_SENSING, &err));
    ck_assert_ok(pd_problem_find_rois(&problem, &bench.pair, rois, &err));
    ck_assert_ok(pd_problem_load(&problem, rois, &err));
    struct pd_initial_guess guess = { .start[PD_PARAM_LOG_GAIN] = (float)log(bench.simulation.gain) };
    if (shape.is_point)
        ck_assert_ok(pd_object_model_of(&problem)->initial_guess(&problem, false, NULL, &weighting, &guess, &err));
    else
        ck_assert_ok(pd_weigh(&problem, &shift, &weighting, &err));

    parameters = pd_parameters_with_tail(&shape, 1);
    for (int parameter = 0; parameter < PD_MAX_PARAMETERS; parameter++)
        x[parameter] = guess.start[parameter];
    for (int noll = 4; noll <= bench.settings.last_mode; noll++)
        x[pd_parameter_of_mode(&shape, noll)] = (float)(bench.exposure.coefficients_nm[noll] / BENCH_NM_PER_RAD);
}

static void load(int layout)
{
    load_with(layout, layouts[layout].shift, 0.5);
}

/* A backend has only its column, and takes its value from the tables. */
static bool is_tabulated(int parameter)
{
    const struct pd_shape *shape = &problem.optics.shape;
    return parameter >= (shape->is_point ? shape->pupil_index : PD_SCENE_PARAMETERS) && parameter < shape->tilt_index;
}

static bool is_offset(int parameter)
{
    return !problem.optics.shape.is_point && parameter == PD_PARAM_OFFSET;
}

/* Far enough that the terms which vanish with the residual count. */
static void leave_the_minimum(void)
{
    const struct pd_shape *shape = &problem.optics.shape;
    for (int parameter = PD_PARAM_OFFSET; parameter < parameters; parameter++) {
        const float distance = is_offset(parameter) ? 100 : parameter < shape->tail_index ? 0.15f : 0.02f;
        x[parameter] += is_tabulated(parameter) ? 0 : distance * cosf((float)(parameter * parameter));
    }
    for (int parameter = PD_PARAM_BLUR; parameter < shape->pupil_index; parameter++)
        x[parameter] = fabsf(x[parameter]);
}

static void linearise(int free_parameters, struct pd_normal *into)
{
    ck_assert_ok(problem.backend->linearise(problem.legs[0].state, x, free_parameters, into, &err));
}

static struct pd_gradient gradient_beside(int parameter, float distance)
{
    struct pd_gradient gradient;
    const float centre = x[parameter];
    x[parameter] += distance;
    ck_assert_ok(problem.backend->gradient(problem.legs[0].state, x, parameters, &gradient, &err));
    x[parameter] = centre;
    return gradient;
}

/* The central difference by `parameter` of the cost and of the gradient. */
static void differentiate(int parameter, double *change)
{
    const bool is_background =
        problem.optics.shape.is_point && parameter >= PD_PARAM_BACKGROUND && parameter < PD_PARAM_BLUR;
    const bool is_tail = parameter >= problem.optics.shape.tail_index; /* its columns are short, against rounding */
    const float distance = is_offset(parameter) ? 20 : is_background ? 0.2f : is_tail ? 8e-3f : 2e-3f;
    const struct pd_gradient above = gradient_beside(parameter, distance),
                             below = gradient_beside(parameter, -distance);
    for (int i = 0; i < parameters; i++)
        change[i] = ((double)above.values[i] - below.values[i]) / (2 * distance);
}

static void assert_entry(int row, int column, double expected, double tolerance)
{
    const double got = pd_gram_entry(&normal, row, column);
    const double lengths = sqrt((double)normal.gram[pd_triangle(row, row)] * normal.gram[pd_triangle(column, column)]);
    if (!(fabs(got - expected) < tolerance * lengths && isfinite(lengths)))
        ck_abort_msg("entry (%d, %d) is %g against %g, with columns of length %g", row, column, got, expected, lengths);
}

static void assert_first_column(const struct pd_gradient *gradient)
{
    for (int parameter = 0; parameter < parameters; parameter++) {
        if (is_tabulated(parameter))
            ck_assert_float_eq(gradient->values[parameter], 0);
        else
            assert_entry(parameter, PD_PARAM_RESIDUAL, gradient->values[parameter], 1e-4);
    }
}

/* A scene's derivatives leave out a turn of the residual's phase, which moves it about under the mask. They are the
 * cost's own where there is none. */
static void lift_the_mask(void)
{
    const struct pd_taper everywhere = { -1, (float)problem.optics.shape.padded_px + 1, 1 };
    weighting.legs[0].weights.mask = (struct pd_window){ everywhere, everywhere };
    ck_assert_ok(pd_apply_weighting(&problem, &weighting, &err));
}

/* The first scene and the first point have their whole tail. */
START_TEST(the_gradient_is_half_the_derivative_of_the_cost)
{
    load(_i);
    if (_i == 0 || _i == FIRST_POINT)
        parameters = problem.optics.shape.parameters;
    leave_the_minimum();
    linearise(parameters, &normal);
    const struct pd_gradient gradient = gradient_beside(0, 0);
    assert_first_column(&gradient);
    for (int channel = 0; channel < PD_CHANNELS && !problem.optics.shape.is_point; channel++)
        ck_assert_float_eq_tol(normal.sharpness[channel] / gradient.sharpness[channel], 1, 1e-4f);
    lift_the_mask();
    linearise(parameters, &normal);
    for (int parameter = PD_PARAM_OFFSET; parameter < parameters; parameter++) {
        double change[PD_MAX_PARAMETERS] = { 0 };
        differentiate(parameter, change);
        if (is_tabulated(parameter))
            ck_assert_double_eq(change[PD_PARAM_RESIDUAL], 0);
        else
            assert_entry(parameter, PD_PARAM_RESIDUAL, change[PD_PARAM_RESIDUAL] / 2, 1e-3);
    }
}
END_TEST

static void use_noiseless_frames(void)
{
    bench.simulation.noisy = false;
    bench.simulation.read_noise_electrons = 10; /* keeps a point's faint wings from deciding */
}

/* By Gauss-Newton steps. Leaves the normal matrix there. */
static void find_the_minimum(void)
{
    static struct pd_factor factor;
    const struct pd_shape *shape = &problem.optics.shape;
    int indices[PD_MAX_PARAMETERS], unknowns = 0;
    for (int parameter = PD_PARAM_OFFSET; parameter < parameters; parameter++)
        if (!is_tabulated(parameter))
            indices[unknowns++] = parameter;
    for (int iteration = 0; iteration < (shape->is_point ? 8 : 2); iteration++) {
        double step[PD_MAX_PARAMETERS];
        linearise(parameters, &normal);
        for (int i = 0; i < unknowns; i++)
            step[i] = -pd_gram_entry(&normal, indices[i], PD_PARAM_RESIDUAL);
        pd_factor_load(&factor, &normal, indices, unknowns, 0);
        ck_assert(pd_factorise(&factor));
        pd_solve_forward(&factor, 0, unknowns, step);
        pd_solve_backward(&factor, unknowns, step);
        for (int i = 0; i < unknowns; i++)
            x[indices[i]] += (float)step[i];
    }
    linearise(parameters, &normal);
}

/* The gradient's derivative is J'J plus a term in e, which vanishes at the minimum of noiseless frames. A
 * point's keeps a few percent of it, since the simulator samples the pupil more finely. */
START_TEST(the_normal_matrix_is_the_derivative_of_the_gradient)
{
    use_noiseless_frames();
    load(_i);
    find_the_minimum();
    for (int row = PD_PARAM_OFFSET; row < parameters; row++) {
        double change[PD_MAX_PARAMETERS] = { 0 };
        differentiate(row, change);
        for (int column = PD_PARAM_OFFSET; column <= row && !is_tabulated(row); column++)
            if (!is_tabulated(column))
                assert_entry(row, column, change[column], layouts[_i].is_point ? 4e-2 : 5e-3);
    }
}
END_TEST

/* Of the logarithm of the light that the pupil passes. The tables hold that fixed, and leave it to a point's flux. */
static float light_derivative(int parameter)
{
    const struct pd_optics *optics = &problem.legs[0].optics;
    const int samples = pd_pupil_samples(&optics->shape);
    double power = 0, change = 0;
    for (int i = 0; i < samples; i++) {
        power += pow(optics->amplitude[i], 2);
        change += 2 * pow(optics->amplitude[i], 2) * optics->modes[parameter * samples + i];
    }
    return (float)(change / power) * pd_field_factor(&optics->shape, parameter, 0).re;
}

/* Adds `factor` times [e J]'e, under tables that are made for that value of one slow parameter. */
static void add_tabulated(int slow, float value, double factor, double *sums)
{
    static struct pd_normal beside;
    const int parameter = problem.parameters.slow_indices[slow];
    const bool is_point = problem.optics.shape.is_point;
    float tabulated[PD_MAX_SLOW] = { 0 }, state[PD_MAX_PARAMETERS];
    memcpy(state, x, sizeof state);
    for (int channel = 0; channel < PD_CHANNELS && is_point; channel++)
        state[PD_PARAM_LOG_FLUX + channel] += value * light_derivative(parameter);

    tabulated[slow] = value;
    ck_assert_ok(pd_tabulate(&problem, tabulated, &err));
    ck_assert_ok(pd_problem_find_rois(&problem, &bench.pair, rois, &err));
    ck_assert_ok(pd_problem_load(&problem, rois, &err));
    struct pd_weighting moved = weighting;
    if (!is_point)
        pd_weighting_set_windows(&moved, &problem);
    moved.legs[0].weights.mask = weighting.legs[0].weights.mask; /* a warp would narrow these */
    moved.legs[0].weights.view.window = weighting.legs[0].weights.view.window;
    ck_assert_ok(pd_apply_weighting(&problem, &moved, &err));
    ck_assert_ok(problem.backend->linearise(problem.legs[0].state, state, parameters, &beside, &err));
    for (int i = 0; i < parameters; i++)
        sums[i] += factor * pd_gram_entry(&beside, i, PD_PARAM_RESIDUAL);
}

/* A stretch also changes the frame's mean, which the view takes out. Its column leaves that to the offset. */
static void match_offset(int row, double *change)
{
    const double offset = (change[PD_PARAM_OFFSET] - pd_gram_entry(&normal, row, PD_PARAM_OFFSET)) /
                          pd_gram_entry(&normal, PD_PARAM_OFFSET, PD_PARAM_OFFSET);
    for (int i = 0; i < parameters; i++)
        change[i] -= offset * pd_gram_entry(&normal, i, PD_PARAM_OFFSET);
}

static double slow_tolerance(enum pd_slow kind)
{
    switch (kind) {
    case PD_SLOW_SAMPLING: /* the soft rim has corners, and its column is a difference over a tenth of a sample */
        return 0.05;
    case PD_SLOW_SCALE: /* the column has an image's exact derivative, and resampling only that of its short kernel */
        return 0.08;
    case PD_SLOW_FLAT_GRADIENT: /* the ramp is a sum of sines, which follows it to 1% */
        return 0.01;
    default: /* as for the fast parameters */
        return problem.optics.shape.is_point ? 4e-2 : 5e-3;
    }
}

static const int slow_layouts[] = { 0, 3, 6, FIRST_POINT, FIRST_POINT + 2 };

/* The channels are aligned, since a warp is about the frame's centre and its column about the shifted one: the
 * difference is a tilt. The wavefront is flat for the radius, whose column leaves out that the modes stretch. */
START_TEST(a_slow_column_is_the_derivative_by_its_tables)
{
    const bool is_radius = _i % 2;
    use_noiseless_frames();
    load_with(slow_layouts[_i / 2], (struct pd_shift){ 0, 0 }, is_radius ? 0 : 0.5);
    find_the_minimum();
    int checked = 0;
    for (int slow = 0; slow < problem.parameters.slow_count; slow++) {
        const struct pd_block *block = pd_slow_block(&problem.parameters, slow);
        const int row = problem.parameters.slow_indices[slow];
        if (!is_tabulated(row) || (block->published == PD_SLOW_SAMPLING) != is_radius)
            continue;
        const float distance = block->linear_range;
        double change[PD_MAX_PARAMETERS] = { 0 };
        add_tabulated(slow, distance, 0.5 / distance, change);
        add_tabulated(slow, -distance, -0.5 / distance, change);
        if (block->published == PD_SLOW_SCALE)
            match_offset(row, change);
        for (int column = PD_PARAM_OFFSET; column < parameters; column++)
            assert_entry(row, column, change[column], slow_tolerance(block->published));
        checked++;
    }
    const int of_scene = problem.optics.shape.is_point ? 0 : PD_SCENE_COLUMNS - PD_SCENE_PARAMETERS;
    ck_assert_int_eq(checked, is_radius ? 1 : PD_PUPIL_PARAMETERS - 1 + of_scene);
}
END_TEST

START_TEST(fewer_parameters_give_the_first_rows)
{
    static struct pd_normal whole;
    load(_i ? FIRST_POINT : 1);
    const struct pd_shape *shape = &problem.optics.shape;
    parameters = shape->mode_index + 1;
    memset(x + parameters, 0, (size_t)(PD_MAX_PARAMETERS - parameters) * sizeof *x);
    leave_the_minimum();
    linearise(shape->parameters, &whole);
    for (int some = parameters; some < shape->parameters; some += some < shape->tail_index + 8 ? 3 : 61) {
        memset(&normal, 0, sizeof normal);
        linearise(some, &normal);
        for (int row = 0; row < some; row++)
            for (int column = 0; column <= row; column++)
                assert_entry(row, column, whole.gram[pd_triangle(row, column)], 1e-4);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "derivatives");
    tcase_add_checked_fixture(tests, NULL, free_problem);
    tcase_add_loop_test(tests, the_gradient_is_half_the_derivative_of_the_cost, 0, COUNT(layouts));
    tcase_add_loop_test(tests, the_normal_matrix_is_the_derivative_of_the_gradient, 0, COUNT(layouts));
    tcase_add_loop_test(tests, a_slow_column_is_the_derivative_by_its_tables, 0, 2 * COUNT(slow_layouts));
    tcase_add_loop_test(tests, fewer_parameters_give_the_first_rows, 0, 2);
    return suite;
}
