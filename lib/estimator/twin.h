/* The twin of a point's wavefront, which fits one frame as well, and several that differ little nearly so. */
#ifndef PD_ESTIMATOR_TWIN_H
#define PD_ESTIMATOR_TWIN_H

#include "lib/estimator/fit.h"

/* Negates the even part of the frames' mean phase, by changing the modes among the first `parameters` of a state. */
void pd_make_twin(const struct pd_problem *problem, int parameters, float *x);

/* Fits the twin of a wavefront that was fitted under that prior, outside the budget. If the frames cannot tell the two
 * apart, the error bars grow to hold both. If the twin fits far better, *flags gains PD_FLAG_AMBIGUOUS. */
enum pd_status pd_allow_for_twin(struct pd_problem *problem, const struct pd_weighting *weighting,
                                 const struct pd_prior *prior, struct pd_linearisation *scratch, struct pd_fit *fit,
                                 uint32_t *flags, struct pd_error *err);

#endif
