/* The profile likelihood of the diversity's scale.
 *
 * A weak scene shows little more than the difference of its channels' blurs, so a wrong defocus is nearly the same as a
 * focus error. The valley between them is stiff where the focus error is large and flat where it is small, so the
 * normal matrix at the wrong end says that the other is far worse than it is. Fits along it tell the truth. */
#include "lib/estimator/valley.h"

#include <string.h>

#include "lib/estimator/calibration.h"

/* No fit is needed where the normal matrix gives the nearest points this chi-square. */
#define STIFF_CHI2 100
/* Nor once the pool has left the whole valley no more than this chance. */
#define MIN_CHANCE 1e-5
/* A walk ends where the floor has risen by this chi-square. */
#define RISEN_CHI2 3

/* Minus twice the logarithm of a fit's evidence, in Laplace's approximation, with the reported modes under the prior
 * that they would teach. The determinant matters: at one end of the valley more modes are free to fit the noise. */
static double chi2_of(const struct pd_problem *problem, const struct pd_linearisation *linearisation,
                      const struct pd_fit *fit)
{
    struct pd_prior prior = linearisation->prior;
    float variance[PD_MAX_PARAMETERS], precision[PD_MAX_PARAMETERS];
    for (int i = 0; i < linearisation->parameters; i++)
        variance[i] = linearisation->variance[i] * prior.noise_scale;
    pd_prior_learn_reported(&prior, problem, fit->x, variance);
    pd_prior_precision(&prior, problem, linearisation->parameters, precision);
    double chi2 = (double)fit->misfit * linearisation->expected_cost / prior.noise_scale +
                  pd_complexity(linearisation, precision, fit->x);
    for (int i = 0; i < linearisation->factor.unknowns; i++) {
        const int index = linearisation->indices[i];
        chi2 += precision[index] > 0 ? precision[index] * variance[index]
                                     : -2 * logf(linearisation->factor.inverse_diagonal[i]);
    }
    return chi2;
}

/* Readies `trial` for fits like the minimum's, with the diversity held at `scale` and no pool. */
static void hold_diversity(const struct pd_minimiser *minimiser, float scale)
{
    const struct pd_parameters *table = &minimiser->problem->parameters;
    const struct pd_linearisation *here = minimiser->here;
    struct pd_linearisation *trial = minimiser->trial;
    pd_linearisation_set_full(trial, minimiser->problem, &here->prior, minimiser->weighting);
    trial->prior.pool = (struct pd_pool){ 0 };
    trial->prior_mean[table->slow_indices[pd_diversity_slow(table)]] = scale;
    trial->learnt.concentration = here->learnt.concentration;
    trial->doubt = here->doubt;
    memcpy(trial->variance, here->variance, sizeof trial->variance);
}

/* Moves `fit` along the valley's tangent, by the matrix of `from`, and then down to its floor at `scale`. */
static enum pd_status step_along(const struct pd_minimiser *minimiser, const struct pd_linearisation *from, float scale,
                                 struct pd_fit *fit, double *chi2, struct pd_error *err)
{
    struct pd_problem *problem = minimiser->problem;
    const struct pd_parameters *table = &problem->parameters;
    const int slow = pd_diversity_slow(table);
    struct pd_linearisation *trial = minimiser->trial;
    float slow_change[PD_MAX_SLOW] = { 0 }, change[PD_MAX_PARAMETERS];
    slow_change[slow] = scale - fit->x[table->slow_indices[slow]];
    pd_response_to_slow(from, problem, slow_change, change);
    for (int i = 0; i < from->parameters; i++)
        fit->x[i] += change[i];

    hold_diversity(minimiser, scale);
    struct pd_budget unlimited = { 0 };
    memcpy(trial->x, fit->x, sizeof trial->x);
    PD_TRY(pd_tabulate_quick_blocks(problem, trial->x, trial->prior.wide_blocks | 1u << table->slow_blocks[slow], err));
    PD_TRY(pd_linearise(problem, trial, 0, &unlimited, err));
    if (trial->solvable)
        pd_fit_step(trial, problem, NULL, false, fit);
    *chi2 = trial->solvable ? chi2_of(problem, trial, fit) : INFINITY;
    return PD_OK;
}

/* Writes the chi-square at each point, over that of `start`, and the state at each that was fitted. Past a rise it is
 * continued as a parabola. */
static enum pd_status walk(const struct pd_minimiser *minimiser, const struct pd_fit *start, double start_chi2,
                           float *chi2, float (*states)[PD_MAX_PARAMETERS], struct pd_error *err)
{
    for (int direction = -1; direction <= 1; direction += 2) {
        struct pd_fit fit = *start;
        const int first = PD_VALLEY_POINTS / 2 - (direction < 0);
        for (int point = first; point >= 0 && point < PD_VALLEY_POINTS; point += direction) {
            const float scale = pd_valley_scale(point);
            if (point != first && !(chi2[point - direction] < RISEN_CHI2)) {
                chi2[point] = chi2[point - direction] * powf(scale / pd_valley_scale(point - direction), 2);
            } else {
                double fitted_chi2;
                PD_TRY(step_along(minimiser, point == first ? minimiser->here : minimiser->trial, scale, &fit,
                                  &fitted_chi2, err));
                chi2[point] = isfinite(start_chi2) ? (float)fmin(fitted_chi2 - start_chi2, STIFF_CHI2) : 0;
            }
            memcpy(states[point], fit.x, sizeof fit.x);
        }
    }
    return PD_OK;
}

enum pd_status pd_walk_valley(const struct pd_minimiser *minimiser, struct pd_descent *descent, struct pd_fit *fit,
                              bool *has_moved, struct pd_error *err)
{
    struct pd_problem *problem = minimiser->problem;
    const struct pd_parameters *table = &problem->parameters;
    struct pd_linearisation *here = minimiser->here, *trial = minimiser->trial;
    struct pd_pool *pool = &here->prior.pool;
    const int slow = pd_diversity_slow(table);
    const uint32_t block = 1u << table->slow_blocks[slow], wide_blocks = here->prior.wide_blocks;
    double chances[PD_VALLEY_POINTS];
    *has_moved = false;
    if (pd_pool_valley_chances(pool, table, wide_blocks, chances) < MIN_CHANCE)
        return PD_OK;

    hold_diversity(minimiser, 0);
    memcpy(trial->x, here->x, sizeof trial->x);
    pd_copy_normal(&trial->normal, &here->normal, here->parameters);
    pd_linearisation_solve(trial, problem, 0);
    if (!trial->solvable)
        return PD_OK;
    const double pivot = 1 / trial->factor.inverse_diagonal[trial->factor.unknowns - 1];
    const double information = pivot * pivot / trial->prior.noise_scale - trial->precision[table->slow_indices[slow]];
    if (information * pow(pd_valley_scale(PD_VALLEY_POINTS / 2), 2) > STIFF_CHI2)
        return PD_OK;
    struct pd_fit start = { 0 };
    pd_fit_step(trial, problem, NULL, false, &start);

    float own[PD_MAX_SLOW], chi2[PD_VALLEY_POINTS], states[PD_VALLEY_POINTS][PD_MAX_PARAMETERS];
    memcpy(own, problem->tabulated, sizeof own);
    double start_chi2 = chi2_of(problem, trial, &start);
    if (fit->error_rad > 0) /* it was cut short, and its step is too long to predict the cost */
        PD_TRY(step_along(minimiser, here, 0, &start, &start_chi2, err));
    PD_TRY(walk(minimiser, &start, start_chi2, chi2, states, err));
    PD_TRY(pd_tabulate(problem, own, err));
    pd_pool_add_valley(pool, chi2);
    *has_moved = pd_pool_valley_chances(pool, table, wide_blocks, chances) > PD_MOVING_CHANCE;
    if (*has_moved) {
        int best = 0;
        for (int point = 1; point < PD_VALLEY_POINTS; point++)
            best = chances[point] > chances[best] ? point : best;
        memcpy(descent->x, states[best], sizeof descent->x);
        descent->prior.wide_blocks |= block;
        descent->prior.pool = *pool;
        return PD_OK;
    }
    const float error_rad = fit->error_rad;
    pd_linearisation_solve(here, problem, 1);
    pd_fit_step(here, problem, NULL, false, fit);
    fit->error_rad = error_rad;
    return PD_OK;
}
