/* One linearisation: its step, its error bars and what it teaches the prior.
 *
 * Gauss-Newton on the cost and the prior together. The slow parameters come last in the factor, so its leading block
 * steps with them held, and what that leaves is what the pair says of them alone. */
#include "lib/estimator/fit.h"

#include <string.h>

#include "kernels/math/simd.h"
#include "phasediv/clock.h"

/* The noise is itself measured, to about this factor in variance. */
#define NOISE_TOLERANCE 1.15
/* Were an unexplained cost spread over more modes than this, each longer tail would make a case for the next. */
#define MAX_MIMICKING_MODES 100
/* A prior has settled once learning changes no variance by more than this factor. */
#define SETTLED_FACTOR 1.5f

void pd_linearisation_set_full(struct pd_linearisation *linearisation, const struct pd_problem *problem,
                               const struct pd_prior *prior, const struct pd_weighting *weighting)
{
    linearisation->prior = *prior;
    linearisation->parameters = pd_parameters_with_tail(&problem->optics.shape, prior->tail_step);
    memset(linearisation->prior_mean, 0, pd_used_bytes(problem));
    memset(linearisation->prior_excess, 0, pd_used_bytes(problem));
    linearisation->is_full = true;
    linearisation->inverse_root = NULL;
    linearisation->pooling = PD_POOLING_NEW;
    linearisation->may_widen = true;
    linearisation->mimicry = PD_MIMICRY;
    linearisation->expected_cost = weighting->expected_cost;
    linearisation->rim_cost = pd_rim_cost(weighting, problem);
}

void pd_copy_normal(struct pd_normal *to, const struct pd_normal *from, int parameters)
{
    memcpy(to->gram, from->gram, (size_t)pd_triangle(parameters, 0) * sizeof *to->gram);
    memcpy(to->sharpness, from->sharpness, sizeof to->sharpness);
    to->informed_cost = from->informed_cost;
    to->informed_weight = from->informed_weight;
}

/* What the model cannot explain is not noise, and does not average out over the pixels. A share of it looks like the
 * wavefront, and is spread over the fitted modes. That widens the error bars, and gives the prior more weight.
 * A bright point's wings pass for noise in its background, which hides the rim's part from the cost. */
static float noise_scale(const struct pd_origin *origin, const struct pd_problem *problem, double cost,
                         float concentration)
{
    const double unexplained = fmax(cost - NOISE_TOLERANCE * origin->expected_cost, origin->rim_cost);
    const int modes = origin->parameters - problem->optics.shape.mode_index;
    return (float)(fmax(cost / origin->expected_cost, 1) * concentration +
                   origin->mimicry * unexplained / fmin(modes, MAX_MIMICKING_MODES));
}

static struct pd_origin origin_of(const struct pd_linearisation *linearisation)
{
    return (struct pd_origin){ .x = linearisation->x,
                               .variance = linearisation->variance,
                               .parameters = linearisation->parameters,
                               .doubt = linearisation->doubt,
                               .concentration = linearisation->learnt.concentration,
                               .mimicry = linearisation->mimicry,
                               .expected_cost = linearisation->expected_cost,
                               .rim_cost = linearisation->rim_cost,
                               .lit_misfit = pd_lit_misfit(&linearisation->normal) };
}

/* With d the slow parameters less what is tabulated, the residual is e + J d. Writes what that adds to each entry of
 * the Gram matrix's first column. `sign` is 1 if the matrix is without it, and -1 if with. */
static void find_remainder(struct pd_linearisation *linearisation, const struct pd_problem *problem, float sign)
{
    const struct pd_parameters *table = &problem->parameters;
    float *remainder = linearisation->remainder, differences[PD_MAX_SLOW];
    memset(remainder, 0, sizeof linearisation->remainder);
    for (int slow = 0; slow < table->slow_count; slow++) {
        const int index = table->slow_indices[slow];
        differences[slow] =
            pd_slow_block(table, slow)->linear_range > 0 ? linearisation->x[index] - problem->tabulated[slow] : 0;
    }
    for (int i = 1; i < linearisation->parameters; i++) {
        float sum = 0;
        for (int slow = 0; slow < table->slow_count; slow++)
            sum += differences[slow] * pd_gram_entry(&linearisation->normal, i, table->slow_indices[slow]);
        remainder[i] = sum;
    }
    for (int slow = 0; slow < table->slow_count; slow++) {
        const int index = table->slow_indices[slow];
        remainder[0] +=
            differences[slow] * (2 * pd_gram_entry(&linearisation->normal, index, 0) + sign * remainder[index]);
    }
}

/* Writes half the gradient of the prior's term at x, by parameter, and returns the term. */
PD_VECTORISED static double prior_term(const struct pd_linearisation *linearisation, const struct pd_parameters *table,
                                       const float *x, double *gradient)
{
    const struct pd_likelihood *pool = &linearisation->prior.pool.all;
    const double scale = linearisation->prior.noise_scale;
    const int parameters = linearisation->parameters;
    double sum = 0, slow[PD_MAX_SLOW] = { 0 };
    for (int i = 0; i < table->slow_count; i++)
        slow[i] = x[table->slow_indices[i]];
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < parameters; i++) {
        const double offset = x[i] - linearisation->prior_mean[i];
        gradient[i] = scale * linearisation->precision[i] * offset;
        sum += gradient[i] * offset;
    }
    for (int i = 0; i < table->slow_count; i++) {
        double pull = -pool->vector[i];
#pragma omp simd reduction(+ : pull)
        for (int j = 0; j < PD_MAX_SLOW; j++)
            pull += pool->information[i][j] * slow[j];
        gradient[table->slow_indices[i]] += scale * pull;
        sum += scale * (pull - pool->vector[i]) * slow[i];
    }
    return sum;
}

double pd_objective(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                    const struct pd_linearisation *other)
{
    double gradient[PD_MAX_PARAMETERS];
    return other->normal.gram[0] + prior_term(linearisation, &problem->parameters, other->x, gradient);
}

/* The prior's entry between two slow parameters. */
static double slow_precision(const struct pd_linearisation *linearisation, const struct pd_parameters *table, int i,
                             int j)
{
    return linearisation->prior.pool.all.information[i][j] +
           (i == j ? linearisation->precision[table->slow_indices[i]] : 0);
}

static bool factor_with_prior(const struct pd_linearisation *linearisation, const struct pd_parameters *table,
                              const struct pd_normal *normal, int fast, int slow, double damping,
                              struct pd_factor *factor)
{
    const double scale = linearisation->prior.noise_scale;
    pd_factor_load(factor, normal, linearisation->indices, fast + slow, damping);
    for (int i = 0; i < fast; i++)
        *pd_factor_entry(factor, i, i) += (float)scale * linearisation->precision[linearisation->indices[i]];
    for (int i = 0; i < slow; i++)
        for (int j = i; j < slow; j++)
            *pd_factor_entry(factor, fast + i, fast + j) += (float)(scale * slow_precision(linearisation, table, i, j));
    return pd_factorise(factor);
}

struct step {
    double cost, drop;           /* the cost that it is predicted to leave, and by how much the objective falls */
    double reduced[PD_MAX_SLOW]; /* minus half the objective's gradient by the slow parameters, with the fast at their
                                    best */
};

static struct step take_step(const struct pd_linearisation *linearisation, const struct pd_parameters *table,
                             const struct pd_factor *factor, const struct pd_gradient *gradient, bool holds_slow,
                             float *to)
{
    const int fast = linearisation->fast_count, unknowns = factor->unknowns, end = holds_slow ? fast : unknowns;
    const float *remainder = linearisation->remainder;
    double by_prior[PD_MAX_PARAMETERS], v[PD_MAX_PARAMETERS];
    const double before = prior_term(linearisation, table, linearisation->x, by_prior);
    for (int i = 0; i < unknowns; i++) {
        const int index = linearisation->indices[i];
        v[i] = -by_prior[index] - (gradient ? gradient->values[index] + remainder[index]
                                            : linearisation->normal.gram[pd_triangle(index, 0)]);
    }
    struct step step = { .drop = pd_solve_forward(factor, 0, fast, v) };
    memcpy(step.reduced, v + fast, (size_t)(unknowns - fast) * sizeof *v);
    step.drop += pd_solve_forward(factor, fast, end, v);
    memset(v + end, 0, (size_t)(unknowns - end) * sizeof *v);
    pd_solve_backward(factor, end, v);

    memcpy(to, linearisation->x, sizeof linearisation->x);
    /* The remainder's share of the cost is from the linearised pair. This one's wavefront is the step further on. */
    double cost = gradient ? gradient->values[0] + remainder[0] : linearisation->normal.gram[0];
    for (int i = 0; i < end; i++) {
        to[linearisation->indices[i]] += (float)v[i];
        cost -= gradient ? 2 * remainder[linearisation->indices[i]] * v[i] : 0;
    }
    step.cost = cost + before - step.drop - prior_term(linearisation, table, to, by_prior);
    return step;
}

bool pd_damped_step(const struct pd_linearisation *linearisation, const struct pd_problem *problem, double damping,
                    struct pd_factor *scratch, float *to)
{
    const struct pd_parameters *table = &problem->parameters;
    if (!factor_with_prior(linearisation, table, &linearisation->normal, linearisation->fast_count, table->slow_count,
                           damping, scratch))
        return false;
    take_step(linearisation, table, scratch, NULL, false, to);
    return true;
}

/* The information is the Schur complement. The factor's trailing block has that too, but drowned in the prior. */
static struct pd_likelihood likelihood_of_pair(const struct pd_linearisation *linearisation,
                                               const struct pd_parameters *table, const struct step *step)
{
    const double scale = linearisation->prior.noise_scale;
    struct pd_likelihood pair = { 0 };
    pd_solve_explained(&linearisation->factor, linearisation->fast_count, pair.information);
    for (int i = 0; i < table->slow_count; i++) {
        pair.vector[i] = step->reduced[i] / scale - linearisation->prior.pool.all.vector[i];
        for (int j = 0; j < table->slow_count; j++) {
            const float entry = pd_gram_entry(&linearisation->normal, table->slow_indices[i], table->slow_indices[j]);
            pair.information[i][j] = (entry - pair.information[i][j]) / scale;
            pair.vector[i] += (pair.information[i][j] + slow_precision(linearisation, table, i, j)) *
                              linearisation->x[table->slow_indices[j]];
        }
    }
    return pair;
}

void pd_response_to_slow(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                         const float *slow_change, float *change)
{
    const int fast = linearisation->fast_count;
    double v[PD_MAX_PARAMETERS] = { 0 };
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        v[fast + slow] = slow_change[slow];
    pd_solve_backward(&linearisation->factor, fast, v);
    memset(change, 0, sizeof linearisation->x);
    for (int i = 0; i < linearisation->factor.unknowns; i++)
        change[linearisation->indices[i]] = (float)v[i];
}

/* Adds to the fast parameters' variances what the doubt about the slow ones brings. */
static void add_doubt(struct pd_linearisation *linearisation, const struct pd_shape *shape)
{
    double spreads[PD_MAX_PARAMETERS];
    pd_solve_spreads(&linearisation->factor, linearisation->fast_count, linearisation->slow.doubt, spreads);
    for (int i = 0; i < linearisation->fast_count; i++) {
        const int index = linearisation->indices[i];
        const float doubt = (float)((spreads[i] < 0 ? 0 : spreads[i]) / linearisation->prior.noise_scale);
        linearisation->variance[index] += doubt;
        linearisation->doubt += index >= shape->mode_index && index < shape->tail_index ? doubt : 0;
    }
}

/* Returns whether the pair agrees with the pool. */
static bool learn(struct pd_linearisation *linearisation, const struct pd_problem *problem,
                  const struct pd_likelihood *unaided)
{
    const struct pd_parameters *table = &problem->parameters;
    struct pd_prior *learnt = &linearisation->learnt;
    float x[PD_MAX_PARAMETERS], variance[PD_MAX_PARAMETERS], information[PD_MAX_PARAMETERS];
    const struct step step = take_step(linearisation, table, &linearisation->factor, NULL, false, x);
    *learnt = linearisation->prior;
    const struct pd_origin origin = origin_of(linearisation);
    /* The backend's residual still holds what the step and the remainder explain, and that lies where the information
     * does. Unless it is slight, the measurement is only an upper bound. */
    const float misfit = fmaxf((float)step.cost / linearisation->expected_cost, 1);
    const float measured = fmaxf(origin.lit_misfit / misfit, 1);
    const bool is_clean =
        step.drop + fabsf(linearisation->remainder[0]) < misfit * measured * (float)linearisation->parameters;
    learnt->concentration = is_clean ? measured : fminf(measured, learnt->concentration);
    learnt->noise_scale = noise_scale(&origin, problem, step.cost, learnt->concentration);
    memset(linearisation->variance, 0, sizeof linearisation->variance);
    linearisation->doubt = 0;
    if (!linearisation->is_full)
        return true;

    double inverse[PD_MAX_PARAMETERS];
    pd_solve_variances(&linearisation->factor, inverse, linearisation->inverse_root);
    for (int i = 0; i < linearisation->factor.unknowns; i++) {
        const int index = linearisation->indices[i];
        linearisation->variance[index] = (float)inverse[i];
        variance[index] = (float)inverse[i] * linearisation->prior.noise_scale;
        information[index] = pd_gram_entry(&linearisation->normal, index, index) / learnt->noise_scale;
    }
    pd_prior_learn_modes(learnt, problem, x, variance, information);
    bool agrees = true;
    if (linearisation->pooling != PD_POOLING_NONE) {
        struct pd_pair_evidence pair = {
            .likelihood = linearisation->pooling == PD_POOLING_REPEAT ? *unaided
                                                                      : likelihood_of_pair(linearisation, table, &step),
            .mimicked_share = 1 - misfit * learnt->concentration / learnt->noise_scale,
            .pooling = linearisation->pooling,
        };
        /* A scene's cost compares the channels, which lose that light alike. It then matters only along the valleys
         * that the prior on the modes closes. */
        const bool is_biased = problem->optics.shape.is_point || pair.pooling == PD_POOLING_REPEAT;
        for (int i = problem->optics.shape.mode_index; i < linearisation->parameters && is_biased; i++)
            pair.unresolved_rad2 += variance[i] * (1 - pair.mimicked_share);
        pair.tail_rad2 = is_biased && !problem->optics.shape.is_point ? learnt->tail_variance : 0;
        agrees = pd_pool_add(&learnt->pool, table, &pair);
        /* Far from a minimum, any block would take up what is not linear. */
        const uint32_t allowed_blocks =
            step.drop > step.cost / 2 || !linearisation->may_widen ? learnt->wide_blocks : UINT32_MAX;
        linearisation->slow = pd_pool_choose(&learnt->pool, table, allowed_blocks, &learnt->wide_blocks);
    }
    add_doubt(linearisation, &problem->optics.shape);
    return agrees;
}

/* That the modes are small says much of the slow parameters: on a weak scene, a wrong defocus is nearly the same as a
 * focus error. But it says so once for each wavefront, not for each pair. This is what the pair says without it. */
static struct pd_likelihood unaided_likelihood(struct pd_linearisation *linearisation, const struct pd_problem *problem)
{
    const struct pd_parameters *table = &problem->parameters;
    float x[PD_MAX_PARAMETERS];
    pd_prior_precision(&linearisation->prior, problem, linearisation->parameters, linearisation->precision);
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++)
        linearisation->precision[i] = 0;
    if (!factor_with_prior(linearisation, table, &linearisation->normal, linearisation->fast_count, table->slow_count,
                           0, &linearisation->factor))
        return (struct pd_likelihood){ 0 };
    const struct step step = take_step(linearisation, table, &linearisation->factor, NULL, false, x);
    return likelihood_of_pair(linearisation, table, &step);
}

static bool is_near(float a, float b)
{
    return a < SETTLED_FACTOR * b && b < SETTLED_FACTOR * a;
}

/* pd_linearisation_solve, once the remainder is found. */
static void solve(struct pd_linearisation *linearisation, const struct pd_problem *problem, int rounds)
{
    const struct pd_parameters *table = &problem->parameters;
    const int fast = linearisation->fast_count = linearisation->parameters - 1 - table->slow_count;
    struct pd_prior *prior = &linearisation->prior;
    const struct pd_prior *learnt = &linearisation->learnt;
    memcpy(linearisation->indices, table->fast_indices, (size_t)fast * sizeof(int));
    memcpy(linearisation->indices + fast, table->slow_indices, sizeof table->slow_indices);
    struct pd_likelihood unaided;
    if (rounds > 0 && linearisation->pooling == PD_POOLING_REPEAT)
        unaided = unaided_likelihood(linearisation, problem);
    for (int round = 1;; round++) {
        pd_prior_precision(prior, problem, linearisation->parameters, linearisation->precision);
        for (int i = 0; i < linearisation->parameters; i++)
            linearisation->precision[i] /= 1 + linearisation->precision[i] * linearisation->prior_excess[i];
        linearisation->solvable = factor_with_prior(linearisation, table, &linearisation->normal, fast,
                                                    table->slow_count, 0, &linearisation->factor);
        if (!linearisation->solvable || rounds == 0)
            return;
        const bool agrees = learn(linearisation, problem, &unaided);
        if (round == rounds ||
            (agrees && prior->wide_blocks == learnt->wide_blocks && is_near(prior->noise_scale, learnt->noise_scale) &&
             is_near(prior->tail_variance, learnt->tail_variance) &&
             is_near(prior->mode_variance, learnt->mode_variance)))
            return;
        pd_prior_take_variances(prior, learnt);
        if (!agrees)
            prior->pool = (struct pd_pool){ 0 };
    }
}

void pd_linearisation_solve(struct pd_linearisation *linearisation, const struct pd_problem *problem, int rounds)
{
    find_remainder(linearisation, problem, -1);
    solve(linearisation, problem, rounds);
}

enum pd_status pd_linearise(struct pd_problem *problem, struct pd_linearisation *linearisation, int rounds,
                            struct pd_budget *budget, struct pd_error *err)
{
    const int64_t start_ns = pd_monotonic_ns();
    PD_TRY(pd_problem_linearise(problem, linearisation->x, linearisation->parameters, &linearisation->normal, err));
    find_remainder(linearisation, problem, 1);
    for (int i = 0; i < linearisation->parameters; i++)
        linearisation->normal.gram[pd_triangle(i, 0)] += linearisation->remainder[i];
    solve(linearisation, problem, rounds);
    pd_budget_count_iteration(budget, pd_monotonic_ns() - start_ns);
    return PD_OK;
}

double pd_complexity(const struct pd_linearisation *linearisation, const float *precision, const float *x)
{
    double sum = 0;
    for (int i = 0; i < linearisation->factor.unknowns; i++) {
        const int index = linearisation->indices[i];
        const double offset = x[index] - linearisation->prior_mean[index],
                     inverse = linearisation->factor.inverse_diagonal[i];
        if (precision[index] > 0)
            sum += precision[index] * offset * offset -
                   log(inverse * inverse * linearisation->prior.noise_scale * precision[index]);
    }
    return sum;
}

/* The complexity is over the cost, since the noise scales of two minima differ as their costs do, down to the
 * noise's and the rim's. */
float pd_evidence_score(const struct pd_linearisation *linearisation, const struct pd_fit *fit)
{
    const double misfit =
        fit->error_rad > 0 ? fit->misfit : linearisation->normal.gram[0] / linearisation->expected_cost;
    const double scale = linearisation->prior.noise_scale, cost = misfit * linearisation->expected_cost;
    const double complexity = pd_complexity(linearisation, linearisation->precision, linearisation->x);
    return (float)(log(fmax(misfit, 1e-6)) +
                   scale * complexity / fmax(cost, linearisation->expected_cost + linearisation->rim_cost));
}

/* The sum of the reported modes' variances, over the noise scale, were the tail and the slow parameters known. */
static double conditional_variance(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                                   const struct pd_normal *normal, struct pd_factor *scratch)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const int count = shape->tail_index - 1 - problem->parameters.slow_count;
    double variances[PD_MAX_PARAMETERS], sum = 0;
    if (!factor_with_prior(linearisation, &problem->parameters, normal, count, 0, 0, scratch))
        return INFINITY;
    pd_solve_variances(scratch, variances, NULL);
    for (int i = count - (shape->tail_index - shape->mode_index); i < count; i++)
        sum += variances[i];
    return sum;
}

enum pd_status pd_measure_variance_inflation(struct pd_problem *problem, const struct pd_linearisation *linearisation,
                                             struct pd_linearisation *scratch, float *variance_inflation,
                                             struct pd_error *err)
{
    *variance_inflation = 1;
    if (!problem->traits->is_self_referenced)
        return PD_OK;
    memcpy(scratch->x, linearisation->x, sizeof scratch->x);
    scratch->x[PD_PARAM_NOISE_FOR_SCENE] = 1;
    PD_TRY(pd_problem_linearise(problem, scratch->x, linearisation->parameters, &scratch->normal, err));
    scratch->x[PD_PARAM_NOISE_FOR_SCENE] = 0;

    /* An offset's column does not depend on the frames. */
    bool is_known[PD_MAX_PARAMETERS] = { [PD_PARAM_RESIDUAL] = true };
    for (int i = 0; i < problem->leg_count; i++)
        is_known[problem->legs[i].indices[PD_PARAM_OFFSET]] = true;
    for (int row = 0; row < problem->optics.shape.tail_index; row++) {
        for (int column = 0; column <= row; column++) {
            float *entry = &scratch->normal.gram[pd_triangle(row, column)];
            *entry =
                linearisation->normal.gram[pd_triangle(row, column)] - (is_known[row] || is_known[column] ? 0 : *entry);
        }
    }
    /* With H the matrix and S the scene's part of it, the covariance is S^-1 H S^-1. */
    const double ratio = conditional_variance(linearisation, problem, &scratch->normal, &scratch->factor) /
                         conditional_variance(linearisation, problem, &linearisation->normal, &scratch->factor);
    *variance_inflation = ratio >= 1 ? (float)ratio : ratio > 0 ? 1 : INFINITY;
    /* A channel that lies in two legs has its noise counted twice. */
    *variance_inflation *= sqrtf((float)(PD_CHANNELS * problem->leg_count) / (float)problem->settings.channel_count);
    return PD_OK;
}

PD_VECTORISED void pd_fit_scale_sigma(struct pd_fit *fit, float factor)
{
    for (int i = 0; i < fit->parameters; i++)
        fit->sigma[i] *= factor;
    fit->sigma_rad *= factor;
    fit->scatter_rad *= factor;
}

PD_SHARED float sum_between(const float *values, int first, int end)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = first; i < end; i++)
        sum += values[i];
    return sum;
}

PD_VECTORISED void pd_fit_complete(const struct pd_origin *origin, const struct pd_problem *problem, double cost,
                                   double drop, struct pd_fit *fit)
{
    const float *step_weights = problem->parameters.step_weights;
    const float scale = noise_scale(origin, problem, cost, origin->concentration);
    const int mode_index = problem->optics.shape.mode_index, tail_index = problem->optics.shape.tail_index;
    const int parameters = origin->parameters;
    const float *from = origin->x, *variances = origin->variance;
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int i = mode_index; i < parameters; i++) {
        const float change = fit->x[i] - from[i];
        fit->sigma[i] = sqrtf(scale * variances[i]);
        squares += step_weights[i] * change * change;
    }
#pragma omp simd reduction(+ : squares)
    for (int i = 0; i < mode_index; i++) {
        const float change = fit->x[i] - from[i], excess = change * change - 9 * scale * variances[i];
        fit->sigma[i] = sqrtf(scale * variances[i]);
        squares += step_weights[i] * (excess + fabsf(excess)) / 2;
    }
    const int end = tail_index < parameters ? tail_index : parameters;
    const float reported = scale * sum_between(variances, mode_index, end);
    const float spread = reported + scale * sum_between(variances, end, parameters);
    fit->parameters = origin->parameters;
    fit->sigma_rad = sqrtf(reported);
    fit->scatter_rad = sqrtf(fabsf(reported - scale * origin->doubt));
    fit->spread_rad = sqrtf(fabsf(spread - scale * origin->doubt));
    fit->step_rad = sqrtf(squares);
    fit->gain_per_mode = (float)(drop / noise_scale(origin, problem, cost, 1) / (fit->parameters - mode_index));
    fit->misfit = (float)(cost / origin->expected_cost);
    fit->lit_misfit = origin->lit_misfit;
    fit->variance_inflation = 1;
    fit->error_rad = 0;
}

void pd_fit_step(const struct pd_linearisation *linearisation, const struct pd_problem *problem,
                 const struct pd_gradient *gradient, bool holds_slow, struct pd_fit *fit)
{
    const struct step step =
        take_step(linearisation, &problem->parameters, &linearisation->factor, gradient, holds_slow, fit->x);
    const struct pd_origin origin = origin_of(linearisation);
    pd_fit_complete(&origin, problem, step.cost, step.drop, fit);
    fit->tail_rad = pd_tail_rms_rad(problem, fit->x, fit->parameters);
}
