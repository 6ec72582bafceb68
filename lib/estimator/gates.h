/* Validity. No single figure tells good pairs from bad, so each gate gives its own flag; 0 is a pass. The gates on the
 * signal are part of an object model's initial guess. */
#ifndef PD_ESTIMATOR_GATES_H
#define PD_ESTIMATOR_GATES_H

#include "lib/estimator/object.h"

/* Few pixels hold a point's information, so the misfit there scatters by this factor more than that of them all. */
#define PD_LIT_SCATTER 1.3f

/* On a pair's statistics, by channel. */
uint32_t pd_gate_pixels(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats);

/* Two scenes that share one large feature correlate well, but leave far more of their contrast unexplained. */
uint32_t pd_gate_unexplained(const struct pd_problem *problem, const struct pd_weighting *weighting, float misfit);
bool pd_is_too_uncertain(const struct pd_problem *problem, float sigma_rad);
uint32_t pd_gate_fit(const struct pd_problem *problem, const struct pd_weighting *weighting, const struct pd_fit *fit);

/* `expected` is the last valid state, or NULL. Channels that were swapped stay so until the right order is the
 * likelier. */
bool pd_channels_are_swapped(const struct pd_problem *problem, const struct pd_fit *fit, const float *expected,
                             bool were_swapped);

#endif
