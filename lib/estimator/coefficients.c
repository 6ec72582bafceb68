/* One matrix takes results, their error bars and a mirror's changes to and from the fitted modes. */
#include "lib/estimator/coefficients.h"

#include <string.h>

/* A scene does not reveal the tip and tilt that the channels share. */
static int first_fitted_mode(const struct pd_problem *problem)
{
    return problem->optics.shape.is_point ? PD_FIRST_MODE : PD_FIRST_BASIS_MODE;
}

static void write_fitted_nm(const struct pd_problem *problem, const float *by_parameter, float *by_mode_nm)
{
    const double nm_per_rad = pd_problem_nm_per_rad(problem);
    by_mode_nm[0] = by_mode_nm[1] = 0;
    for (int mode = first_fitted_mode(problem); mode <= problem->settings.last_mode; mode++)
        by_mode_nm[mode - PD_FIRST_MODE] =
            (float)(by_parameter[pd_parameter_of_mode(&problem->optics.shape, mode)] * nm_per_rad);
}

void pd_coefficients_of(const struct pd_problem *problem, const float *x, float *coefficients)
{
    float fitted_nm[PD_MAX_MODE];
    write_fitted_nm(problem, x, fitted_nm);
    pd_modes_to_basis(&problem->sampler.modes, fitted_nm, coefficients);
    if (!problem->optics.shape.is_point)
        coefficients[0] = coefficients[1] = 0;
}

void pd_add_coefficients(const struct pd_problem *problem, const float *coefficients, int count, float *x)
{
    const double rad_per_nm = 1 / pd_problem_nm_per_rad(problem);
    float fitted_nm[PD_MAX_MODE];
    pd_modes_to_fitted(&problem->sampler.modes, coefficients, count, fitted_nm);
    for (int mode = first_fitted_mode(problem); mode <= problem->settings.last_mode; mode++) {
        for (int i = 0; i < (mode < PD_FIRST_BASIS_MODE ? problem->leg_count : 1); i++) { /* each has its position */
            const struct pd_leg *leg = &problem->legs[i];
            x[pd_leg_index(leg, pd_parameter_of_mode(&leg->optics.shape, mode))] +=
                (float)(fitted_nm[mode - PD_FIRST_MODE] * rad_per_nm);
        }
    }
}

/* With U'U the matrix and w the coefficient's weights, its variance is |U' \ w|^2. Half way through that substitution,
 * the rest of the vector is how the coefficient moves with each slow parameter. */
static double variance_of(const struct pd_problem *problem, const struct pd_linearisation *linearisation,
                          int coefficient)
{
    const struct pd_factor *factor = &linearisation->factor;
    const int fast = linearisation->fast_count, zero = pd_parameter_of_mode(&problem->optics.shape, 0);
    const float *weights = problem->sampler.modes.to_basis + coefficient;
    double v[PD_MAX_PARAMETERS];
    for (int i = 0; i < factor->unknowns; i++) {
        const int mode = linearisation->indices[i] - zero;
        const bool is_mode = mode >= first_fitted_mode(problem) && mode <= problem->settings.last_mode;
        v[i] = is_mode ? weights[(ptrdiff_t)(mode - PD_FIRST_MODE) * pd_coefficient_count(problem)] : 0;
    }
    const double variance = pd_solve_forward(factor, 0, fast, v);
    double doubt = 0;
    for (int i = fast; i < factor->unknowns; i++)
        for (int j = fast; j < factor->unknowns; j++)
            doubt += v[i] * linearisation->slow.doubt[i - fast][j - fast] * v[j];
    return variance + fmax(doubt, 0) / linearisation->prior.noise_scale +
           pd_solve_forward(factor, fast, factor->unknowns, v);
}

void pd_basis_errors_of(const struct pd_problem *problem, const struct pd_linearisation *linearisation,
                        struct pd_basis_errors *errors)
{
    const struct pd_fitted_modes *modes = &problem->sampler.modes;
    if (!modes->to_basis || !linearisation->solvable)
        return;
    const double nm2_per_rad2 = pow(pd_problem_nm_per_rad(problem), 2);
    double total = 0;
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++)
        total += linearisation->variance[i];
    for (int j = first_fitted_mode(problem) - PD_FIRST_MODE; j < pd_coefficient_count(problem); j++) {
        errors->shares[j] = (float)(nm2_per_rad2 * variance_of(problem, linearisation, j) / total);
        errors->unseen[j] = (float)(nm2_per_rad2 * modes->unseen[j] * linearisation->learnt.mode_variance);
    }
}

void pd_error_bars_of(const struct pd_problem *problem, const struct pd_basis_errors *errors, const struct pd_fit *fit,
                      float *sigmas)
{
    if (!problem->sampler.modes.to_basis) {
        write_fitted_nm(problem, fit->sigma, sigmas);
        return;
    }
    for (int j = 0; j < pd_coefficient_count(problem); j++)
        sigmas[j] = sqrtf(errors->shares[j] * fit->sigma_rad * fit->sigma_rad + errors->unseen[j]);
}

void pd_result_in_fitted_modes(const struct pd_problem *problem, const struct pd_basis_errors *errors,
                               struct pd_result *result)
{
    const struct pd_fitted_modes *modes = &problem->sampler.modes;
    const int first = PD_FIRST_BASIS_MODE - PD_FIRST_MODE, end = modes->last_mode - PD_FIRST_MODE + 1;
    if (!modes->to_basis)
        return;
    float *const lists[] = { result->coefficients_nm, result->provisional_nm };
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        float fitted_nm[PD_MAX_MODE] = { 0 };
        pd_modes_to_fitted(modes, lists[i], result->mode_count, fitted_nm);
        memcpy(lists[i], fitted_nm, sizeof fitted_nm);
        if (!result->has_tip_tilt)
            lists[i][0] = lists[i][1] = 0;
    }
    double variance = 0, shares = 0;
    for (int j = first; j < result->mode_count && result->valid; j++) {
        variance += fmax((double)result->sigma_nm[j] * result->sigma_nm[j] - errors->unseen[j], 0);
        shares += errors->shares[j];
    }
    const double sigma_nm = shares > 0 ? sqrt(variance / shares / (end - first)) * pd_problem_nm_per_rad(problem) : 0;
    for (int j = first; j < result->mode_count; j++)
        result->sigma_nm[j] = j < end ? (float)sigma_nm : 0;
}
