/* The mirror as the diversity: the channels are successive frames of a point, with known changes between them. */
#ifndef PD_ESTIMATOR_MIRROR_H
#define PD_ESTIMATOR_MIRROR_H

#include "lib/estimator/problem.h"

/* `diversity_nm` is a request's, and may be NULL for none. */
enum pd_status pd_check_mirror_diversity(const struct pd_problem *problem, const float *diversity_nm,
                                         struct pd_error *err);

/* Gives it to the legs, unless it has too little that is even to tell any sign. Returns whether it has enough. */
bool pd_set_mirror_diversity(struct pd_problem *problem, const float *diversity_nm);

/* What the older frames add to the error of a tracked state `x`, if the wavefront changes in ways that are not
 * announced. Its distance from the state that was `expected` shows those, as far as that exceeds the error bars. */
float pd_history_error_rad(const struct pd_problem *problem, const float *expected, const float *x, float sigma_rad);

#endif
