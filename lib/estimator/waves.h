/* Whole waves of the segments' pistons. At one wavelength they change nothing. In a passband each has a minimum of its
 * own, out of which no descent finds its way. */
#ifndef PD_ESTIMATOR_WAVES_H
#define PD_ESTIMATOR_WAVES_H

#include "lib/estimator/minimiser.h"

static inline bool pd_searches_waves(const struct pd_problem *problem)
{
    return problem->settings.segments.count > 0 && !pd_pistons_wrap(&problem->settings);
}

/* Adds the whole waves that bring a state's pistons nearest to those of `other`, or to zero if that is NULL. */
void pd_wrap_pistons(const struct pd_problem *problem, const float *other, float *x);

enum pd_waves {
    PD_WAVES_TOLD,   /* every rival fits clearly worse */
    PD_WAVES_UNTOLD, /* one fits about as well */
    PD_WAVES_MOVED,  /* one fits better, and has been written to `x` */
};

/* Compares the minimum where the minimiser stands with others that lie whole waves away. It counts its iterations, but
 * does not stop for the budget, since the costs of different pairs cannot be compared. `trial` is overwritten. */
enum pd_status pd_compare_waves(const struct pd_minimiser *minimiser, float *x, enum pd_waves *outcome,
                                struct pd_error *err);

/* Whether a tracked pair may hide a jump of whole waves, to which a step is blind. */
bool pd_waves_are_in_doubt(const struct pd_problem *problem, const struct pd_fit *fit, float last_misfit,
                           float expected_cost);

#endif
