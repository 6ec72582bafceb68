/* Looks for the cause of what a fit leaves unexplained, among flaws that would move its modes. */
#ifndef PD_ESTIMATOR_DIAGNOSIS_H
#define PD_ESTIMATOR_DIAGNOSIS_H

#include "lib/estimator/rivals.h"

size_t pd_diagnosis_scratch_floats(const struct pd_problem *problem);

/* Writes the flag of the flaw, or 0. It spends some dozens of iterations outside the budget. The minimiser's
 * linearisations are overwritten; the pair, the tables and the weights are left as they were. */
enum pd_status pd_diagnose(const struct pd_minimiser *minimiser, const struct pd_roi *rois,
                           const struct pd_suspect *suspect, uint32_t *flag, struct pd_error *err);

#endif
