/* A search over the lattice of whole waves.
 *
 * Method: two segments' fringes are fitted the worse, the more waves their step is out, up to the coherence length. So
 * on the lattice the cost is near a quadratic form in the differences, much like the pistons' own normal matrix. A wave
 * each way on each segment gives its gradient, and Newton's step then says which segments are too low or too high.
 * Those may be a patch that no single move improves, so the rivals are that step rounded at every length, and a wave on
 * every set of segments above a level of it. Each is judged by the cost that one step from it would leave. */
#include "lib/estimator/waves.h"

#include <string.h>

#include "kernels/math/numerics.h"
#include "lib/estimator/coefficients.h"

#define PISTONS (PD_FIRST_BASIS_MODE - PD_FIRST_MODE) /* the first one's place among the coefficients */
/* The lead in chi-square that tells two fits apart. */
#define TOLD_CHI2 25
/* Far from the right minimum, a rival is not worth a descent unless it gains this share of the cost above the noise. */
#define MIN_GAIN_SHARE 0.01f
#define MAX_WAVES_AT_ONCE 4
#define LOST_CURVATURE_SHARE 0.3
#define LOST_REACH_WAVES 5
#define RIDGE 1e-3 /* holds the mean piston, and a segment in the dark */

/* A misfit that rises by this many times its noise, and this share of its excess, may hide a jump. */
#define RISE_SIGMAS 4
#define RISE_SHARE 0.1f

static int segment_count(const struct pd_problem *problem)
{
    return problem->settings.segments.count;
}

static bool is_seen(const struct pd_problem *problem, int k)
{
    return !problem->sampler.modes.is_hidden[PISTONS + k];
}

static void add_waves(const struct pd_problem *problem, const double *waves, float *x)
{
    float change_nm[PD_MAX_MODE] = { 0 };
    for (int k = 0; k < segment_count(problem); k++)
        change_nm[PISTONS + k] = (float)(waves[k] * problem->settings.wavelength_nm);
    pd_add_coefficients(problem, change_nm, PISTONS + segment_count(problem), x);
}

static void find_pistons(const struct pd_problem *problem, const float *x, double *pistons_waves)
{
    float coefficients[PD_MAX_MODE];
    pd_coefficients_of(problem, x, coefficients);
    for (int k = 0; k < segment_count(problem); k++)
        pistons_waves[k] = coefficients[PISTONS + k] / problem->settings.wavelength_nm;
}

/* Of the pistons, once each is brought to within a wave above `lowest`. */
static double wrapped_variance(const struct pd_problem *problem, const double *pistons_waves, double lowest)
{
    double count = 0, sum = 0, squares = 0;
    for (int k = 0; k < segment_count(problem); k++) {
        const double above = pistons_waves[k] - lowest - floor(pistons_waves[k] - lowest);
        count += is_seen(problem, k);
        sum += is_seen(problem, k) ? above : 0;
        squares += is_seen(problem, k) ? above * above : 0;
    }
    return squares - sum * sum / count;
}

void pd_wrap_pistons(const struct pd_problem *problem, const float *other, float *x)
{
    const int count = segment_count(problem);
    double pistons_waves[PD_MAX_SEGMENTS], waves[PD_MAX_SEGMENTS] = { 0 }, least = INFINITY, lowest = 0;
    find_pistons(problem, x, pistons_waves);
    if (other)
        find_pistons(problem, other, waves);
    for (int k = 0; k < count; k++)
        pistons_waves[k] -= waves[k];
    for (int k = 0; k < count; k++) {
        const double variance = wrapped_variance(problem, pistons_waves, pistons_waves[k]);
        lowest = variance < least && is_seen(problem, k) ? pistons_waves[k] : lowest;
        least = is_seen(problem, k) ? fmin(least, variance) : least;
    }
    for (int k = 0; k < count; k++)
        waves[k] = is_seen(problem, k) ? -floor(pistons_waves[k] - lowest) : 0;
    add_waves(problem, waves, x);
}

struct comparison {
    const struct pd_minimiser *minimiser;
    int count, seen[PD_MAX_SEGMENTS]; /* the segments in the light */
    float best_misfit;                /* among the rivals */
    float best_x[PD_MAX_PARAMETERS];
};

static enum pd_status judge(struct comparison *comparison, const double *waves, bool is_rival, float *misfit,
                            struct pd_error *err)
{
    struct pd_problem *problem = comparison->minimiser->problem;
    const struct pd_linearisation *here = comparison->minimiser->here;
    struct pd_gradient gradient;
    struct pd_fit fit;
    float x[PD_MAX_PARAMETERS];
    memcpy(x, here->x, sizeof x);
    add_waves(problem, waves, x);
    PD_TRY(pd_problem_gradient(problem, x, here->parameters, &gradient, err));
    comparison->minimiser->budget->iterations++;
    pd_fit_step(here, problem, &gradient, true, &fit);
    *misfit = fit.misfit;
    if (is_rival && fit.misfit < comparison->best_misfit) {
        comparison->best_misfit = fit.misfit;
        memcpy(comparison->best_x, x, sizeof x);
    }
    return PD_OK;
}

/* Writes, for each segment in the light, how much better it is a wave higher than a wave lower, and how
 * much worse those are on average than where it is. */
static enum pd_status try_singly(struct comparison *comparison, float own_misfit, double *pulls, double *curvatures,
                                 struct pd_error *err)
{
    for (int i = 0; i < comparison->count; i++) {
        double waves[PD_MAX_SEGMENTS] = { 0 };
        pulls[i] = curvatures[i] = 0;
        for (int sign = -1; sign <= 1; sign += 2) {
            float misfit;
            waves[comparison->seen[i]] = sign;
            PD_TRY(judge(comparison, waves, true, &misfit, err));
            pulls[i] -= sign * (double)misfit;
            curvatures[i] += (misfit - own_misfit) / 2;
        }
    }
    return PD_OK;
}

/* Turns the pulls into Newton's step, on no particular scale. */
static void solve_step(const struct comparison *comparison, double *pulls)
{
    const struct pd_problem *problem = comparison->minimiser->problem;
    const struct pd_normal *normal = &comparison->minimiser->here->normal;
    const struct pd_shape *shape = &problem->optics.shape;
    const int count = comparison->count, first = shape->mode_index - (shape->is_point ? PISTONS : 0);
    const ptrdiff_t pitch = pd_coefficient_count(problem);
    const float *wavefronts = problem->sampler.modes.to_fitted + PISTONS;
    double *matrix = comparison->minimiser->trial->factor.scratch, trace = 0;
    for (int i = 0; i < count; i++) {
        memset(matrix + (ptrdiff_t)i * count, 0, (size_t)count * sizeof *matrix);
        for (int row = first; row < shape->tail_index; row++) {
            double response = 0;
            for (int column = first; column < shape->tail_index; column++)
                response += (double)pd_gram_entry(normal, row, column) *
                            wavefronts[(column - shape->mode_index + PISTONS) * pitch + comparison->seen[i]];
            for (int j = 0; j <= i; j++)
                matrix[i * count + j] +=
                    response * wavefronts[(row - shape->mode_index + PISTONS) * pitch + comparison->seen[j]];
        }
        trace += matrix[i * count + i];
    }
    double mean = 0;
    for (int i = 0; i < count; i++) {
        matrix[i * count + i] += RIDGE * trace / count;
        mean += pulls[i] / count;
    }
    for (int i = 0; i < count; i++)
        pulls[i] -= mean;
    if (pd_cholesky(matrix, count, 0) == count)
        pd_cholesky_solve(matrix, count, pulls);
}

/* The highest segment that has not moved goes up next. Writes the step's median. */
static enum pd_status try_levels(struct comparison *comparison, const double *step, double *median,
                                 struct pd_error *err)
{
    double waves[PD_MAX_SEGMENTS] = { 0 };
    for (int moved = 1; moved < comparison->count; moved++) {
        int next = -1;
        for (int i = 0; i < comparison->count; i++)
            if (waves[comparison->seen[i]] == 0 && (next < 0 || step[i] > step[next]))
                next = i;
        waves[comparison->seen[next]] = 1;
        *median = moved == (comparison->count + 1) / 2 ? step[next] : *median;
        float misfit;
        PD_TRY(judge(comparison, waves, true, &misfit, err));
    }
    return PD_OK;
}

/* As the step lengthens, one segment at a time is rounded to its next wave. That ends once it stops paying. */
static enum pd_status try_lengths(struct comparison *comparison, const double *step, double median, float own_misfit,
                                  struct pd_error *err)
{
    double waves[PD_MAX_SEGMENTS] = { 0 };
    float lowest = own_misfit;
    for (int fruitless = 0; 3 * fruitless < comparison->count;) {
        int next = 0;
        double urgency = 0;
        for (int i = 0; i < comparison->count; i++) {
            const double own = fabs(step[i] - median) / (fabs(waves[comparison->seen[i]]) + 0.5);
            next = own > urgency ? i : next;
            urgency = fmax(urgency, own);
        }
        double *wave = &waves[comparison->seen[next]];
        if (!(urgency > 0) || fabs(*wave) >= MAX_WAVES_AT_ONCE)
            break;
        *wave += step[next] > median ? 1 : -1;
        float misfit;
        PD_TRY(judge(comparison, waves, true, &misfit, err));
        fruitless = misfit < lowest ? 0 : fruitless + 1;
        lowest = fminf(lowest, misfit);
    }
    return PD_OK;
}

/* A segment that is out by more than the coherence length makes no fringes where the frames have them, so a wave either
 * way means little to it. It is tried all about the others, in half waves, since the fringes' sidelobes alternate. */
static enum pd_status try_lost(struct comparison *comparison, const double *curvatures, struct pd_error *err)
{
    const struct pd_problem *problem = comparison->minimiser->problem;
    double pistons_waves[PD_MAX_SEGMENTS], waves[PD_MAX_SEGMENTS] = { 0 }, mean = 0;
    int lost = 0;
    for (int i = 0; i < comparison->count; i++) {
        lost = curvatures[i] < curvatures[lost] ? i : lost;
        mean += curvatures[i] / comparison->count;
    }
    if (curvatures[lost] > LOST_CURVATURE_SHARE * mean)
        return PD_OK;
    find_pistons(problem, comparison->minimiser->here->x, pistons_waves);
    const int k = comparison->seen[lost], centre = (int)lround(-2 * pistons_waves[k]);
    for (int halves = centre - 2 * LOST_REACH_WAVES; halves <= centre + 2 * LOST_REACH_WAVES; halves++) {
        float misfit;
        waves[k] = halves / 2.0;
        if (fabs(waves[k]) > 1)
            PD_TRY(judge(comparison, waves, true, &misfit, err));
    }
    return PD_OK;
}

enum pd_status pd_compare_waves(const struct pd_minimiser *minimiser, float *x, enum pd_waves *outcome,
                                struct pd_error *err)
{
    const struct pd_linearisation *here = minimiser->here;
    struct comparison comparison = { .minimiser = minimiser, .best_misfit = INFINITY };
    *outcome = PD_WAVES_UNTOLD;
    if (!here->solvable)
        return PD_OK;
    for (int k = 0; k < segment_count(minimiser->problem); k++)
        if (is_seen(minimiser->problem, k))
            comparison.seen[comparison.count++] = k;

    float own_misfit;
    double step[PD_MAX_SEGMENTS] = { 0 }, curvatures[PD_MAX_SEGMENTS] = { 0 }, median = 0;
    PD_TRY(judge(&comparison, (const double[PD_MAX_SEGMENTS]){ 0 }, false, &own_misfit, err));
    PD_TRY(try_singly(&comparison, own_misfit, step, curvatures, err));
    PD_TRY(try_lost(&comparison, curvatures, err));
    solve_step(&comparison, step);
    PD_TRY(try_levels(&comparison, step, &median, err));
    if (comparison.best_misfit < own_misfit)
        PD_TRY(try_lengths(&comparison, step, median, own_misfit, err));

    const float lead = comparison.best_misfit - own_misfit;
    const float told = TOLD_CHI2 * here->learnt.noise_scale / here->expected_cost;
    if (lead < -MIN_GAIN_SHARE * fmaxf(own_misfit - 1, 0) - TOLD_CHI2 / 5.0f / here->expected_cost) {
        memcpy(x, comparison.best_x, sizeof comparison.best_x);
        *outcome = PD_WAVES_MOVED;
    } else if (lead > told) {
        *outcome = PD_WAVES_TOLD;
    }
    return PD_OK;
}

/* A mirror that is not yet phased is about to be moved by whole waves, announced or not. */
bool pd_waves_are_in_doubt(const struct pd_problem *problem, const struct pd_fit *fit, float last_misfit,
                           float expected_cost)
{
    if (!pd_searches_waves(problem))
        return false;
    double pistons_waves[PD_MAX_SEGMENTS];
    find_pistons(problem, fit->x, pistons_waves);
    for (int k = 0; k < segment_count(problem); k++)
        if (fabs(pistons_waves[k]) > 0.5)
            return true;
    const float usual = fmaxf(last_misfit, 1);
    return fit->misfit > usual * (1 + RISE_SIGMAS * 2 / sqrtf(expected_cost)) + RISE_SHARE * (usual - 1);
}
