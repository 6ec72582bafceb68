/* Checks each backend's gradient and normal matrix against the reference's, and times them, queued and singly. */
#include "tools/bench/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "lib/estimator/loading.h"
#include "lib/estimator/setup.h"
#include "lib/estimator/shift.h"
#include "lib/estimator/weighting.h"
#include "phasediv/clock.h"

#define TOLERANCE 5e-3
/* A queue lasts this long, so that the one wait at its end is under a hundredth of it. */
#define QUEUE_NS 2000000
#define MAX_QUEUE_LENGTH 500

struct test_case test_case_on_grid(struct test_case test_case, int grid_px)
{
    pd_shape_set_grid(&test_case.shape, test_case.settings, grid_px);
    return test_case;
}

/* Unless the tail is the longest, as many as a sensor fits on a calm bench. The published method fits no tail. */
static int parameters_of(const struct comparison *comparison, const struct pd_problem *problem)
{
    const int tail_step = comparison->has_longest_tail ? PD_TAIL_STEPS - 1 : 1;
    return pd_parameters_with_tail(&problem->optics.shape,
                                   problem->settings.metric == PD_METRIC_FOURIER ? 0 : tail_step);
}

/* The time does not depend on the state. This one is far from the minimum, so that no gradient is near zero. */
static void fill_state(int parameters, float x[PD_MAX_PARAMETERS])
{
    for (int parameter = 0; parameter < PD_MAX_PARAMETERS; parameter++)
        x[parameter] = parameter > 0 && parameter < parameters
                           ? 0.2f * cosf(2.0f * (float)parameter) / sqrtf((float)parameter)
                           : 0;
}

/* An entry is measured against the largest that it could be: the root of its two diagonal entries' product. */
static void compare_entry(struct candidate *candidate, int row, int column, float got)
{
    const float *gram = candidate->expected.gram;
    const double difference = fabs((double)got - gram[pd_triangle(row, column)]);
    const double scale = sqrt((double)gram[pd_triangle(row, row)] * gram[pd_triangle(column, column)]);
    const double error = difference == 0 ? 0 : difference / scale;
    if (error > candidate->error || isnan(error))
        candidate->error = error;
}

static enum pd_status check_tolerance(const struct candidate *candidate, const char *what, struct pd_error *err)
{
    const struct pd_shape *shape = &candidate->problem.optics.shape;
    if (candidate->error <= TOLERANCE)
        return PD_OK;
    return pd_fail(err, PD_ERR_DEVICE,
                   "%s, %d px on a grid of %d, modes to %d: its %s differs from the reference's by %.2g; expected at "
                   "most %g",
                   candidate->problem.backend->name, shape->width_px, shape->grid_px,
                   candidate->problem.settings.last_mode, what, candidate->error, TOLERANCE);
}

static enum pd_status check(struct candidate *candidate, enum pd_evaluation evaluation, struct pd_error *err)
{
    struct pd_problem *problem = &candidate->problem;
    const int parameters = candidate->parameters;
    float x[PD_MAX_PARAMETERS];
    fill_state(parameters, x);
    if (evaluation == PD_EVALUATION_GRADIENT) {
        struct pd_gradient gradient;
        PD_TRY(pd_problem_gradient(problem, x, parameters, &gradient, err));
        compare_entry(candidate, PD_PARAM_RESIDUAL, 0, gradient.values[PD_PARAM_RESIDUAL]);
        for (int i = 0; i < parameters - 1 - problem->parameters.slow_count; i++) {
            const int parameter = problem->parameters.fast_indices[i];
            compare_entry(candidate, parameter, 0, gradient.values[parameter]);
        }
        return check_tolerance(candidate, "gradient", err);
    }
    struct pd_normal normal;
    PD_TRY(pd_problem_linearise(problem, x, parameters, &normal, err));
    for (int row = 0; row < parameters; row++)
        for (int column = 0; column <= row; column++)
            compare_entry(candidate, row, column, normal.gram[pd_triangle(row, column)]);
    return check_tolerance(candidate, "normal matrix", err);
}

static enum pd_status load_problem(struct pd_problem *problem, const struct test_case *test_case, const char *backend,
                                   struct pd_error *err)
{
    struct pd_roi rois[PD_MAX_CHANNELS];
    PD_TRY(timing_check_interrupt(err));
    PD_TRY(pd_problem_init(problem, test_case->settings, &test_case->shape, backend, PD_PURPOSE_SENSING, err));
    PD_TRY(pd_problem_find_rois(problem, test_case->pair, rois, err));
    return pd_problem_load(problem, rois, err);
}

/* Every candidate takes the reference's weights, so that all of them compute the same cost. */
static enum pd_status add_against(struct comparison *comparison, struct pd_problem *reference,
                                  const struct test_case *test_case, const char *const *backends, int backend_count,
                                  struct pd_error *err)
{
    struct pd_shift shifts[PD_MAX_LEGS];
    struct pd_weighting weighting = { 0 };
    struct pd_normal expected = { 0 };
    float x[PD_MAX_PARAMETERS];
    const int parameters = parameters_of(comparison, reference);
    fill_state(parameters, x);
    for (int i = 0; i < reference->leg_count; i++) {
        struct pd_match match;
        PD_TRY(pd_match_channels(reference, &reference->legs[i], &match, err));
        shifts[i] = match.shift;
    }
    PD_TRY(pd_weigh(reference, shifts, &weighting, err));
    PD_TRY(pd_problem_linearise(reference, x, parameters, &expected, err));
    if (!(expected.gram[0] > 0))
        return pd_fail(err, PD_ERR_INPUT, "the first pair shows no structure above its noise");

    for (int i = 0; i < backend_count; i++) {
        struct candidate *candidate = comparison->count < TIMING_MAX_SUBJECTS ? calloc(1, sizeof *candidate) : NULL;
        if (!candidate)
            return pd_fail(err, PD_ERR_NOMEM, "no room for another backend");
        comparison->candidates[comparison->count++] = candidate;
        candidate->parameters = parameters;
        candidate->expected = expected;
        struct pd_problem *problem = &candidate->problem;
        PD_TRY(load_problem(problem, test_case, backends[i], err));
        memcpy(problem->root_filters, reference->root_filters,
               (size_t)problem->leg_count * (size_t)pd_band_size(&test_case->shape) * sizeof(float));
        PD_TRY(pd_apply_weighting(problem, &weighting, err));
        PD_TRY(check(candidate, PD_EVALUATION_GRADIENT, err));
        if (problem->backend != reference->backend)
            PD_TRY(check(candidate, PD_EVALUATION_NORMAL, err));
    }
    return PD_OK;
}

enum pd_status comparison_add(struct comparison *comparison, const struct bench *bench,
                              const struct test_case *test_case, const char *const *backends, int backend_count,
                              struct pd_error *err)
{
    struct pd_problem reference = { 0 };
    enum pd_status status = load_problem(&reference, test_case, bench->reference, err);
    if (status == PD_OK)
        status = add_against(comparison, &reference, test_case, backends, backend_count, err);
    pd_problem_free(&reference);
    return status;
}

struct measurement {
    struct comparison *comparison;
    enum pd_evaluation evaluation;
    enum timing_method method;
};

static enum pd_status repeat(const struct pd_problem *problem, enum pd_evaluation evaluation, const float *x,
                             int parameters, int count, struct pd_error *err)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        float own_x[PD_MAX_BACKEND_PARAMETERS];
        pd_leg_state(leg, x, 1, own_x);
        PD_TRY(problem->backend->repeat(leg->state, evaluation, own_x, pd_leg_parameters(leg, parameters), count, err));
    }
    return PD_OK;
}

static enum pd_status time_once(void *context, int subject, bool timed, struct pd_error *err)
{
    const struct measurement *measurement = context;
    struct candidate *candidate = measurement->comparison->candidates[subject];
    struct pd_problem *problem = &candidate->problem;
    int *queue_length = &candidate->queue_length[measurement->evaluation];
    const int count = measurement->method == TIME_DEVICE && *queue_length > 1 ? *queue_length : 1;
    float x[PD_MAX_PARAMETERS];
    struct pd_gradient gradient;
    struct pd_normal normal;
    const int parameters = candidate->parameters;
    fill_state(parameters, x);

    const int64_t start_ns = pd_monotonic_ns();
    if (measurement->method == TIME_DEVICE)
        PD_TRY(repeat(problem, measurement->evaluation, x, parameters, count, err));
    else if (measurement->evaluation == PD_EVALUATION_GRADIENT)
        PD_TRY(pd_problem_gradient(problem, x, parameters, &gradient, err));
    else
        PD_TRY(pd_problem_linearise(problem, x, parameters, &normal, err));
    const int64_t each_ns = (pd_monotonic_ns() - start_ns) / count;

    if (timed)
        latency_add(&candidate->times[measurement->evaluation][measurement->method], each_ns);
    if (measurement->method ==
        TIME_DEVICE) /* only ever longer, so that one interruption does not shorten the next queue */
        *queue_length = (int)fmax(count, fmin(MAX_QUEUE_LENGTH, QUEUE_NS / ((double)each_ns + 1)));
    return PD_OK;
}

enum pd_status comparison_run(struct comparison *comparison, enum pd_evaluation evaluation, enum timing_method method,
                              double seconds_each, struct pd_error *err)
{
    PD_TRY(time_interleaved(comparison->count, seconds_each, time_once,
                            &(struct measurement){ comparison, evaluation, method }, err));
    for (int i = 0; i < comparison->count; i++)
        PD_TRY(check(comparison->candidates[i], evaluation, err));
    return PD_OK;
}

void comparison_free(struct comparison *comparison)
{
    for (int i = 0; i < comparison->count; i++) {
        pd_problem_free(&comparison->candidates[i]->problem);
        free(comparison->candidates[i]);
    }
    comparison->count = 0;
}

json_t *candidate_figures(const struct candidate *candidate, enum pd_evaluation evaluation,
                          const struct candidate *baseline)
{
    const struct latency *times = candidate->times[evaluation];
    return json_pack(
        "{ss si sf so so so}", "backend", candidate->problem.backend->name, "grid_px",
        candidate->problem.optics.shape.grid_px, "relative_error", candidate->error, "device",
        figure_times(&times[TIME_DEVICE]), "call", figure_times(&times[TIME_CALL]), "speedup",
        figure_number(candidate_device_us(baseline, evaluation) / candidate_device_us(candidate, evaluation)));
}
