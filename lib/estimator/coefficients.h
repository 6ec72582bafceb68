/* Between a state, which holds the fitted modes, and the coefficients of the settings' basis, from PD_FIRST_MODE on. */
#ifndef PD_ESTIMATOR_COEFFICIENTS_H
#define PD_ESTIMATOR_COEFFICIENTS_H

#include "lib/estimator/fit.h"
#include "phasediv/sensor.h"

static inline int pd_coefficient_count(const struct pd_problem *problem)
{
    return problem->sampler.modes.basis.last_mode - PD_FIRST_MODE + 1;
}

/* A scene's Z2 and Z3 are zero. */
void pd_coefficients_of(const struct pd_problem *problem, const float *x, float *coefficients);

/* Adds to a state the wavefront that the first `count` coefficients make. */
void pd_add_coefficients(const struct pd_problem *problem, const float *coefficients, int count, float *x);

/* A coefficient of a basis is a sum of fitted modes, so its error bar needs their whole covariance. That is too slow
 * for a tracked pair, and is worked out with the linearisation. */
struct pd_basis_errors {
    float shares[PD_MAX_MODE]; /* each coefficient's variance, over the sum of the fitted modes' in rad^2 */
    float unseen[PD_MAX_MODE]; /* its variance in combinations that are left to the prior */
};

/* From a full linearisation that has learnt. */
void pd_basis_errors_of(const struct pd_problem *problem, const struct pd_linearisation *linearisation,
                        struct pd_basis_errors *errors);

/* Of a fit from that linearisation. */
void pd_error_bars_of(const struct pd_problem *problem, const struct pd_basis_errors *errors, const struct pd_fit *fit,
                      float *sigmas);

/* Rewrites a result in the fitted modes, with zeros after them. Those share the wavefront's variance evenly. */
void pd_result_in_fitted_modes(const struct pd_problem *problem, const struct pd_basis_errors *errors,
                               struct pd_result *result);

#endif
