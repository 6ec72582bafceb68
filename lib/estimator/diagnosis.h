/* Looks for the cause of what a fit leaves unexplained, among flaws that would move its modes. */
#ifndef PD_ESTIMATOR_DIAGNOSIS_H
#define PD_ESTIMATOR_DIAGNOSIS_H

#include "lib/estimator/minimiser.h"

/* Of a minimum that a search has ended at. */
struct pd_suspect {
    const float *x;
    struct pd_prior prior;
};

size_t pd_diagnosis_scratch_floats(const struct pd_problem *problem);

/* Writes the flag of the flaw, or 0. It spends some dozens of iterations outside the budget. The minimiser's
 * linearisations are overwritten; the pair, the tables and the weights are left as they were. */
enum pd_status pd_diagnose(const struct pd_minimiser *minimiser, const struct pd_roi *rois,
                           const struct pd_suspect *suspect, uint32_t *flag, struct pd_error *err);

/* Whether a scene's frames are as well explained by no diversity at all, as from a stuck stage. It too spoils the
 * minimiser's linearisations. */
enum pd_status pd_lacks_diversity(const struct pd_minimiser *minimiser, const struct pd_fit *fit, bool *lacks,
                                  struct pd_error *err);

#endif
